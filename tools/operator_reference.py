"""Write docs/operators.md from the operator records: python -m tools.operator_reference"""

import inspect
from collections import defaultdict
from pathlib import Path
from typing import Any

import symrt  # noqa: F401 (registers Custom)
from symrt.ops.core.attributes import REQUIRED, Attribute
from symrt.ops.core.record import OPERATORS, Operator, StorageRule

PAGE = Path(__file__).resolve().parent.parent / "docs" / "operators.md"
INTRODUCTION = """\
# Operators

<!-- Generated from the records in ops/ by `python -m tools.operator_reference`. -->

Every operator is a function of both `mx.nd` and `mx.sym`. A name that starts with `_` is in `nd._internal` and
`sym._internal`; those that start with `_contrib_` or `_sparse_` are also in `contrib` or `sparse`, without the prefix.
An attribute may be given as a value or as its text, and one with no default is required.

**Storage** lists the storage types of the inputs that an operator takes as they are, and the storage type of its
first output. The first matching rule applies. With any other sparse input the operator still works: that input is made
dense first, which `explain()` reports as a fallback, and the outputs are dense.
"""


def describe_stypes(stypes: tuple[str, ...] | str, operator: Operator) -> str:
    has_several = operator.variadic or callable(operator.inputs) or len(operator.inputs) > 1
    text = ("all " if has_several else "") + stypes if isinstance(stypes, str) else ", ".join(stypes)
    return text.replace("default", "dense")


def describe_rule(rule: StorageRule, operator: Operator) -> str:
    notes = "; ".join(filter(None, [rule.note, "dense in MXNet" * rule.dense_in_mxnet]))
    condition = f" ({notes})" if notes else ""
    return f"{describe_stypes(rule.inputs, operator)} → {rule.output.replace('default', 'dense')}{condition}"


def describe_default(value: Any) -> str:
    return repr(str(value) if hasattr(value, "itemsize") else value)


def describe_attribute(name: str, attribute: Attribute) -> str:
    return name if attribute.default is REQUIRED else f"{name}={describe_default(attribute.default)}"


def signature(operator: Operator) -> str:
    inputs = ["*data"] if operator.variadic else operator.all_inputs if callable(operator.inputs) else operator.inputs
    implied = (operator.variadic, *operator.keyword_inputs.values())
    attrs = [describe_attribute(*item) for item in operator.attrs.items() if item[0] not in implied]
    if operator.keyword_attrs:
        attrs.insert(len(attrs) - len(operator.keyword_attrs), "*")
    attrs += ["*"] * bool(operator.keyword_inputs) + [f"{name}=None" for name in operator.keyword_inputs]
    return f"{operator.name}({', '.join([*inputs, *attrs])})"


def section(operator: Operator) -> str:
    facts = [f"`{name}` is {a.kind}." for name, a in operator.attrs.items() if a.kind.startswith("one of")]
    if operator.aliases:
        facts.append(f"Also called {', '.join(f'`{alias}`' for alias in operator.aliases)}.")
    rules = dict.fromkeys(describe_rule(rule, operator) for rule in operator.storage)
    if operator.inputs or operator.variadic:
        facts.append(f"Storage: {'; '.join(rules) or 'dense only'}.")
    lines = [f"### {operator.name}", "", f"`{signature(operator)}`", "", inspect.cleandoc(operator.doc), ""]
    return "\n".join(lines + [f"- {fact}" for fact in facts]).rstrip() + "\n"


def render() -> str:
    public = {operator for operator in OPERATORS.values() if not operator.internal}
    by_letter = defaultdict(list)
    for operator in sorted(public, key=lambda operator: (operator.name.lstrip("_").lower(), operator.name)):
        by_letter[operator.name.lstrip("_")[0].upper()].append(section(operator))
    index = " ".join(f"[{letter}](#{letter.lower()})" for letter in by_letter) + "\n"
    groups = [text for letter, sections in by_letter.items() for text in (f"## {letter}\n", *sections)]
    return "\n".join([INTRODUCTION, index, *groups])


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
