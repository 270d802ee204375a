"""A table's gradient reads its terms where they lie: in a join's gradient, and in one row for a whole bag."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from symrt.graph.passes.row_scaling import Scaling, count_uses, factors_of, find_scaling, masks
from symrt.graph.typed import Graph, Instruction, Tensor
from symrt.ops.core import formula
from symrt.ops.core.builder import Value
from symrt.ops.core.inference import left_pad
from symrt.ops.internal.grouped import Grouping
from symrt.storage.buffers import DENSE


def read_terms_in_place(graph: Graph) -> None:
    sums = [step for step in graph.instructions if step.op.name == "_segment_sum"]
    other_uses, overwritten = count_uses(graph) - Counter(step.inputs[0].base for step in sums), graph.overwritten()

    def visit(step: Instruction) -> Sequence[Value] | None:
        if step.op.name != "_segment_sum" or type(width := math.prod(step.output.shape[1:])) is not int:
            return None
        terms, layout, owners, slots, *weights = step.inputs
        grouping = owners.made_by("_group")
        is_of_ids = grouping is not None and len(grouping.inputs) == 1 and not weights
        chain = _scalings(terms, width, other_uses, overwritten) if is_of_ids else []
        window = _window(chain[-1].source if chain else terms, width, overwritten)
        while chain and not (window or chain[-1].broadcasts):  # leaving this one out would save nothing
            chain.pop()
        if not (window or chain):
            return None

        source, settings = window or (chain[-1].source, {})
        bags: Value = owners
        for link in chain:
            if link.broadcasts:
                bags = graph.apply("_bags_of", bags, **_bag_sizes(link))
        ordered: Sequence[Value] = weights
        if grouping and (factors := factors_of(graph, chain)):
            order = Grouping(*grouping.outputs).order
            ordered = [graph.apply("_take_rows", graph.reshape(factors, owners.shape), order)]
        inputs = source, layout, bags, slots, *ordered
        results = graph.apply_all("_segment_sum", *inputs, shape=step.output.shape, is_masked=masks(chain), **settings)
        graph.instructions[-1].absorbed = tuple(link.step.origin for link in chain)
        return results

    graph.rewrite(visit)


def _scalings(terms: Tensor, width: int, other_uses: Counter[Tensor], overwritten: Collection[Tensor]) -> list[Scaling]:
    """Those that lead to `terms`, listed from the last. One that is needed anyway ends the list, unless it is free."""
    chain: list[Scaling] = []
    while link := find_scaling(terms, width):
        is_needed = other_uses[terms.base] > (1 if chain else 0) and formula.operation_count(link.step.attrs.expr)
        if is_needed or any(tensor.base in overwritten for tensor in (terms, *link.step.inputs)):
            break
        if link.broadcasts and not _bag_sizes(link):
            break
        chain.append(link)
        terms = link.source
    return chain


def _bag_sizes(link: Scaling) -> dict[str, Any]:
    """The attributes of `_bags_of` for a broadcast. There are none unless the axes that it stretches are neighbours."""
    entries = link.step.output.shape[:-1]
    bags = left_pad(link.source.shape, len(entries) + 1)
    stretched = [axis for axis, size in enumerate(entries) if bags[axis] != size]
    first, end = (stretched[0], stretched[-1] + 1) if stretched else (0, 0)
    if any(size != 1 for size in bags[first:end]):
        return {}
    return {"length": math.prod(entries[first:end]), "inner": math.prod(entries[end:])}


def _window(terms: Tensor, width: int, overwritten: Collection[Tensor]) -> tuple[Tensor, dict[str, int]] | None:
    """If `terms` is some neighbouring columns of an array: that array, and where `_segment_sum` finds them."""
    block = terms.base.made_by("_block")
    if block is None or block.inputs[0].stype != DENSE:
        return None
    if any(one.base in overwritten for one in (terms, *block.inputs)):
        return None
    (whole,), spans = block.inputs, block.attrs.spans
    cut = [axis for axis, span in enumerate(spans) if tuple(span) != (0, whole.shape[axis], 1)]
    if len(cut) != 1 or spans[cut[0]].step != 1 or math.prod(block.output.shape[cut[0] :]) != width:
        return None
    stride, offset = math.prod(whole.shape[cut[0] :]), spans[cut[0]].start * math.prod(whole.shape[cut[0] + 1 :])
    if not (type(stride) is type(offset) is int and width):
        return None
    return whole, {"stride": stride, "offset": offset}
