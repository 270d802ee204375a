"""Optimizers. Each takes dense and row_sparse gradients alike."""

from symrt.training.optimizers.base import Optimizer, create, register
from symrt.training.optimizers.builtin import (
    NAG,
    SGD,
    AdaDelta,
    AdaGrad,
    Adam,
    Adamax,
    AdamW,
    Ftrl,
    RMSProp,
    RowWiseAdaGrad,
)
from symrt.training.optimizers.clipping import clip_global_norm
from symrt.training.optimizers.mixed import Mixed
from symrt.training.optimizers.updater import Updater, get_updater

__all__ = [
    "NAG",
    "SGD",
    "AdaDelta",
    "AdaGrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Ftrl",
    "Mixed",
    "Optimizer",
    "RMSProp",
    "RowWiseAdaGrad",
    "Updater",
    "clip_global_norm",
    "create",
    "get_updater",
    "register",
]
