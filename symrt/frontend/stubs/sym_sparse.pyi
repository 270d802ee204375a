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

def ElementWiseSum(*data: Any, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None, **kwargs: Any) -> Symbol:
    """The sum of any number of arrays of one shape."""

def Embedding(data: _Input = None, weight: _Input = None, input_dim: _Int = ..., output_dim: _Int = ..., dtype: DTypeLike | None = 'float32', sparse_grad: int | np.bool_ | str | None = False, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None, *, padding_idx: _Int = None, mode: Literal['raise', 'clip', 'wrap', 'truncate'] | str | None = 'raise', lr_mult: _Real = None, wd_mult: _Real = None) -> Symbol:
    """The row of `weight` for each id. With `sparse_grad` the gradient is row_sparse. The row `padding_idx` reads as zeros, gets no gradient, and is left alone by a Module's updates. An id that is out of range, or is not a whole number, raises. `mode` may be 'clip' or 'wrap' instead, which also drop fractions, or 'truncate', which does only that."""

def EmbeddingBag(data: _Input = None, weight: _Input = None, input_dim: _Int = ..., output_dim: _Int = ..., dtype: DTypeLike | None = 'float32', sparse_grad: int | np.bool_ | str | None = False, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None, *, padding_idx: _Int = None, mode: Literal['mean', 'sum'] | str | None = 'mean', id_mode: Literal['raise', 'clip', 'wrap', 'truncate'] | str | None = 'raise', lr_mult: _Real = None, wd_mult: _Real = None) -> Symbol:
    """The mean or the sum of the rows of `weight` in each bag. A bag is the last axis of ids, as for Embedding, without those that equal `padding_idx`. Or it is a row of a CSR matrix, whose values weight the mean, and whose gradient for `weight` is row_sparse. An empty bag gives zeros. An id that is out of range, or is not a whole number, raises. `id_mode` may be 'clip' or 'wrap' instead, which also drop fractions, or 'truncate', which does only that."""

def FullyConnected(data: _Input = None, weight: _Input = None, bias: _Input = None, num_hidden: _Int = ..., no_bias: int | np.bool_ | str | None = False, flatten: int | np.bool_ | str | None = True, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None, *, lr_mult: _Real = None, wd_mult: _Real = None) -> Symbol:
    """data @ weight.T + bias. With `flatten`, all axes of data but the first are its features; otherwise the last is. A step reads the whole weight: for a table much larger than a batch, use `dot(csr, weight)`."""

def LinearRegressionOutput(data: _Input = None, label: _Input = None, grad_scale: _Real = 1.0, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None, *, sample_weight: _Input = None) -> Symbol:
    """Gives data, and trains it on half the squared error. The gradient is multiplied by grad_scale, and divided by the number of outputs in a row. The keyword input `sample_weight` multiplies each row's gradient, or each label's."""

def LogisticRegressionOutput(data: _Input = None, label: _Input = None, grad_scale: _Real = 1.0, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None, *, sample_weight: _Input = None) -> Symbol:
    """Gives sigmoid(data), and trains it on cross-entropy against labels from 0 to 1. The gradient is multiplied by grad_scale, and divided by the number of outputs in a row. The keyword input `sample_weight` multiplies each row's gradient, or each label's."""

def MAERegressionOutput(data: _Input = None, label: _Input = None, grad_scale: _Real = 1.0, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None, *, sample_weight: _Input = None) -> Symbol:
    """Gives data, and trains it on the absolute error, whose slope at 0 is taken as -1. The gradient is multiplied by grad_scale, and divided by the number of outputs in a row. The keyword input `sample_weight` multiplies each row's gradient, or each label's."""

def abs(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The absolute value."""

def adagrad_update(weight: _Input = None, grad: _Input = None, history: _Input = None, lr: _Real = ..., epsilon: _Real = 1e-07, wd: _Real = 0.0, rescale_grad: _Real = 1.0, clip_gradient: _Real = -1.0, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None, *, lr_mult: _Real = None, wd_mult: _Real = None) -> Symbol:
    """A step of AdaGrad."""

def adam_update(weight: _Input = None, grad: _Input = None, mean: _Input = None, var: _Input = None, lr: _Real = ..., beta1: _Real = 0.9, beta2: _Real = 0.999, epsilon: _Real = 1e-08, wd: _Real = 0.0, rescale_grad: _Real = 1.0, clip_gradient: _Real = -1.0, lazy_update: int | np.bool_ | str | None = True, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None, *, lr_mult: _Real = None, wd_mult: _Real = None) -> Symbol:
    """A step of Adam. Bias correction is left to the learning rate."""

def add_n(*data: Any, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None, **kwargs: Any) -> Symbol:
    """The sum of any number of arrays of one shape."""

def arccos(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The inverse cosine."""

def arccosh(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The inverse hyperbolic cosine."""

def arcsin(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The inverse sine."""

def arcsinh(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The inverse hyperbolic sine."""

def arctan(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The inverse tangent."""

def arctanh(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The inverse hyperbolic tangent."""

def at_columns(pattern: _Input = None, data: _Input = None, num_entries: _Int = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """For each stored entry of `pattern`, `data[column]`. So (columns, ...) becomes (entries, ...)."""

def at_rows(pattern: _Input = None, data: _Input = None, num_entries: _Int = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """For each stored entry of `pattern`, `data[row]`. So (rows, ...) becomes (entries, ...)."""

def broadcast_add(lhs: _Input = None, rhs: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """lhs + rhs, broadcast together."""

def broadcast_div(lhs: _Input = None, rhs: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """lhs / rhs, broadcast together. One may hold integers beside floats."""

def broadcast_minus(lhs: _Input = None, rhs: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """lhs - rhs, broadcast together."""

def broadcast_mul(lhs: _Input = None, rhs: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """lhs * rhs, broadcast together. One may hold integers beside floats."""

def broadcast_plus(lhs: _Input = None, rhs: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """lhs + rhs, broadcast together."""

def broadcast_sub(lhs: _Input = None, rhs: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """lhs - rhs, broadcast together."""

def cast_storage(data: _Input = None, stype: Literal['default', 'row_sparse', 'csr'] | str | None = ..., name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """Converts to another storage type. Going sparse leaves out the zeros (csr) or the rows of zeros (row_sparse)."""

def cbrt(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The cube root."""

def ceil(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """Rounds up."""

def clip(data: _Input = None, a_min: _Real = ..., a_max: _Real = ..., name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """Limits the input to the range a_min to a_max. The gradient passes at both bounds."""

def concat(*data: Any, dim: _Int = 1, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None, **kwargs: Any) -> Symbol:
    """Join arrays along the axis `dim`."""

def cos(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The cosine."""

def cosh(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The hyperbolic cosine."""

def degrees(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """Radians to degrees."""

def dot(lhs: _Input = None, rhs: _Input = None, transpose_a: int | np.bool_ | str | None = False, transpose_b: int | np.bool_ | str | None = False, forward_stype: Literal['default', 'row_sparse', 'csr'] | str | None = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The matrix product: sums over the last axis of lhs and the first of rhs, or the other end of a transposed one. The gradient of rhs in `dot(csr, rhs)` is row_sparse."""

def edge_max(pattern: _Input = None, values: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """For each row of `pattern`, the maximum of `values` over its stored entries, or 0 if it has none. `values` is (entries, ...), and the result (rows, ...). Equal maxima share the gradient evenly."""

def edge_mean(pattern: _Input = None, values: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """For each row of `pattern`, the mean of `values` over its stored entries, or 0 if it has none. `values` is (entries, ...), and the result (rows, ...)."""

def edge_softmax(pattern: _Input = None, scores: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The softmax of `scores` over the stored entries of each row of `pattern`. `scores` is (entries, ...), and each of its columns, such as a head, has a softmax of its own."""

def edge_sum(pattern: _Input = None, values: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """For each row of `pattern`, the sum of `values` over its stored entries, or 0 if it has none. `values` is (entries, ...), and the result (rows, ...)."""

def elemwise_add(lhs: _Input = None, rhs: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """lhs + rhs, for arrays of one shape."""

def elemwise_div(lhs: _Input = None, rhs: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """lhs / rhs, for arrays of one shape. One may hold integers beside floats."""

def elemwise_mul(lhs: _Input = None, rhs: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """lhs * rhs, for arrays of one shape. One may hold integers beside floats."""

def elemwise_sub(lhs: _Input = None, rhs: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """lhs - rhs, for arrays of one shape."""

def exp(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """e to the power x."""

def expm1(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """exp(x) - 1, exact for small x."""

def fix(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """Rounds towards zero."""

def floor(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """Rounds down."""

def ftrl_update(weight: _Input = None, grad: _Input = None, z: _Input = None, n: _Input = None, lr: _Real = ..., lamda1: _Real = 0.01, beta: _Real = 1.0, wd: _Real = 0.0, rescale_grad: _Real = 1.0, clip_gradient: _Real = -1.0, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None, *, lr_mult: _Real = None, wd_mult: _Real = None) -> Symbol:
    """A step of FTRL-Proximal. It is lazy only for a row_sparse weight."""

def gamma(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The gamma function."""

def gammaln(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """log(abs(gamma(x)))."""

def log(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The natural logarithm."""

def log10(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The logarithm to base 10."""

def log1p(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """log(1 + x), exact for small x."""

def log2(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The logarithm to base 2."""

def make_loss(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """Mark the input as a loss. Its gradient is 1."""

def mean(data: _Input = None, axis: _Ints | str = None, keepdims: int | np.bool_ | str | None = False, exclude: int | np.bool_ | str | None = False, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The mean over the given axes, or over all."""

def negative(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """-x."""

def norm(data: _Input = None, ord: _Int = 2, axis: _Ints | str = None, out_dtype: DTypeLike | None = None, keepdims: int | np.bool_ | str | None = False, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The 2-norm or, with `ord=1`, the 1-norm of the elements along the given axes."""

def radians(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """Degrees to radians."""

def relu(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """max(x, 0). No gradient passes at 0."""

def retain(data: _Input = None, indices: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """Keeps only the rows named by `indices`."""

def rint(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The nearest integer; halves go down."""

def round(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The nearest integer; halves go away from zero."""

def row_penalty(table: _Input = None, batch: _Input = None, ord: _Int = 2, padding_idx: _Int = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None, *, mode: Literal['raise', 'clip', 'wrap', 'truncate'] | str | None = 'raise') -> Symbol:
    """The sum of the squares or, with `ord=1`, of the absolute values in the rows of `table` that `batch` uses. Each row counts once. The batch is a CSR matrix, whose stored columns name rows, or ids, of which those that equal `padding_idx` name none. The gradient is row_sparse. An id that is out of range, or is not a whole number, raises. `mode` may be 'clip' or 'wrap' instead, which also drop fractions, or 'truncate', which does only that."""

def row_softmax(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The softmax over the stored entries of each row of a csr array. What is not stored takes no part, and stays so."""

def rsqrt(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """1 / sqrt(x)."""

def sddmm(pattern: _Input = None, lhs: _Input = None, rhs: _Input = None, num_entries: _Int = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """For each stored entry of `pattern`, the dot product of `lhs[row]` and `rhs[column]`. With (rows, width) and (columns, width) the result is a vector; with (rows, heads, width) and (columns, heads, width) it is (entries, heads). The values of `pattern` are not read."""

def sgd_mom_update(weight: _Input = None, grad: _Input = None, mom: _Input = None, lr: _Real = ..., momentum: _Real = 0.0, wd: _Real = 0.0, rescale_grad: _Real = 1.0, clip_gradient: _Real = -1.0, lazy_update: int | np.bool_ | str | None = True, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None, *, lr_mult: _Real = None, wd_mult: _Real = None) -> Symbol:
    """A step of gradient descent with momentum. The state includes the learning rate."""

def sgd_update(weight: _Input = None, grad: _Input = None, lr: _Real = ..., wd: _Real = 0.0, rescale_grad: _Real = 1.0, clip_gradient: _Real = -1.0, lazy_update: int | np.bool_ | str | None = True, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None, *, lr_mult: _Real = None, wd_mult: _Real = None) -> Symbol:
    """A step of gradient descent."""

def sigmoid(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """1 / (1 + exp(-x))."""

def sign(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """-1, 0 or 1, by the sign."""

def sin(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The sine."""

def sinh(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The hyperbolic sine."""

def slice(data: _Input = None, begin: _Ints | str = ..., end: _Ints | str = ..., step: _Ints | str = (), name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """Python's `data[begin:end:step]` along each leading axis. An item may be None."""

def spmm(pattern: _Input = None, weights: _Input = None, data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """For each row of `pattern`, the sum over its stored entries of `weights[entry] * data[column]`. `weights` is a vector and `data` (columns, width), or they are (entries, heads) and (columns, heads, width)."""

def sqrt(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The square root."""

def square(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """x * x."""

def stop_gradient(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The input, with no gradient passing back."""

def sum(data: _Input = None, axis: _Ints | str = None, keepdims: int | np.bool_ | str | None = False, exclude: int | np.bool_ | str | None = False, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The sum over the given axes, or over all."""

def tan(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The tangent."""

def tanh(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The hyperbolic tangent."""

def trunc(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """Rounds towards zero."""

def values(data: _Input = None, num_entries: _Int = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The stored values of a csr array, row by row, as a vector. Its gradient is csr, with the same pattern."""

def where(condition: Any = None, x: Any = None, y: Any = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """`x` where the condition is not 0, and `y` elsewhere. Either may be a number. All three are broadcast, but between two arrays of one shape a vector of conditions chooses whole rows."""

def with_values(pattern: _Input = None, values: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The csr array that has the entries of `pattern` and these values, of which zeros stay stored."""

def zeros_like(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """Zeros of the input's shape, dtype and storage type."""
