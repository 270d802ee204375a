"""Metrics against their definitions, fed in batches of unequal size."""

import json

import numpy as np
import pytest

import symrt as mx

rng = np.random.default_rng(0)
CLASSES, SCORES = rng.integers(4, size=30), rng.dirichlet(np.ones(4), 30)
BINARY, CHANCES = rng.integers(2, size=30), rng.integers(1, 8, size=30) / 8  # with ties
TARGETS, GUESSES = rng.normal(size=(2, 30))
OF_LABEL = SCORES[np.arange(30), CLASSES]
TWO_COLUMNS = np.stack([1 - CHANCES, CHANCES], axis=1)
HIGH = CHANCES > 0.5
PAIRS = CHANCES[BINARY == 1][:, None] - CHANCES[BINARY == 0]
AREA, LOG_LOSS = np.mean((np.sign(PAIRS) + 1) / 2), -np.log(TWO_COLUMNS[np.arange(30), BINARY]).mean()
MICRO = {"average": "micro"}

CASES = [
    ("acc", {}, CLASSES, SCORES, np.mean(SCORES.argmax(1) == CLASSES)),
    ("top_k_accuracy", {"top_k": 2}, CLASSES, SCORES, np.mean((OF_LABEL[:, None] < SCORES).sum(1) < 2)),
    ("ce", {}, CLASSES, SCORES, -np.log(OF_LABEL).mean()),
    ("nll_loss", {}, CLASSES, SCORES, -np.log(OF_LABEL).mean()),
    ("perplexity", {"ignore_label": 1}, CLASSES, SCORES, np.exp(-np.log(OF_LABEL[CLASSES != 1]).mean())),
    ("auc", {}, BINARY, CHANCES[:, None], AREA),
    ("auc", {}, 2 * BINARY - 1, TWO_COLUMNS, AREA),
    ("logloss", {}, BINARY, CHANCES, LOG_LOSS),
    ("logloss", {}, 2 * BINARY - 1, TWO_COLUMNS, LOG_LOSS),
    ("binary_accuracy", {}, BINARY, CHANCES[:, None], np.mean(HIGH == BINARY)),
    ("f1", MICRO, BINARY, TWO_COLUMNS, 2 * (HIGH & BINARY).sum() / (HIGH.sum() + BINARY.sum())),
    ("mcc", MICRO, BINARY, TWO_COLUMNS, np.corrcoef(HIGH, BINARY)[0, 1]),
    ("pcc", {}, BINARY, TWO_COLUMNS, np.corrcoef(HIGH, BINARY)[0, 1]),
    ("mse", MICRO, TARGETS, GUESSES[:, None], np.mean((TARGETS - GUESSES) ** 2)),
    ("rmse", MICRO, TARGETS, GUESSES, np.mean((TARGETS - GUESSES) ** 2) ** 0.5),
    ("mae", MICRO, TARGETS, GUESSES, np.abs(TARGETS - GUESSES).mean()),
    ("mae", {}, TARGETS, GUESSES, np.mean([np.abs(part).mean() for part in np.split(TARGETS - GUESSES, [4, 19])])),
    ("pearsonr", MICRO, TARGETS, GUESSES, np.corrcoef(TARGETS, GUESSES)[0, 1]),
    ("loss", {}, TARGETS, GUESSES, GUESSES.mean()),
]


@pytest.mark.parametrize(("name", "settings", "labels", "preds", "want"), CASES)
def test_value_over_batches(name, settings, labels, preds, want):
    metric = mx.metric.create(json.dumps(mx.metric.create(name, **settings).get_config()))
    assert np.isnan(metric.get()[1])
    for reset in (lambda: None, metric.reset_local):
        metric.reset()
        for part in np.split(np.arange(30), [4, 19]):
            reset()
            metric.update([mx.nd.array(labels[part])], [mx.nd.array(preds[part])])
        assert metric.get_global()[1] == pytest.approx(want, rel=1e-5)
        assert (metric.get()[1] == pytest.approx(want, rel=1e-5)) == (reset != metric.reset_local)


def test_auc_of_one_class_is_undefined():
    (metric := mx.metric.AUC()).update(np.ones(3), np.arange(3.0))
    assert np.isnan(metric.get()[1])


def test_composites_functions_and_named_outputs():
    def worst(label, pred):
        return np.abs(label - pred).max()

    metric = mx.metric.create([mx.metric.MAE(output_names=["b"]), mx.metric.CustomMetric(worst, output_names=["a"])])
    metric.update_dict({"y": np.zeros(2)}, {"a": np.array([1.0, 3]), "b": np.array([5.0, 7])})
    assert metric.get() == (["mae", "worst"], [6, 3])


@pytest.mark.parametrize(
    ("name", "labels", "preds", "message"),
    [
        ("acc", CLASSES[1:], SCORES, "does not match"),
        ("ce", CLASSES + 1, SCORES, "4 classes"),
        ("auc", CLASSES, CHANCES, "binary labels"),
        ("logloss", BINARY, GUESSES, "probabilities"),
        ("mse", TARGETS[1:], GUESSES, "do not fit"),
        ("f1", CLASSES, SCORES, "two classes"),
        ("accuracy_", CLASSES, SCORES, "unknown metric"),
    ],
)
def test_bad_input_is_named(name, labels, preds, message):
    with pytest.raises(mx.MXNetError, match=message):
        mx.metric.create(name).update([labels], [preds])
