"""Reading some rows of a row-wise function of tables learns the same as computing all of it in float64."""

import numpy as np
import pytest

from tests.whole_runs.models import pick
from tests.whole_runs.row_functions import SPARSE_STEPS, STEPS, draw_model
from tests.whole_runs.run import Plan, Run, seeds

USUAL_SEEDS = 130
FIRST_STEPS = STEPS + SPARSE_STEPS

# A zero gradient changes nothing under the first two. Under the others, what is learned shows which rows are stored.
OPTIMIZERS = [
    ("sgd", {"wd": 0}),
    ("adagrad", {"wd": 0, "eps": 1e-5}),
    ("sgd", {"wd": 0.1, "momentum": 0.9}),
    ("adam", {"wd": 0, "beta1": 0.8, "beta2": 0.95, "epsilon": 1e-4}),
]


def draw_run(seed, height=None):
    """With another `height`, a seed gives the same function and reads the same range of rows."""
    rng = np.random.default_rng([seed, 2])
    # Large arrays compile a kernel for each formula, so few runs have them.
    used, sizes = (1200, [300, 1, 299]) if seed % 47 == 46 else (40, [8, 1, 5, 50])
    widths = [3, 16] if seed < USUAL_SEEDS else range(1, 71)
    model = draw_model(rng, height or used, widths, FIRST_STEPS[seed % len(FIRST_STEPS)], used)
    optimizer, own = pick(rng, OPTIMIZERS)
    settings = own | {"learning_rate": 0.05, "lazy_update": True}
    habits = [habit for habit in ("read_grads", "backward", "forward_other") if model.chance(0.3)]
    return model, Plan(optimizer, settings, sizes, habits=habits, steps=3), rng


def check(seed, ctx=None):
    model, plan, rng = draw_run(seed)
    print(model.steps)
    run = Run(model, plan, rng, ctx)
    run.train()
    run.read_grads_late()
    run.train_other()
    run.read_grads()
    run.update()


@pytest.mark.parametrize("seed", seeds(USUAL_SEEDS))
def test_a_row_wise_function_learns_what_dense_float64_does(seed):
    check(seed)


@pytest.mark.parametrize("seed", range(0, len(STEPS), 2))
def test_a_sample_learns_the_same_on_any_device(seed, ctx):
    check(seed, ctx)
