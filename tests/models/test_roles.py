"""Each kind of column gets the role in which it is learned, or is refused with the cause."""

import numpy as np
import pytest

import symrt as mx
from symrt.models import Encoder
from symrt.models.words import terms_of
from tests.models.tables import QUICK, assert_same, pd

from symrt.models import SparseClassifier, SparseRegressor  # isort: skip

PRICES = [f"{n / 7:.2f}" for n in range(100)]
DAYS = pd.date_range("2024-01-01", periods=40)


@pytest.mark.parametrize(
    ("values", "role"),
    [
        ([*PRICES, "", "NA", " 3 "], "number"),
        ([*PRICES, "007"], "number"),
        ([str(n) for n in range(100)] + ["007"], "number"),
        ([str(n) for n in range(10_000, 10_100)] + ["00007"], "category"),
        (["1", "2", "3", "4+"] * 10, "category"),
        ([f"192.168.100.{n}" for n in range(200)], "category"),
        (["New York", "Los Angeles"] * 20, "category"),
        ([f"call me on {n}" for n in range(40)], "text"),
        ([f"今日は{n}時に会いましょう" for n in range(40)], "text"),
        (DAYS.strftime("%d/%m/%Y").tolist(), "time"),
        ([f"{n // 6}:{n % 6}0" for n in range(144)], "time"),
        (pd.Categorical([f"do call me back on {n}" for n in range(40)]), "text"),
        (pd.Categorical([1, 2, 3] * 5), "category"),
        ([[1, 2], [2, 3]] * 5, "category"),
        ([[1.0, 2.0], [2.0, 3.0]] * 5, "vector"),
    ],
)
def test_a_role_is_guessed(values, role):
    assert Encoder().fit({"x": values}).report()["x"].role == role


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([*PRICES, "007", "#DIV/0!"], r"row 101: '#DIV/0!' .* seems to hold numbers"),
        (["$2.5", "$1,234.75", "$-3.25"], r"row 0: '\$2.5' .* seems to hold numbers.*'x': 'category'"),
        (["01/02/2024", "03/04/2024"], "row 0: '01/02/2024' .* the day or the month first; .*'time:dmy'"),
        (["13/02/2024", "02/13/2024"], "some dates with the day first and some with the month first"),
        ([*DAYS.astype(str), "soon"], "row 40: 'soon' in column 'x' is not a time"),
        (["2024-01-01 09:00Z", "2024-01-01 10:00"], "row 1: .* has no time zone"),
        ([[0.5, 1], [0.5, 1, 2]], "lists of 2 to 3 floats"),
    ],
)
def test_a_doubtful_column_is_refused(values, message):
    with pytest.raises(mx.MXNetError, match=message):
        Encoder().fit({"x": values})


@pytest.mark.parametrize(
    ("fitted", "given", "message"),
    [
        (DAYS, DAYS.tz_localize("UTC"), "has a time zone, but none"),
        (DAYS.tz_localize("UTC"), DAYS, "has no time zone"),
        (DAYS, ["09:00"], "has no date"),
        (["09:00", "15:30"], DAYS, "has a date, but none"),
        (DAYS, [1_704_099_600_000], "a count of unknown unit"),
        (DAYS, ["01/02/2024"], "the day or the month first"),
        (DAYS.strftime("%d/%m/%Y"), ["01/13/2024"], "no date with the day first"),
        (["01", "1", "001"] * 2, [1], "held codes with leading zeros"),
        (["yes", "no"] * 2, [True, False], "held text .* now holds booleans"),
        (["a", "b"] * 2, ["1", "2"] * 10, "held text .* now holds numbers"),
        (np.array([2**60, 2**60 + 1] * 2), [2.0**60], "too large to tell ids apart"),
        ([[0.5, 1]] * 2, [[0.5]], "has 1 numbers, and not 2"),
    ],
)
def test_a_column_that_changed_its_form_is_refused(fitted, given, message):
    encoder = Encoder().fit({"x": fitted})
    with pytest.raises(mx.MXNetError, match=message):
        encoder.transform({"x": given})


@pytest.mark.parametrize(("role", "spelling"), [("time:dmy", "%d/%m/%Y"), ("time:mdy", "%m/%d/%Y")])
def test_a_role_settles_the_order_of_day_and_month(role, spelling):
    text = {"x": DAYS[:12].strftime(spelling)}
    assert_same(
        Encoder({"x": role}).fit(text).transform(text), Encoder().fit({"x": DAYS[:12]}).transform({"x": DAYS[:12]})
    )


def test_a_time_has_its_hour_weekday_and_month():
    times = pd.to_datetime(np.random.default_rng(0).integers(-(10**9), 4 * 10**9, 300), unit="s")
    encoder = Encoder().fit({"x": times})
    got = encoder.transform({"x": times})["ids"] - [start for _, start in encoder.id_fields]
    np.testing.assert_array_equal(got[:, 1:].T, [times.hour + 1, times.day_of_week + 1, times.month])


def test_text_is_its_words_and_their_pairs():
    assert terms_of("Große, PRIZE!") == ["grosse", "prize", "grosse prize"]
    assert terms_of("नमस्ते 東京") == ["नमस्ते", "東", "京", "नमस्ते 東", "東 京"]


def test_text_is_learned_with_its_order():
    rng, filler = np.random.default_rng(0), ["the", "a", "of", "to", "and", "in", "it", "we"]
    rows = [" ".join([*rng.choice(filler, 5), phrase]) for phrase in ["Good, not bad", "bad. Not good"] * 200]
    model = SparseClassifier("linear", **QUICK).fit({"review": rows}, [1, 0] * 200)
    assert model.predict({"review": ["it is NOT BAD, good", "it is not good, bad"]}).tolist() == [1, 0]


def test_a_vector_is_learned():
    vectors = np.random.default_rng(0).normal(100, [1, 50, 0.1], (400, 3))
    y = (vectors - 100) @ [1, -0.02, 10]
    model = SparseRegressor("linear", l2=0, **QUICK | {"epochs": 40}).fit({"x": list(vectors)}, y)
    assert model.score({"x": vectors.tolist()}, y) > 0.99


def test_the_report_shows_a_column_that_teaches_nothing():
    table = {"row_id": range(8), "site": list("aaaabbcd"), "price": [0.5] * 8, "note": list("abcdefgh")}
    assert Encoder({"note": "drop"}).fit(table).report() == {
        "row_id": ("category", 0, 0),
        "site": ("category", 2, 0.75),
        "price": ("number", None, 1),
        "note": ("drop", None, None),
    }


def test_a_record_may_lack_only_a_column_that_had_gaps():
    encoder = Encoder().fit({"site": ["a", "b"] * 2, "coupon": ["x", None] * 2})
    assert_same(encoder.transform([{"site": "a"}]), encoder.transform([{"site": "a", "coupon": None}]))
    with pytest.raises(mx.MXNetError, match="column 'site' is missing in row 1"):
        encoder.transform([{"site": "a"}, {"coupon": "x"}])
    with pytest.raises(mx.MXNetError, match="column 'coupon' is missing from a row that has 'Coupons'"):
        encoder.transform([{"site": "a", "Coupons": "x"}])
