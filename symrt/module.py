"""Module, which trains a symbol and predicts with it."""

from symrt.training.base_module import BaseModule
from symrt.training.module import Module

__all__ = ["BaseModule", "Module"]
