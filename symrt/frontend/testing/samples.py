"""Random shapes and arrays, drawn from NumPy's global generator so that `np.random.seed` repeats them."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symrt.frontend import creation
from symrt.frontend.context import Context
from symrt.frontend.sparse_ndarray import csr_matrix, row_sparse_array
from symrt.storage.buffers import CSR, DENSE, ROW_SPARSE
from symrt.storage.device import Shape
from symrt.storage.errors import MXNetValueError

Modifier = Callable[[Any], Any] | None


def default_dtype() -> type:
    """float32."""
    return np.float32


def _rand_shape(limits: Sequence[int], allow_zero_size: bool) -> Shape:
    return tuple([int(np.random.randint(0 if allow_zero_size else 1, limit + 1)) for limit in limits])


def rand_shape_2d(dim0: int = 10, dim1: int = 10, allow_zero_size: bool = False) -> Shape:
    """A shape of at most (`dim0`, `dim1`). A size may be 0 only if `allow_zero_size`."""
    return _rand_shape([dim0, dim1], allow_zero_size)


def rand_shape_3d(dim0: int = 10, dim1: int = 10, dim2: int = 10, allow_zero_size: bool = False) -> Shape:
    """A shape of at most (`dim0`, `dim1`, `dim2`). A size may be 0 only if `allow_zero_size`."""
    return _rand_shape([dim0, dim1, dim2], allow_zero_size)


def rand_shape_nd(num_dim: int, dim: int = 10, allow_zero_size: bool = False) -> Shape:
    """A shape of `num_dim` sizes, each at most `dim`. A size may be 0 only if `allow_zero_size`."""
    return _rand_shape([dim] * num_dim, allow_zero_size)


def random_arrays(*shapes: Shape) -> Any:
    """A float32 NumPy array of Gaussian values, or a list of them for several shapes."""
    arrays = [np.asarray(np.random.standard_normal(shape), np.float32) for shape in shapes]
    return arrays[0] if len(arrays) == 1 else arrays


def random_sample(population: Sequence[Any], k: int) -> list[Any]:
    """`k` items of `population`, without replacement."""
    return [population[i] for i in np.random.permutation(len(population))[:k]]


def assign_each(the_input: Any, function: Modifier) -> np.ndarray:
    """A NumPy array of `function` applied to each element of `the_input`."""
    values = np.array(the_input)
    return values if function is None else np.array([function(x) for x in values.flat], float).reshape(values.shape)


def _stored_values(shape: Shape, data_init: Any, modifier_func: Modifier, dtype: Any) -> np.ndarray:
    values = np.random.random_sample(shape) if data_init is None else np.full(shape, data_init)
    return assign_each(values, modifier_func).astype(dtype)


def _csr_positions(shape: Shape, density: float, distribution: str | None) -> np.ndarray:
    """Ascending positions in the flattened matrix. The cost follows their number, not the matrix's size."""
    (rows, width), count = shape, round(density * shape[0] * shape[1])
    pick = random.Random(int(np.random.randint(2**31))).sample
    if distribution in (None, "uniform"):
        return np.array(sorted(pick(range(rows * width), count)), np.int64)
    if distribution != "powerlaw":
        raise MXNetValueError(f"distribution must be 'uniform' or 'powerlaw', not {distribution!r}")
    positions = []
    for row in range(rows):  # each row has twice as many as the one before, until they are used up
        later = rows - row - 1
        length = min(width, count, max(min(2 ** min(row, 62), count - later), count - later * width, 1))
        positions += sorted(pick(range(row * width, (row + 1) * width), length))
        count -= length
    return np.array(positions, np.int64)


def rand_sparse_ndarray(
    shape: Shape,
    stype: str,
    density: float | None = None,
    dtype: Any = None,
    distribution: str | None = None,
    data_init: Any = None,
    rsp_indices: Any = None,
    modifier_func: Modifier = None,
    shuffle_csr_indices: bool = False,
    ctx: Context | None = None,
) -> tuple[Any, tuple[Any, ...]]:
    """A sparse array with values from 0 to 1, and its parts: `(values, rows)` or `(indptr, indices, data)`.

    Parameters
    ----------
    shape, dtype, ctx
        Of the array. The dtype is float32 by default.
    stype
        'csr' or 'row_sparse'.
    density
        The share of elements or of rows that is stored. By default it is random.
    distribution
        Of a CSR array's entries: 'uniform', or 'powerlaw', in which each row has twice as many as the one before.
    data_init
        One value for all that is stored, in place of random ones.
    rsp_indices
        The rows that a row_sparse array stores, in place of random ones.
    modifier_func
        Is applied to each stored value.
    shuffle_csr_indices
        Has no effect: columns are always sorted.
    """
    density = np.random.random_sample() if density is None else density
    dtype = default_dtype() if dtype is None else dtype
    if not 0 <= density <= 1:
        raise MXNetValueError(f"density must be from 0 to 1, not {density}")
    if stype == ROW_SPARSE:
        rows = np.flatnonzero(np.random.random_sample(shape[0]) < density) if rsp_indices is None else rsp_indices
        rows = np.unique(np.asarray(rows, np.int64))
        values = _stored_values(rows.shape + tuple(shape[1:]), data_init, modifier_func, dtype)
        return row_sparse_array((values, rows), shape, ctx), (values, rows)
    if stype != CSR or len(shape) != 2:
        raise MXNetValueError(f"cannot make a sparse array of the storage type {stype!r} and the shape {shape}")
    rows, columns = np.divmod(_csr_positions(shape, density, distribution), max(shape[1], 1))
    values = _stored_values(rows.shape, data_init, modifier_func, dtype)
    matrix = csr_matrix((values, columns, np.searchsorted(rows, np.arange(shape[0] + 1))), shape, ctx)
    return matrix, (matrix.indptr, matrix.indices, matrix.data)


def rand_ndarray(
    shape: Shape,
    stype: str = DENSE,
    density: float | None = None,
    dtype: Any = None,
    modifier_func: Modifier = None,
    shuffle_csr_indices: bool = False,
    distribution: str | None = None,
    ctx: Context | None = None,
) -> Any:
    """A dense array of Gaussian values, or the array of `rand_sparse_ndarray`.

    Parameters
    ----------
    shape, stype, density, dtype, modifier_func, shuffle_csr_indices, distribution, ctx
        As for `rand_sparse_ndarray`. A dense array uses only `shape`, `dtype` and `ctx`.
    """
    if stype == DENSE:
        return creation.array(random_arrays(shape), ctx, dtype)
    return rand_sparse_ndarray(shape, stype, density, dtype, distribution, modifier_func=modifier_func, ctx=ctx)[0]


def create_sparse_array(
    shape: Shape,
    stype: str,
    data_init: Any = None,
    rsp_indices: Any = None,
    dtype: Any = None,
    modifier_func: Modifier = None,
    density: float = 0.5,
    shuffle_csr_indices: bool = False,
) -> Any:
    """The array of `rand_sparse_ndarray`.

    Parameters
    ----------
    shape, stype, data_init, rsp_indices, dtype, modifier_func, density, shuffle_csr_indices
        As for `rand_sparse_ndarray`.
    """
    return rand_sparse_ndarray(shape, stype, density, dtype, None, data_init, rsp_indices, modifier_func)[0]


def create_sparse_array_zd(
    shape: Shape,
    stype: str,
    density: float,
    data_init: Any = None,
    rsp_indices: Any = None,
    dtype: Any = None,
    modifier_func: Modifier = None,
    shuffle_csr_indices: bool = False,
) -> Any:
    """Like `create_sparse_array`, but a row_sparse array stores no row unless `rsp_indices` names it.

    Parameters
    ----------
    shape, stype, density, data_init, rsp_indices, dtype, modifier_func, shuffle_csr_indices
        As for `rand_sparse_ndarray`.
    """
    density = 0.0 if stype == ROW_SPARSE else density
    return create_sparse_array(shape, stype, data_init, rsp_indices, dtype, modifier_func, density)


def np_reduce(dat: np.ndarray, axis: Any, keepdims: bool, numpy_reduce_func: Callable[..., Any]) -> Any:
    """Reduce over several axes with a function that takes one at a time.

    Parameters
    ----------
    dat
        A NumPy array.
    axis
        One axis, several, or None for all.
    keepdims
        Whether those stay, with a size of 1.
    numpy_reduce_func
        Is called with an array and `axis=`.
    """
    axes = {one % dat.ndim for one in (range(dat.ndim) if axis is None else np.atleast_1d(axis).tolist())}
    result = dat
    for one in sorted(axes, reverse=True):
        result = numpy_reduce_func(result, axis=one)
    return np.expand_dims(result, tuple(axes)) if keepdims else result
