"""Shape and dtype inference through every operator, from whole and from partial knowledge."""

from collections.abc import Iterator
from typing import Any

from tools.differential.families._draw import Rng, chance
from tools.differential.families._operators import build_symbol, draw_call

WEIGHT = 10


def draw(rng: Rng) -> dict[str, Any]:
    case = draw_call(rng, with_updates=False)
    for given in case["inputs"]:
        shape = given["values"].shape
        is_blurred = chance(rng, 0.4)
        given["partial"] = () if chance(rng, 0.3) else tuple(0 if is_blurred and chance(rng) else n for n in shape)
    return case


def run(mx: Any, case: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    inputs = {f"x{position}": given for position, given in enumerate(case["inputs"])}
    symbol = build_symbol(mx, case, [mx.sym.var(name) for name in inputs])
    yield "shapes", symbol.infer_shape(**{name: given["values"].shape for name, given in inputs.items()})
    yield "dtypes", symbol.infer_type(**{name: given["values"].dtype for name, given in inputs.items()})
    partial = {name: given["partial"] for name, given in inputs.items() if given["partial"]}
    yield "partial shapes", symbol.infer_shape_partial(**partial)
    yield "with inputs left out", build_symbol(mx, case, [mx.sym.var(name) for name in list(inputs)[:1]])
