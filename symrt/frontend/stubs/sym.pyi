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

def Activation(data: _Input = None, act_type: Literal['relu', 'sigmoid', 'softrelu', 'softsign', 'tanh'] | str | None = ..., name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """Apply an activation function to each element. 'softrelu' is log(1 + exp(x))."""

def BatchNorm(data: _Input = None, gamma: _Input = None, beta: _Input = None, moving_mean: _Input = None, moving_var: _Input = None, eps: _Real = 0.001, momentum: _Real = 0.9, fix_gamma: int | np.bool_ | str | None = True, use_global_stats: int | np.bool_ | str | None = False, output_mean_var: int | np.bool_ | str | None = False, axis: _Int = 1, cudnn_off: int | np.bool_ | str | None = False, min_calib_range: _Real = None, max_calib_range: _Real = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None, *, lr_mult: _Real = None, wd_mult: _Real = None) -> Symbol:
    """Normalize each channel, by the batch's mean and variance in training and by their moving averages otherwise. `backward` updates those averages. The output `var` is the inverse of the standard deviation."""

def BlockGrad(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The input, with no gradient passing back."""

def Cast(data: _Input = None, dtype: DTypeLike | None = ..., name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """Converts to another dtype. Floats become integers by truncation."""

def Concat(*data: Any, dim: _Int = 1, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None, **kwargs: Any) -> Symbol:
    """Join arrays along the axis `dim`."""

def Convolution(data: _Input = None, weight: _Input = None, bias: _Input = None, kernel: _Ints | str = ..., stride: _Ints | str = (), dilate: _Ints | str = (), pad: _Ints | str = (), num_filter: _Int = ..., num_group: _Int = 1, workspace: _Int = 1024, no_bias: int | np.bool_ | str | None = False, cudnn_tune: Literal['fastest', 'limited_workspace', 'off'] | str | None = None, cudnn_off: int | np.bool_ | str | None = False, layout: Literal['NCDHW', 'NCHW', 'NCW', 'NDHWC', 'NHWC', 'NWC'] | str | None = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None, *, lr_mult: _Real = None, wd_mult: _Real = None) -> Symbol:
    """Cross-correlate the data with `num_filter` filters, along one to three axes, and add a bias."""

def Custom(*data: Any, op_type: Any = ..., name: str | None = None, attr: dict[str, str] | None = None, out: Any = None, **kwargs: Any) -> Symbol:
    """Run the operator that was registered as `op_type` with `mx.operator.register`. Other keywords are its inputs by name, or go to its CustomOpProp's constructor as strings."""

def Dropout(data: _Input = None, p: _Real = 0.5, mode: Literal['always', 'training'] | str | None = 'training', axes: _Ints | str = (), cudnn_off: int | np.bool_ | str | None = False, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """In training, zero each element with probability `p` and scale the others up. One draw serves all along `axes`."""

def ElementWiseSum(*data: Any, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None, **kwargs: Any) -> Symbol:
    """The sum of any number of arrays of one shape."""

def Embedding(data: _Input = None, weight: _Input = None, input_dim: _Int = ..., output_dim: _Int = ..., dtype: DTypeLike | None = 'float32', sparse_grad: int | np.bool_ | str | None = False, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None, *, padding_idx: _Int = None, mode: Literal['raise', 'clip', 'wrap', 'truncate'] | str | None = 'raise', lr_mult: _Real = None, wd_mult: _Real = None) -> Symbol:
    """The row of `weight` for each id. With `sparse_grad` the gradient is row_sparse. The row `padding_idx` reads as zeros, gets no gradient, and is left alone by a Module's updates. An id that is out of range, or is not a whole number, raises. `mode` may be 'clip' or 'wrap' instead, which also drop fractions, or 'truncate', which does only that."""

def EmbeddingBag(data: _Input = None, weight: _Input = None, input_dim: _Int = ..., output_dim: _Int = ..., dtype: DTypeLike | None = 'float32', sparse_grad: int | np.bool_ | str | None = False, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None, *, padding_idx: _Int = None, mode: Literal['mean', 'sum'] | str | None = 'mean', id_mode: Literal['raise', 'clip', 'wrap', 'truncate'] | str | None = 'raise', lr_mult: _Real = None, wd_mult: _Real = None) -> Symbol:
    """The mean or the sum of the rows of `weight` in each bag. A bag is the last axis of ids, as for Embedding, without those that equal `padding_idx`. Or it is a row of a CSR matrix, whose values weight the mean, and whose gradient for `weight` is row_sparse. An empty bag gives zeros. An id that is out of range, or is not a whole number, raises. `id_mode` may be 'clip' or 'wrap' instead, which also drop fractions, or 'truncate', which does only that."""

def Flatten(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """Keep the first axis and merge all the others into one."""

def FullyConnected(data: _Input = None, weight: _Input = None, bias: _Input = None, num_hidden: _Int = ..., no_bias: int | np.bool_ | str | None = False, flatten: int | np.bool_ | str | None = True, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None, *, lr_mult: _Real = None, wd_mult: _Real = None) -> Symbol:
    """data @ weight.T + bias. With `flatten`, all axes of data but the first are its features; otherwise the last is. A step reads the whole weight: for a table much larger than a batch, use `dot(csr, weight)`."""

def L2Normalization(data: _Input = None, eps: _Real = 1e-10, mode: Literal['channel', 'instance', 'spatial'] | str | None = 'instance', name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """Divide by the 2-norm of each example ('instance'), position ('channel') or channel ('spatial')."""

def LayerNorm(data: _Input = None, gamma: _Input = None, beta: _Input = None, axis: _Int = -1, eps: _Real = 1e-05, output_mean_var: int | np.bool_ | str | None = False, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None, *, lr_mult: _Real = None, wd_mult: _Real = None) -> Symbol:
    """Normalize along one axis to mean 0 and variance 1, then scale by `gamma` and shift by `beta`."""

def LeakyReLU(data: _Input = None, gamma: _Input = None, act_type: Literal['elu', 'gelu', 'leaky', 'prelu', 'rrelu', 'selu'] | str | None = 'leaky', slope: _Real = 0.25, lower_bound: _Real = 0.125, upper_bound: _Real = 0.334, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None, *, lr_mult: _Real = None, wd_mult: _Real = None) -> Symbol:
    """Rectifiers that pass something below 0. The slope of 'prelu' is learned; that of 'rrelu' is random in training."""

def LinearRegressionOutput(data: _Input = None, label: _Input = None, grad_scale: _Real = 1.0, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None, *, sample_weight: _Input = None) -> Symbol:
    """Gives data, and trains it on half the squared error. The gradient is multiplied by grad_scale, and divided by the number of outputs in a row. The keyword input `sample_weight` multiplies each row's gradient, or each label's."""

def LogisticRegressionOutput(data: _Input = None, label: _Input = None, grad_scale: _Real = 1.0, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None, *, sample_weight: _Input = None) -> Symbol:
    """Gives sigmoid(data), and trains it on cross-entropy against labels from 0 to 1. The gradient is multiplied by grad_scale, and divided by the number of outputs in a row. The keyword input `sample_weight` multiplies each row's gradient, or each label's."""

def MAERegressionOutput(data: _Input = None, label: _Input = None, grad_scale: _Real = 1.0, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None, *, sample_weight: _Input = None) -> Symbol:
    """Gives data, and trains it on the absolute error, whose slope at 0 is taken as -1. The gradient is multiplied by grad_scale, and divided by the number of outputs in a row. The keyword input `sample_weight` multiplies each row's gradient, or each label's."""

def MakeLoss(data: _Input = None, grad_scale: _Real = 1.0, valid_thresh: _Real = 0.0, normalization: Literal['batch', 'null', 'valid'] | str | None = 'null', name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """Mark the input as a loss. Its gradient is `grad_scale`, divided by the number of elements above `valid_thresh` ('valid') or by the batch size ('batch'). All axes but the last count as the batch, so that refuses a vector."""

def Pad(data: _Input = None, mode: Literal['constant', 'edge', 'reflect'] | str | None = ..., pad_width: _Ints | str = ..., constant_value: _Real = 0, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """Add margins before and after each axis, holding a constant, the edge's values or their mirror image."""

def Pooling(data: _Input = None, kernel: _Ints | str = (), pool_type: Literal['avg', 'lp', 'max', 'sum'] | str | None = 'max', global_pool: int | np.bool_ | str | None = False, cudnn_off: int | np.bool_ | str | None = False, pooling_convention: Literal['full', 'same', 'valid'] | str | None = 'valid', stride: _Ints | str = (), pad: _Ints | str = (), p_value: _Int = None, count_include_pad: int | np.bool_ | str | None = None, layout: Literal['NCDHW', 'NCHW', 'NCW', 'NDHWC', 'NHWC', 'NWC'] | str | None = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The maximum, average, sum or p-norm of each window. Windows that overhang the end are dropped ('valid') or kept ('full'); 'same' starts one at every stride, and takes no `pad`."""

def RMSNorm(data: _Input = None, gamma: _Input = None, axis: _Int = -1, eps: _Real = 1e-06, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None, *, lr_mult: _Real = None, wd_mult: _Real = None) -> Symbol:
    """Divide by the root of `eps` plus the mean square along one axis, then scale by `gamma`."""

def Reshape(data: _Input = None, shape: _Ints | str = (), reverse: int | np.bool_ | str | None = False, target_shape: _Ints | str = (), keep_highest: int | np.bool_ | str | None = False, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The same elements in another shape. In `shape`, 0 keeps a size, -1 deduces one, -2 keeps the rest, -3 merges two and -4 splits one into the next two; `reverse` reads these from the right."""

def SVMOutput(data: _Input = None, label: _Input = None, margin: _Real = 1.0, regularization_coefficient: _Real = 1.0, use_linear: int | np.bool_ | str | None = False, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None, *, sample_weight: _Input = None) -> Symbol:
    """Pass the scores on. The gradient is that of the one-against-all hinge loss, squared unless `use_linear`. The keyword input `sample_weight` multiplies each row's gradient, or each label's."""

def SequenceLast(data: _Input = None, sequence_length: _Input = None, use_sequence_length: int | np.bool_ | str | None = False, axis: _Int = 0, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The last step of each sequence."""

def SequenceMask(data: _Input = None, sequence_length: _Input = None, use_sequence_length: int | np.bool_ | str | None = False, value: _Real = 0, axis: _Int = 0, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """Set the steps past each sequence's end to `value`."""

def SequenceReverse(data: _Input = None, sequence_length: _Input = None, use_sequence_length: int | np.bool_ | str | None = False, axis: _Int = 0, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """Reverse each sequence, leaving the steps past its end."""

def SliceChannel(data: _Input = None, num_outputs: _Int = ..., axis: _Int = 1, squeeze_axis: int | np.bool_ | str | None = False, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """Split an axis into `num_outputs` equal parts. `squeeze_axis` then drops the axis."""

def Softmax(data: _Input = None, label: _Input = None, grad_scale: _Real = 1.0, ignore_label: _Real = -1.0, multi_output: int | np.bool_ | str | None = False, use_ignore: int | np.bool_ | str | None = False, preserve_shape: int | np.bool_ | str | None = False, normalization: Literal['null', 'batch', 'valid'] | str | None = 'null', out_grad: int | np.bool_ | str | None = False, smooth_alpha: _Real = 0.0, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None, *, sample_weight: _Input = None) -> Symbol:
    """Gives softmax(data), and trains it on cross-entropy against class numbers, or against probabilities of the same shape. The classes are all axes but the first; with `multi_output` the second; with `preserve_shape` the last. The gradient is not divided by the number of rows unless `normalization` is 'batch' or 'valid'. The keyword input `sample_weight` multiplies each row's gradient, or each label's."""

def SoftmaxOutput(data: _Input = None, label: _Input = None, grad_scale: _Real = 1.0, ignore_label: _Real = -1.0, multi_output: int | np.bool_ | str | None = False, use_ignore: int | np.bool_ | str | None = False, preserve_shape: int | np.bool_ | str | None = False, normalization: Literal['null', 'batch', 'valid'] | str | None = 'null', out_grad: int | np.bool_ | str | None = False, smooth_alpha: _Real = 0.0, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None, *, sample_weight: _Input = None) -> Symbol:
    """Gives softmax(data), and trains it on cross-entropy against class numbers, or against probabilities of the same shape. The classes are all axes but the first; with `multi_output` the second; with `preserve_shape` the last. The gradient is not divided by the number of rows unless `normalization` is 'batch' or 'valid'. The keyword input `sample_weight` multiplies each row's gradient, or each label's."""

def SwapAxis(data: _Input = None, dim1: _Int = 0, dim2: _Int = 0, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """Exchange two axes."""

def abs(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The absolute value."""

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

def argmax(data: _Input = None, axis: _Int = None, keepdims: int | np.bool_ | str | None = False, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None, *, dtype: DTypeLike | None = None) -> Symbol:
    """The position of the first largest element along an axis or in the flattened array. It has the input's dtype unless `dtype` is given, and raises if that cannot number every position."""

def argmax_channel(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """`argmax` along axis 1."""

def argmin(data: _Input = None, axis: _Int = None, keepdims: int | np.bool_ | str | None = False, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None, *, dtype: DTypeLike | None = None) -> Symbol:
    """The position of the first smallest element along an axis or in the flattened array. It has the input's dtype unless `dtype` is given, and raises if that cannot number every position."""

def argsort(data: _Input = None, axis: _Int = -1, is_ascend: int | np.bool_ | str | None = True, dtype: DTypeLike | None = 'float32', name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The indices that sort along an axis. Equal elements keep their order. It raises if `dtype` cannot number them."""

def attention(query: _Input = None, key: _Input = None, value: _Input = None, num_heads: _Int = 1, causal: int | np.bool_ | str | None = False, scale: _Real = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None, *, offsets: _Input = None, mask: _Input = None) -> Symbol:
    """softmax(query @ key.T * scale) @ value, within each sequence and for each of `num_heads` equal parts of the width. `scale` is by default 1 / sqrt(the width of a head). With `causal`, no token sees a later one. Padded inputs are (rows, steps, width), and the keyword input `mask`, of (rows, steps), is 0 at the keys that are padding. A query that sees no key gives 0. With the keyword input `offsets`, the inputs are (tokens, width). `offsets` has the row at which each history starts. The last history runs to the end."""

def batch_dot(lhs: _Input = None, rhs: _Input = None, transpose_a: int | np.bool_ | str | None = False, transpose_b: int | np.bool_ | str | None = False, forward_stype: Literal['default', 'row_sparse', 'csr'] | str | None = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The matrix product over the last two axes, for each index of the axes before them."""

def batch_take(a: _Input = None, indices: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None, *, mode: Literal['raise', 'clip', 'wrap', 'truncate'] | str | None = 'raise') -> Symbol:
    """`a[i, indices[i]]` for each row `i`. An id that is out of range, or is not a whole number, raises. `mode` may be 'clip' or 'wrap' instead, which also drop fractions, or 'truncate', which does only that."""

def binary_cross_entropy_with_logits(data: _Input = None, label: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The cross-entropy between `sigmoid(data)` and each label, which is from 0 to 1, without overflow. It is a value with the shape of `data`: weight it or sum it, and give it to `MakeLoss`."""

def broadcast_add(lhs: _Input = None, rhs: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """lhs + rhs, broadcast together."""

def broadcast_axes(data: _Input = None, axis: _Ints | str = (), size: _Ints | str = (), name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """Stretch axes of size 1 to the given sizes."""

def broadcast_axis(data: _Input = None, axis: _Ints | str = (), size: _Ints | str = (), name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """Stretch axes of size 1 to the given sizes."""

def broadcast_div(lhs: _Input = None, rhs: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """lhs / rhs, broadcast together. One may hold integers beside floats."""

def broadcast_equal(lhs: _Input = None, rhs: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """1 where lhs == rhs, else 0, broadcast together. One may hold integers beside floats."""

def broadcast_floor_divide(lhs: _Input = None, rhs: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """lhs // rhs, the quotient rounded down, broadcast together."""

def broadcast_greater(lhs: _Input = None, rhs: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """1 where lhs > rhs, else 0, broadcast together. One may hold integers beside floats."""

def broadcast_greater_equal(lhs: _Input = None, rhs: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """1 where lhs >= rhs, else 0, broadcast together. One may hold integers beside floats."""

def broadcast_hypot(lhs: _Input = None, rhs: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """sqrt(lhs**2 + rhs**2), broadcast together."""

def broadcast_lesser(lhs: _Input = None, rhs: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """1 where lhs < rhs, else 0, broadcast together. One may hold integers beside floats."""

def broadcast_lesser_equal(lhs: _Input = None, rhs: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """1 where lhs <= rhs, else 0, broadcast together. One may hold integers beside floats."""

def broadcast_like(lhs: _Input = None, rhs: _Input = None, lhs_axes: _Ints | str = None, rhs_axes: _Ints | str = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """Stretch `lhs` to the shape of `rhs`, or, if both are given, its `lhs_axes` to the sizes of the `rhs_axes`."""

def broadcast_logical_and(lhs: _Input = None, rhs: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """1 where both lhs and rhs are nonzero, else 0, broadcast together. One may hold integers beside floats."""

def broadcast_logical_or(lhs: _Input = None, rhs: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """1 where lhs or rhs is nonzero, else 0, broadcast together. One may hold integers beside floats."""

def broadcast_logical_xor(lhs: _Input = None, rhs: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """1 where just one of lhs and rhs is nonzero, else 0, broadcast together. One may hold integers beside floats."""

def broadcast_maximum(lhs: _Input = None, rhs: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The larger of lhs and rhs, broadcast together."""

def broadcast_minimum(lhs: _Input = None, rhs: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The smaller of lhs and rhs, broadcast together."""

def broadcast_minus(lhs: _Input = None, rhs: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """lhs - rhs, broadcast together."""

def broadcast_mod(lhs: _Input = None, rhs: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """lhs % rhs, which has the divisor's sign and is 0 for a divisor of 0, broadcast together."""

def broadcast_mul(lhs: _Input = None, rhs: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """lhs * rhs, broadcast together. One may hold integers beside floats."""

def broadcast_not_equal(lhs: _Input = None, rhs: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """1 where lhs != rhs, else 0, broadcast together. One may hold integers beside floats."""

def broadcast_plus(lhs: _Input = None, rhs: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """lhs + rhs, broadcast together."""

def broadcast_power(lhs: _Input = None, rhs: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """lhs ** rhs, broadcast together."""

def broadcast_sub(lhs: _Input = None, rhs: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """lhs - rhs, broadcast together."""

def broadcast_to(data: _Input = None, shape: _Ints | str = (), name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """Repeats the axes of size 1 to reach `shape`, in which 0 keeps a size."""

def cast(data: _Input = None, dtype: DTypeLike | None = ..., name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """Converts to another dtype. Floats become integers by truncation."""

def cast_storage(data: _Input = None, stype: Literal['default', 'row_sparse', 'csr'] | str | None = ..., name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """Converts to another storage type. Going sparse leaves out the zeros (csr) or the rows of zeros (row_sparse)."""

def cbrt(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The cube root."""

def ceil(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """Rounds up."""

def choose_element_0index(data: _Input = None, index: _Input = None, axis: _Int = -1, keepdims: int | np.bool_ | str | None = False, mode: Literal['raise', 'clip', 'wrap', 'truncate'] | str | None = 'raise', name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """One element from each line along an axis, at `index`. An id that is out of range, or is not a whole number, raises. `mode` may be 'clip' or 'wrap' instead, which also drop fractions, or 'truncate', which does only that."""

def clip(data: _Input = None, a_min: _Real = ..., a_max: _Real = ..., name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """Limits the input to the range a_min to a_max. The gradient passes at both bounds."""

def concat(*data: Any, dim: _Int = 1, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None, **kwargs: Any) -> Symbol:
    """Join arrays along the axis `dim`."""

def cos(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The cosine."""

def cosh(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The hyperbolic cosine."""

def crop(data: _Input = None, begin: _Ints | str = ..., end: _Ints | str = ..., step: _Ints | str = (), name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """Python's `data[begin:end:step]` along each leading axis. An item may be None."""

def cumsum(a: _Input = None, axis: _Int = None, dtype: DTypeLike | None = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The running sums along an axis, or along the flattened array. The terms are first converted to any `dtype`."""

def degrees(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """Radians to degrees."""

def diag(data: _Input = None, k: _Int = 0, axis1: _Int = 0, axis2: _Int = 1, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """Diagonal `k` of the matrices along `axis1` and `axis2` or, from a vector, the matrix with that diagonal."""

def dot(lhs: _Input = None, rhs: _Input = None, transpose_a: int | np.bool_ | str | None = False, transpose_b: int | np.bool_ | str | None = False, forward_stype: Literal['default', 'row_sparse', 'csr'] | str | None = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The matrix product: sums over the last axis of lhs and the first of rhs, or the other end of a transposed one. The gradient of rhs in `dot(csr, rhs)` is row_sparse."""

def elemwise_add(lhs: _Input = None, rhs: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """lhs + rhs, for arrays of one shape."""

def elemwise_div(lhs: _Input = None, rhs: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """lhs / rhs, for arrays of one shape. One may hold integers beside floats."""

def elemwise_mul(lhs: _Input = None, rhs: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """lhs * rhs, for arrays of one shape. One may hold integers beside floats."""

def elemwise_sub(lhs: _Input = None, rhs: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """lhs - rhs, for arrays of one shape."""

def erf(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The error function."""

def exp(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """e to the power x."""

def expand_dims(data: _Input = None, axis: _Int = ..., name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """Insert an axis of size 1."""

def expm1(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """exp(x) - 1, exact for small x."""

def fix(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """Rounds towards zero."""

def flatten(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """Keep the first axis and merge all the others into one."""

def flip(data: _Input = None, axis: _Ints | str = ..., name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """Reverse the order of the elements along the given axes."""

def floor(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """Rounds down."""

def ftrl_update(weight: _Input = None, grad: _Input = None, z: _Input = None, n: _Input = None, lr: _Real = ..., lamda1: _Real = 0.01, beta: _Real = 1.0, wd: _Real = 0.0, rescale_grad: _Real = 1.0, clip_gradient: _Real = -1.0, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None, *, lr_mult: _Real = None, wd_mult: _Real = None) -> Symbol:
    """A step of FTRL-Proximal. It is lazy only for a row_sparse weight."""

def gamma(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The gamma function."""

def gammaln(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """log(abs(gamma(x)))."""

def gather_nd(data: _Input = None, indices: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """`data[indices[0], indices[1], ...]`. An index out of range raises."""

def gelu(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """x times the chance that a standard normal number is below x."""

def hard_sigmoid(data: _Input = None, alpha: _Real = 0.2, beta: _Real = 0.5, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """alpha * x + beta, limited to the range 0 to 1."""

def history_last(data: _Input = None, offsets: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The last row of each history, or 0 if it has none. `data` has a row for each token. `offsets` has the row at which each history starts. The last history runs to the end."""

def history_max(data: _Input = None, offsets: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The maximum of each history's rows, or 0 if it has none. Equal maxima share the gradient evenly. `data` has a row for each token. `offsets` has the row at which each history starts. The last history runs to the end."""

def history_mean(data: _Input = None, offsets: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The mean of each history's rows, or 0 if it has none. `data` has a row for each token. `offsets` has the row at which each history starts. The last history runs to the end."""

def history_numbers(data: _Input = None, offsets: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The number of each token's history, as int64. With `take`, it gives every token its history's row of an array. `data` has a row for each token. `offsets` has the row at which each history starts. The last history runs to the end."""

def history_positions(data: _Input = None, offsets: _Input = None, reverse: int | np.bool_ | str | None = False, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """Each token's place in its history, as int64: 0 for the first or, with `reverse`, for the last. `data` has a row for each token. `offsets` has the row at which each history starts. The last history runs to the end."""

def history_softmax(data: _Input = None, offsets: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The softmax over each history's rows, column by column. `data` has a row for each token. `offsets` has the row at which each history starts. The last history runs to the end."""

def history_sum(data: _Input = None, offsets: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The sum of each history's rows, or 0 if it has none. `data` has a row for each token. `offsets` has the row at which each history starts. The last history runs to the end."""

def identity(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """A copy of the input."""

def log(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The natural logarithm."""

def log10(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The logarithm to base 10."""

def log1p(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """log(1 + x), exact for small x."""

def log2(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The logarithm to base 2."""

def log_softmax(data: _Input = None, axis: _Int = -1, temperature: _Real = None, dtype: DTypeLike | None = None, use_length: int | np.bool_ | str | None = False, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The logarithm of softmax, computed without forming it."""

def logical_not(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """1 where x is 0, else 0."""

def logsumexp(data: _Input = None, axis: _Ints | str = None, keepdims: int | np.bool_ | str | None = False, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """log(sum(exp(data))) along the given axes, without overflow. A line of -inf gives -inf, and gets no gradient."""

def make_loss(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """Mark the input as a loss. Its gradient is 1."""

def max(data: _Input = None, axis: _Ints | str = None, keepdims: int | np.bool_ | str | None = False, exclude: int | np.bool_ | str | None = False, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The largest element along the given axes. In a tie, each gets the whole gradient."""

def max_axis(data: _Input = None, axis: _Ints | str = None, keepdims: int | np.bool_ | str | None = False, exclude: int | np.bool_ | str | None = False, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The largest element along the given axes. In a tie, each gets the whole gradient."""

def mean(data: _Input = None, axis: _Ints | str = None, keepdims: int | np.bool_ | str | None = False, exclude: int | np.bool_ | str | None = False, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The mean over the given axes, or over all."""

def min(data: _Input = None, axis: _Ints | str = None, keepdims: int | np.bool_ | str | None = False, exclude: int | np.bool_ | str | None = False, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The smallest element along the given axes. In a tie, each gets the whole gradient."""

def min_axis(data: _Input = None, axis: _Ints | str = None, keepdims: int | np.bool_ | str | None = False, exclude: int | np.bool_ | str | None = False, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The smallest element along the given axes. In a tie, each gets the whole gradient."""

def moments(data: _Input = None, axes: _Ints | str = None, keepdims: int | np.bool_ | str | None = False, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The mean and the biased variance along the given axes."""

def nag_mom_update(weight: _Input = None, grad: _Input = None, mom: _Input = None, lr: _Real = ..., momentum: _Real = 0.0, wd: _Real = 0.0, rescale_grad: _Real = 1.0, clip_gradient: _Real = -1.0, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None, *, lr_mult: _Real = None, wd_mult: _Real = None) -> Symbol:
    """A step of gradient descent with Nesterov's momentum."""

def nanprod(data: _Input = None, axis: _Ints | str = None, keepdims: int | np.bool_ | str | None = False, exclude: int | np.bool_ | str | None = False, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The product along the given axes, with NaN counting as 1."""

def nansum(data: _Input = None, axis: _Ints | str = None, keepdims: int | np.bool_ | str | None = False, exclude: int | np.bool_ | str | None = False, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The sum along the given axes, with NaN counting as 0."""

def negative(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """-x."""

def norm(data: _Input = None, ord: _Int = 2, axis: _Ints | str = None, out_dtype: DTypeLike | None = None, keepdims: int | np.bool_ | str | None = False, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The 2-norm or, with `ord=1`, the 1-norm of the elements along the given axes."""

def normal(loc: _Real = 0.0, scale: _Real = 1.0, shape: _Ints | str = None, ctx: Any = '', dtype: DTypeLike | None = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """Draws from the normal distribution with mean `loc` and standard deviation `scale`."""

def one_hot(indices: _Input = None, depth: _Int = ..., on_value: _Real = 1, off_value: _Real = 0, dtype: DTypeLike | None = 'float32', name: str | None = None, attr: dict[str, str] | None = None, out: Any = None, *, mode: Literal['raise', 'clip', 'wrap', 'truncate', 'ignore'] | str | None = 'raise') -> Symbol:
    """For each index, `depth` values: `on_value` at that position, and `off_value` at the others. An id that is out of range, or is not a whole number, raises. `mode` may be 'clip' or 'wrap' instead, which also drop fractions, or 'truncate', which does only that. With 'ignore', an index out of range gives only `off_value`."""

def ones_like(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """Ones of the input's shape and dtype."""

def pad(data: _Input = None, mode: Literal['constant', 'edge', 'reflect'] | str | None = ..., pad_width: _Ints | str = ..., constant_value: _Real = 0, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """Add margins before and after each axis, holding a constant, the edge's values or their mirror image."""

def pairwise_loss(query: _Input = None, positive: _Input = None, negative: _Input = None, temperature: _Real = 1.0, cosine: int | np.bool_ | str | None = False, margin: _Real = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """For each positive and the negative at the same place, -log(sigmoid(gap)), where the gap is the positive's score less the negative's: the loss of Bayesian personalized ranking. With a `margin` it is max(margin - gap, 0). `query` is (rows, width), and the others the same or (rows, count, width). A score is a dot product, or with `cosine` a cosine, divided by `temperature`."""

def pick(data: _Input = None, index: _Input = None, axis: _Int = -1, keepdims: int | np.bool_ | str | None = False, mode: Literal['raise', 'clip', 'wrap', 'truncate'] | str | None = 'raise', name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """One element from each line along an axis, at `index`. An id that is out of range, or is not a whole number, raises. `mode` may be 'clip' or 'wrap' instead, which also drop fractions, or 'truncate', which does only that."""

def prod(data: _Input = None, axis: _Ints | str = None, keepdims: int | np.bool_ | str | None = False, exclude: int | np.bool_ | str | None = False, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The product along the given axes."""

def radians(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """Degrees to radians."""

def random_gamma(alpha: _Real = 1.0, beta: _Real = 1.0, shape: _Ints | str = None, ctx: Any = '', dtype: DTypeLike | None = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """Draws from the gamma distribution with shape `alpha` and scale `beta`."""

def random_normal(loc: _Real = 0.0, scale: _Real = 1.0, shape: _Ints | str = None, ctx: Any = '', dtype: DTypeLike | None = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """Draws from the normal distribution with mean `loc` and standard deviation `scale`."""

def random_randint(low: _Int = ..., high: _Int = ..., shape: _Ints | str = None, ctx: Any = '', dtype: DTypeLike | None = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """Integers from `low` up to but not including `high`, each as likely as the others. They are int32 by default."""

def random_uniform(low: _Real = 0.0, high: _Real = 1.0, shape: _Ints | str = None, ctx: Any = '', dtype: DTypeLike | None = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """Draws from the uniform distribution between `low` and `high`."""

def ravel_multi_index(data: _Input = None, shape: _Ints | str = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The row-major offsets, in an array of `shape`, of the points whose coordinates run along the first axis."""

def rcbrt(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """1 / cbrt(x)."""

def reciprocal(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """1 / x."""

def relu(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """max(x, 0). No gradient passes at 0."""

def repeat(data: _Input = None, repeats: _Int = ..., axis: _Int = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """Repeat each element along an axis, or along the flattened array."""

def reshape(data: _Input = None, shape: _Ints | str = (), reverse: int | np.bool_ | str | None = False, target_shape: _Ints | str = (), keep_highest: int | np.bool_ | str | None = False, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The same elements in another shape. In `shape`, 0 keeps a size, -1 deduces one, -2 keeps the rest, -3 merges two and -4 splits one into the next two; `reverse` reads these from the right."""

def reshape_like(lhs: _Input = None, rhs: _Input = None, lhs_begin: _Int = None, lhs_end: _Int = None, rhs_begin: _Int = None, rhs_end: _Int = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """Reshape `lhs` like `rhs`, or replace a range of its axes by a range of those of `rhs`."""

def reverse(data: _Input = None, axis: _Ints | str = ..., name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """Reverse the order of the elements along the given axes."""

def rint(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The nearest integer; halves go down."""

def rmsprop_update(weight: _Input = None, grad: _Input = None, n: _Input = None, lr: _Real = ..., gamma1: _Real = 0.95, epsilon: _Real = 1e-08, wd: _Real = 0.0, rescale_grad: _Real = 1.0, clip_gradient: _Real = -1.0, clip_weights: _Real = -1.0, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None, *, lr_mult: _Real = None, wd_mult: _Real = None) -> Symbol:
    """A step of RMSProp."""

def rmspropalex_update(weight: _Input = None, grad: _Input = None, n: _Input = None, g: _Input = None, delta: _Input = None, lr: _Real = ..., gamma1: _Real = 0.95, gamma2: _Real = 0.9, epsilon: _Real = 1e-08, wd: _Real = 0.0, rescale_grad: _Real = 1.0, clip_gradient: _Real = -1.0, clip_weights: _Real = -1.0, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None, *, lr_mult: _Real = None, wd_mult: _Real = None) -> Symbol:
    """A step of centered RMSProp with momentum."""

def round(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The nearest integer; halves go away from zero."""

def rsqrt(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """1 / sqrt(x)."""

def sample_multinomial(data: _Input = None, shape: _Ints | str = (), get_prob: int | np.bool_ | str | None = False, dtype: DTypeLike | None = 'int32', name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """An array of `shape` category numbers for each vector of probabilities along the last axis. With `get_prob`, a second output has the logarithm of each one's probability, through which a gradient passes."""

def sample_normal(mu: _Input = None, sigma: _Input = None, shape: _Ints | str = (), dtype: DTypeLike | None = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """An array of `shape` normal draws for each mean in `mu` and standard deviation in `sigma`."""

def sampled_softmax_loss(query: _Input = None, positive: _Input = None, negatives: _Input = None, temperature: _Real = 1.0, cosine: int | np.bool_ | str | None = False, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None, *, expected_count: _Input = None, positive_ids: _Input = None, negative_ids: _Input = None) -> Symbol:
    """For each positive, the cross-entropy of a softmax over it and the `negatives`, which all rows share. `query` is (rows, width), `positive` the same or (rows, count, width), and `negatives` (samples, width). A score is a dot product, or with `cosine` a cosine, divided by `temperature`. The keyword input `expected_count` corrects for how the negatives were drawn: the exponential of each one's score is divided by the number of times that it is expected in a sample. With the keyword inputs `positive_ids`, which has an id for each positive, and `negative_ids`, a row leaves out the negatives that are its own positives."""

def scatter_nd(data: _Input = None, indices: _Input = None, shape: _Ints | str = ..., name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """Zeros of the given shape, with `data` at `[indices[0], indices[1], ...]`. A repeated point raises."""

def segment_max(data: _Input = None, segment_ids: _Input = None, num_segments: _Int = ..., name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The maximum of each segment's rows, or 0 if it has none. Equal maxima share the gradient evenly. `segment_ids` has an id below `num_segments` for each row of `data`, in any order."""

def segment_mean(data: _Input = None, segment_ids: _Input = None, num_segments: _Int = ..., name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The mean of each segment's rows, or 0 if it has none. `segment_ids` has an id below `num_segments` for each row of `data`, in any order."""

def segment_softmax(data: _Input = None, segment_ids: _Input = None, num_segments: _Int = ..., name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The softmax over each segment's rows, column by column. `segment_ids` has an id below `num_segments` for each row of `data`, in any order."""

def segment_sum(data: _Input = None, segment_ids: _Input = None, num_segments: _Int = ..., name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The sum of each segment's rows, or 0 if it has none. `segment_ids` has an id below `num_segments` for each row of `data`, in any order."""

def sgd_mom_update(weight: _Input = None, grad: _Input = None, mom: _Input = None, lr: _Real = ..., momentum: _Real = 0.0, wd: _Real = 0.0, rescale_grad: _Real = 1.0, clip_gradient: _Real = -1.0, lazy_update: int | np.bool_ | str | None = True, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None, *, lr_mult: _Real = None, wd_mult: _Real = None) -> Symbol:
    """A step of gradient descent with momentum. The state includes the learning rate."""

def sgd_update(weight: _Input = None, grad: _Input = None, lr: _Real = ..., wd: _Real = 0.0, rescale_grad: _Real = 1.0, clip_gradient: _Real = -1.0, lazy_update: int | np.bool_ | str | None = True, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None, *, lr_mult: _Real = None, wd_mult: _Real = None) -> Symbol:
    """A step of gradient descent."""

def shape_array(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The input's shape, as an int64 vector."""

def shuffle(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The rows in a random order."""

def sigmoid(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """1 / (1 + exp(-x))."""

def sign(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """-1, 0 or 1, by the sign."""

def silu(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """x * sigmoid(x)."""

def sin(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The sine."""

def sinh(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The hyperbolic sine."""

def size_array(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The input's number of elements, as an int64 vector of one."""

def slice(data: _Input = None, begin: _Ints | str = ..., end: _Ints | str = ..., step: _Ints | str = (), name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """Python's `data[begin:end:step]` along each leading axis. An item may be None."""

def slice_axis(data: _Input = None, axis: _Int = ..., begin: _Int = ..., end: _Int = ..., name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The positions from `begin` up to `end` along one axis."""

def slice_like(data: _Input = None, shape_like: _Input = None, axes: _Ints | str = (), name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The leading part of `data` that has the sizes of `shape_like`, along the given axes or all."""

def smooth_l1(data: _Input = None, scalar: _Real = 1.0, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """(scalar * x)**2 / 2 near zero, and a line of slope 1 beyond 1 / scalar**2."""

def softmax(data: _Input = None, length: _Input = None, axis: _Int = -1, temperature: _Real = None, dtype: DTypeLike | None = None, use_length: int | np.bool_ | str | None = False, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """exp(data / temperature), scaled to sum to 1 along an axis. With `use_length`, only the first `length` elements of each line take part, and the others give 0."""

def softmax_cross_entropy(data: _Input = None, label: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The cross-entropy between the softmax of each row and its class, summed over the rows."""

def softmin(data: _Input = None, axis: _Int = -1, temperature: _Real = None, dtype: DTypeLike | None = None, use_length: int | np.bool_ | str | None = False, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The softmax of -data."""

def softsign(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """x / (1 + abs(x))."""

def sort(data: _Input = None, axis: _Int = -1, is_ascend: int | np.bool_ | str | None = True, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """Sorts along an axis or, with axis=None, everything."""

def split(data: _Input = None, num_outputs: _Int = ..., axis: _Int = 1, squeeze_axis: int | np.bool_ | str | None = False, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """Split an axis into `num_outputs` equal parts. `squeeze_axis` then drops the axis."""

def sqrt(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The square root."""

def square(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """x * x."""

def squeeze(data: _Input = None, axis: _Ints | str = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """Remove the given axes, which must have size 1, or every axis of size 1."""

def stack(*data: Any, axis: _Int = 0, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None, **kwargs: Any) -> Symbol:
    """Join arrays of one shape along a new axis."""

def stop_gradient(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The input, with no gradient passing back."""

def sum(data: _Input = None, axis: _Ints | str = None, keepdims: int | np.bool_ | str | None = False, exclude: int | np.bool_ | str | None = False, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The sum over the given axes, or over all."""

def sum_axis(data: _Input = None, axis: _Ints | str = None, keepdims: int | np.bool_ | str | None = False, exclude: int | np.bool_ | str | None = False, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The sum over the given axes, or over all."""

def swapaxes(data: _Input = None, dim1: _Int = 0, dim2: _Int = 0, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """Exchange two axes."""

def take(a: _Input = None, indices: _Input = None, axis: _Int = 0, mode: Literal['raise', 'clip', 'wrap', 'truncate'] | str | None = 'raise', sparse_grad: int | np.bool_ | str | None = False, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The slices of `a` at `indices` along an axis. With `sparse_grad` the gradient is row_sparse. An id that is out of range, or is not a whole number, raises. `mode` may be 'clip' or 'wrap' instead, which also drop fractions, or 'truncate', which does only that."""

def take_along_axis(data: _Input = None, indices: _Input = None, axis: _Int = -1, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The elements of data at `indices` along an axis, as in NumPy. A negative index counts from the end."""

def tan(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The tangent."""

def tanh(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The hyperbolic tangent."""

def tile(data: _Input = None, reps: _Ints | str = ..., name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """Repeat the whole array `reps` times along each axis."""

def topk(data: _Input = None, axis: _Int = -1, k: _Int = 1, ret_typ: Literal['indices', 'value', 'mask', 'both'] | str | None = 'indices', is_ascend: int | np.bool_ | str | None = False, dtype: DTypeLike | None = 'float32', name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The k largest elements along an axis, or with `is_ascend` the smallest: their indices, their values, both, or a mask of ones. Of equal elements the earlier comes first. A k below 1 means all. It raises if `dtype` cannot number every position."""

def transpose(data: _Input = None, axes: _Ints | str = (), name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """Reorder the axes; by default, reverse their order."""

def tril(data: _Input = None, k: _Int = 0, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The matrices along the last two axes, with 0 above diagonal `k`. A positive `k` is above the main diagonal."""

def trunc(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """Rounds towards zero."""

def uniform(low: _Real = 0.0, high: _Real = 1.0, shape: _Ints | str = None, ctx: Any = '', dtype: DTypeLike | None = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """Draws from the uniform distribution between `low` and `high`."""

def unravel_index(data: _Input = None, shape: _Ints | str = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """The coordinates, along a new first axis, of row-major offsets into an array of `shape`."""

def where(condition: Any = None, x: Any = None, y: Any = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """`x` where the condition is not 0, and `y` elsewhere. Either may be a number. All three are broadcast, but between two arrays of one shape a vector of conditions chooses whole rows."""

def zeros_like(data: _Input = None, name: str | None = None, attr: dict[str, str] | None = None, out: Any = None) -> Symbol:
    """Zeros of the input's shape, dtype and storage type."""
