"""Random calls of the layers, the losses and the update rules."""

from typing import Any

from tools.differential.families import _draw as draw
from tools.differential.families._calls import Call, draws
from tools.differential.families._draw import Rng, chance, choose, integer, some

BOTH = [True, False]


@draws("FullyConnected", share=6)
def _fully_connected(call: Call, rng: Rng) -> dict[str, Any]:
    call.floats_only()
    attrs = {"num_hidden": integer(rng, 1, 4)} | some(rng, no_bias=BOTH, flatten=BOTH)
    shape = call.data()
    width = call.inputs[0]["values"][0].size if attrs.get("flatten", True) else shape[-1]
    call.data((attrs["num_hidden"], width))
    if not attrs.get("no_bias"):
        call.data((attrs["num_hidden"],), "default")
    return attrs


@draws("Activation", share=5)
def _activation(call: Call, rng: Rng) -> dict[str, Any]:
    call.floats_only()
    call.data()
    return {"act_type": choose(rng, ["relu", "sigmoid", "tanh", "softrelu", "softsign"])}


@draws("LeakyReLU", share=6)
def _leaky_relu(call: Call, rng: Rng) -> dict[str, Any]:
    call.floats_only()
    shape = call.data()
    attrs = some(rng, slope=[0.1, 2]) | {"act_type": choose(rng, ["leaky", "elu", "selu", "gelu", "prelu", "rrelu"])}
    if attrs["act_type"] == "prelu":
        call.data(choose(rng, [shape[1:2] or shape, shape[1:2] or shape, (1,), call.squashed(shape)]), "default")
    # Equal bounds leave nothing to chance.
    return attrs | ({"lower_bound": 0.3, "upper_bound": 0.3} if attrs["act_type"] == "rrelu" else {})


@draws("softmax log_softmax softmin", share=4)
def _softmax(call: Call, rng: Rng) -> dict[str, Any]:
    call.floats_only()
    shape = call.data()
    attrs = some(rng, axis=[call.axis(shape)], temperature=[None, 0.5, 3])
    if call.op == "softmax" and len(shape) > 1 and chance(rng, 0.3):
        axis = attrs.get("axis", -1) % len(shape)
        call.ids(shape[:axis] + shape[axis + 1 :], 1, shape[axis] + 1, "int32")
        return attrs | {"use_length": True}
    return attrs | ({"dtype": choose(rng, draw.FLOATS)} if chance(rng, 0.15) else {})


@draws("Dropout")
def _dropout(call: Call, rng: Rng) -> dict[str, Any]:
    """The two frameworks draw different numbers, so only p = 0 can be compared in training."""
    call.floats_only()
    axes = tuple(axis for axis in range(len(call.data())) if chance(rng))
    return {"p": 0} | some(rng, mode=["training", "always"], axes=[axes], cudnn_off=BOTH)


@draws("BatchNorm", share=8)
def _batch_norm(call: Call, rng: Rng) -> dict[str, Any]:
    call.dtype = choose(rng, ["float32", "float64"])
    shape = call.data(call.shape(2, 5))
    attrs = some(rng, eps=[0.01, 0.1], momentum=[0.5], fix_gamma=BOTH, use_global_stats=BOTH, axis=[call.axis(shape)])
    for position in range(4):
        call.data((shape[attrs.get("axis", 1) % len(shape)],), "default", positive=position == 3)
    return attrs | ({"output_mean_var": True} if chance(rng, 0.2) else {})


@draws("LayerNorm")
def _layer_norm(call: Call, rng: Rng) -> dict[str, Any]:
    call.dtype = choose(rng, ["float32", "float64"])
    shape = call.data()
    attrs = {"eps": choose(rng, [0.01, 0.1])} | some(rng, axis=[call.axis(shape)], output_mean_var=BOTH)
    for _ in range(2):
        call.data((shape[attrs.get("axis", -1) % len(shape)],), "default")
    return attrs


@draws("L2Normalization")
def _l2_normalization(call: Call, rng: Rng) -> dict[str, Any]:
    call.floats_only()
    call.data(call.shape(2, 5))
    return {"eps": choose(rng, [0.01, 0.1])} | some(rng, mode=["instance", "channel", "spatial"])


def _per_axis(rng: Rng, rank: int, low: int, high: int) -> tuple[int, ...]:
    return tuple(integer(rng, low, high) for _ in range(rank))


@draws("Convolution", share=6)
def _convolution(call: Call, rng: Rng) -> dict[str, Any]:
    call.dtype = choose(rng, ["float32", "float64"])
    rank, groups, channels = integer(rng, 1, 3), integer(rng, 1, 2), integer(rng, 1, 2)
    attrs = {"kernel": _per_axis(rng, rank, 1, 3), "num_filter": groups * integer(rng, 1, 2), "num_group": groups}
    attrs |= some(rng, stride=[_per_axis(rng, rank, 1, 2)], dilate=[_per_axis(rng, rank, 1, 2)])
    attrs |= some(rng, pad=[_per_axis(rng, rank, 0, 2)], no_bias=BOTH, layout=[["NCW", "NCHW", "NCDHW"][rank - 1]])
    call.data((integer(rng, 1, 2), groups * channels) + _per_axis(rng, rank, 4, 6))
    call.data((attrs["num_filter"], channels) + attrs["kernel"])
    if not attrs.get("no_bias"):
        call.data((attrs["num_filter"],))
    return attrs


@draws("Pooling", share=8)
def _pooling(call: Call, rng: Rng) -> dict[str, Any]:
    call.floats_only()
    rank = integer(rng, 1, 3)
    call.data(_per_axis(rng, 2, 2, 3) + _per_axis(rng, rank, 3, 5))
    attrs = {"kernel": _per_axis(rng, rank, 2, 3), "pool_type": choose(rng, ["max", "avg", "sum", "lp"])}
    attrs |= some(rng, stride=[_per_axis(rng, rank, 1, 2)], pad=[_per_axis(rng, rank, 0, 1)], count_include_pad=BOTH)
    attrs |= some(rng, global_pool=[True, False, False], pooling_convention=["valid", "full", "full", "same"])
    attrs |= some(rng, layout=[["NCW", "NWC"], ["NCHW", "NHWC"], ["NCDHW", "NDHWC"]][rank - 1])
    if attrs.get("pooling_convention") == "same" and chance(rng, 0.8):
        attrs["pad"] = (0, 0, 0)  # the only one that MXNet takes
    if attrs["pool_type"] == "lp":  # cubes of both signs may cancel, and the root's slope is then all rounding
        call.inputs[0]["values"] = abs(call.inputs[0]["values"])
    return attrs | ({"p_value": integer(rng, 1, 3)} if attrs["pool_type"] == "lp" else {})


def class_axes(rank: int, attrs: dict[str, Any]) -> tuple[int, ...]:
    """The axes along which SoftmaxOutput's probabilities add up to 1."""
    if attrs.get("multi_output"):
        return (1,)
    return (rank - 1,) if attrs.get("preserve_shape") else tuple(range(1, rank))


@draws("SoftmaxOutput", share=10)
def _softmax_output(call: Call, rng: Rng) -> dict[str, Any]:
    call.floats_only()
    shape = call.data(call.shape(2, 4))
    attrs = some(rng, grad_scale=[0.5], ignore_label=[0, 1], use_ignore=BOTH, normalization=["null", "batch", "valid"])
    attrs |= choose(rng, [{}, {}, {"smooth_alpha": 0.1}, {"out_grad": True}])
    attrs |= choose(rng, [{}, {"multi_output": True}, {"preserve_shape": True}])
    if attrs.get("multi_output"):
        call.ids(shape[:1] + shape[2:], 0, shape[1], call.dtype)
    elif chance(rng, 0.2):
        call.data(shape, "default", positive=True)
        if chance(rng, 0.9):  # symrt refuses other labels
            labels = call.inputs[1]["values"] + 1
            call.inputs[1]["values"] = labels / labels.sum(class_axes(len(shape), attrs), keepdims=True)
    else:
        call.ids(shape[:-1], 0, shape[-1], call.dtype)
    return attrs


@draws("LinearRegressionOutput LogisticRegressionOutput MAERegressionOutput")
def _regression_output(call: Call, rng: Rng) -> dict[str, Any]:
    call.floats_only()
    shape = call.data()
    call.data(shape[:1] if shape[1:] == (1,) and chance(rng) else shape)
    if call.op == "LogisticRegressionOutput" and chance(rng, 0.9):  # symrt refuses other labels
        call.inputs[1]["values"] = abs(call.inputs[1]["values"]).clip(0, 1)
    return some(rng, grad_scale=[0.5, 2])


@draws("MakeLoss")
def _make_loss(call: Call, rng: Rng) -> dict[str, Any]:
    call.floats_only()
    call.data()
    return some(rng, grad_scale=[0.5], valid_thresh=[0.5, 9], normalization=["null", "batch", "valid"])


@draws("SVMOutput softmax_cross_entropy")
def _class_loss(call: Call, rng: Rng) -> dict[str, Any]:
    call.floats_only()
    rows, classes = call.data(call.shape(2, 2))
    call.ids((rows,), 0, classes, call.dtype)
    is_svm = call.op == "SVMOutput"
    return some(rng, margin=[0.5, 2], regularization_coefficient=[0.5], use_linear=BOTH) if is_svm else {}


# Each rule's number of states, and its own attributes.
UPDATES: dict[str, tuple[int, dict[str, list[Any]]]] = {
    "sgd_update": (0, {"lazy_update": BOTH}),
    "sgd_mom_update": (1, {"momentum": [0.9], "lazy_update": BOTH}),
    "nag_mom_update": (1, {"momentum": [0.9]}),
    "adam_update": (2, {"beta1": [0.5], "beta2": [0.9], "epsilon": [0.01], "lazy_update": BOTH}),
    "ftrl_update": (2, {"lamda1": [0.5], "beta": [2]}),
    "_sparse_adagrad_update": (1, {"epsilon": [0.01]}),
    "rmsprop_update": (1, {"gamma1": [0.5], "epsilon": [0.01], "clip_weights": [1]}),
    "rmspropalex_update": (3, {"gamma1": [0.5], "gamma2": [0.5], "epsilon": [0.01], "clip_weights": [1]}),
}


@draws(" ".join(UPDATES))
def _update(call: Call, rng: Rng) -> dict[str, Any]:
    call.dtype = choose(rng, ["float32", "float64"])
    states, options = UPDATES[call.op]
    shape, stype = draw.shape(rng, 1, 3), choose(rng, ["default", "row_sparse"])
    call.add(rng.uniform(0.5, 2, shape).astype(call.dtype), stype)
    call.data(shape, choose(rng, ["default", "row_sparse", "row_sparse"]))
    for scale in (4, 0.5, 0.5)[:states]:
        call.add(rng.uniform(scale / 2, scale, shape).astype(call.dtype), stype)
    return {"lr": 0.1} | some(rng, wd=[0.1], rescale_grad=[0.5], clip_gradient=[0.5], **options)
