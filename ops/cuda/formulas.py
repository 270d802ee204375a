"""Formulas as CUDA C."""

from __future__ import annotations

import functools

import numpy as np

from symrt.ops.core import formula
from symrt.ops.core.evaluate import working_dtype
from symrt.ops.core.formula import Expr
from symrt.ops.cuda.launch import structure

_STRUCT = """
struct {name} {{
  static constexpr int CONSTANTS = {constants};

  template <class W>
  __device__ static void evaluate(const W* x, const W* c, W* y) {{
    {body}
  }}
}};
"""


@functools.lru_cache(4096)
def print_formula(results: tuple[Expr, ...], dtype: np.dtype, name: str = "Formula") -> tuple[str, np.ndarray]:
    """The source of a struct that evaluates `results`, and the kernel argument that holds its constants."""
    code = formula.print_code("c", *results)
    lines = [f"W x{i} = x[{i}];" for i in formula.arguments_used(*results)]
    lines += [f"W c{i} = c[{i}];" for i in range(len(code.constants))]
    lines += [f"auto {target} = {value};" for target, value in code.assignments]
    lines += [f"y[{i}] = {result};" for i, result in enumerate(code.results)]
    constants = code.constants or [0]  # C has no empty arrays
    with np.errstate(over="ignore"):
        values = structure(constants, working_dtype(dtype))
    return _STRUCT.format(name=name, constants=len(constants), body="\n    ".join(lines)), values
