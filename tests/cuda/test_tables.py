"""The kernels that sort, sum and update a table's rows, at the sizes and addresses where their methods change."""

import functools

import numpy as np
import pytest

import symrt as mx
from symrt.ops.cuda import branch, grouping, launch, update
from tests.cuda import test_replay
from tests.cuda.test_kernels import W, X, close, equal, put, step, whole
from tests.cuda.test_replay import assert_alike, train, warmed, wide_and_deep


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(
    ("size", "count"),
    [(1, 70), (256, 2048), (257, 2049), (2**17, 4500), (2**31, 300), (2**31 + 1, 300), (2**63 - 1, 99)],
)
def test_the_sort_is_stable_in_every_bit(size, count, rng, ctx):
    keys, device = rng.choice(np.r_[rng.integers(0, size, count // 3), 0, size - 1], count), ctx._device
    with device.current():
        out = grouping.Groups.empty(device, count, device.empty((count,), np.dtype("int64")))
        launch.run(grouping.group(device, device.from_host(keys), size, out, count))
    rows, layout, order, owners, slots = map(device.to_host, out)
    distinct, starts = np.unique(np.sort(keys), return_index=True)
    np.testing.assert_array_equal([order, owners], [np.argsort(keys, kind="stable")] * 2)
    np.testing.assert_array_equal(rows, np.pad(distinct, (0, count - len(distinct)), "edge"))
    np.testing.assert_array_equal(layout[: len(distinct) + 2], [len(distinct), *starts, count])
    np.testing.assert_array_equal(distinct[slots], np.sort(keys))


@pytest.mark.parametrize(
    "runs",
    [
        [32],
        [33],
        [1, 31, 32, 1, 64],
        [31, 2, 991, 1, 1024],
        [1024, 1025],
        [5, 3000, 40, 1100],
        [7, 33_000, 3],
        [33_001],
    ],
    ids=str,
)
def test_runs_of_one_id_may_start_and_end_anywhere(runs, rng, ctx):
    """Sums are cut at multiples of 32, 1,024 and 32,768 entries."""
    ids = rng.permutation(np.arange(len(runs)).repeat(runs))
    w, head = whole(rng, (len(runs), 1)), whole(rng, (len(ids), 1)) + 4
    grad = put(w, ctx, "row_sparse")
    step(mx.sym.take(W, X, sparse_grad=True), ctx, head, grad, x=put(ids, ctx), w=put(w, ctx))
    equal(grad, np.bincount(ids, head[:, 0])[:, None])


@pytest.mark.parametrize("first", [0, 255, 600, 700])
def test_the_padding_row_is_stored_in_no_gradient(first, ctx):
    """The first real id stands in for the padding, wherever in the batch it is."""
    ids, w = np.where(np.arange(700) == first, 2, 1), np.ones((3, 1), "float32")
    symbol, grad = mx.sym.Embedding(X, W, 3, 1, sparse_grad=True, padding_idx=1), put(w, ctx, "row_sparse")
    equal(step(symbol, ctx, np.ones((700, 1), "float32"), grad, x=put(ids, ctx), w=put(w, ctx)), ids[:, None] == 2)
    equal(grad, [[0], [0], [first < 700]])
    equal(grad.indices, [2 if first < 700 else 1])


@pytest.mark.emulated
def test_means_of_csr_rows_are_replayed_for_any_number_of_entries(rng, ctx):
    from tests.cuda.mock import launched

    w, symbol = whole(rng, (50, 4)), mx.sym.EmbeddingBag(mx.sym.var("x", stype="csr"), W, 50, 4)
    executor = symbol.bind(ctx, {"x": mx.nd.zeros((6, 50), ctx, stype="csr"), "w": put(w, ctx)})
    for entries in (70, 80, 90, 100):
        x = rng.permutation(np.r_[rng.uniform(1, 2, entries), [0] * (300 - entries)]).reshape(6, 50).astype("float32")
        names = launched(functools.partial(executor.forward, x=put(x, ctx, "csr")))
        close(executor.outputs[0], x @ w / x.sum(1, keepdims=True))
    assert set(names) == {"copy_all"}


def misaligned(array, ctx):
    """A view that starts one element after a multiple of 16 bytes."""
    view = put(np.r_[array.dtype.type(0), array.ravel()], ctx)[1:].reshape(array.shape)
    assert view._buffer.flat.data.ptr % 16
    return view


@pytest.fixture(params=["aligned", "misaligned", "64-bit"])
def place(request, monkeypatch):
    if request.param == "64-bit":
        monkeypatch.setattr(launch, "NARROW_BELOW", 0)
    return misaligned if request.param == "misaligned" else put


@pytest.mark.parametrize(("dtype", "width"), [("float32", 132), ("float32", 7), ("float16", 8), ("float64", 6)])
def test_bags_lookups_and_their_gradients(dtype, width, place, rng, ctx):
    ids, w, start = rng.integers(0, 6, (5, 19)), whole(rng, (9, width), dtype), whole(rng, (9, width), dtype)
    rows = mx.sym.take(W, X)
    symbol = mx.sym.concat(mx.sym.sum(rows, axis=1), mx.sym.take(W, mx.sym.var("y")), mx.sym.var("z"))
    z, head, grad = whole(rng, (5, 8), dtype), whole(rng, (5, 2 * width + 8), dtype), place(start, ctx)
    arrays = {"x": ids, "y": ids[:, 0].copy(), "z": z, "w": w}
    executor = symbol.bind(ctx, {name: place(array, ctx) for name, array in arrays.items()}, {"w": grad}, {"w": "add"})
    want = start.astype(float)
    for _ in range(3):  # the later ones are replayed
        equal(executor.forward(is_train=True)[0], np.c_[w[ids].sum(1), w[ids[:, 0]], z])
        executor.backward(place(head, ctx))
        np.add.at(want, ids, head[:, None, :width])
        np.add.at(want, ids[:, 0], head[:, width : 2 * width])
        equal(grad, want)


@pytest.mark.parametrize(
    ("shape", "kept", "dtype"),
    [
        ((40, 32), (40, 32), "float32"),
        ((300, 8), (8,), "float32"),
        ((300, 8), (8,), "float16"),
        ((9, 128), (9, 1), "float32"),
        ((9, 129), (9, 1), "float32"),
        ((6, 20, 10), (6, 1, 10), "float64"),
    ],
)
def test_formulas_and_their_sums(shape, kept, dtype, place, rng, ctx):
    x, head, w, start = (whole(rng, size, dtype) for size in (shape, shape, kept, kept))
    axes = tuple(axis for axis, size in enumerate((1,) * (len(shape) - len(kept)) + kept) if size == 1)
    grad = place(start, ctx)
    equal(step(mx.sym.broadcast_mul(X, W), ctx, head, grad, "add", x=place(x, ctx), w=place(w, ctx)), x * w)
    equal(grad, (x * head).sum(axes, float).reshape(kept) + start)


@pytest.mark.parametrize("width", [8, 260])
@pytest.mark.parametrize("name", ["adagrad", "rowwiseadagrad"])
def test_updates_match_the_cpu(name, width, place, rng, ctx):
    w, grad = rng.normal(size=(2, 5, width)).astype("float32")
    grad[1] = 0
    optimizer, weight = mx.optimizer.create(name, learning_rate=0.5), place(w, ctx)
    state = optimizer.create_state(0, weight)
    optimizer.update(0, weight, put(grad, ctx, "row_sparse"), state)
    on_cpu = put(w, mx.cpu())
    optimizer.update(1, on_cpu, put(grad, mx.cpu(), "row_sparse"), optimizer.create_state(1, on_cpu))
    close(weight, on_cpu.asnumpy())


@pytest.mark.parametrize("name", ["adagrad", "rowwiseadagrad"])
@pytest.mark.parametrize(("ids", "width"), [(3, 128), (60, 128), (60, 260)])
def test_a_team_may_update_several_rows(ids, width, name, ctx, monkeypatch):
    monkeypatch.setattr(update, "FULL_DEVICE", 0)
    monkeypatch.setattr(test_replay, "IDS", ids)
    monkeypatch.setattr(test_replay, "WIDTH", width)
    got, want = (wide_and_deep(where, 1, lambda x: x / width, name) for where in (ctx, mx.cpu()))
    for module in (got, want):
        train(module, 0, rows=70, largest=0)
    assert_alike(got, want, 1e-3)


@pytest.mark.parametrize("width", [8, 136])
def test_wide_rows_catch_up_as_on_the_cpu(width, ctx):
    def trained(where):
        bags, rng = mx.sym.EmbeddingBag(X, mx.sym.var("t_weight"), 5000, width), np.random.default_rng(0)
        module = mx.mod.Module(mx.sym.LinearRegressionOutput(bags, mx.sym.var("y")), ["x"], ["y"], context=where)
        module.bind([("x", (4, 2))], [("y", (4, width))])
        module.init_params(mx.init.One())
        module.init_optimizer(None, "adam", {"learning_rate": 0.1})
        for _ in range(8):
            ids, targets = rng.integers(0, 20, (4, 2)), rng.normal(size=(4, width))
            module.forward_backward(mx.io.DataBatch([mx.nd.array(ids)], [mx.nd.array(targets)]))
            module.update()
        assert any(row.kernel.startswith("catch_up") for row in module.explain().rows)
        return module

    assert_alike(trained(ctx), trained(mx.cpu()))


def test_an_address_changes_no_bit(rng, ctx):
    x = rng.normal(size=(3, 4096)).astype("float32")
    equal(mx.nd.sum(misaligned(x, ctx), axis=1), mx.nd.sum(put(x, ctx), axis=1).asnumpy())


@pytest.fixture
def first_graph(monkeypatch):
    """The first capture's kernels up to its first join, each with whether it is on the branch."""
    from tests.cuda.mock import launched

    queue, found, joins = branch.Branch.queue, [], []

    def noting(self, queued):
        joins.extend([queued] if queued is branch.Turn.JOIN else [])
        names = launched(lambda: queue(self, queued))
        found.extend([] if joins else [(name, self._is_aside) for name in names])

    monkeypatch.setattr(branch.Branch, "queue", noting)
    return found


@pytest.mark.emulated
def test_the_sort_runs_beside_the_forward_pass(first_graph, ctx):
    """The branch is joined only when the graph ends, since the update that reads the groupings is in the next."""
    got = warmed(wide_and_deep(ctx, tables=1))
    assert {is_aside for name, is_aside in first_graph if name == "move_entries"} == {True}
    assert {is_aside for name, is_aside in first_graph if name == "pool_rows"} == {False}
    assert [is_aside for _, is_aside in first_graph[-4:]] == [False] * 4
    assert_alike(got, warmed(wide_and_deep(mx.cpu(), tables=1)))


def test_a_sum_in_the_same_graph_waits_for_the_sort(rng, ctx):
    w, head = whole(rng, (9, 8)), whole(rng, (4, 8))
    grad = put(w, ctx)
    executor = mx.sym.mean(mx.sym.take(W, X), axis=1).bind(
        ctx, {"x": mx.nd.zeros((4, 2), ctx), "w": put(w, ctx)}, {"w": grad}
    )
    for ids in rng.integers(0, 9, (4, 4, 2)):
        executor.forward(is_train=True, x=put(ids.astype("float32"), ctx))
        executor.backward(put(head, ctx))
        want = np.zeros_like(w)
        np.add.at(want, ids, head[:, None] / 2)
        equal(grad, want)
