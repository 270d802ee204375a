"""From a table of raw columns to a served model. Everything here is written on symrt's public API alone.

The estimators need scikit-learn, which is imported when one is first named. The rest does not.
"""

from typing import Any as _Any

import symrt as mx
from symrt.models import networks
from symrt.models.encoder import Encoder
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


def __getattr__(name: str) -> _Any:
    if name in ("SparseClassifier", "SparseRegressor"):
        mx.base.compile_ahead()  # while scikit-learn is imported, which takes a second
        from symrt.models import estimators

        return getattr(estimators, name)
    raise AttributeError(f"module 'symrt.models' has no attribute {name!r}")
