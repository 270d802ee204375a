"""A SciPy matrix that comes with every batch is grouped once, and any change to it is seen."""

import numpy as np
import pytest
import scipy.sparse as sp

import symrt as mx
from symrt.ops.internal.csr import LendParts

GRAPH, NODES = mx.sym.Variable("graph", stype="csr"), 40
WEIGHT = np.random.default_rng(0).normal(size=(NODES, 3)).astype("float32")


def random_graph(dtype="float32"):
    return sp.csr_array(sp.random(NODES, NODES, 0.2, "csr", dtype, 0))


def bound(network, ctx, weight=WEIGHT):
    module = mx.mod.Module(network, ["graph"], None, context=ctx)
    module.bind([("graph", (NODES, NODES))])
    module.set_params({"w": mx.nd.array(weight)}, {})
    return module


def squared_product(ctx):
    return bound(mx.sym.MakeLoss(mx.sym.dot(GRAPH, mx.sym.Variable("w", shape=WEIGHT.shape)) ** 2 / 2), ctx)


def check_step(module, graph):
    module.forward_backward(mx.io.DataBatch([graph]))
    dense = graph.toarray()
    np.testing.assert_allclose(module.get_outputs()[0].asnumpy(), (dense @ WEIGHT) ** 2 / 2, rtol=1e-4, atol=1e-5)
    gradient = module._exec_group.execs[0].grad_dict["w"]
    np.testing.assert_allclose(gradient.asnumpy(), dense.T @ dense @ WEIGHT, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(("layout", "dtype"), [("csr", "float32"), ("csr", "float64"), ("csc", "float32")])
def test_an_unchanged_pattern_is_not_taken_for_a_new_one(layout, dtype, monkeypatch):
    seen, lend = [], LendParts.__call__
    monkeypatch.setattr(LendParts, "__call__", lambda step: (lend(step), seen.append(tuple(step.versions))))
    module, graph = squared_product(mx.cpu()), random_graph(dtype).asformat(layout)
    for given in graph, graph, graph.copy(), graph * 2:
        check_step(module, given)
    patterns, anything = zip(*seen)
    assert patterns == (1, 1, 1, 1)
    assert anything == ((1, 1, 1, 2) if dtype == "float32" else (1, 2, 3, 4))


def test_an_executor_keeps_an_unchanged_pattern_and_sees_a_change(monkeypatch):
    seen, lend = [], LendParts.__call__
    monkeypatch.setattr(LendParts, "__call__", lambda step: (lend(step), seen.append(tuple(step.versions))))
    executor = mx.sym.dot(GRAPH, mx.sym.Variable("w")).simple_bind(mx.cpu(), "null", graph=(NODES, NODES), w=(NODES, 3))
    graph = sp.csr_array(np.tri(NODES, k=-2))
    for part, change in (graph.data, 0), (graph.data, 0), (graph.data, 1), (graph.indices, 1):
        part[-1] += change
        output = executor.forward(graph=graph, w=WEIGHT)[0]
        np.testing.assert_allclose(output.asnumpy(), graph @ WEIGHT, atol=1e-5)
    assert seen == [(1, 1), (1, 1), (1, 2), (3, 3)]


def test_a_change_in_place_is_seen_wherever_it_is(ctx):
    module, graph = squared_product(ctx), sp.csr_array(np.tri(NODES, k=-2, dtype="float32") / NODES)
    check_step(module, graph)
    for part, place in (graph.data, 0), (graph.data, -1), (graph.indices, -1), (graph.indices, 0):
        part[place] += 1
        check_step(module, graph)


def test_rows_that_end_elsewhere_are_seen(ctx):
    module, graph = squared_product(ctx), sp.csr_array(sp.identity(NODES, "float32"))
    check_step(module, graph)
    graph.indptr[1] = 2
    check_step(module, graph)


def test_a_matrix_that_is_spoilt_in_place_is_refused_and_can_be_mended():
    module, graph = squared_product(mx.cpu()), random_graph()
    check_step(module, graph)
    column, graph.indices[-1] = graph.indices[-1], NODES
    with pytest.raises(mx.MXNetError, match="malformed"):
        module.forward(mx.io.DataBatch([graph]))
    graph.indices[-1] = column
    check_step(module, graph)


def test_a_zero_that_changes_its_sign_is_seen():
    module, graph = bound(mx.sym.Variable("w", shape=(1,)) / mx.sym.sparse.values(GRAPH), mx.cpu(), [1]), random_graph()
    for zero, quotient in (0.0, np.inf), (-0.0, -np.inf):
        graph.data[-1] = zero
        module.forward(mx.io.DataBatch([graph]), is_train=False)
        assert module.get_outputs()[0].asnumpy()[-1] == quotient


def test_the_same_edges_in_another_order_are_still_refused_beside_their_values():
    graph = random_graph()
    sums = mx.sym.sparse.edge_sum(GRAPH, mx.sym.Variable("w", shape=graph.data.shape))
    module = bound(sums, mx.cpu(), graph.data)
    for _ in range(2):
        module.forward(mx.io.DataBatch([graph]), is_train=False)
        np.testing.assert_allclose(module.get_outputs()[0].asnumpy(), graph.sum(1), rtol=1e-5)
        with pytest.raises(mx.MXNetError, match="another order"):
            module.forward(mx.io.DataBatch([graph.tocsc()]), is_train=False)


@pytest.mark.parametrize("sparse_grad", [False, True])
def test_the_gradients_of_layers_and_of_lookups_are_added_densely_unless_that_would_store_more_rows(sparse_grad, ctx):
    graph, ids = random_graph().toarray(), np.array([3, 7, 3])
    graph[:, 10:20] = 0
    layers = [mx.sym.Variable("w", shape=WEIGHT.shape, sparse_grad=sparse_grad)]
    for _ in range(2):
        layers.append(mx.sym.dot(GRAPH, layers[-1]))
    picked = mx.sym.take(mx.sym.add_n(*layers), mx.sym.Variable("ids", dtype="int64"))
    module = mx.mod.Module(mx.sym.MakeLoss(picked**2 / 2), ["graph", "ids"], None, context=ctx)
    module.bind([("graph", graph.shape), ("ids", ids.shape)])
    module.set_params({"w": mx.nd.array(WEIGHT)}, {})
    module.forward_backward(mx.io.DataBatch([sp.csr_array(graph), ids]))

    gradient, read = module._exec_group.execs[0].grad_dict["w"], (np.eye(NODES) + graph + graph @ graph)[ids]
    np.testing.assert_allclose(gradient.asnumpy(), read.T @ read @ WEIGHT, rtol=1e-4, atol=1e-5)
    if sparse_grad:
        graph_rows = np.flatnonzero(graph.any(axis=0))
        np.testing.assert_array_equal(gradient.indices.asnumpy(), np.union1d(graph_rows, ids))
    merges = [row for row in module.explain().rows if row.kernel.startswith("Concat")]
    assert bool(merges) == sparse_grad
