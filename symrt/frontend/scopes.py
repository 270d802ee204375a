"""Settings that hold inside a `with` block: how symbols are named, and the attributes that they get."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from typing import ClassVar, Self

from symrt.storage.errors import MXNetValueError


class Scope:
    """Each direct subclass has a stack of entered scopes, one for each thread."""

    _entered: ClassVar[ContextVar[tuple[Self, ...]]]

    def __init_subclass__(cls) -> None:
        if Scope in cls.__bases__:
            cls._entered = ContextVar(cls.__name__, default=())

    def __enter__(self) -> Self:
        self._entered.set((*self._entered.get(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        self._entered.set(self._entered.get()[:-1])


class NameManager(Scope):
    """Names the symbols that are created inside its `with` block, counting from 0."""

    def __init__(self) -> None:
        self._counters: dict[str, Iterator[int]] = defaultdict(itertools.count)

    def get(self, name: str | None, hint: str) -> str:
        """`name` if there is one, or else `hint` and a number that it has not had yet.

        Parameters
        ----------
        name : the name that the user gave, or None.
        hint : what to name the node after.
        """
        return name or f"{hint}{next(self._counters[hint])}"


class Prefix(NameManager):
    """Puts `prefix` before the name of every operator that is applied inside its `with` block.

    Parameters
    ----------
    prefix : the text.
    """

    def __init__(self, prefix: str) -> None:
        super().__init__()
        self._prefix = prefix

    def get(self, name: str | None, hint: str) -> str:
        return self._prefix + super().get(name, hint)


_OUTERMOST_NAMES = NameManager()


def choose_name(name: str | None, hint: str) -> str:
    entered = NameManager._entered.get()
    return (entered[-1] if entered else _OUTERMOST_NAMES).get(name, hint)


class AttrScope(Scope):
    """Gives attributes, such as `lr_mult="0.1"`, to every symbol that is created inside its `with` block.

    Parameters
    ----------
    **kwargs : the attributes, as strings.
    """

    def __init__(self, **kwargs: str) -> None:
        self._attr = _checked(kwargs)

    def get(self, attr: Mapping[str, str] | None) -> dict[str, str]:
        """This scope's attributes, overridden by `attr`.

        Parameters
        ----------
        attr : a symbol's own attributes, or None.
        """
        return self._attr | _checked(attr or {})


def scoped_attributes(attr: Mapping[str, str] | None) -> dict[str, str]:
    """The attributes of all entered scopes, overridden by inner ones and last by `attr`."""
    merged = _checked(attr) if attr else {}
    for scope in reversed(AttrScope._entered.get()):
        merged = scope.get(merged)
    return merged


def _checked(attr: Mapping[str, str]) -> dict[str, str]:
    for key, value in attr.items():
        if not (isinstance(key, str) and isinstance(value, str)):
            raise MXNetValueError(f"a symbol's attributes are strings, but {key!r} is {value!r:.200}")
    return dict(attr)
