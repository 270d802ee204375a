"""Warnings about batches that would train a bad or a slow model without any error.

A check is called with a batch's buffers until it returns True, so a steady step pays for none of them.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterable, Sequence

from symrt.graph.symbolic import Entry, Node, topological_order
from symrt.runtime.fallback import WARN_FROM, FallbackWarning, depth_of_caller
from symrt.storage.buffers import DENSE, Buffer, Csr
from symrt.storage.errors import MXNetError

Check = Callable[[Sequence[Buffer]], bool]

_KEEPS_VALUES = {"Reshape", "Flatten", "expand_dims", "squeeze", "Cast", "_copy", "BlockGrad", "cast_storage"}


def label_variables(heads: Iterable[Entry], operator: str | None = None) -> set[str]:
    """The variables whose values are the label of a loss, or of one kind of loss."""
    names = set()
    for node in topological_order(heads):
        if node.op and operator in (None, node.op.name):
            for slot, entry in zip(node.op.input_names(node.attrs), node.inputs):
                if slot == "label" and (source := _origin(entry.node)).op is None:
                    names.add(source.name)
    return names


def _origin(node: Node) -> Node:
    while node.op and node.op.name in _KEEPS_VALUES:
        node = node.inputs[0].node
    return node


class _Sampling:
    """Looks at one input in each of the first batches, then ever more rarely, until `_decide` returns True."""

    def __init__(self, name: str, position: int) -> None:
        self.name, self.position = name, position
        self._seen = self._next = 0
        self._is_done = False

    def __call__(self, buffers: Sequence[Buffer]) -> bool:
        self._seen += 1
        if self._seen > self._next and not self._is_done:
            self._next = self._seen + self._seen // 16
            buffer = buffers[self.position]
            values = buffer.device.to_host(buffer.values if isinstance(buffer, Csr) else buffer.dense_array())
            self._is_done = bool(values.size) and self._decide(float(values.min()), float(values.max()))
        return self._is_done

    def _decide(self, least: float, most: float) -> bool:
        raise NotImplementedError


class NegativeLabels(_Sampling):
    """Only labels of 1 leave it open whether the other class is written as 0 or as -1."""

    def _decide(self, least: float, most: float) -> bool:
        if least < 0:
            warnings.warn(
                f"{self.name!r} holds the label {least:g}, but LogisticRegressionOutput needs labels from 0 to 1 and "
                "would learn a bad model. For labels of -1 and +1, use (label + 1) / 2",
                stacklevel=depth_of_caller(),
            )
        return least < 1


class RoundedIds(_Sampling):
    """For integers fed to a float32 input."""

    def _decide(self, least: float, most: float) -> bool:
        if is_rounded := max(-least, most) > 2**24:
            warnings.warn(
                f"{self.name!r} is bound as float32, which rounds this batch's integers above 2**24. "
                f"To keep ids exact, bind it as mx.io.DataDesc({self.name!r}, shape, 'int64')",
                stacklevel=depth_of_caller(),
            )
        return is_rounded or self._seen >= 16


def report_densified(name: str, source: Buffer, target: Buffer, fallback: str) -> bool:
    """Apply the fallback policy to copying `source` into the input `target`, and say whether it warned."""
    if source.stype == DENSE or target.stype != DENSE:
        return False
    size = math.prod(target.shape) * target.dtype.itemsize
    message = (
        f"the {source.stype} batch for {name!r} is made dense ({size:,} bytes on every step), because its variable is: "
        f"declare it as mx.sym.Variable({name!r}, stype={source.stype!r})"
    )
    if fallback == "error":
        raise MXNetError(message)
    if warns := fallback == "warn" and size >= WARN_FROM:
        warnings.warn(message, FallbackWarning, stacklevel=depth_of_caller())
    return warns
