"""Who chose what, in the user's own ids, with the weights and the times of those events."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

import symrt as mx
from symrt.data.columns import Column
from symrt.data.frames import Frame, frames_of, listed
from symrt.models.errors import BadType, BadValue
from symrt.models.event_times import Times, have_zones, one_reading, read_times
from symrt.models.ids import read_ids

ReadOptions = Mapping[str, Any] | None

_NO_NAMES = ["0", "1"]
_USER_WORDS = {"user", "customer", "visitor", "shopper", "buyer", "viewer", "listener", "reader"}
_ITEM_WORDS = {"item", "product", "article", "sku", "movie", "film", "book", "song", "track"}


class Layout(NamedTuple):
    """The arguments of `fit` that say where things are, and what was found there."""

    columns: Any = None
    weight: Any = None
    time: Any = None
    names: Sequence[str] = ()  # of a table's users and items
    has_dates: bool = False
    has_zones: bool | None = None  # A saved model may not know.


class Log(NamedTuple):
    """Events as they were read. The users and the items are in parts, as `read_ids` gives them."""

    layout: Layout
    users: list[np.ndarray]
    items: list[np.ndarray]
    weights: np.ndarray
    times: np.ndarray | None
    shape: tuple[int, int] | None = None  # if they were a matrix


def read_log(given: Any, layout: Layout, options: ReadOptions) -> Log:
    if scipy.sparse.issparse(given) or isinstance(given, mx.nd.sparse.CSRNDArray):
        return _log_of_matrix(given, layout)
    if isinstance(layout.weight, bool) or isinstance(layout.time, bool):
        raise BadType("beside a table, weight and time must be the names of columns")
    weights: list[np.ndarray] = []
    times: list[Times] = []

    def visit(frame: Frame, pair: list[str]) -> None:
        for role, name in ("weight", layout.weight), ("time", layout.time):
            if name is not None and frame.name_of(name) in pair:
                raise BadValue(f"the column {name!r} cannot be both the {role} and the users or the items")
        if layout.weight is None:
            weights.append(np.ones(frame.rows, np.float32))
        else:
            weights.append(read_weights(frame.column(frame.name_of(layout.weight))))
        if layout.time is not None and frame.rows:
            times.append(read_times(frame.column(frame.name_of(layout.time))))

    columns, beside = checked_columns(layout.columns), [layout.weight, layout.time]
    names, (users, items) = read_pairs(frames_of(given, options, columns + beside), layout.columns, beside, visit)
    if not sum(map(len, users)):
        return no_events(layout)
    layout = layout._replace(columns=columns or None, names=names, has_dates=bool(times) and times[0].are_dates)
    layout = layout._replace(has_zones=have_zones(layout.time, times))
    return Log(layout, users, items, np.concatenate(weights), one_reading(layout.time, times) if times else None)


def no_events(layout: Layout) -> Log:
    nobody = [np.zeros(0, np.int64)]
    return Log(layout, nobody, nobody, np.zeros(0, np.float32), None if layout.time is None else np.zeros(0))


def read_weights(column: Column) -> np.ndarray:
    if column.is_list:
        raise BadType(f"{column.name!r} must hold one weight in each row, but holds lists")
    if (is_odd := ~_are_weights(column.numbers)).any():
        raise column.error(is_odd.argmax(), "is no weight, which is 0, or a number from 1e-12 to 1e12")
    return column.numbers.astype(np.float32)


def _are_weights(numbers: np.ndarray) -> np.ndarray:
    """Their squares and sums must fit float32."""
    return (numbers == 0) | ((numbers >= 1e-12) & (numbers <= 1e12))


def _log_of_matrix(given: Any, layout: Layout) -> Log:
    if layout.time is not None or not isinstance(layout.weight, bool | None):
        raise BadValue("a matrix has no column of times or weights. With weight=True its values are the weights")
    matrix = scipy.sparse.coo_array(mx.nd.array(given, mx.cpu()).asscipy())
    if not (matrix.data >= 0).all():
        raise BadValue("the matrix holds a negative value or NaN, but must be above 0 where a user chose an item")
    if layout.weight and not _are_weights(matrix.data).all():
        raise BadValue("the matrix holds a value that is no weight, which is 0, or a number from 1e-12 to 1e12")
    weights = (matrix.data if layout.weight else matrix.data > 0).astype(np.float32)
    return Log(layout, [matrix.row.astype(np.int64)], [matrix.col.astype(np.int64)], weights, None, matrix.shape)


def checked_columns(columns: Any) -> list[Any]:
    if columns is None:
        return []
    if np.shape(columns) != (2,) or len(set(columns)) != 2:
        raise BadValue(f"columns must name the users' column and the items', not {columns!r:.100}")
    return list(columns)


def read_pairs(
    frames: Iterable[Frame], columns: Any, beside: Sequence[Any], visit: Callable[[Frame, list[str]], None]
) -> tuple[list[str], tuple[list[np.ndarray], ...]]:
    """The two columns' names, and the parts of each. Neither is among `beside`. `visit` gets each frame and them."""
    names: list[str] = []
    pairs: tuple[list[np.ndarray], ...] = [], []
    for frame in frames:
        taken = [frame.name_of(name) for name in beside if name is not None]
        others = [name for name in frame.names if name not in taken]
        if names and (names == _NO_NAMES) != (others == _NO_NAMES) and columns is None:
            raise BadValue("only some of the files have a header, so the others' users may be in either column")
        names = [frame.name_of(name) for name in (_users_and_items(frame, others) if columns is None else columns)]
        users, items = (read_ids(frame.column(name)) for name in names)
        if users.dtype == items.dtype == object and (is_header := (users == names[0]) & (items == names[1])).any():
            raise frame.column(names[0]).error(is_header.argmax(), "starts a row that repeats the header; drop it")
        pairs[0].append(users)
        pairs[1].append(items)
        visit(frame, names)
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
        f"cannot tell the users and the items among the columns {listed(names)}. Pass columns=(USERS, ITEMS), "
        "or a sparse matrix of users by items if the model takes one"
    )


def _noun_of(name: str) -> str | None:
    words = {re.sub(r"(s|ids?|name)$", "", word) for word in re.findall(r"[a-z]+", name.lower())}
    is_user, is_item = bool(words & _USER_WORDS), bool(words & _ITEM_WORDS)
    if is_user == is_item:
        return None
    return "user" if is_user else "item"
