import copy
import pickle
import threading

import numpy as np
import pytest

import symrt as mx


def counting(count, batch_size=1, **names):
    return mx.io.NDArrayIter(np.arange(count), -np.arange(count), batch_size, **names)


def firsts(iterator):
    values = [batch.data[0].asnumpy()[0] for batch in iterator]
    iterator.reset()
    return values


@pytest.mark.parametrize(("reset_internal", "second"), [(True, [0, 1, 2, 0]), (False, [1, 2, 0, 1])])
def test_resize(reset_internal, second):
    rows = mx.io.ResizeIter(counting(3), 4, reset_internal)
    assert [firsts(rows), firsts(rows)] == [[0, 1, 2, 0], second]
    assert firsts(mx.io.ResizeIter(counting(0), 1)) == []


def test_prefetching_joins_and_renames():
    rows = mx.io.PrefetchingIter([counting(5, 2), counting(5, 2)], [{"data": "a"}, {"data": "b"}])
    assert rows.provide_data == [("a", (2,)), ("b", (2,))]
    batch = next(rows)
    assert [array.asnumpy().tolist() for array in batch.data + batch.label] == [[0, 1], [0, 1], [0, -1], [0, -1]]
    rows.reset()
    assert firsts(rows) == firsts(rows) == [0, 2, 4]
    assert [batch.pad for batch in rows] == [0, 0, 1]
    with pytest.raises(mx.MXNetError, match="different numbers of rows"):
        list(mx.io.PrefetchingIter([counting(2), counting(3)]))


def test_prefetching_reads_ahead_and_passes_errors_on():
    asked = threading.Event()

    class Failing(mx.io.DataIter):
        provide_data, provide_label = (("data", (1,)),), None

        def next(self):
            asked.set()
            raise OSError("disk")

    rows = mx.io.PrefetchingIter(Failing())
    assert asked.wait(30)
    with pytest.raises(OSError, match="disk"):
        next(rows)


def test_the_get_methods_answer_for_the_current_batch():
    rows = counting(3, 2)
    with pytest.raises(mx.MXNetError, match="not at a batch"):
        rows.getdata()
    assert rows.iter_next() and rows.iter_next()
    assert (rows.getdata()[0].asnumpy().tolist(), rows.getlabel()[0].asnumpy().tolist()) == ([2, 0], [-2, 0])
    assert rows.getpad() == 1
    assert not rows.iter_next()


def test_a_description_survives_copying():
    desc = mx.io.DataDesc("x", (2, 3), np.int32, "TN")
    for twin in (copy.deepcopy(desc), pickle.loads(pickle.dumps(desc))):
        assert (twin, twin.dtype, twin.layout) == (("x", (2, 3)), np.int32, "TN")


@pytest.mark.parametrize(
    "wrap",
    [
        lambda it: it,
        mx.io.PrefetchingIter,
        lambda it: mx.io.ResizeIter(it, 5),
        lambda it: mx.io.ResizeIter(it, 5, False),
    ],
)
@pytest.mark.parametrize("source", ["arrays", "file"])
def test_a_restored_order_continues_as_the_original_does(write, wrap, source):
    def build():
        if source == "file":
            return wrap(mx.io.CSVIter(write("1\n2\n3\n4\n5\n6\n7\n"), 1, batch_size=2))
        return wrap(counting(11, 3, shuffle=True, last_batch_handle="roll_over"))

    np.random.seed(0)
    original, restored = build(), build()
    firsts(original)
    order, state = original._get_order(), np.random.get_state()
    expected = [firsts(original) for _ in range(3)]
    np.random.set_state(state)
    restored._set_order(order)
    assert [firsts(restored) for _ in range(3)] == expected


def test_image_iterators_are_out_of_scope():
    assert not hasattr(mx.io, "MNISTIter")
    with pytest.raises(mx.MXNetError, match="out of scope"):
        mx.io.ImageRecordIter()
