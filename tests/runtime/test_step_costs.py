"""What a step costs, counted and never timed: Python calls, binds, rows and bytes."""

import sys
import tracemalloc

import numpy as np
import pytest
import scipy.sparse

import symrt as mx
from benchmarks import symbolic, workloads
from symrt import sym
from symrt.ops.cpu import jit
from symrt.ops.internal import totals
from symrt.runtime.program import Program
from tests.whole_runs.run import Run
from tests.whole_runs.test_row_functions import FIRST_STEPS, draw_run


def python_calls(action):
    calls = []
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_qualname))
    try:
        action()
    finally:
        sys.setprofile(None)
    return calls


@pytest.mark.parametrize(("name", "most"), [("wide_deep_b1024", 26), ("fm_b1024", 34)])
def test_a_steady_step_makes_few_python_calls(name, most):
    """The second has more for Adam's rates, which change on every step, and for its row_sparse weights."""
    run = symbolic.prepare(workloads.make(name, 0.3, batches=3), "cpu")
    for number in range(20):
        run.step(number)
    calls = python_calls(lambda: run.step(20))
    assert len(calls[2:]) <= most, calls  # the first two are the lambda and the benchmark's


def test_other_sizes_bind_nothing_and_compile_nothing(monkeypatch):
    rng, height = np.random.default_rng(0), 3000
    w, table = rng.normal(size=(height, 4)), rng.normal(size=(50, 4))
    bags = sym.sum(sym.Embedding(sym.var("ids"), sym.var("table"), 50, 4), axis=1)
    module = mx.mod.Module(
        sym.tanh(sym.dot(sym.var("x", stype="csr"), sym.var("w", shape=w.shape)) + bags), ["x", "ids"], []
    )
    module.bind([("x", (2000, height)), ("ids", (2000, 3))], for_training=False)
    module.set_params({"w": w, "table": table}, {})

    def check(rows, bag):
        x, ids = scipy.sparse.random(rows, height, 0.001, "csr", "float32", rng), rng.integers(50, size=(rows, bag))
        module.forward(mx.io.DataBatch([x, ids.astype("float32")]))
        np.testing.assert_allclose(module.get_outputs()[0].asnumpy(), np.tanh(x @ w + table[ids].sum(1)), atol=1e-5)

    check(2000, 3)
    check(2000, 4)  # an axis other than the batch's becomes a symbol when it first changes
    monkeypatch.setattr(Program, "__init__", lambda *_: pytest.fail("bound again"))
    monkeypatch.setattr(jit, "load", lambda recipe, *_: pytest.fail(f"compiled {recipe.name}"))
    for rows, bag in [(1, 2), (17, 9), (5000, 1), (2, 30), (2000, 3)]:
        check(rows, bag)


def test_small_graphs_that_run_once_compile_nothing(monkeypatch):
    rng = np.random.default_rng(0)
    monkeypatch.setattr(jit.Compiled, "__init__", lambda _, recipe, *rest: pytest.fail(f"compiled {recipe.name}"))
    for _ in range(30):
        shape = rng.integers(1, 9, rng.integers(1, 5))
        a, b = (rng.normal(size=np.where(rng.random(len(shape)) < 0.3, 1, shape)) for _ in range(2))
        executor = sym.broadcast_mul(sym.var("a"), sym.var("b")).simple_bind(mx.cpu(), a=a.shape, b=b.shape)
        np.testing.assert_allclose(executor.forward(True, a=a, b=b)[0].asnumpy(), a * b, rtol=1e-5)
        executor.backward(a * b)


@pytest.mark.parametrize("seed", range(2 * len(FIRST_STEPS)))
def test_the_rows_computed_do_not_depend_on_a_tables_height(seed):
    def computed(height):
        model, plan, rng = draw_run(seed, height)
        plan.optimizer, plan.settings = "adagrad", {"learning_rate": 0.05, "wd": 0, "lazy_update": True}
        explanation = Run(model, plan, rng).module.explain()
        if explanation.whole_costs:  # as in MXNet, the gradient of `_square_sum` may store every row of its table
            assert all(cost.node.startswith("_square_sum") for cost in explanation.whole_costs)
            return None
        working = [row for row in explanation.rows if "(" in row.kernel and row.phase != "update"]
        return [(row.kernel.split()[0], row.shape) for row in working if row.stype == "default"]

    assert repr(computed(5000)) == repr(computed(20_000))


def test_shares_too_small_for_the_weight_still_add_up():
    rows, rate = 4096, 1e-4
    score = sym.dot(sym.var("x", stype="csr"), sym.var("w", shape=(1000, 1)))
    module = mx.mod.Module(sym.LinearRegressionOutput(score, sym.var("y")), ["x"], ["y"])
    module.bind([("x", (rows, 1000))], [("y", (rows,))])
    module.set_params({"w": np.full((1000, 1), 2.0)}, {})
    module.init_optimizer(optimizer_params={"learning_rate": rate})
    x = scipy.sparse.csr_matrix((np.ones(rows, "float32"), np.full(rows, 7), np.arange(rows + 1)), (rows, 1000))
    for _ in range(50):  # each row's share is a tenth of the weight's last place
        module.forward_backward(mx.io.DataBatch([x], [np.full(rows, 3, "float32")]))
        module.update()
    assert module.get_params()[0]["w"].asnumpy()[7, 0] - 2 == pytest.approx(1 - (1 - rate) ** 50, rel=2e-3)


def test_memory_is_linear_in_the_lookups_of_one_table():
    def peak(count):
        table, columns = sym.var("w", shape=(10**4, 8)), sym.split(sym.var("i"), num_outputs=count, squeeze_axis=True)
        net = sym.concat(*(sym.take(table, ids, sparse_grad=True) for ids in columns))
        ids = np.random.default_rng(0).integers(10**4, size=(16, count))
        tracemalloc.start()
        executor = net.simple_bind(mx.cpu(), {"w": "write"}, i=ids.shape)
        executor.forward(True, i=ids)
        executor.backward(np.ones((16, 8 * count)))
        np.testing.assert_array_equal(executor.grad_dict["w"].asnumpy()[:, 0], np.bincount(ids.ravel(), None, 10**4))
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(200)  # loads the kernels
    assert peak(200) < 5 * peak(50)


def test_accumulating_sums_each_row_a_few_times(monkeypatch):
    count, summed, settle = 256, [], totals._Terms.settle

    def counting(terms, total):
        summed.extend(len(rows) for rows, _ in terms.blocks)
        settle(terms, total)

    monkeypatch.setattr(totals._Terms, "settle", counting)
    monkeypatch.setattr(totals, "_LEAST_WAITING", 1)
    module = mx.mod.Module(
        sym.MakeLoss(sym.Embedding(sym.var("i"), sym.var("w"), 10**4, 2, sparse_grad=True)), ["i"], []
    )
    module.bind([("i", (10,))])
    module.set_params({"w": np.zeros((10**4, 2))}, {})
    module.init_optimizer(optimizer_params={"learning_rate": 1, "rescale_grad": 1}, accumulate=count)
    for ids in np.arange(10 * count, dtype="float32").reshape(count, 10):
        module.forward_backward(mx.io.DataBatch([ids]))
        module.update()
    assert module.get_params()[0]["w"].asnumpy().sum() == -2 * 10 * count
    assert 0 < sum(summed) < 4 * 10 * count
