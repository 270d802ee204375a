"""Operators that only move values."""

import numpy as np

from tests.operators.record import N, Sample, fixed, ids, real, record

MATRIX, CUBE = real(N, 4), real(2, 3, 4)


def reshape(x, shape=(), reverse=False, target_shape=None, keep_highest=False):
    if target_shape:
        return x.reshape([len(x) if keep_highest and not at else size or -1 for at, size in enumerate(target_shape)])
    direction = -1 if reverse else 1
    old, codes, new = list(x.shape[::direction]), list(shape[::direction]), []
    while codes:
        code = codes.pop(0)
        if code == -2:
            new, old = new + old, []
        elif code == -3:
            new.append(old.pop(0) * old.pop(0))
        elif code == -4:
            new += np.empty(old.pop(0)).reshape(codes.pop(0), codes.pop(0)).shape
        else:
            new.append(code or old[0])
            del old[:1]
    return x.reshape(new[::direction])


record(
    "Reshape",
    reshape,
    Sample(MATRIX, shape=(0, 2, 2)),
    Sample(CUBE, shape=(-3, -2)),
    Sample(CUBE, shape=(0, -4, 1, -1, 0)),
    Sample(CUBE, shape=(-1, 0), reverse=True),
)
record(
    "reshape_like",
    lambda x, like, lhs_begin=0, lhs_end=None, rhs_begin=0, rhs_end=None: x.reshape(
        x.shape[:lhs_begin] + like.shape[rhs_begin:rhs_end] + (x.shape[lhs_end:] if lhs_end else ())
    ),
    Sample(MATRIX, real(4, N)),
    Sample(real(6, 4), real(7, 2, 3, 1), lhs_begin=0, lhs_end=1, rhs_begin=1, rhs_end=-1),
)
record("Flatten", lambda x: x.reshape(len(x), int(np.prod(x.shape[1:]))), Sample(MATRIX), Sample(CUBE), Sample(real(3)))
record("expand_dims", np.expand_dims, Sample(MATRIX, axis=1), Sample(CUBE, axis=-1))
record("squeeze", np.squeeze, Sample(real(N, 1)), Sample(real(1, 2, 1, 1), axis=(0, -1)), Sample(real(1, 1)))
record(
    "transpose",
    lambda x, axes=(): x.transpose(axes or None),
    Sample(MATRIX),
    Sample(CUBE, axes=(1, 2, 0)),
    Sample(CUBE, axes=(-1, 0, 1)),
    Sample(CUBE, axes=(0, 2, 1)),
)
record(
    "SwapAxis",
    lambda x, dim1=0, dim2=0: x.swapaxes(dim1, dim2),
    Sample(MATRIX, dim1=0, dim2=1),
    Sample(CUBE, dim1=-1, dim2=0),
)
record("reverse", np.flip, Sample(MATRIX, axis=1), Sample(CUBE, axis=(0, -1)))
record(
    "repeat", np.repeat, Sample(MATRIX, repeats=2, axis=1), Sample(CUBE, repeats=3), Sample(CUBE, repeats=2, axis=-2)
)
record(
    "tile",
    lambda x, reps: np.tile(x, reps),
    Sample(MATRIX, reps=(2, 3)),
    Sample(CUBE, reps=(2,)),
    Sample(real(2), reps=(2, 1, 3)),
)
record("shape_array", lambda x: np.array(x.shape), Sample(MATRIX), result_dtype="int64")
record("size_array", lambda x: np.array([x.size]), Sample(MATRIX), result_dtype="int64")

record(
    "slice",
    lambda x, begin, end, step=(None,) * 5: x[tuple(map(slice, begin, end, step))],
    Sample(MATRIX, begin=(None, 1), end=(None, 3)),
    Sample(MATRIX, begin=(1,), end=(-1,)),
    Sample(CUBE, begin=(1, None, -1), end=(9, None, 0), step=(None, 2, -2)),
)
record(
    "slice_axis",
    lambda x, axis, begin, end: x.take(np.arange(x.shape[axis])[begin:end], axis),
    Sample(MATRIX, axis=1, begin=1, end=3),
    Sample(CUBE, axis=-2, begin=-2, end=None),
)
record(
    "slice_like",
    lambda x, like, axes=(): x[
        tuple(slice(like.shape[at] if not axes or {at, at - x.ndim} & {*axes} else None) for at in range(x.ndim))
    ],
    Sample(MATRIX, real(N, 2)),
    Sample(CUBE, real(1, 2), axes=(1,)),
    Sample(real(5, 3), real(2, 4), axes=(0,)),
)
record(
    "Concat",
    lambda *parts, dim=1: np.concatenate(parts, dim),
    Sample(MATRIX, real(2, 4), dim=0),
    Sample(CUBE, real(2, 1, 4), CUBE),
    Sample(CUBE, dim=-1),
)
record("stack", lambda *parts, axis=0: np.stack(parts, axis), Sample(MATRIX, MATRIX), Sample(CUBE, CUBE, CUBE, axis=-1))


def split(x, cuts, axis, squeeze_axis):
    return [part.squeeze(axis) if squeeze_axis else part for part in np.split(x, cuts, axis)]


record(
    "SliceChannel",
    lambda x, num_outputs, axis=1, squeeze_axis=False: split(x, num_outputs, axis, squeeze_axis),
    Sample(MATRIX, num_outputs=2),
    Sample(CUBE, num_outputs=3, axis=-2, squeeze_axis=True),
)
record(
    "_split_v2",
    lambda x, indices, axis, squeeze_axis=False, sections=0: split(x, sections or indices[1:], axis, squeeze_axis),
    Sample(MATRIX, indices=(0, 1, 2), axis=1),
    Sample(CUBE, indices=(), sections=2, axis=0, squeeze_axis=True),
)


def pad(x, mode, pad_width, constant_value=0):
    options = {"constant_values": constant_value} if mode == "constant" else {}
    return np.pad(x, np.reshape(pad_width, (-1, 2)), mode, **options)


record(
    "Pad",
    pad,
    Sample(real(N, 1, 2, 3), mode="constant", pad_width=(0, 0, 0, 0, 1, 0, 2, 1), constant_value=1.5),
    Sample(real(1, 2, 2, 3), mode="edge", pad_width=(0, 0, 0, 0, 3, 1, 0, 2)),
    Sample(real(1, 1, 2, 3, 3), mode="reflect", pad_width=(0, 0, 0, 0, 1, 1, 2, 0, 1, 2)),
)
record(
    "diag",
    lambda x, k=0, axis1=0, axis2=1: np.diag(x, k) if x.ndim == 1 else x.diagonal(k, axis1, axis2),
    Sample(MATRIX),
    Sample(real(3), k=-2),
    Sample(CUBE, k=1, axis1=-1, axis2=1),
)

record(
    "broadcast_to",
    lambda x, shape: np.broadcast_to(x, [new or old for new, old in zip(shape, x.shape)]),
    Sample(real(N, 1), shape=(0, 3)),
    Sample(real(1, 2, 1), shape=(3, 2, 4)),
)
record(
    "broadcast_axis",
    lambda x, axis, size: np.tile(x, [dict(zip(axis, size)).get(at, 1) for at in range(x.ndim)]),
    Sample(real(N, 1), axis=(1,), size=(3,)),
    Sample(real(1, 2, 1), axis=(2, 0), size=(4, 3)),
)


def broadcast_like(x, like, lhs_axes=None, rhs_axes=None):
    sizes = dict(enumerate(like.shape)) if lhs_axes is None else dict(zip(lhs_axes, np.take(like.shape, rhs_axes)))
    return np.broadcast_to(x, [sizes.get(at, size) for at, size in enumerate(x.shape)])


record(
    "broadcast_like",
    broadcast_like,
    Sample(real(N, 1), MATRIX),
    Sample(real(1, 2), CUBE, lhs_axes=(0,), rhs_axes=(1,)),
)


def each_sequence(function):
    """A reference from `function(steps, length)`, which treats one sequence."""

    def reference(x, lengths=None, use_sequence_length=False, axis=0, **attrs):
        sequences = x if axis else x.swapaxes(0, 1)
        lengths = lengths if use_sequence_length else [x.shape[axis]] * len(sequences)
        results = np.zeros((len(sequences), *function(np.zeros(sequences.shape[1:]), 1, **attrs).shape))
        for at, (steps, length) in enumerate(zip(sequences, lengths)):
            results[at] = function(steps, int(length), **attrs)
        return results if axis or results.ndim < x.ndim else results.swapaxes(0, 1)

    return reference


SEQUENCES = [Sample(real(3, N), ids(N, low=1, high=4), use_sequence_length=True), Sample(CUBE)]
BATCH_FIRST = CUBE, fixed([3, 1], "float32")
record(
    "SequenceMask",
    each_sequence(lambda steps, length, value=0: np.concatenate([steps[:length], 0 * steps[length:] + value])),
    *SEQUENCES,
    Sample(*BATCH_FIRST, use_sequence_length=True, axis=1, value=2.5),
)
record(
    "SequenceLast",
    each_sequence(lambda steps, length: steps[length - 1]),
    *SEQUENCES,
    Sample(*BATCH_FIRST, use_sequence_length=True, axis=1),
)
record(
    "SequenceReverse",
    each_sequence(lambda steps, length: np.concatenate([steps[:length][::-1], steps[length:]])),
    *SEQUENCES,
)

record(
    "_slice_last",
    lambda x, begin, end, step=(None, None): x[..., *map(slice, begin, end, step)],
    Sample(real(N, 4), begin=(1,), end=(9,)),
    Sample(real(2, 3, 4), begin=(None, -1), end=(2, None), step=(None, -2)),
)
record(
    "_constant",
    lambda shape, stored_as, content, dtype: np.array([[1, -2, 3]]),
    Sample(shape=(1, 3), stored_as="int8", content="Af4D", dtype="float32"),
)
record(
    "_from_sizes",
    lambda x, y, shape, value, dtype: np.full((x.shape[0] * y.shape[-1], 2), (x.size - 3) // 2),
    Sample(ids(2, 4, high=2), ids(3, high=2), shape="0:0 1:-1 * 2", value="0:all 3 - 2 //", dtype="float32"),
)
