"""Contributions, importances and vectors."""

import copy
import itertools
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import expit, softmax

import symrt as mx
from symrt.models import load
from tests.models.tables import QUICK, clicks, draw, parity, pd

from symrt.models import SparseClassifier, SparseRegressor  # isort: skip


def test_contributions_are_shapley_values():
    frame, odds = clicks()
    model = SparseRegressor("fm", factor_l2=0.1, columns={"age": "drop"}, **QUICK).fit(frame, odds * 10 + 5)
    rows, background = frame[:5], frame[5:8]
    want, orders = pd.DataFrame(0.0, rows.index, frame.columns), list(itertools.permutations(model.encoder_.roles))
    for order in orders:
        mixed = background.loc[np.tile(background.index, 5)].reset_index(drop=True)
        for name in order:
            before = model.predict(mixed)
            mixed[name] = rows[name].repeat(3).to_numpy()
            want[name] += (model.predict(mixed) - before).reshape(5, 3).mean(axis=1) / len(orders)
    columns, contributions, base = model.explain(rows, background)
    assert columns == list(frame) and base == pytest.approx(model.predict(background).mean(), abs=1e-4)
    np.testing.assert_allclose(contributions, want, atol=1e-4)


@pytest.mark.parametrize("categories", ["vocabulary", "hash", "grow"])
def test_they_add_up_to_each_kind_of_score(categories):
    frame, odds = clicks()
    settings = QUICK | {"categories": categories, "label_means": True, "model": "deepfm"}

    def scores(model):
        explanation = model.explain(frame[:9])
        np.testing.assert_allclose(model.explain(frame[3:4]).contributions, explanation.contributions[3:4], atol=1e-5)
        return explanation.base + explanation.contributions.sum(axis=1)

    model = SparseClassifier(**settings).fit(frame, draw(odds))
    np.testing.assert_allclose(expit(scores(model)), model.predict_proba(frame[:9])[:, 1], atol=1e-5)
    if categories == "vocabulary":
        model = SparseClassifier(**settings).fit(frame, np.digitize(odds, [-1, 1]))
        np.testing.assert_allclose(softmax(scores(model), axis=1), model.predict_proba(frame[:9]), atol=1e-5)
        model = SparseRegressor(loss="poisson", **settings).fit(frame, np.exp(odds / 3))
        np.testing.assert_allclose(np.exp(scores(model)), model.predict(frame[:9]), rtol=1e-5)


def test_a_matrixs_entries_get_their_weights_and_half_of_each_pair():
    x = sp.csr_array(sp.random(300, 12, 0.3, random_state=0))
    model = SparseRegressor("fm", factor_l2=0.1, **QUICK).fit(x, y := x @ np.arange(12.0))
    w, v = (model.module_.get_params()[0][f"{name}_bag0_weight"].asnumpy() for name in ("linear", "factors"))
    scaled, pairs = model.encoder_.transform(x)["bag0"].toarray(), v @ v.T * (1 - np.eye(12))
    _, contributions, base = model.explain(x)
    np.testing.assert_allclose(contributions.toarray(), scaled * (w.T + scaled @ pairs / 2) * y.std() / 2, atol=1e-4)
    np.testing.assert_allclose(base + contributions.sum(axis=1), model.predict(x), atol=1e-4)
    assert not hasattr(model, "feature_importances_") and not model.explain(x[:2] * 0).contributions.toarray().any()


def test_importances_find_columns_that_only_interact():
    frame, y = parity()
    frame = frame.assign(noise=parity(seed=1)[0].a, gone=1.5)
    model = SparseClassifier("fm", factor_l2=1, columns={"gone": "drop"}, **QUICK | {"epochs": 6}).fit(frame, y)
    for found in (copy.deepcopy(model).feature_importances_, model.importances(frame)):
        np.testing.assert_allclose(found, [0.5, 0.5, 0, 0], atol=0.05)


def test_a_model_of_the_first_version_is_explained():
    model = load(Path(__file__).with_name("fixtures") / "version_1.model")
    rows = pd.read_json(Path(__file__).with_name("fixtures") / "version_1.json", typ="series")["rows"]
    _, contributions, base = model.explain(rows)
    np.testing.assert_allclose(expit(base + contributions.sum(axis=1)), model.predict_proba(rows)[:, 1], atol=1e-5)
    with pytest.raises(AttributeError, match=r"importances\(X\)"):
        _ = model.feature_importances_


@pytest.mark.parametrize("categories", ["vocabulary", "grow"])
def test_vectors_give_the_models_predictions(categories):
    frame, y = parity(600)
    frame["b"] = [[value] for value in frame.b]
    model = SparseRegressor("fm", factor_l2=0.1, categories=categories, **QUICK).fit(frame, y)
    a, b = ("a", frame.a[:9]), ("b", frame.b[:9].str[0])
    scores = (model.vectors(*a) * model.vectors(*b)).sum(axis=1, keepdims=True)
    scores += model.vectors(*a, name="linear") + model.vectors(*b, name="linear")
    assert np.ptp(model.predict(frame[:9]) - scores[:, 0] * y.std() / 2) < 1e-5
    for arguments, message in [
        (("a", ["new"]), "'new' has no vector"),
        (("c", [1]), "'c' has no"),
        (("a", "v1"), "list"),
    ]:
        with pytest.raises(mx.MXNetError, match=message):
            model.vectors(*arguments)
