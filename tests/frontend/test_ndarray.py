"""Dense arrays: creation, conversion, arithmetic and what shares memory."""

import copy
import operator
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symrt as mx

A = np.array([[1.0, -2.0, 3.0], [4.0, 0.5, -6.0]], np.float32)
ROW = np.array([2.0, -2.0, 1.0], np.float32)
BINARY = "add sub mul truediv mod eq ne lt le gt ge".split()  # noqa: SIM905


@pytest.mark.parametrize("source", [[[1, 2]], np.array([[1, 2]]), np.array([[1, 2]], "float64"), ((1, 2),)])
def test_array_makes_float32(source):
    x = mx.nd.array(source)
    assert (x.dtype, x.shape, x.size, x.ndim, x.stype, x.context) == (np.float32, (1, 2), 2, 2, "default", mx.cpu())
    assert x.dtype is np.float32


def test_array_keeps_large_integers_and_an_ndarrays_dtype():
    x = mx.nd.array([2**62 + 1], dtype="int64")
    assert mx.nd.array(x).asscalar() == 2**62 + 1


@pytest.mark.parametrize("source", [[[1], [2, 3]], "text", None, [1j], {"a": 1}])
def test_array_refuses_what_is_not_numbers(source):
    with pytest.raises(mx.MXNetError, match="real numbers"):
        mx.nd.array(source)


def test_creation():
    assert_array_equal(mx.nd.zeros(2), [0, 0])
    assert_array_equal(mx.nd.ones((1, 2), dtype="int8").asnumpy(), np.ones((1, 2), "int8"), strict=True)
    assert_array_equal(mx.nd.full((2,), 1.5), [1.5, 1.5])
    assert_array_equal(mx.nd.arange(1, 4, repeat=2), [1, 1, 2, 2, 3, 3])
    assert_array_equal(mx.nd.linspace(0, 1, 3), [0, 0.5, 1])
    assert_array_equal(mx.nd.eye(2, 3, k=1), np.eye(2, 3, 1))
    assert mx.nd.empty((np.int64(0), 3)).shape == (0, 3)


@pytest.mark.parametrize("shape", [(-1, 2), (2.5,), "wide", (2**40, 2**40), (1,) * 100])
def test_a_bad_shape_is_an_error(shape):
    with pytest.raises(mx.MXNetError):
        mx.nd.zeros(shape)


@pytest.mark.parametrize("name", BINARY)
@pytest.mark.parametrize("other", [ROW, 2.0, np.float32(-2), np.int64(3)], ids=repr)
def test_python_operators_agree_with_numpy(name, other):
    apply, x = getattr(operator, name), mx.nd.array(A)
    for operand in [other, mx.nd.array(other)] if np.ndim(other) else [other]:
        for got, want in [(apply(x, operand), apply(A, other)), (apply(operand, x), apply(other, A))]:
            assert isinstance(got, mx.nd.NDArray) and got.dtype is np.float32
            assert_allclose(got, want.astype(np.float32), rtol=1e-6)


def test_power_negation_and_abs():
    x = mx.nd.array(A)
    assert_allclose([x**2, 2**x, -x, abs(x)], [A**2, 2**A, -A, abs(A)], rtol=1e-6)


@pytest.mark.parametrize("name", ["iadd", "isub", "imul", "itruediv", "imod"])
@pytest.mark.parametrize("other", [ROW, 2.0], ids=["array", "number"])
def test_in_place_operators_write_through_views(name, other):
    x, want = mx.nd.array(A), A.copy()
    row = x[1:]
    assert getattr(operator, name)(row, mx.nd.array(other) if np.ndim(other) else other) is row
    getattr(operator, name)(want[1:], other)
    assert_allclose(x, want, rtol=1e-6)


def test_an_in_place_operator_may_read_the_memory_that_it_writes():
    x = mx.nd.array(A)
    x -= x[0]
    assert_array_equal(x, A - A[0])
    y = mx.nd.arange(100)
    y[1:] += y[:-1]
    assert_array_equal(y[1:], np.arange(1, 100) + np.arange(99))


def test_a_failed_in_place_operator_changes_nothing():
    row = mx.nd.array(ROW)
    with pytest.raises(mx.MXNetError):
        row += mx.nd.array(A)
    assert_array_equal(row, ROW)


def test_nothing_is_promoted():
    whole = mx.nd.array([3], dtype="int32")
    assert (whole * 2.0).dtype == np.int32
    with pytest.raises(mx.MXNetError, match="int32"):
        whole + mx.nd.ones(1)
    with pytest.raises(TypeError, match="str"):
        whole + "1"


SHARING = {
    "row": (lambda x: x[1], True),
    "rows": (lambda x: x[0:2], True),
    "element": (lambda x: x[1, 1], True),
    "reshape method": (lambda x: x.reshape(3, 2), True),
    "flatten in place": (lambda x: x.flatten(inplace=True), True),
    "expand_dims in place": (lambda x: x.expand_dims(0, inplace=True), True),
    "astype, no copy": (lambda x: x.astype("float32", copy=False), True),
    "as_in_context": (lambda x: x.as_in_context(mx.cpu()), True),
    "column": (lambda x: x[:, 1], False),
    "positions": (lambda x: x[[1]], False),
    "T": (lambda x: x.T, False),
    "copy": (lambda x: x.copy(), False),
    "copy.copy": (copy.copy, False),
    "astype": (lambda x: x.astype("float32"), False),
    "tostype": (lambda x: x.tostype("default"), False),
    "array": (mx.nd.array, False),
    "asnumpy": (lambda x: x.asnumpy(), False),
    "np.asarray": (np.asarray, False),
    "reshape function": (lambda x: mx.nd.reshape(x, (3, 2)), False),
    "flatten": (lambda x: x.flatten(), False),
    "expand_dims": (lambda x: mx.nd.expand_dims(x, 0), False),
    "identity": (lambda x: mx.nd.identity(x), False),
    "BlockGrad": (lambda x: mx.nd.BlockGrad(x), False),
    "cast": (lambda x: mx.nd.cast(x, "float32"), False),
    "broadcast_to": (lambda x: x.broadcast_to((2, 3)), False),
    "concat": (lambda x: mx.nd.concat(x), False),
    "split": (lambda x: mx.nd.split(x, 1), False),
}


@pytest.mark.parametrize("name", SHARING)
def test_what_shares_memory(name):
    derive, shares = SHARING[name]
    x = mx.nd.array(A)
    derive(x)[:] = 9
    assert (x.asnumpy() == 9).any() == shares


def test_reshape():
    x = mx.nd.array(A)
    assert x.reshape(3, 2).shape == x.reshape((3, -1)).shape == x.reshape(shape=[-1, 2]).shape == (3, 2)
    assert x.reshape(-1, 0, reverse=True).shape == (2, 3)
    with pytest.raises(ValueError, match=r"\(2, 3\)"):
        x.reshape(2, 2)


def test_out_receives_the_result():
    x, out, pair = mx.nd.array(A), mx.nd.ones((2, 3)), [mx.nd.ones((1, 3)), mx.nd.ones((1, 3))]
    assert mx.nd.square(x, out=out) is out
    assert_array_equal(out, A**2)
    mx.nd.split(x, 2, axis=0, out=pair)
    assert_array_equal(pair, A[:, None])
    for wrong in (mx.nd.ones((3, 2)), mx.nd.ones((2, 3), dtype="int32"), [out, out]):
        with pytest.raises(mx.MXNetError):
            mx.nd.square(x, out=wrong)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: mx.nd.dot(x), "needs the input 'rhs'"),
        (lambda x: mx.nd.sum(x, axes=1), "no attribute 'axes'"),
        (lambda x: mx.nd.sum(x, 0, axis=1), "twice"),
        (lambda x: mx.nd.relu(3), "must be an array"),
        (lambda x: mx.nd.relu(mx.sym.var("v")), "must be an array"),
        (lambda x: mx.nd.concat(), "got 0 inputs"),
        (lambda x: mx.nd.concat(x, x, num_args=10**12), "got 2 inputs"),
        (lambda x: mx.nd.FullyConnected(x, x, x, num_hidden=2, no_bias=True), "takes the inputs data, weight,"),
        (lambda x: x + mx.nd.ones((2, 3), mx.cpu(1)), r"cpu\(0\).*cpu\(1\)|cpu\(1\).*cpu\(0\)"),
    ],
)
def test_a_bad_call_names_the_cause(call, words):
    with pytest.raises(mx.MXNetError, match=words):
        call(mx.nd.array(A))


def test_attributes_may_be_text_or_positional():
    x = mx.nd.array(A)
    assert_array_equal(mx.nd.sum(x, axis="(1,)", keepdims="True"), A.sum(1, keepdims=True))
    assert_array_equal(x.sum(1, True), A.sum(1, keepdims=True))


def test_composite_functions():
    cube = np.arange(24.0).reshape(2, 3, 4)
    assert_array_equal(mx.nd.moveaxis(mx.nd.array(cube), 0, -1), np.moveaxis(cube, 0, -1))
    assert_array_equal(mx.nd.concatenate([mx.nd.array(A)] * 2, axis=1), np.hstack([A, A]))
    assert [part.shape for part in mx.nd.split_v2(mx.nd.array(cube), (1, 3), axis=2)] == [(2, 3, n) for n in (1, 2, 1)]
    assert_array_equal(mx.nd.maximum(0, mx.nd.array(A)), np.maximum(0, A))
    assert_array_equal(mx.nd.logical_xor(mx.nd.array([0, 2]), 0.5), [1, 0])
    assert_array_equal(mx.nd.array(ROW).broadcast_to((2, 3)), [ROW, ROW])
    assert (mx.nd.power(2, 3), mx.nd.logical_and(2, 0)) == (8, 0)
    odd, contrib = mx.nd.array([1, np.nan, -np.inf]), mx.nd.contrib
    assert_array_equal([contrib.isfinite(odd), contrib.isnan(odd), contrib.isinf(odd)], np.eye(3))


def test_python_protocols():
    x = mx.nd.array(A)
    assert len(x) == 2 and [row.shape for row in x] == [(3,), (3,)]
    assert (float(x[1, 1]), int(x[0, 1]), bool(x[0, 0]), bool(mx.nd.array([]))) == (0.5, -2, True, False)
    assert repr(mx.nd.ones(2)) == "\n[1. 1.]\n<NDArray 2 @cpu(0)>"
    assert None not in [x] and x in {x}
    with pytest.raises(ValueError, match="not one number"):
        bool(x)


@pytest.mark.parametrize("stype", ["default", "csr", "row_sparse"])
def test_pickling_keeps_everything(stype):
    x = pickle.loads(pickle.dumps(mx.nd.array(A, mx.cpu(2), "float16").tostype(stype)))
    assert (x.stype, x.dtype, x.context) == (stype, np.float16, mx.cpu(2))
    assert_array_equal(x, A)


def test_contexts():
    with mx.cpu(1):
        with mx.Context("cpu", 2):
            assert mx.nd.ones(1).context == mx.nd.arange(1).context == mx.cpu(2)
        x, seen = mx.nd.array(A), []
        thread = threading.Thread(target=lambda: seen.append(mx.current_context()))
        thread.start()
        thread.join()
    assert seen == [mx.current_context()] == [mx.cpu()]
    assert (x + 1).context == mx.cpu(1) and x.copyto(mx.cpu(3)).context == mx.cpu(3)
    assert_array_equal(x.copyto(mx.nd.zeros((2, 3), dtype="float16")), A.astype("float16"))


def test_a_gpu_that_is_not_there_says_why():
    absent = mx.gpu(mx.context.num_gpus())
    with pytest.raises(mx.MXNetError, match=r"CuPy|driver|no gpu"):
        mx.nd.zeros(2, absent)


def test_random_numbers_repeat_with_their_seed():
    def draw():
        return np.concatenate([mx.random.uniform(shape=3), mx.random.normal(shape=3), mx.nd.random.gamma(2, shape=3)])

    mx.random.seed(5)
    first, second = draw(), draw()
    mx.random.seed(5)
    assert_array_equal(draw(), first)
    assert (first != second).all()


def test_random_numbers_follow_their_parameters():
    mx.random.seed(0)
    out = mx.nd.zeros((100, 100), dtype="float64")
    assert mx.random.normal(3, 2, out=out) is out
    assert_allclose([out.asnumpy().mean(), out.asnumpy().std()], [3, 2], atol=0.1)
    means = mx.nd.random.normal(mx.nd.array([0, 50]), mx.nd.array([1, 1]), shape=1000).mean(axis=1)
    assert_allclose(means, [0, 50], atol=0.2)
    assert mx.random.uniform().shape == (1,)


def test_the_default_context_holds_for_a_thread_until_the_block_around_ends():
    def set_for_good():
        before, mx.Context.default_ctx = mx.Context.default_ctx, mx.cpu(4)
        with mx.cpu(2):
            mx.test_utils.set_default_context(mx.cpu(5))
            inside = mx.cpu().default_ctx
        return before, inside, mx.nd.ones(1).context

    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(set_for_good).result() == (mx.cpu(0), mx.cpu(5), mx.cpu(4))
    assert mx.test_utils.default_context() == mx.cpu(0)
    with pytest.raises(TypeError, match="must be a context"):
        mx.Context.default_ctx = "gpu"


def test_only_a_matrix_becomes_csr():
    with pytest.raises(ValueError, match="two dimensions") as caught:
        mx.nd.ones((2, 2, 2)).tostype("csr")
    assert isinstance(caught.value, mx.MXNetError)
