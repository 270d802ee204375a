"""Masks of integer ids, and their counts, in the spellings that NumPy takes."""

import io

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symrt as mx

sym = mx.sym
ARRAYS = {
    "ids": np.array([[3, 0, 0, 0], [1, 2**24 + 1, 2, 0], [5, 5, 5, 5]]),
    "x": np.arange(12, dtype="f").reshape(3, 4) / 7 - 0.5,
    "flags": np.array([[1, 0, 1, 0], [1, 1, 1, 0], [0, 0, 0, 1]], bool),
    "lengths": np.array([1, 3, 4]),
}
SPELLINGS = [
    "((ids > 0) * x).sum(1) / (ids > 0).sum(1)",
    "lengths[:, None] / (x + 2)",
    "(x * (ids > 0)).sum(1) / ((ids > 0).sum(1) + 0.25)",
    "(x * (ids > 0)).sum(1) / m.maximum((ids > 4).sum(1), 0.5)",
    "x / m.sqrt((ids > 0).sum(1, keepdims=True).clip(1, None))",
    "(ids > 0) / (ids > 0).sum(1, keepdims=True) + (ids > 0).mean()",
    "(ids > 0).sum(1) / ids.shape[1]",
    "x + (1 - (ids > 0)) * -1e4",
    "x + (1 - flags) * -1e4 + flags * 5",
    "(x * flags).sum(1) / flags.sum(1)",
    "(flags[:, 1:] * 0.5).cumsum(1) + flags.reshape(-1).sum()",
    "m.concat([x, (ids > 0).sum(1)[:, None]], axis=1)",
    "x * (ids > 0).astype(float)",
    "(x > 0) == (ids > 0)",
    "x * (m.arange(4)[None] < lengths[:, None])",
    "(x.argmax(1) == lengths).mean()",
    "ids > (x * 0 + 2**24)",
]


def evaluated(spelling, m, arrays):
    return eval(spelling, {"m": m, **arrays})


def symbol_and_arrays(spelling):
    symbol = evaluated(spelling, sym, {name: sym.var(name) for name in ARRAYS})
    return symbol, {name: ARRAYS[name] for name in symbol.list_arguments()}


def ours(arrays):
    return {name: mx.nd.array(array, dtype=array.dtype) for name, array in arrays.items()}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_mask_becomes_what_its_use_needs(spelling, ctx):
    symbol, arrays = symbol_and_arrays(spelling)
    with ctx:
        (bound,) = sym.load_json(symbol.tojson()).eval(**ours(arrays))
        for found in (bound, evaluated(spelling, mx.nd, ours(ARRAYS))):
            assert found.dtype == np.float32
            assert_allclose(found.asnumpy(), evaluated(spelling, np, ARRAYS), 1e-6, 1e-6)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_it_is_exported_so(spelling):
    runtime = pytest.importorskip("onnxruntime")
    symbol, arrays = symbol_and_arrays(spelling)
    graph, file = mx.onnx.GraphBuilder(), io.BytesIO()
    shapes = {name: ("batch", *array.shape[1:]) for name, array in arrays.items()}
    inputs = {name: graph.input(name, array.dtype, shapes[name]) for name, array in arrays.items()}
    wanted = np.atleast_1d(evaluated(spelling, np, ARRAYS))
    typed = symbol(**{name: sym.var(name, dtype=array.dtype) for name, array in arrays.items()})
    graph.output("out", graph.symbol(typed, {}, inputs, shapes)[0], np.float32, [None] * wanted.ndim)
    graph.save(file)
    assert_allclose(runtime.InferenceSession(file.getvalue()).run(None, arrays)[0], wanted, 1e-6, 1e-6)


def test_a_masked_mean_trains_float32_weights_on_integer_ids():
    ids = sym.var("ids", dtype="int64")
    mask = ids > 0
    rows = sym.Embedding(ids, input_dim=4, output_dim=1, name="item") + (1 - mask[..., None]) * 0.5
    mean = (rows * mask[..., None]).sum(1) / (mask.sum(1, keepdims=True) + 1e-9)
    executor = mean.simple_bind(mx.cpu(), {"item_weight": "write"}, ids=(3, 2))
    executor.forward(is_train=True, ids=np.array([[1, 2], [2, 0], [0, 0]]))
    executor.backward(np.ones((3, 1)))
    gradient = executor.grad_dict["item_weight"].asnumpy()
    assert gradient.dtype == np.float32 and gradient.ravel().tolist() == [0, 0.5, 1.5, 0]


@pytest.mark.parametrize(
    "spelling",
    [
        "ids / 2",
        "(ids * (ids > 0)).mean()",
        "ids + x",
        "ids + (x > 0)",
        "ids.astype('int32') * (ids > 0)",
        "x + ((ids.astype('uint8') > 0) - 1)",
    ],
)
def test_other_integers_are_not_rounded(spelling):
    symbol, arrays = symbol_and_arrays(spelling)
    with pytest.raises(mx.MXNetError, match="astype"):
        symbol.eval(**ours(arrays))
    with pytest.raises(mx.MXNetError, match="astype"):
        evaluated(spelling, mx.nd, ours(ARRAYS))


def test_a_masked_id_stays_exact():
    ids = mx.nd.array(ARRAYS["ids"], dtype="int64")
    assert (ids * mx.nd.array(ARRAYS["flags"], dtype="bool")).asnumpy()[1, 1] == 2**24 + 1


@pytest.mark.parametrize("index", ["mask[0]", "mask.reshape(-1)", "mask.T[:, 0]", "(mask * mask)[0]"])
def test_a_part_of_a_mask_is_not_taken_for_positions(index):
    x, mask = mx.nd.array([5, 6, 7]), mx.nd.array([[1, 0, 2]]) > 0
    with pytest.raises(mx.MXNetError, match=r"astype\('bool'\)"):
        x[eval(index)]
    assert x[mask.sum(axis=1)].asnumpy().tolist() == [7]
