"""Times as programs and people write them."""

from __future__ import annotations

import datetime
import math
import re
from typing import NamedTuple

ORDERS = ("dmy", "mdy", "ymd")

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:size]: number for number, name in enumerate(_MONTH_NAMES.split(), 1) for size in (3, 4, 9)}
# Hours ahead of UTC. The American names are those of RFC 2822.
_ZONES = {"z": 0, "utc": 0, "gmt": 0, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "jst": 9}
_ZONES |= {"edt": -4, "est": -5, "cdt": -5, "cst": -6, "mdt": -6, "mst": -7, "pdt": -7, "pst": -8}
_EPOCH = datetime.datetime(1970, 1, 1)
_LONGEST = 64
_MARK = re.compile(r"\d[^\da-f]|[^\da-f]\d|\d(dec|feb)", re.IGNORECASE)  # Codes in hexadecimal digits have none.
_ISO = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}([T ][0-9]{2}:|$)|[0-9]{8}T[0-9]{4}")

_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_DATES = (
    r"(?P<year>\d{4})(?P<mark>[-/.])(?P<month>\d\d?|[a-z]{3,9})(?P=mark)(?P<day>\d\d?)",
    r"(?P<year>\d{4}) ?[年년] ?(?P<month>\d\d?) ?[月월] ?(?P<day>\d\d?) ?[日일]",
    # 1.2.10 is more often a version.
    r"(?P<day>\d\d)\.(?P<either>\d\d)\.(?P<year>\d\d)",
    r"(?P<day>\d\d?)(?P<mark>[-/.])(?P<either>\d\d?)(?P=mark)(?P<year>\d{4}|(?<=[-/])\d\d)",
    _DAY + r"\.?[-/ ]?(?P<month>[a-z]{3,9})\.?,?[-/ ]?(?P<year>\d{4}|\d\d)",
    r"(?P<month>[a-z]{3,9})\.?[-/ ]" + _DAY + r",?[-/ ](?P<year>\d{4})",
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_CLOCK = (
    r"(?:(?:,? +| at |[t:])(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>[0-5]\d(?:[.,]\d+)?))? ?(?P<half>[ap]m)?"
    rf" ?(?P<zone>{'|'.join(_ZONES)}|(?:utc|gmt)?(?P<hours>[+-]\d\d):?(?P<minutes>\d\d)?(?: [a-z]{{3,4}})?)?)?"
)
_AS_CTIME = r"(?P<month>[a-z]{3}) (?P<day>\d\d?)" + _CLOCK + r" (?P<year>\d{4})"
_SPELLINGS = [re.compile(_WEEKDAY + one, re.ASCII) for one in (*(date + _CLOCK for date in _DATES), _AS_CTIME)]
# A time of day, or a span as Python and pandas write it.
_NO_DATE = re.compile(r"(?:(-?\d{1,6}) days?,? \+?)?(\d{1,3}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))? ?([ap]m)?", re.ASCII)


class Time(NamedTuple):
    """Seconds since 1970 under each of ORDERS, or NaN where that order gives no date.

    A time without a zone counts as one in UTC, and one without a date is its seconds since midnight.
    """

    day_first: float
    month_first: float
    year_first: float
    has_zone: bool
    has_date: bool = True


NO_TIME = Time(math.nan, math.nan, math.nan, False)


def read_time(text: str) -> Time:
    """ISO 8601, or a date in numbers or with an English month, or a time of day, or both. Other text gives NO_TIME."""
    text = text.strip()
    if len(text) > _LONGEST or not _MARK.search(text):
        return NO_TIME
    if _ISO.match(text):
        try:
            moment = datetime.datetime.fromisoformat(text)
        except ValueError:
            pass
        else:
            seconds = moment.timestamp() if moment.tzinfo else (moment - _EPOCH).total_seconds()
            return Time(seconds, seconds, seconds, moment.tzinfo is not None)
    text = " ".join(text.lower().split())
    if match := _NO_DATE.fullmatch(text):
        days, hour, minute, second = (float(part or 0) for part in match.groups()[:4])
        hour = hour % 12 + 12 * (match[5] == "pm") if match[5] else hour
        seconds = ((days * 24 + hour) * 60 + minute) * 60 + second
        return Time(seconds, seconds, seconds, False, has_date=False)
    for spelling in _SPELLINGS:
        if match := spelling.fullmatch(text):
            return _time_of(match.groupdict())
    return NO_TIME


def _time_of(parts: dict[str, str]) -> Time:
    year, day = _year(parts["year"]), int(parts["day"])
    month_text = parts.get("either") or parts["month"]
    month = int(month_text) if month_text.isdigit() else _MONTHS.get(month_text, 0)
    day_first = month_first = year_first = _midnight(year, month, day)
    if "either" in parts:
        month_first, year_first = _midnight(year, day, month), math.nan
        if len(parts["day"]) == len(parts["year"]) == 2:
            year_first = _midnight(_year(parts["day"]), month, int(parts["year"]))
    clock = _seconds_into_the_day(parts)
    return Time(day_first + clock, month_first + clock, year_first + clock, bool(parts["zone"]))


def _year(digits: str) -> int:
    year = int(digits)
    return year if len(digits) > 2 else year + (2000 if year < 69 else 1900)


def _midnight(year: int, month: int, day: int) -> float:
    try:
        return (datetime.datetime(year, month, day) - _EPOCH).total_seconds()
    except ValueError:
        return math.nan


def _seconds_into_the_day(parts: dict[str, str]) -> float:
    hour, minute = int(parts["hour"] or 0), int(parts["minute"] or 0)
    if minute > 59 or hour > (12 if parts["half"] else 23):
        return math.nan
    if parts["half"]:
        hour = hour % 12 + 12 * (parts["half"] == "pm")
    hour -= _ZONES.get(parts["zone"], 0)
    if ahead := parts["hours"]:
        hour, minute = hour - int(ahead), minute - int(ahead[0] + (parts["minutes"] or "0"))
    return 3600 * hour + 60 * minute + float((parts["second"] or "0").replace(",", "."))
