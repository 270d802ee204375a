import gzip
from decimal import Decimal

import numpy as np
import pytest
import scipy.sparse

import symrt as mx
from symrt.data import files

pytestmark = pytest.mark.filterwarnings("error")

CLEAN = "1 0:0.5 3:2\n-1 1:4\n0\n2 0:-1 1:0.25 2:100\n"
FEATURES = [[0.5, 0, 0, 2], [0, 4, 0, 0], [0, 0, 0, 0], [-1, 0.25, 100, 0]]
LABELS = [1, -1, 0, 2]
SPELLINGS = {
    "clean": CLEAN.encode(),
    "percent comments": ("%% top\n" + CLEAN.replace("\n", "\n% 1 1:1\n")).encode(),
    "libffm": b"1 0:0:0.5 1:3:2\n-1 0:1:4\n0\n2 2:2:100 0:0:-1 1:1:0.25\n",
    "bom": CLEAN.encode("utf-8-sig"),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "cr": CLEAN.replace("\n", "\r").encode(),
    "no last line feed": CLEAN.rstrip().encode(),
    "blanks": CLEAN.replace(" ", " \t").replace("\n", " \t\n  ").encode(),
    "blank lines": CLEAN.replace("\n", "\n\n \n").encode(),
    "comments": ("# 5 1:1 é\n" + CLEAN.replace("\n", "#9:9\n # x\n")).encode(),
    "qid": b"1 qid:7 0:0.5 3:2\n-1 qid:7 1:4\n0 qid:8\n2 0:-1 1:0.25 2:100\n",
    "signs and exponents": b"+1 0:5E-01 3:+2.\n-1.0 01:.4e1\n0e0\n2 0:-1 1:25e-2 2:1e+2\n",
    "unsorted and repeated": b"1 3:2 0:0.5\n-1 1:1 1:3\n0\n2 2:60 1:0.25 2:40 0:-1\n",
}


def numbered_rows(count):
    return "".join(f"{row} {row % 7}:{row + 1}{' 8:1' * (row % 3)}\n" for row in range(count))


def labels_of(iterator):
    return [label for batch in iterator for label in batch.label[0].asnumpy()[: iterator.batch_size - batch.pad]]


@pytest.mark.parametrize("block_bytes", [1, 5, files.BLOCK_BYTES])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_reads_the_same(write, monkeypatch, spelling, block_bytes):
    monkeypatch.setattr(files, "BLOCK_BYTES", block_bytes)
    path = write(SPELLINGS[spelling])
    batch = next(mx.io.LibSVMIter(path, (4,), batch_size=4))
    for features, labels in (mx.io.load_libsvm(path), (batch.data[0], batch.label[0])):
        assert (features.stype, features.dtype) == ("csr", np.float32)
        assert features.indices.asnumpy().tolist() == [0, 3, 1, 0, 1, 2]
        assert features.asnumpy().tolist() == FEATURES
        assert labels.asnumpy().tolist() == LABELS


def test_numbers_are_rounded_as_python_rounds_them(write):
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=4000) * 10.0 ** rng.integers(-300, 300, 4000)
    texts = [form % number for number in numbers for form in ("%.17g", "%.18e", "%.3e")]
    texts += [f"{number:.{places}f}" for number in rng.normal(size=300) for places in (0, 6, 15, 16, 17)]
    texts += [str(Decimal(2**52 + k) + Decimal("0.5")) for k in range(8)] + [str(2**53 + k) for k in range(8)]
    texts += ["0e999", "1e-999", "0." + "0" * 400 + "1e401", "1" + "0" * 400 + "e-400", "1.7976931348623157e308"]
    features, _ = mx.io.load_libsvm(write("".join(f"0 0:{text}\n" for text in texts)), dtype="float64")
    assert features.data.asnumpy().tolist() == [float(text) for text in texts]


def test_width_and_base(write):
    path = write("1 1:2 3:5\n")
    assert mx.io.load_libsvm(path)[0].asnumpy().tolist() == [[0, 2, 0, 5]]
    assert mx.io.load_libsvm(path, one_based=True)[0].asnumpy().tolist() == [[2, 0, 5]]
    assert mx.io.load_libsvm(path, 6)[0].shape == (1, 6)
    assert next(mx.io.LibSVMIter(path, 3, batch_size=1, one_based=True)).data[0].asnumpy().tolist() == [[2, 0, 5]]


def test_indices_beyond_32_bits_stay_exact(write, monkeypatch):
    monkeypatch.setattr(files, "BLOCK_BYTES", 8)
    features, _ = mx.io.load_libsvm(write(f"0 3:1\n1 {2**40 + 1}:1 {2**24 + 1}:2\n"))
    assert features.shape == (2, 2**40 + 2)
    assert features.indices.asnumpy().tolist() == [3, 2**24 + 1, 2**40 + 1]


def test_several_labels_and_query_ids(write):
    path = write("2,0 qid:5 1:1\n1:2\n1,1 qid:123456789012 0:3\n")
    features, labels, queries = mx.io.load_libsvm(path, multilabel=True, query_id=True)
    assert features.asnumpy().tolist() == [[0, 1], [0, 2], [3, 0]]
    assert labels.asnumpy().tolist() == [[1, 0, 1], [0, 0, 0], [0, 1, 0]]
    assert queries.asnumpy().tolist() == [5, -1, 123456789012]
    batch = next(mx.io.LibSVMIter(path, 2, label_shape=4, batch_size=1, multilabel=True))
    assert batch.label[0].asnumpy().tolist() == [[1, 0, 1, 0]]
    with pytest.raises(mx.MXNetError, match=r"line 1: .* from 0 to 1"):
        mx.io.load_libsvm(path, multilabel=True, num_classes=2)


def test_weights_and_bare_indices(write):
    path = write("1:2.5 0 3\n0 qid:4 1:2 2\n")
    features, labels, weights = (array.asnumpy().tolist() for array in mx.io.load_libsvm(path, weights=True))
    assert (features, labels, weights) == ([[1, 0, 0, 1], [0, 2, 1, 0]], [1, 0], [2.5, 1])
    rows = mx.io.LibSVMIter(path, 4, batch_size=2, weights=True)
    assert [desc.name for desc in rows.provide_label] == ["softmax_label", "sample_weight"]
    assert [array.asnumpy().tolist() for array in next(rows).label] == [labels, weights]
    assert len(mx.io.load_libsvm(path, weights=False)) == 2
    with pytest.raises(mx.MXNetError, match=r"line 1: .* or has no label; pass weights=True"):
        mx.io.load_libsvm(path)


def test_libffm_fields_follow_their_entries(write):
    features, _, fields = mx.io.load_libsvm(write("1 5:9:1 6:2:3 5:9:1\n0 7:4:1\n"), fields=True)
    assert [array.asnumpy().tolist() for array in (features.indices, features.data, fields)] == [
        [2, 9, 4],
        [3, 2, 1],
        [6, 5, 7],
    ]
    for text, cause in [("1 0:3:1 1:3:1", "the index 3 is in two fields"), ("1 3:1", "some entries are field:index")]:
        with pytest.raises(mx.MXNetError, match=f"line 2: {cause}"):
            mx.io.load_libsvm(write(f"1 0:1:1\n{text}\n"))


def test_a_first_line_of_sizes(write):
    path = write("3 9 5\n0,2 1:1\n 0:2\n3 2:1\n")
    features, labels = mx.io.load_libsvm(path, multilabel=True)
    assert features.shape == (3, 9) and labels.asnumpy().tolist() == [[1, 0, 1, 0, 0], [0] * 5, [0, 0, 0, 1, 0]]
    shapes = [mx.io.load_libsvm(path, multilabel=True, num_parts=2, part_index=part)[0].shape for part in range(2)]
    assert shapes == [(1, 9), (2, 9)]
    assert mx.io.load_libsvm(path, multilabel=True, header=False)[0].shape == (4, 10)
    assert mx.io.load_libsvm(write("1 2 3\n0 1\n"), multilabel=True)[0].shape == (2, 4)
    with pytest.raises(mx.MXNetError, match="line 1: the header promises 3 rows, but 1 follow"):
        mx.io.load_libsvm(write("3 9 5\n0 1:1\n"), multilabel=True)
    with pytest.raises(mx.MXNetError, match=r"line 1: .* header=True"):
        mx.io.load_libsvm(write("1 9 5\n0 1:1\n"))
    assert mx.io.load_libsvm(write("1 9 5\n0 1:1\n"), header=False)[0].shape == (2, 10)
    assert mx.io.load_libsvm(write("1 9 5\n0 1:1\n"), header=True)[0].shape == (1, 9)


@pytest.mark.parametrize(("label", "dtype"), [(2**24 + 1, None), (2**60 + 1, None), (2**53 + 1, "float64")])
def test_a_whole_label_is_rounded_only_on_request(write, label, dtype):
    path = write(f"1e20\n{2**60} 1:1\n-{label} 1:1\n")
    with pytest.raises(mx.MXNetError, match=f"line 3: .* would round the label -{label}"):
        mx.io.load_libsvm(path, dtype=dtype)
    assert mx.io.load_libsvm(path, dtype="float32")[1].asnumpy()[2] == np.float32(-label)


def test_a_file_without_rows(write):
    features, labels = mx.io.load_libsvm(write("# nothing\n"), 3)
    assert (features.shape, labels.shape) == ((0, 3), (0,))
    with pytest.raises(mx.MXNetError, match="data holds no rows"):
        mx.io.LibSVMIter(write(""), 3, batch_size=2)


@pytest.mark.parametrize("block_bytes", [16, files.BLOCK_BYTES])
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("yes 1:2", "the label 'yes' is not a number"),
        ("1:x 3:4", "neither a label nor label:weight"),
        ("1,2 3:4", "multilabel=True"),
        ("1 qid:x 1:2", "query id"),
        ("1 3x", "expected index:value"),
        ("1 1:1.5:1", "expected index:value"),
        ("1 0:77:1", "the index 77 does not fit"),
        ("1 -3:1", "expected index:value"),
        ("1 1.5:1", "expected index:value"),
        ("1 3:", "the value in '3:'"),
        ("1 3:1e", "the value in '3:1e'"),
        ("1 3:1,5", "the value in '3:1,5'"),
        ("1 3:nan", "not a finite number"),
        ("1 3:1\0", "NUL byte"),
        ("1 3:1e39", "too large for float32"),
        ("1 3:3e38 3:3e38", "too large for float32"),
        ("1e999 3:1", "too large for float32"),
        ("1 9:1", "the index 9 does not fit the 9 columns .*one_based=True"),
        (f"1 {2**64 + 1}:1", "beyond the limit"),
        (f"1 {'9' * 5000}:1", "beyond the limit"),
    ],
)
def test_an_error_names_the_file_the_line_and_the_cause(write, monkeypatch, block_bytes, line, cause):
    monkeypatch.setattr(files, "BLOCK_BYTES", block_bytes)
    path = write(f"# top\n\n{numbered_rows(20)}{line}\n1 1:1\n")
    readers = [
        lambda: mx.io.load_libsvm(path, 9),
        lambda: list(mx.io.LibSVMIter(path, 9, batch_size=2)),
        lambda: [mx.io.load_libsvm(path, 9, num_parts=3, part_index=part) for part in range(3)],
    ]
    for read in readers:
        with pytest.raises(mx.MXNetError, match=f"data, line 23: .*{cause}"):
            read()


def test_a_failed_epoch_does_not_pass_for_a_finished_one(write, monkeypatch):
    monkeypatch.setattr(files, "BLOCK_BYTES", 6)
    rows = mx.io.LibSVMIter(write("7 0:1\nbad\n"), 1, batch_size=1)
    for _ in range(2):
        assert next(rows).label[0].asscalar() == 7
        for _ in range(2):
            with pytest.raises(mx.MXNetError, match="line 2"):
                next(rows)
        rows.reset()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"data_libsvm": "absent"}, "cannot read absent"),
        ({"data_libsvm": "nul\0"}, "cannot read"),
        ({"data_libsvm": 3}, "path"),
        ({"batch_size": 0}, "batch_size"),
        ({"data_shape": (2, 2)}, "one dimension"),
        ({"data_shape": 2**60}, "limit"),
        ({"label_shape": (2,)}, "label_libsvm"),
        ({"num_parts": 2, "part_index": 2}, "part_index"),
        ({"shuffle": True}, "no parameter 'shuffle'"),
    ],
)
def test_bad_arguments(write, options, cause):
    with pytest.raises(mx.MXNetError, match=cause):
        mx.io.LibSVMIter(**{"data_libsvm": write(CLEAN), "data_shape": 4, "batch_size": 2} | options)


def test_an_endless_line_is_refused_at_the_limit(write):
    megabyte = gzip.compress(b"1" * 2**20)
    path = write(gzip.compress(b"1 1:1\n") + megabyte * 2000, "data.gz")
    with pytest.raises(mx.MXNetError, match="line 2: the line is longer than the limit of 134,217,728 bytes"):
        mx.io.load_libsvm(path)


@pytest.mark.parametrize("batch_size", [1, 3, 5, 12])
def test_the_last_batch_is_filled_from_the_start_and_reset_returns_there(write, monkeypatch, batch_size):
    monkeypatch.setattr(files, "BLOCK_BYTES", 16)
    rows = mx.io.LibSVMIter(write(numbered_rows(5)), 9, batch_size=batch_size)
    expected = np.arange(5 + -5 % batch_size) % 5
    for read_first in (0, 1, 0):
        for _ in range(read_first):
            next(rows)
        rows.reset()
        batches = list(rows)
        assert [batch.pad for batch in batches] == [0] * (len(batches) - 1) + [-5 % batch_size]
        assert np.array_equal(np.concatenate([batch.label[0].asnumpy() for batch in batches]), expected)
        features = np.concatenate([batch.data[0].asnumpy() for batch in batches])
        assert np.array_equal(features[np.arange(len(expected)), expected], expected + 1)
        rows.reset()


@pytest.mark.parametrize("num_parts", [2, 3, 70])
@pytest.mark.parametrize("kind", ["plain", "crlf", "gz", "folder", "list", "label file"])
def test_parts_together_hold_each_row_once(write, tmp_path, monkeypatch, kind, num_parts):
    monkeypatch.setattr(files, "BLOCK_BYTES", 128)
    text, options = numbered_rows(50), {}
    path = write(
        {"gz": gzip.compress(text.encode()), "crlf": text.replace("\n", "\r\n")}.get(kind, text), f"data.{kind}"
    )
    if kind in ("folder", "list"):
        cut = text.index("\n20 ")
        paths = [write(text[:cut], path.name), write(text[cut:], "more"), write("x", "_SUCCESS")]
        path = tmp_path if kind == "folder" else paths[:2]
    if kind == "label file":
        options = {"label_libsvm": write("".join(f"0 0:{row}\n" for row in range(50)), "labels")}
    parts = [
        labels_of(mx.io.LibSVMIter(path, 9, batch_size=4, num_parts=num_parts, part_index=part, **options))
        for part in range(num_parts)
    ]
    assert sorted(np.ravel([label for part in parts for label in part])) == list(range(50))
    assert max(map(len, parts)) <= 50 / num_parts + 6


def test_a_label_file_must_have_as_many_rows(write):
    for data, labels in [(3, 2), (2, 3), (256, 257), (257, 256)]:
        with pytest.raises(mx.MXNetError, match="different numbers of rows"):
            list(mx.io.LibSVMIter(write("0\n" * data), 1, write("0\n" * labels, "labels"), batch_size=2))


def test_random_files_agree_with_what_was_written(write):
    rng = np.random.default_rng(1)
    matrix = scipy.sparse.random_array((3000, 5000), density=0.01, random_state=rng, format="csr")
    rows = zip(np.split(matrix.indices, matrix.indptr[1:-1]), np.split(matrix.data, matrix.indptr[1:-1]))
    text = "".join("1 " + " ".join(f"{i}:{v}" for i, v in zip(*row)) + "\n" for row in rows)
    assert len(text) > 2 * files.BLOCK_BYTES
    assert (mx.io.load_libsvm(write(text), 5000, dtype="float64")[0].asscipy() != matrix).nnz == 0


@pytest.mark.parametrize(
    ("name", "options", "shape", "total"),
    [
        ("formats/svmlight_classification.txt", {}, (6, 21), 1.234567893e10),
        ("formats/svmlight_multilabel.txt", {"multilabel": True}, (4, 20), 53.3),
        ("formats/svmlight_invalid_order.txt", {}, (1, 15), None),
        ("formats/tfranking_train.txt", {}, (119, 136), None),
        ("formats/xgboost_rank.test.txt", {}, (66, 3), 55211.67735),
        ("a9a.train.xz", {}, (32561, 123), 451592),
    ],
)
def test_public_samples(shared, name, options, shape, total):
    path = shared / "data" / name
    features, _ = mx.io.load_libsvm(path, one_based=True, dtype="float64", **options)
    if total is None:
        pairs = [field.split(":") for field in path.read_text().split() if ":" in field]
        total = sum(float(value) for index, value in pairs if index != "qid")
    assert features.shape == shape
    assert features.data.asnumpy().sum() == pytest.approx(total, rel=1e-9)
