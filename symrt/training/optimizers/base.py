"""What all optimizers share: rates, multipliers, step counts and float32 master weights."""

from __future__ import annotations

import difflib
import functools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, ClassVar

from symrt.frontend.ndarray import NDArray
from symrt.ops.core.update_rule import UpdateRule
from symrt.ops.internal.apply_rule import apply_rule, check_operands, find_rule, is_lazy
from symrt.ops.internal.updates import copy_update, follow_weight
from symrt.storage.buffers import DENSE, Buffer, RowSparse
from symrt.storage.device import Array
from symrt.storage.dtypes import FLOAT16, FLOAT32
from symrt.storage.errors import MXNetValueError
from symrt.training.optimizers.schedules import DefaultRate, LRScheduler
from symrt.training.registry import Registry

Index = int | str  # tells an optimizer which parameter it is updating
Rule = tuple[str, dict[str, Any]]  # an update operator and its attributes


class Optimizer:
    """Base of the optimizers. A subclass defines `create_state` and `update`.

    Parameters
    ----------
    rescale_grad : float
        Gradients are first multiplied by this.
    param_idx2name : dict, optional
        Each parameter's name, by index. If it is given, names that end in 'bias' or 'beta' get no decay.
    wd : float
        The weight decay.
    clip_gradient : float, optional
        Each element of a rescaled gradient is cut to this size.
    learning_rate : float, optional
        By default 0.01, or the `base_lr` of `lr_scheduler`.
    lr_scheduler : LRScheduler, optional
        Gives the rate from the number of steps so far.
    sym : Symbol, optional
        Its variables' `lr_mult` and `wd_mult` apply. A Module gives its own symbol.
    begin_num_update : int
        The number of steps to start counting from.
    multi_precision : bool
        Update a float16 weight in a float32 copy, so that steps too small for float16 add up.
    param_dict : dict, optional
        By index, objects whose `lr_mult` and `wd_mult` overrule all others.
    """

    opt_registry: ClassVar[dict[str, type[Optimizer]]]
    _master_comes_first = True  # its place in a multi-precision state, which MXNet's optimizers do not agree on
    _zeroes_rows = False  # it makes whole rows exactly zero, so a row_sparse weight is stored without those
    _derives_weights = False  # from its states, which must therefore follow a weight that is set
    _is_lazy_by_default = True
    _drawn: frozenset[Index] = frozenset()  # if so, the weights that started as random draws, which it may discard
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
        multi_precision: bool = True,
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
        if isinstance(learning_rate, DefaultRate):
            self.lr = float(learning_rate)
        if learning_rate is not None and isinstance(lr_scheduler, LRScheduler):
            lr_scheduler._take_rate(learning_rate)
        elif learning_rate is not None and lr_scheduler is not None:
            lr_scheduler.base_lr = self.lr
        self.begin_num_update = self.num_update = begin_num_update
        self._index_update_count: dict[Index, int] = {}
        self.idx2name = dict(param_idx2name or {})
        self.param_dict = param_dict or {}
        self.sym_info = () if sym is None else (sym.attr_dict(), sym.list_arguments())
        self.set_lr_mult({})
        self.set_wd_mult({})

    @staticmethod
    def register(klass: type[Optimizer]) -> type[Optimizer]:
        """Make the subclass `klass` available under its lower-cased name. Works as a decorator."""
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
        """Use the rate `lr` from now on. With an `lr_scheduler`, this is an error."""
        if self.lr_scheduler is not None:
            raise _RateIsScheduled("the learning rate comes from the optimizer's lr_scheduler, so it cannot be set")
        self.lr = lr

    def set_lr_mult(self, args_lr_mult: Mapping[Any, float]) -> None:
        """`args_lr_mult` has factors of the learning rate, by name or index. They replace those of an earlier call."""
        self._refuse_unknown("set_lr_mult", args_lr_mult)
        self.lr_mult = self._declared("__lr_mult__") | dict(args_lr_mult)

    def set_wd_mult(self, args_wd_mult: Mapping[Any, float]) -> None:
        """`args_wd_mult` has factors of the weight decay, by name or index. They replace those of an earlier call."""
        self._refuse_unknown("set_wd_mult", args_wd_mult)
        names = () if "idx2name" in self._adopted else self.idx2name.values()
        exempt = {name: 0.0 for name in names if name.endswith(("bias", "beta"))}
        self.wd_mult: dict[Any, float] = {**exempt, **self._declared("__wd_mult__"), **args_wd_mult}

    def create_state(self, index: Index, weight: NDArray) -> Any:
        """What `update` keeps for a parameter between steps: None, an array, or a tuple of arrays.

        Parameters
        ----------
        index
            The number or the name that stands for the parameter.
        weight
            Its array.
        """

    def update(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        """Take a step: change `weight` and `state` in place. The built-in optimizers also take four lists.

        Parameters
        ----------
        index
            The number or the name that stands for the parameter.
        weight, grad
            Its array and its gradient.
        state
            What `create_state` returned for it.
        """
        raise NotImplementedError(f"{type(self).__name__} must define update(index, weight, grad, state)")

    def create_state_multi_precision(self, index: Index, weight: NDArray) -> Any:
        """`create_state(index, weight)`, paired with a float32 master weight where `multi_precision` applies."""
        if not self._has_master(weight):
            return self.create_state(index, weight)
        master = NDArray._wrap(weight._buffer.as_state(weight.astype(FLOAT32)._buffer, mirrors=True))
        state = self.create_state(index, master)
        return (master, state) if self._master_comes_first else (state, master)

    def update_multi_precision(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        """`update(index, weight, grad, state)`, for a state from `create_state_multi_precision`."""
        for one_index, one_weight, one_grad, one_state in each_parameter(index, weight, grad, state):
            if self._has_master(one_weight):
                master, inner = self._split_master(one_state)
                rows = self._changed_rows(one_index, master._buffer, one_grad._buffer, inner)
                follow_weight(master._buffer, one_weight._buffer, rows)  # the caller may have written to it
                self.update(one_index, master, one_grad.astype(FLOAT32), inner)
                copy_update(one_weight._buffer, master._buffer, rows)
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
        self._refuse_unknown("set_lr_mult", self.lr_mult)
        self._refuse_unknown("set_wd_mult", self.wd_mult)

    def _refuse_unknown(self, method: str, factors: Mapping[Any, float]) -> None:
        names = [*self.idx2name.values(), *(self.sym_info[1] if self.sym_info else ())]
        known = {*self.idx2name, *names}
        if self.idx2name and (unknown := [key for key in factors if key not in known]):
            close = difflib.get_close_matches(str(unknown[0]), names, 1)
            hint = f". Did you mean {close[0]!r}?" if close else ""
            raise MXNetValueError(f"{method} names {unknown}, but there is no such parameter{hint}")

    def _note_start(self, index: Index, is_drawn: bool) -> None:
        """Learn whether a weight's values are an initializer's random draws. Unless told so, they were given."""
        if self._derives_weights:
            self._drawn = self._drawn | {index} if is_drawn else self._drawn - {index}

    def _go_on_from(self, index: Index, weight: Buffer, before: Buffer, state: Any) -> None:
        """If it `_derives_weights`: fit a state to a weight that has been set, and that was `before`."""

    def _is_rule(self) -> bool:
        """Whether its step is a formula. If not, a training graph calls `update_multi_precision`."""
        return False

    def _has_plain_settings(self) -> bool:
        """Whether its rates follow from `vars(self)` alone, so that nobody need ask again while those stay."""
        classes = [kind for kind in type(self).__mro__ if kind is not Optimizer]
        has_properties = any(isinstance(value, property) for kind in classes for value in vars(kind).values())
        return not (self.param_dict or has_properties or self._overrides(Optimizer, "_get_lr", "_get_wd"))

    def _overrides(self, base: type, *methods: str) -> bool:
        return any(getattr(type(self), name) is not getattr(base, name) or name in vars(self) for name in methods)

    def _has_master(self, weight: NDArray) -> bool:
        return self.multi_precision and weight._buffer.dtype == FLOAT16

    def _split_master(self, state: Any) -> tuple[NDArray, Any]:
        return state if self._master_comes_first else state[::-1]

    def _changed_rows(self, index: Index, weight: Buffer, grad: Any, state: Any) -> Array | None:
        """The rows that `update` changes, if it is known to leave the others alone."""
        return None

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

    def _take_back_count(self, indices: list[Index], num_update: int, counts: dict[Index, int]) -> None:
        """Undo an `_update_count` of `counts`, before which there had been `num_update` steps."""
        if counts is not self._index_update_count:  # states have been loaded since
            return
        self.num_update = min(self.num_update, num_update)
        for index in indices:
            counts[index] -= 1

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
    _was_told_dense = False  # by `lazy_update=False`, where that is also the default for tables that are not declared
    _corrects_bias = False  # so its rates depend on how many steps a parameter has taken
    _keeps_squares = True  # of gradients, in its states

    def _choose_laziness(self, lazy_update: bool | None, default: bool = False) -> None:
        self.lazy_update, self._was_told_dense = default if lazy_update is None else lazy_update, lazy_update is False

    def _rule(self, index: Index) -> Rule:
        raise NotImplementedError

    def _state_count(self) -> int:
        raise NotImplementedError

    def _rates(self, index: Index) -> tuple[float, float]:
        """The `lr` and `wd` to give the rule, once the step has been counted."""
        return self._get_lr(index), self._get_wd(index)

    def _bound_rule(self, index: Index, state: Any, is_declared: bool = False) -> tuple[UpdateRule, list[Buffer]]:
        """The rule as it is now set, and the arrays of a state for it.

        A variable that `is_declared` with `sparse_grad` asks for lazy updates, unless the user has turned them off.
        """
        states = [] if state is None else state if isinstance(state, list | tuple) else [state]
        if len(states) != self._state_count():
            raise MXNetValueError(
                f"{type(self).__name__} as it is now set needs {self._state_count()} state arrays, got {len(states)}"
            )
        name, attrs = self._rule(index)
        rule = find_rule(name, attrs | {"lazy_update": self.lazy_update, "clip_gradient": self.clip_gradient or -1.0})
        if is_declared and (self.lazy_update or not (self._is_lazy_by_default or self._was_told_dense)):
            rule = replace(rule, lazy=True, lazy_needs_sparse_weight=False)
        return rule, [array._buffer for array in states]

    def _is_rule(self) -> bool:
        return not self._overrides(RuleOptimizer, "update", "update_multi_precision")

    def _changed_rows(self, index: Index, weight: Buffer, grad: Any, state: Any) -> Array | None:
        lazy = self._is_rule() and is_lazy(self._bound_rule(index, state)[0], weight.stype, grad.stype)
        return grad.indices if lazy else None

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
            rule, states = self._bound_rule(one_index, one_state)
            check_operands(rule, one_weight._buffer, one_grad._buffer, states)
            device, before = one_weight._buffer.device, ([one_index], self.num_update, self._index_update_count)
            self._update_count(one_index)
            apply_rule(rule, one_weight._buffer, one_grad._buffer, states, *self._rates(one_index), self.rescale_grad)
            if device.kind == "gpu":
                device.count_if_skipped()
                device.if_skipped(functools.partial(self._take_back_count, *before))
