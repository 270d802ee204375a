"""Random arrays, and their seed."""

from symrt.frontend.sampling import seed
from symrt.ndarray.random import gamma, multinomial, normal, randint, shuffle, uniform

__all__ = ["gamma", "multinomial", "normal", "randint", "seed", "shuffle", "uniform"]
