"""Dropout, normalization, clipping and accumulation stay inside a step's graphs, and give what the CPU does."""

import numpy as np
import pytest
import scipy.sparse

import symrt as mx
from symrt.ops.core.kernel import USE_TUNED
from symrt.ops.core.record import OPERATORS
from symrt.ops.cuda import totals
from symrt.ops.cuda.recording import SWITCH
from symrt.runtime.eager import invoke
from tests.cuda.mock import counted

S, IDS, COLUMNS = mx.sym, 30, 40
STEPS = {
    "batch_norm": {"between": lambda x: S.BatchNorm(x, fix_gamma=False, name="norm")},
    "layer_norm": {"between": lambda x: S.LayerNorm(x, name="norm")},
    "clipping": {"clip_global_norm": 0.5},
    "accumulation": {"accumulate": 3},
    "both, undeclared": {"accumulate": 2, "clip_global_norm": 0.5, "declared": False, "optimizer": "adam"},
    "dropout": {"between": S.Dropout, "on_entries": S.Dropout},
}


def build(ctx, between=S.tanh, on_entries=S.square, declared=True, optimizer="sgd", **options):
    rows = S.Embedding(S.var("ids"), None, IDS, 4, sparse_grad=declared, name="table")
    deep = S.FullyConnected(S.tanh(between(S.FullyConnected(rows, num_hidden=8, name="a"))), num_hidden=1, name="b")
    wide = S.dot(on_entries(S.var("x", stype="csr")), S.var("w_weight", shape=(COLUMNS, 1)))
    module = mx.mod.Module(S.LinearRegressionOutput(wide + deep, name="y"), ["x", "ids"], ["y_label"], context=ctx)
    module.bind([("x", (8, COLUMNS)), ("ids", (8,))], [("y_label", (8,))])
    module.init_params(mx.init.Zero())
    rng, (arguments, auxiliary) = np.random.default_rng(0), module.get_params()
    module.set_params({name: mx.nd.array(rng.normal(size=a.shape)) for name, a in arguments.items()}, auxiliary)
    module.init_optimizer(None, optimizer, {"learning_rate": 0.1}, **options)
    return module


def train(module, seed, rows=8):
    rng = np.random.default_rng(seed)
    x = scipy.sparse.random(rows, COLUMNS, rng.uniform(0.05, 0.15), "csr", "float32", rng)
    data = [mx.nd.sparse.csr_matrix(x), mx.nd.array(rng.integers(0, IDS, rows))]
    module.forward_backward(mx.io.DataBatch(data, [mx.nd.array(rng.normal(size=rows))]))
    module.update()


def values(module):
    return np.concatenate([a.asnumpy().ravel() for part in module.get_params() for _, a in sorted(part.items())])


@pytest.mark.parametrize("name", [name for name in STEPS if name != "dropout"])
def test_it_learns_what_the_cpu_does_as_sizes_change(name, ctx):
    got, want = build(ctx, **STEPS[name]), build(mx.cpu(), **STEPS[name])
    for seed, rows in enumerate([8] * 12 + [5, 8, 5, 5, 8, 8]):
        train(got, seed, rows), train(want, seed, rows)
    np.testing.assert_allclose(values(got), values(want), 1e-4, 1e-5)


@pytest.mark.emulated
@pytest.mark.parametrize("name", STEPS)
def test_a_step_is_graphs_for_each_size_that_comes_back(name, ctx):
    module, batches = build(ctx, **STEPS[name]), STEPS[name].get("accumulate", 1)
    for rows in (8, 5) * 3:
        for seed in range(batches):
            train(module, seed, rows)
    for rows in (8, 5):
        mx.nd.waitall()
        calls = counted(lambda rows=rows: [train(module, 9 + seed, rows) for seed in range(batches)])
        assert (calls["wait"], calls["library"], calls["copy"], calls["fill"]) == (0, 0, 0, 0)
        assert calls["graph_launch"] == 2 * batches + (batches > 1)
        # Two copies of each batch's inputs, and perhaps the seeds or Adam's rate
        assert calls["launch"] == 2 * batches + (name == "dropout" or "optimizer" in STEPS[name])


def test_a_total_that_was_read_or_restored_goes_on(ctx, tmp_path):
    got, want = (build(where, accumulate=3) for where in (ctx, mx.cpu()))
    for seed in range(15):
        train(got, seed), train(want, seed)
        if seed in (6, 10):
            got.save_optimizer_states(tmp_path / "states")
        if seed == 10:
            got.load_optimizer_states(tmp_path / "states")
    np.testing.assert_allclose(values(got), values(want), 1e-4, 1e-5)


def test_a_total_keeps_its_rows_if_memory_runs_out(ctx, monkeypatch):
    def refuse(*_):
        raise mx.MXNetError("cannot allocate")

    module = build(ctx, accumulate=3)
    train(module, 0)
    total = module._parameters.totals()["table_weight"]
    before = total.asnumpy()
    monkeypatch.setattr(totals, "group", refuse)
    with pytest.raises(mx.MXNetError, match="cannot allocate"):
        train(module, 1)
    assert before.any()
    np.testing.assert_array_equal(total.asnumpy(), before)


def test_a_seed_repeats_dropout_with_or_without_graphs(ctx, monkeypatch):
    def run(seed):
        mx.random.seed(seed)
        module = build(ctx, **STEPS["dropout"])
        for number in range(4):
            train(module, number)
        return values(module)

    first, other = run(1), run(2)
    monkeypatch.setenv(SWITCH, "0")
    np.testing.assert_array_equal(run(1), first)
    assert (first != other).any()


@pytest.mark.parametrize(
    ("shape", "axes", "dtype", "stype"),
    [
        ((5, 8), (), "float32", "default"),
        ((3, 2, 3, 4), (2,), "float32", "default"),
        ((4, 3, 5), (0, 2), "float16", "default"),
        ((6, 9), (), "float64", "csr"),
    ],
)
def test_dropout_has_the_mask_of_its_reference(shape, axes, dtype, stype, ctx):
    rng = np.random.default_rng(0)
    data = rng.normal(size=shape) * (rng.random(shape) < 0.7)
    data[1] = 0
    seed = mx.nd.array([12345], ctx, "int64")._buffer

    def dropped(is_tuned, x):
        op, token = OPERATORS["_drop_csr" if stype == "csr" else "_drop"], USE_TUNED.set(is_tuned)
        try:
            attrs = op.parse({"p": 0.25, "shared": axes} | ({} if stype == "csr" else {"num_args": 2}))
            return mx.nd.NDArray._wrap(invoke(op, attrs, [x._buffer, seed], ctx._device)[0]).asnumpy()
        finally:
            USE_TUNED.reset(token)

    x = mx.nd.array(data, ctx, dtype).tostype(stype)
    got = dropped(True, x)
    np.testing.assert_allclose(got, dropped(False, x), 2 * np.finfo(dtype).eps)
    assert 0 < np.count_nonzero(got) < np.count_nonzero(data)


@pytest.mark.parametrize(("shape", "axis"), [((70, 3), 1), ((33, 2, 5), 1), ((3, 40), 0), ((1, 4), -1)])
def test_batch_statistics_survive_a_large_mean(shape, axis, ctx):
    x = (1e4 + np.random.default_rng(0).normal(size=shape)).astype("float32")
    symbol = S.BatchNorm(S.var("x"), axis=axis, eps=1e-3, output_mean_var=True)
    _, mean, inverse = symbol.simple_bind(ctx, "null", x=shape).forward(True, x=x)
    others = tuple(other for other in range(x.ndim) if other != axis % x.ndim)
    np.testing.assert_allclose(mean.asnumpy(), x.mean(others, "float64"), 1e-7)
    np.testing.assert_allclose(inverse.asnumpy(), (x.var(others, "float64") + 1e-3) ** -0.5, 1e-5)
