"""Makes each read of a growing table find its ids' slots, and read those from the table's memory."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, cast

from symrt.graph.rows import find_reads, row_inputs
from symrt.graph.typed import Graph, Instruction, Tensor, located
from symrt.ops.core.builder import Value
from symrt.storage.errors import MXNetError


class Growing(NamedTuple):
    name: str
    memory: Tensor | None  # a dense variable with a row for each slot, unless other processes hold the rows
    counts: bool  # whether it matters how often an id occurs


def needs_every_row(name: str, subject: str = "it") -> MXNetError:
    return MXNetError(
        f"{subject} needs every row of {name!r}, but that is a growing table, which holds only the rows that training "
        "has met. Read it with Embedding, take or dot(csr, table), and work on the result; for a penalty, see "
        "sym.sparse.row_penalty"
    )


def tall_tensors(graph: Graph, tables: Mapping[Tensor, Growing]) -> Collection[Tensor]:
    """The growing tables of a forward graph, and what it computes from them row by row. None may be needed whole."""
    names, reads = {tensor: table.name for tensor, table in tables.items()}, find_reads(graph) if tables else {}
    for step in graph.instructions if tables else ():
        if not (places := [i for i, tensor in enumerate(step.inputs) if tensor in names]):
            continue
        name = names[step.inputs[places[0]]]
        if step in reads and places == [reads[step].table]:
            # Clipping would let all negative ids share one row.
            ids = reads[step].batch.source
            ids = skip.inputs[0] if (skip := ids.made_by("_skip_padding")) else ids
            if (check := ids.made_by("_positions")) and check.attrs.mode == "clip":
                check.attrs = check.attrs.replace(mode="raise")
        elif set(places) <= set(row_inputs(step)):
            names.update(dict.fromkeys(step.outputs, name))
        else:
            raise located(needs_every_row(name), step.origin)
    for output in filter(names.__contains__, graph.outputs):
        raise needs_every_row(names[output], "an output")
    return names


def occurrences(ids: Tensor) -> tuple[Tensor, int | None]:
    """The ids as the batch gave them, and the padding among those.

    Neither distinct ids, nor ids of which one stands in for the padding, show how often each occurs.
    """
    padding = None
    while step := ids.made_by("_group") or ids.made_by("_skip_padding"):
        ids, padding = step.inputs[0].base, getattr(step.attrs, "padding", None)
    return ids, padding


def _lookups(step: Instruction) -> list[tuple[int, int]]:
    """For each table that a lowered instruction looks up: its place among the inputs, and that of its ids."""
    if step.op.name == "_take_side_by_side":
        count = len(step.inputs) // 2
        return [(i, count + i) for i in range(count)]
    return {"_take_rows": [(0, 1)], "_csr_dot": [(3, 1)]}.get(step.op.name, [])


def read_slots(graph: Graph, tables: Mapping[Tensor, Growing], trained: Collection[Tensor]) -> None:
    """For a lowered graph. Only the tables that are `trained` gain rows."""
    found: dict[tuple[Tensor, Tensor, int | None], Value] = {}
    latest: dict[Tensor, Value] = {}  # the reads of one table take turns, since each may add and drop rows

    def slots_of(table: Tensor, ids: Tensor, admits: bool, padding: int | None = None) -> Value:
        if (key := (table, ids, padding)) not in found:
            given, its_padding = occurrences(ids)
            if admits and tables[table].counts and given is not ids:
                slots_of(table, given, True, its_padding)
                admits = False
            after = [latest[table]] if table in latest else []
            attrs = {"admits": admits, "starts_step": not after, "padding": padding}
            found[key] = graph.apply("_find_slots", table, ids, *after, **attrs)
            if admits:
                latest[table] = found[key]
        return found[key]

    def visit(step: Instruction) -> Sequence[Value] | None:
        for place, ids_place in _lookups(step):
            if (table := step.inputs[place]) in tables:
                ids = step.inputs[ids_place]
                slots = slots_of(table, ids.base, table in trained and not step.origin.backward)
                step.inputs[place] = cast(Tensor, tables[table].memory)
                step.inputs[ids_place] = cast(Tensor, graph.reshape(slots, ids.shape))
        for table in filter(tables.__contains__, step.inputs):
            raise needs_every_row(tables[table].name)
        return None

    if tables:
        graph.rewrite(visit)
