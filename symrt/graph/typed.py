"""The graph that gets compiled: a list of instructions over tensors whose types are fully known."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

import numpy as np

from symrt.graph.lines import Line, made_at
from symrt.ops.core.attributes import Attrs
from symrt.ops.core.builder import Application, Builder, Value
from symrt.ops.core.inference import UNKNOWN, Dtypes, Shapes
from symrt.ops.core.record import OPERATORS, Operator, StorageRule, output_stypes
from symrt.ops.core.sizes import Dimension, Size, dimensions_in, substitute
from symrt.ops.internal.finite import NotFiniteError
from symrt.storage.buffers import DENSE
from symrt.storage.device import Shape
from symrt.storage.dtypes import FLOAT32
from symrt.storage.errors import MXNetError

_MOST_DIMENSIONS = 64  # NumPy's limit

FORWARD, BACKWARD = "forward", "backward"
SUM, START, ADD, OFFER, UPDATE = "sum", "start", "add", "offer", "update"  # of a training step: see training.py


class Tensor(Value):
    """The output of an instruction or, with no producer, a variable or a head gradient."""

    __slots__ = ("producer",)

    def __init__(self, shape: Shape, dtype: np.dtype, stype: str, producer: Instruction | None = None) -> None:
        super().__init__(shape, dtype, stype)
        self.producer = producer

    def made_by(self, op_name: str) -> Instruction | None:
        return self.producer if self.producer and self.producer.op.name == op_name else None

    @property
    def given_stype(self) -> str:
        return self.producer.inputs[0].stype if self.producer and self.producer.is_fallback else self.stype

    @property
    def base(self) -> Tensor:
        """The tensor that owns the memory: this one, unless it is a view. A view's input is never a view."""
        return self.producer.inputs[0] if self.producer and self.producer.op.view else self


@dataclass(frozen=True, slots=True)
class Origin:
    """The user's node that an instruction works for."""

    name: str
    operator: str
    backward: bool = False
    step: str | None = None  # the phase of the training step, if it runs after the backward pass
    line: Line | None = field(default=None, compare=False)

    @property
    def phase(self) -> str:
        return self.step or (BACKWARD if self.backward else FORWARD)

    def __str__(self) -> str:
        node = f"{self.operator} {self.name!r}" if self.name else self.operator
        return f"the gradient of {node}" if self.backward else node


@dataclass(eq=False, slots=True)
class Instruction:
    op: Operator
    attrs: Attrs
    rule: StorageRule | None
    inputs: list[Tensor]
    outputs: list[Tensor]
    origin: Origin
    absorbed: tuple[Origin, ...] = ()  # the nodes whose work a rewrite moved into this instruction
    is_fallback: bool = False  # a cast to dense that nobody asked for

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    def application(self, grads: Sequence[Value | None] = ()) -> Application:
        return Application(self.attrs, self.inputs, self.outputs, self.rule, grads)


class RowGradient(NamedTuple):
    """A gradient that is zero except at `rows`, where it is the rows of `compact`. Spread, it would have `stype`."""

    compact: Tensor
    rows: Tensor
    stype: str


Visitor = Callable[[Instruction], Sequence[Value] | None]


class Graph(Builder):
    """Instructions in running order, forward ones first, and the tensors that are wanted of them."""

    def __init__(self) -> None:
        self.instructions: list[Instruction] = []
        self.outputs: list[Tensor] = []
        self.heads: list[Tensor] = []  # a gradient for each output
        self.gradients: dict[Tensor, Tensor] = {}  # by variable; one that is absent is zero
        self.row_gradients: dict[Tensor, RowGradient] = {}  # in place of some of those
        self.state_updates: dict[Tensor, Tensor] = {}  # what backward stores in auxiliary states
        self.losses: dict[str, Tensor] = {}  # by name: what backward leaves as one number, finite if the loss is
        self.origin = Origin("", "")  # given to new instructions
        self.is_lowering = False  # until then, an operator with a gradient rule of its own stays whole
        self.dense_anyway: set[Value] = set()  # making these dense costs no more than their forward values did
        self.memo: dict[Any, Sequence[Value]] | None = None  # while set, repeating an application reuses it

    def apply_all(self, op: str, /, *inputs: Value, **attrs: Any) -> Sequence[Value]:
        operator = OPERATORS[op]
        if operator.variadic:
            attrs.setdefault(operator.variadic, len(inputs))
        parsed = operator.parse(attrs)
        if self.memo is None:
            return self.add(operator, parsed, inputs, *infer_outputs(operator, parsed, inputs))
        key = operator, parsed, inputs
        if key not in self.memo:
            self.memo[key] = self.add(operator, parsed, inputs, *infer_outputs(operator, parsed, inputs))
        return self.memo[key]

    def dense(self, value: Value) -> Value:
        if value.stype == DENSE:
            return value
        result = cast(Tensor, self.store_as(value, DENSE))
        assert result.producer is not None
        result.producer.is_fallback = value not in self.dense_anyway
        return result

    def add(
        self, op: Operator, attrs: Attrs, inputs: Sequence[Value], shapes: Sequence[Shape], dtypes: Sequence[np.dtype]
    ) -> list[Tensor]:
        """Apply an operator whose outputs' shapes and dtypes are known."""
        rule = op.storage_rule(attrs, [value.stype for value in inputs], [value.shape for value in inputs])
        operands = cast(list[Tensor], list(inputs if rule else map(self.dense, inputs)))
        instruction = Instruction(op, attrs, rule, [operands[0].base] if op.view else operands, [], self.origin)
        types = zip(shapes, dtypes, output_stypes(rule, len(shapes)))
        instruction.outputs = [Tensor(*output_type, instruction) for output_type in types]
        outputs = instruction.outputs
        if op.lower and (self.is_lowering or op.gradient is None):
            outputs = self.lower(instruction)
        else:
            self.instructions.append(instruction)
        if rule and rule.output != DENSE and op.name != "cast_storage" and outputs[0] not in inputs:
            outputs[0].dense_in_mxnet = rule.dense_in_mxnet or any(value.dense_in_mxnet for value in inputs)
        return outputs

    def lower(self, instruction: Instruction) -> list[Tensor]:
        """Add the composition that `instruction` stands for."""
        assert instruction.op.lower is not None
        results = instruction.op.lower(self, instruction.application())
        pairs = zip([results] if isinstance(results, Value) else results, instruction.outputs, strict=True)
        return [self._conform(result, declared) for result, declared in pairs]

    def _conform(self, value: Value, declared: Value) -> Tensor:
        value = self.cast(self.reshape(value, declared.shape), declared.dtype)
        return cast(Tensor, self.dense(value) if declared.stype == DENSE else self.store_as(value, declared.stype))

    def results(self) -> Iterator[Tensor]:
        yield from self.outputs
        yield from self.gradients.values()
        for gradient in self.row_gradients.values():
            yield from gradient[:2]
        yield from self.state_updates.values()
        yield from self.losses.values()

    def readers(self) -> Mapping[Tensor, list[Instruction | None]]:
        """The instructions that read each tensor, once for each use. None stands for whoever wants a result."""
        readers: dict[Tensor, list[Instruction | None]] = defaultdict(list)
        for instruction in self.instructions:
            for tensor in instruction.inputs:
                readers[tensor].append(instruction)
        for tensor in self.results():
            readers[tensor].append(None)
        return readers

    def overwritten(self) -> set[Tensor]:
        """The memory that instructions modify. What reads it must stay where it is."""
        mutating = [step for step in self.instructions if step.op.mutates]
        return {step.inputs[place].base for step in mutating for place in step.op.mutated_inputs(step.attrs)}

    def rewrite(self, visit: Visitor) -> None:
        """Visit the instructions in order. A visit may add new ones, and return tensors that replace the outputs."""
        old, self.instructions = self.instructions, []
        replaced: dict[Tensor, Any] = {}
        renamed: dict[Dimension, Size] = {}
        for instruction in old:
            if renamed:
                _rename(instruction, renamed)
            if replaced:
                instruction.inputs = [replaced.get(tensor, tensor) for tensor in instruction.inputs]
                if instruction.op.view:
                    instruction.inputs = [instruction.inputs[0].base]
            self.origin = instruction.origin
            try:
                results = visit(instruction)
            except MXNetError as error:
                raise located(error, self.origin) from None
            if results is None:
                self.instructions.append(instruction)
            else:
                replaced.update(zip(instruction.outputs, results))
                for out, result in zip(instruction.outputs, results):
                    if instruction.op.counts and out.shape == (instruction.attrs.count.size,) != result.shape:
                        renamed[instruction.attrs.count] = result.shape[0]  # type: ignore[assignment]
        self.outputs = [replaced.get(tensor, tensor) for tensor in self.outputs]
        for table in (self.gradients, self.state_updates):
            table.update({variable: replaced.get(tensor, tensor) for variable, tensor in table.items()})
        self.losses = {name: replaced.get(tensor, tensor) for name, tensor in self.losses.items()}
        for variable, (compact, rows, stype) in self.row_gradients.items():
            self.row_gradients[variable] = RowGradient(replaced.get(compact, compact), replaced.get(rows, rows), stype)


def _rename(instruction: Instruction, renamed: Mapping[Dimension, Size]) -> None:
    """Where an instruction that counts was replaced, use the symbol of the one that replaced it."""

    def rename(value: Any) -> Any:
        is_affected = any(dimension in renamed for dimension in dimensions_in(value))
        return substitute(value, lambda dimension: renamed.get(dimension) or dimension.size) if is_affected else value

    instruction.attrs = rename(instruction.attrs)
    for tensor in instruction.outputs:
        tensor.shape = rename(tensor.shape)
    if instruction.op.counts:
        instruction.attrs.count.at_most = rename(instruction.attrs.count.at_most)


def located(error: MXNetError, origin: object) -> MXNetError:
    """`error`, naming where it arose, unless it says so itself."""
    if isinstance(error, NotFiniteError):
        return error
    line = origin.line if isinstance(origin, Origin) else None
    return type(error)(f"{origin}: {error}{made_at(line)}").with_traceback(error.__traceback__)


def infer_outputs(
    op: Operator, attrs: Attrs, inputs: Sequence[Any], hints: Sequence[Any] = ()
) -> tuple[list[Shape], list[np.dtype]]:
    """The outputs' shapes and dtypes. What the rules leave open comes from `hints`, arrays like the outputs."""
    names, count = op.input_names(attrs), len(op.output_names(attrs))
    if len(inputs) != len(names):
        raise MXNetError(f"{len(names)} inputs are needed ({', '.join(names)}), but there are {len(inputs)}")
    shapes = Shapes(attrs, names, [value.shape for value in inputs], [None] * count)
    dtypes = Dtypes(attrs, names, [value.dtype for value in inputs], [None] * count)
    op.shape(shapes)
    op.dtype(dtypes)
    if any(len(shape or ()) > _MOST_DIMENSIONS for shape in shapes.outputs):
        raise MXNetError(f"it needs an array of more than {_MOST_DIMENSIONS} dimensions")
    for i, hint in enumerate(hints):
        shapes.outputs[i] = shapes.outputs[i] or hint.shape
        dtypes.outputs[i] = hint.dtype if dtypes.outputs[i] is None else dtypes.outputs[i]
    return (
        [tuple([0 if size == UNKNOWN else size for size in shape or (1,)]) for shape in shapes.outputs],
        [FLOAT32 if dtype is None else dtype for dtype in dtypes.outputs],
    )
