"""The parts of MXNet that symrt leaves out, and errors that say so."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, NoReturn

from symrt.storage.errors import MXNetError

_USE_SYMBOLS = "build the model with mx.sym, and train it with mx.mod.Module or an Executor's backward()"
_ADVICE = {
    **dict.fromkeys(["gluon", "autograd"], _USE_SYMBOLS),
    **dict.fromkeys(["np", "npx", "numpy", "numpy_extension"], "use mx.nd, or NumPy itself"),
    **dict.fromkeys(["image", "img", "recordio"], "decode the data with another library, and use mx.io.NDArrayIter"),
    **dict.fromkeys(["mon", "monitor"], "use Executor.set_monitor_callback"),
    "profiler": "use explain(timed=True)",
    **dict.fromkeys(["rnn", "contrib", "onnx", "rtc", "engine"], "symrt has the symbolic and sparse API only"),
}


class AbsentName(MXNetError, AttributeError):
    """A name that symrt does not have. `hasattr` answers False."""


class AbsentModule(MXNetError, ImportError):
    """A module of MXNet that symrt does not have."""


class NotImplementedForSymbol(MXNetError):
    """A symbol was asked for something that needs values, which only an NDArray has."""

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


def needs_autograd(name: str) -> property:
    def refuse(self: object) -> NoReturn:
        raise AbsentName(f"{name} belongs to autograd, which is out of scope for symrt: {_USE_SYMBOLS}")

    return property(refuse, doc="Absent: it belongs to autograd.")


class _Finder:
    """Last in line on `sys.meta_path`, so that `from symrt import gluon` gets the explanation too."""

    @staticmethod
    def find_spec(fullname: str, path: object = None, target: object = None) -> None:
        package, _, name = fullname.partition(".")
        if package == "symrt" and name in _ADVICE:
            raise AbsentModule(_explain(name))


def explain_absent_imports() -> None:
    if _Finder not in sys.meta_path:
        sys.meta_path.append(_Finder)
