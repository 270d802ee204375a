"""What a growing table is told: which ids get a row, and how a row starts."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from symrt.ops.growing.hash_index import growing_kernel
from symrt.storage.device import Shape
from symrt.storage.dtypes import FLOAT64
from symrt.storage.errors import MXNetError


@dataclass(frozen=True)
class Growth:
    min_count: int = 1  # how often training must have seen an id
    max_rows: int | None = None
    max_counts: int = 2**20  # of ids that are still short of `min_count`

    def check_room(self, name: str, count: int) -> None:
        if count > (self.max_rows or count):
            raise MXNetError(f"{count:,} rows do not fit in {name!r}, a growing table with max_rows={self.max_rows:,}")


@dataclass(frozen=True)
class Start:
    """'uniform' on [-value, value], 'normal' with that deviation, or 'constant', whose value may be a row."""

    distribution: str = "constant"
    value: Any = 0
    seed: int = 0

    def rows(self, ids: np.ndarray, row: Shape) -> np.ndarray:
        """These ids' new rows, or what broadcasts to them. Each depends on the seed and its id alone."""
        if self.distribution == "constant":
            return np.asarray(self.value)
        width = math.prod(row)
        pairs, draw = (width + 1) // 2, growing_kernel("draw", IS_NORMAL=self.distribution == "normal")
        values = np.empty((len(ids), 2 * pairs), FLOAT64)
        draw.run(self.seed, ids, pairs, float(self.value), values.reshape(-1))
        return values[:, :width].reshape(len(ids), *row)
