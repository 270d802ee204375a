"""An array and a key into it."""

from typing import Any

import numpy as np

from tools.differential.families import _draw as draw
from tools.differential.families._draw import Rng, chance, choose, integer


def _item(rng: Rng, size: int, kind: str, length: int) -> Any:
    slack = int(chance(rng, 0.05))
    if kind == "integer":
        return integer(rng, -size - slack, size - 1 + slack)
    if kind == "slice":
        start, stop = (integer(rng, -size - 1, size + 1) if chance(rng) else None for _ in range(2))
        return slice(start, stop, choose(rng, [None] * 6 + [1, 2, -1, -2]))
    return rng.randint(-size - slack, size + slack, choose(rng, [(length,), (length,), (1,), (2, length)]))


def draw_indexed(rng: Rng) -> dict[str, Any]:
    stype = choose(rng, ["default"] * 8 + ["csr", "csr", "row_sparse"])
    shape = draw.shape(rng, 2, 2) if stype == "csr" else draw.shape(rng, 1, 4)
    kinds = ["integer", "slice", "slice"] + ["positions"] * 2 * chance(rng, 0.3)
    count, length = integer(rng, 1, len(shape)) if stype == "default" else 1, integer(rng, 1, 3)
    from_end = stype == "default" and chance(rng, 0.15)
    key = [_item(rng, size, choose(rng, kinds), length) for size in (shape[-count:] if from_end else shape[:count])]
    key = ["..."] * from_end + key
    if stype == "default" and chance(rng, 0.15):
        key.insert(integer(rng, 0, len(key)), None)
    if stype != "default" and chance(rng, 0.3):
        key = [slice(None)]
    return {
        "title": stype + " positions" * any(isinstance(item, np.ndarray) for item in key),
        "stype": stype,
        "values": draw.values(rng, shape, draw.dtype(rng), 1 if stype == "default" else 0.5),
        "key": key,
        "positions as": choose(rng, ["numpy", "list", "int32", "float32"]),
    }


def build_key(mx: Any, case: dict[str, Any]) -> Any:
    """The key for `mx`, or for NumPy if that is None."""
    form = case["positions as"] if mx else "numpy"

    def build(item: Any) -> Any:
        if not isinstance(item, np.ndarray):
            return ... if item == "..." else item
        return item if form == "numpy" else item.tolist() if form == "list" else mx.nd.array(item, dtype=form)

    key = tuple(map(build, case["key"]))
    return key[0] if len(key) == 1 else key
