"""Each check that the mock makes of a kernel catches a planted bug, and passes the same code without it."""

import cupy
import numpy as np
import pytest

import symrt as mx
from symrt.ops.cuda import launch
from tests.cuda import nvrtc
from tests.cuda.mock import KernelFault, strictness

pytestmark = pytest.mark.emulated


@pytest.fixture(autouse=True)
def _planted_kernels_are_not_listed(monkeypatch):
    monkeypatch.setattr(strictness, "compiled", set())


# Each block of 64 threads reverses its stretch of `x` through shared memory, and writes its first warp's sum.
SOUND = """
template <class T>
__global__ void reverse(const T* x, T* out, T* sums, long long size) {
  __shared__ T tile[64];
  long long at = blockIdx.x * 64 + threadIdx.x;
  tile[threadIdx.x] = at < size ? x[at] : 0;
  __syncthreads();
  T value = tile[63 - threadIdx.x];
  if (at < size) out[at] = value;
  for (int flip = 16; flip; flip /= 2) value += __shfl_xor_sync(~0u, value, flip);
  if (threadIdx.x == 0) sums[blockIdx.x] = value;
}
"""

# name: (sound text, its replacement, the expected report)
PLANTED = {
    "missing barrier": ("__syncthreads();", "", "unset shared memory"),
    "missing barrier before reuse": (
        "if (at < size) out",
        "tile[threadIdx.x] = 0; if (at < size) out",
        "race on shared",
    ),
    "warp barrier for a block's": ("__syncthreads();", "tile[63 - threadIdx.x] = 0; __syncwarp();", "race on shared"),
    "divergent barrier": ("if (threadIdx.x == 0)", "if (at < 32) __syncthreads(); if (at == 0)", "not every thread"),
    "shuffle after an exit": ("if (at < size) out[at] = value;", "if (at >= size) return;", "not every lane"),
    "write past the end": ("if (at < size) out", "if (at <= size) out", "out-of-bounds write"),
    "write before the start": ("out[at]", "out[at - 1]", "out-of-bounds write"),
    "read past the end": ("at < size ? x[at] : 0", "x[at]", "out-of-bounds read"),
    "shared array overrun": ("63 - threadIdx.x", "64 - threadIdx.x", "out-of-bounds read"),
    "misaligned load": ("x[at] :", "*(const T*)((const char*)x + 2) :", "misaligned"),
    "two threads write one value": ("if (threadIdx.x == 0) sums", "sums", "race on global"),
    "two blocks add to one value": ("sums[blockIdx.x] =", "sums[0] +=", "race on global"),
}


def run(source=SOUND, grid=(2,), **replaced):
    kernel = cupy.RawModule(code=source, name_expressions=["reverse<float>"]).get_function("reverse<float>")
    arguments = {"x": cupy.arange(100, dtype="f4"), "out": cupy.empty(100, "f4"), "sums": cupy.empty(2, "f4")}
    arguments |= {"size": 100, **replaced}
    kernel(grid, (64,), tuple(arguments.values()))
    return arguments["out"].get(), arguments["sums"].get()


def test_sound_kernel_gives_the_right_values():
    out, sums = run()
    expected = np.pad(np.arange(100), (0, 28)).reshape(2, 64)[:, ::-1]
    np.testing.assert_array_equal(out, expected.ravel()[:100])
    np.testing.assert_array_equal(sums, expected[:, :32].sum(axis=1))


@pytest.mark.parametrize("bug", PLANTED)
def test_planted_kernel_bug_is_caught(bug):
    sound, broken, report = PLANTED[bug]
    assert SOUND.count(sound) == 1
    with pytest.raises(KernelFault, match=report):
        run(SOUND.replace(sound, broken))
    run()  # a failure leaves the device usable


def long_softmax(ctx):
    mx.nd.softmax(mx.nd.ones(3000, ctx))


def long_topk(ctx):
    mx.nd.topk(mx.nd.ones(3000, ctx), k=2)


def product(ctx):
    mx.nd.dot(mx.nd.ones((5, 3), ctx).tostype("csr"), mx.nd.ones((3, 2), ctx))


def scatter(ctx):
    mx.nd.dot(mx.nd.ones((300, 3), ctx).tostype("csr"), mx.nd.ones((300, 2), ctx), transpose_a=True)


@pytest.mark.parametrize(
    ("file", "sound", "broken", "use", "report"),
    [
        ("common.cuh", "__syncthreads();\n  value", "value", long_softmax, "shared memory"),
        ("common.cuh", "__syncthreads();  // the next", "//", long_topk, "race on shared"),
        ("grouping.cu", "__syncthreads();  // the counts are", "//", scatter, "shared memory"),
        ("grouping.cu", "__syncwarp();  // every lane", "//", scatter, "race on shared"),
        ("grouping.cu", "__syncthreads();  // every warp", "//", scatter, "race on"),
        ("grouping.cu", "__syncthreads();  // the counts have", "//", scatter, "race on shared"),
        ("grouping.cu", "__syncthreads();\n  while", "while", scatter, "shared memory"),
        ("grouping.cu", "if (at < entries) {", "{", scatter, "race on global|out-of-bounds"),
        ("row_sums.cu", "if (exists && band", "if (band", product, "out-of-bounds|race on global"),
        ("softmax.cu", "i64 is_log,", "int is_log,", long_softmax, "must be int32, but is int64"),
    ],
)
def test_a_bug_planted_in_a_real_kernel_is_caught(file, sound, broken, use, report, ctx, monkeypatch):
    use(ctx)
    read = launch.read_source
    assert sound in read(file)
    monkeypatch.setattr(
        launch, "read_source", lambda name: read(name).replace(sound, broken) if name == file else read(name)
    )
    launch.kernel.cache_clear()
    try:
        with pytest.raises(KernelFault, match=report):
            use(ctx)
            mx.nd.waitall()
    finally:
        launch.kernel.cache_clear()


@pytest.mark.parametrize(
    ("change", "report"),
    [
        (lambda: {"size": np.int32(100)}, "must be int64, but is int32"),
        (lambda: {"size": 100.0}, "must be int64, but is float64"),
        (lambda: {"size": True}, "must be int64, but is bool"),
        (lambda: {"size": cupy.ones(100, "i8").sum()}, "must be int64, but is a device array"),
        (lambda: {"x": np.zeros(1, "f4")}, "must be a device array of float32, but is float32"),
        (lambda: {"x": cupy.zeros(100, "f8")}, "but is a device array of float64"),
        (lambda: {"x": cupy.zeros(200, "f4")[::2]}, "but is a strided view"),
        (lambda: {"extra": 1}, "takes 4 arguments, but got 5"),
        (lambda: {"grid": (0,)}, "an empty launch"),
    ],
)
def test_wrong_launch_is_caught(change, report):
    with pytest.raises(KernelFault, match=report):
        run(**change())


def test_a_structure_of_the_wrong_size_is_caught():
    source = "struct Pair { int a, b; };  __global__ void add(Pair pair, int* out) { *out = pair.a + pair.b; }"
    kernel, out = cupy.RawModule(code=source, name_expressions=["add"]).get_function("add"), cupy.empty(1, "i4")
    kernel((1,), (1,), (launch.structure([3, 4], "i4"), out))
    assert out.get() == 7
    with pytest.raises(KernelFault, match="must be a structure of 8 bytes, but is a structure of 4"):
        kernel((1,), (1,), (launch.structure([3], "i4"), out))


def test_a_kernel_may_follow_addresses_but_only_into_device_memory():
    source = "__global__ void follow(float* const* table) { *table[0] = 5; }"
    kernel = cupy.RawModule(code=source, name_expressions=["follow"]).get_function("follow")
    on_device, on_host = cupy.zeros(1, "f4"), np.zeros(1, "f4")
    kernel((1,), (1,), (cupy.array([on_device.data.ptr], "u8"),))
    assert on_device.get() == 5
    kernel((1,), (1,), (cupy.array([on_host.ctypes.data], "u8"),))
    with pytest.raises(KernelFault, match="out-of-bounds write"):
        on_device.get()


def test_an_array_of_another_device_is_caught():
    with cupy.cuda.Device(1):
        elsewhere = cupy.zeros(100, "f4")
    with pytest.raises((KernelFault, ValueError), match="device"):
        run(x=elsewhere)


def test_new_memory_is_nan_even_if_the_pool_has_used_it():
    address = cupy.ones((2, 3), "f4").data.ptr
    again = cupy.empty((2, 3), "f4")
    assert again.data.ptr == address
    assert np.isnan(again.get()).all()


def test_machine_code_is_refused_for_what_ptx_allows():
    assert "reverse" in nvrtc.compile_kernels(SOUND, ["reverse<float>"], "sm_80")[0]
    with pytest.raises(nvrtc.Refused, match="too much shared"):
        nvrtc.compile_kernels(SOUND.replace("tile[64]", "tile[100000]"), ["reverse<float>"], "sm_80")
