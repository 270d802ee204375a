"""What a save leaves of the files that were there: their permissions, their links, and the networks of other epochs."""

import io
import itertools
import os
import stat

import numpy as np
import pytest

import symrt as mx
from symrt.storage.atomic import atomic_write
from tests.training.models import assert_same_bits, batch, bound, save_after_overflow, train

ACTIVATIONS = {"tanh": np.tanh, "sigmoid": lambda x: 1 / (1 + np.exp(-x)), "relu": lambda x: np.maximum(x, 0)}


@pytest.fixture
def prefix(tmp_path):
    umask = os.umask(0o022)
    yield tmp_path / "m"
    os.umask(umask)


def trained():
    module = bound()
    module.init_optimizer(optimizer="adam")
    train(module, [batch(8, 0)])
    return module


def modes(folder):
    return {path.name: stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()}


def save(prefix, epoch, activation):
    net = mx.sym.Activation(mx.sym.var("data") * mx.sym.var("w"), act_type=activation)
    mx.model.save_checkpoint(prefix, epoch, net, {"w": np.float32([epoch])}, {})


def activation_of(prefix, epoch):
    net, params, _ = mx.model.load_checkpoint(prefix, epoch)
    got = net.eval(data=mx.nd.array([0.125]), **params)[0].asscalar()
    (name,) = (name for name, function in ACTIVATIONS.items() if np.isclose(function(epoch / 8), got))
    return name


def test_each_file_keeps_its_mode_and_a_new_one_gets_that_of_the_parameters(prefix):
    save(prefix, 1, "tanh")
    os.chmod(f"{prefix}-0001.params", 0o600)
    os.chmod(f"{prefix}-symbol.json", 0o640)
    trained().save_checkpoint(prefix, 1, True)
    assert modes(prefix.parent) == {"m-0001.params": 0o600, "m-0001.states": 0o600, "m-symbol.json": 0o640}


def test_a_private_file_is_private_from_the_moment_that_it_exists(prefix, monkeypatch):
    prefix.touch(0o600)
    monkeypatch.setattr("symrt.storage.atomic._copy_permissions", lambda *_: None)
    with atomic_write(prefix):
        assert list(modes(prefix.parent).values()) == [0o600, 0o600]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_the_owner_and_the_group_stay_or_the_group_loses_its_rights(prefix, monkeypatch):
    def refuse(*_):
        raise PermissionError

    prefix.touch(0o640)
    os.chown(prefix, 1234, 5678)
    mx.nd.save(prefix, [])
    assert (prefix.stat().st_uid, prefix.stat().st_gid, modes(prefix.parent)) == (1234, 5678, {"m": 0o640})
    monkeypatch.setattr(os, "chown", refuse)
    mx.nd.save(prefix, [])
    assert modes(prefix.parent) == {"m": 0o600}


def test_a_write_protected_checkpoint_is_not_replaced(prefix, monkeypatch):
    save(prefix, 1, "tanh")
    os.chmod(f"{prefix}-0001.params", 0o444)
    monkeypatch.setattr(os, "access", lambda path, _: os.stat(path).st_mode & stat.S_IWUSR)  # root may write anything
    for replace in (lambda: save(prefix, 1, "relu"), lambda: mx.nd.save(f"{prefix}-0001.params", [])):
        with pytest.raises(mx.MXNetError, match=r"0001\.params: Permission denied"):
            replace()
    assert activation_of(prefix, 1) == "tanh"


def test_every_file_of_a_checkpoint_is_saved_through_its_link(prefix, tmp_path):
    (tmp_path / "disk").mkdir()
    links = [tmp_path / f"m-{ending}" for ending in ("0001.params", "0001.states", "symbol.json")]
    for number, link in enumerate(links):
        link.symlink_to(f"disk/{number}")
    for _ in range(2):  # the links lead nowhere at first
        (module := trained()).save_checkpoint(prefix, 1, True)
        assert all(link.is_symlink() for link in links) and sorted(os.listdir(tmp_path / "disk")) == ["0", "1", "2"]
    loaded = mx.mod.Module.load(prefix, 1, True, label_names=["label"])
    assert loaded.symbol.tojson() == module.symbol.tojson()


def test_a_link_to_what_is_no_file_is_refused(prefix, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "m-0001.params").symlink_to("pipe")
    with pytest.raises(mx.MXNetError, match="not a regular file"):
        save(prefix, 1, "tanh")
    assert (tmp_path / "pipe").is_fifo()


def test_each_epoch_keeps_its_network_whatever_is_saved_later(prefix):
    rng, saved = np.random.default_rng(0), {}
    for _ in range(25):
        epoch, name = int(rng.integers(1, 5)), str(rng.choice(list(ACTIVATIONS)))
        save(prefix, epoch, name)
        saved[epoch] = name
        assert {one: activation_of(prefix, one) for one in saved} == saved
        assert f'"{name}"' in mx.sym.load(f"{prefix}-symbol.json").tojson()  # MXNet reads the latest


def test_the_same_network_built_again_adds_no_file(prefix):
    for epoch in (1, 2):
        save(prefix, epoch, "tanh")
    assert sorted(os.listdir(prefix.parent)) == ["m-0001.params", "m-0002.params", "m-symbol.json"]


def test_an_epoch_keeps_the_height_of_its_table(prefix):
    for epoch in (1, 2):
        mx.model.save_checkpoint(prefix, epoch, mx.sym.var("w", shape=(epoch, 1)), {"w": np.ones((epoch, 1))}, {})
    assert mx.model.load_checkpoint(prefix, 1)[0].infer_shape()[1] == [(1, 1)]


def test_an_interruption_at_any_rename_leaves_each_epoch_its_network(tmp_path, monkeypatch):
    def replace_until(last):
        calls, real = itertools.count(), os.replace

        def replace(*paths):
            if next(calls) >= last:
                raise KeyboardInterrupt
            real(*paths)

        return replace

    found = set()
    for last in range(8):
        (tmp_path / str(last)).mkdir()
        prefix = tmp_path / str(last) / "m"
        save(prefix, 1, "tanh"), save(prefix, 2, "tanh")
        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", replace_until(last))
            try:
                save(prefix, 2, "relu")
            except KeyboardInterrupt:
                assert last < 7
        found.add(second := activation_of(prefix, 2))
        save(prefix, 3, "sigmoid")
        assert [activation_of(prefix, epoch) for epoch in (1, 2, 3)] == ["tanh", second, "sigmoid"]
    assert found == {"tanh", "relu"}


def test_states_pass_through_memory():
    module, twin, file = trained(), trained(), io.BytesIO(b"before")
    train(module, [batch(8, 1)])
    file.seek(6)
    module.save_optimizer_states(file)
    twin.set_params(*module.get_params())
    file.seek(6)
    twin.load_optimizer_states(file)
    assert_same_bits(train(twin, [batch(8, 2)]), train(module, [batch(8, 2)]))


@pytest.mark.parametrize("sign", [1, -1])
def test_a_last_step_that_overflows_leaves_the_good_checkpoint(sign, prefix):
    scores = mx.sym.dot(mx.sym.var("data", dtype="float16"), mx.sym.var("w_weight", shape=(1, 1)))

    def fit(rate):
        module = mx.mod.Module(mx.sym.MakeLoss(sign * scores), label_names=None)
        settings = {"optimizer_params": {"learning_rate": rate}, "initializer": mx.init.Zero(), "num_epoch": 1}
        module.fit(mx.io.NDArrayIter(np.ones((1, 1))), epoch_end_callback=mx.callback.do_checkpoint(prefix), **settings)

    fit(1)
    with pytest.raises(FloatingPointError, match=r"w_weight.*overflowed"):
        fit(1e5)
    assert mx.model.load_checkpoint(prefix, 1)[1]["w_weight"].asscalar() == -sign


def test_a_growing_table_that_overflows_leaves_the_good_checkpoint(prefix):
    refusal, kept = save_after_overflow("local", prefix, grow=True)
    assert "t_weight' holds NaN or has overflowed float16" in refusal and kept == [0, 0, 0, 1]


def test_a_checkpoint_may_hold_a_mask_of_minus_infinity(prefix):
    mx.model.save_checkpoint(prefix, 1, mx.sym.var("mask"), {"mask": mx.nd.array([0, -np.inf])}, {})
    assert mx.model.load_params(prefix, 1)[0]["mask"].asnumpy().tolist() == [0, -np.inf]
