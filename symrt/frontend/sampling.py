"""The functions of `random`, `nd.random` and `sym.random`."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from typing import Any

from symrt.frontend.context import Context, device_of
from symrt.frontend.operand import Operand, is_number
from symrt.ops.core.record import OPERATORS
from symrt.storage.device import seed_all
from symrt.storage.errors import MXNetValueError


def seed(seed_state: int, ctx: Context | str = "all") -> None:
    """Restart the random numbers of every device, or of one. They differ between devices, and from MXNet's.

    Parameters
    ----------
    seed_state : an integer.
    ctx : a Context, or "all".
    """
    if not isinstance(seed_state, numbers.Integral):
        raise MXNetValueError(f"a seed is an integer, not {seed_state!r:.100}")
    if ctx == "all":
        seed_all(int(seed_state))
    else:
        device_of(ctx).seed(int(seed_state))


class Samplers:
    """The distributions, for NDArray or for Symbol."""

    def __init__(self, kind: type[Operand], default_shape: tuple[int, ...] | None) -> None:
        self._kind, self._default_shape = kind, default_shape

    def _draw(self, name: str, /, parameters: dict[str, Any], **options: Any) -> Any:
        options = {key: value for key, value in options.items() if value is not None}
        function: Callable[[str], Any] = self._kind._function
        if all(map(is_number, parameters.values())):
            if "out" not in options and self._default_shape:
                options.setdefault("shape", self._default_shape)
            return function(f"_random_{name}")(**parameters, **options)
        if f"_sample_{name}" not in OPERATORS or any(map(is_number, parameters.values())):
            kinds = "both numbers or both arrays" if f"_sample_{name}" in OPERATORS else "numbers"
            raise MXNetValueError(f"random.{name}: {' and '.join(parameters)} must be {kinds}")
        options.pop("ctx", None)
        return function(f"_sample_{name}")(*parameters.values(), **options)

    def uniform(
        self,
        low: Any = 0,
        high: Any = 1,
        shape: Any = None,
        dtype: Any = None,
        ctx: Context | None = None,
        out: Any = None,
        **kwargs: Any,
    ) -> Any:
        """Samples that are spread evenly from `low` up to `high`.

        Parameters
        ----------
        low, high : numbers.
        shape : the size of each axis.
        dtype : the elements' type; by default float32.
        ctx : where the array is; by default, in the current context.
        out : an array to write the result to.
        **kwargs : for a symbol, the node's `name` and `attr`.
        """
        return self._draw("uniform", {"low": low, "high": high}, shape=shape, dtype=dtype, ctx=ctx, out=out, **kwargs)

    def normal(
        self,
        loc: Any = 0,
        scale: Any = 1,
        shape: Any = None,
        dtype: Any = None,
        ctx: Context | None = None,
        out: Any = None,
        **kwargs: Any,
    ) -> Any:
        """Gaussian samples.

        Parameters
        ----------
        loc, scale : the mean and the standard deviation. If they are arrays, each pair gives `shape` samples.
        shape : the size of each axis.
        dtype : the elements' type; by default float32.
        ctx : where the array is; by default, in the current context.
        out : an array to write the result to.
        **kwargs : for a symbol, the node's `name` and `attr`.
        """
        return self._draw("normal", {"loc": loc, "scale": scale}, shape=shape, dtype=dtype, ctx=ctx, out=out, **kwargs)

    def gamma(
        self,
        alpha: Any = 1,
        beta: Any = 1,
        shape: Any = None,
        dtype: Any = None,
        ctx: Context | None = None,
        out: Any = None,
        **kwargs: Any,
    ) -> Any:
        """Samples of the gamma distribution with the shape parameter `alpha` and the scale `beta`.

        Parameters
        ----------
        alpha, beta : numbers above 0.
        shape : the size of each axis.
        dtype : the elements' type; by default float32.
        ctx : where the array is; by default, in the current context.
        out : an array to write the result to.
        **kwargs : for a symbol, the node's `name` and `attr`.
        """
        return self._draw("gamma", {"alpha": alpha, "beta": beta}, shape=shape, dtype=dtype, ctx=ctx, out=out, **kwargs)

    def randint(
        self,
        low: int,
        high: int,
        shape: Any = None,
        dtype: Any = None,
        ctx: Context | None = None,
        out: Any = None,
        **kwargs: Any,
    ) -> Any:
        """Integers from `low` up to but not including `high`.

        Parameters
        ----------
        low, high : integers.
        shape : the size of each axis.
        dtype : int32, the default, or int64.
        ctx : where the array is; by default, in the current context.
        out : an array to write the result to.
        **kwargs : for a symbol, the node's `name` and `attr`.
        """
        return self._draw("randint", {"low": low, "high": high}, shape=shape, dtype=dtype, ctx=ctx, out=out, **kwargs)

    def shuffle(self, data: Any, **kwargs: Any) -> Any:
        """A copy with the rows in a random order.

        Parameters
        ----------
        data : an array or a symbol.
        **kwargs : an array's `out`, or a node's `name` and `attr`.
        """
        return self._kind._function("_shuffle")(data, **kwargs)
