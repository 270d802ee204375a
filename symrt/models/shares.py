"""Each occurrence's share of its feature's penalty: one over the number of times that the feature occurs."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse

from symrt.models.categories import GROWING_HEIGHT
from symrt.models.encoded import Encoded, count_of
from symrt.models.encoder import Encoder


class Occurrences:
    """Counts the features of training rows.

    Unless `is_exact`, and for tables that grow, no counts are kept. They are then estimated from the rows at hand, as
    if all the other rows were like them.
    """

    def __init__(self, encoder: Encoder, is_exact: bool, rows: int = 0) -> None:
        heights = encoder.heights
        self.counts = {
            name: np.zeros(n, np.int64) for name, n in heights.items() if is_exact and 0 < n < GROWING_HEIGHT
        }
        self.rows, self._sources = rows, list(heights)

    def add(self, rows: Encoded) -> None:
        self.rows += count_of(rows)
        for name, counts in self.counts.items():
            np.add.at(counts, _ids(rows[name]), 1)

    def with_shares(self, rows: Encoded) -> Encoded:
        """The rows, with the inputs that `Inputs.penalty` reads."""
        shares = {"row_share": np.full((count_of(rows), 1), 1 / self.rows, np.float32)}
        for name in (name for name in self._sources if name in rows):
            array, ids = rows[name], _ids(rows[name])
            if name in self.counts:
                share = np.reciprocal(self.counts[name][ids], dtype=np.float32)
            else:
                _, places, counts = np.unique(ids, return_inverse=True, return_counts=True)
                share = (count_of(rows) / self.rows / counts).astype(np.float32)[places].reshape(ids.shape)
            is_dense = name == "ids"
            shares[f"{name}_share"] = (
                share if is_dense else scipy.sparse.csr_array((share, ids, array.indptr), array.shape)
            )
        return rows | shares


def _ids(array: Any) -> np.ndarray:
    return array.indices if scipy.sparse.issparse(array) else array
