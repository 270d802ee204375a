"""The parts of MXNet that symrt leaves out, and errors that say so."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from symrt.storage.errors import MXNetError

_USE_SYMBOLS = "build the model with mx.sym, and train it with mx.mod.Module or an Executor's backward()"
_ADVICE = {
    **dict.fromkeys(["gluon", "autograd"], _USE_SYMBOLS),
    **dict.fromkeys(["np", "npx", "numpy", "numpy_extension"], "use mx.nd, or NumPy itself"),
    **dict.fromkeys(["image", "img", "recordio"], "decode the data with another library, and use mx.io.NDArrayIter"),
    **dict.fromkeys(["mon", "monitor"], "use Module.watch or Executor.set_monitor_callback"),
    "profiler": "use explain(timed=True)",
    **dict.fromkeys(["rnn", "contrib", "rtc", "engine"], "symrt has the symbolic and sparse API only"),
    "cpu_pinned": "use mx.cpu()",
    "rnd": "use mx.random",
    "executor_manager": "give mx.mod.Module a list of contexts",
    "model.FeedForward": "use mx.mod.Module, which has fit, predict and score; Module.load reads its checkpoints",
    "module.BucketingModule": (
        "use mx.mod.Module, which reshapes itself for each batch; for several symbols, bind each with shared_module"
    ),
    "module.SequentialModule": "compose the symbols into one, and train it with one mx.mod.Module",
    **dict.fromkeys(
        ["module.PythonModule", "module.PythonLossModule"], "write the Python part as an mx.operator.CustomOp"
    ),
    **dict.fromkeys(
        ["io.MNISTIter", "io.ImageRecordIter", "io.ImageRecordUInt8Iter", "io.ImageDetRecordIter"],
        "decode the data with another library, and use mx.io.NDArrayIter",
    ),
    **{
        f"{module}.{name}": advice
        for module in ("random", "ndarray.random", "symbol.random")
        for names, advice in {
            "randn normal_like": "use random.normal, with a shape",
            "uniform_like": "use random.uniform, with a shape",
            "gamma_like": "use random.gamma, with a shape",
            "exponential": "use random.gamma with alpha=1",
            "poisson negative_binomial generalized_negative_binomial": "draw with NumPy, and pass the array",
        }.items()
        for name in names.split()
    },
}


class AbsentName(MXNetError, AttributeError):
    """A name that symrt does not have. `hasattr` answers False."""


class AbsentModule(MXNetError, ImportError):
    """A module of MXNet that symrt does not have."""


class NotImplementedForSymbol(MXNetError):
    """A symbol was asked for something that needs values, which only an NDArray has.

    Parameters
    ----------
    function, alias
        The method that was called, or its name, and another name to show for it.
    *args
        Have no effect.
    """

    def __init__(self, function: Callable[..., Any] | str, alias: str | None = None, *args: Any) -> None:
        super().__init__(getattr(function, "__name__", function), alias)

    def __str__(self) -> str:
        return f"{self.args[1] or self.args[0]} works on an NDArray, but not on a Symbol, which has no values"


def _explain(name: str) -> str:
    return f"mx.{name} is out of scope for symrt: {_ADVICE[name]}"


def missing_from_package(name: str) -> NoReturn:
    if name in _ADVICE:
        raise AbsentName(_explain(name))
    raise AttributeError(f"module 'symrt' has no attribute {name!r}")


def _missing_from_module(module: str, name: str) -> NoReturn:
    if f"{module}.{name}" in _ADVICE:
        raise AbsentName(_explain(f"{module}.{name}"))
    raise AttributeError(f"module 'symrt.{module}' has no attribute {name!r}")


def needs_autograd(name: str) -> property:
    def refuse(self: object) -> NoReturn:
        raise AbsentName(f"{name} belongs to autograd, which is out of scope for symrt: {_USE_SYMBOLS}")

    return property(refuse, doc="Absent: it belongs to autograd.")


class _AbsentModules:
    """Last in line on `sys.meta_path`, so that `from symrt import gluon` gets the explanation too."""

    @staticmethod
    def find_spec(fullname: str, path: object = None, target: object = None) -> None:
        package, _, name = fullname.partition(".")
        if package == "symrt" and name in _ADVICE:
            raise AbsentModule(_explain(name))


def explain_absent_imports() -> None:
    if _AbsentModules not in sys.meta_path:
        sys.meta_path.append(_AbsentModules)
    for name in {path.rpartition(".")[0] for path in _ADVICE} - {""}:
        module = vars(sys.modules[f"symrt.{name}"])
        module.setdefault("__getattr__", functools.partial(_missing_from_module, name))
        module.setdefault("__path__", [])  # `from module import name` asks the finders only if the module has one
