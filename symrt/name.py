"""How symbols that are given no name get one."""

from symrt.frontend.scopes import NameManager, Prefix

__all__ = ["NameManager", "Prefix"]
