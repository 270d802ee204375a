"""The device that a model's setting names."""

from __future__ import annotations

import re
from typing import Any

import symrt as mx
from symrt.models.errors import BadValue

PRECISIONS = ("float32", "tf32", "bfloat16")  # those of `Module.bind`


def context_of(device: Any) -> mx.Context:
    if isinstance(device, mx.Context):
        return device
    if not (isinstance(device, str) and (match := re.fullmatch(r"(cpu|gpu|cuda)(?::(\d+))?", device))):
        raise BadValue(f"device must be 'cpu', 'gpu', 'gpu:N' or a Context, not {device!r}")
    return (mx.cpu if match[1] == "cpu" else mx.gpu)(int(match[2] or 0))
