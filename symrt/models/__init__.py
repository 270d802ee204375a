"""From a table of raw columns to a served model. Everything here is written on symrt's public API alone.

Each name is imported when it is first used. Only the two estimators need scikit-learn.
"""

import importlib as _importlib
import typing as _typing

import symrt as mx

if _typing.TYPE_CHECKING:
    from symrt.models import networks
    from symrt.models.encoder import Encoder
    from symrt.models.estimators import SparseClassifier, SparseRegressor
    from symrt.models.inputs import Inputs
    from symrt.models.next_item import NextItemRecommender
    from symrt.models.recommender import Recommender
    from symrt.models.saving import load

__all__ = [
    "Encoder",
    "Inputs",
    "NextItemRecommender",
    "Recommender",
    "SparseClassifier",
    "SparseRegressor",
    "load",
    "networks",
]

_HOMES = {
    "Encoder": "encoder",
    "Inputs": "inputs",
    "NextItemRecommender": "next_item",
    "Recommender": "recommender",
    "SparseClassifier": "estimators",
    "SparseRegressor": "estimators",
    "load": "saving",
}


def __getattr__(name: str) -> _typing.Any:
    if name == "networks":
        return _importlib.import_module(f"{__name__}.networks")
    if name not in _HOMES:
        raise AttributeError(f"module 'symrt.models' has no attribute {name!r}")
    if _HOMES[name] == "estimators":
        mx.base.compile_ahead()  # while SciPy and scikit-learn are imported, which takes a second
    return getattr(_importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
