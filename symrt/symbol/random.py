"""Random samples, as Symbols."""

from symrt.frontend.sampling import Samplers
from symrt.frontend.symbol import Symbol

__all__ = ["gamma", "normal", "uniform"]

_samplers = Samplers(Symbol, None)
gamma, normal, uniform = _samplers.gamma, _samplers.normal, _samplers.uniform
