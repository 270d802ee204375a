"""CSR x dense, and sums by group."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from symrt.ops.core.kernel import Call, Steps, tuned
from symrt.ops.cuda.launch import WARP, GpuLaunch, Kernel, ceil_divide, elements, kernel, warp_team, wide_dtype, zero
from symrt.ops.cuda.rows import table_arguments, with_tables
from symrt.storage.device import Device

CHUNK = 128  # as in common.cuh


def _over_tiles(summing: Kernel, *arguments: Any, height: int, width: int, terms: int) -> GpuLaunch:
    """A team for each tile of a result whose elements are sums of about `terms` terms."""
    span = warp_team(width)
    bands = min(warp_team(terms), WARP // span)
    return summing.over(height * ceil_divide(width, span) * span * bands, *arguments, height, width, span, bands)


@tuned("gpu", "_csr_dot", accumulates=True)
def csr_dot(call: Call) -> Steps:
    (indptr, columns, values, table), (out,), add = call.inputs, call.outputs, int(call.accumulate)
    product, height = kernel(call.device, "row_sums.cu", "csr_dot", out.dtype, columns.dtype), out.shape[0]
    sizes = {"height": height, "width": math.prod(out.shape[1:]), "terms": elements(values) // max(height, 1)}
    return with_tables(
        call, lambda: [_over_tiles(product, indptr, columns, values, *table_arguments(table), out, add, **sizes)]
    )


class GroupSums:
    """Sums of rows of `width` elements by group. After `sum_chunks`, a kernel finds each total from `arguments`."""

    def __init__(
        self, device: Device, inputs: Sequence[Any], width: int, stride: int | None = None, offset: int = 0
    ) -> None:
        """`inputs` are those of `_segment_sum`."""
        terms, layout, owners, self._slots, *weights = inputs
        self._width, chunks = width, elements(owners) // CHUNK
        source = owners, weights[0] if weights else None, terms, offset, stride or width
        chunk_sums = device.empty((chunks * width,), wide_dtype(terms.dtype))
        first, self._second = (
            kernel(device, "row_sums.cu", name, terms.dtype) for name in ("sum_chunks", "sum_groups")
        )
        self.sum_chunks = _over_tiles(first, *source, self._slots, chunk_sums, height=chunks, width=width, terms=CHUNK)
        self.arguments = layout, *source, chunk_sums

    @staticmethod
    def of(call: Call) -> GroupSums:
        """Those of a `_segment_sum`."""
        width = math.prod(call.outputs[0].shape[1:])
        return GroupSums(call.device, call.inputs, width, call.attrs.stride, call.attrs.offset)

    def add_to(self, out: Any) -> list[GpuLaunch]:
        threads = min(elements(self._slots) * self._width, elements(out))
        return [self.sum_chunks, self._second.over(threads, *self.arguments, self._width, self._slots, out)]


@tuned("gpu", "_segment_sum", accumulates=True)
def segment_sum(call: Call) -> list[GpuLaunch]:
    (out,) = call.outputs
    return [zero(out)] * (not call.accumulate) + GroupSums.of(call).add_to(out)
