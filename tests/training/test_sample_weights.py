"""Sample weights in the output layers."""

import numpy as np
import pytest

import symrt as mx
from tests.training.models import rand

S = mx.sym


def gradient(ctx, layer, settings, **arrays):
    net = getattr(S, layer)(**{name: S.var(name) for name in arrays}, **settings)
    executor = S.load_json(net.tojson()).simple_bind(ctx, **{name: array.shape for name, array in arrays.items()})
    executor.forward(True, **arrays)
    executor.backward()
    return executor.grad_dict["data"].asnumpy()


@pytest.mark.parametrize(
    ("layer", "settings", "data", "label", "weights", "spread"),
    [
        ("LinearRegressionOutput", {}, (4, 4), (4, 4), (4,), (4, 1)),
        ("MAERegressionOutput", {"grad_scale": 3}, (4, 3), (4, 3), (4, 3), (4, 3)),
        ("LogisticRegressionOutput", {}, (4, 1), (4,), (4,), (4, 1)),
        ("LogisticRegressionOutput", {}, (4,), (4,), (4, 1), (4,)),
        ("SoftmaxOutput", {"normalization": "batch"}, (4, 4), (4,), (4,), (4, 1)),
        ("SoftmaxOutput", {}, (4, 3), (4, 3), (4,), (4, 1)),
        ("SoftmaxOutput", {"multi_output": True}, (4, 3, 3), (4, 3), (4, 3), (4, 1, 3)),
        ("SoftmaxOutput", {"preserve_shape": True}, (4, 3, 3), (4, 3), (4, 3), (4, 3, 1)),
        ("SoftmaxOutput", {"preserve_shape": True}, (4, 3, 3), (4, 3), (4,), (4, 1, 1)),
        ("SVMOutput", {}, (4, 3), (4,), (4,), (4, 1)),
    ],
)
def test_weights_multiply_the_gradient(ctx, layer, settings, data, label, weights, spread):
    arrays, weights = {"data": rand(data), "label": rand(label, 1) > 0}, rand(weights, 2) + 1
    if layer == "SoftmaxOutput" and label == data:
        arrays["label"] = np.full(label, 1 / label[1])
    want = gradient(ctx, layer, settings, **arrays) * weights.reshape(spread)
    np.testing.assert_allclose(gradient(ctx, layer, settings, **arrays, sample_weight=weights), want, atol=1e-6)


def test_weights_of_another_shape_are_refused(ctx):
    with pytest.raises(mx.MXNetError, match=r"sample_weight has shape \(3,\)"):
        gradient(ctx, "LinearRegressionOutput", {}, data=rand((4, 3)), label=rand((4, 3)), sample_weight=rand(3))


def test_arguments_by_position_mean_what_they_do_in_mxnet():
    net = S.LinearRegressionOutput(S.var("x"), S.var("y"), 2.0, "loss")
    assert (net.name, net.list_arguments(), net.attr("grad_scale")) == ("loss", ["x", "y"], "2.0")


def test_a_weighted_model_learns_the_weighted_mean_and_predicts_without_weights(tmp_path):
    score = S.FullyConnected(S.var("data"), num_hidden=1, no_bias=True)
    module = mx.mod.Module(S.LinearRegressionOutput(score, S.var("y"), sample_weight=S.var("w")), ["data"], ["y", "w"])
    rows = mx.io.NDArrayIter(np.ones((2, 1)), {"y": np.array([0.0, 8]), "w": np.array([0.5, 1.5])}, 2)
    module.fit(rows, eval_metric="mse", optimizer_params={"learning_rate": 1}, num_epoch=2)
    module.save_checkpoint(tmp_path / "model", 1)
    loaded = mx.mod.Module.load(tmp_path / "model", 1, label_names=None)
    loaded.bind([("data", (1, 1))], for_training=False)
    for one in (module, loaded):
        np.testing.assert_allclose(one.predict(np.ones((3, 1))).asnumpy(), 6, rtol=1e-6)
