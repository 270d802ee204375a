"""MXNet's JSON format for symbols, which docs/formats.md describes."""

from __future__ import annotations

import dataclasses
import itertools
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from symrt.frontend.nodes import is_annotation, parse_parameters, stored_key, variable_node
from symrt.frontend.symbol_migration import former, is_former
from symrt.graph.saved_names import remember_name, saved_name
from symrt.graph.symbolic import Entry, Node, SymbolGraph
from symrt.ops.core.attributes import Attrs
from symrt.ops.core.record import OPERATORS
from symrt.ops.library.broadcasting import PYTHON_OPERATORS
from symrt.storage.errors import MXNetError

_MXNET_VERSION = 10901
_OWN_NAME = "__symrt_op__"  # the note that names an operator which is saved as another
_VERSION = 2
_OWN_VERSION = "__symrt_version__"  # the note on a node that keeps the meaning of an earlier version
_ITEMS_ON_ONE_LINE = 10
_MAX_SPLIT_OUTPUTS = 1_000_000  # in one file; a few bytes can declare any number

# How many outputs MXNet counts, where it keeps working arrays among them. Readers ignore the count.
_COUNTED_OUTPUTS: dict[str, Callable[[Attrs], int]] = {
    "Pooling": lambda a: 1 + (a.pool_type == "max" and bool(a.kernel) and not (a.layout or "").endswith("C")),
}


def write_json(graph: SymbolGraph) -> str:
    """The graph, laid out as MXNet lays it out, so that a file that is saved again does not change."""
    nodes = graph.nodes
    number = {node: i for i, node in enumerate(nodes)}
    versions = {"mxnet_version": ["int", _MXNET_VERSION]}
    if is_current := any(node.op and former(node.op) is not node.op for node in nodes):
        versions["symrt_version"] = ["int", _VERSION]
    fields = {
        "nodes": _write_lines("[]", [_write_node(node, number, is_current) for node in nodes], 1),
        "arg_nodes": _write_list([number[node] for node in graph.inputs], 1),
        "node_row_ptr": _write_list([0, *itertools.accumulate(map(_count_outputs, nodes))], 1),
        "heads": _write_list([[number[node], output, 0] for node, output in graph.heads], 1),
        "attrs": _dump(versions)
        if len(versions) == 1
        else _write_object({key: _dump(versions[key]) for key in versions}, 1),
    }
    return _write_object(fields, 0)


def _dump(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)  # MXNet cannot read \u escapes


def _write_lines(brackets: str, items: Sequence[str], depth: int) -> str:
    margin = "\n" + "  " * depth
    return brackets[0] + ", ".join(f"{margin}  {item}" for item in items) + margin + brackets[1]


def _write_list(items: list[Any], depth: int) -> str:
    return _dump(items) if len(items) <= _ITEMS_ON_ONE_LINE else _write_lines("[]", list(map(_dump, items)), depth)


def _write_object(fields: Mapping[str, str], depth: int) -> str:
    return _write_lines("{}", [f"{_dump(key)}: {text}" for key, text in fields.items()], depth)


def _write_node(node: Node, number: Mapping[Node, int], is_file_current: bool) -> str:
    op_name, text = saved_name(node), dict(node.text or {})
    if node.op and op_name != node.op.name:
        text[_OWN_NAME] = node.op.name
    if is_file_current and node.op and is_former(node.op):
        text[_OWN_VERSION] = "1"
    fields = {"op": _dump(op_name), "name": _dump(node.name)}
    for name, meant in _unwritten(node).items():
        if (value := getattr(node.attrs, name)) != meant:
            text[f"__{name}__"] = value  # as a note, which MXNet skips
    if len(text) == 1:
        fields["attrs"] = _dump(text)
    elif text:
        fields["attrs"] = _write_object({key: _dump(text[key]) for key in sorted(text)}, 3)
    updated = node.op.aux_inputs(node.attrs) if node.op else ()
    inputs = [[number[entry.node], entry.number, int(i in updated)] for i, entry in enumerate(node.inputs)]
    fields["inputs"] = _write_list(inputs, 3)
    return _write_object(fields, 2)


def _unwritten(node: Node) -> dict[str, str]:
    """The attributes that a node leaves out, and whose absence from a file does not mean their default."""
    if node.op is None:
        return {}
    return {
        name: attribute.unwritten(node.attrs, [entry.node.stype for entry in node.inputs])
        for name, attribute in node.op.attrs.items()
        if attribute.unwritten and (node.text or {}).get(name, "None") == "None"
    }


def _count_outputs(node: Node) -> int:
    if node.op is None:
        return 1
    count = _COUNTED_OUTPUTS.get(node.op.name)
    return count(node.attrs) if count else len(node.outputs)


def read_json(text: str | bytes, source: str) -> list[Entry]:
    """The heads of the graph in `text`. Errors name `source`."""
    try:
        try:
            document = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text, strict=False)
        except RecursionError:
            raise MXNetError("its JSON is nested too deeply") from None
        except ValueError as error:
            raise MXNetError(f"it is not JSON: {error}") from None
        return _Reader().graph(document)
    except MXNetError as error:
        raise MXNetError(f"cannot load a symbol from {source}: {error}") from None


def _field(holder: Any, key: str, kind: type) -> Any:
    if not isinstance(holder, dict) or not isinstance(holder.get(key), kind):
        raise MXNetError(f"{key!r} is missing, or is not a {'string' if kind is str else 'list'}")
    return holder[key]


class _Reader:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.output_counts: list[int] = []
        self.split_outputs = 0
        self.version = 1

    def graph(self, document: Any) -> list[Entry]:
        records = _field(document, "nodes", list)
        if isinstance(versions := document.get("attrs"), dict) and "symrt_version" in versions:
            if versions["symrt_version"] != ["int", _VERSION]:
                raise MXNetError(f"its version is {versions['symrt_version']!r:.100}, which needs a later symrt")
            self.version = _VERSION
        for position, record in enumerate(records):
            try:
                node = self.node(record)
            except MXNetError as error:
                name = f" ({record.get('name')!r:.100})" if isinstance(record, dict) else ""
                raise MXNetError(f"node {position}{name}: {error}") from None
            if node.op and node.op.saved_as and record["op"] != node.op.name:
                remember_name(node, record["op"])
            self.nodes.append(node)
            self.output_counts.append(len(node.op.output_names(node.attrs)) if node.op else 1)
        heads = [self.entry(item) for item in _field(document, "heads", list)]
        if not heads:
            raise MXNetError("it has no outputs")
        return heads

    def entry(self, item: Any) -> Entry:
        if not (isinstance(item, list) and len(item) in (2, 3) and all(type(number) is int for number in item)):
            raise MXNetError("an input or head is not of the form [node, output, version]")
        if not 0 <= item[0] < len(self.nodes):
            raise MXNetError(f"it refers to node {item[0]}, which does not exist or does not come before it")
        if not 0 <= item[1] < self.output_counts[item[0]]:
            raise MXNetError(f"{self.nodes[item[0]]} has no output {item[1]}")
        return Entry(self.nodes[item[0]], item[1])

    def node(self, record: Any) -> Node:
        op_name, name = _field(record, "op", str), _field(record, "name", str)
        inputs = tuple([self.entry(item) for item in _field(record, "inputs", list)])
        text: dict[str, str] = {}
        for part in (record.get(key, {}) for key in ("param", "attr", "attrs")):  # the first two are older names
            if not isinstance(part, dict) or not all(isinstance(value, str) for value in part.values()):
                raise MXNetError("its attributes are not strings by name")
            text |= {stored_key(key): value for key, value in part.items()}
        if op_name == "null":
            if inputs:
                raise MXNetError("a variable has inputs")
            return variable_node(name, text)
        op_name = text.pop(_OWN_NAME, op_name)
        op = PYTHON_OPERATORS.get(op_name) or OPERATORS.get(op_name)  # a file does not tell `+` from elemwise_add
        if op is None or op.internal:
            raise MXNetError(f"the operator {op_name!r:.100} is unknown, or out of scope for symrt")
        if text.pop(_OWN_VERSION, str(self.version)) == "1":
            op = former(op)
        # An operator that has no attributes may carry any note.
        attrs = parse_parameters(op, text if op.attrs else {k: v for k, v in text.items() if is_annotation(k)})
        self.split_outputs += sum(max(getattr(attrs, key, 0), 0) for key in {"num_outputs", "sections"} & set(op.attrs))
        if self.split_outputs > _MAX_SPLIT_OUTPUTS:
            raise MXNetError(f"the graph splits arrays into more than {_MAX_SPLIT_OUTPUTS:,} parts")
        expected = getattr(attrs, op.variadic) if op.variadic else len(op.input_names(attrs))
        if len(inputs) != expected or (op.variadic and not inputs):
            raise MXNetError(f"{op.name} has {len(inputs)} inputs, but needs {expected or 'some'}")
        node = Node(name, op, attrs, inputs, text)
        if meant := {key: text.pop(f"__{key}__", value) for key, value in _unwritten(node).items()}:
            return dataclasses.replace(node, attrs=parse_parameters(op, text | meant))
        return node
