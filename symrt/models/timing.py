"""A column of times as seconds, read as it was when the model was fitted."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from symrt.data.columns import Column
from symrt.data.kernels import forms

DAY_FIRST, MONTH_FIRST = "dmy", "mdy"


class TimeReading(NamedTuple):
    """`order` is that of day and month, if the fitted times showed it. A saved model may not know of their zone."""

    order: str | None = None
    has_zone: bool | None = None
    has_date: bool = True

    def seconds(self, column: Column) -> Column:
        """Seconds since 1970, with NaN for a missing time."""
        if self.has_zone is None:
            return Column(column.name, column.numbers) if column.is_time or column.is_span else column

        def refuse(is_bad: np.ndarray, cause: str) -> None:
            if is_bad.any():
                raise column.error(is_bad.argmax(), cause)

        is_there = column.forms != forms.MISSING
        refuse(~np.isnan(column.loose_numbers), "is a count of unknown unit; convert it to a time")
        day_first, month_first, has_zone, has_date = column.times
        either = np.fmin(day_first, month_first)
        refuse(is_there & np.isnan(either), "is not a time; mend it or leave it blank, or give the column another role")
        for part, found, fitted in (("date", has_date, self.has_date), ("time zone", has_zone, self.has_zone)):
            cause = f"has no {part}, but the" if fitted else f"has a {part}, but none of the"
            refuse(is_there & (found != fitted), f"{cause} times that were fitted first had one")
        if self.order is None:
            refuse(abs(day_first - month_first) > 0, "may have the day or the month first; write it as YYYY-MM-DD")
            return Column(column.name, either)
        seconds, first = (day_first, "day") if self.order == DAY_FIRST else (month_first, "month")
        refuse(is_there & np.isnan(seconds), f"is no date with the {first} first, as in fitting")
        return Column(column.name, seconds)
