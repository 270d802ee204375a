"""The processes of an MPI job: starting them off, moving data among them, and ending them all when one fails."""

from __future__ import annotations

import contextlib
import functools
import importlib
import math
import os
import pickle
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn, TypeVar

import numpy as np

from symrt.kvstore.workers import launched_size
from symrt.ops.internal.finite import NotFiniteError
from symrt.storage.dtypes import UINT8
from symrt.storage.errors import MXNetError

T = TypeVar("T")

# MPI before version 4, and so Open MPI, takes counts and offsets as 32-bit integers. Longer arrays go in pieces.
MESSAGE_BYTES = 1 << 30
_POLLS_AWAKE = 20_000
_NAP = 0.0005  # seconds
_LAST_WORDS = 0.2  # seconds for mpiexec to pass on a message, which an abort would cut off
_yield_core = getattr(os, "sched_yield", lambda: time.sleep(0))


class Transfer(NamedTuple):
    """What a rank sends in an all-to-all, or receives: for each rank, how many rows of an array, and the first."""

    rows: np.ndarray
    counts: list[int]
    firsts: list[int]


def last_words(message: str) -> None:
    with contextlib.suppress(OSError, ValueError):  # a closed stream must not keep the job alive
        print(f"symrt: {message}", file=sys.stderr, flush=True)
        sys.stdout.flush()
    time.sleep(_LAST_WORDS)


def _pieces(array: np.ndarray) -> list[np.ndarray]:
    """Views of a contiguous array, each of which fits in one message."""
    flat, step = array.reshape(-1), MESSAGE_BYTES // array.itemsize
    return [flat[start : start + step] for start in range(0, len(flat), step)]


class Ranks:
    """Every rank calls each method together with the others, but for `abort`."""

    def __init__(self) -> None:
        try:
            self._mpi = importlib.import_module("mpi4py.MPI")
        except (ImportError, RuntimeError) as error:
            raise MXNetError(
                f"a 'dist_sync' kvstore needs mpi4py and an MPI library, which could not be loaded ({error}). "
                "Run: pip install 'symrt[mpi]', and, if the machine has no MPI, pip install mpich"
            ) from None
        self._comm = self._mpi.COMM_WORLD.Dup()  # so that the program's own messages never meet ours
        self.rank: int = self._comm.Get_rank()
        self.size: int = self._comm.Get_size()
        self.bytes_sent = 0
        self._row_types: dict[int, Any] = {}  # by their size in bytes
        self.shared_error: BaseException | None = None  # the latest that every rank raised at the same point
        if self.size == 1 < launched_size():
            raise MXNetError(
                f"mpiexec started {launched_size()} ranks, but MPI sees only one: "
                "use the mpiexec of the MPI library that mpi4py loads"
            )
        if self.size > 1:
            self._share_cores()

    def _share_cores(self) -> None:
        """Divide a machine's cores among the ranks that may run on them."""
        from symrt.ops.cpu import threads

        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))
        machine = self._comm.Split_type(self._mpi.COMM_TYPE_SHARED)
        rivals = sum(not cores.isdisjoint(others) for others in machine.allgather(cores))
        machine.Free()
        if rivals > 1 and "OMP_NUM_THREADS" not in os.environ:
            share = max(len(cores) // rivals, 1)
            os.environ["OMP_NUM_THREADS"] = str(share)  # for the libraries that are not loaded yet
            threads.limit(share)
            try:
                importlib.import_module("threadpoolctl").threadpool_limits(share)
            except ImportError:
                raise MXNetError("ranks share BLAS's cores through threadpoolctl: pip install 'symrt[mpi]'") from None

    @property
    def is_running(self) -> bool:
        """False if the program has finalized MPI itself."""
        return not self._mpi.Is_finalized()

    def abort(self, reason: str) -> NoReturn:
        last_words(f"rank {self.rank} of {self.size} ends the job: {reason}")
        self._comm.Abort(1)
        os._exit(1)

    # Raw buffers, for the steps

    def transpose(self, numbers: np.ndarray) -> np.ndarray:
        """Send row r of a matrix to rank r. Row r of the result came from rank r.

        The others may be long in coming, so in the end this sleeps between looks.
        """
        received = np.empty_like(numbers)
        request, polls = self._comm.Ialltoall(numbers, received), 0
        while not request.Test():
            polls += 1
            if polls < _POLLS_AWAKE:
                _yield_core()
            else:
                time.sleep(_NAP)
        self.bytes_sent += numbers.nbytes // self.size * (self.size - 1)
        return received

    def start_exchange(
        self, outgoing: Transfer, incoming: Transfer, summed: Sequence[np.ndarray] = ()
    ) -> Callable[[], None]:
        """Start an all-to-all, and an all-reduce in place for each of `summed`. The result waits for them."""
        size = math.prod(outgoing.rows.shape[1:]) * outgoing.rows.itemsize
        row = self._row_type(size)
        requests = [self._comm.Ialltoallv([*outgoing, row], [*incoming, row]), *self._start_sums(summed)]
        self.bytes_sent += (sum(outgoing.counts) - outgoing.counts[self.rank]) * size
        return functools.partial(self._wait, requests)

    def exchange(self, outgoing: Transfer, incoming: Transfer) -> None:
        self.start_exchange(outgoing, incoming)()

    def add_up(self, arrays: Sequence[np.ndarray]) -> None:
        """Overwrite each array with its sum over the ranks."""
        self._wait(self._start_sums(arrays))

    def _start_sums(self, arrays: Sequence[np.ndarray]) -> list[Any]:
        requests = []
        for array in arrays:
            requests += [self._comm.Iallreduce(self._mpi.IN_PLACE, piece) for piece in _pieces(array)]
            self.bytes_sent += array.nbytes
        return requests

    def broadcast(self, array: np.ndarray, root: int = 0) -> None:
        """Overwrite an array with that of the rank `root`."""
        self._wait([self._comm.Ibcast([piece, self._mpi.BYTE], root) for piece in _pieces(array)])

    def _row_type(self, size: int) -> Any:
        """An all-to-all counts in rows, not in bytes, so that it can move more than 2 GiB."""
        if size not in self._row_types:
            self._row_types[size] = self._mpi.BYTE.Create_contiguous(size).Commit()
        return self._row_types[size]

    def _wait(self, requests: list[Any]) -> None:
        # MPI's own waiting spins, and takes a whole time slice from any rank that shares the core.
        while not self._mpi.Request.Testall(requests):
            _yield_core()

    # Python objects, for the rest

    def share(self, value: T) -> list[T]:
        """Each rank's value."""
        own = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        # A pickle too long for its part of one message is announced by its length, and then sent in pieces.
        pickles = self._comm.allgather(own if len(own) <= MESSAGE_BYTES // self.size else len(own))
        for rank, length in enumerate(pickles):
            if isinstance(length, int):
                pickles[rank] = np.frombuffer(own, UINT8) if rank == self.rank else np.empty(length, UINT8)
                self.broadcast(pickles[rank], rank)
        return [pickle.loads(one) for one in pickles]

    def common(self, value: T | None, what: str) -> T:
        """The value that some ranks give, while any others give None. They must give the same."""
        (first, chosen), *others = ((rank, one) for rank, one in enumerate(self.share(value)) if one is not None)
        for rank, other in others:
            if other != chosen:
                found = f"rank {first} has {chosen!r:.500}, but rank {rank} has {other!r:.500}"
                self.fail(MXNetError(f"the ranks must agree on {what}: {found}"))
        return chosen

    def attempt(self, work: Callable[[], T]) -> T:
        """Do some work of this rank's own. If it raises on any rank, this raises on all."""
        try:
            result = work()
        except Exception as error:
            self.share((str(error) or type(error).__name__, isinstance(error, NotFiniteError)))
            self.fail(error)
        for rank, failure in enumerate(self.share(None)):
            if failure:
                message, is_not_finite = failure  # a program may catch that kind alone, and must do so on all ranks
                self.fail((NotFiniteError if is_not_finite else MXNetError)(f"on rank {rank}: {message}"))
        return result

    def fail(self, error: BaseException) -> NoReturn:
        """Raise what every rank is now raising, so that the program may catch it and carry on."""
        self.shared_error = error
        raise error
