"""The CPU accepts every precision, and stays in float32. tests/cuda has the GPU's."""

import numpy as np
import pytest

import symrt as mx

LAYER = mx.sym.LinearRegressionOutput(
    mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=8, name="fc"), name="softmax"
)
ROWS = np.random.default_rng(0).normal(size=(2, 16, 8)).astype("float32")


def fitted(precision):
    module = mx.mod.Module(LAYER)
    module.fit(mx.io.NDArrayIter(*ROWS, 8), initializer=mx.init.Constant(1 / 3), num_epoch=1, precision=precision)
    return module


@pytest.mark.parametrize("precision", ["tf32", "bfloat16"])
def test_the_cpu_learns_the_same_bits(precision):
    got, want = (fitted(one).get_params()[0]["fc_weight"].asnumpy() for one in (precision, None))
    np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("precision", ["float16", "TF32", np.float32, ""])
def test_another_precision_is_refused_and_nothing_is_lost(precision):
    with pytest.raises(ValueError, match="precision must be 'float32', 'tf32' or 'bfloat16'"):
        LAYER.simple_bind(mx.cpu(), data=(8, 8), precision=precision)
    module = fitted(None)
    before = module.predict(ROWS[0]).asnumpy()
    with pytest.raises(ValueError, match="precision must be"):
        module.fit(mx.io.NDArrayIter(*ROWS, 8), num_epoch=1, precision=precision)
    np.testing.assert_array_equal(module.predict(ROWS[0]).asnumpy(), before)
