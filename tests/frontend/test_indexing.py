"""Indexing and assignment agree with NumPy, apart from there being no 0-d arrays."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

import symrt as mx

CUBE = np.arange(60, dtype=np.float32).reshape(3, 4, 5)
S = np.s_
KEYS = [
    *(
        1,
        -1,
        np.int64(2),
        S[:],
        S[1:],
        S[::-2],
        S[2:2],
        S[-9:9],
        S[-(2**70) : 2**70],
        np.array(1),
        ...,
        None,
        (),
        S[0, 1, 2],
        S[:, 1],
        S[..., -1],
    ),
    *(S[1, ::2, None], S[None, ..., 1:3], [2, 0], [], S[[0, 2], :, [1, 3]], S[:, [[0], [3]], [1, 2]], S[1, [0, -1]]),
    *(np.array([True, False, True]), CUBE > 30, S[:, CUBE[0] > 7], S[(0, 1), 2]),
]


@pytest.mark.parametrize("key", KEYS, ids=lambda key: repr(key)[:40])
def test_reading(key):
    assert_array_equal(mx.nd.array(CUBE)[key].asnumpy(), np.atleast_1d(CUBE[key]), strict=True)


@pytest.mark.parametrize("key", KEYS, ids=lambda key: repr(key)[:40])
def test_writing(key):
    block = -np.atleast_1d(CUBE[key]) - 1
    for value in (7, block, mx.nd.array(block, mx.cpu(1), "float64"), block.tolist() if block.size else 0):
        x, want = mx.nd.array(CUBE), CUBE.copy()
        x[key] = value
        want[key] = np.asarray(value).reshape(np.shape(CUBE[key]) if np.ndim(value) else ())
        assert_array_equal(x, want)


def test_an_ndarray_of_floats_gives_positions():
    assert_array_equal(mx.nd.array(CUBE)[mx.nd.array([2, 0]), 1], CUBE[[2, 0], 1])


def test_a_value_is_broadcast_and_may_overlap():
    x = mx.nd.array(CUBE[0])
    x[:] = x[1]
    assert_array_equal(x, np.tile(CUBE[0, 1], (4, 1)))
    y = mx.nd.arange(6)
    y[[5, 4, 3, 2, 1, 0]] = y
    assert_array_equal(y, [5, 4, 3, 2, 1, 0])


@pytest.mark.parametrize("key", [3, -4, S[0, 4], S[..., 5], [0, 3], S[0, 0, 0, 0], np.array([True]), 2**70, [np.nan]])
def test_a_position_out_of_range_is_an_index_error(key):
    x = mx.nd.array(CUBE)
    for attempt in (lambda: x[key], lambda: x.__setitem__(key, 0)):
        with pytest.raises(IndexError) as caught:
            attempt()
        assert isinstance(caught.value, mx.MXNetError)
    assert_array_equal(x, CUBE)


@pytest.mark.parametrize("key", [1.0, "a", S[::0], S[0.5:], S[..., ...], S[[0, 1], [0, 1, 2]], {}, (None,) * 99])
def test_a_meaningless_key_is_an_error(key):
    with pytest.raises(mx.MXNetError):
        mx.nd.array(CUBE)[key]


def test_a_value_that_does_not_fit_changes_nothing():
    x = mx.nd.array(CUBE)
    with pytest.raises(ValueError, match=r"\(3,\).*\(4, 5\)"):
        x[0] = [1, 2, 3]
    with pytest.raises(mx.MXNetError, match=r"\(29,\)"):
        x[CUBE > 30] = CUBE
    assert_array_equal(x, CUBE)


MATRIX = sp.random(7, 9, 0.3, "csr", np.float32, random_state=0)
ROWS = [S[2:5], S[:0], S[-3:], S[::-2], S[4:99], [6, 0, 0, -1], [], np.arange(7)[::-1], np.arange(7) % 2 == 0]


@pytest.mark.parametrize("key", [*ROWS, 3, -1], ids=repr)
def test_csr_rows(key):
    got = mx.nd.array(MATRIX)[key]
    want = MATRIX[[key] if isinstance(key, int) else key]
    assert (got.stype, got.shape) == ("csr", want.shape)
    assert_array_equal(got, want.toarray())
    assert_array_equal(got.indptr, want.indptr)


def test_csr_rows_cost_nothing_for_the_width():
    wide = mx.nd.sparse.csr_matrix(([1, 2], [2**40 - 1, 5], [0, 1, 1, 2]), shape=(3, 2**40))
    assert_array_equal(wide[mx.nd.array([2, 0, 0])].indices, [5, 2**40 - 1, 2**40 - 1])


@pytest.mark.parametrize("key", [7, -8, [0, 7], [[0]], S[0, 1, 2], None])
def test_bad_csr_rows(key):
    with pytest.raises(IndexError):
        mx.nd.array(MATRIX)[key]


def test_csr_rows_do_not_change_with_their_source():
    x = mx.nd.array(MATRIX)
    rows = x[1:5]
    x *= 0
    x[:] = np.ones(x.shape)
    assert_array_equal(rows, MATRIX[1:5].toarray())
