"""Random arrays, and their seed."""

from symrt.frontend.sampling import seed
from symrt.ndarray.random import gamma, normal, uniform

__all__ = ["gamma", "normal", "seed", "uniform"]
