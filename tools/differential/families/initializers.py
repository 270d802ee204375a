"""Initializers. The generators differ, so random ones are compared by their moments."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from tools.differential.families._draw import Rng, choose, some

WEIGHT = 1
SETTINGS: dict[str, dict[str, list[Any]]] = {
    "Zero": {},
    "One": {},
    "Constant": {},
    "Uniform": {"scale": [0.5, 3]},
    "Normal": {"sigma": [0.5, 3]},
    "Xavier": {"rnd_type": ["uniform", "gaussian"], "factor_type": ["avg", "in", "out"], "magnitude": [1, 2.34]},
    "MSRAPrelu": {"factor_type": ["avg", "in", "out"], "slope": [0, 1.5]},
    "Orthogonal": {"scale": [3.0], "rand_type": ["uniform", "normal"]},
}
NAMES = ["a_weight"] * 8 + ["weight", "a_bias", "gamma", "a_beta", "a_min", "a_max", "w", "weight_2"]


def draw(rng: Rng) -> dict[str, Any]:
    title = choose(rng, sorted(SETTINGS))
    return {
        "title": title,
        "settings": some(rng, **SETTINGS[title])
        | ({"value": choose(rng, [0, 2, -0.5])} if title == "Constant" else {}),
        "tolerance": 0.05,
        "name": choose(rng, NAMES),
        "shape": choose(rng, [(400, 50), (20, 1000), (30, 20, 6, 6), (20000,)]),
        "dtype": choose(rng, ["float32", "float32", "float64"]),
        "stype": choose(rng, ["default", "default", "row_sparse"]),
        "form": choose(rng, ["direct", "direct", "attribute", "mixed", "load"]),
    }


def run(mx: Any, case: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    initializer, name = getattr(mx.init, case["title"])(**case["settings"]), mx.init.InitDesc(case["name"])
    yield "dumps", json.loads(initializer.dumps())
    if case["form"] == "attribute":
        initializer, name = mx.init.One(), mx.init.InitDesc(name, {"__init__": initializer.dumps()})
    elif case["form"] == "mixed":
        initializer = mx.init.Mixed(["gam", "a_|w"], [mx.init.Zero(), initializer])
    elif case["form"] == "load":
        initializer = mx.init.Load({"arg:weight": mx.nd.ones((400, 50)) * 3}, initializer)
    array = mx.nd.zeros(case["shape"], dtype=case["dtype"], stype=case["stype"])
    initializer(name, array)
    filled = array.asnumpy().astype("float64")
    size = np.sqrt(np.square(filled).mean())
    yield "type", (array.stype, array.dtype)
    yield "log of the size", float(np.log(size)) if size else None
    # The mean magnitude tells a uniform distribution (0.87) from a normal one (0.80).
    yield "shape", [float(filled.mean() / size), float(3 * np.abs(filled).mean() / size - 2.4)] if size else None
