"""Reductions and orderings."""

import numpy as np
from scipy import special

from tests.operators.record import N, Sample, given, real, record

MATRIX, CUBE = real(N, 4), real(2, 3, 4)
WITH_NANS = given([[1.5, np.nan, -2], [np.nan, np.nan, np.nan], [0.5, 3, 2]])
SAMPLES = [
    Sample(MATRIX, axis=1),
    Sample(MATRIX, axis=0),
    Sample(CUBE),
    Sample(CUBE, axis=(0, -1), keepdims=True),
    Sample(CUBE, axis=1, exclude=True),
]


def reduction(function):
    def reference(x, axis=None, keepdims=False, exclude=False):
        if axis is None or axis == ():
            return function(x, axis=None, keepdims=keepdims)
        named = np.arange(x.ndim)[np.atleast_1d(axis)]
        return function(x, axis=tuple(at for at in range(x.ndim) if (at in named) != exclude), keepdims=keepdims)

    return reference


for name in ("sum", "mean", "max", "min"):
    record(name, reduction(getattr(np, name)), *SAMPLES)
for name in ("nansum", "nanprod"):
    record(name, reduction(getattr(np, name)), *SAMPLES, Sample(WITH_NANS, axis=1))
record("logsumexp", special.logsumexp, *SAMPLES[:1], *SAMPLES[2:4], Sample(given([[900, 899], [-900, -901]]), axis=1))
record("prod", reduction(np.prod), *SAMPLES, Sample(given([[3, 0, -2], [0, 5, 0]]), axis=1))
record(
    "_square_sum",
    reduction(lambda x, **options: np.sum(x * x, **options)),
    *SAMPLES[:2],
    Sample(MATRIX, axis=1, keepdims=True),
)
record(
    "norm",
    lambda x, ord=2, axis=None, keepdims=False, out_dtype=None: (
        np.sum(abs(x) ** ord, axis, keepdims=keepdims) ** (1 / ord)
    ),
    Sample(MATRIX),
    *SAMPLES[:4],
    Sample(CUBE, ord=1, axis=-1),
)
record(
    "moments",
    lambda x, axes=None, keepdims=False: [x.mean(axes, keepdims=keepdims), x.var(axes, keepdims=keepdims)],
    Sample(MATRIX, axes=(1,)),
    Sample(CUBE, axes=(0, 2), keepdims=True),
    Sample(CUBE),
)
for name in ("argmax", "argmin"):
    record(name, getattr(np, name), *SAMPLES[:3], Sample(CUBE, axis=-2, keepdims=True))
record("argmax_channel", lambda x: x.argmax(1), Sample(MATRIX), Sample(CUBE))


def order(x, axis=-1, is_ascend=True, dtype=None):
    return np.argsort(x if is_ascend else -x, axis, kind="stable")


def topk(x, axis=-1, k=1, ret_typ="indices", is_ascend=False, dtype=None):
    shape, (x, axis) = x.shape, (x.ravel(), 0) if axis is None else (x, axis)
    positions = order(x, axis, is_ascend).take(range(k or x.shape[axis]), axis)
    values, mask = np.take_along_axis(x, positions, axis), np.zeros_like(x)
    np.put_along_axis(mask, positions, 1, axis)
    return {"value": values, "indices": positions, "mask": mask.reshape(shape), "both": [values, positions]}[ret_typ]


ORDERINGS = [Sample(MATRIX), Sample(CUBE, axis=1, is_ascend=False), Sample(CUBE, axis=None)]
record("sort", lambda x, axis=-1, **attrs: np.take_along_axis(x, order(x, axis, **attrs), axis), *ORDERINGS)
record("argsort", order, *ORDERINGS, Sample(CUBE, dtype="int32"), result_dtype="float32")
record(
    "topk",
    topk,
    Sample(MATRIX, k=2, ret_typ="value"),
    Sample(CUBE, dtype="int32"),
    Sample(CUBE, axis=1, k=2, ret_typ="both", is_ascend=True),
    Sample(CUBE, axis=0, ret_typ="mask"),
)
record(
    "_np_cumsum",
    lambda x, axis=None, dtype=None: np.cumsum(x, axis),
    Sample(MATRIX, axis=0),
    Sample(CUBE),
    Sample(CUBE, axis=-1, dtype="float64"),
)
