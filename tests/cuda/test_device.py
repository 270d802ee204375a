"""Arrays on a GPU, their exchange with other libraries, and the errors when there is no GPU."""

import pickle
import re
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse

import symrt as mx
from symrt.storage import cuda

STYPES = ("default", "row_sparse", "csr")
ARRAY = np.array([[0, 1, 0], [0, 0, 0], [2, 0, 3], [0, 4, 0]], "float32")
every_stype = pytest.mark.parametrize("stype", STYPES)


def equal(got, want):
    np.testing.assert_array_equal(got.asnumpy(), want)


@every_stype
@pytest.mark.parametrize("target_stype", STYPES)
@pytest.mark.parametrize("array", [ARRAY, ARRAY + 1, ARRAY * 0], ids=["some", "full", "empty"])
def test_copies_between_any_devices_and_storage_types(array, stype, target_stype, ctx):
    for source, target in [(mx.cpu(), ctx), (ctx, mx.cpu()), (ctx, ctx), (mx.gpu(0), ctx), (ctx, mx.gpu(0))]:
        out = mx.nd.ones(array.shape, target, "float64").tostype(target_stype)
        mx.nd.array(array, source).tostype(stype).copyto(out)
        assert (out.context, out.stype) == (target, target_stype)
        equal(out, array)


@every_stype
def test_save_load_and_pickle(stype, ctx, tmp_path):
    array = mx.nd.array(ARRAY, ctx).tostype(stype)
    mx.nd.save(str(tmp_path / "a.params"), [array])
    for copy in (*mx.nd.load(str(tmp_path / "a.params")), pickle.loads(pickle.dumps(array))):
        assert copy.stype == stype
        equal(copy, ARRAY)


@every_stype
def test_everyday_use(stype, ctx):
    with ctx:
        x, zeros = mx.nd.array(ARRAY).tostype(stype), mx.nd.zeros(ARRAY.shape, stype=stype)
    assert x.context == zeros.context == ctx
    assert str(ctx) in repr(x)
    x += x * 2
    equal(x.astype("int32"), 3 * ARRAY)
    zeros[:] = x
    x[:] = 0
    equal(zeros, 3 * ARRAY)
    equal(x, 0 * ARRAY)
    x[:] = ARRAY
    equal(x, ARRAY)
    if stype != "default":
        x.check_format()
        equal(x.data, mx.nd.array(ARRAY).tostype(stype).data.asnumpy())


@pytest.mark.parametrize("key", [1, (2, 0), slice(1, 3), (..., 1), [3, 0], (slice(None, None, -1), None), ARRAY > 1])
def test_indexing(key, ctx):
    x, want = mx.nd.array(ARRAY, ctx), ARRAY.copy()
    equal(x[key], np.atleast_1d(want[key]))
    x[key] = want[key] = 7
    equal(x, want)


def test_overlapping_assignment_and_bad_indices(ctx):
    x = mx.nd.array(ARRAY, ctx)
    x[1:] = x[:-1]
    equal(x, ARRAY[[0, 0, 1, 2]])
    with pytest.raises(IndexError):
        x[[4]]


@pytest.mark.parametrize("key", [2, slice(1, 3), [3, 0]])
def test_csr_rows(key, ctx):
    equal(mx.nd.array(ARRAY, ctx).tostype("csr")[key], np.atleast_2d(ARRAY[key]))


def test_a_seed_repeats_the_numbers(ctx):
    def draw(seed):
        mx.random.seed(seed)
        return mx.nd.random.normal(shape=8, ctx=ctx).asnumpy().tolist()

    assert draw(1) == draw(1) != draw(2)


def test_a_custom_operator_gets_gpu_arrays(ctx):
    class Twice(mx.operator.CustomOp):
        def forward(self, is_train, req, in_data, out_data, aux):
            assert in_data[0].context == ctx
            self.assign(out_data[0], req[0], in_data[0].asnumpy() * 2)

    class Properties(mx.operator.CustomOpProp):
        def create_operator(self, ctx, shapes, dtypes):
            return Twice()

    mx.operator.register("twice_on_gpu")(Properties)
    equal(mx.nd.Custom(mx.nd.array(ARRAY, ctx), op_type="twice_on_gpu"), 2 * ARRAY)


# ---- Other libraries


def test_dlpack_shares_memory_both_ways(ctx):
    x = mx.nd.array(ARRAY, ctx)
    assert x.__dlpack_device__() == (2, ctx.device_id)
    theirs = cuda.import_cupy().from_dlpack(x)
    back = mx.nd.from_dlpack(theirs)
    assert back.context == ctx
    back += 1
    np.testing.assert_array_equal(theirs.get(), ARRAY + 1)
    equal(x, ARRAY + 1)
    equal(mx.nd.from_dlpack(theirs.T), ARRAY.T + 1)


def test_dlpack_on_the_cpu():
    array = ARRAY.copy()
    np.from_dlpack(mx.nd.from_dlpack(array))[0] = 9
    assert (array[0] == 9).all()


def test_the_cuda_array_interface_both_ways():
    x = mx.nd.array(ARRAY, mx.gpu(0))
    bare = SimpleNamespace(__cuda_array_interface__=x.__cuda_array_interface__)
    cuda.import_cupy().asarray(bare)[0] = 9
    assert (x.asnumpy()[0] == 9).all()
    equal(mx.nd.array(bare, mx.gpu(0)), x.asnumpy())
    assert not hasattr(mx.nd.array(ARRAY), "__cuda_array_interface__")


def test_cupy_arrays_are_copied_to_any_device(ctx):
    theirs = ctx._device.from_host(ARRAY)
    for where in (ctx, mx.gpu(0), mx.cpu()):
        equal(mx.nd.array(theirs.T, where), ARRAY.T)


@pytest.mark.parametrize(
    "make", [mx.nd.array, lambda host, ctx: mx.nd.sparse.row_sparse_array((host, range(4)), ctx=ctx)]
)
def test_pinned_memory_may_be_reused_at_once(make, ctx):
    pinned = cuda.import_cupy("cupyx").empty_pinned(ARRAY.shape, ARRAY.dtype)
    pinned[...] = ARRAY
    x = make(pinned, ctx)
    pinned[...] = -1
    equal(x, ARRAY)


class Tensor:
    """Like PyTorch's: its work is on a stream of its own, which DLPack tells of and the array interface does not."""

    def __init__(self, values):
        cupy = cuda.import_cupy()
        self._stream = cupy.cuda.Stream(non_blocking=True)
        with self._stream:
            self._array = cupy.asarray(values)
        self.dtype, self.shape = values.dtype, values.shape
        self.__cuda_array_interface__ = self._array.__cuda_array_interface__ | {"version": 2, "stream": None}
        self.__dlpack_device__ = self._array.__dlpack_device__

    def __dlpack__(self, **options):
        with self._stream:
            return self._array.__dlpack__(**options)


@pytest.mark.parametrize("where", [mx.gpu(0), mx.cpu()], ids=str)
def test_a_tensor_is_read_after_the_work_on_its_stream(where):
    equal(mx.nd.array(Tensor(ARRAY), where), ARRAY)


def test_a_cupyx_matrix_is_accepted(ctx):
    matrix = cuda.import_cupy("cupyx.scipy.sparse").csr_matrix(scipy.sparse.csr_matrix(ARRAY))
    x = mx.nd.sparse.csr_matrix(matrix, ctx=ctx)
    assert (x.stype, x.context) == ("csr", ctx)
    equal(x, ARRAY)


# ---- Errors


def test_mixed_devices_are_named(ctx):
    with pytest.raises(mx.MXNetError, match=rf"gpu\({ctx.device_id}\) and cpu\(0\)"):
        mx.nd.ones(2, ctx) + mx.nd.ones(2)
    with pytest.raises(mx.MXNetError, match=rf"cpu\(0\).*gpu\({ctx.device_id}\)"):
        mx.sym.exp(mx.sym.var("x")).bind(ctx, [mx.nd.ones(2)])


@pytest.mark.parametrize("version", ["13.6.0", "14.1.1"])
def test_an_old_cupy_is_refused(version, monkeypatch):
    monkeypatch.setattr(cuda.import_cupy(), "__version__", version)
    with pytest.raises(mx.MXNetError, match=f"needs CuPy 14.2 or later, but {version} is installed"):
        cuda.CudaDevice(0)


def test_the_extras_ask_for_a_cupy_that_is_accepted(pytestconfig):
    asked = re.findall(r"cupy-cuda\d+x>=(\S+)", (pytestconfig.rootpath / "setup.cfg").read_text())
    assert asked == [".".join(map(str, cuda.OLDEST_CUPY))] * 2


def test_no_such_gpu():
    count = mx.context.num_gpus()
    with pytest.raises(mx.MXNetError, match=rf"no gpu\({count}\): CUDA finds {count} GPU"):
        mx.nd.ones(1, mx.gpu(count))


@pytest.mark.parametrize("rows", [2**45, 2**62])
def test_too_large_an_array(rows, ctx):
    with pytest.raises(mx.MXNetError, match="cannot allocate"):
        mx.nd.zeros((rows, 4), ctx)


def run_python(code, pytestconfig):
    prelude = "import sys, symrt as mx\n"
    return subprocess.run(
        [sys.executable, "-c", prelude + code], cwd=pytestconfig.rootpath, capture_output=True, text=True
    )


def test_cupy_is_imported_only_for_a_gpu_and_its_absence_is_explained(pytestconfig):
    code = """
(mx.nd.ones(2) + 1).asnumpy(), mx.gpu(0)
assert "cupy" not in sys.modules
sys.modules["cupy"] = None
assert mx.context.num_gpus() == 0
mx.nd.ones(1, mx.gpu(0))
"""
    last_line = run_python(code, pytestconfig).stderr.splitlines()[-1]
    assert "MXNetError: a GPU needs CuPy" in last_line
    assert "symrt[cuda13]" in last_line


@pytest.mark.parametrize(("status", "message"), [(35, "needs an NVIDIA driver"), (100, "finds no GPU"), (999, "start")])
def test_what_cuda_reports_is_explained(status, message, monkeypatch):
    runtime = cuda.import_cupy().cuda.runtime

    def fail():
        raise runtime.CUDARuntimeError(status)

    monkeypatch.setattr(runtime, "getDeviceCount", fail)
    assert mx.context.num_gpus() == 0
    with pytest.raises(mx.MXNetError, match=message):
        cuda.CudaDevice(0)
