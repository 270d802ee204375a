"""Every operator through `mx.sym`: names, then `simple_bind`, `forward` and `backward` with write, add and null."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tools.differential.families._draw import FLOATS, Rng, choose, to_nd
from tools.differential.families._operators import build_symbol, draw_call

WEIGHT = 30


def draw(rng: Rng) -> dict[str, Any]:
    case = draw_call(rng, with_updates=False)
    for given in case["inputs"]:
        wanted = given["wants_gradient"] and given["values"].dtype.name in FLOATS
        given["req"] = choose(rng, ["write", "write", "write", "add", "null"]) if wanted else "null"
    return case | {"head_seed": int(rng.randint(1000))}


def run(mx: Any, case: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    inputs = {f"x{position}": given for position, given in enumerate(case["inputs"])}
    variables = [mx.sym.var(name, stype=given["stype"], dtype=given["values"].dtype) for name, given in inputs.items()]
    symbol = build_symbol(mx, case, variables)
    yield "symbol", symbol
    executor = symbol.simple_bind(
        mx.cpu(),
        grad_req={name: inputs[name]["req"] for name in symbol.list_arguments()} or "null",
        **{name: given["values"].shape for name, given in inputs.items()},
    )
    for name, array in (executor.arg_dict | executor.aux_dict).items():
        to_nd(mx, inputs[name]["values"], inputs[name]["stype"]).copyto(array)
    gradients = {name: array for name, array in executor.grad_dict.items() if array is not None}
    for gradient in gradients.values():
        if gradient.stype == "default":
            gradient[:] = 3
    yield "prediction", executor.forward(is_train=False)
    outputs = executor.forward(is_train=True)
    yield "outputs", outputs
    if gradients:
        rng = np.random.RandomState(case["head_seed"])
        executor.backward([to_nd(mx, rng.uniform(1, 2, out.shape).astype(out.dtype), out.stype) for out in outputs])
        yield "gradient", gradients
        yield "auxiliary", executor.aux_dict
