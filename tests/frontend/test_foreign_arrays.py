"""NumPy, SciPy and DLPack arrays, wherever an NDArray is expected."""

import gc

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import symrt as mx

COUNTS = np.array([[0, 2, 0], [1, 0, 3]])
W = np.array([[0.5], [0.25], [-1.5]])


@pytest.mark.parametrize("kind", [np.asarray, sp.csr_matrix, sp.coo_array, mx.nd.array])
@pytest.mark.parametrize("weights", [W, W.astype(">f4"), np.asfortranarray(W), mx.nd.array(W)], ids=range(4))
def test_operators_and_bind_take_any_array(kind, weights):
    product = mx.sym.dot(mx.sym.var("x"), mx.sym.var("w"))
    for got in (mx.nd.dot(kind(COUNTS), weights), product.eval(x=kind(COUNTS), w=weights)[0]):
        assert_array_equal(got.asnumpy(), (COUNTS @ W).astype(np.float32), strict=True)


def test_the_other_inputs_decide_the_dtype():
    assert (mx.nd.array(W, dtype="float64") + W / 3).asnumpy()[0, 0] == 0.5 + 0.5 / 3
    assert_allclose(mx.nd.exp(np.arange(3)), np.exp([0, 1, 2]), rtol=1e-6)


def test_fractions_are_not_dropped_to_fit_integers():
    with pytest.raises(mx.MXNetError, match="int32"):
        mx.nd.array(W, dtype="int32") + W


def test_ids_never_pass_through_float32():
    ids, size = np.array([2**24 + 1]), 2**24 + 2
    table = mx.nd.sparse.row_sparse_array(([[5], [7]], [2**24, 2**24 + 1]), shape=(size, 1))
    options = {"input_dim": size, "output_dim": 1, "sparse_grad": True}
    assert mx.nd.Embedding(ids, table, **options).asscalar() == 7
    assert mx.sym.Embedding(mx.sym.var("ids"), mx.sym.var("w"), **options).eval(ids=ids, w=table)[0].asscalar() == 7


def test_a_numpy_argument_is_copied_and_takes_the_declared_storage():
    given = COUNTS.astype(np.float32)
    executor = (mx.sym.var("x", stype="csr") * 2).bind(mx.cpu(), [given])
    assert executor.forward(x=given + 1)[0].stype == "csr"
    assert_array_equal(given, COUNTS)


def test_results_reach_numpy_arrays():
    x, gradient, out = mx.nd.array(W), np.ones((3, 1), np.float32), np.zeros((3, 1), np.float32)
    executor = mx.sym.var("x").square().bind(mx.cpu(), [x], [gradient], "add")
    executor.forward(is_train=True)
    executor.backward(np.full((3, 1), 3))
    assert_array_equal(gradient, 1 + 6 * W)
    assert mx.nd.abs(x, out=out) is out
    assert_array_equal(out, abs(W))


@pytest.mark.parametrize(
    "out", [np.zeros((3, 2), "f")[:, :1], sp.csr_matrix((3, 1)), np.broadcast_to(np.float32(0), (3, 1))]
)
def test_an_array_that_results_cannot_reach_is_refused(out):
    with pytest.raises(mx.MXNetError, match="out must be"):
        mx.nd.abs(mx.nd.array(W), out=out)


def test_a_state_that_would_be_updated_in_a_copy_is_refused():
    with pytest.raises(TypeError, match="mom"):
        mx.nd.sgd_mom_update(mx.nd.ones(2), mx.nd.ones(2), np.zeros(2, "f"), lr=0.1)


def test_numpy_reads_our_arrays():
    x = mx.nd.array(COUNTS)
    assert_array_equal(np.asarray(x.tostype("csr"), np.int8), COUNTS.astype(np.int8), strict=True)
    assert np.linalg.norm(x) == pytest.approx(14**0.5)
    assert_array_equal([np.sum(x), np.mean(x), np.max(x)], [[6], [1], [3]])
    np.asarray(x, copy=False)[0, 0] = 4
    assert x[0, 0].asscalar() == 4


def test_from_numpy_shares_memory():
    source = np.arange(4, dtype=np.int32)
    shared, copied = mx.nd.from_numpy(source), mx.nd.from_numpy(source[::2], zero_copy=False)
    shared += 1
    assert_array_equal(source, [1, 2, 3, 4])
    assert_array_equal(copied.asnumpy(), np.array([0, 2], np.int32), strict=True)
    with pytest.raises(ValueError, match="contiguous"):
        mx.nd.from_numpy(source[::2])


@pytest.mark.parametrize("export", [lambda x: x, mx.nd.to_dlpack_for_write], ids=["object", "capsule"])
def test_dlpack_shares_memory_and_keeps_it_alive(export):
    x = mx.nd.arange(1000)
    twin = mx.nd.from_dlpack(export(x))
    twin += 1
    x[0] = -1
    assert np.shares_memory(np.from_dlpack(x), np.asarray(twin, copy=False))
    del x
    gc.collect()
    assert_array_equal(twin, [-1, *range(2, 1001)])


def test_dlpack_writes_to_a_numpy_array_unless_it_is_read_only():
    source = np.ones(3)
    mx.nd.from_dlpack(source)[0] = 2
    source.flags.writeable = False
    copied = mx.nd.from_dlpack(source)
    copied[1] = 3
    assert (source.tolist(), copied.asnumpy().tolist()) == ([2, 1, 1], [2, 3, 1])


def test_dlpack_copies_strided_memory():
    assert_array_equal(mx.nd.from_dlpack(COUNTS.T) * 2, COUNTS.T * 2)


def test_dlpack_refuses_what_it_cannot_read():
    capsule = mx.nd.ones(2).to_dlpack_for_read()
    mx.nd.from_dlpack(capsule)
    for source in (capsule, [1, 2], np.ones(2, complex)):
        with pytest.raises(mx.MXNetError):
            mx.nd.from_dlpack(source)


def test_a_cpu_array_has_no_cuda_interface():
    assert not hasattr(mx.nd.ones(2), "__cuda_array_interface__")
