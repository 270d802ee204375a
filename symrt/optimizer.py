"""Optimizers. Each takes dense and row_sparse gradients alike."""

from symrt.training.clipping import clip_global_norm
from symrt.training.optimizer_base import Optimizer, create, register
from symrt.training.optimizers import NAG, SGD, AdaDelta, AdaGrad, Adam, Adamax, AdamW, Ftrl, RMSProp, RowWiseAdaGrad
from symrt.training.updater import Updater, get_updater

__all__ = [
    "NAG",
    "SGD",
    "AdaDelta",
    "AdaGrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Ftrl",
    "Optimizer",
    "RMSProp",
    "RowWiseAdaGrad",
    "Updater",
    "clip_global_norm",
    "create",
    "get_updater",
    "register",
]
