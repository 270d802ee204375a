"""Streams, events and capture.

Work runs as late as CUDA allows: when the host waits for it, or when work that the host waits for depends on it. So a
missing wait or event gives a wrong result every time, where on a GPU it would give one now and then.
"""

import gc
from collections import deque
from dataclasses import dataclass, field

from tests.cuda.mock.machine import DEVICE_COUNT, KernelFault, Status, calls

QUEUE_LENGTH = 1024  # the oldest work in a longer queue runs
PATIENCE = 100  # work that is asked about this often runs, so that a loop that polls ends

_faults = []


@dataclass(eq=False)
class Capture:
    origin: "Stream"
    is_relaxed: bool
    nodes: list = field(default_factory=list)  # in an order that respects every dependency
    main_line: list = field(default_factory=list)  # for each of the origin's nodes: it, and those that it waits for
    is_valid: bool = True

    def in_running_order(self):
        """Another stream's nodes run as late as they may, so that a missing join gives a wrong result."""
        stretches = [*self.main_line, range(len(self.nodes))]
        return [self.nodes[at] for at in dict.fromkeys(at for before in stretches for at in sorted(before))]

    def refuse(self, status):
        self.is_valid = False
        raise status.error()


@dataclass
class Mark:
    """A point in a stream's work, which is what an event records."""

    stream: "Stream"
    position: int
    capture: Capture | None = None
    nodes: frozenset = frozenset()  # those of the capture that come before this point
    queries: int = 0

    def wait(self):
        self._refuse_if_captured()
        refuse_unless_relaxed()
        calls["wait"] += 1
        self.stream.run_to(self.position)
        raise_fault()

    def query(self):
        self._refuse_if_captured()
        self.queries += 1
        if self.queries >= PATIENCE:
            self.stream.run_to(self.position)
        return 0 if self.stream.finished >= self.position else int(Status.NOT_READY)

    def _refuse_if_captured(self):
        if self.capture:
            self.capture.refuse(Status.CAPTURED_EVENT)


class Stream:
    def __init__(self, device, is_blocking=True):
        self.device, self.is_blocking = device, is_blocking
        self.capture, self._captured = None, frozenset()
        self.finished, self._queue = 0, deque()
        self._end = Mark(self, 0)
        self.is_destroyed = False

    @property
    def is_idle(self):
        return not self._queue

    def _implicit_peers(self):
        """The default stream and the blocking streams of a device wait for each other."""
        default = default_streams[self.device]
        if self is not default:
            return [default] * self.is_blocking
        return [stream for stream in created if stream.device == self.device and stream.is_blocking]

    def check_usable(self):
        for peer in self._implicit_peers():
            if peer.capture:
                peer.capture.refuse(Status.CAPTURE_IMPLICIT)

    def submit(self, work, after=()):
        """Queue a function, or add it to the graph that is being captured."""
        self.check_usable()
        if self.capture:
            if not self.capture.is_valid:
                raise Status.CAPTURE_INVALIDATED.error()
            self._captured |= {len(self.capture.nodes)}
            if self is self.capture.origin:
                self.capture.main_line.append(self._captured)
            self.capture.nodes.append(work)
            return
        self._queue.append((work, [*after, *(peer._end for peer in self._implicit_peers() if not peer.is_idle)]))
        self._end = Mark(self, self._end.position + 1)
        self.run_to(self._end.position - QUEUE_LENGTH)

    def run_to(self, position):
        if self.finished >= position:
            return
        collects = gc.isenabled()
        gc.disable()  # a destructor could call the driver in the middle of a piece of work
        try:
            while self.finished < position:
                work, after = self._queue.popleft()
                self.finished += 1
                for mark in after:
                    mark.stream.run_to(mark.position)
                try:
                    work()
                except KernelFault as fault:
                    _faults.append(fault)
        finally:
            if collects:
                gc.enable()

    def end(self):
        """The mark after all work so far, for the host to wait for or ask about."""
        self.check_usable()
        if self.capture:
            self.capture.refuse(Status.CAPTURE_UNSUPPORTED)
        if not all(peer.is_idle for peer in self._implicit_peers()) and not self._end.queries:
            self.submit(_nothing)
        return self._end

    def record(self):
        if self.capture:
            return Mark(self, 0, self.capture, self._captured)
        self.submit(_nothing)
        return self._end

    def wait_for(self, mark):
        if not mark.capture:
            if self.capture:
                self.capture.refuse(Status.CAPTURE_ISOLATION)
            self.submit(_nothing, [mark])
        elif mark.capture.origin.capture is not mark.capture:
            raise Status.INVALID_VALUE.error()
        elif self in default_streams:
            mark.capture.refuse(Status.CAPTURE_IMPLICIT)
        elif self.capture not in (None, mark.capture):
            self.capture.refuse(Status.CAPTURE_MERGE)
        else:
            self.capture, self._captured = mark.capture, self._captured | mark.nodes

    def begin_capture(self, is_relaxed):
        if self.capture:
            raise Status.ILLEGAL_STATE.error()
        self.capture = Capture(self, is_relaxed)

    def end_capture(self):
        """Returns the graph's nodes."""
        capture, joined = self.capture, self._captured
        if not capture:
            raise Status.ILLEGAL_STATE.error()
        if capture.origin is not self:
            capture.refuse(Status.CAPTURE_UNMATCHED)
        for stream in created:
            if stream.capture is capture:
                stream.capture, stream._captured = None, frozenset()
        if not capture.is_valid:
            raise Status.CAPTURE_INVALIDATED.error()
        if len(joined) < len(capture.nodes):
            raise Status.CAPTURE_UNJOINED.error()
        return capture.in_running_order()


default_streams = [Stream(device) for device in range(DEVICE_COUNT)]
created = []


def _nothing():
    pass


def raise_fault():
    """As on a GPU, a kernel's fault is reported by a later wait. Unlike there, the device can be used afterwards."""
    if _faults:
        first = _faults[0]
        _faults.clear()
        raise first


def refuse_unless_relaxed():
    """Only a relaxed capture, which is CuPy's default, allows allocations and waits for other streams."""
    for stream in created:
        if stream.capture and not stream.capture.is_relaxed:
            stream.capture.refuse(Status.CAPTURE_UNSUPPORTED)


def finish(device):
    """Run all that the device has queued."""
    for stream in (default_streams[device], *created):
        if stream.device == device:
            stream.run_to(stream._end.position)
    created[:] = [stream for stream in created if not (stream.is_destroyed and stream.is_idle)]


def synchronize(device):
    for stream in created:
        if stream.device == device and stream.capture:
            stream.capture.refuse(Status.CAPTURE_UNSUPPORTED)
    calls["wait"] += 1
    finish(device)
    raise_fault()
