"""Who chose what, in the user's own ids, and what else is known about the users and the items."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

import symrt as mx
from symrt.data.frames import Frame, frames_of, listed
from symrt.models.encoder import Encoder
from symrt.models.errors import BadValue
from symrt.models.ids import UNKNOWN, Ids, read_ids

ReadOptions = Mapping[str, Any] | None

_NO_NAMES = ["0", "1"]
_USER_WORDS = {"user", "customer", "visitor", "shopper", "buyer", "viewer", "listener", "reader"}
_ITEM_WORDS = {"item", "product", "article", "sku", "movie", "film", "book", "song", "track"}


class Side(NamedTuple):
    """The users or the items. `features` is None, or a CSR matrix with a row for each."""

    ids: Ids
    features: Any


def read_interactions(
    given: Any, columns: Any, user_features: Any, item_features: Any, options: ReadOptions
) -> tuple[Any, Side, Side]:
    """A CSR matrix with a 1 where a user chose an item, and its two sides."""
    if scipy.sparse.issparse(given) or isinstance(given, mx.nd.sparse.CSRNDArray):
        matrix = _checked_matrix(given)
        users = _numbered_side("user", matrix.shape[0], user_features, options)
        items = _numbered_side("item", matrix.shape[1], item_features, options)
    else:
        names, pairs = read_pairs(frames_of(given, options, checked_columns(columns)), columns)
        users = _named_side("user", names[0], pairs[0], user_features, options)
        items = _named_side("item", names[1], pairs[1], item_features, options)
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


def checked_columns(columns: Any) -> list[Any]:
    if columns is None:
        return []
    if np.shape(columns) != (2,) or len(set(columns)) != 2:
        raise BadValue(f"columns must name the users' column and the items', not {columns!r:.100}")
    return list(columns)


def read_pairs(
    frames: Iterable[Frame], columns: Any, time: Any = None, visit: Callable[[Frame, list[str]], None] | None = None
) -> tuple[list[str], tuple[list[np.ndarray], ...]]:
    """The two columns' names, and the parts of each. Neither is the column `time`. `visit` gets each frame and them."""
    names: list[str] = []
    pairs: tuple[list[np.ndarray], ...] = [], []
    for frame in frames:
        others = [name for name in frame.names if time is None or name != frame.name_of(time)]
        if names and (names == _NO_NAMES) != (others == _NO_NAMES) and columns is None:
            raise BadValue("only some of the files have a header, so the others' users may be in either column")
        names = [frame.name_of(name) for name in (_users_and_items(frame, others) if columns is None else columns)]
        users, items = (read_ids(frame.column(name)) for name in names)
        if users.dtype == items.dtype == object and (is_header := (users == names[0]) & (items == names[1])).any():
            raise frame.column(names[0]).error(is_header.argmax(), "starts a row that repeats the header; drop it")
        pairs[0].append(users)
        pairs[1].append(items)
        if visit is not None:
            visit(frame, names)
    if not sum(map(len, pairs[0])):
        raise BadValue("there are no interactions to learn from")
    return names, pairs


def _users_and_items(frame: Frame, names: list[str]) -> list[str]:
    """Some of a table's columns, if they are two, with the users' first."""
    if len(names) == 2:
        if not frame.has_names or names == _NO_NAMES:
            return names
        nouns = tuple(map(_noun_of, names))
        if nouns in (("user", "item"), ("user", None), (None, "item")):
            return names
        if nouns in (("item", "user"), (None, "user")):  # In `movie, tag` the movie may be either.
            return names[::-1]
    raise BadValue(
        f"cannot tell the users and the items among the columns {listed(names)}. Pass columns=(USERS, ITEMS)"
    )


def _noun_of(name: str) -> str | None:
    words = {re.sub(r"(s|ids?|name)$", "", word) for word in re.findall(r"[a-z]+", name.lower())}
    is_user, is_item = bool(words & _USER_WORDS), bool(words & _ITEM_WORDS)
    if is_user == is_item:
        return None
    return "user" if is_user else "item"


def _numbered_side(noun: str, count: int, given: Any, options: ReadOptions) -> Side:
    features = None if given is None else _encoded(list(frames_of(given, options, keep_blank_rows=True)), [])
    if features is not None and features.shape[0] != count:
        raise BadValue(f"{noun}_features has {features.shape[0]} rows, but the matrix has {count} {noun}s")
    return Side(Ids(noun, np.arange(count)), features)


def _named_side(noun: str, name: str, parts: list[np.ndarray], given: Any, options: ReadOptions) -> Side:
    if given is None:
        return Side(Ids.of(noun, parts), None)
    frames = list(frames_of(given, options, [name]))
    features = _encoded(frames, [name])
    active, described = Ids.of(noun, parts), [read_ids(frame.column(name)) for frame in frames]
    new = [part[active.places(part) == UNKNOWN] for part in described]
    if sum(map(len, new)) == features.shape[0]:
        theirs, ours = (listed(ids[:4].tolist(), 3) for ids in (new[0], active.values))
        raise BadValue(f"{noun}_features describes {theirs}, and no {noun} of the interactions, which are {ours}")
    ids = Ids.of(noun, [active.values, *new])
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
