"""Splitting and joining dense arrays along one axis. As our own launches, the copies of all parts can become one."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from symrt.ops.core.kernel import Call, tuned
from symrt.ops.cuda.launch import GpuLaunch, Together, elements, kernel, pack_length
from symrt.storage.buffers import DENSE, Buffer


def _accepts(call: Call) -> bool:
    dtype = call.outputs[0].dtype
    return call.replayed and all((one.stype, one.dtype) == (DENSE, dtype) for one in (*call.inputs, *call.outputs))


def copy_columns(
    source: Buffer, source_offset: int, source_stride: int, out: Buffer, offset: int, stride: int, width: int
) -> GpuLaunch:
    """Copy `width` neighbouring elements of each row. Rows start at an offset, and are a stride apart."""
    height = elements(out) // max(stride, 1)
    length = pack_length(out.dtype, source_offset, source_stride, offset, stride, width)
    arguments = source, source_offset, source_stride, out, offset, stride, height, width
    copy = kernel(out.device, "blocks.cu", "copy_block", out.dtype, length)
    return copy.over(height * width // length, *arguments, packed=(source, out))


def _copy(whole: Buffer, part: Buffer, axis: int, offset: int, joins: bool) -> GpuLaunch:
    height = max(math.prod(whole.shape[:axis]), 1)
    width = elements(part) // height
    places = (whole, offset, elements(whole) // height), (part, 0, width)
    return copy_columns(*places[joins], *places[not joins], width)


def _copy_parts(whole: Buffer, parts: Sequence[Buffer], axis: int, joins: bool) -> Together | None:
    if sum(map(elements, parts)) != elements(whole):
        return None
    height = max(math.prod(whole.shape[:axis]), 1)
    offsets = itertools.accumulate((elements(part) // height for part in parts), initial=0)
    return Together([_copy(whole, part, axis, offset, joins) for part, offset in zip(parts, offsets)])


@tuned("gpu", "Concat")
def join_blocks(call: Call) -> Together | None:
    return _copy_parts(call.outputs[0], call.inputs, call.attrs.dim, joins=True) if _accepts(call) else None


@tuned("gpu", "SliceChannel")
def split_blocks(call: Call) -> Together | None:
    return _copy_parts(call.inputs[0], call.outputs, call.attrs.axis, joins=False) if _accepts(call) else None


@tuned("gpu", "_block")
def cut_block(call: Call) -> GpuLaunch | None:
    (data,), (out,), spans = call.inputs, call.outputs, call.attrs.spans
    cut = [axis for axis, span in enumerate(spans) if tuple(span) != (0, data.shape[axis], 1)]
    if not _accepts(call) or len(cut) != 1 or spans[cut[0]].step != 1:
        return None
    return _copy(data, out, cut[0], spans[cut[0]].start * math.prod(data.shape[cut[0] + 1 :]), joins=False)
