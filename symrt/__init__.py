"""symrt: a sparse-aware symbolic runtime with the API of MXNet 1.x. Use it as `import symrt as mx`."""

import os as _os

__version__ = "0.1.0"

# In a checkout, ops/ and storage/ stand beside this package instead of inside it.
if not _os.path.isdir(_os.path.join(__path__[0], "ops")):
    __path__.append(_os.path.dirname(__path__[0]))

from symrt import attribute, base, context, name
from symrt.attribute import AttrScope
from symrt.base import MXNetError
from symrt.context import Context, cpu, current_context, gpu
from symrt.frontend import absent as _absent

__all__ = [
    "AttrScope",
    "Context",
    "MXNetError",
    "attribute",
    "base",
    "context",
    "cpu",
    "current_context",
    "gpu",
    "name",
]

if _os.path.exists(_os.path.join(__path__[0], "runtime", "program.py")):
    from symrt import executor, ndarray, operator, random, symbol, test_utils

    nd, sym = ndarray, symbol
    __all__ += ["executor", "nd", "ndarray", "operator", "random", "sym", "symbol", "test_utils"]

from symrt import callback, initializer, io, kvstore, lr_scheduler, metric, model, module, optimizer, viz

visualization = viz
__all__ += ["io", "visualization", "viz"]

init, kv, mod = initializer, kvstore, module
__all__ += ["callback", "init", "initializer", "kv", "kvstore", "lr_scheduler", "metric", "mod", "model", "module"]
__all__ += ["optimizer"]

__getattr__ = _absent.missing_from_package
_absent.explain_absent_imports()
