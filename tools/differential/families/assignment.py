"""`x[key] = value` on arrays of each storage type."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tools.differential.families._draw import Rng, chance, choose, integer, to_nd, values
from tools.differential.families._keys import build_key, draw_indexed

WEIGHT = 4


def draw(rng: Rng) -> dict[str, Any]:
    case = draw_indexed(rng)
    try:
        shape = case["values"][build_key(None, case)].shape or (1,)
    except IndexError:
        shape = (1,)
    if case["stype"] == "default" and chance(rng, 0.4):
        shape = tuple(choose(rng, [size, size, 1, 2]) for size in shape[integer(rng, 0, len(shape) - 1) :])
    forms = ["number", "numpy", "list", "default", "default", "row_sparse"] + ["csr"] * (len(shape) == 2)
    form = choose(rng, forms if all(shape) else ["number"])
    dtype = choose(rng, [case["values"].dtype.name] * 3 + ["float32"])
    # Which of several writes to one position wins is not defined, so those all write one value.
    block = np.full(shape, 3, dtype) if "positions" in case["title"] else abs(values(rng, shape, dtype, 0.7))
    return case | {"form": form, "value": choose(rng, [0, 3, 2.5]) if form == "number" else block}


def run(mx: Any, case: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    array, form, value = to_nd(mx, case["values"], case["stype"]), case["form"], case["value"]
    if form not in ("number", "numpy"):
        value = value.tolist() if form == "list" else to_nd(mx, value, form)
    array[build_key(mx, case)] = value
    yield "array", array
