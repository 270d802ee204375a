"""Each loss finds what scikit-learn's model with that loss finds."""

import copy
import io

import numpy as np
import pytest

import symrt as mx
from symrt.models import load
from tests.models.tables import QUICK, draw, words

from sklearn import linear_model, metrics  # isort: skip
from symrt.models import SparseClassifier, SparseRegressor  # isort: skip

RNG = np.random.default_rng(0)
A, B = RNG.integers(0, 4, (2, 1000))
TABLE, ONE_HOT = {"a": words(A), "b": words(B)}, np.hstack([np.eye(4)[A], np.eye(4)[B]])
COUNTS, WEIGHTS = RNG.poisson(np.exp(A * 0.7 - B * 0.4) + (A == B)), RNG.uniform(0.1, 2, 1000) + (A == B) * 3
EXACT = QUICK | {"model": "linear", "l2": 0, "epochs": 30}


def reloaded(model):
    model.save(stream := io.BytesIO())
    return load(io.BytesIO(stream.getvalue()))


@pytest.mark.parametrize(("settings", "power"), [({"loss": "poisson"}, 1), ({"loss": "tweedie", "power": 1.7}, 1.7)])
@pytest.mark.parametrize("y", [COUNTS * 1e-3, COUNTS + 1e3], ids=["skewed", "narrow"])
def test_tweedie_is_scikit_learns(settings, power, y):
    model = reloaded(SparseRegressor(**settings, **EXACT).fit(TABLE, y, WEIGHTS))
    peer = linear_model.TweedieRegressor(power=power, alpha=0, link="log", tol=1e-10, max_iter=999)
    want = peer.fit(ONE_HOT, y / y.mean(), WEIGHTS).predict(ONE_HOT) * y.mean()
    np.testing.assert_allclose(model.predict(TABLE) - y.min(), want - y.min(), rtol=0.04, atol=0.01 * y.std())


@pytest.mark.parametrize("quantile", [0.1, 0.5, 0.9])
def test_a_quantile_ignores_outliers(quantile):
    y = A * 10 + np.random.default_rng(1).normal(size=1000) * (1 + A)
    y[:5] = 1e9
    model = reloaded(SparseRegressor(loss="quantile", quantile=quantile, **EXACT).fit({"a": words(A)}, y))
    want = [np.quantile(y[a == A], quantile) for a in range(4)]
    np.testing.assert_allclose(model.predict({"a": words(range(4))}), want, atol=0.4)


@pytest.mark.parametrize(
    ("settings", "measure"),
    [
        ({"loss": "poisson"}, metrics.mean_poisson_deviance),
        ({"loss": "tweedie"}, lambda *pair: metrics.mean_tweedie_deviance(*pair, power=1.5)),
        ({"loss": "quantile", "quantile": 0.8}, lambda *pair: metrics.mean_pinball_loss(*pair, alpha=0.8)),
    ],
)
def test_the_held_out_loss_is_the_usual_one(settings, measure):
    model = SparseRegressor(**settings, **EXACT | {"early_stopping": True, "epochs": 2})
    model.fit(TABLE, COUNTS, eval_set=(TABLE, COUNTS))
    assert model.candidates_[0]["loss"] == pytest.approx(measure(COUNTS, model.predict(TABLE)), 1e-5)
    pair = COUNTS, model.predict(TABLE)
    usual = metrics.root_mean_squared_error, metrics.mean_absolute_error, metrics.r2_score, measure
    assert list(model.evaluate(TABLE, COUNTS).values()) == pytest.approx([one(*pair) for one in usual])


def test_a_classifier_is_evaluated():
    y = np.array(["no", "yes"])[draw(A - 1.5)]
    model = SparseClassifier("linear", **QUICK).fit(TABLE, y)
    assert model.evaluate(TABLE, y, WEIGHTS) == pytest.approx(
        {
            "log_loss": metrics.log_loss(y, model.predict_proba(TABLE), sample_weight=WEIGHTS),
            "accuracy": metrics.accuracy_score(y, model.predict(TABLE), sample_weight=WEIGHTS),
            "auc": metrics.roc_auc_score(y, model.predict_proba(TABLE)[:, 1], sample_weight=WEIGHTS),
        }
    )
    assert np.isnan(model.evaluate(TABLE, ["no"] * 1000)["auc"])
    with pytest.raises(mx.MXNetError, match="'maybe' are not among the classes"):
        model.evaluate(TABLE, ["maybe"] * 1000)


@pytest.mark.parametrize("class_weight", ["balanced", {"yes": 5}])
def test_class_weights_are_scikit_learns_and_last(class_weight):
    y = np.array(["no", "yes"])[draw(A * 0.5 - 2.5)]
    model = reloaded(SparseClassifier(class_weight=class_weight, **EXACT).fit(TABLE, y))
    want = linear_model.LogisticRegression(C=1e6, class_weight=class_weight).fit(ONE_HOT, y).predict_proba(ONE_HOT)
    np.testing.assert_allclose(model.predict_proba(TABLE), want, atol=0.02)
    assert model.class_weight == class_weight
    np.testing.assert_allclose(copy.deepcopy(model).partial_fit(TABLE, y).predict_proba(TABLE), want, atol=0.06)
    with pytest.raises(mx.MXNetError, match="class_weight was"):
        model.set_params(class_weight=None).partial_fit(TABLE, y)


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (SparseRegressor(loss="poisson"), [1, -1], "row 1: -1 in column 'y' is below 0"),
        (SparseRegressor(loss="tweedie"), [0, 0], "every label is 0"),
        (SparseRegressor(loss="tweedie", power=2), [0, 1], "power must be"),
        (SparseRegressor(loss="quantile", quantile=90), [0, 1], "quantile must be"),
        (SparseRegressor(quantile=0.9), [0, 1], "is for loss='quantile'"),
        (SparseRegressor(loss="huber"), [0, 1], "loss must be one of"),
        (SparseClassifier(class_weight={2: 1}), [0, 1], "class_weight names 2"),
        (SparseClassifier(class_weight={1: 0}), [0, 1], "above 0"),
        (SparseClassifier(class_weight="auto"), [0, 1], "'balanced'"),
    ],
)
def test_what_does_not_suit_a_loss_is_named(model, y, message):
    with pytest.raises(mx.MXNetError, match=message):
        model.fit({"a": ["x", "y"]}, y)
