"""Comparing arrays, with tolerances that suit their dtypes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from symrt.frontend.foreign import host_array, is_sparse_matrix

_EXACT = dict.fromkeys(map(np.dtype, ["bool", "int8", "uint8", "int32", "uint32", "int64", "uint64"]), 0.0)


def _by_float_dtype(*values: float) -> dict[np.dtype, float]:
    return dict(zip(map(np.dtype, ["float16", "float32", "float64"]), values))


def default_rtols() -> dict[np.dtype, float]:
    """The relative tolerance for each dtype."""
    return _by_float_dtype(1e-2, 1e-4, 1e-5) | _EXACT


def default_atols() -> dict[np.dtype, float]:
    """The absolute tolerance for each dtype."""
    return _by_float_dtype(1e-1, 1e-3, 1e-20) | _EXACT


def default_numeric_eps() -> dict[np.dtype, float]:
    """The step of a finite difference for each dtype."""
    return _by_float_dtype(2**-6, 2**-9, 2**-14)


def to_numpy(value: Any) -> np.ndarray:
    return host_array(value.toarray() if is_sparse_matrix(value) else value)


def _mismatches(a: Any, b: Any, rtol: Any, atol: Any, equal_nan: bool, use_broadcast: bool) -> tuple[Any, ...]:
    """Where `a` and `b` differ, both broadcast, and the tolerances: by default, those of the coarser dtype."""
    a, b = to_numpy(a), to_numpy(b)
    if not use_broadcast and a.shape != b.shape:
        raise AssertionError(f"the shapes differ: {a.shape} and {b.shape}")
    rtol, atol = (
        max(defaults.get(a.dtype, 0), defaults.get(b.dtype, 0)) if given is None else given
        for given, defaults in ((rtol, default_rtols()), (atol, default_atols()))
    )
    close = a == b if rtol == atol == 0 and not equal_nan else np.isclose(a, b, rtol, atol, equal_nan)
    return ~close, *np.broadcast_arrays(a, b), rtol, atol


def same(a: Any, b: Any) -> bool:
    """Whether the arrays `a` and `b` have equal shapes and elements."""
    return np.array_equal(to_numpy(a), to_numpy(b))


def almost_equal(
    a: Any, b: Any, rtol: Any = None, atol: Any = None, equal_nan: bool = False, use_broadcast: bool = True
) -> bool:
    """Whether `|a - b| <= atol + rtol * |b|` everywhere.

    Parameters
    ----------
    a, b
        NDArrays, or NumPy or SciPy arrays.
    rtol, atol
        By default, the larger of `default_rtols` and of `default_atols` for the two dtypes.
    equal_nan
        Whether NaN equals NaN.
    use_broadcast
        With False, different shapes raise AssertionError.
    """
    return not _mismatches(a, b, rtol, atol, equal_nan, use_broadcast)[0].any()


def assert_almost_equal(
    a: Any,
    b: Any,
    rtol: Any = None,
    atol: Any = None,
    names: tuple[str, str] = ("a", "b"),
    equal_nan: bool = False,
    use_broadcast: bool = True,
    mismatches: tuple[int, int] = (10, 10),
) -> None:
    """Raise AssertionError unless `almost_equal`.

    Parameters
    ----------
    a, b, rtol, atol, equal_nan, use_broadcast
        As for `almost_equal`.
    names
        What the message calls the two arrays.
    mismatches
        The message lists the first `mismatches[0]` differences.
    """
    wrong, a, b, rtol, atol = _mismatches(a, b, rtol, atol, equal_nan, use_broadcast)
    if wrong.any():
        places = [tuple(place) for place in np.argwhere(wrong)[: mismatches[0]].tolist()]
        lines = [f"  at {place}: {names[0]} = {a[place]}, {names[1]} = {b[place]}" for place in places]
        summary = f"{names[0]} and {names[1]} differ in {wrong.sum()} of {wrong.size} elements ({rtol=}, {atol=})"
        raise AssertionError("\n".join([summary, *lines]))


def assert_allclose(a: Any, b: Any, rtol: float = 1e-7, atol: float = 0, equal_nan: bool = True) -> None:
    """`assert_almost_equal` with the defaults of NumPy's `assert_allclose`.

    Parameters
    ----------
    a, b, rtol, atol, equal_nan
        As for `almost_equal`.
    """
    assert_almost_equal(a, b, rtol, atol, equal_nan=equal_nan)


def assert_almost_equal_ignore_nan(
    a: Any, b: Any, rtol: Any = None, atol: Any = None, names: tuple[str, str] = ("a", "b")
) -> None:
    """`assert_almost_equal`, leaving out the places where either array is NaN.

    Parameters
    ----------
    a, b, rtol, atol, names
        As for `assert_almost_equal`.
    """
    a, b = to_numpy(a), to_numpy(b)
    skipped = np.isnan(a) | np.isnan(b)
    assert_almost_equal(np.where(skipped, a.dtype.type(0), a), np.where(skipped, b.dtype.type(0), b), rtol, atol, names)


def compare_ndarray_tuple(t1: Any, t2: Any, rtol: Any = None, atol: Any = None) -> None:
    """`assert_almost_equal` on nested tuples of arrays, such as optimizer states.

    Parameters
    ----------
    t1, t2
        Arrays, or tuples of them. None matches anything.
    rtol, atol
        As for `almost_equal`.
    """
    if t1 is None or t2 is None:
        return
    if not isinstance(t1, tuple | list):
        assert_almost_equal(t1, t2, rtol, atol)
        return
    for first, second in zip(t1, t2):
        compare_ndarray_tuple(first, second, rtol, atol)


def assert_exception(f: Callable[..., Any], exception_type: type[BaseException], *args: Any, **kwargs: Any) -> None:
    """Raise AssertionError unless `f(*args, **kwargs)` raises `exception_type`."""
    try:
        f(*args, **kwargs)
    except exception_type:
        return
    raise AssertionError(f"{f!r} did not raise {exception_type!r}")
