"""Graph nodes from what users and symbol files write: attributes as text, and shapes in which 0 is unknown."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from symrt.frontend.creation import as_shape
from symrt.graph.lines import Line
from symrt.graph.symbolic import Entry, Node, SymbolGraph
from symrt.ops.core.attributes import Attribute, Attrs
from symrt.ops.core.extensible import MOST_ROWS
from symrt.ops.core.inference import UNKNOWN
from symrt.ops.core.record import Operator
from symrt.ops.growing.settings import Growth
from symrt.storage.buffers import ROW_SPARSE, STYPES
from symrt.storage.device import Shape
from symrt.storage.dtypes import DTYPES
from symrt.storage.errors import MXNetError, MXNetValueError

# These may be written with or without double underscores, and are stored with them.
SETTINGS = ("ctx_group", "lr_mult", "wd_mult", "force_mirroring", "mirror_stage", "profiler_scope")


def is_annotation(key: str) -> bool:
    """Whether an attribute is a note on a node, as opposed to a parameter of its operator."""
    return key in SETTINGS or (key.startswith("__") and key.endswith("__"))


def stored_key(key: str) -> str:
    return f"__{key}__" if key in SETTINGS else key


def with_short_keys(text: Mapping[str, str] | None) -> dict[str, str]:
    text = text or {}
    return {**text, **{key: text[f"__{key}__"] for key in SETTINGS if f"__{key}__" in text}}


def render(value: Any) -> str:
    """A value as MXNet would write and can read it."""
    if isinstance(value, list):
        return f"[{', '.join(map(render, value))}]"
    if isinstance(value, tuple | range) or (isinstance(value, np.ndarray) and value.ndim):
        return f"({', '.join(map(render, value))}{',' * (len(value) == 1)})"
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic | int | float)):
        return np.dtype(value).name
    return str(value)


def spell(attribute: Attribute | None, value: Any) -> str:
    """Text that reads back as what `value` means: as the user wrote it, where that does."""
    text = render(value)
    if attribute is None or isinstance(value, str):
        return text
    meant = attribute.parse(value)
    try:
        return text if attribute.parse(text) == meant else render(meant)
    except (TypeError, ValueError):
        return render(meant)


def partial_shape(shape: Any) -> Shape | None:
    """A symbol's shape as inference wants it."""
    if shape is None or (isinstance(shape, str) and shape == "None") or render(shape) in ("()", "[]"):
        return None
    sizes = as_shape(shape)
    if min(sizes) < UNKNOWN:
        raise MXNetValueError(f"{shape!r:.100} is not a shape")
    return tuple([size or UNKNOWN for size in sizes])


def public_shape(shape: Shape | None) -> Shape:
    return tuple([max(size, 0) for size in shape or ()])


def variable_node(name: str, text: Mapping[str, str], line: Line | None = None) -> Node:
    text = {stored_key(key): value for key, value in text.items()}
    try:
        shape = partial_shape(text.get("__shape__"))
        dtype, stype = _decode(text, "__dtype__", DTYPES), _decode(text, "__storage_type__", STYPES)
        growth = _growth(text, stype)
    except MXNetError as error:
        raise type(error)(f"variable {name!r}: {error}") from None
    sparse_grad = growth is not None or _is_set(text, "__sparse_grad__")
    return Node(
        name, text=text, shape=shape, dtype=dtype, stype=stype, sparse_grad=sparse_grad, growth=growth, line=line
    )


def _is_set(text: Mapping[str, str], key: str) -> bool:
    return text.get(key, "").lower() in ("true", "1")


def _growth(text: Mapping[str, str], stype: str | None) -> Growth | None:
    if not _is_set(text, "__grow__"):
        return None
    if stype != ROW_SPARSE:
        raise MXNetValueError("a growing table needs stype='row_sparse'")
    given = {key: text[f"__{key}__"] for key in vars(Growth()) if f"__{key}__" in text}
    for key, value in given.items():
        if not (value.isascii() and value.isdigit() and len(value) <= 10 and 1 <= int(value) <= MOST_ROWS - 2):
            raise MXNetValueError(f"{key} must be a whole number from 1 to {MOST_ROWS - 2:,}, not {value:.100}")
    return Growth(**{key: int(value) for key, value in given.items()})


def _decode(text: Mapping[str, str], key: str, meanings: Sequence[Any]) -> Any:
    codes = {"-1": None} | {str(code): meaning for code, meaning in enumerate(meanings)}
    code = text.get(key, "-1")
    if code not in codes:
        raise MXNetValueError(f"{key} has the unsupported code {code!r:.100}")
    return codes[code]


def parse_parameters(op: Operator, given: Mapping[str, Any]) -> Attrs:
    """The operator's own attributes among `given`. Any operator ignores `ctx`: an executor has one device."""
    return op.parse({key: value for key, value in given.items() if not is_annotation(key) and key != "ctx"})


def substitute(graph: SymbolGraph, replacements: Mapping[Node, Entry]) -> list[Entry]:
    """The same graph on other variables. Nodes that do not depend on them are shared."""
    rebuilt: dict[Node, Node] = {}

    def updated(entry: Entry) -> Entry:
        return replacements.get(entry.node) or Entry(rebuilt.get(entry.node, entry.node), entry.number)

    for node in graph:
        if (inputs := tuple(map(updated, node.inputs))) != node.inputs:
            rebuilt[node] = dataclasses.replace(node, inputs=inputs)
    return [updated(head) for head in graph.heads]


def visible_entries(node: Node) -> list[Entry]:
    return [Entry(node, number) for number in range(node.op.visible_outputs(node.attrs) if node.op else 1)]


def output_names(entries: Sequence[Entry]) -> list[str]:
    suffixes = {node: node.op.output_names(node.attrs) for node in {entry.node for entry in entries} if node.op}
    return [f"{node.name}_{suffixes[node][number]}" if node.op else node.name for node, number in entries]
