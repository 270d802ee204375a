"""The models train on a GPU in the precision that they are given, and search there."""

import numpy as np
import pytest
import scipy.sparse

from symrt import models
from symrt.models import transformer
from symrt.ops.cuda import cublas, search

RNG = np.random.default_rng(0)
EVENTS = {"user": np.arange(48) // 4, "item": RNG.integers(0, 12, 48), "step": np.arange(48)}
TABLE = {"shop": RNG.integers(0, 4, 32).astype(str), "price": RNG.normal(size=32)}


def next_item(**settings):
    model = models.NextItemRecommender(8, max_length=3, layers=1, dropout=0, epochs=1, random_state=0, **settings)
    return model.fit(EVENTS, time="step")


def recommender(**settings):
    chosen = scipy.sparse.csr_array((np.ones(48, "f"), (EVENTS["user"], EVENTS["item"])))
    return models.Recommender(8, epochs=1, random_state=0, **settings).fit(chosen)


def classifier(**settings):
    model = models.SparseClassifier("deepfm", epochs=1, random_state=0, **settings)
    return model.fit(TABLE, TABLE["price"] > 0)


@pytest.fixture(autouse=True)
def short_epochs(monkeypatch):
    monkeypatch.setattr(transformer, "_STEPS_IN_AN_EPOCH", 2)


def scores(model):
    if isinstance(model, models.SparseClassifier):
        return model.predict_proba(TABLE)
    return model.recommend([0, 5], 3)[1]


@pytest.mark.parametrize("fit", [next_item, recommender, classifier])
def test_a_model_trains_in_its_precision(fit, ctx, monkeypatch):
    multiply, sizes = cublas.Cublas.multiply, set()

    def noting(library, product, a, *others):
        sizes.add(a.dtype.itemsize)
        multiply(library, product, a, *others)

    monkeypatch.setattr(cublas.Cublas, "multiply", noting)
    model = fit(device=ctx, precision="bfloat16")
    assert 2 in sizes
    sizes.clear()
    got = scores(model)
    assert 2 not in sizes
    np.testing.assert_allclose(got, scores(fit(device=ctx)), 0.02, 0.02)


def test_the_next_item_is_searched_for_on_the_device(ctx, monkeypatch):
    model, histories = next_item(), [[1, 2], [3], [], [4, 5, 6, 7]]
    want = model.recommend([0, 5, 99], 4), model.recommend_for(histories, 11)
    devices, on_gpu = [], search.search
    monkeypatch.setattr(search, "search", lambda device, *rest: devices.append(device) or on_gpu(device, *rest))
    model.device = ctx
    got = model.recommend([0, 5, 99], 4), model.recommend_for(histories, 11)
    for (items, found), (wanted_items, wanted) in zip(got, want):
        np.testing.assert_array_equal(items, wanted_items)
        np.testing.assert_allclose(found, wanted, 1e-5, 1e-5)
    assert devices == [ctx._device] * 2
