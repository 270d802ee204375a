"""Makes the node that a call on symbols stands for. `owner` is the class `Symbol`, whose methods come here."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from symrt.frontend import foreign, nodes, numpy_calls
from symrt.frontend.functions import Arguments
from symrt.frontend.operand import Binary, is_number
from symrt.frontend.scopes import choose_name, scoped_attributes
from symrt.frontend.sizes import SymbolicSize
from symrt.graph.lines import line_of_caller
from symrt.graph.symbolic import Entry, Node
from symrt.ops.core.record import OPERATORS
from symrt.ops.library.broadcasting import PYTHON_OPERATORS
from symrt.ops.library.constants import constant_attrs
from symrt.ops.library.indexing import NUMPY_WHERE
from symrt.storage.dtypes import FLOAT32, INT64
from symrt.storage.errors import MXNetError, MXNetTypeError
from symrt.storage.exact import exact_dtype

# What nodes made by Python's operators are named after, where that is not the operator.
_HINTS = {"elemwise_add": "_plus", "elemwise_sub": "_minus", "elemwise_mul": "_mul", "elemwise_div": "_div"} | {
    f"_{name}_scalar": f"_{name}scalar"
    for name in "plus minus rminus mul div rdiv mod rmod power rpower maximum minimum hypot".split()  # noqa: SIM905
}


def build(call: Arguments, owner: Any) -> Any:
    numpy_calls.adapt(call, owner)
    if call.op.name == "where" and any(isinstance(value, np.ndarray) for value in call.named.values()):
        call.op = NUMPY_WHERE
    op, given, name = call.op, call.attrs, call.options.get("name")
    if name is not None and not isinstance(name, str):
        raise MXNetTypeError(f"{op.name}: name must be a string, not {name!r:.100}")
    if strays := [key for key, value in given.items() if isinstance(value, owner)]:
        raise MXNetError(f"{op.name} has no input {strays[0]!r}")
    if call.options.get("out") is not None:
        raise MXNetTypeError(f"{op.name}: a symbol cannot be written to, so `out` must be None")
    if (sized := numpy_calls.with_symbolic_sizes(call, owner)) is not None:
        return sized
    call.count_inputs()
    notes = scoped_attributes(call.options.get("attr"))
    # Notes on an operator that has attributes count as attributes, as they will when its file is read.
    attrs = nodes.parse_parameters(op, notes | given if op.attrs else given)
    text = {key: nodes.spell(op.attrs.get(key), value) for key, value in given.items() if key != "ctx"}
    text = {nodes.stored_key(key): value for key, value in (notes | text).items()}
    name, line = choose_name(name, call.called_as.lower()), line_of_caller()

    def create(input_name: str) -> Any:
        init = {"__init__": op.input_init[input_name]} if input_name in op.input_init else {}
        return owner([Entry(nodes.variable_node(f"{name}_{input_name}", init | text, line))])

    values = call.inputs(attrs, create)
    for place, value in enumerate(values):
        if isinstance(value, np.ndarray) and place in (*op.aux_inputs(attrs), *op.mutated_inputs(attrs)):
            raise MXNetTypeError(f"{op.name} writes to {op.input_names(attrs)[place]}, so that must be a variable")
    inputs = tuple([single_entry(value, op.name, owner) for value in values])
    return symbol_of(nodes.visible_entries(Node(name, op, attrs, inputs, text, line=line)), owner)


def single_entry(value: Any, user: str, owner: Any) -> Entry:
    if isinstance(value, np.ndarray):
        value = build(constant_call(value, owner), owner)
    elif isinstance(value, SymbolicSize):
        value = value.as_symbol()
    elif not isinstance(value, owner):
        raise MXNetTypeError(
            f"{user} takes symbols and NumPy arrays, not {type(value).__name__}. "
            "Use sym.constant for a fixed value, or make a variable and bind arrays to it"
        )
    if len(value._heads) != 1:
        raise MXNetError(f"{user} takes symbols with one output, but {value} has {len(value._heads)}; index it")
    return value._heads[0]


def symbol_of(heads: Sequence[Entry], owner: Any) -> Any:
    """One output is a tensor, and several are a list. So is a split in one part."""
    op = heads[0].node.op
    return owner(heads, is_list=len(heads) > 1 or bool(op and op.attrs.keys() & {"num_outputs", "sections"}))


def constant_call(value: Any, owner: Any, dtype: Any = None, name: str | None = None) -> Arguments:
    if isinstance(value, owner | np.ma.MaskedArray) or foreign.is_sparse_matrix(value):
        raise MXNetTypeError(f"a constant is a dense array, not {type(value).__name__}; make a variable and bind that")
    array = np.atleast_1d(foreign.host_array(value))
    array = array.astype(foreign.nearest_dtype(array.dtype), copy=False)
    if dtype is None and array.dtype.kind != "f" and exact_dtype(array) != FLOAT32:
        dtype = INT64
    attrs = constant_attrs(array) | ({} if dtype is None else {"dtype": dtype})
    return Arguments(OPERATORS["_constant"], "constant", (), {}, attrs, {"name": name})


def binary_call(rule: Binary, left: Any, right: Any, hint: str | None) -> Arguments:
    """At most one operand is a number."""
    if is_number(right):
        name, inputs, attrs = rule.scalar, [left], {"scalar": right}
    elif is_number(left):
        name, inputs, attrs = rule.reflected, [right], {"scalar": left}
    else:
        name, inputs, attrs = rule.same_shape, [left, right], {}
    op = PYTHON_OPERATORS.get(name) or OPERATORS[name]
    return Arguments(op, hint or _HINTS.get(name, name), inputs, {}, attrs, {})
