"""Whole models: free sizes, sparse inputs and tables, MXNet's arguments, and what is refused."""

import inspect

import numpy as np
import pytest
import scipy.sparse as sp

import symrt as mx
from tests.onnx.running import run, session_of

S = mx.sym
rng = np.random.default_rng(0)


def normal(*shape):
    return rng.normal(size=shape).astype("float32")


def sparse_rows(rows, width=12):
    """With empty rows first, last and side by side."""
    dense = normal(rows, width) * (rng.random((rows, width)) < 0.4)
    dense[np.isin(np.arange(rows), [0, 3, 4, rows - 1]) & (rows > 1)] = 0
    return sp.csr_array(dense)


def exported(tmp_path, *args, **kwargs):
    path = tmp_path / "model.onnx"
    assert mx.onnx.export_model(*args, onnx_file_path=path, **kwargs) == path
    return session_of(path)


def test_the_signature_is_mxnets():
    names = "sym params in_shapes in_types onnx_file_path verbose dynamic dynamic_input_shapes run_shape_inference"
    assert list(inspect.signature(mx.onnx.export_model).parameters) == [*names.split(), "input_type", "input_shape"]


def test_a_factorization_machine_from_its_checkpoint(tmp_path):
    x, v = S.var("x", stype="csr"), S.var("v", stype="row_sparse")
    pairs = S.sum(S.square(S.dot(x, v)) - S.dot(S.square(x), S.square(v)), axis=1, keepdims=True)
    score = S.FullyConnected(x, num_hidden=1, name="linear") + pairs / 2 + S.sum(x * 2, axis=1, keepdims=True)
    net = S.LogisticRegressionOutput(score, S.var("y") > 0, sample_weight=S.var("weights"), name="click")
    factors, w, b = normal(12, 3), normal(1, 12), normal(1)
    params = {"v": mx.nd.array(factors).tostype("row_sparse"), "linear_weight": w, "linear_bias": b}
    mx.model.save_checkpoint(tmp_path / "fm", 1, net, {name: mx.nd.array(a) for name, a in params.items()}, {})
    session = exported(tmp_path, str(tmp_path / "fm-symbol.json"), str(tmp_path / "fm-0001.params"), [(1, 12)])
    assert [one.name for one in session.get_inputs()] == ["x_data", "x_indices", "x_indptr"]
    assert [(one.name, one.shape) for one in session.get_outputs()] == [("click", ["batch", 1])]
    for batch in (sparse_rows(9), sparse_rows(1), sparse_rows(2), sparse_rows(0), sparse_rows(3000)):
        d = batch.toarray().astype(float)
        want = np.einsum("bi,ij,bj->b", d, np.triu(factors @ factors.T, 1), d) + d @ w[0] + b + 2 * d.sum(axis=1)
        np.testing.assert_allclose(run(session, {"x": batch})[0].ravel(), 1 / (1 + np.exp(-want)), atol=1e-5)


def test_a_deep_model_takes_any_number_of_rows(tmp_path):
    hidden = S.Embedding(S.var("ids", dtype="int32"), input_dim=20, output_dim=4, sparse_grad=True)
    hidden = S.reshape(S.FullyConnected(S.reshape(hidden, (-1, 4)), num_hidden=5), (-1, 3, 5))
    hidden = S.Dropout(S.relu(S.BatchNorm(S.concat(S.flatten(hidden), S.var("numbers")), fix_gamma=False)))
    module = mx.mod.Module(S.SoftmaxOutput(S.FullyConnected(hidden, num_hidden=3), name="softmax"), ["ids", "numbers"])
    module.bind([("ids", (1, 3)), ("numbers", (1, 2))], for_training=False)
    module.init_params(mx.init.Normal(1))
    session = exported(tmp_path, module.symbol, module.get_params(), [(1, 3), (1, 2)])
    for rows in (1, 2, 7):
        inputs = {"ids": rng.integers(0, 20, (rows, 3), "int32"), "numbers": normal(rows, 2)}
        np.testing.assert_allclose(run(session, inputs)[0], module.predict(inputs).asnumpy(), atol=1e-5)
    for bad in (-1, 20):
        with pytest.raises(Exception, match="an id is out of range"):
            run(session, {"ids": np.full((1, 3), bad, "int32"), "numbers": normal(1, 2)})


def test_a_graph_convolution_takes_any_graph(tmp_path):
    graph, x, w = S.var("graph", stype="csr"), S.var("x", stype="csr"), normal(12, 2)
    net = S.dot(graph, S.dot(graph, S.dot(x, S.var("w"))), transpose_a=True)
    session = exported(tmp_path, S.Group([net, S.cast_storage(x, "default")]), {"w": w}, [(5, 5), (5, 12)])
    a, features = sparse_rows(8, 8), sparse_rows(8)
    got, dense = run(session, {"graph": a, "x": features})
    np.testing.assert_allclose(got, a.T @ (a @ (features @ w)), atol=1e-5)
    np.testing.assert_array_equal(dense, features.toarray())


def test_a_tall_table_exports_only_its_stored_rows(tmp_path):
    rows, ids = normal(3, 2), np.array([5, 2**40, 2**61 + 1])
    table = mx.nd.sparse.row_sparse_array((rows, ids), shape=(2**62, 2))
    net = S.take(S.square(S.var("table", stype="row_sparse")), S.var("ids"))
    session = exported(tmp_path, net, {"table": table}, [(1,)], [np.int64])
    (got,) = run(session, {"ids": np.array([2**61 + 1, 2**61, 5])})
    np.testing.assert_allclose(got, [rows[2] ** 2, [0, 0], rows[0] ** 2])


def test_dynamic_input_shapes_free_other_axes(tmp_path):
    net = S.reshape(S.var("x"), (0, 0, 2, -1))
    session = exported(tmp_path, net, {}, [(1, 3, 4)], dynamic=True, dynamic_input_shapes=[(None, None, 4)])
    x = normal(2, 5, 4)
    np.testing.assert_array_equal(run(session, {"x": x})[0], x.reshape(2, 5, 2, 2))


def test_a_symbol_written_for_one_batch_size_keeps_it(tmp_path):
    session = exported(tmp_path, S.reshape(S.var("x"), (4, 3, 2)), {}, input_shape=[(4, 6)])
    assert session.get_inputs()[0].shape == [4, 6]


def test_a_symbol_inside_a_graph_of_ones_own(tmp_path):
    graph, table = mx.onnx.GraphBuilder(), normal(3, 2)
    ids = graph.look_up(graph.input("word", str, ["batch"]), ["a", "é"], [1, 2], 0)
    net = S.take(S.var("table"), S.var("ids", dtype="int64"))
    (vectors,) = graph.symbol(net, {"table": table}, {"ids": ids}, {"ids": ("batch",)})
    graph.output("doubled", graph.op("Mul", vectors, np.float32(2)), "float32", ["batch", 2])
    graph.save(tmp_path / "own.onnx")
    (got,) = run(session_of(tmp_path / "own.onnx"), {"word": np.array(["é", "?", "a"], object)})
    np.testing.assert_array_equal(got, 2 * table[[2, 0, 1]])


@pytest.mark.parametrize(
    ("net", "params", "shapes", "message"),
    [
        (S.sort(S.gammaln(S.var("x"), name="g"), name="s"), {}, [(2, 2)], r"gammaln \(node 'g'\), sort \(node 's'\)"),
        (S.exp(S.var("x", stype="csr"), name="e"), {}, [(2, 2)], "exp 'e' .* would make a sparse array dense"),
        (S.abs(S.var("x", stype="csr")), {}, [(2, 2)], "with a sparse output"),
        (S.dot(S.var("x"), S.var("w")), {}, [(2, 2)], r"params lacks, \['x', 'w'\]"),
        (S.dot(S.var("x"), S.var("w")), {"w": normal(3, 1)}, [(2, 2)], "sizes to sum over differ"),
        (S.var("x") + 1, {}, None, "in_shapes needs an item"),
        (S.var("x") + 1, {"w": "text"}, [(2,)], "params must be a dict of arrays"),
        (S.abs(S.var("x"), name="x"), {}, [(2,)], "would be called 'x'"),
    ],
)
def test_what_cannot_be_exported_is_named_and_nothing_is_written(tmp_path, net, params, shapes, message):
    with pytest.raises(mx.MXNetError, match=message):
        mx.onnx.export_model(net, params, shapes, onnx_file_path=tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())
