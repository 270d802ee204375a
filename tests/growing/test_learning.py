"""What a growing table learns, and which rows it holds."""

import threading

import numpy as np
import pytest

import symrt as mx
from tests.growing import models
from tests.growing.models import IDS, TALLEST, VOCABULARY, WIDTH, S, batch, build, held, of_ids, step, train


@mx.optimizer.register
class RowMomentum(mx.optimizer.Optimizer):
    def create_state(self, index, weight):
        return mx.nd.zeros(weight.shape, weight.context, stype=weight.stype)

    def update(self, index, weight, grad, state):
        mx.nd.sgd_mom_update(weight, grad, state, out=weight, lr=self.lr, momentum=0.5, rescale_grad=self.rescale_grad)


OPTIMIZERS = [
    ("sgd", {"wd": 0.1}),
    ("sgd", {"momentum": 0.9}),
    ("nag", {"momentum": 0.9}),
    ("adamw", {}),
    ("adagrad", {}),
    ("rowwiseadagrad", {}),
    ("ftrl", {"warm_start": True}),
    ("rmsprop", {"centered": True, "learning_rate": 0.01}),
    ("adadelta", {}),
    ("adamax", {}),
    ("rowmomentum", {}),
]


def starting_values(model, optimizer, ctx, **settings):
    """Those of a fixed model, from a growing one that meets every id at once and learns nothing."""
    twin = build(model, optimizer, ctx, **settings)
    every_id = mx.nd.sparse.csr_matrix((np.ones(VOCABULARY), IDS, np.arange(VOCABULARY + 1)), (VOCABULARY, TALLEST))
    data = [every_id if name == "x" else mx.nd.array(IDS, dtype="int64") for name in twin.data_names]
    twin.forward(mx.io.DataBatch(data, [mx.nd.ones(VOCABULARY)]), is_train=True)
    return values(twin)


def values(module):
    params = module.get_params()[0].items()
    return {name: module.get_table(name).read(IDS) if a.shape[0] == TALLEST else a.asnumpy() for name, a in params}


def assert_learn_alike(model, optimizer, ctx, options=(), work=step, rows=None, tolerance=1e-4, **settings):
    heights = TALLEST, VOCABULARY
    growing, fixed = modules = [build(model, optimizer, ctx, one, options=options, **settings) for one in heights]
    start = starting_values(model, optimizer, ctx, **settings)
    fixed.set_params(start, {})
    for seed in range(12):
        outputs = [work(module, batch(module, seed, rows, height)) for module, height in zip(modules, heights)]
        np.testing.assert_allclose(*outputs, rtol=tolerance, atol=tolerance)
    for name, found in values(growing).items():
        is_met = np.isin(IDS, held(growing, name)) if len(found) == VOCABULARY else np.ones(len(found), bool)
        expected = values(fixed)[name]
        np.testing.assert_allclose(found[is_met], expected[is_met], rtol=tolerance, atol=tolerance)
        assert np.array_equal(expected[~is_met], start[name][~is_met]) and not found[~is_met].any()
        assert np.abs(expected - start[name]).max() > 3 * tolerance


@pytest.mark.parametrize("model", models.MODELS)
def test_a_growing_table_learns_what_a_fixed_one_does(model, ctx):
    assert_learn_alike(model, ("adam", {"wd": 0.01}), ctx)


@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=lambda optimizer: optimizer[0])
def test_it_does_so_with_every_lazy_optimizer(optimizer, ctx):
    assert_learn_alike(models.factorization, optimizer, ctx)


@pytest.mark.parametrize("model", [models.one_table_twice, models.machine])
def test_it_does_so_in_batches_that_threads_share(model):
    assert_learn_alike(model, ("sgd", {"learning_rate": 0.002}), mx.cpu(), rows=3000)


@pytest.mark.parametrize("options", [{"accumulate": 3}, {"clip_global_norm": 0.5}])
def test_it_does_so_from_summed_gradients(options, ctx):
    assert_learn_alike(models.one_table_twice, "adam", ctx, options)


def test_it_does_so_with_a_master_weight(ctx):
    optimizer = "sgd", {"momentum": 0.9, "multi_precision": True}
    assert_learn_alike(models.lookup, optimizer, ctx, dtype="float16", tolerance=2e-3)


def test_it_does_so_from_a_gradient_that_the_user_has_changed(ctx):
    def halved(module, data):
        module.forward_backward(data)
        gradient = module.get_grads()["t_weight"]
        assert gradient.indices.asnumpy().tolist() == np.unique(data.data[0].asnumpy()).tolist()
        gradient *= 0.5
        module.update()
        return module.get_outputs()[0].asnumpy()

    assert_learn_alike(models.lookup, "sgd", ctx, work=halved)


def test_steps_of_one_size_follow_the_table_as_its_memory_moves(ctx):
    module = build(optimizer=("sgd", {"rescale_grad": 1}), ctx=ctx, init=mx.init.One())
    for first in range(0, 320, 32):
        assert (step(module, of_ids(np.arange(first, first + 32))) == WIDTH).all()
    np.testing.assert_allclose(module.get_table("t_weight").read(range(320)), 1 - 0.05 * (WIDTH - 1), 1e-6)


def test_a_row_depends_on_the_seed_and_its_id_alone(ctx):
    def rows(*batches, seed=7, **settings):
        module = build(models.factorization, ctx=ctx, **settings)
        mx.random.seed(seed)
        module.init_params(mx.init.Normal(1), force_init=True)
        for ids in batches:
            module.forward(of_ids(ids, ids), is_train=True)
        return np.array([module.get_table(name).read(IDS[:3]) for name in ("t_weight", "u_weight")])

    first = rows(IDS[:3])
    assert len(np.unique(first)) == first.size
    assert np.array_equal(first, rows(IDS[:1:-1], IDS[1::-1]))
    assert np.array_equal(first, rows(IDS[:3], IDS[3:9], IDS[:3], max_rows=4))
    assert not np.isin(first, rows(IDS[:3], seed=8)).any()


@pytest.mark.parametrize(
    ("initializer", "mean", "deviation"),
    [
        (mx.init.Zero(), 0, 0),
        (mx.init.One(), 1, 0),
        (mx.init.Constant([1, 1, 3, 3]), 2, 1),
        (mx.init.Uniform(3), 0, 3**0.5),
        (mx.init.Xavier(), 0, WIDTH**-0.5),
        (mx.init.Mixed(["t_", ".*"], [mx.init.Constant(0.5), mx.init.One()]), 0.5, 0),
    ],
)
def test_the_initializer_gives_new_rows(initializer, mean, deviation):
    module = build(init=initializer)
    module.forward(of_ids(np.arange(5000)), is_train=True)
    rows = module.get_table("t_weight").read(np.arange(5000))
    assert rows.mean() == pytest.approx(mean, abs=0.03 * deviation) and rows.std() == pytest.approx(deviation, 0.03)


def test_an_unknown_id_reads_zeros_at_prediction_and_adds_nothing(ctx):
    module = build(ctx=ctx, min_count=2)
    step(module, of_ids([5, 5]))
    for _ in range(3):
        module.forward(of_ids([5, 6, TALLEST - 1]), is_train=False)
    expected = module.get_table("t_weight").read([5]).sum()
    np.testing.assert_allclose(module.get_outputs()[0].asnumpy(), [expected, 0, 0], rtol=1e-6)
    step(module, of_ids([6]))
    assert held(module) == [5] and expected and not module.get_table("t_weight").read([6]).any()


def test_a_frozen_table_gains_no_rows():
    symbol = models.network(models.factorization)
    module = models.bound(mx.mod.Module(symbol, ["a", "b"], ["label"], fixed_param_names=["u_weight"]))
    module.init_params()
    step(models.with_optimizer(module, "sgd"), of_ids([1], [2]))
    assert (held(module), held(module, "u_weight")) == ([1], [])


@pytest.mark.parametrize("model", [m for m in models.MODELS if m not in (models.factorization, models.side_by_side)])
def test_min_count_counts_each_occurrence_once(model, ctx):
    module, seen = build(model, ctx=ctx, min_count=3), []
    for seed in range(15):
        data = batch(module, seed)
        step(module, data)
        seen += [(one.indices if one.stype == "csr" else one).asnumpy() for one in data.data]
        ids, counts = np.unique(np.concatenate(seen), return_counts=True)
        assert held(module) == ids[(counts >= 3) & ((ids != 0) | (model is not models.padded_bags))].tolist()
    assert held(module)


def test_max_rows_drops_the_row_that_training_has_not_used_for_longest(ctx):
    module = build(ctx=ctx, max_rows=3)
    for ids in ([1], [2], [3], [1]):
        step(module, of_ids(ids))
    module.forward(of_ids([2]), is_train=False)
    step(module, of_ids([4]))
    assert held(module) == [1, 3, 4]
    step(module, of_ids([5, 3]))
    assert held(module) == [3, 4, 5]


def test_a_step_never_drops_a_row_that_it_uses(ctx):
    module = build(models.one_table_twice, ctx=ctx, max_rows=3, init=mx.init.One())
    assert step(module, of_ids([1, 2], [3, 4])).tolist() == [WIDTH, 0]
    assert held(module) == [1, 2, 3]


@pytest.mark.parametrize("optimizer", ["adam", "rowwiseadagrad"])
def test_a_dropped_row_starts_again_with_a_fresh_state(optimizer, ctx):
    module, other = build(optimizer=optimizer, ctx=ctx), build(optimizer=optimizer, ctx=ctx)
    step(module, of_ids([1, 2]))
    step(other, of_ids([3, 2]))
    assert module.get_table("t_weight").drop([1, 1, 9]) == 1 and held(module) == [2]
    assert module.get_table("t_weight").holds([[1, 2]]).tolist() == [[False, True]]
    assert np.array_equal(step(module, of_ids([1])), step(other, of_ids([1])))
    assert np.array_equal(*(one.get_table("t_weight").read([1, 2]) for one in (module, other)))


@pytest.mark.parametrize("is_read", [False, True])
def test_a_gradient_follows_its_ids_when_a_later_batch_has_taken_their_slots(is_read, ctx):
    module = build(optimizer=("sgd", {"rescale_grad": 1}), ctx=ctx, max_rows=2, init=mx.init.One())
    module.forward_backward(of_ids([1, 2]))
    module.get_table("t_weight").drop([1])
    module.forward(of_ids([2, 3]), is_train=True)
    if is_read:
        gradient = module.get_grads()["t_weight"]
        assert gradient.indices.asnumpy().tolist() == [1, 2] and (gradient.data.asnumpy() == WIDTH - 1).all()
    module.update()
    np.testing.assert_allclose(module.get_table("t_weight").read([1, 2, 3])[:, 0], [0, 1 - 0.05 * (WIDTH - 1), 1], 1e-6)


def test_a_short_table_grows_too():
    table, ids = S.var("t_weight", shape=(3,), grow=True), S.var("a")
    module = mx.mod.Module(S.MakeLoss(S.take(S.square(table), ids)), ["a"], None)
    module.bind([("a", (4, 2))])
    module.init_params(mx.init.One())
    module.init_optimizer()
    step(module, mx.io.DataBatch([mx.nd.array([[0, 2]] * 4)]))
    found = module.get_params()[0]["t_weight"].asnumpy()
    np.testing.assert_allclose(found, [1 - 0.01 * 2, 0, 1 - 0.01 * 2])


def test_a_module_that_shares_the_table_predicts_while_it_grows():
    module = build(optimizer=("sgd", {"learning_rate": 0}), init=mx.init.One())
    server = models.bound(mx.mod.Module(module.symbol, ["a"], ["label"]), for_training=False, shared_module=module)
    step(module, of_ids(np.arange(5000)))
    answers, is_done = set(), threading.Event()

    def serve():
        while not is_done.is_set() or not answers:
            server.forward(of_ids(np.arange(5000)))
            answers.update(np.unique(server.get_outputs()[0].asnumpy()).tolist())

    (thread := threading.Thread(target=serve)).start()
    try:
        for first in range(0, 150_000, 5000):
            step(module, of_ids(np.arange(first, first + 5000)))
    finally:
        is_done.set()
        thread.join()
    assert answers == {WIDTH} and len(server.get_table("t_weight")) == 150_000


def test_binding_again_and_timing_the_instructions_keep_the_table():
    module, other = build(min_count=2, max_rows=20), build(min_count=2, max_rows=20)
    train(module, range(3))
    assert "find_slots" in str(module.explain(timed=True))
    train(models.bound(module, force_rebind=True), range(3, 6))
    train(other, range(6))
    assert models.content(module) == models.content(other)
