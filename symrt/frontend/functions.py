"""Operator records as Python functions: their signatures, their help text and the modules that hold them."""

from __future__ import annotations

import inspect
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from symrt.frontend.absent import AbsentName
from symrt.ops.core.attributes import REQUIRED, Attribute, Attrs
from symrt.ops.core.record import OPERATORS, Operator
from symrt.storage.errors import MXNetError, MXNetTypeError

T = TypeVar("T")

# The operators that `sparse` repeats, besides those whose names start with "_sparse_".
_ALSO_IN_SPARSE = """
    ElementWiseSum Embedding EmbeddingBag FullyConnected LinearRegressionOutput LogisticRegressionOutput
    MAERegressionOutput abs adam_update add_n arccos arccosh arcsin arcsinh arctan arctanh broadcast_add broadcast_div
    broadcast_minus broadcast_mul broadcast_plus broadcast_sub cast_storage cbrt ceil clip concat cos cosh degrees dot
    elemwise_add elemwise_div elemwise_mul elemwise_sub exp expm1 fix floor ftrl_update gamma gammaln log log10 log1p
    log2 make_loss mean negative norm radians relu rint round rsqrt sgd_mom_update sgd_update sigmoid sign sin sinh
    slice sqrt square stop_gradient sum tan tanh trunc where zeros_like
"""


@dataclass(slots=True)
class Arguments:
    """The arguments of one call of an operator's function, sorted by what they are."""

    op: Operator
    called_as: str
    listed: Sequence[Any]  # inputs given by position
    named: dict[str, Any]  # inputs given by name
    attrs: dict[str, Any]
    options: dict[str, Any]  # out, name and the like

    def count_inputs(self) -> None:
        """Fill in the attribute that says how many inputs there are."""
        if counter := self.op.variadic:
            count = len(self.listed) + len(self.named)
            if not count or str(self.attrs.setdefault(counter, count)) != str(count):
                raise MXNetError(f"{self.op.name} got {count} inputs, but needs {self.attrs.get(counter, 'some')}")

    def inputs(self, attrs: Attrs, create: Callable[[str], T] | None = None) -> list[T]:
        """The inputs in the operator's order. `create` makes any that is missing, from its name."""
        names = self.op.input_names(attrs)
        found = dict(zip(names, self.listed))
        if len(self.listed) > len(names) or any(name in found or name not in names for name in self.named):
            given = [f"{len(self.listed)} by position"] * bool(self.listed) + list(self.named)
            raise MXNetError(f"{self.op.name} here takes the inputs {', '.join(names)}, but got {', '.join(given)}")
        found.update(self.named)
        for name in names:
            if found.get(name) is None:
                if create is None:
                    raise MXNetError(f"{self.op.name} needs the input {name!r}")
                found[name] = create(name)
        return [found[name] for name in names]


@dataclass(frozen=True)
class Flavour:
    """What differs between the functions of `nd` and those of `sym`."""

    module: str
    noun: str
    options: Mapping[str, str]  # the parameters that follow the attributes, with their descriptions
    is_input: Callable[[Any], bool]
    run: Callable[[Arguments], Any]

    def function(self, key: str, name: str | None = None) -> Callable[..., Any]:
        """The function of the operator that is registered as `key`."""
        op, name = OPERATORS[key], name or key
        slots = input_slots(op)
        by_position = [name for name in op.attrs if name not in (*op.keyword_inputs.values(), *op.keyword_attrs)]
        parameters = (*slots, *by_position, *self.options) if slots is not None else ()
        is_input, run = self.is_input, self.run

        def call(*args: Any, **kwargs: Any) -> Any:
            if slots is None:
                named = {key: kwargs.pop(key) for key in list(kwargs) if key != "out" and is_input(kwargs[key])}
            else:
                if len(args) > len(parameters) or not kwargs.keys().isdisjoint(parameters[: len(args)]):
                    raise MXNetTypeError(f"{name}({', '.join(parameters)}) got too many arguments, or one twice")
                kwargs.update(zip(parameters, args))
                args, named = (), {slot: value for slot in slots if (value := kwargs.pop(slot, None)) is not None}
                for slot, flag in op.keyword_inputs.items():
                    if (value := kwargs.pop(slot, None)) is not None:
                        named[slot], kwargs[flag] = value, True
            options = {option: kwargs.pop(option, None) for option in self.options}
            return run(Arguments(op, name, args, named, kwargs, options))

        call.__name__ = call.__qualname__ = name
        call.__module__, call.__doc__ = self.module, self._help(op, slots)
        call.__signature__ = self._signature(op, slots)  # type: ignore[attr-defined]
        return call

    def _signature(self, op: Operator, slots: Sequence[str] | None) -> inspect.Signature:
        kinds = inspect.Parameter
        defaults = dict.fromkeys(slots or ())
        defaults |= {name: _shown_default(attribute) for name, attribute in op.attrs.items() if name != op.variadic}
        defaults |= dict.fromkeys(self.options)
        kind = kinds.KEYWORD_ONLY if slots is None else kinds.POSITIONAL_OR_KEYWORD
        parameters = [inspect.Parameter(name, kind, default=default) for name, default in defaults.items()]
        parameters = [p.replace(kind=kinds.KEYWORD_ONLY) if p.name in op.keyword_attrs else p for p in parameters]
        parameters.sort(key=lambda parameter: parameter.kind)
        for slot, flag in op.keyword_inputs.items():
            parameters = [parameter for parameter in parameters if parameter.name != flag]
            parameters.append(inspect.Parameter(slot, kinds.KEYWORD_ONLY, default=None))
        if slots is None:
            parameters.insert(0, inspect.Parameter("data", kinds.VAR_POSITIONAL))
        return inspect.Signature([*parameters, inspect.Parameter("kwargs", kinds.VAR_KEYWORD)])

    def _help(self, op: Operator, slots: Sequence[str] | None) -> str:
        rows = [f"{', '.join(slots or ['*data'])} : {self.noun}"] if slots != () else []
        for name, attribute in op.attrs.items():
            default = "required" if attribute.default is REQUIRED else f"default {_shown_default(attribute)!r}"
            rows += [f"{name} : {attribute.kind}; {default}"] * (name != op.variadic)
        rows += [f"{name} : {meaning}" for name, meaning in self.options.items()]
        sections = [textwrap.fill(op.doc, 100), "\n".join(["Parameters", "-" * 10, *rows])]
        if op.storage:
            rules = [
                f"{rule.inputs if isinstance(rule.inputs, str) else ', '.join(rule.inputs)} -> {rule.output}"
                + (f" ({rule.note})" if rule.note else "")
                for rule in op.storage
            ]
            sections.append("\n".join(["Storage", "-" * 7, *rules, "Any other sparse input is made dense first."]))
        return "\n\n".join(sections)


def input_slots(op: Operator) -> tuple[str, ...] | None:
    """The names of the parameters that are inputs, or None if there may be any number."""
    if op.variadic:
        return None
    return (op.all_inputs or None) if callable(op.inputs) else tuple(op.inputs)


def _shown_default(attribute: Attribute) -> Any:
    return attribute.default.name if isinstance(attribute.default, np.dtype) else attribute.default


def names_in(section: str) -> dict[str, str]:
    """The operators of "", "_internal", "sparse" or "contrib": each one's name there, and its name in the registry."""
    keys = [key for key, op in OPERATORS.items() if not op.internal]
    if section in ("", "_internal"):
        return {key: key for key in keys if key.startswith("_") == bool(section)}
    prefix = f"_{section}_"
    repeated = set(_ALSO_IN_SPARSE.split()) if section == "sparse" else ()
    return {key.removeprefix(prefix): key for key in keys if key.startswith(prefix) or key in repeated}


def export_operators(module: dict[str, Any], flavour: Flavour, section: str = "") -> None:
    """Give a module, by its globals, a section's operators. Each function is made on first use, for a quick import."""

    def find(name: str) -> Callable[..., Any]:
        if name.startswith("__"):
            raise AttributeError(name)
        key = names_in(section).get(name)
        if key is None:
            raise AbsentName(
                f"{module['__name__']} has no {name!r}: it is misspelt, or out of scope for symrt, "
                "as are RNN, linalg, quantization, control flow and the operators that serve only images"
            )
        return module.setdefault(name, flavour.function(key, name))

    module["__all__"] = sorted({*module.get("__all__", ()), *names_in(section)})
    module["__getattr__"] = find
    module["__dir__"] = lambda: sorted({*module["__all__"], *names_in(section)})
