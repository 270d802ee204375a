"""A dense matrix that is read only where a CSR matrix has entries is computed only there.

That turns `csr * dot(a, b.T)` into a sampled product (SDDMM), and so too the gradient of a CSR variable on its pattern.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import cast

from symrt.graph.passes.cleanup import remove_dead
from symrt.graph.typed import Graph, Instruction, Tensor
from symrt.ops.core import formula
from symrt.ops.core.builder import Value
from symrt.ops.core.evaluate import working_dtype
from symrt.ops.core.formula import Expr
from symrt.ops.internal.csr import csr_parts
from symrt.ops.library.graphs import at_pattern
from symrt.storage.buffers import CSR, DENSE


def declare_pattern(graph: Graph, matrix: Tensor) -> None:
    """Give a CSR variable's gradient the variable's own pattern."""
    if matrix.stype == CSR and (gradient := graph.gradients.get(matrix)):
        graph.gradients[matrix] = cast(Tensor, at_pattern(graph, matrix, gradient))


def _is_mask(step: Instruction) -> bool:
    return step.op.name == "_sparse_map" and step.output.stype == CSR and isinstance(step.attrs.pattern, int)


def _is_formula(step: Instruction) -> bool:
    if step.op.name == "_sparse_map" or (step.op.name == "_drop" and len(step.inputs) == 2):
        return True
    return step.op.name == "_map" and not step.attrs.kept and all(t.dtype == step.output.dtype for t in step.inputs)


def _is_expansion(step: Instruction) -> bool:
    return step.op.name == "cast_storage" and step.inputs[0].stype == CSR


def _is_product(step: Instruction) -> bool:
    """Perhaps transposed."""
    if step.op.name == "transpose":
        return step.attrs.axes in ((), (1, 0)) and step.inputs[0].made_by("_matmul") is not None
    return step.op.name == "_matmul"


def find_masked(graph: Graph, counts: Callable[[Instruction], bool] = lambda reader: True) -> set[Tensor]:
    """The products and formulas of which every reader that `counts` needs only the elements on a CSR pattern."""
    masked: set[Tensor] = set()
    if not any(map(_is_mask, graph.instructions)):
        return masked
    readers, overwritten = graph.readers(), graph.overwritten()
    for step in reversed(graph.instructions):
        out = step.output
        uses = [use for use in readers[out] if use is None or counts(use)]
        if (
            (out.stype, out.rank, out.dtype.kind) == (DENSE, 2, "f")
            and (_is_product(step) or _is_formula(step) or _is_expansion(step))
            and overwritten.isdisjoint(tensor.base for tensor in (out, *step.inputs))
            and uses
            and all(use and _samples(use, out, masked) for use in uses)
        ):
            masked.add(out)
    return masked


def _samples(use: Instruction, tensor: Tensor, masked: Collection[Tensor]) -> bool:
    if use.op.name == "transpose":
        return use.output in masked
    return use.output.shape == tensor.shape and (_is_mask(use) or (use.output in masked and _is_formula(use)))


def _vanishes(expr: Expr, zeros: Collection[int]) -> bool:
    """Whether a formula is 0 if the arguments of these numbers are, and the others are finite."""
    found: set[Expr] = set()
    for part in formula.parts((expr,)):
        is_zero = [operand in found for operand in part.operands]
        if (
            (part.name == "argument" and part.value in zeros)
            or (part.name == "constant" and part.value == 0)
            or (part.name == "multiply" and any(is_zero))
            or (part.name in ("divide", "negative") and is_zero[0])
            or (part.name in ("add", "subtract", "where") and all(is_zero[-2:]))
        ):
            found.add(part)
    return expr in found


def _skip_zeros(graph: Graph) -> None:
    """Backward's products and sums read a dense matrix only on a CSR pattern, if it is zero everywhere else."""
    patterns: dict[Tensor, Tensor] = {}

    def visit(step: Instruction) -> Sequence[Value] | None:
        out, attrs = step.output, step.attrs
        if not step.origin.backward or out.stype != DENSE or out.dtype.kind != "f":
            return None
        if _is_expansion(step):
            patterns[out] = step.inputs[0]
        known = {i: patterns[tensor] for i, tensor in enumerate(step.inputs) if tensor in patterns}
        if not known:
            return None
        i, pattern = next(iter(known.items()))
        if step.op.name == "_matmul":
            inputs = [at_pattern(graph, pattern, t) if n == i else t for n, t in enumerate(step.inputs)]
            return graph.apply_all("dot", *inputs, **vars(attrs), forward_stype=DENSE)
        if step.op.name == "_map" and attrs.domain == pattern.shape:
            if not attrs.kept:
                zeros = [n for n, other in known.items() if other is pattern]
                patterns.update({out: pattern} if _vanishes(attrs.expr, zeros) else {})
            elif attrs.expr is formula.argument(i) and out.dtype == pattern.dtype:
                return [graph.sum_to(at_pattern(graph, pattern, step.inputs[i]), out.shape)]
        return None

    if any(map(_is_expansion, graph.instructions)):
        graph.rewrite(visit)
        remove_dead(graph)


def sample_products(graph: Graph) -> None:
    _skip_zeros(graph)
    masked = find_masked(graph)
    position = {step: i for i, step in enumerate(graph.instructions)}

    def sampled_sources(mask: Instruction) -> list[Instruction]:
        """In running order."""
        found, stack = set(), list(mask.inputs)
        while stack:
            tensor = stack.pop()
            if tensor in masked and (step := cast(Instruction, tensor.producer)) not in found:
                found.add(step)
                stack += step.inputs if _is_formula(step) else ()
        return sorted(found, key=position.__getitem__)

    def visit(mask: Instruction) -> Sequence[Value] | None:
        if not _is_mask(mask) or masked.isdisjoint(mask.inputs):
            return None
        pattern, sampled = mask.inputs[mask.attrs.pattern], dict[Value, Value]()
        for step in sampled_sources(mask):
            if _is_product(step):
                sampled[step.output] = _sampled_product(graph, pattern, step)
            elif step.op.name == "_drop":
                data, seed = (sampled.get(tensor, tensor) for tensor in step.inputs)
                settings = {"p": step.attrs.p, "shared": step.attrs.shared}
                sampled[step.output] = graph.apply("_drop_csr", at_pattern(graph, pattern, data), seed, **settings)
            elif _is_expansion(step):
                sampled[step.output] = step.inputs[0]
            else:
                inputs = [sampled.get(tensor, tensor) for tensor in step.inputs]
                attrs = {"expr": step.attrs.expr, "domain": pattern.shape, "pattern": len(inputs), "stype": CSR}
                sampled[step.output] = graph.apply("_sparse_map", *inputs, pattern, **attrs)
        return graph.apply_all("_sparse_map", *(sampled.get(t, t) for t in mask.inputs), **vars(mask.attrs))

    if masked:
        graph.rewrite(visit)


def _sampled_product(graph: Graph, pattern: Tensor, step: Instruction) -> Value:
    dtype, is_transposed = step.output.dtype, step.op.name == "transpose"
    step = cast(Instruction, step.inputs[0].producer) if is_transposed else step
    factors = []
    for matrix, needs_transposing in zip(step.inputs, (step.attrs.transpose_a, not step.attrs.transpose_b)):
        rows = graph.cast(_transposed(graph, matrix) if needs_transposing else matrix, working_dtype(dtype))
        factors.append(graph.reshape(rows, (rows.shape[0], 1, rows.shape[1])))
    indptr, columns, _ = csr_parts(graph, pattern)
    lhs, rhs = factors[::-1] if is_transposed else factors
    values = graph.apply("_entry_products", indptr, columns, lhs, rhs, length=columns.shape[0])
    values = graph.cast(graph.reshape(values, columns.shape), dtype)
    return graph.apply("_from_parts", indptr, columns, values, shape=pattern.shape)


def _transposed(graph: Graph, matrix: Tensor) -> Value:
    step = matrix.made_by("transpose")
    return step.inputs[0] if step and step.attrs.axes in ((), (1, 0)) else graph.apply("transpose", matrix)
