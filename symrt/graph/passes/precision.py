"""Applies a program's precision to its dense float32 products. Everything else stays as it is."""

from __future__ import annotations

from collections.abc import Sequence

from symrt.graph.typed import Graph, Instruction, Tensor
from symrt.ops.core.builder import Value
from symrt.storage.dtypes import FLOAT32

_LEAST_SIDE = 8  # a thinner product is limited by reading its operands, so rounding them would gain nothing


def round_products(graph: Graph, precision: str) -> None:
    """For a lowered graph with its gradients. An operand is rounded once, for all the products that read it."""
    overwritten, rounded = graph.overwritten(), dict[Tensor, Value]()

    def operand(tensor: Tensor) -> Value:
        if precision == "tf32":  # the tensor cores round it themselves
            return tensor
        if tensor not in rounded or tensor.base in overwritten:
            rounded[tensor] = graph.apply("_to_bfloat16", tensor)
        return rounded[tensor]

    def visit(step: Instruction) -> Sequence[Value] | None:
        if step.op.name not in ("_matmul", "batch_dot") or step.output.dtype != FLOAT32 or _is_thin(step):
            return None
        transposes = {"transpose_a": step.attrs.transpose_a, "transpose_b": step.attrs.transpose_b}
        return graph.apply_all("_rounded_product", *map(operand, step.inputs), **transposes)

    graph.rewrite(visit)


def _is_thin(product: Instruction) -> bool:
    sides = [side for tensor in product.inputs for side in tensor.shape[-2:]]
    return any(isinstance(side, int) and side < _LEAST_SIDE for side in sides)
