"""Orthogonal, which MXNet refuses to run on some arrays, and a pattern that MXNet does not obey."""

import math
from collections.abc import Iterator
from typing import Any


def expect(case: dict[str, Any], mxnet: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    if (case["form"], case["name"]) == ("mixed", "gamma"):  # its pattern asks for zeros
        yield from (("log of the size", None), ("shape", None))
        return
    is_weight = case["name"].endswith("weight") and (case["form"], case["name"]) != ("load", "weight")
    if case["title"] != "Orthogonal" or not (is_weight or case["form"] == "attribute"):
        return
    rows, columns = case["shape"][0], math.prod(case["shape"][1:])
    yield "dumps", ["orthogonal", {"scale": 1.414, "rand_type": "uniform"} | case["settings"]]
    yield "type", [case["stype"], case["dtype"]]
    # The vectors along the longer side have the length `scale`.
    yield "log of the size", math.log(case["settings"].get("scale", 1.414) / math.sqrt(max(rows, columns)))
    # A lone vector keeps the distribution of its draws. Mixing several makes it normal.
    is_uniform = columns == 1 and case["settings"].get("rand_type", "uniform") == "uniform"
    yield "shape", [0.0, 3 * math.sqrt(3 / 4 if is_uniform else 2 / math.pi) - 2.4]
