"""The operator record, which says everything about one operator, and the registry of records."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from symrt.ops.core.attributes import Attribute, Attrs, parse_attributes
from symrt.ops.core.builder import Application, Builder, Value
from symrt.ops.core.inference import DtypeRule, ShapeRule, all_same
from symrt.ops.core.misfits import Misfit
from symrt.ops.core.storage_rule import ANY as ANY  # so that writing a record takes one import
from symrt.ops.core.storage_rule import StorageRule
from symrt.ops.core.update_rule import UpdateRule
from symrt.storage.buffers import DENSE
from symrt.storage.device import Shape
from symrt.storage.errors import MXNetError, MXNetValueError

Names = Sequence[str] | Callable[[Attrs], Sequence[str]]
Lowering = Callable[[Builder, Application], Value | Sequence[Value]]
Gradient = Callable[[Builder, Application, int], Value | None]


@dataclass(frozen=True, eq=False, repr=False)
class Operator:
    """An operator computes in one of four ways: `lower`, `view`, `reference` or `prepare`."""

    name: str
    doc: str
    aliases: tuple[str, ...] = ()
    internal: bool = False  # only the runtime creates it: it is in no namespace and no file

    # The signature.
    inputs: Names = ("data",)
    all_inputs: tuple[str, ...] = ()  # if the attributes decide `inputs`: every possible name, for the signature
    variadic: str | None = None  # the attribute that counts the inputs, if there may be any number
    outputs: Names = ("output",)
    hidden_outputs: int | Callable[[Attrs], int] = 0  # how many trailing outputs the user does not see
    attrs: Mapping[str, Attribute] = field(default_factory=dict)
    # Inputs that are given only by keyword, each with the flag in `attrs` that giving it sets.
    keyword_inputs: Mapping[str, str] = field(default_factory=dict)
    keyword_attrs: tuple[str, ...] = ()  # attributes that are given only by keyword
    free_attrs: bool = False  # undeclared attributes are kept, as text
    aux: tuple[int, ...] | Callable[[Attrs], Sequence[int]] = ()  # the inputs that are auxiliary states
    input_init: Mapping[str, str] = field(default_factory=dict)  # `__init__` of a variable created for an input
    # From what is known of the inputs' shapes: the name under which MXNet does the same, if that is another.
    saved_as: Callable[[Sequence[Shape | None]], str | None] | None = None

    # Inference. With no matching storage rule, sparse inputs are made dense and the outputs are dense.
    shape: ShapeRule = all_same
    # Rules that are tried when nothing more follows for certain. Every node's first comes before any node's second.
    guesses: Sequence[ShapeRule] = ()
    dtype: DtypeRule = all_same
    # If the result has this dtype, which is no float's: why a user's call raises, or None. Lowerings are not checked.
    misfit: Misfit | None = None
    storage: Sequence[StorageRule] = ()
    # The inputs, and perhaps "output", that have a row for each stored entry of the first input. The shape rule may
    # leave that size unknown.
    per_entry: tuple[str, ...] = ()

    # A composition of other operators. Without `gradient`, the composition is what gets differentiated.
    lower: Lowering | None = None
    # The output is the first input's memory in another shape.
    view: bool = False
    # reference(xp, attrs, *dense_arrays) returns an array or a tuple of them. Each is cast to its output's dtype,
    # and reshaped or broadcast to its shape.
    reference: Callable[..., Any] | None = None
    # Keywords that `reference` also gets: "rng", "training", "shape" (of the first output), "device".
    needs: tuple[str, ...] = ()
    # For an operator that works on buffers, or keeps state between runs. It makes a step from a `Call` (kernel.py).
    prepare: Callable[[Any], Callable[[], object]] | None = None

    # gradient(builder, node, i) gives the gradient of input i, or None for zero. It is called only for the inputs
    # that are asked for. The result may have the broadcast shape: the engine sums it back.
    gradient: Gradient | None = None
    is_loss: bool = False  # the gradient ignores what comes from above
    # New values for auxiliary inputs, by position, stored when backward runs after a training forward pass.
    after_backward: Callable[[Builder, Application], Mapping[int, Value]] | None = None

    takes_counts: bool = False  # it reads integers as float32, which changes its result only by rounding
    gives_mask: bool = False  # its result is 1 for true and 0 for false, in the inputs' dtype

    # What rewrites need to know.
    joins: Callable[[Attrs], int] | None = None  # if it lays its inputs end to end: along which axis
    mutates: tuple[int, ...] | Callable[[Attrs], Sequence[int]] = ()  # inputs that running it overwrites
    opaque: bool = False  # runs foreign code, so two equal nodes are not one
    observes: bool = False  # it runs even if nothing reads its outputs
    # If row r of each output depends only on row r of some inputs (and on all of the others): those inputs.
    # The row analysis may then give it any number of rows, so it must take that number from its inputs and outputs.
    rowwise: Callable[[Application], Sequence[int]] | None = None
    takes_row_numbers: bool = False  # given only some rows, it needs their numbers too, as a last input
    # If it reads only those rows of one input that its other input names, as ids or as columns: that one input.
    reads_rows: Callable[[Application], int | None] | None = None
    random: bool | Callable[[Attrs], bool] = False  # its lowering draws random numbers
    counts: bool = False  # it sets the `Dimension` in its attribute `count`, which its outputs' shapes hold
    borrows_memory: bool = False  # it points its outputs at memory that exists, and copies nothing
    update: Callable[[Attrs], UpdateRule] | None = None  # for optimizer steps

    def __repr__(self) -> str:
        return f"<operator {self.name}>"

    def parse(self, given: Mapping[str, Any]) -> Attrs:
        """Check attributes, convert them from values or strings, and fill in the defaults."""
        if not self.free_attrs:
            return parse_attributes(self.name, self.attrs, given)
        declared = parse_attributes(self.name, self.attrs, {k: v for k, v in given.items() if k in self.attrs})
        return Attrs(vars(declared) | {k: str(given[k]) for k in sorted(given) if k not in self.attrs})

    def input_names(self, attrs: Attrs) -> Sequence[str]:
        if callable(self.inputs):
            return self.inputs(attrs)
        return [f"arg{i}" for i in range(getattr(attrs, self.variadic))] if self.variadic else self.inputs

    def output_names(self, attrs: Attrs) -> Sequence[str]:
        return _resolve(self.outputs, attrs)

    def visible_outputs(self, attrs: Attrs) -> int:
        return len(self.output_names(attrs)) - _resolve(self.hidden_outputs, attrs)

    def aux_inputs(self, attrs: Attrs) -> Sequence[int]:
        return _resolve(self.aux, attrs)

    def mutated_inputs(self, attrs: Attrs) -> Sequence[int]:
        return _resolve(self.mutates, attrs)

    def draws(self, attrs: Attrs) -> bool:
        return "rng" in self.needs or _resolve(self.random, attrs)

    def why_misfit(self, attrs: Attrs, dtype: np.dtype) -> str | None:
        return self.misfit(attrs, dtype) if self.misfit and dtype.kind != "f" else None

    def check_result_fits(self, attrs: Attrs, dtype: np.dtype) -> None:
        if reason := self.why_misfit(attrs, dtype):
            raise MXNetValueError(reason)

    def is_pure(self, attrs: Attrs) -> bool:
        return not (self.opaque or self.draws(attrs) or self.mutated_inputs(attrs))

    def storage_rule(self, attrs: Attrs, stypes: Sequence[str], shapes: Sequence[Shape | None]) -> StorageRule | None:
        for rule in self.storage:
            if rule.matches(attrs, stypes, shapes):
                return rule
        return None


def _resolve(setting: Any, attrs: Attrs) -> Any:
    return setting(attrs) if callable(setting) else setting


def output_stypes(rule: StorageRule | None, count: int) -> list[str]:
    return [rule.output if rule and i == 0 else DENSE for i in range(count)]


def no_gradient(builder: Builder, node: Application, i: int) -> None:
    """The gradient rule of an operator whose derivative is zero. With no rule at all, asking for one is an error."""


def pass_gradient(builder: Builder, node: Application, i: int) -> Value:
    return node.grad


def every_input(node: Application) -> Sequence[int]:
    """The `rowwise` of an elementwise operator."""
    return range(len(node.inputs))


OPERATORS: dict[str, Operator] = {}  # by name and by alias


def define(name: str, doc: str, **fields: Any) -> Operator:
    """Create and register an operator."""
    operator = Operator(name, doc, **fields)
    for key in (name, *operator.aliases):
        if key in OPERATORS:
            raise ValueError(f"the operator name {key!r} is taken")
        OPERATORS[key] = operator
    return operator


def find_operator(name: str) -> Operator:
    try:
        return OPERATORS[name]
    except KeyError:
        raise MXNetError(f"symrt has no operator named {name!r}") from None
