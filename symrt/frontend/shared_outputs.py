"""Outputs that a reshaped executor shows in the memory of its parent's outputs."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from symrt.storage.buffers import Buffer, Dense


class _Loan(NamedTuple):
    shown: Dense  # the start of `whole`
    whole: Dense  # an output that `owner` computes
    owner: SharedOutputs


class SharedOutputs:
    """Where an executor's outputs are computed, and where the user sees them.

    Backward may read an output, so sharing must not change what it finds. A borrower computes in memory of its own
    and copies the result over. The owner's values are kept aside, and put back while its backward runs.
    """

    def __init__(self, computed: Sequence[Buffer]) -> None:
        self._computed = computed
        self._loans: dict[int, _Loan] = {}
        self.kept: dict[Dense, Buffer] = {}  # by output: what was computed there before a borrower overwrote it

    def borrow(self, number: int, parent: SharedOutputs) -> Buffer:
        """Show an output at the start of the parent's, if it fits there. Returns the buffer that shows it."""
        ours, loan = self._computed[number], parent._loans.get(number)
        whole, owner = (loan.whole, loan.owner) if loan else (parent._computed[number], parent)
        size = math.prod(ours.shape)
        if not (type(whole) is Dense and type(ours) is Dense and size <= whole.flat.size):
            return ours
        self._loans[number] = _Loan(Dense(whole.flat[:size].reshape(ours.shape), whole.device), whole, owner)
        return self._loans[number].shown

    def publish(self) -> None:
        """Call this after each forward pass."""
        self.kept.clear()
        for number, (shown, whole, owner) in self._loans.items():
            if whole not in owner.kept:
                owner.kept[whole] = whole.copy()
            shown.assign(self._computed[number])

    @contextlib.contextmanager
    def as_computed(self) -> Iterator[None]:
        shown = {output: output.copy() for output in self.kept}
        try:
            for output, values in self.kept.items():
                output.assign(values)
            yield
        finally:
            for output, values in shown.items():
                output.assign(values)
