"""Random samples, as NDArrays."""

from typing import Any

from symrt.frontend.ndarray import NDArray
from symrt.frontend.sampling import Samplers

__all__ = ["gamma", "multinomial", "normal", "randint", "shuffle", "uniform"]

_samplers = Samplers(NDArray, (1,))
gamma, normal, uniform = _samplers.gamma, _samplers.normal, _samplers.uniform
randint, shuffle = _samplers.randint, _samplers.shuffle


def multinomial(
    data: Any, shape: Any = None, get_prob: bool = False, out: Any = None, dtype: Any = "int32", **kwargs: Any
) -> Any:
    """`shape` category numbers for each vector of probabilities. `get_prob` adds their log-probabilities."""
    return NDArray._function("_sample_multinomial")(data, shape, get_prob, dtype, out, **kwargs)
