"""The files that a path, a list of paths or a folder stands for."""

from __future__ import annotations

import itertools
import os
import pathlib
import urllib.parse
from collections.abc import Iterator, Sequence

from symrt.storage.atomic import file_errors
from symrt.storage.errors import MXNetError, MXNetTypeError

Path = str | os.PathLike[str]
Paths = Path | Sequence[Path]
Partition = dict[str, str]  # The values that a file's folders give it, as in `site=news/day=3`.

_PARQUET = b"PAR1\x15"


def file_names(path: Paths) -> list[str]:
    """The files given. A folder stands for its files in order of name, less hidden ones and markers like _SUCCESS."""
    return [name for name, _ in partitioned_files(path)]


def partitioned_files(path: Paths) -> list[tuple[str, Partition]]:
    """The same files, each with its partition. A file that is given alone has none, wherever it lies."""
    if isinstance(path, (list, tuple)) and path:
        return [(name, _partition(name)) for each in path for name in file_names(each)]
    if not isinstance(path, (str, os.PathLike)):
        raise MXNetTypeError(f"expected the path of a file, not {type(path).__name__}")
    name = os.fspath(path)
    if not os.path.isdir(name):
        return [(name, {})]
    if not (names := list(_files_in(name))):
        raise MXNetError(f"{name}: the folder holds no files")
    return [(name, _partition(name)) for name in names]


def is_parquet(path: str) -> bool:
    if not os.path.isfile(path):  # Looking into a pipe would use up its first bytes.
        return False
    with file_errors("read", path), open(path, "rb") as file:
        return file.read(len(_PARQUET)) == _PARQUET


def _files_in(folder: str) -> Iterator[str]:
    with file_errors("read", folder):
        entries = sorted(os.listdir(folder))
    if "_delta_log" in entries:
        raise MXNetError(f"{folder} is a Delta table, whose files also hold deleted rows; give a list of those to read")
    for entry in entries:
        if entry.startswith((".", "_")) and "=" not in entry:
            continue
        name = os.path.join(folder, entry)
        if not os.path.isdir(name):
            yield name
            continue
        inner = list(_files_in(name)) if "=" in entry else None
        if inner is None or not all(map(is_parquet, inner)):
            raise MXNetError(
                f"{name} is a folder inside {folder}, and no partition of a Parquet data set; "
                "give a list of the files or folders to read"
            )
        yield from inner


def _partition(name: str) -> Partition:
    folders = pathlib.PurePath(name).parts[-2::-1]
    pairs = [folder.split("=", 1) for folder in itertools.takewhile(lambda folder: "=" in folder, folders)]
    return {urllib.parse.unquote(key): urllib.parse.unquote(value) for key, value in reversed(pairs)}
