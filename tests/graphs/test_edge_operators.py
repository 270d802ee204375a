"""Operators on edges and segments against dense float64 references, on the references and on the tuned kernels."""

import contextlib
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp

import symrt as mx
from symrt.runtime.program import HOT_FROM
from symrt.training.module import replica

S = mx.sym.sparse
HEADS, WIDTH = 3, 5


@contextlib.contextmanager
def kernels(compiled):
    token = HOT_FROM.set(0 if compiled else 2**60)
    try:
        yield
    finally:
        HOT_FROM.reset(token)


def awkward_mask(rows=9, columns=3000, seed=0):
    """It has empty rows and columns, and one very long row."""
    mask = np.random.default_rng(seed).random((rows, columns)) < 4 / columns
    mask[[0, 4, -1]], mask[2] = False, True
    mask[:, 1] = False
    return mask


def csr(matrix, ctx, dtype="float32"):
    return mx.nd.sparse.csr_matrix(sp.csr_matrix(matrix.astype(dtype)), ctx=ctx, dtype=dtype)


def run(symbol, ctx, arrays, constants):
    """The output, the random gradient that it was given, and those of `arrays`."""
    args = {name: mx.nd.array(array, ctx) for name, array in arrays.items()}
    gradients = {name: mx.nd.ones(array.shape, ctx) for name, array in arrays.items()}
    executor = mx.sym.load_json(symbol.tojson()).bind(ctx, args | constants, gradients, fallback="error")
    out = executor.forward(is_train=True)[0].asnumpy()
    head = np.random.default_rng(1).normal(size=out.shape)
    executor.backward(mx.nd.array(head, ctx))
    return out, head, {name: gradient.asnumpy() for name, gradient in gradients.items()}


def close(got, want):
    np.testing.assert_allclose(got, want, rtol=2e-4, atol=2e-5)


def attention(graph):
    query, key, value, own, theirs = map(mx.sym.var, ["query", "key", "value", "own", "theirs"])
    scores = S.sddmm(graph, query, key) + S.at_rows(graph, own) * S.at_columns(graph, theirs)
    return S.spmm(graph, S.edge_softmax(graph, scores), value)


def attention_inputs(mask):
    (rows, columns), rng = mask.shape, np.random.default_rng(2)
    shapes = {"query": (rows, HEADS, WIDTH), "own": (rows, HEADS), "theirs": (columns, HEADS)}
    shapes |= dict.fromkeys(["key", "value"], (columns, HEADS, WIDTH))
    return {name: rng.normal(size=shape) for name, shape in shapes.items()}


def dense_attention(mask, head, query, key, value, own, theirs):
    scores = np.einsum("rhw,chw->rch", query, key) + own[:, None] * theirs
    powers = np.exp(scores) * mask[:, :, None]
    weights = powers / np.maximum(powers.sum(axis=1, keepdims=True), 1e-300)
    by_weight = np.einsum("rhw,chw->rch", head, value)
    by_score = weights * (by_weight - (weights * by_weight).sum(axis=1, keepdims=True))
    return np.einsum("rch,chw->rhw", weights, value), {
        "query": np.einsum("rch,chw->rhw", by_score, key),
        "key": np.einsum("rch,rhw->chw", by_score, query),
        "value": np.einsum("rch,rhw->chw", weights, head),
        "own": np.einsum("rch,ch->rh", by_score, theirs),
        "theirs": np.einsum("rch,rh->ch", by_score, own),
    }


def assert_attention_is_right(ctx):
    mask = awkward_mask()
    arrays = attention_inputs(mask)
    out, head, gradients = run(attention(mx.sym.var("graph", stype="csr")), ctx, arrays, {"graph": csr(mask, ctx)})
    want, slopes = dense_attention(mask, head, **arrays)
    close(out, want)
    for name, slope in slopes.items():
        close(gradients[name], slope)


@pytest.mark.parametrize("compiled", [False, True])
def test_attention_with_several_heads(compiled):
    with kernels(compiled):
        assert_attention_is_right(mx.cpu())


def test_rows_wider_than_a_vector(ctx):
    mask, rng = awkward_mask(columns=40), np.random.default_rng(3)
    lhs, rhs = rng.normal(size=(9, 37)), rng.normal(size=(40, 37))
    symbol = S.sddmm(mx.sym.var("graph", stype="csr"), mx.sym.var("lhs"), mx.sym.var("rhs"))
    with kernels(True):
        out, head, gradients = run(symbol, ctx, {"lhs": lhs, "rhs": rhs}, {"graph": csr(mask, ctx)})
    spread = np.zeros(mask.shape)
    spread[mask] = head
    close(out, (lhs @ rhs.T)[mask])
    close(gradients["lhs"], spread @ rhs)
    close(gradients["rhs"], spread.T @ lhs)


def dense_segments(name, data, ids, count, head):
    out, slopes = np.zeros((len(data) if name == "softmax" else count, data.shape[1])), np.zeros(data.shape)
    for number in set(ids):
        own = ids == number
        part = data[own]
        if name == "softmax":
            powers = np.exp(part - part.max(axis=0))
            out[own] = y = powers / powers.sum(axis=0)
            slopes[own] = y * (head[own] - (y * head[own]).sum(axis=0))
        else:
            out[number] = getattr(part, name)(axis=0)
            shares = part == out[number] if name == "max" else np.ones(part.shape)
            slopes[own] = head[number] * (shares if name == "sum" else shares / shares.sum(axis=0))
    return out, slopes


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("by_id", [False, True])
@pytest.mark.parametrize("name", ["sum", "mean", "max", "softmax"])
def test_segments_with_ties_and_large_values(name, by_id, compiled, ctx):
    mask, rng, x = awkward_mask(), np.random.default_rng(4), mx.sym.var("x")
    ids = mask.nonzero()[0]
    data = rng.integers(-3, 3, (len(ids), HEADS)) + np.array([-500.0, 0, 500])
    if by_id:
        ids = rng.permutation(ids)
        symbol, constant = getattr(mx.sym, f"segment_{name}")(x, mx.sym.var("by"), len(mask)), mx.nd.array(ids, ctx)
    else:
        symbol, constant = getattr(S, f"edge_{name}")(mx.sym.var("by", stype="csr"), x), csr(mask, ctx)
    with kernels(compiled):
        out, head, gradients = run(symbol, ctx, {"x": data}, {"by": constant})
    want, slopes = dense_segments(name, data, ids, len(mask), head)
    close(out, want)
    close(gradients["x"], slopes)


def test_an_output_follows_the_number_of_entries(ctx):
    graph = mx.sym.var("graph", stype="csr")
    symbol = S.values(graph * 2) + S.values(graph)
    assert symbol.infer_shape(graph=(9, 30)) == ([(9, 30)], [(0,)], [])
    executor = symbol.simple_bind(ctx, graph=(9, 30), grad_req="null")
    module = mx.mod.Module(symbol, ["graph"], None, context=ctx)
    module.bind([("graph", (9, 30))], for_training=False)
    module.init_params()
    (output,) = executor.outputs
    for share in (0.1, 0.9, 0, 0.4):
        matrix = sp.random(9, 30, share, format="csr", random_state=0)
        executor.forward(graph=csr(matrix, ctx))
        module.forward(mx.io.DataBatch([csr(matrix, ctx)]))
        close(output.asnumpy(), 3 * matrix.data)
        close(module.get_outputs()[0].asnumpy(), 3 * matrix.data)


def test_the_length_alone_may_be_used(ctx):
    graph, mask = mx.sym.var("graph", stype="csr"), awkward_mask(columns=30)
    degrees = S.edge_sum(graph, mx.sym.ones_like(S.values(graph)))
    close(degrees.eval(ctx, graph=csr(mask, ctx))[0].asnumpy(), mask.sum(axis=1))


def test_one_known_length_serves_every_array_of_the_pattern():
    graph, bias = mx.sym.var("graph", stype="csr"), mx.sym.var("bias")
    scores = mx.sym.broadcast_add(S.values(graph), mx.sym.var("given", shape=(7,)))
    both = mx.sym.Group([S.edge_softmax(graph, scores), S.values(abs(graph)) + bias])
    assert both.infer_shape(graph=(3, 4)) == ([(3, 4), (7,), (7,)], [(7,), (7,)], [])
    with pytest.raises(mx.MXNetError, match="cannot infer the shape of 'bias'"):
        (S.values(graph) + bias).simple_bind(mx.cpu(), graph=(3, 4))


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("length", [0, 3, 90])
@pytest.mark.parametrize("name", ["with_values", "edge_sum", "edge_softmax", "spmm"])
def test_a_wrong_number_of_values_is_refused(name, length, compiled, ctx):
    shape = (length,) if name == "with_values" else (length, HEADS)
    arrays = {"graph": csr(np.eye(4), ctx), "values": mx.nd.ones(shape, ctx)}
    arrays |= {"data": mx.nd.ones((4, HEADS, WIDTH), ctx)} if name == "spmm" else {}
    message = f"stores 4 entries, but the values that go with it are {length}"
    with kernels(compiled), pytest.raises(mx.MXNetError, match=message):
        getattr(S, name)(*map(mx.sym.var, arrays)).eval(ctx, **arrays)
    with pytest.raises(mx.MXNetError, match=message):
        getattr(mx.nd.sparse, name)(*arrays.values())


def test_other_mistakes(ctx):
    graph, matrix = mx.sym.var("graph", stype="csr"), csr(np.eye(4), ctx)
    with pytest.raises(mx.MXNetError, match="must be a csr array"):
        mx.nd.sparse.values(mx.nd.ones((2, 2), ctx))
    with pytest.raises(mx.MXNetError, match="out of range for a size of 4"):
        mx.nd.segment_sum(mx.nd.ones(2, ctx), mx.nd.array([0, 4], ctx), 4).asnumpy()
    values = S.values(graph)
    for symbol in (mx.sym.reshape(values, (2, -1)), mx.sym.MakeLoss(values.expand_dims(1), normalization="batch")):
        with pytest.raises(mx.MXNetError, match="give `num_entries`"):
            symbol.simple_bind(ctx, graph=(4, 4))
    assert mx.sym.reshape(S.values(graph, num_entries=4), (2, -1)).eval(ctx, graph=matrix)[0].shape == (2, 2)


def test_blocks_of_changing_sizes_bind_once(ctx, monkeypatch):
    built, program = [], replica.Program
    monkeypatch.setattr(replica, "Program", lambda *arguments: built.append(0) or program(*arguments))
    symbol, module = attention(mx.sym.var("graph", stype="csr")), None
    for seed, (rows, columns) in enumerate([(9, 40), (12, 31), (7, 90), (20, 55)]):
        mask = awkward_mask(rows, columns, seed)
        arrays = attention_inputs(mask)
        batch = mx.io.DataBatch([csr(mask, ctx), *(mx.nd.array(array, ctx) for array in arrays.values())])
        with kernels(True):
            if module is None:
                module = mx.mod.Module(symbol, ["graph", *arrays], None, context=ctx)
                shapes = [(name, array.shape) for name, array in zip(module.data_names, batch.data)]
                module.bind(shapes, inputs_need_grad=True)
                module.init_params()
            module.forward(batch, is_train=True)
        head = np.random.default_rng(seed).normal(size=(rows, HEADS, WIDTH))
        module.backward([mx.nd.array(head, ctx)])
        want, slopes = dense_attention(mask, head, **arrays)
        close(module.get_outputs()[0].asnumpy(), want)
        for name, gradient in zip(arrays, module.get_input_grads()[1:]):
            close(gradient.asnumpy(), slopes[name])
    assert len(built) == 1


def test_memory_follows_the_edges_of_a_million_nodes():
    size = 1_000_000
    ring = sp.csr_matrix((np.ones(size, "float32"), (np.arange(size) + 1) % size, np.arange(size + 1)))
    graph, x = mx.sym.var("graph", stype="csr", sparse_grad=True), mx.sym.var("x")
    symbol = mx.sym.dot(S.row_softmax(graph * mx.sym.dot(x, mx.sym.transpose(x))), x)
    rows = np.random.default_rng(5).normal(size=(size, 2)).astype("float32")

    def step():
        executor = symbol.simple_bind(mx.cpu(), graph=ring.shape, x=rows.shape, fallback="strict")
        executor.forward(is_train=True, graph=ring, x=rows)
        executor.backward(mx.nd.array(rows))
        return executor

    step()  # compiling is very slow while memory is traced
    tracemalloc.start()
    try:
        executor = step()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 400 * size
    close(executor.outputs[0].asnumpy(), np.roll(rows, -1, axis=0))  # each node attends to its one neighbour
    close(executor.grad_dict["x"].asnumpy(), np.roll(rows, 1, axis=0))
