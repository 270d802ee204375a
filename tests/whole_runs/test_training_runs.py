"""Random models, optimizers and ways to call a Module, held to float64 over several steps."""

import numpy as np
import pytest

from symrt.runtime.program import HOT_FROM
from tests.whole_runs.models import KINDS, Model, pick
from tests.whole_runs.optimizers import SCHEDULES
from tests.whole_runs.run import HABITS, Plan, Run, seeds

USUAL_SEEDS = 224
# Each width and each formula compiles kernels, so the usual seeds keep to a few. Further seeds draw from all.
WIDTHS, CLIPPED = [1, 3, 16, 70], ["sgd", "adam"]

MOMENTS = {"beta1": 0.8, "beta2": 0.95}
OPTIMIZERS = [
    ("sgd", {"momentum": 0.9}),
    ("nag", {"momentum": 0.8}),
    ("adam", MOMENTS | {"epsilon": 1e-4}),
    ("adamw", MOMENTS | {"epsilon": 1e-8}),
    ("adamax", MOMENTS),
    ("adagrad", {"eps": 1e-5}),
    ("rowwiseadagrad", {"eps": 1e-7}),
    ("adadelta", {"rho": 0.8, "epsilon": 1e-4}),
    ("ftrl", {"lamda1": 0.002, "beta": 0.5}),
    ("rmsprop", {"gamma1": 0.8, "epsilon": 1e-5, "clip_weights": 1.0}),
    ("rmsprop", {"gamma1": 0.8, "gamma2": 0.7, "epsilon": 1e-5, "centered": True}),
]
# The default optimizer has the most fast paths, so it gets five turns in sixteen.
OPTIMIZERS += [("sgd", {})] * 5

# A table's height, and the sizes of the batches. Small arrays run on other kernels than large ones.
SMALL, MEDIUM, LARGE = (40, [12, 1, 2, 5, 7, 11]), (700, [300, 1, 64, 299]), (5000, [4096, 4096, 1500])


def draw_run(seed):
    """Every 112 seeds pair each kind of model with each optimizer."""
    rng = np.random.default_rng([seed, 1])
    optimizer, own = OPTIMIZERS[seed % len(OPTIMIZERS)]
    is_default = not own
    scale = LARGE if seed % 32 == 31 or seed % 75 == 2 else MEDIUM if seed % 27 == 0 else SMALL
    usual_widths = WIDTHS if is_default else [WIDTHS[seed % len(WIDTHS)]]
    widths = usual_widths if seed < USUAL_SEEDS else range(1, 71)
    model = Model(rng, scale[0], widths)
    model.finish(KINDS[seed % len(KINDS)](model))

    # The large runs of the default optimizer stay plain: that is where its shares could round away.
    def chance(probability):
        return model.chance(probability) and not (is_default and scale is LARGE)

    settings = own | {
        "learning_rate": 1e-4 if scale is LARGE else 0.05,
        "wd": 0.1 * chance(0.4),
    }
    if optimizer in CLIPPED or seed >= USUAL_SEEDS:
        settings["clip_gradient"] = 0.02 if chance(0.1 if is_default else 0.3) else None
    if optimizer != "ftrl":
        settings["lazy_update"] = not chance(0.1 if is_default else 0.35)
    habits = [habit for habit in HABITS if model.chance(0.3)]
    losses = ["head", "LinearRegressionOutput", "LogisticRegressionOutput"]
    plan = Plan(
        optimizer,
        settings,
        scale[1],
        loss=pick(rng, losses + ["SoftmaxOutput"] * (model.score.width > 1)),
        schedule=pick(rng, SCHEDULES) if model.chance(0.25) else None,
        grad_req="add" if chance(0.12) else "write",
        accumulate=pick(rng, [2, 3]) if chance(0.12) else 1,
        clip_global_norm=pick(rng, [0.05, 0.5]) if chance(0.12) else None,
        by_name="change_setting" not in habits and model.chance(),
        habits=habits,
        steps=3 if scale is LARGE else 6,
    )
    return model, plan, rng


@pytest.mark.filterwarnings("ignore:.*Ftrl computes weights from its states")
@pytest.mark.parametrize("seed", seeds(USUAL_SEEDS))
def test_a_run_learns_what_float64_does(seed):
    model, plan, rng = draw_run(seed)
    token = HOT_FROM.set(0 if seed % 5 == 0 else HOT_FROM.get())  # small programs compile nothing unless they must
    try:
        run = Run(model, plan, rng)
        run.train()
        run.read_grads_late()
    finally:
        HOT_FROM.reset(token)
