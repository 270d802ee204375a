"""A Module that is copied, pickled, or used by several threads."""

import copy
import itertools
import os
import pickle
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import symrt as mx
from tests.training.models import (
    FEATURES,
    assert_same_bits,
    batch,
    bound,
    iterator,
    noisy,
    rand,
    rows,
    start,
    train,
    values,
)

COPIERS = pytest.mark.parametrize("copier", [copy.deepcopy, lambda module: pickle.loads(pickle.dumps(module))])


@COPIERS
@pytest.mark.parametrize("stage", range(5))
@pytest.mark.parametrize(
    ("contexts", "grad_req", "options"),
    [(1, "write", {}), (2, "write", {"accumulate": 2, "clip_global_norm": 0.1}), (1, "add", {"kvstore": "object"})],
)
def test_a_copy_made_at_any_stage_goes_on_as_the_original_does(copier, stage, contexts, grad_req, options):
    def start_optimizer(module):
        settings = {"lr_scheduler": mx.lr_scheduler.FactorScheduler(2, 0.5), "learning_rate": 0.1}
        store = {"kvstore": mx.kv.create()} if "kvstore" in options else {}
        module.init_optimizer(optimizer="adam", optimizer_params=settings, **options | store)

    def run(module, steps):
        for step in steps:
            mx.random.seed(steps_of_a_run.index(step))
            step(module)
        return module

    steps_of_a_run = [
        lambda module: module.bind([("data", (8, FEATURES))], [("label", (8,))], grad_req=grad_req),
        lambda module: module.init_params(),
        lambda module: (start_optimizer(module), train(module, [batch(8, seed) for seed in range(3)])),
        lambda module: module.forward_backward(batch(6, 3)),
        lambda module: (module.update(), train(module, [batch(8, seed) for seed in range(4, 7)])),
    ]
    original = mx.mod.Module(noisy(), label_names=["label"], context=[mx.cpu(i) for i in range(contexts)])
    twin = copier(run(original, steps_of_a_run[:stage]))
    assert_same_bits(values(run(twin, steps_of_a_run[stage:])), values(run(original, steps_of_a_run[stage:])))


@COPIERS
def test_a_copy_of_a_fitted_or_loaded_module_predicts_the_same(copier, tmp_path):
    (module := bound()).fit(iterator(), num_epoch=1)
    module.note, x = "mine", rows(5)[0]
    module.save_checkpoint(tmp_path / "model", 1)
    loaded = copier(mx.mod.Module.load(tmp_path / "model", 1, label_names=None))
    loaded.bind([("data", x.shape)], for_training=False)
    for twin in (copier(module), copier(loaded)):
        np.testing.assert_array_equal(twin.predict(x).asnumpy(), module.predict(x).asnumpy())
    assert copier(module).note == "mine"


def test_threads_get_their_own_predictions_and_scores():
    module = bound()

    def forward_and_let_others_run(*args, **kwargs):
        mx.mod.Module.forward(module, *args, **kwargs)
        time.sleep(0.001)

    def serve(seed):
        x, data = rows(8 + seed % 2, seed)[0], iterator(20, seed=seed)
        return [(module.predict(x).asnumpy().tolist(), module.score(data, "logloss")) for _ in range(5)]

    want, module.forward = list(map(serve, range(4))), forward_and_let_others_run
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(serve, range(4))) == want


def in_another_thread(function, *arguments):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


@pytest.mark.parametrize(
    "call",
    [
        lambda module: module.get_outputs(),
        lambda module: module.backward(),
        lambda module: module.update_metric(mx.metric.MSE(), batch(8).label),
        lambda module: module.update(),
    ],
)
def test_a_pass_that_another_thread_has_replaced_is_refused(call):
    (module := bound()).init_optimizer()
    module.forward_backward(batch(8))
    in_another_thread(module.forward_backward, batch(8, 1))
    with pytest.raises(mx.MXNetError, match="another thread"):
        call(module)
    assert_same_bits(values(module), start())


def test_one_thread_may_finish_the_step_that_another_began():
    (module := bound()).init_optimizer()
    (plain := bound()).init_optimizer()
    in_another_thread(module.forward, batch(8))
    module.backward()
    module.update()
    assert_same_bits(values(module), train(plain, [batch(8)]))


@COPIERS
def test_modules_that_are_copied_together_go_on_sharing(copier):
    (trainer := bound()).init_optimizer(optimizer="adam")
    trainer.other = mx.mod.Module(trainer.symbol, label_names=["label"])
    trainer.other.bind([("data", (2, FEATURES))], [("label", (2,))], shared_module=trainer)
    train(trainer, [batch(8)])
    twin = copier(trainer)
    for module in (twin, trainer):
        train(module.other, [batch(8, 1)])
    assert_same_bits(train(twin, [batch(8, 2)]), train(trainer, [batch(8, 2)]))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_waits_for_another_threads_call():
    module, x, inside = bound(), rows(8)[0], threading.Event()
    want = module.predict(x).asnumpy()

    def predict_slowly():
        with module.watch(lambda _: (inside.set(), time.sleep(0.1)), pattern="out"):
            module.predict(x)

    (thread := threading.Thread(target=predict_slowly)).start()
    inside.wait()
    if not (child := os.fork()):
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(30)
            os._exit(0 if np.allclose(module.predict(x).asnumpy(), want) else 1)
        finally:
            os._exit(2)
    thread.join()
    assert os.waitpid(child, 0)[1] == 0
    assert in_another_thread(module._lock.acquire, True, 5)


def interrupted(work, at):
    """Press Ctrl-C at the `at`-th point where Python looks for signals. False if the work ends first."""
    events = itertools.count()

    def profile(frame, event, argument):
        if event in ("call", "c_return") and next(events) == at:
            signal.raise_signal(signal.SIGINT)

    sys.setprofile(profile)
    try:
        work()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    assert next(events) <= at, "Ctrl-C was lost"
    return False


@pytest.fixture
def usual_handler():
    """A job that was started in the background ignores Ctrl-C."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


@pytest.mark.usefixtures("usual_handler")
@pytest.mark.parametrize("size", [8, 5])
def test_ctrl_c_at_any_point_of_a_step_leaves_the_model_before_or_after_it(size):
    (module := bound()).init_optimizer(optimizer="adam")
    (plain := bound()).init_optimizer(optimizer="adam")
    one, x = batch(size, 1), rows(8)[0]
    for at in itertools.count():
        before = train(module, [batch(8)])
        assert_same_bits(before, train(plain, [batch(8)]))
        if not interrupted(lambda: (module.forward_backward(one), module.update()), at):
            break
        if (values(module)["b_bias"] != before["b_bias"]).any():
            train(plain, [one])
        predicted = in_another_thread(module.predict, x) if at % 2 else copy.deepcopy(module).predict(x)
        np.testing.assert_allclose(predicted.asnumpy(), plain.predict(x).asnumpy(), 1e-6)
    assert at > 10


@pytest.mark.usefixtures("usual_handler")
def test_ctrl_c_leaves_all_the_old_values_or_all_the_new():
    module, zeros = bound(), {name: 0 * value for name, value in start().items()}
    for at in itertools.count(0, 3):
        module.set_params(start(), {})
        if not interrupted(lambda: module.set_params(zeros, {}), at):
            break
        assert len({bool(value.any()) for value in values(module).values()}) == 1


@pytest.mark.usefixtures("usual_handler")
def test_a_second_ctrl_c_does_not_wait_for_the_update():
    presses = []

    class Endless(mx.optimizer.Optimizer):
        def update(self, index, weight, grad, state):
            for press in range(3):
                presses.append(press)
                signal.raise_signal(signal.SIGINT)

    (module := bound()).init_optimizer(optimizer=Endless())
    with pytest.raises(KeyboardInterrupt):
        train(module, [batch(8)])
    assert presses == [0, 1]


def test_a_growing_table_is_not_read_in_the_middle_of_another_threads_call():
    table = mx.sym.var("t_weight", stype="row_sparse", grow=True)
    module = mx.mod.Module(mx.sym.MakeLoss(mx.sym.Embedding(mx.sym.var("data"), table, 100, 1)), label_names=None)
    module.bind([("data", (2,))])
    module.init_params()
    table = module.get_table("t_weight")
    with ThreadPoolExecutor(1) as pool:
        with module._lock:
            count = pool.submit(len, table)
            time.sleep(0.05)
            module.forward_backward(mx.io.DataBatch([np.float32([3, 4])]))
        assert count.result() == 2


def test_predict_takes_arrays_by_name():
    module = mx.mod.Module(mx.sym.var("a") - mx.sym.var("b"), ["a", "b"], None)
    module.bind([("a", (2, 3)), ("b", (2, 3))], for_training=False)
    module.init_params()
    a, b = rand((5, 3)), rand((5, 3), 1)
    np.testing.assert_array_equal(module.predict({"b": mx.nd.array(b), "a": a}).asnumpy(), a - b)
    with pytest.raises(mx.MXNetError, match=r"each of \['a', 'b'\], but got \['a', 'c'\]"):
        module.predict({"a": a, "c": b})
    with pytest.raises(mx.MXNetError, match="not list"):
        module.predict([a, b])


def sharing(lender, **options):
    module = mx.mod.Module(lender.symbol, label_names=["label"])
    module.bind(lender.data_shapes, lender.label_shapes, shared_module=lender, **options)
    return module


@pytest.mark.parametrize("change", [{}, {"optimizer": "adagrad"}, {"force_init": True}])
def test_modules_that_share_an_optimizer_follow_its_change(change):
    alone, lender = bound(), bound()
    for module in (alone, lender):
        module.init_optimizer(optimizer="adam")
    borrower = sharing(lender)
    for modules in ([alone] * 3, [lender, borrower, sharing(borrower)]):
        train(modules[1], [batch(8)])
        modules[0].init_optimizer(optimizer_params={"learning_rate": 0.5}, **change)
        for seed, module in enumerate(modules * 2):
            train(module, [batch(8, seed)])
    assert_same_bits(values(lender), values(alone))


def test_a_module_that_has_chosen_its_own_optimizer_keeps_it():
    (lender := bound()).init_optimizer()
    (borrower := sharing(lender)).init_optimizer(optimizer_params={"learning_rate": 0})
    lender.init_optimizer(optimizer_params={"learning_rate": 0.5})
    assert_same_bits(train(borrower, [batch(8)]), start())


def test_ftrl_goes_on_from_values_that_are_set_through_a_sharing_module():
    alone, lender, given = bound(), bound(), {name: value + 3 for name, value in start().items()}
    for module, setter in ((alone, alone), (lender, sharing(lender, for_training=False))):
        module.init_optimizer(optimizer="ftrl")
        train(module, [batch(8)])
        setter.set_params(given, {})
        train(module, [batch(8, 1)])
    assert_same_bits(values(lender), values(alone))


@pytest.mark.parametrize(("optimizer", "contexts"), [("sgd", 1), ("ftrl", 1), ("sgd", 2)])
def test_what_an_epoch_callback_writes_is_as_if_it_were_set(optimizer, contexts):
    given = {name: value + 3 for name, value in start().items()}
    written, was_set = (bound(context=list(map(mx.cpu, range(contexts)))) for _ in range(2))

    def write(epoch, symbol, arguments, auxiliary):
        for name, array in arguments.items():
            array[:] = given[name]

    for module, callback in ((written, write), (was_set, lambda *_: was_set.set_params(given, {}))):
        module.fit([batch(8)], eval_metric=None, optimizer=optimizer, num_epoch=1, epoch_end_callback=callback)
        train(module, [batch(8, 1)])
    assert_same_bits(values(written), values(was_set))


@pytest.mark.parametrize("method", ["pull", "row_sparse_pull"])
def test_a_store_is_not_read_in_the_middle_of_another_threads_call(method):
    module, store, out = bound(), mx.kv.create("local"), mx.nd.sparse.zeros("row_sparse", (FEATURES, 1))
    module.init_optimizer(store)
    options = {} if method == "pull" else {"row_ids": np.arange(FEATURES)}
    with ThreadPoolExecutor(1) as pool:
        with module._lock:
            pulling = pool.submit(getattr(store, method), "w_weight", out, **options)
            time.sleep(0.05)
            want = train(module, [batch(8)])["w_weight"]
        pulling.result()
    assert np.array_equal(out.asnumpy(), want)
    assert copy.deepcopy(store).type == "local"  # though it now has a lock
