"""Operators written in Python."""

from symrt.frontend.custom import CustomOp, CustomOpProp, register

__all__ = ["CustomOp", "CustomOpProp", "register"]
