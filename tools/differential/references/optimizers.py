"""Optimizers over several steps, with their multipliers and schedule."""

from collections.abc import Iterator
from typing import Any

from tools.differential.expected import Floats
from tools.differential.families.optimizers import NAMES
from tools.differential.references._optimizers import Optimizer


def expect(case: dict[str, Any], mxnet: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    name, (weight_stype, grad_stype), dtype = case["title"], case["stypes"], case["weights"][0].dtype
    optimizer = Optimizer(name, case["settings"])
    optimizer.is_lazy |= name == "ftrl" and weight_stype == "row_sparse"
    if case["scheduled"] and case["settings"].get("learning_rate", 0.2) != 0.2:
        raise ValueError("the schedule and the optimizer name different rates")
    weights = [weight.astype(float) for weight in case["weights"]]
    for grads in case["steps"]:
        for index, grad in enumerate(grads):
            optimizer.count(index)
            rate = _rate(case, optimizer) * _multiplier(case, "lr", index, 1)
            decays = not case["named"] or not NAMES[index].endswith(("bias", "beta"))
            decay = optimizer.decay * _multiplier(case, "wd", index, decays)
            rows = grad != 0 if grad_stype == "row_sparse" else None
            weights[index] = optimizer.step(index, weights[index], grad.astype(float), rate, decay, rows)
        yield "weights", [[weight_stype, weight.astype(dtype)] for weight in weights]
        yield "counts", [optimizer.counts[0], dict(optimizer.counts), float(_rate(case, optimizer))]
    states = [Floats(state) for state in optimizer.states[0]]
    packed = states if len(states) > 1 or name == "rmsprop" else next(iter(states), None)
    if dtype == "float16":
        packed = [Floats(weights[0]), packed][:: -1 if name in ("sgd", "nag") else 1]  # with the float32 weight
    yield "states", packed


def _rate(case: dict[str, Any], optimizer: Optimizer) -> float:
    if not case["scheduled"]:
        return optimizer.rate
    return 0.2 * 0.5 ** ((max(optimizer.counts.values()) - 1) // 2)


def _multiplier(case: dict[str, Any], kind: str, index: int, default: float) -> float:
    given = case["multipliers"].get(kind, {})
    return given.get(index, given.get(NAMES[index], default) if case["named"] else default)
