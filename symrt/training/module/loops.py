"""Module: the loops over an iterator, and checkpoints."""

from __future__ import annotations

import itertools
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, Self

from symrt.data.array_iter import NDArrayIter
from symrt.data.batch import DataBatch, whole_number
from symrt.data.csv_iters import CSVIter, HashedCSVIter
from symrt.data.libsvm import LibSVMIter
from symrt.data.neighbors import NeighborIter
from symrt.frontend.foreign import is_array
from symrt.frontend.ndarray import NDArray
from symrt.frontend.symbol import Symbol
from symrt.storage.atomic import File, Path
from symrt.storage.errors import MXNetError, MXNetTypeError, MXNetValueError
from symrt.training.arrays import concatenate, load_named, split_params
from symrt.training.callback import BatchEndParam, EarlyStopping, Speedometer, StopTraining
from symrt.training.checkpoints.checkpoint import Checkpoint
from symrt.training.checkpoints.sharded_states import load_any_states
from symrt.training.initializer import DEFAULT_INITIALIZER
from symrt.training.metrics import base as metric_base
from symrt.training.metrics.base import EvalMetric
from symrt.training.module.base import BaseModule, RowIdFunction
from symrt.training.module.batches import data_shapes_of, in_bound_order, rewound_if_spent
from symrt.training.module.interrupts import uninterrupted
from symrt.training.module.lending import call_with_values
from symrt.training.module.losses import default_metric
from symrt.training.module.optimizing import DEFAULT_OPTIMIZER_PARAMS, NO_CHOICE, find_store
from symrt.training.module.padding import rows_of_batch, without_padding
from symrt.training.module.progress import ProgressBar
from symrt.training.module.resuming import rewind
from symrt.training.module.scoring import NamedLabels, as_list
from symrt.training.module.snapshot import Snapshot
from symrt.training.optimizers.base import Optimizer

# These neither read the model nor change a batch, so they cannot tell if a batch is read early. A subclass might.
_BLIND_TO_THE_MODEL = NDArrayIter, CSVIter, HashedCSVIter, LibSVMIter, NeighborIter, Speedometer


class Module(BaseModule):
    """A symbol with its parameters and optimizer: `fit`, `score` and `predict`, or one batch at a time.

    Parameters
    ----------
    symbol
        The network. Each of its arguments that is not in `data_names` or `label_names` is a parameter.
    data_names, label_names
        The inputs that batches give. A label may be one that only a metric reads.
    logger
        Gets a line for each epoch's results, and for each checkpoint.
    context
        The device, by default the CPU. With a list, each batch is split among them.
    work_load_list
        The proportions of that split, by default equal.
    fixed_param_names
        Parameters that are not trained.
    state_names, group2ctxs, compression_params
        Out of symrt's scope: to give any is an error.
    """

    def fit(
        self,
        train_data: Any,
        eval_data: Any = None,
        eval_metric: Any = "auto",
        epoch_end_callback: Any = None,
        batch_end_callback: Any = None,
        kvstore: Any = "local",
        optimizer: str | Optimizer | Mapping[str, Any] | None = None,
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
        accumulate: int | None = None,
        fallback: str | None = None,
        progress: bool | None = None,
        allow_taller: bool = False,
        allow_extra: bool = False,
        precision: str | None = None,
    ) -> None:
        """Bind, initialize and train. A later call goes on from there, with whatever it is given in place of the old.

        Parameters
        ----------
        train_data
            A DataIter. If the module is bound, any iterable of DataBatches will do.
        eval_data
            A DataIter that is scored after each epoch.
        eval_metric
            What to measure on the training data: a metric, its name, a function or a list of those, or None.
            "auto" is the one that suits the loss: "acc", "mse", "mae" or "loss".
        epoch_end_callback
            Gets the epoch, the symbol, the parameters and the auxiliary states. Each callback may be a list.
        batch_end_callback
            Gets a BatchEndParam after each training batch.
        kvstore, optimizer, optimizer_params, clip_global_norm, accumulate
            As in `init_optimizer`.
        eval_end_callback, eval_batch_end_callback
            Get a BatchEndParam after each pass over `eval_data`, and after each of its batches.
        initializer, arg_params, aux_params, allow_missing, allow_taller, allow_extra
            As in `init_params`.
        force_rebind
            Bind to `train_data` even if the module is bound for training.
        force_init
            Start again: draw the parameters that are not given, and forget the optimizer's states.
        begin_epoch, num_epoch
            The number of the first epoch, and the number at which to stop.
        validation_metric
            What to measure on `eval_data`, by default `eval_metric`.
        monitor
            Out of symrt's scope: see `watch`.
        sparse_row_id_fn
            As in `prepare`.
        fallback, precision
            As in `bind`. By default the module's settings stay as they are.
        progress
            Whether to show a bar. By default, only on a terminal.
        """
        epochs = range(whole_number("begin_epoch", begin_epoch, 0), whole_number("num_epoch", num_epoch, 0))
        if epochs.stop < epochs.start:
            raise MXNetValueError(f"num_epoch is the epoch to stop at, so it must be at least {epochs.start}")
        if monitor is not None:
            raise MXNetValueError("monitor is out of symrt's scope; use `with module.watch(callback):`")
        if isinstance(eval_metric, str) and eval_metric == "auto":
            eval_metric = default_metric(self._state.declaration.outputs)
        metric = None if eval_metric is None else metric_base.create(eval_metric)
        validation = metric if validation_metric is None else metric_base.create(validation_metric)
        after_batch, after_epoch, after_eval, after_eval_batch = map(
            _as_list, (batch_end_callback, epoch_end_callback, eval_end_callback, eval_batch_end_callback)
        )
        if eval_data is not None and validation is None:
            raise MXNetValueError("eval_data needs something to measure: give validation_metric")
        stoppers = _start_stoppers(after_batch + after_epoch + after_eval_batch, after_eval, eval_data, validation)
        state = self._state
        with state.lock:
            store = find_store(kvstore, state.store)
            choice = state.choice.amended(optimizer, optimizer_params, clip_global_norm, accumulate)
            state.check_choice(store, choice, afresh=force_init)  # before any learned value is replaced
            self._bind_for_training(train_data, force_rebind, fallback=fallback, precision=precision)
            if state.choice is NO_CHOICE:
                state.use_store(store)  # before the tables are filled
            self.init_params(initializer, arg_params, aux_params, allow_missing, force_init, allow_extra, allow_taller)
            if force_init:
                state.waiting = replace(state.waiting, states=None)
            if announces_shapes := hasattr(train_data, "provide_data"):
                state.expect(data_shapes_of(train_data, state.group))
            state.choose_optimizer(store, choice, afresh=force_init, recount=announces_shapes)
            iterators = {"eval": eval_data, "train": train_data}
            state.position.resume(epochs.start, self._optimizer.num_update, iterators, state.devices)
        bar = ProgressBar(progress if state.parameters.is_leader else False, train_data)
        reads_ahead = sparse_row_id_fn is None and type(self) is Module
        reads_ahead &= all(type(one) in _BLIND_TO_THE_MODEL for one in (train_data, *after_batch))
        try:
            for epoch in epochs:
                state.position.between_epochs = None
                batches = rewound_if_spent(train_data) if epoch == epochs.start else train_data
                batches = self._prepared(train_data, batches, sparse_row_id_fn)
                batches = state.parameters.read_ahead(batches) if reads_ahead else batches
                watched = bar.watch(batches, f"Epoch {epoch}", metric)
                results = self._train_epoch(epoch, watched, metric, after_batch)
                state.position.mark(epoch + 1, train_data, ["eval", "train"])
                for callback in after_epoch:
                    call_with_values(callback, epoch, state)
                if eval_data is not None and validation is not None:
                    rewind(eval_data)
                    batches = self._prepared(eval_data, eval_data, sparse_row_id_fn)
                    count = self._measure(epoch, batches, validation, eval_data, after_eval_batch)
                    with state.lock:
                        state.parameters.reduce_metric(validation)
                    scores = self._log(epoch, "Validation", validation.get_name_value())
                    bar.close(results + [(f"val_{name}", value) for name, value in scores])
                    state.position.mark(epoch + 1, train_data, ["train"])
                    _call(after_eval, BatchEndParam(epoch, count, validation, locals()))
                bar.close(results)
                rewind(train_data)
                state.position.mark(epoch + 1, train_data, [])
        except StopTraining as reason:
            self.logger.info("Training stopped: %s", reason)
            rewind(train_data)
            state.position.between_epochs = None
        finally:
            bar.close()
        for stopper in stoppers:  # one that is called from another callback adds itself
            stopper._finish()

    def _bind_for_training(self, data: Any, force_rebind: bool, **settings: Any) -> None:
        state, bound = self._state, self._state.binding
        options = {} if bound is None else {name: getattr(bound, name) for name in settings}
        options |= {name: value for name, value in settings.items() if value is not None}
        if bound is not None and bound.for_training and not force_rebind:
            if any(value != getattr(bound, name) for name, value in options.items()):
                state.bind(state.declaration, replace(bound, **options))
            return
        if not hasattr(data, "provide_data"):
            raise MXNetTypeError(f"train_data must be a DataIter such as mx.io.NDArrayIter, not {type(data).__name__}")
        if bound is not None and bound.for_training:
            options |= {"inputs_need_grad": bound.inputs_need_grad, "grad_req": bound.grad_req}
        self.bind(data.provide_data, getattr(data, "provide_label", None), force_rebind=True, **options)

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
        """The metric's (name, value) pairs over the data, each row counted once.

        Parameters
        ----------
        eval_data
            A DataIter.
        eval_metric
            A metric, its name, a function or a list of those.
        num_batch
            Stop after so many batches.
        batch_end_callback, score_end_callback
            Get a BatchEndParam after each batch, and at the end.
        reset
            Whether to reset the iterator first.
        epoch
            The number that the callbacks are told.
        sparse_row_id_fn
            As in `prepare`.
        """
        metric, state = metric_base.create(eval_metric), self._state
        after_batch, after_all = _as_list(batch_end_callback), _as_list(score_end_callback)
        batches = self._start_pass(eval_data, num_batch, reset, sparse_row_id_fn, needs_labels=True)
        with state.lock:
            is_shared = state.parameters.all_will_score()
        count = self._measure(epoch, batches, metric, eval_data, after_batch)
        if is_shared:
            with state.lock:
                state.parameters.reduce_metric(metric)
        _call(after_all, BatchEndParam(epoch, count, metric, locals()))
        return metric.get_name_value()

    def iter_predict(
        self,
        eval_data: Any,
        num_batch: int | None = None,
        reset: bool = True,
        sparse_row_id_fn: RowIdFunction | None = None,
    ) -> Iterator[tuple[list[NDArray], int, Any]]:
        """For each batch its outputs without the padding, its number, and the batch.

        Parameters
        ----------
        eval_data, num_batch, reset, sparse_row_id_fn
            As in `score`.
        """
        state = self._state
        for nbatch, batch in enumerate(self._start_pass(eval_data, num_batch, reset, sparse_row_id_fn, False)):
            with state.lock:
                outputs = state.predicting(self._predict_batch, batch)
            yield outputs, nbatch, batch

    def predict(
        self,
        eval_data: Any,
        num_batch: int | None = None,
        merge_batches: bool = True,
        reset: bool = True,
        always_output_list: bool = False,
        sparse_row_id_fn: RowIdFunction | None = None,
    ) -> Any:
        """The outputs for each row of the data: an array for a symbol with one output, and otherwise a list.

        Parameters
        ----------
        eval_data
            A DataIter, or one batch as an array or as a dict of arrays by input name.
        num_batch, reset, sparse_row_id_fn
            As in `score`.
        merge_batches
            With False, the result has a list of outputs for each batch.
        always_output_list
            Give a list even for one output.
        """
        state = self._state
        if (is_one_array := is_array(eval_data)) or isinstance(eval_data, Mapping):
            with state.lock:
                batch = DataBatch([eval_data] if is_one_array else self._inputs_from(eval_data))
                self.prepare(batch, sparse_row_id_fn)
                batches = [state.predicting(self._predict_batch, batch)][:num_batch]
        else:
            batches = [outputs for outputs, _, _ in self.iter_predict(eval_data, num_batch, reset, sparse_row_id_fn)]
        if merge_batches and len(batches) == 1:
            return batches[0] if always_output_list or len(batches[0]) > 1 else batches[0][0]
        if not merge_batches or not batches:
            return batches
        merged = [concatenate(parts, axis) for parts, axis in zip(zip(*batches), state.group.output_axes)]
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
        """A module with a checkpoint's symbol and parameters.

        Parameters
        ----------
        prefix, epoch
            As they were given to `save_checkpoint`.
        load_optimizer_states
            Whether `init_optimizer` or `fit`, given the same optimizer, continues the saved run.
        symbol
            Replaces the saved one. Its tables may be taller: `init_params` or `fit` then draws their new rows.
        kwargs
            The constructor's other arguments.
        """
        checkpoint = Checkpoint(prefix, epoch)
        module = cls(checkpoint.load_symbol() if symbol is None else symbol, **kwargs)
        values = checkpoint.load_params(stand_ins=True)
        states = checkpoint.load_states(*values) if load_optimizer_states else None
        module._state.waiting = Snapshot(values, states=states, may_be_short=symbol is not None)
        module._state.has_values = symbol is None
        return module

    def save_checkpoint(
        self, prefix: Path, epoch: int, save_optimizer_states: bool = False, remove_amp_cast: bool = True
    ) -> None:
        """Write PREFIX-symbol.json, PREFIX-EPOCH.params and perhaps PREFIX-EPOCH.states: all of them, or none.

        Parameters
        ----------
        prefix, epoch
            They name the files.
        save_optimizer_states
            Whether to write the states file, from which a run resumes.
        remove_amp_cast
            MXNet's. A symbol here has no such casts to remove.
        """
        state = self._state
        with state.lock:
            if state.binding is None and state.has_values and state.waiting.values and not save_optimizer_states:
                Checkpoint(prefix, epoch).save(self.symbol, *state.waiting.values, None)
            elif save_optimizer_states:
                state.require_optimizer()
                state.parameters.save_checkpoint(prefix, epoch, state.progress())
            else:
                state.require_values()
                state.parameters.save_checkpoint(prefix, epoch, None)
        self.logger.info('Saved checkpoint to "%s"', Checkpoint(prefix, epoch).location)

    def save_params(self, fname: Path) -> None:
        """Write the parameters and the auxiliary states to the .params file `fname`."""
        with self._state.lock:
            self._state.require_values()
            self._parameters.save_params(fname)

    def load_params(self, fname: Path, allow_taller: bool = False, allow_extra: bool = False) -> None:
        """Take the values in the .params file `fname`. See `set_params` for `allow_taller` and `allow_extra`."""
        values = split_params(load_named(fname, stand_ins=True))
        self.set_params(*values, allow_extra=allow_extra, allow_taller=allow_taller)

    def save_optimizer_states(self, fname: File) -> None:
        """Write to `fname` all that a run needs to continue, but for the parameters."""
        with self._state.lock:
            self._state.require_optimizer()
            self._parameters.save_states(fname, self._state.progress())

    def load_optimizer_states(self, fname: File, allow_taller: bool = False, allow_other_params: bool = False) -> None:
        """Continue from saved states. Load their parameters first.

        Parameters
        ----------
        fname
            What `save_optimizer_states` wrote.
        allow_taller
            Whether tables may have gained rows, which start as if they had never been trained.
        allow_other_params
            Whether the parameters may differ from those with which the states were saved.
        """
        with self._state.lock:
            self._state.require_optimizer()
            states = load_any_states(fname)
            digest = None if allow_taller or allow_other_params else states.get("params_digest")
            if digest is not None and not self._parameters.has_digest(digest):
                raise MXNetError(
                    "the states were saved with other parameters than the module has now. Load those first, or give "
                    "allow_other_params=True"
                )
            uninterrupted(self._state.restore_states, states, allow_taller)

    def _start_pass(
        self, data: Any, limit: int | None, reset: bool, row_ids: RowIdFunction | None, needs_labels: bool
    ) -> Iterator[Any]:
        self._state.require_values()
        if reset and not hasattr(data, "reset"):
            raise MXNetTypeError(f"expected a DataIter such as mx.io.NDArrayIter, not {type(data).__name__}")
        if reset:
            data.reset()
        return self._prepared(data, itertools.islice(data, limit), row_ids, needs_labels)

    def _prepared(
        self, data: Any, batches: Iterable[Any], row_ids: RowIdFunction | None, needs_labels: bool = True
    ) -> Iterator[Any]:
        """Batches of `data`, with their inputs in the bound order even if it lists them in another."""
        state = self._state
        with state.lock:
            reorder = in_bound_order(data, state.group, state.declaration.outputs, needs_labels)
        for batch in batches:
            if type(batch) is list:
                batch = state.group.inputs.joined(batch)
            self.prepare(batch, row_ids)
            yield batch if reorder is None else reorder(batch)

    def _inputs_from(self, arrays: Mapping[str, Any]) -> list[Any]:
        """The data among arrays given by name, in the bound order."""
        names = [desc.name for desc in self._state.require_bound().data]
        if set(arrays).difference(self._state.declaration.label_names) != set(names):
            raise MXNetValueError(f"predict needs an array for each of {names}, but got {list(arrays)}")
        return [arrays[name] for name in names]

    def _predict_batch(self, batch: Any) -> list[NDArray]:
        self.forward(batch, is_train=False)
        group, outputs = self._state.group, self.get_outputs()
        if pad := getattr(batch, "pad", 0):
            return without_padding(outputs, group.output_axes, pad, rows_of_batch(group) or group.batch_size)
        return outputs

    def _train_epoch(
        self, epoch: int, batches: Iterable[Any], eval_metric: EvalMetric | None, callbacks: list[Any]
    ) -> list[tuple[str, Any]]:
        start, state, nbatch = time.perf_counter(), self._state, -1
        if eval_metric is not None:
            eval_metric.reset()
        for nbatch, data_batch in enumerate(batches):
            with state.lock:
                real = state.real_rows(data_batch, True) if getattr(data_batch, "pad", 0) else data_batch
                self.forward_backward(real)
                self.update()
                if eval_metric is not None:
                    self.update_metric(eval_metric, real.label)
            if callbacks:
                _call(callbacks, BatchEndParam(epoch, nbatch, eval_metric, locals()))
        if nbatch < 0 and not state.parameters.is_sharded:  # other ranks may have batches
            raise MXNetValueError(f"train_data gave no batch in epoch {epoch}: it is empty, or cannot be read again")
        with state.lock:
            uninterrupted(state.parameters.end_epoch, eval_metric)
            state.scorer.forget(eval_metric)
        results = self._log(epoch, "Train", [] if eval_metric is None else eval_metric.get_global_name_value())
        self.logger.info("Epoch[%d] Time cost=%.3f", epoch, time.perf_counter() - start)
        return results

    def _measure(
        self, epoch: int, batches: Iterable[Any], eval_metric: EvalMetric, data: Any, callbacks: list[Any]
    ) -> int:
        """Fill a metric afresh with batches of `data`, and return their number."""
        state, nbatch, label_names = self._state, -1, [desc[0] for desc in getattr(data, "provide_label", None) or ()]
        eval_metric.reset()
        for nbatch, eval_batch in enumerate(batches):
            with state.lock:
                state.predicting(self._score_batch, eval_batch, eval_metric, label_names)
            if callbacks:
                _call(callbacks, BatchEndParam(epoch, nbatch, eval_metric, locals()))
        with state.lock:
            state.scorer.forget(eval_metric)
        return nbatch + 1

    def _score_batch(self, batch: Any, metric: EvalMetric, label_names: list[str]) -> None:
        if getattr(batch, "pad", 0):
            batch = self._state.real_rows(batch, False)
        self.forward(batch, is_train=False)
        self.update_metric(metric, NamedLabels(as_list(batch.label), label_names))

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
    if any(isinstance(callback, EarlyStopping) for callback in others) or (stoppers and eval_data is None):
        raise MXNetValueError("EarlyStopping goes in eval_end_callback, and needs eval_data and a metric")
    for stopper in stoppers:
        stopper._mode_for(metric)  # so that a mistake costs no epoch
        stopper._begin()
    return stoppers
