"""However a bag is written, its rows are summed as they are read, and its gradient is read where it lies."""

import math

import numpy as np
import pytest
import scipy.sparse

import symrt as mx
from symrt.graph import passes
from symrt.runtime import eager
from symrt.runtime.program import HOT_FROM

S = mx.sym
BATCH, LENGTH, HEIGHT, PADDING = 40, 5, 30, 3
REWRITES = "pool_bags", "batch_lookups", "read_terms_in_place"


class Inputs:
    """Symbols, and the same arrays in NumPy. Bag 1 is all padding, and one id fills much of the rest."""

    def __init__(self, width):
        rng, self.width = np.random.default_rng(1), width
        ids = np.where(rng.random((BATCH, LENGTH)) < 0.5, 7, rng.integers(0, HEIGHT, (BATCH, LENGTH)))
        ids[1], ids[::3, -2:] = PADDING, PADDING
        self.values = {
            "ids": ids.astype("int64"),
            "scores": rng.uniform(1, 2, ids.shape).astype("float32"),
            "other": rng.normal(size=(BATCH, 4)).astype("float32"),
            "w_weight": rng.normal(size=(HEIGHT, width)).astype("float32"),
        }
        self.ids, self.table = S.var("ids", dtype="int64"), S.var("w_weight", shape=(HEIGHT, width))
        self.real = ids != PADDING

    def counts(self, weights=1.0):
        """A bag's sum is its row of this matrix times the table."""
        ids, matrix = self.values["ids"], np.zeros((len(self.real), HEIGHT))
        np.add.at(matrix, (np.arange(len(ids))[:, None], ids), weights)
        return matrix

    def rows(self, ids=None, **settings):
        return S.Embedding(self.ids if ids is None else ids, self.table, HEIGHT, self.width, **settings)

    def bag(self, data=None, **settings):
        return S.EmbeddingBag(self.ids if data is None else data, self.table, HEIGHT, self.width, **settings)

    def weighted(self, rows):
        return S.sum(S.broadcast_mul(rows, S.expand_dims(S.var("scores"), 2)), axis=1)


def shares(weights):
    return weights / np.maximum(weights.sum(1, keepdims=True), 1)


SPELLINGS = {
    "bag sum": lambda x: (x.bag(mode="sum"), x.counts()),
    "bag mean": lambda x: (x.bag(), x.counts(1 / LENGTH)),
    "padded sum": lambda x: (x.bag(mode="sum", padding_idx=PADDING), x.counts(x.real)),
    "padded mean": lambda x: (x.bag(padding_idx=PADDING), x.counts(shares(x.real))),
    "sum": lambda x: (S.sum(x.rows(), axis=1), x.counts()),
    "mean of take": lambda x: (S.mean(S.take(x.table, x.ids), axis=-2), x.counts(1 / LENGTH)),
    "weighted": lambda x: (x.weighted(x.rows()), x.counts(x.values["scores"])),
    "padded, weighted": lambda x: (x.weighted(x.rows(padding_idx=PADDING)), x.counts(x.values["scores"] * x.real)),
    "time first": lambda x: (S.sum(x.rows(S.transpose(x.ids), padding_idx=PADDING), axis=0), x.counts(x.real)),
    "two axes": lambda x: (S.sum(x.rows(S.tile(S.expand_dims(x.ids, 1), (1, 2, 1))), axis=(1, 2)), x.counts(2)),
    "csr": lambda x: (S.dot(S.var("x", stype="csr"), x.table), x.counts()),
    "csr bag": lambda x: (x.bag(S.var("x", stype="csr")), x.counts(1 / LENGTH)),
}


def bound(symbol, inputs, ctx):
    arrays = {name: mx.nd.array(value, ctx, value.dtype) for name, value in inputs.values.items()}
    arrays["x"] = mx.nd.sparse.csr_matrix(scipy.sparse.csr_matrix(inputs.counts()), ctx=ctx, dtype="float32")
    grad = mx.nd.zeros((HEIGHT, inputs.width), ctx)
    return symbol.bind(ctx, {name: arrays[name] for name in symbol.list_arguments()}, {"w_weight": grad}), grad


def largest_result(executor):
    """In elements, of those that have a row for each bag or entry."""
    shapes = [row.shape for row in executor.explain().rows if row.kernel != "view"]
    return max(math.prod(shape) for shape in shapes if all(type(size) is int for size in shape) and shape[0] != HEIGHT)


@pytest.fixture(params=[(9, math.inf), (12, 0)], ids=["odd", "packed"])
def width(request):
    """On a CPU the first takes the references, and the second the tuned kernels."""
    token = HOT_FROM.set(request.param[1])
    yield request.param[0]
    HOT_FROM.reset(token)


@pytest.mark.parametrize("is_joined", [False, True])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_no_row_is_written_for_an_entry(spelling, is_joined, width, ctx):
    inputs = Inputs(width)
    symbol, matrix = SPELLINGS[spelling](inputs)
    executor, grad = bound(S.concat(S.var("other"), symbol) if is_joined else symbol, inputs, ctx)
    out = executor.forward(is_train=True)[0].asnumpy()
    head = np.random.default_rng(0).normal(size=out.shape)
    executor.backward(mx.nd.array(head, ctx))

    np.testing.assert_allclose(out[:, -width:], matrix @ inputs.values["w_weight"], 1e-5, 1e-5)
    np.testing.assert_array_equal(out[:, :-width], inputs.values["other"][:, : 4 * is_joined])
    np.testing.assert_allclose(grad.asnumpy(), matrix.T @ head[:, -width:], 1e-4, 1e-3)
    assert largest_result(executor) <= max(out.size, 2 * BATCH * LENGTH)
    if is_joined and spelling != "csr bag":
        assert not [row.kernel for row in executor.explain().rows if row.kernel.startswith(("Concat", "block"))]


@pytest.mark.parametrize("mode", ["sum", "mean"])
def test_padding_hides_what_is_not_finite(mode, width, ctx):
    """The first real id stands in for the padding. Its row is infinite here, and so is an empty bag's gradient."""
    inputs = Inputs(width)
    ids, table = inputs.values["ids"], inputs.values["w_weight"]
    ids[ids == 0], ids[0, 0], table[0] = 1, 0, np.inf
    executor, grad = bound(S.concat(S.var("other"), inputs.bag(mode=mode, padding_idx=PADDING)), inputs, ctx)
    out, head = executor.forward(is_train=True)[0].asnumpy(), np.ones((BATCH, 4 + width))
    head[1] = np.nan
    executor.backward(mx.nd.array(head, ctx))

    matrix = inputs.counts(shares(ids != PADDING) if mode == "mean" else ids != PADDING)
    np.testing.assert_allclose(out[1:, 4:], matrix[1:, 1:] @ table[1:], 1e-5, 1e-5)
    np.testing.assert_allclose(grad.asnumpy(), matrix.T @ np.ones((BATCH, width)), 1e-4)


def test_the_mean_of_bags_with_no_places_is_zero(ctx):
    inputs = Inputs(8)
    table = mx.nd.array(inputs.values["w_weight"], ctx)
    module = mx.mod.Module(inputs.bag(), ["ids"], None, context=ctx)
    module.bind([mx.io.DataDesc("ids", (4, 3), "int64")], for_training=False)
    module.set_params({"w_weight": table}, {})
    for length in (3, 2, 0, 5):
        ids = mx.nd.full((4, length), 7, ctx, "int64")
        module.forward(mx.io.DataBatch([ids]))
        for got in (module.get_outputs()[0], mx.nd.EmbeddingBag(ids, table, HEIGHT, 8)):
            np.testing.assert_allclose(
                got.asnumpy(), np.tile(inputs.values["w_weight"][7], (4, 1)) * (length > 0), 1e-5
            )


@pytest.mark.parametrize("padding", [None, PADDING])
def test_an_eager_bag_is_pooled_too(padding, ctx, monkeypatch):
    bind, names = eager.bind_step, []
    monkeypatch.setattr(eager, "bind_step", lambda call: names.append(call.op.name) or bind(call))
    inputs = Inputs(20)
    ids, table = (mx.nd.array(inputs.values[name], ctx) for name in ("ids", "w_weight"))
    got = mx.nd.EmbeddingBag(ids, table, HEIGHT, 20, padding_idx=padding)
    matrix = inputs.counts(1 / LENGTH if padding is None else shares(inputs.real))
    np.testing.assert_allclose(got.asnumpy(), matrix @ inputs.values["w_weight"], 1e-5, 1e-5)
    assert "_pool_rows" in names
    assert "_take_rows" not in names


def test_rows_that_are_also_read_elsewhere_are_looked_up_once(ctx):
    inputs = Inputs(8)
    rows = inputs.rows()
    executor, _ = bound(S.sum(rows, axis=1) + S.max(rows, axis=1), inputs, ctx)
    found = inputs.values["w_weight"][inputs.values["ids"]]
    np.testing.assert_allclose(executor.forward()[0].asnumpy(), found.sum(1) + found.max(1), 1e-5, 1e-5)
    assert not any(row.kernel.startswith("pool_rows") for row in executor.explain().rows)


@pytest.mark.parametrize(
    "between", [S.square, lambda x: x + 1, lambda x: 2 / x, lambda x: S.broadcast_mul(x, S.arange(8))]
)
def test_a_formula_that_is_no_scaling_is_computed(between, ctx):
    inputs = Inputs(8)
    symbol = S.concat(S.var("other"), between(S.sum(between(inputs.rows()), axis=1)))

    def run():
        executor, grad = bound(symbol, inputs, ctx)
        out = executor.forward(is_train=True)[0]
        executor.backward(out)
        # With no gradient to keep the rows for, only the formula decides whether they are pooled.
        (predicted,) = symbol.bind(ctx, executor.arg_dict).forward()
        return out.asnumpy(), grad.asnumpy(), predicted.asnumpy()

    with passes.without(*REWRITES):
        plain = run()
    for got, want in zip(run(), plain):
        np.testing.assert_allclose(got, want, 1e-4, 1e-4)


@pytest.fixture
def compiled_at_once():
    token = HOT_FROM.set(0)
    yield
    HOT_FROM.reset(token)


def trained(ctx, optimizer, shapes):
    """Stacked bags of three tables, and a lookup, over batches whose height and length change."""
    sizes = {"input_dim": HEIGHT, "output_dim": 8, "sparse_grad": True}
    ids = S.var("ids", dtype="int64")
    parts = [
        S.EmbeddingBag(ids, mode="sum", name="a", **sizes),
        S.EmbeddingBag(ids, mode="mean", name="b", **sizes),
        S.EmbeddingBag(ids, mode="mean", padding_idx=PADDING, name="c", **sizes),
        S.Embedding(S.var("one", dtype="int64"), padding_idx=PADDING, name="d", **sizes),
    ]
    score = S.FullyConnected(S.tanh(S.stack(*parts, axis=1)), num_hidden=1, name="top")
    module = mx.mod.Module(S.LinearRegressionOutput(score, S.var("y")), ["ids", "one"], ["y"], context=ctx)
    described = [mx.io.DataDesc("ids", shapes[0], "int64"), mx.io.DataDesc("one", shapes[0][:1], "int64")]
    module.bind(described, [("y", shapes[0][:1])])
    module.init_params(mx.init.Zero())
    rng = np.random.default_rng(0)
    start = {name: rng.normal(0, 0.3, array.shape) for name, array in sorted(module.get_params()[0].items())}
    module.set_params({name: mx.nd.array(array) for name, array in start.items()}, {})
    module.init_optimizer(None, optimizer, {"learning_rate": 0.05})
    for shape in shapes:
        data = [mx.nd.array(rng.integers(0, 9, size), dtype="int64") for size in (shape, shape[:1])]
        module.forward_backward(mx.io.DataBatch(data, [mx.nd.array(rng.normal(size=shape[:1]))]))
        module.update()
    return module


@pytest.mark.parametrize("optimizer", ["adagrad", "rowwiseadagrad", "adam"])
@pytest.mark.usefixtures("compiled_at_once")
def test_a_whole_run_learns_what_the_plain_program_does(optimizer, ctx):
    shapes = [(24, 6)] * 3 + [(7, 6), (24, 2), (9, 1), (24, 11), (24, 6)]
    with passes.without(*REWRITES):
        plain = trained(mx.cpu(), optimizer, shapes).get_params()[0]
    module = trained(ctx, optimizer, shapes)
    for name, array in module.get_params()[0].items():
        np.testing.assert_allclose(array.asnumpy(), plain[name].asnumpy(), 1e-3, 1e-4, err_msg=name)
    sums = [row for row in module.explain().rows if row.kernel.startswith(("segment_sum", "check_terms"))]
    assert {row.shape[-1] for row in sums} == {8}
