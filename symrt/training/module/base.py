"""A Module's work on one batch: binding, parameters, forward, backward and update."""

from __future__ import annotations

import contextlib
import functools
import logging
import operator
import os
import threading
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

from symrt import kvstore as stores
from symrt.data.batch import DataDesc, whole_number
from symrt.frontend.context import Context, cpu
from symrt.frontend.symbol import Symbol
from symrt.graph.symbolic import Entry
from symrt.kvstore.local import KINDS
from symrt.kvstore.workers import known_size
from symrt.runtime.fallback import depth_of_caller
from symrt.storage.buffers import ROW_SPARSE, Buffer, RowSparse, Sparse
from symrt.storage.errors import MXNetError, MXNetTypeError, MXNetValueError
from symrt.training.arrays import Named, concatenate, nonzero_rows, to_buffer
from symrt.training.initializer import InitDesc
from symrt.training.initializer import create as create_initializer
from symrt.training.metrics.base import EvalMetric
from symrt.training.module import copying
from symrt.training.module.executor_group import ExecutorGroup
from symrt.training.module.growing import DEFAULT_INITIALIZER, GrowingTable
from symrt.training.module.input_checks import Watch
from symrt.training.module.losses import describe_outputs, report_ignored_factors, target_variables
from symrt.training.module.padding import batch_axes, rows_of_batch
from symrt.training.module.pairing import Pairing
from symrt.training.module.parameters import Parameters
from symrt.training.module.scoring import RecentMetrics, as_list
from symrt.training.module.taller import check_one_process, if_taller, is_taller, put_first_rows
from symrt.training.module.watching import Callback, with_probes
from symrt.training.optimizers import base as optimizer_base
from symrt.training.optimizers.base import Index, Optimizer
from symrt.training.optimizers.clipping import check_max_norm
from symrt.training.optimizers.mixed import create_mixed
from symrt.training.optimizers.updater import Updater
from symrt.training.stand_ins import own_copy, source_of

DEFAULT_OPTIMIZER_PARAMS = (("learning_rate", 0.01),)
RowIdFunction = Callable[[Any], Mapping[str, Any]]

# What a call may need to have happened: the flag that says so, and the method that does it.
_STAGES = {"binded": "bind", "params_initialized": "init_params", "optimizer_initialized": "init_optimizer"}


class _NotReady(MXNetError, AssertionError):
    """MXNet asserts the order of the calls."""


_modules: weakref.WeakSet[BaseModule] = weakref.WeakSet()


def _unlock_modules() -> None:
    """A thread that held a module's lock does not exist in a forked child."""
    for module in _modules:
        module._lock = threading.RLock()


os.register_at_fork(after_in_child=_unlock_modules)


class BaseModule:
    """See `Module`, which adds the loops and the files."""

    _exec_group: ExecutorGroup
    _parameters: Parameters
    _recent_metrics: RecentMetrics
    _bound_to: tuple[list[DataDesc], list[DataDesc]]  # the data and the labels that `bind` was given
    _watched_heads: Sequence[Entry] | None = None

    def __init__(
        self,
        symbol: Symbol,
        data_names: Sequence[str] | None = ("data",),
        label_names: Sequence[str] | None = ("softmax_label",),
        logger: Any = logging,
        context: Context | Sequence[Context] | None = None,
        work_load_list: Sequence[float] | None = None,
        fixed_param_names: Sequence[str] | None = None,
        state_names: Sequence[str] | None = None,
        group2ctxs: Any = None,
        compression_params: Any = None,
    ) -> None:
        if not isinstance(symbol, Symbol):
            raise MXNetTypeError(f"a Module is made from a Symbol, not from {type(symbol).__name__}")
        if state_names or compression_params:
            raise MXNetValueError("state_names (for RNNs) and compression_params are out of symrt's scope")
        if group2ctxs:
            warnings.warn("group2ctxs is ignored: the whole graph runs on each of the contexts", stacklevel=2)
        self.logger = logger
        self._symbol = symbol
        self._context: list[Any] = (
            list(context) if isinstance(context, list | tuple) else [cpu() if context is None else context]
        )
        if not self._context or not all(isinstance(one, Context) for one in self._context):
            raise MXNetTypeError(f"context must be a Context or a list of them, got {context!r}")
        self._work_load_list = list(work_load_list or [1] * len(self._context))
        if len(self._work_load_list) != len(self._context) or min(self._work_load_list) <= 0:
            raise MXNetValueError(f"work_load_list needs a positive number for each context, got {work_load_list}")
        arguments = symbol.list_arguments()
        self._data_names = _checked_names("data_names", data_names, arguments)
        self._label_names = _checked_names("label_names", label_names, arguments, required=False)
        self._fixed_param_names = _checked_names("fixed_param_names", fixed_param_names, arguments)
        inputs = {*self._data_names, *self._label_names}
        self._param_names = [name for name in arguments if name not in inputs]
        self._aux_names = symbol.list_auxiliary_states()
        self._output_names = symbol.list_outputs()
        self.binded = self.params_initialized = self.optimizer_initialized = False
        self.for_training = self.inputs_need_grad = False
        self._loaded: tuple[Named, Named] | None = None  # parameters that wait for `bind`
        self._first_rows: tuple[Named, Named] | None = None  # those of shorter tables, which wait for `init_params`
        self._outputs = describe_outputs(symbol._heads, self._output_names)
        self._watch = Watch(symbol)
        self._given: set[str] = set()  # parameters whose values came from outside since the last step
        self._has_gradients = False  # that no `update` has used yet
        self._make_lock()

    def _make_lock(self) -> None:
        self._lock = threading.RLock()  # held from feeding a batch until its outputs have been read
        self._thread, self._threads = 0, set[int]()  # that of the latest `forward`, and all that have called it
        _modules.add(self)

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            return copying.take_apart(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        copying.put_together(self, state)

    def __copy__(self) -> Self:
        """A shallow copy shares the executors and the parameters."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    @property
    def symbol(self) -> Symbol:
        return self._symbol

    @property
    def data_names(self) -> list[str]:
        return self._data_names

    @property
    def label_names(self) -> list[str]:
        return self._label_names

    @property
    def output_names(self) -> list[str]:
        return self._output_names

    @property
    def data_shapes(self) -> list[DataDesc]:
        """The data inputs, in the order in which a batch lists them, with the shapes of the latest batch."""
        self._require("binded")
        return self._exec_group.data_shapes

    @property
    def label_shapes(self) -> list[DataDesc] | None:
        self._require("binded")
        return self._exec_group.label_shapes or None

    @property
    def output_shapes(self) -> list[tuple[str, tuple[int, ...]]]:
        self._require("binded")
        return list(zip(self._output_names, self._exec_group.output_shapes()))

    @property
    def _updater(self) -> Updater | None:
        return self._parameters.updater if self.binded else None

    @property
    def _optimizer(self) -> Any:
        return self._updater and self._updater.optimizer

    def bind(
        self,
        data_shapes: Sequence[Any],
        label_shapes: Sequence[Any] | None = None,
        for_training: bool = True,
        inputs_need_grad: bool = False,
        force_rebind: bool = False,
        shared_module: BaseModule | None = None,
        grad_req: str | Sequence[str] | Mapping[str, str] = "write",
        fallback: str = "warn",
    ) -> None:
        """Compile for inputs given as DataDescs or (name, shape) pairs. Binding again keeps the parameters.

        `fallback` says what happens where something sparse must be made dense: 'allow', 'warn' or 'error'. 'strict'
        also refuses any step that costs a whole table, though a batch reads few of its rows.
        With a `shared_module`, both modules use the same parameters and optimizer.
        """
        if self.binded and not force_rebind:
            self.logger.warning("Already bound, ignoring bind()")
            return
        if inputs_need_grad and not for_training:
            raise MXNetValueError("inputs_need_grad needs for_training=True")
        held = self._exec_group.copies if self.binded else {}
        if shared_module is not None:
            shared_module._require("params_initialized")
            if shared_module._context != self._context:
                raise MXNetValueError(f"shared_module is on {shared_module._context}, but this one on {self._context}")
            held = shared_module._exec_group.copies
        data, labels = self._describe_inputs(data_shapes, label_shapes)
        loaded = self._loaded[0] | self._loaded[1] if self._loaded else {}
        param_names = self._needed_params(
            held or loaded if self.params_initialized or shared_module else None, for_training
        )
        group = ExecutorGroup(
            self._symbol,
            self._context,
            self._work_load_list,
            data,
            labels,
            param_names,
            self._requests(grad_req, for_training, inputs_need_grad),
            fallback,
            held,
            loaded,
            placeholders=not held and known_size() > 1,
        )
        group.watch(self._watched_heads)
        if for_training and not self.for_training:
            report_ignored_factors(self._symbol._heads)
        if self.binded:
            self._parameters.attach(group)
        elif shared_module is not None:
            self._parameters = shared_module._parameters.shared_with(group)
        elif group.has_placeholders:  # until it gets its store, a rank of several expects to shard its tables
            self._parameters = KINDS["dist_sync"]._hold(Parameters(group), loaded)
        else:
            self._parameters = Parameters(group)
        self._exec_group, self._loaded, self._bound_to = group, None, (data, labels)
        self._given.update(loaded)
        self._watch.due[:] = 1, 1
        self.binded, self.for_training, self.inputs_need_grad = True, for_training, inputs_need_grad
        if shared_module is not None:
            self.params_initialized = True
            if shared_module.optimizer_initialized:
                self.borrow_optimizer(shared_module)

    def reshape(self, data_shapes: Sequence[Any], label_shapes: Sequence[Any] | None = None) -> None:
        """Change the inputs' shapes, keeping the parameters and the optimizer. `forward` does this by itself."""
        self._require("binded")
        self._exec_group.reshape(*self._describe_inputs(data_shapes, label_shapes))

    def explain(self, timed: bool = False) -> Any:
        """The table of a step's instructions, the update's too, for the latest batch on the first context."""
        self._require("binded")
        with self._lock:
            return self._parameters.explain(timed)

    @contextlib.contextmanager
    def watch(self, callback: Callback | None = None, pattern: str = "") -> Iterator[None]:
        """Inside this block, call `callback` with a `Watched` for each value and each gradient, as it is computed.

        With no callback, raise an error that names the first that is not finite, before any update uses it.
        `pattern` is a regular expression for the start of the names of the nodes to watch.
        """
        outer = self._watched_heads
        self._set_watched(with_probes(self._symbol._heads, callback, pattern))
        try:
            yield
        finally:
            self._set_watched(outer)

    def _set_watched(self, heads: Sequence[Entry] | None) -> None:
        with self._lock:
            self._watched_heads = heads
            if self.binded:
                self._exec_group.watch(heads)

    def init_params(
        self,
        initializer: Any = DEFAULT_INITIALIZER,
        arg_params: Mapping[str, Any] | None = None,
        aux_params: Mapping[str, Any] | None = None,
        allow_missing: bool = False,
        force_init: bool = False,
        allow_extra: bool = False,
        allow_taller: bool = False,
    ) -> None:
        """Copy the given values in, and let `initializer` fill the rest. A variable's own `init` comes first.

        A dict must be complete, unless `allow_missing`. With no initializer, what is missing stays as it is.
        With `allow_taller`, a value may have fewer rows than its parameter, whose other rows count as missing.
        """
        if self.params_initialized and not force_init:
            warnings.warn("Parameters already initialized and force_init=False: the call is ignored", stacklevel=2)
            return
        self._require("binded")
        if self._first_rows is not None and arg_params is None:
            (arg_params, aux_params), allow_taller = self._first_rows, True
        param_names = self._exec_group.param_names
        groups = [(param_names, arg_params, "arg_params"), (self._aux_names, aux_params, "aux_params")]
        sources: dict[str, Buffer] = {}
        for names, given, role in groups:
            if given is not None:
                sources |= self._checked_values(names, given, role, allow_missing, allow_taller)
            elif initializer is None and names and not allow_missing:
                raise MXNetError(f"{role} is None and there is no initializer, so {names[0]!r} would have no value")
        initializer = create_initializer(initializer) if isinstance(initializer, str) else initializer
        attrs = self._symbol.attr_dict()
        self._watch.check_given(sources)
        self._given = self._given.union(sources) if initializer is None else set(sources)
        self._start_new_rows(initializer, sources)
        for name in sorted(param_names) + sorted(self._aux_names):
            if name in sources and sources[name].shape == self._exec_group.copies[name][0].shape:
                self._parameters.assign(name, sources[name])
                continue
            if initializer is not None:
                self._parameters.initialize(InitDesc(name, attrs.get(name)), initializer)
            if name in sources:
                self._parameters.fill(name, functools.partial(put_first_rows, sources[name]))
        self.params_initialized, self._first_rows = True, None

    def _start_new_rows(self, initializer: Any, names: Iterable[str]) -> None:
        """Growing tables whose values were given still draw the rows that they gain."""
        tables = self._parameters.growing_tables if initializer is not None else {}
        for name in sorted(tables.keys() & set(names)):
            own = create_initializer(initializer) if isinstance(initializer, str) else initializer
            self._parameters.set_start(InitDesc(name, self._symbol.attr_dict().get(name)), own)

    def set_params(
        self,
        arg_params: Mapping[str, Any] | None,
        aux_params: Mapping[str, Any] | None,
        allow_missing: bool = False,
        force_init: bool = True,
        allow_extra: bool = False,
        allow_taller: bool = False,
    ) -> None:
        """Copy values into the parameters and the auxiliary states. On an error, none has changed.

        Names that the symbol lacks are skipped, except that with `allow_missing` this takes `allow_extra`.
        With `allow_taller`, a value with fewer rows than its parameter goes into the first rows.
        """
        extra = {*(arg_params or ()), *(aux_params or ())}.difference(self._symbol.list_inputs())
        if extra and allow_missing and not allow_extra:
            raise MXNetValueError(f"the symbol has no {sorted(extra)}; give allow_extra=True to skip them")
        self.init_params(
            None, arg_params, aux_params, allow_missing, force_init, allow_extra, **if_taller(allow_taller)
        )

    def get_params(self) -> tuple[Named, Named]:
        """Copies, on the CPU, of the parameters and of the auxiliary states."""
        if self._loaded is not None:
            arguments, auxiliary = ({name: own_copy(array) for name, array in part.items()} for part in self._loaded)
            return arguments, auxiliary
        self._require("params_initialized")
        return self._parameters.gather(copy=True)

    def get_table(self, name: str) -> GrowingTable:
        """A growing table, to count, read or drop its rows."""
        self._require("params_initialized")
        if name not in (tables := self._parameters.growing_tables):
            raise MXNetValueError(f"{name!r} is not a growing table of this module. Those are {list(tables)}")
        return self._parameters.table(name)

    def init_optimizer(
        self,
        kvstore: Any = "local",
        optimizer: str | Optimizer | Mapping[str, Any] = "sgd",
        optimizer_params: Any = DEFAULT_OPTIMIZER_PARAMS,
        force_init: bool = False,
        clip_global_norm: float | None = None,
        accumulate: int = 1,
    ) -> None:
        """Install the optimizer. Given by name, it averages the gradient over a step's rows.

        A dict gives each group of parameters its own. Its keys are regular expressions for the start of their names,
        and its values names, (name, settings) pairs or Optimizers. `optimizer_params` then go to all that are names.
        With `accumulate`, only every so-many-th `update` takes a step, with the sum of the gradients since the last.
        `clip_global_norm` bounds the joint 2-norm of a step's gradients, as they are after `rescale_grad`.
        """
        self._require("params_initialized")
        if self.optimizer_initialized and not force_init:
            self.logger.warning("optimizer already initialized, ignoring...")
            return
        accumulate = whole_number("accumulate", accumulate)
        if clip_global_norm is not None:
            check_max_norm(clip_global_norm)
        store = find_store(kvstore)
        # As in MXNet, an optimizer that runs in a store knows the parameters by name.
        indices: dict[str, Index] = {name: name if store else place for place, name in enumerate(self._param_names)}
        names = dict(enumerate(self._param_names)) | {index: name for name, index in indices.items()}
        if isinstance(optimizer, str | Mapping):
            settings = {"sym": self._symbol, "param_idx2name": names} | dict(optimizer_params or ())
            rows = self._rows_of_step("rescale_grad" in settings) * accumulate
            rows = store._sum_over_workers(rows) if store else rows
            settings.setdefault("rescale_grad", 1 / max(rows, 1))
            optimizer = (
                optimizer_base.create(optimizer, **settings)
                if isinstance(optimizer, str)
                else create_mixed(optimizer, settings)
            )
        elif not isinstance(optimizer, Optimizer):
            raise MXNetTypeError(f"expected an Optimizer or the name of one, got {optimizer!r}")
        elif optimizer_params is not DEFAULT_OPTIMIZER_PARAMS:
            settings = dict(optimizer_params or ())
            if ignored := [key for key, value in settings.items() if _differs(optimizer, key, value)]:
                message = f"optimizer_params {ignored} are ignored for an Optimizer object: set them on it"
                warnings.warn(message, stacklevel=depth_of_caller())
        optimizer._adopt(self._symbol, names)
        if clip_global_norm is not None and len({member.rescale_grad for member in optimizer._members()}) > 1:
            raise MXNetValueError("clip_global_norm needs the optimizers of all groups to have the same rescale_grad")
        updater = Updater(optimizer)
        self._start_optimizer(store, updater, indices, clip_global_norm, accumulate)

    def borrow_optimizer(self, shared_module: BaseModule) -> None:
        """Use the optimizer, and the states, of a module with which this one shares its parameters."""
        shared_module._require("optimizer_initialized")
        other = shared_module._parameters
        self._start_optimizer(other.store, other.updater, other.indices, other.max_norm, other.accumulate)

    def prepare(self, data_batch: Any, sparse_row_id_fn: RowIdFunction | None = None) -> None:
        """Fetch the rows, by parameter name, that `sparse_row_id_fn(data_batch)` asks for. Calling it is optional."""
        if not self.binded:
            self._require("binded")
        self._parameters.prepare(data_batch, sparse_row_id_fn)

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        """Compute the outputs for a batch of any size. `is_train` defaults to `for_training`."""
        self._run(data_batch, self.for_training if is_train is None else bool(is_train), False)

    def _run(self, data_batch: Any, is_train: bool, and_backward: bool) -> None:
        if not (self.params_initialized and self.binded):
            self._require("params_initialized")
        with self._lock:
            group = self._exec_group
            buffers = group.buffers_of(data_batch)
            if not self._parameters.is_settled:
                self._parameters.settle()
            group.forward(buffers, is_train, and_backward)
            if (thread := threading.get_ident()) != self._thread:
                self._thread = thread
                self._threads.add(thread)
            due = self._watch.due
            due[is_train] -= 1
            if due[is_train] <= 0:
                self._watch.look(group, buffers, is_train)

    def backward(self, out_grads: Any = None) -> None:
        """Compute the gradients. Outputs that do not come from a loss operator need `out_grads`."""
        if not (self.params_initialized and self.for_training):
            self._require("params_initialized")
            raise _NotReady("backward needs a module that was bound with for_training=True")
        with self._lock:
            self._exec_group.backward(out_grads)
        self._has_gradients = True

    def forward_backward(self, data_batch: Any) -> None:
        """`forward` for training, then `backward`. Run as one, they take each tile of rows through both."""
        is_plain = getattr(self.forward, "__func__", None) is BaseModule.forward
        if is_plain and getattr(self.backward, "__func__", None) is BaseModule.backward and self.for_training:
            self._run(data_batch, True, True)
            self._has_gradients = True
        else:
            self.forward(data_batch, True)
            self.backward()

    def update(self) -> None:
        """Apply the optimizer to the gradients of the latest `backward`."""
        if not self.optimizer_initialized:
            self._require("optimizer_initialized")
        if self._given:
            self._report_erased_values()
        with self._lock:
            self._parameters.update()
        self._has_gradients = False

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        """The latest outputs, which the next `forward` may overwrite. Unmerged, each is a list over the contexts."""
        if not (self.params_initialized and self.binded):
            self._require("params_initialized")
        if (thread := threading.get_ident()) != self._thread and thread in self._threads:
            warnings.warn(
                "another thread has called forward since this one did, so these are that thread's outputs. "
                "Threads that share a Module should call predict",
                stacklevel=2,
            )
        return self._exec_group.outputs(merge_multi_context)

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        """The gradients of the data inputs, in the form of `get_outputs`."""
        self._require("params_initialized")
        if not self.inputs_need_grad:
            raise _NotReady("get_input_grads needs a module that was bound with inputs_need_grad=True")
        return self._exec_group.input_grads(merge_multi_context)

    def get_grads(self) -> Named:
        """The gradient of each trained parameter. On one context these are the arrays that `update` reads."""
        self._require("params_initialized")
        return self._parameters.gradients()

    def zero_grad(self) -> None:
        """Clear the parameters' gradients, which under grad_req='add' nothing else does."""
        self._require("binded")
        for gradients in self._exec_group.gradients:
            gradients.clear()

    def update_metric(self, eval_metric: EvalMetric, labels: Any, pre_sliced: bool = False) -> None:
        """Add the latest outputs to a metric. With `pre_sliced`, `labels` has one list for each context."""
        if not (self.params_initialized and self.binded):
            self._require("params_initialized")
        labels = labels if type(labels) is list else as_list(labels)
        if pre_sliced:
            axes = batch_axes(self._exec_group.label_shapes) + [0] * len(labels[0])
            labels = [parts[0] if axis < 0 else concatenate(parts, axis) for parts, axis in zip(zip(*labels), axes)]
        self._recent_metrics.update(eval_metric, self._exec_group.outputs(True), labels, self._pairing)

    def _pairing(self, count: int, provided: Sequence[str] = ()) -> Pairing:
        """For batches of `count` labels. If none are bound, their names are those `provided`, or the module's."""
        names = [desc.name for desc in self._exec_group.label_shapes] or list(provided or self._label_names)
        names = names[:count] + [f"label{place}" for place in range(len(names), count)]
        return Pairing(self._outputs, names, self._label_names)

    def _rows_of_step(self, is_scale_given: bool) -> int:
        rows = rows_of_batch(self._exec_group)
        if rows is None and not is_scale_given:
            warnings.warn(
                f"the inputs differ in their numbers of rows, so gradients are divided by the first one's, "
                f"{self._exec_group.batch_size}. To choose, give rescale_grad in optimizer_params",
                stacklevel=depth_of_caller(),
            )
        return self._exec_group.batch_size if rows is None else rows

    def _report_erased_values(self) -> None:
        """Before the first step after values were given, warn if the optimizer will discard them."""
        given, self._given, group = self._given, set(), self._exec_group
        for name in sorted(given.intersection(group.trained)):
            index = self._parameters.indices[name]
            reason = self._optimizer._serving(index)._reason_to_discard(index)
            if reason and any(len(rows) for rows, _ in nonzero_rows(group.copies[name][0]._buffer)):
                warnings.warn(f"the values given for {name!r} will be lost: {reason}", stacklevel=depth_of_caller())
                return

    def _start_optimizer(self, store: stores.KVStore | None, *settings: Any) -> None:
        self._use_store(store)
        self._parameters.start(store, *settings)
        self.optimizer_initialized = True

    def _use_store(self, store: stores.KVStore | None) -> None:
        if store is not None:
            self._parameters = store._hold(self._parameters, {})
        self._parameters.use_store(store)

    def _require(self, stage: str) -> None:
        for flag, method in _STAGES.items():
            if not getattr(self, flag):
                raise _NotReady(f"call {method}() on the module first")
            if flag == stage:
                return

    def _describe_inputs(self, data_shapes: Any, label_shapes: Any) -> tuple[list[DataDesc], list[DataDesc]]:
        data, labels = _descriptions("data_shapes", data_shapes), _descriptions("label_shapes", label_shapes)
        if sorted(desc.name for desc in data) != sorted(self._data_names):
            raise MXNetValueError(f"data_shapes names {[d.name for d in data]}, but data_names is {self._data_names}")
        given = [desc.name for desc in labels]
        self._recent_metrics = RecentMetrics()  # their labels may have moved
        if not self.binded and (unnamed := [name for name in given if name in self._param_names]):
            warnings.warn(f"{unnamed} are taken for labels, though label_names is {self._label_names}", stacklevel=3)
            self._label_names = given
            self._param_names = [name for name in self._param_names if name not in given]
        elif not self._label_names:
            labels = []
        elif len(given) == len(self._label_names) and not set(given) & set(self._label_names):
            warnings.warn(f"the labels {given} are taken, in order, for label_names {self._label_names}", stacklevel=3)
            labels = [DataDesc(name, d.shape, d.dtype, d.layout) for name, d in zip(self._label_names, labels)]
        return data, labels

    def _requests(self, grad_req: Any, for_training: bool, inputs_need_grad: bool) -> dict[str, str]:
        arguments = self._symbol.list_arguments()
        trained = set(self._param_names).difference(self._fixed_param_names) if for_training else set()
        wanted = trained.union(self._data_names if inputs_need_grad else ())
        if isinstance(grad_req, str):
            grad_req = dict.fromkeys(wanted, grad_req)
        elif not isinstance(grad_req, Mapping):
            if len(grad_req) != len(arguments):
                raise MXNetValueError(f"grad_req has {len(grad_req)} entries for the arguments {arguments}")
            grad_req = dict(zip(arguments, grad_req))
        _checked_names("grad_req", list(grad_req), arguments)
        return {name: grad_req.get(name, "write") if name in wanted else "null" for name in arguments}

    def _needed_params(self, values: Mapping[str, Any] | None, for_training: bool) -> list[str]:
        """`values` stand in for `init_params`, so they must be complete. Prediction needs no label, named or not."""
        names = self._param_names
        if not for_training:
            labels = set() if values is None else target_variables(self._symbol._heads).difference(values)
            names = [name for name in names if name not in labels and not name.endswith("label")]
        if values is not None and (missing := [name for name in names + self._aux_names if name not in values]):
            raise MXNetError(f"there are no values for {missing}; an input belongs in data_names or label_names")
        return names

    def _checked_values(
        self, names: list[str], given: Mapping[str, Any], role: str, allow_missing: bool, allow_taller: bool
    ) -> dict[str, Any]:
        if not allow_missing and (missing := [name for name in names if name not in given]):
            raise MXNetError(f"{role} lacks {missing}; give allow_missing=True if that is meant")
        sources = {name: to_buffer(given[name]) for name in names if name in given}
        for name, source in sources.items():
            shape = self._exec_group.copies[name][0].shape
            if (is_short := is_taller(shape, source.shape)) and allow_taller:
                check_one_process(self._parameters)
            elif source.shape != shape:
                cure = "; to fill its first rows, give allow_taller=True" * is_short
                raise MXNetError(f"{role}: {name!r} has shape {source.shape}, but the module needs {shape}{cure}")
            if isinstance(source, Sparse) and not source_of(source):
                source.settle()
            if (table := self._parameters.growing_tables.get(name)) and not source_of(source):
                table.check_room((source if isinstance(source, RowSparse) else source.copy(ROW_SPARSE)).count)  # type: ignore[attr-defined]
        return sources


def find_store(kvstore: Any) -> stores.KVStore | None:
    """The store that a `kvstore` argument calls for. One process needs none, on however many contexts."""
    if isinstance(kvstore, str):
        store = stores.create(kvstore)
        return store if store.type.startswith("dist") else None
    if not isinstance(kvstore, stores.KVStore | None):
        raise MXNetTypeError(f"kvstore must be a KVStore, the name of one, or None, got {kvstore!r}")
    return kvstore


def _differs(optimizer: Optimizer, setting: str, value: Any) -> bool:
    name = "lr" if setting == "learning_rate" else setting
    return any(getattr(member, name, None) != value for member in optimizer._members())


def _checked_names(role: str, names: Iterable[str] | None, arguments: list[str], required: bool = True) -> list[str]:
    listed = [names] if isinstance(names, str) else list(names or ())
    if unknown := set(listed).difference(arguments):
        candidates = [name for name in arguments if not name.endswith(("_weight", "_bias", "_gamma", "_beta"))]
        message = f"{role} has {sorted(unknown)}, which the symbol lacks. Its inputs may be among {candidates[:20]}"
        if required:
            raise MXNetValueError(message)
        warnings.warn(message, stacklevel=3)
    return listed


def _descriptions(role: str, shapes: Any) -> list[DataDesc]:
    """A plain pair leaves the dtype to the variable, which a DataDesc of dtype None stands for."""
    try:
        descs = [one if isinstance(one, DataDesc) else DataDesc(one[0], one[1], None) for one in shapes or ()]
        return [DataDesc(d.name, tuple(map(operator.index, d.shape)), d.dtype, d.layout) for d in descs]
    except (TypeError, IndexError):
        raise MXNetTypeError(f"{role} must be a list of DataDescs or (name, shape) pairs, got {shapes!r}") from None
