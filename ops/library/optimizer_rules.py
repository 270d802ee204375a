"""The optimizers' update rules. Each formula gives the new weight and then the new states.

A rule's `catch_up` says what any number of its steps with no gradient add up to: see ops/core/catch_up.py.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from symrt.ops.core import attributes as attr
from symrt.ops.core import formula as f
from symrt.ops.core.attributes import Attribute, Attrs
from symrt.ops.core.catch_up import MOST_ERROR, CatchUp, Matrix, closed_form
from symrt.ops.core.formula import Expr, Operand
from symrt.ops.core.kernel import Call, Step
from symrt.ops.core.misfits import has_fractions
from symrt.ops.core.record import ANY, StorageRule, define
from symrt.ops.core.update_rule import GRAD, LR, RESCALE_GRAD, ROW_MEAN, WD, WEIGHT, UpdateRule, state
from symrt.ops.internal.apply_rule import apply_rule, check_operands
from symrt.storage.buffers import STYPES

Results = Callable[..., tuple[Expr, ...]]

_TINY = 1e-60  # so that two sums of 0 have a ratio of 1. It hides that the history drops those below LEAST_ENTRY
_NO_SPREAD = 1e-9  # likewise for two spreads that are 0 but for rounding
_FEW_POWERS, _MORE_POWERS = (0, -1), (0, -1, 1, -2)  # of `_adam_move`'s sums. More are slower, and suit more betas
_LONG_GAP = 4096  # steps, after which any mean that the closed form suits has gone
_SETTINGS = {"wd": attr.real(0.0), "rescale_grad": attr.real(1.0), "clip_gradient": attr.real(-1.0)}
_LAZY = {"lazy_update": attr.flag(True)}
_MOMENTS = {"beta1": attr.real(0.9), "beta2": attr.real(0.999), "epsilon": attr.real(1e-8)}
_CLIP_WEIGHTS = {"clip_weights": attr.real(-1.0)}


def _prepare(call: Call) -> Step:
    (weight, grad, *states), (out,), attrs = call.inputs, call.outputs, call.attrs
    assert call.op.update is not None
    rule = call.op.update(attrs)
    check_operands(rule, out, grad, states)

    def step() -> None:
        out.assign(weight)
        apply_rule(rule, out, grad, states, attrs.lr, attrs.wd, attrs.rescale_grad)

    return step


def _rule(
    name: str,
    states: Sequence[str] = (),
    attrs: Mapping[str, Attribute] | None = None,
    last_attrs: Mapping[str, Attribute] | None = None,
    lazy: bool = False,
    internal: bool = False,
    **traits: Callable[[Attrs], object],
) -> Callable[[Results], Results]:
    """Define an update operator from a function of its attributes and its states. `traits` are UpdateRule's."""

    def register(results: Results) -> Results:
        @functools.lru_cache(64)
        def update(given: Attrs) -> UpdateRule:
            formulas = results(given, *map(state, range(len(states))))
            settings: dict = {trait: decide(given) for trait, decide in traits.items()}
            return UpdateRule(formulas, getattr(given, "lazy_update", lazy), **settings)

        define(
            name,
            results.__doc__ or "",
            internal=internal,
            inputs=("weight", "grad", *states),
            attrs={"lr": attr.real(), **(attrs or {}), **_SETTINGS, **(last_attrs or {})},
            storage=[StorageRule((stype,) + (ANY,) * (1 + len(states)), stype) for stype in STYPES],
            prepare=_prepare,
            mutates=tuple(range(2, 2 + len(states))),
            update=update,
            misfit=has_fractions,
        )
        return results

    return register


def _clipped(value: Expr, bound: float) -> Expr:
    return f.maximum(f.minimum(value, bound), -bound) if bound >= 0 else value


def _gradient(attrs: Attrs) -> Expr:
    return _clipped(RESCALE_GRAD * GRAD, attrs.clip_gradient)


def _decayed_gradient(attrs: Attrs) -> Expr:
    """The gradient with weight decay added before clipping."""
    return _clipped(RESCALE_GRAD * GRAD + WD * WEIGHT, attrs.clip_gradient)


def _blend(average: Expr, value: Expr, keep: float) -> Expr:
    return keep * average + (1 - keep) * value


def _idle(
    step: Mapping[tuple[int, int], Operand],
    states: int,
    results: Callable[..., Sequence[Expr]],
    takes_decay: bool = True,
    error: float = 0.0,
) -> CatchUp:
    """`results` takes a product of steps' matrices and the first `states`. It gives the weight, and those."""
    moved = [state(i) for i in range(states)]
    return closed_form(step, (LR, WD), [WEIGHT, *moved], lambda product: results(product, *moved), takes_decay, error)


def _shrunk(product: Matrix) -> Expr:
    """The decayed weight. A factor so near to 1 would round the same way every time, and that would add up."""
    return WEIGHT + (product[0, 0] - 1) * WEIGHT


def _idle_decay(attrs: Attrs) -> CatchUp:
    return _idle({(0, 0): 1 - LR * WD}, 0, lambda product: [_shrunk(product)])


def _idle_momentum(attrs: Attrs, looks_ahead: bool = False) -> CatchUp:
    """The weight and its momentum are linear in each other."""
    keep, decay = attrs.momentum, LR * WD
    of_weight = (1 - (1 + keep) * decay, keep * keep) if looks_ahead else (1 - decay, keep)
    step = {(0, 0): of_weight[0], (0, 1): of_weight[1], (1, 0): -decay, (1, 1): keep}
    return _idle(step, 1, lambda p, mom: [_shrunk(p) + p[0, 1] * mom, p[1, 0] * WEIGHT + p[1, 1] * mom])


def _idle_adam(attrs: Attrs, decouples: bool = False) -> CatchUp:
    """Step j moves the weight by lr * beta1**j * mean / (sqrt(beta2**j * var) + epsilon). See `_adam_move`."""
    beta1, beta2 = attrs.beta1, attrs.beta2
    powers = _FEW_POWERS if _error_of_adam(beta1, beta2, _FEW_POWERS) <= MOST_ERROR / 10 else _MORE_POWERS
    step: dict[tuple[int, int], Operand] = {(0, 0): 1 - WD}
    for i, ratio in enumerate(_adam_ratios(beta1, beta2, powers), 1):
        step |= {(0, i): LR * ratio, (i, i): ratio}
    of_mean, of_var = (1, 1), (len(powers) + 1,) * 2
    step[of_var] = beta2

    def results(p: Matrix, mean: Expr, var: Expr) -> list[Expr]:
        sums = {power: p[0, i] for i, power in enumerate(powers, 1)}
        return [_shrunk(p) - _adam_move(sums, mean, f.sqrt(var), attrs.epsilon), p[of_mean] * mean, p[of_var] * var]

    return _idle(step, 2, results, decouples, _error_of_adam(beta1, beta2, powers))


def _adam_ratios(beta1: float, beta2: float, powers: Sequence[int]) -> list[float]:
    return [beta1 * max(beta2, _TINY) ** (power / 2) for power in powers]


def _adam_move(sums: Mapping[int, Any], mean: Any, root: Any, epsilon: float) -> Any:
    """The sum of lr * beta1**j * mean / (x * root + epsilon) over the steps j, where x is sqrt(beta2**j).

    `sums[k]` is that of lr * beta1**j * x**k. This is Gauss's rule, with one point from two sums or two from four. It
    is exact where epsilon is nothing, and where it is all.
    """
    padded = {power: total + _TINY for power, total in sums.items()}
    typical = padded[0] / padded[-1]  # x
    divisor = typical * root + epsilon
    move = sums[0] * mean / divisor
    if len(sums) == len(_FEW_POWERS):
        return move
    # How widely x is spread, as it counts where epsilon is all and where it is nothing.
    high, low = padded[1] / padded[0] / typical - 1, padded[-2] / padded[-1] * typical - 1
    share = epsilon / divisor
    return move - move * high * share * (1 - share) / (share + (1 - share) * ((high + _NO_SPREAD) / (low + _NO_SPREAD)))


def _error_of_adam(beta1: float, beta2: float, powers: Sequence[int]) -> float:
    """The largest, over an endless gap at a constant rate. It is where epsilon is about the root of `var`."""
    ratios = _adam_ratios(beta1, beta2, powers)
    if not all(0 <= ratio < 1 for ratio in ratios) or beta2 <= 0:
        return math.inf
    roots, steps = np.geomspace(1 / 16, 16, 17), np.arange(_LONG_GAP)[:, None]
    exact = (beta1**steps / (roots * beta2 ** (steps / 2) + 1)).sum(axis=0)
    closed = _adam_move({power: 1 / (1 - ratio) for power, ratio in zip(powers, ratios)}, 1, roots, 1)
    return float(abs(closed / exact - 1).max())


def _idle_adamax(attrs: Attrs) -> CatchUp:
    ratio = attrs.beta1 / attrs.beta2 if attrs.beta2 > 0 else math.inf
    step = {(0, 0): 1, (0, 1): LR * ratio, (1, 1): ratio, (2, 2): attrs.beta1, (3, 3): attrs.beta2}

    def results(p: Matrix, mean: Expr, peak: Expr) -> list[Expr]:
        return [WEIGHT - p[0, 1] * f.where(f.equal(peak, 0), 0, mean / peak), p[2, 2] * mean, p[3, 3] * peak]

    return _idle(step, 2, results, False, 0 if abs(ratio) < 1 else math.inf)


def _idle_adadelta(attrs: Attrs) -> CatchUp:
    step = {(0, 0): 1 - WD, (1, 1): attrs.rho}
    return _idle(step, 2, lambda p, acc_g, acc_delta: [_shrunk(p), p[1, 1] * acc_g, p[1, 1] * acc_delta])


def _idle_rmsprop(attrs: Attrs) -> CatchUp:
    return _idle({(0, 0): attrs.gamma1}, 1, lambda p, n: [_clipped(WEIGHT, attrs.clip_weights), p[0, 0] * n], False)


def _idle_centered_rmsprop(attrs: Attrs) -> CatchUp | None:
    def results(p: Matrix, n: Expr, g: Expr, delta: Expr) -> list[Expr]:
        return [WEIGHT + p[0, 1] * delta, p[2, 2] * n, p[2, 2] * g, p[1, 1] * delta]

    step = {(0, 0): 1, (0, 1): attrs.gamma2, (1, 1): attrs.gamma2, (2, 2): attrs.gamma1}
    return _idle(step, 3, results, False) if attrs.clip_weights < 0 else None


@_rule("sgd_update", last_attrs=_LAZY, catch_up=_idle_decay)
def _sgd(attrs: Attrs) -> tuple[Expr, ...]:
    """A step of gradient descent."""
    return (WEIGHT - LR * (_gradient(attrs) + WD * WEIGHT),)


@_rule("sgd_mom_update", ["mom"], {"momentum": attr.real(0.0)}, _LAZY, catch_up=_idle_momentum)
def _momentum(attrs: Attrs, mom: Expr) -> tuple[Expr, ...]:
    """A step of gradient descent with momentum. The state includes the learning rate."""
    mom = attrs.momentum * mom - LR * (_gradient(attrs) + WD * WEIGHT)
    return WEIGHT + mom, mom


@_rule(
    "nag_mom_update",
    ["mom"],
    {"momentum": attr.real(0.0)},
    catch_up=functools.partial(_idle_momentum, looks_ahead=True),
)
def _nesterov(attrs: Attrs, mom: Expr) -> tuple[Expr, ...]:
    """A step of gradient descent with Nesterov's momentum."""
    descent = LR * (_gradient(attrs) + WD * WEIGHT)
    mom = attrs.momentum * mom - descent
    return WEIGHT + attrs.momentum * mom - descent, mom


@_rule("adam_update", ["mean", "var"], _MOMENTS, _LAZY, catch_up=_idle_adam)
def _adam(attrs: Attrs, mean: Expr, var: Expr) -> tuple[Expr, ...]:
    """A step of Adam. Bias correction is left to the learning rate."""
    grad = _decayed_gradient(attrs)
    mean, var = _blend(mean, grad, attrs.beta1), _blend(var, grad * grad, attrs.beta2)
    return WEIGHT - LR * mean / (f.sqrt(var) + attrs.epsilon), mean, var


@_rule(
    "_adamw_update",
    ["mean", "var"],
    _MOMENTS,
    _LAZY,
    internal=True,
    catch_up=functools.partial(_idle_adam, decouples=True),
)
def _adamw(attrs: Attrs, mean: Expr, var: Expr) -> tuple[Expr, ...]:
    """A step of Adam whose weight decay is apart from the gradient, and from the learning rate."""
    grad = _gradient(attrs)
    mean, var = _blend(mean, grad, attrs.beta1), _blend(var, grad * grad, attrs.beta2)
    return WEIGHT - (LR * mean / (f.sqrt(var) + attrs.epsilon) + WD * WEIGHT), mean, var


@_rule(
    "_adamax_update",
    ["mean", "peak"],
    {"beta1": attr.real(0.9), "beta2": attr.real(0.999)},
    internal=True,
    catch_up=_idle_adamax,
)
def _adamax(attrs: Attrs, mean: Expr, peak: Expr) -> tuple[Expr, ...]:
    """A step of Adamax. Bias correction is left to the learning rate."""
    grad = _decayed_gradient(attrs)
    mean, peak = _blend(mean, grad, attrs.beta1), f.maximum(attrs.beta2 * peak, abs(grad))
    return WEIGHT - LR * f.where(f.equal(peak, 0), 0, mean / peak), mean, peak


def _adagrad_step(attrs: Attrs, history: Expr) -> tuple[Expr, ...]:
    return WEIGHT - LR * (_gradient(attrs) / f.sqrt(history + attrs.epsilon) + WD * WEIGHT), history


def _squared_gradient(attrs: Attrs) -> Expr:
    return _gradient(attrs) * _gradient(attrs)


@_rule("_sparse_adagrad_update", ["history"], {"epsilon": attr.real(1e-7)}, lazy=True, catch_up=_idle_decay)
def _adagrad(attrs: Attrs, history: Expr) -> tuple[Expr, ...]:
    """A step of AdaGrad."""
    return _adagrad_step(attrs, history + _squared_gradient(attrs))


@_rule(
    "_rowwise_adagrad_update",
    ["history"],
    {"epsilon": attr.real(1e-7)},
    lazy=True,
    internal=True,
    row_mean_of=_squared_gradient,
    catch_up=_idle_decay,
)
def _rowwise_adagrad(attrs: Attrs, history: Expr) -> tuple[Expr, ...]:
    """A step of AdaGrad with one state value a row."""
    return _adagrad_step(attrs, history + ROW_MEAN)


@_rule(
    "_adadelta_update",
    ["acc_g", "acc_delta"],
    {"rho": attr.real(0.9), "epsilon": attr.real(1e-5)},
    internal=True,
    catch_up=_idle_adadelta,
)
def _adadelta(attrs: Attrs, acc_g: Expr, acc_delta: Expr) -> tuple[Expr, ...]:
    """A step of AdaDelta, which has no learning rate."""
    acc_g = _blend(acc_g, _squared_gradient(attrs), attrs.rho)
    delta = f.sqrt(acc_delta + attrs.epsilon) / f.sqrt(acc_g + attrs.epsilon) * _gradient(attrs)
    return WEIGHT - (delta + WD * WEIGHT), acc_g, _blend(acc_delta, delta * delta, attrs.rho)


def _ftrl_rule(name: str, internal: bool = False) -> Callable[[Results], Results]:
    attrs = {"lamda1": attr.real(0.01), "beta": attr.real(1.0)}
    return _rule(name, ["z", "n"], attrs, lazy=True, internal=internal, lazy_needs_sparse_weight=lambda attrs: True)


def _ftrl_step(attrs: Attrs, z: Expr, n: Expr) -> tuple[Expr, ...]:
    total = n + _squared_gradient(attrs)
    z = z + _gradient(attrs) - (f.sqrt(total) - f.sqrt(n)) * WEIGHT / LR
    shrunk = f.where(z > 0, attrs.lamda1, -attrs.lamda1) - z
    return f.where(abs(z) <= attrs.lamda1, 0, shrunk / _ftrl_divisor(attrs, total)), z, total


def _ftrl_divisor(attrs: Attrs, n: Expr) -> Expr:
    return (attrs.beta + f.sqrt(n)) / LR + WD


def _z_of_weight(attrs: Attrs, n: Expr) -> Expr:
    """The `z` from which FTRL computes the present weight."""
    penalty = f.where(WEIGHT > 0, attrs.lamda1, f.where(WEIGHT < 0, -attrs.lamda1, 0))
    return -WEIGHT * _ftrl_divisor(attrs, n) - penalty


def _unless_rate_is_zero(results: Sequence[Expr], *states: Expr) -> tuple[Expr, ...]:
    """FTRL divides by the rate, which a schedule may start or end at 0."""
    return tuple(f.where(f.equal(LR, 0), old, new) for old, new in zip((WEIGHT, *states), results))


@_ftrl_rule("ftrl_update")
def _ftrl(attrs: Attrs, z: Expr, n: Expr) -> tuple[Expr, ...]:
    """A step of FTRL-Proximal. It is lazy only for a row_sparse weight."""
    return _unless_rate_is_zero(_ftrl_step(attrs, z, n), z, n)


@_ftrl_rule("_ftrl_warm_update", internal=True)
def _warm_ftrl(attrs: Attrs, z: Expr, n: Expr) -> tuple[Expr, ...]:
    """A step of FTRL-Proximal in which a weight that has had no gradient yet starts from the `z` that gives it."""
    weight, new_z, total = _ftrl_step(attrs, f.where(f.equal(n, 0), _z_of_weight(attrs, n), z), n)
    # Until then it keeps its bits, which computing it anew on every step would wear away.
    return _unless_rate_is_zero((f.where(f.equal(total, 0), WEIGHT, weight), new_z, total), z, n)


@_ftrl_rule("_ftrl_restart", internal=True)
def _restarted_ftrl(attrs: Attrs, z: Expr, n: Expr) -> tuple[Expr, ...]:
    """Makes FTRL go on from a weight that has been set. In place of a gradient it takes the weight as it was."""
    return _unless_rate_is_zero((WEIGHT, f.where(f.equal(WEIGHT, GRAD), z, _z_of_weight(attrs, n)), n), z, n)


@_rule(
    "rmsprop_update",
    ["n"],
    {"gamma1": attr.real(0.95), "epsilon": attr.real(1e-8)},
    _CLIP_WEIGHTS,
    catch_up=_idle_rmsprop,
)
def _rmsprop(attrs: Attrs, n: Expr) -> tuple[Expr, ...]:
    """A step of RMSProp."""
    grad = _decayed_gradient(attrs)
    n = _blend(n, grad * grad, attrs.gamma1)
    return _clipped(WEIGHT - LR * grad / f.sqrt(n + attrs.epsilon), attrs.clip_weights), n


@_rule(
    "rmspropalex_update",
    ["n", "g", "delta"],
    {"gamma1": attr.real(0.95), "gamma2": attr.real(0.9), "epsilon": attr.real(1e-8)},
    _CLIP_WEIGHTS,
    catch_up=_idle_centered_rmsprop,
)
def _centered_rmsprop(attrs: Attrs, n: Expr, g: Expr, delta: Expr) -> tuple[Expr, ...]:
    """A step of centered RMSProp with momentum."""
    grad = _decayed_gradient(attrs)
    n, g = _blend(n, grad * grad, attrs.gamma1), _blend(g, grad, attrs.gamma1)
    delta = attrs.gamma2 * delta - LR * grad / f.sqrt(n - g * g + attrs.epsilon)
    return _clipped(WEIGHT + delta, attrs.clip_weights), n, g, delta
