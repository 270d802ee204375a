"""Several ranks must end where one process does, when it is trained on their batches joined."""

import math
import os

import numpy as np
import pytest
from sklearn.metrics import log_loss, roc_auc_score

import symrt as mx
from tests.mpi import models
from tests.mpi.models import BATCH, HEIGHT, Batches, assert_close, assert_same_bits, joined, values
from tests.mpi.scenarios import ADAM, CASES, METRICS, MOMENTUM, UNEVEN, even, fit, loop, other_settings, started

DENSE_LAYERS = "hidden_weight", "hidden_bias", "top_weight", "top_bias"
RANKS = pytest.mark.parametrize("ranks", [1, 2, 3])


def assert_all_hold(by_rank, want):
    assert_close(by_rank[0], want)
    for other in by_rank[1:]:
        assert_same_bits(other, by_rank[0])


def scores(module, sizes):
    everything = models.join(joined(sizes))
    p, label = module.predict(Batches(module.symbol, [everything])).asnumpy().ravel(), everything["label"]
    return [np.mean((p > 0.5) == label), log_loss(label, p), roc_auc_score(label, p)]


@RANKS
def test_the_job_ends_cleanly(runs, ranks):
    assert (runs[ranks].job.returncode, runs[ranks].text) == (0, "")


@RANKS
@pytest.mark.parametrize("name", CASES)
def test_ranks_match_one_process(runs, ranks, name):
    model, options = CASES[name]
    module = fit(model(), joined(even(ranks)), "local", BATCH * ranks, **options)
    want, tables = values(module), [key for key, grad in module.get_grads().items() if grad.stype == "row_sparse"]
    untrained = values(fit(model(), [], "local", num_epoch=0, **options))
    assert all(np.abs(want[key] - untrained[key]).max() > 5e-4 for key in want)
    assert_all_hold([found[name][0] for found in runs[ranks]["cases"]], want)
    assert runs[ranks]["cases"][0][name][1] == sorted(tables) * (ranks > 1)
    assert set(want) - set(tables) <= {"b_bias", *DENSE_LAYERS} or name == "no_table"


@RANKS
def test_linear_model_matches_numpy(runs, ranks):
    w, b = (array.astype(float) for array in values(fit(models.linear(), [], "local", num_epoch=0)).values())
    for part in joined(even(ranks)) * 2:
        error = (1 / (1 + np.exp(-(part["x"] @ w + b))) - part["label"][:, None]) / (BATCH * ranks)
        w, b = w - part["x"].T @ error, b - error.sum()
    assert_close(runs[ranks]["cases"][0]["linear"][0], {"w_weight": np.float32(w), "b_bias": np.float32(b)})


@RANKS
def test_fit_with_unequal_and_empty_batches(runs, ranks):
    module = fit(models.fm(), joined(UNEVEN[ranks]), "local", BATCH * ranks, **ADAM)
    results, want = runs[ranks]["uneven_fit"], scores(module, UNEVEN[ranks])
    assert_all_hold([trained for trained, _, _ in results], values(module))
    for _, validated, scored in results:
        np.testing.assert_allclose([validated[-1], [value for _, value in scored]], [want, want], rtol=1e-5)


@RANKS
def test_own_loop_with_unequal_and_empty_batches(runs, ranks):
    parts, metric = joined(UNEVEN[ranks]), mx.metric.create(METRICS)
    module = loop(loop(loop(started(models.wide_deep(), "local", BATCH * ranks), parts), parts, metric), parts)
    assert_all_hold([trained for trained, _ in runs[ranks]["uneven_loop"]], values(module))
    for _, measured in runs[ranks]["uneven_loop"]:
        np.testing.assert_allclose(measured, metric.get()[1], rtol=1e-5)


def test_the_mean_is_over_all_ranks_rows(runs):
    want = fit(models.linear(), joined([[2, 2], [5, 5], [8, 8]]), "local", 15, **MOMENTUM)
    assert_all_hold(runs[3]["unequal_batch_sizes"], values(want))


def test_fixed_tables_added_gradients_and_mixed_precision(runs):
    added, mixed = other_settings("local", joined(UNEVEN[1] * 3), 3 * BATCH)
    for found in runs[3]["unusual"]:
        assert_close(found[0], added)
        assert_close(found[1], mixed, 1e-3)
    assert {array.dtype.name for array in mixed.values()} == {"float16", "float32", "float64"}


def test_two_contexts_in_each_rank(runs):
    want = loop(started(models.wide_deep(), "local", 2 * BATCH), joined(UNEVEN[2]))
    assert_all_hold(runs[2]["two_contexts"], values(want))


def test_a_module_without_the_store_is_its_ranks_own(runs):
    results = runs[2]["used_before_the_store"]
    for rank, (alone, sharded, refusal) in enumerate(results):
        assert_close(alone, values(loop(started(models.wide_deep(), "local"), models.dealt(even(2), rank))))
        assert_same_bits(sharded, results[0][0])
        assert "must be 'dist_sync'" in refusal


def test_a_module_that_shares_parameters_sees_the_training(runs):
    for trained, predictions in runs[2]["sharing"]:
        module = fit(models.wide_deep(), [], "local", num_epoch=0, arg_params=trained)
        want = module.predict(Batches(module.symbol, models.dealt(even(1), 0))).asnumpy()
        np.testing.assert_allclose(predictions, want, rtol=1e-5)


def test_rank_zero_may_save_and_score_alone(runs):
    module = fit(models.fm(), joined(even(2)), "local", 2 * BATCH, **ADAM)
    trained, scored = runs[2]["rank_zero_alone"][0]
    assert_close(trained, values(module))
    np.testing.assert_allclose([value for _, value in scored], scores(module, even(1)), rtol=1e-5)
    assert (runs[2].folder / "alone-0002.shards").is_dir()
    for saved in (mx.model.load_params(runs[2].folder / "alone", 2)[0], mx.nd.load(runs[2].folder / "alone.params")):
        assert_same_bits({name.removeprefix("arg:"): array.asnumpy() for name, array in saved.items()}, trained)
        assert [array.stype for array in saved.values()] == ["row_sparse", "row_sparse", "default"]


def test_prepare_names_the_rows_that_the_graph_cannot(runs):
    want = values(fit(models.read_whole(), joined(even(2)), "local", 2 * BATCH, **MOMENTUM))
    for trained, (everything, named), refusal in runs[2]["prepared"]:
        assert_close(trained, want)
        assert abs(everything - named - (HEIGHT - 4) * (4 + 16) / 2) <= 64  # half of the rows are away
        assert "which rows of 't_weight'" in refusal and "sparse_row_id_fn" in refusal


def test_early_stopping_restores_the_shards(runs):
    assert_all_hold(
        [trained for trained, _ in runs[2]["early_stopping"]],
        values(fit(models.fm(), joined(even(2)), "local", 2 * BATCH, num_epoch=1, **ADAM)),
    )
    assert [epoch for _, epoch in runs[2]["early_stopping"]] == [1, 1]


def test_a_step_sends_the_batchs_distinct_rows_whatever_the_table(runs):
    columns = [np.unique(models.rows(BATCH, [rank, 1])["x"].indices) for rank in range(2)]
    away = [int(np.sum(columns[rank] % 2 != rank)) for rank in range(2)]
    for rank, sent in enumerate(runs[2]["bytes_of_a_step"]):
        # The numbers of the rows asked for; rows given and gradients, in whole lines; the bias.
        rows = 4 * away[rank] + 64 * (math.ceil(away[1 - rank] / 16) + math.ceil(away[rank] / 16)) + 4
        announced = 2 * 8 * (2 + 2)  # twice, with a note on one table
        assert sent == {HEIGHT: rows + announced, 1000 * HEIGHT: rows + announced}


def test_a_rank_holds_only_its_share(runs):
    for rank, (shapes, is_here) in enumerate(runs[3]["shapes"]):
        height = [68, 68, 67][rank]
        want = {"w": (height, 1), "user": (height, 4), "item": (height, 4), "parity": ([1, 1, 0][rank], 4)}
        assert shapes == {f"{name}_weight": [shape] * 3 for name, shape in want.items()}
        assert not is_here


def test_an_undeclared_table_takes_an_initializer_that_needs_all_of_it(runs):
    table = runs[3]["large_initializers"][0]["undeclared"]
    np.testing.assert_allclose(table.T @ table, np.eye(4), atol=1e-5)


@pytest.mark.parametrize("way", ["_DRAWN_AT_ONCE", "DRAWN_IN_ORDER_UP_TO"])
def test_a_large_table_is_initialized_in_parts(runs, way):
    xavier, from_numpy, constant, loaded, refusal = runs[3]["large_initializers"][0][way]
    for ramp in (constant, loaded):
        assert ramp.ravel().tolist() == list(range(HEIGHT * 4))
    for drawn in (xavier, from_numpy):
        assert len(np.unique(drawn, axis=0)) == HEIGHT
    assert 0.97 < np.abs(xavier).max() / np.sqrt(6 / (HEIGHT + 4)) <= 1
    assert "Orthogonal cannot fill v_weight" in refusal
    if way == "_DRAWN_AT_ONCE":
        mx.random.seed(7)
        mx.init.Xavier()("v_weight", want := mx.nd.zeros((HEIGHT, 4)))
        assert np.array_equal(xavier, want.asnumpy())


def test_ranks_that_disagree_all_get_an_error_and_can_carry_on(runs):
    for rates, prefixes, folder, keys in runs[2]["disagreements"]:
        assert "agree on the optimizer" in rates
        assert "own-0" in prefixes and "own-1" in prefixes
        assert "cannot create" in folder and "absent" in folder
        assert "agree on the keys" in keys


def test_a_dropped_modules_shards_are_freed_once_no_rank_can_need_them(runs):
    assert runs[2]["release"] == [(True, True)] * 2


def test_ranks_divide_the_cores(runs):
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    for kernels, libraries in runs[2]["threads"]:
        assert max(kernels, *libraries) <= max(cores // 2, 1)


def test_no_rank_takes_a_step_in_which_one_has_met_nan(runs):
    want = values(loop(started(models.fm(), "local", 2 * BATCH, ADAM), joined(even(2))[::2]))
    messages, trained, explanations = zip(*runs[2]["not_finite"])
    assert all(message.startswith("on rank 1: the gradient of") for message in messages)
    assert_all_hold(trained, want)
    assert all(kernel in explanations[0] for kernel in ("check_", "offer_gradients", "sum_over_ranks", "update ("))
