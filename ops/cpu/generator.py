"""Turns the traced function of a kernel into machine code. It needs llvmlite, but not Numba."""

from __future__ import annotations

import importlib
import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import llvmlite.binding as llvm
from llvmlite import ir

from symrt.ops.cpu import simd, traced, vector_math
from symrt.ops.cpu.traced import INT32, INT64, Pointer, Traced

if TYPE_CHECKING:
    from symrt.ops.cpu.generated import Formula
    from symrt.ops.cpu.jit import Nesting

# The arrays of a traced kernel of kernels/, named as in compiler.py.
Reals: TypeAlias = Pointer
Indices: TypeAlias = Pointer
Int32s: TypeAlias = Pointer
Int64s: TypeAlias = Pointer

_DATA = object.__basicsize__ // 8  # the word of a NumPy array object that has its data's address


def read_constants(formula: Formula, arguments: Sequence[Any], lanes: int = 0) -> list[Traced]:
    """The values of what `as_arguments` gave, in vectors if there are `lanes`."""
    numbers, sizes = arguments[0], iter(arguments[1:])
    values = [next(sizes) if is_size else numbers[i] for i, is_size in enumerate(formula.are_sizes)]
    return [traced.convert(value, numbers.dtype, lanes) for value in values]


def evaluate(formula: Formula, arguments: Sequence[Traced], constants: Sequence[Traced]) -> list[Traced]:
    names: dict[str, Any] = {"simd": simd, "vector_math": vector_math}
    names |= {f"x{i}": value for i, value in enumerate(arguments)}
    names |= {f"c{i}": value for i, value in enumerate(constants)}
    for name, text in formula.assignments:
        names[name] = eval(text, names)  # the text is one of primitives.py's templates, filled in with these names
    return [names[result] for result in formula.results]


def build(symbol: str, machine: Any, module: str, name: str, kinds: Any, nesting: Nesting, settings: Any) -> bytes:
    """The object file of a `jit.Recipe`. A module that sets `UNROLLS = False` keeps LLVM from unrolling its loops."""
    source = importlib.import_module(f"{__package__}.{module}")
    write, word = getattr(source, name), traced.llvm_type(INT64)
    words, code = word.as_pointer(), ir.Module()
    code.triple, code.data_layout = machine.triple, str(machine.target_data)
    function = ir.Function(code, ir.FunctionType(traced.llvm_type(INT32), [words, words, word, word, words]), symbol)
    function.attributes.add("nounwind")
    result, _, start, stop, block = function.args
    with traced.tracing(ir.IRBuilder(function.append_basic_block())):
        in_a_row = _read(kinds, Pointer(block, INT64))
        arguments = [
            next(in_a_row) if length is None else list(itertools.islice(in_a_row, length)) for length in nesting
        ]
        write(Traced(start, INT64), Traced(stop, INT64), *arguments, **dict(settings))
        Pointer(result, INT64)[0] = 0
        traced.builder().ret(traced.convert(0, INT32).ir)
    return machine.emit_object(_optimized(llvm.parse_assembly(str(code)), machine, getattr(source, "UNROLLS", True)))


def _read(kinds: Sequence[Any], block: Pointer) -> Iterator[Any]:
    """The arguments, from the block of words that jit.py describes."""
    places = itertools.count()
    for kind in kinds:
        first = _memory_at(block[next(places)])[0]
        yield first * block[next(places)] if isinstance(kind, str) else _memory_at(_memory_at(first)[_DATA], kind)


def _memory_at(address: Traced, dtype: Any = INT64) -> Pointer:
    return Pointer(traced.builder().inttoptr(address.ir, traced.llvm_type(dtype).as_pointer()), dtype)


def _optimized(code: Any, machine: Any, unrolls: bool) -> Any:
    tuning = llvm.create_pipeline_tuning_options(speed_level=3)
    tuning.loop_unrolling = unrolls
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(code, passes)
    return code
