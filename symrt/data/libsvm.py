"""The libsvm format, `label [qid:N] index:value ... [# comment]`: whole files and streams, by one parser."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from symrt.data.batch import DataDesc, whole_number
from symrt.data.files import WHOLE, Block, Part, Paths, file_names, quoted, read_blocks
from symrt.data.rows import Pile, SparseRows, to_ndarray
from symrt.data.stream import Chunk, FileIter, row_shape, side_by_side, value_dtype
from symrt.ops.cpu.jit import kernel
from symrt.storage.dtypes import column_dtype
from symrt.storage.errors import MXNetError, MXNetValueError

MAX_FEATURES = 1 << 48

_TEMPLATE = Path(__file__).with_name("libsvm_kernel.py")


def load_libsvm(
    path: Paths,
    num_features: int | None = None,
    *,
    one_based: bool = False,
    multilabel: bool = False,
    num_classes: int | None = None,
    query_id: bool = False,
    dtype: Any = "float32",
    num_parts: int = 1,
    part_index: int = 0,
) -> tuple[Any, ...]:
    """Read a libsvm file, or a folder of them, and return `(features, labels)`: a CSRNDArray and an NDArray.

    The width is `num_features`, or else the largest index plus one. Indices are read as written, unless `one_based`.
    With `multilabel`, a line starts with any number of class numbers, such as `0,3`, and `labels` is a CSR array of
    ones, `num_classes` wide. With `query_id` a third array holds each row's `qid`, or -1 where it has none.
    """
    if num_classes is not None and not multilabel:
        raise MXNetValueError("num_classes has a meaning only with multilabel=True")
    parser = _Parser(
        width=_width("num_features", num_features),
        width_name="num_features",
        base=int(bool(one_based)),
        classes=_width("num_classes", num_classes) if multilabel else 0,
        dtype=value_dtype(dtype),
    )
    piles = [Pile(empty) for empty in parser.parse(Block(bytearray(), "", 0, 0, 0), np.empty(0))]
    for chunk in parser.read(path, Part.checked(part_index, num_parts)):
        for pile, rows in zip(piles, chunk):
            pile.add(rows)
    features, labels, queries = (pile.rows() for pile in piles)
    if num_features is None:
        features.width = int(features.indices.max(initial=-1)) + 1
    if multilabel and num_classes is None:
        labels.width = int(labels.indices.max(initial=-1)) + 1
    return tuple(to_ndarray(rows) for rows in (features, labels, queries)[: 3 if query_id else 2])


class LibSVMIter(FileIter):
    """Streams CSR batches from a libsvm file of any size, or from a folder of them.

    Labels are the lines' first fields, or with `label_libsvm` the CSR rows of a second file, `label_shape` wide.
    `one_based` and `multilabel` are as in `load_libsvm`; the number of classes is `label_shape`. Iterators with the
    same `num_parts` and each `part_index` together read every row once. The last batch is always filled, and its
    `pad` says by how many rows, so `round_batch` changes nothing.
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
        **tuning: Any,
    ) -> None:
        batch_size, dtype, base = whole_number("batch_size", batch_size), value_dtype(dtype), int(bool(one_based))
        width, label_width = _row_width("data_shape", data_shape), _row_width("label_shape", label_shape)
        self._path, self._label_path = data_libsvm, None if label_libsvm == "NULL" else label_libsvm
        self._part = Part.checked(part_index, num_parts)
        self._parser = _Parser(width, "data_shape", base, label_width if multilabel else 0, dtype)
        self._label_parser = _Parser(label_width, "label_shape", base, 0, dtype)
        sparse_labels = multilabel or self._label_path is not None
        if label_width > 1 and not sparse_labels:
            raise MXNetValueError(f"a label_shape of ({label_width},) needs label_libsvm or multilabel=True")
        label = DataDesc(label_name, (batch_size, label_width) if sparse_labels else (batch_size,), dtype)
        super().__init__([DataDesc(data_name, (batch_size, width), dtype)], [label], tuning)

    def _chunks(self) -> Iterator[Chunk]:
        if self._label_path is None:
            return (chunk[:2] for chunk in self._parser.read(self._path, self._part))
        data, labels = self._parser.read(self._path), self._label_parser.read(self._label_path)
        return side_by_side(data, labels, (self._path, self._label_path), self._part)


@dataclass(frozen=True)
class _Parser:
    width: int
    width_name: str  # The parameter that set the width, for messages.
    base: int
    classes: int  # 0 for one label a row.
    dtype: Any

    def read(self, path: Paths, part: Part = WHOLE) -> Iterator[Chunk]:
        scratch = np.empty(0)  # Kept from block to block, because fresh pages are slow to touch.
        for block in (block for name in file_names(path) for block in read_blocks(name, part)):
            if len(scratch) < len(block.text) // 2:
                scratch = np.empty(len(block.text) * 5 // 8)
            yield self.parse(block, scratch)

    def parse(self, block: Block, scratch: np.ndarray) -> Chunk:
        """The block's features, labels and query ids. `scratch` has one element for every 2 bytes."""
        text = np.frombuffer(block.text, np.uint8)
        # With its separator, a label takes at least 2 bytes and a pair 4. Pages that stay unused cost nothing.
        labels = np.empty(len(text) // 2 if self.classes else block.lines)
        indices, values = scratch[: len(text) // 4].view(np.int64), scratch[len(text) // 4 :]
        table = np.zeros((block.lines + 1, 4), np.int64)
        status, at, rows, ascending = kernel(_TEMPLATE, "scan").run(
            text, self.base, self.width, self.classes, table.ravel(), labels, indices, values
        )
        if status:
            raise self._error(block, status, at)
        lines, queries, label_ends, indptr = table[: rows + 1].T
        build = SparseRows if ascending else SparseRows.summed
        features = build(values[: indptr[-1]], indices[: indptr[-1]], indptr.copy(), self.width)
        width = self.width if self.width < MAX_FEATURES else int(features.indices.max(initial=0)) + 1
        features.indices = features.indices.astype(column_dtype(width))
        features.values = self._narrowed(features.values, features.indptr, lines, block)
        if not self.classes:
            return features, self._narrowed(labels[:rows], label_ends, lines, block), queries[1:].copy()
        count = label_ends[-1]
        classes = SparseRows.summed(np.ones(count), labels[:count].astype(np.int64), label_ends.copy(), self.classes)
        classes.values = np.ones(len(classes.values), self.dtype)
        return features, classes, queries[1:].copy()

    def _narrowed(self, values: np.ndarray, ends: np.ndarray, lines: np.ndarray, block: Block) -> np.ndarray:
        with np.errstate(over="ignore"):
            narrow = values.astype(self.dtype)
        finite = np.isfinite(narrow)
        if not finite.all():
            line = int(lines[np.searchsorted(ends, finite.argmin(), side="right")])
            raise block.error(line, f"a number is too large for {np.dtype(self.dtype)}")
        return narrow

    def _error(self, block: Block, status: int, at: int) -> MXNetError:
        from symrt.data import libsvm_kernel as scanner

        text = re.split(rb"[ \t\n#]", block.text[at : at + 200])[0].decode(errors="replace")
        field = quoted(text)
        cause = {
            scanner.BAD_LABEL: f"the label {field} is not a number",
            scanner.BAD_CLASS: f"the labels {field} are not all whole numbers from 0 to {self.classes - 1}",
            scanner.NO_LABEL: f"the line starts with {field} and has no label",
            scanner.MANY_LABELS: f"{field} is not one label; to read several labels a row, pass multilabel=True",
            scanner.BAD_QUERY: f"the query id in {field} is not a whole number of up to 18 digits",
            scanner.BAD_PAIR: f"expected index:value, with a whole index that is not negative, but found {field}",
            scanner.BAD_VALUE: f"the value in {field} is not a finite number",
        }.get(status) or self._index_cause(text.partition(":")[0])
        return block.error(block.text.count(b"\n", 0, at), cause)

    def _index_cause(self, digits: str) -> str:
        index, shown = int(digits), digits if len(digits) <= 40 else digits[:40] + "..."
        if index < self.base:
            return "the index 0 appears, although one_based=True"
        if index - self.base >= MAX_FEATURES:
            return f"the index {shown} is beyond the limit of {MAX_FEATURES:,} features"
        hint = "; if the file counts from 1, pass one_based=True" if index == self.width else ""
        return f"the index {shown} does not fit the {self.width} columns of {self.width_name}{hint}"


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
