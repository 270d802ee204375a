"""Sparse arrays: constructors, parts, malformed input, assignment and arithmetic."""

import itertools
import operator

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

import symrt as mx

sparse = mx.nd.sparse
DENSE = np.array([[0, 2, 0, 1], [0, 0, 0, 0], [3, 0, 0, 0]], np.float64)
STYPES = ["csr", "row_sparse"]


@pytest.mark.parametrize(
    "source",
    [
        (np.array([2.0, 1, 3]), [1, 3, 0], [0, 2, 2, 3]),
        (mx.nd.array([2, 1, 3], dtype="float64"), mx.nd.array([1, 3, 0]), mx.nd.array([0, 2, 2, 3])),
        (np.array([3.0, 1, 1, 1]), ([2, 0, 0, 0], [0, 3, 1, 1])),
        DENSE,
        sp.csc_array(DENSE),
        sp.coo_matrix(DENSE),
        sp.lil_matrix(DENSE),
        sp.csr_matrix((np.array([1.0, 1, 1, 3]), [3, 1, 1, 0], [0, 3, 3, 4])),
        mx.nd.array(DENSE, dtype="float64").tostype("row_sparse"),
    ],
    ids=["parts", "nd parts", "coordinates", "dense", "csc", "coo", "lil", "unsorted", "row_sparse"],
)
def test_csr_matrix(source):
    x = sparse.csr_matrix(source)
    assert (type(x), x.shape, x.size, x.dtype) == (sparse.CSRNDArray, (3, 4), 12, np.float64)
    assert_array_equal(x.data, [2, 1, 3])
    assert_array_equal(x.indices.asnumpy(), np.array([1, 3, 0], np.int64), strict=True)
    assert_array_equal(x.indptr.asnumpy(), np.array([0, 2, 2, 3], np.int64), strict=True)
    assert_array_equal(x.asscipy().toarray(), DENSE)


@pytest.mark.parametrize("source", [(DENSE[[0, 2]], [0, 2]), DENSE, sp.csr_array(DENSE)], ids=["parts", "dense", "csr"])
def test_row_sparse_array(source):
    x = sparse.row_sparse_array(source)
    assert (type(x), x.shape, x.dtype) == (sparse.RowSparseNDArray, (3, 4), np.float64)
    assert_array_equal(x.indices, [0, 2])
    assert_array_equal(x.data, DENSE[[0, 2]])
    assert_array_equal(x.retain([1, 2]), DENSE * [[0], [1], [1]])


@pytest.mark.parametrize("stype", STYPES)
def test_an_array_that_stores_nothing(stype):
    constructor = sparse.csr_matrix if stype == "csr" else sparse.row_sparse_array
    for x in (sparse.zeros(stype, (3, 4)), mx.nd.zeros((3, 4), stype=stype), constructor((3, 4))):
        assert (x.stype, x.dtype, x.indices.shape) == (stype, np.float32, (0,))
        assert_array_equal(x + mx.nd.array(DENSE).tostype(stype), DENSE)


def test_values_that_a_dtype_turns_into_zero_are_not_stored():
    assert_array_equal(sparse.csr_matrix(mx.nd.array([[0.5, 1.5]]), dtype="int32").indices, [1])


def test_repeated_coordinates_are_summed_before_they_are_rounded():
    assert sparse.csr_matrix(([0.75, 0.75], ([0, 0], [0, 0])), dtype="int32").asscalar() == 1


def test_parts_are_copied_in_and_out():
    values, columns = np.ones(1, np.float32), np.array([2], np.int32)
    x = sparse.csr_matrix((values, columns, [0, 1]), shape=(1, 3))
    values[0], columns[0], x.data[:], x.indices[:], x.asscipy().indices[:] = 5, 10**9, 6, 10**9, 10**9
    assert_array_equal(x, [[0, 0, 1]])


MALFORMED = {
    "short indptr": lambda: sparse.csr_matrix(([1, 2], [0, 3], [0, 1, 2]), shape=(3, 4)),
    "falling indptr": lambda: sparse.csr_matrix(([1, 2], [0, 3], [0, 2, 1, 2]), shape=(3, 4)),
    "indptr past the end": lambda: sparse.csr_matrix(([1], [0], [0, 1, 1, 10**9]), shape=(3, 4)),
    "column too large": lambda: sparse.csr_matrix(([1], [2**32], [0, 1, 1, 1]), shape=(3, 4)),
    "negative column": lambda: sparse.csr_matrix(([1], [-1], [0, 1, 1, 1]), shape=(3, 4)),
    "unsorted columns": lambda: sparse.csr_matrix(([1, 2], [3, 0], [0, 2, 2, 2]), shape=(3, 4)),
    "too few values": lambda: sparse.csr_matrix(([1], [0, 3], [0, 2, 2, 2]), shape=(3, 4)),
    "row too large": lambda: sparse.row_sparse_array((np.ones((1, 4), "f"), [3]), shape=(3, 4)),
    "repeated row": lambda: sparse.row_sparse_array((np.ones((2, 4), "f"), [1, 1]), shape=(3, 4)),
    "narrow rows": lambda: sparse.row_sparse_array((np.ones((1, 2), "f"), [1]), shape=(3, 4)),
}
USES = [
    lambda x: x.check_format(),
    lambda x: x.asnumpy(),
    lambda x: x.data,
    lambda x: x.copy(),
    lambda x: x * 2,
    lambda x: mx.nd.dot(x, mx.nd.ones((4, 2))),
    lambda x: mx.sym.var("x").sum().eval(x=x),
]


@pytest.mark.parametrize("fault", MALFORMED)
def test_a_malformed_array_raises_at_every_use(fault):
    x = MALFORMED[fault]()
    for use in USES:
        with pytest.raises(mx.MXNetError, match="malformed"):
            use(x)


@pytest.mark.parametrize(
    "make",
    [
        lambda: sparse.csr_matrix(([], [], [0, 0])),
        lambda: sparse.csr_matrix(([1], ([5], [0])), shape=(2, 2)),
        lambda: sparse.csr_matrix(DENSE, shape=(4, 3)),
        lambda: sparse.csr_matrix((1, 2, 3, 4)),
        lambda: sparse.zeros("coo", (2, 2)),
        lambda: sparse.array(DENSE),
    ],
)
def test_a_senseless_construction_is_a_value_error(make):
    with pytest.raises(ValueError) as caught:
        make()
    assert isinstance(caught.value, mx.MXNetError)


@pytest.mark.parametrize("stype", STYPES)
def test_assignment_and_in_place_operators_keep_the_storage(stype):
    x = sparse.zeros(stype, DENSE.shape)
    for value in (DENSE, sp.csr_matrix(DENSE), mx.nd.array(DENSE), mx.nd.array(DENSE).tostype("row_sparse")):
        x[:] = 1
        assert_array_equal(x, np.ones_like(DENSE))
        x[:] = value
        assert_array_equal(x, DENSE)
    before = x
    x += x
    x -= 1
    assert x is before and x.stype == stype
    assert_array_equal(x, 2 * DENSE - 1)
    with pytest.raises(mx.MXNetError, match=r"\[:\]"):
        x[0] = 1


@pytest.mark.parametrize("stype", STYPES)
def test_arithmetic_stays_sparse(stype):
    x = mx.nd.array(DENSE).tostype(stype)
    for got, want in [(x + x, 2 * DENSE), (x - x, 0 * DENSE), (x * x, DENSE**2), (-x / 2, -DENSE / 2)]:
        assert got.stype == stype
        assert_array_equal(got, want)
    assert_array_equal((x - x).indices, x.indices)
    assert_array_equal(sparse.add(x, mx.nd.ones((1, 4))), DENSE + 1)


@pytest.mark.parametrize("name", ["add", "sub", "mul", "iadd", "isub", "imul"])
@pytest.mark.parametrize("stypes", list(itertools.product([*STYPES, "default"], repeat=2)), ids="-".join)
def test_results_are_right_and_well_formed_even_if_an_operand_stores_nothing(name, stypes):
    rng, apply = np.random.RandomState(0), getattr(operator, name)
    for densities in itertools.product([0, 0.3, 1], repeat=2):
        operands = [rng.randint(1, 5, (5, 6)) * (rng.rand(5, 6) < density) for density in densities]
        got = apply(*(mx.nd.array(values).tostype(stype) for values, stype in zip(operands, stypes)))
        assert_array_equal(got, apply(*operands))
        if got.stype == "csr":
            sparse.csr_matrix((got.data, got.indices, got.indptr), got.shape).check_format()
        elif got.stype == "row_sparse":
            sparse.row_sparse_array((got.data, got.indices), got.shape).check_format()


@pytest.mark.parametrize("stype", [*STYPES, "default"])
@pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
def test_a_zero_in_a_shape_means_empty(stype, shape):
    x = mx.nd.array(np.zeros(shape)).tostype(stype)
    for same in (x * 2, x + x, x.copy(), mx.sym.var("x").square().eval(x=x)[0], x.tostype("csr")):
        assert same.asnumpy().shape == shape
    assert_array_equal(mx.nd.concat(x, mx.nd.ones((3, 3)), dim=shape.index(0)), np.ones((3, 3)))
    assert x.sum().asscalar() == 0


def test_the_logical_size_may_be_huge():
    table = sparse.row_sparse_array((np.ones((1, 8), "f"), [2**40]), shape=(2**41, 8))
    assert table.size == 2**44
    assert (table * 2).astype("float64").copyto(mx.cpu(1)).indices.asscalar() == 2**40
    with pytest.raises(mx.MXNetError, match="cannot allocate"):
        table.asnumpy()


def test_what_a_sparse_array_refuses():
    x = mx.nd.array(DENSE).tostype("row_sparse")
    assert x[:] is x
    for attempt in (lambda: x[0], lambda: x.reshape(4, 3), lambda: x.__dlpack__()):
        with pytest.raises(mx.MXNetError, match="row_sparse"):
            attempt()
