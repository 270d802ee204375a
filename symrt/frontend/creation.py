"""The functions of `nd` that make dense arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from symrt.frontend import foreign
from symrt.frontend.context import Context, device_of
from symrt.frontend.ndarray import NDArray
from symrt.ops.core.attributes import integers
from symrt.storage.buffers import DENSE, STYPES, allocate
from symrt.storage.device import MAX_RANK, Shape
from symrt.storage.dtypes import FLOAT32, as_dtype
from symrt.storage.errors import MXNetTypeError, MXNetValueError
from symrt.storage.exact import check_fits

_SIZES = integers()


def as_shape(shape: Any) -> Shape:
    """An integer or a sequence of them as a shape. There are no 0-d arrays, so `()` is `(1,)`."""
    try:
        sizes = _SIZES.convert(shape) or (1,)
    except (TypeError, ValueError, OverflowError):
        raise foreign.MXNetUnreadable(f"a shape is a tuple of integers, not {shape!r:.100}") from None
    if len(sizes) > MAX_RANK:
        raise MXNetValueError(f"an array has at most {MAX_RANK} dimensions, but the shape has {len(sizes):,}")
    return sizes


def new_array(shape: Any, ctx: Context | None, dtype: Any, stype: str | None = None, zeroed: bool = True) -> NDArray:
    if stype is not None and stype not in STYPES:
        raise MXNetValueError(f"unknown storage type {stype!r}; use one of {', '.join(STYPES)}")
    dtype = FLOAT32 if dtype is None else as_dtype(dtype)
    return NDArray._wrap(allocate(stype or DENSE, as_shape(shape), dtype, device_of(ctx), zeroed))


def refuse_wrapping(source: Any, dtype: np.dtype) -> None:
    """A dtype that is given for a new array may ask for rounding, but not for integers to wrap around."""
    if dtype.kind in "iu" and foreign.own_dtype(source).kind in "iu":
        if isinstance(source, NDArray):
            check_fits(source._buffer, dtype, "the array")
        else:
            foreign.check_readable(source, dtype, "the array")


def array(source_array: Any, ctx: Context | None = None, dtype: Any = None) -> NDArray:
    """A copy of nested lists or of any library's array. A sparse source gives a sparse array.

    Parameters
    ----------
    source_array : the values.
    ctx : where the array is; by default, in the current context.
    dtype : by default an NDArray or a sparse matrix keeps its own, and anything else becomes float32. Where that would
        round whole numbers, which may be ids, it becomes float64 or, beyond 2**53, int64.
    """
    device = device_of(ctx)
    dtype = None if dtype is None else as_dtype(dtype)
    source = source_array if foreign.is_array(source_array) else foreign.host_array(source_array, dtype)
    if dtype is None:
        keeps_dtype = isinstance(source, NDArray) or foreign.is_sparse_matrix(source)
        dtype = foreign.own_dtype(source) if keeps_dtype else foreign.default_dtype(source)
    refuse_wrapping(source, dtype)
    if isinstance(source, NDArray):
        return source._converted(None, dtype, device)
    return NDArray._wrap(foreign.copy_in(source, dtype, device))


def from_numpy(ndarray: np.ndarray, zero_copy: bool = True) -> NDArray:
    """A NumPy array as an NDArray of the same dtype.

    Parameters
    ----------
    ndarray : the array.
    zero_copy : share its memory, unless it is read-only.
    """
    if not isinstance(ndarray, np.ndarray):
        raise MXNetTypeError(f"from_numpy needs a NumPy array, not {type(ndarray).__name__}")
    if zero_copy and ndarray.flags.writeable:
        return NDArray._wrap(foreign.share(ndarray, "the array"))
    return array(ndarray, Context("cpu"), ndarray.dtype)


def from_dlpack(dlpack: Any) -> NDArray:
    """An NDArray on the memory of an object with `__dlpack__`, or of a capsule. Strided memory is copied.

    Parameters
    ----------
    dlpack : the object or the capsule.
    """
    return NDArray._wrap(foreign.import_dlpack(dlpack))


def empty(shape: Any, ctx: Context | None = None, dtype: Any = None, stype: str | None = None) -> NDArray:
    """An array whose values are not set.

    Parameters
    ----------
    shape : the size of each axis.
    ctx : where the array is; by default, in the current context.
    dtype : the elements' type; by default float32.
    stype : "default" (dense), "csr" or "row_sparse".
    """
    return new_array(shape, ctx, dtype, stype, zeroed=False)


def zeros(
    shape: Any, ctx: Context | None = None, dtype: Any = None, stype: str | None = None, **kwargs: Any
) -> NDArray:
    """An array of zeros, of any storage type.

    Parameters
    ----------
    shape : the size of each axis.
    ctx : where the array is; by default, in the current context.
    dtype : the elements' type; by default float32.
    stype : "default" (dense), "csr" or "row_sparse".
    **kwargs : `out`, an array to write the result to.
    """
    return full(shape, 0, ctx, dtype, kwargs["out"]) if _has_out(kwargs) else new_array(shape, ctx, dtype, stype)


def ones(shape: Any, ctx: Context | None = None, dtype: Any = None, **kwargs: Any) -> NDArray:
    """An array of ones.

    Parameters
    ----------
    shape : the size of each axis.
    ctx : where the array is; by default, in the current context.
    dtype : the elements' type; by default float32.
    **kwargs : `out`, an array to write the result to.
    """
    return full(shape, 1, ctx, dtype, kwargs["out"] if _has_out(kwargs) else None)


def _has_out(options: dict[str, Any]) -> bool:
    if unknown := options.keys() - {"out", "name"}:
        raise MXNetTypeError(f"unexpected argument {min(unknown)!r}")
    return options.get("out") is not None


def full(shape: Any, val: Any, ctx: Context | None = None, dtype: Any = np.float32, out: Any = None) -> NDArray:
    """An array with `val` everywhere.

    Parameters
    ----------
    shape : the size of each axis.
    val : the number.
    ctx : where the array is; by default, in the current context.
    dtype : the elements' type; by default float32.
    out : an array to write the result to.
    """
    if out is None:
        out = empty(shape, ctx, dtype)
    elif out.shape != as_shape(shape):
        raise MXNetValueError(f"out has the shape {out.shape}, but {shape} was asked for")
    out[:] = val
    return out


def arange(
    start: float,
    stop: float | None = None,
    step: float = 1.0,
    repeat: int = 1,
    infer_range: None = None,
    ctx: Context | None = None,
    dtype: Any = np.float32,
) -> NDArray:
    """Numbers a step apart.

    Parameters
    ----------
    start, stop : the bounds. `stop` is left out, and one bound alone is `stop`.
    step : the distance between numbers.
    repeat : how many times each number stands.
    infer_range : unused; only a symbol can infer its range.
    ctx : where the array is; by default, in the current context.
    dtype : the elements' type; by default float32.
    """
    return NDArray._function("_arange")(start=start, stop=stop, step=step, repeat=repeat, ctx=ctx, dtype=dtype)


def linspace(
    start: float, stop: float, num: int, endpoint: bool = True, ctx: Context | None = None, dtype: Any = np.float32
) -> NDArray:
    """Evenly spaced numbers.

    Parameters
    ----------
    start, stop : the bounds.
    num : how many numbers.
    endpoint : whether `stop` is the last of them.
    ctx : where the array is; by default, in the current context.
    dtype : the elements' type; by default float32.
    """
    return NDArray._function("_linspace")(start=start, stop=stop, num=num, endpoint=endpoint, ctx=ctx, dtype=dtype)


def eye(N: int, M: int = 0, k: int = 0, ctx: Context | None = None, dtype: Any = None, **kwargs: Any) -> NDArray:
    """A matrix with ones on a diagonal, and zeros elsewhere.

    Parameters
    ----------
    N, M : the rows and the columns. An M of 0 makes it square.
    k : how far the diagonal is above the main one.
    ctx : where the array is; by default, in the current context.
    dtype : the elements' type; by default float32.
    **kwargs : `out`, an array to write the result to.
    """
    return NDArray._function("_eye")(N=N, M=M, k=k, ctx=ctx, dtype=dtype, **kwargs)
