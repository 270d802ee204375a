"""Learning-rate schedules, alone and inside an optimizer."""

from collections.abc import Iterator
from typing import Any

from tools.differential.families._draw import Rng, choose, integer, some

WEIGHT = 1


def draw(rng: Rng) -> dict[str, Any]:
    steps = sorted({integer(rng, 1, 20) for _ in range(3)})
    annealing = {"max_update": integer(rng, 7, 20)} | some(rng, final_lr=[0.001])
    name, settings = choose(
        rng,
        [
            ("Factor", {"step": integer(rng, 0, 6)} | some(rng, factor=[0.1, 0.9, 1.5], stop_factor_lr=[1e-3])),
            ("MultiFactor", {"step": choose(rng, [steps, steps, steps[::-1]])} | some(rng, factor=[0.1, 0.9, 1.5])),
            ("Poly", annealing | some(rng, pwr=[1, 3, 0.5])),
            ("Cosine", annealing),
        ],
    )
    settings |= some(
        rng,
        base_lr=[0.1, 2.0],
        warmup_steps=[1, 3, 6, -1],
        warmup_begin_lr=[0.001, 0.05],
        warmup_mode=["linear", "constant", "constant", "cubic"],
    )
    start = choose(rng, [0, 0, 1, 5])
    return {"title": name, "settings": settings, "start": start, "optimizer": some(rng, learning_rate=[0.5])}


def run(mx: Any, case: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    scheduler = getattr(mx.lr_scheduler, f"{case['title']}Scheduler")(**case["settings"])
    mx.optimizer.SGD(lr_scheduler=scheduler, **case["optimizer"])
    # In thousandths, so that the absolute tolerance hides no small rate.
    yield "rates", [1000.0 * scheduler(update) for update in range(case["start"], 25)]
