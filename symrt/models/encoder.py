"""The encoder: it learns how to turn a table's raw columns into a network's inputs."""

from __future__ import annotations

import copy
import dataclasses
import difflib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse

from symrt.data.columns import Column
from symrt.data.frames import Frame, RecordFrame, SparseFrame, frame_of, frames_of, is_file, listed, refuse_totals
from symrt.data.kernels import forms
from symrt.models import encodings, saving
from symrt.models.categories import GROWING_HEIGHT, UNKNOWN, Category, Hashed, Vocabulary
from symrt.models.counting import ValueCounter
from symrt.models.encoded import Encoded, joined
from symrt.models.encodings import Bag, BagEncoding, Encoding, IdEncoding, Matrix, Scaled
from symrt.models.errors import BadType, BadValue, NotFitted, check_choice, check_count
from symrt.models.label_means import LabelMeans
from symrt.models.roles import CATEGORIES, ROLES, Profile
from symrt.models.survey import Settings, survey_for
from symrt.models.timing import TimeReading

_GROWTH = 1.25  # A table that must grow gets this much room, so that it seldom does.


class ColumnReport(NamedTuple):
    """`known` counts a vocabulary's values. `share` is the share of the fitted values that are not unknown ones."""

    role: str
    known: int | None
    share: float | None


class Encoder:
    """Turns rows into a network's inputs: `ids`, scaled `numbers`, and CSR bags.

    Parameters
    ----------
    columns : dict, optional
        Roles by column name: "category", "vocabulary", "hash", "grow", "number", "scaled", "binned", "tags", "text",
        "time", "time:dmy", "time:mdy", "time:ymd", "vector" or "drop". The other columns get a role from their values.
    categories : {"vocabulary", "hash", "grow"}
        Whether values get ids from a vocabulary, by a hash, or as 63-bit ids for a table that grows.
    min_count : int
        How often a value must occur to be in a vocabulary.
    max_categories : int
        The most values in a column's vocabulary.
    bins : int
        The most ranges that a column of numbers is cut into.
    hash_size : int
        The number of ids that hashed columns share.
    read_options : dict, optional
        Options of `mx.io.read_tables`, for rows that are a file.
    """

    names: list[str]  # of the table's columns, used or not
    has_names: bool  # If not, columns are matched by position.
    roles: dict[str, str]  # of the columns that are used
    dtypes: dict[str, str]  # of the same
    times: dict[str, TimeReading]  # of those that held times
    encodings: list[Encoding]
    label_means: LabelMeans | None = None  # An estimator may give it some, which make the input `means`.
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
        if not isinstance(read_options, Mapping | None):
            raise BadType(f"read_options must be a dict, not {read_options!r:.100}")
        for name, role in (columns or {}).items():
            check_choice(f"the role of column {name!r}", role, ROLES)
        check_choice("categories", categories, CATEGORIES)
        self._settings = Settings(categories, min_count, max_categories, bins, hash_size)
        for name in ("min_count", "max_categories", "bins", "hash_size"):
            check_count(name, getattr(self._settings, name))
        self._given_roles, self.read_options = dict(columns or {}), dict(read_options or {})
        self._shares: dict[str, float] = {}
        self.filled: dict[str, float] = {}  # each column's share of cells that had a value. It is not saved
        self._complete: list[str] = []  # the columns in which no fitted value was missing
        self._blank: list[str] = []  # those that were taken as categories for want of any value
        self._room: dict[str, int] = {}  # the heights of the tables that have grown, by input

    def fit(self, rows: Any) -> Self:
        """Learn each column's role and encodings.

        Parameters
        ----------
        rows : table, matrix or path
            A file is streamed twice: once for the roles, and once for the encodings.
        """
        rows = rows if is_file(rows) else frame_of(rows)
        return self.fit_frames(lambda: frames_of(rows, self.read_options, self._given_roles))

    def fit_frames(
        self, frames: Callable[[], Iterable[Frame]], leaving_out: Sequence[Any] = (), is_first_part: bool = False
    ) -> Self:
        """Learn from a table that comes in parts.

        Parameters
        ----------
        frames : callable
            Gives the parts anew on each call.
        leaving_out : sequence
            Columns that are no features, such as the labels.
        is_first_part : bool
            Whether training will go on with other rows, in which a constant column may vary.
        """
        first, profiles = None, dict[str, Profile]()
        for frame in (frame for frame in frames() if frame.rows):
            if first is None:
                first = frame
                names, profiles = self._start(frame, leaving_out)
            refuse_totals(frame, list(profiles), self.read_options)
            for name, profile in profiles.items():
                profile.add(frame.column(name))
        if first is None:
            raise BadValue("the table is empty: it has 0 samples, and at least 1 row is required")
        roles = {name: profile.role() for name, profile in profiles.items()}
        times = {name: reading for name, role in roles.items() if (reading := profiles[name].time_reading(role))}
        surveys = {
            name: survey_for(profiles[name], role, times.get(name), self._settings, is_first_part)
            for name, role in roles.items()
        }
        for frame in frames():
            for name, survey in surveys.items():
                survey.add(_prepared(frame.column(name), times, roles[name]))
        learned = sorted((one for survey in surveys.values() for one in survey.encodings()), key=_is_number_id)
        self.encodings = [Matrix.fit(first.matrix)] if isinstance(first, SparseFrame) else learned
        self.names, self.has_names, self.roles, self.times = names, first.has_names, roles, times
        self.dtypes = {name: survey.dtype for name, survey in surveys.items()}
        self._shares = {name: survey.known_share() for name, survey in surveys.items()}
        self.filled = {name: profile.filled_share for name, profile in profiles.items()}
        self._complete = [name for name, profile in profiles.items() if not profile.has_missing]
        self._blank, self._room = [name for name, profile in profiles.items() if profile.is_blank], {}
        self.label_means = None
        vars(self).pop("_layout", None)
        return self

    def transform(self, rows: Any) -> Encoded:
        """The inputs by name: those of `ids`, `numbers`, `bag0`, `bag1` and so on that the columns call for.

        Parameters
        ----------
        rows : table, matrix or path
            It must have the columns that are used. Each row gives one row of every input.
        """
        parts = [self._transform(frame) for frame in self.frames_of(rows, self.read_options)]
        return joined(parts) if parts else self.no_rows()

    def frames_of(self, rows: Any, read_options: Mapping[str, Any] | None) -> Iterator[Frame]:
        """Rows to encode, in parts. A file's row of blanks is one of them.

        Parameters
        ----------
        rows : table, matrix or path
        read_options : dict or None
            Options of `mx.io.read_tables`.
        """
        return frames_of(rows, read_options, self.names, keep_blank_rows=True)

    def report(self) -> dict[str, ColumnReport]:
        """Each column's role, and how many of its values are known. A share near 0 means that it teaches nothing."""
        known = {one.column: len(one.values) for one in map(_vocabulary_of, self.encodings) if one}
        return {
            name: ColumnReport(self.roles.get(name, "drop"), known.get(name), self._shares.get(name))
            for name in self.names
        }

    def with_new_values(self, frames: Iterable[Frame]) -> Self:
        """An encoder that also knows the values of these rows. Every known value keeps its id.

        Parameters
        ----------
        frames : iterable
            The rows, as `frames_of` gives them.
        """
        if isinstance(matrix := self.encodings[0], Matrix):
            for frame in frames:
                matrix = matrix.with_columns_of(self._matched(frame).matrix)
            return self if matrix is self.encodings[0] else self.with_encodings([matrix])
        extended, next_id = list(self.encodings), self._layout.used
        starts = {id(encoding): start for encoding, start in self.id_fields}
        for place, counter in self._count_unknown(frames).items():
            encoding, (values, keys, _) = extended[place], counter.frequent()
            if values and isinstance(encoding, Vocabulary):
                extended[place] = longer = encoding.extended(values, keys, {}, next_id - starts[id(encoding)])
                next_id += len(longer.values) - len(encoding.values)
            elif values and isinstance(encoding, Bag) and isinstance(encoding.items, Vocabulary):
                extended[place] = dataclasses.replace(encoding, items=encoding.items.extended(values, keys, {}))
        is_same = all(new is old for new, old in zip(extended, self.encodings))
        return self if is_same else self.with_encodings(extended)

    def no_rows(self) -> Encoded:
        """The inputs for no rows, which show their shapes and dtypes."""
        return self.transform({name: [] for name in self.dtypes} or scipy.sparse.csr_array((0, self.width)))

    def without_number_ids(self) -> Self:
        """A copy that takes whole numbers as numbers alone, and not as ids too. Its `ids` lack the last columns."""
        return self.with_encodings([encoding for encoding in self.encodings if not _is_number_id(encoding)])

    def with_encodings(self, new: list[Encoding]) -> Self:
        """A copy that encodes the same columns in these ways.

        Parameters
        ----------
        new : list
            Takes the place of `encodings`.
        """
        encoder, before = copy.copy(self), self.heights
        vars(encoder).pop("_layout", None)
        encoder.encodings = new
        outgrown = {name: int(height * _GROWTH) for name, height in encoder.heights.items() if height > before[name]}
        encoder._room = self._room | outgrown
        return encoder

    def with_label_means(self, label_means: LabelMeans | None) -> Self:
        """A copy that makes the input `means` from these.

        Parameters
        ----------
        label_means : LabelMeans or None
        """
        encoder = copy.copy(self)
        encoder.label_means = label_means
        return encoder

    @property
    def width(self) -> int:
        """The number of columns that the encoder was fitted on."""
        return self.encodings[0].width if isinstance(self.encodings[0], Matrix) else len(self.names)

    @property
    def height(self) -> int:
        """The number of rows that a table needs, if `ids` are to look it up."""
        return self.heights["ids"]

    @property
    def heights(self) -> dict[str, int]:
        """The height of the tables that `ids` and each bag look up, by the input's name."""
        needed = {"ids": self._layout.height} | {name: bag.size for name, bag in self.bags.items()}
        return {name: max(height, self._room.get(name, 0)) for name, height in needed.items()}

    @property
    def id_fields(self) -> list[tuple[IdEncoding, int]]:
        """For each column of `ids`, its encoding and the first id of its range."""
        return self._layout.fields

    @property
    def scaled(self) -> list[Scaled]:
        """The encoding of each column of `numbers`."""
        return [encoding for encoding in self.encodings if isinstance(encoding, Scaled)]

    @property
    def bags(self) -> dict[str, BagEncoding]:
        """The encoding of each CSR input, by the input's name."""
        bags = (encoding for encoding in self.encodings if isinstance(encoding, BagEncoding))
        return {f"bag{place}": bag for place, bag in enumerate(bags)}

    def save(self, path: Any) -> None:
        """Write one file, atomically. `symrt.models.load` reads it.

        Parameters
        ----------
        path : str or path
        """
        saving.save(path, "Encoder", self.to_state())

    def to_state(self) -> dict[str, Any]:
        return {
            "settings": self._settings._asdict() | {"read_options": self.read_options},
            "roles": list(self._given_roles.items()),
            "names": self.names,
            "has_names": self.has_names,
            "dtypes": list(self.dtypes.items()),
            "columns": [[name, role, self._shares.get(name)] for name, role in self.roles.items()],
            "time_readings": [[name, *reading] for name, reading in self.times.items()],
            "complete": self._complete,
            "blank": self._blank,
            "room": list(self._room.items()),
            "encodings": list(map(encodings.to_state, self.encodings)),
            "label_means": self.label_means and self.label_means.to_state(),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        state = state if "columns" in state else _from_first_version(state)
        encoder = cls(dict(state["roles"]), **state["settings"])
        encoder.names, encoder.has_names, encoder.dtypes = state["names"], state["has_names"], dict(state["dtypes"])
        encoder.roles = {name: role for name, role, _ in state["columns"]}
        encoder.times = {name: TimeReading(*reading) for name, *reading in state["time_readings"]}
        encoder._shares = {name: share for name, _, share in state["columns"]}
        encoder._complete, encoder._blank, encoder._room = state["complete"], state["blank"], dict(state["room"])
        encoder.encodings = list(map(encodings.from_state, state["encodings"]))
        if state.get("label_means"):
            encoder.label_means = LabelMeans.from_state(state["label_means"])
        return encoder

    def __getattr__(self, name: str) -> Any:
        if name in ("names", "has_names", "roles", "dtypes", "times", "encodings"):
            raise NotFitted("the encoder is not fitted yet: call fit first")
        return object.__getattribute__(self, name)

    @functools.cached_property
    def _layout(self) -> _Layout:
        """Each column has a range of ids, after that of the one before. The hashed columns share one range."""
        fields, end, hashed_starts = [], 0, {GROWING_HEIGHT: 0}  # 63-bit ids in practice never meet the others.
        for encoding in (encoding for encoding in self.encodings if isinstance(encoding, IdEncoding)):
            start = hashed_starts.setdefault(encoding.size, end) if isinstance(encoding, Hashed) else end
            fields.append((encoding, start))
            end = end if encoding.size == GROWING_HEIGHT else max(end, start + encoding.size)
        used = end + sum(len(encoding.later_ids) for encoding, _ in fields if isinstance(encoding, Vocabulary))
        return _Layout(fields, used, max([used, *(encoding.size for encoding, _ in fields)]))

    def _count_unknown(self, frames: Iterable[Frame]) -> dict[int, ValueCounter]:
        """The values that each vocabulary lacks and has room for, by the place of its encoding."""
        counters, most = {}, self._settings.max_categories
        for place, encoding in enumerate(self.encodings):
            if (vocabulary := _vocabulary_of(encoding)) and len(vocabulary.values) < most:
                # A value may come once in each of many calls. Most pairs of words come only once at all.
                least = self._settings.min_count if isinstance(encoding, Bag) and encoding.is_text else 1
                counters[place] = ValueCounter(most - len(vocabulary.values), least)
        for frame in frames:
            matched = self._matched(frame)
            matched.labels, columns = frame.labels, self._columns(matched)
            refuse_totals(matched, list(self.roles), self.read_options)
            for name in self._blank:
                _refuse_late_quantities(columns[name])
            for place, counter in counters.items():
                source: Any = self.encodings[place]
                for values in source.values_in(columns[source.column]):
                    ids = (source.items if isinstance(source, Bag) else source).ids_of_values(values)
                    is_new = ids == UNKNOWN
                    if _is_number_id(source):
                        is_new &= ~(columns[source.column].numbers % 1 > 0)  # A fraction is a quantity, and no id.
                    counter.add(values.take(np.flatnonzero(is_new)))
        return counters

    def _start(self, frame: Frame, leaving_out: Sequence[Any]) -> tuple[list[str], dict[str, Profile]]:
        left_out = set(map(frame.name_of, leaving_out))
        names = [name for name in frame.names if name not in left_out]
        if not frame.width or (not names and left_out):
            raise BadValue(f"the table has 0 feature(s) (shape=({frame.rows}, 0)) while a minimum of 1 is required.")
        is_array = not frame.has_names
        roles = {
            frame.name_of(f"x{key}" if is_array and not isinstance(key, str) else key): role
            for key, role in self._given_roles.items()
        }
        used = [name for name in names if roles.get(name) != "drop"]
        if names and not used:
            raise BadValue(f"no column is left: {listed(names)} are all dropped")
        return names, {name: Profile(name, roles.get(name, "auto")) for name in used}

    def _matched(self, frame: Frame) -> Frame:
        """The frame, with the fitted columns under their names."""
        is_matrix = not self.dtypes
        if is_matrix and frame.matrix is None:
            raise BadType("the model was fitted on a sparse matrix, and needs a matrix, not a table")
        if isinstance(frame, RecordFrame) and self.has_names:
            self._check_absent_keys(frame)
            return RecordFrame(frame.records, self.dtypes)
        if frame.has_names and (self.has_names or set(self.dtypes) <= set(frame.names)):
            return frame
        if frame.width != self.width:
            raise BadValue(
                f"X has {frame.width} features, but {self.owner} is expecting {self.width} features as input"
            )
        return frame if is_matrix else frame.by_position(self.names)

    def _check_absent_keys(self, frame: RecordFrame) -> None:
        """A record may leave out only a column that was sometimes missing, and must not have misspelt it."""
        strange = {str(key).lower(): key for key in frame.names if key not in self.names}
        for name in self.dtypes:
            rows = frame.rows_without(name)
            if rows and name in self._complete:
                raise BadValue(f"column {name!r} is missing in row {rows[0]}; if its value is not known, give None")
            if not rows:
                continue
            for near in difflib.get_close_matches(name.lower(), strange, len(strange) + 1, 0.8):
                if any(strange[near] in frame.records[row] for row in rows):
                    raise BadValue(f"column {name!r} is missing from a row that has {strange[near]!r}")

    def _columns(self, frame: Frame) -> dict[str, Column]:
        return {name: _prepared(frame.column(name), self.times, role) for name, role in self.roles.items()}

    def _transform(self, frame: Frame) -> Encoded:
        frame = self._matched(frame)
        columns, heights = self._columns(frame), self.heights
        inputs = {"ids": self._ids(columns, frame.rows, heights["ids"])} if self.id_fields else {}
        if self.label_means:
            inputs["means"] = self.label_means.inputs(inputs["ids"])
        if scaled := [encoding.numbers(columns[encoding.column]) for encoding in self.scaled]:
            inputs["numbers"] = np.stack(scaled, axis=1, dtype=np.float32)
        for name, bag in self.bags.items():
            inputs[name] = bag.matrix(frame.matrix if isinstance(bag, Matrix) else columns[bag.column], heights[name])
        return inputs

    def _ids(self, columns: Mapping[str, Column], rows: int, height: int) -> np.ndarray:
        ids = np.empty((len(self.id_fields), rows), np.int32 if height < 2**31 else np.int64)
        for place, (encoding, start) in enumerate(self.id_fields):
            ids[place] = start + encoding.ids(columns[encoding.column])
        return np.ascontiguousarray(ids.T)


class _Layout(NamedTuple):
    fields: list[tuple[IdEncoding, int]]
    used: int  # the ids in ranges, and those that values got later
    height: int


def _prepared(column: Column, times: Mapping[str, TimeReading], role: str) -> Column:
    if column.name in times:
        return times[column.name].seconds(column)
    if column.is_time and role != "text":
        raise BadType(f"column {column.name!r} now holds times, but did not when the model was fitted")
    return column


def _refuse_late_quantities(column: Column) -> None:
    if not column.is_list and (is_real := column.forms == forms.REAL).any():
        raise column.error(
            is_real.argmax(),
            "is a quantity, but the column was blank in fitting and became a category; "
            f"start again with columns={{{column.name!r}: 'scaled'}}",
        )


def _from_first_version(state: dict[str, Any]) -> dict[str, Any]:
    """The first version had categories and numbers alone, and took times as seconds, whatever their zone."""
    names = [name for name, _ in state["dtypes"]]
    numbers = {one["column"] for one in state["encodings"] if one["encoding"] in ("binned", "scaled")}
    integers = {name for name, dtype in state["dtypes"] if dtype == "int64"}
    return state | {
        "columns": [[name, "number" if name in numbers else "category", None] for name in names],
        "time_readings": [[name] for name in state.get("times", names)],
        "complete": [],
        "blank": [],
        "room": [],
        "encodings": [
            one | {"kinds": ["numbers"]} if one.get("values") and one["column"] in integers else one
            for one in state["encodings"]
        ],
    }


def _vocabulary_of(encoding: Encoding) -> Vocabulary | None:
    category = encoding.items if isinstance(encoding, Bag) else encoding
    return category if isinstance(category, Vocabulary) else None


def _is_number_id(encoding: Encoding) -> bool:
    return isinstance(encoding, Category) and encoding.of_numbers
