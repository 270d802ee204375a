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
    """Random category numbers.

    Parameters
    ----------
    data
        Vectors of probabilities, along its last axis.
    shape
        Of the draws for each vector. By default there is one.
    get_prob
        Whether the draws' log-probabilities are a second output.
    out
        Where to write the result.
    dtype
        Of the draws.
    """
    return NDArray._function("_sample_multinomial")(data, shape, get_prob, dtype, out, **kwargs)
