"""The mock driver follows CUDA's rules for streams, pinned memory and graphs, and counts what is asked of it."""

import subprocess
import sys

import cupy
import cupyx
import numpy as np
import pytest
from cupy.cuda import Stream, runtime

from tests.cuda.mock import KernelFault, counted, launched

pytestmark = pytest.mark.emulated


def equal(array, want):
    np.testing.assert_array_equal(array.get(), want)


def ready(*values):
    array = cupy.array(values, "f4")
    runtime.deviceSynchronize()
    return array


def pinned(*values):
    array = cupyx.empty_pinned(len(values), "f4")
    array[:] = values
    return array


def upload(target, source):
    """CuPy's own copies refuse every capture, even from pinned memory."""
    stream = cupy.cuda.get_current_stream().ptr
    runtime.memcpyAsync(target.data.ptr, source.ctypes.data, source.nbytes, runtime.memcpyHostToDevice, stream)


def capture(action, mode=None):
    with Stream(non_blocking=True) as stream:
        stream.begin_capture(mode)
        try:
            action()
        finally:
            graph = stream.end_capture()
    return graph


# ---- Counts


@pytest.mark.parametrize(
    ("action", "want"),
    [
        (lambda x: cupy.add(x, x, out=x), {"launch": 1}),
        (lambda x: x.fill(0), {"fill": 1}),
        (lambda x: x.data.copy_from_device_async(x.data + 4, 4), {"copy": 1}),
        (lambda x: upload(x, np.ones(2, "f4")), {"upload": 1}),
        (lambda x: x.sort(), {"library": 1}),
        (lambda x: Stream.null.record(), {"event": 1}),
        (lambda x: Stream.null.synchronize(), {"wait": 1}),
        (lambda x: cupy.empty(2**25, "u1"), {"allocate": 1}),
    ],
)
def test_calls_are_counted(action, want):
    x = ready(2, 1)
    cupy.get_default_memory_pool().free_all_blocks()
    cupy.empty(1)  # the pool keeps it, for a sort's scratch
    assert counted(lambda: action(x)) == want


@pytest.mark.parametrize("read", [lambda x: x.get(), lambda x: bool(x[0]), lambda x: x[x > 1], cupy.unique])
def test_waits_inside_cupy_are_counted(read):
    x = ready(2, 1)
    assert counted(lambda: read(x))["wait"]


def test_launches_are_named():
    x = ready(2, 1)
    assert launched(lambda: (x + x, x + x)) == {"cupy_add__float32_float32_float32": 2}


# ---- Streams


@pytest.mark.parametrize(("make", "want"), [(pinned, 2), (lambda value: np.full(1, value, "f4"), 1)])
def test_only_pinned_memory_is_read_when_the_copy_runs(make, want):
    x, host = ready(0), make(1)
    upload(x, host)
    host[0] = 2
    equal(x, want)


def test_a_copy_to_pinned_memory_arrives_with_the_wait():
    x, host = ready(5), pinned(0)
    x.get(out=host, blocking=False)
    event = Stream.null.record()
    assert (host[0], event.done) == (0, False)
    event.synchronize()
    assert (host[0], event.done) == (5, True)


def test_polling_ends():
    with Stream() as stream:
        ready(1).fill(0)
    assert any(stream.done for _ in range(1000))


@pytest.mark.parametrize(("non_blocking", "by_event", "want"), [(True, False, 1), (True, True, 2), (False, False, 2)])
def test_the_default_stream_follows_only_blocking_streams_and_events(non_blocking, by_event, want):
    x = ready(1)
    with Stream(non_blocking=non_blocking) as stream:
        x += x
    if by_event:
        Stream.null.wait_event(stream.record())
    equal(x, want)
    stream.synchronize()
    equal(x, 2)


# ---- Graphs


def test_a_graph_keeps_addresses_and_values_and_reads_pinned_memory_each_time():
    x, total, host, factor = ready(0), ready(0), pinned(1), np.array(10, "f4")

    def step():
        upload(x, host)
        cupy.add(total, cupy.multiply(x, factor[()], out=x), out=total)

    graph = capture(step)
    equal(total, 0)
    factor[...] = 1000
    for value, want in [(2, 20), (3, 50)]:
        host[0] = value
        assert counted(graph.launch) == {"graph_launch": 1}
        equal(total, want)


def test_a_graph_does_not_keep_its_arrays():
    with cupy.cuda.using_allocator((pool := cupy.cuda.MemoryPool()).malloc):
        arrays = [ready(1)]
        graph = capture(lambda: arrays[0].fill(7))
        arrays.clear()
        arrays.append(ready(2))
    graph.launch()
    equal(arrays.pop(), 7)
    pool.free_all_blocks()
    graph.launch()
    with pytest.raises(KernelFault, match="out-of-bounds"):
        runtime.deviceSynchronize()


ILLEGAL = {
    "waiting for the stream": lambda x: cupy.cuda.get_current_stream().synchronize(),
    "waiting for the device": lambda x: runtime.deviceSynchronize(),
    "asking about the stream": lambda x: cupy.cuda.get_current_stream().done,
    "waiting for a captured event": lambda x: cupy.cuda.get_current_stream().record().synchronize(),
    "depending on work outside": lambda x: cupy.cuda.get_current_stream().wait_event(Stream.null.record()),
    "a copy from pageable memory": lambda x: upload(x, np.ones(1, "f4")),
}


@pytest.mark.parametrize("misuse", ILLEGAL)
def test_what_is_illegal_spoils_the_capture_even_if_its_error_is_caught(misuse):
    x = ready(1)

    def action():
        x.fill(0)
        with pytest.raises(runtime.CUDARuntimeError, match=r"Capture"):
            ILLEGAL[misuse](x)

    with pytest.raises(runtime.CUDARuntimeError, match="CaptureInvalidated"):
        capture(action)
    equal(x, 1)


@pytest.mark.parametrize("use", [lambda x: x.get(), lambda x: x.set(pinned(1)), lambda x: cupy.asarray(pinned(1))])
def test_cupy_refuses_to_capture_its_copies_to_and_from_the_host(use):
    x = ready(1)
    with pytest.raises(RuntimeError, match="capturing"):
        capture(lambda: use(x))


@pytest.mark.parametrize("use", [lambda x: x @ x, lambda x: cupy.random.default_rng(0).random(2)])
def test_cublas_and_curand_cannot_be_captured(use):
    x = ready(1, 2, 3, 4).reshape(2, 2)
    with pytest.raises(NotImplementedError, match="during stream capture"):
        capture(lambda: use(x))


def test_only_a_relaxed_capture_may_allocate():
    pool = cupy.cuda.MemoryPool()
    with pytest.raises(runtime.CUDARuntimeError, match="CaptureInvalidated"):
        capture(lambda: pool.malloc(8), runtime.streamCaptureModeGlobal)
    assert counted(lambda: capture(lambda: pool.malloc(8))) == {"allocate": 1}


def test_the_default_stream_cannot_be_used_while_a_blocking_stream_captures():
    x, stream = ready(1), Stream()
    stream.begin_capture()
    with pytest.raises(runtime.CUDARuntimeError, match="CaptureImplicit"):
        x.fill(0)
    with pytest.raises(runtime.CUDARuntimeError, match="CaptureInvalidated"):
        stream.end_capture()


def test_a_second_stream_must_join_the_capture_again():
    x, side = ready(1), Stream(non_blocking=True)

    def fork(joins):
        side.wait_event(cupy.cuda.get_current_stream().record())
        with side:
            cupy.add(x, x, out=x)
        if joins:
            cupy.cuda.get_current_stream().wait_event(side.record())

    with pytest.raises(runtime.CUDARuntimeError, match="CaptureUnjoined"):
        capture(lambda: fork(False))
    capture(lambda: fork(True)).launch()
    equal(x, 2)


# ---- The interpreter, where it must differ from x86, and the end of the process


def test_casts_clamp_and_denormals_are_zero():
    equal(ready(-1, 3e9, np.nan).astype("i4"), [-1, 2**31 - 1, 0])
    equal(ready(-1).astype("u1"), 0)
    equal(ready(1e-30) * ready(1e-10), 0)


def test_a_process_ends_quietly_with_work_queued_and_objects_alive(pytestconfig):
    code = """
from tests.cuda import mock
mock.install()
import cupy
with cupy.cuda.Stream() as stream:
    x = cupy.asarray([1.0])
    stream.begin_capture()
    x.fill(0)
    graph, event = stream.end_capture(), stream.record()
    graph.launch()
"""
    ended = subprocess.run([sys.executable, "-c", code], cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (0, "")
