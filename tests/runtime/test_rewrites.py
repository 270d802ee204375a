"""What the rewrites and the planner achieve, read from explanations and from allocations."""

import tracemalloc
import warnings

import numpy as np
import pytest
import scipy.sparse

import symrt as mx
from symrt import sym

X = sym.var("x", stype="csr")


def batch(rows, width, per_row=5, seed=0):
    rng = np.random.default_rng(seed)
    where = np.arange(rows).repeat(per_row), rng.integers(0, width, rows * per_row)
    return scipy.sparse.csr_matrix((rng.random(rows * per_row, np.float32), where), (rows, width))


def steps(executor):
    return [row.kernel.split()[0] for row in executor.explain().rows if "(" in row.kernel]


def factorization_machine(height):
    v, w = sym.var("v", shape=(height, 8), stype="row_sparse"), sym.var("w", shape=(height, 1))
    own = sym.dot(sym.square(X), sym._internal._square_sum(v, axis=1, keepdims=True))
    score = sym.dot(X, w) + 0.5 * (sym.sum(sym.square(sym.dot(X, v)), axis=1, keepdims=True) - own)
    return sym.LogisticRegressionOutput(score, sym.var("label"))


def test_one_grouping_serves_every_user_of_a_batch():
    requests = {"v": "write", "w": "write"}
    executor = factorization_machine(1000).simple_bind(mx.cpu(), requests, x=(10, 1000), fallback="error")
    assert steps(executor).count("group") == 1
    assert not [row for row in executor.explain().rows if row.stype == "default" and row.shape[0] == 1000]


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_a_steady_step_allocates_nothing_in_proportion_to_the_table(optimizer):
    height = 2_000_000
    module = mx.mod.Module(factorization_machine(height), ["x"], ["label"])
    module.bind([("x", (50, height))], [("label", (50,))], fallback="error")
    module.init_params(mx.init.Constant(0.01), arg_params={"w": np.zeros((height, 1)), "v": np.ones((height, 8))})
    module.init_optimizer(optimizer=optimizer)
    batches = [
        mx.io.DataBatch([mx.nd.sparse.csr_matrix(batch(50, height, seed=i))], [mx.nd.ones(50)]) for i in range(4)
    ]
    for is_traced in (False, True):
        if is_traced:
            tracemalloc.start()
        for each in batches:
            module.forward_backward(each)
            module.update()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < height // 20


def test_a_table_that_could_never_be_dense_is_used_through_its_rows():
    height, rows = 2**40, np.array([3, 2**35, 2**39])
    table = mx.nd.sparse.row_sparse_array((np.float32([[1, 2], [3, 4], [5, 6]]), rows), shape=(height, 2))
    x = mx.nd.sparse.csr_matrix(([2.0, 1.0, 1.0], [2**35, 7, 2**39], [0, 1, 3]), shape=(2, height), dtype="float32")
    grad = mx.nd.sparse.zeros("row_sparse", table.shape)
    net = sym.dot(X, sym.square(sym.var("w", stype="row_sparse")))
    executor = net.bind(mx.cpu(), {"x": x, "w": table}, {"w": grad}, fallback="error")
    assert executor.forward(is_train=True)[0].asnumpy().tolist() == [[18, 32], [25, 36]]
    executor.backward(mx.nd.array([[1, 2], [3, 4]]))
    assert grad.indices.asnumpy().tolist() == [7, 2**35, 2**39]
    assert grad.data.asnumpy().tolist() == [[0, 0], [12, 32], [30, 48]]


def test_a_fallback_that_a_rewrite_removes_does_not_count():
    net = sym.dot(X, sym.sigmoid(sym.var("w", stype="row_sparse"), name="everywhere"))
    net.simple_bind(mx.cpu(), "null", x=(4, 100), w=(100, 2), fallback="error")
    net.simple_bind(mx.cpu(), {"w": "write"}, x=(4, 1000), w=(1000, 2), fallback="error")
    with pytest.raises(mx.MXNetError, match="few rows of 'w', but its gradient is written to a dense array"):
        net.simple_bind(mx.cpu(), {"w": "write"}, x=(4, 1000), w=(1000, 2), fallback="strict")


def test_a_graph_network_has_no_fallback():
    hidden = sym.relu(sym.dot(X, sym.dot(sym.var("features", stype="csr"), sym.var("a"))))
    net, shapes = (
        sym.dot(X, sym.dot(hidden, sym.var("b"))),
        {"x": (9, 9), "features": (9, 20), "a": (20, 4), "b": (4, 2)},
    )
    executor = net.simple_bind(mx.cpu(), {"a": "write", "b": "write"}, fallback="error", **shapes)
    assert "cast_storage" not in steps(executor)


def test_only_a_large_fallback_warns_and_it_warns_once():
    net = sym.Group([sym.exp(X, name="first"), sym.cos(X * 2, name="second")])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        small = net.simple_bind(mx.cpu(), "null", x=(10, 10))
        net.simple_bind(mx.cpu(), "null", x=(1000, 2000), fallback="allow")
        assert not caught
        net.simple_bind(mx.cpu(), "null", x=(1000, 2000)).forward()
    (warning,) = caught
    assert warning.filename == __file__ and "'second'" in str(warning.message) and "8,000,000" in str(warning.message)
    assert [(found.node, found.nbytes) for found in small.explain().densifications] == [("first", 400), ("second", 400)]


def test_a_dense_result_of_a_sparse_input_is_marked():
    layer = sym.FullyConnected(sym.var("a"), sym.var("w", stype="row_sparse"), num_hidden=3, no_bias=True, name="layer")
    net = sym.Group(
        [sym._internal._plus_scalar(X, scalar=1, name="shift"), sym.dot(X, sym.var("b"), name="dot"), layer]
    )
    explanation = net.simple_bind(mx.cpu(), "null", x=(4, 6), a=(4, 6), b=(6, 6), fallback="error").explain()
    assert {row.node for row in explanation.rows if row.note == "dense result of sparse input"} == {"shift", "layer"}
    assert str(explanation).endswith("shift, layer")


def test_a_chain_and_its_sum_become_one_step_and_every_node_is_explained():
    net = sym.sum(sym.sigmoid(sym.var("a") * sym.var("b") + 1), axis=1)
    executor = net.simple_bind(mx.cpu(), "null", a=(3, 4))
    assert steps(executor) == ["map"]
    nodes = [output.name for output in net.get_internals() if output.name not in ("a", "b")]
    assert all(name in str(executor.explain()) for name in nodes)


def test_a_chain_of_twenty_thousand_nodes_binds_and_runs():
    net = sym.var("a")
    for i in range(10_000):
        net = sym.transpose(net * (1.0001 if i % 2 else 0.9999))
    executor = net.simple_bind(mx.cpu(), a=(2, 2))
    factor = (1.0001 * 0.9999) ** 5000
    np.testing.assert_allclose(executor.forward(True, a=np.eye(2))[0].asnumpy(), factor * np.eye(2), rtol=1e-3)
    executor.backward(mx.nd.array([[1, 2], [3, 4]]))
    np.testing.assert_allclose(executor.grad_dict["a"].asnumpy(), factor * np.array([[1, 2], [3, 4]]), rtol=1e-3)


def test_temporaries_share_memory():
    net, a = sym.var("a"), mx.nd.ones((500, 500))
    for _ in range(40):
        net = sym.transpose(net)
    net.bind(mx.cpu(), {"a": a})
    tracemalloc.start()
    net.bind(mx.cpu(), {"a": a})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 * 500 * 500 * 4


def test_what_is_kept_about_a_bound_matrix_follows_its_changes():
    first, head = batch(30, 50), np.random.default_rng(1).random((30, 3), np.float32)
    executor = sym.dot(X, sym.var("w")).simple_bind(mx.cpu(), {"w": "write"}, x=first.shape, w=(50, 3))
    x = executor.arg_dict["x"]
    second = batch(30, 50, seed=2)
    for change, expected in [
        (lambda: x.__setitem__(slice(None), first), first),
        (lambda: x.__imul__(2), first * 2),
        (lambda: x.__setitem__(slice(None), second), second),
        (lambda: x.__iadd__(mx.nd.sparse.csr_matrix(first)), first + second),
    ]:
        change()
        for _ in range(3):
            executor.forward(is_train=True)
            executor.backward(head)
            np.testing.assert_allclose(executor.grad_dict["w"].asnumpy(), expected.T @ head, rtol=1e-5)


def test_a_head_gradient_may_be_the_gradient_buffer():
    executor = sym.reverse(sym.var("a"), axis=0).simple_bind(mx.cpu(), a=(4,))
    grad = executor.grad_dict["a"]
    grad[:] = [1, 2, 3, 4]
    executor.forward(is_train=True)
    executor.backward(grad)
    assert grad.asnumpy().tolist() == [4, 3, 2, 1]


def test_timing_leaves_no_trace():
    def run(timed):
        mx.random.seed(1)
        net = sym.BatchNorm(sym.Dropout(sym.var("a")), name="norm")
        executor = net.simple_bind(mx.cpu(), "add", a=(8, 3))
        for _ in range(2):
            executor.forward(is_train=True, a=np.arange(24).reshape(8, 3))
            rows = executor.explain(timed).rows
            executor.backward(mx.nd.arange(24).reshape(8, 3))
        assert any(row.seconds for row in rows) == timed
        return [array.asnumpy().tolist() for array in (*executor.outputs, *executor.grad_arrays, *executor.aux_arrays)]

    assert run(True) == run(False)
