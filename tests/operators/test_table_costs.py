"""Any operator that is given a declared table costs the same at every height, or `explain()` says that it does not."""

import numpy as np
import pytest
import scipy.sparse

import symrt as mx
from symrt.graph import passes
from symrt.ops.core.kernel import USE_TUNED
from tests.operators.calling import function_of
from tests.operators.record import load_records

S = mx.sym
RECORDS = [record for record in load_records().values() if not record.updates and record.samples[0].inputs]
HEIGHTS = 1009, 2003
ONLY_FOR_ITS_SHAPE = {("reshape_like", 1), ("broadcast_like", 1)}  # the work is on the other input
READ_BY_ROWS = """
    Embedding EmbeddingBag _contrib_SparseEmbedding _sparse_at_columns _sparse_row_penalty _sparse_sddmm
    _sparse_spmm take
"""


@pytest.fixture
def on_references():
    token = USE_TUNED.set(False)
    yield
    USE_TUNED.reset(token)


def explained(record, sample, place, height):
    """With input `place` as a table of this height, and such other sizes as must follow. None, if it cannot be one."""
    arrays = sample.arrays("float32")
    shapes, stypes = [array.shape for array in arrays], dict(enumerate(record.stypes))
    attrs = sample.attrs | ({"input_dim": height} if "input_dim" in sample.attrs else {})
    rows = shapes[place][0]
    alone = [(height, *shape[1:]) if at == place else shape for at, shape in enumerate(shapes)]
    by_columns = [(*alone[0][:-1], height), *alone[1:]]
    alike = [(height, *shape[1:]) if shape[0] == rows else shape for shape in shapes]
    for tried in (alone, by_columns, alike):
        variables = [
            S.var(f"x{at}", shape=shape, dtype=array.dtype, stype=stypes.get(at), sparse_grad=at == place)
            for at, (shape, array) in enumerate(zip(tried, arrays))
        ]
        try:
            net = function_of(S, record.name)(*variables, **attrs)
            return net.simple_bind(mx.cpu(), {f"x{place}": "write"}, fallback="allow").explain()
        except mx.MXNetError:
            continue
    return None


def work_of(explanation):
    return [str(row.shape) for row in explanation.rows if row.stype == "default" and row.kernel not in ("view", "none")]


def test_no_operator_costs_the_height_in_silence(on_references):
    silent, by_rows, tried = [], set(), set()
    for record in RECORDS:
        for sample in record.samples[:2]:
            for place in sample.variable_positions():
                if place < len(record.stypes):
                    continue
                low, high = (explained(record, sample, place, height) for height in HEIGHTS)
                if low is None or high is None:
                    continue
                tried.add(record.name)
                if work_of(low) == work_of(high):
                    by_rows.update([] if high.whole_costs else [record.name])
                elif not (high.whole_costs or high.densifications or (record.name, place) in ONLY_FOR_ITS_SHAPE):
                    silent.append((record.name, place))
    assert not silent, str(silent)
    assert by_rows >= set(READ_BY_ROWS.split()) and len(tried) > 0.8 * len(RECORDS)


X, H, IDS = S.var("x", stype="csr"), S.var("h"), S.var("ids", dtype="int64")
ROWS, WIDTH = 4, 3


def layer(table):
    return S.FullyConnected(H, table, S.var("t_bias"), num_hidden=HEIGHTS[0])


# Each has a function of (x, h, ids, table, bias) that gives the same.
SAMPLED = {
    "sddmm": (lambda t: S.sparse.sddmm(X, H, t), lambda x, h, ids, t, b: (h @ t.T)[x.nonzero()]),
    "spmm": (lambda t: S.sparse.spmm(X, S.sparse.values(X), t), lambda x, h, ids, t, b: x @ t),
    "at_columns": (lambda t: S.sparse.at_columns(X, S.tanh(t)), lambda x, h, ids, t, b: np.tanh(t[x.indices])),
    "dot": (lambda t: S.take(S.dot(H, t, transpose_b=True), IDS, axis=1), lambda x, h, ids, t, b: h @ t[ids].T),
    "transpose": (lambda t: S.take(S.dot(H, S.transpose(t)), IDS, axis=1), lambda x, h, ids, t, b: h @ t[ids].T),
    "layer": (lambda t: S.take(layer(t), IDS, axis=-1), lambda x, h, ids, t, b: h @ t[ids].T + b[ids]),
    "pick": (lambda t: S.pick(layer(t), IDS), lambda x, h, ids, t, b: (h * t[ids]).sum(1) + b[ids]),
}


@pytest.mark.parametrize("declared", [{}, {"sparse_grad": True, "stype": "row_sparse"}], ids=["plain", "declared"])
@pytest.mark.parametrize("name", SAMPLED)
def test_a_sampled_output_costs_its_rows_and_learns_the_same(name, declared, ctx):
    (read, expected), height, rng = SAMPLED[name], HEIGHTS[0], np.random.default_rng(0)
    net = S.MakeLoss(S.square(read(S.var("t_weight", shape=(height, WIDTH), **declared)) - 1))
    names = [one for one in ("x", "h", "ids") if one in net.list_arguments()]
    first = {"t_weight": rng.normal(size=(height, WIDTH)), "t_bias": rng.normal(size=height)}

    def draw():
        x = scipy.sparse.random_array((ROWS, 12), density=0.3, format="csr", dtype="float32", rng=rng)
        x.resize(ROWS, height)
        return {"x": x, "h": rng.normal(size=(ROWS, WIDTH)).astype("f"), "ids": rng.integers(6, size=ROWS)}

    def trained(fallback):
        module = mx.mod.Module(net, names, None, context=ctx)
        module.bind([mx.io.DataDesc(one, feeds[0][one].shape, feeds[0][one].dtype) for one in names], fallback=fallback)
        module.set_params(
            {key: mx.nd.array(value, dtype="float32") for key, value in first.items()}, {}, allow_extra=True
        )
        module.init_optimizer(optimizer="sgd", optimizer_params={"learning_rate": 0.05, "rescale_grad": 1})
        for feed in feeds:
            module.forward_backward(mx.io.DataBatch([feed[one] for one in names]))
            if feed is feeds[0]:
                want = (expected(*feed.values(), *first.values()) - 1) ** 2
                np.testing.assert_allclose(module.get_outputs()[0].asnumpy(), want, 1e-4, 1e-5)
            module.update()
        return module

    feeds = [draw() for _ in range(4)]
    module = trained("strict")
    assert not any(str(height) in shape for shape in work_of(module.explain()))
    with passes.without("sample_outputs", "demand_rows"):
        plain = trained("allow").get_params()[0]
    for key, array in module.get_params()[0].items():
        np.testing.assert_allclose(array.asnumpy(), plain[key].asnumpy(), 1e-4, 1e-5)


def test_two_lookups_in_a_short_table_raise_no_alarm():
    table = S.var("t", shape=(9000, 8), sparse_grad=True)
    history, target = (
        S.sum(S.take(table, S.var(name, shape=shape))) for name, shape in (("a", (256, 50)), ("b", (256,)))
    )
    assert (
        not S.MakeLoss(history + target).simple_bind(mx.cpu(), {"t": "write"}, fallback="strict").explain().whole_costs
    )


def test_the_advice_for_a_tied_output_layer_can_be_followed():
    table = S.var("t", shape=(HEIGHTS[0], WIDTH))
    logits = S.dot(S.take(table, S.var("a", shape=(ROWS,))), table, transpose_b=True)
    with pytest.raises(mx.MXNetError, match=r"take\(\.\.\., axis=1\)"):
        logits.simple_bind(mx.cpu(), "null", fallback="strict")
    S.take(logits, S.var("b", shape=(9,)), axis=1).simple_bind(mx.cpu(), "null", fallback="strict")
