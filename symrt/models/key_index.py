"""A fixed map from 63-bit keys to ids."""

from __future__ import annotations

import numpy as np

_ABOVE_ALL = 2**63 - 1


class KeyIndex:
    """Finds ids by their distinct keys. Any other key gives `absent`."""

    def __init__(self, keys: np.ndarray, ids: np.ndarray, absent: int) -> None:
        order = keys.argsort()
        # With a last key above all others, a search always ends inside the arrays.
        self._keys, self._ids = np.append(keys[order], _ABOVE_ALL), np.append(ids[order], absent)
        self._absent = absent
        # Hashes are spread evenly, so their top bits lead most of them straight to their place, with no search.
        bits = len(keys).bit_length() + 1
        self._shift = 63 - bits
        counts = np.bincount(keys >> self._shift, minlength=2**bits)
        self._firsts = counts.cumsum() - counts

    def find(self, keys: np.ndarray) -> np.ndarray:
        keys = keys.astype(np.int64, copy=False)
        places = self._firsts[keys >> self._shift]
        (later,) = (self._keys[places] < keys).nonzero()
        places[later] = self._keys.searchsorted(keys[later])
        return np.where(self._keys[places] == keys, self._ids[places], self._absent)
