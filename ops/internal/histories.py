"""Histories that lie end to end: checking their offsets, and finding each token's place."""

from __future__ import annotations

from typing import Any, NamedTuple

from symrt.ops.core import attributes as attr
from symrt.ops.core.attributes import Attrs
from symrt.ops.core.builder import Builder, Value
from symrt.ops.core.inference import Dtypes, Shapes
from symrt.ops.core.record import define, no_gradient
from symrt.storage.device import Array
from symrt.storage.dtypes import INT64
from symrt.storage.errors import MXNetValueError


class TokenPlaces(NamedTuple):
    """History h has the tokens `bounds[h]:bounds[h + 1]`. The other three have a number for each token."""

    bounds: Value
    numbers: Value  # of its history
    before: Value  # how many of that history's tokens come before it
    after: Value


def locate_tokens(builder: Builder, offsets: Value, tokens: int) -> TokenPlaces:
    if offsets.dtype.kind == "f":
        offsets = builder.apply("_positions", offsets, size=tokens + 1, mode="raise")
    return TokenPlaces(*builder.apply_all("_locate_tokens", builder.cast(offsets, INT64), tokens=tokens))


def bad_offset(place: int, offset: int) -> MXNetValueError:
    return MXNetValueError(
        f"offsets[{place}] is {offset}. Offsets say where each history starts, so they begin with 0, never fall, "
        "and do not pass the number of tokens"
    )


def _locate(xp: Any, attrs: Attrs, offsets: Array) -> tuple[Array, ...]:
    bounds = xp.concatenate([offsets, xp.full(1, attrs.tokens, INT64)])
    is_bad = offsets > attrs.tokens
    is_bad[:1] |= offsets[:1] != 0
    is_bad[1:] |= offsets[1:] < offsets[:-1]
    if bool(is_bad.any()):
        place = int(is_bad.argmax())
        raise bad_offset(place, int(offsets[place]))
    places = xp.arange(attrs.tokens)
    numbers = xp.searchsorted(bounds, places, "right") - 1
    return bounds, numbers, places - bounds[numbers], bounds[numbers + 1] - 1 - places


def _shape(shapes: Shapes) -> None:
    (histories,), tokens = shapes.inputs[0] or (), shapes.attrs.tokens
    if histories == 0 and tokens != 0:
        raise MXNetValueError(f"there are {tokens} tokens, but no offsets")
    shapes.outputs[:] = [(histories + 1,), *[(tokens,)] * 3]


def _dtype(dtypes: Dtypes) -> None:
    dtypes.outputs[:] = [INT64] * 4


define(
    "_locate_tokens",
    "Checks the int64 offsets of histories that have `tokens` in all. See `TokenPlaces`.",
    internal=True,
    inputs=("offsets",),
    outputs=TokenPlaces._fields,
    attrs={"tokens": attr.opaque()},
    shape=_shape,
    dtype=_dtype,
    reference=_locate,
    gradient=no_gradient,
)
