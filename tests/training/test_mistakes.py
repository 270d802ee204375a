"""Training that cannot work is either put right or announced."""

import numpy as np
import pytest

import symrt as mx
from tests.training.models import rand

S = mx.sym
pytestmark = pytest.mark.filterwarnings("error", "ignore:float16")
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


def one_warning(match, action):
    with pytest.warns(UserWarning) as caught:
        result = action()
    assert len(caught) == 1 and match in str(caught[0].message) and caught[0].filename == __file__
    return result


@pytest.mark.parametrize(
    ("net", "labels", "message"),
    [
        (logistic(), Y + 1, "the label 2, but LogisticRegressionOutput"),
        (S.SoftmaxOutput(scores(2), S.var("y")), Y + 1, "the label 2, but SoftmaxOutput has the classes 0 to 1"),
        (S.SoftmaxOutput(scores(2), S.var("y")), 2 * Y - 1, "use_ignore"),
        (S.SoftmaxOutput(scores(1), S.var("y")), Y[:, None], "one class"),
        (S.SoftmaxOutput(scores(2), S.var("y")), np.stack([Y, 3 * Y], 1), "holds probabilities"),
        (S.SVMOutput(scores(2), S.var("y")), 2 * Y - 1, "the label -1, but SVMOutput"),
        (S.LinearRegressionOutput(scores(), S.var("y")), np.where(Y, np.nan, 0), "the label nan"),
        (S.LinearRegressionOutput(scores(), S.var("y"), sample_weight=S.var("w")), {"y": Y, "w": -Y}, "at least 0"),
    ],
)
def test_labels_outside_the_range_of_the_loss(net, labels, message):
    one_warning(message, lambda: fit(net, y=labels))


def test_ignored_and_weightless_labels_are_no_mistake():
    assert np.isfinite(fit(S.SoftmaxOutput(scores(2), S.var("y"), use_ignore=True), y=2 * Y - 1)).all()
    net = S.LogisticRegressionOutput(scores(), S.var("y"), sample_weight=S.var("w"))
    assert np.isfinite(fit(net, y={"y": np.where(Y, 1, np.nan), "w": Y}, eval_metric="logloss")).all()


@pytest.mark.parametrize(("row", "message"), [(1, "batch for 'data'"), (9, "NaN"), (59, "NaN")])
def test_nan_in_any_batch(row, message):
    one_warning(
        message, lambda: fit(logistic(), np.where(np.arange(60)[:, None] == row, np.nan, X[:60]), Y[:60], num_epoch=1)
    )


def test_nan_in_given_weights_and_from_divergence():
    given = {"fc_weight": np.array([[np.nan, 0]]), "fc_bias": np.zeros(1)}
    one_warning("given for 'fc_weight'", lambda: fit(logistic(), arg_params=given))
    net = S.LinearRegressionOutput(scores(), S.var("y"))
    one_warning("learning rate", lambda: fit(net, optimizer_params={"learning_rate": 1e6}))


def test_nan_that_the_graph_masks_is_no_mistake():
    data = S.var("data")
    score = S.FullyConnected(S.where(data == data, data, S.zeros_like(data)), num_hidden=1, name="fc")
    assert np.isfinite(fit(S.LogisticRegressionOutput(score, S.var("y")), np.where(X > 0.5, np.nan, X))).all()


@pytest.mark.parametrize(
    ("net", "is_mistake"),
    [
        (S.MakeLoss(logistic() * S.var("w", shape=(4, 1))), True),
        (S.MakeLoss(0.5 * (loss := logistic()) + loss), True),
        (S.Group([loss, 0.1 * S.MakeLoss(S.var("w", shape=(1,)))]), True),
        (S.Group([loss, S.BlockGrad(S.log(loss) * 2)]), False),
        (S.MakeLoss(loss + loss), False),
        (loss * 100, False),
    ],
)
def test_factors_that_a_loss_ignores(net, is_mistake):
    def bind():
        mx.mod.Module(net, label_names=["y"]).bind([("data", (4, 2))], [("y", (4,))])

    one_warning("ignores the gradient", bind) if is_mistake else bind()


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
    one_warning("Did you mean 'fc_weight'", lambda: fit(logistic(), optimizer=optimizer))
    one_warning(method, lambda: getattr(optimizer, method)({"bias": 0}))


def test_settings_beside_an_optimizer_object():
    options = {"optimizer": mx.optimizer.SGD(), "optimizer_params": {"learning_rate": 5}}
    one_warning("['learning_rate'] are ignored", lambda: fit(logistic(), **options))


def test_ftrl_goes_on_from_given_weights_or_says_that_it_will_not():
    given = {"arg_params": {"fc_weight": np.array([[5.0, 0]]), "fc_bias": np.zeros(1)}, "optimizer": "ftrl"}
    assert one_warning("warm_start=True", lambda: fit(logistic(), **given))[0, 0] < 4
    assert fit(logistic(), **given, optimizer_params={"warm_start": True})[0, 0] > 5
    fit(logistic(), optimizer="ftrl")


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
    one_warning("rescale_grad", module.init_optimizer)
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
    def trained():
        module = mx.mod.Module(
            S.MakeLoss(S.FullyConnected(S.var("data", dtype="float16"), num_hidden=1, name="fc")), label_names=None
        )
        module.fit(mx.io.NDArrayIter(X, None, 32), None, None, optimizer="adam", num_epoch=1)
        return module

    with monkeypatch.context() as patch:
        patch.setattr(mx.optimizer.Adam, "_keeps_squares", False)
        (old := trained()).save_optimizer_states(tmp_path / "states")
    (module := trained()).set_params(*old.get_params())
    module.load_optimizer_states(tmp_path / "states")
    (saved, _), (loaded, _) = old._updater.states[0], module._updater.states[0]
    assert (saved.dtype, loaded.dtype) == (np.float16, np.float32) and (saved.asnumpy() == loaded.asnumpy()).all()


@pytest.mark.parametrize(
    ("value", "is_rounded"), [(2**24 + 1, True), (2.0**24 + 1, True), (2.0**25, False), (1e9 + 0.5, False)]
)
def test_ids_that_float32_rounds_in_any_of_the_first_batches(value, is_rounded):
    module = mx.mod.Module(S.var("data") * 1, label_names=None)
    module.bind([("data", (2,))], for_training=False)
    module.init_params()

    def predict():
        return [module.predict(np.array([1, value if step == 10 else 2], type(value))) for step in range(12)]

    one_warning("'int64'", predict) if is_rounded else predict()
