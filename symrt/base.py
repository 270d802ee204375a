"""The errors, the default dtype, and when kernels are compiled."""

import numpy as np

from symrt.frontend.absent import NotImplementedForSymbol
from symrt.ops.cpu.waiting import wait_for_kernels
from symrt.storage.errors import MXNetError

__all__ = ["MXNetError", "NotImplementedForSymbol", "compile_ahead", "mx_real_t", "wait_for_kernels"]

mx_real_t = np.float32


def compile_ahead() -> None:
    """On a machine whose kernel cache is empty, start compiling on other cores what most fits on a table need.

    It returns at once.
    """
    from symrt.ops.cpu import workers

    if not workers.replay_loop().is_at_hand():
        from symrt.ops.cpu.tuned.usual import usual_kernels

        workers.order_in_case(usual_kernels())
