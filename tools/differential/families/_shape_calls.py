"""Random calls of the operators that only move values."""

from typing import Any

import numpy as np

from tools.differential.families import _draw as draw
from tools.differential.families._calls import Call, draws
from tools.differential.families._draw import Rng, chance, choose, integer, some


@draws("Reshape reshape", share=5)
def _reshape(call: Call, rng: Rng) -> dict[str, Any]:
    shape = call.data()
    special = [(-1,), (0, -1), (-1, 0), (-2,), (0, -2), (-3, -2), (-3, -1), (0, -3), (-4, 1, -1, -2), (-4, -1, 2, -2)]
    plain = [shape[::-1], (1, -1, 1), (-2, 1), (2, -1), (-1, -1), (0,) * len(shape)]
    if chance(rng, 0.1):
        return {"target_shape": choose(rng, [shape[::-1], (0,), (shape[0], 0)])} | some(rng, keep_highest=[True, False])
    return {"shape": choose(rng, special + plain)} | some(rng, reverse=[True, False])


@draws("reshape_like")
def _reshape_like(call: Call, rng: Rng) -> dict[str, Any]:
    shape = call.data()
    if chance(rng):
        call.data(shape[::-1])
        return {}
    begin = integer(rng, 0, len(shape) - 1)
    end = integer(rng, begin + 1, len(shape))
    call.data((2, int(np.prod(shape[begin:end])), 3))
    return {"lhs_begin": begin - len(shape) * chance(rng), "lhs_end": end, "rhs_begin": 1, "rhs_end": -1}


@draws("transpose")
def _transpose(call: Call, rng: Rng) -> dict[str, Any]:
    rank = len(call.data())
    return some(rng, axes=[(), tuple(int(axis) - rank * chance(rng, 0.1) for axis in rng.permutation(rank))])


@draws("SwapAxis swapaxes", share=2)
def _swapaxes(call: Call, rng: Rng) -> dict[str, Any]:
    shape = call.data()
    return some(rng, dim1=[call.axis(shape)], dim2=[call.axis(shape)])


@draws("expand_dims")
def _expand_dims(call: Call, rng: Rng) -> dict[str, Any]:
    return {"axis": call.axis(call.data() + (1,))}


@draws("squeeze")
def _squeeze(call: Call, rng: Rng) -> dict[str, Any]:
    shape = call.data(call.squashed(call.shape()))
    return some(rng, axis=[call.axis(shape), tuple(axis for axis, size in enumerate(shape) if size == 1)])


def _bounds(rng: Rng, size: int, step: int | None) -> tuple[int | None, int | None]:
    if chance(rng, 0.1):
        return integer(rng, -size - 1, size + 1), integer(rng, -size - 1, size + 1)
    low = integer(rng, 0, size - 1)
    high = integer(rng, low + 1, size)
    if step is not None and step < 0:
        return choose(rng, [None, high - 1, high - 1 - size]), low - 1 if low else None
    return choose(rng, [None, low, low - size]), choose(rng, [None, high, high - size or None])


@draws("slice crop", share=5)
def _slice(call: Call, rng: Rng) -> dict[str, Any]:
    shape = call.data()
    sizes, stepped = shape[: integer(rng, 1, len(shape))], chance(rng, 0.4)
    steps = tuple(choose(rng, [None, 1, 2, -1, -2]) if stepped else None for _ in sizes)
    begin, end = zip(*(_bounds(rng, size, step) for size, step in zip(sizes, steps)))
    return {"begin": begin, "end": end} | ({"step": steps} if stepped else {})


@draws("slice_axis", share=5)
def _slice_axis(call: Call, rng: Rng) -> dict[str, Any]:
    shape = call.data()
    axis = call.axis(shape)
    begin, end = _bounds(rng, shape[axis % len(shape)], None)
    return {"axis": axis, "begin": begin or 0, "end": end}


@draws("slice_like")
def _slice_like(call: Call, rng: Rng) -> dict[str, Any]:
    shape = call.data()
    call.data(tuple(integer(rng, 1, size + chance(rng, 0.05)) for size in shape))
    return some(rng, axes=[(), call.axes(shape)])


@draws("Concat concat stack", share=4)
def _join(call: Call, rng: Rng) -> dict[str, Any]:
    shape = call.shape()
    stacks = call.op == "stack"
    attrs = some(rng, axis=[call.axis(shape + (1,))]) if stacks else some(rng, dim=[0, call.axis(shape)])
    axis = attrs.get("dim", 1) % len(shape)
    stype = "csr" if call.is_sparse and len(shape) == 2 and chance(rng) else None
    for _ in range(integer(rng, 1, 3)):
        call.data(shape if stacks else shape[:axis] + (integer(rng, 1, 3),) + shape[axis + 1 :], stype)
    return attrs


@draws("SliceChannel split _split_v2")
def _split(call: Call, rng: Rng) -> dict[str, Any]:
    shape = call.data()
    axis = call.axis(shape)
    size = shape[axis % len(shape)]
    attrs = {"axis": axis} | some(rng, squeeze_axis=[True, False])
    count = choose(rng, [1, 2, size, size])
    if call.op != "_split_v2":
        return attrs | {"num_outputs": count}
    if chance(rng):
        return attrs | {"indices": (), "sections": count}
    return attrs | {"indices": (0,) + tuple(cut for cut in range(1, size) if chance(rng, 0.7))}


@draws("reverse flip", share=2)
def _reverse(call: Call, rng: Rng) -> dict[str, Any]:
    shape = call.data()
    return {"axis": choose(rng, [call.axis(shape), call.axes(shape)])}


@draws("repeat")
def _repeat(call: Call, rng: Rng) -> dict[str, Any]:
    return {"repeats": integer(rng, 1, 3)} | some(rng, axis=[call.axis(call.data(call.shape(1, 4)))])


@draws("tile")
def _tile(call: Call, rng: Rng) -> dict[str, Any]:
    call.data(call.shape(1, 3))
    return {"reps": draw.shape(rng, 1, 3)}


@draws("Pad pad")
def _pad(call: Call, rng: Rng) -> dict[str, Any]:
    call.floats_only()
    shape = call.data(call.shape(4, 5))
    mode = choose(rng, ["constant", "edge", "reflect"])
    widths = [integer(rng, 0, size - 1 if mode == "reflect" else 3) for size in shape[2:] for _ in range(2)]
    return {"mode": mode, "pad_width": (0, 0, 0, 0, *widths)} | some(rng, constant_value=[1.5])


@draws("diag")
def _diag(call: Call, rng: Rng) -> dict[str, Any]:
    shape = call.data()
    return some(rng, k=[-2, -1, 0, 1, 2], axis1=[call.axis(shape)], axis2=[call.axis(shape)])


@draws("broadcast_to broadcast_axis broadcast_axes broadcast_like")
def _broadcast(call: Call, rng: Rng) -> dict[str, Any]:
    target = call.shape()
    shape = call.data(call.squashed(target))
    axes = tuple(axis for axis, size in enumerate(shape) if size == 1)
    if call.op == "broadcast_to":
        return {"shape": tuple(0 if size == new and chance(rng) else new for size, new in zip(shape, target))}
    if call.op == "broadcast_like":
        call.data(target)
        return {"lhs_axes": axes, "rhs_axes": tuple(-1 - axis for axis in axes)} if chance(rng) else {}
    return {"axis": axes, "size": tuple(target[axis] for axis in axes)}


@draws("SequenceMask SequenceReverse SequenceLast")
def _sequence(call: Call, rng: Rng) -> dict[str, Any]:
    shape = call.data(call.shape(2, 4))
    attrs = some(rng, axis=[0] if call.op == "SequenceReverse" else [0, 1], use_sequence_length=[True, True, False])
    axis = attrs.get("axis", 0)
    if attrs.get("use_sequence_length"):
        call.ids((shape[1 - axis],), 1, shape[axis] + 1, choose(rng, [call.dtype, "int32"]))
    return attrs | (some(rng, value=[1, 2.5]) if call.op == "SequenceMask" else {})
