"""A growing table's index on the GPU. tests/growing has what growing tables do on any device."""

import numpy as np
import pytest
import scipy.sparse

import symrt as mx
from symrt.ops.cuda import growing
from symrt.ops.growing.settings import Growth, Start
from symrt.storage.dtypes import FLOAT32
from tests.cuda.mock import counted

S, TALLEST = mx.sym, 2**62


def build(ctx, init=None, dtype="float32", is_csr=False, optimizer="adagrad", accumulate=1, **settings):
    mx.random.seed(0)
    table = S.var("t_weight", shape=(TALLEST, 3), dtype=dtype, grow=True, init=init or mx.init.Normal(0.5))
    if is_csr:
        rows, inputs = S.dot(S.var("a", stype="csr"), table), [("a", (8, TALLEST))]
    else:
        a, b = (S.Embedding(S.var(name, dtype="int64"), table, TALLEST, 3, dtype=dtype) for name in "ab")
        rows, inputs = a * b + a, [("a", (8,)), ("b", (8,))]
    module = mx.mod.Module(S.MakeLoss(S.square(rows - 1)), [name for name, _ in inputs], None, context=ctx)
    module.bind(inputs)
    module.init_params()
    module.init_optimizer(None, optimizer, {"learning_rate": 0.1, **settings}, accumulate=accumulate)
    return module


def batch(seed, kinds, is_csr=False):
    rng = np.random.default_rng(seed)
    ids = (1 + rng.integers(0, kinds, (2, 8))) * 0x1234567891
    if not is_csr:
        return mx.io.DataBatch([mx.nd.array(one, dtype="int64") for one in ids])
    count = rng.integers(3, 16)
    places = np.arange(count) % 8, ids.ravel()[:count]
    return mx.io.DataBatch([mx.nd.array(scipy.sparse.csr_array((np.ones(count, "f"), places), (8, TALLEST)))])


def train(module, *arguments):
    module.forward_backward(batch(*arguments))
    module.update()


def assert_alike(got, want, tolerance=1e-5):
    got, want = (module.get_table("t_weight") for module in (got, want))
    np.testing.assert_array_equal(got.ids(), want.ids())
    np.testing.assert_allclose(got.read(got.ids()), want.read(want.ids()), tolerance, tolerance)


@pytest.fixture
def little_room(monkeypatch):
    monkeypatch.setattr(growing, "_MOST_AHEAD", 4)


@pytest.mark.usefixtures("little_room")
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"accumulate": 2},
        {"optimizer": "sgd", "momentum": 0.9, "wd": 0.1, "lazy_update": False},
        {"is_csr": True, "init": mx.init.Uniform(0.5)},
        {"init": mx.init.Constant([1, 2, 3]), "dtype": "float16", "optimizer": "sgd", "multi_precision": True},
    ],
    ids=["ids", "accumulating", "catching up", "csr", "masters"],
)
def test_it_learns_what_the_cpu_does_while_it_grows_and_drops(settings, ctx):
    got, want = (build(where, **settings) for where in (ctx, mx.cpu()))
    for seed in range(16):
        for module in (got, want):
            train(module, seed, 300, "is_csr" in settings)
            if seed in (5, 11):
                table = module.get_table("t_weight")
                table.drop(table.ids()[::2])
    assert len(got.get_table("t_weight")) > 30
    assert_alike(got, want, 1e-2 if "dtype" in settings else 1e-5)


def test_no_bit_depends_on_which_id_got_which_slot(ctx):
    plain, shuffled = build(ctx), build(ctx)
    index = shuffled._exec_group.copies["t_weight"][0]._buffer.index
    with ctx._device.current():
        index._supply[...] = index._supply[::-1].copy()
    index._used_before = index.capacity
    for seed in range(4):
        train(plain, seed, 20), train(shuffled, seed, 20)
    assert (index.find(index.ids()) > 30).all()
    assert_alike(shuffled, plain, 0)


@pytest.mark.emulated
@pytest.mark.usefixtures("little_room")
@pytest.mark.parametrize(("is_csr", "batches"), [(False, 1), (True, 1), (True, 2)])
def test_a_step_never_waits_while_the_device_keeps_up_and_there_is_room(is_csr, batches, ctx):
    module = build(ctx, is_csr=is_csr, accumulate=batches)
    for step in range(16):  # which meet more ids than there is room for, but not more distinct ones
        calls = counted(lambda step=step: [train(module, 2 * step + i, 12, is_csr) for i in range(batches)])
        graphs = 2 * batches + (batches > 1)
        assert step < 5 or (calls["wait"], calls["download"], calls["graph_launch"]) == (0, 0, graphs), step
        mx.nd.waitall()


@pytest.mark.usefixtures("little_room")
def test_a_host_that_runs_far_ahead_still_makes_room_for_every_id(ctx):
    got, want = build(ctx), build(mx.cpu())
    for seed in range(24):
        train(got, seed, 10**6), train(want, seed, 10**6)
    assert_alike(got, want)


def test_a_refused_batch_adds_no_row(ctx):
    got, want = build(ctx), build(mx.cpu())
    for seed in range(3):
        train(got, seed, 20), train(want, seed, 20)
    bad = batch(0, 20)
    bad.data[0][3] = -5
    got.forward_backward(bad)
    got.update()
    with pytest.raises(IndexError, match="-5"):
        mx.nd.waitall()
    assert_alike(got, want)


def test_the_index_agrees_with_a_set_as_ids_come_and_go(ctx):
    rng, held = np.random.default_rng(0), set()
    index = growing.DeviceIndex("t", Growth(), Start("constant", 1), (1,), FLOAT32, ctx._device)
    for _ in range(25):  # far more ids pass through than the hash table has places
        ids = rng.integers(0, 2**63 - 1, 20, endpoint=True)
        slots = index.meet(np.r_[ids, ids, 0, 2**63 - 1])
        held |= {*ids.tolist(), 0, 2**63 - 1}
        assert len(set(slots)) == 22
        gone = rng.choice(sorted(held), len(held) - 5, replace=False)
        assert index.drop(np.r_[gone, gone[:2], -1]) == len(gone)
        held -= set(gone.tolist())
        assert index.ids().tolist() == sorted(held)
        assert index.find(index.ids()).all()
        assert not index.find(gone).any()
    assert index.capacity == 64
    assert ctx._device.to_host(index.weights.array).sum() == len(index) == 5


def test_timing_a_step_changes_nothing(ctx):
    got, want = build(ctx), build(mx.cpu())
    train(got, 0, 9), train(want, 0, 9)
    assert any(row.seconds for row in got.explain(timed=True).rows)
    train(got, 1, 30), train(want, 1, 30)
    assert_alike(got, want)
