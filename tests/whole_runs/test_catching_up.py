"""Rows that are behind, held to the dense optimizers in float64 over runs in which nothing brings them up to date."""

from collections import defaultdict

import numpy as np
import pytest

import symrt as mx
from symrt.ops.core.kernel import USE_TUNED
from symrt.ops.internal import backlog
from symrt.training.module.backlogs import LAGS_FROM
from tests.mpi.launch import launch
from tests.whole_runs.gaps import OPTIMIZERS, GapRun, assert_near, rate_at
from tests.whole_runs.models import KINDS, Model, pick
from tests.whole_runs.optimizers import FORMULAS
from tests.whole_runs.reference import Evaluation
from tests.whole_runs.run import as_array, assert_within, seeds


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


@pytest.mark.parametrize("seed", [1, 5])
def test_the_references_do_as_the_kernels(seed):
    token = USE_TUNED.set(False)
    try:
        run = GapRun(seed, steps=300)
        run.check(run.train(run.module()))
    finally:
        USE_TUNED.reset(token)


@pytest.mark.parametrize("scale", [1e-5, 3e-7, 1e-8])
def test_gradients_near_epsilon(scale):
    """Only here is Adam's closed form not exact."""
    run = GapRun(1, steps=300, rescale_grad=scale, epsilon=1e-8)
    run.check(run.train(run.module()))


@pytest.fixture
def any_size():
    token = LAGS_FROM.set(0)
    yield
    LAGS_FROM.reset(token)


@pytest.mark.parametrize("seed", seeds(14))
def test_random_models(seed, any_size, ctx):
    """The reference takes the module's gradients, lest rounding change a step's sign, and checks its outputs."""
    rng = np.random.default_rng([seed, 2])
    model = Model(rng, 700, [3], used=30)
    model.finish(KINDS[seed % len(KINDS)](model))
    name, own = OPTIMIZERS[(1, 5)[seed % 2] if seed < 14 else seed % len(OPTIMIZERS)]
    settings, accumulate = own | {"rescale_grad": 0.25, "lazy_update": False}, pick(rng, [1, 1, 2])
    weights = {key: draw(rng).astype(np.float64) for key, draw in model.parameters.items()}
    first, states = dict(weights), {key: defaultdict(float) for key in weights}

    module = mx.mod.Module(model.score.symbol, list(model.inputs), None, context=ctx)
    data = {key: draw(rng, 4) for key, draw in model.inputs.items()}
    module.bind([mx.io.DataDesc(key, value.shape, value.dtype) for key, value in data.items()], fallback="allow")
    module.set_params({key: mx.nd.array(value, dtype="float32") for key, value in weights.items()}, {})
    module.init_optimizer(optimizer=name, optimizer_params=settings | {"lr_scheduler": rate_at}, accumulate=accumulate)
    for step in range(1, 41):
        totals = defaultdict(float)
        for _ in range(accumulate):
            for is_train in [False] * model.chance(0.2) + [True]:
                data = {key: draw(rng, pick(np.random.default_rng(step), [1, 4])) for key, draw in model.inputs.items()}
                module.forward(mx.io.DataBatch(list(map(as_array, data.values()))), is_train=is_train)
                output = Evaluation(model.score, {k: v.astype(np.float64) for k, v in data.items()} | weights).output
                tolerance = np.full(output.shape, 2e-5 * max(abs(output).max(), 1))
                assert_within(module.get_outputs()[0].asnumpy(), output, tolerance, f"the output of step {step}")
            module.backward([mx.nd.array(rng.normal(size=output.shape), ctx, "float32")])
            for key, gradient in module.get_grads(copy=True).items():
                totals[key] += 0.25 * gradient.asnumpy().astype(np.float64)
            module.update()
        for key, weight in weights.items():
            lr, wd = rate_at(step) * (model.lr_mult[key] or 1), own.get("wd", 0) * (not key.endswith("bias"))
            weights[key] = FORMULAS[name](settings, weight, totals[key], states[key], lr, wd, step)
    assert any(row.kernel.startswith("catch_up") and not row.backward for row in module.explain().rows)
    for key, array in module.get_params()[0].items():
        assert_near(array.asnumpy(), weights[key], first[key])
