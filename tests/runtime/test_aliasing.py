"""Arrays that overlap, or that change at an awkward moment."""

import numpy as np
import pytest
import scipy.sparse
from scipy.special import softmax

import symrt as mx
from symrt import sym

X = sym.var("x", stype="csr")


def matrix(density, seed):
    return scipy.sparse.random(20, 500, density, "csr", np.float32, np.random.default_rng(seed))


def test_a_batch_that_is_replaced_before_backward_is_refused(ctx):
    executor = sym.dot(X, sym.square(sym.var("w"))).simple_bind(ctx, {"w": "write"}, x=(20, 500), w=(500, 3))
    executor.forward(is_train=True, x=matrix(0.02, 1))
    executor.arg_dict["x"][:] = matrix(0.9, 2)
    with pytest.raises(mx.MXNetError, match="'x' has been written to"):
        executor.backward(np.ones((20, 3)))


def test_equal_states_of_two_updates_stay_apart():
    w, grad = sym.var("w"), sym.var("grad")
    net = sym.Group([sym.sgd_mom_update(w, grad * k, w * 0.5, lr=0.1, momentum=0.9) for k in (1, 2)])
    values = {"w": np.array([1.0, 2.0]), "grad": np.array([3.0, -1.0])}
    for k, found in zip((1, 2), net.bind(mx.cpu(), values).forward()):
        expected = values["w"] + 0.9 * 0.5 * values["w"] - 0.1 * k * values["grad"]
        np.testing.assert_allclose(found.asnumpy(), expected, rtol=1e-6)


def test_an_update_may_write_over_its_gradient(ctx):
    w, grad = mx.nd.array([1, 2], ctx), mx.nd.array([10, 30], ctx)
    mx.nd.sgd_update(w, grad, lr=0.5, out=grad)
    assert (w.asnumpy().tolist(), grad.asnumpy().tolist()) == ([1, 2], [-4, -13])


def test_views_of_views_follow_a_new_head_gradient():
    net = sym.var("a") * 2
    for shape in [(3, 2), (6,), (1, 6), (2, 3)] * 500:
        net = sym.reshape(net, shape=shape)
    executor = net.simple_bind(mx.cpu(), a=(6,))
    for head in np.random.default_rng(0).random((2, 2, 3), np.float32):
        executor.forward(is_train=True)
        executor.backward(mx.nd.array(head))
        np.testing.assert_array_equal(executor.grad_dict["a"].asnumpy(), 2 * head.ravel())


def test_a_state_is_overwritten_only_after_its_earlier_readers():
    """The reader waits for several stages, while the update's inputs are ready at once."""
    rng = np.random.default_rng(0)
    args = {name: rng.normal(size=(400, 400)).astype("float32") for name in ("x", "weight", "grad", "state")}
    x, weight, grad, state = map(mx.sym.var, args)
    late = mx.sym.softmax(mx.sym.softmax(x).transpose()).transpose() + state
    net = mx.sym.Group([late, mx.sym.sgd_mom_update(weight, grad, state, lr=1, momentum=0.5)])
    executor = net.bind(mx.cpu(), {name: mx.nd.array(value) for name, value in args.items()})
    expected = softmax(softmax(args["x"], axis=1), axis=0) + args["state"]
    np.testing.assert_allclose(executor.forward()[0].asnumpy(), expected, atol=1e-6)
    np.testing.assert_allclose(executor.arg_dict["state"].asnumpy(), 0.5 * args["state"] - args["grad"], atol=1e-6)
