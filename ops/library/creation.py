"""Arrays made from attributes alone: constants, ranges and random draws."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

from symrt.ops.core.attributes import Attribute, Attrs, element_type, flag, integer, integers, number, real, text
from symrt.ops.core.inference import UNKNOWN, Dtypes, ShapeRule, Shapes, dtype_attribute
from symrt.ops.core.record import define, no_gradient
from symrt.storage.device import Array, Shape
from symrt.storage.dtypes import FLOAT32, FLOAT64, INT64, cast_scalar
from symrt.storage.errors import MXNetError
from symrt.storage.exact import first_changed

# The caller chooses the device; `ctx` only has to survive in symbol files.
_PLACEMENT = {"ctx": text(""), "dtype": element_type("float32")}


def declared_shape(shapes: Shapes) -> None:
    """As in a variable's shape, 0 and () leave the rest of the graph to decide."""
    shape = shapes.attrs.shape
    if shape and min(shape) < UNKNOWN:
        raise MXNetError(f"a shape cannot have a negative size: {shape}")
    shapes.set_output(0, tuple(size or UNKNOWN for size in shape) if shape else None)


def _define_filled(name: str, doc: str, value_of: Callable[[Attrs], float], **attrs: Attribute) -> None:
    define(
        name,
        doc,
        inputs=(),
        attrs={"shape": integers(()), **_PLACEMENT, **attrs},
        shape=declared_shape,
        dtype=dtype_attribute,
        lower=lambda b, node: b.full(node.output.shape, node.output.dtype, _filler(value_of(node.attrs), node.attrs)),
    )


def _filler(value: float, attrs: Attrs) -> float:
    return cast_scalar(value, attrs.dtype).item()


_define_filled("_zeros", "An array of zeros.", lambda attrs: 0)
_define_filled("_ones", "An array of ones.", lambda attrs: 1)
_define_filled("_full", "An array that holds `value` everywhere.", lambda attrs: attrs.value, value=number())


def _define_counted(name: str, doc: str, attrs: Mapping[str, Attribute], shape: ShapeRule, reference: Any) -> None:
    attrs = {**attrs, **_PLACEMENT}
    define(name, doc, inputs=(), attrs=attrs, shape=shape, dtype=dtype_attribute, reference=reference, needs=("shape",))


def _first_value(attrs: Attrs) -> float:
    return 0 if attrs.stop is None and not attrs.infer_range else attrs.start


def _arange_shape(shapes: Shapes) -> None:
    attrs = shapes.attrs
    if attrs.stop is None and attrs.infer_range:
        shapes.set_output(0, (UNKNOWN,))
        return
    distance = (attrs.start if attrs.stop is None else attrs.stop) - _first_value(attrs)
    if attrs.step == 0 or not math.isfinite(distance / attrs.step):
        raise MXNetError(f"cannot count from {attrs.start} to {attrs.stop} in steps of {attrs.step}")
    is_exact = isinstance(distance, int) and isinstance(attrs.step, int)
    count = -(-distance // attrs.step) if is_exact else math.ceil(distance / attrs.step)
    shapes.set_output(0, (max(count, 0) * attrs.repeat,))


def _arange(xp: Any, attrs: Attrs, shape: Shape) -> Array:
    dtype = FLOAT64 if attrs.dtype.kind == "f" else INT64
    steps = xp.arange(shape[0], dtype=INT64) // attrs.repeat
    numbers = cast_scalar(_first_value(attrs), dtype) + cast_scalar(attrs.step, dtype) * steps
    if (changed := first_changed(numbers, attrs.dtype)) is not None:
        raise MXNetError(f"{attrs.dtype} cannot hold {changed:.0f}; give dtype='int64'")
    return numbers


_define_counted(
    "_arange",
    "The numbers from `start` up to `stop` in steps of `step`, each `repeat` times. Without `stop`, from 0 to `start`.",
    {
        "start": number(),
        "stop": number(None),
        "step": number(1),
        "repeat": integer(1, minimum=1),
        "infer_range": flag(),
    },
    _arange_shape,
    _arange,
)


def _linspace(xp: Any, attrs: Attrs, shape: Shape) -> Array:
    intervals = max(attrs.num - attrs.endpoint, 1)
    return attrs.start + xp.arange(attrs.num, dtype=FLOAT64) * (attrs.stop - attrs.start) / intervals


_define_counted(
    "_linspace",
    "`num` evenly spaced numbers from `start` to `stop`.",
    {"start": real(), "stop": real(), "num": integer(minimum=0), "endpoint": flag(True)},
    lambda shapes: shapes.set_output(0, (shapes.attrs.num,)),
    _linspace,
)
_define_counted(
    "_eye",
    "An `N` by `M` matrix with ones on diagonal `k`. If `M` is 0 it is square.",
    {"N": integer(minimum=0), "M": integer(0, minimum=0), "k": integer(0)},
    lambda shapes: shapes.set_output(0, (shapes.attrs.N, shapes.attrs.M or shapes.attrs.N)),
    lambda xp, attrs, shape: xp.arange(shape[1]) - xp.arange(shape[0])[:, None] == attrs.k,
)


def _sample_dtype(dtypes: Dtypes) -> None:
    parameters = dtypes.unify(outputs=())
    dtypes.set_output(0, dtypes.attrs.dtype)
    if (dtype := dtypes.outputs[0]) is None:
        if parameters is not None or not dtypes.inputs:
            dtypes.set_output(0, parameters if parameters is not None and parameters.kind == "f" else FLOAT32)
    elif dtype.kind != "f":
        raise MXNetError(f"random numbers have a floating-point dtype, not {dtype}")


def _define_random(name: str, doc: str, draw: Callable[..., Array], positive: tuple[str, ...], **given: float) -> None:
    """A distribution from `draw(rng, shape, *parameters)`. `given` are the parameters' defaults."""

    def shape(shapes: Shapes) -> None:
        for parameter in positive:
            if not (value := getattr(shapes.attrs, parameter)) >= 0:
                raise MXNetError(f"{parameter} cannot be negative, but it is {value}")
        declared_shape(shapes)

    define(
        f"_random_{name}",
        doc,
        aliases=(f"random_{name}",) + (name,) * (name != "gamma"),
        inputs=(),
        attrs={key: real(default) for key, default in given.items()}
        | {"shape": integers(None), "ctx": text(""), "dtype": element_type(None)},
        shape=shape,
        dtype=_sample_dtype,
        reference=lambda xp, attrs, rng, shape: draw(rng, shape, *(getattr(attrs, key) for key in given)),
        needs=("rng", "shape"),
    )


def _normal(rng: Any, shape: Shape, loc: Any, scale: Any) -> Array:
    return loc + scale * rng.standard_normal(shape)


_define_random(
    "uniform",
    "Draws from the uniform distribution between `low` and `high`.",
    lambda rng, shape, low, high: low + (high - low) * rng.random(shape),
    (),
    low=0.0,
    high=1.0,
)
_define_random(
    "normal",
    "Draws from the normal distribution with mean `loc` and standard deviation `scale`.",
    _normal,
    ("scale",),
    loc=0.0,
    scale=1.0,
)
_define_random(
    "gamma",
    "Draws from the gamma distribution with shape `alpha` and scale `beta`.",
    lambda rng, shape, alpha, beta: beta * rng.standard_gamma(alpha, shape),
    ("alpha", "beta"),
    alpha=1.0,
    beta=1.0,
)


def _samples_shape(shapes: Shapes) -> None:
    if min(shapes.attrs.shape, default=0) < 0:
        raise MXNetError(f"a shape cannot have a negative size: {shapes.attrs.shape}")
    if (parameters := shapes.unify(outputs=())) is not None:
        shapes.set_output(0, parameters + shapes.attrs.shape)


def _sample_normal(xp: Any, attrs: Attrs, mu: Array, sigma: Array, rng: Any, shape: Shape) -> Array:
    each = mu.shape + (1,) * len(attrs.shape)
    return _normal(rng, shape, mu.reshape(each), sigma.reshape(each))


define(
    "_sample_normal",
    "An array of `shape` normal draws for each mean in `mu` and standard deviation in `sigma`.",
    aliases=("sample_normal",),
    inputs=("mu", "sigma"),
    attrs={"shape": integers(()), "dtype": element_type(None)},
    shape=_samples_shape,
    dtype=_sample_dtype,
    reference=_sample_normal,
    needs=("rng", "shape"),
    gradient=no_gradient,
)
