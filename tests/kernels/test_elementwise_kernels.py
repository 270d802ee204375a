"""Vector mathematics, dropout, casts, extremes and short copies, against NumPy and the references."""

import itertools

import numpy as np
import pytest
import scipy.sparse
import scipy.special
from numpy.testing import assert_array_equal

import symrt as mx
from symrt import sym
from symrt.ops.core.kernel import USE_TUNED
from symrt.runtime.program import HOT_FROM

RNG, x = np.random.default_rng(0), sym.var("x")


def computed(net, value, kernel, is_train=False):
    """The output, for which the named kernel must have run."""
    tokens = [HOT_FROM.set(0), USE_TUNED.set(kernel != "reference")]
    try:
        array = mx.nd.sparse.array(value) if scipy.sparse.issparse(value) else mx.nd.array(value, dtype=value.dtype)
        executor = net.bind(mx.cpu(), {"x": array})
        assert f"({kernel})" in str(executor.explain())
        mx.random.seed(5)
        return executor.forward(is_train)[0].asnumpy()
    finally:
        for token in tokens:
            token.var.reset(token)


def whole_range(dtype):
    """Random bits, which reach every exponent, then the stretches where formulas change, and the special values."""
    limits = np.finfo(dtype)
    bits = np.frombuffer(RNG.bytes(100_000 * limits.dtype.itemsize), dtype)
    edges = np.array([0, 1, np.inf, np.nan, limits.max, limits.tiny, limits.smallest_subnormal, 1 - limits.epsneg])
    dense = [RNG.uniform(-size, size, 100_000) for size in (0.01, 1, 2, 5, 45, 1.01 * np.log(limits.max))]
    with np.errstate(invalid="ignore"):
        return np.concatenate([bits, edges, -edges, 1 + dense[0], *dense]).astype(dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["log", "log1p", "expm1", "tanh", "erf"])
def test_vector_functions_are_within_four_ulp_over_their_whole_range(name, dtype):
    values = whole_range(dtype)
    found = computed(getattr(sym, name)(x), values, "fused_loop")
    with np.errstate(all="ignore"):
        exact = scipy.special.erf(np.float64(values)) if name == "erf" else getattr(np, name)(np.longdouble(values))
        rounded = exact.astype(dtype)
        is_plain = np.isfinite(rounded) & (rounded != 0)
        errors = (abs(found - exact) / np.spacing(abs(rounded)))[is_plain]
    assert errors.max() <= 4
    assert_array_equal(found[~is_plain], rounded[~is_plain])
    assert_array_equal(np.signbit(found[rounded == 0]), np.signbit(rounded[rounded == 0]))


def test_activations_fuse_with_their_neighbours():
    for activation in (
        *(sym.LeakyReLU(2 * x, act_type=kind) for kind in ("elu", "gelu")),
        *(sym.Activation(2 * x, kind) for kind in ("softrelu", "tanh")),
    ):
        rows = (activation + 1).simple_bind(mx.cpu(), "null", x=(512, 256)).explain().rows
        assert [row.kernel for row in rows] == ["map (fused_loop)"]


@pytest.mark.parametrize("axes", [(), (0,), (1,), (2,), (3,), (1, 2), (1, 2, 3), (0, 3)])
def test_dense_dropout_draws_what_the_reference_does(axes):
    values, net = RNG.uniform(1, 2, (300, 3, 7, 19)).astype("f"), sym.Dropout(x, 0.3, axes=axes)
    found = computed(net, values, "hashed_mask", is_train=True)
    assert 0.1 < np.mean(found == 0) < 0.5
    assert_array_equal(found, computed(net, values, "reference", is_train=True))
    assert_array_equal(computed(net, values, "hashed_mask"), values)


@pytest.mark.parametrize("axes", [(), (0,), (1,)])
def test_csr_dropout_draws_what_dense_dropout_does(axes):
    matrix, net = scipy.sparse.random(700, 300, 0.1, "csr", "f", 0), sym.Dropout(x, 0.3, axes=axes)
    found = computed(net, matrix, "hashed_entries", is_train=True)
    assert_array_equal(found, computed(net, matrix.toarray(), "reference", is_train=True))
    assert_array_equal(computed(net, matrix, "hashed_entries"), matrix.toarray())


@pytest.mark.parametrize(("source", "target"), list(itertools.permutations(["f4", "f8", "i4", "i8"], 2))[::2])
def test_casts(source, target):
    values = (RNG.normal(size=(999, 7)) * 10.0 ** RNG.integers(0, 9, 7)).astype(source)
    for last in 1, *((np.nan, -1e30) if source[0] == "f" else (np.iinfo(source).max,)):
        values[-1, -1] = last
        with np.errstate(all="ignore"):
            assert_array_equal(computed(sym.Cast(x, target), values, "converted_copy"), values.astype(target))


@pytest.mark.parametrize("name", ["max", "min"])
@pytest.mark.parametrize("axis", [1, 2, (1, 2)])
def test_extremes(name, axis):
    values = RNG.uniform(1, 2, (200, 5, 37)).astype("f") * RNG.choice(np.float32([-1, 1]), (200, 1, 1))
    values[3, 2, 36], values[4], values[5, 0, 0] = np.nan, -np.inf, np.inf
    assert_array_equal(
        computed(getattr(sym, name)(x, axis), values, "running_extreme"), getattr(np, name)(values, axis)
    )


@pytest.mark.parametrize("width", [1, 4, 5])
def test_swapping_axes_above_a_short_one(width):
    values = RNG.normal(size=(50, 7, 9, width)).astype("f")
    assert_array_equal(computed(sym.swapaxes(x, 1, 2), values, "permuted_copy"), values.swapaxes(1, 2))
