"""Penalties, dropout of rows, padding and pooling: each gives the dense answer at the cost of the batch."""

import contextlib

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import symrt as mx
from symrt.graph import passes
from symrt.ops.core.kernel import USE_TUNED

sym, HEIGHT, WIDTH, ROWS, PAD = mx.sym, 1009, 8, 12, 7
RNG = np.random.default_rng(0)
TABLE = RNG.normal(size=(HEIGHT, WIDTH)).astype("f")
IDS = np.where(RNG.random((ROWS, 5)) < 0.4, PAD, RNG.integers(0, 30, (ROWS, 5)))
IDS[0] = PAD
MATRIX = np.zeros((ROWS, HEIGHT), "f")
np.add.at(MATRIX, (np.arange(ROWS)[:, None], IDS), IDS != PAD)
SIZES = {"input_dim": HEIGHT, "output_dim": WIDTH}
ids, x = sym.var("ids"), sym.var("x", stype="csr")


@pytest.fixture(params=["tuned", "reference"])
def kernels(request):
    token = USE_TUNED.set(request.param == "tuned")
    yield
    USE_TUNED.reset(token)


def table(**declared):
    return sym.var("t_weight", shape=TABLE.shape, **declared)


def batch_for(module, given=IDS):
    arrays = {"ids": given, "other": given[::-1].copy(), "x": scipy.sparse.csr_matrix(MATRIX)}
    return mx.io.DataBatch([(mx.nd.sparse.array if n == "x" else mx.nd.array)(arrays[n]) for n in module.data_names])


def bound(net, ctx, optimizer="sgd", **settings):
    shapes = {"ids": IDS.shape, "other": IDS.shape, "x": MATRIX.shape}
    names = [name for name in net.list_arguments() if name in shapes]
    module = mx.mod.Module(net, names, [], context=ctx)
    module.bind([(name, shapes[name]) for name in names], fallback="allow")
    module.init_params(arg_params={"t_weight": mx.nd.array(TABLE)})
    module.init_optimizer(optimizer=optimizer, optimizer_params={"learning_rate": 0.5, "rescale_grad": 1, **settings})
    return module


def step(module, given=IDS):
    """The first output, its head gradient, and the table afterwards."""
    module.forward(batch_for(module, given), is_train=True)
    heads = [np.random.default_rng(1).normal(size=out.shape).astype("f") for out in module.get_outputs()]
    module.backward([mx.nd.array(head) for head in heads])
    module.update()
    return module.get_outputs()[0].asnumpy(), heads[0], module.get_params()[0]["t_weight"].asnumpy()


def assert_costs_the_batch(module):
    explanation = module.explain()
    working = [row for row in explanation.rows if row.kernel != "none"]
    assert [row for row in working if HEIGHT in row.shape] == []
    assert not explanation.whole_costs
    assert not explanation.densifications
    return sum(row.kernel.startswith("group") for row in working)


READS = {
    "lookup": lambda t: (sym.Embedding(ids, t, **SIZES, sparse_grad=True), ids, {}),
    "dense lookup": lambda t: (sym.Embedding(ids, t, **SIZES), ids, {}),
    "padded lookup": lambda t: (sym.Embedding(ids, t, **SIZES, padding_idx=PAD), ids, {"padding_idx": PAD}),
    "product": lambda t: (sym.dot(x, t), x, {}),
}


@pytest.mark.parametrize("read", READS)
@pytest.mark.parametrize("scale", [1, 3], ids=["of the table", "of a function of it"])
def test_a_penalty_counts_each_row_once_and_shares_the_grouping(read, scale, kernels, ctx):
    t = table() if scale == 1 else table() * scale
    rows, batch, options = READS[read](t)
    module = bound(sym.Group([sym.sparse.row_penalty(t, batch, **options), rows * 0]), ctx)
    is_used = np.isin(np.arange(HEIGHT), IDS if read in ("lookup", "dense lookup") else IDS[IDS != PAD])[:, None]
    penalty, head, after = step(module)
    assert_allclose(penalty, np.sum((scale * TABLE * is_used) ** 2), rtol=1e-5)
    assert_allclose(after, TABLE - 0.5 * head * 2 * scale**2 * TABLE * is_used, rtol=1e-5, atol=1e-5)
    assert assert_costs_the_batch(module) == 1


@pytest.mark.parametrize("read", ["lookup", "product"])
def test_a_penalty_keeps_a_gradient_row_sparse(read, ctx):
    t = table()
    rows, batch, _ = READS[read](t)
    module = bound(sym.Group([rows, sym.MakeLoss(0.1 * sym.sparse.row_penalty(t, batch, ord=1))]), ctx, "adam")
    assert_array_equal((step(module)[2] != TABLE).any(1).nonzero()[0], np.unique(IDS[(IDS != PAD) | (batch is ids)]))
    assert_costs_the_batch(module)


def machine(v):
    return sym.square(sym.dot(x, v)) - sym.dot(sym.square(x), sym.square(v))


def two_lookups(v):
    return sym.Embedding(ids, v, **SIZES) * sym.Embedding(sym.var("other"), v, **SIZES)


@pytest.mark.parametrize("read", [lambda v: sym.Embedding(ids, v, **SIZES), machine, two_lookups])
@pytest.mark.parametrize("stype", ["default", "row_sparse"])
@pytest.mark.parametrize("axes", [(1,), ()])
def test_dropout_of_a_table_computes_only_the_rows_that_are_read(read, stype, axes, ctx):
    results, t = [], table(stype=stype)
    for switch in passes.without("demand_rows"), contextlib.nullcontext():
        with switch:
            module = bound(read(sym.Dropout(t, 0.5, axes=axes)), ctx)
        mx.random.seed(3)
        results.append(step(module))
    for whole, in_part in zip(*results):
        assert_allclose(in_part, whole, rtol=1e-4, atol=1e-4)
    assert_costs_the_batch(module)


def test_a_dropped_row_is_dropped_for_every_id_that_names_it(kernels, ctx):
    mx.random.seed(0)
    t = table()
    out, _, after = step(bound(sym.Embedding(ids, sym.Dropout(t, 0.5, axes=(1,)), **SIZES), ctx))
    is_kept = (after != TABLE).all(1)
    assert 0.2 < is_kept[np.unique(IDS)].mean() < 0.8
    assert_array_equal(out, (2 * TABLE * is_kept[:, None])[IDS])


@pytest.mark.parametrize("mode", ["mean", "sum"])
@pytest.mark.parametrize("data", [ids, x], ids=["ids", "csr"])
def test_a_bag_pools_its_rows(mode, data, kernels, ctx):
    padding = {"padding_idx": PAD} if data is ids else {}
    module = bound(sym.EmbeddingBag(data, table(), **SIZES, mode=mode, **padding), ctx)
    shares = MATRIX / MATRIX.sum(1, keepdims=True).clip(1) if mode == "mean" else MATRIX
    out, head, after = step(module)
    assert_allclose(out, shares @ TABLE, atol=1e-5)
    assert_allclose(after, TABLE - 0.5 * shares.T @ head, atol=1e-5)
    assert_costs_the_batch(module)


def test_the_padding_row_is_never_read_and_is_not_stored_in_the_gradient(ctx):
    poisoned = mx.nd.array(np.where(np.arange(HEIGHT)[:, None] == PAD, np.nan, TABLE), ctx, "float32")
    net, gradient = (
        sym.Embedding(ids, table(), **SIZES, sparse_grad=True, padding_idx=PAD),
        poisoned.tostype("row_sparse"),
    )
    executor = net.bind(ctx, [mx.nd.array(IDS, ctx), poisoned], {"t_weight": gradient})
    assert_array_equal(executor.forward(is_train=True)[0].asnumpy(), TABLE[IDS] * (IDS != PAD)[..., None])
    executor.backward(np.ones((*IDS.shape, WIDTH)))
    assert_array_equal(gradient.indices.asnumpy(), np.unique(IDS[IDS != PAD]))
    assert_array_equal(gradient.asnumpy()[:, 0], MATRIX.sum(0))


@pytest.mark.parametrize("sparse_grad", [False, True])
@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_decay_leaves_the_padding_row_alone(sparse_grad, optimizer, ctx):
    net = sym.Embedding(ids, table(), **SIZES, sparse_grad=sparse_grad, padding_idx=PAD)
    module = bound(net, ctx, optimizer, wd=0.1)
    for given in IDS, np.full_like(IDS, PAD):
        has_moved = (step(module, given)[2] != TABLE).any(1)
        assert_array_equal(has_moved, MATRIX.any(0) if sparse_grad else np.arange(HEIGHT) != PAD)


def test_another_use_of_the_table_may_train_the_padding_row(ctx):
    t = table()
    module = bound(sym.Embedding(ids, t, **SIZES, padding_idx=PAD) + sym.take(t, ids), ctx, wd=0.1)
    assert (step(module)[2] != TABLE)[PAD].all()


def test_padding_changes_neither_old_calls_nor_their_files():
    net = sym.Embedding(ids, table(), HEIGHT, WIDTH, "float32", True, "named")
    assert net.name == "named"
    assert "padding_idx" not in net.tojson()


@pytest.mark.parametrize(
    ("net", "cause"),
    [
        (sym.Embedding(ids, table(), **SIZES, padding_idx=HEIGHT), "padding_idx is 1009, but the table has 1009"),
        (sym.EmbeddingBag(x, table(), **SIZES, padding_idx=0), "a csr batch has no padding"),
        (sym.sparse.row_penalty(sym.slice_axis(table(), 0, 0, 9), x), "1009 columns, but the table has 9 rows"),
        (sym.sparse.row_penalty(table(), sym.cast_storage(x, "default")), "declare it with stype='csr'"),
        (sym.sparse.row_penalty(table(), ids, ord=3), "ord must be 1 or 2"),
    ],
)
def test_mistakes_are_named(net, cause):
    with pytest.raises(mx.MXNetError, match=cause):
        bound(net, mx.cpu())
