import json
import shutil
import sys

import pytest

import symrt as mx

needs_dot = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz's dot is not installed")
SHAPE = {"x": (8, 100)}


def model():
    x, table = mx.sym.var("x", stype="csr"), mx.sym.var("table", shape=(100, 4), stype="row_sparse")
    both = mx.sym.dot(x, table, name="sparse") + mx.sym.dot(
        mx.sym.exp(x, name="wasteful"), mx.sym.var("w", shape=(100, 4))
    )
    hidden = mx.sym.FullyConnected(mx.sym.broadcast_add(both, mx.sym.sum(table)), num_hidden=3, name="fc")
    return mx.sym.SoftmaxOutput(hidden, name="softmax")


def drawn(picture):
    """The lines of text that Graphviz draws in each node, and the edges by the names of their ends."""
    graph = json.loads(picture.pipe("json"))
    texts = [[op["text"] for op in node["_ldraw_"] if op["op"] == "T"] for node in graph["objects"]]
    return texts, {(texts[edge["tail"]][-1], texts[edge["head"]][-1]): edge for edge in graph.get("edges", [])}


def test_summary(capsys):
    mx.viz.print_summary(model(), SHAPE)
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "x (input) 8 x 100 csr 0" in lines
    assert "sparse (dot) 8 x 4 400 x, table" in lines
    assert any(line.startswith("fc (FullyConnected) 8 x 3 15 ") for line in lines)
    assert f"Total params: {400 + 400 + 4 * 3 + 3}" in lines
    assert "Dense fallback: wasteful makes 8 x 100 csr x dense" in lines
    assert not any(line.startswith("Dense fallback: sparse") for line in lines)


def test_summary_without_shapes_and_in_few_columns(capsys):
    mx.viz.print_summary(mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=3, name="f" * 50), line_length=60)
    text = capsys.readouterr().out
    assert "Total params: ?" in text
    assert max(map(len, text.splitlines())) == 60


@needs_dot
def test_edges_show_shape_storage_and_fallbacks():
    _, edges = drawn(mx.viz.plot_network(model(), shape=SHAPE, dtype={"x": "float64"}, hide_weights=False))
    csr, table, dense, fallback = map(
        edges.get, [("x", "sparse"), ("table", "sparse"), ("fc", "softmax"), ("x", "wasteful")]
    )
    assert len({csr["color"], table["color"], dense["color"]}) == 3
    assert all(part in csr["label"] for part in ("8 x 100", "float64", "csr"))
    assert (csr["style"], fallback["style"]) == ("solid", "dashed")
    assert "made dense" in fallback["label"] and "made dense" not in csr["label"]


@needs_dot
def test_weights_are_hidden_unless_they_are_made_dense():
    net = mx.sym.exp(mx.sym.var("big_weight", stype="row_sparse")) + mx.sym.FullyConnected(
        mx.sym.var("x"), num_hidden=2
    )
    assert [text for text in drawn(mx.viz.plot_network(net))[0] if len(text) == 1] == [["big_weight"], ["x"]]


@needs_dot
@pytest.mark.parametrize("name", ["<b>x</b>", 'a" -> "b', "back\\", "\\N\\n", '\\"', "a:b", "&lt;", "{a|b}", "北京"])
def test_names_stay_text(name):
    texts, edges = drawn(mx.viz.plot_network(mx.sym.relu(mx.sym.var(name), name=name), title=name))
    assert (texts, list(edges)) == ([[name], ["relu", name]], [(name, name)])


def test_bad_input(monkeypatch):
    with pytest.raises(TypeError, match="must be a Symbol"):
        mx.viz.print_summary("model")
    with pytest.raises(mx.MXNetError, match="'data', which is no variable"):
        mx.viz.print_summary(model(), {"data": (1, 2)})
    monkeypatch.setitem(sys.modules, "graphviz", None)
    with pytest.raises(mx.MXNetError, match="pip install graphviz"):
        mx.viz.plot_network(model())
