import sys

import numpy as np
import pytest

import symrt as mx
from symrt.data import parquet_table

pa, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")

CLICKS = {"Site": ["a", None, "é", "a", "b"], "ad": [1, 2, None, 4, 2**62 + 1], "price": [0.5, None, 2, 3, np.nan]}
CSV = f"Site,ad,price,y\na,1,0.5,0\n,2,,1\né,,2,1\na,4,3,0\nb,{2**62 + 1},NaN,1\n"


@pytest.fixture
def save(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet_table, "_CHUNK_CELLS", 16)

    def save(columns):
        parquet.write_table(pa.table(columns), tmp_path / "clicks", row_group_size=3)
        return tmp_path / "clicks"

    return save


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("options", [{}, {"bits": 64}, {"num_parts": 3, "part_index": 1}])
def test_parquet_gives_the_batches_that_csv_gives(save, write, options):
    def batches(path):
        columns = {"categorical": ["site", "ad"], "numeric": "price", "missing": 7, "label": "y"}
        rows = mx.io.HashedCSVIter(path, 64, batch_size=3, **columns, **options)
        return [[array.asnumpy().tolist() for array in batch.data + batch.label] for batch in rows]

    assert batches(save(CLICKS | {"y": [False, True, True, False, True]})) == batches(write(CSV))


def test_tables(save):
    path = save(CLICKS | {"tags": [["x"]] * 5})
    tables = list(mx.io.read_tables(path, ["site", 1]))
    assert [len(table) for table in tables] == [2, 2, 1] and tables[0].names == ["Site", "ad", "price", "tags"]
    assert np.concatenate([table.text("site") for table in tables]).tolist() == ["a", "", "é", "a", "b"]
    assert np.concatenate([table.numbers("ad", -1, "int64") for table in tables]).tolist() == [1, 2, -1, 4, 2**62 + 1]
    for read, cause in [
        (lambda: tables[1].numbers("ad"), "clicks, row 3: '' in column 'ad' is a missing value"),
        (lambda: tables[1].numbers("site"), "row 3: 'é' in column 'Site' is not a number"),
        (lambda: tables[0]["price"], "not among the `columns`"),
        (lambda: next(mx.io.read_tables(path)).numbers("tags"), "'tags' is not text"),
        (lambda: next(mx.io.read_tables(path, ["user"])), "no column 'user'"),
        (lambda: mx.io.load_csv(path), "Parquet file; read_tables"),
    ]:
        with pytest.raises(mx.MXNetError, match=cause):
            read()


def test_without_pyarrow_only_parquet_is_refused(save, write, monkeypatch):
    path, frame = save(CLICKS), pytest.importorskip("polars").DataFrame({"Site": CLICKS["Site"]})
    for name in ("pyarrow", "pyarrow.parquet"):
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(mx.MXNetError, match="Parquet needs pyarrow"):
        next(mx.io.read_tables(path))
    from_file = mx.io.hash_ids({"Site": next(mx.io.read_tables(write(CSV)))["site"]})
    assert mx.io.hash_ids(frame).asnumpy().tolist() == from_file.asnumpy().tolist()


@pytest.mark.parametrize("given", ["folder", "its folders", "its files"])
def test_a_partitioned_data_set_has_its_partition_columns(tmp_path, given):
    rows = {"n": [1, 2, 3, 4], "site": ["a/b c", "7", None, "7"], "day": [1, 1, 2, 10]}
    parquet.write_to_dataset(pa.table(rows), tmp_path, ["site", "day"])
    path = {"its folders": list(tmp_path.iterdir()), "its files": list(tmp_path.rglob("*.parquet"))}.get(
        given, tmp_path
    )
    found = [row for table in mx.io.read_tables(path) for row in zip(*(table[name].to_pylist() for name in table))]
    assert sorted(found) == list(zip(*rows.values()))
    assert sorted(day for table in mx.io.read_tables(path, ["day"]) for day in table.numbers("day")) == rows["day"]


@pytest.mark.parametrize("name", [None, "row"])
def test_only_its_name_finds_a_stored_pandas_index(tmp_path, name):
    pandas = pytest.importorskip("pandas")
    (folder := tmp_path / "day=3").mkdir()
    pandas.DataFrame({"x": [1, 2, 3]}, pandas.Index([9, 4, 5], name=name)).to_parquet(folder / "a")
    (table,) = mx.io.read_tables(folder)
    assert [(name, column.to_pylist()) for name, column in table.items()] == [("x", [1, 2, 3]), ("day", [3] * 3)]
    assert table.numbers(name or "__index_level_0__").tolist() == [9, 4, 5]
    assert next(mx.io.CSVIter(folder / "a", 1, batch_size=3)).data[0].asnumpy().tolist() == [[1], [2], [3]]


def test_dense_batches(save):
    batch = next(mx.io.CSVIter(save({"a": [1, 2, 3], "b": ["4", " 5", "6e0"]}), 2, batch_size=3))
    assert batch.data[0].asnumpy().tolist() == [[1, 4], [2, 5], [3, 6]]


def test_a_damaged_file_is_read_or_named(save, write):
    whole, rng, refused = save(CLICKS).read_bytes(), np.random.default_rng(0), 0
    for at in rng.integers(5, len(whole), 150):
        try:
            for table in mx.io.read_tables(write(whole[:at] + rng.bytes(1) + whole[at + 1 :])):
                mx.io.hash_features(table, 9, bits=64)
        except mx.MXNetError as error:
            assert "data" in str(error)
            refused += 1
    assert refused
