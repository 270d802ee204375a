"""Draws docs/graph.png, the README's picture: python docs/graph.py"""

from pathlib import Path

import symrt as mx

FEATURES = 1_000_000

x = mx.sym.Variable("x", stype="csr")
w = mx.sym.Variable("w", shape=(FEATURES, 1), stype="row_sparse")
v = mx.sym.Variable("v", shape=(FEATURES, 32), stype="row_sparse")
together = mx.sym.square(mx.sym.dot(x, v, name="xv"), name="all pairs")
alone = mx.sym.dot(mx.sym.square(x, name="x²"), mx.sym.square(v, name="v²"), name="self pairs")
pairs = mx.sym.sum(mx.sym.elemwise_sub(together, alone, name="other pairs"), axis=1, keepdims=True, name="interactions")
score = mx.sym.elemwise_add(mx.sym.dot(x, w, name="linear"), pairs, name="score")
net = mx.sym.LogisticRegressionOutput(score, mx.sym.Variable("label"), name="click")

picture = mx.viz.plot_network(net, shape={"x": (256, FEATURES)}, hide_weights=False)
picture.attr(dpi="110", ranksep="0.15", nodesep="0.35", pad="0.15")
Path(__file__).with_suffix(".png").write_bytes(picture.pipe("png"))
