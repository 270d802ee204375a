"""fit, score and predict, and the callbacks."""

import io
import logging
import sys

import numpy as np
import pytest

import symrt as mx
from tests.training.models import (
    FEATURES,
    assert_close,
    assert_same_bits,
    bound,
    iterator,
    logistic,
    probabilities,
    rand,
    rows,
    start,
    train,
    values,
)


def fit(data=None, **options):
    module = mx.mod.Module(logistic(), label_names=["label"])
    module.fit(data or iterator(), **{"eval_metric": "logloss", "num_epoch": 2, "arg_params": start()} | options)
    return module


def test_fit_learns():
    module = fit(
        iterator(600, 32, shuffle=True), optimizer="adam", optimizer_params={"learning_rate": 0.1}, num_epoch=8
    )
    scores = dict(module.score(iterator(300, 64, seed=7), ["auc", "binary_accuracy"]))
    assert scores["auc"] > 0.97 and scores["binary_accuracy"] > 0.9


def test_fit_is_the_manual_loop():
    manual = bound()
    manual.init_optimizer()
    assert_same_bits(values(fit(eval_data=iterator(11, 5))), train(manual, [*iterator(), *iterator()]))


def test_fit_applies_the_gradients_left_over_at_the_end_of_an_epoch():
    whole = fit(iterator(40, 40), optimizer_params={"rescale_grad": 1})
    parts = fit(iterator(40, 8), optimizer_params={"rescale_grad": 1}, accumulate=7)
    assert_close(values(parts), values(whole))


@pytest.mark.parametrize("context", [mx.cpu(), [mx.cpu(0), mx.cpu(1)]])
@pytest.mark.parametrize("batch_size", [2, 8, 21, 50])
def test_score_and_predict_see_each_row_once(context, batch_size):
    (x, y), data, module = rows(21), iterator(21, batch_size), bound(context=context)
    want = probabilities(start(), x)
    next(data)
    np.testing.assert_allclose(module.predict(data).asnumpy(), want, 1e-5)
    np.testing.assert_allclose(module.predict(x).asnumpy(), want, 1e-5)
    errors = want[:, 0] - y
    scores = module.score(data, ["mse", "mae", "binary_accuracy", mx.metric.RMSE(average="micro")])
    expected = [np.mean(errors**2), np.abs(errors).mean(), np.mean(np.abs(errors) < 0.5), np.mean(errors**2) ** 0.5]
    assert [value for _, value in scores] == pytest.approx(expected, 1e-5)


def test_the_training_metric_leaves_out_padding():
    metric = mx.metric.LogLoss()
    fit(iterator(21, 8), eval_metric=metric)
    assert metric.num_inst == 21


def test_the_forms_of_predict():
    module, data = bound(), iterator(21, 8)
    assert [[out.shape for out in outs] for outs in module.predict(data, merge_batches=False)] == [
        [(8, 1)],
        [(8, 1)],
        [(5, 1)],
    ]
    assert [out.shape for out in module.predict(data, num_batch=1, always_output_list=True)] == [(8, 1)]
    assert module.predict(data, reset=False).shape == (13, 1)
    assert module.predict(data, reset=False) == []


def test_inputs_go_by_name_whatever_the_iterators_order():
    a, b = rand((4, 2), 1), rand((4, 2), 2)
    module = mx.mod.Module(mx.sym.Variable("b") - mx.sym.Variable("a"), ["b", "a"], None)
    module.bind([("b", (2, 2)), ("a", (2, 2))], for_training=False)
    module.init_params()
    np.testing.assert_array_equal(module.predict(mx.io.NDArrayIter({"a": a, "b": b}, batch_size=2)).asnumpy(), b - a)


def test_callbacks_come_in_order():
    events = []

    def note(kind):
        return lambda param: events.append((kind, param.epoch, param.nbatch))

    fit(
        iterator(16, 8),
        eval_data=iterator(5, 5),
        begin_epoch=1,
        batch_end_callback=[note("batch")],
        epoch_end_callback=lambda epoch, symbol, arg, aux: events.append(("epoch", epoch, sorted(arg))),
        eval_batch_end_callback=note("eval batch"),
        eval_end_callback=note("eval"),
        sparse_row_id_fn=lambda batch: {"w_weight": batch.data[0].indices},
    )
    assert events == [
        ("batch", 1, 0),
        ("batch", 1, 1),
        ("epoch", 1, ["b_bias", "w_weight"]),
        ("eval batch", 1, 0),
        ("eval", 1, 1),
    ]


def test_logging_callbacks_do_not_disturb_the_epochs_metric(caplog):
    def lines(text, **options):
        caplog.clear()
        fit(num_epoch=1, **options)
        return [line for line in caplog.messages if text in line]

    caplog.set_level(logging.INFO)
    callbacks = [mx.callback.Speedometer(8, 2), mx.callback.log_train_metric(5)]
    assert lines("Epoch[0] Train-logloss", batch_end_callback=callbacks) == lines("Epoch[0] Train-logloss") != []
    assert [line.split("\t")[0] for line in lines("samples/sec\tlogloss=", batch_end_callback=callbacks)] == [
        f"Epoch[0] Batch [{span}]" for span in ("0-2", "2-4", "4-6")
    ]
    assert len(lines("Iter[0] Batch[", batch_end_callback=callbacks)) == 2


class Scripted(mx.metric.EvalMetric):
    def __init__(self, name, script):
        self.script, self.resets = script, -2
        super().__init__(name)

    def reset(self):
        self.resets += 1

    def update(self, labels, preds):
        pass

    def get(self):
        return self.name, self.script[self.resets]


@pytest.mark.parametrize(
    ("name", "script", "options", "best", "stopped"),
    [
        ("rmse", [3, 2, 2.5, 1, 1, 1.5, 0], {}, 3, 5),
        ("auc", [1, 2, 1, 1, 9, 9, 9], {}, 1, 3),
        ("auc", [np.nan, 1, 1.05, np.nan, 9, 9, 9], {"min_delta": 0.1}, 1, 3),
        ("mine", [1, 2, 3, 4, 5, 6, 0], {"mode": "max"}, 5, None),
    ],
)
def test_early_stopping_returns_the_best_epoch(name, script, options, best, stopped):
    stopper = mx.callback.EarlyStopping(patience=2, **options)
    module = fit(
        eval_data=iterator(8), validation_metric=Scripted(name, script), eval_end_callback=stopper, num_epoch=7
    )
    assert (stopper.best_epoch, stopper.best_value, stopper.stopped_epoch) == (best, script[best], stopped)
    assert_same_bits(values(module), values(fit(num_epoch=best + 1)))


def test_early_stopping_that_another_callback_calls_returns_the_best_epoch_too():
    stopper, metric = mx.callback.EarlyStopping(patience=5), Scripted("rmse", [2, 1, 3])
    module = fit(eval_data=iterator(8), validation_metric=metric, eval_end_callback=lambda p: stopper(p), num_epoch=3)
    assert_same_bits(values(module), values(fit(num_epoch=2)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_epoch": None}, "num_epoch"),
        ({"data": [1]}, "DataIter"),
        ({"accumulate": 0}, "accumulate"),
        ({"clip_global_norm": -1}, "positive"),
        ({"optimizer": "sdg"}, "unknown optimizer 'sdg'.*sgd"),
        ({"kvstore": "dist_async"}, "scope"),
        ({"batch_end_callback": 3}, "callback"),
        ({"eval_end_callback": mx.callback.EarlyStopping()}, "eval_data"),
        ({"eval_data": iterator(), "epoch_end_callback": mx.callback.EarlyStopping()}, "eval_end_callback"),
        ({"eval_data": iterator(), "eval_end_callback": mx.callback.EarlyStopping(metric="auc")}, "logloss"),
    ],
)
def test_bad_arguments_of_fit_are_named(options, message):
    with pytest.raises(mx.MXNetError, match=message):
        fit(**options)


@pytest.mark.parametrize(
    ("is_terminal", "progress", "shown"),
    [(True, None, True), (False, None, False), (True, False, False), (False, True, True)],
)
def test_the_progress_bar_is_for_terminals(monkeypatch, is_terminal, progress, shown):
    stream = type("Stream", (io.StringIO,), {"isatty": lambda self: is_terminal})()
    monkeypatch.setattr(sys, "stderr", stream)
    fit(eval_data=iterator(), progress=progress)
    text = stream.getvalue()
    assert all(part in text for part in ("Epoch 1", "7/7", "val_logloss=")) if shown else text == ""


def test_fit_on_an_iterator_that_was_just_scored_loses_no_epoch():
    module, data = bound(), iterator()
    module.score(data, "mse")
    module.fit(data, eval_metric=None, num_epoch=2)
    assert_same_bits(values(module), values(fit()))


def test_fit_applies_its_fallback_policy_to_a_bound_module():
    net = mx.sym.FullyConnected(mx.sym.exp(mx.sym.Variable("data", stype="csr"), name="e"), num_hidden=1)
    module = mx.mod.Module(mx.sym.LinearRegressionOutput(net, mx.sym.Variable("label")), label_names=["label"])
    module.bind(iterator().provide_data, iterator().provide_label)
    with pytest.raises(mx.MXNetError, match="'e'"):
        module.fit(iterator(), num_epoch=1, fallback="error")


def test_fit_after_prediction_binds_for_training():
    module = mx.mod.Module(logistic(), label_names=["label"])
    module.bind([("data", (3, FEATURES))], for_training=False)
    module.set_params(start(), {})
    module.fit(iterator(), eval_metric=None, num_epoch=2)
    assert_same_bits(values(module), values(fit()))
