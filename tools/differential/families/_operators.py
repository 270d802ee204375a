"""What the three families of operator calls share."""

from typing import Any

from tools.differential.families import _calls, _draw, _layer_calls, _shape_calls  # noqa: F401 (they register drawers)


def draw_call(rng: _draw.Rng, with_updates: bool) -> dict[str, Any]:
    op = _draw.choose(rng, [op for op in _calls.SHARES if with_updates or op not in _layer_calls.UPDATES])
    call = _calls.Call(rng, op)
    attrs = _calls.DRAWERS[op](call, rng) or {}
    if _draw.chance(rng, 0.1):
        attrs = {name: str(value) for name, value in attrs.items()}
    case = {"title": op, "attrs": attrs, "inputs": call.inputs, "dtype": call.dtype}
    # A result is only as exact as the narrowest type that it passed through.
    narrowest = min({call.dtype, attrs.get("dtype"), attrs.get("out_dtype")} & set(_draw.FLOATS), default=None)
    return case | {"tolerance": {"float16": 2e-2, "float32": 1e-4}.get(narrowest or "", 1e-5)}


def build_symbol(mx: Any, case: dict[str, Any], variables: list[Any]) -> Any:
    return _calls.find(mx.sym, case["title"])(*variables, **case["attrs"])
