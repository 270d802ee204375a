import io

import numpy as np
import pytest

import symrt as mx
from tests.training.models import rand

SHAPE = (5, 2)


def pulled(store, key):
    store.pull(key, out := mx.nd.ones(SHAPE, mx.cpu(3)))
    return out.asnumpy()


def terms(stype):
    parts = [rand(SHAPE, seed) * (np.arange(5) % 3 == seed)[:, None] for seed in range(2)]
    return [mx.nd.array(part, mx.cpu(i)).tostype(stype) for i, part in enumerate(parts)], sum(parts)


@pytest.mark.parametrize("stype", ["default", "row_sparse"])
def test_push_replaces_the_value_by_the_sum_over_contexts(stype):
    store, (arrays, total), first = mx.kv.create(), terms(stype), mx.nd.ones(SHAPE).tostype(stype)
    store.init(["a", "b"], [first, first])
    store.push(["a", "b"], [arrays, arrays[0]])
    np.testing.assert_array_equal(pulled(store, "a"), total)
    np.testing.assert_array_equal(pulled(store, "b"), arrays[0].asnumpy())
    assert (first.asnumpy() == 1).all()
    assert (store.type, store.rank, store.num_workers) == ("local", 0, 1)


def test_push_takes_a_lazy_step_and_states_are_saved(tmp_path):
    (arrays, total), weight = terms("row_sparse"), mx.nd.ones(SHAPE)
    for step in range(2):
        store = mx.kv.create("device")
        store.init(7, weight)
        store.set_optimizer(mx.optimizer.SGD(learning_rate=1, momentum=0.5))
        if step:
            store.load_optimizer_states(tmp_path / "states")
        store.push(7, arrays)
        store.pull(7, weight)
        store.save_optimizer_states(tmp_path / "states")
    np.testing.assert_allclose(weight.asnumpy(), 1 - 2.5 * total, atol=1e-6)


def test_rows_are_pulled_sorted_and_once():
    store, table = mx.kv.create(), rand(SHAPE)
    store.init(0, mx.nd.array(table).tostype("row_sparse"))
    outs = [mx.nd.zeros(SHAPE, mx.cpu(i), stype="row_sparse") for i in range(2)]
    store.pull(0, outs, ignore_sparse=True)
    assert not outs[0].indices.size
    store.row_sparse_pull(0, outs, row_ids=[mx.nd.array([[4, 1], [4, 0]]), np.array([2])])
    for out, rows in zip(outs, ([0, 1, 4], [2])):
        assert out.indices.asnumpy().tolist() == rows
        np.testing.assert_array_equal(out.data.asnumpy(), table[rows])


def test_row_ids_may_be_nested_as_the_outputs_are():
    store, table = mx.kv.create(), mx.nd.ones(SHAPE).tostype("row_sparse")
    store.init(["a", "b", "c"], [table] * 3)
    outs = [[table.copy(), table.copy()], [table.copy()], [table.copy(), table.copy()]]
    ids = [[mx.nd.array([0]), mx.nd.array([3, 1])], [mx.nd.array([2])], mx.nd.array([4])]
    store.row_sparse_pull(["a", "b", "c"], outs, row_ids=ids)
    assert [out.indices.asnumpy().tolist() for group in outs for out in group] == [[0], [1, 3], [2], [4], [4]]
    with pytest.raises(ValueError, match="2 outputs, but 1 arrays"):
        store.row_sparse_pull(["a", "b", "c"], outs, row_ids=[ids[1]] * 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda kv, a: kv.init([1, 0], [a, a]), "0 is initialized twice"),
        (lambda kv, a: kv.push([0, 1], [a, a]), "1 has not been initialized"),
        (lambda kv, a: kv.push(0, [a, a[1:]]), r"shape \(4, 2\)"),
        (lambda kv, a: kv.push([0], [a, a]), "as many values"),
        (lambda kv, a: kv.pull(0), "NDArray"),
        (lambda kv, a: kv.row_sparse_pull(0, a, row_ids=a), "row_sparse outputs"),
        (lambda kv, a: kv.row_sparse_pull(0, a.tostype("row_sparse"), row_ids=a + 5), "row 5 is outside"),
        (lambda kv, a: kv.row_sparse_pull(0, a.tostype("row_sparse")), "row_ids"),
        (lambda kv, a: kv.save_optimizer_states("unused"), "set_optimizer"),
    ],
)
def test_a_bad_call_is_named_and_changes_nothing(call, message):
    store = mx.kv.create()
    store.init(0, mx.nd.ones(SHAPE))
    with pytest.raises(mx.MXNetError, match=message):
        call(store, mx.nd.zeros(SHAPE))
    store.init(1, mx.nd.ones(SHAPE))
    assert (pulled(store, 0) == 1).all()


def test_nccl_is_not_claimed():
    with pytest.raises(mx.MXNetError, match=r"does not use NCCL.*'device'"):
        mx.kv.create("nccl")


@pytest.mark.parametrize("ids", [[1.5], np.float32([2**24 + 1]), [np.nan]])
def test_row_ids_are_not_rounded(ids):
    store, table = mx.kv.create(), mx.nd.sparse.zeros("row_sparse", (2**25, 1))
    store.init(0, table)
    with pytest.raises(mx.MXNetError, match=r"whole number|too large to be exact"):
        store.row_sparse_pull(0, table, row_ids=ids)


def test_pushpull_sums_sparse_arrays_too():
    store, (arrays, total) = mx.kv.create(), terms("row_sparse")
    store.init(0, mx.nd.sparse.zeros("row_sparse", SHAPE))
    store.pushpull(0, arrays)
    for array in arrays:
        np.testing.assert_array_equal(array.asnumpy(), total)


def test_states_pass_through_memory():
    stores = mx.kv.create(), mx.kv.create()
    for store in stores:
        store.init(0, mx.nd.zeros(SHAPE))
        store.set_optimizer(mx.optimizer.SGD(momentum=0.5, learning_rate=1))
    stores[0].push(0, mx.nd.ones(SHAPE))
    stores[0].save_optimizer_states(file := io.BytesIO())
    stores[1].load_optimizer_states(io.BytesIO(file.getvalue()))
    stores[1].push(0, mx.nd.zeros(SHAPE))
    assert (pulled(stores[1], 0) == -0.5).all()


def test_a_push_with_one_gradient_that_is_not_finite_changes_no_key():
    store, ones = mx.kv.create("local"), mx.nd.ones(SHAPE)
    store.init(["a", "b"], [ones, ones])
    store.set_optimizer(mx.optimizer.SGD())
    with pytest.raises(FloatingPointError, match="'b'"):
        store.push(["a", "b"], [ones, ones * np.nan])
    assert (pulled(store, "a") == 1).all()
