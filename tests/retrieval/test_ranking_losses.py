"""What the operators' records do not cover: extreme scores, and the meaning of the correction."""

import numpy as np
import pytest
from scipy import special

import symrt as mx
from tests.graphs.test_edge_operators import kernels, run
from tests.operators.records.ranking import sampled_softmax_loss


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


def assert_own_positives_are_no_negatives(ctx, shape):
    rng = np.random.default_rng(0)
    # Floats could not tell these ids apart. The last row has no other negative.
    own, drawn = 2**60 + rng.integers(4, size=shape), 2**60 + np.array([0, 1, 1, 0][: 2 + 2 * (len(shape) > 1)])
    own[-1] = drawn[:2] if len(shape) > 1 else drawn[1]
    arrays = {"query": (5, 3), "positive": (*shape, 3), "negatives": (len(drawn), 3)}
    arrays = {name: rng.normal(size=size) for name, size in arrays.items()}

    def losses(query, positive, negatives):
        kept = [negatives[~np.isin(drawn, ids)] for ids in own]
        return np.concatenate([sampled_softmax_loss(q[None], p[None], n) for q, p, n in zip(query, positive, kept)])

    ids = {"positive_ids": mx.nd.array(own, ctx, "int64"), "negative_ids": mx.nd.array(drawn, ctx, "int64")}
    symbol = mx.sym.sampled_softmax_loss(**{name: mx.sym.var(name) for name in arrays | ids})
    out, head, gradients = run(symbol, ctx, arrays, ids)
    np.testing.assert_allclose(out, losses(**arrays), atol=1e-5)
    for name, array in arrays.items():
        nudge = 1e-6 * rng.normal(size=array.shape)
        change = losses(**arrays | {name: array + nudge}) - losses(**arrays)
        assert (gradients[name] * nudge).sum() == pytest.approx((change * head).sum(), abs=1e-10)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("shape", [(5,), (5, 2)])
def test_a_negative_that_is_the_rows_own_positive_is_left_out(shape, compiled):
    with kernels(compiled):
        assert_own_positives_are_no_negatives(mx.cpu(), shape)


def test_masking_needs_both_kinds_of_ids():
    with pytest.raises(mx.MXNetError, match="both positive_ids and negative_ids"):
        mx.sym.sampled_softmax_loss(*map(mx.sym.var, "abc"), positive_ids=mx.sym.var("ids"))
