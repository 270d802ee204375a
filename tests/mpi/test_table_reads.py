"""The rows that a batch is found to read must be those whose values the outputs depend on."""

import numpy as np
import pytest
import scipy.sparse as sp

import symrt as mx
from symrt.distributed.row_finder import RowFinder

S, HEIGHT = mx.sym, 40
X, IDS, TABLE = S.Variable("x", stype="csr"), S.Variable("ids"), S.Variable("t", shape=(HEIGHT, 3), stype="row_sparse")
WILD = [[3.9, -2, 1e9], [np.nan, 41, 3]]
TAME = [[3.9, 0, 39], [7, 7, 12]]


def embed(ids, table=TABLE):
    return S.Embedding(ids, table, input_dim=HEIGHT, output_dim=3, sparse_grad=True)


def bound(symbol, ids):
    x = sp.csr_matrix(([1.0, 2.0, 3.0], ([0, 0, 1], [5, 20, 5])), (2, HEIGHT), np.float32)
    arrays = {"x": x, "ids": np.float32(ids), "t": np.random.default_rng(0).uniform(1, 2, (HEIGHT, 3))}
    return symbol.bind(mx.cpu(), {name: arrays[name] for name in symbol.list_arguments()}, grad_req="null")


@pytest.mark.parametrize(
    ("symbol", "ids"),
    [
        (S.dot(S.square(X), S.exp(TABLE) * 2), TAME),
        (S.Group([S.dot(X, TABLE), embed(IDS), embed(IDS / 2 + 1)]), TAME),
        (embed(S.slice_axis(IDS, axis=1, begin=1, end=2)), TAME),
        (S.take(TABLE, IDS, mode="clip"), WILD),
        (S.take(TABLE, IDS, mode="wrap"), WILD),
        (S.take(TABLE, IDS, mode="raise"), [[39, 0, 2]]),
        (S.sparse.retain(TABLE, IDS), [30, 2]),
    ],
)
def test_the_rows_found_are_those_that_matter(symbol, ids):
    executor = bound(symbol, ids)
    table, before = executor.arg_dict["t"].asnumpy(), [output.asnumpy() for output in executor.forward()]

    def matters(row):
        outputs = executor.forward(t=table + (np.arange(HEIGHT) == row)[:, None])
        return any((output.asnumpy() != old).any() for output, old in zip(outputs, before))

    assert RowFinder(executor._program, ["t"]).rows(False)["t"].tolist() == list(filter(matters, range(HEIGHT)))


@pytest.mark.parametrize(
    "symbol",
    [
        S.Group([embed(IDS), S.sum(S.square(TABLE))]),
        S.Group([embed(IDS), TABLE * 2]),
        embed(IDS, S.softmax(TABLE, axis=0)),
        embed(S.argmax(embed(IDS), axis=2)),
        embed(IDS + S.random.uniform(shape=(2, 3))),
        S.take(TABLE, IDS, axis=1),
    ],
)
def test_no_rows_are_guessed(symbol):
    finder = RowFinder(bound(symbol, TAME)._program, ["t"])
    assert finder.unknown == {"t"} and finder.rows(True) == {}
