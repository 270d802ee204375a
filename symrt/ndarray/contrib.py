"""The functions and operators of `nd.contrib`."""

from typing import TYPE_CHECKING

from symrt.frontend.array_functions import isfinite, isinf, isnan
from symrt.frontend.functions import export_operators
from symrt.frontend.ndarray import NDArray

__all__ = ["isfinite", "isinf", "isnan"]

if TYPE_CHECKING:
    from symrt.frontend.stubs.nd_contrib import *  # noqa: F403

export_operators(globals(), NDArray._flavour, "contrib")
