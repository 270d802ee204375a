from collections import OrderedDict

import numpy as np
import pytest
import scipy.sparse

import symrt as mx
from symrt.data import array_iter

KINDS = {
    "numpy": lambda x: x,
    "scipy": scipy.sparse.coo_array,
    "default": mx.nd.array,
    "csr": lambda x: mx.nd.array(x).tostype("csr"),
    "row_sparse": lambda x: mx.nd.array(x).tostype("row_sparse"),
}


def epoch(iterator):
    """The labels of each batch, which number the rows."""
    count, batches = len(iterator), [batch.label[0].asnumpy().tolist() for batch in iterator]
    assert count == len(batches)
    iterator.reset()
    return batches


def numbered(count, batch_size, **options):
    return mx.io.NDArrayIter(np.zeros(count), np.arange(count), batch_size, **options)


@pytest.mark.parametrize("gathered", [1, 60, 1 << 16])
@pytest.mark.parametrize("handle", ["pad", "discard", "roll_over"])
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_rows_stay_with_their_labels(monkeypatch, kind, shuffle, handle, gathered):
    monkeypatch.setattr(array_iter, "_GATHERED_VALUES", gathered)
    rng = np.random.default_rng(0)
    table = (rng.normal(size=(23, 4)) * (rng.random((23, 4)) < 0.4)).astype(np.float32)
    for batch_size in (5, 23, 30):
        rows = mx.io.NDArrayIter(KINDS[kind](table), np.arange(23), batch_size, shuffle, handle)
        seen = []
        for _ in range(3):
            for batch in list(rows):
                numbers = batch.label[0].asnumpy().astype(int)
                assert batch.data[0].stype == ("csr" if kind in ("scipy", "csr") else "default")
                assert np.array_equal(batch.data[0].asnumpy(), table[numbers])
                assert len(numbers) == batch_size
                seen += numbers[: batch_size - batch.pad].tolist()
            rows.reset()
        whole = {"pad": 69, "discard": 23 // batch_size * batch_size * 3, "roll_over": 69 // batch_size * batch_size}
        assert len(seen) == whole[handle]
        if handle != "discard":
            assert sorted(seen[:23]) == sorted(seen[23:46]) == list(range(23))
            assert (seen[:23] != seen[23:46]) == shuffle


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(("stype", "axis"), [("default", 0), ("default", 1), ("csr", 0), ("row_sparse", 0)])
def test_batches_stay_on_their_device(ctx, stype, axis, shuffle):
    table = np.arange(49).reshape(7, 7) % 5
    rows = mx.io.NDArrayIter(mx.nd.array(table, ctx).tostype(stype), None, 3, shuffle, layout=["NC", "CN"][axis])
    batches = [batch.data[0] for batch in rows]
    assert [batch.context for batch in batches] == [ctx] * 3
    expected = table.take(rows.idx[np.arange(9) % 7], axis)
    assert np.array_equal(np.concatenate([batch.asnumpy() for batch in batches], axis), expected)


def test_a_devices_own_array_of_ids_stays_exact(ctx):
    batch = next(mx.io.NDArrayIter(ctx._device.from_host(np.array([2**24 + 1]))))
    assert batch.data[0].asnumpy().tolist() == [2**24 + 1]


def test_the_last_batch():
    assert epoch(numbered(5, 3)) == [[0, 1, 2], [3, 4, 0]]
    assert epoch(numbered(2, 5)) == [[0, 1, 0, 1, 0]]
    assert epoch(numbered(0, 5)) == []
    assert epoch(numbered(5, 3, last_batch_handle="discard")) == [[0, 1, 2]]
    rows = numbered(5, 3, last_batch_handle="roll_over")
    assert [epoch(rows), epoch(rows)] == [[[0, 1, 2]], [[3, 4, 0], [1, 2, 3]]]
    rows.hard_reset()
    assert epoch(rows) == [[0, 1, 2]]


def test_a_seed_gives_the_order_that_mxnet_gives():
    np.random.seed(0)
    rows = numbered(6, 6, shuffle=True)
    assert rows.idx.tolist() == [5, 2, 1, 3, 0, 4]
    assert [epoch(rows), epoch(rows)] == [[[5, 2, 1, 3, 0, 4]], [[1, 3, 5, 4, 2, 0]]]


def test_shuffling_never_makes_csr_data_dense():
    wide = scipy.sparse.csr_array((np.arange(1.0, 5), np.arange(4) * 2**38, np.arange(5)), shape=(4, 2**40))
    for batch in mx.io.NDArrayIter(wide, np.arange(4), 3, shuffle=True):
        assert np.array_equal(batch.data[0].indices.asnumpy(), batch.label[0].asnumpy().astype(int) * 2**38)


def test_names_and_dtypes():
    x, ids = np.zeros((4, 2)), mx.nd.array([2**24 + 1] * 4, dtype="int64")
    rows = mx.io.NDArrayIter({"x": x, "ids": ids}, [x, x], 2)
    assert rows.provide_data == [("ids", (2,)), ("x", (2, 2))]
    assert [desc.dtype for desc in rows.provide_data] == [np.int64, np.float32]
    assert [desc.name for desc in rows.provide_label] == ["_0_softmax_label", "_1_softmax_label"]
    assert next(rows).data[0].asnumpy().tolist() == [2**24 + 1] * 2
    rows = mx.io.NDArrayIter(OrderedDict(x=x, ids=ids))
    assert ([desc.name for desc in rows.provide_data], rows.provide_label, next(rows).label) == (["x", "ids"], [], [])
    assert mx.io.NDArrayIter(x, [0, 1, 0, 1], 2).provide_label == [("softmax_label", (2,))]


@pytest.mark.parametrize(
    ("given", "largest"), [(("uint8", "int32"), 9), (("float64", "float32"), 9), (("int64", "int32"), 2**24 + 1)]
)
def test_shuffling_keeps_the_dtypes(given, largest):
    batch = next(mx.io.NDArrayIter(*(mx.nd.array([largest], dtype=dtype) for dtype in given), shuffle=True))
    arrays = [array.asnumpy() for array in batch.data + batch.label]
    assert [(array.dtype.name, array.item()) for array in arrays] == [(dtype, largest) for dtype in given]


@pytest.mark.parametrize(
    "make",
    [
        lambda pd, ids: np.array(ids),
        lambda pd, ids: -np.array(ids),
        lambda pd, ids: np.array([*ids, np.nan]),
        lambda pd, ids: scipy.sparse.lil_array([ids]),
        lambda pd, ids: pd.DataFrame({"user": ids, "other": 1}, dtype="Int64"),
        lambda pd, ids: pd.DataFrame({"user": ids, "price": 0.5}),
    ],
)
@pytest.mark.parametrize("shuffle", [False, True])
def test_ids_that_float32_would_round_stay_exact(make, shuffle):
    batches = mx.io.NDArrayIter(make(pytest.importorskip("pandas"), [3, 2**24 + 1]), shuffle=shuffle)
    assert 2**24 + 1 in {abs(value) for batch in batches for value in batch.data[0].asnumpy().ravel().tolist()}


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_sparse_frame_stays_sparse_or_says_why_not():
    pd = pytest.importorskip("pandas")
    frame = pd.get_dummies(pd.Series([2, 0, 1]), sparse=True)
    batch = next(mx.io.NDArrayIter(frame, batch_size=3)).data[0]
    assert (batch.stype, batch.asnumpy().tolist()) == ("csr", np.eye(3)[[2, 0, 1]].tolist())
    with pytest.warns(UserWarning, match="'data' is made dense"):
        mx.io.NDArrayIter(frame.assign(price=1e9 + 0.5))


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_layout_moves_the_batch_axis(shuffle):
    x = np.arange(30).reshape(2, 5, 3)
    rows = mx.io.NDArrayIter(x, None, 2, shuffle, layout="TNC")
    assert rows.provide_data == [("data", (2, 2, 3))]
    assert np.array_equal(np.concatenate([b.data[0].asnumpy() for b in rows], 1), x[:, rows.idx[[0, 1, 2, 3, 4, 0]]])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"data": None}, "at least one"),
        ({"data": "file.csv"}, "array of numbers"),
        ({"data": {"x": [[1], [1, 2]]}}, "cannot read"),
        ({"label": np.zeros(3)}, "'softmax_label' has 3 rows, but 'data' has 4"),
        ({"batch_size": 0}, "batch_size"),
        ({"last_batch_handle": "keep"}, "last_batch_handle"),
        ({"layout": "TN"}, "no batch axis"),
    ],
)
def test_bad_arguments(arguments, cause):
    with pytest.raises(mx.MXNetError, match=cause):
        mx.io.NDArrayIter(**{"data": np.zeros(4)} | arguments)
