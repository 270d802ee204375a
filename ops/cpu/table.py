"""Writes launches as the words that kernels/replay.py reads, and runs them."""

from __future__ import annotations

import array
import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symrt.ops.core.elastic import Elastic, Memory, SizeValues
from symrt.ops.core.extensible import Extensible
from symrt.ops.core.launch import Chain, Count, Launch, Parts, rows_of
from symrt.ops.core.sizes import Dimension, Size
from symrt.ops.cpu import records
from symrt.ops.cpu.jit import ONE, WORD, float_word
from symrt.ops.cpu.threads import pool
from symrt.ops.cpu.workers import load_all, replay_loop
from symrt.storage.buffers import Dense
from symrt.storage.device import CPU
from symrt.storage.dtypes import INT64

_Native = ctypes.CFUNCTYPE(None)  # calling it releases the interpreter's lock
_zero = array.array("q", [0])
_ALWAYS = (ONE, _zero.buffer_info()[0])  # the addresses of two words that always differ


def _field_offset() -> int:
    """Where a `Memory` object keeps its reference to its array."""
    probe = Memory(CPU)
    words = (ctypes.c_int64 * (Memory.__basicsize__ // WORD)).from_address(id(probe))
    return WORD * list(words).index(id(probe.array))


_ARRAY_FIELD = _field_offset()


class LaunchTable:
    """Stages that run in order. The chains of a stage run side by side, so none may touch what another writes.

    `versions` may give a launch the addresses of two words. It is skipped while they are equal.
    """

    def __init__(
        self,
        stages: Sequence[Sequence[Chain]],
        sizes: SizeValues,
        versions: Callable[[Launch], tuple[int, int] | None] = lambda launch: None,
    ) -> None:
        replay = replay_loop()
        load_all([*(launch.kernel for chains in stages for chain in chains for launch in chain.launches), replay])
        self._sizes, self._versions = sizes, versions
        self._kept: list[Any] = []  # all that the words lead to
        self._worked_out: dict[Any, int] = {}
        self._latest_formula = 0
        self._may_share = False
        self._launches: dict[int, list[tuple[Launch, array.array]]] = {}
        self._stages = list(map(self._stage, stages))
        self._start = self._record([_address(stage) for stage in self._stages])
        self._stop = self._start + WORD * len(stages)
        self._scratch = array.array("q", [0, 0, _address(pool.address), 1])  # the loop's result, error and argument
        self._replay = _Native(replay.address)
        self._run = self._loop_from(self._start)

    def _loop_from(self, start: int) -> Callable[[], None]:
        """Converting its arguments takes longer than the call itself, so it is done once."""
        result = _address(self._scratch)
        arguments = result, result + WORD, start, self._stop, result + 2 * WORD
        return functools.partial(self._replay, *map(ctypes.c_void_p.from_param, arguments))

    def __call__(self) -> None:
        if self._may_share and not pool.is_started:
            pool.start()
        self._run()
        while failed := self._scratch[0]:
            self._mend(self._stages[(failed - self._start) // WORD])
            self._loop_from(failed + WORD)()

    def _mend(self, stage: array.array) -> None:
        failed = [(launch, words) for launch, words in self._launches[id(stage)] if words[records.FAILED // WORD]]
        for _, words in failed:
            words[records.FAILED // WORD] = 0
        stage[records.HAS_FAILED // WORD] = 0
        for launch, _ in failed:
            assert launch.on_failure is not None
            with CPU.current():
                launch.on_failure()

    def _record(self, words: list[int]) -> int:
        self._kept.append(record := array.array("q", words))
        return _address(record)

    def _stage(self, chains: Sequence[Chain]) -> array.array:
        self._latest_formula, launches, addresses, work = 0, [], [], 0
        for chain in chains:
            own = [(launch, self._launch(launch, chain)) for launch in chain.launches]
            items = self._size(chain.launches[0].over if chain.rows is None else chain.rows)
            layout = self._array(chain.layout) if chain.layout else 0
            head = [*items, layout, chain.rows is not None, 0, 0, 0, len(own)]
            addresses.append(self._record(head + [_address(words) for _, words in own]))
            launches += own
            work += sum(map(_most_work, chain.launches))
        self._may_share |= work >= records.SHARED_FROM
        stage = array.array("q", [self._latest_formula, 0, len(chains), *addresses])
        self._launches[id(stage)] = launches
        return stage

    def _launch(self, launch: Launch, chain: Chain) -> array.array:
        unit = 0 if launch.layout else 1 if chain.rows is None else launch.over // chain.rows
        words = [launch.kernel.address, *(self._versions(launch) or _ALWAYS), unit, *self._size(launch.work), 0]
        for kind, value in zip(launch.kernel.kinds, launch.arguments, strict=True):
            if isinstance(kind, np.dtype):
                dtype = INT64 if type(value) is Dimension else value.dtype
                assert dtype.itemsize == kind.itemsize, f"{launch.kernel.name} needs {kind}, not {dtype}"
                words.append(self._array(value))
            elif kind == "float":
                words.append(float_word(value))
            else:
                words += self._size(value)
        return array.array("q", words)

    def _array(self, value: Any) -> int:
        if type(value) in (Elastic, Extensible):
            self._kept.append(memory := value.memory)
            return id(memory) + _ARRAY_FIELD
        if type(value) is Dimension:
            value = np.frombuffer(self._sizes.values, INT64, 1, WORD * self._sizes.places[value])
        self._kept.append(flat := value.flat if isinstance(value, Dense) else value)
        return self._record([id(flat)])

    def _word(self, dimension: Dimension) -> int:
        return _address(self._sizes.values) + WORD * self._sizes.places[dimension]

    def _size(self, size: Any) -> tuple[int, int]:
        """The address of a word, and a factor for it."""
        kind = type(size)
        if kind is Count:
            self._kept.append(size)
            return _address(size.word), 1
        if kind is Size and len(size.terms) == 1:
            ((term, factor),) = size.terms.items()
            if len(term) == 1:
                return self._word(term[0]), factor
        total, divisor, most, times = size if kind is Parts else (size, 0, 0, 1)
        if type(total) is not Size:
            return ONE, times * (min(max(total // divisor, 1), most) if divisor else min(int(total), 2**63 - 1))
        key = total, divisor, most
        if key not in self._worked_out:
            words = [0, self._latest_formula, divisor, most, len(total.terms)]
            for term, factor in total.terms.items():
                words += [factor, len(term), *map(self._word, term)]
            self._worked_out[key] = self._latest_formula = self._record(words)
        return self._worked_out[key] + records.VALUE, times


def _most_work(launch: Launch) -> int:
    work, divisor = launch.work[:2] if type(launch.work) is Parts else (launch.work, 1)
    return work // divisor if type(work) is int else records.SHARED_FROM


def _address(words: array.array) -> int:
    return words.buffer_info()[0]


def as_one_step(steps: Sequence[Any], sizes: SizeValues) -> Callable[[], object]:
    """A function that runs launches and Python steps one after another."""
    runs = [_alone(step, sizes) if type(step) is Launch else step for step in steps]
    return runs[0] if len(runs) == 1 else functools.partial(_run_all, runs)


def _alone(launch: Launch, sizes: SizeValues) -> LaunchTable:
    return LaunchTable([[Chain(rows_of(launch), launch.layout, [launch])]], sizes)


def _run_all(steps: Sequence[Callable[[], object]]) -> None:
    for step in steps:
        step()
