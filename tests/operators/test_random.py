"""The operators that draw random numbers. The bounds are about six standard errors."""

import numpy as np
import pytest

import symrt as mx
from tests.operators.calling import bind, call, to_nd

COUNT = 20_000


@pytest.fixture(autouse=True)
def seeded():
    mx.random.seed(7)


@pytest.mark.parametrize(
    ("name", "attrs", "mean", "std"),
    [
        ("_random_uniform", {"low": -1, "high": 5}, 2, 3**0.5),
        ("_random_normal", {"loc": 3, "scale": 2}, 3, 2),
        ("_random_gamma", {"alpha": 4, "beta": 0.5}, 2, 1),
    ],
)
def test_distributions(name, attrs, mean, std, ctx):
    executor = bind(name, [], attrs | {"shape": (COUNT,)}, ctx)
    first, second = executor.forward()[0].asnumpy(), executor.forward()[0].asnumpy()
    assert (first.mean(), first.std()) == pytest.approx((mean, std), abs=0.05 * std)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.05
    mx.random.seed(7)
    np.testing.assert_array_equal(executor.forward()[0].asnumpy(), first)


def test_sample_normal_uses_each_pair_of_parameters(ctx):
    mu, sigma = np.array([-5, 0, 9], "float32"), np.array([1, 2, 0.5], "float32")
    draws = call("_sample_normal", [to_nd(mu, ctx), to_nd(sigma, ctx)], {"shape": COUNT}, ctx)[0].asnumpy()
    np.testing.assert_allclose([draws.mean(1), draws.std(1)], [mu, sigma], atol=0.1)


def test_two_equal_random_nodes_draw_separately(ctx):
    difference = mx.sym.random_uniform(shape=(100,)) - mx.sym.random_uniform(shape=(100,))
    assert difference.bind(ctx, {}).forward()[0].asnumpy().all()


def trained_once(name, x, attrs, ctx):
    gradient = to_nd(np.zeros_like(x), ctx)
    executor = bind(name, [to_nd(x, ctx)], attrs, ctx, {0: gradient}, {0: "write"})
    outputs = executor.forward(is_train=True)
    executor.backward([to_nd(x, ctx) for _ in outputs])
    return executor, outputs[0].asnumpy(), gradient.asnumpy()


def test_dropout_uses_one_mask_both_ways_and_only_in_training(ctx):
    x = np.random.default_rng(0).uniform(1, 2, COUNT).astype("float32")
    executor, out, gradient = trained_once("Dropout", x, {"p": 0.25}, ctx)
    assert np.mean(out == 0) == pytest.approx(0.25, abs=0.02)
    np.testing.assert_allclose(out, (out != 0) * x / 0.75, rtol=1e-6)
    np.testing.assert_allclose(gradient, out, rtol=1e-6)
    np.testing.assert_array_equal(executor.forward(is_train=False)[0].asnumpy(), x)


def test_dropout_modes_axes_and_certainty(ctx):
    ones = [to_nd(np.ones((200, 3), "float32"), ctx)]
    out = call("Dropout", ones, {"mode": "always", "axes": (1,)}, ctx)[0].asnumpy()
    assert {tuple(row) for row in out} == {(0, 0, 0), (2, 2, 2)}
    assert not call("Dropout", ones, {"mode": "always", "p": 1}, ctx)[0].asnumpy().any()


def test_rrelu_draws_slopes_in_training_and_uses_their_mean_otherwise(ctx):
    x = -np.ones(COUNT, "float32")
    executor, out, gradient = trained_once(
        "LeakyReLU", x, {"act_type": "rrelu", "lower_bound": 0, "upper_bound": 1}, ctx
    )
    assert (out.mean(), out.std()) == pytest.approx((-0.5, 12**-0.5), abs=0.02)
    np.testing.assert_allclose(gradient, out)
    np.testing.assert_allclose(executor.forward(is_train=False)[0].asnumpy(), -0.5)
