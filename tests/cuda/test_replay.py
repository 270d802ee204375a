"""A steady step is replayed as CUDA graphs. It must learn what the CPU does, whatever changes between steps."""

import numpy as np
import pytest
import scipy.sparse

import symrt as mx
from symrt.ops.cuda import copies, uploads
from symrt.ops.cuda.recording import SWITCH
from symrt.storage.cuda import CudaDevice
from tests.cuda.mock import counted, launched

COLUMNS, IDS, WIDTH = 60, 20, 4


def wide_and_deep(ctx, tables=2, between=mx.sym.tanh, optimizer="adagrad", **settings):
    names = [f"ids{i}" for i in range(tables)]
    found = [mx.sym.Embedding(mx.sym.var(n), None, IDS, WIDTH, sparse_grad=True, name=f"{n}_table") for n in names]
    deep = mx.sym.FullyConnected(between(mx.sym.concat(*found)), num_hidden=1, name="fc")
    wide = mx.sym.dot(mx.sym.square(mx.sym.var("x", stype="csr")), mx.sym.var("w_weight", shape=(COLUMNS, 1)))
    module = mx.mod.Module(
        mx.sym.LinearRegressionOutput(wide + deep, name="y"), ["x", *names], ["y_label"], context=ctx
    )
    module.bind([("x", (8, COLUMNS)), *((name, (8,)) for name in names)], [("y_label", (8,))])
    module.init_params(mx.init.Zero())
    rng = np.random.default_rng(0)
    module.set_params({name: mx.nd.array(rng.normal(size=a.shape)) for name, a in module.get_params()[0].items()}, {})
    module.init_optimizer(None, optimizer, {"learning_rate": 0.1, **settings})
    return module


def train(module, seed, entries=40, rows=8, largest=IDS - 1):
    rng = np.random.default_rng(seed)
    x = np.zeros((rows, COLUMNS), "float32")
    x.flat[rng.choice(x.size, entries, replace=False)] = rng.uniform(0.5, 1, entries)
    ids = rng.integers(0, IDS, (len(module.data_names) - 1, rows))
    ids[-1, -1] = largest
    data = [mx.nd.sparse.csr_matrix(scipy.sparse.csr_matrix(x)), *map(mx.nd.array, ids)]
    module.forward_backward(mx.io.DataBatch(data, [mx.nd.array(rng.normal(size=rows))]))
    module.update()


def warmed(module):
    for seed in range(3):
        train(module, seed)
    return module


def assert_alike(got, want, tolerance=1e-4):
    for name, array in want.get_params()[0].items():
        np.testing.assert_allclose(got.get_params()[0][name].asnumpy(), array.asnumpy(), tolerance, tolerance / 10)


def test_sizes_may_grow_shrink_and_come_back(ctx):
    got, want = wide_and_deep(ctx), wide_and_deep(mx.cpu())
    sizes = [(40, 8), (64, 8), (1, 8), (0, 8), (0, 8), (33, 8), (70, 8), (99, 8), (9, 3), (9, 3), (50, 8), (90, 8)]
    for seed, (entries, rows) in enumerate([*sizes, (300, 30), (40, 8), (40, 8), (9, 3)]):
        train(got, seed, entries, rows), train(want, seed, entries, rows)
        np.testing.assert_allclose(got.get_outputs()[0].asnumpy(), want.get_outputs()[0].asnumpy(), 1e-4, 1e-5)
    assert_alike(got, want)


@pytest.mark.emulated
def test_another_number_of_entries_or_another_rate_needs_no_new_capture(ctx):
    got, want = (warmed(wide_and_deep(where)) for where in (ctx, mx.cpu()))
    for seed, entries in enumerate([33, 64, 5, 51]):
        for module in (got, want):
            module._optimizer.set_learning_rate(0.1 / (seed + 2))
        train(want, seed, entries)
        assert launched(lambda: train(got, seed, entries)) == {"copy_all": 2, "receive": 1}  # noqa: B023
    assert launched(lambda: train(got, 9)) == {"copy_all": 2}
    train(want, 9)
    assert_alike(got, want)


def test_the_switch_changes_no_bit(ctx, monkeypatch):
    got = warmed(wide_and_deep(ctx))
    monkeypatch.setenv(SWITCH, "0")
    monkeypatch.delattr(CudaDevice, "capture")
    assert_alike(got, warmed(wide_and_deep(ctx)), tolerance=0)


@pytest.mark.emulated
def test_all_tables_share_each_launch_and_all_inputs_one_copy(ctx, monkeypatch):
    monkeypatch.setenv(SWITCH, "0")
    few, many = (warmed(wide_and_deep(ctx, tables)) for tables in (2, 9))
    calls = [counted(lambda module=module: train(module, 3)) for module in (few, many)]
    assert calls[0]["launch"] == calls[1]["launch"] > 12
    assert (calls[1]["upload"], calls[1]["copy"], calls[1]["graph_launch"]) == (1, 0, 0)
    kernels = [row.kernel for row in many.explain().rows]
    assert kernels.count("sum_and_update (sums_never_stored)") == 10
    assert not any("segment_sum" in kernel for kernel in kernels)


@pytest.mark.emulated
@pytest.mark.parametrize("call", ["streamBeginCapture", "graphInstantiate"])
def test_a_failed_capture_falls_back(call, ctx, monkeypatch):
    from tests.cuda.mock import driver, machine, streams

    def refuse(*_):
        raise machine.Status.CAPTURE_UNSUPPORTED.error()

    if call == "streamBeginCapture":
        monkeypatch.setattr(streams.Stream, "begin_capture", refuse)
    else:
        new_handle = driver._new_handle
        monkeypatch.setattr(driver, "_new_handle", lambda thing: (refuse if type(thing) is list else new_handle)(thing))
    with pytest.warns(UserWarning, match="launched one by one"):
        got = warmed(wide_and_deep(ctx))
    assert_alike(got, warmed(wide_and_deep(mx.cpu())))


def test_a_graph_keeps_the_temporary_arrays_of_a_reference(ctx):
    got, want = (warmed(wide_and_deep(where, between=lambda x: mx.sym.sort(x) * x)) for where in (ctx, mx.cpu()))
    bystanders = [mx.nd.ones(8 * 2 * WIDTH, ctx) for _ in range(50)]
    train(got, 3), train(want, 3)
    assert_alike(got, want)
    assert all((one.asnumpy() == 1).all() for one in bystanders)


def test_a_replayed_step_draws_new_random_numbers(ctx):
    executor = (mx.sym.Dropout(mx.sym.var("x") * 2, p=0.5) + 1).bind(ctx, [mx.nd.ones(64, ctx)])
    assert len({executor.forward(is_train=True)[0].asnumpy().tobytes() for _ in range(4)}) == 4
    np.testing.assert_array_equal(executor.forward(is_train=False)[0].asnumpy(), 3)


def test_training_and_inference_are_recorded_apart(ctx):
    aux = [mx.nd.zeros(1, ctx), mx.nd.ones(1, ctx)]
    args = [mx.nd.array([[1], [5]], ctx), mx.nd.ones(1, ctx), mx.nd.zeros(1, ctx)]
    executor = mx.sym.BatchNorm(mx.sym.var("x"), eps=1e-9).bind(ctx, args, aux_states=aux)
    for is_train in (True, True, False, False, True):
        want = [[-1], [1]] if is_train else [[1], [5]]
        np.testing.assert_allclose(executor.forward(is_train)[0].asnumpy(), want, 1e-5)


def test_a_replayed_step_reports_a_bad_id(ctx):
    got, want = warmed(wide_and_deep(ctx)), warmed(wide_and_deep(mx.cpu()))
    mx.nd.waitall()
    train(got, 3, largest=IDS)
    with pytest.raises(IndexError, match=f"index {IDS} is out of range"):
        mx.nd.waitall()
    assert_alike(got, want)


def test_an_operator_that_waits_still_checks_on_every_step(ctx):
    symbol = mx.sym.gather_nd(mx.sym.var("x") * 2, mx.sym.var("at") + 1) + 1
    executor = symbol.bind(ctx, {"x": mx.nd.arange(5, ctx=ctx), "at": mx.nd.zeros((1, 1), ctx)})
    assert [executor.forward(at=mx.nd.array([[at]]))[0].asscalar() for at in range(4)] == [3, 5, 7, 9]
    with pytest.raises(mx.MXNetError, match="5"):
        executor.forward(at=mx.nd.array([[4]]))


@pytest.mark.parametrize("is_output", [False, True])
def test_a_matrix_may_stay_or_change(is_output, ctx):
    """One that is also an output is not padded, so the program reads it where it lies."""
    rng, x = np.random.default_rng(0), mx.sym.square(mx.sym.var("x", stype="csr"))
    symbol = mx.sym.Group([mx.sym.dot(x, mx.sym.var("w"), transpose_a=True), *[x] * is_output])
    args = {"x": mx.nd.zeros((4, 6), ctx, stype="csr"), "w": mx.nd.zeros((4, 2), ctx)}
    executor = symbol.bind(ctx, args)
    a, b = (rng.permutation(np.r_[1:9, [0] * 16]).reshape(4, 6).astype("float32") for _ in range(2))
    matrices = {id(one): mx.nd.array(one, ctx).tostype("csr") for one in (a, b)}
    for dense in (a, a, a, b, b, a, b, a, a):
        w = rng.integers(0, 4, (4, 2)).astype("float32")
        outputs = executor.forward(x=matrices[id(dense)], w=mx.nd.array(w))
        np.testing.assert_array_equal(outputs[0].asnumpy(), (dense**2).T @ w)
        assert not is_output or outputs[1].data.shape == (8,)


@pytest.mark.parametrize("most", [4000, 2**28])
def test_arrays_of_any_size_and_alignment_arrive_whole(most, ctx, monkeypatch):
    monkeypatch.setattr(uploads, "MOST_IN_FLIGHT", most)
    rng, device = np.random.default_rng(0), ctx._device
    arrays = [rng.integers(1, 99, n).astype(dtype) for n in (*range(20), 600, 2100) for dtype in ("u1", "f2", "i8")]
    with device.current():
        targets = [device.xp.full(len(one) + 4, 7, one.dtype) for one in arrays]
        with uploads.uploader_of(device).uploaded(arrays) as arrived:
            copies.copy_all(device, [(target[1:-1], one) for target, one in zip(targets, arrived)])
    for target, one in zip(targets, arrays):
        np.testing.assert_array_equal(device.to_host(target), np.r_[7, one, 0, 0, 7])
