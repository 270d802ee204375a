"""Checks of a symbol's outputs and gradients, and of optimizers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from symrt.frontend import creation
from symrt.frontend.context import Context, current_context
from symrt.frontend.executor import Executor
from symrt.frontend.ndarray import NDArray
from symrt.frontend.symbol import Symbol
from symrt.frontend.testing.compare import assert_almost_equal, compare_ndarray_tuple, default_numeric_eps, to_numpy
from symrt.frontend.testing.samples import rand_ndarray
from symrt.storage.buffers import DENSE
from symrt.storage.errors import MXNetValueError


def default_context() -> Context:
    """The current context."""
    return current_context()


def set_default_context(ctx: Context) -> None:
    """Make `ctx` this thread's current context."""
    Context.default_ctx = ctx  # type: ignore[method-assign, assignment]


def _by_name(names: Sequence[str], given: Any) -> dict[str, Any]:
    if isinstance(given, Mapping) and (unknown := given.keys() - set(names)):
        raise MXNetValueError(f"the symbol has no {min(unknown)!r}; it has {', '.join(names)}")
    return dict(given) if isinstance(given, Mapping) else dict(zip(names, () if given is None else given))


def _arrays(names: Sequence[str], given: Any, ctx: Context | None, dtype: Any) -> dict[str, NDArray]:
    """NDArrays keep their dtype, and so do NumPy arrays if `dtype` is "asnumpy"."""
    return {
        name: value.as_in_context(ctx or current_context())
        if isinstance(value, NDArray)
        else creation.array(value, ctx, value.dtype if dtype == "asnumpy" else dtype)
        for name, value in _by_name(names, given).items()
    }


def _bind(
    sym: Symbol, location: Any, aux_states: Any, ctx: Any, dtype: Any, requests: Mapping[str, str], stypes: Any = None
) -> Executor:
    """An executor whose gradient buffers start out random, so that "write", "add" and "null" can be told apart."""
    args = _arrays(sym.list_arguments(), location, ctx, dtype)
    aux = _arrays(sym.list_auxiliary_states(), aux_states, ctx, dtype)
    gradients = {
        name: rand_ndarray(array.shape, (stypes or {}).get(name) or DENSE, dtype=array.dtype, ctx=ctx)
        for name, array in args.items()
        if name in requests
    }
    return sym.bind(ctx, args, gradients, requests, aux, fallback="allow")


def check_symbolic_forward(
    sym: Symbol,
    location: Any,
    expected: Any,
    rtol: float | None = None,
    atol: float | None = None,
    aux_states: Any = None,
    ctx: Context | None = None,
    equal_nan: bool = False,
    dtype: Any = np.float32,
) -> list[NDArray]:
    """Assert what a symbol's outputs are, and return them.

    Parameters
    ----------
    sym
        The symbol to run.
    location, aux_states
        Its arguments and its auxiliary states, in a list or by name.
    expected
        Its outputs, in a list or by name.
    rtol, atol, equal_nan
        As for `almost_equal`.
    ctx
        By default, the current context.
    dtype
        What NumPy arrays are converted to. With "asnumpy" they keep their own.
    """
    outputs = _bind(sym, location, aux_states, ctx, dtype, {}).forward()
    names = sym.list_outputs()
    for name, output, wanted in zip(
        names, outputs, map(expected.get, names) if isinstance(expected, dict) else expected
    ):
        assert_almost_equal(wanted, output, rtol, atol, (f"expected {name}", "computed"), equal_nan)
    return outputs


def check_symbolic_backward(
    sym: Symbol,
    location: Any,
    out_grads: Any,
    expected: Any,
    rtol: float | None = None,
    atol: float | None = None,
    aux_states: Any = None,
    grad_req: Any = "write",
    ctx: Context | None = None,
    grad_stypes: Mapping[str, str] | None = None,
    equal_nan: bool = False,
    dtype: Any = np.float32,
) -> dict[str, NDArray]:
    """Assert what a symbol's gradients are, and that they are stored as asked. Return them.

    Parameters
    ----------
    sym, location, rtol, atol, aux_states, ctx, equal_nan, dtype
        As for `check_symbolic_forward`.
    out_grads
        The gradient of each output.
    expected
        The arguments' gradients, in a list or by name.
    grad_req
        'write', 'add' or 'null': for all arguments, in a list or by name.
    grad_stypes
        The gradients' storage types, by name. By default they are dense.
    """
    names = sym.list_arguments()
    expected = _by_name(names, expected)
    asked = dict.fromkeys(names, grad_req) if isinstance(grad_req, str) else _by_name(names, grad_req)
    requests = {name: asked.get(name, "null") for name in expected}
    executor = _bind(sym, location, aux_states, ctx, dtype, requests, grad_stypes)
    gradients = {name: executor.grad_dict[name] for name in expected}
    before = {name: gradient.asnumpy() for name, gradient in gradients.items()}
    executor.forward(is_train=True)
    executor.backward(out_grads)
    for name, request in requests.items():
        wanted = before[name] if request == "null" else to_numpy(expected[name])
        computed = gradients[name].asnumpy() - before[name] if request == "add" else gradients[name]
        assert_almost_equal(wanted, computed, rtol, atol, (f"expected gradient of {name}", "computed"), equal_nan)
    return gradients


def check_numeric_gradient(
    sym: Symbol,
    location: Any,
    aux_states: Any = None,
    numeric_eps: float | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    grad_nodes: Any = None,
    use_forward_train: bool = True,
    ctx: Context | None = None,
    grad_stype_dict: Mapping[str, str] | None = None,
    dtype: Any = np.float32,
) -> None:
    """Assert that the gradients agree with central differences, for a random weighting of the outputs.

    Parameters
    ----------
    sym, location, aux_states, rtol, atol, ctx, dtype
        As for `check_symbolic_forward`.
    numeric_eps
        The width of a difference. By default, `default_numeric_eps` for the dtype.
    grad_nodes
        The arguments to check, by default all. As a dict it also gives each one's `grad_req`.
    use_forward_train
        The `is_train` of the forward passes.
    grad_stype_dict
        The gradients' storage types, by name. By default they are dense.
    """
    names = sym.list_arguments() if grad_nodes is None else grad_nodes
    requests = dict(names) if isinstance(names, Mapping) else dict.fromkeys(names, "write")
    location = {name: array.copy() for name, array in _arrays(sym.list_arguments(), location, ctx, dtype).items()}
    executor = _bind(sym, location, aux_states, ctx, dtype, requests, grad_stype_dict)
    weights: list[np.ndarray] = [
        (np.random.random_sample(out.shape) + 0.1).astype(out.dtype) for out in executor.outputs
    ]
    before = {name: executor.grad_dict[name].asnumpy() for name in requests}
    executor.forward(is_train=use_forward_train)
    executor.backward(weights)
    for name, request in requests.items():
        computed = executor.grad_dict[name].asnumpy() - before[name] * (request != "write")
        if request == "null" or computed.dtype.kind != "f":
            numeric = np.zeros_like(computed)
        else:
            step = numeric_eps or default_numeric_eps()[computed.dtype]
            numeric = _central_differences(executor, name, weights, step, use_forward_train)
        assert_almost_equal(numeric, computed, rtol, atol, (f"numeric gradient of {name}", "computed"))


def _central_differences(executor: Executor, name: str, weights: Any, step: float, is_train: bool) -> np.ndarray:
    argument = executor.arg_dict[name]
    point = argument.asnumpy()
    slopes = np.zeros_like(point)
    for place in np.ndindex(point.shape):
        middle, ends = point[place], []
        for offset in (step / 2, -step / 2):
            point[place] = middle + offset
            argument[:] = point
            outputs = executor.forward(is_train)
            total = sum(np.vdot(out.asnumpy().astype(float), weight) for out, weight in zip(outputs, weights))
            ends.append((float(point[place]), total))
        point[place] = middle
        (right, above), (left, below) = ends
        slopes[place] = (above - below) / (right - left or step)  # the step as it is after rounding
    argument[:] = point
    return slopes


def check_consistency(
    sym: Symbol | Sequence[Symbol],
    ctx_list: Sequence[Mapping[str, Any]],
    scale: float = 1.0,
    grad_req: Any = "write",
    arg_params: Mapping[str, Any] | None = None,
    aux_params: Mapping[str, Any] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    raise_on_err: bool = True,
    ground_truth: Mapping[str, Any] | None = None,
    equal_nan: bool = False,
    use_uniform: bool = False,
    rand_type: Any = np.float64,
) -> Mapping[str, Any]:
    """Assert that outputs and gradients agree between several bindings.

    Parameters
    ----------
    sym
        A symbol, or one for each binding.
    ctx_list
        For each binding, the keywords of `simple_bind`.
    scale, use_uniform, rand_type
        Arguments are drawn from a Gaussian, or uniformly between -0.92 and 0.92. They are then multiplied by `scale`,
        and rounded to the dtype `rand_type`.
    grad_req
        As for `simple_bind`.
    arg_params, aux_params
        Values by name, in place of random ones.
    rtol, atol, equal_nan
        As for `almost_equal`.
    raise_on_err
        With False, differences are only printed.
    ground_truth
        The right outputs and gradients, by name. By default, those of the most precise binding. It is returned.
    """
    symbols = [sym] * len(ctx_list) if isinstance(sym, Symbol) else sym
    executors = [symbol.simple_bind(grad_req=grad_req, **options) for symbol, options in zip(symbols, ctx_list)]
    coarsest = min((executor.outputs[0].dtype for executor in executors), key=lambda dtype: np.dtype(dtype).itemsize)

    def draw(shape: Any) -> np.ndarray:
        values = np.random.uniform(-0.92, 0.92, shape) if use_uniform else np.random.standard_normal(shape)
        return (values * scale).astype(rand_type)

    arguments = {name: draw(array.shape) for name, array in executors[0].arg_dict.items()} | dict(arg_params or {})
    heads: list[np.ndarray] = [
        np.random.standard_normal(output.shape).astype(coarsest) for output in executors[0].outputs
    ]
    results = []
    for executor in executors:
        executor.copy_params_from(arguments, aux_params, allow_extra_params=True)
        found = {name: out.asnumpy() for name, out in zip(symbols[0].list_outputs(), executor.forward())}
        if gradients := {name: array for name, array in executor.grad_dict.items() if array is not None}:
            executor.forward(is_train=True)
            executor.backward(heads)
        results.append(found | {name: array.asnumpy() for name, array in gradients.items()})
    truth = ground_truth or max(results, key=lambda found: next(iter(found.values())).itemsize)
    for number, found in enumerate(results):
        for name in found.keys() & truth.keys():
            try:
                assert_almost_equal(found[name], truth[name], rtol, atol, (f"{name} #{number}", "truth"), equal_nan)
            except AssertionError as error:
                if raise_on_err:
                    raise
                print(error)
    return truth


def compare_optimizer(
    opt1: Any,
    opt2: Any,
    shape: Any,
    dtype: Any,
    w_stype: str = DENSE,
    g_stype: str = DENSE,
    rtol: float = 1e-4,
    atol: float = 1e-5,
    compare_states: bool = True,
    ntensors: int = 1,
) -> None:
    """Assert that one step of two optimizers agrees.

    Parameters
    ----------
    opt1, opt2
        The first gets dense arrays.
    shape, dtype
        Of the weight. With a list of shapes, `opt2` updates all the weights in one call.
    w_stype, g_stype
        The storage types of the weight and of the gradient that `opt2` gets.
    rtol, atol
        As for `almost_equal`.
    compare_states
        Whether the states must agree too.
    ntensors
        Has no effect.
    """
    several = isinstance(shape, list)
    shapes = shape if several else [shape]
    weights = [rand_ndarray(one, w_stype, density=1, dtype=dtype) for one in shapes]
    gradients = [rand_ndarray(one, g_stype, dtype=dtype) for one in shapes]
    dense_weights, indices = [weight.tostype(DENSE) for weight in weights], list(range(len(shapes)))
    states1 = [opt1.create_state_multi_precision(i, dense_weights[i]) for i in indices]
    states2 = [opt2.create_state_multi_precision(i, weights[i]) for i in indices]
    for i in indices:
        opt1.update_multi_precision(i, dense_weights[i], gradients[i].tostype(DENSE), states1[i])
    opt2.update_multi_precision(*(group if several else group[0] for group in (indices, weights, gradients, states2)))
    compare_ndarray_tuple(states1 if compare_states else None, states2, rtol, atol)
    compare_ndarray_tuple(dense_weights, weights, rtol, atol)
