"""A target for Numba that only types and lowers. Importing this imports Numba.

Numba's own optimises every helper and makes machine code of it, then does both again for each caller, and first loads
its support for strings, lists and linear algebra. Kernels need none of that, and it was over half of their wait.
So a kernel has numbers, tuples, arrays, `range`, `math`, `np.floor`, and `min` and `max` of two numbers. The program's
own Numba functions keep Numba's target.
"""

from __future__ import annotations

import functools
import importlib
import operator
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
from numba.core import codegen, compiler, cpu, fastmathpass, ir, registry, typed_passes, types, typing, untyped_passes
from numba.core import target_extension as targets
from numba.core.compiler_machinery import FunctionPass, PassManager, register_pass
from numba.core.typing import mathdecl
from numba.cpython import mathimpl
from numba.extending import intrinsic

NAME = "symrt"
_SUPPORT = "cpython.builtins cpython.iterators cpython.numbers cpython.rangeobj cpython.tupleobj np.arrayobj"


def _cast_to(kind: Any) -> Any:
    def typer(typing: Any, value: Any) -> Any:
        return kind(value), lambda context, builder, _, values: context.cast(builder, values[0], value, kind)

    return intrinsic(typer)


def _extreme(beats: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = signature.return_type
        is_second = context.get_function(beats, types.boolean(kind, kind))(builder, values[::-1])
        return builder.select(is_second, values[1], values[0])

    def typer(typing: Any, first: Any, second: Any) -> Any:
        kind = typing.unify_types(types.unliteral(first), types.unliteral(second))
        return kind(kind, kind), generate

    return intrinsic(typer)


@intrinsic
def _floor(typing: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.call(builder.module.declare_intrinsic("llvm.floor", [values[0].type]), values)

    return value(value), generate


# Numba writes the first three in Python, and would compile each as a function. The last would load all of NumPy's.
_DIRECT = {min: _extreme(operator.lt), max: _extreme(operator.gt), bool: _cast_to(types.boolean), np.floor: _floor}


@register_pass(mutates_CFG=False, analysis_only=False)
class _ResolveGlobals(FunctionPass):
    """Looks up a module's attributes now, and puts `_DIRECT` in place."""

    _name = "symrt_resolve_globals"

    def __init__(self) -> None:
        FunctionPass.__init__(self)

    def run_pass(self, state: Any) -> bool:
        modules: dict[str, ModuleType] = {}
        for block in state.func_ir.blocks.values():
            for statement in list(block.find_insts(ir.Assign)):
                value = statement.value
                if isinstance(value, ir.Expr) and value.op == "getattr" and value.value.name in modules:
                    found = getattr(modules[value.value.name], value.attr)
                    value = statement.value = ir.Global(value.attr, found, value.loc)
                if isinstance(value, ir.Global) and isinstance(value.value, ModuleType):
                    modules[statement.target.name] = value.value
                    block.remove(statement)
                elif isinstance(value, ir.Global) and callable(value.value) and value.value in _DIRECT:
                    statement.value = ir.Global("direct", _DIRECT[value.value], value.loc)
        return True


_PASSES = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    _ResolveGlobals,
    untyped_passes.IRProcessing,
    untyped_passes.DeadBranchPrune,
    untyped_passes.GenericRewrites,
    untyped_passes.ReconstructSSA,
    typed_passes.NopythonTypeInference,
    typed_passes.PreLowerStripPhis,
    typed_passes.NativeLowering,
    typed_passes.NoPythonBackend,
)


class _Library(codegen.JITCodeLibrary):
    """Holds a function's LLVM code as it was lowered, linked with that of its callees."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self.codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _Codegen(codegen.JITCPUCodegen):
    _library_class = _Library


class _TypingContext(typing.BaseContext):
    def init(self) -> None:
        self._resolved: dict[Any, Any] = {}
        self.install_registry(mathdecl.registry)

    def resolve_function_type(self, function: Any, arguments: Any, keywords: Any) -> Any:
        """Inference asks the same few questions thousands of times."""
        key = function, tuple(arguments), tuple(dict(keywords).items())
        if self._resolved.get(key) is None:
            self._resolved[key] = super().resolve_function_type(function, arguments, keywords)
        return self._resolved[key]


class _Context(cpu.CPUContext):
    def init(self) -> None:
        self.is32bit, self._internal_codegen = False, _Codegen(NAME)
        self._size_of = functools.cache(super().get_abi_sizeof)
        for name in _SUPPORT.split():
            importlib.import_module(f"numba.{name}")

    def load_additional_registries(self) -> None:
        self.install_registry(mathimpl.registry)

    def get_abi_sizeof(self, kind: Any) -> int:
        """For each answer, LLVM parses a module."""
        return self._size_of(kind)

    def post_lowering(self, module: Any, library: Any) -> None:
        if self.fastmath:
            fastmathpass.rewrite_module(module, self.fastmath)

    def get_executable(self, library: Any, description: Any, environment: Any) -> Any:
        """Nothing calls it. It is the key by which callers find the function."""
        library.finalize()
        return object().__sizeof__  # it must be a function of C, and unlike any other


class _Pipeline(compiler.CompilerBase):
    def define_pipelines(self) -> list[PassManager]:
        passes = PassManager(NAME)
        for one in _PASSES:
            passes.add_pass(one)
        passes.finalize()
        return [passes]


class _Target(targets.CPU):
    pass


class _Descriptor(registry.CPUTarget):
    @functools.cached_property
    def typing_context(self) -> Any:
        return _TypingContext()

    @functools.cached_property
    def target_context(self) -> Any:
        return _Context(self.typing_context, NAME)


target = _Descriptor(NAME)


class _Dispatcher(registry.CPUDispatcher):
    targetdescr = target


def _jit(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    # Kernels allocate nothing, so they need no reference counts, which Numba would otherwise update inside inner loops.
    options |= {"nopython": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    return functools.partial(_Dispatcher, targetoptions=options, pipeline_class=_Pipeline)


targets.target_registry[NAME] = _Target
targets.dispatcher_registry[_Target] = _Dispatcher
targets.jit_registry[_Target] = _jit


def lowered(function: Callable[..., Any], signature: Any, **options: Any) -> tuple[Any, str]:
    """An LLVM module that is not optimised, and the function's name in it."""
    with targets.target_override(NAME):
        dispatcher = _jit(**options)(function)
        dispatcher.compile(signature)
    result = dispatcher.overloads[signature.args]
    return result.library._final_module, result.fndesc.mangled_name
