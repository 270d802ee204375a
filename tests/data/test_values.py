"""The rule for what a value is, its kernel, and times as people write them."""

import datetime
import decimal
import enum
import math
import unicodedata
import uuid

import numpy as np
import pytest

from symrt.data import values
from symrt.data.columns import Column
from symrt.data.kernels import forms
from symrt.data.times import read_time

Plan = enum.Enum("Plan", {"PAID": "paid"}, type=str)
SOME_UUID = uuid.UUID(int=2**100 + 32)


@pytest.mark.parametrize(
    "alike",
    [
        [7, 7.0, "7", " 7 ", "7.00", "+7", "0.7e1", decimal.Decimal("7.000"), np.float32(7), b"7"],
        [-0.5, "-.5", "\N{MINUS SIGN}0.50", decimal.Decimal("-0.50")],
        [2**64 + 1, str(2**64 + 1), decimal.Decimal(2**64 + 1)],
        [True, np.True_, "true", "TRUE", "True "],
        [None, math.nan, "", " ", "NA", "n/a", "NULL", "?", "#N/A", np.ma.masked, np.datetime64("NaT")],
        ["paid", Plan.PAID, "\N{NO-BREAK SPACE}paid\t", b"paid"],
        [unicodedata.normalize(form, "Zoë が 한") for form in ("NFC", "NFD")],
        [SOME_UUID, SOME_UUID.bytes, str(SOME_UUID)],
    ],
)
def test_a_value_has_one_text(alike):
    texts = Column.of_objects("x", alike).texts() + [Column.of_objects("x", [one]).texts()[0] for one in alike]
    assert len(set(texts)) == 1


def test_other_values_stay_apart():
    apart = ["7", "07", "7.1", "70", "7e1", "1", "True", "0", "", "shop", "Shop", 2**60, 2**60 + 1, b"sixteen letters!"]
    assert len(set(Column.of_objects("x", apart).texts())) == len(apart)


@pytest.mark.parametrize("point", ".,")
def test_the_kernel_reads_cells_as_the_plain_rule_does(point):
    rng = np.random.default_rng(0)
    pieces = [*"0001279..,,--+eE a", "", "true", "NA", "None", "inf", "nan", "\N{NO-BREAK SPACE}", "\N{MINUS SIGN}"]
    pieces += ["e\N{COMBINING ACUTE ACCENT}", "é", "9007199254740993", "1.#IND", "#N/A", "_"]
    cells = ["".join(rng.choice(pieces, rng.integers(1, 6))) for _ in range(20_000)]
    column, want = Column.of_objects("x", cells).but(decimal=point), [values.read(cell, point) for cell in cells]
    assert column.forms.tolist() == [value.form for value in want]
    np.testing.assert_array_equal(column.loose_numbers, [value.number for value in want])
    rows = np.flatnonzero(column.forms != forms.ROUNDED)
    assert column.take(rows).texts() == [want[row].text for row in rows]


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%d %H:%M:%S",
        "%Y-%m-%dT%H:%M:%S.%f",
        "%Y/%m/%d %H:%M",
        "%d.%m.%Y %H:%M",
        "%m/%d/%Y %I:%M %p",
        "%m/%d/%y",
        "%d-%b-%Y",
        "%d.%m.%y",
        "%Y年%m月%d日 %H:%M",
        "%Y%m%dT%H%M%S",
        "%a %b %d %H:%M:%S %Y",
        "%a %b %d %H:%M:%S %z %Y",
        "%Y-%m-%d %H:%M:%S %z MST",
        "%B %d, %Y",
        "%a, %d %b %Y %H:%M:%S %z",
        "%d/%b/%Y:%H:%M:%S %z",
        "%Y-%m-%dT%H:%M:%S%z",
    ],
)
def test_times_are_read_as_strptime_reads_them(spelling):
    rng = np.random.default_rng(0)
    for seconds, quarters in zip(rng.uniform(0, 2e9, 200), rng.integers(-40, 40, 200).tolist()):
        zone = datetime.timezone(datetime.timedelta(minutes=15 * quarters))
        text = datetime.datetime.fromtimestamp(seconds, zone).strftime(spelling)
        want, got = datetime.datetime.strptime(text, spelling), read_time(text)
        assert got.has_zone == ("%z" in spelling)
        got_seconds = got.month_first if spelling.startswith("%m") else got.day_first
        assert got_seconds == pytest.approx(want.replace(tzinfo=want.tzinfo or datetime.UTC).timestamp(), abs=1e-5)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("9:05", 32700), ("12:00:01.5 AM", 1.5), ("2 days, 1:00:00", 176400), ("-1 days +23:00:00", -3600)],
)
def test_a_time_without_a_date_is_its_seconds(text, seconds):
    assert read_time(text) == (seconds, seconds, seconds, False, False)


@pytest.mark.parametrize("text", ["1.2.10", "2024-02-30", "2024-01-01 25:00", "13/13/2024", "20240101", "may"])
def test_other_text_is_no_time(text):
    assert np.isnan(read_time(text)[:3]).all()
