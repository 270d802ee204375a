"""Training that cannot work is either put right or refused."""

import numpy as np
import pytest

import symrt as mx
from tests.training.models import rand

S = mx.sym
pytestmark = pytest.mark.filterwarnings("error")
X = rand((64, 2))
Y = (X[:, 0] > 0) * 1.0


def scores(width=1, **weight):
    return S.FullyConnected(S.var("data"), S.var("fc_weight", **weight), num_hidden=width, name="fc")


def fit(net, x=X, y=Y, **options):
    labels = y if isinstance(y, dict) else {"y": y}
    module = mx.mod.Module(net, label_names=list(labels))
    module.fit(mx.io.NDArrayIter(x, labels, 4), **{"num_epoch": 2, "eval_metric": None} | options)
    return module.get_params()[0]["fc_weight"].asnumpy()


def logistic(**weight):
    return S.LogisticRegressionOutput(scores(**weight), S.var("y"))


def test_ignored_and_weightless_labels_are_no_mistake():
    assert np.isfinite(fit(S.SoftmaxOutput(scores(2), S.var("y"), use_ignore=True), y=2 * Y - 1)).all()
    net = S.LogisticRegressionOutput(scores(), S.var("y"), sample_weight=S.var("w"))
    assert np.isfinite(fit(net, y={"y": np.where(Y, 1, np.nan), "w": Y}, eval_metric="logloss")).all()


def test_nan_that_the_graph_masks_is_no_mistake():
    data = S.var("data")
    score = S.FullyConnected(S.where(data == data, data, S.zeros_like(data)), num_hidden=1, name="fc")
    assert np.isfinite(fit(S.LogisticRegressionOutput(score, S.var("y")), np.where(X > 0.5, np.nan, X))).all()


def test_an_optimizer_object_obeys_the_variables_multipliers_unless_told_otherwise():
    start, optimizer = {"init": mx.init.One(), "lr_mult": 0}, mx.optimizer.AdaGrad()
    assert (fit(logistic(**start), optimizer=optimizer) == 1).all()
    assert (fit(logistic(init=mx.init.One()), optimizer=optimizer) != 1).all()
    optimizer.set_lr_mult({"fc_weight": 1})
    assert (fit(logistic(**start), optimizer=optimizer) != 1).all()
    decayed = fit(logistic(init=mx.init.One(), wd_mult=2), optimizer=mx.optimizer.SGD(wd=1, rescale_grad=0))
    np.testing.assert_allclose(decayed, 0.98**32, rtol=1e-5)


@pytest.mark.parametrize("method", ["set_lr_mult", "set_wd_mult"])
def test_a_misspelt_name_before_or_after_the_optimizer_meets_the_module(method):
    getattr(optimizer := mx.optimizer.SGD(), method)({"fc_wieght": 0})
    with pytest.raises(mx.MXNetError, match="Did you mean 'fc_weight'"):
        fit(logistic(), optimizer=optimizer)
    fit(logistic(), optimizer=(optimizer := mx.optimizer.SGD()))
    with pytest.raises(mx.MXNetError, match=method):
        getattr(optimizer, method)({"bias": 0})


@pytest.mark.parametrize("stype", ["default", "row_sparse"])
def test_warm_ftrl_is_ftrl_from_the_state_that_gives_the_weights(ctx, stype):
    lr, l1, beta, wd = 0.3, 0.05, 0.7, 0.2
    start = rand((40, 4)) * (rand((40, 4), 1) > -0.5)
    w = start.astype("d")
    z, n = -w * (beta / lr + wd) - np.sign(w) * l1, np.zeros_like(w)
    weight = mx.nd.array(start, ctx).tostype(stype)
    update = mx.optimizer.get_updater(mx.optimizer.Ftrl(l1, lr, beta, wd=wd, warm_start=True))
    for seed in range(4):
        g = rand((40, 4), seed + 2) * (rand((40, 1), seed + 9) > 0.3)
        update(0, mx.nd.array(g, ctx).tostype("row_sparse"), weight)
        z, n = z + g - (np.sqrt(n + g * g) - np.sqrt(n)) * w / lr, n + g * g
        w = np.where(abs(z) <= l1, 0, (np.sign(z) * l1 - z) / ((beta + np.sqrt(n)) / lr + wd))
    np.testing.assert_allclose(weight.asnumpy(), w, atol=1e-5)
    assert (n == 0).any() and (weight.asnumpy() == start)[n == 0].all()


@pytest.mark.parametrize("order", [["x", "block"], ["block", "x"]])
@pytest.mark.parametrize("has_label", [True, False])
def test_the_order_of_the_inputs_does_not_set_the_rate(order, has_label):
    shapes = {"x": (90, 1), "block": (25, 90)}
    out = S.dot(S.dot(S.var("block"), S.var("x")), S.var("w_weight", shape=(1, 1)))
    net = S.LinearRegressionOutput(out, S.var("y")) if has_label else S.MakeLoss(out)
    module = mx.mod.Module(net, order, ["y"] * has_label)
    module.bind([(name, shapes[name]) for name in order], [("y", (25, 1))] * has_label)
    module.init_params()
    module.init_optimizer()
    assert module._optimizer.rescale_grad == 1 / 25


def test_inputs_whose_rows_cannot_be_told_ask_for_rescale_grad():
    module = mx.mod.Module(S.MakeLoss(S.sum(S.dot(S.var("a"), S.var("b")))), ["a", "b"], None)
    module.bind([("a", (3, 5)), ("b", (5, 2))])
    module.init_params()
    with pytest.raises(mx.MXNetError, match="rescale_grad"):
        module.init_optimizer()
    module.init_optimizer(optimizer_params={"rescale_grad": 1}, force_init=True)


@pytest.mark.parametrize("name", ["adam", "adamw", "adagrad", "rowwiseadagrad", "rmsprop", "adamax"])
def test_float16_weights_step_as_float32_ones_do_on_small_gradients(ctx, name):
    results = []
    for dtype in ("float16", "float32"):
        weight, update = mx.nd.zeros((2, 3), ctx, dtype), mx.optimizer.get_updater(mx.optimizer.create(name))
        for _ in range(20):
            update(0, mx.nd.full((2, 3), 2**-13, ctx, dtype), weight)
        results.append(weight.asnumpy())
    np.testing.assert_allclose(*results, rtol=0.02)


def test_states_that_were_saved_in_float16_load(tmp_path, monkeypatch):
    def trained(**settings):
        module = mx.mod.Module(
            S.MakeLoss(S.FullyConnected(S.var("data", dtype="float16"), num_hidden=1, name="fc")), label_names=None
        )
        module.fit(mx.io.NDArrayIter(X, None, 32), None, None, optimizer="adam", optimizer_params=settings, num_epoch=1)
        return module

    with monkeypatch.context() as patch:
        patch.setattr(mx.optimizer.Adam, "_keeps_squares", False)
        (old := trained(multi_precision=False)).save_optimizer_states(tmp_path / "states")
    (module := trained()).set_params(*old.get_params())
    module.load_optimizer_states(tmp_path / "states")
    (saved, _), (master, (loaded, _)) = old._updater.states[0], module._updater.states[0]
    assert (master.asnumpy() == old.get_params()[0]["fc_weight"].asnumpy()).all()
    assert (saved.dtype, loaded.dtype) == (np.float16, np.float32) and (saved.asnumpy() == loaded.asnumpy()).all()
