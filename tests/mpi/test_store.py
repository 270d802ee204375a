"""The store used directly."""

import numpy as np
import pytest

from tests.mpi.scenarios import pushed

pytestmark = pytest.mark.parametrize("ranks", [1, 2, 3])


def summed(ranks, step):
    return sum(pushed(rank, step) for rank in range(ranks))


def test_rank_zero_initializes_and_a_push_stores_the_sum(runs, ranks):
    for rank, found in enumerate(runs[ranks]["plain_store"]):
        total = summed(ranks, 0)
        assert found["type"] == "dist_sync"
        assert np.array_equal(found["initial"], np.ones((2, 11, 2, 3)))
        assert np.array_equal(found["assigned"], [2 * total, total, total])
        assert found["rows"][0].tolist() == [rank, 9] and np.array_equal(found["rows"][1], 2 * total[[rank, 9]])
        assert "row 11 is outside" in found["errors"][0] and "not been initialized" in found["errors"][1]


def test_sums_keep_their_precision(runs, ranks):
    for found in runs[ranks]["plain_store"]:
        for dtype, each in (("float16", 1), ("float64", 1), ("int64", 2**53 + 1)):
            assert found[dtype].dtype == dtype and found[dtype].tolist() == [each * ranks, sum(range(ranks))]


def test_the_sum_is_applied_once_and_states_survive_a_save(runs, ranks):
    def trained(scale, is_lazy):
        weight, momentum = np.ones((11, 2, 3)), np.zeros((11, 2, 3))
        for step in range(3):
            gradient = scale * summed(ranks, step)
            rows = gradient.any(axis=(1, 2)) | (not is_lazy)
            momentum[rows] = 0.5 * momentum[rows] - 0.25 * gradient[rows]
            weight[rows] += momentum[rows]
        return weight

    for pulled, sharded in runs[ranks]["store_with_optimizer"]:
        assert np.array_equal(pulled, [trained(2, True), trained(1, True), trained(1, False)])
        assert sharded == ["declared dense", "sparse"] * (ranks > 1)


def test_a_modules_parameters_can_be_pulled(runs, ranks):
    for trained, table, bias in runs[ranks]["module_through_store"]:
        assert np.array_equal(table, trained["v_weight"]) and bias == trained["b_bias"]
