"""A column of times as seconds, read as it was when the model was fitted."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from symrt.data.columns import Column
from symrt.data.kernels import forms
from symrt.data.times import ORDERS
from symrt.models.errors import BadValue

FIRST_PARTS = {"dmy": "day", "mdy": "month", "ymd": "year"}
_YEARS_OF_DAYS = 27 * 365 * 86400  # Days of the month that are mistaken for years span this much.


class TimeReading(NamedTuple):
    """`order` is that of a date's parts, if the fitted times showed it. A saved model may not know of their zone."""

    order: str | None = None
    has_zone: bool | None = None
    has_date: bool = True

    def seconds(self, column: Column) -> Column:
        """Seconds since 1970, with NaN for a missing time."""
        if self.has_zone is None:
            return Column(column.name, column.numbers) if column.is_time or column.is_span else column

        if column.is_span and not self.has_date:
            return Column(column.name, column.numbers)

        def refuse(is_bad: np.ndarray, cause: str) -> None:
            if is_bad.any():
                raise column.error(is_bad.argmax(), cause)

        is_there = column.forms != forms.MISSING
        refuse(~np.isnan(column.loose_numbers), "is a count of unknown unit; convert it to a time")
        times, either = column.times, column.times.seconds
        refuse(is_there & np.isnan(either), "is not a time; mend it or leave it blank, or give the column another role")
        for part, found, fitted in (
            ("date", times.has_date, self.has_date),
            ("time zone", times.has_zone, self.has_zone),
        ):
            cause = f"has no {part}, but the" if fitted else f"has a {part}, but none of the"
            refuse(is_there & (found != fitted), f"{cause} times that were fitted first had one")
        if self.order is None:
            refuse(times.is_doubtful, "may have the day or the month first; write it as YYYY-MM-DD")
            return Column(column.name, either)
        seconds, first = times.readings[ORDERS.index(self.order)], FIRST_PARTS[self.order]
        refuse(is_there & np.isnan(seconds), f"is no date with the {first} first, as in fitting")
        return Column(column.name, seconds)


class TimeProfile:
    """What the times among a column's cells show about how to read them all."""

    def __init__(self, name: str) -> None:
        self._name, self.count, self._has_zone, self._has_date = name, 0, False, True
        # Under each order. A time that an order cannot read makes them NaN.
        self._earliest, self._latest = np.full(len(ORDERS), np.inf), np.full(len(ORDERS), -np.inf)
        self._doubtful = ""  # the start of an error about the first such cell

    def add(self, column: Column) -> None:
        times = column.times
        if not len(rows := np.flatnonzero(~np.isnan(times.seconds))):
            return
        if not self.count:
            self._has_zone, self._has_date = bool(times.has_zone[rows[0]]), bool(times.has_date[rows[0]])
        self.count += len(rows)
        self._earliest = np.minimum(self._earliest, times.readings[:, rows].min(axis=1))
        self._latest = np.maximum(self._latest, times.readings[:, rows].max(axis=1))
        if not self._doubtful and (is_doubtful := times.is_doubtful).any():
            self._doubtful = str(column.error(is_doubtful.argmax(), "")).rstrip()

    def reading(self, given_order: str) -> TimeReading:
        return TimeReading(given_order or self._order(), self._has_zone, self._has_date)

    def _order(self) -> str | None:
        spans = {order: span for order, span in zip(ORDERS, self._latest - self._earliest) if not np.isnan(span)}
        if not spans:
            raise BadValue(f"column {self._name!r} has some dates with the day first and some with the month first")
        if spans.get("ymd", 0) > max(min(spans.values()), _YEARS_OF_DAYS):
            del spans["ymd"]
        if len(spans) == 1:
            return next(iter(spans))
        if self._doubtful:
            parts = " or ".join(f"the {FIRST_PARTS[order]}" for order in spans)
            first, *others = (f"'time:{order}'" for order in spans)
            cure = " or ".join([f"columns={{{self._name!r}: {first}}}", *others])
            raise BadValue(f"{self._doubtful} may have {parts} first; pass {cure}")
        return None
