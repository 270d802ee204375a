# Generated from the records in ops/ by `python -m tools.operator_stubs`.
from collections.abc import Iterable
from typing import Any, Literal, Self, SupportsFloat, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike

from symrt.frontend.ndarray import NDArray
from symrt.frontend.symbol import Symbol

_Input = Symbol | np.ndarray | None
_Int = SupportsIndex | str | None
_Ints = SupportsIndex | Iterable[SupportsIndex | None] | None
_Real = SupportsFloat | str | None

def SparseEmbedding(data: Any = None, weight: Any = None, input_dim: _Int = ..., output_dim: _Int = ..., dtype: DTypeLike | None = 'float32', sparse_grad: int | np.bool_ | str | None = False, deterministic: int | np.bool_ | str | None = False, out: Any = None, name: str | None = None, *, padding_idx: _Int = None, mode: Literal['raise', 'clip', 'wrap', 'truncate'] | str | None = 'raise') -> NDArray:
    """Embedding, with a row_sparse gradient. It is summed in a fixed order, whatever `deterministic` says."""

def getnnz(data: Any = None, axis: _Int = None, out: Any = None, name: str | None = None) -> NDArray:
    """The number of values that a CSR matrix stores, in all or along an axis. In other arrays, the number of nonzeros."""
