import numpy as np
import pytest

import symrt as mx
from symrt.graph import passes
from tests.runtime.random_graphs import RandomGraph


def heights(seed):
    """Mostly tables that are taller than a batch."""
    return 40 if seed % 3 else 5


def check_against_numpy(graph, ctx, req, tolerance):
    executor, totals = graph.bind(ctx, req), dict.fromkeys(graph.parameters, 0)
    directions = {name: graph.rng.standard_normal(graph.values[name].shape) for name in graph.parameters}
    for _ in range(3):
        graph.new_batch()
        heads = graph.draw_heads()
        outputs, grads = graph.step(executor, heads, ctx)
        for found, expected in zip(outputs, graph.evaluate()):
            np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)
        for name, direction in directions.items():
            above, below = (graph.evaluate({name: graph.values[name] + step * direction}) for step in (1e-6, -1e-6))
            slope = sum(((a - b) * head).sum() for a, b, head in zip(above, below, heads)) / 2e-6
            totals[name] = slope + totals[name] * (req == "add")
            terms = grads[name].asnumpy() * direction
            assert terms.sum() == pytest.approx(totals[name], abs=tolerance * (1 + np.linalg.norm(terms)) * 10), name


@pytest.mark.parametrize("seed", range(300))
def test_mixed_storage_agrees_with_a_dense_evaluation(seed):
    check_against_numpy(RandomGraph(seed, height=heights(seed)), mx.cpu(), ["write", "add"][seed % 2], 1e-7)


@pytest.mark.parametrize("seed", range(1000, 1012))
def test_on_any_device(ctx, seed):
    check_against_numpy(RandomGraph(seed, dtype=np.float32), ctx, ["write", "add"][seed % 2], 1e-4)


@pytest.mark.parametrize("seed", range(2000, 2005))
def test_at_sizes_that_generate_kernels(seed):
    check_against_numpy(RandomGraph(seed, 300, 4200, np.float32), mx.cpu(), ["write", "add"][seed % 2], 1e-4)


def run_without(names, seed):
    graph = RandomGraph(seed, height=heights(seed))
    with passes.without(*names):
        executor = graph.bind(mx.cpu())
    steps = [(row.kernel, row.shape) for row in executor.explain().rows]
    return steps, *graph.step(executor, graph.draw_heads(), mx.cpu())


# tests/graphs, test_table_costs.py and test_bags.py cover the first three. The others serve a Module's programs and
# float32 tables, as in the whole training runs.
TESTED_ELSEWHERE = "sample_products", "sample_outputs", "pool_bags", "defer_sums", "fuse_sums", "sum_while_grouping"
NAMES = [name for name in passes.NAMES if name not in TESTED_ELSEWHERE]


@pytest.mark.parametrize("names", [*([name] for name in NAMES), NAMES], ids=[*NAMES, "all"])
def test_a_rewrite_changes_neither_results_nor_the_rows_of_a_gradient(names):
    rewritten = 0
    for seed in range(60):
        (steps, outputs, grads), (plain_steps, plain_outputs, plain_grads) = (run_without(n, seed) for n in ((), names))
        rewritten += repr(steps) != repr(plain_steps)
        for found, expected in zip(outputs, plain_outputs):
            np.testing.assert_allclose(found, expected, atol=1e-12)
        for name, grad in grads.items():
            assert grad.stype == plain_grads[name].stype, seed
            np.testing.assert_allclose(grad.asnumpy(), plain_grads[name].asnumpy(), atol=1e-11, err_msg=str(seed))
            if grad.stype == "row_sparse":
                assert grad.indices.asnumpy().tolist() == plain_grads[name].indices.asnumpy().tolist(), seed
    assert rewritten
