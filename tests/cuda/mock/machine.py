"""What the parts of the mock share: the current device, the count of calls, and CUDA's errors."""

import enum
import threading
from collections import Counter

from cupy_backends.cuda.api import runtime

DEVICE_COUNT = 2

calls = Counter()  # by kind, as ../README.md lists them
launched = Counter()  # by the kernel's name


class KernelFault(AssertionError):
    """A launch, a kernel or a copy did something that a GPU would not report, or not reliably."""


class Status(enum.IntEnum):
    """The values of cudaError_t that the mock gives."""

    INVALID_VALUE = 1
    OUT_OF_MEMORY = 2
    INVALID_CONFIGURATION = 9
    INVALID_DEVICE = 101
    INVALID_HANDLE = 400
    ILLEGAL_STATE = 401
    NOT_READY = 600
    CAPTURE_UNSUPPORTED = 900
    CAPTURE_INVALIDATED = 901
    CAPTURE_MERGE = 902
    CAPTURE_UNMATCHED = 903
    CAPTURE_UNJOINED = 904
    CAPTURE_ISOLATION = 905
    CAPTURE_IMPLICIT = 906
    CAPTURED_EVENT = 907

    def error(self):
        return runtime.CUDARuntimeError(int(self))


class _Current(threading.local):
    device = 0


current = _Current()
