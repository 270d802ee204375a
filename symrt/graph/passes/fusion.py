"""Fuses chains of dense elementwise work, and a sum at their end, into one formula."""

from __future__ import annotations

from symrt.graph.typed import Graph, Instruction, Tensor
from symrt.ops.core import formula
from symrt.ops.core.formula import Expr

MAX_INPUTS = 8
MAX_OPERATIONS = 24


def fuse_maps(graph: Graph) -> None:
    readers, overwritten = graph.readers(), graph.overwritten()
    # Taking in a formula that several others also take in gives its inputs more readers than they had.
    reader_count = {tensor: len(set(instructions)) for tensor, instructions in readers.items()}

    def can_inline(tensor: Tensor, consumer: Instruction) -> bool:
        producer = tensor.made_by("_map")
        if producer is None or producer.attrs.kept or any(source.base in overwritten for source in producer.inputs):
            return False
        expr = producer.attrs.expr
        if not formula.operation_count(expr):
            return True  # a broadcast or a constant costs nothing to repeat
        return (
            reader_count[tensor] == 1
            and tensor.shape == consumer.attrs.domain
            and producer.origin.backward == consumer.origin.backward
            and formula.is_printable("vector", expr) == formula.is_printable("vector", consumer.attrs.expr)
        )

    for instruction in graph.instructions:
        # Integer formulas truncate their results, which fusing would skip.
        if instruction.op.name == "_map" and instruction.output.dtype.kind == "f":
            for tensor in dict.fromkeys(instruction.inputs):
                if can_inline(tensor, instruction) and _inline(tensor, instruction) and reader_count[tensor] > 1:
                    assert tensor.producer is not None
                    for source in tensor.producer.inputs:
                        reader_count[source] += 1


def _inline(tensor: Tensor, consumer: Instruction) -> bool:
    """Make `consumer` compute `tensor` itself, unless that makes it too large."""
    producer = tensor.producer
    assert producer is not None
    inputs = list(dict.fromkeys([*(t for t in consumer.inputs if t is not tensor), *producer.inputs]))
    meaning = {source: formula.argument(i) for i, source in enumerate(inputs)}

    def restated(instruction: Instruction) -> Expr:
        arguments = {formula.argument(i): meaning[source] for i, source in enumerate(instruction.inputs)}
        if all(old is new for old, new in arguments.items()):  # as along a chain
            return instruction.attrs.expr
        return formula.substitute(instruction.attrs.expr, arguments)

    meaning[tensor] = restated(producer)
    expr = restated(consumer)
    if len(inputs) > MAX_INPUTS or formula.operation_count(expr) > MAX_OPERATIONS:
        return False
    consumer.inputs, consumer.attrs = inputs, consumer.attrs.replace(expr=expr, num_args=len(inputs))
    consumer.absorbed = (*producer.absorbed, producer.origin, *consumer.absorbed)[-MAX_OPERATIONS:]
    return True
