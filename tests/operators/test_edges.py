"""Behaviour that a smooth NumPy reference cannot show: ties, kinks, indices out of range, large integers and state."""

import numpy as np
import pytest

import symrt as mx
from tests.operators.calling import all_to_nd, assert_close, bind, call, symbol_of, to_nd


def arrays(*values, dtype="float32"):
    return [value if isinstance(value, np.ndarray) else np.array(value, dtype) for value in values]


def step(name, inputs, attrs, ctx, at=0, head=None):
    """The output, and the gradient of input `at`."""
    gradient = to_nd(np.full_like(inputs[at], 9), ctx)
    executor = bind(name, all_to_nd(inputs, ctx), attrs, ctx, {at: gradient}, {at: "write"})
    (out,) = executor.forward(is_train=True)
    executor.backward([to_nd(np.ones(out.shape, out.dtype) if head is None else head, ctx)])
    return out, gradient


KINKS = [
    ("max", [[3, 1, 3]], {}, [1, 0, 1]),
    ("min", [[1, 1, 3]], {}, [1, 1, 0]),
    ("_maximum", [[1, 2], [1, 3]], {}, [1, 0]),
    ("_minimum", [[1, 4], [1, 3]], {}, [1, 0]),
    ("relu", [[0, 1]], {}, [0, 1]),
    ("abs", [[0, -1]], {}, [0, -1]),
    ("clip", [[-2, -1, 1, 2]], {"a_min": -1, "a_max": 1}, [0, 1, 1, 0]),
    ("norm", [[[0, 0], [3, 4]]], {"axis": 1}, [[0, 0], [0.6, 0.8]]),
    ("norm", [[0, -2]], {"ord": 1}, [0, -1]),
    ("_hypot", [[0, 3], [0, 4]], {}, [0, 0.6]),
    ("_hypot_scalar", [[0, -3]], {"scalar": 0}, [0, -1]),
    ("_power_scalar", [[0, 2]], {"scalar": 0}, [0, 0]),
    ("_power", [[0, 0], [0, 2]], {}, [0, 0]),
    ("_rpower_scalar", [[1, 2]], {"scalar": 0}, [0, 0]),
    ("MAERegressionOutput", [[1, 2], [1, 1]], {}, [-1, 1]),
    ("nanprod", [[np.nan, 0, 2]], {}, [0, 2, 0]),
    ("Pooling", [[[[2, 2, 1, 1]]]], {"kernel": (2,), "stride": (2,)}, [[[1, 0, 1, 0]]]),
    ("Pooling", [[[[0, 0]]]], {"kernel": (2,), "pool_type": "lp", "p_value": 2}, [[[0, 0]]]),
    ("Pooling", [[[[0, 0]]]], {"kernel": (2,), "pool_type": "lp", "p_value": 3}, [[[0, 0]]]),
]


@pytest.mark.parametrize(("name", "inputs", "attrs", "gradient"), KINKS)
def test_gradient_at_a_tie_or_a_kink(name, inputs, attrs, gradient, ctx):
    assert_close(step(name, arrays(*inputs), attrs, ctx)[1], np.array(gradient))


GATHERS = [
    *[
        ("take", (3, 4), [-1, 7, -9, 2, 2], {"axis": axis, "mode": mode})
        for axis in (0, 1)
        for mode in ("clip", "wrap")
    ],
    *[("pick", (4, 3), [-1, 7, -9, 1], {"mode": mode}) for mode in ("clip", "wrap")],
    ("batch_take", (4, 3), [-1, 7, -9, 1], {"mode": "clip"}),
    ("take_along_axis", (2, 3), [[-1, 2, -3], [0, 0, -2]], {"axis": 1}),
    ("gather_nd", (2, 3), [[-1, 1, -2], [-1, 2, 0]], {}),
]


@pytest.mark.parametrize("dtype", ["float32", "int32", "int64"])
@pytest.mark.parametrize(("name", "shape", "ids", "attrs"), GATHERS)
def test_an_index_means_the_same_forward_and_backward(name, shape, ids, attrs, dtype, ctx):
    inputs = [np.arange(np.prod(shape), dtype="float32").reshape(shape), np.array(ids, dtype)]
    sources = call(name, all_to_nd(inputs, ctx), attrs, ctx)[0].asnumpy().astype(int)
    head = np.random.default_rng(0).uniform(1, 2, sources.shape).astype("float32")
    want = np.bincount(sources.ravel(), head.ravel(), inputs[0].size).reshape(shape)
    assert_close(step(name, inputs, attrs, ctx, head=head)[1], want)


LARGE = 2**53 + 1  # not a float32, and not a float64 either
EXACT = [
    ("_plus_scalar", [[LARGE]], {"scalar": 2}, [LARGE + 2]),
    ("_equal_scalar", [[LARGE, LARGE - 1]], {"scalar": LARGE}, [1, 0]),
    ("_floor_divide", [[3 * LARGE, -7], [3, 2]], {}, [LARGE, -4]),
    ("_mod", [[LARGE, -7, 5], [2, 3, 0]], {}, [1, 2, 0]),
    ("sum", [[LARGE, 2]], {}, [LARGE + 2]),
    ("max", [[LARGE, LARGE - 1]], {}, [LARGE]),
    ("sort", [[LARGE, LARGE - 1]], {}, [LARGE - 1, LARGE]),
    ("where", [[1, 0], [LARGE, 0], [0, -LARGE]], {}, [LARGE, -LARGE]),
    ("_unravel_index", [[LARGE]], {"shape": (-1, 2)}, [[2**52], [1]]),
    ("_ravel_multi_index", [[[2**52], [1]]], {"shape": (-1, 2)}, [LARGE]),
    ("_full", [], {"shape": 1, "value": LARGE, "dtype": "int64"}, [LARGE]),
    ("_arange", [], {"start": LARGE, "stop": LARGE + 2, "dtype": "int64"}, [LARGE, LARGE + 1]),
    *[(name, [[LARGE]], {}, [LARGE]) for name in ("abs", "relu", "round", "rint", "floor", "ceil", "trunc", "fix")],
]


@pytest.mark.parametrize(("name", "inputs", "attrs", "want"), EXACT)
def test_large_integers_stay_exact(name, inputs, attrs, want, ctx):
    assert call(name, all_to_nd(arrays(*inputs, dtype="int64"), ctx), attrs, ctx)[0].asnumpy().tolist() == want


def test_clip_takes_bounds_that_an_integer_dtype_cannot_hold(ctx):
    x = to_nd(np.array([0, 7, 255], "uint8"), ctx)
    assert [x.clip(*bounds).asnumpy().tolist() for bounds in [(-1, 9), (1, 300)]] == [[0, 7, 9], [1, 7, 255]]


@pytest.mark.parametrize("name", ["prod", "nanprod"])
def test_a_whole_reduction_wraps_around_like_any_integer_arithmetic(name, ctx):
    x = np.array([101, 103, 107], "int8")
    assert call(name, [to_nd(x, ctx)], {}, ctx)[0].asscalar() == getattr(np, name)(x, dtype="int8")


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("index", [-1, 3])
def test_take_can_refuse_an_index_on_either_side(index, axis, ctx):
    with pytest.raises(mx.MXNetError, match="out of range"):
        mx.nd.take(mx.nd.ones((3, 3), ctx), mx.nd.array([index], ctx), axis=axis, mode="raise").asnumpy()


def test_an_embedding_that_clips_does_so_both_ways(ctx):
    inputs = arrays([-3, 1, 9, 2], [[10], [20], [30]])
    out, gradient = step("Embedding", inputs, {"input_dim": 3, "output_dim": 1, "mode": "clip"}, ctx, at=1)
    assert (out.asnumpy().ravel().tolist(), gradient.asnumpy().ravel().tolist()) == ([10, 20, 30, 30], [1, 1, 2])


@pytest.mark.parametrize(("scale", "dtype"), [(1e25, "float32"), (1e-25, "float32"), (1e3, "float16")])
@pytest.mark.parametrize("stype", ["default", "row_sparse", "csr"])
def test_norm_survives_squares_that_its_dtype_cannot_hold(scale, dtype, stype, ctx):
    x = to_nd(np.array([[3 * scale, 4 * scale]], dtype), ctx, stype)
    assert x.norm().asscalar() == pytest.approx(5 * scale, rel=1e-3, abs=0)


def test_getnnz_counts_stored_zeros(ctx):
    x = mx.nd.sparse.csr_matrix(([0.0, 2.0, 0.0], [0, 2, 2], [0, 2, 2, 3]), shape=(3, 3), ctx=ctx)
    counts = [mx.nd.contrib.getnnz(x, axis=axis).asnumpy().tolist() for axis in (None, 0, 1)]
    assert counts == [[3], [1, 0, 2], [2, 0, 1]]


def test_csr_slices_and_concatenations_are_well_formed_at_any_width(ctx):
    width = 2**33
    x = mx.nd.sparse.csr_matrix(([1.0, 2.0, 3.0], [5, width - 1, 2**32], [0, 2, 2, 3]), shape=(3, width), ctx=ctx)
    part = mx.nd.slice(mx.nd.concat(x, x, dim=0), begin=(2, 2**32), end=(5, None))
    assert part.shape == (3, 2**32)
    parts = [array.asnumpy().tolist() for array in (part.data, part.indices, part.indptr)]
    assert parts == [[3, 2], [0, 2**32 - 1], [0, 1, 2, 2]]


def test_an_unused_part_of_a_split_has_no_gradient(ctx):
    gradient = mx.nd.ones((2, 3), ctx)
    part = mx.sym.split(mx.sym.var("x"), num_outputs=3, squeeze_axis=True)[1]
    executor = part.bind(ctx, [mx.nd.ones((2, 3), ctx)], [gradient])
    executor.forward(is_train=True)
    executor.backward([mx.nd.array([4, 5], ctx)])
    assert_close(gradient, np.array([[0, 4, 0], [0, 5, 0]]))


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_batch_norm_moves_its_statistics_in_backward(dtype, ctx):
    x = np.random.default_rng(0).normal(3, 2, (6, 2, 4)).astype(dtype)
    inputs = all_to_nd([x, *arrays([5, 5], [0, 0], [1, 2], [3, 4])], ctx)
    _, gamma, _, mean, var = inputs
    executor = bind("BatchNorm", inputs, {"momentum": 0.75}, ctx, {0: to_nd(x, ctx)}, {0: "write"})
    executor.forward(is_train=True)
    assert [array.asnumpy().tolist() for array in (gamma, mean, var)] == [[1, 1], [1, 2], [3, 4]]
    executor.backward([to_nd(x, ctx)])
    assert_close(mean, 0.75 * np.array([1, 2]) + 0.25 * x.mean((0, 2), dtype=float))
    assert_close(var, 0.75 * np.array([3, 4]) + 0.25 * x.var((0, 2), dtype=float))


REFUSED = [
    ("slice", [(2, 3)], {"begin": (0, 0, 0), "end": (1, 1, 1)}, "at most 2"),
    ("slice", [(2, 3)], {"begin": (0,), "end": (1,), "step": (0,)}, "step cannot be 0"),
    ("slice_axis", [(2, 3)], {"axis": 1, "begin": 1, "end": 4}, "not a range within axis 1"),
    ("slice_like", [(2, 3), (2, 4)], {}, "cannot be cut to 4"),
    ("Concat", [(2, 3), (3, 3)], {}, "arg1"),
    ("SliceChannel", [(2, 3)], {"num_outputs": 2}, "2 equal parts"),
    ("SliceChannel", [(2, 3)], {"num_outputs": 2**40}, "outputs"),
    ("SliceChannel", [(2, 4)], {"num_outputs": 2, "squeeze_axis": True}, "parts of size 1"),
    ("_split_v2", [(2, 3)], {"indices": (0, 2, 1)}, "must rise"),
    ("transpose", [(2, 3)], {"axes": (1, 1)}, "twice"),
    ("squeeze", [(2, 3)], {"axis": 1}, "shape"),
    ("expand_dims", [(2, 3)], {"axis": 3}, "out of range"),
    ("reshape_like", [(2, 3), (5,)], {}, "numbers of elements"),
    ("broadcast_axis", [(2, 3)], {"axis": 0, "size": 4}, "cannot be broadcast"),
    ("tile", [(2,)], {"reps": (-1,)}, "negative"),
    ("Pad", [(2,)], {"mode": "reflect", "pad_width": (2, 0)}, "too short"),
    ("max", [(0, 3)], {"axis": 0}, "empty axis"),
    ("norm", [(2,)], {"ord": 3}, "1 or 2"),
    ("where", [(3,), (2, 3), (2, 3)], {}, "condition"),
    ("gather_nd", [(1, 3), (1, 2)], {}, "index 1 is out of range for axis 0"),
    ("scatter_nd", [(2,), (1, 2)], {"shape": (1,)}, "out of range"),
    ("batch_dot", [(2, 3, 4), (2, 3, 4)], {}, "rhs"),
    ("Dropout", [(2,)], {"p": 1.5}, "between 0 and 1"),
    ("Activation", [(2,)], {"act_type": "swish"}, "'relu'"),
    ("Pooling", [(1, 1, 2)], {"kernel": (3,)}, "does not fit"),
    ("Pooling", [(1, 1, 2)], {"kernel": (1,), "stride": (0,)}, "stride"),
    ("Convolution", [(1, 3, 2), (2, 1, 1), (2,)], {"kernel": 1, "num_filter": 2, "num_group": 2}, "num_group"),
    ("Pooling", [(1, 1, 4)], {"kernel": 2, "pad": 1, "pooling_convention": "same"}, "pad must be 0"),
    ("Convolution", [(1, 1, 2), (1, 1, 1), (1,)], {"kernel": 1, "num_filter": 1, "pad": (0, 0)}, "pad"),
    ("diag", [(3, 4)], {"k": 5}, "diagonal 5 lies beyond"),
    ("diag", [(3, 4, 2)], {"k": -4}, "diagonal -4 lies beyond"),
    ("broadcast_like", [(1, 4), (3, 4)], {"lhs_axes": (), "rhs_axes": ()}, "cannot be empty"),
    ("_random_randint", [], {"low": 5, "high": 5}, "below high"),
    ("_random_randint", [], {"low": 0, "high": 2**40}, "holds 0 to 1099511627775, not int32"),
    ("_random_randint", [], {"low": 0, "high": 2, "dtype": "float32"}, "integer type"),
    ("_sample_multinomial", [(300,)], {"dtype": "uint8"}, "300 positions"),
    ("_sample_multinomial", [(2, 0)], {}, "no categories"),
    ("cumsum", [(2,)], {"axis": 1}, "out of range"),
    ("_arange", [], {"start": 0, "stop": 1, "step": 0}, "steps of 0"),
    ("_random_normal", [], {"scale": -1, "shape": 1}, "negative"),
    ("_random_uniform", [], {"dtype": "int32", "shape": 1}, "floating-point"),
]


@pytest.mark.parametrize(("name", "shapes", "attrs", "message"), REFUSED)
def test_bad_calls_say_what_is_wrong(name, shapes, attrs, message, ctx):
    with pytest.raises(mx.MXNetError, match=message):
        call(name, [mx.nd.ones(shape, ctx) for shape in shapes], attrs, ctx)[0].asnumpy()


LINE, GRID = np.arange(10, dtype="float32").reshape(1, 1, 10), np.arange(12, dtype="float32").reshape(3, 4)
LENIENT = [
    ("Pooling", [LINE], {"kernel": 3, "stride": (2, 1), "pad": (1, 2)}, [[[1, 3, 5, 7, 9]]]),
    (
        "Pooling",
        [LINE],
        {"kernel": 3, "stride": 2, "pad": (0, 0, 0), "pooling_convention": "same"},
        [[[2, 4, 6, 8, 9]]],
    ),
    ("slice_like", [GRID, GRID[:2, :2]], {"axes": (1, -1)}, GRID[:, :2]),
    ("diag", [GRID], {"k": 4}, []),
    ("broadcast_like", [GRID[:1], GRID], {"lhs_axes": (0,)}, GRID[[0, 0, 0]]),
    ("_contrib_SparseEmbedding", [[2], GRID], {"input_dim": 3, "output_dim": 4, "deterministic": True}, GRID[2:]),
    ("cumsum", [[0.7, 1.4, 2.1]], {"dtype": "int32"}, [0, 1, 3]),
    ("cumsum", [np.array([2**53, 1, 2])], {}, [2**53, 2**53 + 1, 2**53 + 3]),
    ("cumsum", [np.ones(4096, "float16")], {}, np.arange(1, 4097)),
]


@pytest.mark.parametrize(("name", "inputs", "attrs", "want"), LENIENT)
def test_unusual_calls_that_have_an_answer(name, inputs, attrs, want, ctx):
    assert_close(call(name, all_to_nd(arrays(*inputs), ctx), attrs, ctx)[0], want)


PASSED_ON = [("exp", {}), ("negative", {}), ("Flatten", {}), ("_mul_scalar", {"scalar": 2})]
MADE_DENSE = [
    ("Reshape", {"shape": (0, 0)}),
    ("squeeze", {}),
    ("SwapAxis", {}),
    ("broadcast_axis", {}),
    ("SequenceMask", {}),
    ("slice", {"begin": (None,), "end": (None,)}),
    ("Pad", {"mode": "edge", "pad_width": (0, 0, 0, 0)}),
    ("tanh", {}),
]


@pytest.mark.parametrize(("name", "attrs"), PASSED_ON + MADE_DENSE)
def test_the_operator_decides_the_storage_of_a_gradient_even_when_it_changes_nothing(name, attrs, ctx):
    product = mx.sym.dot(mx.sym.var("batch", stype="csr"), symbol_of(name, 1, attrs))
    executor = product.simple_bind(ctx, grad_req={"x0": "write"}, batch=(2, 4), x0=(4, 3))
    assert executor.grad_dict["x0"].stype == ("row_sparse" if (name, attrs) in PASSED_ON else "default")


def test_a_product_of_row_sparse_arrays_keeps_the_rows_of_both(ctx):
    left, right = all_to_nd(arrays([1, 2, 0, 0], [3, 0, 4, 0]), ctx, ["row_sparse"] * 2)
    product = mx.nd.elemwise_mul(left, right)
    assert (product.indices.asnumpy().tolist(), product.data.asnumpy().tolist()) == ([0, 1, 2], [3, 0, 0])


@pytest.mark.parametrize("stype", ["row_sparse", "csr"])
@pytest.mark.parametrize(("name", "slope"), [("cos", lambda x: -np.sin(x)), ("cosh", np.sinh)])
def test_a_sparse_gradient_stays_sparse_though_forward_fell_back(name, slope, stype, ctx):
    x, head = np.random.default_rng(0).uniform(1, 2, (2, 4, 3)).astype("float32")
    x[1] = head[2] = 0
    net = mx.sym.cast_storage(getattr(mx.sym, name)(mx.sym.var("x", stype=stype)), stype=stype)
    executor = net.simple_bind(ctx, x=x.shape)
    executor.forward(True, x=mx.nd.array(x, ctx).tostype(stype))
    executor.backward(mx.nd.array(head, ctx).tostype(stype))
    assert executor.grad_dict["x"].stype == stype
    np.testing.assert_allclose(executor.grad_dict["x"].asnumpy(), head * slope(x), rtol=1e-5)
