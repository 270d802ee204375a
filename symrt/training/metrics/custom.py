"""The metric that wraps a function."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy

from symrt.storage.errors import MXNetValueError
from symrt.training.metrics.base import Names, register
from symrt.training.metrics.tally import KeptRows, ScoredRows, Tally

_MOST_KEPT = 2**30  # bytes
_CURE = "Make it return a batch's (total, count), and nothing is kept"


@register
class CustomMetric(Tally):
    """A metric from a function of NumPy arrays.

    If the function returns a number, the rows are kept, up to 1 GiB, and it gets them all when the metric is read.
    If it returns a (total, count) pair, it gets each batch, and the value is the sum of the totals over that of the
    counts. To find out which, it is first tried on one batch. With several outputs, the value is the mean of theirs.

    Parameters
    ----------
    feval : callable
        `feval(label, pred)`. If the rows have weights and it has a parameter `sample_weight`, it gets them.
    allow_extra_outputs : bool
        Leave out the outputs or the labels that have no partner.
    name : str
        What the value is called in logs and results.
    output_names, label_names : list of str, optional
        The outputs and the labels of a module that it reads. Given both, they are paired in order.
    """

    def __init__(
        self,
        feval: Callable[..., Any],
        name: str | None = None,
        allow_extra_outputs: bool = False,
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        if name is None:
            name = getattr(feval, "__name__", type(feval).__name__)
            name = f"custom({name})" if "<" in name else name
        super().__init__(name, output_names, label_names)
        self._feval = feval
        self.allow_extra_outputs = allow_extra_outputs
        self._gives_totals: bool | None = None  # not known until it has been called

    def reset(self) -> None:
        super().reset()
        self._kept_bytes = 0

    def get_config(self) -> dict[str, Any]:
        raise NotImplementedError("a CustomMetric holds a function, so it has no configuration")

    def _paired(self, labels: Any, preds: Any) -> tuple[Any, Any]:
        return (labels[: len(preds)], preds[: len(labels)]) if self.allow_extra_outputs else (labels, preds)

    def _joins_batches(self, rank: int) -> bool:
        return False

    def _take(self, outputs: Sequence[ScoredRows]) -> None:
        """The function sees any NaN, and decides what it means."""
        for place, rows in enumerate(outputs):
            if not (rows.label.size or rows.pred.size):
                continue
            result = None
            if self._gives_totals:
                result = self._call(rows)
            elif self._gives_totals is None:
                # One batch may be too few rows for it, as for an AUC. A real fault comes again when it is read.
                with contextlib.suppress(ValueError, ArithmeticError, Warning):
                    result = self._call(_copied(rows))
                self._gives_totals = isinstance(result, tuple)
            if isinstance(result, tuple):
                self._add(*result)
            elif self._gives_totals:
                raise MXNetValueError(f"{self.name} gave a (total, count) pair for one batch, and then {result!r:.100}")
            else:
                self._keep(place, rows)

    def _keep(self, place: int, rows: ScoredRows) -> None:
        self._kept_bytes += rows.label.nbytes + rows.pred.nbytes
        if self._kept_bytes > _MOST_KEPT:
            raise MXNetValueError(f"{self.name} needs all the rows at once, and they take more than 1 GiB. {_CURE}")
        self._add(KeptRows({place: [_copied(rows)]}), len(rows.pred))

    def _value(self, total: Any, count: float) -> Any:
        if not isinstance(total, KeptRows):
            return total / count
        results = [self._call(self._joined(batches)) for batches in total.values()]
        return sum(one[0] / one[1] if isinstance(one, tuple) else one for one in results) / len(results)

    def _joined(self, batches: list[ScoredRows]) -> ScoredRows:
        weights = [rows.weight for rows in batches if rows.weight is not None]
        try:
            label, pred = (numpy.concatenate([rows[part] for rows in batches]) for part in range(2))
            if not weights:
                return ScoredRows(label, pred)
            row = weights[0].shape[1:]
            weights = [numpy.ones((len(rows.label), *row)) if rows.weight is None else rows.weight for rows in batches]
            return ScoredRows(label, pred, numpy.concatenate(weights))
        except ValueError:
            raise MXNetValueError(f"{self.name} needs all the rows at once, but their shapes differ. {_CURE}") from None

    def _call(self, rows: ScoredRows) -> Any:
        weights = {"sample_weight": rows.weight} if rows.weight is not None and self._takes_weights() else {}
        return self._feval(rows.label, rows.pred, **weights)

    def _takes_weights(self) -> bool:
        with contextlib.suppress(TypeError, ValueError):  # a built-in function may have no signature
            return "sample_weight" in inspect.signature(self._feval).parameters
        return False


def _copied(rows: ScoredRows) -> ScoredRows:
    return ScoredRows(rows.label.copy(), rows.pred.copy(), None if rows.weight is None else rows.weight.copy())


def np(numpy_feval: Callable[..., Any], name: str | None = None, allow_extra_outputs: bool = False) -> CustomMetric:
    """Make a `CustomMetric`.

    Parameters
    ----------
    numpy_feval : callable
        `numpy_feval(label, pred)`, of NumPy arrays, which returns a number or a (total, count) pair.
    name : str, optional
        By default, the function's.
    allow_extra_outputs : bool
        Leave out the outputs or the labels that have no partner.
    """
    return CustomMetric(numpy_feval, name, allow_extra_outputs)
