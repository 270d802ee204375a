"""A Module's work on one batch: binding, parameters, forward, backward and update."""

from __future__ import annotations

import contextlib
import logging
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from symrt.data.batch import DataDesc
from symrt.frontend.context import Context
from symrt.frontend.symbol import Symbol
from symrt.storage.errors import MXNetValueError
from symrt.training.arrays import Named, concatenate, copy_of, map_arrays
from symrt.training.initializer import DEFAULT_INITIALIZER
from symrt.training.metrics.base import EvalMetric
from symrt.training.module.declaration import DEFAULT_LABEL, BindOptions, Declaration
from symrt.training.module.executor_group import ExecutorGroup
from symrt.training.module.growing import GrowingTable
from symrt.training.module.optimizing import DEFAULT_OPTIMIZER_PARAMS, NO_CHOICE, find_store
from symrt.training.module.padding import batch_axes
from symrt.training.module.pairing import Pairing
from symrt.training.module.parameters import Parameters
from symrt.training.module.scoring import as_list
from symrt.training.module.state import ModuleState, NotReady
from symrt.training.module.values import GivenValues
from symrt.training.module.watching import Callback, with_probes
from symrt.training.optimizers.base import Optimizer
from symrt.training.optimizers.updater import Updater
from symrt.training.stand_ins import own_copy

RowIdFunction = Callable[[Any], Mapping[str, Any]]


class BaseModule:
    """The methods of a `Module` that work on one batch.

    Parameters
    ----------
    symbol, data_names, label_names, logger, context, work_load_list, fixed_param_names
        As for `Module`.
    state_names, group2ctxs, compression_params
        Are refused, as by `Module`.
    """

    logger: Any = logging

    def __init__(
        self,
        symbol: Symbol,
        data_names: Sequence[str] | None = ("data",),
        label_names: Sequence[str] | None = (DEFAULT_LABEL,),
        logger: Any = logging,
        context: Context | Sequence[Context] | None = None,
        work_load_list: Sequence[float] | None = None,
        fixed_param_names: Sequence[str] | None = None,
        state_names: Sequence[str] | None = None,
        group2ctxs: Any = None,
        compression_params: Any = None,
    ) -> None:
        if state_names or group2ctxs or compression_params:
            raise MXNetValueError("state_names (for RNNs), group2ctxs and compression_params are out of symrt's scope")
        names = data_names, label_names, fixed_param_names
        self._state = ModuleState(Declaration.checked(symbol, context, work_load_list, *names))
        if logger is not logging:  # a Python module does not pickle, so the default stays with the class
            self.logger = logger

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """`forward_backward` runs the two passes as one, which would skip a subclass's own."""
        super().__init_subclass__(**kwargs)
        has_own_pass = cls.forward is not BaseModule.forward or cls.backward is not BaseModule.backward
        if has_own_pass and cls.forward_backward is BaseModule.forward_backward:
            cls.forward_backward = cls._forward_then_backward  # type: ignore[method-assign]

    @property
    def symbol(self) -> Symbol:
        return self._state.declaration.symbol

    @property
    def data_names(self) -> list[str]:
        return list(self._state.declaration.data_names)

    @property
    def label_names(self) -> list[str]:
        return list(self._state.declaration.label_names)

    @property
    def output_names(self) -> list[str]:
        return list(self._state.declaration.output_names)

    @property
    def binded(self) -> bool:
        return self._state.binding is not None

    @property
    def for_training(self) -> bool:
        return (binding := self._state.binding) is not None and binding.for_training

    @property
    def inputs_need_grad(self) -> bool:
        return (binding := self._state.binding) is not None and binding.inputs_need_grad

    @property
    def params_initialized(self) -> bool:
        return self._state.has_values

    @property
    def optimizer_initialized(self) -> bool:
        return self._state.choice is not NO_CHOICE

    @property
    def data_shapes(self) -> list[DataDesc]:
        """The data inputs, in the order in which a batch lists them, with the shapes of the latest batch."""
        with self._state.lock:
            return self._exec_group.data_shapes

    @property
    def label_shapes(self) -> list[DataDesc] | None:
        with self._state.lock:
            return self._exec_group.label_shapes or None

    @property
    def output_shapes(self) -> list[tuple[str, tuple[int, ...]]]:
        with self._state.lock:
            return list(zip(self.output_names, self._exec_group.output_shapes()))

    @property
    def _lock(self) -> threading.RLock:
        return self._state.lock

    @property
    def _exec_group(self) -> ExecutorGroup:
        self._state.require_bound()
        return self._state.group

    @property
    def _parameters(self) -> Parameters:
        self._state.require_bound()
        return self._state.parameters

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
        precision: str = "float32",
    ) -> None:
        """Compile the symbol. Binding again keeps the parameters, the optimizer and any gradients not yet used.

        Parameters
        ----------
        data_shapes, label_shapes
            A DataDesc or a (name, shape) pair for each input, in the order of a batch's arrays.
        for_training
            Whether `backward` will be called.
        inputs_need_grad
            Whether `backward` also computes the gradients of the data, for `get_input_grads`.
        force_rebind
            Compile again even if the module is already bound in just this way.
        shared_module
            A module whose parameters, optimizer and lock this one will use.
        grad_req
            'write', 'add' or 'null': for all parameters, in a list for each argument, or in a dict by name.
        fallback
            What happens where something sparse must be made dense: 'allow', 'warn' or 'error'. 'strict' also refuses
            any step that costs a whole table, though a batch reads few of its rows.
        precision
            'float32', 'tf32' or 'bfloat16': what a GPU rounds the operands of dense products to. Weights, sums, states
            and losses stay float32, as everything does on the CPU.
        """
        if inputs_need_grad and not for_training:
            raise MXNetValueError("inputs_need_grad needs for_training=True")
        state, lender = self._state, None if shared_module is None else shared_module._state
        with state.lock, (lender or state).lock:
            declaration = state.declaration if self.binded else state.declaration.with_labels(label_shapes)
            data, labels = declaration.describe_inputs(data_shapes, label_shapes)
            settings = bool(for_training), bool(inputs_need_grad), grad_req, fallback, precision
            binding = BindOptions(data, labels, *settings)
            # A DataDesc compares only its name and its shape.
            if force_rebind or lender is not None or repr(binding) != repr(state.binding):
                state.bind(declaration, binding, lender)

    def reshape(self, data_shapes: Sequence[Any], label_shapes: Sequence[Any] | None = None) -> None:
        """Change the inputs to `data_shapes` and `label_shapes`, as in `bind`. `forward` follows a batch by itself."""
        with self._state.lock:
            self._state.reshape(data_shapes, label_shapes)

    def explain(self, timed: bool = False) -> Any:
        """The table of a step's instructions, for the latest batch on the first context. `timed` also measures them."""
        with self._state.lock:
            return self._parameters.explain(timed)

    @contextlib.contextmanager
    def watch(self, callback: Callback | None = None, pattern: str = "") -> Iterator[None]:
        """Inside this block, look at each value and each gradient as it is computed.

        Parameters
        ----------
        callback
            Gets a `Watched` for each. With None, the first that is not finite raises an error that names it.
        pattern
            A regular expression for the start of the names of the nodes to watch.
        """
        state = self._state
        with state.lock:
            outer = state.watched_heads
            state.watch(with_probes(self.symbol._heads, callback, pattern))
        try:
            yield
        finally:
            with state.lock:
                state.watch(outer)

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
        """Copy the given values in, and draw those that the module does not have yet.

        Parameters
        ----------
        initializer
            An Initializer or the name of one. A variable's own `init` comes first. With None, nothing is drawn.
        arg_params, aux_params
            Values for the parameters and for the auxiliary states, by name.
        allow_missing
            Whether a dict may lack some names.
        force_init
            Also draw again the values that the module has. Without it, another initializer than theirs is an error.
        allow_extra
            Whether a dict may have names that the symbol lacks, which are skipped.
        allow_taller
            Whether a value may have fewer rows than its parameter, whose other rows then count as missing.
        """
        given = GivenValues(arg_params, aux_params, allow_missing, allow_extra, allow_taller)
        with self._state.lock:
            self._state.give_values(given, initializer, force_init)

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

        Parameters
        ----------
        arg_params, aux_params, allow_missing, allow_extra, allow_taller
            As in `init_params`. What is missing stays as it is.
        force_init
            With False, it is an error if the module has values already.
        """
        with self._state.lock:
            if self.params_initialized and not force_init:
                raise MXNetValueError("the parameters have values already; to replace them, give force_init=True")
            self.init_params(None, arg_params, aux_params, allow_missing, True, allow_extra, allow_taller)

    def get_params(self) -> tuple[Named, Named]:
        """Copies, on the CPU, of the parameters and of the auxiliary states."""
        state = self._state
        with state.lock:
            if state.has_values and state.binding is None:
                return map_arrays(state.waiting.values, own_copy)
            state.require_values()
            return state.parameters.gather(copy=True)

    def get_table(self, name: str) -> GrowingTable:
        """The growing table called `name`, to count, read or drop its rows."""
        state = self._state
        with state.lock:
            state.require_values()
            if name not in (tables := state.parameters.growing_tables):
                raise MXNetValueError(f"{name!r} is not a growing table of this module. Those are {list(tables)}")
            table = state.parameters.table(name)
            table.lock = state.lock
            return table

    def init_optimizer(
        self,
        kvstore: Any = "local",
        optimizer: str | Optimizer | Mapping[str, Any] | None = None,
        optimizer_params: Any = DEFAULT_OPTIMIZER_PARAMS,
        force_init: bool = False,
        clip_global_norm: float | None = None,
        accumulate: int | None = None,
    ) -> None:
        """Install an optimizer, or change the one that the module has. What a later call leaves out stays as it is.

        A parameter keeps its state and its step count while its optimizer is of the same kind.

        Parameters
        ----------
        kvstore
            A KVStore, the name of one, or None. Only 'dist_sync' changes what is learned.
        optimizer
            A name, at first 'sgd', or an Optimizer. Given by name, it averages the gradient over a step's rows.
            A dict gives each group of parameters its own: the keys are regular expressions for the start of their
            names, and the values are names, (name, settings) pairs or Optimizers.
        optimizer_params
            The settings of each optimizer that is given by name.
        force_init
            Start afresh, with none of the earlier settings, states or counts.
        clip_global_norm
            A bound on the joint 2-norm of a step's gradients, as they are after `rescale_grad`.
        accumulate
            Only every so-many-th `update` takes a step, with the sum of the gradients since the last. At first, 1.
        """
        state = self._state
        with state.lock:
            state.require_values()
            store = find_store(kvstore, None if force_init else state.store)
            earlier = NO_CHOICE if force_init else state.choice
            choice = earlier.amended(optimizer, optimizer_params, clip_global_norm, accumulate)
            state.choose_optimizer(store, choice, afresh=force_init, recount=False)

    def borrow_optimizer(self, shared_module: BaseModule) -> None:
        """Use the optimizer, and the states, of `shared_module`, with which this one shares its parameters."""
        with self._state.lock:
            if shared_module._state.lock is not self._state.lock:
                raise MXNetValueError("borrow_optimizer needs shared parameters: give bind a shared_module")
            self._state.borrow_optimizer(shared_module._state)

    def prepare(self, data_batch: Any, sparse_row_id_fn: RowIdFunction | None = None) -> None:
        """Fetch the rows, by parameter name, that `sparse_row_id_fn(data_batch)` asks for. Calling it is optional."""
        state = self._state
        with state.lock:
            state.require_bound()
            state.parameters.prepare(data_batch, sparse_row_id_fn)

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        """Compute the outputs for `data_batch`, of any size. `is_train` defaults to `for_training`."""
        state = self._state
        with state.lock:
            state.run(data_batch, self.for_training if is_train is None else bool(is_train), False)

    def backward(self, out_grads: Any = None) -> None:
        """Compute the gradients. Outputs that do not come from a loss operator need theirs, in `out_grads`."""
        state = self._state
        with state.lock:
            state.backward(out_grads)

    def forward_backward(self, data_batch: Any) -> None:
        """`forward(data_batch, True)`, then `backward`. Run as one, they take each tile of rows through both."""
        state = self._state
        with state.lock:
            state.run(data_batch, True, True)

    def _forward_then_backward(self, data_batch: Any) -> None:
        with self._state.lock:
            self.forward(data_batch, True)
            self.backward()

    def update(self) -> None:
        """Apply the optimizer to the gradients of the latest `backward`."""
        state = self._state
        with state.lock:
            if state.choice is NO_CHOICE:
                state.require_optimizer()
            state.callers.note_update(state.group.variables.adds_gradients)
            state.parameters.update()

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        """Copies of the latest outputs. Unless `merge_multi_context`, each is a list over the contexts."""
        state = self._state
        with state.lock:
            state.require_values()
            state.callers.check_forward("get_outputs")
            outputs = state.group.outputs(merge_multi_context)
            return list(map(copy_of, outputs)) if merge_multi_context else map_arrays(outputs, copy_of)

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        """Copies of the gradients of the data. Unless `merge_multi_context`, each is a list over the contexts."""
        state = self._state
        with state.lock:
            if not state.require_values().inputs_need_grad:
                raise NotReady("get_input_grads needs a module that was bound with inputs_need_grad=True")
            state.callers.check_forward("get_input_grads")
            return map_arrays(state.group.input_grads(merge_multi_context), copy_of)

    def get_grads(self, copy: bool = False) -> Named:
        """The gradient of each trained parameter, by name, summed over the contexts.

        Parameters
        ----------
        copy : bool
            If False, on one context, these are the arrays that `update` reads, and every later `backward` writes.
            From then on, until the next `bind`, a table whose gradient is dense costs all its rows on every step.
        """
        state = self._state
        with state.lock:
            state.require_values()
            return state.parameters.gradients(copy)

    def zero_grad(self) -> None:
        """Clear the parameters' gradients, which under grad_req='add' nothing else does."""
        with self._state.lock:
            for gradients in self._exec_group.gradients:
                gradients.clear()

    def update_metric(self, eval_metric: EvalMetric, labels: Any, pre_sliced: bool = False) -> None:
        """Add the latest outputs and `labels` to `eval_metric`. With `pre_sliced`, each context has its labels."""
        state = self._state
        with state.lock:
            if not state.has_values or state.binding is None:
                state.require_values()
            state.callers.check_forward("update_metric")
            labels = labels if type(labels) is list else as_list(labels)
            if pre_sliced:
                axes = batch_axes(state.group.label_shapes) + [0] * len(labels[0])
                labels = [parts[0] if axis < 0 else concatenate(parts, axis) for parts, axis in zip(zip(*labels), axes)]
            state.scorer.update(eval_metric, state.group, labels, self._pairing, state.padded)

    def _pairing(self, labels: list[Any]) -> Pairing:
        """For batches with labels like these. If none are bound, their names are their own, or the module's."""
        declared, count, provided = self._state.declaration, len(labels), getattr(labels, "names", ())
        names = [desc.name for desc in self._exec_group.label_shapes] or list(provided or declared.label_names)
        names = names[:count] + [f"label{place}" for place in range(len(names), count)]
        return Pairing(declared.outputs, names, declared.label_names)
