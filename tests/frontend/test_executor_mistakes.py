"""What an executor or a symbol is asked to do is done, or refused."""

import copy
import operator
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import symrt as mx

nd, sym = mx.nd, mx.sym


def squared(ctx=None):
    weight = sym.var("weight", shape=(2,))
    return (weight * weight).simple_bind(ctx or mx.cpu())


@pytest.mark.parametrize(
    "call",
    [
        lambda net, ctx: net.simple_bind(ctx, grad_req={"wieght": "write"}),
        lambda net, ctx: net.simple_bind(ctx, type_dict={"wieght": "float64"}),
        lambda net, ctx: net.simple_bind(ctx, stype_dict={"wieght": "row_sparse"}),
        lambda net, ctx: net.simple_bind(ctx, wieght=(3,)),
        lambda net, ctx: net.simple_bind(ctx, shared_arg_names=["wieght"], shared_exec=squared()),
        lambda net, ctx: net.bind(ctx, [nd.ones(2)], {"wieght": nd.ones(2)}),
        lambda net, ctx: net.bind(ctx, [nd.ones(2)], [nd.ones(2)], {"wieght": "add"}),
        lambda net, ctx: net.infer_shape(wieght=(2,)),
        lambda net, ctx: net.infer_type(wieght="float32"),
        lambda net, ctx: squared().reshape(wieght=(1,)),
        lambda net, ctx: squared().copy_params_from({"wieght": nd.ones(2)}),
        lambda net, ctx: sym.MakeLoss(net).simple_bind(ctx).backward({"wieght": nd.ones(2)}),
        lambda net, ctx: mx.io.PrefetchingIter(mx.io.NDArrayIter({"weight": [1]}), [{"wieght": "w"}]),
    ],
)
def test_a_misspelt_name_is_refused(call):
    with pytest.raises(mx.MXNetError, match="wieght"):
        call(sym.var("weight", shape=(2,)) * 2, mx.cpu())


def test_args_may_hold_the_parameters_of_a_larger_graph():
    assert (sym.var("a") * 2).eval(a=nd.ones(1), b=nd.ones(1))[0].asscalar() == 2


@pytest.mark.parametrize(
    "replace",
    [
        lambda executor, array: operator.setitem(executor.arg_dict, "weight", array),
        lambda executor, array: operator.setitem(executor.grad_dict, "weight", array),
        lambda executor, array: operator.setitem(executor.aux_dict, "weight", array),
        lambda executor, array: operator.setitem(executor.arg_arrays, 0, array),
        lambda executor, array: operator.ior(executor.arg_dict, {"weight": array}),
        lambda executor, array: executor.arg_dict.update(weight=array),
    ],
)
def test_a_bound_array_cannot_be_replaced(replace):
    with pytest.raises(mx.MXNetError, match=r"\[:\]"):
        replace(squared(), nd.ones(2))


def test_a_bound_array_is_changed_in_place():
    executor = squared()
    executor.arg_dict["weight"] += 1
    executor.arg_arrays[0] *= 3
    assert executor.forward()[0].asnumpy().tolist() == [9, 9]
    for own in (copy.copy(executor.arg_dict), executor.arg_dict.copy(), executor.arg_dict | {}):
        own["weight"] = None


WRITES = {
    "whole": lambda w: operator.setitem(w, slice(None), 10),
    "from an array": lambda w: operator.setitem(w, slice(None), np.ones(2)),
    "through a view": lambda w: operator.setitem(w.reshape(2, 1)[1], 0, 10),
    "in place": lambda w: operator.iadd(w, 1),
    "copyto": lambda w: nd.ones(2).copyto(w),
    "an update": lambda w: nd.sgd_update(w, w.ones_like(), lr=1, out=w),
    "another executor": lambda w: (sym.var("x") * 1).bind(w.context, [w]).forward(x=np.ones(2)),
}


@pytest.mark.parametrize("write", WRITES)
def test_backward_refuses_an_argument_that_changed(write, ctx):
    executor = squared(ctx)
    executor.forward(True, weight=np.array([3, 4]))
    WRITES[write](executor.arg_dict["weight"])
    with pytest.raises(mx.MXNetError, match="'weight' has been written to"):
        executor.backward(np.ones(2))
    executor.forward(True)
    executor.backward(np.ones(2))
    assert (executor.grad_dict["weight"].asnumpy() == 2 * executor.arg_dict["weight"].asnumpy()).all()


def test_backward_refuses_an_argument_that_is_another_executors_output():
    first, gradient = squared(), nd.zeros(2)
    second = sym.square(sym.var("x")).bind(mx.cpu(), first.outputs, [gradient])
    second.forward(True)
    first.forward()
    with pytest.raises(mx.MXNetError, match="'x' has been written to"):
        second.backward(np.ones(2))


def test_the_rest_of_an_arguments_memory_may_change():
    batches, gradient = nd.array([[1, 2], [3, 4]]), nd.zeros(2)
    executor = sym.square(sym.var("x")).bind(mx.cpu(), [batches[0]], [gradient])
    executor.forward(True)
    batches[1] = 0
    executor.backward(np.ones(2))
    assert gradient.asnumpy().tolist() == [2, 4]


def test_an_output_may_change_unless_backward_reads_it():
    def gradient_after_a_write(net):
        executor = net.simple_bind(mx.cpu(), x=(1,))
        (error,) = executor.forward(True)
        error -= 5
        executor.backward(error)
        return executor.grad_dict["x"].asscalar()

    assert gradient_after_a_write(sym.var("x") * 2) == -10
    with pytest.raises(mx.MXNetError, match="'e_output' has been written to"):
        gradient_after_a_write(sym.exp(sym.var("x"), name="e"))


def test_a_thread_never_gets_the_results_of_another():
    executor = squared()
    (mine,) = executor.forward(True, weight=np.full(2, 2))
    with ThreadPoolExecutor(1) as other:
        (theirs,) = other.submit(executor.forward, weight=np.full(2, 3)).result()
        for use in (mine.asnumpy, executor.outputs[0].asnumpy, lambda: executor.backward(np.ones(2))):
            with pytest.raises(mx.MXNetError, match="another thread"):
                use()
        executor.forward(weight=np.full(2, 4))
        assert (theirs.asnumpy()[0], mine.asnumpy()[0]) == (9, 16)


def test_threads_may_share_an_executor_for_predictions():
    executor = squared()
    executor.forward()
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda n: executor.forward(weight=np.full(2, n))[0], range(200)))
    assert [array.asnumpy()[0] for array in found] == [n * n for n in range(200)]


@pytest.mark.parametrize("shapes", [((4, 4, 4), (4, 4, 4)), ((2, 3), (5, 3, 4)), ((5, 2, 3), (3, 4)), ((3,), (3,))])
def test_matmul_is_numpys_for_symbols_and_arrays(shapes):
    a, b = (np.random.default_rng(len(shape)).normal(size=shape) for shape in shapes)
    for found in (nd.array(a) @ nd.array(b), (sym.var("a") @ sym.var("b")).eval(a=a, b=b)[0]):
        np.testing.assert_allclose(found.asnumpy(), np.atleast_1d(a @ b), atol=1e-5)


def test_matmul_reads_only_the_rows_that_a_csr_batch_uses():
    net = sym.var("x", stype="csr") @ sym.var("w", shape=(1000, 2))
    executor = net.simple_bind(mx.cpu(), {"w": "write"}, x=(2, 1000), fallback="strict")
    assert executor.grad_dict["w"].stype == "row_sparse"


@pytest.mark.parametrize("index", [1, -2])
def test_an_index_does_not_give_the_whole_tensor(index):
    x = sym.var("x", shape=(4, 3))
    for tensor in (x, x + 1, sym.split(x, 2, axis=0)[0]):
        with pytest.raises(mx.MXNetError, match=rf"\[{index}, \.\.\.\]"):
            tensor[index]


@pytest.mark.parametrize(
    "write",
    [
        lambda weight: mx.init.One()("a_weight", weight),
        lambda weight: mx.optimizer.get_updater(mx.optimizer.SGD())(0, mx.nd.ones(1), weight),
    ],
)
def test_backward_refuses_an_argument_that_an_initializer_or_an_optimizer_has_changed(write):
    executor = mx.sym.square(mx.sym.var("a")).simple_bind(mx.cpu(), a=(1,))
    executor.forward(is_train=True)
    write(executor.arg_dict["a"])
    with pytest.raises(mx.MXNetError, match="written to"):
        executor.backward(np.ones(1))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x.simple_bind(mx.cpu(), x=(1,)).backward([np.ones(1), np.ones(1)]),
        lambda x: x.simple_bind(mx.cpu(), x=(1,), shared_arg_names=["x"]),
        lambda x: x.simple_bind(mx.cpu(), x=(1,), shared_buffer={"x": mx.nd.ones(1)}),
        lambda x: mx.sym.relu(x, out=x),
        lambda x: mx.sym.LeakyReLU(x)[1],
        lambda x: mx.sym.load_json(x.tojson())[1],
        lambda x: pickle.loads(pickle.dumps(x))[1],
        lambda x: mx.nd.sparse.zeros("csr", (1, 1), dtyp="int64"),
    ],
)
def test_a_request_that_would_be_ignored_is_refused(call):
    with pytest.raises(mx.MXNetError, match=r"out_grads|shared_exec|`out`|one tensor|dtyp"):
        call(mx.sym.var("x") * 2)


def test_a_list_of_one_output_can_be_sliced():
    for one in (mx.sym.Group([mx.sym.var("x")]), mx.sym.split(mx.sym.var("x"), 1, name="x")):
        assert one[:1].name == pickle.loads(pickle.dumps(one))[:1].name == "x"


def test_an_integer_picks_the_only_output():
    net = mx.sym.relu(mx.sym.var("x"), name="net")
    assert net[0].name == net[-1].name == mx.sym.load_json(net.tojson())[0].name == "net"


@pytest.mark.parametrize("when", ["before binding", "before forward", "after forward"])
def test_backward_refuses_an_argument_that_numpy_has_changed(when):
    view = np.array([np.nan, 2, 3], "f")
    array = nd.from_numpy(view) if when == "before binding" else nd.array(view)
    executor = sym.square(sym.var("a")).bind(mx.cpu(), [array[1:]], [nd.zeros(2)])
    if when == "before forward":
        view = np.asarray(array, copy=False)
    executor.forward(is_train=True)
    if when == "after forward":
        view = np.asarray(array, copy=False)
    view[0] = 1  # which is no part of the argument
    executor.backward(np.ones(2))
    view[1:] = 3, 2
    with pytest.raises(mx.MXNetError, match="'a' has been written to"):
        executor.backward(np.ones(2))
    executor.forward(is_train=True)
    executor.backward(np.ones(2))
    assert executor.grad_dict["a"].asnumpy().tolist() == [6, 4]


def test_shared_memory_that_holds_nan_has_not_changed(ctx):
    array = nd.from_dlpack(nd.array([np.nan, 2], ctx))
    executor = sym.square(sym.var("a")).bind(ctx, [array], [nd.zeros(2, ctx)])
    executor.forward(is_train=True)
    executor.backward(np.ones(2))
    assert executor.grad_dict["a"].asnumpy()[1] == 4


@pytest.mark.parametrize("writer", ["numpy", "symrt"])
def test_backward_watches_an_output_whose_length_follows_a_graph(writer):
    scores = sym.exp(sym.sparse.values(sym.var("graph", stype="csr")) * sym.var("w", shape=(1,)))
    graph = nd.array(np.tri(9, k=-4)).tostype("csr")
    executor = scores.bind(mx.cpu(), {"graph": graph, "w": nd.zeros(1)}, {"w": nd.zeros(1)})
    for diagonal in -4, -6, 8, 0:
        graph = nd.array(np.tri(9, k=diagonal)).tostype("csr")
        (output,) = executor.forward(is_train=True, graph=graph)
        target = np.asarray(output, copy=False) if writer == "numpy" else output
        executor.backward(np.ones(len(output)))
        assert executor.grad_dict["w"].asscalar() == np.tri(9, k=diagonal).sum()
        target[:] = 7
        with pytest.raises(mx.MXNetError, match="has been written to"):
            executor.backward(np.ones(len(output)))
