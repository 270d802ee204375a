"""`symbol[key]` for one tensor, as NumPy means it. It is made of MXNet's operators wherever they can say it."""

from __future__ import annotations

import dataclasses
import numbers
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from symrt.frontend.functions import Arguments
from symrt.frontend.indexing import MXNetKeyError
from symrt.frontend.operand import Operand
from symrt.frontend.sizes import SymbolicSize, sized_array
from symrt.ops.core.inference import Dtypes
from symrt.ops.core.record import OPERATORS
from symrt.storage.dtypes import BOOL

_NO_MASKS = "A mask would give a shape that depends on the data, so multiply by it, or use where"


def _index_dtype(dtypes: Dtypes) -> None:
    if dtypes.inputs[1] == BOOL:
        raise MXNetKeyError(f"the index holds bools. {_NO_MASKS}")
    OPERATORS["take"].dtype(dtypes)


_TAKE = dataclasses.replace(OPERATORS["take"], dtype=_index_dtype)  # `take` would read bools as the rows 0 and 1


def select(tensor: Any, key: Any) -> Any:
    items = [_parse(item) for item in (key if isinstance(key, tuple) else (key,))]
    gaps = [place for place, item in enumerate(items) if item is Ellipsis]
    if len(gaps) > 1:
        raise MXNetKeyError("an index can have only one ...")
    # The rank is not known yet, so the axes of the items after ... are counted from the end.
    first, last = (items[: gaps[0]], items[gaps[0] + 1 :]) if gaps else (items, [])
    cuts = _by_axis([item for item in first if item is not None], [item for item in last if item is not None])
    arrays = [axis for axis, item in cuts.items() if isinstance(item, Operand | np.ndarray)]
    if arrays and (len(arrays) > 1 or any(item is None or isinstance(item, int) for item in items)):
        raise MXNetKeyError(
            "an index may have one array, with only slices and ... beside it. Apply an integer or None in a second "
            "step. For x[arange(n), at] of three axes, write take_along_axis(x, at[:, None, None], axis=1)[:, 0]; "
            "of two, pick(x, at)"
        )
    tensor = _slice(tensor, {axis: item for axis, item in cuts.items() if isinstance(item, slice)})
    for axis, item in cuts.items():
        if axis in arrays:
            tensor = tensor._flavour.run(Arguments(_TAKE, "take", (tensor, item), {}, {"axis": axis}, {}))
        elif isinstance(item, int):
            tensor = tensor.slice_axis(axis, item, item + 1 or None)
    places = _by_axis(first, last)
    for axis in sorted((axis for axis, item in places.items() if item is None), key=abs):
        tensor = tensor.expand_dims(axis)
    dropped = [axis for axis, item in places.items() if isinstance(item, int)]
    return tensor.squeeze(tuple(dropped)) if dropped else tensor


def _by_axis(first: Sequence[Any], last: Sequence[Any]) -> dict[int, Any]:
    return dict(enumerate(first)) | dict(enumerate(last, -len(last)))


def _parse(item: Any) -> Any:
    if item is None or item is Ellipsis:
        return item
    if isinstance(item, slice):
        bounds = item.start, item.stop, item.step
        if not all(bound is None or isinstance(bound, numbers.Integral | SymbolicSize) for bound in bounds):
            raise MXNetKeyError(f"the bounds of a slice are whole numbers, but it is {item!r:.100}")
        return item
    if isinstance(item, numbers.Integral | SymbolicSize) and not isinstance(item, bool):
        return operator.index(item)
    if isinstance(item, list | range | np.ndarray) and (positions := np.asarray(item)).dtype.kind in "iu":
        return positions if positions.ndim else int(positions)
    if isinstance(item, Operand) and not item._holds_truths():
        return item
    raise MXNetKeyError(
        f"cannot index a symbol with {item!r:.100}: use whole numbers, slices, None, ... or an array of positions. "
        + _NO_MASKS
    )


def _slice(tensor: Any, cuts: dict[int, slice]) -> Any:
    bounds = {}
    for axis, cut in cuts.items():
        start, stop, step = cut.start, cut.stop, cut.step
        start, step = (None if bound is None else operator.index(bound) for bound in (start, step))
        if isinstance(stop, SymbolicSize) and (start or 0) >= 0 and (step or 1) > 0:
            tensor, stop = _up_to(tensor, axis, stop), None
        if start is not None or stop is not None or step is not None:
            bounds[axis] = start, None if stop is None else operator.index(stop), step
    for name, axes in (
        ("slice", range(max(bounds, default=-1) + 1)),
        ("_slice_last", range(min(bounds, default=0), 0)),
    ):
        if axes:
            begin, end, steps = zip(*(bounds.get(axis, (None, None, None)) for axis in axes))
            stepping = {"step": steps} if any(step is not None for step in steps) else {}
            tensor = tensor._function(name)(tensor, begin, end, **stepping)
    return tensor


def _up_to(tensor: Any, axis: int, size: SymbolicSize) -> Any:
    if axis >= 0:
        return tensor.slice_like(sized_array(size.owner, [1] * axis + [size]), axes=(axis,))
    return tensor.swapaxes(0, axis).slice_like(sized_array(size.owner, [size]), axes=(0,)).swapaxes(0, axis)
