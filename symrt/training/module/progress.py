"""The progress bar of `fit`."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterable, Iterator, Sized
from typing import Any

from symrt.training.metrics.base import EvalMetric

_SLOWDOWN = 20  # showing the metric may take one part in this many of the time; AUC is not cheap to read


class ProgressBar:
    """One bar an epoch on standard error. If `enabled` is None, only on a terminal."""

    def __init__(self, enabled: bool | None, data: Any) -> None:
        self.enabled = bool(sys.stderr and sys.stderr.isatty()) if enabled is None else enabled
        self._data = data
        self._last_length: int | None = None
        self._bar: Any = None

    def watch(self, batches: Iterable[Any], title: str, metric: EvalMetric | None) -> Iterable[Any]:
        return self._watch(batches, title, metric) if self.enabled else batches

    def _watch(self, batches: Iterable[Any], title: str, metric: EvalMetric | None) -> Iterator[Any]:
        from tqdm import tqdm

        length = len(self._data) if isinstance(self._data, Sized) else self._last_length
        self._bar = bar = tqdm(desc=title, total=length, unit="batch", file=sys.stderr, dynamic_ncols=True)
        due = 0.0
        for batch in batches:
            yield batch
            if bar.update() and metric is not None and (start := time.monotonic()) >= due:
                bar.set_postfix_str(_describe(metric.get_global_name_value()), refresh=False)
                due = start + _SLOWDOWN * (time.monotonic() - start)
        self._last_length = bar.total = bar.n

    def close(self, values: Iterable[tuple[str, Any]] = ()) -> None:
        """End the epoch's line with its results."""
        if self._bar is not None:
            if text := _describe(values):
                self._bar.set_postfix_str(text, refresh=False)
            self._bar.close()
            self._bar = None


def _describe(values: Iterable[tuple[str, Any]]) -> str:
    return ", ".join(f"{name}={float(value):.4g}" for name, value in values)
