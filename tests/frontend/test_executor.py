"""Executors: binding, feeding, gradients, reshaping, monitoring and errors."""

import copy
import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import symrt as mx

sym, CPU = mx.sym, mx.cpu()
RNG = np.random.RandomState(0)
X, W, HEAD, START = (RNG.uniform(-1, 1, shape).astype(np.float32) for shape in [(4, 6), (6, 2), (4, 2), (6, 2)])
PRODUCT = sym.dot(sym.var("x"), sym.var("w"), name="product")


def close(got, want):
    assert_allclose(got.asnumpy(), want, atol=1e-5)


def bound(**options):
    return PRODUCT.bind(CPU, {"x": mx.nd.array(X), "w": mx.nd.array(W)}, {"w": mx.nd.array(START)}, **options)


@pytest.mark.parametrize("req", ["write", "add", "null"])
@pytest.mark.parametrize("stype", ["default", "row_sparse", "csr"])
def test_gradient_requests_into_any_storage(req, stype):
    gradient = mx.nd.array(START).tostype(stype)
    executor = PRODUCT.bind(CPU, [mx.nd.array(X), mx.nd.array(W)], [None, gradient], ["write", req])
    close(executor.forward(is_train=True)[0], X @ W)
    executor.backward({"product_output": HEAD})
    close(gradient, {"write": X.T @ HEAD, "add": START + X.T @ HEAD, "null": START}[req])
    assert executor.grad_arrays[0] is None and executor.grad_dict["w"] is gradient and gradient.stype == stype


@pytest.mark.parametrize("req", ["write", "add"])
@pytest.mark.parametrize("stypes", [("default", "default"), ("csr", "default"), ("csr", "row_sparse")])
@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_a_gradient_array_may_have_another_dtype_than_its_argument(req, stypes, dtype):
    gradient = mx.nd.array(START, dtype=dtype).tostype(stypes[1])
    executor = PRODUCT.bind(CPU, [mx.nd.array(X).tostype(stypes[0]), W], {"w": gradient}, req)
    executor.forward(is_train=True)
    executor.backward(HEAD)
    assert gradient.dtype is dtype
    assert_allclose(gradient.asnumpy(), X.T @ HEAD + START * (req == "add"), atol=4e-3 if dtype is np.float16 else 1e-6)


def test_integer_ids_may_have_a_float_gradient_array():
    gradients = [mx.nd.array(START), mx.nd.ones(4)]
    executor = sym.take(sym.var("w"), sym.var("ids")).bind(CPU, [W, mx.nd.arange(4, dtype="int32")], gradients)
    executor.forward(is_train=True)
    executor.backward(HEAD)
    close(gradients[0], np.vstack([HEAD, np.zeros((2, 2))]))
    close(gradients[1], np.zeros(4))


@pytest.mark.parametrize(("net", "slope"), [(PRODUCT, 1), (PRODUCT.exp(), np.exp(X @ W))])
def test_backward_needs_no_forward_before_it(net, slope):
    executor = net.bind(CPU, [X, W], {"w": mx.nd.array(START)})
    executor.outputs[0][:] = HEAD
    executor.backward(executor.outputs)
    close(executor.grad_dict["w"], X.T @ (HEAD * slope))


@pytest.mark.parametrize("contexts", [[CPU], [CPU, mx.cpu(1)]])
def test_a_module_needs_a_batch_before_backward_and_refuses_surplus_gradients(contexts):
    module = mx.mod.Module(sym.var("data") * 2, label_names=None, context=contexts)
    module.bind([("data", HEAD.shape)], inputs_need_grad=True)
    module.init_params()
    with pytest.raises(mx.MXNetError, match="forward"):
        module.backward([mx.nd.array(HEAD)])
    module.forward(mx.io.DataBatch([mx.nd.ones(HEAD.shape)]))
    with pytest.raises(mx.MXNetError, match="2 out_grads"):
        module.backward([mx.nd.array(HEAD), mx.nd.ones(7)])
    module.backward([mx.nd.array(HEAD)])
    close(module.get_input_grads()[0], 2 * HEAD)


def test_backward_refuses_to_follow_a_forward_that_failed():
    net = sym.Embedding(sym.var("ids"), sym.var("w"), input_dim=6, output_dim=2, sparse_grad=True)
    executor = net.simple_bind(CPU, {"w": "write"}, ids=(4,))
    with pytest.raises(mx.MXNetError):
        executor.forward(is_train=True, ids=np.array([0, 1, 2, 6]))
    with pytest.raises(mx.MXNetError, match="completed forward"):
        executor.backward(HEAD)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda executor: pickle.loads(pickle.dumps(executor))])
def test_a_copy_of_an_executor_computes_on_its_own_arrays(duplicate):
    gradient = mx.nd.array(START).tostype("row_sparse")
    first = PRODUCT.bind(CPU, [sp.csr_matrix(X), W], {"w": gradient}, "add")
    first.forward()
    twin = duplicate(first)
    close(twin.outputs[0], X @ W)
    assert (twin.arg_dict["x"].stype, twin.grad_dict["w"].stype, twin.grad_dict["x"]) == ("csr", "row_sparse", None)
    twin.arg_dict["w"][:] = 2 * W
    close(twin.forward(is_train=True, x=sp.csr_matrix(3 * X))[0], 6 * X @ W)
    twin.backward(HEAD)
    close(twin.grad_dict["w"], START + 3 * X.T @ HEAD)
    for array, values in zip([*first.outputs, *first.arg_arrays, gradient], [X @ W, X, W, START]):
        close(array, values)


def test_a_copy_keeps_auxiliary_states_and_what_two_executors_share():
    net = sym.BatchNorm(PRODUCT, name="bn")
    first = net.simple_bind(CPU, x=X.shape, w=W.shape)
    first.aux_dict["bn_moving_mean"][:] = 3
    first.aux_dict["bn_moving_var"][:] = 4
    large, small = copy.deepcopy([first, first.reshape(x=(2, 6))])
    large.arg_dict["w"][:] = W
    close(small.forward(x=X[:2])[0], (X[:2] @ W - 3) / np.sqrt(4.001))


def test_forward_returns_the_same_arrays_and_sees_writes_to_arguments():
    executor = bound()
    first = executor.forward()[0]
    executor.arg_dict["w"][:] = 2 * W
    assert executor.forward()[0] is first is executor.output_dict["product_output"]
    close(first, 2 * X @ W)


def test_the_number_of_nonzeros_may_change_on_every_call():
    executor = PRODUCT.simple_bind(CPU, {"w": "write"}, stype_dict={"x": "csr"}, x=X.shape, w=W.shape, fallback="error")
    executor.copy_params_from({"w": W})
    for density in (0.1, 0.9, 0.0, 0.3):
        batch = sp.random(4, 6, density, "csr", random_state=1)
        close(executor.forward(is_train=True, x=batch)[0], batch @ W)
        executor.backward(mx.nd.array(HEAD))
        close(executor.grad_dict["w"], batch.T @ HEAD)
        assert_array_equal(executor.grad_dict["w"].indices, np.unique(batch.indices))


def test_accumulated_rows_are_merged_and_assigning_zero_forgets_them():
    net = sym.Embedding(sym.var("ids"), sym.var("w"), input_dim=2**40, output_dim=2, sparse_grad=True)
    executor = net.simple_bind(CPU, {"w": "add"}, {"ids": "int64"}, {"w": "row_sparse"}, ids=(2,))
    gradient = executor.grad_dict["w"]
    for _ in range(2):
        gradient[:] = 0
        for ids, head in (([2**39 + 1, 6], HEAD[:2]), ([6, 0], HEAD[2:])):
            executor.forward(is_train=True, ids=np.array(ids))
            executor.backward(head)
        assert_array_equal(gradient.indices, [0, 6, 2**39 + 1])
        close(gradient.data, [HEAD[3], HEAD[1] + HEAD[2], HEAD[0]])


def test_bind_follows_the_arrays_and_not_the_declarations():
    declared = sym.var("x", shape=(9,), dtype="int8", stype="row_sparse").square()
    out = declared.eval(x=mx.nd.array(X).tostype("csr"))[0]
    assert (out.stype, out.shape, out.dtype) == ("csr", X.shape, np.float32)


def test_simple_bind_infers_the_other_shapes_and_dtypes():
    net = sym.BatchNorm(sym.FullyConnected(sym.var("x"), num_hidden=3, name="fc"), name="bn")
    executor = net.simple_bind(mx.cpu(1), type_dict={"x": "float64"}, x=(2, 5))
    weight = executor.arg_dict["fc_weight"]
    assert (weight.shape, weight.dtype, weight.context) == ((3, 5), np.float64, mx.cpu(1))
    assert list(executor.aux_dict) == net.list_auxiliary_states() and executor.outputs[0].shape == (2, 3)


def test_simple_bind_shares_the_named_arguments():
    first = PRODUCT.simple_bind(CPU, x=(4, 6), w=(6, 2))
    second = PRODUCT.simple_bind(CPU, x=(1, 6), w=(6, 2), shared_exec=first, shared_arg_names=["w"])
    assert second.arg_dict["w"] is first.arg_dict["w"] and second.grad_dict["w"] is first.grad_dict["w"]
    with pytest.raises(mx.MXNetError, match="'x' cannot be shared"):
        PRODUCT.simple_bind(CPU, x=(1, 6), w=(6, 2), shared_exec=first, shared_arg_names=["x"])


@pytest.mark.parametrize(
    ("attempt", "words"),
    [
        (lambda: PRODUCT.bind(CPU, {"x": X}), "no array for 'w'"),
        (lambda: PRODUCT.bind(CPU, [X]), "2 are needed: x, w"),
        (lambda: PRODUCT.bind(CPU, [X, "w"]), "'w' must be bound to an array"),
        (lambda: PRODUCT.bind(CPU, [X, X]), "product"),
        (lambda: PRODUCT.bind(CPU, [mx.nd.array(X), mx.nd.array(W, dtype="float64")]), "product"),
        (lambda: PRODUCT.bind(CPU, [X, mx.nd.array(W, mx.cpu(1))]), r"'w' is on cpu\(1\).*cpu\(0\)"),
        (lambda: PRODUCT.bind(CPU, [X, W], {"w": mx.nd.array(X)}), "gradient array of 'w'"),
        (lambda: PRODUCT.bind([X, W], None), "ctx must be a context"),
        (lambda: bound(grad_req="plus"), "'plus'"),
        (lambda: bound(fallback="never"), "'never'"),
        (lambda: PRODUCT.simple_bind(CPU, w=(6, 2), X=(4, 6)), "names 'X', which is no variable"),
        (lambda: PRODUCT.simple_bind(CPU, x=(2**40, 2**20), w=(2**20, 1)), "'x': cannot allocate"),
        (lambda: (sym.var("x") + sym.var("x")).simple_bind(CPU, x=(1,)), "2 different variables are named 'x'"),
        (lambda: sym.BatchNorm(sym.var("x"), name="bn").bind(CPU, [X, X[0], X[0]]), "bn_moving_mean"),
    ],
)
def test_a_bad_binding_names_the_cause(attempt, words):
    with pytest.raises(mx.MXNetError, match=words):
        attempt()


MALFORMED = mx.nd.sparse.row_sparse_array((W[:1], [6]), shape=W.shape)


@pytest.mark.parametrize(
    ("attempt", "error", "words"),
    [
        (lambda e: e.forward(x=X * 0, v=W), TypeError, "no argument 'v'"),
        (lambda e: e.forward(x=X * 0, w=W.T), ValueError, r"w: .*\(6, 2\).*\(2, 6\)"),
        (lambda e: e.forward(x=X * 0, w=[1]), ValueError, "w: an array is needed"),
        (lambda e: e.forward(x=X * 0, w=MALFORMED), RuntimeError, "w: malformed"),
        (lambda e: e.copy_params_from({"x": X * 0, "v": W}), ValueError, "no argument 'v'"),
        (lambda e: (e.forward(True), e.backward()), RuntimeError, "product"),
        (lambda e: (e.forward(True), e.backward(HEAD.T)), RuntimeError, r"product.*\(2, 4\).*\(4, 2\)"),
    ],
)
def test_an_error_changes_nothing_and_leaves_the_executor_usable(attempt, error, words):
    executor = bound(grad_req="add")
    with pytest.raises(error, match=words) as caught:
        attempt(executor)
    assert isinstance(caught.value, mx.MXNetError)
    close(executor.forward(is_train=True)[0], X @ W)
    executor.backward(HEAD)
    close(executor.grad_dict["w"], START + X.T @ HEAD)


def test_arguments_may_be_swapped():
    executor = (sym.var("a") - sym.var("b")).bind(CPU, [np.array([5]), np.array([1])])
    assert executor.forward(a=executor.arg_dict["b"], b=executor.arg_dict["a"])[0].asscalar() == -4


def test_a_loss_needs_no_head_gradient():
    net = sym.Group([sym.MakeLoss(PRODUCT.square()), sym.BlockGrad(PRODUCT)])
    executor = net.bind(CPU, [X, W], {"w": mx.nd.array(START)})
    executor.forward(is_train=True)
    executor.backward()
    close(executor.grad_dict["w"], 2 * X.T @ X @ W)


def test_reshape_shares_parameters_and_leaves_the_first_executor_working():
    first = bound()
    smaller, larger = first.reshape(x=(2, 6)), first.reshape(allow_up_sizing=True, x=(8, 6))
    assert smaller.arg_dict["w"] is larger.arg_dict["w"] is first.arg_dict["w"]
    close(smaller.forward()[0], X[:2] @ W)
    close(larger.forward(is_train=True, x=np.vstack([X, X]))[0], np.vstack([X, X]) @ W)
    larger.backward(np.vstack([HEAD, HEAD]))
    close(first.grad_dict["w"], 2 * X.T @ HEAD)
    close(first.forward()[0], X @ W)


def test_reshaped_executors_share_the_outputs_that_fit():
    first = bound()
    first.outputs[0][:] = -1
    smaller, larger = first.reshape(x=(3, 6)), first.reshape(allow_up_sizing=True, x=(8, 6))
    larger.forward()
    close(first.outputs[0], np.full((4, 2), -1))
    smaller.forward()
    close(first.outputs[0], np.vstack([X[:3] @ W, [[-1, -1]]]))
    smallest = smaller.reshape(x=(1, 6))
    first.forward(x=2 * X)
    close(smaller.outputs[0], 2 * X[:3] @ W)
    close(smallest.outputs[0], 2 * X[:1] @ W)


def test_backward_refuses_an_output_that_a_reshaped_executor_has_overwritten():
    first = sym.var("x").exp(name="e").simple_bind(CPU, x=HEAD.shape)
    smaller = first.reshape(x=(2, 2))
    first.forward(is_train=True)
    smaller.forward(is_train=True)
    with pytest.raises(mx.MXNetError, match="'e_output' has been written to"):
        first.backward(HEAD)


def test_reshape_asks_before_it_stops_sharing():
    executor = sym.SoftmaxOutput(sym.var("x"), name="out").simple_bind(CPU, x=(4, 3))
    with pytest.raises(mx.MXNetError, match="allow_up_sizing"):
        executor.reshape(x=(5, 3), out_label=(5,))
    with pytest.raises(mx.MXNetError, match=r"out_label.*partial_shaping"):
        executor.reshape(x=(2, 3))
    assert executor.reshape(partial_shaping=True, x=(2, 3)).arg_dict["out_label"].shape == (2,)


@pytest.mark.parametrize("monitor_all", [False, True])
def test_a_monitor_sees_the_values_that_were_used(monitor_all):
    dropped = sym.Dropout(PRODUCT, name="drop")
    executor = sym.negative(dropped, name="last").bind(CPU, [X, W], {"w": mx.nd.array(START)})
    output, seen = executor.outputs[0], {}
    executor.set_monitor_callback(lambda name, array: seen.update({name: array.asnumpy()}), monitor_all)
    assert executor.forward(is_train=True) == [output]
    inputs = {"x", "w", "product_lhs", "product_rhs", "drop_data", "last_data"} if monitor_all else set()
    assert seen.keys() == {"product_output", "drop_output", "last_output"} | inputs
    assert_allclose(seen["product_output"], X @ W, atol=1e-5)
    close(output, -seen["drop_output"])
    executor.backward(HEAD)
    close(executor.grad_dict["w"], X.T @ (-2 * HEAD * (seen["drop_output"] != 0)))


def test_fallback_is_explained_forbidden_or_warned_about():
    net = sym.softmax(sym.var("x", stype="csr"), name="needs_dense")
    explanation = net.simple_bind(CPU, "null", x=(4, 6), fallback="allow").explain()
    assert len(explanation.densifications) == 1 and "needs_dense" in str(explanation)
    with pytest.raises(mx.MXNetError, match="needs_dense"):
        net.simple_bind(CPU, "null", x=(4, 6), fallback="error")
    with pytest.warns(mx.FallbackWarning, match="needs_dense") as caught:
        net.simple_bind(CPU, "null", x=(100, 100_000)).reshape(x=(50, 100_000))
    assert [warning.filename for warning in caught] == [__file__]


def test_a_timed_explanation_changes_no_gradient():
    executor = bound(grad_req="add")
    executor.forward(is_train=True)
    assert str(executor.explain(timed=True)) != str(executor.explain())
    close(executor.grad_dict["w"], START)
