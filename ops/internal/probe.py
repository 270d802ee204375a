"""A probe shows a value, or its gradient, to a function. It acts row by row, and after lowering nothing reads it.

So a graph with probes computes the same rows, and has the same gradients, as the graph without them.
"""

from __future__ import annotations

from typing import Any

from symrt.ops.core import attributes as attr
from symrt.ops.core.builder import Application, Builder, Value
from symrt.ops.core.inference import from_inputs, like_input
from symrt.ops.core.record import ANY, StorageRule, define
from symrt.storage.buffers import DENSE, STYPES

_FIELDS: dict[str, Any] = {"internal": True, "variadic": "num_args", "dtype": like_input(0)}


def _lower(builder: Builder, node: Application) -> Value:
    if node.attrs.forward:
        builder.apply("_show", *node.inputs, to=node.attrs.forward)
    return node.inputs[0]


def _gradient(builder: Builder, node: Application, i: int) -> Value | None:
    return None if i else builder.apply("_probe", node.grad, *node.inputs[1:], forward=node.attrs.backward)


PROBE = define(
    "_probe",
    "Its first input. `forward` and `backward`, if given, are called with the buffer of that and of its gradient. "
    "If it is some rows of a taller array, they also get the second input, which has the numbers of those rows.",
    attrs={"num_args": attr.integer(), "forward": attr.opaque(None), "backward": attr.opaque(None)},
    shape=like_input(0),
    storage=[StorageRule((stype, DENSE), stype, pattern=0) for stype in STYPES],
    lower=_lower,
    gradient=_gradient,
    rowwise=lambda node: (0,),
    takes_row_numbers=True,
    **_FIELDS,
)
define(
    "_show",
    "Calls `to` with the buffers of its inputs. Its output means nothing.",
    attrs={"num_args": attr.integer(), "to": attr.opaque()},
    shape=from_inputs(lambda *_: (1,)),
    storage=[StorageRule(ANY, DENSE)],
    prepare=lambda call: lambda: call.attrs.to(*call.inputs),
    opaque=True,
    observes=True,
    **_FIELDS,
)
