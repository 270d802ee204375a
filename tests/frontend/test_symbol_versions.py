"""A symbol file of version 1 computes what it did, and one of version 2 what the symbol does."""

import copy
import io
import json
from pathlib import Path

import numpy as np
import pytest

import symrt as mx
from symrt import nd, sym
from symrt.frontend.symbol_migration import _changes
from symrt.ops.core.record import OPERATORS
from tests.operators.calling import symbol_of
from tests.operators.record import load_records

FIXTURE = Path(__file__).parent / "fixtures" / "version-1-symbol.json"
# What the release that wrote the file computed.
EXPECTED = {
    "scaled": [0, 1, 5],  # ids * 1.5
    "below": [0, 0, 0],  # ids < 0.5
    "halved": [0, 0, 2],
    "mean": [2],
    "root": [0, 1, 2],
    "clipped": [0, 1, 2],
    "last": [3, 4],
    "masked": [[1, 0], [3, 0], [0, 0]],
    "reversed": [[3, 2], [1, 4], [5, 6]],
    "scattered": [0, -1],
    "taken": [[3, 4], [3, 4]],
    "summed": [0, 1.5],
    "entropy": [4.285863],
}


def computed(net):
    given = {"x": nd.array([[1, 2], [3, 4], [5, 6]]), "at": nd.array([1.2, 1.7]), "n": nd.array([2.5, -1])}
    given["ids"] = nd.array([0, 1, 5], dtype="int32")
    return [output.asnumpy() for output in net.eval(**{name: given[name] for name in net.list_arguments()})]


def in_version(net, version):
    document = json.loads(net.tojson())
    document["attrs"].pop("symrt_version", None)
    document["attrs"] |= {"symrt_version": ["int", version]} if version > 1 else {}
    return sym.load_json(json.dumps(document))


@pytest.mark.parametrize("name", EXPECTED)
def test_version_1_computes_what_it_did(name):
    net = sym.load(FIXTURE)[f"{name}_output"]
    np.testing.assert_allclose(computed(net)[0], EXPECTED[name], 1e-6)
    if name == "root":
        np.testing.assert_allclose(computed(in_version(net, 2))[0], np.sqrt([0, 1, 5]), 1e-6)
    elif name != "below":
        with pytest.raises(mx.MXNetError):
            computed(in_version(net, 2))


def test_saving_it_again_changes_nothing():
    assert sym.load(FIXTURE).tojson() == FIXTURE.read_text()


def test_old_and_new_nodes_keep_their_meanings_in_one_file():
    old = sym.load(FIXTURE)["below_output"]
    both = sym.Group([old, old.get_children() < 0.5])
    for net in both, sym.load_json(both.tojson()), copy.deepcopy(both):
        assert [output.tolist() for output in computed(net)] == [[0, 0, 0], [1, 0, 0]]


def test_a_later_version_is_refused():
    with pytest.raises(mx.MXNetError, match="later symrt"):
        in_version(sym.var("x") * 2, 3)


def test_an_export_of_version_1_computes_the_same():
    runtime = pytest.importorskip("onnxruntime")
    net = sym.Group([sym.load(FIXTURE)[f"{name}_output"] for name in ("scaled", "below", "halved")])
    mx.onnx.export_model(net, {}, [(3,)], "int32", file := io.BytesIO())
    found = runtime.InferenceSession(file.getvalue()).run(None, {"ids": np.array([0, 1, 5], "int32")})
    assert [output.tolist() for output in found] == [EXPECTED[name] for name in ("scaled", "below", "halved")]


@pytest.mark.parametrize(
    ("loss", "ignored"),
    [
        (lambda x, **settings: sym.SoftmaxOutput(x, sym.zeros(2), **settings), {"ignore_label": 0}),
        (lambda x, **settings: sym.SoftmaxOutput(x, sym.ones((2, 4)) / 4, **settings), {"normalization": "batch"}),
        (lambda x, **settings: sym.MakeLoss(x, **settings), {"valid_thresh": 0.5}),
        (lambda x, **settings: sym.MakeLoss(x.sum(axis=1), **settings), {"normalization": "batch"}),
    ],
)
def test_a_setting_that_a_saved_loss_ignored_stays_ignored(loss, ignored):
    def gradient(net):
        executor = net.simple_bind(mx.cpu(), x=(2, 4))
        executor.forward(True, x=np.arange(8.0).reshape(2, 4))
        executor.backward()
        return executor.grad_dict["x"].asnumpy().tolist()

    net = loss(sym.var("x"), **ignored)
    assert gradient(in_version(net, 1)) == gradient(loss(sym.var("x")))
    with pytest.raises(mx.MXNetError, match=next(iter(ignored))):
        gradient(sym.load_json(net.tojson()))


@pytest.mark.parametrize("name", [name for name in load_records() if _changes(OPERATORS[name])])
def test_the_versions_agree_where_neither_raises(name):
    def outputs_and_gradients(net, sample):
        arrays = {f"x{at}": nd.array(array, dtype=array.dtype) for at, array in enumerate(sample.arrays("float32"))}
        gradients = {f"x{at}": nd.zeros_like(arrays[f"x{at}"]) for at in sample.variable_positions()}
        executor = net.bind(mx.cpu(), arrays, gradients)
        (output,) = executor.forward(True)
        executor.backward(nd.ones_like(output))
        return [array.asnumpy() for array in (output, *gradients.values())]

    sample = load_records()[name].samples[-1]
    net = symbol_of(name, len(sample.inputs), sample.attrs)
    np.testing.assert_equal(outputs_and_gradients(in_version(net, 1), sample), outputs_and_gradients(net, sample))
