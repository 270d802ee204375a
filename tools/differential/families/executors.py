"""Every operator through `mx.sym`: names, then `simple_bind`, `forward` and `backward` with write, add and null."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tools.differential.families._draw import FLOATS, Rng, choose, to_nd
from tools.differential.families._operators import build_symbol, draw_call

WEIGHT = 30
# The storage in which the gradient reaches the operator, where that is not the storage of its output.
HEAD_STYPES = [None] * 5 + ["default", "row_sparse", "row_sparse"]
START = 3  # What a dense gradient buffer holds before backward.


def draw(rng: Rng) -> dict[str, Any]:
    case = draw_call(rng, with_updates=False)
    for given in case["inputs"]:
        wanted = given["wants_gradient"] and given["values"].dtype.name in FLOATS
        given["req"] = choose(rng, ["write", "write", "write", "add", "null"]) if wanted else "null"
    return case | {"head_seed": int(rng.randint(1000)), "head_stype": choose(rng, HEAD_STYPES)}


def run(mx: Any, case: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    inputs = {f"x{position}": given for position, given in enumerate(case["inputs"])}
    variables = [mx.sym.var(name, stype=given["stype"], dtype=given["values"].dtype) for name, given in inputs.items()]
    symbol = build_symbol(mx, case, variables)
    yield "symbol", symbol
    if case["head_stype"] and len(symbol.list_outputs()) == 1:
        symbol = mx.sym.cast_storage(symbol, stype=case["head_stype"])
    reqs = {name: inputs[name]["req"] for name in symbol.list_arguments()}
    # Each gradient is first written, so that a fault in adding is told from one in the gradient itself.
    executor, gradients = bind(mx, symbol, inputs, {name: req.replace("add", "write") for name, req in reqs.items()})
    yield "prediction", executor.forward(is_train=False)
    yield "outputs", executor.forward(is_train=True)
    if gradients:
        backward(mx, executor, case["head_seed"])
        yield "auxiliary", executor.aux_dict
        yield "gradient", gradients
    if "add" in reqs.values():
        executor, gradients = bind(mx, symbol, inputs, reqs)
        executor.forward(is_train=True)
        backward(mx, executor, case["head_seed"])
        yield "added", {name: array for name, array in gradients.items() if reqs[name] == "add"}


def bind(mx: Any, symbol: Any, inputs: dict[str, Any], reqs: dict[str, str]) -> tuple[Any, dict[str, Any]]:
    shapes = {name: given["values"].shape for name, given in inputs.items()}
    executor = symbol.simple_bind(mx.cpu(), grad_req=reqs or "null", **shapes)
    for name, array in (executor.arg_dict | executor.aux_dict).items():
        to_nd(mx, inputs[name]["values"], inputs[name]["stype"]).copyto(array)
    gradients = {name: array for name, array in executor.grad_dict.items() if array is not None}
    for gradient in gradients.values():
        if gradient.stype == "default":
            gradient[:] = START
    return executor, gradients


def backward(mx: Any, executor: Any, seed: int) -> None:
    rng = np.random.RandomState(seed)
    heads = [to_nd(mx, rng.uniform(1, 2, out.shape).astype(out.dtype), out.stype) for out in executor.outputs]
    executor.backward(heads)
