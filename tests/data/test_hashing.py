"""Hashing, held to scikit-learn's and xxhash's own functions, in every container."""

import datetime
import random

import numpy as np
import pytest
import scipy.sparse

import symrt as mx
from symrt.data import hashed_text, hashing

pd, pl, pa = (pytest.importorskip(name) for name in ("pandas", "polars", "pyarrow"))
murmur = pytest.importorskip("sklearn.utils").murmurhash3_32
xxh64 = pytest.importorskip("xxhash").xxh64_intdigest

WIDTH, FULL = 2**31 - 1, 2**63 - 1
pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(params=["in place", "as few values"])
def either_way(request, monkeypatch):
    if request.param == "in place":
        monkeypatch.setattr(hashed_text, "FEW_ROWS", -1)


def narrow(name, values, width=WIDTH):
    return [abs(murmur(f"{name}={value}")) % width for value in values]


def wide(name, texts, width=FULL):
    return [xxh64(text.encode(), xxh64(name.encode())) % width for text in texts]


def ids(column, *width, **options):
    return mx.io.hash_ids({"f": column}, *width, **options).asnumpy()[:, 0].tolist()


def test_hashes_never_change():
    """Saved models depend on these. They are abs(sklearn.utils.murmurhash3_32("f=" + value)) % (2**31 - 1)."""
    ids = mx.io.hash_ids({"f": ["", "a", "ab", "abc", "café 北京", "a\0b", 12]}, 2**31 - 1)
    expected = [2132144485, 852149097, 762992470, 1303000025, 1481351801, 283793731, 1649686409]
    assert ids.dtype == np.int32
    assert ids.asnumpy().ravel().tolist() == expected


def test_hashed_features_sum_their_fields():
    fields, width = {"site": ["a", "b", "a"], "ad": np.array([1, 1, 2]), "hour": ["x", "y", "z"]}, 4
    expected = np.eye(width)[mx.io.hash_ids(fields, width).asnumpy()].sum(axis=1)
    features = mx.io.hash_features(fields, width)
    assert (features.stype, features.asnumpy().tolist()) == ("csr", expected.tolist())
    with_price = mx.io.hash_features(fields, width, {"price": [0.5, 2, -1]}).asnumpy() - expected
    assert with_price[:, with_price[0].argmax()].tolist() == [0.5, 2, -1]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (({}, 4), "no fields"),
        (({"a": "text"}, 4), "sequence"),
        (([["a"]], 4), "map each field"),
        (({"a": [1], "b": [1, 2]}, 4), "'b' has 2 rows"),
        (({"a": [1]}, 2**63), "num_features"),
        (({}, 4, {"a": [[1], [2]]}), "one number for each row"),
        (({}, 4, {"a": [1, np.inf]}), "not finite in row 1"),
    ],
)
def test_bad_fields(arguments, cause):
    with pytest.raises(mx.MXNetError, match=cause):
        mx.io.hash_features(*arguments)


def test_text_of_every_length_under_names_of_every_length(monkeypatch):
    monkeypatch.setattr(hashing, "_TASK_VALUES", 1)
    rng = random.Random(0)
    texts = ["".join(rng.choices("abcé北", k=size % 80)) for size in range(450)]
    frame = {"n" * size: texts for size in (0, 1, 2, 3, 4, 5, 40)}
    assert mx.io.hash_ids(frame, 1000).asnumpy().T.tolist() == [narrow(name, texts, 1000) for name in frame]
    assert mx.io.hash_ids(frame).asnumpy().T.tolist() == [wide(name, texts) for name in frame]
    assert mx.io.hash_ids(frame, 1000, bits=64).asnumpy().T.tolist() == [wide(name, texts, 1000) for name in frame]


DAY = datetime.datetime(2020, 1, 2)
WORDS, FLOATS = ["a", None, "é", "", "a"], [1.0, -0.0, 0.1, 1e16, np.nan, np.inf, -3.0]
COLUMNS = {
    "mixed list": lambda: [1, 1.0, "1", None, np.nan, b"a", (1, 2), [1], True, np.float32(0.1), 2**70],
    "int64": lambda: np.array([0, -1, 2**63 - 1, -(2**63)]),
    "uint64": lambda: np.array([2**64 - 1, 7], "uint64"),
    "int8, strided": lambda: np.arange(-9, 9, dtype="int8")[::2],
    "bool": lambda: np.array([True, False]),
    "float64": lambda: np.array(FLOATS),
    "float32": lambda: np.array(FLOATS, "float32"),
    "float16": lambda: np.array([1, 0.1, 2], "float16"),
    "whole floats": lambda: np.array([1.0, -(1e16 - 2), np.nan]),
    "negative zero": lambda: np.array([1.0, -0.0]),
    "numpy text": lambda: np.array(["a", "bc"]),
    "numpy dates": lambda: np.array([DAY], "datetime64[ns]"),
    "masked": lambda: np.ma.array([1, 2], mask=[0, 1]),
    "pandas text": lambda: pd.Series(WORDS)[1:],
    "pandas objects": lambda: pd.Series(WORDS, dtype=object),
    "pandas string": lambda: pd.Series(WORDS, dtype="string[pyarrow]"),
    "pandas python string": lambda: pd.Series(WORDS, dtype="string[python]"),
    "pandas category": lambda: pd.Series(WORDS, dtype="category"),
    "pandas few of many": lambda: pd.Series(WORDS, dtype="category")[1:3],
    "pandas integer category": lambda: pd.Series(pd.Categorical([3, None, 4], [3, 4])),
    "pandas date category": lambda: pd.Series([DAY, None], dtype="category"),
    "pandas bins": lambda: pd.cut(pd.Series([1, 5, 9]), 2),
    "pandas no category": lambda: pd.Series([None], dtype="category"),
    "pandas Int64": lambda: pd.Series([2**62 + 1, None], dtype="Int64"),
    "pandas Float32": lambda: pd.Series([0.1, 2, None], dtype="Float32"),
    "pandas boolean": lambda: pd.Series([True, None], dtype="boolean"),
    "pandas on Arrow": lambda: pd.Series([1, None], dtype="int32[pyarrow]"),
    "pandas sparse": lambda: pd.Series([0, 3], dtype="Sparse[int]"),
    "pandas index": lambda: pd.Index(["a", "b"]),
    "pandas dates": lambda: pd.Series([DAY, None]),
    "arrow text": lambda: pa.array(WORDS)[1:],
    "arrow views": lambda: pa.array(WORDS, pa.string_view()),
    "arrow chunks": lambda: pa.chunked_array([WORDS, [], WORDS[:2]], pa.string()),
    "arrow no chunks": lambda: pa.chunked_array([], pa.string()),
    "arrow floats": lambda: pa.array([*FLOATS, None]),
    "arrow bytes": lambda: pa.array([b"a", None]),
    "arrow nulls": lambda: pa.nulls(2),
    "arrow dictionaries": lambda: pa.chunked_array([pa.array(part).dictionary_encode() for part in (WORDS, ["z"])]),
    "arrow lists": lambda: pa.array([[1, 2], None]),
    "polars text": lambda: pl.Series(WORDS)[1:],
    "polars category": lambda: pl.Series(WORDS, dtype=pl.Categorical),
    "polars enum": lambda: pl.Series(["b", None], dtype=pl.Enum(["a", "b"])),
    "polars integers": lambda: pl.Series([1, None]),
    "polars float32": lambda: pl.Series([0.1, 1.0, None], dtype=pl.Float32),
    "polars dates": lambda: pl.Series([DAY, None]),
}


@pytest.mark.parametrize("kind", COLUMNS)
def test_the_32_bit_hash_is_that_of_each_values_str(kind, either_way):
    column = COLUMNS[kind]()
    values = column.tolist() if hasattr(column, "tolist") else list(column)
    assert ids(column, WIDTH, bits=32) == narrow("f", map(str, values))


@pytest.mark.parametrize(
    "column",
    [
        [12, -3, None, 0],
        [12.0, "-3", np.nan, -0.0],
        ["12.00", b"-3", "", np.int8(0)],
        np.array([12, -3, np.nan, -0.0], "float32"),
        pd.Series([12, -3, None, 0], dtype="Int16"),
        pd.Series([12, -3, pd.NA, 0], dtype=object),
        pd.Series(["12", "-3.0", None, "0"]),
        pd.Series([12.0, -3, None, 0], dtype="category"),
        pa.chunked_array([[12, -3], [None, 0]]),
        pa.array([b"12", b"-3", None, b"0"]),
        pl.Series([12.0, -3.0, None, 0.0]),
        pl.Series(["12", "-3", None, "0"], dtype=pl.Categorical),
    ],
)
def test_with_64_bits_an_id_is_the_same_in_any_type(column, either_way):
    assert ids(column) == wide("f", ["12", "-3", "", "0"])


def test_with_64_bits_other_values_keep_their_text(either_way):
    texts = ["007", "1.50", "a.0", ".0", "-.0", "1.", "100", "1.0.0"]
    assert ids(texts) == wide("f", texts)
    assert ids(np.array([0.1, 2], "float32")) == ids([0.1, 2]) == wide("f", ["0.1", "2"])
    assert ids(np.array([2**64 - 1], "uint64")) == ids([2**64 - 1]) == wide("f", [str(2**64 - 1)])
    assert ids(mx.nd.array([5], dtype="int64")) == wide("f", ["5"])
    for days in (pd.Series([DAY, None]), pl.Series([DAY, None]), np.array([DAY, "NaT"], "datetime64[ns]")):
        assert ids(days) == wide("f", [str(DAY), ""])


@pytest.mark.parametrize(
    ("column", "width", "cause"),
    [
        (np.array([1.0, 2.0]), 9, "holds whole floats.*bits=64"),
        ([0.5, 2.0], 9, "holds whole floats"),
        (pd.Series(["a", None]), 9, "missing values"),
        (["a", None], 9, "missing values"),
        ([b"a"], 9, "holds bytes"),
        ([["a"]], 9, "holds lists"),
        (np.array([2**24 + 2], "float32"), None, "too large"),
        ([2.0**60], None, "too large"),
    ],
)
def test_an_id_that_may_hash_otherwise_elsewhere_is_refused(column, width, cause):
    with pytest.raises(mx.MXNetError, match=f"'a' .*{cause}"):
        mx.io.hash_ids({"a": column}, width)


def test_a_missing_number_is_the_blank_of_its_field():
    features = mx.io.hash_features({}, WIDTH, {"f": [0.5, np.nan]})
    assert features.indices.asnumpy().tolist() == [abs(murmur("f")), *narrow("f", [""])]
    assert features.data.asnumpy().tolist() == [0.5, 1]


def matrix(rows, width):
    """Rows of (column, value) pairs, summed by SciPy."""
    row, column, value = zip(*[(at, *entry) for at, entries in enumerate(rows) for entry in entries])
    return scipy.sparse.coo_array((value, (row, column)), (len(rows), width)).tocsr()


def assert_same(features, expected):
    parts = [part.asnumpy().tolist() for part in (features.indptr, features.indices, features.data)]
    assert parts == [expected.indptr.tolist(), expected.indices.tolist(), expected.data.tolist()]


@pytest.mark.parametrize("width", [50, 2**40])
def test_rows_are_sorted_and_summed_for_any_number_of_fields(monkeypatch, width):
    monkeypatch.setattr(hashing, "_TASK_VALUES", 1)
    rng, reference = np.random.default_rng(0), narrow if width == 50 else wide
    price_id = abs(murmur("price")) % width if width == 50 else wide("", ["price"], width)[0]
    for count in (0, 1, 2, 3, 4, 7, 8, 16, 39):
        frame, prices = {f"f{j}": rng.integers(0, 30, 450) for j in range(count)}, rng.integers(1, 9, 450) / 4
        hashed = [reference(name, map(str, column), width) for name, column in frame.items()]
        rows = [[(column[row], 1) for column in hashed] + [(price_id, prices[row])] for row in range(450)]
        assert_same(mx.io.hash_features(frame, width, {"price": prices}), matrix(rows, width))


TAGGED = {"user": [1, 2, 3, 4], "tags": [["a", "b", "a"], [], None, ["c"]], "seen": [[7], [8, 9], [], None]}


def tagged_rows(reference, width):
    rows = [
        [(at, 1) for name, value in zip(TAGGED, row) for at in reference(name, map(str, np.ravel(value or [])), width)]
        for row in zip(*TAGGED.values())
    ]
    return matrix(rows, width)


@pytest.mark.parametrize("make", [dict, pd.DataFrame, pl.DataFrame, pa.table, lambda d: pa.table(d).to_pandas()])
def test_lists_are_bags(make, either_way):
    assert_same(mx.io.hash_features(make(TAGGED)), tagged_rows(wide, FULL))
    if make in (pl.DataFrame, pa.table):
        assert_same(mx.io.hash_features(make(TAGGED), 7), tagged_rows(narrow, 7))
        assert_same(mx.io.hash_features(make(TAGGED)[2:], 7), tagged_rows(narrow, 7)[2:])
    with pytest.raises(mx.MXNetError, match="'tags' holds lists"):
        mx.io.hash_ids(make(TAGGED))


def test_a_table_without_rows(either_way):
    for frame in ({"a": []}, pd.DataFrame({"a": ["x"]})[:0], pl.DataFrame({"a": [1]})[:0]):
        assert (mx.io.hash_ids(frame).shape, mx.io.hash_features(frame, 5).shape) == ((0, 1), (0, 5))
