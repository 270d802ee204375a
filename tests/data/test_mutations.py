"""Damaged files give the right answer or an MXNetError, and nothing else."""

import bz2
import gzip
import io
import lzma
import random
import re
import zipfile
from collections import Counter

import numpy as np
import pytest

import symrt as mx

LIBSVM = b"# top\n+1 qid:3 1:0.5 7:2e-1\r\n-1\t4:4 2:1 4:.5 # note\n\n0\n2 0:-1 11:0.25 12:100"
CSV = b'id,"a name",score\r\n1,"x, ""y""",0.5\n\n2,z,-1e2\n3,"two\nlines",7\n'
NUMBERS = b"a;b\n1,5;2\n3;4e1\n\n5;6\n"
PIECES = [bytes([byte]) for byte in b' \t\n\r:#,;.+-e019"|\0\xff'] + [
    b"qid:",
    b"9" * 30,
    b"e999",
    b"nan",
    b"\xef\xbb\xbf",
]

NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
LINE = re.compile(rf"({NUMBER})(?::({NUMBER}))?(?:[ \t]+qid:0*\d{{1,18}})?((?:[ \t]+\d+(?::{NUMBER})?)*)".encode())


def mutants(sample, count):
    rng = random.Random(0)
    for _ in range(count):
        text = bytearray(sample)
        for _ in range(rng.randint(1, 3)):
            at = rng.randint(0, len(text))
            piece = rng.choice([b"", rng.choice(PIECES), rng.choice(PIECES), rng.randbytes(1), text[at : at + 9] * 2])
            text[at : at + rng.choice([0, 0, 1, 1, 5, 1000])] = piece
        yield bytes(text)


def plain_reading(text, width):
    """The format by a regular expression: a label and a dense row for each line, or None if any line is wrong."""
    rows = []
    if b"\0" in text or text.decode(errors="ignore").encode() != text:
        return None
    for line in text.removeprefix(b"\xef\xbb\xbf").splitlines():
        if not (line := line.partition(b"#")[0].strip(b" \t")) or line.startswith(b"%"):
            continue
        if not (match := LINE.fullmatch(line)) or not np.isfinite(float(match[2] or 1)):
            return None
        rows.append([float(match[1])] + [0.0] * width)
        for index, _, value in (pair.partition(b":") for pair in match[3].split()):
            if int(index) >= width:
                return None
            rows[-1][1 + int(index)] += float(value or 1)
    return np.reshape(rows, (-1, width + 1)) if np.isfinite(rows).all() else None


def test_libsvm_accepts_exactly_the_format(tmp_path):
    path, accepted = tmp_path / "mutant", 0
    for text in mutants(LIBSVM, 3000):
        if re.search(rb"\s\d+:\d+:|(^|[\r\n])\S*\d{16}", text):  # libffm, or a label that float64 would round
            continue
        path.write_bytes(text)
        if (expected := plain_reading(text, 200)) is None:
            with pytest.raises(mx.MXNetError, match=r"mutant, line \d+: |cannot read"):
                mx.io.load_libsvm(path, 200, dtype="float64", weights=False)
        else:
            features, labels = mx.io.load_libsvm(path, 200, dtype="float64", weights=False)
            np.testing.assert_allclose(np.c_[labels.asnumpy(), features.asnumpy()], expected, 1e-14, err_msg=str(text))
            accepted += 1
    assert 500 < accepted < 2500


def zipped(text):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo("a"), text, zipfile.ZIP_DEFLATED)
    return content.getvalue()


READERS = {
    "multilabel": (b"0,2 1:1\n3:1\n" + LIBSVM.replace(b"-1", b"1"), lambda p: mx.io.load_libsvm(p, multilabel=True)),
    "parts": (LIBSVM, lambda p: list(mx.io.LibSVMIter(p, 20, batch_size=3, num_parts=2, part_index=1))),
    "gz": (gzip.compress(LIBSVM, mtime=0), mx.io.load_libsvm),
    "bz2": (bz2.compress(LIBSVM), mx.io.load_libsvm),
    "xz": (lzma.compress(LIBSVM, preset=0), mx.io.load_libsvm),
    "zip": (zipped(LIBSVM), mx.io.load_libsvm),
    "libffm": (b"1:2 0:3:1 1:2:.5\n0 1:4:1 1:4:1\n", lambda p: mx.io.load_libsvm(p, weights=True, fields=True)),
    "TSV": (b'a\tb\n1\t"x\n2\t"y" z\n3\t27"\n', lambda p: [t.text(0) for t in mx.io.read_tables(p)]),
    "utf-16": (LIBSVM.decode().encode("utf-16"), lambda p: mx.io.load_libsvm(p, encoding="utf-16")),
    "load_csv": (CSV, lambda p: mx.io.load_csv(p).numbers("score")),
    "CSVIter": (NUMBERS, lambda p: list(mx.io.CSVIter(p, 2, batch_size=2))),
    "CSVIter of integers": (b"1,2\n3,4\n", lambda p: list(mx.io.CSVIter(p, 2, batch_size=2, dtype="int32"))),
    "HashedCSVIter": (
        CSV,
        lambda p: list(mx.io.HashedCSVIter(p, 9, batch_size=2, categorical=1, numeric=2, missing=0, label=0)),
    ),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("reader", READERS)
def test_only_mxnet_errors_escape(tmp_path, reader):
    sample, read = READERS[reader]
    path, outcomes = tmp_path / f"mutant.{reader}", Counter()
    for text in [sample, *mutants(sample, 400)]:
        path.write_bytes(text)
        try:
            read(path)
            outcomes["read"] += 1
        except mx.MXNetError as error:
            assert "mutant" in str(error) and text != sample
            outcomes["refused"] += 1
    assert outcomes["read"] and outcomes["refused"]
