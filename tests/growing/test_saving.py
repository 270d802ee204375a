"""Growing tables in files and in pickles."""

import copy
import os
import pickle
import signal
import time
from pathlib import Path

import numpy as np
import pytest

import symrt as mx
from tests.growing import models
from tests.growing.models import IDS, TALLEST, WIDTH, batch, build, content, held, of_ids, step, train
from tests.training.test_checkpoints import forks, in_child

BOUNDED = {"min_count": 2, "max_rows": 30, "max_counts": 25}
FTRL = "ftrl", {"lamda1": 0.3}


def loaded(prefix, optimizer=None, ctx=None, **options):
    names = models.inputs_of(mx.sym.load(f"{prefix}-symbol.json"))
    module = mx.mod.Module.load(prefix, 1, bool(optimizer), data_names=names, label_names=["label"], context=ctx)
    models.bound(module)
    return models.with_optimizer(module, optimizer, **options) if optimizer else module


@pytest.mark.parametrize("way", ["checkpoint", "files", "pickle"])
@pytest.mark.parametrize(
    ("optimizer", "settings", "options"),
    [("adam", {}, {}), ("rowwiseadagrad", BOUNDED, {}), (FTRL, {}, {}), (FTRL, BOUNDED, {"accumulate": 2})],
)
def test_a_run_resumes_exactly(tmp_path, way, optimizer, settings, options, ctx):
    module = build(models.factorization, optimizer, ctx, options=options, **settings)
    train(module, range(9))
    if way == "checkpoint":
        module.save_checkpoint(tmp_path / "m", 1, True)
        twin = loaded(tmp_path / "m", optimizer, ctx, **options)
    elif way == "files":
        module.save_params(tmp_path / "params")
        module.save_optimizer_states(tmp_path / "states")
        twin = build(models.factorization, optimizer, ctx, init=mx.init.One(), options=options, **settings)
        train(twin, range(50, 54))
        twin.load_params(tmp_path / "params")
        twin.load_optimizer_states(tmp_path / "states")
    else:
        twin = pickle.loads(pickle.dumps(module))
    assert held(twin) == held(module)
    for first, second in zip(train(module, range(9, 18)), train(twin, range(9, 18))):
        assert np.array_equal(first, second)
    assert content(twin) == content(module)


def test_a_copy_between_backward_and_update_keeps_the_gradient():
    module = build(**BOUNDED)
    train(module, range(4))
    module.forward_backward(batch(module, 4))
    twin = copy.deepcopy(module)
    module.update()
    twin.update()
    assert content(twin) == content(module)


def test_the_first_checkpoint_of_a_growing_table_still_resumes():
    module = loaded(Path(__file__).parent / "fixtures" / "bounded", "adam")
    unbroken = build(**BOUNDED)
    train(unbroken, range(9))
    np.testing.assert_allclose(*(np.concatenate(train(one, range(9, 15))) for one in (module, unbroken)), atol=1e-5)
    assert held(module) == held(unbroken)


def test_it_is_saved_as_an_ordinary_array_that_an_executor_reads(tmp_path, ctx):
    module = build(ctx=ctx)
    step(module, of_ids(IDS[[-1, 0, 7]]))
    module.save_checkpoint(tmp_path / "m", 1)
    saved = mx.nd.load(str(tmp_path / "m-0001.params"))["arg:t_weight"]
    assert (saved.stype, saved.shape) == ("row_sparse", (TALLEST, WIDTH))
    assert saved.indices.asnumpy().tolist() == IDS[[0, 7, -1]].tolist()
    arrays = {"t_weight": saved, "a": mx.nd.array(IDS[[7, 8]], dtype="int64"), "label": mx.nd.zeros(2)}
    (output,) = mx.sym.load(str(tmp_path / "m-symbol.json")).bind(mx.cpu(), arrays).forward()
    np.testing.assert_allclose(output.asnumpy(), [module.get_table("t_weight").read(IDS[7:8]).sum(), 0], 1e-6)


def test_a_table_of_many_blocks_is_saved_whole(tmp_path):
    module, ids = build(optimizer="adagrad"), np.random.default_rng(0).integers(TALLEST, size=300_000)
    step(module, of_ids(ids))
    module.save_checkpoint(tmp_path / "m", 1, True)
    assert content(loaded(tmp_path / "m", "adagrad")) == content(module)


@pytest.mark.parametrize("way", ["variable", "fit", "arg_params", "default"])
def test_new_rows_are_still_drawn_after_loading_the_parameters_alone(tmp_path, way):
    symbol, three = models.network(models.lookup), mx.init.Constant(3)
    if way == "variable":
        symbol = models.network(models.lookup, init=three)
    params = {"t_weight": mx.nd.sparse.row_sparse_array((np.ones((1, WIDTH)), [5]), shape=(TALLEST, WIDTH))}
    mx.model.save_checkpoint(tmp_path / "m", 1, symbol, params, {})
    module = mx.mod.Module(symbol, ["a"], ["label"]) if way == "arg_params" else loaded(tmp_path / "m")
    given = {"fit": {"initializer": three}, "arg_params": {"initializer": three, "arg_params": params}}.get(way, {})
    data = mx.io.NDArrayIter({"a": mx.nd.array([5, 6], dtype="int64")}, {"label": np.ones(2)}, 2)
    module.fit(data, eval_metric="mse", optimizer_params={"learning_rate": 0}, num_epoch=1, **given)
    old, new = module.get_table("t_weight").read([5, 6])
    assert (old == 1).all() and (np.abs(new).max() < 0.01 and new.all() if way == "default" else (new == 3).all())


def test_a_fixed_table_and_its_states_go_on_as_a_growing_one(tmp_path):
    fixed = build(height=10)
    step(fixed, of_ids([1, 2]))
    fixed.save_checkpoint(tmp_path / "m", 1, True)
    names = {"data_names": ["a"], "label_names": ["label"]}
    module = models.bound(mx.mod.Module.load(tmp_path / "m", 1, True, symbol=models.network(models.lookup), **names))
    module.init_params(mx.init.One())
    models.with_optimizer(module, "adam")
    step(module, of_ids([2, 2**50]))
    step(fixed, of_ids([2, 0]))
    assert held(module) == [*range(10), 2**50]
    expected = fixed.get_params()[0]["t_weight"].asnumpy()[1:]
    np.testing.assert_allclose(module.get_table("t_weight").read(range(1, 10)), expected, 1e-5)


@pytest.mark.parametrize("optimizer", ["adam", FTRL])
def test_setting_the_parameters_to_what_they_are_changes_nothing(optimizer):
    module, other = build(optimizer=optimizer, **BOUNDED), build(optimizer=optimizer, **BOUNDED)
    train(module, range(6))
    module.set_params(*module.get_params())
    train(module, range(6, 12))
    train(other, range(12))
    assert content(module) == content(other)


def test_setting_earlier_parameters_drops_the_rows_added_since():
    module = build()
    train(module, [0])
    earlier, params = content(module), module.get_params()
    train(module, [1, 2])
    module.set_params(*params)
    assert content(module) == earlier


@pytest.mark.parametrize("height", [TALLEST, 10])
def test_ftrl_stores_no_row_that_l1_has_zeroed_and_yet_remembers_it(tmp_path, height, ctx):
    module = build(optimizer=("ftrl", {"lamda1": 2.5, "rescale_grad": 1}), ctx=ctx, height=height, init=mx.init.Zero())
    step(module, of_ids([1, 1, 1, 2, 3]))
    module.save_checkpoint(tmp_path / "m", 1)
    for params in (module.get_params()[0], mx.model.load_checkpoint(tmp_path / "m", 1)[1]):
        assert params["t_weight"].indices.asnumpy().tolist() == [1]
    step(module, of_ids([2, 2]))
    assert module.get_params()[0]["t_weight"].indices.asnumpy().tolist() == [1, 2]


@forks
def test_kills_during_a_save_lose_nothing(tmp_path):
    prefix, rng, steps, interrupted = tmp_path / "m", np.random.default_rng(0), 0, 0
    module, unbroken = build(**BOUNDED), build(**BOUNDED)
    for one in (module, unbroken):
        train(one, [0])  # compiles, so that the children need not
    module.save_checkpoint(prefix, 1, True)

    def keep_saving():
        while True:
            train(module, [module._optimizer.num_update])
            os.write(started, b".")
            module.save_checkpoint(prefix, 1, True)

    for _ in range(20):
        reader, started = os.pipe()
        pid, wait = in_child(keep_saving)
        os.close(started)
        os.read(reader, 1)
        start_time = time.monotonic()
        os.read(reader, 1)  # now one save is complete, and its length is known
        time.sleep(rng.uniform(0, time.monotonic() - start_time))
        os.kill(pid, signal.SIGKILL)
        assert wait() == -signal.SIGKILL
        os.close(reader)
        interrupted += len(os.listdir(tmp_path)) > 3
        module = loaded(prefix, "adam")
        earlier, steps = steps, module._optimizer.num_update
        train(unbroken, range(unbroken._optimizer.num_update, steps))
        assert steps > earlier and content(module) == content(unbroken)
    assert interrupted
