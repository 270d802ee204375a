"""Text files as blocks of whole lines, whatever their compression, archive, byte-order mark and line endings."""

from __future__ import annotations

import bz2
import codecs
import contextlib
import gzip
import io
import lzma
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from symrt.data.batch import warn, whole_number
from symrt.storage.atomic import file_errors
from symrt.storage.errors import MXNetError, MXNetTypeError, MXNetValueError

Path = str | os.PathLike[str]
Paths = Path | Sequence[Path]

BLOCK_BYTES = 1 << 20  # A block and what is parsed from it stay in the processor's cache.
MAX_LINE_BYTES = 1 << 27

# Formats are told by their first bytes, because files get renamed.
_COMPRESSED: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
}
_ZIP, _PARQUET = b"PK\x03\x04", b"PAR1\x15"
_TAR = rb"(?s).{257}ustar(\x0000|  \x00)"
_NOT_TEXT = {
    b"\x28\xb5\x2f\xfd": "it is compressed with zstd; use plain text, gz, bz2 or xz",
    _PARQUET: "it is a Parquet file; read_tables and the CSV iterators read one, if it is neither compressed nor piped",
}
_MOST_WRAPPINGS = 4  # Such as a gz file in a tar.gz. An archive can be made to hold itself.
_WIDE_MARKS = {  # UTF-32 first: its little-endian mark starts like UTF-16's.
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


class Part(NamedTuple):
    """One of `total` shares of the input, which together hold each line once."""

    number: int = 0
    total: int = 1

    @staticmethod
    def checked(part_index: Any, num_parts: Any) -> Part:
        part = Part(whole_number("part_index", part_index, least=0), whole_number("num_parts", num_parts))
        if part.number >= part.total:
            raise MXNetValueError(f"part_index must be less than num_parts ({part.total}), not {part.number}")
        return part

    def span(self, size: int) -> tuple[int, int]:
        step = -(-size // self.total)
        return min(step * self.number, size), min(step * (self.number + 1), size)


WHOLE = Part()


class Block(NamedTuple):
    """Whole lines, each ending in a line feed."""

    text: bytearray  # The CSV splitter writes in it.
    path: str
    lines: int
    lines_before: int
    bytes_skipped: int  # Other parts' bytes, whose lines are counted only if an error needs the number.

    def after(self, lines: int) -> Block:
        """The block without its first lines."""
        lines, at = min(lines, self.lines), 0
        for _ in range(lines):
            at = self.text.index(b"\n", at) + 1
        return self._replace(text=self.text[at:], lines=self.lines - lines, lines_before=self.lines_before + lines)

    def error(self, line: int, cause: str) -> MXNetError:
        """An error about the block's line number `line`, counted from 0."""
        skipped = 0
        if self.bytes_skipped:
            with open(self.path, "rb") as file:
                skipped = sum(_count_lines(piece) for piece in _line_feeds(_pieces(file, self.bytes_skipped)))
        return line_error(self.path, skipped + self.lines_before + line + 1, cause)


def joined(blocks: Sequence[Block]) -> Block:
    """Neighbouring blocks as one."""
    text, lines = bytearray().join(block.text for block in blocks), sum(block.lines for block in blocks)
    return blocks[0]._replace(text=text, lines=lines)


def line_error(path: str, line: int, cause: str) -> MXNetError:
    return MXNetValueError(f"{path}, line {line}: {cause}")


def quoted(text: str) -> str:
    """A piece of the user's file, short and safe enough for a message."""
    return repr(text[:40]) + ("..." if len(text) > 40 else "")


def file_names(path: Paths) -> list[str]:
    """The files given. A folder stands for its files in order of name, less hidden ones and markers like _SUCCESS."""
    if isinstance(path, (list, tuple)) and path:
        return [name for each in path for name in file_names(each)]
    if not isinstance(path, (str, os.PathLike)):
        raise MXNetTypeError(f"expected the path of a file, not {type(path).__name__}")
    name = os.fspath(path)
    if not os.path.isdir(name):
        return [name]
    with reading(name):
        entries = sorted(os.path.join(name, entry) for entry in os.listdir(name) if not _is_hidden(entry))
    names, folders = list(filter(os.path.isfile, entries)), list(filter(os.path.isdir, entries))
    if not names:
        hint = "; to read the folders in it, give a list of them" if folders else ""
        raise MXNetError(f"{name}: the folder holds no files{hint}")
    if folders:
        warn(f"{folders[0]} is a folder inside {name}, and is not read; give a list of the files or folders to read")
    return names


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "_"))


def is_parquet(path: str) -> bool:
    if not os.path.isfile(path):  # Looking into a pipe would use up its first bytes.
        return False
    with reading(path), open(path, "rb") as file:
        return file.read(len(_PARQUET)) == _PARQUET


def read_blocks(path: str, part: Part = WHOLE) -> Iterator[Block]:
    """Stream one part of a file. A plain file is divided by bytes; one that cannot seek, within each block."""
    with reading(path), open(path, "rb") as file, contextlib.ExitStack() as wrappings:
        stream = _unwrapped(file, path, wrappings)
        encoding = next((name for mark, name in _WIDE_MARKS.items() if stream.peek(4).startswith(mark)), None)
        if part.total > 1 and stream is file and file.seekable() and encoding is None:
            begin, end = (_next_line(file, at) for at in part.span(os.fstat(file.fileno()).st_size))
            file.seek(begin)
            yield from _blocks(_pieces(file, end - begin), path, begin)
            return
        pieces = _pieces(stream)
        if encoding is not None:
            pieces = (text.encode() for text in codecs.iterdecode(pieces, encoding))
        for block in _blocks(pieces, path, 0):
            yield _share(block, part)


@contextlib.contextmanager
def reading(path: str) -> Iterator[None]:
    try:
        with file_errors("read", path):
            yield
    except (EOFError, UnicodeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError) as error:
        raise MXNetError(f"cannot read {path}: {error}") from error


def _unwrapped(stream: Any, path: str, wrappings: contextlib.ExitStack) -> Any:
    """The text inside any compression and archives."""
    for _ in range(_MOST_WRAPPINGS + 1):
        start = stream.peek(512)
        if cause := next((cause for magic, cause in _NOT_TEXT.items() if start.startswith(magic)), None):
            raise MXNetError(f"cannot read {path}: {cause}")
        if opener := next((opener for magic, opener in _COMPRESSED.items() if re.match(magic, start)), None):
            stream = wrappings.enter_context(io.BufferedReader(opener(stream)))
        elif start.startswith(_ZIP):
            stream = wrappings.enter_context(_zip_member(stream, path))
        elif re.match(_TAR, start):
            stream = wrappings.enter_context(_tar_member(stream, path))
        else:
            return stream
    raise MXNetError(f"cannot read {path}: it is compressed or archived more than {_MOST_WRAPPINGS} times over")


def _is_content(member: str) -> bool:
    """Whether a file in an archive is more than what an operating system or a job leaves beside the data."""
    return not (member.startswith("__MACOSX/") or re.search(r"(^|/)(\.[^/]*|_SUCCESS)$", member))


def _not_one_file(path: str, kind: str, names: list[str]) -> MXNetError:
    held = "holds " + " and ".join(map(quoted, names[:2])) if names else "holds no file"
    return MXNetError(f"cannot read {path}: the {kind} archive {held}, and only an archive of one file is read")


def _zip_member(stream: Any, path: str) -> Any:
    try:
        archive = zipfile.ZipFile(stream)
        names = [entry.filename for entry in archive.infolist() if not entry.filename.endswith("/")]
        if "[Content_Types].xml" in names:
            raise MXNetError(f"cannot read {path}: it is an Excel workbook or another Office file; save it as CSV")
        if len(names := list(filter(_is_content, names))) != 1:
            raise _not_one_file(path, "zip", names)
        return io.BufferedReader(archive.open(names[0]))
    except MXNetError:
        raise
    except (zipfile.BadZipFile, RuntimeError, ValueError) as error:  # Also a password, or an unknown compression.
        raise MXNetError(f"cannot read the zip archive {path}: {error}") from None


@contextlib.contextmanager
def _tar_member(stream: Any, path: str) -> Iterator[Any]:
    """A tar archive has no table of contents, so a second file is found only when the first has been read."""
    with tarfile.open(fileobj=stream, mode="r|", bufsize=1 << 16) as archive:
        members = (member for member in archive if member.isfile() and _is_content(member.name))
        if (first := next(members, None)) is None:
            raise _not_one_file(path, "tar", [])
        yield archive.extractfile(first)
        if second := next(members, None):
            raise _not_one_file(path, "tar", [first.name, second.name])
    for _ in _pieces(stream):  # A compressed stream is checked at its end.
        pass


def _next_line(file: io.BufferedReader, position: int) -> int:
    """Where the first line after `position` starts. Neighbouring parts agree on it, so no line is lost."""
    file.seek(position)
    while position and (piece := file.readline(BLOCK_BYTES)) and not piece.endswith(b"\n"):
        pass
    return file.tell()


def _pieces(stream: Any, size: float = float("inf")) -> Iterator[bytes]:
    while piece := stream.read(min(BLOCK_BYTES, size)):
        size -= len(piece)
        yield piece


def _line_feeds(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """Turn CRLF and CR into LF."""
    after_return = False
    for piece in pieces:
        if after_return:
            piece = piece.removeprefix(b"\n")
        after_return = piece.endswith(b"\r")
        yield piece.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in piece else piece


def _count_lines(text: bytes | bytearray) -> int:
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))  # Ten times as fast as bytes.count.


def _blocks(pieces: Iterator[bytes], path: str, bytes_skipped: int) -> Iterator[Block]:
    def block(*parts: bytes | memoryview) -> Block:
        text = bytearray().join(parts)
        if not lines_before and not bytes_skipped:
            text = text.removeprefix(codecs.BOM_UTF8)
        return Block(text, path, _count_lines(text), lines_before, bytes_skipped)

    lines_before = 0
    unfinished: list[bytes] = []
    for piece in _line_feeds(pieces):
        end = piece.rfind(b"\n") + 1
        if sum(map(len, unfinished)) + (piece.find(b"\n") if end else len(piece)) > MAX_LINE_BYTES:
            raise block().error(0, f"the line is longer than the limit of {MAX_LINE_BYTES:,} bytes")
        if end:
            whole = block(*unfinished, memoryview(piece)[:end])
            lines_before += whole.lines
            unfinished.clear()
            yield whole
        unfinished.append(piece[end:])
    if any(unfinished):
        yield block(*unfinished, b"\n")


def _share(block: Block, part: Part) -> Block:
    if part.total == 1:
        return block
    text = block.text
    begin, end = (at and text.find(b"\n", min(at, len(text) - 1)) + 1 for at in part.span(len(text)))
    before, share = _count_lines(text[:begin]), text[begin:end]
    return block._replace(text=share, lines=_count_lines(share), lines_before=block.lines_before + before)
