"""A column of text that is kept as UTF-8 bytes, with no Python string for each value."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from symrt.data.kernels import compiled
from symrt.data.values import folded

FEW_ROWS = 400  # Up to here, Python handles strings in less time than it takes to call a kernel.


class Text:
    """Row r is `data[starts[cell] : ends[cell]]`, where `cell = first + r * step`.

    The columns of a file share the three arrays, and a column of Arrow strings is used where it lies.
    """

    __slots__ = ("count", "data", "ends", "first", "starts", "step", "strings")

    def __init__(self, data: np.ndarray, starts: np.ndarray, ends: np.ndarray, first: int, step: int, count: int):
        self.data, self.starts, self.ends, self.first, self.step, self.count = data, starts, ends, first, step, count
        self.strings: list[str] | None = None  # the values, if they are few and came as strings

    @staticmethod
    def of_cells(data: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> Text:
        return Text(data, starts, ends, 0, 1, len(starts))

    @staticmethod
    def of_strings(values: list[str]) -> Text:
        data = np.frombuffer(encoded("\0".join(values) + "\0"), np.uint8)
        (ends,) = (data == 0).nonzero()
        if len(ends) != len(values):  # Some value holds the separator, or there is none.
            return Text.of_bytes(list(map(encoded, values)))
        starts = np.zeros(len(ends), np.int64)
        starts[1:] = ends[:-1] + 1
        text = Text.of_cells(data, starts, ends)
        text.strings = values if len(values) <= FEW_ROWS else None
        return text

    @staticmethod
    def of_bytes(values: list[bytes]) -> Text:
        bounds = np.cumsum([0, *map(len, values)], dtype=np.int64)
        return Text.of_cells(np.frombuffer(b"".join(values), np.uint8), bounds[:-1], bounds[1:])

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[str]:
        return iter(self.tolist())

    def __repr__(self) -> str:
        return f"<Text of {self.count} rows: {self[:5].tolist()}>"

    def __getitem__(self, rows: Any) -> Any:
        """One value, or the rows of a slice, a mask or an array of positions."""
        if isinstance(rows, slice):
            chosen = range(self.count)[rows]
            first, step = self.first + chosen.start * self.step, self.step * chosen.step
            return Text(self.data, self.starts, self.ends, first, step, len(chosen))
        cells = np.atleast_1d(self._cells()[rows])
        taken = Text.of_cells(self.data, self.starts[cells], self.ends[cells])
        return taken if np.ndim(rows) else taken.tolist()[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        strings = np.array(self.tolist(), np.dtypes.StringDType())
        return strings if dtype is None else strings.astype(dtype)

    def tolist(self) -> list[str]:
        """The values as Python strings. Bytes that are not UTF-8 become surrogates."""
        if self.strings is not None:
            return list(self.strings)
        data, starts, ends = self._joined()
        strings = str(data.data, errors="surrogateescape").split("\0")[:-1]
        if len(strings) == self.count:
            return strings
        # Some value holds the NUL that parts them.
        return [data[start:end].tobytes().decode(errors="surrogateescape") for start, end in zip(starts, ends)]

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Where each value starts and ends in `data`."""
        cells = self._cells()
        return self.starts[cells], self.ends[cells]

    def lengths(self) -> np.ndarray:
        """Each value's number of bytes."""
        starts, ends = self.bounds()
        return ends - starts

    def folded(self) -> Text:
        """The values as `values.folded` gives them."""
        data, starts, ends = self._joined()
        if not (joined := data.tobytes()).isascii():
            return Text.of_strings(list(map(folded, self.tolist())))
        has_stop = (ends - starts > 1) & (data[ends - 1] == ord("."))
        return Text.of_cells(np.frombuffer(joined.lower(), np.uint8), starts, ends - has_stop)

    def patched(self, rows: np.ndarray, new: Text) -> Text:
        """A copy with the values of `new` in some rows. It takes no bytes of a file's other columns."""
        (data, starts, ends), new_cells = self._joined(), new._cells()
        starts[rows], ends[rows] = new.starts[new_cells] + len(data), new.ends[new_cells] + len(data)
        return Text.of_cells(np.concatenate([data, new.data]), starts, ends)

    def _joined(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The values' bytes, each followed by a NUL, and where each starts and ends there."""
        starts, ends = self.bounds()
        lengths = (ends - starts).astype(np.int64)
        stops = (lengths + 1).cumsum()
        data = np.zeros(stops[-1] if self.count else 0, np.uint8)
        compiled("csv", "join_cells")(self.data, starts, ends, data)
        return data, stops - 1 - lengths, stops - 1

    def _cells(self) -> np.ndarray:
        return self.first + self.step * np.arange(self.count)


def encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
