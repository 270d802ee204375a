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
    ("f1", {}, BINARY, TWO_COLUMNS, 2 * (HIGH & BINARY).sum() / (HIGH.sum() + BINARY.sum())),
    ("mcc", {}, BINARY, TWO_COLUMNS, np.corrcoef(HIGH, BINARY)[0, 1]),
    ("pcc", {}, BINARY, TWO_COLUMNS, np.corrcoef(HIGH, BINARY)[0, 1]),
    ("mse", {}, TARGETS, GUESSES[:, None], np.mean((TARGETS - GUESSES) ** 2)),
    ("rmse", {"average": "micro"}, TARGETS, GUESSES, np.mean((TARGETS - GUESSES) ** 2) ** 0.5),
    ("mae", {}, TARGETS, GUESSES, np.abs(TARGETS - GUESSES).mean()),
    ("pearsonr", {}, TARGETS, GUESSES, np.corrcoef(TARGETS, GUESSES)[0, 1]),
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
        ("f1", BINARY + 1, CHANCES, "binary labels"),
        ("ce", CLASSES - 1, SCORES, "label is -1"),
        ("ce", CLASSES, np.log(SCORES), "probabilities"),
        ("acc", CLASSES - 1, SCORES, "label is -1"),
        ("acc", CLASSES + 0.5, SCORES, "whole numbers"),
        ("acc", BINARY, GUESSES, "neither a class nor a probability"),
        ("accuracy_", CLASSES, SCORES, "unknown metric"),
    ],
)
def test_bad_input_is_named(name, labels, preds, message):
    with pytest.raises(mx.MXNetError, match=message):
        mx.metric.create(name).update([labels], [preds])


def test_a_perplexity_does_not_move_a_label_into_range():
    with pytest.raises(mx.MXNetError, match="4 classes"):
        mx.metric.Perplexity(None).update([CLASSES + 1], [SCORES])


@pytest.mark.parametrize("name", ["f1", "mcc", "mse", "rmse", "mae", "pearsonr"])
def test_a_mean_of_the_batches_values_is_refused(name):
    with pytest.raises(mx.MXNetError, match="batch size"):
        mx.metric.create(name, average="macro")


def test_tied_classes_share_the_top_k_places():
    scores = np.array([[9.0, 5, 5, 5]] * 4)
    for label, want in [(0, 1), (1, 1 / 3), (3, 1 / 3), (4, 0)]:
        (metric := mx.metric.TopKAccuracy(2)).update([np.full(4, label)], [scores])
        assert metric.get()[1] == pytest.approx(want)


@pytest.mark.parametrize("size", [1, 7, 30])
def test_a_function_gives_its_value_over_all_rows(size):
    def area(label, pred):
        if len(set(label)) < 2:
            raise ValueError("only one class")
        return np.mean((np.sign(pred[label == 1][:, None] - pred[label == 0]) + 1) / 2)

    metric = mx.metric.create([area, lambda label, pred: (float(pred.sum()), len(pred))])
    for start in range(0, 30, size):
        metric.update([BINARY[start : start + size]], [reused := CHANCES[start : start + size].copy()])
        reused[:] = 0
    assert metric.get()[1] == pytest.approx([AREA, CHANCES.mean()])


def test_only_a_function_that_gives_one_number_has_its_rows_kept(monkeypatch):
    monkeypatch.setattr("symrt.training.metrics.custom._MOST_KEPT", 2 * (TARGETS.nbytes + GUESSES.nbytes))
    totals, number = mx.metric.np(lambda label, pred: (1, 2)), mx.metric.np(lambda label, pred: 0.5)
    for metric in [totals] * 3 + [number] * 2:
        metric.update([TARGETS], [GUESSES])
    with pytest.raises(mx.MXNetError, match=r"return a batch's \(total, count\)"):
        number.update([TARGETS], [GUESSES])
    number.reset()
    number.update([TARGETS], [GUESSES])
    assert totals.get()[1] == number.get()[1] == 0.5


@pytest.mark.parametrize("name", ["acc", "auc", "logloss", "f1", "ce"])
def test_minus_one_is_class_zero_unless_it_stands_beside_zero(name):
    def measured(labels, **weights):
        metric = mx.metric.create(name)
        metric.update([np.array(labels)], [np.array([0.0, 0.9, 0.6, 0.2])], **weights)
        return metric.get()[1]

    with pytest.raises(mx.MXNetError, match="-1 and 0"):
        measured([-1, 1, 0, 1])
    for labels in [-1, 1, 0], [0, 1, -1]:
        metric = mx.metric.create(name)
        with pytest.raises(mx.MXNetError, match="-1 and 0"):
            for label in labels:
                metric.update([np.array([label])], [np.array([0.3])])
        metric.reset()
        metric.update([np.array([-1])], [np.array([0.3])])
    weights = np.array([1, 1, 1, 0])
    assert measured([-1, 1, -1, np.nan], sample_weight=weights) == measured([0, 1, 0, 0], sample_weight=weights)
