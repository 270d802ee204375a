"""The kernels that route and move rows, for more ranks and threads than the tests start."""

import numpy as np

from symrt.distributed.routes import Route, routing_kernel, starts_of
from symrt.distributed.stages import Stages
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
