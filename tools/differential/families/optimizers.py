"""Optimizers over several steps, on dense and row_sparse weights and gradients."""

from collections.abc import Iterator
from typing import Any

from tools.differential.families._draw import Rng, chance, choose, integer, some, to_nd, values

WEIGHT = 4
NAMES = ("fc_weight", "fc_bias", "bn_gamma", "v")
MOMENTS = {"beta1": [0.5, 0.8], "beta2": [0.7, 0.99]}
OWN_SETTINGS: dict[str, dict[str, list[Any]]] = {
    "sgd": {"momentum": [0.0, 0.5, 0.9], "lazy_update": [True, False]},
    "nag": {"momentum": [0.0, 0.5, 0.9]},
    "adam": MOMENTS | {"epsilon": [1e-2], "lazy_update": [True, False]},
    "adamax": MOMENTS,
    "adagrad": {"eps": [1e-2]},
    "adadelta": {"rho": [0.5], "epsilon": [1e-2]},
    "ftrl": {"lamda1": [0.0, 0.5], "beta": [0.2]},
    "rmsprop": {"gamma1": [0.6], "gamma2": [0.5], "epsilon": [1e-2], "centered": [True], "clip_weights": [1.0]},
}


def draw(rng: Rng) -> dict[str, Any]:
    name = choose(rng, sorted(OWN_SETTINGS))
    settings = some(rng, **OWN_SETTINGS[name]) | some(
        rng,
        learning_rate=[0.05, 0.2],
        wd=[0.0, 0.1],
        rescale_grad=[0.25, 2.0],
        clip_gradient=[0.5],
        begin_num_update=[3],
    )
    dtype = choose(rng, ["float32"] * 4 + ["float64", "float16"])
    shapes = [(integer(rng, 1, 5), integer(rng, 1, 3)) for _ in range(integer(rng, 1, len(NAMES)))]
    return {
        "title": name,
        "settings": settings | ({"multi_precision": True} if dtype == "float16" else {}),
        "tolerance": 1e-4,  # MXNet keeps a rule's settings in float32
        "named": chance(rng),
        "scheduled": chance(rng, 0.3),
        "multipliers": some(rng, lr=[{"fc_weight": 0.5}, {1: 2.0}], wd=[{"v": 0.5}, {0: 3.0}]),
        "as_lists": name == "sgd" and chance(rng, 0.3),
        "stypes": choose(rng, [("default", "default"), ("default", "row_sparse"), ("row_sparse", "row_sparse")]),
        "weights": [(values(rng, shape) + 2.25).astype(dtype) / 2 for shape in shapes],
        "steps": [[values(rng, shape, dtype, 0.9) for shape in shapes] for _ in range(integer(rng, 1, 4))],
    }


def run(mx: Any, case: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    settings, (weight_stype, grad_stype) = dict(case["settings"]), case["stypes"]
    if case["named"]:
        settings["param_idx2name"] = dict(enumerate(NAMES))
    if case["scheduled"]:
        settings["lr_scheduler"] = mx.lr_scheduler.FactorScheduler(2, 0.5, base_lr=0.2)
    optimizer = mx.optimizer.create(case["title"], **settings)
    for kind, multipliers in case["multipliers"].items():
        getattr(optimizer, f"set_{kind}_mult")(multipliers)
    update = mx.optimizer.get_updater(optimizer)
    weights = [to_nd(mx, weight, weight_stype) for weight in case["weights"]]
    for step in case["steps"]:
        arguments = list(range(len(weights))), [to_nd(mx, grad, grad_stype) for grad in step], weights
        for call in [arguments] if case["as_lists"] else zip(*arguments):
            update(*call)
        yield "weights", [(weight.stype, weight.asnumpy()) for weight in weights]
        yield "counts", (optimizer.num_update, optimizer._index_update_count, optimizer.learning_rate)
    yield "states", _dense(update.states[0])


def _dense(state: Any) -> Any:
    """A state's storage type is the optimizer's own business."""
    if isinstance(state, tuple | list):
        return [_dense(part) for part in state]
    return None if state is None else state.asnumpy()
