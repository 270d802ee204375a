"""Errors that are symrt's, and also of the kinds that scikit-learn's users catch."""

from __future__ import annotations

import numbers
from collections.abc import Collection
from typing import Any

import numpy as np

import symrt as mx


class BadValue(mx.MXNetError, ValueError):
    """Data or a setting that cannot be used."""


class BadType(BadValue, TypeError):
    """The same, because of its type."""


class NotFitted(BadValue, AttributeError):
    """`hasattr` answers False."""


class Diverged(BadValue):
    def __init__(self, message: str = "training diverged: the loss is not finite; lower learning_rate") -> None:
        super().__init__(message)


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if not isinstance(value, str | bool | np.bool_ | None) or value not in choices:
        raise BadValue(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def check_count(name: str, value: Any, least: int = 1) -> None:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or int(value) < least:
        raise BadValue(f"{name} must be a whole number of at least {least}, not {value!r}")


def check_real(name: str, value: Any, least: float = 0, below: float = float("inf")) -> None:
    if not isinstance(value, numbers.Real) or not least <= float(value) < below:
        raise BadValue(f"{name} must be a number of at least {least} and below {below}, not {value!r}")
