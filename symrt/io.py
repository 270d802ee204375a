"""Readers of files, and the iterators that feed a Module."""

import typing as _typing

from symrt.data.array_iter import NDArrayIter
from symrt.data.batch import DataBatch, DataDesc, DataIter
from symrt.data.csv_iters import CSVIter, HashedCSVIter, read_tables
from symrt.data.csv_table import load_csv
from symrt.data.hashing import hash_features, hash_ids
from symrt.data.histories import HistoryIter
from symrt.data.libsvm import LibSVMIter, load_libsvm
from symrt.data.neighbors import NeighborIter
from symrt.data.table import Table
from symrt.data.wrappers import PrefetchingIter, ResizeIter
from symrt.frontend import absent as _absent

__all__ = [
    "CSVIter",
    "DataBatch",
    "DataDesc",
    "DataIter",
    "HashedCSVIter",
    "HistoryIter",
    "LibSVMIter",
    "NDArrayIter",
    "NeighborIter",
    "PrefetchingIter",
    "ResizeIter",
    "Table",
    "hash_features",
    "hash_ids",
    "load_csv",
    "load_libsvm",
    "read_tables",
]


def __getattr__(name: str) -> _typing.NoReturn:
    if name == "MNISTIter" or name.startswith(("ImageRecord", "ImageDetRecord")):
        raise _absent.AbsentName(f"mx.io.{name} is out of scope for symrt: decode the images, and use NDArrayIter")
    raise AttributeError(f"module 'symrt.io' has no attribute {name!r}")
