"""Text files as blocks of whole lines of UTF-8, whatever their compression, encoding and line ends."""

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

from symrt.data.batch import whole_number
from symrt.storage.atomic import file_errors
from symrt.storage.errors import MXNetError, MXNetValueError

BLOCK_BYTES = 1 << 20  # A block and what is parsed from it stay in the processor's cache.
MAX_LINE_BYTES = 1 << 27

# Bytes that cannot be decoded become a byte that no text holds, so that an error can name their line.
_NOT_TEXT = "\0"
codecs.register_error("symrt.mark", lambda error: (_NOT_TEXT, error.end))


class InputShare(NamedTuple):
    """One of `total` shares of the input, which together hold each line once."""

    number: int = 0
    total: int = 1

    @staticmethod
    def checked(part_index: Any, num_parts: Any) -> InputShare:
        part = InputShare(whole_number("part_index", part_index, least=0), whole_number("num_parts", num_parts))
        if part.number >= part.total:
            raise MXNetValueError(f"part_index must be less than num_parts ({part.total}), not {part.number}")
        return part

    def span(self, size: int) -> tuple[int, int]:
        step = -(-size // self.total)
        return min(step * self.number, size), min(step * (self.number + 1), size)


WHOLE = InputShare()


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


def read_blocks(path: str, encoding: str, part: InputShare = WHOLE) -> Iterator[Block]:
    """Stream one part of a file. A plain file of UTF-8 is divided by bytes, and any other within each block."""
    opener = next((opener for suffix, opener in _OPENERS.items() if path.lower().endswith(suffix)), open)
    with reading(path), opener(path, "rb") as file:
        if part.total > 1 and opener is open and file.seekable() and encoding == "utf-8":
            begin, end = (_next_line(file, at) for at in part.span(os.fstat(file.fileno()).st_size))
            file.seek(begin)
            yield from _blocks(_pieces(file, end - begin), path, encoding, begin)
            return
        for block in _blocks(_pieces(file), path, encoding, 0):
            yield _share(block, part)


@contextlib.contextmanager
def reading(path: str) -> Iterator[None]:
    try:
        with file_errors("read", path):
            yield
    except UnicodeError as error:  # A codec may refuse a whole stream, as UTF-16 does without its byte-order mark.
        raise line_error(path, 1, f"the file is not in the given `encoding`: {error}") from None
    except (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError) as error:
        raise MXNetError(f"cannot read {path}: {error}") from error


def _open_zip(path: str, mode: str) -> Any:
    try:
        with zipfile.ZipFile(path) as archive:  # The file stays open until its member is closed.
            return archive.open(_only_member(path, [name for name in archive.namelist() if not name.endswith("/")]))
    except MXNetError:
        raise
    except (RuntimeError, ValueError) as error:  # A password, or an unknown compression.
        raise zipfile.BadZipFile(error) from None


@contextlib.contextmanager
def _open_tar(path: str, mode: str) -> Iterator[Any]:
    with tarfile.open(path) as archive:
        name = _only_member(path, [member.name for member in archive if member.isfile()])
        for _ in _pieces(archive.fileobj):  # A compressed stream is checked at its end.
            pass
        yield archive.extractfile(name)


def _only_member(path: str, names: list[str]) -> str:
    """An archive's one file, beside what an operating system or a job leaves there."""
    names = [name for name in names if not re.search(r"(^|/)(\.[^/]*|_SUCCESS)$", name)]
    if len(names) != 1:
        held = " and ".join(map(quoted, names[:2])) or "no file"
        raise MXNetError(f"cannot read {path}: the archive holds {held}, and only an archive of one file is read")
    return names[0]


_OPENERS: dict[str | tuple[str, ...], Callable[[str, str], Any]] = {
    (".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz"): _open_tar,
    ".zip": _open_zip,
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}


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


def _as_utf8(pieces: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    decoder = codecs.getincrementaldecoder(encoding)("symrt.mark")
    for piece in pieces:
        # Copying ASCII twice would add a third to the time of reading it.
        is_ready = encoding == "utf-8" and piece.isascii() and not decoder.getstate()[0]
        yield piece if is_ready else decoder.decode(piece).encode()
    yield decoder.decode(b"", final=True).encode()


def _line_feeds(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """Turn CRLF and CR into LF."""
    after_return = False
    for piece in filter(None, pieces):
        if after_return:
            piece = piece.removeprefix(b"\n")
        after_return = piece.endswith(b"\r")
        yield piece.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in piece else piece


def _count_lines(text: bytes | bytearray) -> int:
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))  # Ten times as fast as bytes.count.


def _blocks(pieces: Iterator[bytes], path: str, encoding: str, bytes_skipped: int) -> Iterator[Block]:
    def block(*parts: bytes | memoryview) -> Block:
        text = bytearray().join(parts)
        if not lines_before and not bytes_skipped:
            text = text.removeprefix(codecs.BOM_UTF8)
        return Block(text, path, _count_lines(text), lines_before, bytes_skipped)

    lines_before = 0
    unfinished: list[bytes] = []
    for piece in _line_feeds(_as_utf8(pieces, encoding)):
        if (at := piece.find(_NOT_TEXT.encode())) >= 0:
            raise block().error(piece.count(b"\n", 0, at), _not_text(encoding))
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


def _not_text(encoding: str) -> str:
    return (
        f"this is not {encoding} text, or it holds a NUL byte; pass the file's encoding, such as encoding='cp1252' or "
        "'utf-16'. Save a workbook as CSV, and end a compressed file's name in .gz, .bz2, .xz, .zip or .tar"
    )


def _share(block: Block, part: InputShare) -> Block:
    if part.total == 1:
        return block
    text = block.text
    begin, end = (at and text.find(b"\n", min(at, len(text) - 1)) + 1 for at in part.span(len(text)))
    before, share = _count_lines(text[:begin]), text[begin:end]
    return block._replace(text=share, lines=_count_lines(share), lines_before=block.lines_before + before)
