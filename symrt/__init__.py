"""symrt: a sparse-aware symbolic runtime with the API of MXNet 1.x. Use it as `import symrt as mx`."""

import importlib as _importlib
import os as _os
from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

__version__ = "0.1.0"

# In a checkout, ops/ and storage/ stand beside this package instead of inside it.
if not _os.path.isdir(_os.path.join(__path__[0], "ops")):
    __path__.append(_os.path.dirname(__path__[0]))

from symrt import (
    attribute,
    base,
    callback,
    context,
    executor,
    initializer,
    io,
    kvstore,
    lr_scheduler,
    metric,
    model,
    module,
    name,
    ndarray,
    onnx,
    operator,
    optimizer,
    random,
    retrieval,
    symbol,
    test_utils,
    viz,
)
from symrt import distributed as _distributed  # noqa: F401 (adds its kinds of kvstore)
from symrt.attribute import AttrScope
from symrt.base import MXNetError
from symrt.context import Context, cpu, current_context, gpu
from symrt.frontend import absent as _absent
from symrt.runtime.fallback import FallbackWarning

if _TYPE_CHECKING:
    from symrt import models as models

init, kv, mod, nd, sym, visualization = initializer, kvstore, module, ndarray, symbol, viz

__all__ = [
    "AttrScope",
    "Context",
    "FallbackWarning",
    "MXNetError",
    "attribute",
    "base",
    "callback",
    "context",
    "cpu",
    "current_context",
    "executor",
    "gpu",
    "init",
    "initializer",
    "io",
    "kv",
    "kvstore",
    "lr_scheduler",
    "metric",
    "mod",
    "model",
    "module",
    "name",
    "nd",
    "ndarray",
    "onnx",
    "operator",
    "optimizer",
    "random",
    "retrieval",
    "sym",
    "symbol",
    "test_utils",
    "visualization",
    "viz",
]


def __getattr__(name: str) -> _Any:
    if name == "models":  # It loads SciPy, so it waits until it is wanted.
        return _importlib.import_module("symrt.models")
    _absent.missing_from_package(name)


_absent.explain_absent_imports()
