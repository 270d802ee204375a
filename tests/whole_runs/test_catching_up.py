"""Rows that are behind, held to the dense optimizers in float64 over runs in which nothing brings them up to date."""

import numpy as np
import pytest

import symrt as mx
from symrt.ops.core.kernel import USE_TUNED
from symrt.ops.cpu.tuned.catch_up import catching_up
from symrt.ops.internal import backlog
from tests.mpi.launch import launch
from tests.whole_runs.gaps import HEIGHT, OPTIMIZERS, WIDTH, GapRun
from tests.whole_runs.models import KINDS, tied_bags
from tests.whole_runs.random_gaps import RandomRun
from tests.whole_runs.run import seeds


@pytest.mark.parametrize("seed", seeds(len(OPTIMIZERS)))
def test_gaps_of_up_to_thousands_of_steps(seed, ctx):
    is_long = ctx == mx.cpu() and seed % 3 == 1
    run = GapRun(seed, steps=4500 if is_long else 300)
    module = run.module(ctx)
    run.train(module)
    assert run.longest_gap > run.steps // 2
    assert module._state.group.copies["t_weight"][0]._buffer.backlog is not None
    run.check(module)


def test_a_history_that_is_full_starts_again(monkeypatch):
    monkeypatch.setattr(backlog, "_MOST_STEPS", 600)
    run = GapRun(1, steps=1300)
    module = run.train(run.module())
    assert module._state.group.copies["t_weight"][0]._buffer.backlog.clock.array[0] == 1300 % 599
    run.check(module)


_LARGE_BATCHES = """
import hashlib, numpy as np
from tests.whole_runs.gaps import HEIGHT, WIDTH, GapRun, mx
run, rng = GapRun(1), np.random.default_rng(0)
module = run.module()
for _ in range(12):
    ids = (HEIGHT ** rng.random(30_000)).astype(int)
    module.forward_backward(mx.io.DataBatch([ids], [np.ones((30_000, WIDTH), "f")]))
    module.update()
print(hashlib.sha1(module.get_params()[0]["t_weight"].asnumpy()).hexdigest())
"""


def test_the_bits_do_not_depend_on_the_threads():
    one, three = (launch(None, "-c", _LARGE_BATCHES, OMP_NUM_THREADS=count) for count in "13")
    assert one.stdout == three.stdout != "", one.stderr + three.stderr


def test_each_row_belongs_to_one_thread():
    """If two met a row, both might bring it up to date. That is too rare to wait for, so the parts run in turn."""
    run, parts = GapRun(1), 3
    own = run.train(run.module(), 2)._state.group.copies["t_weight"][0]._buffer.backlog
    arrays = [memory.flat for memory in own.memories]
    met = np.zeros((parts, HEIGHT), np.int32)
    for part, stamps in enumerate(met):
        first = [parts, HEIGHT, np.arange(HEIGHT), -1, own.clock.flat, own.history.flat, stamps]
        kernel, arguments = catching_up(own.form, first, WIDTH, arrays)
        kernel.run(part, part + 1, *arguments)
    assert ((met != 0).sum(axis=0) == 1).all()
    np.testing.assert_allclose((met != 0).mean(axis=1), 1 / parts, 0.05)


@pytest.mark.parametrize("seed", [1, 5])
def test_the_references_do_as_the_kernels(seed):
    token = USE_TUNED.set(False)
    try:
        run = GapRun(seed, steps=300)
        run.check(run.train(run.module()))
    finally:
        USE_TUNED.reset(token)


@pytest.mark.parametrize("beta2", [0.999, 0.99, 0.98])
@pytest.mark.parametrize("scale", [1e-5, 3e-7, 1e-8])
def test_gradients_near_epsilon(scale, beta2):
    """Only here is Adam's closed form not exact."""
    run = GapRun(1, steps=300, rescale_grad=scale, epsilon=1e-8, beta2=beta2)
    run.check(run.train(run.module()))


def test_a_rate_that_is_zero_until_the_means_have_all_but_gone():
    """The sums of the rates underflow one after another, so some row is read between any two of those moments."""
    ids = np.arange(300, dtype="f")
    module = mx.mod.Module(
        mx.sym.MakeLoss(mx.sym.Embedding(mx.sym.var("x"), input_dim=HEIGHT, output_dim=WIDTH)), ["x"], None
    )
    module.bind([("x", (1,))], fallback="strict")
    module.init_params(mx.init.One())
    optimizer = mx.optimizer.create("adamw", learning_rate=0.0, beta2=0.98, wd=0.0)
    module.init_optimizer(optimizer=optimizer)
    for step in range(3600):
        optimizer.lr = 0.01 * (step == 3599)
        module.forward_backward(mx.io.DataBatch([ids[step // 12 :][:1]]))
        module.update()
    (table,) = module.get_params()[0].values()
    np.testing.assert_allclose(table.asnumpy()[:280], 1, atol=1e-7)


@pytest.mark.parametrize("seed", seeds(14))
def test_random_models(seed, ctx):
    optimizer = (1, 5)[seed % 2] if seed < 14 else seed  # the usual seeds share their kernels
    RandomRun(seed, optimizer, ctx).check(pause=2100 if KINDS[seed % len(KINDS)] is tied_bags else seed % 3 * 5)
