"""The dtypes that masks take, with what is computed from masks alone, such as a count.

A comparison keeps its operands' dtype, which says nothing about how the mask will be used. Other integers are not
converted in this way, because they may be ids, which a float would round. Only roots and logarithms convert any.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from symrt.ops.core.attributes import Attrs
from symrt.ops.core.inference import Dtypes
from symrt.ops.core.record import Operator
from symrt.storage.dtypes import BOOL, FLOAT32, INT64
from symrt.storage.errors import MXNetError


def result_is_of_masks(op: Operator, inputs_are: Sequence[bool]) -> bool:
    """Whether a result is a mask, or comes from masks alone, given which of the inputs do."""
    return op.gives_mask or (bool(inputs_are) and all(inputs_are) and not op.opaque)


def operand_dtypes(op: Operator, attrs: Attrs, given: Sequence[Any], of_masks: Sequence[bool]) -> Sequence[Any]:
    """The dtypes in which `op` reads its inputs: the given ones unless it would refuse them. None is unknown."""
    if op.takes_counts:
        return [dtype if dtype is None or dtype.kind == "f" else FLOAT32 for dtype in given]
    places = [i for i, dtype in enumerate(given) if of_masks[i] and dtype is not None and _is_sound(dtype)]
    if not places or op.opaque or op.mutated_inputs(attrs):
        return given

    def with_masks_as(dtype: np.dtype) -> list[Any]:
        return [dtype if i in places else one for i, one in enumerate(given)]

    dtypes = given
    if (results := _results(op, attrs, dtypes)) is None:
        others = [dtype for i, dtype in enumerate(given) if i not in places and dtype is not None]
        common = _common_dtype([given[i] for i in places], others)
        if common is None or (results := _results(op, attrs, dtypes := with_masks_as(common))) is None:
            return given
    if _fits(op, attrs, results):
        return dtypes
    for wider in (INT64, FLOAT32):
        if (results := _results(op, attrs, dtypes := with_masks_as(wider))) and _fits(op, attrs, results):
            return dtypes
    return given


def _is_sound(dtype: np.dtype) -> bool:
    """A narrow integer may have wrapped around, as in `mask - 1`."""
    return dtype == BOOL or dtype.kind == "f" or dtype.itemsize >= 4


def _common_dtype(masks: Sequence[np.dtype], others: Sequence[np.dtype]) -> np.dtype | None:
    if floats := [dtype for dtype in others if dtype.kind == "f"]:
        return floats[0]
    if others:
        return others[0] if all(np.can_cast(dtype, others[0]) for dtype in masks) else None
    return max(masks, key=lambda dtype: (dtype.kind == "f", dtype.itemsize))


def _results(op: Operator, attrs: Attrs, inputs: Sequence[Any]) -> list[Any] | None:
    """The outputs' dtypes, or None if the inputs' conflict."""
    dtypes = Dtypes(attrs, op.input_names(attrs), list(inputs), [None] * len(op.output_names(attrs)))
    try:
        op.dtype(dtypes)
    except LookupError:  # a mask as an index is a mistake in any dtype
        raise
    except MXNetError:
        return None
    return dtypes.outputs


def _fits(op: Operator, attrs: Attrs, results: Sequence[Any]) -> bool:
    return results[0] is None or op.why_misfit(attrs, results[0]) is None
