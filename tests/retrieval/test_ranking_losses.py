"""What the operators' records do not cover: extreme scores, and the meaning of the correction."""

import numpy as np
import pytest
from scipy import special

import symrt as mx


def test_large_scores_and_zero_vectors_stay_finite():
    query, own, others = np.array([[1e3], [-1e3], [0]]), np.array([[1.0], [1.0], [0]]), np.array([[2.0], [0], [0]])
    np.testing.assert_allclose(mx.nd.sampled_softmax_loss(query, own, others), [1e3, 1e3 + np.log(2), np.log(4)], 1e-6)
    np.testing.assert_allclose(mx.nd.pairwise_loss(query, own, others), [1e3, 1e3, np.log(2)], 1e-6)
    loss = mx.sym.sampled_softmax_loss(*map(mx.sym.Variable, "qpn"), cosine=True, temperature=1e-3)
    executor = mx.sym.MakeLoss(loss).simple_bind(mx.cpu(), q=(3, 1), p=(3, 1), n=(3, 1))
    executor.forward(is_train=True, q=query, p=own, n=others)
    executor.backward()
    assert all(np.isfinite(array.asnumpy()).all() for array in executor.outputs + executor.grad_arrays)


def test_expected_counts_recover_the_full_softmax():
    rng = np.random.default_rng(0)
    query, items, counts = rng.normal(size=(1, 3)), rng.normal(size=(5, 3)), np.array([3, 1, 2, 4])
    drawn = np.repeat(np.arange(4), counts)
    loss = mx.nd.sampled_softmax_loss(query, items[4:], items[drawn], expected_count=counts[drawn])
    np.testing.assert_allclose(loss, -special.log_softmax(query @ items.T)[:, 4], rtol=1e-5)
    symbol = mx.sym.sampled_softmax_loss(*map(mx.sym.Variable, "qpn"), expected_count=mx.sym.Variable("c"))
    mx.test_utils.check_numeric_gradient(symbol, [query, items[4:], items[:4], 1.0 * counts], dtype=np.float64)


def test_a_temperature_of_zero_is_refused():
    with pytest.raises(mx.MXNetError, match="temperature"):
        mx.nd.pairwise_loss(*np.ones((3, 2, 2)), temperature=0)
