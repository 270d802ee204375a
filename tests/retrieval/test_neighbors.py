"""Neighbour sampling: what a block holds, how evenly it is drawn, and what decides the draws."""

import itertools
from collections import Counter

import numpy as np
import pytest
import scipy.sparse as sp
from scipy import stats

import symrt as mx

SIZE = 60


def weighted_graph():
    """Node 0 has no neighbours, node 1 has all, and every edge has its own weight."""
    rng = np.random.default_rng(0)
    linked = rng.random((SIZE, SIZE)) < 0.1
    linked[0], linked[1] = False, True
    return linked * (1 + rng.permutation(SIZE * SIZE).reshape(SIZE, SIZE)).astype("f")


def arrays_of(rows):
    return [[array.asnumpy() for array in batch.data + batch.label] for batch in rows]


@pytest.mark.parametrize("fanouts", [[3], [2, 5], [-1, 0, 4]])
def test_blocks_hold_the_graphs_edges_and_chain_together(fanouts):
    graph, chosen = weighted_graph(), [0, 1, 1, *range(10, 40)]
    rows = mx.io.NeighborIter(sp.csr_array(graph), fanouts, batch_size=8, nodes=chosen, shuffle=True, normalize=False)
    assert [desc.name for desc in rows.provide_data] == [f"block{n}" for n in range(len(fanouts))] + ["nodes"]
    batches = list(rows)
    assert len(batches) == len(rows) == 5
    order = np.concatenate([batch.index for batch in batches]).tolist()
    assert sorted(order) == chosen != order
    for batch in batches:
        nodes = batch.data[-1].asnumpy()
        assert len(set(nodes)) - len(set(batch.index)) == len(nodes) - len(batch.index)
        for block, fanout in zip(batch.data, fanouts):
            block.check_format()
            assert block.shape[1] == len(nodes)
            dense, whole = block.asnumpy(), graph[nodes[: block.shape[0]]]
            assert (dense == whole[:, nodes])[dense != 0].all()
            assert ((dense != 0).sum(1) == np.minimum((whole != 0).sum(1), SIZE if fanout < 0 else fanout)).all()
            assert dense[:, len(dense) :].any(axis=0).all()
            nodes = nodes[: len(dense)]
        assert (nodes == batch.index).all()


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_whole_neighbourhoods_give_the_whole_graphs_means(form):
    graph, x = weighted_graph(), np.random.default_rng(1).normal(size=(SIZE, 3))
    mean, mask = graph / np.maximum(graph.sum(1, keepdims=True), 1), np.arange(SIZE) % 3 < 2
    rows = mx.io.NeighborIter(mx.nd.array(graph).tostype("csr"), [-1, -1], form(x), np.arange(SIZE), 16, mask)
    batches = arrays_of(rows)
    got = np.concatenate([second @ first @ data for first, second, data, _ in batches])
    np.testing.assert_allclose(got, (mean @ mean @ x)[mask], atol=1e-5)
    assert (np.concatenate([batch[-1] for batch in batches]) == np.flatnonzero(mask)).all()


def test_signed_weights_are_divided_by_the_sum_of_their_sizes():
    graph = sp.csr_array(np.array([[0, 3, -1], [-2, 0, 2], [0, -5, 0]], np.float32))
    block = mx.io.NeighborIter(graph, [-1], batch_size=3).next().data[0]
    assert block.asnumpy().tolist() == [[0, 0.75, -0.25], [-0.5, 0, 0.5], [0, -1, 0]]


def test_every_set_of_neighbours_is_equally_likely():
    mx.random.seed(0)
    graph = np.zeros((7, 7))
    graph[0, 1:] = 1
    batch = mx.io.NeighborIter(sp.csr_array(graph), [3], batch_size=4000, nodes=[0] * 4000).next()
    drawn = batch.data[1].asnumpy()[batch.data[0].indices.asnumpy()].reshape(-1, 3)
    counts = Counter(map(frozenset, drawn.tolist()))
    assert counts.keys() == set(map(frozenset, itertools.combinations(range(1, 7), 3)))
    assert stats.chisquare(list(counts.values())).pvalue > 1e-3


def test_the_seed_decides_the_samples_and_each_epoch_has_its_own():
    def two_epochs(seed):
        mx.random.seed(seed)
        rows = mx.io.NeighborIter(sp.csr_array(weighted_graph()), [2], batch_size=20)
        first = arrays_of(rows)
        rows.reset()
        return [[batch[-1].tolist() for batch in epoch] for epoch in (first, arrays_of(rows))]

    first, second = two_epochs(1)
    assert first != second and [first, second] == two_epochs(1) != two_epochs(2)


def test_a_resumed_fit_learns_what_an_unbroken_one_does(tmp_path):
    rng, prefix = np.random.default_rng(0), str(tmp_path / "model")
    x, y = rng.normal(size=(SIZE, 4)), rng.integers(0, 3, SIZE)
    mean = mx.sym.dot(mx.sym.Variable("block0", stype="csr"), mx.sym.Variable("data"))
    net = mx.sym.SoftmaxOutput(mx.sym.FullyConnected(mean, num_hidden=3, name="fc"), name="softmax")

    def fit(module, **epochs):
        rows = mx.io.NeighborIter(sp.csr_array(weighted_graph()), [2], x, y, batch_size=25, shuffle=True)
        save = mx.callback.module_checkpoint(module, prefix, save_optimizer_states=True)
        module.fit(rows, epoch_end_callback=save, optimizer="adam", fallback="error", num_epoch=3, **epochs)
        return module.get_params()[0]["fc_weight"].asnumpy()

    unbroken = fit(mx.mod.Module(net, ["block0", "data"]))
    resumed = fit(mx.mod.Module.load(prefix, 1, True, data_names=["block0", "data"]), begin_epoch=1)
    assert (resumed == unbroken).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"graph": np.eye(4)}, "sparse"),
        ({"graph": sp.eye_array(4, 5)}, "each node"),
        ({"fanouts": 3}, "list"),
        ({"fanouts": [-2]}, "fanout"),
        ({"nodes": [4]}, "graph has 4"),
        ({"nodes": [-1]}, "graph has 4"),
        ({"nodes": [0.5]}, "node numbers"),
        ({"nodes": [True]}, "mask"),
        ({"nodes": []}, "at least one"),
        ({"label": np.ones(3)}, "3 rows"),
        ({"data": {"block0": np.ones(4)}}, "name"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(mx.MXNetError, match=message):
        mx.io.NeighborIter(**{"graph": sp.eye_array(4), "fanouts": [2]} | change)
