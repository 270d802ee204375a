"""The two classes of sparse array, and the functions that make them."""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np

from symrt.frontend import creation, foreign, indexing, operand
from symrt.frontend.context import Context, device_of
from symrt.frontend.creation import as_shape, new_array, refuse_wrapping
from symrt.frontend.ndarray import NDArray, as_buffer, assign, combine, exact_buffer
from symrt.frontend.operand import Binary, is_number
from symrt.storage.buffers import CSR, DENSE, ROW_SPARSE, Dense, allocate
from symrt.storage.construct import csr_from_parts, csr_to_scipy, row_sparse_from_parts
from symrt.storage.device import CPU, Array, Shape
from symrt.storage.dtypes import FLOAT32, INT64, as_dtype
from symrt.storage.entry_order import is_reordered, note_reordered
from symrt.storage.errors import MXNetError, MXNetTypeError, MXNetValueError
from symrt.storage.writes import note_write


class BaseSparseNDArray(NDArray):
    """What CSR and row_sparse arrays share. Their `data` and index arrays are copies."""

    __slots__ = ()

    def _part(self, array: Array, dtype: np.dtype) -> NDArray:
        device = self._buffer.device
        with device.current():
            return NDArray._wrap(Dense(array.astype(dtype), device))

    @property
    def data(self) -> NDArray:
        """A copy of the stored values."""
        return self._part(self._buffer.values, self._buffer.dtype)

    def check_format(self, full_check: bool = True) -> None:
        """Raise MXNetError if the array was made from malformed parts.

        Parameters
        ----------
        full_check : ignored; every check is full, and was done when the array was made.
        """
        self._buffer.settle()

    def reshape(self, *sizes: Any, **options: Any) -> NoReturn:
        """Raises for any `sizes`: a sparse array cannot share its memory with an array of another shape."""
        raise MXNetError(f"a {self.stype} array cannot be reshaped; nd.reshape makes a dense copy in another shape")

    def _combine(self, rule: Binary, left: Any, right: Any, out: NDArray | None = None) -> Any:
        keeps_storage = left is self and rule in (operand.ADD, operand.SUBTRACT, operand.MULTIPLY)
        result = combine(rule, left, right, broadcast=not keeps_storage)
        return result if out is None else result.copyto(out)

    def __setitem__(self, key: Any, value: Any) -> None:
        if not indexing.is_everything(key):
            raise indexing.MXNetKeyError(f"a {self.stype} array can only be assigned to as a whole, with [:]")
        target = self._buffer
        note_write(target)
        if not is_number(value):
            assign(target, exact_buffer(value, target.dtype, target.device))
        elif value == 0:
            target.clear()  # `gradient[:] = 0` must not cost the whole table
        else:
            with target.device.current():
                filled = NDArray._wrap(allocate(DENSE, self.shape, target.dtype, target.device, zeroed=False))
                filled[:] = value
                if self.stype == CSR:
                    target.assign(filled._buffer)
                else:
                    target.set(target.device.xp.arange(len(self)), filled._buffer.array)


class CSRNDArray(BaseSparseNDArray):
    """A matrix in compressed sparse row form. An integer, a slice, a vector or a mask selects rows or columns."""

    __slots__ = ()

    @property
    def indices(self) -> NDArray:
        """A copy of the column of each stored value."""
        return self._part(self._buffer.pattern.indices, INT64)

    @property
    def indptr(self) -> NDArray:
        """A copy of the offsets at which the rows start in `data`, followed by its length."""
        return self._part(self._buffer.pattern.indptr, INT64)

    def asscipy(self) -> Any:
        """A copy as a `scipy.sparse.csr_matrix`. SciPy has no float16, so that becomes float32."""
        return csr_to_scipy(self.astype(FLOAT32)._buffer if self.dtype is np.float16 else self._buffer)

    def __getitem__(self, key: Any) -> NDArray:
        return self if indexing.is_everything(key) else NDArray._wrap(indexing.read_csr(self._buffer, key))

    def __reduce__(self) -> tuple[Any, ...]:
        parts = self.data.asnumpy(), self.indices.asnumpy(), self.indptr.asnumpy()
        state = {"is_reordered": True} if is_reordered(self._buffer.pattern.indices) else None
        return csr_matrix, (parts, self.shape, self.context), state

    def __setstate__(self, state: dict[str, bool]) -> None:
        if state["is_reordered"]:
            note_reordered(self._buffer.pattern.indices)


class RowSparseNDArray(BaseSparseNDArray):
    """An array that stores only some of its rows; the others are zero."""

    __slots__ = ()

    @property
    def indices(self) -> NDArray:
        """A copy of the numbers of the stored rows, which ascend."""
        with self._buffer.device.current():
            return self._part(self._buffer.indices, INT64)

    def retain(self, indices: Any, **kwargs: Any) -> RowSparseNDArray:
        """A copy that stores only the given rows.

        Parameters
        ----------
        indices : the rows' numbers, in any order.
        **kwargs : `out`, an array to write the result to.
        """
        ids = foreign.host_array(indices) if isinstance(indices, list | tuple | range) else indices
        return self._function("_sparse_retain")(self, ids, **kwargs)

    def __getitem__(self, key: Any) -> NDArray:
        if not indexing.is_everything(key):
            raise indexing.MXNetKeyError("a row_sparse array can only be indexed with [:]; retain() selects rows")
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return row_sparse_array, ((self.data.asnumpy(), self.indices.asnumpy()), self.shape, self.context)


NDArray._classes.update({CSR: CSRNDArray, ROW_SPARSE: RowSparseNDArray})


def csr_matrix(arg1: Any, shape: Any = None, ctx: Context | None = None, dtype: Any = None) -> Any:
    """A CSR matrix. Malformed parts raise at `check_format` or at the first use.

    Parameters
    ----------
    arg1 : `(data, indices, indptr)`, `(data, (rows, columns))`, a shape, or any 2-d array. Coordinates that repeat are
        summed.
    shape : by default the source's, or the smallest that holds the indices.
    ctx : where the array is; by default, in the current context.
    dtype : by default an array keeps its own. A list is read as `nd.array` reads it or, beside coordinates, as NumPy
        does.
    """
    if not isinstance(arg1, tuple):
        return _from_array(CSR, arg1, shape, ctx, dtype)
    if len(arg1) == 2 and not isinstance(arg1[1], tuple):
        return _from_shape(CSR, arg1, shape, ctx, dtype)
    if len(arg1) not in (2, 3):
        raise MXNetValueError("csr_matrix takes (data, indices, indptr), (data, (rows, columns)), a shape or an array")
    if len(arg1) == 2:
        values = foreign.host_array(arg1[0])
        return _from_coordinates(values, arg1[1], shape, ctx, _dtype_for(values, dtype))
    dtype = _dtype_for(arg1[0], dtype)
    values = foreign.host_array(arg1[0], dtype)
    indices, indptr = (indexing.whole_positions(foreign.host_array(part)) for part in arg1[1:])
    shape = as_shape((max(indptr.size - 1, 0), _extent(indices)) if shape is None else shape)
    if len(shape) != 2 or (values.ndim, indices.ndim, indptr.ndim) != (1, 1, 1):
        raise MXNetValueError(f"a csr array has two dimensions and its parts have one, but the shape is {shape}")
    with (device := device_of(ctx)).current():
        return NDArray._wrap(csr_from_parts(values, indices, indptr, shape, dtype, device))


def row_sparse_array(arg1: Any, shape: Any = None, ctx: Context | None = None, dtype: Any = None) -> Any:
    """A row_sparse array. Malformed parts raise at `check_format` or at the first use.

    Parameters
    ----------
    arg1 : `(data, indices)`, a shape, or any array.
    shape : by default the source's, or the smallest that holds the indices.
    ctx : where the array is; by default, in the current context.
    dtype : by default an array keeps its own, and a list is read as `nd.array` reads it.
    """
    if not isinstance(arg1, tuple):
        return _from_array(ROW_SPARSE, arg1, shape, ctx, dtype)
    if len(arg1) != 2 or all(map(is_number, arg1)):
        return _from_shape(ROW_SPARSE, arg1, shape, ctx, dtype)
    dtype = _dtype_for(arg1[0], dtype)
    values, indices = foreign.host_array(arg1[0], dtype), indexing.whole_positions(foreign.host_array(arg1[1]))
    shape = as_shape((_extent(indices), *values.shape[1:]) if shape is None else shape)
    if indices.ndim != 1 or (values.size and values.ndim != len(shape)):
        raise MXNetValueError(f"data {values.shape} and indices {indices.shape} cannot be rows of the shape {shape}")
    with (device := device_of(ctx)).current():
        return NDArray._wrap(row_sparse_from_parts(values, indices, shape, dtype, device))


def array(source_array: Any, ctx: Context | None = None, dtype: Any = None) -> Any:
    """A copy of a sparse NDArray, or of a SciPy or cupyx matrix as CSR.

    Parameters
    ----------
    source_array : the values.
    ctx : where the array is; by default, in the current context.
    dtype : by default the source's.
    """
    if not (isinstance(source_array, BaseSparseNDArray) or foreign.is_sparse_matrix(source_array)):
        raise MXNetValueError("sparse.array copies sparse arrays; use nd.array(...).tostype(...) for a dense one")
    return _from_array(getattr(source_array, "stype", CSR), source_array, None, ctx, dtype)


def zeros(stype: str, shape: Any, ctx: Context | None = None, dtype: Any = None, **kwargs: Any) -> Any:
    """An array of the given storage type that stores nothing.

    Parameters
    ----------
    stype : "default" (dense), "csr" or "row_sparse".
    shape : the size of each axis.
    ctx : where the array is; by default, in the current context.
    dtype : the elements' type; by default float32.
    **kwargs : `out`, an array to write the result to.
    """
    return creation.zeros(shape, ctx, dtype, stype, **kwargs)


def empty(stype: str, shape: Any, ctx: Context | None = None, dtype: Any = None) -> Any:
    """The same as `zeros`.

    Parameters
    ----------
    stype : "default" (dense), "csr" or "row_sparse".
    shape : the size of each axis.
    ctx : where the array is; by default, in the current context.
    dtype : the elements' type; by default float32.
    """
    return new_array(shape, ctx, dtype, stype)


def _dtype_for(source: Any, dtype: Any) -> np.dtype:
    if dtype is not None:
        if as_dtype(dtype).kind in "iu":
            refuse_wrapping(source if foreign.is_array(source) else foreign.host_array(source), as_dtype(dtype))
        return as_dtype(dtype)
    return foreign.own_dtype(source) if foreign.is_array(source) else foreign.default_dtype(source)


def _extent(indices: np.ndarray) -> int:
    if not indices.size:
        raise MXNetValueError("the shape cannot be deduced from these indices; give it")
    return max(int(indices.max()) + 1, 0)


def _check_shape(actual: Shape, wanted: Any) -> None:
    if wanted is not None and as_shape(wanted) != actual:
        raise MXNetValueError(f"the shape {wanted} was asked for, but the source has the shape {actual}")


def _from_shape(stype: str, sizes: Any, shape: Any, ctx: Context | None, dtype: Any) -> NDArray:
    _check_shape(as_shape(sizes), shape)
    return new_array(sizes, ctx, dtype, stype)


def _from_array(stype: str, source: Any, shape: Any, ctx: Context | None, dtype: Any) -> NDArray:
    dtype = _dtype_for(source, dtype)
    is_dense_of_ours = isinstance(source, NDArray) and source.stype == DENSE
    device = source._buffer.device if ctx is None and is_dense_of_ours else device_of(ctx)
    buffer = as_buffer(source, dtype, device)
    _check_shape(buffer.shape, shape)
    result = NDArray._wrap(buffer).astype(dtype, copy=False)  # first, because that may turn values into zeros
    is_new = not isinstance(source, NDArray)
    return result if is_new and result.stype == stype else result._converted(stype, None, device)


def _from_coordinates(values: np.ndarray, where: Any, shape: Any, ctx: Context | None, dtype: np.dtype) -> NDArray:
    if len(where) != 2:
        raise MXNetValueError("the coordinates of a csr array are a pair: (rows, columns)")
    with CPU.current():
        rows, columns = (indexing.whole_positions(foreign.host_array(part)) for part in where)
        # Repeats are summed before anything is rounded to `dtype`. SciPy has no float16.
        wide = np.result_type(values, dtype)
        values = values.astype(FLOAT32 if wide == np.float16 else wide)
    shape = as_shape((_extent(rows), _extent(columns)) if shape is None else shape)
    try:
        matrix = CPU.sparse.coo_matrix((values, (rows, columns)), shape=shape)
    except (TypeError, ValueError) as error:
        raise MXNetValueError(f"malformed coordinates for a csr array of shape {shape}: {error}") from None
    return NDArray._wrap(foreign.copy_in(matrix, dtype, device_of(ctx)))


def _arithmetic(rule: Binary, name: str, symbol: str) -> Any:
    def function(lhs: Any, rhs: Any) -> Any:
        if not all(is_number(value) or foreign.is_array(value) for value in (lhs, rhs)):
            raise MXNetTypeError(f"sparse.{name} takes arrays and numbers")
        return combine(rule, lhs, rhs, broadcast=False)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = (
        f"`lhs {symbol} rhs`. Arrays of one shape stay sparse where they can.\n\n"
        "Parameters\n----------\nlhs, rhs : arrays or numbers, which are broadcast."
    )
    return function


add = _arithmetic(operand.ADD, "add", "+")
subtract = _arithmetic(operand.SUBTRACT, "subtract", "-")
multiply = _arithmetic(operand.MULTIPLY, "multiply", "*")
divide = _arithmetic(operand.DIVIDE, "divide", "/")
