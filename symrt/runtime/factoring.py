"""Leaves a table's gradient as its factors, the batch and the upstream rows, for an update to apply directly."""

from __future__ import annotations

from symrt.graph.typed import Graph, Instruction, Tensor
from symrt.ops.core.kernel import Call, Mode, Step, bind_kernel
from symrt.storage.buffers import ROW_SPARSE, Buffer, allocate
from symrt.storage.factors import Factors
from symrt.storage.grouping import Grouping


def factorable(graph: Graph, placed: dict[Tensor, Buffer]) -> tuple[set[Instruction], set[Instruction]]:
    """The scatter-adds that only fill a row_sparse gradient buffer, and the groupings that nothing else needs."""
    readers = graph.readers()
    scatters = [
        scatter
        for tensor in placed
        if (scatter := tensor.made_by("_segment_sum")) and tensor.stype == ROW_SPARSE and readers[tensor] == [None]
    ]
    groups = {scatter.inputs[0].producer for scatter in scatters}
    all_scatters = set(scatters)
    unneeded = {group for group in groups if group and all_scatters.issuperset(readers[group.output])}
    # With the grouping at hand, the ordinary way touches each row only once.
    return {scatter for scatter in scatters if scatter.inputs[0].producer in unneeded}, unneeded


def factoring_step(scatter: Instruction, buffers: dict[Tensor, Buffer]) -> Step:
    group = scatter.inputs[0].producer
    assert group is not None
    out = buffers[scatter.output]
    live = [buffers[scatter.inputs[2] if scatter.attrs.weighted else group.inputs[0]], buffers[scatter.inputs[1]]]
    # The copies keep the gradient right when a new batch is bound before anyone looks at it.
    batch, terms = (allocate(buffer.stype, buffer.shape, buffer.dtype, buffer.device) for buffer in live)
    grouping = Grouping(group.output.shape, out.device)
    operands = [grouping, terms, batch][: len(scatter.inputs)]
    steps: list[Step] = []

    def multiply_out() -> None:
        with out.device.current():
            if not steps:
                for source, inputs, output in ((group, [batch], grouping), (scatter, operands, out)):
                    call = Call(
                        source.op, source.attrs, source.rule, inputs, [output], out.device, Mode(), replayed=True
                    )
                    steps.append(bind_kernel(call)[1])
            for step in steps:
                step()

    factors = Factors(batch, terms, scatter.attrs.stride, scatter.attrs.offset, multiply_out)

    def step() -> None:
        batch.assign(live[0])
        terms.assign(live[1])
        out.pending = factors  # type: ignore[attr-defined]

    return step
