"""A training step's exchanges with other ranks. symrt/distributed/step.py carries them out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np

from symrt.ops.core import attributes as attr
from symrt.ops.core.kernel import Call, Step, tuned
from symrt.ops.core.record import ANY, StorageRule, define
from symrt.storage.buffers import DENSE, Buffer
from symrt.storage.device import Array

Parts = Sequence[Buffer]  # of a gradient: a whole array, or a compact one and its rows


class Exchange(Protocol):
    def offer(self, gradients: Mapping[str, Parts]) -> None:
        """Make these this rank's gradients in the next `sum`. They must not change until then."""

    def sum(self) -> Mapping[str, Sequence[Array]]:
        """On all ranks together. Each parameter's sum: flat values and, for a shard of a table, their rows."""

    def add_up(self, numbers: np.ndarray) -> None:
        """On all ranks together, overwrite an array with its sum."""


def _by_name(names: Sequence[str], buffers: Sequence[Buffer]) -> dict[str, list[Buffer]]:
    parts: dict[str, list[Buffer]] = {name: [] for name in names}
    for name, buffer in zip(names, buffers):
        parts[name].append(buffer)
    return parts


@tuned("cpu", "_offer_gradients")  # so that it is not prepared again for each number of rows
def to_other_ranks(call: Call) -> Step:
    gradients = _by_name(call.attrs.names, call.inputs)
    return lambda: call.attrs.exchange.offer(gradients)


define(
    "_offer_gradients",
    "Hands this rank's gradients to the `exchange`. `names` has the parameter of each input: a whole gradient is one "
    "input, and a compact one is two.",
    internal=True,
    inputs=lambda attrs: attrs.names,
    outputs=(),
    attrs={"exchange": attr.opaque(), "names": attr.opaque()},
    storage=[StorageRule(ANY, DENSE)],
    prepare=to_other_ranks,
    opaque=True,
)


def _prepare_sums(call: Call) -> Step:
    outputs, counts = _by_name(call.attrs.names, call.outputs), call.attrs.counts

    def step() -> None:
        for name, arrays in call.attrs.exchange.sum().items():
            if name in counts:
                call.sizes[counts[name]] = len(arrays[1])
            for out, array in zip(outputs[name], arrays):
                out.memory.array = array  # type: ignore[attr-defined]

    return step


SUM_OVER_RANKS = define(
    "_sum_over_ranks",
    "The sums of the gradients that the ranks have offered. `names` has the parameter of each output. That of a "
    "sharded table is compact, and `counts` has the symbol for its number of rows.",
    internal=True,
    inputs=(),
    outputs=lambda attrs: attrs.names,
    attrs={"exchange": attr.opaque(), "names": attr.opaque(), "counts": attr.opaque()},
    prepare=_prepare_sums,
    borrows_memory=True,
    opaque=True,
)


def _prepare_total(call: Call) -> Step:
    (own, common), (out,), device = call.inputs, call.outputs, call.device

    def step() -> None:
        total = np.array(device.to_host(own.array))
        call.attrs.exchange.add_up(total)
        out.array[...] = device.from_host(total) + common.array

    return step


define(
    "_total_over_ranks",
    "The sum of every rank's `own` array, plus one that they have in `common`.",
    internal=True,
    inputs=("own", "common"),
    attrs={"exchange": attr.opaque()},
    prepare=_prepare_total,
    opaque=True,
)
