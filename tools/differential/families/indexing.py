"""`x[key]` on arrays of each storage type, and whether the result shares memory."""

from collections.abc import Iterator
from typing import Any

from tools.differential.families._draw import Rng, to_nd
from tools.differential.families._keys import build_key, draw_indexed

WEIGHT = 4


def draw(rng: Rng) -> dict[str, Any]:
    return draw_indexed(rng)


def run(mx: Any, case: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    array = to_nd(mx, case["values"], case["stype"])
    part = array[build_key(mx, case)]
    yield "part", part
    if case["stype"] == "default" and part.size:
        part[:] = 9
        yield "source after writing to the part", array
