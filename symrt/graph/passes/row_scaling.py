"""Formulas that only multiply each row of an array by a number: masks, weights, the divisor of a mean, broadcasts.

A kernel that sums rows can do that itself, given a weight for each entry, and the scaled rows are then never written.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from symrt.graph.typed import Graph, Instruction, Tensor
from symrt.ops.core import formula
from symrt.ops.core.builder import Value
from symrt.ops.core.formula import Expr
from symrt.storage.dtypes import FLOAT16

_LEAST_WIDTH = 8  # for narrower rows, a weight for each entry costs a CPU as much as it saves


class Scaling(NamedTuple):
    """A `_map`, and which of its inputs has the rows."""

    step: Instruction
    place: int

    @property
    def source(self) -> Tensor:
        return self.step.inputs[self.place]

    @property
    def broadcasts(self) -> bool:
        return self.source.shape != self.step.output.shape


def count_uses(graph: Graph) -> Counter[Tensor]:
    """How often each tensor's memory is read, under whatever shape."""
    read = [tensor for step in graph.instructions if not step.op.view for tensor in step.inputs]
    return Counter(tensor.base for tensor in (*read, *graph.results()))


def find_scaling(tensor: Tensor, width: int) -> Scaling | None:
    """What made `tensor`, if that scales rows of this width."""
    step = tensor.base.made_by("_map")
    if step is None or step.attrs.kept or step.output.shape[-1] != width or width < _LEAST_WIDTH:
        return None
    places = [place for place, source in enumerate(step.inputs) if source.shape[-1] != 1]
    if len(places) != 1 or step.output.dtype.kind != "f":
        return None
    is_exact = step.output.dtype == FLOAT16  # a weight such as 1 / 3 would lose too much
    return Scaling(step, places[0]) if _is_multiple(step.attrs.expr, formula.argument(places[0]), is_exact) else None


def _is_multiple(expr: Expr, x: Expr, is_exact: bool) -> bool:
    """Whether `expr` is `x` times something that does not depend on `x`."""
    if expr is x:
        return True
    places = [place for place, operand in enumerate(expr.operands) if x in formula.parts((operand,))]
    if len(places) != 1:
        return False
    (place,) = places
    if expr.name == "where":
        keeps_scale = place > 0 and _is_zero(expr.operands[3 - place])
    else:
        keeps_scale = not is_exact and (expr.name == "multiply" or (expr.name, place) == ("divide", 0))
    return keeps_scale and _is_multiple(expr.operands[place], x, is_exact)


def _is_zero(expr: Expr) -> bool:
    return expr.name == "constant" and expr.value == 0


def masks(chain: Sequence[Scaling]) -> bool:
    """Whether a factor of 0 may stand for a row that is replaced by zeros, whatever it holds."""
    return any(part.name == "where" for link in chain for part in formula.parts((link.step.attrs.expr,)))


def factors_of(graph: Graph, chain: Sequence[Scaling]) -> Value | None:
    """What `chain`, which is listed from its end, makes of rows that are one 1 each. None, if it only broadcasts."""
    factors = None
    for step, place in reversed(chain):
        if factors is None and not formula.operation_count(step.attrs.expr):
            continue
        inputs: list[Value] = list(step.inputs)
        dtype, column = step.output.dtype, (*inputs[place].shape[:-1], 1)
        inputs[place] = graph.full((1,), dtype, 1) if factors is None else graph.reshape(factors, column)
        factors = graph.apply("_map", *inputs, expr=step.attrs.expr, domain=(*step.output.shape[:-1], 1), dtype=dtype)
    return factors
