"""The libsvm format, `label[:weight] [qid:N] index:value ... [# comment]`: whole files and streams, by one parser."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from symrt.data.batch import DataDesc, whole_number
from symrt.data.files import Block, Part, Paths
from symrt.data.libsvm_parser import MAX_FEATURES, Parser
from symrt.data.rows import Pile, SparseRows, to_ndarray
from symrt.data.stream import Chunk, FileIter, row_shape, side_by_side, value_dtype
from symrt.storage.errors import MXNetValueError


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
    dtype: Any = "float32",
    num_parts: int = 1,
    part_index: int = 0,
) -> tuple[Any, ...]:
    """Read a libsvm or libffm file, or a folder of them, and return `(features, labels)`: a CSRNDArray and an NDArray.

    The width is `num_features`, or else the largest index plus one. Indices are read as written, unless `one_based`.
    With `multilabel`, a line starts with any number of class numbers, such as `0,3`, and `labels` is a CSR array of
    ones, `num_classes` wide. `header` says whether the first line gives the numbers of rows, features and classes.

    Three options each add an array to the result, in this order. `query_id`: each row's `qid`, or -1. `weights`: the
    weight in each row's `label:weight`, or 1. `fields`: the libffm field of each stored entry of `features`, or -1.
    """
    if num_classes is not None and not multilabel:
        raise MXNetValueError("num_classes has a meaning only with multilabel=True")
    width, classes = _width("num_features", num_features), _width("num_classes", num_classes) if multilabel else 0
    parser = Parser(width, "num_features", int(bool(one_based)), classes, value_dtype(dtype), header, weights, fields)
    wanted = [True, True, query_id, weights, fields]
    piles = [Pile(empty) for empty in itertools.compress(parser.parse(Block(bytearray(), "", 0, 0, 0)), wanted)]
    for chunk in parser.read(path, Part.checked(part_index, num_parts)):
        for pile, rows in zip(piles, itertools.compress(chunk, wanted)):
            pile.add(rows)
    features, labels, *others = (pile.rows() for pile in piles)
    if num_features is None:
        features.width = _least_width(features, [sizes.features for sizes in parser.headers])
    if multilabel and num_classes is None:
        labels.width = _least_width(labels, [sizes.classes for sizes in parser.headers])
    return tuple(to_ndarray(rows) for rows in (features, labels, *others))


def _least_width(rows: SparseRows, stated: list[int]) -> int:
    return max([int(rows.indices.max(initial=-1)) + 1, *stated])


class LibSVMIter(FileIter):
    """Streams CSR batches from a libsvm or libffm file of any size, or from a folder of them.

    Labels are the lines' first fields, or with `label_libsvm` the CSR rows of a second file, `label_shape` wide.
    `one_based`, `multilabel` and `header` are as in `load_libsvm`; the number of classes is `label_shape`. With
    `weights`, each row's weight is a second label, called `weight_name`. Iterators with the same `num_parts` and each
    `part_index` together read every row once. The last batch is always filled, and its `pad` says by how many rows,
    so `round_batch` changes nothing.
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
        **tuning: Any,
    ) -> None:
        batch_size, dtype, base = whole_number("batch_size", batch_size), value_dtype(dtype), int(bool(one_based))
        width, label_width = _row_width("data_shape", data_shape), _row_width("label_shape", label_shape)
        self._path, self._label_path = data_libsvm, None if label_libsvm == "NULL" else label_libsvm
        self._part = Part.checked(part_index, num_parts)
        self._parser = Parser(width, "data_shape", base, label_width if multilabel else 0, dtype, header, weights)
        self._label_parser = Parser(label_width, "label_shape", base, 0, dtype, header)
        sparse_labels = multilabel or self._label_path is not None
        if label_width > 1 and not sparse_labels:
            raise MXNetValueError(f"a label_shape of ({label_width},) needs label_libsvm or multilabel=True")
        labels = [DataDesc(label_name, (batch_size, label_width) if sparse_labels else (batch_size,), dtype)]
        labels += [DataDesc(weight_name, (batch_size,), dtype)] if weights else []
        super().__init__([DataDesc(data_name, (batch_size, width), dtype)], labels, tuning)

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
