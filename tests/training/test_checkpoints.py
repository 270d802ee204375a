"""Checkpoints: exact resumes, and what kills, full disks and wrong files leave behind."""

import contextlib
import dataclasses
import errno
import io
import itertools
import json
import os
import pickle
import resource
import shutil
import signal
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import symrt as mx
from symrt.storage.atomic import FileSet
from symrt.training.checkpoints import states_file
from tests.training.models import (
    FEATURES,
    assert_close,
    assert_same_bits,
    batch,
    bound,
    iterator,
    logistic,
    noisy,
    start,
    train,
    values,
)

FIXTURES = Path(__file__).parent / "fixtures"
forks = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@pytest.fixture
def prefix(tmp_path):
    return tmp_path / "model"


def settings(optimizer="adam", **more):
    schedule = mx.lr_scheduler.FactorScheduler(3, 0.8, warmup_steps=2, warmup_begin_lr=0.005, warmup_mode="constant")
    return {"optimizer": optimizer, "optimizer_params": {"learning_rate": 0.1, "lr_scheduler": schedule, **more}}


def trained(steps, **options):
    module = bound(**options)
    module.init_optimizer(**settings())
    train(module, [batch(8, seed) for seed in range(steps)])
    return module


def resumed(prefix, epoch=1, features=FEATURES, **options):
    module = mx.mod.Module.load(prefix, epoch, load_optimizer_states=True, label_names=["label"])
    module.bind([("data", (8, features))], [("label", (8,))])
    module.init_optimizer(**settings() | options)
    return module


@pytest.mark.parametrize("saved", ["after the epoch", "after evaluation", "after fit"])
@pytest.mark.parametrize("last_batch", ["pad", "roll_over"])
@pytest.mark.parametrize("optimizer", ["adam", "sgd", "rowwiseadagrad"])
def test_a_resumed_fit_equals_an_unbroken_one(prefix, optimizer, last_batch, saved):
    def fit(module, seed, **options):
        mx.random.seed(seed)
        np.random.seed(seed)
        data = iterator(21, shuffle=True, last_batch_handle=last_batch), iterator(9, shuffle=True)
        module.fit(*data, "logloss", **settings(optimizer), initializer=mx.init.Normal(1), **options)
        return values(module)

    unbroken = fit(mx.mod.Module(noisy(), label_names=["label"]), 1, num_epoch=4)
    first = mx.mod.Module(noisy(), label_names=["label"])
    if saved == "after the epoch":
        fit(first, 1, num_epoch=3, epoch_end_callback=mx.callback.module_checkpoint(first, prefix, 2, True))
    elif saved == "after evaluation":
        fit(first, 1, num_epoch=3, eval_end_callback=lambda at: first.save_checkpoint(prefix, at.epoch + 1, True))
    else:
        fit(first, 1, num_epoch=2)
        first.save_checkpoint(prefix, 2, save_optimizer_states=True)
    second = mx.mod.Module.load(prefix, 2, load_optimizer_states=True, label_names=["label"])
    assert_same_bits(fit(second, 2, begin_epoch=2, num_epoch=4), unbroken)


@pytest.mark.parametrize("options", [{}, {"accumulate": 2}, {"kvstore": "object"}])
@pytest.mark.parametrize("contexts", [1, 2])
def test_a_manual_loop_resumes_with_its_random_state(prefix, contexts, options):
    def prepare(module):
        module.bind([("data", (8, FEATURES))], [("label", (8,))])
        if not module.params_initialized:
            module.init_params(mx.init.Normal(1))
        module.init_optimizer(**settings(), **options | ({"kvstore": mx.kv.create()} if "kvstore" in options else {}))
        return module

    given = {"label_names": ["label"], "context": list(map(mx.cpu, range(contexts)))}
    batches, first = [batch(8, seed) for seed in range(6)], prepare(mx.mod.Module(noisy(), **given))
    train(first, batches[:3])
    first.save_checkpoint(prefix, 1, save_optimizer_states=True)
    want = train(first, batches[3:])
    assert_same_bits(train(prepare(mx.mod.Module.load(prefix, 1, True, **given)), batches[3:]), want)


def test_states_and_parameters_in_files_of_their_own(tmp_path):
    module = trained(2)
    module.save_params(tmp_path / "p")
    module.save_optimizer_states(tmp_path / "s")
    want = train(module, [batch(8, 2)])
    with pytest.raises(mx.MXNetError, match="other parameters"):
        module.load_optimizer_states(tmp_path / "s")
    module.load_params(tmp_path / "p")
    module.load_optimizer_states(tmp_path / "s")
    assert_same_bits(train(module, [batch(8, 2)]), want)


def test_the_states_of_rows_never_trained_take_no_room(prefix):
    features = 100_000
    one = mx.io.DataBatch([mx.nd.sparse.csr_matrix(np.eye(8, features, 50))], [mx.nd.zeros(8)])
    module = bound(features=features)
    module.init_optimizer(**settings())
    train(module, [one])
    module.save_checkpoint(prefix, 1, True)
    assert os.path.getsize(f"{prefix}-0001.states") < features / 5
    assert_same_bits(train(resumed(prefix, features=features), [one]), train(module, [one]))


def test_a_loaded_module_predicts_without_labels_and_holds_one_copy(prefix):
    first = trained(1)
    first.fit(iterator(), eval_metric=None, num_epoch=2, epoch_end_callback=mx.callback.do_checkpoint(prefix, 2))
    assert sorted(os.listdir(prefix.parent)) == ["model-0002.params", "model-symbol.json"]
    module = mx.mod.Module.load(prefix, 2, label_names=None)
    assert_same_bits(values(module), values(first))
    table = module._state.waiting.values[0]["w_weight"]
    module.bind([("data", (3, FEATURES))], for_training=False)
    assert module._exec_group.execs[0].arg_dict["w_weight"] is table
    np.testing.assert_array_equal(module.predict(iterator()).asnumpy(), first.predict(iterator()).asnumpy())


@pytest.mark.parametrize(
    "name", ["sparse_linear", "factorization_machine", "wide_deep", "matrix_factorization", "conv_batchnorm"]
)
def test_a_module_loads_what_mxnet_saved(shared, name):
    recorded = np.load(shared / "compat" / "checkpoints" / f"{name}.npz")
    stypes = json.loads(str(recorded["meta"]))["stypes"]
    inputs = {key.removeprefix("input:"): recorded[key] for key in recorded if key.startswith("input:")}
    module = mx.mod.Module.load(shared / "compat" / "checkpoints" / name, 0, data_names=list(inputs), label_names=None)
    module.bind([(key, array.shape) for key, array in inputs.items()])
    module.forward_backward(mx.io.DataBatch([mx.nd.array(array).tostype(stypes[key]) for key, array in inputs.items()]))
    want = {key.removeprefix("grad:"): recorded[key] for key in recorded if key.startswith("grad:")}
    assert_close({key: grad.asnumpy() for key, grad in module.get_grads().items()}, want, 1e-4)


def test_a_reader_follows_a_file_that_is_renamed_under_it(tmp_path):
    def read_late(path):
        with contextlib.suppress(FileNotFoundError):
            os.replace(tmp_path / "b.next", tmp_path / "b")
        return Path(path).read_text()

    (tmp_path / "b.next").write_text("new")
    files = FileSet({f"{tmp_path}/{name}": f"{tmp_path}/{name}.next" for name in "ab"})
    assert files.read(f"{tmp_path}/b", read_late) == "new"


def test_loading_a_row_sparse_table_never_holds_it_twice(prefix):
    table = mx.nd.ones((10_000, 64)).tostype("row_sparse")
    mx.model.save_checkpoint(prefix, 1, None, {"v": table}, {})
    tracemalloc.start()
    try:
        loaded, _ = mx.model.load_params(prefix, 1)
        assert tracemalloc.get_traced_memory()[1] < 1.2 * 4 * table.size
    finally:
        tracemalloc.stop()
    assert loaded["v"].stype == "row_sparse" and (loaded["v"].asnumpy() == 1).all()


def test_version_1_of_the_format_still_loads():
    module = resumed(FIXTURES / "v1")
    assert module._optimizer.num_update == 3
    assert_close(train(module, [batch(8, 3), batch(8, 4)]), values(trained(5)))


@pytest.mark.parametrize("replaced", ["0001.params", "0001.states", "symbol.json"])
def test_files_of_different_saves_are_refused(prefix, tmp_path, replaced):
    trained(2).save_checkpoint(prefix, 1, True)
    trained(3).save_checkpoint(tmp_path / "other", 1, True)
    (logistic() * 2).save(tmp_path / "other-symbol.json")
    shutil.copy(tmp_path / f"other-{replaced}", f"{prefix}-{replaced}")
    with pytest.raises(mx.MXNetError, match="was not saved with"):
        resumed(prefix)


def test_the_same_network_built_again_is_the_same_symbol(prefix):
    trained(2).save_checkpoint(prefix, 1, True)
    trained(3).save_checkpoint(prefix, 2, True)
    assert resumed(prefix)._optimizer.num_update == 2


def test_states_left_from_an_earlier_save_are_refused(prefix):
    trained(2).save_checkpoint(prefix, 1, True)
    trained(3).save_checkpoint(prefix, 1)
    with pytest.raises(mx.MXNetError, match="was not saved with"):
        resumed(prefix)


def test_parameters_that_do_not_fit_the_symbol_are_refused(prefix):
    for params, message in [({"b_bias": np.zeros(1)}, "w_weight"), (start(FEATURES + 1), "w_weight")]:
        mx.model.save_checkpoint(prefix, 1, logistic(), params, {})
        with pytest.raises(mx.MXNetError, match=message):
            mx.mod.Module.load(prefix, 1, label_names=["label"]).bind([("data", (8, FEATURES))], [("label", (8,))])


def test_states_of_another_optimizer_are_refused(prefix):
    module = bound()
    module.init_optimizer(**settings("sgd", momentum=0.9))
    module.save_checkpoint(prefix, 1, True)
    with pytest.raises(mx.MXNetError, match="those of SGD, but the optimizer is Adam"):
        resumed(prefix)
    with pytest.raises(mx.MXNetError, match="the optimizer needs"):
        resumed(prefix, **settings("sgd"))
    with pytest.raises(mx.MXNetError, match="followed a FactorScheduler"):
        resumed(prefix, optimizer="sgd", optimizer_params={"momentum": 0.9})


def test_foreign_and_future_states_files_are_named(tmp_path, monkeypatch):
    module, path = trained(0), tmp_path / "states"
    path.write_bytes(pickle.dumps({0: None}))
    with pytest.raises(mx.MXNetError, match="is a pickle"):
        module.load_optimizer_states(path)
    module.save_params(path)
    with pytest.raises(mx.MXNetError, match="not in the format 'symrt optimizer states'"):
        module.load_optimizer_states(path)
    with monkeypatch.context() as patch:
        patch.setattr(states_file, "VERSION", 2)
        module.save_optimizer_states(path)
    with pytest.raises(mx.MXNetError, match=r"version 2.*upgrade"):
        module.load_optimizer_states(path)


def test_damaged_states_never_load_as_other_states():
    def canonical(data):
        states_file.write_states(stream := io.BytesIO(), states_file.read_states(io.BytesIO(data), "states"))
        return stream.getvalue()

    data, rng, refused = trained(2)._updater.get_states(), np.random.default_rng(0), 0
    for trial in range(1000):
        damaged, at = bytearray(data), rng.integers(len(data))
        damaged[at] ^= 1 << rng.integers(8)
        try:
            assert canonical(damaged if trial % 4 else data[:at]) == data
        except mx.MXNetError:
            refused += 1
    assert refused > 950  # a few bytes, such as the number of the saving device, mean nothing


def in_child(work):
    """Start `work` in a process of its own, and return a function that waits for its exit code."""
    if (pid := os.fork()) == 0:
        code = 1
        try:
            code = work() or 0
        finally:
            os._exit(code)
    return pid, lambda: os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


class Reference:
    """The parameters of an unbroken run after each number of steps."""

    def __init__(self):
        self.module = trained(0)
        self.history = [values(self.module)]

    def check(self, module):
        """Also takes the next step, which only the right states give."""
        steps = module._optimizer.num_update
        while len(self.history) < steps + 2:
            self.history.append(train(self.module, [batch(8, len(self.history) - 1)]))
        assert_same_bits(values(module), self.history[steps])
        assert_same_bits(train(module, [batch(8, steps)]), self.history[steps + 1])
        return steps


@forks
def test_kills_at_100_random_moments_leave_a_whole_checkpoint(prefix):
    reference, rng, steps, interrupted = Reference(), np.random.default_rng(0), 0, 0
    module = trained(0)
    module.save_checkpoint(prefix, 1, True)

    def keep_saving():
        while True:
            train(module, [batch(8, module._optimizer.num_update)])
            os.write(started, b".")
            module.save_checkpoint(prefix, 1, True)

    for _ in range(100):
        reader, started = os.pipe()
        pid, wait = in_child(keep_saving)
        os.close(started)
        os.read(reader, 1)
        start_time = time.monotonic()
        os.read(reader, 1)  # now the length of one save is known
        time.sleep(rng.uniform(0, time.monotonic() - start_time))
        os.kill(pid, signal.SIGKILL)
        assert wait() == -signal.SIGKILL
        os.close(reader)
        interrupted += any(name.endswith(".next") for name in os.listdir(prefix.parent))
        module = resumed(prefix)
        earlier, steps = steps, reference.check(module)
        assert steps > earlier
    assert interrupted > 0


def fail_at(patch, number, fail):
    """Call `fail` in place of the file operation with this number."""
    calls = itertools.count()

    def failing(real):
        return lambda *args: fail() if next(calls) == number else real(*args)

    for name in ("replace", "unlink", "fsync"):
        patch.setattr(os, name, failing(getattr(os, name)))


@forks
def test_two_deaths_in_a_row_at_every_step_leave_a_whole_checkpoint(tmp_path, monkeypatch):
    modules = [trained(steps) for steps in range(3)]
    group = modules[1]._exec_group
    group.declaration = dataclasses.replace(group.declaration, symbol=mx.sym.BlockGrad(group.symbol))
    wanted = [(values(module), module._exec_group.symbol.tojson()) for module in modules]

    def dies(steps, prefix, number):
        def save():
            fail_at(monkeypatch, number, lambda: os._exit(9))
            modules[steps].save_checkpoint(prefix, 1, True)

        code = in_child(save)[1]()
        loaded = mx.mod.Module.load(prefix, 1, True, label_names=["label"])
        found = loaded._state.waiting.states["num_update"]
        assert_same_bits(values(loaded), wanted[found][0])
        assert loaded.symbol.tojson() == wanted[found][1]
        assert code == 9 or (code, found) == (0, steps)
        return code == 9

    for first in itertools.count():
        (folder := tmp_path / str(first)).mkdir()
        modules[0].save_checkpoint(folder / "m", 1, True)
        if not dies(1, folder / "m", first):
            break
        for second in itertools.count(first % 2, 2):
            if not dies(2, shutil.copytree(folder, tmp_path / f"{first}-{second}") / "m", second):
                break
    assert first > 10


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@forks
@pytest.mark.parametrize("limit", [0, 100, 2000])  # the last lets the parameters through, but not the states
def test_a_file_size_limit_leaves_the_old_files_alone(prefix, limit):
    trained(1).save_checkpoint(prefix, 1, True)
    before, module = contents(prefix.parent), trained(2)

    def save():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
        with pytest.raises(mx.MXNetError, match="cannot write"):
            module.save_checkpoint(prefix, 1, True)

    assert in_child(save)[1]() == 0
    assert contents(prefix.parent) == before


def test_a_full_disk_at_any_step_leaves_a_whole_checkpoint(prefix, monkeypatch):
    def full():
        raise OSError(errno.ENOSPC, "No space left on device")

    reference, modules, found = Reference(), [trained(1), trained(2)], set()
    for number in range(20):
        modules[0].save_checkpoint(prefix, 1, True)
        with monkeypatch.context() as patch, contextlib.suppress(mx.MXNetError):
            fail_at(patch, number, full)
            modules[1].save_checkpoint(prefix, 1, True)
        found.add(reference.check(resumed(prefix)))
    assert found == {1, 2}


def test_missing_files_and_folders_are_named(tmp_path):
    with pytest.raises(mx.MXNetError, match=r"nothing-symbol\.json"):
        mx.model.load_checkpoint(tmp_path / "nothing", 1)
    with pytest.raises(mx.MXNetError, match=r"cannot write .*nowhere"):
        trained(0).save_checkpoint(tmp_path / "nowhere" / "model", 1)
