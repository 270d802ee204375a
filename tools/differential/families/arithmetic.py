"""Python's operators, and the functions of two operands, on arrays of each storage type and on numbers."""

import operator
from collections.abc import Iterator
from typing import Any

from tools.differential.families._draw import Rng, choose, shape, to_nd, values

WEIGHT = 4
IN_PLACE = "iadd isub imul itruediv imod".split()  # noqa: SIM905
PYTHON = "add sub mul truediv mod pow eq ne lt le gt ge".split() + IN_PLACE  # noqa: SIM905
FUNCTIONS = ["maximum", "minimum", "power", "modulo", "logical_and", "logical_or", "logical_xor"]
FUNCTIONS += [f"sparse.{name}" for name in ("add", "subtract", "multiply", "divide")]


def draw(rng: Rng) -> dict[str, Any]:
    name, (rows, columns) = choose(rng, PYTHON + FUNCTIONS), shape(rng, 2, 2)
    dtype = choose(rng, ["float32", "float64"])

    def operand(sizes: tuple[int, ...]) -> tuple[str, Any]:
        stype = choose(rng, ["default", "default", "row_sparse"] + ["csr"] * (len(sizes) == 2))
        return stype, values(rng, sizes, dtype, 1 if stype == "default" else 0.6)

    other_shape = choose(rng, [(rows, columns)] * 4 + [(columns,), (rows, 1), (1,)])
    other = choose(rng, [operand(other_shape)] * 2 + [("number", choose(rng, [0, 2, -1.5]))])
    operands = [operand((rows, columns)), other][:: 1 if name in IN_PLACE else choose(rng, [1, -1])]
    return {"title": name, "operands": operands}


def run(mx: Any, case: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    name = case["title"]
    operands = [value if form == "number" else to_nd(mx, value, form) for form, value in case["operands"]]
    result = (getattr(operator, name) if name in PYTHON else operator.attrgetter(name)(mx.nd))(*operands)
    yield "result", result
    yield "is the left operand", result is operands[0]
    yield "operands afterwards", operands
