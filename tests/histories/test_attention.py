"""Attention against a loop over the queries, on the references and on the tuned kernels."""

import tracemalloc

import numpy as np
import pytest

import symrt as mx
from symrt.training.module.replica import Replica
from tests.graphs.test_edge_operators import kernels
from tests.operators.records.histories import attention

NAMES = ("query", "key", "value")
LENGTHS = [0, 1, 70, 0, 17, 2, 0]  # 70 keys are more than one block, on either device
OFFSETS = np.cumsum([0, *LENGTHS[:-1]])
# Padding on the right, on the left for more than a block, in places, and everywhere.
MASK = np.array([np.arange(70) < 20, np.arange(70) > 65, np.arange(70) % 3 == 1, np.zeros(70, bool)])
CASES = {
    "histories": ([(90, 8)] * 3, {"offsets": OFFSETS}, {"num_heads": 2}),
    "causal histories": ([(90, 8)] * 3, {"offsets": OFFSETS}, {"num_heads": 2, "causal": True}),
    "padded": ([(4, 70, 4)] * 3, {"mask": MASK}, {}),
    "causal and padded": ([(4, 70, 4)] * 3, {"mask": MASK}, {"causal": True, "scale": 3.0}),
    "few queries and wider values": ([(4, 2, 6), (4, 70, 6), (4, 70, 74)], {"mask": MASK}, {"num_heads": 2}),
    "no mask": ([(2, 5, 6), (2, 5, 6), (2, 5, 2)], {}, {"num_heads": 2, "causal": True}),
}


def stepped(ctx, arrays, layout, settings, head, compiled=True):
    """The output, and the gradients of the query, the key and the value."""
    symbol = mx.sym.attention(*map(mx.sym.var, NAMES), **{name: mx.sym.var(name) for name in layout}, **settings)
    given = {name: mx.nd.array(array, ctx, "float32") for name, array in zip(NAMES, arrays)}
    gradients = {name: mx.nd.ones_like(array) for name, array in given.items()}
    given |= {name: mx.nd.array(array, ctx, array.dtype) for name, array in layout.items()}
    with kernels(compiled):
        executor = mx.sym.load_json(symbol.tojson()).bind(ctx, given, gradients)
        executor.forward(is_train=True)
        executor.backward(mx.nd.array(head, ctx, "float32"))
    if ctx == mx.cpu():
        assert ("attention (reference)" not in str(executor.explain())) == compiled
    return [array.asnumpy() for array in (*executor.outputs, *gradients.values())]


def assert_is_right(ctx, case, compiled=True):
    (shapes, layout, settings), rng = CASES[case], np.random.default_rng(0)
    arrays, head = [rng.normal(size=shape) for shape in shapes], rng.normal(size=(*shapes[0][:-1], shapes[2][-1]))
    out, *gradients = stepped(ctx, arrays, layout, settings, head, compiled)
    np.testing.assert_allclose(out, attention(*arrays, **layout, **settings), atol=2e-5)
    for at, gradient in enumerate(gradients):
        nudge = 1e-6 * rng.normal(size=gradient.shape)
        up, down = (
            attention(*arrays[:at], arrays[at] + sign * nudge, *arrays[at + 1 :], **layout, **settings)
            for sign in (1, -1)
        )
        assert (gradient * nudge).sum() == pytest.approx(((up - down) * head).sum() / 2, abs=1e-9), NAMES[at]


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_values_and_gradients(case, compiled):
    assert_is_right(mx.cpu(), case, compiled)


def test_heads_that_are_wider_than_a_vector():
    rng, layout, settings = np.random.default_rng(1), {"offsets": OFFSETS}, {"causal": True}
    *arrays, head = rng.normal(size=(4, 90, 70))
    for got, want in zip(*(stepped(mx.cpu(), arrays, layout, settings, head, compiled) for compiled in (True, False))):
        np.testing.assert_allclose(got, want, atol=2e-5)


@pytest.mark.parametrize("compiled", [False, True])
def test_what_padding_holds_never_matters_and_large_scores_do_not_overflow(compiled, ctx):
    query, key, value, head = np.random.default_rng(2).normal(size=(4, 4, 70, 4))
    wanted = attention(100 * query, key, value, mask=MASK)
    key[~MASK], value[~MASK] = np.inf, np.nan
    out, *gradients = stepped(ctx, [100 * query, key, value], {"mask": MASK}, {}, head, compiled)
    np.testing.assert_allclose(out, wanted, atol=1e-3)
    assert np.isfinite(gradients).all() and not gradients[1][~MASK].any() and not gradients[2][~MASK].any()


@pytest.mark.parametrize("compiled", [False, True])
def test_a_nan_shows_in_its_own_history_only(compiled):
    arrays = np.ones((3, 90, 4))
    arrays[1, 3] = np.nan
    out = stepped(mx.cpu(), arrays, {"offsets": OFFSETS}, {"causal": True}, np.ones((90, 4)), compiled)[0]
    assert np.flatnonzero(np.isnan(out[:, 0])).tolist() == list(range(3, 71))


@pytest.mark.parametrize("compiled", [False, True])
def test_memory_is_linear_in_the_tokens(compiled):
    tokens, layout = np.ones((3000, 4)), {"offsets": np.array([0])}
    stepped(mx.cpu(), [tokens[:9]] * 3, layout, {}, tokens[:9], compiled)  # compiling takes memory too
    tracemalloc.start()
    stepped(mx.cpu(), [tokens] * 3, layout, {}, tokens, compiled)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3000 * 3000 * 4 / 4


def test_one_program_serves_any_numbers_of_tokens_and_of_histories(monkeypatch, ctx):
    binds, compile_anew = [], Replica._compile
    monkeypatch.setattr(Replica, "_compile", lambda *arguments: binds.append(1) or compile_anew(*arguments))
    x, offsets, rng = mx.sym.var("x"), mx.sym.var("offsets"), np.random.default_rng(3)
    mixed = mx.sym.attention(x, x, x, offsets=offsets, causal=True)
    pooled = mx.sym.history_last(mixed, offsets) + mx.sym.history_sum(x, offsets) + mx.sym.var("y")
    module = mx.mod.Module(mx.sym.MakeLoss(pooled), ["x", "offsets", "y"], None, context=ctx)
    module.bind([("x", (9, 4)), mx.io.DataDesc("offsets", (2,), "int64"), ("y", (2, 4))], inputs_need_grad=True)
    module.init_params()
    for lengths in ([4, 5], [1], [2, 2, 3, 1], [1, 1, 1], [30]):
        tokens, ends = rng.normal(size=(sum(lengths), 4)), np.cumsum(lengths)
        module.forward_backward(mx.io.DataBatch([tokens, ends - lengths, np.zeros((len(lengths), 4))]))
        wanted = attention(*[tokens] * 3, offsets=ends - lengths, causal=True)[ends - 1]
        wanted += np.add.reduceat(tokens, ends - lengths)
        np.testing.assert_allclose(module.get_outputs()[0].asnumpy(), wanted, atol=1e-5)
    assert len(binds) == 1


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    ("offsets", "cause"),
    [([3, 6], r"\[0\] is 3"), ([0, 5, 2], r"\[2\] is 2"), ([0, 10**12], r"\[1\] is 1000"), ([0, -1], r"\[1\] is -1")],
)
def test_bad_offsets_are_refused(offsets, cause, compiled, ctx):
    ones = np.ones((6, 4))
    with pytest.raises(mx.MXNetError, match=f"offsets{cause}.*where each history starts"):
        stepped(ctx, [ones] * 3, {"offsets": np.array(offsets)}, {}, ones, compiled)


@pytest.mark.parametrize(
    ("shape", "settings", "cause"),
    [
        ((6, 4), {}, "with `offsets`"),
        ((6, 2, 4), {"offsets": [0]}, "with `offsets`"),
        ((6, 4), {"offsets": []}, "6 tokens, but no offsets"),
        ((6, 4), {"offsets": [0, 1.5]}, "not a whole number"),
        ((6, 4), {"offsets": [0], "mask": [1]}, "not both"),
        ((2, 3, 4), {"num_heads": 3}, "4 cannot be divided among 3 heads"),
        ((2, 3, 4), {"mask": [3, 1]}, "input 'mask' has shape"),
        ((1, 2, 4), {"mask": [[0, -1e9]]}, "must be 0 at padding"),
    ],
)
def test_mistakes_are_named(shape, settings, cause):
    settings = {name: mx.nd.array(value) if isinstance(value, list) else value for name, value in settings.items()}
    with pytest.raises(mx.MXNetError, match=cause):
        mx.nd.attention(*[mx.nd.ones(shape)] * 3, **settings).asnumpy()


def test_causal_attention_needs_as_many_queries_as_keys():
    with pytest.raises(mx.MXNetError, match="input 'query' has shape"):
        mx.nd.attention(mx.nd.ones((2, 1, 4)), *[mx.nd.ones((2, 3, 4))] * 2, causal=True)


def test_the_last_id_of_a_history_is_exact(ctx):
    ids, offsets = (mx.nd.array(np.array(values), ctx, "int64") for values in ([5, 2**62 + 1, 7], [0, 2, 2]))
    assert mx.nd.history_last(ids, offsets).asnumpy().tolist() == [2**62 + 1, 0, 7]


@pytest.mark.parametrize("histories", [0, 2])
@pytest.mark.parametrize("pool", ["history_last", "history_mean", "history_max"])
def test_a_batch_with_no_tokens(pool, histories, ctx):
    x, offsets = mx.sym.var("x"), mx.sym.var("offsets", dtype="int64")
    loss = mx.sym.MakeLoss(getattr(mx.sym, pool)(mx.sym.attention(x, x, x, offsets=offsets), offsets))
    arrays = {"x": mx.nd.array(np.ones((0, 4)), ctx), "offsets": mx.nd.array(np.zeros(histories), ctx, "int64")}
    executor = loss.bind(ctx, arrays, {"x": arrays["x"].copy()})
    executor.forward(is_train=True)
    executor.backward()
    np.testing.assert_array_equal(executor.outputs[0].asnumpy(), np.zeros((histories, 4)))
