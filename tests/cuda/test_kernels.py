"""Each CUDA kernel against NumPy, in every dtype that it takes, at sizes on both sides of each of its thresholds."""

import numpy as np
import pytest
import scipy.sparse
import scipy.special

import symrt as mx
from symrt.ops.core.record import OPERATORS
from symrt.ops.cuda.launch import kernel
from symrt.ops.internal.apply_rule import apply_rule, find_rule
from symrt.storage.dtypes import DTYPES
from tests.operators.calling import all_to_nd, call
from tests.operators.record import load_records

FLOATS = ("float32", "float64", "float16")
every_dtype = pytest.mark.parametrize("dtype", [dtype.name for dtype in DTYPES])
every_float = pytest.mark.parametrize("dtype", FLOATS)
both_requests = pytest.mark.parametrize("req", ["write", "add"])
X, W = mx.sym.var("x"), mx.sym.var("w")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def whole(rng, shape, dtype="float32"):
    """Small whole numbers, whose sums are exact in any order."""
    return rng.integers(-3 if np.dtype(dtype).kind in "fi" else 0, 4, shape).astype(dtype)


def with_holes(rng, shape, dtype="float32"):
    array = whole(rng, shape, dtype)
    array[rng.random(len(array)) < 0.4] = 0
    return array


def put(array, ctx, stype="default"):
    if scipy.sparse.issparse(array):
        return mx.nd.sparse.csr_matrix(array, ctx=ctx, dtype=array.dtype)
    return mx.nd.array(array, dtype=array.dtype).tostype(stype).as_in_context(ctx)


def equal(got, want):
    np.testing.assert_array_equal(got.asnumpy(), np.asarray(want).astype(got.dtype), strict=True)


def close(got, want):
    tolerance = {"float16": 1e-2, "float32": 1e-5, "float64": 1e-11}[np.dtype(got.dtype).name]
    np.testing.assert_allclose(got.asnumpy(), want, rtol=tolerance, atol=tolerance)


def step(symbol, ctx, head, grad, req="write", **args):
    """Forward and backward, with the gradient of w going into `grad`. Returns the output."""
    executor = symbol.bind(ctx, args, {"w": grad}, {"w": req}, fallback="allow")
    (out,) = executor.forward(is_train=True)
    executor.backward(put(head, ctx))
    return out


def crowded_ids(rng, count, rows):
    """Over half are one id, so that its run spans several chunks."""
    return np.where(rng.random(count) < 0.6, rows // 2, rng.integers(0, rows, count))


# ---- Products and lookups


@pytest.mark.parametrize("stype", ["default", "row_sparse"])
@pytest.mark.parametrize(
    ("dtype", "width"), [("float32", 1), ("float32", 5), ("float32", 70), ("float64", 32), ("float16", 3), ("int8", 2)]
)
def test_csr_times_table_and_its_transpose(dtype, width, stype, rng, ctx):
    x, w, head = (with_holes(rng, shape, dtype) for shape in [(300, 41), (41, width), (300, width)])
    x[:, 7], x[:, 9] = 1, 0
    grad = put(w, ctx, "row_sparse")
    symbol = mx.sym.dot(mx.sym.var("x", stype="csr"), W)
    equal(step(symbol, ctx, head, grad, x=put(x, ctx, "csr"), w=put(w, ctx, stype)), x @ w)
    equal(grad, x.T.astype(float) @ head)
    equal(grad.indices, np.flatnonzero(x.any(axis=0)))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("columns", "entries"), [(2**33, 50), (2**33, 5000), (2**60, 50)])
def test_columns_beyond_32_bits(columns, entries, dtype, rng, ctx):
    used = np.unique(rng.integers(0, columns, entries))
    values, rows, head = (whole(rng, shape, dtype) for shape in [len(used), (len(used), 1), (1, 1)])
    x = mx.nd.sparse.csr_matrix((values, used, [0, len(used)]), shape=(1, columns), ctx=ctx, dtype=dtype)
    w = mx.nd.sparse.row_sparse_array((rows, used), shape=(columns, 1), ctx=ctx, dtype=dtype)
    equal(mx.nd.dot(x, w), values[None].astype(float) @ rows)
    grad = mx.nd.dot(x, put(head, ctx), transpose_a=True)
    equal(grad.indices, used)
    equal(grad.data, values[:, None] * head)


@pytest.mark.parametrize(("stype", "req"), [("default", "write"), ("default", "add"), ("row_sparse", "write")])
@pytest.mark.parametrize("count", [0, 1, 127, 129, 2048, 2049, 6200])
def test_lookup_gradient_with_long_runs(count, stype, req, rng, ctx):
    ids, w, start, head = crowded_ids(rng, count, 500), *(whole(rng, (n, 3)) for n in (500, 500, count))
    want = start * (req == "add")
    np.add.at(want, ids, head)
    grad, symbol = put(start, ctx, stype), mx.sym.take(W, X, sparse_grad=stype == "row_sparse")
    equal(step(symbol, ctx, head, grad, req, x=put(ids, ctx), w=put(w, ctx)), w[ids])
    equal(grad, want)


@pytest.mark.parametrize("dtype", [dtype.name for dtype in DTYPES if dtype.kind != "b"])
def test_lookup_in_every_dtype(dtype, rng, ctx):
    ids, w, head = crowded_ids(rng, 400, 9), whole(rng, (9, 2), dtype), whole(rng, (400, 2), dtype)
    want, grad = np.zeros((9, 2), "int64"), put(w, ctx)
    np.add.at(want, ids, head.astype("int64"))
    equal(step(mx.sym.take(W, X), ctx, head, grad, x=put(ids.astype(dtype), ctx), w=put(w, ctx)), w[ids])
    equal(grad, want)


def test_lookup_gradient_repeats_bit_for_bit(rng, ctx):
    ids, head = crowded_ids(rng, 5000, 50), rng.normal(size=(5000, 2)).astype("float32")
    grads = [mx.nd.ones((50, 2), ctx) for _ in range(2)]
    for grad in grads:
        step(mx.sym.take(W, X), ctx, head, grad, x=put(ids, ctx), w=mx.nd.ones((50, 2), ctx))
    equal(grads[0], grads[1].asnumpy())


@every_float
@pytest.mark.parametrize("mode", ["clip", "wrap"])
def test_wild_ids_mean_what_they_do_on_the_cpu(mode, dtype, ctx):
    ids, table = np.array([np.nan, np.inf, -np.inf, 6e4, -1, -0.5, 6.9, 7], dtype), np.arange(7.0)
    want = mx.nd.take(put(table, mx.cpu()), put(ids, mx.cpu()), mode=mode)
    equal(mx.nd.take(put(table, ctx), put(ids, ctx), mode=mode), want.asnumpy())


@both_requests
@pytest.mark.parametrize("stype", ["default", "row_sparse"])
def test_a_sparse_gradient_passes_through_a_reshape(stype, req, rng, ctx):
    x, w, start, head = (with_holes(rng, shape) for shape in [(5, 6), (12, 2), (12, 2), (5, 4)])
    x[:, 1:4] = 0
    grad, symbol = put(start, ctx, stype), mx.sym.dot(mx.sym.var("x", stype="csr"), W.reshape((6, 4)))
    equal(step(symbol, ctx, head, grad, req, x=put(x, ctx, "csr"), w=put(w, ctx)), x @ w.reshape(6, 4))
    equal(grad, (x.T @ head).reshape(12, 2) + start * (req == "add"))


def test_row_sparse_gradients_of_two_batches_are_merged(rng, ctx):
    ids, other, w, head = rng.integers(0, 40, 30), rng.integers(20, 60, 30), whole(rng, (90, 4)), whole(rng, (30, 4))
    symbol = mx.sym.take(W, X, sparse_grad=True) + mx.sym.take(W, mx.sym.var("y"), sparse_grad=True)
    want, grad = np.zeros_like(w), mx.nd.zeros(w.shape, ctx, stype="row_sparse")
    for rows in (ids, other):
        np.add.at(want, rows, head)
    for steps in (1, 2):
        step(symbol, ctx, head, grad, "add", x=put(ids, ctx), y=put(other, ctx), w=put(w, ctx))
        equal(grad, steps * want)
        equal(grad.indices, np.union1d(ids, other))


@both_requests
@pytest.mark.parametrize(
    ("batch", "sizes", "flips", "dtype"),
    [
        ((), (33, 35, 40), (False, False), "float32"),
        ((), (17, 1, 70), (True, True), "float32"),
        ((), (3, 800, 2), (True, False), "float16"),
        ((2, 3), (5, 33, 18), (False, True), "float64"),
        ((), (4, 0, 3), (False, False), "float32"),
    ],
)
def test_products(batch, sizes, flips, dtype, req, rng, ctx):
    x, w, head, start = (whole(rng, (*batch, sizes[i], sizes[j]), dtype) for i, j in [(0, 1), (1, 2), (0, 2), (1, 2)])

    def stored(array, flip):
        return array.swapaxes(-1, -2) if flip else array

    symbol = (mx.sym.batch_dot if batch else mx.sym.dot)(X, W, transpose_a=flips[0], transpose_b=flips[1])
    grad, args = put(stored(start, flips[1]), ctx), {"x": stored(x, flips[0]), "w": stored(w, flips[1])}
    equal(step(symbol, ctx, head, grad, req, **{name: put(a, ctx) for name, a in args.items()}), x.astype(float) @ w)
    equal(grad, stored(x.swapaxes(-1, -2).astype(float) @ head + start * (req == "add"), flips[1]))


# ---- Along an axis


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_splitting_and_joining(axis, rng, ctx):
    x, w = whole(rng, (2, 4, 6)), whole(rng, (2, 4, 6))
    first, second = np.split(w, 2, axis)
    want = np.concatenate([second, x, first], axis)
    head, grad, parts = whole(rng, want.shape), put(w, ctx), mx.sym.split(W, num_outputs=2, axis=axis)
    equal(step(mx.sym.concat(parts[1], X, parts[0], dim=axis), ctx, head, grad, x=put(x, ctx), w=put(w, ctx)), want)
    quarters = np.split(head, 4, axis)
    equal(grad, np.concatenate([quarters[3], quarters[0]], axis))


@every_dtype
@pytest.mark.parametrize("ascending", [False, True])
def test_topk_orders_ties_by_position(ascending, dtype, rng, ctx):
    data = whole(rng, (3, 50, 2), dtype)
    want = np.argsort(data.astype(int) * (1 if ascending else -1), axis=1, kind="stable")[:, :4]
    values, indices = mx.nd.topk(put(data, ctx), axis=1, k=4, is_ascend=ascending, ret_typ="both")
    equal(indices, want)
    equal(values, np.take_along_axis(data, want, 1))


def test_topk_takes_nan_as_largest(ctx):
    data = put(np.array([1, np.nan, np.inf, np.nan, -np.inf], "float32"), ctx)
    equal(mx.nd.topk(data, k=5), [1, 3, 2, 0, 4])
    equal(mx.nd.topk(data, k=5, is_ascend=True), [4, 0, 2, 1, 3])


@both_requests
@pytest.mark.parametrize(
    ("shape", "axis", "k"), [((2, 2100), 1, 3), ((70, 3), 0, 33), ((3, 70, 2), 1, 65), ((2, 8200, 2), 0, 1)]
)
def test_topk_gradient(shape, axis, k, req, rng, ctx):
    w = rng.permutation(np.prod(shape)).reshape(shape).astype("float32")
    chosen, start = np.argsort(-w, axis).take(range(k), axis), whole(rng, shape)
    head, want, grad = whole(rng, chosen.shape), np.zeros_like(w), put(start, ctx)
    np.put_along_axis(want, chosen, head, axis)
    out = step(mx.sym.topk(W, axis=axis, k=k, ret_typ="value"), ctx, head, grad, req, w=put(w, ctx))
    equal(out, np.take_along_axis(w, chosen, axis))
    equal(grad, want + start * (req == "add"))


@every_float
@pytest.mark.parametrize("count", [1, 64, 400])
def test_take_on_an_inner_axis_sums_repeats(count, dtype, rng, ctx):
    ids, w, head = crowded_ids(rng, count, 6), whole(rng, (2, 6, 3), dtype), whole(rng, (2, count, 3), dtype)
    want, grad = np.zeros(w.shape), put(w, ctx)
    np.add.at(want, (slice(None), ids), head)
    equal(step(mx.sym.take(W, X, axis=1), ctx, head, grad, x=put(ids, ctx), w=put(w, ctx)), w[:, ids])
    equal(grad, want)


@both_requests
@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [
        ((9, 3), 1, "float16"),
        ((9, 100), 1, "float32"),
        ((2, 2100), 1, "float64"),
        ((2, 40, 3), 1, "float32"),
        ((2, 16400), 0, "float32"),
    ],
)
def test_softmax(shape, axis, dtype, log, req, rng, ctx):
    w, head, start = (rng.normal(size=shape).astype(dtype) for _ in range(3))
    p, wide = scipy.special.softmax(w.astype(float) / 2, axis), head.astype(float)
    want = wide - p * wide.sum(axis, keepdims=True) if log else p * (wide - (wide * p).sum(axis, keepdims=True))
    grad, symbol = put(start, ctx), (mx.sym.log_softmax if log else mx.sym.softmax)(W, axis=axis, temperature=2)
    close(step(symbol, ctx, head, grad, req, w=put(w, ctx)), np.log(p) if log else p)
    close(grad, want / 2 + start * (req == "add"))


# ---- Formulas


@both_requests
@pytest.mark.parametrize(
    ("shape", "kept", "dtype"),
    [
        ((20000,), (1,), "float32"),
        ((20000,), (1,), "float16"),
        ((3, 2100), (3, 1), "float32"),
        ((700, 5), (5,), "float64"),
        ((4, 3, 50, 6), (3, 1, 6), "float32"),
        ((2, 3, 4, 5, 6), (2, 1, 4, 1, 6), "float32"),
        ((3, 1, 7), (1, 1, 1), "float32"),
    ],
)
def test_undoing_a_broadcast(shape, kept, dtype, req, rng, ctx):
    x, head, w, start = (whole(rng, size, dtype) for size in (shape, shape, kept, kept))
    axes = tuple(axis for axis, size in enumerate((1,) * (len(shape) - len(kept)) + kept) if size == 1)
    grad = put(start, ctx)
    equal(step(mx.sym.broadcast_mul(X, W), ctx, head, grad, req, x=put(x, ctx), w=put(w, ctx)), x * w)
    equal(grad, (x * head).sum(axes, float).reshape(kept) + start * (req == "add"))


def test_digamma_everywhere(ctx):
    w = np.array([1e-8, 0.5, 1, 1.4616, 9.99, 10, 1e6, -0.3, -7.5, 0, -2, np.inf, np.nan])
    grad = put(w, ctx)
    step(mx.sym.gammaln(W), ctx, np.ones_like(w), grad, w=put(w, ctx))
    close(grad, scipy.special.digamma(w))


def test_changing_a_constant_compiles_nothing(ctx):
    x = mx.nd.ones(3, ctx)
    equal(x * 2, [2, 2, 2])
    before = kernel.cache_info().misses
    equal(x * 7, [7, 7, 7])
    assert kernel.cache_info().misses == before


# ---- Storage


@every_dtype
@pytest.mark.parametrize("shape", [(11, 70), (3, 1), (0, 4), (4, 0)])
def test_storage_casts(shape, dtype, rng, ctx):
    array = with_holes(rng, shape, dtype)
    csr, rows = (mx.nd.cast_storage(put(array, ctx), stype) for stype in ("csr", "row_sparse"))
    equal(csr.indptr, np.r_[0, np.count_nonzero(array, axis=1).cumsum()])
    equal(csr.indices, array.nonzero()[1])
    equal(csr.data, array[array != 0])
    equal(rows.indices, np.flatnonzero(array.any(axis=1)))
    for sparse in (csr, rows):
        equal(mx.nd.cast_storage(sparse, "default"), array)


# ---- Updates


@pytest.mark.parametrize("name", sorted({op.name for op in OPERATORS.values() if op.update}))
def test_updates_match_the_cpu_straight_from_a_backward_pass(name, rng, ctx):
    """The gradient's row count is then still on the device."""
    op, ids = OPERATORS[name], crowded_ids(rng, 20, 30)
    rule = op.update(op.parse({"lr": 0}))
    for dtype, width, lazy in [
        ("float32", 3, True),
        ("float32", 40, False),
        ("float64", 70, True),
        ("float16", 1, True),
    ]:
        w, head = rng.normal(size=(30, width)).astype(dtype), rng.normal(size=(20, width)).astype(dtype)
        shape = w.shape if rule.row_mean_of is None else (30,)
        states = [
            rng.uniform(2 ** (1 - 2 * i), 2 ** (2 - 2 * i), shape).astype(dtype) for i in range(len(rule.results) - 1)
        ]

        def run(where, w=w, head=head, states=states, lazy=lazy):
            targets = [put(w, where, "row_sparse"), *(put(state, where) for state in states)]
            grad = mx.nd.zeros(w.shape, where, w.dtype, stype="row_sparse")
            step(mx.sym.take(W, X, sparse_grad=True), where, head, grad, x=put(ids, where), w=targets[0])
            weight, *state_buffers = (target._buffer for target in targets)
            settings = {"lazy_update": lazy, "clip_gradient": 1.0}
            apply_rule(find_rule(name, settings), weight, grad._buffer, state_buffers, 0.1, 0.01, 0.5)
            return targets

        for got, want in zip(run(ctx), run(mx.cpu()), strict=True):
            close(got, want.asnumpy())


def test_an_update_inserts_rows_that_a_weight_lacks(rng, ctx):
    w, grad = with_holes(rng, (20, 3)), with_holes(rng, (20, 3))
    weight = put(w, ctx, "row_sparse")
    mx.nd.sgd_update(weight, put(grad, ctx, "row_sparse"), lr=0.5, out=weight)
    equal(weight, w - 0.5 * grad)
    equal(weight.indices, np.flatnonzero(w.any(axis=1) | grad.any(axis=1)))


# ---- References, which run on CuPy


@pytest.mark.sampled
@pytest.mark.parametrize(
    "record",
    [r for r in load_records().values() if r.samples[0].variable_positions() and not r.updates],
    ids=lambda r: r.name,
)
def test_integers_give_what_they_do_on_the_cpu(record, ctx):
    sample = record.samples[0]

    def run(dtype, where):
        arrays = [
            np.abs(a * 3).astype(dtype) + 1 if spec.is_real else a
            for a, spec in zip(sample.arrays("f4"), sample.inputs)
        ]
        return [
            out.asnumpy() for out in call(record.name, all_to_nd(arrays, where, record.stypes), sample.attrs, where)
        ]

    for dtype in ("uint8", "int64"):
        try:
            want = run(dtype, mx.cpu())
        except mx.MXNetError:
            with pytest.raises(mx.MXNetError):
                run(dtype, ctx)
        else:
            for got, expected in zip(run(dtype, ctx), want, strict=True):
                np.testing.assert_allclose(got, expected, rtol=1e-5, strict=True)


WILD = np.array([[-1, 300.7, -129.5, 3e9, 1e19, np.inf, -np.inf, np.nan]])
TRUNCATED = {
    "uint8": [255, 44, 127, 0, 0, 0, 0, 0],
    "int8": [-1, 44, 127, 0, 0, 0, 0, 0],
    "int32": [-1, 300, -129, *[-(2**31)] * 5],
    "int64": [-1, 300, -129, 3 * 10**9, *[-(2**63)] * 4],
}


@pytest.mark.parametrize("dtype", TRUNCATED)
@pytest.mark.parametrize("stype", ["default", "row_sparse", "csr"])
def test_floats_out_of_range_become_the_integers_that_they_do_on_x86(stype, dtype, ctx):
    x = put(np.r_[WILD, np.zeros_like(WILD)], ctx, stype)
    want = [TRUNCATED[dtype], [0] * 8]
    equal(x.astype(dtype), want)
    equal(mx.nd.cast(x.tostype("default"), dtype), want)
    equal(mx.nd.array(ctx._device.from_host(WILD), ctx, dtype), want[:1])
    with pytest.raises(ValueError, match=f"which {dtype} cannot hold"):
        x.copyto(mx.nd.zeros(x.shape, ctx, dtype))


@pytest.mark.parametrize("stype", ["default", "row_sparse", "csr"])
def test_an_integer_formula_wraps_a_negative_result(stype, ctx):
    equal(mx.nd.negative(put(np.array([[2, 0], [0, 0]], "uint8"), ctx, stype)), [[254, 0], [0, 0]])


@pytest.mark.parametrize("dtype", ["uint8", "int64"])
def test_special_functions_of_integers(dtype, ctx):
    x = put(np.arange(1, 6).astype(dtype), ctx)
    equal(mx.nd.gamma(x), [1, 1, 2, 6, 24])


def test_half_precision_batch_norm_with_a_large_mean(rng, ctx):
    x = (1000 + rng.integers(0, 2, (64, 3)) / 2).astype("float16")
    parameters = [mx.nd.full(3, value, ctx) for value in (1, 0, 0, 1)]
    symbol = mx.sym.BatchNorm(X, eps=1e-5, name="bn")
    executor = symbol.bind(ctx, [put(x, ctx), *parameters[:2]], aux_states=parameters[2:])
    wide = x.astype(float)
    close(executor.forward(is_train=True)[0], (wide - wide.mean(0)) / np.sqrt(wide.var(0) + 1e-5))


def test_large_integers_divide_exactly(ctx):
    a, b = np.array([2**62 + 1, -(2**62) - 1, 7, -7, 5]), np.array([3, 3, -2, -2, 0])
    equal(put(a, ctx) // put(b, ctx), [(2**62 + 1) // 3, (-(2**62) - 1) // 3, -4, 3, 0])
    equal(put(a, ctx) % put(b, ctx), [2, 1, -1, -1, 0])


def test_a_sum_of_hundreds_of_arrays(ctx):
    equal(mx.nd.add_n(*[mx.nd.ones(2, ctx)] * 600), [600, 600])
