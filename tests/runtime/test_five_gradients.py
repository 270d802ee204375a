"""The gradients that frameworks tend to get wrong, on small arrays and on ones large enough for the tuned kernels."""

import numpy as np
import pytest
import scipy.sparse

import symrt as mx
from symrt import sym

REQUESTS = pytest.mark.parametrize("req", ["write", "add"])


def normal(shape, seed):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def check(ctx, net, args, head, expected, req, stype="default", tolerance=1e-4):
    """Run twice into a buffer that starts non-zero, and compare the gradient of `w`."""
    start = normal(expected.shape, 99)
    grad = mx.nd.array(start, ctx).tostype(stype)
    executor = net.bind(ctx, args, {"w": grad}, {"w": req}, fallback="allow")
    for _ in range(2):
        executor.forward(is_train=True)
        executor.backward(mx.nd.array(head, ctx))
    wanted = {"write": expected, "add": start + 2 * expected, "null": start}[req]
    np.testing.assert_allclose(grad.asnumpy(), wanted, rtol=tolerance, atol=tolerance)
    assert grad.stype == stype
    return executor


def backward_kernels(executor):
    return [row.kernel.split()[0] for row in executor.explain().rows if row.backward and row.kernel != "view"]


@REQUESTS
@pytest.mark.parametrize("axis", [0, 1, 2, -1])
@pytest.mark.parametrize("shape", [(3, 4, 5), (9, 30, 21)])
def test_topk_and_take_along_axis_share_one_scatter(ctx, shape, axis, req):
    w = normal(shape, 0)
    chosen = np.argsort(-w, axis).take(range(2), axis)
    head, expected = normal(chosen.shape, 1), np.zeros_like(w)
    np.put_along_axis(expected, chosen, head, axis)
    top = check(ctx, sym.topk(sym.var("w"), axis=axis, k=2, ret_typ="value"), {"w": w}, head, expected, req)
    net = sym.take_along_axis(sym.var("w"), sym.var("ids"), axis=axis)
    taken = check(ctx, net, {"w": w, "ids": mx.nd.array(chosen, ctx, "int64")}, head, expected, req)
    assert backward_kernels(top)[0] == backward_kernels(taken)[0] == "scatter_along"


def test_a_gradient_that_nobody_asked_for_is_not_in_the_program(ctx):
    net = sym.topk(sym.var("x"), k=2, ret_typ="value", name="top") * sym.var("w")
    executor = net.simple_bind(ctx, x=(3, 5), grad_req={"w": "write"})
    assert {row.node for row in executor.explain().rows if row.backward} == {net.name}


@REQUESTS
@pytest.mark.parametrize("stype", ["default", "row_sparse"])
@pytest.mark.parametrize("count", [1, 7, 3000])
@pytest.mark.parametrize("operator", ["take", "Embedding"])
def test_lookups_sum_heavy_duplicates_the_same_way_every_time(ctx, operator, count, stype, req):
    rng, rows, options = np.random.default_rng(2), 900, {"sparse_grad": stype == "row_sparse"}
    ids = np.where(rng.random(count) < 0.8, 17, rng.integers(0, rows, count))
    head, expected = normal((count, 5), 3), np.zeros((rows, 5))
    np.add.at(expected, ids, head)
    w, x = sym.var("w"), sym.var("ids")
    net = sym.take(w, x, **options) if operator == "take" else sym.Embedding(x, w, rows, 5, **options)
    args = {"w": normal((rows, 5), 4), "ids": np.float32(ids)}
    first, second = (check(ctx, net, args, head, expected, req, stype, 1e-3).grad_dict["w"] for _ in range(2))
    np.testing.assert_array_equal(first.asnumpy(), second.asnumpy())
    if (stype, req) == ("row_sparse", "write"):
        np.testing.assert_array_equal(first.indices.asnumpy(), np.unique(ids))


@REQUESTS
@pytest.mark.parametrize("shape", [(1,), (7,), (5, 1), (6, 1, 7), (4, 1, 1, 1), (4, 6, 1, 7), (1, 4, 6, 5, 7)])
@pytest.mark.parametrize("batch", [2, 9])
def test_a_broadcast_is_undone_across_ranks(ctx, batch, shape, req):
    x = normal((batch, 4, 6, 5, 7), 5)
    head, padded = normal(x.shape, 6), (1,) * (5 - len(shape)) + shape
    expected = (np.float64(head) * x).sum(tuple(i for i in range(5) if padded[i] == 1)).reshape(shape)
    check(ctx, sym.broadcast_mul(sym.var("x"), sym.var("w")), {"x": x, "w": normal(shape, 7)}, head, expected, req)


@pytest.mark.parametrize("req", ["write", "add", "null"])
@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("shape", [(2, 3, 4), (6, 20, 37)])
@pytest.mark.parametrize("log", [False, True])
def test_softmax_honours_the_request_and_the_temperature(ctx, log, shape, axis, req):
    w, head, temperature = normal(shape, 8), normal(shape, 9), 0.7
    powers = np.exp(np.float64(w) / temperature)
    p = powers / powers.sum(axis, keepdims=True)
    expected = head - p * head.sum(axis, keepdims=True) if log else p * (head - (head * p).sum(axis, keepdims=True))
    net = (sym.log_softmax if log else sym.softmax)(sym.var("w"), axis=axis, temperature=temperature)
    check(ctx, net, {"w": w}, head, expected / temperature, req)


@REQUESTS
@pytest.mark.parametrize("stype", ["default", "row_sparse"])
@pytest.mark.parametrize("shape", [(12,), (4, 6)])
def test_reshaping_takes_a_sparse_gradient(ctx, shape, stype, req):
    x = scipy.sparse.random(5, 12, 0.15, "csr", np.float32, random_state=1)
    w = sym.var("w")
    matrix = sym.expand_dims(w, axis=1) if len(shape) == 1 else sym.reshape(w, shape=(12, 2))
    head = normal((5, np.prod(shape) // 12), 10)
    net, expected = sym.dot(sym.var("x", stype="csr"), matrix), (x.T @ head).reshape(shape)
    executor = check(ctx, net, {"x": x, "w": normal(shape, 11)}, head, expected, req, stype)
    densified = [(found.node, found.backward) for found in executor.explain().densifications]
    assert densified == ([] if len(shape) == 1 else [(matrix.name, True)])  # the first keeps the rows
