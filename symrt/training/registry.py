"""Classes looked up by name, so that optimizers, initializers and metrics can be given as text."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

from symrt.storage.errors import MXNetTypeError, MXNetValueError

T = TypeVar("T")
ClassT = TypeVar("ClassT", bound=type)


class Registry(Generic[T]):
    """The registered subclasses of `base`. Names ignore case."""

    def __init__(self, base: type[T], kind: str) -> None:
        self.base = base
        self.kind = kind
        self.classes: dict[str, type[T]] = {}

    def register(self, klass: ClassT, name: str | None = None) -> ClassT:
        """Register a class under `name`, by default its own, in place of any other. Works as a decorator.

        Parameters
        ----------
        klass : type
            A subclass of the base of its kind.
        name : str, optional
            What `create` will know it by, in any case.
        """
        if not (isinstance(klass, type) and issubclass(klass, self.base)):
            raise MXNetTypeError(f"only a subclass of {self.base.__name__} can be registered, not {klass!r}")
        self.classes[(name or klass.__name__).lower()] = klass
        return cast(ClassT, klass)

    def alias(self, *aliases: str) -> Callable[[ClassT], ClassT]:
        """Return a decorator that registers a class under further names.

        Parameters
        ----------
        *aliases : str
            The names.
        """

        def decorate(klass: ClassT) -> ClassT:
            for name in aliases:
                self.register(klass, name)
            return klass

        return decorate

    def find(self, name: str) -> type[T]:
        if not isinstance(name, str):
            raise MXNetTypeError(f"expected the name of a registered {self.kind}, got {name!r}")
        if name.lower() not in self.classes:
            raise MXNetValueError(f"unknown {self.kind} {name!r}; choose from {', '.join(sorted(self.classes))}")
        return self.classes[name.lower()]

    def create(self, spec: Any, /, *args: Any, **kwargs: Any) -> T:
        """Build from a name, `[name, arguments]` or `{kind: name, **arguments}`, as JSON or not. An instance passes.

        Parameters
        ----------
        spec : str, dict or instance
            What to build.
        *args, **kwargs
            For its constructor.
        """
        if isinstance(spec, self.base):
            if args or kwargs:
                raise MXNetValueError(f"this {self.kind} is already built, so it takes no further arguments")
            return spec
        if isinstance(spec, str) and spec.startswith(("[", "{")):
            spec = self._parse(spec)
        if isinstance(spec, dict):
            kwargs = spec | kwargs
            spec = kwargs.pop(self.kind, None)
        return self.find(spec)(*args, **kwargs)

    def _parse(self, text: str) -> dict[str, Any]:
        try:
            parsed = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise MXNetValueError(f"the {self.kind} {text[:80]!r} is not valid JSON: {error}") from None
        match parsed:
            case dict():
                return parsed
            case [str() as name, dict() as arguments]:
                return arguments | {self.kind: name}
        raise MXNetValueError(f"the {self.kind} {text[:80]!r} should have the form [name, {{arguments}}]")
