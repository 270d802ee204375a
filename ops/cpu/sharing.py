"""How threads divide a range kernel's work among themselves, without the interpreter. See threads.py.

The caller takes chunks from the front and its helpers from the back, so each tends to meet the rows it had last time.
"""

from __future__ import annotations

import sys
from typing import Any

from numba import types
from numba.extending import intrinsic

from symrt.ops.cpu.compiler import Int64s, helper
from symrt.ops.cpu.simd import address, call
from symrt.ops.cpu.vector_type import INT32

_TAKEN, _TAKEN_FROM_BACK, _FINISHED = range(3)  # the counters of a job
_LOOKS_BEFORE_GIVING_WAY = 500_000  # longer than a chunk takes: on a busy machine, giving way costs milliseconds
_WAITS_BEFORE_SLEEP = 2000  # about half a millisecond, which spans the gaps between a step's kernels


@intrinsic
def _add(typing: Any, counters: Any, index: Any, amount: Any) -> Any:
    """Add atomically, and return the old value."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.atomic_rmw("add", address(context, builder, counters, *values[:2]), values[2], "seq_cst")

    return types.int64(counters, types.int64, types.int64), generate


@intrinsic
def _read(typing: Any, counters: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load_atomic(address(context, builder, counters, *values), "seq_cst", 8)

    return types.int64(counters, types.int64), generate


@intrinsic
def _give_way(typing: Any) -> Any:
    """Let any other thread have the core, such as one of BLAS's."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        if sys.platform != "win32":
            call(builder, "sched_yield", INT32)

    return types.void(), generate


@helper
def next_chunk(announced: Int64s, counters: Int64s, job: int, chunks: int, done: int) -> int:
    """The chunk to do after having done `done`, or -1.

    `job` is the job's number for the caller, minus that for a helper, and 0 for a caller who works alone.
    The caller gets -1 once all is finished. A helper gets it when the next job starts: at that moment the caller
    has let go of the interpreter's lock, so the two never wait for each other there.
    """
    if job == 0:
        return done if done < chunks else -1
    if job > 0 and done == 0:
        _add(announced, 0, job - _read(announced, 0))
    if _add(counters, _TAKEN, 1) < chunks:
        return done if job > 0 else chunks - 1 - _add(counters, _TAKEN_FROM_BACK, 1)
    _add(counters, _FINISHED, done)
    looks = 0
    while job > 0 and _read(counters, _FINISHED) < chunks:
        looks += 1
        if looks > _LOOKS_BEFORE_GIVING_WAY:
            _give_way()
    while job < 0 and _read(announced, 0) <= -job and looks < _WAITS_BEFORE_SLEEP:
        looks += 1
        _give_way()
    return -1
