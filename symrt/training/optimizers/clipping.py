"""Clipping gradients by their joint norm."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from symrt.frontend.ndarray import NDArray
from symrt.ops.internal.norms import scale, sum_of_squares
from symrt.storage.errors import MXNetValueError


def clip_global_norm(arrays: Sequence[NDArray], max_norm: float) -> float:
    """Scale the arrays in place so that their joint 2-norm is at most `max_norm`, and return the norm they had.

    Sparse arrays stay sparse, and cost only what they store. If the norm is not finite nothing changes.

    Parameters
    ----------
    arrays : list of NDArray
        Of any storage types, on any contexts.
    max_norm : float
        Must be positive.
    """
    check_max_norm(max_norm)
    buffers = [array._buffer for array in arrays]
    if not buffers:
        return 0.0
    home = buffers[0].device
    with home.current():
        norm = float(home.to_host(sum_of_squares(buffers, home))[0]) ** 0.5
    if max_norm < norm < math.inf:
        for buffer in buffers:
            with buffer.device.current():
                scale(buffer, buffer.device.from_host(np.array([max_norm / norm])))
    return norm


def check_max_norm(max_norm: float) -> None:
    if not max_norm > 0:
        raise MXNetValueError(f"the norm to clip gradients to must be positive, got {max_norm}")
