"""A second branch of a CUDA graph, for work that the kernels after it do not need at once."""

from __future__ import annotations

import enum
from typing import Any

from symrt.ops.core.kernel import Step
from symrt.storage.device import Device


class Turn(enum.Enum):
    """A step that says where the next ones go. Outside a capture it does nothing, and they all run in order."""

    ASIDE = enum.auto()  # on the branch, after all that came before
    BACK = enum.auto()  # on the main line, which does not wait for the branch
    JOIN = enum.auto()  # on the main line, after the branch

    def __call__(self) -> None:
        pass


class Branch:
    """Queues the steps of one capture. Enter it inside the capture, which cannot end while a branch is open."""

    def __init__(self, device: Device) -> None:
        self._cuda = device.xp.cuda
        self._stream = self._cuda.Stream(non_blocking=True)
        self._is_aside = self._is_open = False

    def __enter__(self) -> Branch:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        try:
            self.queue(Turn.JOIN)
        except self._cuda.runtime.CUDARuntimeError:
            if error_type is None:  # otherwise the capture is spoilt already, and that error says why
                raise

    def queue(self, step: Step) -> None:
        if isinstance(step, Turn):
            self._turn(step)
        elif self._is_aside:
            with self._stream:
                step()
        else:
            step()

    def _turn(self, turn: Turn) -> None:
        main = self._cuda.get_current_stream()
        self._is_aside = turn is Turn.ASIDE
        if turn is Turn.ASIDE:
            self._wait(self._stream, main)
            self._is_open = True
        elif turn is Turn.JOIN and self._is_open:
            self._wait(main, self._stream)
            self._is_open = False

    def _wait(self, stream: Any, other: Any) -> None:
        stream.wait_event(other.record(self._cuda.Event(disable_timing=True)))
