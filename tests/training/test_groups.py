"""Groups of parameters with their own optimizers."""

import copy
from pathlib import Path

import pytest

import symrt as mx
from tests.training.models import (
    FEATURES,
    assert_close,
    assert_same_bits,
    batch,
    bound,
    gradients,
    start,
    train,
)

BATCHES = [batch(8, seed) for seed in range(6)]
FIXTURES = Path(__file__).parent / "fixtures"


def groups():
    return {
        "w_": ("ftrl", {"learning_rate": 0.5, "warm_start": True}),
        ".*": ("adam", {"lr_scheduler": mx.lr_scheduler.FactorScheduler(2, 0.5)}),
    }


def started(optimizer=None, **options):
    module = bound(context=[mx.cpu(i) for i in range(options.pop("contexts", 1))])
    module.init_optimizer(optimizer=optimizer or groups(), optimizer_params={"learning_rate": 0.1}, **options)
    return module


def by_hand():
    common = {"rescale_grad": 1 / 8, "learning_rate": 0.1}
    updaters = [mx.optimizer.get_updater(mx.optimizer.create(name, **common | own)) for name, own in groups().values()]
    weights = {name: mx.nd.array(value) for name, value in start().items()}
    for one in BATCHES:
        grads = gradients({name: weight.asnumpy() for name, weight in weights.items()}, one)
        for update, name in zip(updaters, weights):
            update(0, mx.nd.array(grads[name]), weights[name])
    return {name: weight.asnumpy() for name, weight in weights.items()}


@pytest.mark.parametrize("options", [{}, {"contexts": 2}, {"clip_global_norm": 1e3}])
def test_each_group_learns_as_under_its_optimizer_alone(options):
    assert_close(train(started(**options), BATCHES), by_hand())


def test_a_store_takes_a_mixed_optimizer():
    store, out = mx.kv.create(), mx.nd.zeros(1)
    store.set_optimizer(mx.optimizer.Mixed(["a", "b"], [mx.optimizer.SGD(learning_rate=rate) for rate in (1, 3)]))
    for key, want in (("a", -1), ("b", -3)):
        store.init(key, mx.nd.zeros(1))
        store.push(key, mx.nd.ones(1))
        store.pull(key, out)
        assert out.asscalar() == want


def resumed(prefix, optimizer):
    module = mx.mod.Module.load(prefix, 1, load_optimizer_states=True, label_names=["label"])
    module.bind([("data", (8, FEATURES))], [("label", (8,))])
    module.init_optimizer(optimizer=optimizer, optimizer_params={"learning_rate": 0.1})
    return module


def test_groups_resume_exactly(tmp_path):
    train(module := started(), BATCHES[:3])
    module._optimizer.optimizers[0].set_learning_rate(0.2)
    module.save_checkpoint(tmp_path / "model", 1, save_optimizer_states=True)
    twin, want = copy.deepcopy(module), train(module, BATCHES[3:])
    assert_same_bits(train(resumed(tmp_path / "model", groups()), BATCHES[3:]), want)
    assert_same_bits(train(twin, BATCHES[3:]), want)
    with pytest.raises(mx.MXNetError, match="state of 'w_weight' is Ftrl's, but it has Adam"):
        resumed(tmp_path / "model", {"b_": "ftrl", ".*": "adam"})


def test_the_stored_checkpoint_of_groups_resumes():
    assert_close(train(resumed(FIXTURES / "groups", groups()), BATCHES[3:]), by_hand())


def test_mistaken_groups_are_named():
    with pytest.raises(mx.MXNetError, match="matches the parameter 'b_bias'"):
        started({"w_": "sgd"})
    with pytest.raises(mx.MXNetError, match=r"\['wide'\] serve no parameter"):
        started({"wide": "ftrl", ".*": "sgd"})
    with pytest.raises(mx.MXNetError, match="regular expressions"):
        started({"*": "sgd"})
    with pytest.raises(mx.MXNetError, match=r"\(name, settings\) pair"):
        started({".*": 0.1})
    with pytest.raises(mx.MXNetError, match="same rescale_grad"):
        started({"w_": mx.optimizer.SGD(), ".*": "sgd"}, clip_global_norm=1)
