"""`top_k`, held to a stable sort of all the scores."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp

import symrt as mx
from symrt.retrieval import search


def sorted_scores(scores, k, excluded):
    scores = np.where(excluded, -np.inf, scores)
    scores = np.pad(np.where(np.isnan(scores), -np.inf, scores), [(0, 0), (0, k)], constant_values=-np.inf)
    ids = np.argsort(-scores, kind="stable")[:, :k]
    best = np.take_along_axis(scores, ids, 1)
    return np.where(best > -np.inf, ids, -1), best


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("k", [1, 2, 7, 150])
def test_it_matches_a_sort_across_tiles_with_ties_and_exclusions(monkeypatch, dtype, k):
    monkeypatch.setattr(search, "_TILE_QUERIES", 8)
    monkeypatch.setattr(search, "_TILE_SCORES", 8 * 37)
    rng = np.random.default_rng(k)
    queries, items = (rng.integers(-3, 4, (rows, 3)).astype(dtype) for rows in (21, 130))
    queries[5], items[40], items[:, 0], queries[6] = 0, np.nan, abs(items[:, 0]) + 1, [-1, 0, 0]
    excluded = rng.random((21, 130)) < 0.3
    excluded[0], excluded[1], excluded[2, 3:] = False, True, True
    ids, scores = mx.retrieval.top_k(queries, items, k, sp.coo_array(excluded))
    assert (ids.dtype, scores.dtype) == (np.int64, dtype)
    np.testing.assert_equal((ids, scores), sorted_scores(queries @ items.T, k, excluded))
    left, right = (rng.integers(-3, 4, shape) * (rng.random(shape) < 0.2) for shape in [(21, 9), (9, 130)])
    found = mx.retrieval.top_k(queries, items, k, sp.coo_array(excluded), (sp.csc_array(left), sp.csr_array(right)))
    np.testing.assert_equal(found, sorted_scores(queries @ items.T + left @ right, k, excluded))


def test_it_takes_ndarrays_and_unsorted_rows_and_ignores_stored_zeros():
    queries, items = mx.nd.array([[1.0]]), mx.nd.array([[4.0], [3.0], [2.0], [1.0]])
    exclude = sp.csr_matrix(([1.0, 0.0, 1.0], [2, 1, 0], [0, 3]), shape=(1, 4))
    for given in (exclude, mx.nd.array(exclude)):
        assert mx.retrieval.top_k(queries, items.tostype("row_sparse"), 3, given)[0].tolist() == [[1, 3, -1]]
    assert exclude.indices.tolist() == [2, 1, 0] and given.data.asnumpy().tolist() == [1, 0, 1]
    assert mx.retrieval.top_k(np.ones((0, 1)), items, 2)[0].shape == (0, 2)
    assert mx.retrieval.top_k(queries, np.ones((0, 1)), 2)[0].tolist() == [[-1, -1]]


def test_it_never_holds_all_the_scores():
    queries, items = (np.random.default_rng(0).normal(size=(rows, 2)).astype("f") for rows in (3000, 20_000))
    mx.retrieval.top_k(queries[:1], items, 5)
    tracemalloc.start()
    try:
        mx.retrieval.top_k(queries, items, 5)
        assert tracemalloc.get_traced_memory()[1] < 4 * len(queries) * len(items) / 20
    finally:
        tracemalloc.stop()


def with_a_bad_column():
    matrix = sp.csr_array(np.eye(2, 3))
    matrix.indices[0] = -7
    return matrix


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"k": 0}, "k must"),
        ({"k": 1.5}, "k must"),
        ({"k": 10**12}, "there are only"),
        ({"k": 10**30}, "there are only"),
        ({"queries": np.ones(4)}, "matrix"),
        ({"items": np.ones((3, 5))}, "columns"),
        ({"items": sp.eye_array(3, 4)}, "dense"),
        ({"exclude": np.ones((2, 3))}, "sparse"),
        ({"exclude": sp.eye_array(3, 2)}, "shape"),
        ({"plus": sp.eye_array(2, 3)}, "pair"),
        ({"plus": (sp.eye_array(2, 5), sp.eye_array(4, 3))}, "second of plus"),
        ({"plus": (sp.eye_array(2), mx.nd.sparse.csr_matrix(([1], [9], [0, 1, 1]), (2, 3)))}, "column 9"),
        ({"exclude": with_a_bad_column()}, "ind|column"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(mx.MXNetError, match=message):
        mx.retrieval.top_k(**{"queries": np.ones((2, 4)), "items": np.ones((3, 4)), "k": 2} | change)
