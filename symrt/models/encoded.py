"""Encoded rows, and a store that gives them back in random order however many there are."""

from __future__ import annotations

import pickle
import tempfile
from collections.abc import Iterator, Sequence
from typing import IO, Any

import numpy as np
import scipy.sparse

Encoded = dict[str, Any]  # NumPy arrays and CSR matrices by name, with as many rows each

_BLOCK_VALUES = 1 << 21  # What a store on disk holds in memory at a time, and shuffles together.
_PIECES_IN_A_BLOCK = 64


def count_of(rows: Encoded) -> int:
    return next(iter(rows.values())).shape[0]


def values_in(rows: Encoded) -> int:
    return sum(array.size for array in rows.values())


def taken(rows: Encoded, chosen: Any) -> Encoded:
    return {name: array[chosen] for name, array in rows.items()}


def joined(parts: Sequence[Encoded]) -> Encoded:
    def join(arrays: list[Any]) -> Any:
        return scipy.sparse.vstack(arrays, "csr") if scipy.sparse.issparse(arrays[0]) else np.concatenate(arrays)

    return parts[0] if len(parts) == 1 else {name: join([part[name] for part in parts]) for name in parts[0]}


def batches_of(rows: Encoded, size: int) -> Iterator[Encoded]:
    """Consecutive rows, `size` at a time. The last batch may be smaller."""
    count = count_of(rows)
    return (rows if count <= size else taken(rows, slice(at, at + size)) for at in range(0, count, size))


class EncodedStore:
    """Holds rows in memory. If it `may_spill`, whole blocks go to a temporary file, cut into random pieces.

    A pass joins pieces from all over the file into blocks again, so that even a sorted file comes out well mixed.
    """

    def __init__(self, may_spill: bool, rng: np.random.Generator) -> None:
        self._may_spill, self._rng = may_spill, rng
        self._file: IO[bytes] | None = None
        self.clear()

    def clear(self) -> None:
        self.close()
        self.count = self.values = self._held_values = 0
        self._held: list[Encoded] = []
        self._file = None
        self._offsets: list[int] = []

    def add(self, rows: Encoded) -> None:
        self.count, self.values = self.count + count_of(rows), self.values + values_in(rows)
        self._held.append(rows)
        self._held_values += values_in(rows)
        if self._may_spill and self._held_values >= _BLOCK_VALUES:
            self._spill()

    def shuffled_blocks(self, rng: np.random.Generator) -> Iterator[Encoded]:
        """Every row once."""
        if self._file is None:
            self._held = [joined(self._held)]
            yield _shuffled(self._held[0], rng)
            return
        self._spill()
        # Each run of consecutive pieces gives one to every block, so that every block is like the whole file.
        blocks = -(-len(self._offsets) // _PIECES_IN_A_BLOCK)
        runs = [rng.permutation(self._offsets[at : at + blocks]) for at in range(0, len(self._offsets), blocks)]
        for place in range(blocks):
            yield _shuffled(joined([self._read(run[place]) for run in runs if place < len(run)]), rng)

    def close(self) -> None:
        if self._file is not None:
            self._file.close()

    def _spill(self) -> None:
        if not self._held:
            return
        self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
        self._file.seek(0, 2)
        block = _shuffled(joined(self._held), self._rng)
        for piece in batches_of(block, count_of(block) * _BLOCK_VALUES // self._held_values // _PIECES_IN_A_BLOCK + 1):
            self._offsets.append(self._file.tell())
            pickle.dump(piece, self._file)  # The file has no name, so only this store can write to it.
        self._held, self._held_values = [], 0

    def _read(self, offset: int) -> Encoded:
        assert self._file is not None
        self._file.seek(offset)
        return pickle.load(self._file)


def _shuffled(rows: Encoded, rng: np.random.Generator) -> Encoded:
    return taken(rows, rng.permutation(count_of(rows)))
