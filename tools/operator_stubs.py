"""Write the stubs that tell editors and type checkers about the operators: python -m tools.operator_stubs"""

import inspect
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import symrt as mx
from symrt.frontend.functions import input_slots, names_in
from symrt.frontend.operand import METHODS
from symrt.ops.core.attributes import REQUIRED, Attribute
from symrt.ops.core.record import OPERATORS, Operator

FOLDER = Path(__file__).resolve().parent.parent / "symrt" / "frontend" / "stubs"
HEADER = """\
# Generated from the records in ops/ by `python -m tools.operator_stubs`.
from collections.abc import Iterable
from typing import Any, Literal, Self, SupportsFloat, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike

from symrt.frontend.ndarray import NDArray
from symrt.frontend.symbol import Symbol

_Input = Symbol | np.ndarray | None
_Int = SupportsIndex | str | None
_Ints = SupportsIndex | Iterable[SupportsIndex | None] | None
_Real = SupportsFloat | str | None
"""
TYPES = {
    "an integer": "_Int",
    "a number": "_Real",
    "True or False": "int | np.bool_ | str | None",
    "a tuple of integers": "_Ints | str",
    "a dtype": "DTypeLike | None",
}
OPTIONS = {"name": "str | None", "attr": "dict[str, str] | None"}
LEARNED = {"weight", "gamma"}  # an operator that creates such a variable passes on its `lr_mult` and `wd_mult`
OVERRIDDEN = {"broadcast_like", "broadcast_to"}  # NDArray has methods of its own with these names


def type_of(attribute: Attribute) -> str:
    if attribute.kind.startswith("one of "):
        return f"Literal[{attribute.kind.removeprefix('one of ')}] | str | None"
    return next((text for kind, text in TYPES.items() if attribute.kind.startswith(kind)), "Any")


def parameters(op: Operator, function: Callable[..., Any], input_type: str) -> Iterator[str]:
    if op.name == "where":  # it takes numbers too
        input_type = "Any"
    inputs, is_positional = {*(input_slots(op) or ()), *op.keyword_inputs}, True
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.VAR_POSITIONAL:
            is_positional = False
            yield f"*{name}: Any"
        elif parameter.kind is parameter.VAR_KEYWORD:
            if input_slots(op) is None or op.free_attrs:
                yield f"**{name}: Any"
            elif LEARNED & inputs and input_type != "Any":
                yield from ["*"] * is_positional + ["lr_mult: _Real = None", "wd_mult: _Real = None"]
        else:
            if parameter.kind is parameter.KEYWORD_ONLY and is_positional:
                is_positional = False
                yield "*"
            kind = type_of(op.attrs[name]) if name in op.attrs else OPTIONS.get(name, "Any")
            default = "..." if parameter.default is REQUIRED else repr(parameter.default)
            yield f"{name}: {input_type if name in inputs else kind} = {default}"


def definition(op: Operator, name: str, listed: list[str], result: str, indent: str = "") -> str:
    doc = " ".join(op.doc.split()).replace("\\", "\\\\").replace('"', '\\"')
    return f'{indent}def {name}({", ".join(listed)}) -> {result}:\n{indent}    """{doc}"""\n'


def has_one_output(op: Operator) -> bool:
    return not callable(op.outputs) and not callable(op.hidden_outputs) and len(op.outputs) - op.hidden_outputs == 1


def functions_of(module: ModuleType, section: str, is_symbol: bool) -> str:
    parts = [HEADER]
    for name, key in sorted(names_in(section).items()):
        op, function = OPERATORS[key], getattr(module, name)
        if hasattr(function, "__signature__"):  # otherwise the module has a function of its own by that name
            result = "Symbol" if is_symbol else "NDArray" if has_one_output(op) else "Any"
            listed = list(parameters(op, function, "_Input" if is_symbol else "Any"))
            parts.append(definition(op, name, listed, result))
    return "\n".join(parts)


def methods() -> str:
    parts = [HEADER, "class OperatorMethods:"]
    for name in sorted(set(METHODS.split()) - OVERRIDDEN):
        op = OPERATORS[name]
        _, *listed = parameters(op, mx.sym.Symbol._function(name), "Any")
        listed = [text for text in listed if text.partition(":")[0] not in ("name", "attr", "out")]
        result = "Self" if has_one_output(op) else "Any"
        parts.append(definition(op, name, ["self", *listed, "**options: Any"], result, indent="    "))
    return "\n".join(parts)


def render() -> dict[Path, str]:
    stubs = {"methods": methods()}
    for name, module in ("nd", mx.nd), ("sym", mx.sym):
        stubs[name] = functions_of(module, "", module is mx.sym)
        for section in ("contrib", "sparse"):
            stubs[f"{name}_{section}"] = functions_of(getattr(module, section), section, module is mx.sym)
    return {FOLDER / f"{name}.pyi": text for name, text in stubs.items()}


if __name__ == "__main__":
    for path, text in render().items():
        path.write_text(text, encoding="utf-8")
