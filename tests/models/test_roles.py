"""Each kind of column gets the role in which it is learned, or is refused with the cause."""

import numpy as np
import pytest

import symrt as mx
from symrt.data.sources import column_of
from symrt.models import Encoder
from symrt.models.categories import Category
from symrt.models.key_index import KeyIndex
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
        ([f"https://shop.example/hats/{n}" for n in range(40)], "text"),
        (["Paris, France", "Singapore", "Austin, TX, USA"] * 20, "category"),
        ([f"hi there, call me, on {n}" for n in range(40)], "text"),
        (["2 GB", "4 GB", "8 GB"] * 20, "category"),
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
        ([f"{price} kg" for price in PRICES], "'0.00 kg' .* seems to hold numbers"),
        ([f"{price},2.35" for price in PRICES], "seems to hold several numbers"),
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
        (["a", "b"] * 2, ["a", "1"], "row 1: '1' .* is unlike the values .* which were text"),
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


def is_refused(encoder, values):
    try:
        encoder.transform({"x": values})
    except mx.MXNetError:
        return True
    return False


@pytest.mark.parametrize(
    ("fitted", "role", "refused"),
    [
        (["news", "shop"], "auto", ["12", "true"]),
        (["3fa9", "b2c4"], "auto", ["true"]),
        (["news", "shop"], "hash", ["12", "true"]),
        (["news", "shop"], "category", []),
        ([1, 2], "category", ["true", "blog"]),
    ],
)
def test_a_value_is_refused_whatever_else_is_in_its_batch(fitted, role, refused):
    encoder = Encoder({"x": role}).fit({"x": fitted * 2})
    for value in ("12", "true", "blog"):
        for batch in ([value], [value] * 500, [*map(str, fitted)] * 250 + [value]):
            assert is_refused(encoder, batch) == (value in refused)


@pytest.mark.parametrize("rows", [3, 500])
def test_values_found_as_written_have_the_ids_that_tidying_gives(rows):
    rng = np.random.default_rng(rows)
    texts = ["shop", " shop", "SHOP", "7", "7.0", "007", "NA", "", "true", "True", "é", "e\u0301", "new", "1e3", "2.50"]
    for pool in (texts, [*texts, None], [1, 7, 9, -3]):
        (vocabulary,) = Encoder({"x": "category"}).fit({"x": [*pool[1::2], "word"] * 2}).encodings
        for _ in range(20):
            column = column_of("x", pd.Series([pool[at] for at in rng.integers(0, len(pool), rows)]))
            if column.storage == "T" or vocabulary.accept_numbers:
                np.testing.assert_array_equal(vocabulary.ids(column), Category.ids(vocabulary, column))


def typed_wide(name):
    return name.replace("T", "\N{FULLWIDTH LATIN CAPITAL LETTER T}").replace(" ", "\N{NO-BREAK SPACE}")


@pytest.mark.parametrize("categories", ["vocabulary", "hash", "grow"])
@pytest.mark.parametrize("case", [str.upper, str.lower, str.swapcase, "{}.".format, typed_wide])
def test_letter_case_makes_no_other_name(categories, case):
    names = ["Straße", "Москва", "New York", "iPhone", *(f"Town{n}" for n in range(1500))] * 2
    encoder = Encoder(categories=categories).fit({"x": names})
    ids = encoder.transform({"x": names})["ids"]
    assert len(np.unique(ids)) > 1480
    np.testing.assert_array_equal(encoder.transform({"x": list(map(case, names))})["ids"], ids)
    np.testing.assert_array_equal(encoder.transform({"x": [case("Town7")]})["ids"][0], ids[names.index("Town7")])


def test_spellings_of_a_name_are_one_value_in_fitting():
    assert Encoder().fit({"x": ["shop", "Shop", "SHOP", "news"] * 2}).report()["x"] == ("category", 2, 1)


@pytest.mark.parametrize("values", [["mW", "MW"], ["dQw4w9", "DqW4w9", "aB3xYz"]])
def test_letter_case_matters_in_short_codes_and_mixed_ids(values):
    ids = Encoder().fit({"x": values * 2}).transform({"x": [*values, values[0].lower()]})["ids"]
    assert len(np.unique(ids)) == len(values) + 1


@pytest.mark.parametrize(
    "write",
    [
        *("|".join, ";".join, ",".join, ", ".join, str),
        *(lambda row: f"{{{','.join(row)}}}", lambda row: f"[{', '.join(row)}]"),
        *(lambda row: str(set(row)), lambda row: str(tuple(row))),
    ],
)
@pytest.mark.parametrize("tags", [["red", "green", "sci-fi", "blue", "old", "new"], ["11", "22", "33", "44", "55"]])
def test_lists_are_the_same_however_they_are_written(write, tags):
    rng = np.random.default_rng(0)
    lists = [rng.choice(tags, rng.integers(1, 5), replace=False).tolist() for _ in range(200)]
    written = {"x": list(map(write, lists))}
    is_like_decimals = write(["1", "2"]) == "1,2" and tags[0].isdigit()
    encoder = Encoder({"x": "tags" if is_like_decimals else "auto"}).fit(written)
    want = Encoder().fit({"x": lists}).transform({"x": lists})
    assert_same(encoder.transform(written), want)
    assert_same(encoder.transform({"x": lists}), want)


@pytest.mark.parametrize("spelling", ["%d-%m-%y", "%d/%m/%y", "%d.%m.%y", "%m-%d-%y", "%y-%m-%d", "%y/%m/%d"])
def test_a_year_of_two_digits_is_read_or_refused(spelling):
    days, role = {"x": DAYS}, "auto"
    text = {"x": DAYS.strftime(spelling)}
    if spelling.startswith("%y"):
        with pytest.raises(mx.MXNetError, match=r"the day or the year first; .*'time:ymd'"):
            Encoder().fit(text)
        role = "time:ymd"
    assert_same(Encoder({"x": role}).fit(text).transform(text), Encoder().fit(days).transform(days))


@pytest.mark.parametrize("zone", ["America/Los_Angeles", "America/Chicago", "Europe/Paris"])
def test_a_zone_may_be_named(zone):
    times = pd.date_range("2024-01-01", periods=40, freq="200h", tz="UTC").tz_convert(zone)
    text = {"x": times.strftime("%Y-%m-%d %H:%M %Z")}
    assert_same(Encoder().fit(text).transform(text), Encoder().fit({"x": times}).transform({"x": times}))


def test_a_span_that_was_fitted_as_text_may_come_as_a_span():
    spans = pd.to_timedelta(np.arange(40) * 9001, unit="s")
    encoder = Encoder().fit({"x": spans.astype(str)})
    assert_same(encoder.transform({"x": spans}), encoder.transform({"x": spans.astype(str)}))


def test_the_index_of_keys_finds_what_a_dict_does():
    rng = np.random.default_rng(0)
    for size, top in ((0, 9), (1, 9), (300, 1000), (300, 2**63 - 1)):
        keys = rng.permutation(np.unique(rng.integers(0, top, size)))
        asked, ids = np.append(keys, rng.integers(0, top, 300)), dict(zip(keys.tolist(), range(size)))
        found = KeyIndex(keys, np.arange(len(keys)), -1).find(asked)
        assert found.tolist() == [ids.get(key, -1) for key in asked.tolist()]


def sales(rows=30):
    return pd.DataFrame({"site": ["news", "shop", "blog"] * (rows // 3), "sold": np.arange(rows) % 7 + 0.5})


def test_a_row_of_totals_is_refused_wherever_it_is(tmp_path):
    frame = sales()
    summed = pd.concat([frame, pd.DataFrame({"site": ["Total"], "sold": [frame.sold.sum()]})])
    by_index = frame.copy()
    by_index.loc["Total"] = frame.sum(numeric_only=True)
    summed.to_parquet(tmp_path / "summed.parquet")
    pd.concat([summed, frame]).to_csv(tmp_path / "joined.csv", index=False)
    tables = [summed, summed[::-1], summed[5:], by_index, summed.to_dict("records"), pd.concat([summed, summed])]
    for table in [*tables, tmp_path / "summed.parquet", tmp_path / "joined.csv"]:
        with pytest.raises(mx.MXNetError, match=r"'Total' .*(sum up|totals)"):
            Encoder().fit(table)
        Encoder(read_options={"totals": False}).fit(table)
    with pytest.raises(mx.MXNetError, match="sum up"):
        SparseRegressor("linear", **QUICK).fit(summed[["site"]], summed.sold)
    with pytest.raises(mx.MXNetError, match="sum up"):
        SparseRegressor("linear", **QUICK).partial_fit(frame, "sold").partial_fit(summed, "sold")


def test_total_may_be_a_category():
    rng = np.random.default_rng(0)
    claims = {"loss": rng.choice(["partial", "Total"], 2000), "cars": rng.integers(0, 3, 2000)}
    assert Encoder().fit(claims).report()["loss"] == ("category", 2, 1)
