"""Ctrl-C may arrive at any Python call of a step, and training must be able to go on."""

import itertools
import sys

import numpy as np
import pytest
import scipy.sparse

import symrt as mx
from symrt import sym

HEIGHT, WIDTH = 3000, 4
WEIGHT = np.random.default_rng(0).normal(size=(HEIGHT, WIDTH)).astype("float32")


def batch(rows, density):
    x = scipy.sparse.random(rows, HEIGHT, density, "csr", "float32", rows)
    return x, mx.io.DataBatch([mx.nd.sparse.csr_matrix(x)], [mx.nd.ones((rows, WIDTH))])


def step(module, one):
    module.forward_backward(one)
    module.update()


def is_interrupted(action, nth):
    count = itertools.count()

    def ctrl_c(frame, event, _):
        if event in ("call", "c_return") and next(count) == nth:
            raise KeyboardInterrupt

    try:
        sys.setprofile(ctrl_c)
        action()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    return False


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # an interrupt in a finalizer
def test_training_goes_on_after_an_interrupt_while_buffers_grow():
    small, large = batch(300, 0.005), batch(1500, 0.01)
    score = sym.dot(sym.var("x", stype="csr"), sym.var("w", shape=WEIGHT.shape))
    for nth in itertools.count(0, 7):
        module = mx.mod.Module(sym.LinearRegressionOutput(score, sym.var("y")), ["x"], ["y"])
        module.bind([("x", (300, HEIGHT))], [("y", (300, WIDTH))])
        module.set_params({"w": WEIGHT}, {})
        module.init_optimizer(optimizer_params={"learning_rate": 0.1, "rescale_grad": 1})
        step(module, small[1])
        if not is_interrupted(lambda module=module: step(module, large[1]), nth):
            break
        for x, one in (small, large) if nth % 2 else (large, small):
            module.set_params({"w": WEIGHT}, {})
            step(module, one)
            expected = WEIGHT - 0.1 * (x.T @ (x @ WEIGHT - 1)) / WIDTH
            np.testing.assert_allclose(module.get_params()[0]["w"].asnumpy(), expected, atol=1e-5, err_msg=str(nth))
    assert nth > 70
