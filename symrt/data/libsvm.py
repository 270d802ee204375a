"""The libsvm format, `label[:weight] [qid:N] index:value ... [# comment]`: whole files and streams, by one parser."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from symrt.data.batch import DataDesc, whole_number
from symrt.data.files import Block, InputShare
from symrt.data.folders import Paths
from symrt.data.input_rows import Pile, SparseRows, to_ndarray
from symrt.data.libsvm_parser import MAX_FEATURES, Parser
from symrt.data.options import checked_encoding
from symrt.data.stream import TUNING, Chunk, FileIter, row_shape, side_by_side, value_dtype
from symrt.storage.errors import MXNetTypeError, MXNetValueError


def load_libsvm(
    path: Paths,
    num_features: int | None = None,
    *,
    one_based: bool = False,
    multilabel: bool = False,
    num_classes: int | None = None,
    query_id: bool = False,
    weights: bool | None = None,
    fields: bool = False,
    header: bool | None = None,
    dtype: Any = None,
    encoding: str = "utf-8",
    num_parts: int = 1,
    part_index: int = 0,
) -> tuple[Any, ...]:
    """Read a libsvm or libffm file, and return `(features, labels)`: a CSRNDArray and an NDArray.

    `query_id`, `weights` and `fields` each add an array to the result, in that order.

    Parameters
    ----------
    path : str, path or list
        Files or folders.
    num_features : int, optional
        The width. By default the largest index plus one.
    one_based : bool
        Whether to subtract 1 from each index.
    multilabel : bool
        Whether a line starts with any number of class numbers, such as `0,3`. `labels` is then a CSR array of ones.
    num_classes : int, optional
        The width of that array.
    query_id : bool
        Whether to return each row's `qid`, or -1.
    weights : bool, optional
        Whether to return the weight in each row's `label:weight`, or 1. A file that has weights needs True or False.
    fields : bool
        Whether to return the libffm field of each stored entry of `features`, or -1.
    header : bool, optional
        Whether the first line gives the numbers of rows, features and classes.
    dtype : optional
        A floating-point type, by default float32. Rounding a whole label is an error, unless float32 is given.
    encoding : str
        The file's encoding.
    num_parts, part_index : int
        Calls with the same `num_parts` and each `part_index` together read every row once.
    """
    if num_classes is not None and not multilabel:
        raise MXNetValueError("num_classes has a meaning only with multilabel=True")
    width, classes = _width("num_features", num_features), _width("num_classes", num_classes) if multilabel else 0
    reading = value_dtype(dtype), _accepts_rounding(dtype), checked_encoding(encoding), header
    parser = Parser(width, "num_features", int(bool(one_based)), classes, *reading, weights, fields)
    wanted = [True, True, query_id, weights, fields]
    piles = [Pile(empty) for empty in itertools.compress(parser.parse(Block(bytearray(), "", 0, 0, 0)), wanted)]
    for chunk in parser.read(path, InputShare.checked(part_index, num_parts)):
        for pile, rows in zip(piles, itertools.compress(chunk, wanted)):
            pile.add(rows)
    features, labels, *others = (pile.rows() for pile in piles)
    if num_features is None:
        features.width = _least_width(features, [sizes.features for sizes in parser.headers])
    if multilabel and num_classes is None:
        labels.width = _least_width(labels, [sizes.classes for sizes in parser.headers])
    return tuple(to_ndarray(rows) for rows in (features, labels, *others))


def _accepts_rounding(dtype: Any) -> bool:
    return dtype is not None and value_dtype(dtype) is np.float32


def _least_width(rows: SparseRows, stated: list[int]) -> int:
    return max([int(rows.indices.max(initial=-1)) + 1, *stated])


class LibSVMIter(FileIter):
    """Streams CSR batches from a libsvm or libffm file of any size.

    Parameters
    ----------
    data_libsvm : str, path or list
        Files or folders.
    data_shape : int or tuple
        The width.
    label_libsvm : str, path or list, optional
        A second file, whose CSR rows are the labels. Without it they are the lines' first fields.
    label_shape : int or tuple
        The width of those rows, or the number of classes with `multilabel`.
    num_parts, part_index : int
        Iterators with the same `num_parts` and each `part_index` together read every row once.
    batch_size : int
        The rows in a batch. The last is filled from the first rows, and its `pad` counts those.
    round_batch, **tuning
        MXNet's `round_batch`, `ctx`, `device_id`, `prefetch_buffer` and `preprocess_threads`. They change nothing.
    dtype, one_based, multilabel, header, encoding
        As in `load_libsvm`.
    weights : bool, optional
        Whether each row's weight is a second label. A file that has weights needs True or False.
    data_name, label_name, weight_name : str
        The inputs' names.
    """

    def __init__(
        self,
        data_libsvm: Paths,
        data_shape: Any,
        label_libsvm: Paths | None = None,
        label_shape: Any = (1,),
        num_parts: int = 1,
        part_index: int = 0,
        *,
        batch_size: int,
        round_batch: bool = True,
        dtype: Any = None,
        data_name: str = "data",
        label_name: str = "softmax_label",
        one_based: bool = False,
        multilabel: bool = False,
        header: bool | None = None,
        weights: bool | None = None,
        weight_name: str = "sample_weight",
        encoding: str = "utf-8",
        **tuning: Any,
    ) -> None:
        if unknown := sorted(tuning.keys() - TUNING):
            raise MXNetTypeError(f"LibSVMIter has no parameter {unknown[0]!r}")
        reading = value_dtype(dtype), _accepts_rounding(dtype), checked_encoding(encoding), header
        batch_size, dtype, base = whole_number("batch_size", batch_size), value_dtype(dtype), int(bool(one_based))
        width, label_width = _row_width("data_shape", data_shape), _row_width("label_shape", label_shape)
        self._path, self._label_path = data_libsvm, None if label_libsvm == "NULL" else label_libsvm
        self._part = InputShare.checked(part_index, num_parts)
        self._parser = Parser(width, "data_shape", base, label_width if multilabel else 0, *reading, weights)
        self._label_parser = Parser(label_width, "label_shape", base, 0, *reading)
        sparse_labels = multilabel or self._label_path is not None
        if label_width > 1 and not sparse_labels:
            raise MXNetValueError(f"a label_shape of ({label_width},) needs label_libsvm or multilabel=True")
        labels = [DataDesc(label_name, (batch_size, label_width) if sparse_labels else (batch_size,), dtype)]
        labels += [DataDesc(weight_name, (batch_size,), dtype)] if weights else []
        super().__init__([DataDesc(data_name, (batch_size, width), dtype)], labels)

    def _chunks(self) -> Iterator[Chunk]:
        count = 1 + len(self.provide_label)
        if self._label_path is None:
            return (
                (rows.features, rows.labels, rows.weights)[:count] for rows in self._parser.read(self._path, self._part)
            )
        data = ((rows.features, rows.weights) for rows in self._parser.read(self._path))
        labels = ((rows.features,) for rows in self._label_parser.read(self._label_path))
        paired = side_by_side(data, labels, (self._path, self._label_path), self._part)
        return ((features, label, weights)[:count] for features, weights, label in paired)


def _width(name: str, given: Any) -> int:
    width = MAX_FEATURES if given is None else whole_number(name, given)
    if width > MAX_FEATURES:
        raise MXNetValueError(f"{name} is {width:,}, beyond the limit of {MAX_FEATURES:,}")
    return width


def _row_width(name: str, given: Any) -> int:
    shape = row_shape(name, given)
    if len(shape) != 1:
        raise MXNetValueError(f"{name} must have one dimension, not {shape}")
    return _width(name, shape[0])
