"""Decides whether to wait for kernels that are not in the cache, or to run on references until workers have made them.

Kernels and references round differently, and any prediction may steer training: as a validation score, a teacher's
label or a mined example. So a process that has begun to train always waits, unless the reference is exact.
"""

from __future__ import annotations

import math
import os
import threading
import time
from collections.abc import Iterable

from symrt.ops.cpu.jit import Compiled
from symrt.ops.cpu.workers import missing_among, order

_TO_START, _FOR_EACH = 0.3, 0.15  # seconds of compiling
_BETWEEN_ORDERS = 0.5  # seconds. An order is given again in case its worker has gone

_always_waits = threading.Event()


def wait_for_kernels() -> None:
    """From now on, have this process's predictions wait for their kernels, so that their bits are always the same.

    Training does so by itself. Otherwise a prediction runs on NumPy while its kernels are being compiled.
    """
    _always_waits.set()


def may_stand_in(is_exact: bool = False) -> bool:
    """Whether a reference may do a kernel's work for now. One that `is_exact` gives the kernel's very bits."""
    return os.environ.get("SYMRT_WAIT_FOR_KERNELS", "0") in ("", "0") and (is_exact or not _always_waits.is_set())


class Awaited:
    """Kernels that are used only once all of them are at hand."""

    def __init__(self, kernels: Iterable[Compiled], is_exact: bool = False) -> None:
        self.missing, self._is_exact = missing_among(kernels), is_exact
        self._ordered_at, self._are_coming, self._spent = -math.inf, False, 0.0

    def order(self) -> None:
        if time.monotonic() > self._ordered_at + _BETWEEN_ORDERS:
            self._ordered_at, self._are_coming = time.monotonic(), order(self.missing)

    def are_due(self, seconds: float) -> bool:
        """Whether to use them, and if need be to wait, for work that takes the references about this long.

        If no worker can make them, the references' time is added up until compiling would have been as quick.
        """
        missing = self.missing
        if missing and missing[-1].is_at_hand():
            missing = missing_among(missing)
        is_cheaper = self._spent + seconds >= _TO_START + _FOR_EACH * len(missing)
        self.missing = missing = [] if is_cheaper or not may_stand_in(self._is_exact) else missing
        if missing:
            self.order()
            self._spent = 0 if self._are_coming else self._spent + seconds
        return not missing
