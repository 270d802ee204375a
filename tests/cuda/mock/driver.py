"""The calls of CUDA's runtime and driver that CuPy makes, under CuPy's names. Any other finds no driver, and raises."""

import ctypes
import functools
import itertools
import os

from cupy_backends.cuda.api import driver, runtime

from tests.cuda.mock import memory, streams
from tests.cuda.mock.hooks import hook
from tests.cuda.mock.kernels import Kernel
from tests.cuda.mock.machine import DEVICE_COUNT, Status, calls, current, launched
from tests.cuda.mock.memory import PINNED

CUDA_VERSION = 13000
# By cudaDeviceAttr: threads in a block and in a warp, multiprocessors, and the compute capability of an H100.
ATTRIBUTES = {1: 1024, 10: 32, 16: 132, 75: 9, 76: 0}
_NON_BLOCKING, _RELAXED = 1, 2

_objects, _handles = {}, itertools.count(16)  # the smallest handles name the default streams
_replacements = []


def replaces(module):
    return lambda function: _replacements.append((module, function)) or function


def install():
    for module, function in _replacements:
        hook(module, function)


def _new_handle(thing):
    handle = next(_handles)
    _objects[handle] = thing
    return handle


def stream_of(handle):
    return streams.default_streams[current.device] if handle in (0, 1) else _objects[handle]


def submit(kind, handle, work):
    stream_of(handle).submit(work)
    calls[kind] += 1


# ---- Devices


@replaces(runtime)
def getDeviceCount():
    return DEVICE_COUNT


@replaces(runtime)
def getDevice():
    return current.device


@replaces(runtime)
def setDevice(device):
    if not 0 <= device < DEVICE_COUNT:
        raise Status.INVALID_DEVICE.error()
    current.device = device


@replaces(runtime)
def _ensure_context():
    pass


@replaces(runtime)
def driverGetVersion():
    return CUDA_VERSION


@replaces(runtime)
def runtimeGetVersion():
    return CUDA_VERSION


@replaces(runtime)
def deviceGetAttribute(attribute, device):
    return ATTRIBUTES.get(attribute, 0)


@replaces(runtime)
def getDeviceProperties(device):
    return {"name": b"mock", "warpSize": ATTRIBUTES[10], "multiProcessorCount": ATTRIBUTES[16]}


@replaces(runtime)
def deviceCanAccessPeer(device, peer):
    return 0


@replaces(runtime)
def deviceSynchronize():
    streams.synchronize(current.device)


# ---- Memory


def _allocate(size, device):
    streams.refuse_unless_relaxed()
    calls["allocate"] += 1
    return memory.allocate(size, device)


@replaces(runtime)
def malloc(size):
    return _allocate(size, current.device)


@replaces(runtime)
def hostAlloc(size, flags):
    return _allocate(size, PINNED)


@replaces(runtime)
def hostRegister(address, size, flags):
    memory.register(address, size, PINNED)


@replaces(runtime)
def free(address):
    streams.refuse_unless_relaxed()
    calls["wait"] += 1
    for device in range(DEVICE_COUNT):
        streams.finish(device)
    memory.release(address)


@replaces(runtime)
def freeHost(address):
    free(address)


@replaces(runtime)
def hostUnregister(address):
    free(address)


@replaces(runtime)
def pointerGetMemoryType(address):
    return {None: 0, PINNED: 1}.get(memory.owner(address), 2)


@replaces(runtime)
def pointerGetAttributes(address):
    device, kind = memory.owner(address), pointerGetMemoryType(address)
    number = {None: -2, PINNED: current.device}.get(device, device)
    return runtime.PointerAttributes(number, address * (kind != 0), address * (kind != 2), kind)


@replaces(runtime)
def memcpyAsync(target, source, size, kind, handle):
    """Pinned memory is read or written when the copy runs. Other host memory is read at once, or waited for."""
    to, origin, stream = memory.owner(target), memory.owner(source), stream_of(handle)
    if None in (to, origin) and stream.capture:
        stream.capture.refuse(Status.CAPTURE_UNSUPPORTED)
    staged = ctypes.string_at(source, size) if origin is None else None

    def work():
        for address, device in ((target, to), (source, origin)):
            if device is not None:
                memory.require(address, size, device)
        ctypes.memmove(target, source if staged is None else staged, size)

    submit("download" if to in (None, PINNED) else "upload" if origin in (None, PINNED) else "copy", handle, work)
    if to is None:
        stream.end().wait()


@replaces(runtime)
def memcpy(target, source, size, kind):
    memcpyAsync(target, source, size, kind, 0)
    if memory.owner(target) == PINNED or memory.owner(source) in (None, PINNED):
        streamSynchronize(0)


@replaces(runtime)
def memcpyPeerAsync(target, to, source, origin, size, handle):
    memcpyAsync(target, source, size, None, handle)


@replaces(runtime)
def memcpyPeer(target, to, source, origin, size):
    """It follows the work of both devices, and their later work follows it."""
    first, second = streams.default_streams[origin], streams.default_streams[to]
    stream_of(0).wait_for(first.record()), stream_of(0).wait_for(second.record())
    memcpyAsync(target, source, size, None, 0)
    first.wait_for(stream_of(0).record()), second.wait_for(stream_of(0).record())


@replaces(runtime)
def memsetAsync(address, value, size, handle):
    device = stream_of(handle).device

    def work():
        memory.require(address, size, device)
        ctypes.memset(address, value, size)

    submit("fill", handle, work)


@replaces(runtime)
def memset(address, value, size):
    memsetAsync(address, value, size, 0)


# ---- Streams and events


@replaces(runtime)
def streamCreateWithPriority(flags, priority):
    streams.created.append(streams.Stream(current.device, not flags & _NON_BLOCKING))
    return _new_handle(streams.created[-1])


@replaces(runtime)
def streamDestroy(handle):
    _objects.pop(handle).is_destroyed = True


@replaces(runtime)
def streamGetFlags(handle):
    return 0 if stream_of(handle).is_blocking else _NON_BLOCKING


@replaces(runtime)
def streamSynchronize(handle):
    stream_of(handle).end().wait()


@replaces(runtime)
def streamQuery(handle):
    return stream_of(handle).end().query()


@replaces(runtime)
def streamWaitEvent(handle, event, flags=0):
    calls["event"] += 1
    stream_of(handle).wait_for(_objects[event])


@replaces(runtime)
def eventCreateWithFlags(flags):
    return _new_handle(streams.Mark(stream_of(0), 0))


@replaces(runtime)
def eventRecord(event, handle):
    stream = stream_of(handle)
    if stream.device != _objects[event].stream.device:
        raise Status.INVALID_HANDLE.error()
    calls["event"] += 1
    _objects[event] = stream.record()


@replaces(runtime)
def eventQuery(event):
    return _objects[event].query()


@replaces(runtime)
def eventSynchronize(event):
    _objects[event].wait()


@replaces(runtime)
def eventDestroy(event):
    del _objects[event]


# ---- Graphs


@replaces(runtime)
def streamBeginCapture(handle, mode=_RELAXED):
    stream_of(handle).begin_capture(mode == _RELAXED)


@replaces(runtime)
def streamIsCapturing(handle):
    stream = stream_of(handle)
    stream.check_usable()
    if stream.capture and not stream.capture.is_valid:
        raise RuntimeError("the stream was capturing, but an error has invalidated the capture")
    return int(stream.capture is not None)


@replaces(runtime)
def streamEndCapture(handle):
    return _new_handle(stream_of(handle).end_capture())


@replaces(runtime)
def graphInstantiate(graph):
    return _new_handle(_objects[graph])


def _replay(nodes):
    for node in nodes:
        node()


@replaces(runtime)
def graphLaunch(graph, handle):
    if capture := stream_of(handle).capture:
        capture.refuse(Status.CAPTURE_UNSUPPORTED)
    submit("graph_launch", handle, functools.partial(_replay, _objects[graph]))


@replaces(runtime)
def graphUpload(graph, handle):
    pass


@replaces(runtime)
def graphDestroy(graph):
    del _objects[graph]


@replaces(runtime)
def graphExecDestroy(graph):
    del _objects[graph]


# ---- Kernels


@replaces(driver)
def moduleLoadData(image):
    return _new_handle((image.rstrip(b"\0").decode(), current.device))


@replaces(driver)
def moduleUnload(module):
    del _objects[module]


_kernel = functools.cache(Kernel)


@replaces(driver)
def moduleGetFunction(module, symbol):
    source, device = _objects[module]
    return _new_handle((_kernel(source, symbol), device))


@replaces(driver)
def launchKernel(function, *settings):
    (kernel, device), (shared_bytes, handle, arguments, _) = _objects[function], settings[6:]
    if not device == current.device == stream_of(handle).device:
        raise Status.INVALID_HANDLE.error()
    submit("launch", handle, kernel.prepare(device, settings[:3], settings[3:6], shared_bytes, arguments))
    launched[kernel.name] += 1
    if os.environ.get("CUDA_LAUNCH_BLOCKING") == "1" and not stream_of(handle).capture:
        streams.finish(device)
        streams.raise_fault()
