"""Calls an operator on NumPy arrays, eagerly or through an executor."""

import numpy as np

import symrt as mx

TOLERANCES = {"float16": 2e-2, "float32": 2e-5, "float64": 1e-9}


def function_of(namespace, name):
    return getattr(namespace._internal if name.startswith("_") else namespace, name)


def as_list(results):
    return list(results) if isinstance(results, list | tuple) else [results]


def to_nd(array, ctx, stype="default"):
    return mx.nd.array(array, ctx=ctx, dtype=array.dtype).tostype(stype)


def all_to_nd(arrays, ctx, stypes=()):
    stypes = [*stypes, *["default"] * len(arrays)]
    return [to_nd(array, ctx, stype) for array, stype in zip(arrays, stypes)]


def call(name, inputs, attrs, ctx):
    with ctx:
        return as_list(function_of(mx.nd, name)(*inputs, **attrs))


def symbol_of(name, count, attrs):
    """The operator on the variables x0, x1, ..."""
    return function_of(mx.sym, name)(*(mx.sym.var(f"x{at}") for at in range(count)), **attrs)


def bind(name, inputs, attrs, ctx, gradients=None, reqs=None, fallback="allow"):
    """`gradients` and `reqs` go by the position of the input."""
    symbol = symbol_of(name, len(inputs), attrs)
    named = {f"x{at}": array for at, array in enumerate(inputs)}
    return symbol.bind(
        ctx,
        args={key: named[key] for key in symbol.list_arguments()},
        args_grad={f"x{at}": array for at, array in (gradients or {}).items()} or None,
        grad_req={f"x{at}": req for at, req in (reqs or {}).items()} or "null",
        aux_states={key: named[key] for key in symbol.list_auxiliary_states()},
        fallback=fallback,
    )


def assert_close(got, want, tolerance=None):
    got, want = got.asnumpy(), np.atleast_1d(want)
    assert got.shape == want.shape
    if got.dtype.kind == "f":
        tolerance = max(tolerance or 0, TOLERANCES[got.dtype.name])
        np.testing.assert_allclose(got, want.astype(float), rtol=tolerance, atol=tolerance)
    else:
        np.testing.assert_array_equal(got, want)
