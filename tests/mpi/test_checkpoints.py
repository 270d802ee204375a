"""Sharded checkpoints: resuming at any number of ranks, merging, and the format."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import symrt as mx
from tests.mpi import models
from tests.mpi.models import Batches, assert_close, assert_same_bits, values
from tests.mpi.scenarios import ADAM, BATCH, RELAY, RESUMED, even, fit_epochs, load, loop, share_of_steps, started

FIXTURE = Path(__file__).parent / "fixtures" / "version1-0001.shards"
ALONE = mx.kv.create("local")


def plain(arrays):
    return {name.removeprefix("arg:"): array.asnumpy() for name, array in arrays.items()}


@pytest.mark.parametrize("name", RESUMED)
def test_a_run_passes_from_two_ranks_to_three_to_one(runs, name):
    for epochs, ranks in enumerate(RELAY, 1):
        assert_close(runs[ranks]["relay"][0][name], values(fit_epochs(ALONE, name, 0, epochs)))


@pytest.mark.parametrize("scenario", ["from_one_process", "kept_whole_from_a_file", "separate_files"])
def test_other_ways_to_resume(runs, scenario):
    for trained in runs[3][scenario]:
        assert_close(trained, values(fit_epochs(ALONE, "wide_deep", 0, 2)))


def test_the_same_number_of_ranks_resumes_exactly(runs):
    (straight, resumed), (other, _) = runs[2]["exact_resume"]
    assert_same_bits(resumed, straight)
    assert_same_bits(other, straight)  # the auxiliary states too


def test_a_save_within_a_step_resumes_only_on_as_many_ranks(runs):
    want = values(loop(started(models.fm(), "local", BATCH, ADAM | {"accumulate": 2}), share_of_steps(ALONE, 4)))
    for straight, resumed in runs[2]["within_a_step"]:
        assert_close(straight, want)
        assert_same_bits(resumed, straight)
    assert all("resume on 2" in error for error in runs[3]["within_a_step"])


def test_a_shard_that_overflows_leaves_the_good_checkpoint(runs):
    for of_rank in runs[2]["overflow"]:
        for refusal, kept in of_rank:
            assert "t_weight' holds NaN or has overflowed float16" in refusal and kept == [0, 0, 0, 1]


def test_loading_keeps_the_tables_sharded(runs):
    module = fit_epochs(ALONE, "wide_deep", 0, 1)
    want = module.predict(Batches(module.symbol, models.dealt(even(1), 0))).asnumpy()
    for rank, (predictions, shape, given, is_unread) in enumerate(runs[3]["loaded_without_training"]):
        np.testing.assert_allclose(predictions, want, rtol=1e-5)
        assert_same_bits(given, runs[2]["relay"][0]["wide_deep"])
        assert shape == ([68, 68, 67][rank], 4) and is_unread


def test_merging_gives_the_files_of_one_process(runs, tmp_path):
    mx.model.merge_checkpoint(runs[3].folder / "wide_deep", 2, tmp_path / "merged")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["merged-0002.params", "merged-symbol.json"]
    module = fit_epochs(ALONE, "wide_deep", 0, 0, arg_params=runs[3]["relay"][0]["wide_deep"])
    module.save_params(tmp_path / "ordinary.params")
    assert (tmp_path / "merged-0002.params").read_bytes() == (tmp_path / "ordinary.params").read_bytes()
    assert mx.sym.load(tmp_path / "merged-symbol.json").list_arguments() == module.symbol.list_arguments()


@pytest.fixture
def prefix(tmp_path):
    shutil.copytree(FIXTURE, tmp_path / "model-0001.shards")
    return tmp_path / "model"


def resume(prefix):
    """One more step of the model in tests/mpi/fixtures/write.py, whose gradient is 1 in every row."""
    module = mx.mod.Module.load(prefix, 1, load_optimizer_states=True, label_names=[])
    module.bind([("data", (1, 5))])
    module.init_optimizer(optimizer=mx.optimizer.SGD(momentum=0.5, learning_rate=1))
    module.forward_backward(mx.io.DataBatch([mx.nd.ones((1, 5)).tostype("csr")]))
    module.update()
    return values(module)


# From 0, 1, ... 9, rank 0 took a step on row 1, and rank 1 on rows 1 and 4.
MOMENTUM = -np.float32([[0], [2], [0], [0], [1]])
SAVED = {"t_weight": np.arange(10, dtype=np.float32).reshape(5, 2) + MOMENTUM, "b_bias": np.float32([-2, -2])}
NEXT = {"t_weight": SAVED["t_weight"] + MOMENTUM / 2 - 1, "b_bias": np.float32([-4, -4])}


def test_version_1_still_loads(prefix):
    assert_same_bits(plain(mx.model.load_params(prefix, 1)[0]), SAVED)
    assert_same_bits(resume(prefix), NEXT)


def test_merging_in_place_keeps_the_shards_and_a_save_replaces_them(prefix):
    mx.model.merge_checkpoint(prefix, 1)
    assert_same_bits(plain(mx.nd.load(f"{prefix}-0001.params")), SAVED)
    assert_same_bits(resume(prefix), NEXT)
    mx.model.save_checkpoint(prefix, 1, None, NEXT, {})
    assert_same_bits(plain(mx.model.load_params(prefix, 1)[0]), NEXT)
    assert not Path(f"{prefix}-0001.shards").exists()


def test_a_newer_version_asks_for_an_upgrade(prefix):
    manifest = Path(f"{prefix}-0001.shards/manifest.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": 3}))
    with pytest.raises(mx.MXNetError, match="upgrade symrt"):
        resume(prefix)


def test_missing_and_swapped_shards_are_named(prefix):
    first, second = sorted(Path(f"{prefix}-0001.shards").glob("*.npz"))
    second.replace(first)
    with pytest.raises(mx.MXNetError, match=r"\.0\.npz is corrupt.*another name"):
        resume(prefix)
    first.unlink()
    with pytest.raises(mx.MXNetError, match=r"cannot read .*\.0\.npz"):
        resume(prefix)


def test_damage_gives_an_error_or_the_right_values(prefix):
    rng, refused = np.random.default_rng(0), 0
    for path in sorted(Path(f"{prefix}-0001.shards").iterdir()):
        intact = path.read_bytes()
        # Most of a shard's bytes are its random generators, between the arrays and the archive's index.
        for place in {*rng.integers(0, min(len(intact), 900), 25), *rng.integers(-min(len(intact), 400), 0, 25)}:
            damaged = bytearray(intact)
            damaged[place] ^= 1 << rng.integers(8)
            path.write_bytes(damaged if place % 5 else intact[:place])
            try:
                assert_same_bits(resume(prefix), NEXT)
            except mx.MXNetError:
                refused += 1
        path.write_bytes(intact)
    assert refused > 80


def test_states_that_were_not_saved_are_refused(runs):
    with pytest.raises(mx.MXNetError, match="without the optimizer's states"):
        load(runs[2].folder / "alone", 1, "fm")
