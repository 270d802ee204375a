"""The errors, and the default dtype."""

import numpy as np

from symrt.frontend.absent import NotImplementedForSymbol
from symrt.storage.errors import MXNetError

__all__ = ["MXNetError", "NotImplementedForSymbol", "mx_real_t"]

mx_real_t = np.float32
