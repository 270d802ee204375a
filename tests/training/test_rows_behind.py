"""Nobody sees a row that is behind, and nobody pays for the table's height unless they read it all."""

import copy
import gc
import pickle
import threading
import warnings
import weakref
from collections import defaultdict
from unittest import mock

import numpy as np
import pytest

import symrt as mx
from symrt.ops.internal.backlog import Backlog
from tests.whole_runs.gaps import BATCH, HEIGHT, USED, WIDTH, GapRun, assert_near, rate_at

S = mx.sym
ADAMW, MOMENTUM = 1, 5  # seeds
KINDS = {"dense": {}, "row_sparse": {"stype": "row_sparse", "sparse_grad": True}, "growing": {"grow": True}}


@pytest.fixture
def settled():
    """The backlogs that have brought all their rows up to date, once for each time."""
    found, settle = [], Backlog.settle

    def spy(backlog):
        found.extend([weakref.ref(backlog)] * bool(backlog._steps))
        settle(backlog)

    with mock.patch.object(Backlog, "settle", spy):
        yield found


def live(module):
    return module._exec_group.execs[0].arg_dict["t_weight"]


def through_files(run, module, folder):
    module.save_checkpoint(folder / "m", 1)
    return mx.model.load_checkpoint(str(folder / "m"), 1)[1]["t_weight"]


def through_save_params(run, module, folder):
    module.save_params(str(folder / "p"))
    return mx.nd.load(str(folder / "p"))["arg:t_weight"]


def through_an_executor(run, module, folder):
    table = S.var("t_weight", shape=(HEIGHT, WIDTH), stype=live(module).stype)
    arrays = {"t_weight": live(module), "x": mx.nd.array(np.arange(HEIGHT), live(module).context, "int64")}
    executor = S.take(table, S.var("x")).bind(live(module).context, arrays, grad_req="null")
    executor.forward()
    run.train(module, 5)
    return executor.forward()[0]


def through_the_store(run, module, folder):
    out = mx.nd.sparse.zeros("row_sparse", (HEIGHT, WIDTH))
    module._state.store.row_sparse_pull("t_weight", out, row_ids=mx.nd.array(run.used, dtype="int64"))
    return out


READERS = {
    "get_params": lambda run, module, folder: module.get_params()[0]["t_weight"],
    "arg_dict": lambda run, module, folder: live(module),
    "an operator": lambda run, module, folder: live(module) * 1,
    "pickled array": lambda run, module, folder: pickle.loads(pickle.dumps(live(module))),
    "pickled module": lambda run, module, folder: live(pickle.loads(pickle.dumps(module))),
    "copied module": lambda run, module, folder: live(copy.deepcopy(module)),
    "checkpoint": through_files,
    "save_params": through_save_params,
    "executor": through_an_executor,
    "kvstore": through_the_store,
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_reader_finds_the_dense_result(kind, ctx, tmp_path, settled):
    run = GapRun(ADAMW, declared=KINDS[kind])
    module = run.module(ctx, mx.kv.create("local"))
    for name, read in READERS.items():
        print(name)
        run.train(module, 2)
        settled.clear()
        run.train(module, 10)
        assert not settled, "the reader before has left the steps costing the table"
        run.check_table(read(run, module, tmp_path))


@pytest.mark.parametrize("kind", KINDS)
def test_steps_and_predictions_settle_nothing(kind, ctx, settled):
    run = GapRun(MOMENTUM, declared=KINDS[kind])
    module = run.module(ctx)
    other = run.bound(ctx, shared_module=module, for_training=False)
    for reader in (module, other, module):
        run.train(module, 20)
        run.check_rows(run.predicted(reader))
    assert not settled


def test_a_module_that_ran_before_the_optimizer_came_follows(ctx, settled):
    run = GapRun(ADAMW)
    module = run.bound(ctx)
    module.set_params({"t_weight": run.table(run.first)}, {})
    other = run.bound(ctx, shared_module=module, for_training=False)
    for _ in range(3):
        run.check_rows(run.predicted(other))
    places, targets = run.draw()
    module.forward_backward(run.batch(places, targets))
    run.start(module).update()
    run.follow(places, targets)
    run.train(module, 30)
    run.check_rows(run.predicted(other))
    assert not settled


class Copy(mx.operator.CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        self.assign(out_data[0], req[0], in_data[0])


@mx.operator.register("copy_of_rows")
class CopyProp(mx.operator.CustomOpProp):
    def create_operator(self, ctx, shapes, dtypes):
        return Copy()


@pytest.mark.parametrize("has_run", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_a_program_with_foreign_code_follows_too(kind, has_run):
    """Once it has run, it is not linked again, because that code may have state."""
    run = GapRun(ADAMW, declared=KINDS[kind])
    module = run.bound()
    module.set_params({"t_weight": run.table(run.first)}, {})
    other = mx.mod.Module(S.Custom(run.symbol()[0], op_type="copy_of_rows"), ["x"], None)
    other.bind([mx.io.DataDesc("x", (USED,), "int64")], for_training=False, shared_module=module)

    def check():
        other.forward(mx.io.DataBatch([run.used]))
        run.check_rows(other.get_outputs()[0].asnumpy())

    if has_run:
        check()
    for _ in range(2):
        run.states, run.taken = defaultdict(float), 0
        run.train(run.start(module, force_init=True), 10)
        check()


def test_a_shared_module_that_needs_every_row(ctx):
    run = GapRun(ADAMW)
    module = run.module(ctx)
    scores = S.dot(S.var("t_weight", shape=(HEIGHT, WIDTH)), S.var("h"))
    other = mx.mod.Module(scores, ["h"], None, context=ctx)
    other.bind([("h", (WIDTH, WIDTH))], for_training=False, shared_module=module)
    for _ in range(3):
        run.train(module, 10)
        other.forward(mx.io.DataBatch([np.eye(WIDTH, dtype="f")]))
        run.check_table(other.get_outputs()[0])


def test_modules_that_share_an_optimizer_share_the_backlog(settled):
    run = GapRun(ADAMW)
    module = run.module()
    other = run.bound(shared_module=module)
    for _ in range(5):
        run.train(module, 3)
        run.train(other, 4)
    assert not settled
    run.check(module)


def test_a_step_between_backward_and_update():
    run = GapRun(MOMENTUM)
    module = run.train(run.module(), 10)
    other, (places, targets) = run.bound(shared_module=module), run.draw()
    places += 50
    other.forward_backward(run.batch(places, targets))
    before = run.weight[places]
    run.train(module, 5)
    other.update()
    run.follow(places, targets + run.weight[places] - before)
    run.check(module)


@pytest.mark.parametrize("kind", KINDS)
def test_two_optimizers_take_turns_on_one_table(kind):
    run = GapRun(MOMENTUM, declared=KINDS[kind])
    module = run.module()
    other = run.bound(shared_module=module, fallback="allow")
    run.start(other, force_init=True)
    own = {one: (copy.copy(run.states), 0) for one in (module, other)}
    for one in [module, other] * 4:
        run.states, run.taken = own[one]
        run.train(one, 6)
        own[one] = run.states, run.taken
    run.check(module)


@pytest.mark.parametrize("take_view", [np.from_dlpack, lambda array: array[:], lambda array: array.reshape(-1, WIDTH)])
@pytest.mark.parametrize("is_early", [False, True])
def test_a_view_follows_every_step_for_as_long_as_it_is_kept(take_view, is_early, settled):
    run = GapRun(ADAMW)
    module = run.bound()
    module.set_params({"t_weight": run.table(run.first)}, {})
    view = take_view(live(module)) if is_early else None
    run.train(run.start(module), 5)
    view = view if is_early else take_view(live(module))
    with pytest.warns(mx.FallbackWarning, match="a view of"), mock.patch("symrt.runtime.fallback.WARN_FROM", 0):
        run.train(module, 20)
    run.check_table(view)
    assert "a view" in str(module.explain())
    del view
    settled.clear()
    run.train(module, 5)
    assert not settled and not module.explain().whole_costs


@pytest.mark.parametrize("kind", KINDS)
def test_the_states_are_up_to_date_and_a_run_resumes_to_the_bit(kind, ctx, tmp_path):
    run = GapRun(ADAMW, declared=KINDS[kind])
    module = run.train(run.module(ctx), 30)
    for state, key in zip(module._state.parameters.updater.states[0], "mv"):
        np.testing.assert_allclose(state.asnumpy()[run.used], run.states[key], 1e-4, 1e-9)
    run.train(module, 30).save_checkpoint(tmp_path / "m", 1, save_optimizer_states=True)
    loaded = mx.mod.Module.load(str(tmp_path / "m"), 1, True, data_names=["x"], label_names=["y"], context=ctx)
    twins = [run.start(run.bound(module=loaded, fallback="strict")), pickle.loads(pickle.dumps(module))]
    for twin in twins:
        copy.deepcopy(run).train(twin, 30)
    run.check_table(live(run.train(module, 30)))
    for twin in twins:
        np.testing.assert_array_equal(live(twin).asnumpy(), live(module).asnumpy())


@pytest.mark.parametrize("kind", KINDS)
def test_values_that_are_set_owe_nothing_to_earlier_steps(kind, ctx, settled):
    run = GapRun(ADAMW, declared=KINDS[kind])
    module = run.train(run.module(ctx), 30)
    module.set_params({"t_weight": run.table(-run.first)}, {})
    run.weight = run.first = -run.first
    run.train(module, 2)
    settled.clear()
    run.train(module, 30)
    assert not settled
    run.check(module)


@pytest.mark.parametrize("kind", KINDS)
def test_a_change_of_optimizer_or_of_its_settings(kind):
    run = GapRun(MOMENTUM, declared=KINDS[kind])
    module = run.train(run.module(), 30)
    for key, value in (("momentum", 0.5), ("wd", 0.0), ("wd", 0.2)):
        run.settings[key] = value
        setattr(module._optimizer, key, value)
        run.train(module, 10)
    for seed in (ADAMW, 6):
        new = GapRun(seed)
        run.name, run.settings, run.states, run.taken = new.name, new.settings, new.states, 0
        run.train(run.start(module, force_init=True), 20)
    run.settings["wd"] = module._optimizer.wd = 0.0
    run.check(run.train(module, 5))
    assert live(module)._buffer.backlog is None


@pytest.mark.parametrize("kind", KINDS)
def test_accumulated_batches(kind, ctx, settled):
    run = GapRun(ADAMW, declared=KINDS[kind])
    module = run.module(ctx, accumulate=2, clip_global_norm=1e6)
    for _ in range(20):
        places, targets = run.draw(2 * BATCH)
        for half in (slice(BATCH), slice(BATCH, None)):
            module.forward_backward(run.batch(places[half], targets[half]))
            module.update()
        run.follow(places, targets)
    assert len(settled) <= 1  # as the update is linked
    run.check(module)


def test_a_gradient_that_is_handed_out():
    run = GapRun(ADAMW)
    module = run.train(run.module(), 20)
    module.get_grads()
    run.check(run.train(module, 20))
    assert "handed out" in str(module.explain())


def test_a_refused_step_is_no_step(ctx):
    run = GapRun(MOMENTUM)
    module = run.train(run.module(ctx), 15)
    with pytest.raises(mx.MXNetError, match=r"finite|NaN"):
        module.forward_backward(run.batch(np.arange(BATCH), np.full((BATCH, WIDTH), np.nan, "f")))
        module.update()
        mx.nd.waitall()
    run.check(module)


def test_timing_a_step_changes_nothing():
    run = GapRun(ADAMW)
    module = run.train(run.module(), 20)
    module.explain(timed=True)
    run.check(run.train(module, 5))


def test_a_new_row_of_a_growing_table_owes_nothing(ctx):
    run = GapRun(ADAMW, declared={"grow": True, "init": mx.init.One()})
    module = run.bound(ctx)
    module.init_params()
    run.start(module)
    run.first, has_row = np.ones((USED, WIDTH)), np.zeros(USED, bool)
    run.weight = run.first
    for step in range(100):
        places, targets = run.rng.integers(step + 1, size=BATCH), run.draw()[1]
        module.forward_backward(run.batch(places, targets))
        module.update()
        has_row[places] = True
        run.follow(places, targets)
        run.weight[~has_row] = 1
    assert_near(module.get_table("t_weight").read(run.used[has_row]), run.weight[has_row], run.first[has_row])


def test_the_padding_row_is_left_alone():
    net = S.MakeLoss(S.Embedding(S.var("x"), input_dim=HEIGHT, output_dim=WIDTH, padding_idx=7, name="t"))
    module = mx.mod.Module(net, ["x"], None)
    module.bind([("x", (2,))], fallback="strict")
    module.init_params(mx.init.One())
    module.init_optimizer(optimizer="adamw", optimizer_params={"learning_rate": 0.1, "wd": 1.0})
    for ids in ([1, 7], [7, 7], [2, 3]):
        module.forward_backward(mx.io.DataBatch([np.array(ids, "f")]))
        module.update()
    np.testing.assert_allclose(live(module).asnumpy()[[7, 8], 0], [1, 0.9**3], 1e-6)


def test_another_thread_may_read_the_table_while_it_trains():
    run = GapRun(ADAMW)
    module, is_done = run.module(), threading.Event()
    array = live(module)

    def read():
        while not is_done.wait(0.0005):
            array.asnumpy()

    (reader := threading.Thread(target=read)).start()
    try:
        with warnings.catch_warnings(action="ignore", category=mx.FallbackWarning):
            run.train(module, 300)
    finally:
        is_done.set()
        reader.join()
    run.check(module)


def test_a_view_that_is_taken_as_another_thread_steps():
    """The step comes just after the view's rows have been brought up to date."""
    run = GapRun(ADAMW)
    module, settle, due = run.train(run.module(), 10), Backlog.settle, [True]
    buffer = live(module)._buffer

    def settle_and_step(backlog):
        settle(backlog)
        if due and due.pop():
            run.train(module, 1)

    with mock.patch.object(Backlog, "settle", settle_and_step):
        view = buffer.array
    run.check_table(view)


def test_the_memory_is_bounded_and_goes_with_the_module():
    run = GapRun(ADAMW)
    module = run.train(run.module(), 3)
    backlog = live(module)._buffer.backlog
    assert backlog.stamps.array.nbytes == 4 * HEIGHT and backlog.history.array.nbytes < 4 * HEIGHT
    memory = weakref.ref(backlog.memories[0].flat.base)
    del module, backlog
    gc.collect()
    assert memory() is None


def test_an_export_has_the_dense_result(tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    run = GapRun(ADAMW)
    module = run.train(run.module(), 30)
    rows = S.take(S.var("t_weight"), S.var("x", dtype="int64"))
    path = str(tmp_path / "m.onnx")
    mx.onnx.export_model(rows, {"t_weight": live(module)}, [(USED,)], [np.int64], path)
    run.check_rows(runtime.InferenceSession(path).run(None, {"x": run.used})[0])


@pytest.mark.parametrize(
    "optimizer, settings, cause",
    [
        ("adam", {"wd": 0.1}, "adds the decay to the gradient.*Use AdamW"),
        ("adam", {"beta2": 0.95}, "could be off by more than 0.0001"),
        ("adamax", {"beta2": 0.5}, "could be off"),
        ("ftrl", {}, "no closed form"),
    ],
)
def test_an_update_that_stays_whole_says_why(optimizer, settings, cause):
    module = GapRun(0).bound(fallback="strict")
    module.init_params()
    with pytest.raises(mx.MXNetError, match=cause):
        module.init_optimizer(optimizer=optimizer, optimizer_params=settings)


@pytest.mark.parametrize("optimizer", ["adamw", "nag"])
def test_a_declared_table_stays_lazy(optimizer):
    run = GapRun(0, declared={"sparse_grad": True})
    module = run.bound(fallback="strict")
    module.set_params({"t_weight": run.table(run.first)}, {})
    module.init_optimizer(optimizer=optimizer, optimizer_params={"wd": 0.1, "lr_scheduler": rate_at})
    module.forward_backward(run.batch(np.arange(BATCH)))
    module.update()
    np.testing.assert_array_equal(run.predicted(module)[BATCH:], run.first[BATCH:])
