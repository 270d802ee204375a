"""CSR and row_sparse arrays, and the operators that have sparse kernels."""

from typing import TYPE_CHECKING

from symrt.frontend.functions import export_operators
from symrt.frontend.sparse_ndarray import (
    BaseSparseNDArray,
    CSRNDArray,
    RowSparseNDArray,
    add,
    array,
    csr_matrix,
    divide,
    empty,
    multiply,
    row_sparse_array,
    subtract,
    zeros,
)

__all__ = [
    "BaseSparseNDArray",
    "CSRNDArray",
    "RowSparseNDArray",
    "add",
    "array",
    "csr_matrix",
    "divide",
    "empty",
    "multiply",
    "row_sparse_array",
    "subtract",
    "zeros",
]

if TYPE_CHECKING:
    from symrt.frontend.stubs.nd_sparse import *  # noqa: F403

export_operators(globals(), BaseSparseNDArray._flavour, "sparse")
