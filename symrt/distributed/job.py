"""Keeps the ranks in step, even when they have different things to do.

Before any exchange, each rank announces what it is about to do. From those announcements all choose the same thing to
do next, and a rank that wanted something else lends a hand and announces again. So a rank that has run out of batches
still serves its rows and applies the others' gradients, and ranks that can never agree get an error instead of a hang.
A note for each rank rides with an announcement, which spares the exchange a round for its sizes.
"""

from __future__ import annotations

import atexit
import enum
import os
import signal
import sys
import traceback
import warnings
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from symrt.distributed.exits import Ending, watch_exits
from symrt.distributed.ranks import Ranks, last_words
from symrt.kvstore.workers import launched_size, set_started_size
from symrt.runtime.fallback import depth_of_caller
from symrt.storage.dtypes import INT64


class Kind(enum.Enum):
    READ = enum.auto()  # served at once by every rank
    STEP = enum.auto()  # served by the ranks that have no gradient, once none is reading
    REQUEST = enum.auto()  # waits for the steps under way, and is then served by the ranks that did not ask for it
    MEETING = enum.auto()  # every rank must come to it
    END = enum.auto()


class Action(enum.Enum):
    """What a rank can announce. Of two that could both go ahead, the earlier does."""

    FETCH = Kind.READ, "running a batch"
    PULL = Kind.READ, "reading a table"
    ASK = Kind.READ, "using a growing table"
    SAVE = Kind.REQUEST, "saving a checkpoint"
    SAVE_STATES = Kind.REQUEST, "saving optimizer states"
    GATHER = Kind.REQUEST, "getting the parameters"
    SCORE = Kind.REQUEST, "starting to score"
    STEP = Kind.STEP, "updating the parameters"
    SET_UP = Kind.MEETING, "setting up a module or a kvstore"
    SET_VALUES = Kind.MEETING, "setting or loading values"
    END_EPOCH = Kind.MEETING, "at the end of an epoch"
    REDUCE = Kind.MEETING, "reducing a metric"
    BARRIER = Kind.MEETING, "at a barrier"
    FINISHED = Kind.END, "at the end of its program"
    FAILED = Kind.END, "leaving by sys.exit with a failing status"
    LEFT = Kind.END, "leaving by a SystemExit whose status is unknown"

    def __init__(self, kind: Kind, doing: str) -> None:
        self.kind, self.doing = kind, doing


_ACTIONS = list(Action)
_PAUSES = (Action.END_EPOCH, Action.REDUCE, Action.BARRIER)  # after these, no rank is in the middle of an epoch
_LAST_ACTIONS = {Ending.SUCCESS: Action.FINISHED, Ending.FAILURE: Action.FAILED, Ending.UNKNOWN: Action.LEFT}
_SERVICES = 2**32  # an announcement is the action's number times this, plus the service's

# What to run for an action: with the caller's arguments on the ranks that asked for it, and with none on the others.
Handlers = Mapping[Action, Callable[..., Any]]


class Job:
    """There is one in a process: see `start`."""

    notes: np.ndarray  # for a handler: each rank's note for this one, or zeros from a rank that only serves

    def __init__(self) -> None:
        self.ranks = Ranks()
        self._services: dict[int, Handlers] = {0: {Action.SCORE: self._count_callers}}
        self._note_lengths = {0: 1}  # by service
        self._note_length = 1
        self._offered = 0
        self._abandoned: set[int] = set()
        self._is_paused = False
        if self.ranks.size > 1:
            self._watch_for_the_end()

    def offer(self, owner: object, handlers: Handlers, note_length: int = 1) -> int:
        """Register a service, on all ranks together, and return its number. It lasts while any rank has its owner."""
        self.meet(Action.SET_UP)
        abandoned, lengths = zip(*self.ranks.share((self._abandoned.copy(), note_length)))
        for number in set.intersection(*abandoned):
            self._abandoned.remove(number)
            del self._services[number], self._note_lengths[number]
        self._offered += 1
        self._services[self._offered], self._note_lengths[self._offered] = handlers, max(lengths)
        self._note_length = max(self._note_lengths.values())
        weakref.finalize(owner, self._abandoned.add, self._offered).atexit = False
        return self._offered

    def meet(self, action: Action) -> None:
        """Serve the other ranks until all have come here."""
        self.perform(0, action)

    def perform(self, service: int, action: Action, *arguments: Any, note: np.ndarray | int = 0) -> Any:
        """Serve the other ranks until it is this action's turn, and return what its handler does.

        `note` is one number for all ranks, or a row of them for each.
        """
        own, steps_served = _ACTIONS.index(action) * _SERVICES + service, 0
        told = np.zeros((self.ranks.size, 1 + self._note_length), INT64)
        told[:, 0] = own
        told[:, 1 : 2 if isinstance(note, int) else 1 + note.shape[1]] = note
        while True:
            heard = self.ranks.transpose(told)
            announced, self.notes = heard[:, 0].tolist(), heard[:, 1:]
            chosen = own
            if not (is_unanimous := announced.count(own) == len(announced)):
                chosen = self._choose(announced)
                self.notes[heard[:, 0] != chosen] = 0
            if chosen == own:
                result = self._run(own, arguments)
                if steps_served and not is_unanimous and action.kind is Kind.REQUEST:
                    warnings.warn(
                        f"rank {self.ranks.rank} was {action.doing} without the others, and had to wait while they "
                        f"took {steps_served} steps. Make the call on every rank, or on rank 0 after kv.barrier()",
                        stacklevel=depth_of_caller(),
                    )
                return result
            steps_served += _action(chosen) is Action.STEP
            try:
                self._run(chosen, ())
            except Exception as error:
                # The ranks that asked get the error. This one has nothing to do with it, unless training has failed.
                if error is not self.ranks.shared_error or _action(chosen) is Action.STEP:
                    raise

    def _choose(self, announced: list[int]) -> int:
        first = {_action(number).kind: number for number in sorted(announced, reverse=True)}
        actions = list(map(_action, announced))
        # Between epochs, rank 0 may well save or score alone. Any other request is from a rank that is out of batches.
        is_urgent = self._is_paused and actions[0].kind is Kind.REQUEST
        order = [Kind.READ, Kind.REQUEST, Kind.STEP] if is_urgent else [Kind.READ, Kind.STEP, Kind.REQUEST]
        if first.keys() == {Kind.END}:
            return announced[self.ranks.rank]
        chosen = next((first[kind] for kind in order if kind in first), None)
        if chosen is not None and Action.LEFT in actions and _action(chosen) is Action.STEP:
            self.ranks.abort(
                f"rank {actions.index(Action.LEFT)} is {Action.LEFT.doing}, while others are still training. "
                "If it has finished, let it call sys.exit(0), or kv.barrier() before it leaves"
            )
        if chosen is None or (Action.FAILED in actions and _action(chosen) is Action.STEP):
            places = {action.doing: rank for rank, action in reversed(list(enumerate(actions)))}
            found = ", while ".join(f"rank {rank} is {doing}" for doing, rank in reversed(places.items()))
            self.ranks.abort(f"{found}. Every rank must make these calls, in the same order")
        return chosen

    def _run(self, number: int, arguments: tuple[Any, ...]) -> Any:
        action = _action(number)
        if action is Action.STEP or action in _PAUSES:
            self._is_paused = action in _PAUSES
        if action.kind in (Kind.MEETING, Kind.END):
            return None
        try:
            return self._services[number % _SERVICES][action](*arguments)
        except BaseException as error:
            if error is self.ranks.shared_error:
                raise
            # The others are in the middle of an exchange, so catching this could only leave them waiting.
            traceback.print_exception(error)
            self.ranks.abort(f"{type(error).__name__} while {action.doing}: {error}")

    def _count_callers(self, is_caller: bool = False) -> int:
        return sum(self.ranks.share(is_caller))

    def _watch_for_the_end(self) -> None:
        process, exits = os.getpid(), watch_exits()

        def on_exit() -> None:
            if os.getpid() == process and self.ranks.is_running:
                self.meet(_LAST_ACTIONS[exits.ending()])

        _after_uncaught_exception(lambda error: self.ranks.abort(f"{type(error).__name__}: {error}"))
        atexit.register(on_exit)


def _action(number: int) -> Action:
    return _ACTIONS[number // _SERVICES]


def _after_uncaught_exception(end_job: Callable[[BaseException], None]) -> None:
    report, process = sys.excepthook, os.getpid()

    def hook(kind: type[BaseException], error: BaseException, trace: Any) -> None:
        report(kind, error, trace)
        if os.getpid() == process:
            end_job(error)

    sys.excepthook = hook


def _end_unstarted_job(error: BaseException) -> None:
    """The others may be waiting for this rank to start MPI. An exit status would not make mpiexec end them."""
    if _job is None:
        last_words(f"a rank that has not yet created its kvstore ends the job: {type(error).__name__}: {error}")
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)


_job: Job | None = None
if launched_size() > 1:
    _after_uncaught_exception(_end_unstarted_job)
    watch_exits()  # already now, because sys.exit(main()) looks sys.exit up before main creates its kvstore


def start() -> Job:
    """The job that this process belongs to. The first call starts MPI, and waits for the other ranks."""
    global _job
    if _job is None:
        _job = Job()
        set_started_size(_job.ranks.size)
    return _job
