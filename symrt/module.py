"""Module, which trains a symbol and predicts with it."""

from symrt.training.module.base import BaseModule
from symrt.training.module.growing import GrowingTable
from symrt.training.module.loops import Module
from symrt.training.module.watching import Watched

__all__ = ["BaseModule", "GrowingTable", "Module", "Watched"]
