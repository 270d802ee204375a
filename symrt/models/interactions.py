"""Who chose what, in the user's own ids, and what else is known about the users and the items."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

import symrt as mx
from symrt.data.columns import Column
from symrt.data.frames import Frame, frames_of, listed
from symrt.data.sources import column_of
from symrt.models.encoder import Encoder
from symrt.models.errors import BadType, BadValue


class Ids:
    """Distinct ids in ascending order: all int64, or else all text. 7, 7.0 and "7" are one id."""

    def __init__(self, noun: str, values: np.ndarray) -> None:
        self.noun, self.values = noun, values

    def __len__(self) -> int:
        return len(self.values)

    @classmethod
    def of(cls, noun: str, parts: Sequence[np.ndarray]) -> Ids:
        if all(part.dtype != object for part in parts):
            return cls(noun, np.unique(np.concatenate(parts)))
        texts = set(itertools.chain.from_iterable(map(_texts, parts)))
        return cls(noun, np.array(sorted(texts), object))

    def places(self, ids: np.ndarray) -> np.ndarray:
        """Where each of some ids from `read_ids` is."""
        if ids.dtype == object or self.values.dtype == object:
            places = np.array([self._by_text.get(text, -1) for text in _texts(ids)], np.int64)
        else:
            places = np.minimum(self.values.searchsorted(ids), len(self) - 1)
            places[self.values[places] != ids] = -1
        if (places < 0).any():
            raise BadValue(f"the model was fitted without the {self.noun} {listed(ids[places < 0].tolist(), 5)}")
        return places

    def at(self, places: np.ndarray) -> np.ndarray:
        """The ids at these places. The place -1 gives None among texts, and -1 among numbers."""
        ids = self.values[places]
        ids[places < 0] = None if ids.dtype == object else -1
        return ids

    @functools.cached_property
    def _by_text(self) -> dict[str, int]:
        return {text: place for place, text in enumerate(_texts(self.values))}


def _texts(ids: np.ndarray) -> list[str]:
    return ids.tolist() if ids.dtype == object else list(map(str, ids.tolist()))


def read_ids(column: Column) -> np.ndarray:
    """A column as int64 if it holds whole numbers, and otherwise as text."""
    if column.is_list:
        raise BadType(f"{column.name!r} must hold one id in each row, but holds lists")
    tidy = column.tidied()
    if tidy.storage in "iu" and tidy.codes is tidy.missing is None and np.can_cast(tidy.values.dtype, np.int64):
        return tidy.values.astype(np.int64)
    texts = tidy.spelled()
    if "" in texts:
        raise BadValue(f"{column.name!r} has no id in row {texts.index('')}")
    # A CSV file has no types, so its ids are numbers if they are written as numbers are.
    if (column.is_untyped or column.has_typed_numbers) and all(map(_is_plain_integer, texts)):
        return np.array(list(map(int, texts)), np.int64)
    return np.array(texts, object)


def _is_plain_integer(text: str) -> bool:
    digits = text.removeprefix("-")
    return digits.isdecimal() and len(digits) < 20 and str(int(text)) == text and -(2**63) <= int(text) < 2**63


def asked_ids(noun: str, given: Any) -> tuple[np.ndarray, bool]:
    """The ids that a caller asks about, and whether that was one id and not a list."""
    is_one = isinstance(given, str | bytes) or not hasattr(given, "__len__")
    return read_ids(column_of(noun, [given] if is_one else given)), is_one


class Side(NamedTuple):
    """The users or the items. `features` is None, or a CSR matrix with a row for each."""

    ids: Ids
    features: Any


def read_interactions(given: Any, columns: Any, user_features: Any, item_features: Any) -> tuple[Any, Side, Side]:
    """A CSR matrix with a 1 where a user chose an item, and its two sides."""
    if scipy.sparse.issparse(given) or isinstance(given, mx.nd.sparse.CSRNDArray):
        matrix = _checked_matrix(given)
        users, items = (
            _numbered_side(*side) for side in zip(("user", "item"), matrix.shape, (user_features, item_features))
        )
    else:
        names, pairs = _read_pairs(given, columns)
        users, items = (
            _named_side(*side) for side in zip(("user", "item"), names, pairs, (user_features, item_features))
        )
        places = tuple(np.concatenate([*map(side.ids.places, parts)]) for side, parts in zip((users, items), pairs))
        matrix = scipy.sparse.coo_array((np.ones(len(places[0])), places), (len(users.ids), len(items.ids))).tocsr()
    if not matrix.nnz:
        raise BadValue("there are no interactions to learn from")
    return matrix.sign().astype(np.float32), users, items


def _checked_matrix(given: Any) -> Any:
    matrix = scipy.sparse.csr_array(mx.nd.array(given, mx.cpu()).asscipy())
    if not (matrix.data >= 0).all():
        raise BadValue("the matrix holds a negative value or NaN, but must be above 0 where a user chose an item")
    matrix.eliminate_zeros()
    return matrix.astype(np.float64)


def _read_pairs(given: Any, columns: Any) -> tuple[list[str], tuple[list[np.ndarray], ...]]:
    """The two columns' names, and the parts of each."""
    if columns is not None and (isinstance(columns, str) or np.shape(columns) != (2,)):
        raise BadValue(f"columns must name the users' column and the items', not {columns!r:.100}")
    names: list[str] = []
    pairs: tuple[list[np.ndarray], ...] = [], []
    for frame in frames_of(given):
        if frame.width < 2 or (columns is None and frame.width > 2):
            raise BadValue(
                f"cannot tell the users and the items among the columns {listed(frame.names)}. "
                "Name the two in `columns`, or give a sparse matrix of users by items"
            )
        names = [frame.name_of(name) for name in (_user_first(*frame.names) if columns is None else columns)]
        for parts, name in zip(pairs, names):
            parts.append(read_ids(frame.column(name)))
    if not sum(map(len, pairs[0])):
        raise BadValue("there are no interactions to learn from")
    return names, pairs


def _user_first(first: str, second: str) -> tuple[str, str]:
    """Two columns are the users and then the items, unless their names say otherwise."""
    is_swapped = first.lower().startswith("item") or second.lower().startswith("user")
    return (second, first) if is_swapped and first[:4].lower() != second[:4].lower() else (first, second)


def _numbered_side(noun: str, count: int, given: Any) -> Side:
    features = None if given is None else _encoded(list(frames_of(given)), [])
    if features is not None and features.shape[0] != count:
        raise BadValue(f"{noun}_features has {features.shape[0]} rows, but the matrix has {count} {noun}s")
    return Side(Ids(noun, np.arange(count)), features)


def _named_side(noun: str, name: str, parts: list[np.ndarray], given: Any) -> Side:
    if given is None:
        return Side(Ids.of(noun, parts), None)
    frames = list(frames_of(given))
    described = [read_ids(frame.column(name)) for frame in frames]
    ids, features = Ids.of(noun, parts + described), _encoded(frames, [name])
    places = np.concatenate([*map(ids.places, described)])
    if (counts := np.bincount(places)).max() > 1:
        raise BadValue(f"{noun}_features has several rows for the {noun} {ids.values.item(counts.argmax())!r}")
    moves = np.ones(len(places), np.float32), (places, np.arange(len(places)))
    return Side(ids, scipy.sparse.csr_array(moves, (len(ids), len(places))) @ features)


def _encoded(frames: list[Frame], leaving_out: list[str]) -> Any:
    """Every feature as a column of one CSR matrix, whose rows have the length 1 or are empty."""
    encoder = Encoder().fit_frames(lambda: frames, leaving_out)

    def matrix_of(name: str, array: Any) -> Any:
        if name != "ids":
            return scipy.sparse.csr_array(array)
        rows = np.arange(len(array)).repeat(array.shape[1])
        return scipy.sparse.coo_array(
            (np.ones(array.size), (rows, array.ravel())), (len(array), encoder.height)
        ).tocsr()

    blocks = [list(itertools.starmap(matrix_of, encoder.transform(frame).items())) for frame in frames]
    matrix = scipy.sparse.block_array(blocks, format="csr", dtype=np.float32)
    lengths = np.sqrt(matrix.power(2).sum(axis=1))
    return scipy.sparse.diags_array(1 / np.where(lengths > 0, lengths, 1)) @ matrix
