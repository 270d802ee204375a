"""Helpers for testing programs. `from symrt.test_utils import *` also brings `mx`, `np` and `os`."""

import os

import numpy as np

import symrt as mx
from symrt.frontend.testing.checks import (
    check_consistency,
    check_numeric_gradient,
    check_symbolic_backward,
    check_symbolic_forward,
    compare_optimizer,
    default_context,
    set_default_context,
)
from symrt.frontend.testing.compare import (
    almost_equal,
    assert_allclose,
    assert_almost_equal,
    assert_almost_equal_ignore_nan,
    assert_exception,
    compare_ndarray_tuple,
    default_atols,
    default_numeric_eps,
    default_rtols,
    same,
)
from symrt.frontend.testing.process import discard_stderr, environment
from symrt.frontend.testing.samples import (
    assign_each,
    create_sparse_array,
    create_sparse_array_zd,
    default_dtype,
    np_reduce,
    rand_ndarray,
    rand_shape_2d,
    rand_shape_3d,
    rand_shape_nd,
    rand_sparse_ndarray,
    random_arrays,
    random_sample,
)

__all__ = [
    "almost_equal",
    "assert_allclose",
    "assert_almost_equal",
    "assert_almost_equal_ignore_nan",
    "assert_exception",
    "assign_each",
    "check_consistency",
    "check_numeric_gradient",
    "check_symbolic_backward",
    "check_symbolic_forward",
    "compare_ndarray_tuple",
    "compare_optimizer",
    "create_sparse_array",
    "create_sparse_array_zd",
    "default_atols",
    "default_context",
    "default_dtype",
    "default_numeric_eps",
    "default_rtols",
    "discard_stderr",
    "environment",
    "mx",
    "np",
    "np_reduce",
    "os",
    "rand_ndarray",
    "rand_shape_2d",
    "rand_shape_3d",
    "rand_shape_nd",
    "rand_sparse_ndarray",
    "random_arrays",
    "random_sample",
    "same",
    "set_default_context",
]
