"""The tuned CUDA kernels. kernels/ holds the CUDA C, and each module here the host code for a file of the same name."""

from symrt.ops.cuda import (  # noqa: F401
    along_axis,
    attention,
    blocks,
    casts,
    catch_up,
    checks,
    elementwise,
    finite,
    grouping,
    histories,
    lookups,
    products,
    ranking,
    row_sums,
    segments,
    softmax,
    sparse_map,
    update,
)
