"""Kernels that are made from formulas. They are traced straight into LLVM, which takes far less time than Numba."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from symrt.ops.core import formula
from symrt.ops.core.formula import Expr
from symrt.ops.core.sizes import Size
from symrt.ops.cpu.jit import Compiled, Recipe
from symrt.storage.buffers import Buffer

_SHARED_SOURCES = ("generator.py", "processor.py", "simd.py", "traced.py", "vector_math.py")


class Formula(NamedTuple):
    """A `formula.Code` without its constants, so that changing one compiles nothing."""

    assignments: tuple[tuple[str, str], ...]
    results: tuple[str, ...]


@functools.lru_cache(1024)
def split(results: tuple[Expr, ...]) -> tuple[Formula, tuple[Any, ...]]:
    """A formula's code, and its constants."""
    code = formula.print_code("vector", *results)
    return Formula(tuple(code.assignments), tuple(code.results)), tuple(code.constants)


def as_arguments(constants: tuple[Any, ...], dtype: np.dtype) -> list[Any]:
    """The numbers in an array, and then for each constant its symbolic size, or nothing."""
    numbers = np.array([0 if type(value) is Size else value for value in constants], dtype)
    return [numbers, *([value] if type(value) is Size else [] for value in constants)]


def generate(module: str, name: str, arguments: list[Any], **settings: Any) -> tuple[Compiled, tuple[Any, ...]]:
    """The kernel that the traced function `name` of a module in this folder writes, and its arguments in a row.

    That function gets `start`, `stop`, `arguments` as traced arrays and ints in the same lists, and `settings`, which
    are the same in every launch of the kernel. Their `repr` is a part of its key in the cache.
    """
    return _kernel(module, name, _kinds(arguments), *settings.items()), tuple(_flattened(arguments, list))


@functools.cache
def _kernel(module: str, name: str, kinds: tuple[Any, ...], *settings: tuple[str, Any]) -> Compiled:
    sources, arguments = (*_SHARED_SOURCES, f"{module}.py"), (module, name, kinds, settings)
    return Compiled(Recipe(name, "symrt.ops.cpu.generator", sources, arguments), tuple(_flattened(kinds, tuple)))


def _kinds(argument: Any) -> Any:
    if type(argument) is list:
        return tuple(map(_kinds, argument))
    return argument.dtype if isinstance(argument, (np.ndarray, Buffer)) else "int"


def _flattened(items: Any, container: type) -> Iterator[Any]:
    for item in items:
        if type(item) is container:
            yield from _flattened(item, container)
        else:
            yield item
