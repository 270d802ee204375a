"""How PyTorch's tools reach a table's gradient, though its rows are not a tensor of PyTorch's.

A table has one empty parameter, its handle. The handle's `grad` holds what backward has found since the last step, so
`zero_grad` forgets that, clipping and loss scaling change it, and an optimizer that has the handle steps the table.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

import symrt as mx

_ZEROING = (torch.Tensor.zero_, torch._foreach_zero_)
_UNSCALING = torch._amp_foreach_non_finite_check_and_unscale_  # GradScaler's; its second argument reports an overflow


class Use(NamedTuple):
    """One lookup. Its part of the table's gradient is `bags.T @ gradient`."""

    bags: Any  # a CSR NDArray, with a column for each row of the table
    gradient: np.ndarray


class TableGradient(torch.Tensor):
    """A tensor with a row for each row of the table that was used.

    Summing the uses is slower than leaving that to the update, so it is empty until PyTorch first looks at it.
    """

    table: Callable[[], Any]  # a weak reference
    uses: list[Use]  # those not yet summed
    rows: Any  # once it has been summed, a CSR NDArray that picks the table's row for each of its own
    overflow: Any

    @classmethod
    def of(cls, table: Any) -> TableGradient:
        """The gradient of a table's handle, which gets one if it has none."""
        if not isinstance(gradient := table.handle.grad, cls):
            gradient = torch.zeros_like(table.handle, requires_grad=False).as_subclass(cls)
            gradient.table, gradient.uses, gradient.rows, gradient.overflow = weakref.ref(table), [], None, False
            table.handle.grad = gradient
        return gradient

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        with torch._C.DisableTorchFunctionSubclass():
            for gradient in _gradients_among([*args, *kwargs.values()]):
                if func in _ZEROING:  # Rows of zeros would still count as used, and momentum would move them.
                    gradient.uses, gradient.rows, gradient.overflow = [], None, False
                    gradient.data = gradient.new_empty(0)
                elif gradient.uses:
                    gradient._sum()
                if func is _UNSCALING:
                    gradient.overflow = args[1]
            return func(*args, **kwargs)

    def all_uses(self) -> list[Use]:
        if self.rows is None:
            return list(self.uses)
        with torch._C.DisableTorchFunctionSubclass():
            values = self.detach().to("cpu", torch.promote_types(self.dtype, torch.float32)).numpy()
        return [Use(self.rows, values), *self.uses]

    def _sum(self) -> None:
        bags, gradient = joined(self.all_uses())
        matrix = bags.asscipy()
        ids, places = np.unique(matrix.indices, return_inverse=True)
        narrow = scipy.sparse.csr_array((matrix.data, places, matrix.indptr), shape=(len(gradient), len(ids)))
        parts = np.ones(len(ids), matrix.dtype), ids, np.arange(len(ids) + 1)
        self.rows, self.uses = mx.nd.sparse.csr_matrix(parts, (len(ids), bags.shape[1]), mx.cpu(), matrix.dtype), []
        self.data = torch.from_numpy(narrow.T @ gradient).to(self.device)


def joined(uses: list[Use]) -> Use:
    if len(uses) == 1:
        return uses[0]
    nd: Any = mx.nd
    return Use(nd.concat(*(use.bags for use in uses), dim=0), np.concatenate([use.gradient for use in uses]))


def uses_of(handle: torch.Tensor) -> list[Use]:
    """What a step should learn from: nothing, once loss scaling has overflowed."""
    gradient = handle.grad
    return gradient.all_uses() if isinstance(gradient, TableGradient) and not gradient.overflow else []


def take_uses(handle: torch.Tensor) -> list[Use]:
    uses, handle.grad = uses_of(handle), None
    return uses


def _gradients_among(values: Any) -> Iterator[TableGradient]:
    for value in values:
        if isinstance(value, list | tuple):
            yield from _gradients_among(value)
        elif isinstance(value, TableGradient):
            yield value


# For each optimizer that is within its step, the uses of its tables.
_taken: weakref.WeakKeyDictionary[Any, dict[Any, list[Use]]] = weakref.WeakKeyDictionary()


def _take_from(optimizer: Any) -> None:
    """The optimizer then skips the handles. A closure may be run several times, and its last gradients count."""
    _taken[optimizer], handles = {}, {}
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            if isinstance(parameter.grad, TableGradient):
                handles[parameter] = table = parameter.grad.table()
                if table is not None:
                    table._follow_rate(group)  # it may raise, so no gradient is taken yet
    for handle, table in handles.items():
        if (scale := getattr(optimizer, "grad_scale", None)) is not None:  # GradScaler leaves this to a fused one
            handle.grad.div_(scale.item())
        _taken[optimizer][table] = take_uses(handle)


def _before_step(optimizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`args` start with the optimizer."""
    closure = args[1] if len(args) > 1 else kwargs.get("closure")
    if not callable(closure):
        _take_from(optimizer)
        return None

    def closure_then_take() -> Any:
        loss = closure()
        _take_from(optimizer)
        return loss

    if len(args) > 1:
        return (args[0], closure_then_take, *args[2:]), kwargs
    return args, kwargs | {"closure": closure_then_take}


def _after_step(optimizer: Any, *_: Any) -> None:
    for table, uses in _taken.pop(optimizer, {}).items():
        if table is not None:
            table._learn(uses)


register_optimizer_step_pre_hook(_before_step)
register_optimizer_step_post_hook(_after_step)
