"""The functions and operators of `nd.contrib`."""

from symrt.frontend.array_functions import isfinite, isinf, isnan
from symrt.frontend.functions import export_operators
from symrt.frontend.ndarray import NDArray

__all__ = ["isfinite", "isinf", "isnan"]

export_operators(globals(), NDArray._flavour, "contrib")
