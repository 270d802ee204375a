import gzip
import tracemalloc

import numpy as np
import pytest

import symrt as mx

CLEAN = "1,2.5,-3\n4,0,600\n7,8,0.25\n"
NUMBERS = [[1, 2.5, -3], [4, 0, 600], [7, 8, 0.25]]
SPELLINGS = {
    "clean": CLEAN,
    "header": "a,b,c\n" + CLEAN,
    "title and header": "My numbers\n\na,b,c\n" + CLEAN,
    "comment": "# made today, by me\n" + CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": "a b\tc\td\n" + CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "double colons": CLEAN.replace(",", "::"),
    "spaces": CLEAN.replace(",", "   "),
    "padded": CLEAN.replace(",", " , "),
    "quoted": '"a,1","b","c"\n"1","2.5",-3\n4,"0","6e2"\n7,8,".25"\n',
    "empty rows": "\n" + CLEAN.replace("\n", "\n,,\n\n"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "typeset minus": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "gz": gzip.compress(CLEAN.encode()),
}
CLICKS = 'Clicked,Site Name,price\n1,"a, b",2\n0,café,\n1,,0.5\n'


def values(iterator, role="data"):
    return np.concatenate([getattr(b, role)[0].asnumpy()[: iterator.batch_size - b.pad] for b in iterator]).tolist()


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_reads_the_same(write, spelling):
    path = write(SPELLINGS[spelling])
    assert values(mx.io.CSVIter(path, (3,), batch_size=2)) == NUMBERS
    table = mx.io.load_csv(path)
    assert np.stack([table.numbers(column) for column in range(3)], 1).tolist() == NUMBERS


def test_shapes_labels_and_dtypes(write):
    data, labels = write(f"1,2,3,4\n5,6,7,{2**53 + 1}\n"), write("label\n7\n8\n", "labels")
    rows = mx.io.CSVIter(data, (2, 2), labels, batch_size=3, dtype="int64")
    assert (rows.provide_data, rows.provide_label) == ([("data", (3, 2, 2))], [("softmax_label", (3,))])
    batch = next(rows)
    assert batch.data[0].asnumpy().tolist() == [[[1, 2], [3, 4]], [[5, 6], [7, 2**53 + 1]], [[1, 2], [3, 4]]]
    assert (batch.label[0].asnumpy().tolist(), batch.pad) == ([7, 8, 7], 1)
    assert values(mx.io.CSVIter(data, 4, batch_size=2), "label") == [0, 0]


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("1,2\n\n3,x\n", {}, "line 3: 'x' in column 1 is not a number"),
        ("a,b\n1,2\n3,\n", {}, "line 3: '' in column 'b' is a missing value"),
        ("1,2\n3,4\n5\n", {}, "line 3: the row has 1 fields"),
        ("1,2,3\n", {}, "line 1: the row has 3 fields, but data_shape needs 2"),
        ('1,2\n3,4\n5,"6\n7,8\n', {}, "line 3: a quote is not closed"),
        ("1,2\n3,1e39\n", {}, "line 2: .* is not a finite float32"),
        ("1,2\n3,1_0\n", {}, "line 2: .* is not a number"),
        ("1;1,234\n2;5\n", {}, "line 1: .* set `decimal`"),
        ("x,2020\n1,2\n", {}, "line 1: .* pass header=True"),
        ("1,2\n3,300\n", {"dtype": "uint8"}, "line 2: .* fits uint8"),
        ("1,2\n3,\0\n", {}, "line 2: there is a NUL byte"),
        ("1,2\n3," + "9" * 200_000, {}, "line 2: field larger than"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_error_names_the_line_and_the_cause(write, text, options, cause):
    with pytest.raises(mx.MXNetError, match=f"data, {cause}"):
        list(mx.io.CSVIter(write(text), 2, batch_size=1, **options))


def test_a_row_of_totals_is_not_read_silently(write):
    with pytest.warns(UserWarning, match="line 4: the last row looks like totals"):
        assert len(mx.io.load_csv(write("user,rating\na,1\nb,2\nTotal,3\n"))) == 3


def test_options_settle_what_is_ambiguous(write):
    assert values(mx.io.CSVIter(write("1;1,234\n"), 2, batch_size=1, decimal=",", dtype="float64")) == [[1, 1.234]]
    assert values(mx.io.CSVIter(write("0,1\n5,6\n"), 2, batch_size=1, header=True)) == [[5, 6]]
    assert mx.io.load_csv(write("a!b\nc!d\n"), separator="!", header=False).text(1).tolist() == ["b", "d"]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_columns_by_name(write, encoding):
    table = mx.io.load_csv(write(CLICKS.encode(encoding)))
    assert (len(table), table.names) == (3, ["Clicked", "Site Name", "price"])
    assert table.text("site_name").tolist() == ["a, b", "café", ""]
    assert table.numbers(-1, missing=9).tolist() == [2, 9, 0.5]
    assert "clicked" in table and "user" not in table
    with pytest.raises(mx.MXNetError, match="no column 'user': its columns are 'Clicked', 'Site Name', 'price'"):
        table.text("user")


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
        (({"a": [1]}, 2**31), "num_features"),
        (({}, 4, {"a": [1, np.nan]}), "not finite in row 1"),
    ],
)
def test_bad_fields(arguments, cause):
    with pytest.raises(mx.MXNetError, match=cause):
        mx.io.hash_features(*arguments)


def test_a_hashed_stream_equals_hashing_in_memory(write):
    expected = mx.io.hash_features({"site name": ["a, b", "café", ""]}, 50, {"price": [2, 0, 0.5]}).asnumpy()
    options = {"batch_size": 2, "categorical": ["site name"], "numeric": ["price"], "label": "clicked"}
    assert values(mx.io.HashedCSVIter(write(CLICKS), 50, **options)) == expected.tolist()
    assert values(mx.io.HashedCSVIter(write(CLICKS), 50, **options), "label") == [1, 0, 1]
    for part in range(2):
        rows = mx.io.HashedCSVIter(write(CLICKS), 50, num_parts=2, part_index=part, **options)
        assert values(rows) == expected[part::2].tolist()


def test_streaming_ten_times_the_file_takes_no_more_memory(write, monkeypatch):
    monkeypatch.setattr("symrt.data.files.BLOCK_BYTES", 1 << 12)
    monkeypatch.setattr("symrt.data.table._CHUNK_FIELDS", 1 << 9)

    def peak(copies):
        path = write(CLEAN * 100 * copies)
        tracemalloc.start()
        try:
            assert sum(1 for _ in mx.io.CSVIter(path, 3, batch_size=100)) == 3 * copies
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(100) <= peak(10) + 2**17  # Room for Python's free lists. The rows are 1.4 MB as text cells.
