"""A row_sparse gradient that has not been multiplied out."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from symrt.storage.buffers import Sparse


@dataclass(frozen=True, slots=True)
class Factors:
    """Pending content: `batch.T @ terms` for a CSR batch or, for ids, each row of `terms` added at its id."""

    batch: Any
    terms: Any
    stride: int | None  # as in `_segment_sum`
    offset: int
    multiply_out: Callable[[], None]

    def settle(self, buffer: Sparse) -> None:
        self.multiply_out()
