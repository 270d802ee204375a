"""Attributes for every symbol in a block."""

from symrt.frontend.scopes import AttrScope

__all__ = ["AttrScope"]
