"""What all optimizers share: rates, multipliers, step counts and float32 master weights."""

from __future__ import annotations

import difflib
import warnings
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from symrt.frontend.ndarray import NDArray
from symrt.ops.core.update_rule import UpdateRule
from symrt.ops.internal.apply_rule import apply_rule, check_operands
from symrt.runtime.fallback import depth_of_caller
from symrt.runtime.updates import find_rule
from symrt.storage.buffers import DENSE, ROW_SPARSE, Buffer, RowSparse
from symrt.storage.dtypes import FLOAT16, FLOAT32
from symrt.storage.errors import MXNetValueError
from symrt.training.arrays import copy_update
from symrt.training.registry import Registry

if TYPE_CHECKING:
    from symrt.training.optimizers.updater import Updater

Index = int | str  # tells an optimizer which parameter it is updating
Rule = tuple[str, dict[str, Any]]  # an update operator and its attributes


class Optimizer:
    """Base of the optimizers. A subclass defines `create_state` and `update`.

    Gradients are multiplied by `rescale_grad`, then cut to `clip_gradient` element by element. With
    `multi_precision`, a float16 weight is updated in a float32 copy. Given `param_idx2name`, the decay `wd` applies
    only to names that end in '_weight' or '_gamma'; given `sym`, or in a Module, the variables' `lr_mult` and
    `wd_mult` apply.
    """

    opt_registry: ClassVar[dict[str, type[Optimizer]]]
    _master_comes_first = True  # its place in a multi-precision state, which MXNet's optimizers do not agree on
    _zeroes_rows = False  # it makes whole rows exactly zero, so a row_sparse weight is stored without those
    _adopted: tuple[str, ...] = ()  # which of `idx2name` and `sym_info` came from a Module

    def __init__(
        self,
        rescale_grad: float = 1.0,
        param_idx2name: Mapping[Any, str] | None = None,
        wd: float = 0.0,
        clip_gradient: float | None = None,
        learning_rate: float | None = None,
        lr_scheduler: Any = None,
        sym: Any = None,
        begin_num_update: int = 0,
        multi_precision: bool = False,
        param_dict: Mapping[Index, Any] | None = None,
    ) -> None:
        if not isinstance(param_idx2name, Mapping | None):
            raise MXNetValueError(f"param_idx2name must be a dict from index to name, got {param_idx2name!r}")
        self.rescale_grad = rescale_grad
        self.wd = wd
        self.clip_gradient = clip_gradient
        self.multi_precision = multi_precision
        self.lr_scheduler = lr_scheduler
        self.lr: Any = 0.01 if learning_rate is None and lr_scheduler is None else learning_rate
        if lr_scheduler is not None and learning_rate is not None:
            lr_scheduler.base_lr = learning_rate
        self.begin_num_update = self.num_update = begin_num_update
        self._index_update_count: dict[Index, int] = {}
        self.idx2name = dict(param_idx2name or {})
        self.param_dict = param_dict or {}
        self.sym_info = () if sym is None else (sym.attr_dict(), sym.list_arguments())
        self.set_lr_mult({})
        self.set_wd_mult({})

    @staticmethod
    def register(klass: type[Optimizer]) -> type[Optimizer]:
        """Make a subclass available under its lower-cased name. Works as a decorator."""
        return _registry.register(klass)

    @staticmethod
    def create_optimizer(name: str, **kwargs: Any) -> Optimizer:
        """Build the optimizer registered as `name`."""
        return _registry.find(name)(**kwargs)

    @property
    def learning_rate(self) -> float:
        """The current rate, before any parameter's multiplier."""
        return self.lr if self.lr_scheduler is None else self.lr_scheduler(self.num_update)

    def set_learning_rate(self, lr: float) -> None:
        if self.lr_scheduler is not None:
            raise _RateIsScheduled("the learning rate comes from the optimizer's lr_scheduler, so it cannot be set")
        self.lr = lr

    def set_lr_mult(self, args_lr_mult: Mapping[Any, float]) -> None:
        """Set factors of the learning rate, by name or index. They replace those of an earlier call."""
        self._report_unknown("set_lr_mult", args_lr_mult)
        self.lr_mult = self._declared("__lr_mult__") | dict(args_lr_mult)

    def set_wd_mult(self, args_wd_mult: Mapping[Any, float]) -> None:
        """Set factors of the weight decay, by name or index. They replace those of an earlier call."""
        self._report_unknown("set_wd_mult", args_wd_mult)
        exempt = {name: 0.0 for name in self.idx2name.values() if not name.endswith(("_weight", "_gamma"))}
        self.wd_mult: dict[Any, float] = {**exempt, **self._declared("__wd_mult__"), **args_wd_mult}

    def create_state(self, index: Index, weight: NDArray) -> Any:
        """What `update` keeps for this weight between steps: None, an array, or a tuple of arrays."""

    def update(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        """Change `weight` and `state` in place."""
        raise NotImplementedError(f"{type(self).__name__} must define update(index, weight, grad, state)")

    def create_state_multi_precision(self, index: Index, weight: NDArray) -> Any:
        """Like `create_state`, paired with a float32 master weight where `multi_precision` applies."""
        if not self._has_master(weight):
            if weight._buffer.dtype == FLOAT16:
                warnings.warn("float16 weights lose small updates; consider multi_precision=True", stacklevel=2)
            return self.create_state(index, weight)
        master = NDArray._wrap(weight._buffer.as_state(weight.astype(FLOAT32)._buffer, mirrors=True))
        state = self.create_state(index, master)
        return (master, state) if self._master_comes_first else (state, master)

    def update_multi_precision(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        """Like `update`, for a state from `create_state_multi_precision`."""
        for one_index, one_weight, one_grad, one_state in each_parameter(index, weight, grad, state):
            if self._has_master(one_weight):
                master, inner = self._split_master(one_state)
                self.update(one_index, master, one_grad.astype(FLOAT32), inner)
                self._copy_update(one_weight._buffer, master._buffer, one_grad._buffer)
            else:
                self.update(one_index, one_weight, one_grad, one_state)

    def _serving(self, index: Index) -> Optimizer:
        """The optimizer that updates this parameter. Only for `Mixed` is it another."""
        return self

    def _members(self) -> list[Optimizer]:
        """All that `_serving` may give."""
        return [self]

    def _adopt(self, symbol: Any, names: Mapping[Any, str]) -> None:
        """Learn from a Module what the constructor was not told: the parameters' names, and their multipliers."""
        self._adopted = tuple(key for key in ("idx2name", "sym_info") if key in self._adopted or not getattr(self, key))
        if "sym_info" in self._adopted:
            earlier = {kind: self._declared(f"__{kind}__") for kind in ("lr_mult", "wd_mult")}
            self.sym_info = symbol.attr_dict(), symbol.list_arguments()
            for kind, declared in earlier.items():
                chosen = {key: value for key, value in getattr(self, kind).items() if declared.get(key) != value}
                setattr(self, kind, self._declared(f"__{kind}__") | chosen)
        if "idx2name" in self._adopted:
            self.idx2name = dict(names)
        self._report_unknown("set_lr_mult", self.lr_mult)
        self._report_unknown("set_wd_mult", self.wd_mult)

    def _report_unknown(self, method: str, factors: Mapping[Any, float]) -> None:
        names = [*self.idx2name.values(), *(self.sym_info[1] if self.sym_info else ())]
        known = {*self.idx2name, *names}
        if self.idx2name and (unknown := [key for key in factors if key not in known]):
            close = difflib.get_close_matches(str(unknown[0]), names, 1)
            hint = f" Did you mean {close[0]!r}?" if close else ""
            message = f"{method} names {unknown}, but there is no such parameter, so this has no effect.{hint}"
            warnings.warn(message, stacklevel=depth_of_caller())

    def _reason_to_discard(self, index: Index) -> str | None:
        """Why the next step would not start from the weight's present values, if it would not."""
        return None

    def _has_master(self, weight: NDArray) -> bool:
        return self.multi_precision and weight._buffer.dtype == FLOAT16

    def _split_master(self, state: Any) -> tuple[NDArray, Any]:
        return state if self._master_comes_first else state[::-1]

    def _is_lazy(self, weight: Buffer, grad: Buffer) -> bool:
        """Whether an update is known to leave alone the rows that `grad` does not store."""
        return False

    def _copy_update(self, target: Buffer, updated: Buffer, grad: Buffer) -> None:
        """Bring a copy of a weight up to date after a step with `grad`."""
        copy_update(target, updated, grad, self._is_lazy(updated, grad))

    def _declared(self, attribute: str) -> dict[Index, float]:
        attrs, names = self.sym_info or ({}, ())
        return {name: float(attrs[name][attribute]) for name in names if attribute in attrs.get(name, ())}

    def _update_count(self, index: Any) -> None:
        """Count one more step for an index, or for each in a list."""
        counts = self._index_update_count
        for key in index if type(index) in (list, tuple) else (index,):
            counts[key] = count = counts.get(key, self.begin_num_update) + 1
            if count > self.num_update:
                self.num_update = count

    def _get_lr(self, index: Index) -> float:
        lr = self.lr if self.lr_scheduler is None else self.lr_scheduler(self.num_update)
        return lr * self._multiplier(index, self.lr_mult, "lr_mult") if self.lr_mult or self.param_dict else lr

    def _get_wd(self, index: Index) -> float:
        return self.wd and self.wd * self._multiplier(index, self.wd_mult, "wd_mult")

    def _get_lrs(self, indices: list[Index]) -> list[float]:
        return [self._get_lr(index) for index in indices]

    def _get_wds(self, indices: list[Index]) -> list[float]:
        return [self._get_wd(index) for index in indices]

    def _multiplier(self, index: Index, given: Mapping[Any, float], kind: str) -> float:
        if index in self.param_dict:
            return getattr(self.param_dict[index], kind)
        return given[index] if index in given else given.get(self.idx2name.get(index), 1.0)

    def _new_updater(self) -> Updater:
        """For the kvstore, which stands below this package and cannot import it."""
        from symrt.training.optimizers.updater import Updater

        return Updater(self)


class _RateIsScheduled(MXNetValueError, UserWarning):
    """MXNet raises a UserWarning here."""


_registry = Registry(Optimizer, "optimizer")
Optimizer.opt_registry = _registry.classes
register = _registry.register
create = Optimizer.create_optimizer


def each_parameter(index: Any, *values: Any) -> Iterator[tuple[Any, ...]]:
    """The arguments of an update, which are those of one parameter or lists, one parameter at a time."""
    if not isinstance(index, list | tuple):
        return iter([(index, *values)])
    if not all(isinstance(value, list | tuple) and len(value) == len(index) for value in values):
        raise MXNetValueError(f"with a list of {len(index)} indices, every other argument must be a list as long")
    return zip(index, *values)


class RuleOptimizer(Optimizer):
    """An optimizer whose step is one of the runtime's update rules, so that it can be bound once and replayed."""

    lazy_update = True
    _is_lazy_by_default = True
    _keeps_squares = True  # of gradients, in its states

    def _rule(self) -> Rule:
        raise NotImplementedError

    def _state_count(self) -> int:
        raise NotImplementedError

    def _rates(self, index: Index) -> tuple[float, float]:
        """The `lr` and `wd` to give the rule, once the step has been counted."""
        return self._get_lr(index), self._get_wd(index)

    def _settings(self) -> tuple[Any, ...]:
        """All that a bound step depends on."""
        return self._rule(), self.lazy_update, self.clip_gradient

    def _bound_rule(self, state: Any) -> tuple[UpdateRule, list[Buffer]]:
        """The rule as it is now set, and the arrays of a state for it."""
        name, attrs = self._rule()
        clip = -1.0 if self.clip_gradient is None else self.clip_gradient or -1.0
        states = [] if state is None else state if isinstance(state, list | tuple) else [state]
        if len(states) != self._state_count():
            raise MXNetValueError(
                f"{type(self).__name__} as it is now set needs {self._state_count()} state arrays, got {len(states)}"
            )
        attrs |= {"lazy_update": bool(self.lazy_update), "clip_gradient": clip}
        return find_rule(name, attrs), [array._buffer for array in states]

    def _is_replayable(self) -> bool:
        """False if a subclass has its own idea of an update."""
        own = (type(self).update, type(self).update_multi_precision)
        return own == (RuleOptimizer.update, Optimizer.update_multi_precision) and "update" not in vars(self)

    def _is_lazy(self, weight: Buffer, grad: Buffer) -> bool:
        return self.lazy_update and grad.stype == ROW_SPARSE and self._is_replayable()

    def create_state(self, index: Index, weight: NDArray) -> Any:
        # Dense zeros need no search for a row, and cost no memory until their pages are written.
        like = weight._buffer
        stype = DENSE if isinstance(like, RowSparse) and like.is_full else like.stype
        return self._pack([self._new_state(stype, like.shape, like) for _ in range(self._state_count())])

    def _new_state(self, stype: str, shape: tuple[int, ...], weight: Buffer) -> NDArray:
        # In float16 a small gradient's square is 0, and dividing by its root would make the weight leap.
        dtype = FLOAT32 if weight.dtype == FLOAT16 and self._keeps_squares else weight.dtype
        return NDArray._wrap(weight.new_state(stype, shape[1:], dtype))

    def _pack(self, states: list[NDArray]) -> Any:
        return tuple(states) if len(states) > 1 else states[0] if states else None

    def update(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        for one_index, one_weight, one_grad, one_state in each_parameter(index, weight, grad, state):
            rule, states = self._bound_rule(one_state)
            check_operands(rule, one_weight._buffer, one_grad._buffer, states)
            self._update_count(one_index)
            apply_rule(rule, one_weight._buffer, one_grad._buffer, states, *self._rates(one_index), self.rescale_grad)
