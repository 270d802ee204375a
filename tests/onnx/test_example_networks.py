"""The network of each example, exported at one size and run at another."""

import importlib
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

import symrt as mx
from tests.onnx.running import run, session_of

rng = np.random.default_rng(0)


def csr(rows, columns):
    return sp.random_array((rows, columns), density=0.3, format="csr", dtype=np.float32, random_state=rng)


def ids(rows, fields):
    return rng.integers(0, 11, (rows, fields)).astype("float32")


EXAMPLES = {
    "logistic_regression": (lambda e: e.classifier(11), lambda n: {"data": csr(n, 11)}),
    "factorization_machine": (lambda e: e.machine(11, 8), lambda n: {"data": csr(n, 11)}),
    "matrix_factorization": (lambda e: e.factorization(11, 8), lambda n: {"ids": ids(n, 2)}),
    "wide_deep": (lambda e: e.wide_and_deep(11), lambda n: {"ids": ids(n, 2)}),
    "gcn": (lambda e: e.network(11, 3), lambda n: {"graph": csr(n, n), "x": csr(n, 11)}),
    "graphsage": (
        lambda e: e.network(11, 3, 2),
        lambda n: {"x": csr(n + 3, 11), "block0": csr(n + 1, n + 3), "block1": csr(n, n + 1)},
    ),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", EXAMPLES)
def test_an_examples_network(name, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).resolve().parents[2] / "examples")
    build, batch_of = EXAMPLES[name]
    net, shapes = build(importlib.import_module(name)), {key: array.shape for key, array in batch_of(4).items()}
    sizes = dict(zip(net.list_arguments(), net.infer_shape(**shapes)[0]))
    params = {key: rng.normal(0, 0.3, sizes[key]).astype("float32") for key in sizes if key not in (*shapes, "label")}
    mx.onnx.export_model(net, params, shapes, onnx_file_path=tmp_path / "model.onnx")
    batch = batch_of(20)
    (want,) = net.eval(**params, **batch, **({"label": np.zeros(20)} if "label" in sizes else {}))
    np.testing.assert_allclose(run(session_of(tmp_path / "model.onnx"), batch)[0], want.asnumpy(), atol=1e-5)
