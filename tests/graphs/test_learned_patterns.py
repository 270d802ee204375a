"""Gradients on a CSR variable's own pattern, the updates that keep it, and products that are read only there."""

import functools

import numpy as np
import pytest
import scipy.sparse as sp

import symrt as mx
from symrt.graph import passes

ROWS, COLUMNS, WIDTH = 7, 6, 3
MASK = np.random.default_rng(0).random((ROWS, COLUMNS)) < 0.4
MASK[3] = False
dot, S = mx.sym.dot, mx.sym.sparse


def on_mask(values, ctx, dtype="float64"):
    """Zeros stay stored."""
    pattern = sp.csr_matrix(MASK)
    return mx.nd.sparse.csr_matrix((values[MASK], pattern.indices, pattern.indptr), MASK.shape, ctx, dtype)


def assert_on_mask(array):
    assert array.stype == "csr"
    np.testing.assert_array_equal(array.indptr.asnumpy(), sp.csr_matrix(MASK).indptr)
    np.testing.assert_array_equal(array.indices.asnumpy(), MASK.nonzero()[1])


def arrays():
    rng = np.random.default_rng(1)
    shapes = {"graph": MASK.shape, "a": (ROWS, WIDTH), "b": (COLUMNS, WIDTH)}
    found = {name: rng.normal(size=shape) for name, shape in shapes.items()}
    found["graph"] *= MASK
    found["graph"][tuple(np.argwhere(MASK)[0])] = 0
    return found


def normalized(matrix):
    return matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1e-300)


# Each is a symbol and the same in NumPy.
MODELS = {
    "product": (lambda g, a, b: dot(g, b) * a, lambda g, a, b: g @ b * a),
    "two layers": (lambda g, a, b: dot(g, dot(g, a, transpose_a=True) + b), lambda g, a, b: g @ (g.T @ a + b)),
    "scaled": (lambda g, a, b: dot(mx.sym.tanh(g * 2), b) + a, lambda g, a, b: np.tanh(g * 2) @ b + a),
    "transposed": (lambda g, a, b: dot(mx.sym.transpose(g), a) * b, lambda g, a, b: g.T @ a * b),
    "masked": (lambda g, a, b: dot(g * dot(a, mx.sym.transpose(b)), b), lambda g, a, b: g * (a @ b.T) @ b),
    "masked and scaled": (
        lambda g, a, b: dot(dot(a, b, transpose_b=True) / 2 * g, b),
        lambda g, a, b: g * (a @ b.T) / 2 @ b,
    ),
    "masked sigmoid": (
        lambda g, a, b: dot(S.row_softmax(g * mx.sym.sigmoid(dot(a, b, transpose_b=True))), b),
        lambda g, a, b: normalized(MASK * np.exp(g / (1 + np.exp(-a @ b.T)))) @ b,
    ),
    "broadcast": (
        lambda g, a, b: dot(mx.sym.broadcast_div(g, mx.sym.sum(g * g, axis=1, keepdims=True) + 1), b) + a,
        lambda g, a, b: g / ((g * g).sum(axis=1, keepdims=True) + 1) @ b + a,
    ),
    "new values": (
        lambda g, a, b: dot(S.with_values(g, mx.sym.exp(S.values(g)) + S.sddmm(g, a, b)), b),
        lambda g, a, b: MASK * (np.exp(g) + a @ b.T) @ b,
    ),
}


def slopes(function, given, name, head):
    found = np.zeros(given[name].shape)
    for place in np.ndindex(found.shape):
        nudge = np.zeros(found.shape)
        nudge[place] = 1e-6
        up, down = (function(*(given | {name: given[name] + sign * nudge}).values()) for sign in (1, -1))
        found[place] = np.sum((up - down) * head) / 2e-6
    return found


def bind(model, ctx, req="write", declared=True):
    symbol = model(mx.sym.var("graph", stype="csr", sparse_grad=declared), mx.sym.var("a"), mx.sym.var("b"))
    given = arrays()
    shapes = {name: array.shape for name, array in given.items()}
    executor = symbol.simple_bind(ctx, req, dict.fromkeys(given, "float64"), **shapes)
    executor.forward(is_train=True, **given | {"graph": on_mask(given["graph"], ctx)})
    return executor


def dense_matrices(executor):
    steps = executor._program.graph.instructions
    shapes = MASK.shape, MASK.T.shape
    return [step.op.name for step in steps if step.output.stype == "default" and step.output.shape in shapes]


@pytest.mark.parametrize("req", ["write", "add"])
@pytest.mark.parametrize("name", MODELS)
def test_the_gradient_is_the_dense_one_on_the_pattern_and_nothing_is_dense(name, req, ctx):
    (model, function), given = MODELS[name], arrays()
    executor = bind(model, ctx, req)
    head = np.random.default_rng(2).normal(size=executor.outputs[0].shape)
    for _ in range(2):
        executor.backward(mx.nd.array(head, ctx, "float64"))
    np.testing.assert_allclose(executor.outputs[0].asnumpy(), function(*given.values()), atol=1e-12)
    for key, gradient in executor.grad_dict.items():
        want = slopes(function, given, key, head) * (MASK if key == "graph" else 1) * (2 if req == "add" else 1)
        np.testing.assert_allclose(gradient.asnumpy(), want, atol=1e-6)
    assert_on_mask(executor.grad_dict["graph"])
    assert not dense_matrices(executor)
    assert not executor._program.whole_costs


def random_model(seed, graph, a, b):
    """Elementwise work on a pool of matrices, of which some are products and some are masked."""
    rng, transpose = np.random.default_rng(seed), mx.sym.transpose
    products = [dot(a, b, transpose_b=True), transpose(dot(b, transpose(a))), dot(transpose(a), transpose(b), True)]
    pool = [products[rng.integers(3)], mx.sym.broadcast_add(a.sum(1, keepdims=True), b.sum(1).reshape((1, -1)))]
    steps = [
        lambda x, y: graph * x,
        lambda x, y: x * graph,
        lambda x, y: x * y,
        lambda x, y: x - y,
        lambda x, y: mx.sym.sigmoid(x),
        lambda x, y: mx.sym.tanh(x) / 3,
        lambda x, y: mx.sym.broadcast_mul(x, y.sum(1, keepdims=True) / 5),
    ]
    for _ in range(rng.integers(5)):
        pool.append(steps[rng.integers(len(steps))](pool[-1 - rng.integers(2)], pool[rng.integers(len(pool))]))
    masked = graph * pool[-1 - rng.integers(2)]
    return [masked, dot(masked, b), masked.sum(0), mx.sym.Group([masked, pool[0]])][rng.integers(4)]


def test_the_rewrite_changes_no_result_and_no_storage_type():
    rewritten = 0
    for seed in range(60):
        runs = []
        for names in ([], ["sample_products"]):
            with passes.without(*names):
                executor = bind(functools.partial(random_model, seed), mx.cpu(), declared=seed % 3 > 0)
            executor.backward([mx.nd.sin(out * 5) for out in executor.outputs])
            runs.append((len(dense_matrices(executor)), [*executor.outputs, *executor.grad_arrays]))
        rewritten += runs[0][0] < runs[1][0]
        for found, plain in zip(runs[0][1], runs[1][1], strict=True):
            assert found.stype == plain.stype, seed
            np.testing.assert_allclose(found.asnumpy(), plain.asnumpy(), atol=1e-9, err_msg=str(seed))
    assert rewritten > 20


def test_what_stays_dense_is_listed_with_its_cure(ctx):
    undeclared = bind(MODELS["masked"][0], ctx, declared=False)
    assert undeclared.grad_dict["graph"].stype == "default"
    cures = " ".join(cost.cure for cost in undeclared._program.whole_costs)
    assert "sym.sparse.sddmm" in cures
    assert "Variable('graph', sparse_grad=True)" in cures


def test_a_gradient_that_is_dense_on_its_way_is_listed(ctx):
    executor = bind(lambda g, a, b: dot(mx.sym.reverse(g, axis=0), b) + a, ctx)
    executor.backward(executor.outputs)
    assert_on_mask(executor.grad_dict["graph"])
    assert "sym.sparse.values" in executor._program.whole_costs[0].cure


def test_dropped_edges_get_no_gradient(ctx):
    executor, given = bind(lambda g, a, b: dot(mx.sym.Dropout(g), b) + a * 0, ctx), arrays()
    head = np.random.default_rng(2).normal(size=(ROWS, WIDTH))
    executor.backward(mx.nd.array(head, ctx, "float64"))
    factors = executor.grad_dict["graph"].asnumpy() / (head @ given["b"].T)
    assert set(factors[MASK].round(9)) == {0, 2}
    np.testing.assert_allclose(executor.outputs[0].asnumpy(), factors * given["graph"] @ given["b"], atol=1e-12)
    assert not dense_matrices(executor)


# Other test files register optimizers too, if they happen to be imported first.
REGISTERED = sorted(mx.optimizer.Optimizer.opt_registry.items())
OPTIMIZERS = [(name, {}) for name, kind in REGISTERED if kind.__module__.startswith("symrt.") and name != "test"]


def train(stype, optimizer, contexts, **settings):
    """Three steps on a loss that reads the matrix only at the mask."""
    given, ctx = arrays(), contexts[0]
    graph = mx.sym.var("graph_weight", shape=MASK.shape, stype=stype, sparse_grad=stype == "csr")
    masked = graph if stype == "csr" else graph * mx.sym.var("mask", shape=MASK.shape)
    symbol = mx.sym.LinearRegressionOutput(dot(mx.sym.var("x"), masked, forward_stype="default"), mx.sym.var("y"))
    module = mx.mod.Module(symbol, ["x"], ["y"], context=contexts, fixed_param_names=["mask"][: stype != "csr"])
    batch = mx.io.DataBatch([mx.nd.array(given["a"].T)], [mx.nd.array(given["b"].T)])
    module.bind([("x", (WIDTH, ROWS))], [("y", (WIDTH, COLUMNS))])
    start = {"graph_weight": on_mask(given["graph"], ctx, "float32").tostype(stype), "mask": mx.nd.array(MASK)}
    module.init_params(arg_params=start, allow_extra=True)
    module.init_optimizer(optimizer=optimizer, optimizer_params={"learning_rate": 0.1} | settings)
    for _ in range(3):
        module.forward_backward(batch)
        module.update()
    return module


@pytest.mark.parametrize(
    ("optimizer", "settings"),
    [*OPTIMIZERS, ("sgd", {"momentum": 0.9, "wd": 0.1}), ("adam", {"wd": 0.1, "clip_gradient": 0.2})],
)
@pytest.mark.filterwarnings("ignore:the values given")
def test_every_optimizer_keeps_the_pattern(optimizer, settings, ctx):
    sparse, dense = (train(s, optimizer, [ctx], **settings).get_params()[0]["graph_weight"] for s in ("csr", "default"))
    assert_on_mask(sparse)
    assert np.abs(sparse.asnumpy() - arrays()["graph"]).max() > 1e-4
    np.testing.assert_allclose(sparse.asnumpy(), dense.asnumpy(), rtol=1e-4, atol=1e-5)


def test_two_contexts_learn_what_one_does():
    contexts = [mx.cpu()], [mx.cpu(0), mx.cpu(1)]
    one, two = (train("csr", "adam", chosen).get_params()[0]["graph_weight"] for chosen in contexts)
    assert_on_mask(two)
    np.testing.assert_allclose(two.asnumpy(), one.asnumpy(), rtol=1e-4, atol=1e-5)


def test_a_checkpoint_keeps_the_pattern_and_sparse_states(tmp_path):
    module = train("csr", "adam", [mx.cpu()])
    module.save_checkpoint(str(tmp_path / "model"), 1, save_optimizer_states=True)
    given = arrays()
    batch = mx.io.DataBatch([mx.nd.array(given["a"].T)], [mx.nd.array(given["b"].T)])
    loaded = mx.mod.Module.load(str(tmp_path / "model"), 1, True, data_names=["x"], label_names=["y"])
    loaded.bind(module.data_shapes, module.label_shapes)
    loaded.init_optimizer(optimizer="adam", optimizer_params={"learning_rate": 0.1})
    for one in (module, loaded):
        one.forward_backward(batch)
        one.update()
    weights = [one.get_params()[0]["graph_weight"] for one in (module, loaded)]
    assert_on_mask(weights[1])
    np.testing.assert_array_equal(weights[0].asnumpy(), weights[1].asnumpy())
    assert {state.stype for state in mx.optimizer.Adam().create_state(0, weights[0])} == {"csr"}
