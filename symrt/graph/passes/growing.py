"""Makes each read of a growing table find its ids' slots, and read those from the table's memory."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import cast

from symrt.graph.passes.turns import order_by_turn
from symrt.graph.row_analysis import find_reads, row_inputs
from symrt.graph.typed import Graph, Instruction, Origin, Tensor, located
from symrt.ops.core.builder import Value
from symrt.ops.growing.table import ParameterTable
from symrt.ops.internal.pooled import BAGS, PRODUCT
from symrt.storage.buffers import DENSE, Buffer
from symrt.storage.errors import MXNetError

MetIds = tuple[Tensor, int | None]  # ids that training meets, and the padding among them


def needs_every_row(name: str, subject: str = "it") -> MXNetError:
    return MXNetError(
        f"{subject} needs every row of {name!r}, but that is a growing table, which holds only the rows that training "
        "has met. Read it with Embedding, take or dot(csr, table), and work on the result; for a penalty, see "
        "sym.sparse.row_penalty"
    )


def tall_tensors(graph: Graph, tables: Mapping[Tensor, ParameterTable]) -> Collection[Tensor]:
    """The growing tables of a forward graph, and what it computes from them row by row. None may be needed whole."""
    names = {tensor: table.name for tensor, table in tables.items() if table.grows}
    if not names:
        return names
    reads = find_reads(graph)
    for step in graph.instructions:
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


def met_ids(table: ParameterTable, ids: Tensor) -> MetIds:
    """What training meets when it looks these ids up.

    If it matters how often an id occurs, those are the ids as the batch gave them. Distinct ids do not show that, nor
    do ids of which one stands in for the padding.
    """
    given, padding = ids, None
    while step := given.made_by("_group") or given.made_by("_skip_padding"):
        given, padding = step.inputs[0].base, getattr(step.attrs, "padding", None)
    return given if table.index.growth.min_count > 1 else ids, padding


def lookups(step: Instruction) -> list[tuple[int, int]]:
    """For each table that a lowered instruction looks up: its place among the inputs, and that of its ids."""
    if step.op.name != "_pool_rows":
        return {"_take_rows": [(0, 1)], "_csr_dot": [(3, 1)]}.get(step.op.name, [])
    places, first = [], 0
    for part in step.attrs.parts:
        places += {BAGS: [(first, first + 1)], PRODUCT: [(first + 3, first + 1)]}.get(part.kind, [])
        first += part.inputs
    return places


def read_slots(
    graph: Graph, tables: Mapping[Tensor, ParameterTable], trained: Collection[Tensor]
) -> dict[Tensor, Buffer]:
    """For a lowered graph. Only the tables that are `trained` gain rows. Returns the variables for their memory."""
    readers = {
        tensor: _SlotReader(graph, tensor, table, tensor in trained)
        for tensor, table in tables.items()
        if table.grows and table.placement.is_here
    }
    if not readers:
        return {}
    # In a bounded table one id's fate depends on the others', so its lookups find their slots together.
    bounded = {tensor for tensor, reader in readers.items() if reader.admits and reader.table.is_bounded}
    together = [
        (step, step.inputs[place], step.inputs[ids].base)
        for step in graph.instructions
        for place, ids in lookups(step)
        if step.inputs[place] in bounded and not step.origin.backward
    ]
    if len(together) > len(bounded):
        turns = order_by_turn(graph, {step for step, _, _ in together})
        for step, tensor, ids in together:
            readers[tensor].join(ids, turns[step][0])

    def visit(step: Instruction) -> None:
        for place, ids_place in lookups(step):
            if reader := readers.get(step.inputs[place]):
                ids = step.inputs[ids_place]
                slots = reader.slots_of(ids.base, step.origin.backward)
                step.inputs[place], step.inputs[ids_place] = (
                    reader.memory,
                    cast(Tensor, graph.reshape(slots, ids.shape)),
                )
        for tensor in filter(readers.__contains__, step.inputs):
            raise needs_every_row(tables[tensor].name)

    graph.rewrite(visit)
    return {reader.memory: reader.table.index.weights for reader in readers.values()}


def drop_absent(graph: Graph, tables: Mapping[Tensor, ParameterTable], may_stay_compact: Collection[Tensor]) -> None:
    """An id with no row gets zeros in a gradient that `grad_req` may add up, since a later batch may give it a row."""
    for tensor, table in tables.items():
        if table.is_bounded and tensor in graph.gradients and tensor not in may_stay_compact:
            graph.origin = Origin(table.name, "variable", backward=True)
            graph.gradients[tensor] = cast(Tensor, graph.apply("_drop_absent", graph.gradients[tensor], table=table))


class _SlotReader:
    """Adds the `_find_slots` instructions of one table. They take turns, since each may add and drop rows."""

    def __init__(self, graph: Graph, tensor: Tensor, table: ParameterTable, admits: bool) -> None:
        self.graph, self.tensor, self.table, self.admits = graph, tensor, table, admits
        self.memory = Tensor(table.index.weights.shape, table.dtype, DENSE)
        self._slots: dict[Tensor, Value] = {}  # by the ids that are looked up
        self._met: dict[MetIds, Value] = {}
        self._latest: list[Value] = []  # a result of the latest instruction that admits
        self._turn_of: dict[Tensor, Instruction] = {}  # by the ids that are looked up

    def join(self, ids: Tensor, turn: Instruction) -> None:
        """Meet these ids together with the others of their turn."""
        self._turn_of.setdefault(ids, turn)

    def slots_of(self, ids: Tensor, is_backward: bool) -> Value:
        if ids not in self._slots and self.admits and not is_backward:
            if (met := met_ids(self.table, ids)) not in self._met:
                turn = self._turn_of.get(ids)
                self._meet([one for one, own in self._turn_of.items() if own is turn] or [ids])
            if met[0] is ids:
                self._slots[ids] = self._met[met]
        if ids not in self._slots:
            self._slots[ids] = self.graph.apply("_find_slots", self.tensor, ids, *self._latest)
        return self._slots[ids]

    def _meet(self, id_lists: Sequence[Tensor]) -> None:
        new = [met for met in dict.fromkeys(met_ids(self.table, ids) for ids in id_lists) if met not in self._met]
        lists, paddings = zip(*new)
        found = self.graph.apply_all("_find_slots", self.tensor, *lists, *self._latest, admits=True, paddings=paddings)
        self._met.update(zip(new, found))
        self._latest = [found[0]]
