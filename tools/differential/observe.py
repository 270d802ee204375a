"""What a call returned, as data that both interpreters can exchange."""

import io
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

SPARSE_PARTS = {"default": (), "row_sparse": ("indices",), "csr": ("indptr", "indices")}


@dataclass(frozen=True)
class Raised:
    classes: tuple[str, ...]
    message: str

    @classmethod
    def of(cls, error: BaseException) -> "Raised":
        lines = [line.strip() for line in str(error).splitlines()]
        message = " ".join(line for line in lines if not line.startswith(("Traceback", "File ", "[bt]")))
        return cls(tuple(base.__name__ for base in type(error).__mro__), message)

    def __repr__(self) -> str:
        return f"raises {self.classes[0]}: {self.message[:300]}"


@dataclass(frozen=True)
class Crashed:
    """The interpreter died, or hung and was stopped."""

    status: int


def attempt(call: Callable[[], Any]) -> Any:
    """The result of `call`, or its exception."""
    try:
        return observe(call())
    except Exception as error:
        return Raised.of(error)


def observe(value: Any) -> Any:
    """A snapshot of `value`: an NDArray or a Symbol becomes a dict of what a program can see of it."""
    if hasattr(value, "list_outputs"):
        return {
            "name": value.name,
            "arguments": value.list_arguments(),
            "auxiliary": value.list_auxiliary_states(),
            "outputs": value.list_outputs(),
        }
    if hasattr(value, "asnumpy"):
        seen = {"stype": value.stype, "context": str(value.context), "values": value.asnumpy()}
        return seen | {part: getattr(value, part).asnumpy() for part in SPARSE_PARTS[value.stype]}
    if isinstance(value, dict):
        return {key: observe(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [observe(item) for item in value]
    if isinstance(value, np.ndarray):
        return value.copy()
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, type):
        return value.__name__
    if value is None or isinstance(value, bool | int | float | str | bytes | Raised):
        return value
    return str(value)


def _array(data: bytes, dtype: str, shape: tuple[int, ...]) -> np.ndarray:
    return np.frombuffer(data, dtype).reshape(shape).copy()


def _scalar(data: bytes, dtype: str) -> np.generic:
    return np.frombuffer(data, dtype)[0]


class _Pickler(pickle.Pickler):
    """NumPy 2's own pickles name modules that NumPy 1 lacks."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return _array, (value.tobytes(), value.dtype.str, value.shape)
        if isinstance(value, np.generic):
            return _scalar, (value.tobytes(), value.dtype.str)
        return NotImplemented


def encode(message: Any) -> bytes:
    stream = io.BytesIO()
    _Pickler(stream).dump(message)
    return stream.getvalue()


decode = pickle.loads
