"""Parses blocks of libsvm text into rows, and says what is wrong in them."""

from __future__ import annotations

import dataclasses
import itertools
import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from symrt.data.background import ahead
from symrt.data.files import WHOLE, Block, InputShare, line_error, quoted, read_blocks
from symrt.data.folders import Paths, file_names
from symrt.data.input_rows import InputRows, SparseRows
from symrt.data.kernels import codes, compiled
from symrt.storage.dtypes import column_dtype
from symrt.storage.errors import MXNetError

MAX_FEATURES = 1 << 48

_SIZES = re.compile(rb"[ \t]*(\d{1,18})[ \t]+(\d{1,18})[ \t]+(\d{1,18})[ \t]*\n")


class _Sizes(NamedTuple):
    """The first line of the files of the Extreme Classification Repository."""

    rows: int
    features: int
    classes: int


class Parsed(NamedTuple):
    features: SparseRows
    labels: InputRows
    queries: np.ndarray
    weights: np.ndarray
    fields: np.ndarray | None


@dataclasses.dataclass
class Parser:
    width: int
    width_name: str  # The parameter that set the width, for messages.
    base: int
    classes: int  # 0 for one label a row.
    dtype: Any
    rounds_labels: bool  # Whether the user has accepted that a whole label may be rounded.
    encoding: str
    header: bool | None
    weights: bool | None = None
    fields: bool = False
    headers: list[_Sizes] = dataclasses.field(default_factory=list)  # Of the files read so far.

    def read(self, path: Paths, part: InputShare = WHOLE) -> Iterator[Parsed]:
        self.headers = []
        for name in file_names(path):
            blocks = read_blocks(name, self.encoding, part)
            if part != WHOLE and os.path.isfile(name):  # Every part needs the header, though only one holds it.
                first = next(read_blocks(name, self.encoding), None)
            elif first := next(blocks, None):  # A pipe cannot be read twice.
                blocks = itertools.chain([first], blocks)
            if sizes := first and self._sizes(first):
                self.headers.append(sizes)
                blocks = (block if block.lines_before or block.bytes_skipped else block.after(1) for block in blocks)
            rows = 0
            for parsed in ahead(self.parse, blocks):
                rows += len(parsed.features)
                yield parsed
            if sizes and part == WHOLE and rows != sizes.rows:
                cause = f"the header promises {sizes.rows} rows, but {rows} follow; if it is a row, pass header=False"
                raise line_error(name, 1, cause)

    def _sizes(self, first: Block) -> _Sizes | None:
        if self.header is False or first.lines_before:
            return None
        if not (found := _SIZES.match(first.text)):
            if self.header:
                raise first.error(0, "expected a header with the numbers of rows, features and classes")
            return None
        if self.header is None:
            # The line is also a label with two bare indices, but then the other lines would have no values either.
            if b":" not in first.text:
                return None
            if not self.classes:
                raise first.error(0, "this may be a header of sizes or a row; pass header=True or header=False")
        sizes = _Sizes(*map(int, found.groups()))
        if max(sizes.features, sizes.classes) > MAX_FEATURES:
            raise first.error(0, f"the header's sizes are beyond the limit of {MAX_FEATURES:,}")
        return sizes

    def parse(self, block: Block) -> Parsed:
        text = np.frombuffer(block.text, np.uint8)
        # A blank or a line feed follows each entry, and a class number takes at least 2 bytes with its separator.
        most = np.count_nonzero(text <= ord(" "))
        labels, weights = np.empty(len(text) // 2 if self.classes else block.lines), np.full(block.lines, np.nan)
        indices, values, fields = np.empty(most, np.int64), np.empty(most), np.empty(most, np.int64)
        table, report = np.zeros((block.lines + 1, 4), np.int64), np.zeros(4, np.int64)
        limits = (self.base, self.width, self.classes)
        status = compiled("libsvm", "scan")(
            text, *limits, table.ravel(), labels, weights, indices, values, fields, report
        )
        at, rows, unsorted, with_field = report.tolist()
        if status:
            raise self._error(block, status, at)
        lines, queries, label_ends, indptr = table[: rows + 1].T
        indices, values, fields = indices[: indptr[-1]], values[: indptr[-1]], fields[: indptr[-1]]
        if with_field not in (0, len(fields)):
            raise block.error(self._line_without_field(block), "some entries are field:index:value, and others are not")
        written = indices.copy() if with_field and unsorted else indices
        features = (SparseRows.summed if unsorted else SparseRows)(values, indices, indptr.copy(), self.width)
        if with_field and unsorted and (self.fields or len(features.values) < len(values)):
            fields = self._sorted_fields(fields, written, indptr, lines, block)
        elif self.fields and not with_field:
            fields = np.full(len(features.values), -1)
        width = self.width if self.width < MAX_FEATURES else int(features.indices.max(initial=0)) + 1
        features.indices = features.indices.astype(column_dtype(width))
        features.values = self._narrowed(features.values, features.indptr, lines, block)
        return Parsed(
            features,
            self._labels(labels[: label_ends[-1]], label_ends, lines, block),
            queries[1:].copy(),
            self._weights(weights[:rows], lines, block),
            fields.astype(np.int32) if self.fields else None,
        )

    def _labels(self, labels: np.ndarray, ends: np.ndarray, lines: np.ndarray, block: Block) -> InputRows:
        if self.classes:
            classes = SparseRows.summed(np.ones(len(labels)), labels.astype(np.int64), ends.copy(), self.classes)
            classes.values = np.ones(len(classes.values), self.dtype)
            return classes
        narrow = self._narrowed(labels, ends, lines, block)
        if not self.rounds_labels:
            self._check_whole_labels(labels, narrow, lines, block)
        return narrow

    def _check_whole_labels(self, labels: np.ndarray, narrow: np.ndarray, lines: np.ndarray, block: Block) -> None:
        """From 2**53 on the scanner itself may have rounded a label, so the text decides."""
        rows = np.flatnonzero(((labels != narrow) | (abs(labels) >= 2**53)) & (labels == labels.round()))
        texts = block.text.split(b"\n") if len(rows) else []
        for row, line in zip(rows, lines[rows + 1].tolist()):
            written = re.match(rb"\s*[+-]?0*(\d{1,20})(\.0*)?(?![\d.eE])", texts[line])
            if written and int(written[1]) != abs(int(narrow[row])):
                cure = "number the labels from 0" if int(written[1]) > 2**53 else "pass dtype='float64' to keep it"
                cause = f"{np.dtype(self.dtype)} would round the label {written[0].strip().decode()}"
                raise block.error(line, f"{cause}; {cure}, or pass dtype='float32' if rounding does no harm")

    def _weights(self, weights: np.ndarray, lines: np.ndarray, block: Block) -> np.ndarray:
        absent = np.isnan(weights)
        if self.weights is None and not absent.all():
            raise block.error(
                int(lines[absent.argmin() + 1]),
                "the line starts with label:weight, or has no label; pass weights=True to get the weights, "
                "weights=False to drop them, or multilabel=True if a line may have no label",
            )
        return self._narrowed(np.where(absent, 1, weights), np.arange(len(lines)), lines, block)

    def _sorted_fields(
        self, fields: np.ndarray, indices: np.ndarray, indptr: np.ndarray, lines: np.ndarray, block: Block
    ) -> np.ndarray:
        """The fields in the order of the rows' sorted and distinct indices."""
        rows = np.repeat(np.arange(len(indptr) - 1), np.diff(indptr))
        order = np.lexsort((indices, rows))
        indices, fields = indices[order], fields[order]
        repeated = (np.diff(indices, prepend=-1) == 0) & (np.diff(rows, prepend=-1) == 0)
        if (clash := repeated & (np.diff(fields, prepend=-1) != 0)).any():
            cause = (
                f"the index {indices[clash.argmax()] + self.base} is in two fields; each field needs indices of its own"
            )
            raise block.error(int(lines[rows[clash.argmax()] + 1]), cause)
        return fields[~repeated]

    def _line_without_field(self, block: Block) -> int:
        entries = (line.partition(b"#")[0].split()[1:] for line in block.text.split(b"\n"))
        lacking = (any(entry.count(b":") < 2 and entry[:3] != b"qid" for entry in line) for line in entries)
        return next(itertools.compress(itertools.count(), lacking), 0)

    def _narrowed(self, values: np.ndarray, ends: np.ndarray, lines: np.ndarray, block: Block) -> np.ndarray:
        with np.errstate(over="ignore"):
            narrow = values.astype(self.dtype)
        finite = np.isfinite(narrow)
        if not finite.all():
            line = int(lines[np.searchsorted(ends, finite.argmin(), side="right")])
            raise block.error(line, f"a number is too large for {np.dtype(self.dtype)}")
        return narrow

    def _error(self, block: Block, status: int, at: int) -> MXNetError:
        text = re.split(rb"[ \t\n#]", block.text[at : at + 200])[0].decode(errors="replace")
        field = quoted(text)
        cause = {
            codes.BAD_LABEL: f"the label {field} is not a number",
            codes.BAD_CLASS: f"the labels {field} are not all whole numbers from 0 to {self.classes - 1}",
            codes.BAD_WEIGHT: f"the line starts with {field}, which is neither a label nor label:weight",
            codes.MANY_LABELS: f"{field} is not one label; to read several labels a row, pass multilabel=True",
            codes.BAD_QUERY: f"the query id in {field} is not a whole number of up to 18 digits",
            codes.BAD_PAIR: f"expected index:value, with a whole index that is not negative, but found {field}",
            codes.BAD_VALUE: f"the value in {field} is not a finite number",
        }.get(status) or self._index_cause(re.findall(r"\d+", text)[bool(re.match(r"\d+:\d+:", text))])
        return block.error(block.text.count(b"\n", 0, at), cause)

    def _index_cause(self, digits: str) -> str:
        index, shown = int(digits), digits if len(digits) <= 40 else digits[:40] + "..."
        if index < self.base:
            return "the index 0 appears, although one_based=True"
        if index - self.base >= MAX_FEATURES:
            return f"the index {shown} is beyond the limit of {MAX_FEATURES:,} features"
        hint = "; if the file counts from 1, pass one_based=True" if index == self.width else ""
        return f"the index {shown} does not fit the {self.width} columns of {self.width_name}{hint}"
