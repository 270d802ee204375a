"""Learning-rate schedules. Each is a pure function of the update count, so a resumed run needs only that count."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Sequence

from symrt.storage.errors import MXNetValueError


class DefaultRate(float):
    """A rate that a signature supplies, as opposed to one that was asked for."""


_BASE_LR = DefaultRate(0.01)


class LRScheduler:
    """Base of the schedules: calling one with the number of updates so far gives the learning rate.

    Parameters
    ----------
    base_lr : float
        The rate at the end of the warm-up. If it is left out, it is the optimizer's `learning_rate`.
    warmup_steps : int
        The number of updates in the warm-up.
    warmup_begin_lr : float
        The rate at its start.
    warmup_mode : {'linear', 'constant'}
        Whether the rate rises to `base_lr` during the warm-up, or stays at `warmup_begin_lr`.
    """

    _asked_lr: float | None = None

    def __init__(
        self, base_lr: float = _BASE_LR, warmup_steps: int = 0, warmup_begin_lr: float = 0, warmup_mode: str = "linear"
    ) -> None:
        if warmup_steps < 0:
            raise MXNetValueError(f"warmup_steps must not be negative, got {warmup_steps}")
        if warmup_begin_lr > base_lr:
            raise MXNetValueError(f"warmup_begin_lr ({warmup_begin_lr}) must not exceed base_lr ({base_lr})")
        if warmup_mode not in ("linear", "constant"):
            raise MXNetValueError(f"warmup_mode must be 'linear' or 'constant', got {warmup_mode!r}")
        # A subclass may pass on a default of its own, which cannot be told from a rate that was asked for.
        is_asked = not isinstance(base_lr, DefaultRate) and type(self).__call__ is LRScheduler.__call__
        self._asked_lr = base_lr if is_asked else None
        self.base_lr = base_lr = float(base_lr)
        self.warmup_steps = warmup_steps
        self.warmup_begin_lr = warmup_begin_lr
        self.warmup_final_lr = base_lr
        self.warmup_mode = warmup_mode

    def _take_rate(self, learning_rate: float) -> None:
        """Start from an optimizer's rate, unless that is only its default and `base_lr` was asked for."""
        if self._asked_lr is None:
            self.base_lr = self.warmup_final_lr = float(learning_rate)
        elif not (isinstance(learning_rate, DefaultRate) or math.isclose(learning_rate, self._asked_lr)):
            raise MXNetValueError(
                f"the optimizer's learning_rate is {learning_rate}, but its schedule's base_lr is {self._asked_lr}. "
                "Give only one of them, or the same rate as both"
            )

    def get_warmup_lr(self, num_update: int) -> float:
        """The rate at step `num_update`, which is before `warmup_steps`."""
        if self.warmup_mode == "constant":
            return self.warmup_begin_lr
        return self.warmup_begin_lr + (self.warmup_final_lr - self.warmup_begin_lr) * num_update / self.warmup_steps

    def __call__(self, num_update: int) -> float:
        return self.get_warmup_lr(num_update) if num_update < self.warmup_steps else self._after_warmup(num_update)

    def _after_warmup(self, num_update: int) -> float:
        raise NotImplementedError(f"{type(self).__name__} must define __call__(num_update)")


def _checked_factor(factor: float) -> float:
    if factor > 1:
        raise MXNetValueError(f"factor must be at most 1, got {factor}")
    return factor


class FactorScheduler(LRScheduler):
    """Multiply the rate by `factor` after every `step` updates, down to `stop_factor_lr`.

    Parameters
    ----------
    step : int
        The number of updates between two drops.
    factor : float
        At most 1.
    stop_factor_lr : float
        The lowest rate.
    base_lr, warmup_steps, warmup_begin_lr, warmup_mode
        As for `LRScheduler`.
    """

    def __init__(
        self,
        step: int,
        factor: float = 1,
        stop_factor_lr: float = 1e-8,
        base_lr: float = _BASE_LR,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        super().__init__(base_lr, warmup_steps, warmup_begin_lr, warmup_mode)
        if step < 1:
            raise MXNetValueError(f"step must be at least 1, got {step}")
        self.step = step
        self.factor = _checked_factor(factor)
        self.stop_factor_lr = stop_factor_lr

    def _after_warmup(self, num_update: int) -> float:
        drops = math.ceil(num_update / self.step) - 1
        return max(self.base_lr * self.factor**drops, self.stop_factor_lr) if drops > 0 else self.base_lr


class MultiFactorScheduler(LRScheduler):
    """Multiply the rate by `factor` after each of the update counts listed in `step`.

    Parameters
    ----------
    step : list of int
        In increasing order.
    factor : float
        At most 1.
    base_lr, warmup_steps, warmup_begin_lr, warmup_mode
        As for `LRScheduler`.
    """

    def __init__(
        self,
        step: Sequence[int],
        factor: float = 1,
        base_lr: float = _BASE_LR,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        super().__init__(base_lr, warmup_steps, warmup_begin_lr, warmup_mode)
        if (
            not isinstance(step, Sequence)
            or not step
            or step[0] < 1
            or any(a >= b for a, b in itertools.pairwise(step))
        ):
            raise MXNetValueError(f"step must be a list of increasing update counts, each at least 1, got {step!r}")
        self.step = list(step)
        self.factor = _checked_factor(factor)

    def _after_warmup(self, num_update: int) -> float:
        return self.base_lr * self.factor ** bisect.bisect_left(self.step, num_update)


class _Annealing(LRScheduler):
    """Falls from `base_lr` at the end of the warm-up to `final_lr` at `max_update`, and stays there."""

    def __init__(
        self,
        max_update: int,
        base_lr: float = _BASE_LR,
        final_lr: float = 0,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        super().__init__(base_lr, warmup_steps, warmup_begin_lr, warmup_mode)
        if max_update < 1:
            raise MXNetValueError(f"max_update must be at least 1, got {max_update}")
        self.base_lr_orig = self.base_lr
        self.max_update = max_update
        self.final_lr = final_lr

    def _take_rate(self, learning_rate: float) -> None:
        if not isinstance(learning_rate, DefaultRate):  # as in MXNet, its own default comes before an optimizer's
            super()._take_rate(learning_rate)
            self.base_lr_orig = self.base_lr

    def _after_warmup(self, num_update: int) -> float:
        if num_update >= self.max_update:
            return self.final_lr
        progress = (num_update - self.warmup_steps) / (self.max_update - self.warmup_steps)
        return self.final_lr + (self.base_lr_orig - self.final_lr) * self._remaining(progress)

    def _remaining(self, progress: float) -> float:
        raise NotImplementedError


class PolyScheduler(_Annealing):
    """Lower the rate from `base_lr` to `final_lr` at `max_update`, along a polynomial of degree `pwr`.

    Parameters
    ----------
    max_update : int
        The number of updates, with those of the warm-up, after which the rate stays.
    pwr : float
        With 1 the rate falls in a straight line.
    final_lr : float
        The rate from then on.
    base_lr, warmup_steps, warmup_begin_lr, warmup_mode
        As for `LRScheduler`.
    """

    def __init__(
        self,
        max_update: int,
        base_lr: float = _BASE_LR,
        pwr: float = 2,
        final_lr: float = 0,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        super().__init__(max_update, base_lr, final_lr, warmup_steps, warmup_begin_lr, warmup_mode)
        self.power = pwr

    def _remaining(self, progress: float) -> float:
        return (1 - progress) ** self.power


class CosineScheduler(_Annealing):
    """Lower the rate from `base_lr` to `final_lr` at `max_update`, along half a cosine wave.

    Parameters
    ----------
    max_update : int
        The number of updates, with those of the warm-up, after which the rate stays.
    final_lr : float
        The rate from then on.
    base_lr, warmup_steps, warmup_begin_lr, warmup_mode
        As for `LRScheduler`.
    """

    def _remaining(self, progress: float) -> float:
        return (1 + math.cos(math.pi * progress)) / 2
