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

def Activation(data: Any = None, act_type: Literal['relu', 'sigmoid', 'softrelu', 'softsign', 'tanh'] | str | None = ..., out: Any = None, name: str | None = None) -> NDArray:
    """Apply an activation function to each element. 'softrelu' is log(1 + exp(x))."""

def BatchNorm(data: Any = None, gamma: Any = None, beta: Any = None, moving_mean: Any = None, moving_var: Any = None, eps: _Real = 0.001, momentum: _Real = 0.9, fix_gamma: int | np.bool_ | str | None = True, use_global_stats: int | np.bool_ | str | None = False, output_mean_var: int | np.bool_ | str | None = False, axis: _Int = 1, cudnn_off: int | np.bool_ | str | None = False, min_calib_range: _Real = None, max_calib_range: _Real = None, out: Any = None, name: str | None = None) -> Any:
    """Normalize each channel, by the batch's mean and variance in training and by their moving averages otherwise. `backward` updates those averages. The output `var` is the inverse of the standard deviation."""

def BlockGrad(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """The input, with no gradient passing back."""

def Cast(data: Any = None, dtype: DTypeLike | None = ..., out: Any = None, name: str | None = None) -> NDArray:
    """Converts to another dtype. Floats become integers by truncation."""

def Concat(*data: Any, dim: _Int = 1, out: Any = None, name: str | None = None, **kwargs: Any) -> NDArray:
    """Join arrays along the axis `dim`."""

def Convolution(data: Any = None, weight: Any = None, bias: Any = None, kernel: _Ints | str = ..., stride: _Ints | str = (), dilate: _Ints | str = (), pad: _Ints | str = (), num_filter: _Int = ..., num_group: _Int = 1, workspace: _Int = 1024, no_bias: int | np.bool_ | str | None = False, cudnn_tune: Literal['fastest', 'limited_workspace', 'off'] | str | None = None, cudnn_off: int | np.bool_ | str | None = False, layout: Literal['NCDHW', 'NCHW', 'NCW', 'NDHWC', 'NHWC', 'NWC'] | str | None = None, out: Any = None, name: str | None = None) -> NDArray:
    """Cross-correlate the data with `num_filter` filters, along one to three axes, and add a bias."""

def Custom(*data: Any, op_type: Any = ..., out: Any = None, name: str | None = None, **kwargs: Any) -> Any:
    """Run the operator that was registered as `op_type` with `mx.operator.register`. Other keywords are its inputs by name, or go to its CustomOpProp's constructor as strings."""

def Dropout(data: Any = None, p: _Real = 0.5, mode: Literal['always', 'training'] | str | None = 'training', axes: _Ints | str = (), cudnn_off: int | np.bool_ | str | None = False, out: Any = None, name: str | None = None) -> NDArray:
    """In training, zero each element with probability `p` and scale the others up. One draw serves all along `axes`."""

def ElementWiseSum(*data: Any, out: Any = None, name: str | None = None, **kwargs: Any) -> NDArray:
    """The sum of any number of arrays of one shape."""

def Embedding(data: Any = None, weight: Any = None, input_dim: _Int = ..., output_dim: _Int = ..., dtype: DTypeLike | None = 'float32', sparse_grad: int | np.bool_ | str | None = False, out: Any = None, name: str | None = None, *, padding_idx: _Int = None, mode: Literal['raise', 'clip', 'wrap', 'truncate'] | str | None = 'raise') -> NDArray:
    """The row of `weight` for each id. With `sparse_grad` the gradient is row_sparse. The row `padding_idx` reads as zeros, gets no gradient, and is left alone by a Module's updates. An id that is out of range, or is not a whole number, raises. `mode` may be 'clip' or 'wrap' instead, which also drop fractions, or 'truncate', which does only that."""

def EmbeddingBag(data: Any = None, weight: Any = None, input_dim: _Int = ..., output_dim: _Int = ..., dtype: DTypeLike | None = 'float32', sparse_grad: int | np.bool_ | str | None = False, out: Any = None, name: str | None = None, *, padding_idx: _Int = None, mode: Literal['mean', 'sum'] | str | None = 'mean', id_mode: Literal['raise', 'clip', 'wrap', 'truncate'] | str | None = 'raise') -> NDArray:
    """The mean or the sum of the rows of `weight` in each bag. A bag is the last axis of ids, as for Embedding, without those that equal `padding_idx`. Or it is a row of a CSR matrix, whose values weight the mean, and whose gradient for `weight` is row_sparse. An empty bag gives zeros. An id that is out of range, or is not a whole number, raises. `id_mode` may be 'clip' or 'wrap' instead, which also drop fractions, or 'truncate', which does only that."""

def Flatten(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """Keep the first axis and merge all the others into one."""

def FullyConnected(data: Any = None, weight: Any = None, bias: Any = None, num_hidden: _Int = ..., no_bias: int | np.bool_ | str | None = False, flatten: int | np.bool_ | str | None = True, out: Any = None, name: str | None = None) -> NDArray:
    """data @ weight.T + bias. With `flatten`, all axes of data but the first are its features; otherwise the last is. A step reads the whole weight: for a table much larger than a batch, use `dot(csr, weight)`."""

def L2Normalization(data: Any = None, eps: _Real = 1e-10, mode: Literal['channel', 'instance', 'spatial'] | str | None = 'instance', out: Any = None, name: str | None = None) -> NDArray:
    """Divide by the 2-norm of each example ('instance'), position ('channel') or channel ('spatial')."""

def LayerNorm(data: Any = None, gamma: Any = None, beta: Any = None, axis: _Int = -1, eps: _Real = 1e-05, output_mean_var: int | np.bool_ | str | None = False, out: Any = None, name: str | None = None) -> Any:
    """Normalize along one axis to mean 0 and variance 1, then scale by `gamma` and shift by `beta`."""

def LeakyReLU(data: Any = None, gamma: Any = None, act_type: Literal['elu', 'gelu', 'leaky', 'prelu', 'rrelu', 'selu'] | str | None = 'leaky', slope: _Real = 0.25, lower_bound: _Real = 0.125, upper_bound: _Real = 0.334, out: Any = None, name: str | None = None) -> Any:
    """Rectifiers that pass something below 0. The slope of 'prelu' is learned; that of 'rrelu' is random in training."""

def LinearRegressionOutput(data: Any = None, label: Any = None, grad_scale: _Real = 1.0, out: Any = None, name: str | None = None, *, sample_weight: Any = None) -> NDArray:
    """Gives data, and trains it on half the squared error. The gradient is multiplied by grad_scale, and divided by the number of outputs in a row. The keyword input `sample_weight` multiplies each row's gradient, or each label's."""

def LogisticRegressionOutput(data: Any = None, label: Any = None, grad_scale: _Real = 1.0, out: Any = None, name: str | None = None, *, sample_weight: Any = None) -> NDArray:
    """Gives sigmoid(data), and trains it on cross-entropy against labels from 0 to 1. The gradient is multiplied by grad_scale, and divided by the number of outputs in a row. The keyword input `sample_weight` multiplies each row's gradient, or each label's."""

def MAERegressionOutput(data: Any = None, label: Any = None, grad_scale: _Real = 1.0, out: Any = None, name: str | None = None, *, sample_weight: Any = None) -> NDArray:
    """Gives data, and trains it on the absolute error, whose slope at 0 is taken as -1. The gradient is multiplied by grad_scale, and divided by the number of outputs in a row. The keyword input `sample_weight` multiplies each row's gradient, or each label's."""

def MakeLoss(data: Any = None, grad_scale: _Real = 1.0, valid_thresh: _Real = 0.0, normalization: Literal['batch', 'null', 'valid'] | str | None = 'null', out: Any = None, name: str | None = None) -> NDArray:
    """Mark the input as a loss. Its gradient is `grad_scale`, divided by the number of elements above `valid_thresh` ('valid') or by the batch size ('batch'). All axes but the last count as the batch, so that refuses a vector."""

def Pad(data: Any = None, mode: Literal['constant', 'edge', 'reflect'] | str | None = ..., pad_width: _Ints | str = ..., constant_value: _Real = 0, out: Any = None, name: str | None = None) -> NDArray:
    """Add margins before and after each axis, holding a constant, the edge's values or their mirror image."""

def Pooling(data: Any = None, kernel: _Ints | str = (), pool_type: Literal['avg', 'lp', 'max', 'sum'] | str | None = 'max', global_pool: int | np.bool_ | str | None = False, cudnn_off: int | np.bool_ | str | None = False, pooling_convention: Literal['full', 'same', 'valid'] | str | None = 'valid', stride: _Ints | str = (), pad: _Ints | str = (), p_value: _Int = None, count_include_pad: int | np.bool_ | str | None = None, layout: Literal['NCDHW', 'NCHW', 'NCW', 'NDHWC', 'NHWC', 'NWC'] | str | None = None, out: Any = None, name: str | None = None) -> NDArray:
    """The maximum, average, sum or p-norm of each window. Windows that overhang the end are dropped ('valid') or kept ('full'); 'same' starts one at every stride, and takes no `pad`."""

def RMSNorm(data: Any = None, gamma: Any = None, axis: _Int = -1, eps: _Real = 1e-06, out: Any = None, name: str | None = None) -> NDArray:
    """Divide by the root of `eps` plus the mean square along one axis, then scale by `gamma`."""

def Reshape(data: Any = None, shape: _Ints | str = (), reverse: int | np.bool_ | str | None = False, target_shape: _Ints | str = (), keep_highest: int | np.bool_ | str | None = False, out: Any = None, name: str | None = None) -> NDArray:
    """The same elements in another shape. In `shape`, 0 keeps a size, -1 deduces one, -2 keeps the rest, -3 merges two and -4 splits one into the next two; `reverse` reads these from the right."""

def SVMOutput(data: Any = None, label: Any = None, margin: _Real = 1.0, regularization_coefficient: _Real = 1.0, use_linear: int | np.bool_ | str | None = False, out: Any = None, name: str | None = None, *, sample_weight: Any = None) -> NDArray:
    """Pass the scores on. The gradient is that of the one-against-all hinge loss, squared unless `use_linear`. The keyword input `sample_weight` multiplies each row's gradient, or each label's."""

def SequenceLast(data: Any = None, sequence_length: Any = None, use_sequence_length: int | np.bool_ | str | None = False, axis: _Int = 0, out: Any = None, name: str | None = None) -> NDArray:
    """The last step of each sequence."""

def SequenceMask(data: Any = None, sequence_length: Any = None, use_sequence_length: int | np.bool_ | str | None = False, value: _Real = 0, axis: _Int = 0, out: Any = None, name: str | None = None) -> NDArray:
    """Set the steps past each sequence's end to `value`."""

def SequenceReverse(data: Any = None, sequence_length: Any = None, use_sequence_length: int | np.bool_ | str | None = False, axis: _Int = 0, out: Any = None, name: str | None = None) -> NDArray:
    """Reverse each sequence, leaving the steps past its end."""

def SliceChannel(data: Any = None, num_outputs: _Int = ..., axis: _Int = 1, squeeze_axis: int | np.bool_ | str | None = False, out: Any = None, name: str | None = None) -> Any:
    """Split an axis into `num_outputs` equal parts. `squeeze_axis` then drops the axis."""

def Softmax(data: Any = None, label: Any = None, grad_scale: _Real = 1.0, ignore_label: _Real = -1.0, multi_output: int | np.bool_ | str | None = False, use_ignore: int | np.bool_ | str | None = False, preserve_shape: int | np.bool_ | str | None = False, normalization: Literal['null', 'batch', 'valid'] | str | None = 'null', out_grad: int | np.bool_ | str | None = False, smooth_alpha: _Real = 0.0, out: Any = None, name: str | None = None, *, sample_weight: Any = None) -> NDArray:
    """Gives softmax(data), and trains it on cross-entropy against class numbers, or against probabilities of the same shape. The classes are all axes but the first; with `multi_output` the second; with `preserve_shape` the last. The gradient is not divided by the number of rows unless `normalization` is 'batch' or 'valid'. The keyword input `sample_weight` multiplies each row's gradient, or each label's."""

def SoftmaxOutput(data: Any = None, label: Any = None, grad_scale: _Real = 1.0, ignore_label: _Real = -1.0, multi_output: int | np.bool_ | str | None = False, use_ignore: int | np.bool_ | str | None = False, preserve_shape: int | np.bool_ | str | None = False, normalization: Literal['null', 'batch', 'valid'] | str | None = 'null', out_grad: int | np.bool_ | str | None = False, smooth_alpha: _Real = 0.0, out: Any = None, name: str | None = None, *, sample_weight: Any = None) -> NDArray:
    """Gives softmax(data), and trains it on cross-entropy against class numbers, or against probabilities of the same shape. The classes are all axes but the first; with `multi_output` the second; with `preserve_shape` the last. The gradient is not divided by the number of rows unless `normalization` is 'batch' or 'valid'. The keyword input `sample_weight` multiplies each row's gradient, or each label's."""

def SwapAxis(data: Any = None, dim1: _Int = 0, dim2: _Int = 0, out: Any = None, name: str | None = None) -> NDArray:
    """Exchange two axes."""

def abs(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """The absolute value."""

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

def argmax(data: Any = None, axis: _Int = None, keepdims: int | np.bool_ | str | None = False, out: Any = None, name: str | None = None, *, dtype: DTypeLike | None = None) -> NDArray:
    """The position of the first largest element along an axis or in the flattened array. It has the input's dtype unless `dtype` is given, and raises if that cannot number every position."""

def argmax_channel(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """`argmax` along axis 1."""

def argmin(data: Any = None, axis: _Int = None, keepdims: int | np.bool_ | str | None = False, out: Any = None, name: str | None = None, *, dtype: DTypeLike | None = None) -> NDArray:
    """The position of the first smallest element along an axis or in the flattened array. It has the input's dtype unless `dtype` is given, and raises if that cannot number every position."""

def argsort(data: Any = None, axis: _Int = -1, is_ascend: int | np.bool_ | str | None = True, dtype: DTypeLike | None = 'float32', out: Any = None, name: str | None = None) -> NDArray:
    """The indices that sort along an axis. Equal elements keep their order. It raises if `dtype` cannot number them."""

def attention(query: Any = None, key: Any = None, value: Any = None, num_heads: _Int = 1, causal: int | np.bool_ | str | None = False, scale: _Real = None, out: Any = None, name: str | None = None, *, offsets: Any = None, mask: Any = None) -> NDArray:
    """softmax(query @ key.T * scale) @ value, within each sequence and for each of `num_heads` equal parts of the width. `scale` is by default 1 / sqrt(the width of a head). With `causal`, no token sees a later one. Padded inputs are (rows, steps, width), and the keyword input `mask`, of (rows, steps), is 0 at the keys that are padding. A query that sees no key gives 0. With the keyword input `offsets`, the inputs are (tokens, width). `offsets` has the row at which each history starts. The last history runs to the end."""

def batch_dot(lhs: Any = None, rhs: Any = None, transpose_a: int | np.bool_ | str | None = False, transpose_b: int | np.bool_ | str | None = False, forward_stype: Literal['default', 'row_sparse', 'csr'] | str | None = None, out: Any = None, name: str | None = None) -> NDArray:
    """The matrix product over the last two axes, for each index of the axes before them."""

def batch_take(a: Any = None, indices: Any = None, out: Any = None, name: str | None = None, *, mode: Literal['raise', 'clip', 'wrap', 'truncate'] | str | None = 'raise') -> NDArray:
    """`a[i, indices[i]]` for each row `i`. An id that is out of range, or is not a whole number, raises. `mode` may be 'clip' or 'wrap' instead, which also drop fractions, or 'truncate', which does only that."""

def binary_cross_entropy_with_logits(data: Any = None, label: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """The cross-entropy between `sigmoid(data)` and each label, which is from 0 to 1, without overflow. It is a value with the shape of `data`: weight it or sum it, and give it to `MakeLoss`."""

def broadcast_add(lhs: Any = None, rhs: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """lhs + rhs, broadcast together."""

def broadcast_axes(data: Any = None, axis: _Ints | str = (), size: _Ints | str = (), out: Any = None, name: str | None = None) -> NDArray:
    """Stretch axes of size 1 to the given sizes."""

def broadcast_axis(data: Any = None, axis: _Ints | str = (), size: _Ints | str = (), out: Any = None, name: str | None = None) -> NDArray:
    """Stretch axes of size 1 to the given sizes."""

def broadcast_div(lhs: Any = None, rhs: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """lhs / rhs, broadcast together. One may hold integers beside floats."""

def broadcast_equal(lhs: Any = None, rhs: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """1 where lhs == rhs, else 0, broadcast together. One may hold integers beside floats."""

def broadcast_floor_divide(lhs: Any = None, rhs: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """lhs // rhs, the quotient rounded down, broadcast together."""

def broadcast_greater(lhs: Any = None, rhs: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """1 where lhs > rhs, else 0, broadcast together. One may hold integers beside floats."""

def broadcast_greater_equal(lhs: Any = None, rhs: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """1 where lhs >= rhs, else 0, broadcast together. One may hold integers beside floats."""

def broadcast_hypot(lhs: Any = None, rhs: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """sqrt(lhs**2 + rhs**2), broadcast together."""

def broadcast_lesser(lhs: Any = None, rhs: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """1 where lhs < rhs, else 0, broadcast together. One may hold integers beside floats."""

def broadcast_lesser_equal(lhs: Any = None, rhs: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """1 where lhs <= rhs, else 0, broadcast together. One may hold integers beside floats."""

def broadcast_like(lhs: Any = None, rhs: Any = None, lhs_axes: _Ints | str = None, rhs_axes: _Ints | str = None, out: Any = None, name: str | None = None) -> NDArray:
    """Stretch `lhs` to the shape of `rhs`, or, if both are given, its `lhs_axes` to the sizes of the `rhs_axes`."""

def broadcast_logical_and(lhs: Any = None, rhs: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """1 where both lhs and rhs are nonzero, else 0, broadcast together. One may hold integers beside floats."""

def broadcast_logical_or(lhs: Any = None, rhs: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """1 where lhs or rhs is nonzero, else 0, broadcast together. One may hold integers beside floats."""

def broadcast_logical_xor(lhs: Any = None, rhs: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """1 where just one of lhs and rhs is nonzero, else 0, broadcast together. One may hold integers beside floats."""

def broadcast_maximum(lhs: Any = None, rhs: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """The larger of lhs and rhs, broadcast together."""

def broadcast_minimum(lhs: Any = None, rhs: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """The smaller of lhs and rhs, broadcast together."""

def broadcast_minus(lhs: Any = None, rhs: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """lhs - rhs, broadcast together."""

def broadcast_mod(lhs: Any = None, rhs: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """lhs % rhs, which has the divisor's sign and is 0 for a divisor of 0, broadcast together."""

def broadcast_mul(lhs: Any = None, rhs: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """lhs * rhs, broadcast together. One may hold integers beside floats."""

def broadcast_not_equal(lhs: Any = None, rhs: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """1 where lhs != rhs, else 0, broadcast together. One may hold integers beside floats."""

def broadcast_plus(lhs: Any = None, rhs: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """lhs + rhs, broadcast together."""

def broadcast_power(lhs: Any = None, rhs: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """lhs ** rhs, broadcast together."""

def broadcast_sub(lhs: Any = None, rhs: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """lhs - rhs, broadcast together."""

def broadcast_to(data: Any = None, shape: _Ints | str = (), out: Any = None, name: str | None = None) -> NDArray:
    """Repeats the axes of size 1 to reach `shape`, in which 0 keeps a size."""

def cast(data: Any = None, dtype: DTypeLike | None = ..., out: Any = None, name: str | None = None) -> NDArray:
    """Converts to another dtype. Floats become integers by truncation."""

def cast_storage(data: Any = None, stype: Literal['default', 'row_sparse', 'csr'] | str | None = ..., out: Any = None, name: str | None = None) -> NDArray:
    """Converts to another storage type. Going sparse leaves out the zeros (csr) or the rows of zeros (row_sparse)."""

def cbrt(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """The cube root."""

def ceil(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """Rounds up."""

def choose_element_0index(data: Any = None, index: Any = None, axis: _Int = -1, keepdims: int | np.bool_ | str | None = False, mode: Literal['raise', 'clip', 'wrap', 'truncate'] | str | None = 'raise', out: Any = None, name: str | None = None) -> NDArray:
    """One element from each line along an axis, at `index`. An id that is out of range, or is not a whole number, raises. `mode` may be 'clip' or 'wrap' instead, which also drop fractions, or 'truncate', which does only that."""

def clip(data: Any = None, a_min: _Real = ..., a_max: _Real = ..., out: Any = None, name: str | None = None) -> NDArray:
    """Limits the input to the range a_min to a_max. The gradient passes at both bounds."""

def concat(*data: Any, dim: _Int = 1, out: Any = None, name: str | None = None, **kwargs: Any) -> NDArray:
    """Join arrays along the axis `dim`."""

def cos(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """The cosine."""

def cosh(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """The hyperbolic cosine."""

def crop(data: Any = None, begin: _Ints | str = ..., end: _Ints | str = ..., step: _Ints | str = (), out: Any = None, name: str | None = None) -> NDArray:
    """Python's `data[begin:end:step]` along each leading axis. An item may be None."""

def cumsum(a: Any = None, axis: _Int = None, dtype: DTypeLike | None = None, out: Any = None, name: str | None = None) -> NDArray:
    """The running sums along an axis, or along the flattened array. The terms are first converted to any `dtype`."""

def degrees(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """Radians to degrees."""

def diag(data: Any = None, k: _Int = 0, axis1: _Int = 0, axis2: _Int = 1, out: Any = None, name: str | None = None) -> NDArray:
    """Diagonal `k` of the matrices along `axis1` and `axis2` or, from a vector, the matrix with that diagonal."""

def dot(lhs: Any = None, rhs: Any = None, transpose_a: int | np.bool_ | str | None = False, transpose_b: int | np.bool_ | str | None = False, forward_stype: Literal['default', 'row_sparse', 'csr'] | str | None = None, out: Any = None, name: str | None = None) -> NDArray:
    """The matrix product: sums over the last axis of lhs and the first of rhs, or the other end of a transposed one. The gradient of rhs in `dot(csr, rhs)` is row_sparse."""

def elemwise_add(lhs: Any = None, rhs: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """lhs + rhs, for arrays of one shape."""

def elemwise_div(lhs: Any = None, rhs: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """lhs / rhs, for arrays of one shape. One may hold integers beside floats."""

def elemwise_mul(lhs: Any = None, rhs: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """lhs * rhs, for arrays of one shape. One may hold integers beside floats."""

def elemwise_sub(lhs: Any = None, rhs: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """lhs - rhs, for arrays of one shape."""

def erf(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """The error function."""

def exp(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """e to the power x."""

def expand_dims(data: Any = None, axis: _Int = ..., out: Any = None, name: str | None = None) -> NDArray:
    """Insert an axis of size 1."""

def expm1(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """exp(x) - 1, exact for small x."""

def fix(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """Rounds towards zero."""

def flatten(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """Keep the first axis and merge all the others into one."""

def flip(data: Any = None, axis: _Ints | str = ..., out: Any = None, name: str | None = None) -> NDArray:
    """Reverse the order of the elements along the given axes."""

def floor(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """Rounds down."""

def ftrl_update(weight: Any = None, grad: Any = None, z: Any = None, n: Any = None, lr: _Real = ..., lamda1: _Real = 0.01, beta: _Real = 1.0, wd: _Real = 0.0, rescale_grad: _Real = 1.0, clip_gradient: _Real = -1.0, out: Any = None, name: str | None = None) -> NDArray:
    """A step of FTRL-Proximal. It is lazy only for a row_sparse weight."""

def gamma(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """The gamma function."""

def gammaln(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """log(abs(gamma(x)))."""

def gather_nd(data: Any = None, indices: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """`data[indices[0], indices[1], ...]`. An index out of range raises."""

def gelu(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """x times the chance that a standard normal number is below x."""

def hard_sigmoid(data: Any = None, alpha: _Real = 0.2, beta: _Real = 0.5, out: Any = None, name: str | None = None) -> NDArray:
    """alpha * x + beta, limited to the range 0 to 1."""

def history_last(data: Any = None, offsets: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """The last row of each history, or 0 if it has none. `data` has a row for each token. `offsets` has the row at which each history starts. The last history runs to the end."""

def history_max(data: Any = None, offsets: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """The maximum of each history's rows, or 0 if it has none. Equal maxima share the gradient evenly. `data` has a row for each token. `offsets` has the row at which each history starts. The last history runs to the end."""

def history_mean(data: Any = None, offsets: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """The mean of each history's rows, or 0 if it has none. `data` has a row for each token. `offsets` has the row at which each history starts. The last history runs to the end."""

def history_numbers(data: Any = None, offsets: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """The number of each token's history, as int64. With `take`, it gives every token its history's row of an array. `data` has a row for each token. `offsets` has the row at which each history starts. The last history runs to the end."""

def history_positions(data: Any = None, offsets: Any = None, reverse: int | np.bool_ | str | None = False, out: Any = None, name: str | None = None) -> NDArray:
    """Each token's place in its history, as int64: 0 for the first or, with `reverse`, for the last. `data` has a row for each token. `offsets` has the row at which each history starts. The last history runs to the end."""

def history_softmax(data: Any = None, offsets: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """The softmax over each history's rows, column by column. `data` has a row for each token. `offsets` has the row at which each history starts. The last history runs to the end."""

def history_sum(data: Any = None, offsets: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """The sum of each history's rows, or 0 if it has none. `data` has a row for each token. `offsets` has the row at which each history starts. The last history runs to the end."""

def identity(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """A copy of the input."""

def log(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """The natural logarithm."""

def log10(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """The logarithm to base 10."""

def log1p(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """log(1 + x), exact for small x."""

def log2(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """The logarithm to base 2."""

def log_softmax(data: Any = None, axis: _Int = -1, temperature: _Real = None, dtype: DTypeLike | None = None, use_length: int | np.bool_ | str | None = False, out: Any = None, name: str | None = None) -> NDArray:
    """The logarithm of softmax, computed without forming it."""

def logical_not(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """1 where x is 0, else 0."""

def logsumexp(data: Any = None, axis: _Ints | str = None, keepdims: int | np.bool_ | str | None = False, out: Any = None, name: str | None = None) -> NDArray:
    """log(sum(exp(data))) along the given axes, without overflow. A line of -inf gives -inf, and gets no gradient."""

def make_loss(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """Mark the input as a loss. Its gradient is 1."""

def max(data: Any = None, axis: _Ints | str = None, keepdims: int | np.bool_ | str | None = False, exclude: int | np.bool_ | str | None = False, out: Any = None, name: str | None = None) -> NDArray:
    """The largest element along the given axes. In a tie, each gets the whole gradient."""

def max_axis(data: Any = None, axis: _Ints | str = None, keepdims: int | np.bool_ | str | None = False, exclude: int | np.bool_ | str | None = False, out: Any = None, name: str | None = None) -> NDArray:
    """The largest element along the given axes. In a tie, each gets the whole gradient."""

def mean(data: Any = None, axis: _Ints | str = None, keepdims: int | np.bool_ | str | None = False, exclude: int | np.bool_ | str | None = False, out: Any = None, name: str | None = None) -> NDArray:
    """The mean over the given axes, or over all."""

def min(data: Any = None, axis: _Ints | str = None, keepdims: int | np.bool_ | str | None = False, exclude: int | np.bool_ | str | None = False, out: Any = None, name: str | None = None) -> NDArray:
    """The smallest element along the given axes. In a tie, each gets the whole gradient."""

def min_axis(data: Any = None, axis: _Ints | str = None, keepdims: int | np.bool_ | str | None = False, exclude: int | np.bool_ | str | None = False, out: Any = None, name: str | None = None) -> NDArray:
    """The smallest element along the given axes. In a tie, each gets the whole gradient."""

def moments(data: Any = None, axes: _Ints | str = None, keepdims: int | np.bool_ | str | None = False, out: Any = None, name: str | None = None) -> Any:
    """The mean and the biased variance along the given axes."""

def nag_mom_update(weight: Any = None, grad: Any = None, mom: Any = None, lr: _Real = ..., momentum: _Real = 0.0, wd: _Real = 0.0, rescale_grad: _Real = 1.0, clip_gradient: _Real = -1.0, out: Any = None, name: str | None = None) -> NDArray:
    """A step of gradient descent with Nesterov's momentum."""

def nanprod(data: Any = None, axis: _Ints | str = None, keepdims: int | np.bool_ | str | None = False, exclude: int | np.bool_ | str | None = False, out: Any = None, name: str | None = None) -> NDArray:
    """The product along the given axes, with NaN counting as 1."""

def nansum(data: Any = None, axis: _Ints | str = None, keepdims: int | np.bool_ | str | None = False, exclude: int | np.bool_ | str | None = False, out: Any = None, name: str | None = None) -> NDArray:
    """The sum along the given axes, with NaN counting as 0."""

def negative(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """-x."""

def norm(data: Any = None, ord: _Int = 2, axis: _Ints | str = None, out_dtype: DTypeLike | None = None, keepdims: int | np.bool_ | str | None = False, out: Any = None, name: str | None = None) -> NDArray:
    """The 2-norm or, with `ord=1`, the 1-norm of the elements along the given axes."""

def normal(loc: _Real = 0.0, scale: _Real = 1.0, shape: _Ints | str = None, ctx: Any = '', dtype: DTypeLike | None = None, out: Any = None, name: str | None = None) -> NDArray:
    """Draws from the normal distribution with mean `loc` and standard deviation `scale`."""

def one_hot(indices: Any = None, depth: _Int = ..., on_value: _Real = 1, off_value: _Real = 0, dtype: DTypeLike | None = 'float32', out: Any = None, name: str | None = None, *, mode: Literal['raise', 'clip', 'wrap', 'truncate', 'ignore'] | str | None = 'raise') -> NDArray:
    """For each index, `depth` values: `on_value` at that position, and `off_value` at the others. An id that is out of range, or is not a whole number, raises. `mode` may be 'clip' or 'wrap' instead, which also drop fractions, or 'truncate', which does only that. With 'ignore', an index out of range gives only `off_value`."""

def ones_like(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """Ones of the input's shape and dtype."""

def pad(data: Any = None, mode: Literal['constant', 'edge', 'reflect'] | str | None = ..., pad_width: _Ints | str = ..., constant_value: _Real = 0, out: Any = None, name: str | None = None) -> NDArray:
    """Add margins before and after each axis, holding a constant, the edge's values or their mirror image."""

def pairwise_loss(query: Any = None, positive: Any = None, negative: Any = None, temperature: _Real = 1.0, cosine: int | np.bool_ | str | None = False, margin: _Real = None, out: Any = None, name: str | None = None) -> NDArray:
    """For each positive and the negative at the same place, -log(sigmoid(gap)), where the gap is the positive's score less the negative's: the loss of Bayesian personalized ranking. With a `margin` it is max(margin - gap, 0). `query` is (rows, width), and the others the same or (rows, count, width). A score is a dot product, or with `cosine` a cosine, divided by `temperature`."""

def pick(data: Any = None, index: Any = None, axis: _Int = -1, keepdims: int | np.bool_ | str | None = False, mode: Literal['raise', 'clip', 'wrap', 'truncate'] | str | None = 'raise', out: Any = None, name: str | None = None) -> NDArray:
    """One element from each line along an axis, at `index`. An id that is out of range, or is not a whole number, raises. `mode` may be 'clip' or 'wrap' instead, which also drop fractions, or 'truncate', which does only that."""

def prod(data: Any = None, axis: _Ints | str = None, keepdims: int | np.bool_ | str | None = False, exclude: int | np.bool_ | str | None = False, out: Any = None, name: str | None = None) -> NDArray:
    """The product along the given axes."""

def radians(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """Degrees to radians."""

def random_gamma(alpha: _Real = 1.0, beta: _Real = 1.0, shape: _Ints | str = None, ctx: Any = '', dtype: DTypeLike | None = None, out: Any = None, name: str | None = None) -> NDArray:
    """Draws from the gamma distribution with shape `alpha` and scale `beta`."""

def random_normal(loc: _Real = 0.0, scale: _Real = 1.0, shape: _Ints | str = None, ctx: Any = '', dtype: DTypeLike | None = None, out: Any = None, name: str | None = None) -> NDArray:
    """Draws from the normal distribution with mean `loc` and standard deviation `scale`."""

def random_randint(low: _Int = ..., high: _Int = ..., shape: _Ints | str = None, ctx: Any = '', dtype: DTypeLike | None = None, out: Any = None, name: str | None = None) -> NDArray:
    """Integers from `low` up to but not including `high`, each as likely as the others. They are int32 by default."""

def random_uniform(low: _Real = 0.0, high: _Real = 1.0, shape: _Ints | str = None, ctx: Any = '', dtype: DTypeLike | None = None, out: Any = None, name: str | None = None) -> NDArray:
    """Draws from the uniform distribution between `low` and `high`."""

def ravel_multi_index(data: Any = None, shape: _Ints | str = None, out: Any = None, name: str | None = None) -> NDArray:
    """The row-major offsets, in an array of `shape`, of the points whose coordinates run along the first axis."""

def rcbrt(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """1 / cbrt(x)."""

def reciprocal(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """1 / x."""

def relu(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """max(x, 0). No gradient passes at 0."""

def repeat(data: Any = None, repeats: _Int = ..., axis: _Int = None, out: Any = None, name: str | None = None) -> NDArray:
    """Repeat each element along an axis, or along the flattened array."""

def reshape(data: Any = None, shape: _Ints | str = (), reverse: int | np.bool_ | str | None = False, target_shape: _Ints | str = (), keep_highest: int | np.bool_ | str | None = False, out: Any = None, name: str | None = None) -> NDArray:
    """The same elements in another shape. In `shape`, 0 keeps a size, -1 deduces one, -2 keeps the rest, -3 merges two and -4 splits one into the next two; `reverse` reads these from the right."""

def reshape_like(lhs: Any = None, rhs: Any = None, lhs_begin: _Int = None, lhs_end: _Int = None, rhs_begin: _Int = None, rhs_end: _Int = None, out: Any = None, name: str | None = None) -> NDArray:
    """Reshape `lhs` like `rhs`, or replace a range of its axes by a range of those of `rhs`."""

def reverse(data: Any = None, axis: _Ints | str = ..., out: Any = None, name: str | None = None) -> NDArray:
    """Reverse the order of the elements along the given axes."""

def rint(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """The nearest integer; halves go down."""

def rmsprop_update(weight: Any = None, grad: Any = None, n: Any = None, lr: _Real = ..., gamma1: _Real = 0.95, epsilon: _Real = 1e-08, wd: _Real = 0.0, rescale_grad: _Real = 1.0, clip_gradient: _Real = -1.0, clip_weights: _Real = -1.0, out: Any = None, name: str | None = None) -> NDArray:
    """A step of RMSProp."""

def rmspropalex_update(weight: Any = None, grad: Any = None, n: Any = None, g: Any = None, delta: Any = None, lr: _Real = ..., gamma1: _Real = 0.95, gamma2: _Real = 0.9, epsilon: _Real = 1e-08, wd: _Real = 0.0, rescale_grad: _Real = 1.0, clip_gradient: _Real = -1.0, clip_weights: _Real = -1.0, out: Any = None, name: str | None = None) -> NDArray:
    """A step of centered RMSProp with momentum."""

def round(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """The nearest integer; halves go away from zero."""

def rsqrt(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """1 / sqrt(x)."""

def sample_multinomial(data: Any = None, shape: _Ints | str = (), get_prob: int | np.bool_ | str | None = False, dtype: DTypeLike | None = 'int32', out: Any = None, name: str | None = None) -> Any:
    """An array of `shape` category numbers for each vector of probabilities along the last axis. With `get_prob`, a second output has the logarithm of each one's probability, through which a gradient passes."""

def sample_normal(mu: Any = None, sigma: Any = None, shape: _Ints | str = (), dtype: DTypeLike | None = None, out: Any = None, name: str | None = None) -> NDArray:
    """An array of `shape` normal draws for each mean in `mu` and standard deviation in `sigma`."""

def sampled_softmax_loss(query: Any = None, positive: Any = None, negatives: Any = None, temperature: _Real = 1.0, cosine: int | np.bool_ | str | None = False, out: Any = None, name: str | None = None, *, expected_count: Any = None, positive_ids: Any = None, negative_ids: Any = None) -> NDArray:
    """For each positive, the cross-entropy of a softmax over it and the `negatives`, which all rows share. `query` is (rows, width), `positive` the same or (rows, count, width), and `negatives` (samples, width). A score is a dot product, or with `cosine` a cosine, divided by `temperature`. The keyword input `expected_count` corrects for how the negatives were drawn: the exponential of each one's score is divided by the number of times that it is expected in a sample. With the keyword inputs `positive_ids`, which has an id for each positive, and `negative_ids`, a row leaves out the negatives that are its own positives."""

def scatter_nd(data: Any = None, indices: Any = None, shape: _Ints | str = ..., out: Any = None, name: str | None = None) -> NDArray:
    """Zeros of the given shape, with `data` at `[indices[0], indices[1], ...]`. A repeated point raises."""

def segment_max(data: Any = None, segment_ids: Any = None, num_segments: _Int = ..., out: Any = None, name: str | None = None) -> NDArray:
    """The maximum of each segment's rows, or 0 if it has none. Equal maxima share the gradient evenly. `segment_ids` has an id below `num_segments` for each row of `data`, in any order."""

def segment_mean(data: Any = None, segment_ids: Any = None, num_segments: _Int = ..., out: Any = None, name: str | None = None) -> NDArray:
    """The mean of each segment's rows, or 0 if it has none. `segment_ids` has an id below `num_segments` for each row of `data`, in any order."""

def segment_softmax(data: Any = None, segment_ids: Any = None, num_segments: _Int = ..., out: Any = None, name: str | None = None) -> NDArray:
    """The softmax over each segment's rows, column by column. `segment_ids` has an id below `num_segments` for each row of `data`, in any order."""

def segment_sum(data: Any = None, segment_ids: Any = None, num_segments: _Int = ..., out: Any = None, name: str | None = None) -> NDArray:
    """The sum of each segment's rows, or 0 if it has none. `segment_ids` has an id below `num_segments` for each row of `data`, in any order."""

def sgd_mom_update(weight: Any = None, grad: Any = None, mom: Any = None, lr: _Real = ..., momentum: _Real = 0.0, wd: _Real = 0.0, rescale_grad: _Real = 1.0, clip_gradient: _Real = -1.0, lazy_update: int | np.bool_ | str | None = True, out: Any = None, name: str | None = None) -> NDArray:
    """A step of gradient descent with momentum. The state includes the learning rate."""

def sgd_update(weight: Any = None, grad: Any = None, lr: _Real = ..., wd: _Real = 0.0, rescale_grad: _Real = 1.0, clip_gradient: _Real = -1.0, lazy_update: int | np.bool_ | str | None = True, out: Any = None, name: str | None = None) -> NDArray:
    """A step of gradient descent."""

def shape_array(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """The input's shape, as an int64 vector."""

def shuffle(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """The rows in a random order."""

def sigmoid(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """1 / (1 + exp(-x))."""

def sign(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """-1, 0 or 1, by the sign."""

def silu(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """x * sigmoid(x)."""

def sin(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """The sine."""

def sinh(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """The hyperbolic sine."""

def size_array(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """The input's number of elements, as an int64 vector of one."""

def slice(data: Any = None, begin: _Ints | str = ..., end: _Ints | str = ..., step: _Ints | str = (), out: Any = None, name: str | None = None) -> NDArray:
    """Python's `data[begin:end:step]` along each leading axis. An item may be None."""

def slice_axis(data: Any = None, axis: _Int = ..., begin: _Int = ..., end: _Int = ..., out: Any = None, name: str | None = None) -> NDArray:
    """The positions from `begin` up to `end` along one axis."""

def slice_like(data: Any = None, shape_like: Any = None, axes: _Ints | str = (), out: Any = None, name: str | None = None) -> NDArray:
    """The leading part of `data` that has the sizes of `shape_like`, along the given axes or all."""

def smooth_l1(data: Any = None, scalar: _Real = 1.0, out: Any = None, name: str | None = None) -> NDArray:
    """(scalar * x)**2 / 2 near zero, and a line of slope 1 beyond 1 / scalar**2."""

def softmax(data: Any = None, length: Any = None, axis: _Int = -1, temperature: _Real = None, dtype: DTypeLike | None = None, use_length: int | np.bool_ | str | None = False, out: Any = None, name: str | None = None) -> NDArray:
    """exp(data / temperature), scaled to sum to 1 along an axis. With `use_length`, only the first `length` elements of each line take part, and the others give 0."""

def softmax_cross_entropy(data: Any = None, label: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """The cross-entropy between the softmax of each row and its class, summed over the rows."""

def softmin(data: Any = None, axis: _Int = -1, temperature: _Real = None, dtype: DTypeLike | None = None, use_length: int | np.bool_ | str | None = False, out: Any = None, name: str | None = None) -> NDArray:
    """The softmax of -data."""

def softsign(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """x / (1 + abs(x))."""

def sort(data: Any = None, axis: _Int = -1, is_ascend: int | np.bool_ | str | None = True, out: Any = None, name: str | None = None) -> NDArray:
    """Sorts along an axis or, with axis=None, everything."""

def split(data: Any = None, num_outputs: _Int = ..., axis: _Int = 1, squeeze_axis: int | np.bool_ | str | None = False, out: Any = None, name: str | None = None) -> Any:
    """Split an axis into `num_outputs` equal parts. `squeeze_axis` then drops the axis."""

def sqrt(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """The square root."""

def square(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """x * x."""

def squeeze(data: Any = None, axis: _Ints | str = None, out: Any = None, name: str | None = None) -> NDArray:
    """Remove the given axes, which must have size 1, or every axis of size 1."""

def stack(*data: Any, axis: _Int = 0, out: Any = None, name: str | None = None, **kwargs: Any) -> NDArray:
    """Join arrays of one shape along a new axis."""

def stop_gradient(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """The input, with no gradient passing back."""

def sum(data: Any = None, axis: _Ints | str = None, keepdims: int | np.bool_ | str | None = False, exclude: int | np.bool_ | str | None = False, out: Any = None, name: str | None = None) -> NDArray:
    """The sum over the given axes, or over all."""

def sum_axis(data: Any = None, axis: _Ints | str = None, keepdims: int | np.bool_ | str | None = False, exclude: int | np.bool_ | str | None = False, out: Any = None, name: str | None = None) -> NDArray:
    """The sum over the given axes, or over all."""

def swapaxes(data: Any = None, dim1: _Int = 0, dim2: _Int = 0, out: Any = None, name: str | None = None) -> NDArray:
    """Exchange two axes."""

def take(a: Any = None, indices: Any = None, axis: _Int = 0, mode: Literal['raise', 'clip', 'wrap', 'truncate'] | str | None = 'raise', sparse_grad: int | np.bool_ | str | None = False, out: Any = None, name: str | None = None) -> NDArray:
    """The slices of `a` at `indices` along an axis. With `sparse_grad` the gradient is row_sparse. An id that is out of range, or is not a whole number, raises. `mode` may be 'clip' or 'wrap' instead, which also drop fractions, or 'truncate', which does only that."""

def take_along_axis(data: Any = None, indices: Any = None, axis: _Int = -1, out: Any = None, name: str | None = None) -> NDArray:
    """The elements of data at `indices` along an axis, as in NumPy. A negative index counts from the end."""

def tan(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """The tangent."""

def tanh(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """The hyperbolic tangent."""

def tile(data: Any = None, reps: _Ints | str = ..., out: Any = None, name: str | None = None) -> NDArray:
    """Repeat the whole array `reps` times along each axis."""

def topk(data: Any = None, axis: _Int = -1, k: _Int = 1, ret_typ: Literal['indices', 'value', 'mask', 'both'] | str | None = 'indices', is_ascend: int | np.bool_ | str | None = False, dtype: DTypeLike | None = 'float32', out: Any = None, name: str | None = None) -> Any:
    """The k largest elements along an axis, or with `is_ascend` the smallest: their indices, their values, both, or a mask of ones. Of equal elements the earlier comes first. A k below 1 means all. It raises if `dtype` cannot number every position."""

def transpose(data: Any = None, axes: _Ints | str = (), out: Any = None, name: str | None = None) -> NDArray:
    """Reorder the axes; by default, reverse their order."""

def tril(data: Any = None, k: _Int = 0, out: Any = None, name: str | None = None) -> NDArray:
    """The matrices along the last two axes, with 0 above diagonal `k`. A positive `k` is above the main diagonal."""

def trunc(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """Rounds towards zero."""

def uniform(low: _Real = 0.0, high: _Real = 1.0, shape: _Ints | str = None, ctx: Any = '', dtype: DTypeLike | None = None, out: Any = None, name: str | None = None) -> NDArray:
    """Draws from the uniform distribution between `low` and `high`."""

def unravel_index(data: Any = None, shape: _Ints | str = None, out: Any = None, name: str | None = None) -> NDArray:
    """The coordinates, along a new first axis, of row-major offsets into an array of `shape`."""

def where(condition: Any = None, x: Any = None, y: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """`x` where the condition is not 0, and `y` elsewhere. Either may be a number. All three are broadcast, but between two arrays of one shape a vector of conditions chooses whole rows."""

def zeros_like(data: Any = None, out: Any = None, name: str | None = None) -> NDArray:
    """Zeros of the input's shape, dtype and storage type."""
