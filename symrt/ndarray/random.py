"""Random samples, as NDArrays."""

from symrt.frontend.ndarray import NDArray
from symrt.frontend.sampling import Samplers

__all__ = ["gamma", "normal", "uniform"]

_samplers = Samplers(NDArray, (1,))
gamma, normal, uniform = _samplers.gamma, _samplers.normal, _samplers.uniform
