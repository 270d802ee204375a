"""Operators through an executor. Gradients are finite differences of the references."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from tools.differential.compare import Path
from tools.differential.expected import Array, Expected, Slopes
from tools.differential.families.executors import START
from tools.differential.references import _refusals
from tools.differential.references._operators import Call, convert

_NO_GRADIENT = re.compile(
    "BlockGrad|s_like|round|rint|ceil|floor|trunc|fix|arg|topk|_array|equal|greater|lesser|logical"
)


def expect(case: dict[str, Any], mxnet: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    call = Call(case)
    if call.record.loss and case["inputs"][0]["req"] != "null":  # labels that it cannot use are refused at bind
        call.record.loss(*call.arrays, **call.attrs)
        _refusals.check_loss_settings(call.name, call.arrays, call.attrs)
    for label, training in (("prediction", False), ("outputs", True)):
        outputs = call.outputs(training)
        if case["head_stype"] and len(outputs) == 1:
            outputs = [_stored_as(outputs[0], case["head_stype"], call)]
        yield label, outputs
    arguments = case["inputs"][:3] if call.name == "BatchNorm" else case["inputs"]
    reqs = {at: given["req"] for at, given in enumerate(arguments) if given["req"] != "null"}
    if not reqs:
        return
    if 0 in reqs:
        _refusals.check_labels(call.name, call.arrays, call.attrs)
    yield "auxiliary", _moving_statistics(call) if call.name == "BatchNorm" else {}
    rng = np.random.RandomState(case["head_seed"])
    heads = [convert(rng.uniform(1, 2, out.values.shape), out.values.dtype).astype(float) for out in outputs]
    stype = _gradient_stype(call, case["head_stype"])
    gradients = {
        f"x{at}": replace(_gradient(call, at, heads, mxnet.get("gradient", {}).get(f"x{at}")), stype=stype)
        for at in reqs
    }
    yield "gradient", gradients
    if "add" in reqs.values():
        yield "added", {f"x{at}": _Added(gradients[f"x{at}"]) for at, req in reqs.items() if req == "add"}


def _stored_as(output: Array, stype: str, call: Call) -> Array:
    """An output that is cast loses its zeros, unless it has that storage type already."""
    if output.values.ndim != 2 and stype == "csr":
        raise ValueError("a csr array is a matrix")
    keeps_rows = call.name == "dot" and call.stypes[0] == "csr" and call.attrs.get("transpose_a")
    keeps_rows = (
        keeps_rows and call.attrs.get("forward_stype", None if call.attrs.get("transpose_b") else stype) == stype
    )
    return Array(output.values, stype, output.stored if keeps_rows else output.values != 0)


def _moving_statistics(call: Call) -> dict[str, Array]:
    x, _, _, *moving = call.arrays
    axis, momentum = (
        call.attrs.get("axis", 1),
        1 if call.attrs.get("use_global_stats") else call.attrs.get("momentum", 0.9),
    )
    channels = np.moveaxis(x, axis, 0).reshape(x.shape[axis], -1)
    return {
        name: Array((momentum * old + (1 - momentum) * new).astype(call.dtype))
        for name, old, new in zip(("x3", "x4"), moving, (channels.mean(1), channels.var(1)))
    }


def _gradient_stype(call: Call, head_stype: str | None) -> str | None:
    """The storage type of the gradient of a CSR input that stays CSR, as docs/mxnet.md gives it."""
    if call.kept_stype() != "csr":
        return None
    is_always_csr = call.name in ("take", "slice_axis") or call.attrs.get("scalar", 0) > 1
    return "csr" if is_always_csr or head_stype is None else "default"


def _gradient(call: Call, position: int, heads: list[np.ndarray], theirs: dict[str, Any] | None) -> Array:
    if call.name == "BatchNorm":  # its mean and variance are for watching
        heads = heads[:1]
    left, right = (heads[0], heads[0]) if call.name == "Cast" else call.slopes(position, heads)
    if call.name == "SoftmaxOutput" and call.attrs.get("out_grad") and position == 0:
        left, right = left * heads[0], right * heads[0]
    if (call.name, position) in (("_mod", 1), ("broadcast_mod", 1), ("_rmod_scalar", 0)):
        left, right = np.where(call.arrays[position] == 0, np.nan, [left, right])  # it jumps ever faster near 0
    if call.name == "log1p":  # outside its domain, the formula of the slope still has a value
        left, right = np.where(call.arrays[0] < -1, heads[0] / (1 + call.arrays[0]), [left, right])
    their_values = theirs["values"] if theirs and theirs["values"].shape == left.shape else None
    # A gradient that passes is stored where the head gradient is, which is everywhere, even if its values are 0.
    stored = np.array(not _NO_GRADIENT.search(call.name) and (call.name, position) != ("where", 0))
    if call.name == "dot" and call.stypes[0] == "csr":
        stored = call.stored(0).any(axis=0)[:, None]
    return Array(Slopes(left, right, call.given[position].dtype, their_values), stored=stored)


class _Added(Expected):
    """A gradient that is added to its buffer. A dense one holds START before, and a sparse one nothing."""

    def __init__(self, written: Array) -> None:
        self._written = written

    def _for(self, answer: Any) -> Array:
        start = START * (answer["stype"] == "default")
        return replace(self._written, values=replace(self._written.values, start=start))

    def accepts(self, answer: Any, tolerance: float | None) -> bool:
        return self._for(answer).accepts(answer, tolerance)

    def confirms(self, answer: Any, part: Path, tolerance: float | None) -> bool:
        return self._for(answer).confirms(answer, part, tolerance)
