"""Per-edge values meet the edges that they were given for, or the call raises."""

import copy
import io
import pickle

import numpy as np
import pytest
import scipy.sparse as sp

import symrt as mx

S = mx.sym.sparse
WEIGHTS, NODES = np.float32([0.9, 0.1]), np.float32([[0], [10], [100]])
GRAPH = mx.sym.Variable("graph", stype="csr")


def graph_of(columns):
    return sp.coo_array((WEIGHTS, ([0, 0], columns)), (3, 3))


def eager(graph):
    return mx.nd.sparse.spmm(graph, mx.nd.array(WEIGHTS), mx.nd.array(NODES))


def evaluated(graph):
    return S.spmm(GRAPH, mx.sym.Variable("w"), mx.sym.Variable("x")).eval(graph=graph, w=WEIGHTS, x=NODES)[0]


def predicted(graph):
    network = S.spmm(GRAPH, mx.sym.Variable("w", shape=(2,)), mx.sym.Variable("x"))
    module = mx.mod.Module(network, ["graph", "x"], None)
    module.bind([("graph", (3, 3)), ("x", (3, 1))], for_training=False)
    module.set_params({"w": mx.nd.array(WEIGHTS)}, {})
    return module.predict(mx.io.NDArrayIter({"graph": graph, "x": NODES}, batch_size=3))


def summed(graph):
    total = GRAPH + mx.sym.Variable("other", stype="csr")
    network = S.spmm(total, mx.sym.Variable("w"), mx.sym.Variable("x"))
    return network.eval(graph=graph, other=sp.csr_array((3, 3), dtype="float32"), w=WEIGHTS, x=NODES)[0]


def saved(graph):
    mx.nd.save(file := io.BytesIO(), [graph, WEIGHTS])
    return mx.nd.sparse.spmm(*mx.nd.load(io.BytesIO(file.getvalue())), mx.nd.array(NODES))


ROUTES = {
    "coo": eager,
    "csr": lambda coo: eager(sp.csr_array((coo.data, coo.col, [0, 2, 2, 2]), coo.shape)),
    "coordinates": lambda coo: eager(mx.nd.sparse.csr_matrix((coo.data, (coo.row, coo.col)), coo.shape)),
    "scaled": lambda coo: eager(mx.nd.array(coo).astype("float64") * 2),
    "sliced": lambda coo: eager(mx.nd.array(coo)[:2]),
    "copied": lambda coo: eager(copy.deepcopy(mx.nd.array(coo).copy())),
    "pickled": lambda coo: eager(pickle.loads(pickle.dumps(mx.nd.array(coo)))),
    "summed": lambda coo: eager(mx.nd.array(coo) + mx.nd.sparse.zeros("csr", coo.shape)),
    "summed in a symbol": summed,
    "saved": saved,
    "symbol": evaluated,
    "module": predicted,
}


@pytest.mark.parametrize("route", ROUTES.values(), ids=ROUTES)
def test_values_are_refused_beside_a_graph_that_had_to_be_sorted(route):
    assert route(graph_of([1, 2])).asnumpy()[0, 0] == pytest.approx(0.9 * 10 + 0.1 * 100)
    with pytest.raises(mx.MXNetError, match="unsorted or repeated"):
        route(graph_of([2, 1]))
    with pytest.raises(mx.MXNetError, match=r"unsorted or repeated|stores 1 entries"):
        route(graph_of([1, 1]))


def test_values_are_not_given_out_in_another_order():
    with pytest.raises(mx.MXNetError, match="sum_duplicates"):
        S.at_columns(GRAPH, mx.sym.Variable("x")).eval(graph=graph_of([2, 1]), x=NODES)


def test_a_symbol_that_keeps_its_values_to_itself_takes_any_order():
    (found,) = S.spmm(GRAPH, S.values(GRAPH), mx.sym.Variable("x")).eval(graph=graph_of([2, 1]), x=NODES)
    assert found.asnumpy()[0, 0] == pytest.approx(0.9 * 100 + 0.1 * 10)
