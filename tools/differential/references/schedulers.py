"""The schedules' formulas, with the one rate that the schedule or its optimizer names."""

import math
from collections.abc import Iterator
from typing import Any

_USUAL_RATE = 0.01


def expect(case: dict[str, Any], mxnet: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    settings = case["settings"]
    own = settings.get("base_lr", _USUAL_RATE)
    asked = case["optimizer"].get("learning_rate", own)
    if asked != own and "base_lr" in settings:
        raise ValueError("one of the two rates would be ignored")
    yield "rates", [1000.0 * _rate(case["title"], settings, asked, update) for update in range(case["start"], 25)]


def _rate(title: str, settings: dict[str, Any], peak: float, update: int) -> float:
    warmup, begin = settings.get("warmup_steps", 0), settings.get("warmup_begin_lr", 0)
    if update < warmup:
        return begin if settings.get("warmup_mode") == "constant" else begin + (peak - begin) * update / warmup
    factor = settings.get("factor", 1)
    if title == "Factor":
        return max(peak * factor ** (max(update - 1, 0) // settings["step"]), settings.get("stop_factor_lr", 1e-8))
    if title == "MultiFactor":
        return peak * factor ** sum(update > step for step in settings["step"])
    progress, final = min((update - warmup) / (settings["max_update"] - warmup), 1), settings.get("final_lr", 0)
    left = (1 - progress) ** settings.get("pwr", 2) if title == "Poly" else (1 + math.cos(math.pi * progress)) / 2
    return final + (peak - final) * left
