"""Random arrays, and their seed."""

from symrt.frontend.sampling import seed
from symrt.ndarray.random import gamma, multinomial, normal, randint, shuffle, uniform
from symrt.storage.device import own_generators

__all__ = ["gamma", "multinomial", "normal", "own_generators", "randint", "seed", "shuffle", "uniform"]
