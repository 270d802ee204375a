"""Shape and dtype inference through every operator, from whole and from partial knowledge."""

import json
from collections.abc import Iterator
from typing import Any

from tools.differential.families._draw import Rng, chance
from tools.differential.families._operators import build_symbol, draw_call
from tools.differential.observe import attempt

WEIGHT = 10


def draw(rng: Rng) -> dict[str, Any]:
    case = draw_call(rng, with_updates=False)
    for given in case["inputs"]:
        shape = given["values"].shape
        is_blurred = chance(rng, 0.4)
        given["partial"] = () if chance(rng, 0.3) else tuple(0 if is_blurred and chance(rng) else n for n in shape)
    return case | {"output_hidden": [chance(rng, 0.3) for _ in range(12)]}


def without_last_argument(groups: Any) -> Any:
    return [groups[0] and groups[0][:-1], *groups[1:]]


def run(mx: Any, case: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    inputs = {f"x{position}": given for position, given in enumerate(case["inputs"])}
    symbol = build_symbol(mx, case, [mx.sym.var(name) for name in inputs])
    yield "outputs in the file", json.loads(symbol.tojson())["node_row_ptr"]
    shapes = symbol.infer_shape(**{name: given["values"].shape for name, given in inputs.items()})
    yield "shapes", shapes
    yield "dtypes", symbol.infer_type(**{name: given["values"].dtype for name, given in inputs.items()})
    dtypes = {name: given["values"].dtype for name, given in inputs.items() if given["partial"]}
    yield "partial dtypes", attempt(lambda: symbol.infer_type_partial(**dtypes))
    partial = {name: given["partial"] for name, given in inputs.items() if given["partial"]}
    yield "partial shapes", attempt(lambda: symbol.infer_shape_partial(**partial))
    # Adding a variable to the first output tells the operator what that output's shape is.
    output = tuple(0 if hidden else size for size, hidden in zip(shapes[1][0], case["output_hidden"]))
    told = mx.sym.Group([symbol[0] + mx.sym.var("output", shape=output), *list(symbol)[1:]])
    yield "partial shapes from the output", attempt(lambda: without_last_argument(told.infer_shape_partial(**partial)))
    yield "with inputs left out", build_symbol(mx, case, [mx.sym.var(name) for name in list(inputs)[:1]])
