"""A program that uses a result as the dense array that MXNet gives keeps working, though the result is sparse."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symrt as mx

X = np.array([[0, 2, 0], [0, 0, 0], [1, 0, 3], [4, 5, 0]], "float32")
STYPES = ["csr", "row_sparse"]


def write(key, value):
    def use(y):
        y[key] = value
        return y

    return use


def scale_rows(y):
    for row in y:
        row *= 3
    return y


def through_a_view(y):
    y.reshape(-1)[4] = 7
    return y


READS = {
    "row": lambda y: y[2],
    "element": lambda y: y[2, 0],
    "column": lambda y: y[:, 1],
    "rows, then one": lambda y: y[1:][1],
    "columns, then a row": lambda y: y[:, [2, 0]][-2],
    "points": lambda y: y[[0, 2], [1, 2]],
    "mask": lambda y: y[X > 2],
    "reshape": lambda y: y.reshape(2, -1),
    "after arithmetic": lambda y: (abs(y * y) * 2 - y)[2],
    "after a copy": lambda y: y.copy().astype("float64")[2],
    "iteration": lambda y: list(y)[3],
    "dlpack": np.from_dlpack,
    "shared": lambda y: np.asarray(y, copy=False),
    "assignment": write(np.s_[1:3, 0], 9),
    "broadcast assignment": write(np.s_[:], np.arange(3)),
}


@pytest.mark.parametrize("stype", STYPES)
@pytest.mark.parametrize("use", [*READS.values(), scale_rows, through_a_view], ids=[*READS, "rows", "view"])
def test_a_result_does_what_a_dense_array_does(use, stype):
    result = mx.nd.array(X).tostype(stype) ** 2
    assert result.stype == stype and isinstance(result, mx.nd.sparse.BaseSparseNDArray)
    assert_array_equal(np.asarray(use(result)), np.atleast_1d(use(X**2)))


@pytest.mark.parametrize("stype", STYPES)
@pytest.mark.parametrize("name", READS)
def test_so_does_an_output_which_the_executor_still_writes(name, stype):
    executor = (mx.sym.var("x", stype=stype) ** 2 * 2).simple_bind(mx.cpu(), "null", x=X.shape)
    for x in (X, X + 1):
        (out,) = executor.forward(x=x)
        assert_array_equal(np.asarray(READS[name](out)), np.atleast_1d(READS[name](x**2 * 2)))
        assert out.stype == stype


def test_a_write_to_a_bound_result_reaches_the_executor():
    y = mx.nd.array(X).tostype("csr").T
    executor = (mx.sym.var("y") + 1).bind(mx.cpu(), [y])
    y[0, 1] = 8
    assert executor.forward()[0][0].asnumpy().tolist() == [1, 9, 2, 5]


def test_a_gradient_that_mxnet_makes_dense_can_be_indexed():
    x = mx.sym.var("x", stype="csr")
    executor = mx.sym.dot(x**2, mx.sym.var("w")).simple_bind(mx.cpu(), {"w": "write"}, x=X.shape, w=(3, 4))
    executor.forward(is_train=True, x=X)
    executor.backward(np.eye(4))
    assert_array_equal(executor.grad_dict["w"][1].asnumpy(), X[:, 1] ** 2)


def test_what_is_sparse_in_mxnet_too_keeps_its_own_indexing():
    x = mx.nd.array(X).tostype("csr")
    (output,) = mx.sym.cast_storage(mx.sym.var("x") ** 2, "csr").eval(x=x)
    assert [y[2].shape for y in (x.square(), x * x, (x**2).tostype("csr"), x * x**2, output)] == [(1, 3)] * 5


def test_a_store_and_a_module_take_such_results():
    store, x = mx.kv.create(), mx.nd.array(X).tostype("csr")
    store.init(0, mx.nd.ones(X.shape))
    store.pull(0, out := x**2)
    assert_array_equal(out.asnumpy(), np.ones(X.shape))
    module = mx.mod.Module(mx.sym.var("data", stype="csr") ** 2, label_names=None)
    module.bind([("data", (3, 3))], for_training=False)
    module.init_params()
    assert_allclose(module.predict(mx.io.NDArrayIter(x, batch_size=3))[3].asnumpy(), X[3] ** 2)


def test_turning_a_large_result_dense_warns():
    result = mx.nd.zeros((100, 20_000), stype="csr") ** 2
    assert result[:5, 7:].stype == "csr"
    with pytest.warns(mx.FallbackWarning, match=r"reshape needs a dense array.*8,000,000 bytes") as caught:
        result.reshape(-1)
    assert (caught[0].filename, result.stype) == (__file__, "default")
