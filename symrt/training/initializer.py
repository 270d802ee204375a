"""Initializers. They write in place, a block at a time, so a table never needs twice its memory."""

from __future__ import annotations

import json
import logging
import math
import re
import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from symrt.frontend.ndarray import NDArray, assign
from symrt.ops.growing.settings import Start
from symrt.storage.buffers import DENSE, Dense, RowSparse, host_rows
from symrt.storage.device import CPU, Array, Shape
from symrt.storage.dtypes import FLOAT32, FLOAT64
from symrt.storage.errors import MXNetTypeError, MXNetValueError
from symrt.storage.writes import note_write
from symrt.training.arrays import clear, load_named, split_params, store_all_rows, to_buffer
from symrt.training.registry import Registry

_BLOCK = 1 << 18  # elements

# How a parameter's name ends, and the method that then fills it.
_METHOD_BY_ENDING = {
    "weight": "_init_weight",
    "bias": "_init_bias",
    "gamma": "_init_gamma",
    "beta": "_init_beta",
    "min": "_init_zero",
    "max": "_init_one",
    "moving_mean": "_init_zero",
    "moving_var": "_init_one",
    "moving_inv_var": "_init_zero",
    "moving_avg": "_init_zero",
}


class UnknownParameter(MXNetValueError):
    """An initializer has no rule for a parameter of this name."""


class InitDesc(str):
    """A parameter's name, with its variable's attributes and the initializer of the whole model.

    Parameters
    ----------
    name : str
        The parameter's name.
    attrs : dict, optional
        Its variable's attributes. An initializer under "__init__" is used in place of the model's.
    global_init : Initializer, optional
        The model's initializer. The first one that is called with this name sets it.
    """

    attrs: Mapping[str, str]
    global_init: Any
    # If the array to fill is only part of the parameter: the parameter's shape, and which of its rows the array is.
    _whole_shape: Shape | None = None
    _rows = slice(None)
    _is_loaded = False  # set by `Load`
    _is_singled_out = False  # set by `Mixed`: the initializer was chosen for this bias, beta or gamma

    def __new__(cls, name: str, attrs: Mapping[str, str] | None = None, global_init: Any = None) -> InitDesc:
        desc = super().__new__(cls, name)
        desc.attrs, desc.global_init = attrs or {}, global_init
        return desc


class Initializer:
    """Base of the initializers. Calling one with a name and an array fills the array, according to the name's ending.

    A subclass defines `_init_weight(name, arr)`, and passes its arguments on to `__init__` so that `dumps` has them.

    Parameters
    ----------
    **kwargs
        The subclass's arguments.
    """

    _verbose = False
    _print_func: Callable[[NDArray], Any] | None = None

    def __init__(self, **kwargs: Any) -> None:
        self._kwargs = kwargs

    def set_verbosity(self, verbose: bool = False, print_func: Callable[[NDArray], Any] | None = None) -> Initializer:
        """Log `print_func(array)`, by default the root mean square, for each array that is filled. Returns self.

        Parameters
        ----------
        verbose : bool
            Whether to log, at the level INFO.
        print_func : callable, optional
            From an array to what is logged of it.
        """
        self._verbose, self._print_func = verbose, print_func
        return self

    def dumps(self) -> str:
        """The JSON text from which `create` builds this initializer again."""
        return json.dumps([type(self).__name__.lower(), self._kwargs], default=_as_list)

    def __call__(self, desc: str, arr: NDArray) -> None:
        if not isinstance(desc, str):
            raise MXNetTypeError(f"an initializer takes a name and an array, but the name is {type(desc).__name__}")
        note_write(arr._buffer)
        if isinstance(desc, InitDesc) and desc.global_init is None:
            desc.global_init = self
        if own := getattr(desc, "attrs", {}).get("__init__"):
            create(own)._init_weight(desc, arr)
        else:
            methods = (method for ending, method in _METHOD_BY_ENDING.items() if desc.endswith(ending))
            getattr(self, next(methods, "_init_default"))(desc, arr)
        if self._verbose:
            logging.info("Initialized %s: %s", desc, (self._print_func or _root_mean_square)(arr))

    def _init_weight(self, name: str, arr: NDArray) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define _init_weight(name, arr)")

    def _init_zero(self, name: str, arr: NDArray) -> None:
        if _grows(arr):
            arr._buffer.index.start = Start()
            return
        clear(arr)
        store_all_rows(arr)

    def _init_one(self, name: str, arr: NDArray) -> None:
        _fill_constant(arr, 1)

    def _init_bias(self, name: str, arr: NDArray) -> None:
        fill = self._init_weight if getattr(name, "_is_singled_out", False) else self._init_zero
        fill(name, arr)

    def _init_gamma(self, name: str, arr: NDArray) -> None:
        fill = self._init_weight if getattr(name, "_is_singled_out", False) else self._init_one
        fill(name, arr)

    _init_beta = _init_bias

    def _init_default(self, name: str, arr: NDArray) -> None:
        raise UnknownParameter(
            f"Unknown initialization pattern for {name}: a parameter's name must end in 'weight', 'bias', 'gamma' or "
            "'beta', or its variable must have an `init`. If it is an input, list it in data_names or label_names"
        )


_registry = Registry(Initializer, "initializer")
register = _registry.register
alias = _registry.alias
create = _registry.create


def as_initializer(given: Any) -> Callable[[str, NDArray], None]:
    """An initializer, from one, from its name, or from a function of a name and an array."""
    if isinstance(given, str):
        return create(given)
    if isinstance(given, type):
        raise MXNetTypeError(f"the initializer is the class {given.__name__}; give {given.__name__}() instead")
    if not callable(given):
        raise MXNetTypeError(
            f"a {type(given).__name__} is not an initializer. To choose one by name, use mx.init.Mixed(patterns, "
            "initializers); to give values, use arg_params"
        )
    return given


def _as_list(value: Any) -> Any:
    return np.asarray(value.asnumpy() if isinstance(value, NDArray) else value).tolist()


def _grows(arr: NDArray) -> bool:
    """Then it has no rows to fill, and is told how each will start."""
    return arr._buffer.index is not None


def _root_mean_square(arr: NDArray) -> float:
    values = arr._buffer.index.start.rows(np.arange(1000), arr.shape[1:]) if _grows(arr) else arr.asnumpy()
    return float(np.sqrt(np.square(values, dtype=FLOAT64).mean()))


def _fill(arr: NDArray, block: Callable[[int], Array | float]) -> None:
    """Set every element, taking `block(count)` for each run of `count` of them."""
    buffer = arr._buffer
    target = buffer if isinstance(buffer, Dense | RowSparse) else buffer.copy(DENSE)
    with buffer.device.current():
        if isinstance(target, RowSparse):
            target.store_all_rows()
        flat = target.dense_array().reshape(-1)
        for start in range(0, len(flat), _BLOCK):
            flat[start : start + _BLOCK] = block(min(_BLOCK, len(flat) - start))
        buffer.assign(target)


def _fill_constant(arr: NDArray, value: Any) -> None:
    if _grows(arr):
        arr._buffer.index.start = Start("constant", np.asarray(value).tolist())
    else:
        _fill(arr, lambda count: value)


def random_start(name: str, distribution: str, scale: float) -> Start:
    """For a growing table. Its seed is drawn on the CPU, so that its rows are the same on any device."""
    return Start(distribution, float(scale), int(CPU.rng.integers(2**63)) ^ zlib.crc32(name.encode()))


def _fill_random(name: str, arr: NDArray, distribution: str, scale: float) -> None:
    """Draw from 'uniform' on [-scale, scale), or from 'normal' with that standard deviation."""
    if _grows(arr):
        arr._buffer.index.start = random_start(name, distribution, scale)
        return
    rng, dtype = arr._buffer.device.rng, FLOAT64 if arr._buffer.dtype == FLOAT64 else FLOAT32
    if distribution == "uniform":
        _fill(arr, lambda count: (rng.random(count, dtype=dtype) - 0.5) * (2 * scale))
    else:
        _fill(arr, lambda count: rng.standard_normal(count, dtype=dtype) * scale)


def _one_row(name: str, value: np.ndarray, row: Shape) -> np.ndarray:
    try:
        return np.broadcast_to(value, (1, *row))[0]
    except ValueError:
        raise MXNetValueError(f"{name} needs a number or one row of shape {row}, not {value.shape}") from None


def _finite(name: str, value: float) -> float:
    if not math.isfinite(number := float(value)):
        raise MXNetValueError(f"{name} must be finite, got {value!r}")
    return number


def _choice(name: str, value: str, *allowed: str) -> str:
    if value not in allowed:
        raise MXNetValueError(f"{name} must be {' or '.join(map(repr, allowed))}, got {value!r}")
    return value


@register
@alias("zeros")
class Zero(Initializer):
    """Zeros."""

    def __init__(self) -> None:
        super().__init__()

    _init_weight = Initializer._init_zero


@register
@alias("ones")
class One(Initializer):
    """Ones."""

    def __init__(self) -> None:
        super().__init__()

    _init_weight = Initializer._init_one


@register
class Constant(Initializer):
    """A number, or an array that broadcasts to the parameter's shape.

    Parameters
    ----------
    value : number or array-like
        For a growing table, a number or one row.
    """

    def __init__(self, value: Any) -> None:
        super().__init__(value=value)
        self.value = value

    def _init_weight(self, name: str, arr: NDArray) -> None:
        if np.isscalar(self.value) and self.value != 0:
            _fill_constant(arr, self.value)
        elif np.isscalar(self.value):
            self._init_zero(name, arr)
        else:
            value = self.value.asnumpy() if isinstance(self.value, NDArray) else np.asarray(self.value)
            if _grows(arr):
                _fill_constant(arr, _one_row(name, value, arr.shape[1:]))
                return
            if whole := getattr(name, "_whole_shape", None):
                value = np.broadcast_to(value, whole)[name._rows]  # type: ignore[attr-defined]
            arr[:] = value if arr.stype == DENSE else np.broadcast_to(value, arr.shape)


@register
class Uniform(Initializer):
    """Uniform on [-scale, scale).

    Parameters
    ----------
    scale : float
        Half the width of the range.
    """

    def __init__(self, scale: float = 0.07) -> None:
        super().__init__(scale=scale)
        self.scale = _finite("scale", scale)

    def _init_weight(self, name: str, arr: NDArray) -> None:
        _fill_random(name, arr, "uniform", self.scale)


@register
class Normal(Initializer):
    """Normal, with mean 0.

    Parameters
    ----------
    sigma : float
        The standard deviation.
    """

    def __init__(self, sigma: float = 0.01) -> None:
        super().__init__(sigma=sigma)
        self.sigma = _finite("sigma", sigma)

    def _init_weight(self, name: str, arr: NDArray) -> None:
        _fill_random(name, arr, "normal", self.sigma)


@register
class Xavier(Initializer):
    """Random at the scale sqrt(magnitude / fan), for a parameter with two or more dimensions.

    Parameters
    ----------
    rnd_type : "uniform" or "gaussian"
        The scale is half the width of the range, or the standard deviation.
    factor_type : "avg", "in" or "out"
        Which fan to use: the mean of the two, a row's width, or the number of rows. A growing table has only the width.
    magnitude : float
        The numerator.
    """

    def __init__(self, rnd_type: str = "uniform", factor_type: str = "avg", magnitude: float = 3) -> None:
        super().__init__(rnd_type=rnd_type, factor_type=factor_type, magnitude=magnitude)
        self.rnd_type = _choice("rnd_type", rnd_type, "uniform", "gaussian")
        self.factor_type = _choice("factor_type", factor_type, "avg", "in", "out")
        self.magnitude = _finite("magnitude", magnitude)

    def _init_weight(self, name: str, arr: NDArray) -> None:
        shape = getattr(name, "_whole_shape", None) or arr.shape
        if len(shape) < 2:
            raise MXNetValueError(f"{type(self).__name__} needs two or more dimensions, but {name} has shape {shape}")
        fan_in, fan_out = math.prod(shape[1:]), shape[0] * math.prod(shape[2:])
        if _grows(arr):  # its height says nothing of how many rows there will be
            fan_out = fan_in
        fan = {"avg": (fan_in + fan_out) / 2, "in": fan_in, "out": fan_out}[self.factor_type]
        if fan:
            distribution = "uniform" if self.rnd_type == "uniform" else "normal"
            _fill_random(name, arr, distribution, math.sqrt(self.magnitude / fan))


@register
class MSRAPrelu(Xavier):
    """Gaussian `Xavier` with the magnitude 2 / (1 + slope ** 2), which suits a leaky ReLU of that slope.

    Parameters
    ----------
    factor_type : "avg", "in" or "out"
        As for `Xavier`.
    slope : float
        The activation's slope below zero.
    """

    def __init__(self, factor_type: str = "avg", slope: float = 0.25) -> None:
        super().__init__("gaussian", factor_type, 2 / (1 + slope**2))
        self._kwargs = {"factor_type": factor_type, "slope": slope}


@register
class Orthogonal(Initializer):
    """`scale` times a random matrix whose rows, or columns if those are fewer, are orthonormal.

    Parameters
    ----------
    scale : float
        The length of each of those rows or columns.
    rand_type : "uniform" or "normal"
        The distribution of the matrix that is made orthonormal.
    """

    def __init__(self, scale: float = 1.414, rand_type: str = "uniform") -> None:
        super().__init__(scale=scale, rand_type=rand_type)
        self.scale = _finite("scale", scale)
        self.rand_type = _choice("rand_type", rand_type, "uniform", "normal")

    def _init_weight(self, name: str, arr: NDArray) -> None:
        if _grows(arr):
            raise MXNetValueError(f"Orthogonal needs every row of {name}")
        if (getattr(name, "_whole_shape", None) or arr.shape) != arr.shape:
            raise MXNetValueError(f"Orthogonal cannot fill {name} a part at a time, as a large sharded table needs")
        _fill_random(name, arr, self.rand_type, 1)
        left, _, right = np.linalg.svd(arr.asnumpy().astype(FLOAT64).reshape(arr.shape[0], -1), full_matrices=False)
        arr[:] = (self.scale * (left if len(left) >= right.shape[1] else right)).reshape(arr.shape)


class Mixed:
    """Uses the initializer beside the first regular expression that matches the start of the name.

    A pattern for a whole layer, such as "fc1_", leaves its bias at 0. One that singles out a bias, a beta or a gamma,
    such as ".*bias", has it filled as a weight is. A Module refuses a pattern that is the first match of none of its
    parameters, unless it is ".*".

    Parameters
    ----------
    patterns : list of str
        Regular expressions. End with ".*" to give a default.
    initializers : list of Initializer or str
        One for each pattern.
    """

    def __init__(self, patterns: Sequence[str], initializers: Sequence[Callable[[str, NDArray], None]]) -> None:
        if isinstance(patterns, str):
            raise MXNetTypeError(f"Mixed takes a list of patterns, not the one string {patterns!r}")
        if len(patterns) != len(initializers):
            raise MXNetValueError(f"Mixed got {len(patterns)} patterns but {len(initializers)} initializers")
        try:
            compiled = list(map(re.compile, patterns))
        except re.error as error:
            raise MXNetValueError(
                f"{error.pattern!r} is not a regular expression: {error}. '.*' matches any text"
            ) from None
        self.map = list(zip(compiled, map(as_initializer, initializers)))

    def __call__(self, name: str, arr: NDArray) -> None:
        for pattern, initializer in self.map:
            if pattern.match(name):
                desc = name if isinstance(name, InitDesc) else InitDesc(name)
                desc._is_singled_out |= _singles_out(pattern, name)
                return initializer(desc, arr)
        raise UnknownParameter(f"no pattern matches the parameter {name}; end the list with '.*' to give a default")

    def _check_names(self, names: Collection[str], everything: Collection[str]) -> None:
        left = set(everything)
        for pattern, initializer in self.map:
            own = set(filter(pattern.match, left))
            if not own and pattern.pattern != ".*":
                found = "the start of no parameter's name"
                if any(map(pattern.match, everything)):
                    found = "only parameters that an earlier pattern has taken"
                raise MXNetValueError(f"the pattern {pattern.pattern!r} matches {found}. They are {_some(everything)}")
            check_names(initializer, own.intersection(names), everything)
            left -= own


def _singles_out(pattern: re.Pattern[str], name: str) -> bool:
    """Whether a pattern that matches a name spells its ending, or does not match the weight of the same layer."""
    ending = re.search("(bias|beta|gamma)$", name)
    return bool(ending and (ending[0] in pattern.pattern or not pattern.match(name[: ending.start()] + "weight")))


class Load:
    """Takes values from a .params file or a dict, and uses `default_init` for the names that it lacks.

    Parameters
    ----------
    param : path or dict from str to array
        The values. A name may start with "arg:" or "aux:".
    default_init : Initializer, optional
        For the other parameters. Without it, they are an error.
    verbose : bool
        Whether to log where each parameter's value came from.
    allow_extra : bool
        Whether to skip values whose names the model lacks, while `default_init` fills some of its parameters.
        Otherwise a Module refuses that, since it is also what a misspelt name looks like.
    """

    def __init__(
        self,
        param: Any,
        default_init: Callable[[str, NDArray], None] | None = None,
        verbose: bool = False,
        allow_extra: bool = False,
    ) -> None:
        arrays = param if isinstance(param, Mapping) else load_named(param)
        arguments, auxiliary = split_params(arrays, untagged_are_arguments=True)
        self.param = arguments | auxiliary
        self.default_init = None if default_init is None else as_initializer(default_init)
        self.verbose, self.allow_extra = verbose, allow_extra

    def __call__(self, name: str, arr: NDArray) -> None:
        if name in self.param:
            source = to_buffer(self.param[name])
            if source.shape != (shape := getattr(name, "_whole_shape", None) or arr.shape):
                raise MXNetValueError(f"{name} has shape {shape}, but the loaded value has {source.shape}")
            if isinstance(name, InitDesc) and shape != arr.shape:
                source = Dense(host_rows(source, np.arange(*name._rows.indices(shape[0]))), CPU)
            assign(arr._buffer, source)
            if isinstance(name, InitDesc):
                name._is_loaded = True
        elif self.default_init is None:
            raise UnknownParameter(f"{name} is not among the loaded values, and there is no default_init")
        else:
            self.default_init(name, arr)
        if self.verbose:
            logging.info("Initialized %s %s", name, "by loading" if name in self.param else "by default")

    def _check_names(self, names: Collection[str], everything: Collection[str]) -> None:
        extra, lacking = self.param.keys() - set(everything), [name for name in names if name not in self.param]
        if extra and lacking and self.default_init is not None and not self.allow_extra:
            raise MXNetValueError(
                f"Load has values for {_some(extra)}, which the model lacks, and none for {_some(lacking)}. "
                "If no name is misspelt, give it allow_extra=True"
            )
        check_names(self.default_init, lacking, everything)


def check_names(initializer: Any, names: Collection[str], everything: Collection[str]) -> None:
    """Refuse a pattern or a loaded name that fits none of a model's names, `everything`. It is to fill `names`."""
    if isinstance(initializer, Mixed | Load):
        initializer._check_names(names, everything)


def _some(names: Collection[str]) -> str:
    return ", ".join(map(repr, sorted(names)[:8])) + ", ..." * (len(names) > 8)


DEFAULT_INITIALIZER = Uniform(0.01)  # a Module knows by its identity that the user chose none
