"""Operators whose result is dense in MXNet and sparse here. They cost the stored entries, whatever the width."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import symrt as mx
from tests.operators.calling import to_nd

RNG = np.random.default_rng(0)
X = (RNG.uniform(1, 2, (5, 7)) * (RNG.random((5, 7)) < 0.5) * [[1], [0], [1], [1], [1]]).astype("float32")
IDS = np.array([6, 0, 3, 6, 2, 2])
WIDE = 2**40  # no dense row of this width can be allocated
SPREAD = np.arange(7) * 2**36 + 5  # the columns of X in a wide matrix


def columns(m, x, ids):
    return m.take(x, ids, axis=1)


# A function of (nd or sym, x, ids), its value, and the gradient for a head gradient g.
ELEMENTWISE = {
    "power": (lambda m, x, ids: x**2.5, X**2.5, lambda g: g * 2.5 * X**1.5),
    "power 1": (lambda m, x, ids: x**1, X, lambda g: g),
    "product": (lambda m, x, ids: x * x, X * X, lambda g: g * 2 * X),
    "cast": (lambda m, x, ids: m.cast(x, "float64"), X, lambda g: g),
    "dropout": (lambda m, x, ids: m.Dropout(x, p=0), X, lambda g: g),
}
FUNCTIONS = ELEMENTWISE | {
    "transpose": (lambda m, x, ids: m.transpose(x), X.T, lambda g: g.T),
    "swapaxes": (lambda m, x, ids: m.swapaxes(x, -1, 0), X.T, lambda g: g.T),
    "concat": (
        lambda m, x, ids: m.concat(x, x**2, x),
        np.hstack([X, X**2, X]),
        lambda g: g[:, :7] + g[:, 7:14] * 2 * X + g[:, 14:],
    ),
    "take": (columns, X[:, IDS], lambda g: g @ np.eye(7)[IDS]),
    "slice_axis": (lambda m, x, ids: m.slice_axis(x, 1, 2, -1), X[:, 2:-1], lambda g: np.pad(g, [(0, 0), (2, 1)])),
}


def variables():
    return mx.sym.var("x", stype="csr"), mx.sym.var("ids")


def wide(ctx):
    small = sp.csr_matrix(X)
    return mx.nd.sparse.csr_matrix((small.data, SPREAD[small.indices], small.indptr), (5, WIDE), ctx)


def assert_csr(got, want):
    """The parts are well formed too: SciPy would otherwise sort and sum them."""
    assert got.stype == "csr" and got.asscipy().has_canonical_format
    assert_allclose(got.asnumpy(), want, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_csr_stays_csr_both_ways(name, ctx):
    function, want, gradient_of = FUNCTIONS[name]
    arrays = {"x": to_nd(X, ctx, "csr"), "ids": to_nd(IDS, ctx)}
    assert_csr(function(mx.nd, *arrays.values()), want)
    net = function(mx.sym, *variables())
    shapes, dtypes = (
        {name: getattr(arrays[name], fact) for name in net.list_arguments()} for fact in ("shape", "dtype")
    )
    executor = net.simple_bind(ctx, {"x": "write"}, dtypes, fallback="error", **shapes)
    executor.copy_params_from(arrays, allow_extra_params=True)
    for density in (0.5, 0, 1):
        assert_csr(executor.forward(is_train=True)[0], want)
        head = RNG.uniform(1, 2, want.shape) * (RNG.random(want.shape) < density)
        executor.backward(sp.csr_matrix(head))
        assert_csr(executor.grad_dict["x"], gradient_of(head))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_dense_gradient_from_above_reaches_unstored_places(name, ctx):
    function, want, gradient_of = FUNCTIONS[name]
    net, gradient = mx.sym.cast_storage(function(mx.sym, *variables()), "default"), to_nd(X + 1, ctx)
    executor = net.bind(ctx, {"x": to_nd(X, ctx, "csr"), "ids": to_nd(IDS, ctx)}, {"x": gradient}, "add")
    executor.forward(is_train=True)
    executor.backward(head := RNG.uniform(1, 2, want.shape))
    assert_allclose(gradient.asnumpy(), X + 1 + gradient_of(head), rtol=1e-5)


@pytest.mark.parametrize("name", [*ELEMENTWISE, "concat", "take"])
def test_the_width_costs_nothing(name, ctx):
    function, want, gradient_of = FUNCTIONS[name]
    gradient = mx.nd.zeros((5, WIDE), ctx, stype="csr")
    arrays = {"x": wide(ctx), "ids": to_nd(SPREAD[IDS], ctx)}
    executor = function(mx.sym, *variables()).bind(ctx, arrays, {"x": gradient}, fallback="error")
    (out,) = executor.forward(is_train=True)
    executor.backward(out.copy())
    assert_allclose(out.data.asnumpy(), want[want != 0], rtol=1e-5)
    expected = gradient_of(want)
    assert_allclose(gradient.data.asnumpy(), expected[expected != 0], rtol=1e-5)
    assert_array_equal(gradient.indices.asnumpy(), SPREAD[np.nonzero(expected)[1]])


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_a_batch_is_sorted_once_for_itself_and_for_a_function_of_it(name, ctx):
    x, ids = variables()
    function, want, _ = ELEMENTWISE[name]
    tables = [mx.sym.var(name, shape=(7, 2)) for name in "vw"]
    net = mx.sym.Group([x @ tables[0], function(mx.sym, x, ids) @ tables[1]])
    executor = net.simple_bind(ctx, {"v": "write", "w": "write"}, {"x": "float32"}, x=X.shape, fallback="error")
    assert str(executor.explain()).count(" group (") == 1
    executor.forward(is_train=True, x=sp.csr_matrix(X))
    executor.backward(list(heads := RNG.uniform(1, 2, (2, 5, 2))))
    assert_allclose(executor.grad_dict["w"].asnumpy(), want.T @ heads[1], rtol=1e-5)


@pytest.mark.parametrize("name", ["power", "cast", "dropout"])
def test_row_sparse_stays_so_and_its_gradient_reaches_every_row(name, ctx):
    function, want, gradient_of = FUNCTIONS[name]
    tall = mx.nd.sparse.row_sparse_array((X, SPREAD[:5]), (WIDE, 7), ctx)
    assert_allclose(function(mx.nd, tall, None).data.asnumpy(), want, rtol=1e-5)
    executor = function(mx.sym, mx.sym.var("x", stype="row_sparse"), None).simple_bind(ctx, x=X.shape)
    (out,) = executor.forward(is_train=True, x=X)
    assert (out.indices.asnumpy().tolist(), executor.grad_dict["x"].stype) == ([0, 2, 3, 4], "default")
    executor.backward(head := RNG.uniform(1, 2, X.shape))
    assert_allclose(executor.grad_dict["x"].asnumpy(), gradient_of(head), rtol=1e-5)


@pytest.mark.parametrize("stype", ["csr", "row_sparse"])
def test_a_power_that_does_not_keep_zeros_fills_them_in(stype, ctx):
    ones = to_nd(X, ctx, stype) ** 0
    assert ones.stype == "default"
    assert_array_equal(ones.asnumpy(), np.ones(X.shape))


@pytest.mark.parametrize("stype", ["csr", "row_sparse"])
@pytest.mark.parametrize("axes", [(), (0,), (1,)])
def test_sparse_dropout_uses_one_fair_mask_both_ways(stype, axes, ctx):
    mx.random.seed(1)
    x = (RNG.uniform(1, 2, (300, 400)) * (RNG.random((300, 400)) < 0.5) * (np.arange(300) % 3 > 0)[:, None]).astype("f")
    net, gradient = mx.sym.Dropout(mx.sym.var("x"), 0.25, axes=axes), to_nd(x, ctx)
    executor = mx.sym.cast_storage(net, "default").bind(ctx, [to_nd(x, ctx, stype)], [gradient])
    masks = []
    for _ in range(2):
        out = executor.forward(is_train=True)[0].asnumpy()
        executor.backward(np.ones(x.shape))
        mask = gradient.asnumpy()
        assert_allclose(out, x * mask, rtol=1e-6)
        assert_allclose(np.unique(mask), [0, 1 / 0.75])
        assert all(not np.ptp(mask, axis).any() for axis in axes)
        masks.append((mask[0] if axes == (0,) else mask[:, 0] if axes else mask).ravel() == 0)
    first, noise = masks[0], 4 / len(masks[0]) ** 0.5
    assert first.mean() == pytest.approx(0.25, abs=noise / 2)
    assert all(
        abs(np.corrcoef(first, other)[0, 1]) < noise for other in (masks[1], np.roll(first, 1), np.roll(first, 40))
    )
    assert_array_equal(executor.forward(is_train=False)[0].asnumpy(), x)
    assert not mx.nd.Dropout(to_nd(x, ctx, stype), 1, "always").asnumpy().any()


KEYS = np.s_[:, 2:5], np.s_[1:, ::-2], np.s_[[4, 0], 3:], np.s_[:, [6, -7, 6]], np.s_[::2, X[0] > 0], np.s_[:, 5:2]


@pytest.mark.parametrize("key", [*KEYS, np.s_[:, []]], ids=str)
def test_indexing_takes_columns(key, ctx):
    assert_csr(to_nd(X, ctx, "csr")[key], X[key])


def test_an_integer_keeps_its_axis_and_bad_columns_are_refused(ctx):
    assert_csr(wide(ctx)[2, int(SPREAD[3])], X[2:3, 3:4])
    for key, words in (np.s_[:, 7], "out of bounds"), (np.s_[[0], [0]], "at most one"), (np.s_[:, [[0]]], "a vector"):
        with pytest.raises(IndexError, match=words):
            to_nd(X, ctx, "csr")[key]


@pytest.mark.parametrize(
    "shapes",
    [
        [(5, 7), (7, 2)],
        [(7,), (7, 2)],
        [(5, 7), (7,)],
        [(3, 5, 7), (7, 2)],
        [(3, 1, 5, 7), (4, 7, 2)],
        [(7,), (7, 7, 2)],
    ],
)
def test_the_matrix_product_operator_is_that_of_numpy(shapes, ctx):
    a, b = (RNG.uniform(-1, 1, shape).astype("float32") for shape in shapes)
    results = [to_nd(a, ctx) @ to_nd(b, ctx), a @ to_nd(b, ctx), to_nd(a, ctx) @ b]
    if b.ndim < 3:
        results += (mx.sym.var("a") @ mx.sym.var("b")).eval(ctx, a=a, b=b)
    for result in results:
        assert_allclose(result.asnumpy(), a @ b, atol=1e-5, strict=True)


def test_the_matrix_product_operator_takes_sparse_arrays_and_refuses_others(ctx):
    x, dense = to_nd(X, ctx, "csr"), to_nd(X, ctx)
    for result in (x.T @ dense, dense.T @ x, x.T @ x, dense.T @ sp.csr_matrix(X)):
        assert_allclose(result.asnumpy(), X.T @ X, rtol=1e-5)
    for attempt in (lambda: x @ 2, lambda: mx.sym.var("a") @ x, lambda: x @ x):
        with pytest.raises(mx.MXNetError):
            attempt()
