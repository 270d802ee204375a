"""The CPU's kernels for norms and for BatchNorm's statistics, against NumPy in float64 and against the references."""

import numpy as np
import pytest

import symrt as mx
from symrt import sym
from symrt.ops.core.kernel import USE_TUNED
from symrt.runtime.compiling import HOT_FROM


@pytest.fixture(autouse=True)
def compiled_at_once():
    token = HOT_FROM.set(0)
    yield
    HOT_FROM.reset(token)


def normal(shape, dtype="float32"):
    return np.random.default_rng(0).standard_normal(shape).astype(dtype)


def norm(x, kernel="wide_sums", **attrs):
    executor = sym.norm(sym.var("x"), keepdims=True, **attrs).bind(mx.cpu(), {"x": mx.nd.array(x, dtype=x.dtype)})
    assert f"norm ({kernel})" in str(executor.explain())
    return executor.forward()[0].asnumpy()


@pytest.mark.parametrize(("order", "dtype"), [(2, "float32"), (1, "float32"), (2, "float64")])
@pytest.mark.parametrize("axis", [None, 0, 1, 2, (1, 2), (1, 0), (0, 2)])
def test_norms(axis, order, dtype):
    x = normal((301, 7, 37), dtype)
    found = norm(x, "reference" if axis == (0, 2) else "wide_sums", axis=axis, ord=order)
    expected = (abs(np.float64(x)) ** order).sum(axis, keepdims=True) ** (1 / order)
    np.testing.assert_allclose(found, expected, rtol=6e-8 if dtype == "float32" else 1e-12)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_norm_neither_overflows_nor_vanishes(axis):
    sides = [[3 * scale, -4 * scale] for scale in (2.0**120, 2.0**-140, 1, 0)]
    x = np.float32([*sides, [np.inf, 1], [np.nan, 1]])
    found = norm(x if axis else x.T, axis=axis).ravel()
    np.testing.assert_array_equal(found, [5 * 2.0**120, 5 * 2.0**-140, 5, 0, np.inf, np.nan])


@pytest.mark.parametrize(("shape", "axis"), [((3001, 37), 1), ((33, 5, 3, 7), 1), ((3, 40), 0), ((9, 4, 16), -1)])
def test_batch_statistics_with_a_large_mean(shape, axis):
    x, channels = 1e4 + normal(shape), np.arange(shape[axis]) + 1
    network = sym.BatchNorm(sym.var("x"), axis=axis, eps=1e-3, output_mean_var=True, name="bn")
    executor = network.simple_bind(mx.cpu(), "null", x=shape)
    assert "(two_passes)" in str(executor.explain())
    executor.copy_params_from({"bn_gamma": channels}, {"bn_moving_mean": -channels, "bn_moving_var": channels})
    others = tuple(other for other in range(x.ndim) if other != axis % x.ndim)
    of_batch = x.mean(others, "float64"), np.float64(x).var(others)
    for is_train, (mean, var), gamma in (False, (-channels, channels), channels), (True, of_batch, 1):
        _, found_mean, inverse = executor.forward(is_train, x=x)
        np.testing.assert_allclose(found_mean.asnumpy(), mean, 1e-7)
        np.testing.assert_allclose(inverse.asnumpy(), (var + 1e-3) ** -0.5, 3e-7)
        np.testing.assert_array_equal(executor.arg_dict["bn_gamma"].asnumpy(), gamma)


def trained(is_tuned):
    """Its outputs and parameters, after batches of several sizes."""
    token, found = USE_TUNED.set(is_tuned), []
    try:
        hidden = sym.BatchNorm(sym.var("x") * sym.var("w", shape=(1, 37)), fix_gamma=False, name="bn")
        module = mx.mod.Module(sym.MakeLoss(sym.norm(hidden + 1, axis=1)), ["x"], None)
        module.bind([("x", (300, 37))])
        module.init_params(mx.init.One(), {"w": mx.nd.ones((1, 37))}, allow_missing=True)
        module.init_optimizer(optimizer="sgd")
        for rows, is_train in (300, True), (70, True), (5, False), (901, True), (1, False):
            module.forward(mx.io.DataBatch([normal((rows, 37)) + rows / 300]), is_train)
            found.append(module.get_outputs()[0].asnumpy())
            if is_train:
                module.backward()
                module.update()
        assert all((name in str(module.explain())) == is_tuned for name in ("wide_sums", "two_passes"))
        return found + [array.asnumpy() for arrays in module.get_params() for array in arrays.values()]
    finally:
        USE_TUNED.reset(token)


def test_training_gives_what_the_references_do():
    for found, expected in zip(trained(True), trained(False), strict=True):
        np.testing.assert_allclose(found, expected, rtol=2e-5, atol=1e-6)
