"""A sharded table gets the dense result at the cost of the batches' rows, and no rank sees a row that is behind."""

from unittest import mock

import pytest

import symrt as mx
from symrt.distributed import messages
from symrt.ops.internal.backlog import Backlog
from tests.mpi.launch import Run
from tests.whole_runs.gaps import BATCH, GapRun, assert_near
from tests.whole_runs.random_gaps import RandomRun
from tests.whole_runs.run import seeds

# A seed, the table's declaration, and the elements from which a message is packed by the kernels.
CASES = [(1, {}, 4096), (5, {"grow": True}, 4096), (6, {"stype": "row_sparse"}, 4096), (1, {}, 0)]


def train(run, module, kv, steps):
    for _ in range(steps):
        places, targets = run.draw(BATCH * kv.num_workers)
        own = slice(kv.rank, None, kv.num_workers)
        module.forward_backward(run.batch(places[own], targets[own]))
        module.update()
        run.follow(places, targets)


def gaps(kv, folder):
    found = []
    for number, (seed, declared, large) in enumerate(CASES):
        messages.LARGE = large
        run = GapRun(seed, declared=declared)
        module = run.module(kvstore=mx.kv.create("dist_sync"))
        with mock.patch.object(Backlog, "settle", autospec=True, side_effect=Backlog.settle) as settle:
            train(run, module, kv, 2)
            settle.reset_mock()
            train(run, module, kv, 60)
            seen = [(run.predicted(module), run.weight)]
            settled = settle.call_count
        train(run, module, kv, 10)
        seen.append((module.get_params()[0]["t_weight"].asnumpy()[run.used], run.weight))
        train(run, module, kv, 10)
        module.save_checkpoint(folder / f"m{number}", 1, save_optimizer_states=True)
        loaded = mx.mod.Module.load(str(folder / f"m{number}"), 1, True, data_names=["x"], label_names=["y"])
        run.start(run.bound(module=loaded, fallback="strict"), mx.kv.create("dist_sync"))
        train(run, loaded, kv, 10)
        seen.append((run.predicted(loaded), run.weight))
        found.append((run.first, seen, settled))
    return found


def random_models(kv, folder):
    from mpi4py import MPI

    for seed in seeds(7):
        optimizer = (1, 5)[seed % 2] if seed < 14 else seed
        RandomRun(seed, optimizer, comm=MPI.COMM_WORLD).check(pause=2100 if seed % 7 == 3 else seed % 3 * 5)
    return len(seeds(7))


def run_gaps(folder):
    return Run(2, folder, "test_catching_up.gaps", "test_catching_up.random_models")


def test_random_models(once):
    assert once(run_gaps)["random_models"] == [len(seeds(7))] * 2


@pytest.mark.parametrize("case", range(len(CASES)))
def test_ranks_learn_the_dense_result(once, case):
    for of_rank in once(run_gaps)["gaps"]:
        first, seen, settled = of_rank[case]
        assert not settled
        for found, expected in seen:
            assert_near(found, expected, first)
