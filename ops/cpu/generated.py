"""Kernels that are made from formulas. They are traced straight into LLVM, which takes far less time than Numba."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from symrt.ops.core import formula
from symrt.ops.core.formula import Expr
from symrt.ops.core.sizes import Size
from symrt.ops.cpu.jit import Compiled, Nesting, traced_kernel
from symrt.storage.buffers import Buffer


class Formula(NamedTuple):
    """A `formula.Code` without its constants' values, so that changing one compiles nothing."""

    assignments: tuple[tuple[str, str], ...]
    results: tuple[str, ...]
    are_sizes: tuple[bool, ...]  # for each constant, whether it is a symbolic size


@functools.lru_cache(1024)
def split(results: tuple[Expr, ...]) -> tuple[Formula, tuple[Any, ...]]:
    """A formula's code, and its constants."""
    code = formula.print_code("vector", *results)
    are_sizes = tuple(type(value) is Size for value in code.constants)
    return Formula(tuple(code.assignments), tuple(code.results), are_sizes), tuple(code.constants)


def as_arguments(constants: tuple[Any, ...], dtype: np.dtype) -> list[Any]:
    """The numbers in an array, with a gap for each symbolic size, and then those sizes."""
    numbers = np.array([0 if type(value) is Size else value for value in constants], dtype)
    return [numbers, *(value for value in constants if type(value) is Size)]


def generate(module: str, name: str, arguments: list[Any], **settings: Any) -> tuple[Compiled, list[Any]]:
    """The kernel that the traced function `name` of a module in this folder writes, and its arguments in a row.

    That function gets `start`, `stop`, `arguments` as traced arrays and ints in the same lists, and `settings`, which
    are the same in every launch of the kernel. Their `repr` is a part of its key in the cache.
    """
    nesting, in_a_row = _flattened(arguments)
    return traced_kernel(module, name, tuple(map(_kind, in_a_row)), nesting, *settings.items()), in_a_row


def _kind(argument: Any) -> Any:
    return argument.dtype if isinstance(argument, (np.ndarray, Buffer)) else "int"


def _flattened(arguments: list[Any]) -> tuple[Nesting, list[Any]]:
    in_a_row: list[Any] = []
    for one in arguments:
        in_a_row += one if type(one) is list else [one]
    return tuple([len(one) if type(one) is list else None for one in arguments]), in_a_row
