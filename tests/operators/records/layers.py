"""Layers and losses."""

import numpy as np
from scipy import special

import symrt as mx
from tests.operators.record import N, Sample, given, ids, label, positive, real, record

MATRIX, CUBE = real(N, 4), real(2, 3, 4)


def fully_connected(x, weight, bias=0, num_hidden=None, no_bias=False, flatten=True):
    return (x.reshape(len(x), weight.shape[1]) if flatten else x) @ weight.T + bias


record(
    "FullyConnected",
    fully_connected,
    Sample(MATRIX, real(3, 4), real(3), num_hidden=3),
    Sample(CUBE, real(2, 12), num_hidden=2, no_bias=True),
    Sample(CUBE, real(2, 4), real(2), num_hidden=2, flatten=False),
)

ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": special.expit,
    "tanh": np.tanh,
    "softrelu": lambda x: np.logaddexp(0, x),
    "softsign": lambda x: x / (1 + abs(x)),
}
record(
    "Activation",
    lambda x, act_type: ACTIVATIONS[act_type](x),
    *(Sample(MATRIX, act_type=name) for name in ACTIVATIONS),
    Sample(given([-800, 800]), act_type="softrelu"),
)


def leaky_relu(x, gamma=None, act_type="leaky", slope=0.25, lower_bound=0, upper_bound=0):
    if act_type == "gelu":
        return x * special.ndtr(x)
    if act_type == "selu":
        return 1.0507009873554805 * np.where(x > 0, x, 1.6732632423543772 * np.expm1(x))
    if act_type == "prelu":
        slope = gamma.reshape(-1, *[1] * (x.ndim - 2)) if gamma.ndim == 1 else gamma
    if act_type == "rrelu":
        return [np.where(x > 0, x, lower_bound * x), np.full_like(x, lower_bound)]
    return np.where(x > 0, x, slope * (np.expm1(x) if act_type == "elu" else x))


record(
    "LeakyReLU",
    leaky_relu,
    Sample(MATRIX),
    *(Sample(CUBE, act_type=name, slope=0.1) for name in ("elu", "selu", "gelu")),
    Sample(CUBE, real(3), act_type="prelu"),
    Sample(CUBE, real(1, 3, 4), act_type="prelu"),
    Sample(CUBE, act_type="rrelu", lower_bound=0.25, upper_bound=0.25),
)

SOFTMAXES = [Sample(MATRIX), Sample(CUBE, axis=1, temperature=0.5), Sample(given([[-900, 0, 900]]))]


def softmax(x, length=None, axis=-1, temperature=None, use_length=False, dtype=None):
    if use_length:
        x = np.where(np.indices(x.shape)[axis] < np.expand_dims(length, axis), x, -np.inf)
    return special.softmax(x / (temperature or 1), axis)


record("softmax", softmax, *SOFTMAXES, Sample(CUBE, ids(2, 3, low=1, high=5, dtype="int32"), use_length=True))
record("softmin", lambda x, **attrs: softmax(-x, **attrs), *SOFTMAXES)
record(
    "log_softmax",
    lambda x, axis=-1, temperature=None, dtype=None: special.log_softmax(x / (temperature or 1), axis),
    *SOFTMAXES,
)
record("Dropout", lambda x, **attrs: x, Sample(MATRIX, p=0), Sample(CUBE, p=1e-12, mode="always", axes=(1,)))


def batch_norm(x, gamma, beta, mean, var, eps=1e-3, fix_gamma=True, axis=1, **attrs):
    x = np.moveaxis(x, axis, -1)
    result = np.moveaxis((x - mean) / np.sqrt(var + eps) * (1 if fix_gamma else gamma) + beta, -1, axis)
    return [result, mean, 1 / np.sqrt(var + eps)] if attrs.get("output_mean_var") else result


def batch_norm_in_training(x, gamma, beta, mean, var, use_global_stats=False, axis=1, **attrs):
    if not use_global_stats:
        channels = np.moveaxis(x, axis, 0).reshape(x.shape[axis], -1)
        mean, var = channels.mean(1), channels.var(1)
    return batch_norm(x, gamma, beta, mean, var, axis=axis, **attrs)


def channel_inputs(count):
    return real(count), real(count), label(real(count)), label(positive(count))


record(
    "BatchNorm",
    batch_norm,
    Sample(MATRIX, *channel_inputs(4), fix_gamma=False),
    Sample(CUBE, *channel_inputs(3), eps=0.1),
    Sample(CUBE, *channel_inputs(4), axis=-1, fix_gamma=False, use_global_stats=True),
    training=batch_norm_in_training,
    dtypes=("float32", "float64"),
)


def layer_norm(x, gamma, beta, axis=-1, eps=1e-5, output_mean_var=False):
    mean, deviation = x.mean(axis, keepdims=True), np.sqrt(x.var(axis, keepdims=True) + eps)
    result = np.moveaxis(np.moveaxis((x - mean) / deviation, axis, -1) * gamma + beta, -1, axis)
    return [result, mean, deviation] if output_mean_var else result


def rms_norm(x, gamma, axis=-1, eps=1e-6):
    x = np.moveaxis(x, axis, -1)
    return np.moveaxis(x / np.sqrt(np.mean(x**2, -1, keepdims=True) + eps) * gamma, -1, axis)


def l2_normalization(x, eps=1e-10, mode="instance"):
    axes = {"instance": range(1, x.ndim), "channel": [1], "spatial": range(2, x.ndim)}[mode]
    return x / np.sqrt(np.sum(x * x, tuple(axes), keepdims=True) + eps)


record("LayerNorm", layer_norm, Sample(MATRIX, real(4), real(4)), Sample(CUBE, real(3), real(3), axis=1, eps=0.1))
record("RMSNorm", rms_norm, Sample(MATRIX, real(4)), Sample(CUBE, real(3), axis=1, eps=0.1))
record(
    "L2Normalization",
    l2_normalization,
    Sample(MATRIX),
    *(Sample(CUBE, mode=mode, eps=0.1) for mode in ("instance", "channel", "spatial")),
)


def windows(x, span, stride):
    """A view with the axes (example, channel, *places, *offsets in the window)."""
    every = np.lib.stride_tricks.sliding_window_view(x, tuple(span), tuple(range(2, x.ndim)))
    return every[:, :, *(slice(None, None, step) for step in stride)]


def convolution(x, weight, bias=0, *, kernel, num_filter, stride=1, dilate=1, pad=0, num_group=1, **attrs):
    kernel, stride, dilate, pad = np.broadcast_arrays(kernel, stride, dilate, pad)
    patches = windows(np.pad(x, [(0, 0), (0, 0), *zip(pad, pad)]), (kernel - 1) * dilate + 1, stride)
    patches = patches[..., *(slice(None, None, step) for step in dilate)]
    summed = [1, *range(-len(kernel), 0)]
    groups = zip(np.split(patches, num_group, 1), np.split(weight, num_group))
    result = np.concatenate([np.tensordot(part, filters, (summed, summed)) for part, filters in groups], -1)
    return np.moveaxis(result + bias, -1, 1)


record(
    "Convolution",
    convolution,
    Sample(real(N, 2, 4), real(3, 2, 2), real(3), kernel=(2,), num_filter=3),
    Sample(
        *(real(1, 2, 4, 3), real(4, 1, 2, 2), real(4)),
        **{"kernel": (2, 2), "num_filter": 4, "num_group": 2, "stride": (2, 1), "dilate": (1, 2), "pad": (1, 0)},
    ),
    Sample(real(1, 1, 2, 3, 2), real(1, 1, 2, 2, 1), kernel=(2, 2, 1), num_filter=1, no_bias=True),
)


def pooling(x, kernel=(), pool_type="max", stride=1, pad=0, global_pool=False, layout="", **attrs):
    if layout.endswith("C"):
        return np.moveaxis(pooling(np.moveaxis(x, -1, 1), kernel, pool_type, stride, pad, global_pool, **attrs), 1, -1)
    sizes, convention, power = np.array(x.shape[2:]), attrs.get("pooling_convention"), attrs.get("p_value") or 1
    kernel, stride, pad = np.broadcast_arrays(
        *((sizes, 1, 0) if global_pool else (kernel, stride, np.resize(pad, len(sizes))))
    )
    # "full" keeps a window that overhangs the end, and "same" starts one at every stride.
    overhang = 0 * sizes if global_pool else {"full": stride - 1, "same": kernel - 1}.get(convention, 0 * sizes)

    def pooled(reduce, values, padding=0, beyond=0):
        values = np.pad(values, [(0, 0), (0, 0), *zip(pad, pad)], constant_values=padding)
        values = np.pad(values, [(0, 0), (0, 0), *((0, n) for n in overhang)], constant_values=beyond)
        return reduce(windows(values, kernel, stride), tuple(range(-len(kernel), 0)))

    if pool_type == "max":
        return pooled(np.max, x, -np.inf, -np.inf)
    if pool_type == "avg":
        return pooled(np.sum, x) / np.maximum(pooled(np.sum, np.ones(x.shape), attrs.get("count_include_pad", True)), 1)
    return pooled(np.sum, x**power) ** (1 / power)


IMAGE = real(1, 2, 4, 3)
record(
    "Pooling",
    pooling,
    Sample(real(N, 2, 4), kernel=(2,)),
    Sample(IMAGE, kernel=(3, 2), stride=(2, 1), pad=(1, 1)),
    Sample(IMAGE, kernel=(3, 2), stride=(2, 2), pad=(1, 0), pool_type="avg", pooling_convention="full"),
    Sample(IMAGE, kernel=(2, 2), pad=(1, 1), pool_type="avg", count_include_pad=False),
    Sample(IMAGE, kernel=(2, 2), pool_type="lp", p_value=2, layout="NHWC"),
    Sample(real(1, 2, 2, 3, 2), pool_type="sum", global_pool=True),
)


def by_class(x, multi_output=False, preserve_shape=False, **attrs):
    """`x` with the axes (example, class, position)."""
    if multi_output:
        return x.reshape(*x.shape[:2], np.prod(x.shape[2:], dtype=int))
    return x.reshape(-1, x.shape[-1], 1) if preserve_shape else x.reshape(len(x), np.prod(x.shape[1:], dtype=int), 1)


def cross_entropy(x, classes, grad_scale=1, normalization="null", use_ignore=False, ignore_label=-1, **attrs):
    scores, smoothing = by_class(x, **attrs), attrs.get("smooth_alpha", 0)
    rows, count, positions = scores.shape
    if classes.shape == x.shape:  # probabilities
        return grad_scale * (special.logsumexp(scores, 1).sum() - (x * classes).sum())
    classes = classes.reshape(rows, 1, positions)
    targets = np.where(classes == np.arange(count)[:, None], 1 - smoothing, smoothing / max(count - 1, 1))
    losses = special.logsumexp(scores, 1, keepdims=True) - (scores * targets).sum(1, keepdims=True)
    is_valid = classes != ignore_label
    # With multi_output, MXNet also averages over the positions of each example.
    divisor = {"null": positions, "batch": rows * positions, "valid": max(is_valid.sum(), 1)}[normalization]
    return grad_scale * (losses * (is_valid | (not use_ignore))).sum() / divisor


CLASSES = label(given([3, 0, 1, 1, 2]))
record(
    "SoftmaxOutput",
    lambda x, classes, **attrs: special.softmax(by_class(x, **attrs), 1).reshape(x.shape),
    Sample(MATRIX, CLASSES),
    Sample(MATRIX, CLASSES, grad_scale=3, normalization="batch"),
    Sample(MATRIX, CLASSES, use_ignore=True, ignore_label=1, normalization="valid"),
    Sample(CUBE, label(ids(2, 4, high=3)), multi_output=True),
    loss=cross_entropy,
)
record("softmax_cross_entropy", cross_entropy, Sample(MATRIX, CLASSES))

for name, predict, losses in [
    ("LinearRegressionOutput", np.copy, lambda x, y: (x - y) ** 2 / 2),
    ("LogisticRegressionOutput", special.expit, lambda x, y: np.logaddexp(0, x) - x * y),
    ("MAERegressionOutput", np.copy, lambda x, y: abs(x - y)),
]:
    record(
        name,
        lambda x, y, predict=predict, **attrs: predict(x),
        Sample(MATRIX, label(real(N, 4, low=0, high=1))),
        Sample(real(3, 1), label(given([0, 1, 1])), grad_scale=2),
        loss=lambda x, y, grad_scale=1, losses=losses: grad_scale * losses(x, y.reshape(x.shape)).sum() / x[0].size,
    )


def made_loss(x, grad_scale=1, valid_thresh=0, normalization="null"):
    return (
        grad_scale
        * x.sum()
        / {"null": 1, "batch": x[..., 0].size, "valid": max(1, (x > valid_thresh).sum())}[normalization]
    )


def hinge(x, classes, margin=1, regularization_coefficient=1, use_linear=False):
    signs = np.where(classes[:, None] == np.arange(x.shape[1]), 1, -1)
    return regularization_coefficient * np.sum(np.maximum(margin - signs * x, 0) ** (1 if use_linear else 2))


record("make_loss", np.copy, Sample(MATRIX), loss=np.sum)
record(
    "MakeLoss",
    lambda x, **attrs: x,
    Sample(MATRIX, grad_scale=2),
    *(Sample(x, normalization="batch") for x in (MATRIX, CUBE)),
    Sample(MATRIX, normalization="valid", valid_thresh=0.5),
    Sample(MATRIX, normalization="valid", valid_thresh=9),
    loss=made_loss,
)
record(
    "SVMOutput",
    lambda x, classes, **attrs: x,
    Sample(MATRIX, CLASSES),
    Sample(MATRIX, CLASSES, margin=0.5, regularization_coefficient=3, use_linear=True),
    loss=hinge,
)


class Cube(mx.operator.CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        self.assign(out_data[0], req[0], in_data[0] * in_data[0] * in_data[0])

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        self.assign(in_grad[0], req[0], 3 * out_grad[0] * in_data[0] * in_data[0])


@mx.operator.register("recorded_cube")
class CubeProperties(mx.operator.CustomOpProp):
    def create_operator(self, ctx, shapes, dtypes):
        return Cube()


record("Custom", lambda x, op_type: x**3, Sample(MATRIX, op_type="recorded_cube"))
