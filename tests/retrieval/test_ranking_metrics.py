"""Recall@k and NDCG@k, held to loops and to scikit-learn."""

import itertools

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.metrics import ndcg_score

import symrt as mx


def measured(metric, labels, preds, **options):
    metric.update([labels], [preds], **options)
    return metric.get()[1]


@pytest.mark.parametrize("k", [1, 4, 50])
@pytest.mark.parametrize("form", [np.asarray, sp.coo_array, lambda x: mx.nd.array(x).tostype("csr")])
def test_rankings_and_scores_give_the_reference(k, form):
    rng = np.random.default_rng(k)
    relevance = rng.integers(1, 4, (30, 12)) * (rng.random((30, 12)) < 0.2)
    relevance[0], relevance[1] = 0, 2
    scores, weights, has_any = rng.normal(size=(30, 12)), rng.random(30), relevance.any(axis=1)
    ranking = np.argsort(-scores)
    shares = [np.isin(np.flatnonzero(row), ids[:k]).mean() for row, ids in zip(relevance, ranking) if row.any()]
    ndcg = ndcg_score(relevance[has_any], scores[has_any], k=k, sample_weight=weights[has_any])
    for preds in (scores, ranking):
        assert measured(mx.metric.RecallAtK(k), form(relevance), preds) == pytest.approx(np.mean(shares))
        assert measured(mx.metric.NDCGAtK(k), form(relevance), preds, sample_weight=weights) == pytest.approx(ndcg)


@pytest.mark.parametrize("k", [1, 2, 3, 9])
def test_tied_scores_give_the_mean_over_all_their_orders(k):
    rng = np.random.default_rng(k)
    relevance, scores = rng.integers(3, size=(40, 4)), rng.integers(3, size=(40, 4)) * 1.0
    rankings = [np.argsort(np.array(order) / 8 - scores) for order in itertools.permutations(range(4))]
    for metric in (mx.metric.RecallAtK, mx.metric.NDCGAtK):
        want = np.mean([measured(metric(k), relevance, ranking) for ranking in rankings])
        assert measured(metric(k), relevance, scores) == pytest.approx(want)
    has_any = relevance.any(axis=1)
    assert want == pytest.approx(ndcg_score(relevance[has_any], scores[has_any], k=k))


def test_padding_repeats_ties_and_nan():
    labels = np.array([[1, 0, 1], [0, 0, 1]])
    assert measured(mx.metric.RecallAtK(3), labels, np.array([[0, 0, -1], [-1, -1, -1]])) == 0.25
    assert measured(mx.metric.RecallAtK(1), labels, np.zeros((2, 3))) == pytest.approx(1 / 3)
    assert np.isnan(measured(mx.metric.RecallAtK(1), labels, np.full((2, 3), np.nan)))


def test_one_item_for_each_user_and_huge_catalogues():
    ranking = np.array([[5, 10**11], [3, 4], [7, 8]])
    ids = np.array([10**11, 3, 9])
    assert measured(mx.metric.NDCGAtK(2), ids, ranking) == pytest.approx((1 / np.log2(3) + 1) / 3)
    labels = sp.csr_array((np.ones(3), ids, np.arange(4)), shape=(3, 10**12))
    assert measured(mx.metric.RecallAtK(2), labels, ranking) == pytest.approx(2 / 3)


def test_a_module_scores_every_row_once_against_csr_labels():
    rng = np.random.default_rng(0)
    scores, labels = rng.normal(size=(23, 9)), sp.csr_array(rng.random((23, 9)) < 0.3, dtype="f")
    rows = mx.io.NDArrayIter(scores, labels, batch_size=4, label_name="label")
    module = mx.mod.Module(mx.sym.topk(mx.sym.Variable("data"), k=3, dtype="int32"), label_names=None)
    module.bind(rows.provide_data, for_training=False)
    module.init_params()
    metric = mx.metric.create(**mx.metric.create("recall_at_k", k=3).get_config())
    assert module.score(rows, metric) == [("recall@3", pytest.approx(measured(mx.metric.RecallAtK(3), labels, scores)))]


@pytest.mark.parametrize(
    ("labels", "preds", "message"),
    [
        (np.eye(2, 5), np.ones((2, 3)), "integer dtype"),
        (np.array([4, 0]), np.ones((2, 3)), "integer dtype"),
        (np.eye(2, 5), np.array([[5], [0]]), "item 5"),
        (np.eye(2, 5), np.ones((3, 5)), "a row for each"),
    ],
)
def test_bad_input(labels, preds, message):
    with pytest.raises(mx.MXNetError, match=message):
        measured(mx.metric.RecallAtK(2), labels, preds)
