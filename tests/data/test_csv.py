import ast
import csv
import functools
import io
import random

import numpy as np
import pytest

import symrt as mx
from symrt.data import files
from symrt.data.csv_iters import tables_of

pytestmark = pytest.mark.filterwarnings("error")

CLEAN = "1,2.5,-3\n4,0,600\n7,8,0.25\n"
NUMBERS = [[1, 2.5, -3], [4, 0, 600], [7, 8, 0.25]]
SPELLINGS = {
    "clean": CLEAN,
    "header": "a,b,c\n" + CLEAN,
    "title and header": "My numbers\n\na,b,c\n" + CLEAN,
    "comment": "# made today, by me\n" + CLEAN,
    "percent comments": "% sym weighted\n% 3 3\n" + CLEAN.replace(",", " "),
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
    "joined files": "a,b,c\n" + CLEAN.replace("\n4", "\n\ufeffA,B,C\n4") + "a,b,c\n",
    "a line for Excel": "sep=;\na;b;c\n" + CLEAN.replace(",", ";"),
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
    assert values(mx.io.CSVIter(data, 4, batch_size=2, dtype="float32"), "label") == [0, 0]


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
        ("1;1.234\n2;5\n", {}, "line 1: .* set `decimal`"),
        ("x,2020\n1,2\n", {}, "line 1: .* pass header=True"),
        ("1,2\n3,300\n", {"dtype": "uint8"}, "line 2: .* fits uint8"),
        ("1,2\n3,\0\n", {}, "line 2: .* NUL byte"),
        ('1,2\n3,"4"5\n', {}, "line 2: text follows a closing quote.*quoting=False"),
        ("1,2\n3" + "," * 2**20, {"separator": ","}, "line 2: .* limit of 1,048,576 columns"),
        ("1" + ";" * 2**20, {}, "line 1: .* limit of 1,048,576 columns"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_error_names_the_line_and_the_cause(write, text, options, cause):
    with pytest.raises(mx.MXNetError, match=f"data, {cause}"):
        list(mx.io.CSVIter(write(text), 2, batch_size=1, **options))


def test_options_settle_what_is_ambiguous(write):
    assert values(mx.io.CSVIter(write("1;1,234\n"), 2, batch_size=1, decimal=",", dtype="float64")) == [[1, 1.234]]
    assert values(mx.io.CSVIter(write("0,1\n5,6\n"), 2, batch_size=1, header=True)) == [[5, 6]]
    assert mx.io.load_csv(write("a!b\nc!d\n"), separator="!", header=False).text(1).tolist() == ["b", "d"]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_columns_by_name(write, encoding):
    table = mx.io.load_csv(write(CLICKS.encode(encoding)), encoding=encoding)
    assert (len(table), table.names) == (3, ["Clicked", "Site Name", "price"])
    assert table.text("site_name").tolist() == ["a, b", "café", ""]
    assert table.numbers(-1, missing=9).tolist() == [2, 9, 0.5]
    assert "clicked" in table and "user" not in table
    with pytest.raises(mx.MXNetError, match="no column 'user': its columns are 'Clicked', 'Site Name', 'price'"):
        table.text("user")


def test_numbers_take_the_markers_and_booleans_that_other_programs_write(write):
    table = mx.io.load_csv(write("n,x\n1,#N/A\n2,\\N\n3,<NA>\n4,TRUE\n5,false\n6,2\n"))
    for dtype in (None, "int32"):
        assert table.numbers("x", missing=-1, dtype=dtype).tolist() == [-1, -1, -1, 1, 0, 2]


def test_a_hashed_stream_equals_hashing_in_memory(write):
    expected = mx.io.hash_features({"site name": ["a, b", "café", ""]}, 50, {"price": [2, 0, 0.5]}).asnumpy()
    options = {"batch_size": 2, "categorical": ["site name"], "numeric": ["price"], "missing": 0, "label": "clicked"}
    assert values(mx.io.HashedCSVIter(write(CLICKS), 50, **options)) == expected.tolist()
    assert values(mx.io.HashedCSVIter(write(CLICKS), 50, **options), "label") == [1, 0, 1]
    for part in range(2):
        rows = mx.io.HashedCSVIter(write(CLICKS), 50, num_parts=2, part_index=part, **options)
        assert values(rows) == expected[part::2].tolist()


def rows_of(table):
    return [list(row) for row in zip(*(table[place] for place in range(len(table.names))))]


@pytest.mark.parametrize("separator", [",", "\t", "::"])
def test_random_files_are_split_as_the_csv_module_splits_them(write, monkeypatch, separator):
    rng = random.Random(0)
    spaces = [chr(code) for code in range(1, 0x3001) if chr(code).isspace() and chr(code) != "\r"]
    pieces = [*'ab1é北,;"" \t\n\u200b\xa1', "x::y"]
    for _ in range(80):
        width = rng.choice([1, 2, 3, 30])
        alphabets = [pieces, pieces + spaces] + [["a", "12", "#~", "z" * 30]] * rng.choice([0, 20])
        fields = ["".join(rng.choices(rng.choice(alphabets), k=rng.randint(0, 5))) for _ in range(8 * width)]
        rows = [fields[at : at + width] for at in range(0, len(fields), width)]
        text = io.StringIO()
        quoting = csv.QUOTE_ALL if separator == "::" else csv.QUOTE_MINIMAL
        csv.writer(text, delimiter=separator[0].replace(":", "!"), quoting=quoting, lineterminator="\n").writerows(rows)
        path = write(text.getvalue().replace("!", "::"))
        expected = [row for row in ([field.strip() for field in row] for row in rows) if any(row)]
        options = {"separator": separator, "header": False, "quoting": True, "skip_rows": 0}
        monkeypatch.setattr(files, "BLOCK_BYTES", rng.choice([1, 7, 1000]))
        assert rows_of(mx.io.load_csv(path, **options)) == expected
        assert [row for table in mx.io.read_tables(path, **options) for row in rows_of(table)] == expected


@pytest.mark.parametrize(
    ("text", "options", "names", "firsts"),
    [
        ('1\t"two\nlines"\t2\n3\t"a\nb\tc\nd"\t4\n', {}, [0, 1, 2], ["1", "3"]),
        (",genre,age\nu1,rock,NA\nu2,jazz,3\n", {}, ["", "genre", "age"], ["u1", "u2"]),
        ("% of sales,n\n1,2\n", {}, ["% of sales", "n"], ["1"]),
        ("# 1 fan,x\nbob,y\n", {"header": False, "comments": False}, [0, 1], ["# 1 fan", "bob"]),
        ("#a,1\n#b,2\n", {}, [0, 1], ["#a", "#b"]),
        ("//x\n1,2\n//y,z\n3,4\n", {"comments": "//"}, [0, 1], ["1", "3"]),
        ('2020,"x\n\nid,n\n1,2\n', {"skip_rows": 1}, ["id", "n"], ["1"]),
        ("alice,\nbob,3\n", {"skip_rows": 0, "header": False}, [0, 1], ["alice", "bob"]),
        ("price\n1,5\n2,5\n", {"decimal": ","}, ["price"], ["1,5", "2,5"]),
        ("1\n\n\n" * 99 + "x\n", {"decimal": ","}, [0], ["1"] * 99 + ["x"]),
        ('a\tn\n"Bo" Lee\t1\n"Al"\t2\n"open\t3\n', {}, ["a", "n"], ['"Bo" Lee', "Al", '"open']),
        ('a::n\n"Cats" (1998)::1\n', {}, ["a", "n"], ['"Cats" (1998)']),
        ('a,n\n"x,1\n"y",2\n', {"quoting": False}, ["a", "n"], ['"x', '"y"']),
        ('a\tn\n"x\t1\ny"\t2\n', {"quoting": True}, ["a", "n"], ["x\t1\ny"]),
        ('a\tn\n"two\nlines"\t1\n', {}, ["a", "n"], ["two\nlines"]),
        ("Sales,,\n,,\na,b,c\n1,2,3\n", {}, ["a", "b", "c"], ["1"]),
        ("# made by ann, today\nsite,n\nnews,1\n", {}, ["site", "n"], ["news"]),
        ("Sales,\n-----,\na,b\n1,2\n", {}, ["a", "b"], ["1"]),
        ("year,inf,pop\n1,2,3\n4,5,6\n", {}, ["year", "inf", "pop"], ["1", "4"]),
        ("user,item\nann,tea\n", {}, ["user", "item"], ["ann"]),
        ("day,sky\n2024-01-01,a\n2024-01-02,b\n2024-01-03,c\n", {}, ["day", "sky"], [f"2024-01-0{n}" for n in "123"]),
        ("odour,edible\n" + "foul,no\nalmond,yes\n" * 20, {}, ["odour", "edible"], ["foul", "almond"] * 20),
        ("0,1\n0,2\n0,1\n", {}, [0, 1], ["0"] * 3),
        ("0,1\n0,2\n0,1\n", {"header": True}, ["0", "1"], ["0"] * 2),
        ("site,n\nTotal,1\nshop,2\n", {}, ["site", "n"], ["Total", "shop"]),
        ("site,n\nnews,NA\nblog,\nshop,2\n", {}, ["site", "n"], ["news", "blog", "shop"]),
        ('id,text\n1,"Hi\nyes, I did"\n2,x\n', {}, ["id", "text"], ["1", "2"]),
        ('text,n\n"Hi, you\nbye",1\nx,2\n', {}, ["text", "n"], ["Hi, you\nbye", "x"]),
        ('"a;b",1\n"c;d",2\n', {}, [0, 1], ["a;b", "c;d"]),
    ],
)
def test_what_is_stated_or_plain_is_read_without_a_word(write, text, options, names, firsts):
    table = mx.io.load_csv(write(text), **options)
    assert (table.names, table.text(0).tolist()) == (names, firsts)


# A file, the line in doubt, and the first column under each option that the error offers.
DOUBTS = [
    ("ann,tea\nbob,tea\n", 1, {"header=True": ["bob"], "header=False": ["ann", "bob"]}),
    ("ann,NA\nbob,3\n", 1, {"header=True": ["bob"], "header=False": ["ann", "bob"]}),
    ("ann,-\nbob,3\n", 1, {"header=False": ["ann", "bob"]}),
    ("user_a,item_b\nuser_c,item_d\n", 1, {"header=False": ["user_a", "user_c"]}),
    ("shop,2023,y\na,1.5,0\nb,2.5,1\n", 1, {"header=True": ["a", "b"]}),
    ("lost,lost,5\n1,2,3\n4,5,6\n", 1, {"header=False": ["lost", "1", "4"]}),
    ("shop,2023,2024\na,15,0\n", 1, {"header=True": ["a"]}),
    ("0,1\n0.5,2.5\n", 1, {"header=True": ["0.5"], "header=False": ["0", "0.5"]}),
    ("ann,,\nbob,1,2\n", 1, {"skip_rows=1": ["bob"]}),
    ("price\n1,5\n2,5\n", 1, {"skip_rows=1": ["1", "2"]}),
    ("Made,today,\na,b,c\n1,2,3\n", 2, {"skip_rows=1": ["1"]}),
    ("Rows,2\nBy,ann\na,b\n1,2\n3,4\n", 3, {"skip_rows=2": ["1", "3"]}),
    ("site,n\n,kg\nnews,1\nshop,2\n", 2, {"skip_rows=0": ["", "news", "shop"]}),
    ("# 1 fan\t5\nnews\t1\n", 1, {"comments='#'": ["news"], "comments=False": ["# 1 fan", "news"]}),
    ('n,q\n1,"red\n2,hat\n3,27"\n', 2, {"quoting=True": ["1"], "quoting=False": ["1", "2", "3"]}),
    ('n\tq\n1\t"red\n2\that\n3\t27"\n', 2, {"quoting=True": ["1"], "quoting=False": ["1", "2", "3"]}),
    ('n\t"q\n1\t27"\n2\tx\n', 1, {"quoting=True": ["2"], "quoting=False": ["1", "2"]}),
    ("site,n\na,1\nSubtotal,1\nb,2\n", 3, {"totals=False": ["a", "Subtotal", "b"]}),
    ("user,item\n----,----\nann,tea\n", 2, {"comments='---'": ["ann"], "comments=False": ["----", "ann"]}),
    ("| id | n |\n|:--|--:|\n| 1 | 5 |\n", 2, {"comments='|:-'": [""]}),
    ("site,n\na,1\nTotal,1\n,\n", 3, {"totals=True": ["a"], "totals=False": ["a", "Total"]}),
    ("id,site,n\n7,a,1\n,Grand total:,1\n", 3, {"totals=True": ["7"]}),
    (
        "user,item\na,b\nuser,item\nc,d\n",
        3,
        {"repeated_headers=True": ["a", "c"], "repeated_headers=False": ["a", "user", "c"]},
    ),
]


@pytest.mark.parametrize("block_bytes", [1, files.BLOCK_BYTES])
@pytest.mark.parametrize(("text", "line", "cures"), DOUBTS)
def test_a_doubt_names_its_line_and_options_that_settle_it(write, monkeypatch, block_bytes, text, line, cures):
    monkeypatch.setattr(files, "BLOCK_BYTES", block_bytes)
    path = write(text)
    for read in (lambda **options: [mx.io.load_csv(path, **options)], functools.partial(mx.io.read_tables, path)):
        with pytest.raises(mx.MXNetError, match=f"data, line {line}: .* may be") as caught:
            list(read())
        for cure, firsts in cures.items():
            assert cure in str(caught.value)
            name, value = cure.split("=")
            assert [cell for table in read(**{name: ast.literal_eval(value)}) for cell in table[0]] == firsts


def test_a_comment_is_not_passed_over_for_a_header_of_numbers(write):
    with pytest.raises(mx.MXNetError, match=r"line 1: .* comments=False"):
        mx.io.load_csv(write("# of items,n\n1,2\n3,4\n"), header=True)


def test_rows_of_bare_separators_are_rows_on_request(write):
    def firsts(text, **options):
        return [cell for table in tables_of(write(text), options, keep_blank_rows=True) for cell in table[0]]

    assert firsts("a,b\n,\n1,2\n\n,\n3,4\n\n") == ["", "1", "", "3"]
    assert firsts('a\n\n1\n""\n#\n2\n', comments="#") == ["", "1", "", "2"]
    with pytest.raises(mx.MXNetError, match=r"line 3: .* empty_rows=True"):
        firsts("a,b\n1,2\n,\n")
    assert firsts("a,b\n1,2\n,\n", empty_rows=False) == ["1"]
    assert len(mx.io.load_csv(write("a,b\n1,2\n,\n"), empty_rows=True)) == 2


def test_files_of_numbers_must_agree_on_the_order_of_their_columns(write):
    with pytest.raises(mx.MXNetError, match="different orders"):
        list(mx.io.CSVIter([write("a,b\n1,2\n"), write("B,A\n4,3\n", "more")], 2, batch_size=1))


def test_a_name_that_is_asked_for_confirms_the_header(write):
    batch = next(mx.io.HashedCSVIter(write("fan,genre\nann,rock\n"), 99, batch_size=1, categorical="genre"))
    assert batch.data[0].indices.asnumpy().tolist() == mx.io.hash_ids({"genre": ["rock"]}, 99).asnumpy()[0].tolist()


def test_a_stray_quote_far_down_a_tsv_file_loses_no_rows(write, monkeypatch):
    monkeypatch.setattr(files, "BLOCK_BYTES", 64)
    names = [f'"name {row}' if row % 97 == 96 else f"name {row}" for row in range(600)]
    path = write("".join(f"{row}\t{name}\n" for row, name in enumerate(names)))
    assert [name for table in mx.io.read_tables(path) for name in table[1]] == names


def test_unnamed_columns_that_rows_leave_out_take_no_memory(write):
    table = mx.io.load_csv(write("a,b" + "," * 10_000 + "\n" + "1,2\n" * 1999 + "1,2,3\n"))
    assert (len(table), len(table.names), table[2][-2:].tolist(), table[9000][-1]) == (2000, 10_002, ["", "3"], "")
    assert table[0].starts.size == 3 * 2000
    with pytest.raises(mx.MXNetError, match="line 2: the row has 2 fields, but the header has 10002"):
        mx.io.load_csv(write("a,b" + "," * 10_000 + "\n" + "1,2\n" * 2000 + "," * 10_001 + "3\n"))


def test_ids_in_a_file_stay_exact(write):
    ids = [2**24 + 1, 2**53 + 1, 2**63 - 1, -(2**63)]
    path = write("id,written\n" + "".join(f"{one},{one}.0\n" for one in ids))
    table = mx.io.load_csv(path)
    assert table.numbers("id", dtype="int64").tolist() == table.numbers("written", dtype="int64").tolist() == ids
    assert table.numbers("id").tolist() == ids
    for text, numbers in [(f"0.5\n{2**24 + 1}", [0.5, 2**24 + 1]), (f"{2**60 + 1}", [2**60 + 1]), ("1e19", [1e19])]:
        assert mx.io.load_csv(write(text)).numbers(0).tolist() == numbers
        with pytest.raises(mx.MXNetError, match="too large a whole number for float32; pass dtype"):
            list(mx.io.CSVIter(write(text), 1, batch_size=1))
    path = write(f"a,{2**60 + 1}\n")
    with pytest.raises(mx.MXNetError, match=r"line 1: .* label_dtype='int64'"):
        mx.io.HashedCSVIter(path, 9, batch_size=1, categorical=0, label=1)
    rows = mx.io.HashedCSVIter(path, 9, batch_size=1, categorical=0, label=1, label_dtype="int64")
    assert values(rows, "label") == [2**60 + 1]
    for text in ("-1", str(2**64), "1.5"):
        with pytest.raises(mx.MXNetError, match="fits uint64"):
            mx.io.load_csv(write(text)).numbers(0, dtype="uint64")
