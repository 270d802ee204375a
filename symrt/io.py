"""Readers of files, and the iterators that feed a Module."""

from symrt.data.array_iter import NDArrayIter
from symrt.data.batch import DataBatch, DataDesc, DataIter
from symrt.data.csv_iters import CSVIter, HashedCSVIter
from symrt.data.hashing import hash_features, hash_ids
from symrt.data.libsvm import LibSVMIter, load_libsvm
from symrt.data.table import Table, load_csv
from symrt.data.wrappers import PrefetchingIter, ResizeIter

__all__ = [
    "CSVIter",
    "DataBatch",
    "DataDesc",
    "DataIter",
    "HashedCSVIter",
    "LibSVMIter",
    "NDArrayIter",
    "PrefetchingIter",
    "ResizeIter",
    "Table",
    "hash_features",
    "hash_ids",
    "load_csv",
    "load_libsvm",
]
