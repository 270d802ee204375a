"""The built-in optimizers. With `lazy_update`, the rows absent from a row_sparse gradient are left alone."""

from __future__ import annotations

import math
from typing import Any

from symrt.frontend.ndarray import NDArray
from symrt.ops.internal.apply_rule import apply_rule, find_rule
from symrt.storage.buffers import DENSE, Buffer, RowSparse, RowSparseBase
from symrt.training.optimizers.base import Index, Rule, RuleOptimizer, register
from symrt.training.optimizers.schedules import DefaultRate

_ADAM_RATE, _ADAMAX_RATE, _FTRL_RATE, _RMSPROP_RATE = map(DefaultRate, (0.001, 0.002, 0.1, 0.001))


@register
class SGD(RuleOptimizer):
    """Stochastic gradient descent: m = momentum * m - lr * (g + wd * w); w += m.

    Parameters
    ----------
    momentum : float
        The share of the last step that is carried into the next. With 0 there is no state.
    lazy_update : bool
        Leave alone the rows that a row_sparse gradient does not store.
    **kwargs
        Those of `Optimizer`.
    """

    _master_comes_first = _keeps_squares = False
    _rule_with_momentum = "sgd_mom_update"

    def __init__(self, momentum: float = 0.0, lazy_update: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.momentum = momentum
        self.lazy_update = lazy_update

    def _rule(self, index: Index) -> Rule:
        return (self._rule_with_momentum, {"momentum": self.momentum}) if self.momentum else ("sgd_update", {})

    def _state_count(self) -> int:
        return 1 if self.momentum else 0


@register
class NAG(SGD):
    """Nesterov's accelerated gradient.

    Parameters
    ----------
    momentum : float
        The share of the last step that is carried into the next. With 0 there is no state.
    lazy_update : bool, optional
        Leave alone the rows that a row_sparse gradient does not store. By default, only without momentum or for a
        variable that is declared with `sparse_grad`.
    **kwargs
        Those of `Optimizer`.
    """

    _is_lazy_by_default = False
    _rule_with_momentum = "nag_mom_update"

    def __init__(self, momentum: float = 0.0, *, lazy_update: bool | None = None, **kwargs: Any) -> None:
        super().__init__(momentum, **kwargs)
        self._choose_laziness(lazy_update, default=not momentum)


@register
class Adam(RuleOptimizer):
    """Adam. The decay `wd` is added to the gradient.

    Parameters
    ----------
    learning_rate : float
        The size of a step.
    beta1, beta2 : float
        How much of the running means of the gradient and of its square each step keeps.
    epsilon : float
        Is added to the root of the second, so that nothing is divided by zero.
    lazy_update : bool
        Leave alone the rows that a row_sparse gradient does not store.
    **kwargs
        Those of `Optimizer`.
    """

    _operator = "adam_update"
    _corrects_bias = True

    def __init__(
        self,
        learning_rate: float = _ADAM_RATE,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        lazy_update: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.beta1, self.beta2, self.epsilon = beta1, beta2, epsilon
        self.lazy_update = lazy_update

    def _rule(self, index: Index) -> Rule:
        return self._operator, {"beta1": self.beta1, "beta2": self.beta2, "epsilon": self.epsilon}

    def _state_count(self) -> int:
        return 2

    def _bias_correction(self, index: Index) -> float:
        steps = self._index_update_count[index]
        return math.sqrt(1 - self.beta2**steps) / (1 - self.beta1**steps)

    def _rates(self, index: Index) -> tuple[float, float]:
        return self._get_lr(index) * self._bias_correction(index), self._get_wd(index)


@register
class AdamW(Adam):
    """Adam with decoupled decay.

    Parameters
    ----------
    learning_rate : float
        The size of a step.
    beta1, beta2 : float
        How much of the running means of the gradient and of its square each step keeps.
    epsilon : float
        Is added to the root of the second, so that nothing is divided by zero.
    lazy_update : bool
        Leave alone the rows that a row_sparse gradient does not store.
    wd : float
        Each step also takes lr * wd * w from the weight.
    **kwargs
        Those of `Optimizer`.
    """

    _operator = "_adamw_update"

    def __init__(
        self,
        learning_rate: float = _ADAM_RATE,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        lazy_update: bool = True,
        wd: float = 0.01,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, beta1, beta2, epsilon, lazy_update, wd=wd, **kwargs)

    def _rates(self, index: Index) -> tuple[float, float]:
        lr = self._get_lr(index)
        return lr * self._bias_correction(index), lr * self._get_wd(index)


@register
class AdaGrad(RuleOptimizer):
    """AdaGrad: h += g * g; w -= lr * (g / sqrt(h + eps) + wd * w).

    Parameters
    ----------
    eps : float
        Is added to h, so that nothing is divided by zero.
    lazy_update : bool
        Leave alone the rows that a row_sparse gradient does not store.
    **kwargs
        Those of `Optimizer`.
    """

    _operator = "_sparse_adagrad_update"

    def __init__(self, eps: float = 1e-7, *, lazy_update: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.float_stable_eps = eps
        self.lazy_update = lazy_update

    def _rule(self, index: Index) -> Rule:
        return self._operator, {"epsilon": self.float_stable_eps}

    def _state_count(self) -> int:
        return 1


@register
class RowWiseAdaGrad(AdaGrad):
    """AdaGrad with one state value a row: h += mean(g * g) over the row.

    Parameters
    ----------
    eps : float
        Is added to h, so that nothing is divided by zero.
    lazy_update : bool
        Leave alone the rows that a row_sparse gradient does not store.
    **kwargs
        Those of `Optimizer`.
    """

    _operator = "_rowwise_adagrad_update"

    def create_state(self, index: Index, weight: NDArray) -> NDArray:
        return self._new_state(DENSE, weight.shape[:1], weight._buffer)


@register
class Ftrl(RuleOptimizer):
    """Follow the regularised leader. It is lazy only for a row_sparse weight.

    Parameters
    ----------
    lamda1 : float
        The L1 penalty.
    learning_rate : float
        The size of a step.
    beta : float
        Is added to the root of the squared gradients, and so bounds the first steps.
    warm_start : bool, optional
        FTRL computes each weight from its states. With True these start so that they give the weight's value, and with
        False at zero, which discards it. By default it discards only what a Module's initializer drew at random.
    **kwargs
        Those of `Optimizer`.
    """

    _is_lazy_by_default = False
    _zeroes_rows = _derives_weights = True

    def __init__(
        self,
        lamda1: float = 0.01,
        learning_rate: float = _FTRL_RATE,
        beta: float = 1,
        *,
        warm_start: bool | None = None,
        **kwargs: Any,
    ) -> None:
        # As in MXNet, a schedule's default rate comes before this one's.
        super().__init__(learning_rate=None if learning_rate is _FTRL_RATE else learning_rate, **kwargs)
        self.lr = float(learning_rate)
        self.lamda1, self.beta, self.warm_start = lamda1, beta, warm_start

    def _rule(self, index: Index) -> Rule:
        is_warm = index not in self._drawn if self.warm_start is None else self.warm_start
        return "_ftrl_warm_update" if is_warm else "ftrl_update", {"lamda1": self.lamda1, "beta": self.beta}

    def _go_on_from(self, index: Index, weight: Buffer, before: Buffer, state: Any) -> None:
        if self.warm_start is False:
            return
        if isinstance(weight, RowSparseBase) and isinstance(before, RowSparse) and not weight.is_full:
            with weight.device.current():  # the rule visits the rows of `before`, and the weight may have gained some
                before.set(weight.indices, before.read_rows(weight.indices))
        rule, states = find_rule("_ftrl_restart", self._rule(index)[1]), [array._buffer for array in state]
        apply_rule(rule, weight, before, states, *self._rates(index), 1.0)

    def _state_count(self) -> int:
        return 2


@register
class RMSProp(RuleOptimizer):
    """RMSProp, which divides the gradient by the root of its running mean square.

    Parameters
    ----------
    learning_rate : float
        The size of a step.
    gamma1 : float
        How much of the running means each step keeps.
    gamma2 : float
        The momentum, if it is `centered`.
    epsilon : float
        Is added under the root, so that nothing is divided by zero.
    centered : bool
        Use Graves's version, which divides by the running standard deviation.
    clip_weights : float, optional
        After a step, each weight is cut to this size.
    lazy_update : bool, optional
        Leave alone the rows that a row_sparse gradient does not store. By default, only for a variable that is declared
        with `sparse_grad`.
    **kwargs
        Those of `Optimizer`.
    """

    _is_lazy_by_default = False

    def __init__(
        self,
        learning_rate: float = _RMSPROP_RATE,
        gamma1: float = 0.9,
        gamma2: float = 0.9,
        epsilon: float = 1e-8,
        centered: bool = False,
        clip_weights: float | None = None,
        *,
        lazy_update: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.gamma1, self.gamma2, self.epsilon = gamma1, gamma2, epsilon
        self.centered, self.clip_weights = centered, clip_weights
        self._choose_laziness(lazy_update)

    def _rule(self, index: Index) -> Rule:
        attrs = {"gamma1": self.gamma1, "epsilon": self.epsilon, "clip_weights": self.clip_weights or -1.0}
        return ("rmspropalex_update", attrs | {"gamma2": self.gamma2}) if self.centered else ("rmsprop_update", attrs)

    def _state_count(self) -> int:
        return 3 if self.centered else 1

    def _pack(self, states: list[NDArray]) -> tuple[NDArray, ...]:
        return tuple(states)


@register
class AdaDelta(RuleOptimizer):
    """AdaDelta, which has no learning rate.

    Parameters
    ----------
    rho : float
        How much of the running mean squares, of the gradient and of the step, each step keeps.
    epsilon : float
        Is added to both, and so sets the size of the first steps.
    lazy_update : bool, optional
        Leave alone the rows that a row_sparse gradient does not store. By default, only for a variable that is declared
        with `sparse_grad`.
    **kwargs
        Those of `Optimizer`.
    """

    _is_lazy_by_default = False

    def __init__(
        self, rho: float = 0.9, epsilon: float = 1e-5, *, lazy_update: bool | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.rho, self.epsilon = rho, epsilon
        self._choose_laziness(lazy_update)

    def _rule(self, index: Index) -> Rule:
        return "_adadelta_update", {"rho": self.rho, "epsilon": self.epsilon}

    def _state_count(self) -> int:
        return 2


@register
class Adamax(RuleOptimizer):
    """Adam with a decaying maximum in place of the second moment.

    Parameters
    ----------
    learning_rate : float
        The size of a step.
    beta1, beta2 : float
        How much of the gradient's running mean, and of its largest size, each step keeps.
    lazy_update : bool, optional
        Leave alone the rows that a row_sparse gradient does not store. By default, only for a variable that is declared
        with `sparse_grad`.
    **kwargs
        Those of `Optimizer`.
    """

    _is_lazy_by_default = False
    _corrects_bias = True

    def __init__(
        self,
        learning_rate: float = _ADAMAX_RATE,
        beta1: float = 0.9,
        beta2: float = 0.999,
        *,
        lazy_update: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.beta1, self.beta2 = beta1, beta2
        self._choose_laziness(lazy_update)

    def _rule(self, index: Index) -> Rule:
        return "_adamax_update", {"beta1": self.beta1, "beta2": self.beta2}

    def _state_count(self) -> int:
        return 2

    def _rates(self, index: Index) -> tuple[float, float]:
        return self._get_lr(index) / (1 - self.beta1 ** self._index_update_count[index]), self._get_wd(index)
