"""A folder with a file for each rank, committed by replacing its manifest. docs/formats.md gives the format."""

from __future__ import annotations

import contextlib
import io
import json
import os
import re
import zipfile
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

import numpy as np

from symrt.storage.atomic import UNIQUE_NAME, atomic_write, file_errors, reading, remove_files, sync_folder
from symrt.storage.buffers import Buffer, RowBlock, RowSparseBase, block_height, host_rows
from symrt.storage.dtypes import BOOL, INT64, as_dtype
from symrt.storage.errors import MXNetError
from symrt.training.checkpoints.states_file import load_states, read_states, write_states
from symrt.training.stand_ins import TableSource

FORMAT, VERSION = "symrt shards", 2
_OURS = re.compile(rf"{UNIQUE_NAME}\.(common|\d+\.npz)|\..*\.{UNIQUE_NAME}\.partial")
_BLOCK_BYTES = 1 << 20

Shards = Mapping[str, tuple[Buffer, int]]  # by label: this rank's rows of an array, and the array's height


def shard_height(height: int, rank: int, ranks: int) -> int:
    """Of P ranks, rank r holds the rows r, r + P, r + 2P and so on."""
    return len(range(rank, height, ranks))


def manifest_path(folder: str) -> str:
    return os.path.join(folder, "manifest.json")


def holds_shards(folder: str) -> bool:
    return os.path.exists(manifest_path(folder))


def write_in_shards(folder: str, path: str) -> contextlib.AbstractContextManager[BinaryIO]:
    """A file of the folder. Each save has new names, so its permissions are those of what the save replaces."""
    return atomic_write(path, like=[manifest_path(folder), folder.removesuffix(".shards") + ".params"])


def commit_save(folder: str, save: str) -> None:
    """Make a save, whose files are all written, the folder's content."""
    with write_in_shards(folder, manifest_path(folder)) as stream:
        stream.write(json.dumps({"format": FORMAT, "version": VERSION, "save": save}).encode() + b"\n")
    _remove_files(folder, but=save)


def remove_shards(folder: str) -> None:
    with file_errors("remove", folder):
        os.unlink(manifest_path(folder))
    sync_folder(folder)
    _remove_files(folder)
    with contextlib.suppress(OSError):
        os.rmdir(folder)


def _remove_files(folder: str, but: str | None = None) -> None:
    """Those of earlier saves, finished or not."""
    ours = filter(_OURS.fullmatch, os.listdir(folder))
    remove_files(os.path.join(folder, name) for name in ours if name.partition(".")[0] != but)


def shard_path(folder: str, save: str, rank: int) -> str:
    return os.path.join(folder, f"{save}.{rank}.npz")


def describe_shard(shard: Buffer, height: int) -> dict[str, Any]:
    shape = [height, *shard.shape[1:]]
    step = block_height(shard.shape, shard.dtype, _BLOCK_BYTES)
    grows = shard.index is not None
    return {"shape": shape, "dtype": shard.dtype.name, "stype": shard.stype, "block": step, "grows": grows}


def write_shard(stream: BinaryIO, name: str, shards: Shards, arrays: Mapping[str, Any], own: Any) -> None:
    with zipfile.ZipFile(stream, "w") as archive:
        archive.comment = name.encode()

        def add(member: str, array: Any) -> None:
            with archive.open(f"{member}.npy", "w", force_zip64=True) as out:
                np.lib.format.write_array(out, array, allow_pickle=False)

        for number, (label, described) in enumerate(arrays.items()):
            buffer, step = shards[label][0], described["block"]
            if isinstance(buffer, RowSparseBase) and described["grows"]:
                add(f"{number}.ids", ids := buffer.device.to_host(buffer.indices))
                for block, values in enumerate(buffer.blocks(ids, step)):
                    add(f"{number}.{block}.values", buffer.device.to_host(values))
                continue
            for block, start in enumerate(range(0, buffer.shape[0], step)):
                values = host_rows(buffer, np.arange(start, min(start + step, buffer.shape[0])))
                kept = values.reshape(len(values), -1).view(f"u{values.itemsize}").any(axis=1)
                add(f"{number}.{block}.kept", kept)
                add(f"{number}.{block}.values", values if kept.all() else values[kept])
        write_states(content := io.BytesIO(), {"own": own})
        add("own", np.frombuffer(content.getbuffer(), np.uint8))


class SavedShards:
    """What a folder's manifest commits. `arrays` are read only when they are used."""

    def __init__(self, folder: str) -> None:
        self.folder, self.save = folder, _read_manifest(manifest_path(folder))
        path = os.path.join(folder, f"{self.save}.common")
        common = load_states(path)
        if common.keys() != {"ranks", "arrays", "content"}:
            raise MXNetError(f"{path} is not the common file of a sharded save")
        self.ranks: int = common["ranks"]
        self.content: dict[str, Any] = common["content"]
        arrays = enumerate(common["arrays"].items())
        self.arrays = {label: SavedArray(self, number, **described) for number, (label, described) in arrays}

    def own(self, rank: int) -> Any:
        with contextlib.closing(_ShardFile(self, rank)) as shard:
            return read_states(io.BytesIO(shard.read("own").tobytes()), shard.path)["own"]


def _read_manifest(path: str) -> str:
    with reading(path) as (stream, _):
        text = stream.read()
    try:
        manifest = json.loads(text)
        if manifest["format"] != FORMAT:
            raise ValueError(f"its format is {manifest['format']!r:.100}")
        if manifest["version"] > VERSION:
            raise MXNetError(f"{path} is in version {manifest['version']} of its format: upgrade symrt to read it")
        if not re.fullmatch(UNIQUE_NAME, manifest["save"]):
            raise ValueError("it does not name a save")
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise MXNetError(f"{path} is not a valid manifest: {type(error).__name__}: {error}") from None
    return manifest["save"]


class _ShardFile:
    def __init__(self, saved: SavedShards, rank: int) -> None:
        self.path = shard_path(saved.folder, saved.save, rank)
        with file_errors("read", self.path):
            self._stream = open(self.path, "rb")  # noqa: SIM115
        with self.checked():
            self._archive = zipfile.ZipFile(self._stream)
            if self._archive.comment != os.path.basename(self.path).encode():
                raise ValueError("it was saved under another name")

    def close(self) -> None:
        self._stream.close()

    @contextlib.contextmanager
    def checked(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # damage makes zipfile and NumPy raise nearly anything
            self.close()
            raise MXNetError(f"{self.path} is corrupt: {type(error).__name__}: {error}") from None

    def read(self, member: str) -> np.ndarray:
        with self.checked():
            # Reading the member to its end checks its CRC, before anything in it is believed.
            return np.lib.format.read_array(io.BytesIO(self._archive.read(f"{member}.npy")), allow_pickle=False)


class SavedArray(TableSource):
    def __init__(
        self, saved: SavedShards, number: int, shape: list[int], dtype: str, stype: str, block: int, grows: bool = False
    ) -> None:
        self.saved, self.number, self.step, self.grows = saved, number, block, grows
        self.shape, self.dtype, self.stype = tuple(shape), as_dtype(dtype), stype

    def blocks(self) -> Iterator[np.ndarray]:
        height, span = self.shape[0], self.step * self.saved.ranks
        with contextlib.ExitStack() as stack:
            ranks = range(self.saved.ranks)
            shards = [self._shard(stack.enter_context(self._open(rank)), rank) for rank in ranks]
            for start in range(0, height, span):
                block = np.zeros((min(span, height - start), *self.shape[1:]), self.dtype)
                for rows, values in filter(None, [next(shard, None) for shard in shards]):
                    block[rows - start] = values
                yield block

    def parts(self) -> Iterator[RowBlock]:
        return self.share(0, 1)

    def share(self, reader: int, readers: int) -> Iterator[RowBlock]:
        """The stored rows in one reader's share of the files."""
        for rank in range(reader, self.saved.ranks, readers):
            with self._open(rank) as shard:
                yield from (self._growing_shard if self.grows else self._shard)(shard, rank)

    def _open(self, rank: int) -> contextlib.closing[_ShardFile]:
        return contextlib.closing(_ShardFile(self.saved, rank))

    def _shard(self, shard: _ShardFile, rank: int) -> Iterator[RowBlock]:
        height = shard_height(self.shape[0], rank, self.saved.ranks)
        for block, start in enumerate(range(0, height, self.step)):
            kept = shard.read(f"{self.number}.{block}.kept")
            with shard.checked():
                if (kept.dtype, kept.shape) != (BOOL, (min(self.step, height - start),)):
                    raise ValueError("a block has the wrong number of rows")
            yield self._block(shard, block, (np.flatnonzero(kept) + start) * self.saved.ranks + rank)

    def _growing_shard(self, shard: _ShardFile, rank: int) -> Iterator[RowBlock]:
        ids = shard.read(f"{self.number}.ids")
        with shard.checked():
            if (ids.dtype, ids.ndim) != (INT64, 1) or (ids[1:] <= ids[:-1]).any():
                raise ValueError("a table's ids are not ascending integers")
            if ((ids < 0) | (ids >= self.shape[0]) | (ids % self.saved.ranks != rank)).any():
                raise ValueError("it has an id that is not its rank's")
        for block, start in enumerate(range(0, len(ids), self.step)):
            yield self._block(shard, block, ids[start : start + self.step])

    def _block(self, shard: _ShardFile, block: int, rows: np.ndarray) -> RowBlock:
        values = shard.read(f"{self.number}.{block}.values")
        with shard.checked():
            if (values.dtype.name, values.shape) != (self.dtype.name, (len(rows), *self.shape[1:])):
                raise ValueError("a block has the wrong type")
        return rows, values
