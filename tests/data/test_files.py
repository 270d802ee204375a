"""Compression, encodings and folders, which every reader treats alike."""

import bz2
import gzip
import io
import lzma
import tarfile
import zipfile

import pytest

import symrt as mx
from symrt.data import files

pytestmark = pytest.mark.filterwarnings("error")

NUMBERS = b"1\n2\n3\n"  # Both a CSV and a libsvm file.


def zipped(members):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(zipfile.ZipInfo(name), text, zipfile.ZIP_DEFLATED)
    return content.getvalue()


def tarred(members):
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w") as archive:
        for name, text in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text))
    return content.getvalue()


def labels(batches):
    return [batch.label[0].asscalar() for batch in batches]


READERS = [
    lambda path, **options: mx.io.load_csv(path, **options).numbers(0).tolist(),
    lambda path, **options: [number for table in mx.io.read_tables(path, **options) for number in table.numbers(0)],
    lambda path, **options: labels(mx.io.CSVIter(path, 1, path, batch_size=1, **options)),
    lambda path, **options: labels(mx.io.HashedCSVIter(path, 9, batch_size=1, categorical=0, label=0, **options)),
    lambda path, **options: mx.io.load_libsvm(path, **options)[1].asnumpy().tolist(),
    lambda path, **options: labels(mx.io.LibSVMIter(path, 1, batch_size=1, **options)),
]
COMPRESSED = {
    "a.gz": gzip.compress(NUMBERS),
    "two members.GZ": gzip.compress(NUMBERS[:3]) + gzip.compress(NUMBERS[3:]),
    "a.bz2": bz2.compress(NUMBERS),
    "a.xz": lzma.compress(NUMBERS),
    "a.zip": zipped({"in/": "", "in/a": NUMBERS, "__MACOSX/in/._a": "x", "in/.DS_Store": "x"}),
    "a.tar": tarred({"._a": b"x", "a": NUMBERS}),
    "a.tar.gz": gzip.compress(tarred({"a": NUMBERS})),
}


@pytest.mark.parametrize("name", COMPRESSED)
def test_a_files_name_says_how_it_is_compressed(write, name):
    for read in READERS:
        assert read(write(COMPRESSED[name], name)) == [1, 2, 3]
        with pytest.raises(mx.MXNetError, match=r"end a compressed file's name in \.gz"):
            read(write(COMPRESSED[name]))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [(name, COMPRESSED[name][:-9], "") for name in ("a.gz", "a.bz2", "a.xz")]
    + [
        ("a.gz", NUMBERS, "Not a gzipped file"),
        ("a.zip", b"PK\x03\x04", "not a zip file"),
        ("a.zip", zipped({"a": "1", "b": "1"}), "archive holds 'a' and 'b'"),
        ("a.tar", tarred({"a": b"1", "b": b"1"}), "archive holds 'a' and 'b'"),
        ("a.tar", tarred({"a": b"1\n" * 999})[:1000], ""),
        ("a.tar.gz", COMPRESSED["a.tar.gz"][:-8] + bytes(8), "CRC"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unreadable_files(write, name, content, cause):
    with pytest.raises(mx.MXNetError, match=f"cannot read .*{name}: .*{cause}"):
        mx.io.load_libsvm(write(content, name))


@pytest.mark.parametrize("block_bytes", [1, files.BLOCK_BYTES])
@pytest.mark.parametrize(
    ("encoding", "word", "line"),
    [("cp1251", "Москва", 3), ("shift_jis", "東京ソ", 3), ("cp1252", "café", 3), ("utf-16", "東京", 1)],
)
def test_an_encoding_is_given_and_never_guessed(write, monkeypatch, block_bytes, encoding, word, line):
    monkeypatch.setattr(files, "BLOCK_BYTES", block_bytes)
    path = write(f"n,city\r\n1,Rome\r\n2,{word}".encode(encoding))
    assert mx.io.load_csv(path, encoding=encoding).text("city").tolist() == ["Rome", word]
    with pytest.raises(mx.MXNetError, match=f"line {line}: this is not utf-8 text.* encoding="):
        mx.io.load_csv(path)


def test_every_reader_takes_an_encoding(write):
    path = write(NUMBERS.decode().encode("utf-16"))
    for read in READERS:
        assert read(path, encoding="UTF16") == [1, 2, 3]
        for wrong in ("klingon", "hex", None):
            with pytest.raises(mx.MXNetError, match="encoding must name a text encoding"):
                read(path, encoding=wrong)
    parts = [mx.io.load_libsvm(path, encoding="utf-16", num_parts=2, part_index=part)[1] for part in range(2)]
    assert [label for part in parts for label in part.asnumpy()] == [1, 2, 3]


@pytest.mark.parametrize(
    ("inner", "cause"), [("more", "a folder inside"), ("day=2", "a folder inside"), ("_delta_log", "Delta table")]
)
def test_an_inner_folder_is_neither_left_out_nor_added(write, tmp_path, inner, cause):
    (tmp_path / inner).mkdir()
    paths = [write("1\n"), write("2\n3\n", f"{inner}/data").parent]
    for read in READERS[1:]:
        with pytest.raises(mx.MXNetError, match=cause):
            read(tmp_path)
        assert read(paths) == [1, 2, 3]
