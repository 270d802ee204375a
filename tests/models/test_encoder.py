"""Columns of every kind and library become the right arrays, or are refused by name."""

import datetime
from collections import Counter

import numpy as np
import pytest
import scipy.sparse as sp

import symrt as mx
from symrt.data.columns import Column
from symrt.data.frames import frames_of
from symrt.models import Encoder, counting, load
from tests.models.tables import assert_same, clicks, pd

pa, pl = pytest.importorskip("pyarrow"), pytest.importorskip("polars")


def ids_of(encoder, values, name="x"):
    return encoder.transform({name: values})["ids"][:, 0].tolist()


def test_a_vocabulary_numbers_the_frequent_values_and_gives_the_rest_zero():
    encoder = Encoder().fit({"x": ["a"] * 4 + [None] * 3 + ["b", "b", "rare"]})
    assert ids_of(encoder, ["a", "", None, np.nan, pd.NA, "b", "rare", "new"]) == [1, 2, 2, 2, 2, 3, 0, 0]
    assert ids_of(Encoder(min_count=1, max_categories=2).fit({"x": list("aaabbc")}), list("abc")) == [1, 2, 0]


@pytest.mark.parametrize("categories", ["vocabulary", "hash", "grow"])
@pytest.mark.parametrize("name", ["item_id", "item"])
def test_an_id_is_the_same_as_an_int_a_float_or_text(name, categories):
    ids = np.arange(300) % 50 * 1000
    forms = [ids, ids * 1.0, ids.astype(str), [f"{n}.0" for n in ids], pd.array(ids, "Int64"), pd.Categorical(ids)]
    for fitted in forms[:3]:
        encoder = Encoder(categories=categories).fit({name: fitted})
        want = encoder.transform({name: ids})
        assert len(set(want["ids"][:, -1])) == 50
        for form in forms:
            assert_same(encoder.transform(pd.DataFrame({name: form})), want)


@pytest.mark.parametrize("values", [np.float32([0.1, 0.2]), [b"\xff", b"a"], ["é", "a\0b"], pd.cut([1, 9], 2)])
def test_values_with_awkward_text_are_found_again(values):
    column = pd.Series(pd.Categorical(np.array(values, object if isinstance(values, list) else None)[[0, 0, 0, 1, 1]]))
    assert ids_of(Encoder().fit({"x": column}), column) == [1, 1, 1, 2, 2]


def test_ids_too_large_for_a_float_stay_apart():
    ids = np.repeat([2**62, 2**62 + 1], 2)
    assert sorted(ids_of(Encoder().fit({"x": ids}), [2**62 + 1, str(2**62), 2**62 + 2])) == [0, 1, 2]


def test_bins_hold_equal_shares_and_missing_numbers_have_their_own():
    encoder = Encoder({"x": "binned"}, bins=4).fit({"x": np.arange(100) + 0.5})
    assert Counter(ids_of(encoder, np.arange(100) + 0.5)) == {1: 25, 2: 25, 3: 25, 4: 25}
    assert ids_of(encoder, [-1e300, 1e300, None, "NA", "30.5"]) == [1, 4, 0, 0, 2]


def test_scaled_numbers_are_standard_and_an_outlier_neither_flattens_nor_swamps_them():
    x = np.append(np.random.default_rng(0).uniform(10, 20, 1000), 1e12)
    got = Encoder({"x": "scaled"}).fit({"x": x}).transform({"x": np.append(x, np.nan)})["numbers"][:, 0]
    np.testing.assert_allclose(got[:1000], (x[:1000] - x[:1000].mean()) / x[:1000].std(), atol=0.01)
    assert 20 < got[1000] < 40 and got[1001] == 0


def test_a_list_is_a_bag_of_length_one():
    encoder = Encoder().fit({"x": [["a", "b"], ["a"], ["a", "b", "rare"], None]})
    got = encoder.transform({"x": [["b", "a", "b"], [], None, ["new", None, "rare"], ("a",)]})["bag0"].toarray()
    np.testing.assert_allclose(got, [[0, 0.5**0.5, 0.5**0.5], [0, 0, 0], [0, 0, 0], [1, 0, 0], [0, 1, 0]])


def test_a_matrix_is_brought_to_one_scale_and_left_unchanged():
    x = sp.csr_array([[0.1, 0.1, 0], [0, 0.1, 500], [0.1, 0, 0]])
    got = Encoder().fit(x).transform(x)["bag0"].toarray()
    np.testing.assert_allclose(got, x.toarray() > 0, rtol=1e-6)
    assert x[1, 2] == 500


def test_every_library_and_file_gives_the_same_arrays(tmp_path):
    frame = clicks()[0].assign(member=lambda f: f.age > 40, day=lambda f: pd.to_datetime(f.age * 86400, unit="s"))
    want = Encoder().fit(frame).transform(frame)
    frame.to_parquet(tmp_path / "clicks.parquet")
    arrow = pa.Table.from_pandas(frame)
    tables = [arrow, pl.from_arrow(arrow), arrow.to_pandas(types_mapper=pd.ArrowDtype), tmp_path / "clicks.parquet"]
    tables += [frame.to_dict("records"), arrow.to_pydict(), frame.convert_dtypes(), frame.astype(object)]
    tables += [frame.astype({"site": "category"})]
    for table in tables:
        assert_same(Encoder().fit(table).transform(frame), want)
        assert_same(Encoder().fit(frame).transform(table), want)
    plain = frame.drop(columns=["tags", "day"])
    plain.to_csv(tmp_path / "clicks.csv", index=False, sep=";", decimal=",")
    assert_same(Encoder().fit(plain).transform(tmp_path / "clicks.csv"), Encoder().fit(plain).transform(plain))
    assert Encoder().fit(tmp_path / "clicks.csv").dtypes == Encoder().fit(plain).dtypes


def test_times_are_seconds():
    encoder = Encoder({"x": "scaled"}).fit({"x": np.array([0, 172800], "datetime64[s]")})
    for times in (
        [datetime.date(1970, 1, 3), None],
        np.array(["1970-01-03", "NaT"], "datetime64[D]"),
        ["3 Jan 1970", ""],
    ):
        assert encoder.transform({"x": times})["numbers"].tolist() == [[1], [0]]


def test_columns_are_matched_by_name():
    frame = clicks()[0]
    encoder = Encoder({"age": "drop"}).fit(frame)
    other = frame[frame.columns[::-1]].drop(columns="age").assign(extra=1)
    assert_same(encoder.transform(other), encoder.transform(frame))


def test_leaving_out_number_ids_keeps_the_other_ids():
    frame = clicks()[0][["age", "site", "price"]]
    for categories in ("vocabulary", "hash"):
        encoder = Encoder(categories=categories).fit(frame)
        fewer = encoder.without_number_ids().transform(frame)["ids"]
        np.testing.assert_array_equal(fewer, encoder.transform(frame)["ids"][:, :-1])


def test_counting_in_parts_forgets_only_rare_values(monkeypatch):
    monkeypatch.setattr(counting, "_MERGED_ROWS", 300)
    values = np.random.default_rng(0).zipf(1.5, 5000)
    counter, truth = counting.ValueCounter(most=40, min_count=2), Counter(values.astype(str).tolist())
    for part in np.split(values, 50):
        counter.add(Column("x", part))
        assert len(counter._keys) <= 80
    assert [truth[value] for value in counter.frequent()[0][:15]] == [count for _, count in truth.most_common(15)]


def test_a_value_is_frequent_by_its_count_over_all_parts(monkeypatch):
    monkeypatch.setattr(counting, "_MERGED_ROWS", 1)
    counter = counting.ValueCounter(most=9, min_count=3)
    for part in (["a", "b"], ["a", "c"], ["b", "a"], ["b", "a"]):
        counter.add(Column.of_objects("x", part))
    assert counter.frequent()[0] == ["a", "b"]


def test_tidying_a_column_copies_no_other_column_of_its_file(tmp_path):
    (path := tmp_path / "wide.csv").write_text("site,note\n" + f"NA,{'x' * 1000}\nshop,y\n" * 50)
    tidy = next(frames_of(path, named=["site"])).column("site").tidied()
    assert tidy.spelled()[:2] == ["", "shop"] and len(tidy.values.data) < 1000


def test_an_encoder_is_saved_alone(tmp_path):
    frame = clicks()[0]
    (encoder := Encoder({"user_id": "hash"}).fit(frame)).save(tmp_path / "encoder")
    assert_same(load(tmp_path / "encoder").transform(frame), encoder.transform(frame))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: f.drop(columns="price"), "column 'price' is missing: the table has 'site', 'user_id'"),
        (lambda f: f.assign(price="cheap"), "row 0: 'cheap' in column 'price' is not a number"),
        (lambda f: f.assign(price=f.tags), "column 'price' must hold numbers, but holds lists"),
        (lambda f: f.assign(price=np.inf), "row 0: inf in column 'price' is infinity"),
        (lambda f: f.assign(price=pd.Timestamp(0)), "column 'price' now holds times, but did not when"),
        (lambda f: f.assign(user_id=pd.Timestamp(0)), "column 'user_id' now holds times"),
        (lambda f: f.assign(user_id=f.site), "in column 'user_id' is unlike .* which were numbers"),
        (lambda f: f.assign(site=f.age), "column 'site' held text when the model was fitted, but now holds numbers"),
        (lambda f: f.assign(site=f.tags), "column 'site' held single values .* but now holds lists"),
        (lambda f: f.assign(tags="red,blue"), "row 0: 'red,blue' in column 'tags' is not a list"),
        (lambda f: pd.concat([f, f.age], axis=1), "several columns are called 'age'"),
        (lambda f: f.to_dict("list") | {"age": [1]}, "column 'age' has 1 rows, but 'site' has 600"),
        (lambda f: f.iloc[0].to_dict(), "column 'site' must have a value for each row"),
        (lambda f: np.zeros((3, 2)), "X has 2 features, but the encoder is expecting 5"),
    ],
)
def test_a_missing_or_retyped_column_is_named(change, message):
    frame = clicks()[0]
    with pytest.raises(mx.MXNetError, match=message):
        Encoder().fit(frame).transform(change(frame))


@pytest.mark.parametrize("cell", ["#DIV/0!", '"1,234"', "$5"])
def test_a_stray_cell_does_not_turn_a_files_numbers_into_categories(tmp_path, cell):
    (path := tmp_path / "log.csv").write_text("site,price\n" + "a,1.5\n" * 20 + f"b,{cell}\n")
    with pytest.raises(mx.MXNetError, match=r"line 22: .* in column 'price' is not a number.*'price': 'category'"):
        Encoder().fit(path)
    assert Encoder({"price": "category"}).fit(path).dtypes["price"] == "str"
