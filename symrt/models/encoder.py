"""The encoder: it learns how to turn a table's raw columns into a network's inputs."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from symrt.models import encodings, saving
from symrt.models.columns import Column, keys_of
from symrt.models.encodings import GROWING_HEIGHT, Bag, Binned, Category, Encoding, Hashed, Matrix, Scaled, Vocabulary
from symrt.models.errors import BadType, BadValue, NotFitted, check_choice, check_count
from symrt.models.frames import Frame, SparseFrame, frames_of, listed
from symrt.models.rows import Rows, joined
from symrt.models.survey import CATEGORIES, ROLES, Settings, Survey, check_kind


class Encoder:
    """Turns rows into `ids`, with a column for each category or binned number, scaled `numbers`, and CSR bags.

    `columns` gives some columns a role: "category", "vocabulary", "hash", "grow", "number", "scaled", "binned" or
    "drop". The others get one from their values. `categories` says how categories become ids: by a "vocabulary" of the
    `max_categories` most frequent values that occur `min_count` times, by a "hash" into `hash_size` ids, or as 63-bit
    ids for a table that will "grow". `read_options` are passed to `mx.io.read_tables` when the rows are a file.
    """

    names: list[str]  # of the table's columns, used or not
    has_names: bool  # If not, columns are matched by position.
    dtypes: dict[str, str]  # of the columns that are used
    times: list[str]  # those of them that held times
    encodings: list[Encoding]
    owner = "the encoder"  # in messages

    def __init__(
        self,
        columns: Mapping[Any, str] | None = None,
        *,
        categories: str = "vocabulary",
        min_count: int = 2,
        max_categories: int = 2**18,
        bins: int = 32,
        hash_size: int = 2**18,
        read_options: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(columns, Mapping | None):
            raise BadType(f"columns must be a dict from a column's name to its role, not {columns!r:.100}")
        for name, role in (columns or {}).items():
            check_choice(f"the role of column {name!r}", role, ROLES)
        check_choice("categories", categories, CATEGORIES)
        self._settings = Settings(categories, min_count, max_categories, bins, hash_size)
        for name in ("min_count", "max_categories", "bins", "hash_size"):
            check_count(name, getattr(self._settings, name))
        self._roles, self.read_options = dict(columns or {}), dict(read_options or {})

    def fit(self, rows: Any) -> Self:
        """Learn from a table, a matrix, or a CSV or Parquet file, which is streamed."""
        return self.fit_frames(frames_of(rows, self.read_options))

    def fit_frames(self, frames: Iterable[Frame], leaving_out: Sequence[Any] = ()) -> Self:
        """Learn from the parts of a table. `leaving_out` are columns that are no features, such as the label."""
        first, surveys, count = None, dict[str, Survey](), 0
        for frame in frames:
            count += frame.rows
            if first is None and frame.rows:
                first = frame
                names, surveys = self._start(frame, leaving_out)
            for name, survey in surveys.items():
                survey.add(frame.column(name))
        if first is None:
            raise BadValue("the table is empty: it has 0 samples, and at least 1 row is required")
        learned = [encoding for survey in surveys.values() for encoding in survey.encodings()]
        learned.sort(key=_is_number_id)
        self.encodings = [Matrix.fit(first.matrix)] if isinstance(first, SparseFrame) else learned
        self.names, self.has_names = names, first.has_names
        self.dtypes = {name: survey.dtype() for name, survey in surveys.items()}
        self.times = [name for name, survey in surveys.items() if survey.has_times]
        vars(self).pop("_layout", None)
        return self

    def transform(self, rows: Any) -> Rows:
        """The inputs by name: those of `ids`, `numbers`, `bag0`, `bag1` and so on that the columns call for."""
        parts = [self._transform(frame) for frame in frames_of(rows, self.read_options)]
        return joined(parts) if parts else self.no_rows()

    def no_rows(self) -> Rows:
        """The inputs for no rows, which show their shapes and dtypes."""
        is_matrix = not self.dtypes
        return self.transform(np.zeros((0, self.width)) if is_matrix else {name: [] for name in self.dtypes})

    def without_number_ids(self) -> Self:
        """A copy that takes whole numbers as numbers alone, and not as ids too. Its `ids` lack the last columns."""
        copy = type(self).from_state(self.to_state())
        copy.encodings = [encoding for encoding in self.encodings if not _is_number_id(encoding)]
        return copy

    @property
    def width(self) -> int:
        """The number of columns that the encoder was fitted on."""
        return self.encodings[0].width if isinstance(self.encodings[0], Matrix) else len(self.names)

    @property
    def height(self) -> int:
        """The number of rows that a table needs, if `ids` are to look it up."""
        return self._layout[1]

    @property
    def id_fields(self) -> list[tuple[Category | Binned, int]]:
        """For each column of `ids`, its encoding and the first id of its range."""
        return self._layout[0]

    @property
    def scaled(self) -> list[Scaled]:
        """The encoding of each column of `numbers`."""
        return [encoding for encoding in self.encodings if isinstance(encoding, Scaled)]

    @property
    def bags(self) -> dict[str, Bag | Matrix]:
        """The encoding of each CSR input, by the input's name."""
        bags = (encoding for encoding in self.encodings if isinstance(encoding, Bag | Matrix))
        return {f"bag{place}": bag for place, bag in enumerate(bags)}

    def save(self, path: Any) -> None:
        """Write one file, atomically. `symrt.models.load` reads it."""
        saving.save(path, "Encoder", self.to_state())

    def to_state(self) -> dict[str, Any]:
        return {
            "settings": self._settings._asdict() | {"read_options": self.read_options},
            "roles": list(self._roles.items()),
            "names": self.names,
            "has_names": self.has_names,
            "dtypes": list(self.dtypes.items()),
            "times": self.times,
            "encodings": list(map(encodings.to_state, self.encodings)),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        encoder = cls(dict(state["roles"]), **state["settings"])
        encoder.names, encoder.has_names, encoder.dtypes = state["names"], state["has_names"], dict(state["dtypes"])
        encoder.times = state.get("times", list(encoder.dtypes))
        encoder.encodings = list(map(encodings.from_state, state["encodings"]))
        return encoder

    def __getattr__(self, name: str) -> Any:
        if name in ("names", "has_names", "dtypes", "times", "encodings"):
            raise NotFitted("the encoder is not fitted yet: call fit first")
        return object.__getattribute__(self, name)

    @functools.cached_property
    def _layout(self) -> tuple[list[tuple[Category | Binned, int]], int]:
        """Each column has a range of ids, after that of the one before. The hashed columns share one range."""
        fields, end, hashed_starts = [], 0, {GROWING_HEIGHT: 0}  # 63-bit ids in practice never meet the others.
        for encoding in (encoding for encoding in self.encodings if isinstance(encoding, Category | Binned)):
            start = hashed_starts.setdefault(encoding.size, end) if isinstance(encoding, Hashed) else end
            fields.append((encoding, start))
            end = end if encoding.size == GROWING_HEIGHT else max(end, start + encoding.size)
        return fields, max([end, *(encoding.size for encoding, _ in fields)])

    def _start(self, frame: Frame, leaving_out: Sequence[Any]) -> tuple[list[str], dict[str, Survey]]:
        left_out = set(map(frame.name_of, leaving_out))
        names = [name for name in frame.names if name not in left_out]
        if not frame.width or (not names and left_out):
            raise BadValue(f"the table has 0 feature(s) (shape=({frame.rows}, 0)) while a minimum of 1 is required.")
        is_array = not frame.has_names
        roles = {
            frame.name_of(f"x{key}" if is_array and not isinstance(key, str) else key): role
            for key, role in self._roles.items()
        }
        used = [name for name in names if roles.get(name) != "drop"]
        if names and not used:
            raise BadValue(f"no column is left: {listed(names)} are all dropped")
        return names, {name: Survey(frame.column(name), roles.get(name, "auto"), self._settings) for name in used}

    def _transform(self, frame: Frame) -> Rows:
        is_matrix = not self.dtypes
        if is_matrix and frame.matrix is None:
            raise BadType("the model was fitted on a sparse matrix, and needs a matrix, not a table")
        if not frame.has_names or not (self.has_names or set(self.dtypes) <= set(frame.names)):
            if frame.width != self.width:
                raise BadValue(
                    f"X has {frame.width} features, but {self.owner} is expecting {self.width} features as input"
                )
            frame = frame if is_matrix else frame.by_position(self.names)
        columns = {name: frame.column(name) for name in self.dtypes}
        listed_values = {e.column for e in self.encodings if isinstance(e, Vocabulary) and e.values}
        for name, column in columns.items():
            check_kind(column, self.dtypes[name] == "int64" and name in listed_values, name in self.times)
        inputs = {"ids": self._ids(columns, frame.rows)} if self.id_fields else {}
        if scaled := [encoding.numbers(columns[encoding.column]) for encoding in self.scaled]:
            inputs["numbers"] = np.stack(scaled, axis=1, dtype=np.float32)
        for name, bag in self.bags.items():
            inputs[name] = bag.matrix(frame.matrix if isinstance(bag, Matrix) else columns[bag.column])
        return inputs

    def _ids(self, columns: Mapping[str, Column], rows: int) -> np.ndarray:
        hashed = [e.to_hash(columns[e.column]) for e, _ in self.id_fields if isinstance(e, Category)]
        keys = iter(keys_of(hashed).T if hashed else ())  # One call for all columns is much faster for a few rows.
        ids = np.empty((len(self.id_fields), rows), np.int32 if self.height < 2**31 else np.int64)
        for place, (e, start) in enumerate(self.id_fields):
            ids[place] = start + (e.ids(next(keys)) if isinstance(e, Category) else e.ids(columns[e.column]))
        return np.ascontiguousarray(ids.T)


def _is_number_id(encoding: Encoding) -> bool:
    return isinstance(encoding, Category) and encoding.of_numbers
