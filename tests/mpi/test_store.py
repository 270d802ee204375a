"""The store used directly."""

import numpy as np
import pytest

from tests.mpi.scenarios import expected_of_the_store, long_values, pushed

pytestmark = pytest.mark.parametrize("ranks", [1, 2, 3])


def test_rank_zero_initializes_and_a_push_stores_the_sum(runs, ranks):
    for rank, found in enumerate(runs[ranks]["plain_store"]):
        total = sum(pushed(other, 0) for other in range(ranks))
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
    for pulled, sharded in runs[ranks]["store_with_optimizer"]:
        assert np.array_equal(pulled, expected_of_the_store(ranks))
        assert sharded == ["declared dense", "sparse"] * (ranks > 1)


def test_a_modules_parameters_can_be_pulled(runs, ranks):
    for trained, table, bias in runs[ranks]["module_through_store"]:
        assert np.array_equal(table, trained["v_weight"]) and bias == trained["b_bias"]


def test_messages_longer_than_mpi_takes_arrive_whole(runs, ranks):
    given = [long_values(rank) for rank in range(ranks)]
    for found, texts in runs[ranks]["long_messages"]:
        assert texts == [own["text"] for own in given]
        for key in ("dense", "table"):
            np.testing.assert_array_equal(found[key][0], given[0][key])
            np.testing.assert_allclose(found[key][1], sum(own[key] for own in given), rtol=1e-6)
