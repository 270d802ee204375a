"""The emulated machine: its devices, the current one of each thread, and what has been asked of them."""

import threading
from collections import Counter

DEVICE_COUNT = 2

# Counts of "wait", "upload" and "launch". Tests read differences.
events = Counter()
# Each (source, name) that has been compiled, for NVRTC to check as well.
compiled = set()

_thread = threading.local()


class Misuse(AssertionError):
    """A call that real CuPy refuses, gets silently wrong, or that nobody has checked against its source."""


def _device_stack():
    return _thread.__dict__.setdefault("devices", [0])


def current_device():
    return _device_stack()[-1]


class Device:
    def __init__(self, device=None):
        self.id = current_device() if device is None else int(device)

    def __enter__(self):
        if not 0 <= self.id < DEVICE_COUNT:
            raise Misuse(f"device {self.id} does not exist")
        _device_stack().append(self.id)
        return self

    def __exit__(self, *_):
        _device_stack().pop()

    def synchronize(self):
        events["wait"] += 1
