"""Module: the loops over an iterator, and checkpoints."""

from __future__ import annotations

import functools
import itertools
import os
import time
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

from symrt.data.batch import DataBatch, RestartingIter, whole_number
from symrt.frontend.foreign import is_array
from symrt.frontend.ndarray import NDArray
from symrt.frontend.symbol import Symbol
from symrt.storage.atomic import Path
from symrt.storage.device import Device
from symrt.storage.errors import MXNetTypeError, MXNetValueError
from symrt.training.arrays import concatenate, copy_of, load_named, split_params
from symrt.training.callback import BatchEndParam, EarlyStopping, StopTraining
from symrt.training.checkpoints.checkpoint import Checkpoint
from symrt.training.checkpoints.random_state import get_random_state, set_random_state
from symrt.training.checkpoints.sharded_states import load_any_states
from symrt.training.metrics import base as metric_base
from symrt.training.metrics.base import EvalMetric
from symrt.training.module.base import (
    DEFAULT_INITIALIZER,
    DEFAULT_OPTIMIZER_PARAMS,
    BaseModule,
    RowIdFunction,
    find_store,
)
from symrt.training.module.batches import in_bound_order, rewound_if_spent
from symrt.training.module.padding import rows_of_batch, without_padding
from symrt.training.module.progress import ProgressBar
from symrt.training.module.scoring import Scorer
from symrt.training.module.taller import heighten_states, if_taller
from symrt.training.optimizers.base import Optimizer


class Module(BaseModule):
    """A symbol with its parameters and optimizer: `fit`, `score` and `predict`, or one batch at a time.

    Every argument of the symbol that is not in `data_names` or `label_names` is a parameter. With several contexts,
    each batch is split among them in the proportions of `work_load_list`.
    """

    _loaded_states: dict[str, Any] | None = None  # they wait for `init_optimizer`
    _states_may_be_short = False
    _resumed: dict[str, Any] | None = None  # part of the loaded states, which waits for `fit`
    _between_epochs: dict[str, Any] | None = None  # the next epoch, the data's order and the iterators yet to be reset

    def fit(
        self,
        train_data: Any,
        eval_data: Any = None,
        eval_metric: Any = "acc",
        epoch_end_callback: Any = None,
        batch_end_callback: Any = None,
        kvstore: Any = "local",
        optimizer: str | Optimizer | Mapping[str, Any] = "sgd",
        optimizer_params: Any = DEFAULT_OPTIMIZER_PARAMS,
        eval_end_callback: Any = None,
        eval_batch_end_callback: Any = None,
        initializer: Any = DEFAULT_INITIALIZER,
        arg_params: Mapping[str, Any] | None = None,
        aux_params: Mapping[str, Any] | None = None,
        allow_missing: bool = False,
        force_rebind: bool = False,
        force_init: bool = False,
        begin_epoch: int = 0,
        num_epoch: int | None = None,
        validation_metric: Any = None,
        monitor: Any = None,
        sparse_row_id_fn: RowIdFunction | None = None,
        clip_global_norm: float | None = None,
        accumulate: int = 1,
        fallback: str = "warn",
        progress: bool | None = None,
        allow_taller: bool = False,
    ) -> None:
        """Bind, initialize what is not yet, and train from `begin_epoch` until `num_epoch`.

        `eval_metric=None` measures nothing on the training data. `progress` shows a bar, by default on a terminal.
        See `bind`, `init_params` and `init_optimizer` for the arguments that are theirs.
        """
        epochs = range(whole_number("begin_epoch", begin_epoch, 0), whole_number("num_epoch", num_epoch, 0))
        if monitor is not None:
            raise MXNetValueError("monitor is out of symrt's scope; use `with module.watch(callback):`")
        metric = None if eval_metric is None else metric_base.create(eval_metric)
        validation = metric if validation_metric is None else metric_base.create(validation_metric)
        after_batch, after_epoch, after_eval = map(
            _as_list, (batch_end_callback, epoch_end_callback, eval_end_callback)
        )
        stoppers = _start_stoppers(after_batch + after_epoch, after_eval, eval_data, validation)
        store = find_store(kvstore)
        if force_rebind or not self.for_training or fallback not in ("warn", self._exec_group.fallback):
            if not hasattr(train_data, "provide_data"):
                raise MXNetTypeError(
                    f"train_data must be a DataIter such as mx.io.NDArrayIter, not {type(train_data).__name__}"
                )
            self.bind(train_data.provide_data, train_data.provide_label, force_rebind=True, fallback=fallback)
        if not self.optimizer_initialized:
            self._use_store(store)  # before the tables are filled
        if force_init or arg_params or aux_params or not self.params_initialized:
            self.init_params(initializer, arg_params, aux_params, allow_missing, force_init, **if_taller(allow_taller))
        elif initializer is not DEFAULT_INITIALIZER and not self.optimizer_initialized:
            self._start_new_rows(initializer, self._given)
        self.init_optimizer(store, optimizer, optimizer_params, False, clip_global_norm, accumulate)
        self._resume_data(epochs.start, {"eval": eval_data, "train": train_data})
        bar = ProgressBar(progress if self._parameters.is_leader else False, train_data)
        try:
            for epoch in epochs:
                self._between_epochs = None
                batches = self._batches(train_data, None, sparse_row_id_fn, epoch == begin_epoch)
                if sparse_row_id_fn is None and self._may_read_ahead(train_data, after_batch):
                    batches = self._parameters.read_ahead(batches)
                watched = bar.watch(batches, f"Epoch {epoch}", metric)
                results = self._train_epoch(epoch, watched, self._scorer(metric, train_data), after_batch)
                self._mark(epoch + 1, train_data, ["eval", "train"])
                for callback in after_epoch:
                    callback(epoch, self._symbol, *self._parameters.gather(copy=False))
                if eval_data is not None and validation is not None:
                    eval_data.reset()
                    batches = self._batches(eval_data, None, sparse_row_id_fn)
                    count = self._measure(
                        epoch, batches, self._scorer(validation, eval_data), _as_list(eval_batch_end_callback)
                    )
                    self._parameters.reduce_metric(validation)
                    scores = self._log(epoch, "Validation", validation.get_name_value())
                    bar.close(results + [(f"val_{name}", value) for name, value in scores])
                    self._mark(epoch + 1, train_data, ["train"])
                    _call(after_eval, BatchEndParam(epoch, count, validation, locals()))
                bar.close(results)
                train_data.reset()
                self._mark(epoch + 1, train_data, [])
        except StopTraining as reason:
            self.logger.info("Training stopped: %s", reason)
            train_data.reset()
            self._between_epochs = None
        finally:
            bar.close()
        for stopper in stoppers:
            stopper._finish()

    def score(
        self,
        eval_data: Any,
        eval_metric: Any,
        num_batch: int | None = None,
        batch_end_callback: Any = None,
        score_end_callback: Any = None,
        reset: bool = True,
        epoch: int = 0,
        sparse_row_id_fn: RowIdFunction | None = None,
    ) -> list[tuple[str, Any]]:
        """The metric's (name, value) pairs over the data, each row counted once."""
        metric = metric_base.create(eval_metric)
        batches = self._start_pass(eval_data, num_batch, reset, sparse_row_id_fn)
        is_shared = self._parameters.all_will_score()
        count = self._measure(epoch, batches, self._scorer(metric, eval_data), _as_list(batch_end_callback))
        if is_shared:
            self._parameters.reduce_metric(metric)
        _call(_as_list(score_end_callback), BatchEndParam(epoch, count, metric, locals()))
        return metric.get_name_value()

    def iter_predict(
        self,
        eval_data: Any,
        num_batch: int | None = None,
        reset: bool = True,
        sparse_row_id_fn: RowIdFunction | None = None,
    ) -> Iterator[tuple[list[NDArray], int, Any]]:
        """For each batch its outputs without the padding, its number, and the batch."""
        for nbatch, batch in enumerate(self._start_pass(eval_data, num_batch, reset, sparse_row_id_fn)):
            yield self._predict_batch(batch), nbatch, batch

    def predict(
        self,
        eval_data: Any,
        num_batch: int | None = None,
        merge_batches: bool = True,
        reset: bool = True,
        always_output_list: bool = False,
        sparse_row_id_fn: RowIdFunction | None = None,
    ) -> Any:
        """The outputs for an iterator's rows, or for one batch given as an array or as a dict of arrays by input name.

        Merged, the result is an array for a symbol with one output and otherwise a list. Unmerged, it is a list of
        outputs for each batch.
        """
        if (is_one_array := is_array(eval_data)) or isinstance(eval_data, Mapping):
            batch = DataBatch([eval_data] if is_one_array else self._inputs_from(eval_data))
            self.prepare(batch, sparse_row_id_fn)
            batches = [self._predict_batch(batch)][:num_batch]
        else:
            batches = [outputs for outputs, _, _ in self.iter_predict(eval_data, num_batch, reset, sparse_row_id_fn)]
        if merge_batches and len(batches) == 1:
            return batches[0] if always_output_list or len(batches[0]) > 1 else batches[0][0]
        if not merge_batches or not batches:
            return batches
        merged = [concatenate(parts, axis) for parts, axis in zip(zip(*batches), self._exec_group.output_axes)]
        return merged if always_output_list or len(merged) > 1 else merged[0]

    @classmethod
    def load(
        cls,
        prefix: Path,
        epoch: int,
        load_optimizer_states: bool = False,
        *,
        symbol: Symbol | None = None,
        **kwargs: Any,
    ) -> Self:
        """A module with a checkpoint's symbol and parameters. `kwargs` go to the constructor.

        With `load_optimizer_states`, `init_optimizer` or `fit` continues the saved run, given the same optimizer.
        `symbol` replaces the saved one, and its tables may be taller. `init_params` or `fit` then draws their new rows.
        """
        checkpoint = Checkpoint(prefix, epoch)
        module = cls(checkpoint.load_symbol() if symbol is None else symbol, **kwargs)
        params = checkpoint.load_params(stand_ins=True)
        if symbol is None:
            module._loaded, module.params_initialized = params, True
        else:
            module._first_rows = params
        if load_optimizer_states:
            module._loaded_states, module._states_may_be_short = checkpoint.load_states(*params), symbol is not None
        return module

    def save_checkpoint(
        self, prefix: Path, epoch: int, save_optimizer_states: bool = False, remove_amp_cast: bool = True
    ) -> None:
        """Write PREFIX-symbol.json, PREFIX-EPOCH.params and perhaps PREFIX-EPOCH.states: all of them, or none."""
        if self._loaded is not None and not save_optimizer_states:
            Checkpoint(prefix, epoch).save(self._symbol, *self._loaded, None)
        else:
            self._require("optimizer_initialized" if save_optimizer_states else "params_initialized")
            self._parameters.save_checkpoint(prefix, epoch, self._progress() if save_optimizer_states else None)
        self.logger.info('Saved checkpoint to "%s"', Checkpoint(prefix, epoch).location)

    def save_params(self, fname: Path) -> None:
        """Write the parameters and the auxiliary states to one .params file."""
        self._require("params_initialized")
        self._parameters.save_params(fname)

    def load_params(self, fname: Path, allow_taller: bool = False) -> None:
        """Take the values in a .params file. See `set_params` for `allow_taller`."""
        self.set_params(*split_params(load_named(fname, stand_ins=True)), **if_taller(allow_taller))

    def save_optimizer_states(self, fname: Path) -> None:
        """Write all that a run needs to continue, but for the parameters."""
        self._require("optimizer_initialized")
        self._parameters.save_states(fname, self._progress())

    def load_optimizer_states(self, fname: Path, allow_taller: bool = False) -> None:
        """Continue from saved states. Load their parameters first: with any others, this warns.

        With `allow_taller`, tables may have gained rows, which start as if they had never been trained.
        """
        self._require("optimizer_initialized")
        states = load_any_states(fname)
        if not allow_taller and "params_digest" in states and not self._parameters.has_digest(states["params_digest"]):
            warnings.warn(f"{os.fsdecode(fname)} was saved with other parameters than the module has now", stacklevel=2)
        self._restore(states, allow_taller)

    def _start_optimizer(self, *args: Any) -> None:
        super()._start_optimizer(*args)
        if self._loaded_states is not None:
            self.optimizer_initialized = False  # until the states have been found to fit
            self._restore(self._loaded_states, self._states_may_be_short)
            self.optimizer_initialized, self._loaded_states = True, None

    def _progress(self) -> dict[str, Any]:
        return {"random": get_random_state(self._devices()), "fit": self._between_epochs}

    def _restore(self, states: dict[str, Any], allow_taller: bool) -> None:
        states = self._parameters.restore_states(heighten_states(states, self._parameters) if allow_taller else states)
        if "random" in states:
            set_random_state(states["random"], self._devices())
            self._resumed = {key: states[key] for key in ("random", "fit", "num_update")}
            self._between_epochs = states["fit"]

    def _devices(self) -> list[Device]:
        return [context._device for context in self._context]

    def _mark(self, epoch: int, train_data: Any, unreset: list[str]) -> None:
        self._between_epochs = {"epoch": epoch, "order": getattr(train_data, "_get_order", dict)(), "unreset": unreset}

    def _resume_data(self, epoch: int, iterators: dict[str, Any]) -> None:
        """Bring the iterators to where they were at the save, then do what the saved run went on to do."""
        resumed, self._resumed = self._resumed, None
        point = resumed and resumed["num_update"] == self._optimizer.num_update and resumed["fit"]
        if not (resumed and point and point["epoch"] == epoch):
            return
        if point["order"] and hasattr(iterators["train"], "_set_order"):
            iterators["train"]._set_order(point["order"])
        set_random_state(resumed["random"], self._devices())
        for role in point["unreset"]:
            if iterators[role] is not None:
                iterators[role].reset()

    def _start_pass(self, data: Any, limit: int | None, reset: bool, row_ids: RowIdFunction | None) -> Iterator[Any]:
        self._require("params_initialized")
        if reset and not hasattr(data, "reset"):
            raise MXNetTypeError(f"expected a DataIter such as mx.io.NDArrayIter, not {type(data).__name__}")
        if reset:
            data.reset()
        return self._batches(data, limit, row_ids)

    def _batches(
        self, data: Any, limit: int | None, row_ids: RowIdFunction | None, rewind: bool = False
    ) -> Iterator[Any]:
        """Prepared batches, with their inputs in the bound order even if the iterator lists them in another."""
        batches: Iterator[Any] = itertools.islice(rewound_if_spent(data) if rewind else data, limit)
        reorder = in_bound_order(data, self._exec_group, self._outputs)
        # Without row ids there is nothing to fetch, but a subclass may prepare more.
        prepares = row_ids is not None or getattr(self.prepare, "__func__", None) is not BaseModule.prepare
        if not prepares:
            self._parameters.prepare(None, None)
        for batch in batches:
            if type(batch) is list:
                batch = self._exec_group.joined(batch)
            if prepares:
                self.prepare(batch, row_ids)
            yield batch if reorder is None else reorder(batch)

    def _may_read_ahead(self, data: Any, callbacks: list[Any]) -> bool:
        """Only if no code of the user's could notice: it might read the model to make a batch, or change a batch."""
        methods = self.prepare, self.forward_backward, self.forward, self.backward, self.update, self.update_metric
        modules = [getattr(one, "__module__", None) or "" for one in (data, *methods, *callbacks)]
        return isinstance(data, RestartingIter) and all(name.startswith("symrt.") for name in modules)

    def _inputs_from(self, arrays: Mapping[str, Any]) -> list[Any]:
        """The data among arrays given by name, in the bound order."""
        names = [desc.name for desc in self.data_shapes]
        if set(arrays).difference(self._label_names) != set(names):
            raise MXNetValueError(f"predict needs an array for each of {names}, but got {list(arrays)}")
        return [arrays[name] for name in names]

    def _predict_batch(self, batch: Any) -> list[NDArray]:
        """Copies of the outputs, without the padding."""
        with self._lock:
            self.forward(batch, is_train=False)
            group, outputs = self._exec_group, self.get_outputs()
            if pad := getattr(batch, "pad", 0):
                outputs = without_padding(outputs, group.output_axes, pad, rows_of_batch(group) or group.batch_size)
            return list(map(copy_of, outputs))

    def _scorer(self, metric: EvalMetric | None, data: Any) -> Scorer:
        provided = [desc[0] for desc in getattr(data, "provide_label", None) or ()]
        is_overridden = getattr(self.update_metric, "__func__", None) is not BaseModule.update_metric
        pairing = functools.partial(self._pairing, provided=provided)
        return Scorer(metric, pairing, self.update_metric if is_overridden else None)

    def _train_epoch(
        self, epoch: int, batches: Iterable[Any], scorer: Scorer, callbacks: list[Any]
    ) -> list[tuple[str, Any]]:
        start, eval_metric, nbatch = time.perf_counter(), scorer.metric, -1
        with scorer:
            for nbatch, data_batch in enumerate(batches):
                with self._lock:
                    self.forward_backward(data_batch)
                    self.update()
                    if eval_metric is not None:
                        scorer.add(self._exec_group, data_batch)
                if callbacks:
                    _call(callbacks, BatchEndParam(epoch, nbatch, eval_metric, locals()))
        self._parameters.end_epoch(eval_metric)
        self._watch.end_epoch(self._exec_group, nbatch + 1, scorer.has_met_nan())
        results = self._log(epoch, "Train", [] if eval_metric is None else eval_metric.get_global_name_value())
        self.logger.info("Epoch[%d] Time cost=%.3f", epoch, time.perf_counter() - start)
        return results

    def _measure(self, epoch: int, batches: Iterable[Any], scorer: Scorer, callbacks: list[Any]) -> int:
        """Fill a metric afresh, and return the number of batches."""
        eval_metric, nbatch = scorer.metric, -1
        with scorer:
            for nbatch, eval_batch in enumerate(batches):
                with self._lock:
                    self.forward(eval_batch, is_train=False)
                    scorer.add(self._exec_group, eval_batch)
                if callbacks:
                    _call(callbacks, BatchEndParam(epoch, nbatch, eval_metric, locals()))
        return nbatch + 1

    def _log(self, epoch: int, phase: str, values: list[tuple[str, Any]]) -> list[tuple[str, Any]]:
        for name, value in values:
            self.logger.info("Epoch[%d] %s-%s=%f", epoch, phase, name, value)
        return values


def _as_list(callbacks: Any) -> list[Any]:
    listed = [] if callbacks is None else list(callbacks) if isinstance(callbacks, list | tuple) else [callbacks]
    if not all(map(callable, listed)):
        raise MXNetTypeError(f"a callback must be a function or a list of functions, got {callbacks!r}")
    return listed


def _call(callbacks: list[Any], param: BatchEndParam) -> None:
    for callback in callbacks:
        callback(param)


def _start_stoppers(others: list[Any], after_eval: list[Any], eval_data: Any, metric: Any) -> list[EarlyStopping]:
    stoppers = [callback for callback in after_eval if isinstance(callback, EarlyStopping)]
    is_misplaced = any(isinstance(callback, EarlyStopping) for callback in others)
    if is_misplaced or (stoppers and (eval_data is None or metric is None)):
        raise MXNetValueError("EarlyStopping goes in eval_end_callback, and needs eval_data and a metric")
    for stopper in stoppers:
        stopper._begin()
    return stoppers
