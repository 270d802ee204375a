"""How operands broadcast when the user did not ask for it by name, as in `a + b` on symbols.

A broadcast does not tell an unknown shape. But most operands have one shape, so once nothing more follows for certain,
inference guesses that they do.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from symrt.ops.core.attributes import Attrs
from symrt.ops.core.builder import Application, Builder, Value
from symrt.ops.core.inference import UNKNOWN, Shapes, broadcast_shapes, describe_shape, left_pad
from symrt.ops.core.record import OPERATORS, Operator, StorageRule
from symrt.storage.device import Shape
from symrt.storage.errors import MXNetError

# What Python's operators apply to two symbols, by the name of the operator that takes only arrays of one shape.
PYTHON_OPERATORS: dict[str, Operator] = {}


def broadcast_operands(first: Shape, second: Shape) -> Shape:
    """NumPy's rule, except that a column does not meet a vector of its own length."""
    shorter, longer = sorted((first, second), key=len)
    if longer == (*shorter, 1) and UNKNOWN not in shorter and any(size != 1 for size in shorter):
        raise MXNetError(
            f"shapes {first} and {second} would pair every element with every other. To pair them one to one, write "
            f"b[..., None] for the array of shape {shorter}, or a[..., 0] for the other; for every pair, write b[None]"
        )
    try:
        return broadcast_shapes(first, second)
    except MXNetError as error:
        raise MXNetError(f"{error}{_advice(shorter, longer)}") from None


def _advice(shorter: Shape, longer: Shape) -> str:
    if len(shorter) < len(longer) and Shapes.merge(shorter, longer[: len(shorter)]):
        added = ", None" * (len(longer) - len(shorter))
        return f". Axes are matched from the last, so write b[...{added}] for that of shape {describe_shape(shorter)}"
    return ". Counted from the last, each pair of sizes must be equal or have a 1; None in an index adds such an axis"


def differ(shapes: Sequence[Shape | None]) -> bool:
    """Whether what is known of some shapes shows that one is stretched, or is meant to be."""
    known = [shape for shape in shapes if shape is not None]
    if len({len(shape) for shape in known}) > 1:
        return True
    return any(1 in sizes and len(set(sizes)) > 1 for sizes in zip(*known))


def guess_sizes(shapes: Shapes, inputs: Sequence[int] = (0, 1)) -> None:
    """Guess that what is unknown of these inputs is not stretched. A size of 1 beside it tells nothing."""
    out = shapes.outputs[0]
    known = [shape for shape in (out, *(shapes.inputs[i] for i in inputs)) if shape is not None]
    if not known:
        return
    widest = broadcast_shapes(*known)
    if out is not None and len(out) == len(widest):
        widest = tuple(other if size == UNKNOWN else size for size, other in zip(out, widest))
    for i in inputs:
        if (shape := shapes.inputs[i]) is not None:
            pairs = zip(left_pad(shape, len(widest)), widest)
            shapes.set_input(i, tuple(other if size == UNKNOWN else size for size, other in pairs)[-len(shape) :])
        elif widest == out or any(size != 1 for size in widest):
            shapes.set_input(i, widest)


def guess_ones(shapes: Shapes, inputs: Sequence[int] = (0, 1)) -> None:
    """The last resort, as for a batch of one row: if these inputs and the output can have one shape, they do."""
    common = None
    for shape in (shapes.outputs[0], *(shapes.inputs[i] for i in inputs)):
        if shape is not None and (common := Shapes.merge(common or shape, shape)) is None:
            return
    shapes.unify(inputs)


def _shape(shapes: Shapes) -> None:
    lhs, rhs = shapes.inputs
    if lhs is not None and rhs is not None:
        shapes.set_output(0, lhs if lhs == rhs else broadcast_operands(lhs, rhs))


def _may_be_alike(_: Attrs, shapes: Sequence[Shape | None]) -> bool:
    lhs, rhs = shapes
    return lhs is None or rhs is None or Shapes.merge(lhs, rhs) is not None


def _mirrored(rule: StorageRule) -> StorageRule:
    """The same rule for operands that come in the other order."""
    when, pattern = rule.when, rule.pattern
    assert when is not None and isinstance(pattern, int)
    return StorageRule(
        rule.inputs[::-1], rule.output, when=lambda attrs, shapes: when(attrs, shapes[::-1]), pattern=1 - pattern
    )


def define_python_operator(same_shape: str, broadcast: str, commutes: bool = False, **fields: Any) -> None:
    """One that is `same_shape`, with its sparse kernels, if the shapes turn out equal, and otherwise `broadcast`."""

    def lower(builder: Builder, node: Application) -> Value:
        lhs, rhs = node.inputs
        if lhs.shape == rhs.shape:
            return builder.apply(same_shape, lhs, rhs)
        return builder.apply(broadcast, *((rhs, lhs) if node.rule in mirrored else (lhs, rhs)))

    strict, rules = OPERATORS[same_shape], OPERATORS[broadcast].storage
    mirrored = [_mirrored(rule) for rule in rules] if commutes else []
    PYTHON_OPERATORS[same_shape] = replace(
        strict,
        shape=_shape,
        guesses=(guess_sizes, guess_ones),
        storage=[*(replace(rule, when=_may_be_alike) for rule in strict.storage), *rules, *mirrored],
        lower=lower,
        gradient=None,
        saved_as=lambda shapes: broadcast if differ(shapes) else None,
        **fields,
    )
