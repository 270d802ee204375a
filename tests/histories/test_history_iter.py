"""HistoryIter keeps each history whole and in order, however it is given."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse

import symrt as mx

HISTORIES = [[7, 3, 7], [], [2**60 + 1], [4, 4, 1, 0], [9, 8]]
TOKENS, OFFSETS = np.concatenate([np.array(one, int) for one in HISTORIES]), [0, 3, 3, 4, 8]


def histories_in(batches, place=0):
    parts = (np.split(one.data[place].asnumpy(), one.data[-1].asnumpy()[1:]) for one in batches)
    return [history.tolist() for part in parts for history in part]


@pytest.mark.parametrize(
    "convert",
    [list, tuple, pd.Series, pl.Series, pa.array, lambda x: np.array(x, object), lambda x: list(map(np.array, x))],
)
def test_lists_of_lists_of_any_library(convert):
    batches = mx.io.HistoryIter(convert(HISTORIES), batch_size=2)
    assert len(batches) == 3 and histories_in(batches) == HISTORIES


def test_tokens_that_are_already_end_to_end_and_only_the_last_ones():
    batches = mx.io.HistoryIter(TOKENS, np.arange(5.0), batch_size=3, offsets=OFFSETS, max_length=2)
    assert [(one.name, one.shape, one.dtype) for one in batches.provide_data + batches.provide_label] == [
        ("data", (3,), np.int64),
        ("offsets", (3,), np.int64),
        ("softmax_label", (3,), np.float32),
    ]
    assert histories_in(batches) == [history[-2:] for history in HISTORIES]


def test_ids_that_come_as_floats_are_not_rounded():
    assert histories_in(mx.io.HistoryIter([[2.0**24 + 1], [3.0]], batch_size=2)) == [[2**24 + 1], [3]]


def test_several_contexts_are_refused():
    module = mx.mod.Module(
        mx.sym.history_last(*map(mx.sym.var, ["data", "offsets"])),
        ["data", "offsets"],
        None,
        context=[mx.cpu(0), mx.cpu(1)],
    )
    with pytest.raises(mx.MXNetError, match="cannot be split"):
        module.bind(mx.io.HistoryIter(HISTORIES, batch_size=4).provide_data, for_training=False)


def test_shuffling_keeps_a_historys_arrays_together_and_goes_on_after_pickling():
    mx.random.seed(0)
    data = {"items": HISTORIES, "vectors": [np.full((len(one), 2), 0.5 + at) for at, one in enumerate(HISTORIES)]}
    batches, orders = mx.io.HistoryIter(data, {"user": range(5)}, batch_size=2, shuffle=True), set()
    for _ in range(4):
        batches.reset()
        epoch = [next(batches), *pickle.loads(pickle.dumps(batches))]
        users = [user for batch in epoch for user in batch.label[0].asnumpy().tolist()]
        assert sorted(users) == [0, 1, 2, 3, 4] and histories_in(epoch) == [HISTORIES[user] for user in users]
        assert histories_in(epoch, 1) == [data["vectors"][user].tolist() for user in users]
        orders.add(tuple(users))
    assert len(orders) > 1


def test_a_module_learns_from_the_order_and_predicts_a_row_for_each_history():
    rng = np.random.default_rng(0)
    histories = [rng.integers(3, size=length) for length in rng.integers(1, 6, 50)]
    labels = [history[-1] for history in histories]
    rows = mx.sym.Embedding(mx.sym.var("data"), input_dim=3, output_dim=3)
    net = mx.sym.SoftmaxOutput(mx.sym.history_last(rows, mx.sym.var("offsets")), name="softmax")
    module = mx.mod.Module(net, ["data", "offsets"])
    module.fit(
        mx.io.HistoryIter(histories, labels, 16, shuffle=True), num_epoch=3, optimizer_params={"learning_rate": 1}
    )
    assert module.predict(mx.io.HistoryIter(histories, batch_size=7)).asnumpy().argmax(axis=1).tolist() == labels
    # The second batch comes after one that does not show whether the labels go with the tokens or the histories.
    batches = mx.io.HistoryIter([[0], [1], [1, 2], [2, 1, 0]], batch_size=2)
    assert module.predict(batches).asnumpy().argmax(axis=1).tolist() == [0, 1, 2, 0]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"data": TOKENS}, "give a list of lists"),
        ({"data": [{1, 2}]}, "a list of numbers for each history"),
        ({"data": [[[1, 2], [3]]]}, "differ in shape"),
        ({"data": [[2**63]]}, "which int64 cannot"),
        ({"data": [[2**60 + 1], [2**63 + 1]]}, "would be rounded"),
        ({"data": [np.array([2**60 + 1], "uint64"), [3]]}, "would be rounded"),
        ({"data": [[2**60 + 1, 0.5]]}, "would be rounded"),
        ({"data": []}, "no histories"),
        ({"data": [[1], 2]}, "a list of numbers for each history"),
        ({"data": [["tea"], ["milk"]]}, "must hold numbers"),
        ({"data": scipy.sparse.eye(3).tocsr()}, "lost the order"),
        ({"data": HISTORIES, "label": [1, 2]}, "has 2 rows, but 'data' has 5 histories"),
        ({"data": [[1, 2], [3]], "label": [[1], [2, 3]]}, "history 0 has 1 of 'softmax_label', but 2 of 'data'"),
        ({"data": {"offsets": HISTORIES}}, "a name of its own"),
        ({"data": TOKENS, "offsets": [3, 0, 1, 4, 2]}, "begin with 0"),
        ({"data": TOKENS, "offsets": [*OFFSETS, 10], "label": np.arange(5)}, "or for all 6 histories"),
        ({"data": [1, 2], "offsets": [0, 0], "label": [1, 2]}, "may be of either"),
    ],
)
def test_mistakes_are_named(arguments, cause):
    with pytest.raises(mx.MXNetError, match=cause):
        mx.io.HistoryIter(**arguments)
