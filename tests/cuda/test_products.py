"""Dense products in each precision, against float64."""

import copy
import math

import numpy as np
import pytest

import symrt as mx
from symrt.ops.core.kernel import USE_TUNED
from symrt.ops.cuda.recording import SWITCH
from tests.cuda.mock import counted

BITS = {"float32": 24, "tf32": 11, "bfloat16": 8}  # significant ones
every_precision = pytest.mark.parametrize("precision", BITS)
X, W = mx.sym.var("x"), mx.sym.var("w")


def nearest_bfloat16(values):
    fractions, exponents = np.frexp(np.float64(values))
    return np.ldexp(np.rint(fractions * 2**8), exponents - 8)


def assert_product(got, a, b, precision, start=0):
    """Within the worst case of rounding each operand, and of float32 sums."""
    a, b, got = np.float64(a), np.float64(b), got.asnumpy()
    assert got.dtype == np.float32
    rounding = 4 * 2.0 ** -BITS[precision] + a.shape[-1] * 2.0**-24
    assert (abs(got - (a @ b + start)) <= rounding * (abs(a) @ abs(b)) + 2.0**-22 * abs(start)).all()
    if precision == "bfloat16":
        np.testing.assert_allclose(got, nearest_bfloat16(a) @ nearest_bfloat16(b) + start, 1e-5, 1e-5)


@every_precision
@pytest.mark.parametrize(
    ("batch", "flips", "req"),
    [
        ((), (False, True), "write"),
        ((), (True, False), "add"),
        ((2,), (False, False), "add"),
        ((2,), (True, True), "write"),
    ],
)
def test_products_and_their_gradients(batch, flips, req, precision, ctx):
    def stored(array, flip):
        return array.swapaxes(-1, -2) if flip else array

    rng, shapes = np.random.default_rng(0), [(9, 13), (13, 12), (9, 12)]
    symbol = (mx.sym.batch_dot if batch else mx.sym.dot)(X, W, transpose_a=flips[0], transpose_b=flips[1])
    args = [mx.nd.zeros(stored(np.empty(batch + shape), flip).shape, ctx) for shape, flip in zip(shapes, flips)]
    grads = [array.copy() for array in args]
    executor = symbol.bind(ctx, args, grads, req, precision=precision)
    for _ in range(3):  # launched, captured and replayed
        x, w, head = (rng.normal(size=batch + shape).astype("float32") for shape in shapes)
        args[0][:], args[1][:], grads[0][:], grads[1][:] = stored(x, flips[0]), stored(w, flips[1]), 2, 2
        assert_product(executor.forward(True)[0], x, w, precision)
        executor.backward(mx.nd.array(head, ctx))
        of_x, of_w = (mx.nd.array(stored(grad.asnumpy(), flip)) for grad, flip in zip(grads, flips))
        assert_product(of_x, head, stored(w, True), precision, 2 * (req == "add"))
        assert_product(of_w, stored(x, True), head, precision, 2 * (req == "add"))


@pytest.mark.parametrize("is_tuned", [True, False])
def test_rounding_to_bfloat16_keeps_ties_even_and_special_values(is_tuned, ctx):
    values = np.float32([1 + 2**-8, 1 + 3 * 2**-8, -(1 + 2**-8 + 2**-20), 0, 3e38, 3.4e38, -math.inf, math.nan])
    values.view("u4")[-1] = 0x7FFFFFFF  # rounding its bits would carry into the sign
    misaligned = mx.nd.array(np.r_[0, np.diag(values).ravel()], ctx, "float32")[1:].reshape((8, 8))
    token = USE_TUNED.set(is_tuned)
    try:
        got = mx.sym.dot(X, W).bind(ctx, [misaligned, mx.nd.ones((8, 8), ctx)], precision="bfloat16").forward()[0]
    finally:
        USE_TUNED.reset(token)
    want = [1, 1 + 2**-6, -(1 + 2**-7), 0, nearest_bfloat16(3e38), math.inf, -math.inf, math.nan]
    np.testing.assert_array_equal(got.asnumpy()[:, 0], want)


@pytest.mark.emulated
@every_precision
def test_a_copy_and_a_reshaped_executor_round_alike(precision, ctx):
    """A real cuBLAS may choose to do a small TF32 product in float32."""
    third = 1 / 3
    executor = mx.sym.dot(X, W).simple_bind(ctx, "null", precision=precision, x=(8, 8), w=(8, 8))
    executor.copy_params_from({"x": mx.nd.full((8, 8), third), "w": mx.nd.array(np.eye(8))})
    for one in (executor, copy.deepcopy(executor), executor.reshape(x=(8, 8))):
        assert one.forward()[0].asnumpy()[0, 0] == round(third * 2 ** (BITS[precision] + 1)) / 2 ** (
            BITS[precision] + 1
        )


def layers(ctx, precision):
    rng = np.random.default_rng(0)
    hidden = mx.sym.tanh(mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=16, name="first"))
    hidden = mx.sym.tanh(mx.sym.FullyConnected(hidden, num_hidden=8, name="second"))
    loss = mx.sym.LinearRegressionOutput(mx.sym.FullyConnected(hidden, num_hidden=1, name="last"), name="softmax")
    shapes = dict(zip(loss.list_arguments()[1:-1], loss.infer_shape(data=(16, 12))[0][1:]))
    start = {name: mx.nd.array(rng.normal(0, 0.3, shape)) for name, shape in shapes.items()}
    rows = mx.io.NDArrayIter(*(rng.normal(size=size).astype("float32") for size in [(58, 12), 58]), batch_size=16)
    module = mx.mod.Module(loss, context=ctx)
    module.fit(rows, arg_params=start, optimizer_params={"learning_rate": 0.1}, num_epoch=1, precision=precision)
    module.fit(rows, num_epoch=1, force_rebind=True)
    rows.reset()
    return module, next(rows)


def parameters(module):
    return np.concatenate([array.asnumpy().ravel() for _, array in sorted(module.get_params()[0].items())])


@every_precision
def test_a_module_learns_nearly_what_float32_does(precision, ctx):
    (module, _), (plain, _) = layers(ctx, precision), layers(mx.cpu(), "float32")
    assert parameters(module).dtype == np.float32
    np.testing.assert_allclose(parameters(module), parameters(plain), 0, max(2.0 ** -BITS[precision], 1e-5))
    kernels = [row.kernel.split()[0] for row in module.explain().rows]
    assert kernels.count("rounded_product") == (0 if precision == "float32" else 5)  # the last layer is too thin
    assert kernels.count("to_bfloat16") == (6 if precision == "bfloat16" else 0)  # each operand once


@pytest.mark.emulated
@every_precision
def test_products_stay_inside_the_graph(precision, ctx):
    module, batch = layers(ctx, precision)
    calls = counted(lambda: (module.forward_backward(batch), module.update()))
    assert (calls["library"], calls["graph_launch"], calls["wait"]) == (0, 2, 0)


@pytest.mark.emulated
def test_a_product_that_cannot_be_captured_runs_between_graphs(ctx, monkeypatch):
    from tests.cuda.mock import driver, libraries, machine

    def refusing(*arguments, submit=libraries._submit):
        if capture := driver.stream_of(ctx._device.xp.cuda.get_current_stream().ptr).capture:
            capture.refuse(machine.Status.CAPTURE_UNSUPPORTED)
        submit(*arguments)

    monkeypatch.setattr(libraries, "_submit", refusing)
    module, batch = layers(ctx, "bfloat16")
    monkeypatch.setenv(SWITCH, "0")
    np.testing.assert_array_equal(parameters(module), parameters(layers(ctx, "bfloat16")[0]))
    assert counted(lambda: module.forward_backward(batch))["library"] == 8
