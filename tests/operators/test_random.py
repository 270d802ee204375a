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
        ("_random_randint", {"low": -2, "high": 3}, 0, 2**0.5),
        ("_random_randint", {"low": -(2**62), "high": 2**62, "dtype": "int64"}, 0, 2**62 / 3**0.5),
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


def test_multinomial_follows_each_row_and_passes_a_gradient_through_the_logarithms(ctx):
    p = np.array([[0.1, 0, 0.9, 0], [0, 2, 1, 1]], "float32")
    gradient = to_nd(np.ones_like(p), ctx)
    executor = mx.sym.random.multinomial(mx.sym.var("p"), COUNT).bind(ctx, [to_nd(p, ctx)], [gradient])
    drawn, logs = (out.asnumpy() for out in executor.forward(is_train=True))
    head = np.random.default_rng(0).uniform(1, 2, drawn.shape).astype("float32")
    executor.backward([executor.outputs[0], head])
    for row in range(2):
        np.testing.assert_allclose(np.bincount(drawn[row], minlength=4) / COUNT, p[row] / p[row].sum(), atol=0.02)
        np.testing.assert_allclose(logs[row], np.log(p[row, drawn[row]]), atol=1e-6)
        want = np.bincount(drawn[row], head[row] / p[row, drawn[row]], 4)
        np.testing.assert_allclose(gradient.asnumpy()[row], want, rtol=1e-3)


@pytest.mark.parametrize("row", [[0, 0], [-1, 2], [np.nan, 1], [np.inf, 1]])
def test_multinomial_refuses_what_is_no_distribution(row, ctx):
    with pytest.raises(mx.MXNetError, match="probabilities must be"):
        mx.nd.random.multinomial(mx.nd.array([[0.5, 0.5], row], ctx))


@pytest.mark.parametrize("stype", ["default", "csr"])
def test_shuffle_gives_every_order_of_whole_rows_equally_often(stype, ctx):
    rows = np.array([[0, 1], [1, 0], [2, 5]], "float32")
    executor = bind("shuffle", [to_nd(rows, ctx, stype)], {}, ctx, fallback="error")
    results = np.stack([executor.forward()[0].asnumpy() for _ in range(600)])
    orders, counts = np.unique(results[:, :, 0].astype(int), axis=0, return_counts=True)
    np.testing.assert_array_equal(results, rows[results[:, :, 0].astype(int)])
    assert (np.sort(orders) == [0, 1, 2]).all() and len(orders) == 6 and abs(counts - 100).max() < 55


def test_the_functions_of_the_random_modules(ctx):
    with ctx:
        out = mx.random.randint(3, 4, out=mx.nd.zeros(2, dtype="int64"))
        results = [out, mx.random.randint(3, 4), mx.random.multinomial(mx.nd.array([0, 0, 0, 1]), 2)]
        results += [mx.random.shuffle(out, out=out), mx.sym.random.randint(3, 4, 2).eval(ctx)[0]]
    assert [result.asnumpy().tolist() for result in results] == [[3, 3], [3], [3, 3], [3, 3], [3, 3]]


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
