"""Random choices that the families share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

FLOATS = ("float32", "float64", "float16")
INTEGERS = ("int32", "int64", "int8", "uint8")
Rng = np.random.RandomState


def choose(rng: Rng, options: Sequence[Any]) -> Any:
    """One of `options`, as it is: `rng.choice` would turn it into a NumPy value."""
    return options[rng.randint(len(options))]


def chance(rng: Rng, probability: float = 0.5) -> bool:
    return bool(rng.rand() < probability)


def integer(rng: Rng, low: int, high: int) -> int:
    """From `low` to `high`, both included."""
    return int(rng.randint(low, high + 1))


def some(rng: Rng, **options: Sequence[Any]) -> dict[str, Any]:
    """Keyword arguments, each left out half of the time so that its default is tested."""
    return {name: choose(rng, values) for name, values in options.items() if chance(rng)}


def shape(rng: Rng, min_rank: int = 1, max_rank: int = 5) -> tuple[int, ...]:
    return tuple(integer(rng, 1, 4) for _ in range(integer(rng, min_rank, max_rank)))


def dtype(rng: Rng) -> str:
    return choose(rng, ("float32",) * 10 + ("float64",) * 3 + FLOATS + INTEGERS)


def values(rng: Rng, shape: tuple[int, ...], dtype: str = "float32", density: float = 1.0) -> np.ndarray:
    """Small values of either sign. Some arrays hold only multiples of 0.5, which makes ties and zeros."""
    if np.dtype(dtype).kind in "iub":
        drawn = rng.randint(0 if np.dtype(dtype).kind in "ub" else -4, 5, shape)
    else:
        drawn = rng.randint(-4, 5, shape) / 2 if chance(rng, 0.3) else rng.uniform(-2, 2, shape)
    if density < 1:
        rows = rng.rand(*shape[:1], *[1] * (len(shape) - 1)) < 0.7
        drawn = np.where(rows & (rng.rand(*shape) < density), drawn, 0)
    return drawn.astype(dtype)


def to_nd(mx: Any, array: np.ndarray, stype: str = "default") -> Any:
    dense = mx.nd.array(array, dtype=array.dtype)
    return dense if stype == "default" else dense.tostype(stype)
