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

def ElementWiseSum(*data: Any, out: Any = None, name: str | None = None, **kwargs: Any) -> NDArray:
    """The sum of any number of arrays of one shape."""

def Embedding(data: Any = None, weight: Any = None, input_dim: _Int = ..., output_dim: _Int = ..., dtype: DTypeLike | None = 'float32', sparse_grad: int | np.bool_ | str | None = False, out: Any = None, name: str | None = None, *, padding_idx: _Int = None, mode: Literal['raise', 'clip', 'wrap', 'truncate'] | str | None = 'raise') -> NDArray:
    """The row of `weight` for each id. With `sparse_grad` the gradient is row_sparse. The row `padding_idx` reads as zeros, gets no gradient, and is left alone by a Module's updates. An id that is out of range, or is not a whole number, raises. `mode` may be 'clip' or 'wrap' instead, which also drop fractions, or 'truncate', which does only that."""

def EmbeddingBag(data: Any = None, weight: Any = None, input_dim: _Int = ..., output_dim: _Int = ..., dtype: DTypeLike | None = 'float32', sparse_grad: int | np.bool_ | str | None = False, out: Any = None, name: str | None = None, *, padding_idx: _Int = None, mode: Literal['mean', 'sum'] | str | None = 'mean', id_mode: Literal['raise', 'clip', 'wrap', 'truncate'] | str | None = 'raise') -> NDArray:
    """The mean or the sum of the rows of `weight` in each bag. A bag is the last axis of ids, as for Embedding, without those that equal `padding_idx`. Or it is a row of a CSR matrix, whose values weight the mean, and whose gradient for `weight` is row_sparse. An empty bag gives zeros. An id that is out of range, or is not a whole number, raises. `id_mode` may be 'clip' or 'wrap' instead, which also drop fractions, or 'truncate', which does only that."""

def FullyConnected(data: Any = None, weight: Any = None, bias: Any = None, num_hidden: _Int = ..., no_bias: int | np.bool_ | str | None = False, flatten: int | np.bool_ | str | None = True, out: Any = None, name: str | None = None) -> NDArray:
    """data @ weight.T + bias. With `flatten`, all axes of data but the first are its features; otherwise the last is. A step reads the whole weight: for a table much larger than a batch, use `dot(csr, weight)`."""

def LinearRegressionOutput(data: Any = None, label: Any = None, grad_scale: _Real = 1.0, out: Any = None, name: str | None = None, *, sample_weight: Any = None) -> NDArray:
    """Gives data, and trains it on half the squared error. The gradient is multiplied by grad_scale, and divided by the number of outputs in a row. The keyword input `sample_weight` multiplies each row's gradient, or each label's."""

def LogisticRegressionOutput(data: Any = None, label: Any = None, grad_scale: _Real = 1.0, out: Any = None, name: str | None = None, *, sample_weight: Any = None) -> NDArray:
    """Gives sigmoid(data), and trains it on cross-entropy against labels from 0 to 1. The gradient is multiplied by grad_scale, and divided by the number of outputs in a row. The keyword input `sample_weight` multiplies each row's gradient, or each label's."""

def MAERegressionOutput(data: Any = None, label: Any = None, grad_scale: _Real = 1.0, out: Any = None, name: str | None = None, *, sample_weight: Any = None) -> NDArray:
    """Gives data, and trains it on the absolute error, whose slope at 0 is taken as -1. The gradient is multiplied by grad_scale, and divided by the number of outputs in a row. The keyword input `sample_weight` multiplies each row's gradient, or each label's."""

def abs(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """The absolute value."""

def adagrad_update(weight: Any = None, grad: Any = None, history: Any = None, lr: _Real = ..., epsilon: _Real = 1e-07, wd: _Real = 0.0, rescale_grad: _Real = 1.0, clip_gradient: _Real = -1.0, out: Any = None, name: str | None = None) -> NDArray:
    """A step of AdaGrad."""

def adam_update(weight: Any = None, grad: Any = None, mean: Any = None, var: Any = None, lr: _Real = ..., beta1: _Real = 0.9, beta2: _Real = 0.999, epsilon: _Real = 1e-08, wd: _Real = 0.0, rescale_grad: _Real = 1.0, clip_gradient: _Real = -1.0, lazy_update: int | np.bool_ | str | None = True, out: Any = None, name: str | None = None) -> NDArray:
    """A step of Adam. Bias correction is left to the learning rate."""

def add_n(*data: Any, out: Any = None, name: str | None = None, **kwargs: Any) -> NDArray:
    """The sum of any number of arrays of one shape."""

def arccos(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """The inverse cosine."""

def arccosh(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """The inverse hyperbolic cosine."""

def arcsin(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """The inverse sine."""

def arcsinh(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """The inverse hyperbolic sine."""

def arctan(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """The inverse tangent."""

def arctanh(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """The inverse hyperbolic tangent."""

def at_columns(pattern: Any = None, data: Any = None, num_entries: _Int = None, out: Any = None, name: str | None = None) -> NDArray:
    """For each stored entry of `pattern`, `data[column]`. So (columns, ...) becomes (entries, ...)."""

def at_rows(pattern: Any = None, data: Any = None, num_entries: _Int = None, out: Any = None, name: str | None = None) -> NDArray:
    """For each stored entry of `pattern`, `data[row]`. So (rows, ...) becomes (entries, ...)."""

def broadcast_add(lhs: Any = None, rhs: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """lhs + rhs, broadcast together."""

def broadcast_div(lhs: Any = None, rhs: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """lhs / rhs, broadcast together. One may hold integers beside floats."""

def broadcast_minus(lhs: Any = None, rhs: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """lhs - rhs, broadcast together."""

def broadcast_mul(lhs: Any = None, rhs: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """lhs * rhs, broadcast together. One may hold integers beside floats."""

def broadcast_plus(lhs: Any = None, rhs: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """lhs + rhs, broadcast together."""

def broadcast_sub(lhs: Any = None, rhs: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """lhs - rhs, broadcast together."""

def cast_storage(data: Any = None, stype: Literal['default', 'row_sparse', 'csr'] | str | None = ..., out: Any = None, name: str | None = None) -> NDArray:
    """Converts to another storage type. Going sparse leaves out the zeros (csr) or the rows of zeros (row_sparse)."""

def cbrt(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """The cube root."""

def ceil(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """Rounds up."""

def clip(data: Any = None, a_min: _Real = ..., a_max: _Real = ..., out: Any = None, name: str | None = None) -> NDArray:
    """Limits the input to the range a_min to a_max. The gradient passes at both bounds."""

def concat(*data: Any, dim: _Int = 1, out: Any = None, name: str | None = None, **kwargs: Any) -> NDArray:
    """Join arrays along the axis `dim`."""

def cos(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """The cosine."""

def cosh(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """The hyperbolic cosine."""

def degrees(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """Radians to degrees."""

def dot(lhs: Any = None, rhs: Any = None, transpose_a: int | np.bool_ | str | None = False, transpose_b: int | np.bool_ | str | None = False, forward_stype: Literal['default', 'row_sparse', 'csr'] | str | None = None, out: Any = None, name: str | None = None) -> NDArray:
    """The matrix product: sums over the last axis of lhs and the first of rhs, or the other end of a transposed one. The gradient of rhs in `dot(csr, rhs)` is row_sparse."""

def edge_max(pattern: Any = None, values: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """For each row of `pattern`, the maximum of `values` over its stored entries, or 0 if it has none. `values` is (entries, ...), and the result (rows, ...). Equal maxima share the gradient evenly."""

def edge_mean(pattern: Any = None, values: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """For each row of `pattern`, the mean of `values` over its stored entries, or 0 if it has none. `values` is (entries, ...), and the result (rows, ...)."""

def edge_softmax(pattern: Any = None, scores: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """The softmax of `scores` over the stored entries of each row of `pattern`. `scores` is (entries, ...), and each of its columns, such as a head, has a softmax of its own."""

def edge_sum(pattern: Any = None, values: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """For each row of `pattern`, the sum of `values` over its stored entries, or 0 if it has none. `values` is (entries, ...), and the result (rows, ...)."""

def elemwise_add(lhs: Any = None, rhs: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """lhs + rhs, for arrays of one shape."""

def elemwise_div(lhs: Any = None, rhs: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """lhs / rhs, for arrays of one shape. One may hold integers beside floats."""

def elemwise_mul(lhs: Any = None, rhs: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """lhs * rhs, for arrays of one shape. One may hold integers beside floats."""

def elemwise_sub(lhs: Any = None, rhs: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """lhs - rhs, for arrays of one shape."""

def exp(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """e to the power x."""

def expm1(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """exp(x) - 1, exact for small x."""

def fix(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """Rounds towards zero."""

def floor(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """Rounds down."""

def ftrl_update(weight: Any = None, grad: Any = None, z: Any = None, n: Any = None, lr: _Real = ..., lamda1: _Real = 0.01, beta: _Real = 1.0, wd: _Real = 0.0, rescale_grad: _Real = 1.0, clip_gradient: _Real = -1.0, out: Any = None, name: str | None = None) -> NDArray:
    """A step of FTRL-Proximal. It is lazy only for a row_sparse weight."""

def gamma(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """The gamma function."""

def gammaln(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """log(abs(gamma(x)))."""

def log(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """The natural logarithm."""

def log10(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """The logarithm to base 10."""

def log1p(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """log(1 + x), exact for small x."""

def log2(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """The logarithm to base 2."""

def make_loss(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """Mark the input as a loss. Its gradient is 1."""

def mean(data: Any = None, axis: _Ints | str = None, keepdims: int | np.bool_ | str | None = False, exclude: int | np.bool_ | str | None = False, out: Any = None, name: str | None = None) -> NDArray:
    """The mean over the given axes, or over all."""

def negative(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """-x."""

def norm(data: Any = None, ord: _Int = 2, axis: _Ints | str = None, out_dtype: DTypeLike | None = None, keepdims: int | np.bool_ | str | None = False, out: Any = None, name: str | None = None) -> NDArray:
    """The 2-norm or, with `ord=1`, the 1-norm of the elements along the given axes."""

def radians(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """Degrees to radians."""

def relu(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """max(x, 0). No gradient passes at 0."""

def retain(data: Any = None, indices: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """Keeps only the rows named by `indices`."""

def rint(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """The nearest integer; halves go down."""

def round(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """The nearest integer; halves go away from zero."""

def row_penalty(table: Any = None, batch: Any = None, ord: _Int = 2, padding_idx: _Int = None, out: Any = None, name: str | None = None, *, mode: Literal['raise', 'clip', 'wrap', 'truncate'] | str | None = 'raise') -> NDArray:
    """The sum of the squares or, with `ord=1`, of the absolute values in the rows of `table` that `batch` uses. Each row counts once. The batch is a CSR matrix, whose stored columns name rows, or ids, of which those that equal `padding_idx` name none. The gradient is row_sparse. An id that is out of range, or is not a whole number, raises. `mode` may be 'clip' or 'wrap' instead, which also drop fractions, or 'truncate', which does only that."""

def row_softmax(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """The softmax over the stored entries of each row of a csr array. What is not stored takes no part, and stays so."""

def rsqrt(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """1 / sqrt(x)."""

def sddmm(pattern: Any = None, lhs: Any = None, rhs: Any = None, num_entries: _Int = None, out: Any = None, name: str | None = None) -> NDArray:
    """For each stored entry of `pattern`, the dot product of `lhs[row]` and `rhs[column]`. With (rows, width) and (columns, width) the result is a vector; with (rows, heads, width) and (columns, heads, width) it is (entries, heads). The values of `pattern` are not read."""

def sgd_mom_update(weight: Any = None, grad: Any = None, mom: Any = None, lr: _Real = ..., momentum: _Real = 0.0, wd: _Real = 0.0, rescale_grad: _Real = 1.0, clip_gradient: _Real = -1.0, lazy_update: int | np.bool_ | str | None = True, out: Any = None, name: str | None = None) -> NDArray:
    """A step of gradient descent with momentum. The state includes the learning rate."""

def sgd_update(weight: Any = None, grad: Any = None, lr: _Real = ..., wd: _Real = 0.0, rescale_grad: _Real = 1.0, clip_gradient: _Real = -1.0, lazy_update: int | np.bool_ | str | None = True, out: Any = None, name: str | None = None) -> NDArray:
    """A step of gradient descent."""

def sigmoid(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """1 / (1 + exp(-x))."""

def sign(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """-1, 0 or 1, by the sign."""

def sin(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """The sine."""

def sinh(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """The hyperbolic sine."""

def slice(data: Any = None, begin: _Ints | str = ..., end: _Ints | str = ..., step: _Ints | str = (), out: Any = None, name: str | None = None) -> NDArray:
    """Python's `data[begin:end:step]` along each leading axis. An item may be None."""

def spmm(pattern: Any = None, weights: Any = None, data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """For each row of `pattern`, the sum over its stored entries of `weights[entry] * data[column]`. `weights` is a vector and `data` (columns, width), or they are (entries, heads) and (columns, heads, width)."""

def sqrt(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """The square root."""

def square(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """x * x."""

def stop_gradient(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """The input, with no gradient passing back."""

def sum(data: Any = None, axis: _Ints | str = None, keepdims: int | np.bool_ | str | None = False, exclude: int | np.bool_ | str | None = False, out: Any = None, name: str | None = None) -> NDArray:
    """The sum over the given axes, or over all."""

def tan(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """The tangent."""

def tanh(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """The hyperbolic tangent."""

def trunc(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """Rounds towards zero."""

def values(data: Any = None, num_entries: _Int = None, out: Any = None, name: str | None = None) -> NDArray:
    """The stored values of a csr array, row by row, as a vector. Its gradient is csr, with the same pattern."""

def where(condition: Any = None, x: Any = None, y: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """`x` where the condition is not 0, and `y` elsewhere. Either may be a number. All three are broadcast, but between two arrays of one shape a vector of conditions chooses whole rows."""

def with_values(pattern: Any = None, values: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """The csr array that has the entries of `pattern` and these values, of which zeros stay stored."""

def zeros_like(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """Zeros of the input's shape, dtype and storage type."""
