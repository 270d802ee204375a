"""The checks in mx.test_utils accept what is right and reject what is wrong."""

import os

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import symrt as mx
from symrt import test_utils as tu

X = np.array([[1.0, -2.0], [0.5, 3.0]])
SQUARE = mx.sym.var("x").square()


@pytest.fixture(autouse=True)
def _seeded():
    np.random.seed(0)


def test_tolerances_follow_the_coarser_dtype():
    assert tu.almost_equal(mx.nd.array(X), X + 1e-4) and not tu.almost_equal(X, X + 1e-4)
    assert not tu.almost_equal(np.array([2**60]), np.array([2**60 + 1]))
    assert tu.same(mx.nd.array(X).tostype("csr"), X) and not tu.same(X, X[:1])
    with pytest.raises(AssertionError, match=r"1 of 4(.|\n)*\(1, 1\): got = 3.0"):
        tu.assert_almost_equal(X, np.minimum(X, 2), names=("got", "want"))


def test_nan():
    with_nan = np.where(X > 2, np.nan, X)
    tu.assert_almost_equal_ignore_nan(X, with_nan)
    tu.assert_allclose(with_nan, with_nan)
    tu.assert_exception(tu.assert_almost_equal, AssertionError, with_nan, with_nan)
    with pytest.raises(AssertionError):
        tu.assert_exception(tu.assert_allclose, AssertionError, X, X)


def test_check_symbolic_forward():
    tu.check_symbolic_forward(SQUARE, [X], [X**2])
    with pytest.raises(AssertionError):
        tu.check_symbolic_forward(SQUARE, {"x": X}, [X**3])


@pytest.mark.parametrize("req", ["write", "add"])
@pytest.mark.parametrize("stype", ["default", "row_sparse"])
def test_check_symbolic_backward(req, stype):
    options = {"grad_req": req, "grad_stypes": {"x": stype}}
    assert tu.check_symbolic_backward(SQUARE, [X], [X], [2 * X * X], **options)["x"].stype == stype
    with pytest.raises(AssertionError):
        tu.check_symbolic_backward(SQUARE, [X], [X], [2 * X], **options)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_check_numeric_gradient(dtype):
    x = mx.sym.var("x")
    tu.check_numeric_gradient(mx.sym.dot(x, mx.sym.var("w")).tanh(), [X, X.T], grad_nodes={"w": "add"}, dtype=dtype)
    with pytest.raises(AssertionError, match="gradient of x"):
        tu.check_numeric_gradient(x * mx.sym.BlockGrad(x), [X], dtype=dtype)


def test_check_consistency():
    settings = [{"ctx": mx.cpu(), "x": (3, 2), "type_dict": {"x": dtype}} for dtype in ("float32", "float64")]
    assert tu.check_consistency(SQUARE, settings)["x"].dtype == np.float64
    with pytest.raises(AssertionError):
        tu.check_consistency([SQUARE, mx.sym.var("x").exp()], settings)


@pytest.mark.parametrize("shape", [(4, 3), [(4, 3), (2, 2)]])
def test_compare_optimizer(shape):
    def sgd(rate):
        return mx.optimizer.SGD(learning_rate=rate, momentum=0.9)

    tu.compare_optimizer(sgd(0.1), sgd(0.1), shape, "float32", "row_sparse", "row_sparse")
    with pytest.raises(AssertionError):
        tu.compare_optimizer(sgd(0.1), sgd(0.2), shape, "float32")


@pytest.mark.parametrize("distribution", ["uniform", "powerlaw"])
@pytest.mark.parametrize("density", [0, 0.1, 0.9, 1])
def test_random_csr_has_the_density(distribution, density):
    matrix, (_, indices, _) = tu.rand_sparse_ndarray((20, 30), "csr", density, "float16", distribution, data_init=2)
    assert matrix.dtype is np.float16 and indices.size == round(600 * density) == (matrix.asnumpy() == 2).sum()


def test_random_row_sparse():
    array = tu.create_sparse_array((5, 2), "row_sparse", 3, [4, 1], modifier_func=lambda value: -value)
    assert_array_equal(array.asnumpy()[:, 0], [0, -3, 0, 0, -3])
    assert tu.create_sparse_array_zd((5, 2), "row_sparse", 0.5).indices.size == 0
    assert 400 < tu.rand_ndarray((1000, 2), "row_sparse", 0.5).indices.size < 600


def test_small_helpers():
    assert {tu.rand_shape_2d(1, 2) for _ in range(50)} == {(1, 1), (1, 2)}
    assert sorted(tu.random_sample([3, 1, 2], 3)) == [1, 2, 3]
    assert_array_equal(tu.np_reduce(X[None], (0, -1), True, np.sum), X[None].sum((0, 2), keepdims=True), strict=True)


def test_changes_to_the_process_are_undone(capfd):
    with tu.environment("SYMRT_TEST_VARIABLE", "1"), tu.discard_stderr():
        os.write(2, os.environ["SYMRT_TEST_VARIABLE"].encode())
    os.write(2, b"after")
    assert capfd.readouterr().err == "after" and "SYMRT_TEST_VARIABLE" not in os.environ
