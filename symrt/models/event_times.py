"""The times of events, from a column of numbers or dates."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from symrt.data.columns import Column
from symrt.data.kernels import forms
from symrt.models.errors import BadType, BadValue


class Times(NamedTuple):
    """Numbers that sort as some rows' times do. Dates have a reading for each order of day, month and year."""

    readings: np.ndarray  # with NaN where an order gives no date
    are_dates: bool
    zones: frozenset[bool] = frozenset()  # whether each date has one


def read_times(column: Column) -> Times:
    if column.is_list:
        raise BadType(f"{column.name!r} must hold one time in each row, but holds lists")
    if (is_missing := column.forms == forms.MISSING).any():
        raise column.error(is_missing.argmax(), "is a missing value, and no time; drop such rows, or fill them")
    if column.is_time or (column.forms == forms.TEXT).any():
        readings, has_zone, has_date = column.times
        if (is_odd := np.isnan(readings).all(axis=0)).any():
            raise column.error(is_odd.argmax(), "is no time; write them all as numbers, or all as dates")
        if not (column.is_span or has_date.all()):
            raise column.error(has_date.argmin(), "has no date; join the dates and the times in one column")
        return Times(readings, True, frozenset(np.unique(has_zone).tolist()))
    # float64 would round a count of nanoseconds.
    numbers = np.array(column.objects()) if column.storage in "iu" else column.numbers
    return Times(numbers[None], False)


def full_readings(parts: list[Any]) -> list[np.ndarray]:
    """Those that give every row a time."""
    if any(part is None for part in parts) or len({part.are_dates for part in parts}) > 1:
        return []
    return [times for times in np.hstack([part.readings for part in parts]) if not np.isnan(times).any()]


def have_zones(name: str, parts: list[Times]) -> bool:
    """A date without a zone may be in any, so it cannot be compared with one that has a zone."""
    zones = {has_zone for part in parts for has_zone in part.zones}
    if len(zones) > 1:
        raise BadValue(f"only some of the times in the column {name!r} have a time zone; give one to all, or to none")
    return True in zones


def one_reading(name: str, parts: list[Times]) -> np.ndarray:
    """A float for each row, which can be compared with those of another day's rows."""
    if not (readings := full_readings(parts)):
        raise BadValue(f"the times in the column {name!r} are not all written in one way")
    if not all(np.array_equal(times, readings[0]) for times in readings):
        raise BadValue(
            f"the dates in the column {name!r} may have the day or the month first; write them as 2024-01-31"
        )
    return readings[0].astype(np.float64)
