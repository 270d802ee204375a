"""What a loss teaches: each real row once, averaged once, and with the factors that it was written with."""

import numpy as np
import pytest
import scipy.sparse as sp

import symrt as mx
from tests.training.models import rand

S = mx.sym
pytestmark = pytest.mark.filterwarnings("error")
X, Y = rand((11, 3)).astype("f"), rand((11, 1), 1).astype("f")
SGD = {"learning_rate": 0.1}


def scores(stype=None):
    return S.dot(S.var("data", stype=stype), S.var("w_weight", shape=(3, 1)))


SQUARES = S.square(scores() - S.var("y")) / 2
LAYER = S.LinearRegressionOutput(scores(), S.var("y"))
SHARED = scores(), S.var("y")
TERMS = S.square(SHARED[0] - SHARED[1])


def fitted(net, ctx=None, x=X, size=8, **options):
    module = mx.mod.Module(net, label_names=["y"], context=ctx)
    defaults = {"num_epoch": 1, "initializer": mx.init.One(), "optimizer_params": SGD}
    module.fit(mx.io.NDArrayIter(x, {"y": Y}, size), **defaults | options)
    return module


def weights(module):
    return module.get_params()[0]["w_weight"].asnumpy()


def descended(divisor, epochs=1):
    """SGD on the real rows of batches of 8. `divisor` takes their number."""
    w = np.ones((3, 1))
    for rows in [slice(0, 8), slice(8, 11)] * epochs:
        w -= 0.1 * X[rows].T @ (X[rows] @ w - Y[rows]) / divisor(len(X[rows]))
    return w


# Padding


@pytest.mark.parametrize("stype", ["default", "csr"])
def test_fit_does_not_train_on_padding(ctx, stype):
    net, x = S.LinearRegressionOutput(scores(stype), S.var("y")), sp.csr_array(X) if stype == "csr" else X
    np.testing.assert_allclose(weights(fitted(net, ctx, x, num_epoch=3)), descended(lambda rows: 8, 3), rtol=1e-5)


def test_several_contexts_do_not_train_on_padding():
    np.testing.assert_allclose(weights(fitted(LAYER, [mx.cpu(0), mx.cpu(1)])), descended(lambda rows: 8), rtol=1e-5)


def test_a_mean_is_over_the_real_rows():
    module = fitted(S.MakeLoss(S.mean(SQUARES)), optimizer_params=SGD | {"rescale_grad": 1})
    np.testing.assert_allclose(weights(module), descended(lambda rows: rows), rtol=1e-5)


@pytest.mark.parametrize("is_train", [True, False])
def test_a_users_loop_neither_trains_on_padding_nor_scores_it(is_train):
    module, metric, rows = fitted(LAYER, num_epoch=0), mx.metric.MAE(), mx.io.NDArrayIter(X, {"y": Y}, 8)
    outputs = []
    for batch in rows:
        module.forward(batch, is_train)
        module.update_metric(metric, batch.label)
        outputs.append(module.get_outputs()[0].asnumpy())
        if is_train:
            module.backward()
            module.update()
    assert len(outputs[1]) == (3 if is_train else 8)
    assert metric.get()[1] == pytest.approx(np.abs(np.concatenate(outputs)[:11] - Y).mean())
    np.testing.assert_allclose(weights(module), descended(lambda rows: 8) if is_train else 1, rtol=1e-5)


def test_a_new_optimizer_averages_over_a_full_batch_after_a_padded_one():
    (module := fitted(LAYER)).init_optimizer(force_init=True)
    assert module._optimizer.rescale_grad == 1 / 8


def test_a_graph_with_a_fixed_batch_size_is_scored_but_not_trained_on_padding():
    net = S.LinearRegressionOutput(S.reshape(scores(), (8, 1)), S.var("y"))
    with pytest.raises(mx.MXNetError, match=r"5 of this batch's 8 rows are padding.*last_batch_handle"):
        fitted(net)
    score = fitted(net, num_epoch=0).score(mx.io.NDArrayIter(X, {"y": Y}, 8), "mae")[0][1]
    assert score == pytest.approx(np.abs(X.sum(1, keepdims=True) - Y).mean())


def test_an_input_with_several_rows_for_each_sample_loses_them_all():
    net = S.LinearRegressionOutput(S.dot(S.var("data").reshape((-1, 3)), S.var("w_weight", shape=(3, 1))), S.var("y"))
    module = mx.mod.Module(net, label_names=["y"])
    module.bind([("data", (4, 6))], [("y", (8, 1))])
    module.init_params(mx.init.Zero())
    module.forward_backward(mx.io.DataBatch([X[:8].reshape(4, 6)], [Y[:8]], pad=1))
    np.testing.assert_allclose(module.get_grads()["w_weight"].asnumpy(), -X[:6].T @ Y[:6], rtol=1e-5)


# Means

MEANS = {
    "mean": S.MakeLoss(S.mean(SQUARES)),
    "two means": S.make_loss(S.mean(S.mean(SQUARES, axis=1), axis=-1) * 2),
    "root": S.MakeLoss(S.sqrt(S.mean(SQUARES))),
    "by the batch size": S.MakeLoss(S.sum(SQUARES) / 8),
    "by its reciprocal": S.MakeLoss(S.sum(SQUARES) * (1 / 8)),
    "each by the batch size": S.MakeLoss(SQUARES / 8),
    "masked": S.MakeLoss(S.sum(TERMS * (SHARED[1] > 0)) / (S.sum(SHARED[1] > 0) + 1e-6)),
    "batch": S.MakeLoss(SQUARES, normalization="batch"),
    "valid": S.MakeLoss(SQUARES, normalization="valid"),
    "wrapped": S.MakeLoss(S.MakeLoss(SQUARES, normalization="batch")),
    "softmax": S.SoftmaxOutput(S.concat(SHARED[0], -SHARED[0]), SHARED[1] > 0, normalization="batch"),
    "times a reciprocal": S.MakeLoss(S.sum(SQUARES) * (1 / S.sum(S.ones_like(SQUARES)))),
    "half a mean": S.MakeLoss(S.sum(SQUARES) / (2 * 8)),
}
SUMS = {
    "rows": S.MakeLoss(SQUARES),
    "sum": S.MakeLoss(S.sum(SQUARES)),
    "mean of a row": S.MakeLoss(S.mean(SQUARES, axis=-1)),
    "scaled scores": S.MakeLoss(S.square(scores() / 8 - S.var("y"))),
    "centred": S.MakeLoss(S.broadcast_sub(TERMS, S.mean(TERMS))),
    "penalty": S.Group([LAYER, S.MakeLoss(S.mean(S.square(S.var("v_weight", shape=(2,)))))]),
}


@pytest.mark.parametrize("net", MEANS.values(), ids=MEANS)
def test_a_mean_is_not_averaged_again(net):
    def rescale_grad(**options):
        return fitted(net, num_epoch=0, **options)._optimizer.rescale_grad

    assert rescale_grad(optimizer="adam") == 1
    assert rescale_grad(optimizer="adamw", accumulate=4) == 1 / 4
    assert rescale_grad(optimizer_params={"rescale_grad": 0.5}) == 0.5
    for options in [{}, {"optimizer": "adam", "optimizer_params": {"wd": 0.1}}]:  # their steps would change a lot
        with pytest.raises(mx.MXNetError, match=r"already a mean.*rescale_grad"):
            rescale_grad(**options)


@pytest.mark.parametrize("net", SUMS.values(), ids=SUMS)
def test_a_sum_is_averaged(net):
    assert fitted(net, num_epoch=0)._optimizer.rescale_grad == 1 / 8


def test_a_mean_beside_a_sum_is_refused():
    net = S.Group([S.LinearRegressionOutput(*SHARED), S.MakeLoss(S.mean(TERMS))])
    with pytest.raises(mx.MXNetError, match=r"is a mean.*is a sum"):
        fitted(net, optimizer="adam")


def test_normalization_is_not_asked_for_in_vain():
    with pytest.raises(mx.MXNetError, match="vector"):
        fitted(S.MakeLoss(S.sum(SQUARES, axis=1), normalization="batch"))
    with pytest.raises(mx.MXNetError, match="valid_thresh"):
        fitted(S.MakeLoss(SQUARES, valid_thresh=0.5))


@pytest.mark.parametrize("contexts", [1, 2])
@pytest.mark.parametrize("size", [2, 4, 11, 16])
@pytest.mark.parametrize("loss", [SQUARES, S.mean(SQUARES), S.sum(SQUARES), S.sum(SQUARES) / 4])
def test_the_loss_is_the_mean_over_all_rows(loss, size, contexts):
    module = fitted(S.MakeLoss(loss), list(map(mx.cpu, range(contexts))), size=4, num_epoch=0, optimizer="adam")
    ((_, value),) = module.score(mx.io.NDArrayIter(X, {"y": Y}, size), "loss")
    assert value == pytest.approx(np.mean((X.sum(1, keepdims=True) - Y) ** 2 / 2), rel=1e-5)


def test_a_mean_that_includes_padding_is_not_scored():
    module = fitted(S.MakeLoss(S.mean(SQUARES)), num_epoch=0, optimizer="adam")
    module.forward(batch := mx.io.DataBatch([X], [Y], pad=2), is_train=False)
    with pytest.raises(mx.MXNetError, match="padding"):
        module.update_metric(mx.metric.Loss(), batch.label)


@pytest.mark.parametrize(("net", "name"), [(LAYER, "mse"), (S.MakeLoss(SQUARES), "loss")])
def test_the_default_metric_suits_the_loss(net, name):
    names = []
    fitted(net, batch_end_callback=lambda at: names.append(at.eval_metric.name))
    assert names == [name] * 2


def test_each_kind_of_output_layer_gets_its_own_default_metric():
    net, seen = S.Group([S.LinearRegressionOutput(*SHARED), S.LogisticRegressionOutput(SHARED[0], SHARED[1] > 0)]), []
    options = {"optimizer_params": {"learning_rate": 0}, "eval_data": mx.io.NDArrayIter(X, {"y": Y}, 4)}
    fitted(net, **options, eval_end_callback=lambda at: seen.extend(at.eval_metric.get_name_value()))
    z = X.sum(1, keepdims=True)
    assert dict(seen) == pytest.approx({"mse": np.mean((z - Y) ** 2), "accuracy": np.mean((z > 0) == (Y > 0))})


# Factors

MADE, OTHER = S.MakeLoss(TERMS), S.LogisticRegressionOutput(*SHARED)
LINEAR = S.LinearRegressionOutput(*SHARED)
IGNORED = {
    "wrapped": S.MakeLoss(0.25 * MADE),
    "bare": MADE / 4,
    "negated": -MADE,
    "mean": S.mean(MADE),
    "twice": S.MakeLoss(MADE + MADE),
    "grad_scale": S.MakeLoss(MADE, grad_scale=2),
    "by an array": LINEAR * SHARED[1],
    "of two layers": S.Group([LINEAR, 0.1 * OTHER]),
    "a loss of predictions": S.MakeLoss(S.log(OTHER)),
}
OBEYED = {
    "inside": (S.MakeLoss(0.25 * TERMS), 0.5),
    "grad_scale": (S.MakeLoss(TERMS, grad_scale=0.25), 0.5),
    "added": (S.MakeLoss(MADE + LINEAR), 3),
    "only read": (S.Group([MADE, S.BlockGrad(S.log(MADE) * 2)]), 2),
    "other units": (LINEAR * 100, 1),
}


@pytest.mark.parametrize("net", IGNORED.values(), ids=IGNORED)
def test_a_factor_that_a_loss_would_ignore_is_refused_only_for_training(net):
    shapes, module = {"data": X.shape, "y": Y.shape}, mx.mod.Module(net, label_names=["y"])
    with pytest.raises(mx.MXNetError, match=r"ignores the gradient.*grad_scale"):
        net.simple_bind(mx.cpu(), **shapes)
    with pytest.raises(mx.MXNetError, match="ignores the gradient"):
        module.bind([("data", X.shape)], [("y", Y.shape)])
    net.simple_bind(mx.cpu(), "null", **shapes)
    module.bind([("data", X.shape)], [("y", Y.shape)], for_training=False)


@pytest.mark.parametrize(("net", "slope"), OBEYED.values(), ids=OBEYED)
def test_any_other_factor_is_obeyed(net, slope):
    executor = net.simple_bind(mx.cpu(), data=X.shape, y=Y.shape)
    executor.forward(is_train=True, data=X, y=Y)
    executor.backward()
    np.testing.assert_allclose(executor.grad_dict["w_weight"].asnumpy(), -slope * X.T @ Y, rtol=1e-5)
