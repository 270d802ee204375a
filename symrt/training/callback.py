"""Functions for `Module.fit` to call after a batch, an epoch or an evaluation."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from symrt.data.batch import whole_number
from symrt.storage.atomic import Path
from symrt.storage.errors import MXNetValueError
from symrt.training.checkpoints.checkpoint import save_checkpoint
from symrt.training.metrics import classification, ranking, regression
from symrt.training.metrics.base import CompositeEvalMetric, EvalMetric, _registry

_MORE_IS_BETTER = (
    classification.AUC,
    classification.Accuracy,
    classification.BinaryAccuracy,
    classification.F1,
    classification.MCC,
    classification.PCC,
    classification.TopKAccuracy,
    ranking.NDCGAtK,
    ranking.RecallAtK,
    regression.PearsonCorrelation,
)
_LESS_IS_BETTER = (
    classification.CrossEntropy,
    classification.LogLoss,
    classification.NegativeLogLikelihood,
    classification.Perplexity,
    regression.Loss,
    regression.MAE,
    regression.MSE,
    regression.RMSE,
)
_MODES: dict[Any, str] = dict.fromkeys(_MORE_IS_BETTER, "max") | dict.fromkeys(_LESS_IS_BETTER, "min")


class BatchEndParam(NamedTuple):
    """What a batch or evaluation callback receives.

    Parameters
    ----------
    epoch, nbatch
        The number of the epoch, and of the batch in it.
    eval_metric
        The metric that is being measured, or None.
    locals
        Some of the loop's variables, by name. `locals['self']` is the module.
    """

    epoch: int
    nbatch: int
    eval_metric: Any
    locals: Any


class StopTraining(Exception):
    """A callback raises this to make `fit` return."""


class PeriodicSave:
    """An `epoch_end_callback` that keeps none of the arrays, and during which `fit` holds the module's lock."""

    def __init__(self, period: int, save: Callable[..., None]) -> None:
        self._period, self._save = max(1, int(period)), save

    def __call__(self, iter_no: int, sym: Any = None, arg: Any = None, aux: Any = None) -> None:
        if (iter_no + 1) % self._period == 0:
            self._save(iter_no + 1, sym, arg, aux)


def do_checkpoint(prefix: Path, period: int = 1) -> Callable[..., None]:
    """An `epoch_end_callback` that saves the symbol and the parameters under `prefix`, every `period` epochs."""
    return PeriodicSave(period, lambda epoch, *model: save_checkpoint(prefix, epoch, *model))


def module_checkpoint(
    mod: Any, prefix: Path, period: int = 1, save_optimizer_states: bool = False
) -> Callable[..., None]:
    """An `epoch_end_callback` that calls `mod.save_checkpoint`.

    Parameters
    ----------
    mod
        The Module.
    prefix, save_optimizer_states
        As in `Module.save_checkpoint`.
    period
        The number of epochs from one save to the next.
    """
    return PeriodicSave(period, lambda epoch, *_: mod.save_checkpoint(prefix, epoch, save_optimizer_states))


def log_train_metric(period: int, auto_reset: bool = False) -> Callable[[BatchEndParam], None]:
    """A `batch_end_callback` that logs the metric every `period` batches, and with `auto_reset` restarts it."""
    period = whole_number("period", period)

    def callback(param: BatchEndParam) -> None:
        if param.nbatch % period == 0 and param.eval_metric is not None:
            for name, value in param.eval_metric.get_name_value():
                logging.info("Iter[%d] Batch[%d] Train-%s=%f", param.epoch, param.nbatch, name, value)
            if auto_reset:
                param.eval_metric.reset_local()

    return callback


class Speedometer:
    """A `batch_end_callback` that logs the speed and the metric.

    Parameters
    ----------
    batch_size
        The rows in a batch, from which the speed is computed.
    frequent
        The number of batches from one line to the next.
    auto_reset
        Whether each line's metric covers only the batches since the last.
    """

    def __init__(self, batch_size: int, frequent: int = 50, auto_reset: bool = True) -> None:
        if frequent < 1:
            raise MXNetValueError(f"frequent must be at least 1, got {frequent}")
        self.batch_size, self.frequent, self.auto_reset = batch_size, frequent, auto_reset
        self._last_batch = math.inf
        self._since = (0, 0.0)  # a batch number and the time at its end

    def __call__(self, param: BatchEndParam) -> None:
        batch, metric = param.nbatch, param.eval_metric
        is_new_epoch, self._last_batch = batch <= self._last_batch, batch
        if is_new_epoch:
            self._since = batch, time.perf_counter()
        elif batch % self.frequent == 0:
            first, start = self._since
            speed = (batch - first) * self.batch_size / max(time.perf_counter() - start, 1e-9)
            if metric is None:
                logging.info("Iter[%d] Batch [%d]\tSpeed: %.2f samples/sec", param.epoch, batch, speed)
            else:
                values = "".join(f"\t{name}={value:f}" for name, value in metric.get_name_value())
                span = f"{batch - self.frequent if self.auto_reset else 0}-{batch}"
                logging.info("Epoch[%d] Batch [%s]\tSpeed: %.2f samples/sec%s", param.epoch, span, speed, values)
                if self.auto_reset:
                    metric.reset_local()
            self._since = batch, time.perf_counter()


class EarlyStopping:
    """An `eval_end_callback` that ends `fit` once a validation metric has stopped improving.

    Afterwards it has `best_value`, `best_epoch` and `stopped_epoch`.

    Parameters
    ----------
    patience
        How many evaluations in a row may bring no improvement.
    metric
        The name of the value to watch, by default the first.
    mode
        'min' or 'max', whichever is better. A built-in metric needs none, nor does one that has a built-in's name.
    min_delta, min_ratio
        An improvement must exceed `min_delta`, and `min_ratio` times the best value.
    restore_best
        Whether `fit` returns with the parameters of `best_epoch`, at the cost of a copy of them.
    """

    best_value: float | None
    best_epoch: float | None
    stopped_epoch: float | None
    _put_best_back: Any
    _waited: int

    def __init__(
        self,
        patience: int = 3,
        metric: str | None = None,
        mode: str | None = None,
        min_delta: float = 0.0,
        restore_best: bool = True,
        min_ratio: float = 0.0,
    ) -> None:
        if patience < 1:
            raise MXNetValueError(f"patience must be at least 1, got {patience}")
        if mode not in (None, "min", "max"):
            raise MXNetValueError(f"mode must be 'min' or 'max', got {mode!r}")
        if not (min_delta >= 0 and min_ratio >= 0):
            raise MXNetValueError(f"min_delta and min_ratio must be at least 0, got {min_delta} and {min_ratio}")
        self.patience, self.metric, self.mode = patience, metric, mode
        self.min_delta, self.min_ratio, self.restore_best = min_delta, min_ratio, restore_best
        self._begin()

    def __call__(self, param: BatchEndParam) -> None:
        values = dict(param.eval_metric.get_name_value())
        name = self._watched(list(values))
        if self._observe(values[name], param.epoch, self._mode_for(param.eval_metric)) and self.restore_best:
            self._put_best_back = None  # so that there are never two copies
            self._put_best_back = param.locals["self"]._state.remember_values()
            if self not in (stoppers := param.locals.get("stoppers", [])):  # another callback calls this one
                stoppers.append(self)
        if self._waited >= self.patience:
            raise StopTraining(f"{name} has not improved since epoch {self.best_epoch}")

    def observe(self, value: float, epoch: float) -> bool:
        """For a loop of your own: whether `value` is the new best. When it is time to stop, `stopped_epoch` is set.

        Parameters
        ----------
        value, epoch
            The score, and when it was measured. `mode` tells which way it improves.
        """
        if self.mode is None:
            raise MXNetValueError("observe needs an EarlyStopping with mode='min' or 'max'")
        return self._observe(value, epoch, self.mode)

    def _observe(self, value: float, epoch: float, mode: str) -> bool:
        sign, best = 1 if mode == "max" else -1, self.best_value
        if best is None or math.isinf(best):
            is_better = not math.isnan(value) and (best is None or value * sign > best * sign)
        else:
            is_better = (value - best) * sign > max(self.min_delta, self.min_ratio * abs(best))
        if is_better:
            self.best_value, self.best_epoch = value, epoch
        self._waited = 0 if is_better else self._waited + 1
        self.stopped_epoch = epoch if self._waited >= self.patience else None
        return is_better

    def _begin(self) -> None:
        self.best_value = self.best_epoch = self.stopped_epoch = self._put_best_back = None
        self._waited = 0

    def _finish(self) -> None:
        if self._put_best_back is not None and self._waited:
            self._put_best_back()
        self._put_best_back = None

    def _watched(self, names: list[str]) -> str:
        if self.metric is not None and self.metric not in names:
            raise MXNetValueError(f"EarlyStopping watches {self.metric!r}, but the validation metrics are {names}")
        return self.metric or names[0]

    def _mode_for(self, eval_metric: EvalMetric) -> str:
        if self.mode is not None:
            return self.mode
        members = list(_members(eval_metric))
        names = [member.name for member in members]
        if self.metric not in names and all(type(member) in _MODES for member in members):
            self._watched(names)
        watched = next((member for member in members if self.metric in (None, member.name)), None)
        name = self.metric or names[0]
        if mode := _MODES.get(type(watched)) or _MODES.get(_registry.classes.get(name.lower())):
            return mode
        raise MXNetValueError(f"EarlyStopping cannot tell which way {name!r} improves: give mode='min' or 'max'")


def _members(metric: EvalMetric) -> Iterator[EvalMetric]:
    if isinstance(metric, CompositeEvalMetric):
        for inner in metric.metrics:
            yield from _members(inner)
    else:
        yield metric
