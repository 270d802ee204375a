"""Warnings about batches and parameters that would train a bad or a slow model without any error."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from symrt.frontend.symbol import Symbol
from symrt.graph.symbolic import Node, topological_order
from symrt.runtime.fallback import WARN_FROM, FallbackWarning, depth_of_caller
from symrt.storage.buffers import DENSE, Buffer, Csr, RowSparse
from symrt.storage.dtypes import FLOAT32, as_dtype
from symrt.storage.errors import MXNetError
from symrt.training.module.losses import SAMPLE_WEIGHT, variable_in
from symrt.training.stand_ins import source_of

if TYPE_CHECKING:
    from symrt.training.module.executor_group import ExecutorGroup

_SHORTEST_GAP = 15  # batches
_LONGEST_GAP = 1021  # a prime, so that the looks do not keep falling on the same part of an epoch
_FIRST_IDS = 16  # so many batches in a row are looked at if their ids might be rounded
_SMALL = 1 << 16  # a parameter of up to so many values is scanned at every look
_SCANNED_A_STEP = 1 << 10  # the values that each step of an epoch earns for the scan at its end
_ALWAYS_SCANNED = 1 << 20
_FIND_IT = "To learn which node is the first that is not finite, train from the start inside `with module.watch():`"


class Watch:
    """Looks at batches 1, 16, 32, 64 and so on, and then at about one in a thousand. Each fault gets one warning.

    The module counts `due` down, and calls `look` at 0. That is all that the other batches pay.
    """

    def __init__(self, symbol: Symbol) -> None:
        self.due = [1, 1]  # for prediction and for training
        self._seen = [0, 0]
        self._losses = [node for node in topological_order(symbol._heads) if node.op and node.op.is_loss]
        self._heads = {head.node: place for place, head in enumerate(symbol._heads)}
        self._reported: set[tuple[str, str]] = set()

    def look(self, group: ExecutorGroup, buffers: Sequence[Buffer], is_train: bool) -> None:
        """Check a batch, whose outputs have just been computed."""
        seen = self._seen[is_train] = self._seen[is_train] or 1
        descs = group.data_shapes + group.label_shapes
        batch = {desc.name: buffer for desc, buffer in zip(descs, buffers)}
        narrowed = [d.name for d, b in zip(descs, buffers) if as_dtype(d.dtype) == FLOAT32 and _is_wider(b.dtype)]
        gap = 1 if narrowed and seen < _FIRST_IDS else min(max(seen, _SHORTEST_GAP), _LONGEST_GAP)
        self.due[is_train], self._seen[is_train] = gap, seen + gap
        for name in narrowed:
            self._check_ids(name, host_values(batch[name]))
        if is_train and group.trained:
            outputs = group.outputs(True)
            for loss in self._losses:
                shape = outputs[self._heads[loss]].shape if loss in self._heads else None
                self._check_targets(loss, batch, shape)
            if any(_has_nan(output._buffer) for output in outputs):
                self._report_nan("the outputs hold NaN", [n for n, one in batch.items() if not _is_finite(one)])
            self._scan(group, _SMALL)

    def end_epoch(self, group: ExecutorGroup, steps: int, has_met_nan: bool) -> None:
        """A NaN that a batch brought in between two looks stays in the parameters, or shows in the metric.

        A table is scanned only if that costs little beside the epoch's steps.
        """
        self._scan(group, max(steps * _SCANNED_A_STEP, _ALWAYS_SCANNED))
        if has_met_nan:
            self._report_nan("some outputs or labels were NaN", [])

    def check_given(self, sources: Mapping[str, Buffer]) -> None:
        for name, buffer in sources.items():
            if not source_of(buffer) and _has_nan(buffer):
                self._warn("nan", "", f"the value given for {name!r} holds NaN")

    def _scan(self, group: ExecutorGroup, limit: int) -> None:
        for name in group.trained:
            buffer = group.copies[name][0]._buffer
            stored = buffer.count * buffer.width if isinstance(buffer, RowSparse) else math.prod(buffer.shape)
            if stored <= limit and _has_nan(buffer):
                self._report_nan(f"the parameter {name!r} holds NaN", [])

    def _report_nan(self, finding: str, inputs: list[str]) -> None:
        cause = f"The batch for {inputs[0]!r} holds NaN or infinity: fill in or drop those values" if inputs else ""
        guess = "Look for NaN or infinity in the data and the labels, or lower the learning rate"
        self._warn("nan", "", f"{finding}, so training cannot work. {cause or guess}. {_FIND_IT}")

    def _check_ids(self, name: str, values: np.ndarray) -> None:
        if not (values.size and max(-float(values.min()), float(values.max())) > 2**24):
            return
        # Floats are taken for ids only if all are whole numbers, and some would change.
        with np.errstate(over="ignore"):
            if values.dtype.kind == "f" and (
                (values != np.floor(values)).any() or (values.astype("f") == values).all()
            ):
                return
        self._warn(
            "ids",
            name,
            f"{name!r} is bound as float32, which rounds this batch's integers above 2**24. "
            f"To keep ids exact, bind it as mx.io.DataDesc({name!r}, shape, 'int64')",
        )

    def _check_targets(self, loss: Node, batch: Mapping[str, Buffer], shape: tuple[int, ...] | None) -> None:
        name, weight_name = variable_in(loss, "label") or "", variable_in(loss, SAMPLE_WEIGHT) or ""
        weights = host_values(batch[weight_name]).ravel() if weight_name in batch else None
        if weights is not None and (bad := weights[~((weights >= 0) & np.isfinite(weights))]).size:
            message = f"{weight_name!r} holds {bad[0]:g}, but sample weights must be finite and at least 0"
            self._warn("label", weight_name, message)
        if name not in batch or not (labels := host_values(batch[name])).size:
            return
        if weights is not None and batch[name].stype == DENSE and weights.size and labels.size % weights.size == 0:
            labels = labels.reshape(weights.size, -1)[weights != 0]
        if (missing := labels[~np.isfinite(labels)]).size:
            cure = "Drop those rows, or give them a sample_weight of 0"
            self._warn("nan", "", f"{name!r} holds the label {missing[0]:g}, which turns the model to NaN. {cure}")
        for is_bad, need in _label_faults(loss, labels, batch[name].shape, shape):
            if is_bad.any():
                self._warn("label", name, f"{name!r} holds the label {labels[is_bad][0]:g}, but {need}")

    def _warn(self, kind: str, name: str, message: str) -> None:
        if (kind, name) not in self._reported:
            self._reported.add((kind, name))
            warnings.warn(message, stacklevel=depth_of_caller())


def _label_faults(
    loss: Node, labels: np.ndarray, label_shape: tuple[int, ...], shape: tuple[int, ...] | None
) -> Iterator[tuple[np.ndarray, str]]:
    """For each way in which labels can be out of the loss's range: which of them are, and what the loss needs."""
    kind = loss.op and loss.op.name
    if kind == "LogisticRegressionOutput":
        need = f"{kind} needs labels from 0 to 1 and would learn a bad model."
        yield labels < 0, f"{need} For labels of -1 and +1, use (label + 1) / 2"
        yield labels > 1, f"{need} Number the two classes 0 and 1"
    elif kind in ("SoftmaxOutput", "SVMOutput") and shape is not None:
        if math.prod(shape) == shape[0]:
            yield np.isfinite(labels), f"{kind} has only one class. For one score a row, use LogisticRegressionOutput"
            return
        if label_shape == shape:
            yield (labels < 0) | (labels > 1), f"a label with the shape of {kind}'s output holds probabilities"
            return
        classes = math.prod(shape) // max(math.prod(label_shape), 1)
        is_bad = (labels < 0) | (labels >= classes)
        if getattr(loss.attrs, "use_ignore", False):
            is_bad &= labels != loss.attrs.ignore_label
        advice = "Number the classes from 0" + (", or set use_ignore and ignore_label" * (kind == "SoftmaxOutput"))
        yield is_bad, f"{kind} has the classes 0 to {classes - 1} and would learn a bad model. {advice}"


def _is_wider(dtype: np.dtype) -> bool:
    """Whether it holds integers that float32 does not."""
    return dtype.itemsize >= (8 if dtype.kind == "f" else 4)


def _stored(buffer: Buffer) -> np.ndarray:
    return buffer.values if isinstance(buffer, Csr | RowSparse) else buffer.dense_array()


def host_values(buffer: Buffer) -> np.ndarray:
    return buffer.device.to_host(_stored(buffer))


def _is_finite(buffer: Buffer) -> bool:
    return bool(np.isfinite(host_values(buffer)).all())


def _has_nan(buffer: Buffer) -> bool:
    with buffer.device.current():
        values = _stored(buffer)
        return values.size > 0 and math.isnan(float(values.min()))


def report_densified(name: str, source: Buffer, target: Buffer, fallback: str) -> bool:
    """Apply the fallback policy to copying `source` into the input `target`, and say whether it warned."""
    if source.stype == DENSE or target.stype != DENSE:
        return False
    size = math.prod(target.shape) * target.dtype.itemsize
    message = (
        f"the {source.stype} batch for {name!r} is made dense ({size:,} bytes on every step), because its variable is: "
        f"declare it as mx.sym.Variable({name!r}, stype={source.stype!r})"
    )
    if fallback in ("error", "strict"):
        raise MXNetError(message)
    if warns := fallback == "warn" and size >= WARN_FROM:
        warnings.warn(message, FallbackWarning, stacklevel=depth_of_caller())
    return warns
