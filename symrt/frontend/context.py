"""Contexts: the names by which programs refer to devices."""

from __future__ import annotations

import functools
import importlib
import numbers

from symrt.frontend.scopes import Scope
from symrt.storage.device import CPU, Device, get_device
from symrt.storage.errors import MXNetTypeError, MXNetValueError


class _HasDefault(type):
    """A property of a class has to live on its metaclass."""

    @property
    def default_ctx(cls) -> Context:
        return current_context()

    @default_ctx.setter
    def default_ctx(cls, ctx: Context) -> None:
        if not isinstance(ctx, Context):
            raise MXNetTypeError(f"the default must be a context such as mx.cpu() or mx.gpu(0), not {ctx!r:.200}")
        Context._entered.set((*Context._entered.get()[:-1], ctx))


class Context(Scope, metaclass=_HasDefault):
    """A CPU or a GPU. Inside `with context:`, new arrays are created there.

    Naming a GPU is always allowed: the device is looked for when it is first used.
    `Context.default_ctx` is the current context. Setting it holds for this thread, until any `with` block around ends.

    Parameters
    ----------
    device_type : "cpu" or "gpu", or a Context to copy.
    device_id : the device's number.
    """

    devtype2str = {1: "cpu", 2: "gpu"}  # noqa: RUF012
    devstr2type = {"cpu": 1, "gpu": 2}  # noqa: RUF012
    device_type: str
    device_id: int

    def __init__(self, device_type: str | Context, device_id: int = 0) -> None:
        if isinstance(device_type, Context):
            device_id = device_type.device_id
            device_type = device_type.device_type
        if device_type not in ("cpu", "gpu"):
            raise MXNetValueError(f"unknown device type {device_type!r}; use 'cpu' or 'gpu'")
        if not isinstance(device_id, numbers.Integral) or not 0 <= device_id < 2**31:
            raise MXNetValueError(f"a device is numbered by an integer from 0, not by {device_id!r}")
        self.device_type, self.device_id = device_type, int(device_id)

    @property
    def device_typeid(self) -> int:
        return self.devstr2type[self.device_type]

    @property
    def default_ctx(self) -> Context:
        return current_context()

    @property
    def _device(self) -> Device:
        return get_device(self.device_type, self.device_id)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Context) and (self.device_type, self.device_id) == (other.device_type, other.device_id)

    def __hash__(self) -> int:
        return hash((self.device_type, self.device_id))

    def __repr__(self) -> str:
        return f"{self.device_type}({self.device_id})"


def cpu(device_id: int = 0) -> Context:
    """A CPU context. All numbers use the same processor and memory, but count as different contexts.

    Parameters
    ----------
    device_id : the context's number.
    """
    return Context("cpu", device_id)


def gpu(device_id: int = 0) -> Context:
    """A CUDA GPU, by its number.

    Parameters
    ----------
    device_id : the GPU's number, from 0.
    """
    return Context("gpu", device_id)


def current_context() -> Context:
    """The context of the innermost `with` block, or else the default, which starts as `cpu(0)`."""
    entered = Context._entered.get()
    return entered[-1] if entered else context_of(CPU)


def num_gpus() -> int:
    """How many GPUs can be used: 0 without CuPy or a driver."""
    return importlib.import_module("symrt.storage.cuda").gpu_count()


@functools.cache
def context_of(device: Device) -> Context:
    return Context(device.kind, device.number)


def device_of(ctx: Context | str | None) -> Device:
    """The device that a `ctx` argument means. As an operator's attribute it may be text, such as "cpu(1)"."""
    if isinstance(ctx, Context):
        return ctx._device
    if ctx is None or ctx == "":
        return current_context()._device
    if isinstance(ctx, str):
        kind, _, number = ctx.removesuffix(")").partition("(")
        if number.isdecimal():
            return Context(kind, int(number))._device
    raise MXNetTypeError(f"ctx must be a context such as mx.cpu() or mx.gpu(0), not {ctx!r:.200}")
