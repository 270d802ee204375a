"""The dicts and lists in which an executor shows its arrays. It is compiled for those very arrays."""

from __future__ import annotations

from typing import Any, Self

from symrt.storage.errors import MXNetTypeError


def _refusal(key: Any) -> MXNetTypeError:
    return MXNetTypeError(
        f"an executor keeps the arrays that it was bound to, and would not use another one at {key!r}. "
        f"To copy into one, assign to [{key!r}][:]; to use another, bind again"
    )


class BoundDict(dict[str, Any]):
    """An item can be set only to itself, as `arrays[name] -= step` does. A copy is an ordinary dict."""

    def __setitem__(self, name: str, array: Any) -> None:
        if name not in self or array is not self[name]:
            raise _refusal(name)

    def update(self, *others: Any, **arrays: Any) -> None:
        for name, array in dict(*others, **arrays).items():
            self[name] = array

    def setdefault(self, name: str, array: Any = None) -> Any:
        if name not in self:
            raise _refusal(name)
        return self[name]

    def __ior__(self, other: Any) -> Self:  # type: ignore[override, misc]
        self.update(other)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class BoundList(list[Any]):
    """Like `BoundDict`."""

    def __setitem__(self, place: Any, array: Any) -> None:
        if array is not self[place]:
            raise _refusal(place)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)
