"""Who chose what and when, as a history for each user."""

from __future__ import annotations

import contextlib
import re
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

import symrt as mx
from symrt.data.columns import Column
from symrt.data.frames import Frame, frames_of
from symrt.models.errors import BadType, BadValue
from symrt.models.event_times import Times, full_readings, have_zones, read_times
from symrt.models.ids import Ids
from symrt.models.interactions import ReadOptions, checked_columns, read_pairs

_TIME_NAME = re.compile(r"(event|unix)?(time|timestamp|date|datetime|ts)|createdat")


class Histories(NamedTuple):
    """History h is `items[bounds[h] : bounds[h + 1]]`. Its items are places among the ids, from the earliest on."""

    items: np.ndarray
    bounds: np.ndarray

    @classmethod
    def of_lengths(cls, items: np.ndarray, lengths: np.ndarray) -> Histories:
        return cls(items, np.concatenate([[0], lengths.cumsum()]))

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.bounds)

    def stretches(self, starts: np.ndarray, ends: np.ndarray) -> Histories:
        """A history for each stretch of `items`."""
        lengths = ends - starts
        places = np.arange(lengths.sum()) + (ends - lengths.cumsum()).repeat(lengths)
        return Histories.of_lengths(self.items[places], lengths)

    def as_matrix(self, width: int) -> Any:
        """Above 0 where a history has an item."""
        parts = np.ones(len(self.items), np.float32), self.items.copy(), self.bounds.copy()
        matrix = scipy.sparse.csr_array(parts, (len(self.bounds) - 1, width))
        matrix.sum_duplicates()
        return matrix


def read_events(given: Any, columns: Any, time: Any, options: ReadOptions) -> tuple[Ids, Ids, Histories]:
    """The users, the items, and each user's history. `time` is a column, False for the rows' order, or None."""
    if scipy.sparse.issparse(given) or isinstance(given, mx.nd.sparse.CSRNDArray):
        raise BadType("a sparse matrix has lost the order of the events: give a table that has a row for each")
    time_name = None if time is None or time is False else time
    clocks: dict[str, list[Times | None]] = {}

    def note_times(frame: Frame, pair: list[str]) -> None:
        if time_name is not None:
            if (name := frame.name_of(time_name)) in pair:
                raise BadValue(f"the column {name!r} cannot be both the time and the users or the items")
            clocks.setdefault(time_name, []).append(read_times(frame.column(name)))
        elif time is None:
            for name in frame.names:
                if name not in pair and _TIME_NAME.fullmatch(re.sub("[^a-z]", "", name.lower())):
                    clocks.setdefault(name, []).append(_times_if_any(frame.column(name)))

    frames = frames_of(given, options, [*checked_columns(columns), time_name])
    _, pairs = read_pairs(frames, columns, [time_name], note_times)
    if not sum(map(len, pairs[0])):
        raise BadValue("there are no interactions to learn from")
    users, items = Ids.of("user", pairs[0]), Ids.of("item", pairs[1])
    owners, chosen = (np.concatenate([*map(ids.places, parts)]) for ids, parts in zip((users, items), pairs))
    order = np.argsort(owners, kind="stable")
    for name, parts in clocks.items():
        if time_name is not None:
            order = _in_time_order(name, parts, owners)
        elif _is_out_of_order(parts, owners, order):
            raise BadValue(
                f"the rows are not in the order of the column {name!r}. "
                f"Pass time={name!r} to sort them by it, or time=False to take them as they come"
            )
    return users, items, Histories.of_lengths(chosen[order], np.bincount(owners))


def _times_if_any(column: Column) -> Times | None:
    with contextlib.suppress(mx.MXNetError):
        return read_times(column)
    return None


def _in_time_order(name: str, parts: list[Any], owners: np.ndarray) -> np.ndarray:
    """The rows by user and then by time. Those of equal times keep their order."""
    if not (readings := full_readings(parts)):
        raise BadValue(f"the times in the column {name!r} are not all written in one way")
    have_zones(name, parts)  # It refuses a mixture.
    order = np.lexsort((readings[0], owners))
    others = [times for times in readings if not np.array_equal(times, readings[0])]
    if any((order != np.lexsort((times, owners))).any() for times in others):
        raise BadValue(
            f"the dates in the column {name!r} may have the day or the month first; write them as 2024-01-31"
        )
    return order


def _is_out_of_order(parts: list[Any], owners: np.ndarray, order: np.ndarray) -> bool:
    readings = [times[order] for times in full_readings(parts) if len(times) == len(order)]
    is_same_user = owners[order][1:] == owners[order][:-1]
    return bool(readings) and all((is_same_user & (times[1:] < times[:-1])).any() for times in readings)
