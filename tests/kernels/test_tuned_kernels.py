"""The tuned CPU kernels against NumPy and SciPy, at sizes that end in partial vectors and that threads share."""

import numpy as np
import pytest
import scipy.sparse

import symrt as mx
from symrt import sym
from symrt.graph import passes
from symrt.ops.core.kernel import USE_TUNED
from symrt.ops.internal.apply_rule import apply_rule, find_rule
from symrt.runtime.program import HOT_FROM

WIDTHS = [(1, "float32"), (10, "float32"), (16, "float32"), (50, "float32"), (300, "float32"), (10, "float64")]


@pytest.fixture(autouse=True)
def compiled_at_once():
    token = HOT_FROM.set(0)
    yield
    HOT_FROM.reset(token)


def normal(shape, dtype="float32", seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def skewed_ids(size, count):
    return (size ** np.random.default_rng(count).random(count)).astype(np.int64) * 7919 % size


def run(net, args, head, kernels, req="write"):
    """The output and the gradient of `w`, less what the buffer held. The named kernels must have run."""
    types, shapes = ({name: getattr(value, key) for name, value in args.items()} for key in ("dtype", "shape"))
    executor = net.simple_bind(mx.cpu(), {"w": req}, types, **shapes)
    start = normal(shapes["w"], types["w"], 9) * (req == "add")
    executor.grad_dict["w"][:] = start if req == "add" else 5
    output = executor.forward(True, **args)[0].asnumpy()
    executor.backward(head)
    assert all(f"({name})" in str(executor.explain()) for name in kernels)
    return output, executor.grad_dict["w"].asnumpy() - start


def close(found, expected):
    tolerance = 1e-10 if found.dtype == np.float64 else 3e-5
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance * np.abs(expected).max())


@pytest.mark.parametrize("height", [700, 100_000])
@pytest.mark.parametrize(("width", "dtype"), WIDTHS)
def test_csr_products(width, dtype, height):
    rows = np.random.default_rng(1).integers(0, 900, 14_000) // 2 * 2  # every other row is empty
    x = scipy.sparse.csr_matrix((normal(14_000, dtype), (rows, skewed_ids(height, 14_000))), (901, height))
    w, head = normal((height, width), dtype, 2), normal((901, width), dtype, 3)
    net = sym.dot(sym.var("x", stype="csr"), sym.var("w"))
    grouped = ["hashed_parts", "sums_by_part"]
    in_one_pass = ["sums_in_a_column"] if width == 1 else grouped
    chosen = ["counting_sort", "row_sums_in_place"] if height == 700 else in_one_pass
    for switched_off, kernels in [((), chosen), (("sum_by_transposing", "sum_while_grouping"), grouped)]:
        with passes.without(*switched_off):
            output, grad = run(net, {"x": x, "w": w}, head, ["row_sums", *kernels])
        close(output, x.astype(float) @ w)
        close(grad, x.T.astype(float) @ head)


@pytest.mark.parametrize(("height", "kernel"), [(100_000, "sums_in_a_column"), (2**21 + 1, "hashed_sums")])
def test_a_linear_models_gradient_stores_each_used_row_once_whatever_it_sums_to(height, kernel):
    """Sums pass through zeros of either sign, and a batch that overflows leaves nothing for the next."""
    w, grad = mx.nd.zeros((height, 1)), mx.nd.zeros((height, 1), stype="row_sparse")
    args = {"x": mx.nd.zeros((900, height), stype="csr"), "w": w}
    executor = sym.dot(sym.var("x", stype="csr"), sym.var("w")).bind(mx.cpu(), args, {"w": grad})
    rng = np.random.default_rng(0)
    for entries, scale, factor in [(9000, 1, 1), (700, np.inf, 1), (0, 1, 1), (5000, 2**-100, 2**-100), (9001, 1, 1)]:
        places = rng.integers(900, size=entries), height - 1 - skewed_ids(height, entries)
        x = scipy.sparse.csr_matrix((np.ones(entries, "float32"), places), (900, height))
        x.data[:] = rng.choice([-scale, -0.0, 0.0, scale], x.nnz)
        head = (rng.choice([-1.0, -0.0, 1.0], (900, 1)) * factor).astype("float32")
        executor.forward(True, x=x)
        executor.backward(head)
        np.testing.assert_array_equal(grad.indices.asnumpy(), np.unique(x.indices))
        np.testing.assert_array_equal(grad.asnumpy(), x.T @ head)
    assert f"({kernel})" in str(executor.explain())


def test_backward_ignores_what_an_earlier_forward_sorted():
    batches = [scipy.sparse.random(500, 900, 0.03, "csr", "float32", seed) for seed in range(4)]
    w, head = normal((900, 16)), normal((500, 16), seed=1)
    executor = sym.dot(sym.var("x", stype="csr"), sym.var("w")).simple_bind(
        mx.cpu(), {"w": "write"}, x=(500, 900), w=w.shape
    )
    for abandoned, x, is_train in zip(batches[::2], batches[1::2], (True, False)):
        executor.forward(True, x=abandoned, w=w)
        close(executor.forward(is_train, x=x)[0].asnumpy(), x.astype(float) @ w)
        executor.backward(head)
        close(executor.grad_dict["w"].asnumpy(), x.T.astype(float) @ head)


def test_a_row_of_any_width_is_stored_whole_and_spares_its_neighbours():
    x = scipy.sparse.csr_matrix(normal((5, 40)) * (np.arange(40) % 2 > 0))
    net = sym.dot(sym.var("x", stype="csr"), sym.var("w"))
    for width in range(1, 49):
        w, head = normal((40, width), seed=1), normal((5, width), seed=2)
        executor = net.bind(mx.cpu(), {"x": x, "w": w}, {"w": mx.nd.array(w)}, {"w": "add"})
        close(executor.forward(True)[0].asnumpy(), x @ w)
        executor.backward(head)
        close(executor.grad_dict["w"].asnumpy(), w + x.T @ head)


@pytest.mark.parametrize(("height", "req"), [(700, "add"), (70_000, "write")])
@pytest.mark.parametrize(("width", "dtype"), WIDTHS[:4])
def test_lookups(width, dtype, height, req):
    ids, w, head = skewed_ids(height, 9001), normal((height, width), dtype), normal((9001, width), dtype, 1)
    net = sym.Embedding(sym.var("ids"), sym.var("w"), height, width)
    output, grad = run(net, {"ids": ids, "w": w}, head, ["checked_ids", "gather", "sums_by_part"], req)
    expected = np.zeros(w.shape)
    np.add.at(expected, ids, head)
    np.testing.assert_array_equal(output, w[ids])
    close(grad, expected)


@pytest.mark.parametrize("mode", ["clip", "wrap"])
def test_wild_ids_stay_inside_the_table(mode):
    ids = np.float32([np.nan, np.inf, -np.inf, 1e30, -1e30, -0.5, 6.9, -1, 8])
    net = sym.take(sym.var("w"), sym.var("ids"), mode=mode)
    found = net.bind(mx.cpu(), {"w": np.arange(7.0), "ids": ids}).forward()[0].asnumpy()
    assert set(found) <= set(range(7))
    assert found[5:].tolist() == ([0, 6, 0, 6] if mode == "clip" else [0, 6, 6, 1])


@pytest.mark.parametrize(
    ("shape", "w_shape", "req"),
    [
        ((70, 1001), (1001,), "write"),
        ((7001, 10), (7001, 1), "add"),
        ((9, 11, 13, 70), (11, 1, 70), "add"),
        ((9, 11, 13, 70), (9, 1, 13, 1), "write"),
        ((200_003,), (1,), "write"),
    ],
)
def test_fused_formulas(shape, w_shape, req):
    x, w, head = normal(shape), normal(w_shape, seed=1), normal(shape, seed=2)
    net = sym.sigmoid(sym.broadcast_mul(sym.var("x"), sym.var("w"))) + 1
    output, grad = run(net, {"x": x, "w": w}, head, ["fused_loop"], req)
    y, padded = 1 / (1 + np.exp(-np.float64(x) * w)), (1,) * (len(shape) - len(w_shape)) + w_shape
    close(output, y + 1)
    close(grad, (head * y * (1 - y) * x).sum(tuple(i for i, n in enumerate(padded) if n == 1)).reshape(w_shape))


def test_the_vector_exponential_over_its_whole_range():
    x = np.float32([*np.linspace(-87, 88.7, 100_000), 89, 1e30, np.inf, -np.inf, -200, np.nan])
    found = sym.exp(sym.var("x")).bind(mx.cpu(), {"x": x}).forward()[0].asnumpy()
    np.testing.assert_allclose(found[:-6], np.exp(np.float64(x[:-6])), rtol=2e-7)
    np.testing.assert_array_equal(found[-6:], [np.inf, np.inf, np.inf, 0, 0, np.nan])


def test_a_long_sum_loses_nothing():
    total = sym.sum(sym.var("x")).bind(mx.cpu(), {"x": np.full(5_000_000, 0.1, np.float32)}).forward()[0]
    assert total.asscalar() == pytest.approx(500_000, rel=1e-6)


@pytest.mark.parametrize(("shape", "dtype"), [((3001, 7), "float32"), ((101, 1000), "float32"), ((300, 21), "float64")])
def test_softmax_with_huge_and_masked_elements(shape, dtype):
    w, head = normal(shape, dtype) * 4, normal(shape, dtype, 1)
    w[::2, 3], w[5, 1] = -np.inf, 1e30
    net = sym.softmax(sym.var("w"), temperature=3)
    output, grad = run(net, {"w": w}, head, ["vector_rows", "vector_row_gradients"], "add")
    powers = np.exp((np.float64(w) - w.max(1, keepdims=True)) / 3)
    p = powers / powers.sum(1, keepdims=True)
    close(output, p)
    close(grad, p * (head - (head * p).sum(1, keepdims=True)) / 3)


@pytest.mark.parametrize("special", [None, np.nan, -np.inf])
@pytest.mark.parametrize("ascending", [False, True])
@pytest.mark.parametrize("inner", [1, 3, 37])
def test_ranking_with_ties(inner, ascending, special):
    w = np.round(normal((50, 90, inner)) * 5)
    if special is not None:
        w[7, 4:, 0] = special
    net = sym.topk(sym.var("w"), axis=1, k=9, is_ascend=ascending)
    executor = net.bind(mx.cpu(), {"w": w})
    keys = np.where(np.isnan(w), 1e9, w) * (1 if ascending else -1)
    np.testing.assert_array_equal(executor.forward()[0].asnumpy(), np.argsort(keys, 1, kind="stable")[:, :9])
    assert "running_best" in str(executor.explain())


@pytest.mark.parametrize(("rows", "features", "width"), [(1001, 130, 50), (5000, 33, 8), (700, 32, 1)])
@pytest.mark.parametrize("transposed", [False, True])
def test_tiled_products(rows, features, width, transposed):
    x, w, head = normal((rows, features)), normal((features, width), seed=1), normal((rows, width), seed=2)
    net = sym.dot(sym.var("x"), sym.var("w"), transpose_b=transposed)
    output, grad = run(net, {"x": x, "w": w.T.copy() if transposed else w}, head, ["tiled_product"])
    close(output, np.float64(x) @ w)
    close(grad.T if transposed else grad, np.float64(x).T @ head)


@pytest.mark.parametrize("transposed", [False, True])
def test_a_batch_of_products(transposed):
    x, w, head = normal((40, 7, 130)), normal((40, 130, 50), seed=1), normal((40, 7, 50), seed=2)
    net = sym.batch_dot(sym.var("x"), sym.var("w"), transpose_b=transposed)
    output, grad = run(net, {"x": x, "w": w.mT.copy() if transposed else w}, head, ["product_of_each"])
    close(output, np.float64(x) @ w)
    close(grad.mT if transposed else grad, np.float64(x).mT @ head)


def test_a_deep_tiled_product_rounds_no_worse_than_a_shallow_one():
    x, w = normal((1024, 4096)), normal((4096, 16), seed=1)
    executor, exact = sym.dot(sym.var("x"), sym.var("w")).bind(mx.cpu(), {"x": x, "w": w}), np.float64(x) @ w
    error = np.linalg.norm(executor.forward()[0].asnumpy() - exact) / np.linalg.norm(exact)
    assert "tiled_product" in str(executor.explain())
    assert error < 4e-7  # one running sum gives 1.1e-6


@pytest.mark.parametrize("stype", ["default", "row_sparse"])
@pytest.mark.parametrize("width", [1, 50])
@pytest.mark.parametrize(("rule", "states"), [("adam_update", 2), ("_rowwise_adagrad_update", 1)])
def test_updates_match_their_references(rule, states, width, stype):
    """tests/operators and tests/training check the references themselves."""
    shape = (3001, width)
    grad = mx.nd.array(normal(shape) * (np.arange(3001) % 3 > 0)[:, None]).tostype(stype)

    def updated(is_tuned):
        shapes = [shape] + [shape[:1] if "rowwise" in rule else shape] * states
        weight, *rest = arrays = [mx.nd.array(abs(normal(each, seed=i + 1))) for i, each in enumerate(shapes)]
        token = USE_TUNED.set(is_tuned)
        found = find_rule(rule, {"clip_gradient": 0.5})
        apply_rule(found, weight._buffer, grad._buffer, [state._buffer for state in rest], 0.1, 0.01, 0.7)
        USE_TUNED.reset(token)
        return [array.asnumpy() for array in arrays]

    for found, expected in zip(updated(True), updated(False)):
        close(found, expected)
