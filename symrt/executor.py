"""A symbol that is bound to arrays and compiled."""

from symrt.frontend.executor import Executor

__all__ = ["Executor"]
