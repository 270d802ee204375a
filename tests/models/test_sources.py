"""Random tables give the same encoding from every container and every format."""

import numpy as np
import pytest

from symrt.models import Encoder
from tests.models.tables import assert_same, pd

pa, pl = pytest.importorskip("pyarrow"), pytest.importorskip("polars")
parquet = pytest.importorskip("pyarrow.parquet")

ROWS = 120
WORDS = ["tea", "Jam", "żółty", "日本", "it's", "a,b", 'say "hi"', "7up"]
START = pd.Timestamp("2023-12-20")


def seconds(rng):
    return pd.to_timedelta(rng.integers(0, 10**7, ROWS), unit="s")


# For each kind of column: the role that it must get, and its values.
KINDS = {
    "word": ("category", lambda rng: rng.choice(WORDS[:-2], ROWS)),
    "user_id": ("category", lambda rng: rng.integers(0, 30, ROWS) * 1000),
    "snowflake": ("category", lambda rng: rng.integers(0, 30, ROWS) + 2**60),
    "postcode": ("category", lambda rng: [f"{n:05}" for n in rng.integers(0, 20, ROWS) * 1234]),
    "count": ("number", lambda rng: rng.integers(-5, 35, ROWS)),
    "price": ("number", lambda rng: rng.lognormal(size=ROWS).round(3)),
    "flag": ("number", lambda rng: rng.random(ROWS) < 0.5),
    "moment": ("time", lambda rng: START + seconds(rng)),
    "zoned": ("time", lambda rng: (START + seconds(rng)).tz_localize("UTC").tz_convert("Asia/Tokyo")),
    "day": ("time", lambda rng: (START + seconds(rng)).date),
    "message": ("text", lambda rng: [" ".join(rng.choice(WORDS, 7)) for _ in range(ROWS)]),
    "tags": ("category", lambda rng: [rng.choice(WORDS, rng.integers(4)).tolist() for _ in range(ROWS)]),
    "embedding": ("vector", lambda rng: rng.normal(size=(ROWS, 3)).round(4).tolist()),
}


def random_table(rng):
    """A dict of Python lists. Each column is whole, has gaps, or is blank for half of the rows."""
    table = {}
    for name in rng.choice(list(KINDS), 7, replace=False).tolist():
        values = KINDS[name][1](rng)
        is_early = np.arange(ROWS) < ROWS // 2
        gaps = [np.zeros(ROWS, bool), rng.random(ROWS) < 0.2, is_early, ~is_early][rng.integers(4)]
        values = values if isinstance(values, list) else values.tolist()
        table[name] = [None if is_gap else value for value, is_gap in zip(values, gaps)]
    return table


def containers_of(table, folder, rng):
    arrow = pa.table(table)
    objects = pd.DataFrame(table, dtype=object)
    yield "records", objects.to_dict("records")
    yield "objects", objects
    yield "Arrow", arrow
    yield "Arrow in chunks", pa.concat_tables([arrow[:50], arrow[50:]])
    yield "Polars", pl.from_arrow(arrow)
    yield "pandas on Arrow", arrow.to_pandas(types_mapper=pd.ArrowDtype)
    yield "pandas", arrow.to_pandas(integer_object_nulls=True)
    parquet.write_table(arrow, folder / "one.parquet", row_group_size=40)
    yield "Parquet", folder / "one.parquet"
    marker = str(rng.choice(["NA", "null", "N/A", "NaN"]))
    objects.to_csv(folder / "plain.csv", index=False)
    objects.to_csv(folder / "marked.tsv.gz", index=False, sep="\t", na_rep=marker)
    yield "CSV", folder / "plain.csv"
    yield "TSV", folder / "marked.tsv.gz"
    yield "CSV through pandas, as text", pd.read_csv(folder / "plain.csv", dtype=str)
    for kind in ("csv", "parquet"):
        (folder / kind).mkdir()
    for part, start in enumerate(range(0, ROWS, 40)):
        objects[start : start + 40].to_csv(folder / "csv" / f"{part}.csv", index=False)
        parquet.write_table(arrow[start : start + 40], folder / "parquet" / f"{part}.parquet")
    yield "CSV files", folder / "csv"
    yield "Parquet files", folder / "parquet"


@pytest.mark.parametrize("seed", range(10))
def test_every_source_gives_the_same_encoding(seed, tmp_path):
    rng = np.random.default_rng(seed)
    table, categories = random_table(rng), ["vocabulary", "hash"][seed % 5 == 4]
    first = Encoder(categories=categories, hash_size=999).fit(table)
    assert first.roles == {name: KINDS[name][0] for name in table}
    want = first.transform(table)
    for source, rows in containers_of(table, tmp_path, rng):
        encoder = Encoder(categories=categories, hash_size=999).fit(rows)
        assert encoder.report() == first.report(), source
        assert_same(encoder.transform(table), want, f"fitted on {source}")
        assert_same(first.transform(rows), want, f"given {source}")


@pytest.mark.parametrize("seed", range(3))
def test_a_row_is_encoded_alone_as_it_is_among_others(seed):
    table = random_table(np.random.default_rng(seed))
    encoder, records = Encoder().fit(table), pd.DataFrame(table, dtype=object).to_dict("records")
    want = encoder.transform(table)
    for row in range(0, ROWS, 7):
        assert_same(encoder.transform([records[row]]), {name: array[[row]] for name, array in want.items()})


def test_pandas_reading_of_a_file_is_encoded_as_the_file_is(tmp_path):
    (path := tmp_path / "a.csv").write_text(
        "zip,work,member,item_id\n" + "01234, private,true,12\n56789,NA,FALSE,\n00001,public ,maybe,14\n" * 5
    )
    for fitted in (path, pd.read_csv(path, dtype={"zip": str})):
        encoder = Encoder().fit(fitted)
        want = encoder.transform(path)
        assert len(np.unique(want["ids"])) == 12
        assert_same(encoder.transform(pd.read_csv(path)), want)
