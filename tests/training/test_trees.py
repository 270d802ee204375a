"""Trees of plain data and arrays, as optimizer states and saved models are stored."""

import datetime
import io
import tracemalloc

import numpy as np
import pytest
import scipy.sparse

import symrt as mx


def saved(tree, **options):
    mx.model.save_tree(file := io.BytesIO(), tree, **options)
    return file.getvalue()


def loaded(data, **options):
    return mx.model.load_tree(io.BytesIO(data), **options)


def outline(tree):
    """Equal for two trees only if their types and values are."""
    if isinstance(tree, mx.nd.NDArray | np.ndarray):
        return getattr(tree, "stype", "numpy"), np.dtype(tree.dtype), tree.shape, np.asarray(dense(tree)).tobytes()
    if isinstance(tree, list | tuple | dict):
        return type(tree), list(map(outline, tree.items() if isinstance(tree, dict) else tree))
    return repr(tree)


def dense(array):
    return array.asnumpy() if isinstance(array, mx.nd.NDArray) else array


def sample(ctx):
    few_rows = np.zeros((5000, 4), "float32")
    few_rows[[3, 4000]] = [[1], [-0.0]]
    arrays = [mx.nd.array(np.eye(3, 4), ctx).tostype(stype) for stype in ("default", "csr", "row_sparse")]
    return {
        "plain": [None, True, 2**70, -0.0, float("inf"), "é\ud800"],
        "keys": [{1: "a", (2, "b"): ()}, {"$array": "0"}, {}],
        "numpy": (np.arange(6).reshape(2, 3).T, np.zeros((0, 2), "float16"), np.array(2.5), np.array([True])),
        "other dtypes": [np.array([2**64 - 1], "uint64"), np.int16([-3])],
        "arrays": [*arrays, mx.nd.array(few_rows, ctx), mx.nd.sparse.zeros("csr", (2, 3), ctx)],
    }


def test_a_tree_comes_back_with_its_types(ctx):
    data = saved(sample(ctx))
    assert outline(loaded(data)) == outline(sample(ctx)) and len(data) < 5000


def test_a_flipped_bit_is_found_or_changes_nothing():
    tree, rng, refused = sample(mx.cpu()), np.random.default_rng(0), 0
    for at in rng.integers(len(data := saved(tree)), size=300):
        try:
            assert outline(loaded(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])) == outline(tree)
        except mx.MXNetError:
            refused += 1
    assert refused > 250


def test_a_wide_sparse_matrix_costs_its_entries():
    matrix = mx.nd.array(scipy.sparse.eye_array(100, 10**6, format="csr", dtype="float32"))
    tracemalloc.start()
    try:
        assert (loaded(saved(matrix)).asscipy() != matrix.asscipy()).nnz == 0
        assert tracemalloc.get_traced_memory()[1] < 10**6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "value", [{1}, b"", datetime.date.min, np.datetime64(1, "ns"), np.array(["a"]), np.ma.array([1], mask=True)]
)
def test_what_would_not_come_back_is_refused_and_nothing_is_written(value, tmp_path):
    with pytest.raises(mx.MXNetError):
        mx.model.save_tree(tmp_path / "tree", [value])
    assert not list(tmp_path.iterdir())


def test_a_tree_that_holds_itself_is_refused():
    (loop := []).append(loop)
    with pytest.raises(mx.MXNetError, match="holds itself"):
        saved(loop)


def test_the_format_and_the_version_are_checked():
    data = saved(1, format="counts", version=2)
    assert loaded(data, format="counts", version=3) == 1
    with pytest.raises(mx.MXNetError, match="its format is 'counts'"):
        loaded(data)
    with pytest.raises(mx.MXNetError, match=r"version 2.*upgrade"):
        loaded(data, format="counts")
