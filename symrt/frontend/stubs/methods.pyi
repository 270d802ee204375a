# Generated from the records in ops/ by `python -m tools.operator_stubs`.
from collections.abc import Iterable
from typing import Any, Literal, Self, SupportsFloat, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike

from symrt.frontend.ndarray import NDArray
from symrt.frontend.symbol import Symbol

_Input = Symbol | np.ndarray | None
_Int = SupportsIndex | str | None
_Ints = SupportsIndex | Iterable[SupportsIndex | None] | None
_Real = SupportsFloat | str | None

class OperatorMethods:
    def abs(self, **options: Any) -> Self:
        """The absolute value."""

    def arccos(self, **options: Any) -> Self:
        """The inverse cosine."""

    def arccosh(self, **options: Any) -> Self:
        """The inverse hyperbolic cosine."""

    def arcsin(self, **options: Any) -> Self:
        """The inverse sine."""

    def arcsinh(self, **options: Any) -> Self:
        """The inverse hyperbolic sine."""

    def arctan(self, **options: Any) -> Self:
        """The inverse tangent."""

    def arctanh(self, **options: Any) -> Self:
        """The inverse hyperbolic tangent."""

    def argmax(self, axis: _Int = None, keepdims: int | np.bool_ | str | None = False, *, dtype: DTypeLike | None = None, **options: Any) -> Self:
        """The position of the first largest element along an axis or in the flattened array. It has the input's dtype unless `dtype` is given, and raises if that cannot number every position."""

    def argmax_channel(self, **options: Any) -> Self:
        """`argmax` along axis 1."""

    def argmin(self, axis: _Int = None, keepdims: int | np.bool_ | str | None = False, *, dtype: DTypeLike | None = None, **options: Any) -> Self:
        """The position of the first smallest element along an axis or in the flattened array. It has the input's dtype unless `dtype` is given, and raises if that cannot number every position."""

    def argsort(self, axis: _Int = -1, is_ascend: int | np.bool_ | str | None = True, dtype: DTypeLike | None = 'float32', **options: Any) -> Self:
        """The indices that sort along an axis. Equal elements keep their order. It raises if `dtype` cannot number them."""

    def broadcast_axes(self, axis: _Ints | str = (), size: _Ints | str = (), **options: Any) -> Self:
        """Stretch axes of size 1 to the given sizes."""

    def cbrt(self, **options: Any) -> Self:
        """The cube root."""

    def ceil(self, **options: Any) -> Self:
        """Rounds up."""

    def clip(self, a_min: _Real = ..., a_max: _Real = ..., **options: Any) -> Self:
        """Limits the input to the range a_min to a_max. The gradient passes at both bounds."""

    def cos(self, **options: Any) -> Self:
        """The cosine."""

    def cosh(self, **options: Any) -> Self:
        """The hyperbolic cosine."""

    def cumsum(self, axis: _Int = None, dtype: DTypeLike | None = None, **options: Any) -> Self:
        """The running sums along an axis, or along the flattened array. The terms are first converted to any `dtype`."""

    def degrees(self, **options: Any) -> Self:
        """Radians to degrees."""

    def diag(self, k: _Int = 0, axis1: _Int = 0, axis2: _Int = 1, **options: Any) -> Self:
        """Diagonal `k` of the matrices along `axis1` and `axis2` or, from a vector, the matrix with that diagonal."""

    def exp(self, **options: Any) -> Self:
        """e to the power x."""

    def expm1(self, **options: Any) -> Self:
        """exp(x) - 1, exact for small x."""

    def fix(self, **options: Any) -> Self:
        """Rounds towards zero."""

    def flip(self, axis: _Ints | str = ..., **options: Any) -> Self:
        """Reverse the order of the elements along the given axes."""

    def floor(self, **options: Any) -> Self:
        """Rounds down."""

    def log(self, **options: Any) -> Self:
        """The natural logarithm."""

    def log10(self, **options: Any) -> Self:
        """The logarithm to base 10."""

    def log1p(self, **options: Any) -> Self:
        """log(1 + x), exact for small x."""

    def log2(self, **options: Any) -> Self:
        """The logarithm to base 2."""

    def log_softmax(self, axis: _Int = -1, temperature: _Real = None, dtype: DTypeLike | None = None, use_length: int | np.bool_ | str | None = False, **options: Any) -> Self:
        """The logarithm of softmax, computed without forming it."""

    def logsumexp(self, axis: _Ints | str = None, keepdims: int | np.bool_ | str | None = False, **options: Any) -> Self:
        """log(sum(exp(data))) along the given axes, without overflow. A line of -inf gives -inf, and gets no gradient."""

    def max(self, axis: _Ints | str = None, keepdims: int | np.bool_ | str | None = False, exclude: int | np.bool_ | str | None = False, **options: Any) -> Self:
        """The largest element along the given axes. In a tie, each gets the whole gradient."""

    def mean(self, axis: _Ints | str = None, keepdims: int | np.bool_ | str | None = False, exclude: int | np.bool_ | str | None = False, **options: Any) -> Self:
        """The mean over the given axes, or over all."""

    def min(self, axis: _Ints | str = None, keepdims: int | np.bool_ | str | None = False, exclude: int | np.bool_ | str | None = False, **options: Any) -> Self:
        """The smallest element along the given axes. In a tie, each gets the whole gradient."""

    def nanprod(self, axis: _Ints | str = None, keepdims: int | np.bool_ | str | None = False, exclude: int | np.bool_ | str | None = False, **options: Any) -> Self:
        """The product along the given axes, with NaN counting as 1."""

    def nansum(self, axis: _Ints | str = None, keepdims: int | np.bool_ | str | None = False, exclude: int | np.bool_ | str | None = False, **options: Any) -> Self:
        """The sum along the given axes, with NaN counting as 0."""

    def norm(self, ord: _Int = 2, axis: _Ints | str = None, out_dtype: DTypeLike | None = None, keepdims: int | np.bool_ | str | None = False, **options: Any) -> Self:
        """The 2-norm or, with `ord=1`, the 1-norm of the elements along the given axes."""

    def one_hot(self, depth: _Int = ..., on_value: _Real = 1, off_value: _Real = 0, dtype: DTypeLike | None = 'float32', *, mode: Literal['raise', 'clip', 'wrap', 'truncate', 'ignore'] | str | None = 'raise', **options: Any) -> Self:
        """For each index, `depth` values: `on_value` at that position, and `off_value` at the others. An id that is out of range, or is not a whole number, raises. `mode` may be 'clip' or 'wrap' instead, which also drop fractions, or 'truncate', which does only that. With 'ignore', an index out of range gives only `off_value`."""

    def ones_like(self, **options: Any) -> Self:
        """Ones of the input's shape and dtype."""

    def pad(self, mode: Literal['constant', 'edge', 'reflect'] | str | None = ..., pad_width: _Ints | str = ..., constant_value: _Real = 0, **options: Any) -> Self:
        """Add margins before and after each axis, holding a constant, the edge's values or their mirror image."""

    def pick(self, index: Any = None, axis: _Int = -1, keepdims: int | np.bool_ | str | None = False, mode: Literal['raise', 'clip', 'wrap', 'truncate'] | str | None = 'raise', **options: Any) -> Self:
        """One element from each line along an axis, at `index`. An id that is out of range, or is not a whole number, raises. `mode` may be 'clip' or 'wrap' instead, which also drop fractions, or 'truncate', which does only that."""

    def prod(self, axis: _Ints | str = None, keepdims: int | np.bool_ | str | None = False, exclude: int | np.bool_ | str | None = False, **options: Any) -> Self:
        """The product along the given axes."""

    def radians(self, **options: Any) -> Self:
        """Degrees to radians."""

    def rcbrt(self, **options: Any) -> Self:
        """1 / cbrt(x)."""

    def reciprocal(self, **options: Any) -> Self:
        """1 / x."""

    def relu(self, **options: Any) -> Self:
        """max(x, 0). No gradient passes at 0."""

    def repeat(self, repeats: _Int = ..., axis: _Int = None, **options: Any) -> Self:
        """Repeat each element along an axis, or along the flattened array."""

    def reshape_like(self, rhs: Any = None, lhs_begin: _Int = None, lhs_end: _Int = None, rhs_begin: _Int = None, rhs_end: _Int = None, **options: Any) -> Self:
        """Reshape `lhs` like `rhs`, or replace a range of its axes by a range of those of `rhs`."""

    def rint(self, **options: Any) -> Self:
        """The nearest integer; halves go down."""

    def round(self, **options: Any) -> Self:
        """The nearest integer; halves go away from zero."""

    def rsqrt(self, **options: Any) -> Self:
        """1 / sqrt(x)."""

    def shape_array(self, **options: Any) -> Self:
        """The input's shape, as an int64 vector."""

    def sigmoid(self, **options: Any) -> Self:
        """1 / (1 + exp(-x))."""

    def sign(self, **options: Any) -> Self:
        """-1, 0 or 1, by the sign."""

    def sin(self, **options: Any) -> Self:
        """The sine."""

    def sinh(self, **options: Any) -> Self:
        """The hyperbolic sine."""

    def size_array(self, **options: Any) -> Self:
        """The input's number of elements, as an int64 vector of one."""

    def slice(self, begin: _Ints | str = ..., end: _Ints | str = ..., step: _Ints | str = (), **options: Any) -> Self:
        """Python's `data[begin:end:step]` along each leading axis. An item may be None."""

    def slice_axis(self, axis: _Int = ..., begin: _Int = ..., end: _Int = ..., **options: Any) -> Self:
        """The positions from `begin` up to `end` along one axis."""

    def slice_like(self, shape_like: Any = None, axes: _Ints | str = (), **options: Any) -> Self:
        """The leading part of `data` that has the sizes of `shape_like`, along the given axes or all."""

    def softmax(self, length: Any = None, axis: _Int = -1, temperature: _Real = None, dtype: DTypeLike | None = None, use_length: int | np.bool_ | str | None = False, **options: Any) -> Self:
        """exp(data / temperature), scaled to sum to 1 along an axis. With `use_length`, only the first `length` elements of each line take part, and the others give 0."""

    def softmin(self, axis: _Int = -1, temperature: _Real = None, dtype: DTypeLike | None = None, use_length: int | np.bool_ | str | None = False, **options: Any) -> Self:
        """The softmax of -data."""

    def sort(self, axis: _Int = -1, is_ascend: int | np.bool_ | str | None = True, **options: Any) -> Self:
        """Sorts along an axis or, with axis=None, everything."""

    def split(self, num_outputs: _Int = ..., axis: _Int = 1, squeeze_axis: int | np.bool_ | str | None = False, **options: Any) -> Any:
        """Split an axis into `num_outputs` equal parts. `squeeze_axis` then drops the axis."""

    def sqrt(self, **options: Any) -> Self:
        """The square root."""

    def square(self, **options: Any) -> Self:
        """x * x."""

    def sum(self, axis: _Ints | str = None, keepdims: int | np.bool_ | str | None = False, exclude: int | np.bool_ | str | None = False, **options: Any) -> Self:
        """The sum over the given axes, or over all."""

    def swapaxes(self, dim1: _Int = 0, dim2: _Int = 0, **options: Any) -> Self:
        """Exchange two axes."""

    def take(self, indices: Any = None, axis: _Int = 0, mode: Literal['raise', 'clip', 'wrap', 'truncate'] | str | None = 'raise', sparse_grad: int | np.bool_ | str | None = False, **options: Any) -> Self:
        """The slices of `a` at `indices` along an axis. With `sparse_grad` the gradient is row_sparse. An id that is out of range, or is not a whole number, raises. `mode` may be 'clip' or 'wrap' instead, which also drop fractions, or 'truncate', which does only that."""

    def take_along_axis(self, indices: Any = None, axis: _Int = -1, **options: Any) -> Self:
        """The elements of data at `indices` along an axis, as in NumPy. A negative index counts from the end."""

    def tan(self, **options: Any) -> Self:
        """The tangent."""

    def tanh(self, **options: Any) -> Self:
        """The hyperbolic tangent."""

    def tile(self, reps: _Ints | str = ..., **options: Any) -> Self:
        """Repeat the whole array `reps` times along each axis."""

    def topk(self, axis: _Int = -1, k: _Int = 1, ret_typ: Literal['indices', 'value', 'mask', 'both'] | str | None = 'indices', is_ascend: int | np.bool_ | str | None = False, dtype: DTypeLike | None = 'float32', **options: Any) -> Any:
        """The k largest elements along an axis, or with `is_ascend` the smallest: their indices, their values, both, or a mask of ones. Of equal elements the earlier comes first. A k below 1 means all. It raises if `dtype` cannot number every position."""

    def tril(self, k: _Int = 0, **options: Any) -> Self:
        """The matrices along the last two axes, with 0 above diagonal `k`. A positive `k` is above the main diagonal."""

    def trunc(self, **options: Any) -> Self:
        """Rounds towards zero."""

    def zeros_like(self, **options: Any) -> Self:
        """Zeros of the input's shape, dtype and storage type."""
