"""Operators written in Python."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symrt as mx

A, B, HEAD = np.random.RandomState(0).uniform(1, 2, (3, 2, 3)).astype(np.float32)


class Scaled(mx.operator.CustomOp):
    """scale * a * b, and a + b. It counts its backward calls in an auxiliary state."""

    def __init__(self, scale):
        self.scale = scale

    def forward(self, is_train, req, in_data, out_data, aux):
        self.kept = [array.asnumpy() for array in in_data]
        self.assign(out_data[0], req[0], self.scale * in_data[0] * in_data[1])
        self.assign(out_data[1], req[1], sum(self.kept))

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        aux[0] += 1
        for i in range(2):
            self.assign(in_grad[i], req[i], self.scale * out_grad[0] * self.kept[1 - i] + out_grad[1])


@mx.operator.register("scaled")
class ScaledProp(mx.operator.CustomOpProp):
    def __init__(self, scale):
        super().__init__(need_top_grad=True)
        assert isinstance(scale, str)
        self.scale = float(scale)

    def list_arguments(self):
        return ["a", "b"]

    def list_outputs(self):
        return ["product", "total"]

    def list_auxiliary_states(self):
        return ["calls"]

    def infer_shape(self, in_shape):
        shape = (in_shape[0][0], in_shape[0][1])
        return [shape, shape], [shape, shape], [(1,)]

    def create_operator(self, ctx, in_shapes, in_dtypes):
        return Scaled(self.scale)


class Loss(mx.operator.CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        if in_data[0].min() < 0:
            raise KeyError("negative")
        self.assign(out_data[0], req[0], in_data[0] + is_train)

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        self.assign(in_grad[0], req[0], out_data[0])


@mx.operator.register("loss")
class LossProp(mx.operator.CustomOpProp):
    def __init__(self):
        super().__init__(need_top_grad=False)

    def create_operator(self, ctx, in_shapes, in_dtypes):
        return Loss()


def test_names_and_inference():
    net = mx.sym.Custom(a=mx.sym.var("x"), op_type="scaled", scale=2, name="c")
    net = mx.sym.load_json(net.tojson())
    assert (net.list_arguments(), net.list_auxiliary_states()) == (["x", "c_b"], ["c_calls"])
    assert net.list_outputs() == ["c_product", "c_total"]
    assert net.infer_shape(x=(2, 3)) == ([(2, 3)] * 2, [(2, 3)] * 2, [(1,)])
    assert net.infer_shape() == (None, None, None)
    assert net.infer_type("float64", "float64") == ([np.float64] * 2, [np.float64] * 2, [np.float64])


def test_eagerly():
    product, total = mx.nd.Custom(mx.nd.array(A), B, mx.nd.zeros(1), op_type="scaled", scale=2)
    assert_allclose([product, total], [2 * A * B, A + B], rtol=1e-6)


@pytest.mark.parametrize("req", ["write", "add"])
def test_backward_runs_once_on_the_instance_that_ran_forward(req):
    net = mx.sym.Custom(mx.sym.var("a"), mx.sym.var("b"), op_type="scaled", scale=2)[0]
    pairs = [(A, B), (B, 3 * A)]
    executors = [net.bind(mx.cpu(), pair, [mx.nd.ones(A.shape) for _ in pair], req, [mx.nd.zeros(1)]) for pair in pairs]
    for executor in executors:
        executor.forward(is_train=True)
    for executor, (a, b) in zip(executors, pairs):
        executor.backward(HEAD)
        assert_allclose(executor.grad_arrays, np.array([2 * HEAD * b, 2 * HEAD * a]) + (req == "add"), rtol=1e-6)
        assert executor.aux_arrays[0].asscalar() == 1


def test_a_loss_needs_no_head_gradient_and_knows_the_mode():
    executor = mx.sym.Custom(mx.sym.var("x", stype="csr") * 2, op_type="loss").simple_bind(mx.cpu(), x=A.shape)
    assert_array_equal(executor.forward(x=A)[0], 2 * A)
    executor.forward(is_train=True)
    executor.backward()
    assert_allclose(executor.grad_dict["x"], 2 * (2 * A + 1))


def test_an_exception_names_the_operator_and_leaves_the_executor_usable():
    executor = mx.sym.Custom(mx.sym.var("x"), op_type="loss").bind(mx.cpu(), [-A])
    with pytest.raises(mx.MXNetError, match="'loss' failed in forward: KeyError") as caught:
        executor.forward()
    assert "negative" in str(caught.value)
    assert_array_equal(executor.forward(x=A)[0], A)


@pytest.mark.parametrize(
    ("options", "words"),
    [({"op_type": "absent"}, "'absent' is registered"), ({"op_type": "scaled"}, "constructor"), ({}, "op_type")],
)
def test_a_bad_call(options, words):
    with pytest.raises(mx.MXNetError, match=words):
        mx.sym.Custom(mx.sym.var("x"), **options)


def test_a_fault_in_infer_shape_is_reported():
    net = mx.sym.Custom(mx.sym.var("x"), mx.sym.var("y"), op_type="scaled", scale=1)
    with pytest.raises(mx.MXNetError, match="infer_shape: IndexError"):
        net.infer_shape(x=(2,), y=(2,))


def test_registering_a_name_again_replaces_the_operator():
    def register(value):
        class Constant(mx.operator.CustomOp):
            def forward(self, is_train, req, in_data, out_data, aux):
                out_data[0][:] = value

        methods = {"create_operator": lambda *_: Constant()}
        mx.operator.register("constant")(type("Prop", (mx.operator.CustomOpProp,), methods))

    for value in (1, 2):
        register(value)
        assert mx.nd.Custom(mx.nd.zeros(1), op_type="constant").asscalar() == value
