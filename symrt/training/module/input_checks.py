"""Reporting a batch that is made dense."""

from __future__ import annotations

import math
import warnings

from symrt.runtime.fallback import WARN_FROM, FallbackWarning, depth_of_caller
from symrt.storage.buffers import DENSE, Buffer
from symrt.storage.errors import MXNetError


def report_densified(name: str, source: Buffer, target: Buffer, fallback: str) -> bool:
    """Apply the fallback policy to copying `source` into the input `target`, and say whether it warned."""
    if source.stype == DENSE or target.stype != DENSE:
        return False
    size = math.prod(target.shape) * target.dtype.itemsize
    message = (
        f"the {source.stype} batch for {name!r} is made dense ({size:,} bytes on every step), because its variable is: "
        f"declare it as mx.sym.Variable({name!r}, stype={source.stype!r})"
    )
    if fallback in ("error", "strict"):
        raise MXNetError(message)
    if warns := fallback == "warn" and size >= WARN_FROM:
        warnings.warn(message, FallbackWarning, stacklevel=depth_of_caller())
    return warns
