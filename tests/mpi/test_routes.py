"""The kernels that route and move rows, for more ranks and threads than the tests start."""

from types import SimpleNamespace

import numpy as np
import pytest

import symrt as mx
from symrt.distributed.routes import Route, routing_kernel, starts_of
from symrt.distributed.stages import Stages
from symrt.ops.core.launch import Launch
from symrt.ops.cpu.tuned import grouping
from symrt.ops.growing.table import ParameterTable
from symrt.runtime.program import Program, Request
from symrt.storage.buffers import Dense, RowSparse
from symrt.storage.device import CPU
from symrt.storage.dtypes import FLOAT32, INT32, INT64


def test_rows_are_listed_under_the_ranks_that_hold_them():
    rng, ranks = np.random.default_rng(0), 7
    shared = rng.integers(2**40, size=5000)
    lists = [shared, shared[:0], rng.integers(50, size=30), shared]
    for stages in (None, Stages()):
        route = Route(lists, ranks, INT64, stages)
        assert route.lengths.sum() == 5030  # a list that two tables share is sent once
        for rank, table in np.ndindex(ranks, len(lists)):
            start, rows = route.own.starts[rank, table], lists[table]
            stretch, want = slice(start, start + route.own.counts[rank, table]), np.flatnonzero(rows % ranks == rank)
            assert route.own.numbers[stretch].tolist() == want.tolist()
            assert (route.places[stretch] * ranks + rank).tolist() == rows[want].tolist()


def test_threads_may_divide_the_packing_anywhere():
    rng, counts = np.random.default_rng(1), np.array([5, 0, 9, 3])
    table, ids, lines = rng.random((20, 4), FLOAT32), rng.integers(20, size=17).astype(INT32), np.array([0, 2, 2, 5])
    pack = routing_kernel("move_rows", FLOAT32, INT32, LINE=16, LANES=4, EXACT=True, PACKS=True)
    for start, stop in ((0, 17), (0, 3), (3, 5), (4, 15), (14, 17)):
        got, want = np.zeros((2, 24, 4), FLOAT32)
        pack.run(start, stop, 4, 1, 0, starts_of(counts), counts, lines, ids, 4, table.ravel(), got.reshape(-1))
        want[np.r_[0:5, 8:17, 20:23][start:stop]] = table[ids[start:stop]]
        assert np.array_equal(got, want)


class Lender:
    """Gives a program the rows of a table that is at hand, and notes which it asks for."""

    def __init__(self, table):
        self.table, self.asked = table, []

    def fetch_rows(self, names, rows, outs, met):
        self.asked.append(rows[0].array.copy())
        outs[0].array[...] = self.table[rows[0].array]


@pytest.mark.parametrize("height", [64, 100_000])  # long groups, and short ones
def test_fetched_rows_are_listed_by_rank_with_any_number_of_threads(height, monkeypatch):
    rng, found = np.random.default_rng(2), []
    table, ids = (
        rng.normal(size=(height, 4)).astype(FLOAT32),
        np.r_[0, 31, 32, height - 1, rng.zipf(1.2, 9000) % height],
    )
    head = rng.normal(size=(len(ids), 4)).astype(FLOAT32)
    weight, data = mx.sym.var("w"), mx.sym.var("ids")
    heads, nodes = mx.sym.take(weight, data)._heads, [one._heads[0].node for one in (weight, data)]
    for threads in (1, 2):
        monkeypatch.setattr(grouping, "pool", SimpleNamespace(size=threads))
        remote, gradient = (
            ParameterTable.undecided("w", table.shape, "default", FLOAT32, CPU, 3),
            RowSparse(table.shape, FLOAT32, CPU),
        )
        remote.placement.fetcher = Lender(table)
        variables = dict(zip(nodes, [remote, Dense(ids, CPU)]))
        program = Program(heads, variables, {nodes[0]: Request("write", gradient)}, CPU, nodes[:1])
        program.forward(True)
        program.backward([Dense(head, CPU)])
        assert remote.placement.fetcher.asked[0].tolist() == sorted(set(ids), key=lambda row: (row % 3, row))
        assert np.array_equal(program.outputs[0].array, table[ids])
        assert "rank_keys" in [
            step.kernel.name for t in program.linked.tasks for step in t.steps if type(step) is Launch
        ]
        found.append(gradient.dense_array())
    want = np.zeros(table.shape)
    np.add.at(want, ids, head)
    np.testing.assert_allclose(found[0], want, atol=2e-4)
    assert found[0].tobytes() == found[1].tobytes()
