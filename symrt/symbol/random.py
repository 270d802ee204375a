"""Random samples, as Symbols."""

from typing import Any

from symrt.frontend.sampling import Samplers
from symrt.frontend.symbol import Symbol

__all__ = ["gamma", "multinomial", "normal", "randint", "shuffle", "uniform"]

_samplers = Samplers(Symbol, None)
gamma, normal, uniform = _samplers.gamma, _samplers.normal, _samplers.uniform
randint, shuffle = _samplers.randint, _samplers.shuffle


def multinomial(data: Any, shape: Any = None, get_prob: bool = True, dtype: Any = "int32", **kwargs: Any) -> Any:
    """Random category numbers.

    Parameters
    ----------
    data
        Vectors of probabilities, along its last axis.
    shape
        Of the draws for each vector. By default there is one.
    get_prob
        Whether the draws' log-probabilities are a second output.
    dtype
        Of the draws.
    """
    given = {} if shape is None else {"shape": shape}
    return Symbol._function("_sample_multinomial")(data, get_prob=get_prob, dtype=dtype, **given, **kwargs)
