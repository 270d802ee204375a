"""Whose batch a Module's outputs and gradients are, so that no thread takes another's for its own."""

from __future__ import annotations

import itertools
import threading

from symrt.storage.errors import MXNetError

tick = itertools.count(1).__next__  # puts forward passes and changes of parameters in order


class _Caller:
    forward_at = 0  # the tick of its latest forward pass, if it has run one
    awaits_update = False  # of gradients that it computed


class _ThisThread(threading.local):
    def __init__(self) -> None:
        self.caller = _Caller()


class Callers:
    """A thread that has run no pass of its own carries on with the latest one, whoever ran that."""

    def __init__(self) -> None:
        self._this = _ThisThread()
        self.forward_by: _Caller | None = None  # None until a forward pass has reached its end
        self.backward_by: _Caller | None = None  # None once `update` has used the gradients
        self.is_prediction = False  # the latest forward pass was part of `predict` or `score`

    def note_forward(self, and_backward: bool) -> None:
        self.forward_by = caller = self._this.caller
        caller.forward_at, self.is_prediction = tick(), False
        if and_backward:
            self.backward_by, caller.awaits_update = caller, True

    def note_backward(self) -> None:
        self.backward_by = caller = self._this.caller
        caller.awaits_update = True

    def note_update(self, gradients_add_up: bool) -> None:
        caller = self._this.caller
        was_waiting, caller.awaits_update = caller.awaits_update, False
        if was_waiting and self.backward_by is not caller and not gradients_add_up:
            raise MXNetError(
                "another thread has replaced or used this thread's gradients, so update has changed nothing. "
                "Threads that train one Module must hold a lock from forward until update"
            )
        self.backward_by = None

    def is_needed_by_another(self) -> bool:
        """Whether another thread may yet read the latest forward pass, or go backward from it."""
        return not (self.is_prediction or self.forward_by is None or self.forward_by is self._this.caller)

    def check_forward(self, method: str) -> None:
        caller = self._this.caller
        if self.forward_by is None:
            raise MXNetError(f"{method} needs a completed forward pass first")
        if caller.forward_at and self.forward_by is not caller:
            raise MXNetError(
                f"another thread has called forward since this one did, so {method} would use that thread's batch. "
                "Threads that share a Module should call predict or score"
            )
