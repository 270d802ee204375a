"""An exported file reads ids as symrt does, and refuses what symrt refuses."""

import io

import numpy as np
import pytest
import scipy.sparse as sp

import symrt as mx
from tests.onnx.running import run, session_of

S = mx.sym
TABLE = np.arange(10, dtype="float32").reshape(5, 2)
SPARSE_TABLE = mx.nd.sparse.row_sparse_array((TABLE[[1]], [1]), shape=(5, 2))
IDS, W = S.var("ids"), S.var("w")
LOOKUPS = {
    "take": lambda mode: S.take(W, IDS, mode=mode),
    "Embedding": lambda mode: S.Embedding(IDS, W, 5, 2, mode=mode),
    "padded": lambda mode: S.Embedding(IDS, W, 5, 2, mode=mode, padding_idx=4),
    "EmbeddingBag": lambda mode: S.EmbeddingBag(IDS, W, 5, 2, id_mode=mode),
    "one_hot": lambda mode: S.one_hot(IDS, 5, mode=mode),
    "pick": lambda mode: S.pick(S.reshape(S.slice_axis(W, 1, 0, 1), (1, 5)), S.reshape(IDS, -1), mode=mode),
}
ODD_IDS = {"float32": [3, -1, 5, 2.5, -0.5, 1e9, 1e30, np.nan, -np.inf], "int64": [3, -1, 5, -6, 2**32 + 1, 2**62 + 1]}


def exported(net, params, shapes, dtypes="float32"):
    return session_of(mx.onnx.export_model(net, params, shapes, dtypes, io.BytesIO()))


@pytest.mark.parametrize("mode", ["raise", "clip", "wrap", "truncate"])
@pytest.mark.parametrize("name", [*LOOKUPS, "row_sparse"])
def test_an_odd_id_means_what_it_does_in_symrt(name, mode):
    net = LOOKUPS.get(name, LOOKUPS["take"])(mode)
    params = {} if name == "one_hot" else {"w": SPARSE_TABLE if name == "row_sparse" else mx.nd.array(TABLE)}
    refusals = 0
    for dtype, values in ODD_IDS.items():
        session = exported(net, params, [(1, 1)], dtype)
        for ids in (np.full((1, 1), value, dtype) for value in values):
            try:
                wanted = net.eval(ids=mx.nd.array(ids, dtype=dtype), **params)[0].asnumpy()
            except mx.MXNetError:
                refusals += 1
                with pytest.raises(Exception, match="an id is"):
                    run(session, {"ids": ids})
            else:
                np.testing.assert_array_equal(run(session, {"ids": ids})[0], wanted, str(ids))
    assert refusals == {"raise": 13, "truncate": 11}.get(mode, 0)


def test_float_ids_for_a_tall_table_are_refused():
    table = mx.nd.sparse.row_sparse_array((TABLE[:2], [2**24, 2**24 + 1]), shape=(2**25, 2))
    with pytest.raises(mx.MXNetError, match="give the ids the dtype int64"):
        exported(S.take(W, IDS), {"w": table}, [(2,)])
    (got,) = run(exported(S.take(W, IDS), {"w": table}, [(2,)], "int64"), {"ids": np.array([2**24 + 1, 2**24])})
    np.testing.assert_array_equal(got, TABLE[[1, 0]])


def test_a_position_that_its_dtype_would_round_is_refused():
    session, x = exported(S.argmax(S.var("x"), axis=0), {}, [(4,)], "float16"), np.zeros(3000, "float16")
    x[2047] = 1
    assert run(session, {"x": x})[0].tolist() == [2047]
    x[2049] = 2
    with pytest.raises(Exception, match="a position does not fit float16"):
        run(session, {"x": x})


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"x_indices": [-1, 2]}, "column is out of range"),
        ({"x_indices": [0, 5]}, "column is out of range"),
        ({"x_indices": [0]}, "do not fit"),
        ({"x_indptr": [0, 1, 1]}, "do not fit"),
        ({"x_indptr": [1, 1, 2]}, "do not fit"),
        ({"x_indptr": [0, 2, 1, 2]}, "do not fit"),
    ],
)
def test_a_bad_csr_input_is_refused(change, cause):
    session = exported(S.dot(S.var("x", stype="csr"), W), {"w": TABLE}, [(2, 5)])
    feed = {"x_data": np.float32([1, 2]), "x_indices": np.array([0, 4]), "x_indptr": np.array([0, 1, 2])}
    np.testing.assert_array_equal(run(session, feed)[0], [TABLE[0], 2 * TABLE[4]])
    with pytest.raises(Exception, match=cause):
        run(session, feed | {name: np.array(part) for name, part in change.items()})


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int32"])
@pytest.mark.parametrize("columns", [[0, 2, 4, 2, 3], [4, 0, 4, 4, 4], [1, 1, 1, 3, 0]])
def test_columns_that_a_row_repeats_add_up(columns, dtype):
    x, net = sp.csr_array((np.float32([1, -2, 3, 1, 2]), columns, [0, 3, 3, 5]), (3, 5)), S.var("x", stype="csr")
    session = exported(S.dot(S.square(net), W), {"w": TABLE.astype(dtype)}, [(1, 5)], dtype)
    (got,) = run(session, {"x_data": x.data.astype(dtype), "x_indices": columns, "x_indptr": [0, 3, 3, 5]})
    assert got.dtype == dtype
    np.testing.assert_array_equal(got, x.toarray() ** 2 @ TABLE)
