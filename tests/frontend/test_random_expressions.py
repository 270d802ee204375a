"""Random expressions give NumPy's values and gradients. SYMRT_SEEDS sets how many there are."""

import io
import os

import numpy as np
import pytest

import symrt as mx
from tests.frontend.numpy_expressions import NUMPY, ROWS, draw, inputs, run

SEEDS = range(int(os.environ.get("SYMRT_SEEDS", 60)))
STEP = 1e-6


def symbol_of(steps, seed):
    """Odd seeds declare the variables' shapes, and even ones leave even their ranks to binding."""
    variables = {}
    for name, value in inputs(seed).items():
        shape = tuple(0 if size == ROWS else size for size in value.shape) if seed % 2 else None
        variables[name] = mx.sym.Variable(name, shape=shape, dtype=value.dtype)
    return run(steps, mx.sym, variables)


def on(ctx, values):
    return {name: mx.nd.array(value, ctx, value.dtype) for name, value in values.items()}


def assert_same(found, wanted, steps):
    assert found.shape == wanted.shape, steps
    np.testing.assert_allclose(found, wanted, rtol=1e-9, atol=1e-9, err_msg=str(steps))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_saved_symbol_and_its_gradients(seed, ctx):
    steps, values, rng = draw(seed), inputs(seed), np.random.default_rng(seed)
    symbol, wanted = mx.sym.load_json(symbol_of(steps, seed).tojson()), run(steps, NUMPY, values)
    floats = {name: values[name] for name in symbol.list_arguments() if name != "ids"}
    executor = symbol.bind(ctx, on(ctx, values), on(ctx, floats))
    assert_same(executor.forward(is_train=True)[0].asnumpy(), wanted, steps)
    head = rng.normal(size=wanted.shape)
    executor.backward(mx.nd.array(head, ctx, "float64"))
    for name, value in floats.items():
        direction = rng.normal(size=value.shape)
        above, below = (run(steps, NUMPY, values | {name: value + step * direction}) for step in (STEP, -STEP))
        slope = np.sum((above - below) * head) / (2 * STEP)
        assert np.sum(executor.grad_dict[name].asnumpy() * direction) == pytest.approx(slope, 1e-5, 1e-5), steps


@pytest.mark.parametrize("seed", SEEDS)
def test_arrays(seed, ctx):
    steps, values = draw(seed), inputs(seed)
    with ctx:
        assert_same(run(steps, mx.nd, on(ctx, values)).asnumpy(), run(steps, NUMPY, values), steps)


@pytest.mark.parametrize("seed", SEEDS[::3])
def test_a_module_takes_batches_of_any_size(seed, ctx):
    steps, values = draw(seed), inputs(seed)
    symbol = symbol_of(steps, 1)
    data = [name for name in symbol.list_arguments() if len(values[name]) == ROWS]
    module = mx.mod.Module(symbol, data, None, context=ctx)
    module.bind([mx.io.DataDesc(name, values[name].shape, values[name].dtype) for name in data], for_training=False)
    parameters = {name: values[name] for name in symbol.list_arguments() if name not in data}
    module.set_params(on(ctx, parameters), {})
    for rows in (ROWS, 5):
        batch = inputs(seed, rows) | parameters
        module.forward(mx.io.DataBatch([batch[name] for name in data]))
        assert_same(module.get_outputs()[0].asnumpy(), run(steps, NUMPY, batch), steps)


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_export(seed):
    running = pytest.importorskip("tests.onnx.running")
    steps, values, file = draw(seed), inputs(seed), io.BytesIO()
    symbol = symbol_of(steps, seed)
    data = {name: values[name] for name in symbol.list_arguments() if len(values[name]) == ROWS}
    parameters = {name: values[name] for name in symbol.list_arguments() if name not in data}
    shapes, dtypes = ({name: getattr(value, fact) for name, value in data.items()} for fact in ("shape", "dtype"))
    mx.onnx.export_model(symbol, parameters, shapes, dtypes, file)
    session = running.session_of(file)
    for rows in (ROWS, 5):
        batch = inputs(seed, rows) | parameters
        (found,) = running.run(session, {one.name: batch[one.name] for one in session.get_inputs()})
        assert_same(found, run(steps, NUMPY, batch), steps)
