"""This process's memory. It needs only the standard library, so that a peer's interpreter can import it."""

from __future__ import annotations

import resource
import sys


def peak_bytes() -> int:
    """On Linux, `ru_maxrss` is never below the peak of the process that started this one."""
    return _status("VmHWM") if sys.platform == "linux" else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def resident_bytes() -> int:
    """Only on Linux."""
    return _status("VmRSS")


def _status(field: str) -> int:
    with open("/proc/self/status") as status:
        return 1024 * next(int(line.split()[1]) for line in status if line.startswith(field))
