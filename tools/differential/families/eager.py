"""Every operator through `mx.nd`: as a function, as a method and with `out=`."""

from collections.abc import Iterator
from typing import Any

from tools.differential.families._calls import find
from tools.differential.families._draw import Rng, choose, to_nd
from tools.differential.families._layer_calls import UPDATES
from tools.differential.families._operators import draw_call

WEIGHT = 25
# These methods have signatures of their own, or are not the operator of that name.
OTHER_METHODS = {"reshape", "broadcast_to", "diag"}


def draw(rng: Rng) -> dict[str, Any]:
    return draw_call(rng, with_updates=True) | {"form": choose(rng, ["function", "function", "method", "out"])}


def run(mx: Any, case: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    op, attrs = case["title"], case["attrs"]
    function = find(mx.nd, op)
    inputs = [to_nd(mx, given["values"], given["stype"]) for given in case["inputs"]]
    if op in UPDATES:
        result = function(*inputs, out=inputs[0], **attrs)
    elif case["form"] == "method" and op not in OTHER_METHODS and hasattr(mx.nd.NDArray, op):
        result = getattr(inputs[0], op)(*inputs[1:], **attrs)
    else:
        result = function(*inputs, **attrs)
    yield "result", result
    yield "inputs afterwards", inputs
    if case["form"] == "out" and op not in UPDATES and not isinstance(result, list) and all(result.shape):
        out = mx.nd.ones(result.shape, dtype=result.dtype).tostype(result.stype)
        yield "returns out", function(*inputs, out=out, **attrs) is out
        yield "out", out
