"""Functions for `Module.fit` to call after a batch, an epoch or an evaluation."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from symrt.storage.atomic import Path
from symrt.storage.errors import MXNetValueError
from symrt.training.checkpoints.checkpoint import save_checkpoint

# Parts of the names of the metrics for which more is better.
_SCORES = ("acc", "auc", "f1", "mcc", "pcc", "pearson")
_ERRORS = ("mse", "mae", "loss", "entropy", "perplexity", "error")


class BatchEndParam(NamedTuple):
    """What a batch or evaluation callback receives. `locals['self']` is the module."""

    epoch: int
    nbatch: int
    eval_metric: Any
    locals: Any


class StopTraining(Exception):
    """A callback raises this to make `fit` return."""


def _every(period: int, save: Callable[..., None]) -> Callable[..., None]:
    period = max(1, int(period))

    def callback(iter_no: int, sym: Any = None, arg: Any = None, aux: Any = None) -> None:
        if (iter_no + 1) % period == 0:
            save(iter_no + 1, sym, arg, aux)

    return callback


def do_checkpoint(prefix: Path, period: int = 1) -> Callable[..., None]:
    """An `epoch_end_callback` that saves the symbol and the parameters every `period` epochs."""
    return _every(period, lambda epoch, *model: save_checkpoint(prefix, epoch, *model))


def module_checkpoint(
    mod: Any, prefix: Path, period: int = 1, save_optimizer_states: bool = False
) -> Callable[..., None]:
    """An `epoch_end_callback` that calls `mod.save_checkpoint` every `period` epochs."""
    return _every(period, lambda epoch, *_: mod.save_checkpoint(prefix, epoch, save_optimizer_states))


def log_train_metric(period: int, auto_reset: bool = False) -> Callable[[BatchEndParam], None]:
    """A `batch_end_callback` that logs the metric every `period` batches, and with `auto_reset` restarts it."""

    def callback(param: BatchEndParam) -> None:
        if param.nbatch % period == 0 and param.eval_metric is not None:
            for name, value in param.eval_metric.get_name_value():
                logging.info("Iter[%d] Batch[%d] Train-%s=%f", param.epoch, param.nbatch, name, value)
            if auto_reset:
                param.eval_metric.reset_local()

    return callback


class Speedometer:
    """A `batch_end_callback` that logs the speed and the metric every `frequent` batches."""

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
    """An `eval_end_callback` that ends `fit` once `patience` epochs in a row have not improved the validation metric.

    `metric` names the value to watch, by default the first. `mode` is 'min' or 'max'; the built-in metrics need none.
    An improvement must exceed `min_delta`. With `restore_best`, `fit` returns with the parameters of `best_epoch`,
    at the cost of a copy of them.
    """

    best_value: float | None
    best_epoch: int | None
    stopped_epoch: int | None
    _put_best_back: Any

    def __init__(
        self,
        patience: int = 3,
        metric: str | None = None,
        mode: str | None = None,
        min_delta: float = 0.0,
        restore_best: bool = True,
    ) -> None:
        if patience < 1:
            raise MXNetValueError(f"patience must be at least 1, got {patience}")
        if mode not in (None, "min", "max"):
            raise MXNetValueError(f"mode must be 'min' or 'max', got {mode!r}")
        self.patience, self.metric, self.mode = patience, metric, mode
        self.min_delta, self.restore_best = min_delta, restore_best
        self._begin()

    def __call__(self, param: BatchEndParam) -> None:
        values = dict(param.eval_metric.get_name_value())
        name = self._watched(list(values))
        value, sign = values[name], self._sign(name)
        gain = math.inf if self.best_value is None else (value - self.best_value) * sign
        if gain > self.min_delta and not math.isnan(value):
            self.best_value, self.best_epoch, self._waited = value, param.epoch, 0
            if self.restore_best:
                self._put_best_back = None  # so that there are never two copies
                self._put_best_back = param.locals["self"]._parameters.remember()
            return
        self._waited += 1
        if self._waited >= self.patience:
            self.stopped_epoch = param.epoch
            raise StopTraining(f"{name} has not improved since epoch {self.best_epoch}")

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

    def _sign(self, name: str) -> int:
        is_score, is_error = (any(part in name.lower() for part in parts) for parts in (_SCORES, _ERRORS))
        if self.mode is None and is_score == is_error:
            raise MXNetValueError(f"EarlyStopping cannot tell which way {name!r} improves: give mode='min' or 'max'")
        return 1 if self.mode == "max" or (self.mode is None and is_score) else -1
