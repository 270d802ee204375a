"""Whatever the row analysis shows to be read by rows is sharded, learns what one process does, and costs the batch."""

from unittest import mock

import numpy as np
import pytest
import scipy.sparse as sp

import symrt as mx
from symrt.distributed import messages, routes
from symrt.runtime.program import Program
from tests.mpi import models
from tests.mpi.launch import Run
from tests.mpi.models import BATCH, HEIGHT, Batches, assert_close, assert_same_bits, dealt, joined, values
from tests.mpi.scenarios import ADAM, MOMENTUM, UNEVEN, even, fit, loop, message_of, optimizer, sharded, started
from tests.whole_runs.row_functions import STEPS
from tests.whole_runs.run import as_array
from tests.whole_runs.test_row_functions import draw_run

S = mx.sym
SEEDS, HEIGHTS = range(0, len(STEPS), 2), (40, 4000)
SIZES = [[8, 3, 50], [5, 8, 1]]  # of each rank's batches


def train_row_function(seed, height, kv, ranks):
    """On the joined batches of `ranks`. Returns the weights, the bytes of the steps, and the module."""
    model, plan, _ = draw_run(seed, height)

    def batch(step):
        rngs = [(np.random.default_rng([seed, rank, step]), SIZES[rank][step]) for rank in ranks]
        drawn = [[draw(*own) for own in rngs] for draw in model.inputs.values()]
        data = [sp.vstack(parts, "csr") if sp.issparse(parts[0]) else np.concatenate(parts) for parts in drawn]
        label = np.concatenate([rng.normal(size=(rows, model.score.width)) for rng, rows in rngs])
        return mx.io.DataBatch(list(map(as_array, data)), [mx.nd.array(label)])

    batches = list(map(batch, range(3)))
    module = mx.mod.Module(S.LinearRegressionOutput(model.score.symbol, S.Variable("y")), list(model.inputs), ["y"])
    shapes = [mx.io.DataDesc(name, array.shape, array.dtype) for name, array in zip(model.inputs, batches[0].data)]
    module.bind(shapes, [("y", batches[0].label[0].shape)], fallback="allow")
    module.set_params({name: as_array(draw(np.random.default_rng(1))) for name, draw in model.parameters.items()}, {})
    module.init_optimizer(kv, plan.optimizer, plan.settings | {"rescale_grad": 0.1})
    before = kv.bytes_sent
    for one in batches:
        module.forward_backward(one)
        module.update()
    sent = kv.bytes_sent - before
    return values(module), sent, module


def row_functions(kv, folder):
    found, modules = {}, []  # they stay alive, because the one with most tables sets the length of announcements
    for seed, height in ((seed, height) for seed in SEEDS for height in HEIGHTS):
        store = mx.kv.create("dist_sync")
        trained, sent, module = train_row_function(seed, height, store, [kv.rank])
        found[seed, height] = trained, sent, sharded(store), "fetch_table" in str(module.explain())
        modules.append(module)
    return found


def head(features):
    return S.LogisticRegressionOutput(S.FullyConnected(features, num_hidden=1, name="top"), S.Variable("label"))


def lookup(ids, **declared):
    table = S.Variable("t_weight", shape=(HEIGHT, 4), **declared)
    return S.Embedding(ids, table, input_dim=HEIGHT, output_dim=4), table


def undeclared():
    return head(S.Embedding(S.Variable("ids") * 2 - 9, S.Variable("t_weight"), HEIGHT, 4, mode="clip"))


def declared():
    return head(lookup(S.Variable("ids"), sparse_grad=True)[0])


def chained_on_itself():
    first, table = lookup(S.Variable("ids"))
    return head(first + S.take(table, S.BlockGrad(S.argmax(first, axis=2)) * 7))


def retained():
    table, ids = S.Variable("t_weight", shape=(HEIGHT, 4), stype="row_sparse"), S.Variable("ids")
    return head(S.take(S.sparse.retain(table, S.reshape(ids, (-1,))), ids, sparse_grad=True))


def needed_whole():
    rows, table = lookup(S.Variable("ids"))
    return head(S.broadcast_add(rows, S.reshape(S.mean(table, axis=0), (1, 1, 4))))


@mx.optimizer.register
class UnitSteps(mx.optimizer.Optimizer):
    """It does not treat each row by itself."""

    def update(self, index, weight, grad, state):
        assert grad.stype == "default"
        weight[:] = weight - self.lr * grad / grad.norm()


# The model, the optimizer, whether the table is sharded, and how many times a step fetches rows.
SPELLINGS = {
    "undeclared_sgd": (undeclared, optimizer("sgd", 1.0), True, 1),
    "undeclared_adam_moves_every_row": (undeclared, ADAM, True, 1),
    "undeclared_own_optimizer": (undeclared, optimizer("unitsteps", 0.1), False, 0),
    "declared_is_lazy": (declared, MOMENTUM, True, 1),
    "chained_on_itself": (chained_on_itself, MOMENTUM, True, 2),
    "retained": (retained, MOMENTUM, True, 1),
    "needed_whole": (needed_whole, MOMENTUM, False, 0),
}


def spellings(kv, folder):
    found = {}
    for name, (model, options, _, _) in SPELLINGS.items():
        store = mx.kv.create("dist_sync")
        module = fit(model(), dealt(even(2), kv.rank), store, fallback="error", **options)
        found[name] = values(module), sharded(store), str(module.explain()).count("fetch_rows")
    return found


def changing_sizes(kv, folder):
    module = started(models.wide_deep(), kv)
    with mock.patch.object(Program, "__init__", side_effect=AssertionError("another size was bound")):
        loop(module, dealt([[6, 1, 9, 4, 2, 7]] * 2, kv.rank))
    before = values(module)
    rows = module.explain(timed=True).rows if kv.rank else module.explain().rows
    kv.barrier()
    assert_same_bits(values(module), before)
    return [(row.phase, {row.node, *row.includes}, row.kernel) for row in rows]


def scoring_between(kv, folder):
    """Gradients must reach their own rows, though other requests come between backward and update."""
    module = started(models.fm(), kv)
    others = iter(Batches(module.symbol, [models.rows(BATCH, [7, step]) for step in range(3)]))
    for step, batch in enumerate(Batches(module.symbol, dealt(even(2), kv.rank))):
        module.forward_backward(batch)
        if step == 2 or step == kv.rank:
            module.forward(next(others), is_train=False)
        module.update()
    return values(module)


def scoring_while_others_train(kv, folder):
    """Rank 1's latest request is for rows that it has no gradient for."""
    module = started(models.fm(), kv)
    for batch in Batches(module.symbol, dealt(even(2), kv.rank)):
        module.forward_backward(batch)
        if kv.rank == 0:
            module.update()
    kv.barrier()
    return values(module)


def with_and_without_kernels(kv, folder):
    """The rows are routed, packed and summed by NumPy, and then by kernels."""
    found = []
    for least in (2**62, 0):
        with mock.patch.object(routes, "LARGE", least), mock.patch.object(messages, "LARGE", least):
            parts = dealt(UNEVEN[2], kv.rank)
            found.append(
                [values(fit(m(), parts, kv, **ADAM)) for m in (models.fm, models.wide_deep, models.shared_table)]
            )
    return found


def large_batches(rank):
    rng, found = np.random.default_rng(rank), []
    for rows, each in ((900, 10), (1500, 10), (900, 0), (20, 10)):
        x = sp.random(rows, 30_000, each / 30_000, "csr", np.float32, rng)
        found.append({"x": x, "ids": np.zeros((rows, 1)), "label": np.float32(rng.random(rows) < 0.3)})
    return found


def compiled_program(kv, folder):
    return values(fit(models.linear(30_000), large_batches(kv.rank), kv, 900, **optimizer("sgd", 50)))


def reading_ahead(kv, folder):
    """A callback of the user's own keeps `fit` from reading ahead. The ranks differ in their numbers of batches."""
    data, found = models.rows(20 + 9 * kv.rank, kv.rank), []

    def train(ids, **options):
        mx.random.seed(7)
        inputs = {"x": mx.nd.sparse.csr_matrix(data["x"]), "ids": ids}
        batches = mx.io.NDArrayIter(inputs, {"label": data["label"]}, BATCH, last_batch_handle="discard")
        metric = mx.metric.create("logloss")
        module.fit(
            batches, eval_metric=metric, kvstore=kv, num_epoch=2, initializer=mx.init.Xavier(), **ADAM, **options
        )
        return values(module), metric.get()[1], module.get_grads()["user_weight"].asnumpy().tobytes()

    for callback in (lambda _: None, None):
        module = models.new_module(models.wide_deep())
        with mock.patch.object(Program, "route", autospec=True, side_effect=Program.route) as route:
            found.append((*train(data["ids"], batch_end_callback=callback), route.call_count))
    module, bad = models.new_module(models.wide_deep()), data["ids"].copy()
    bad[2 * BATCH, 0] = HEIGHT
    return found, message_of(train, bad), module._optimizer.num_update


def run_row_reads(folder):
    scenarios = row_functions, spellings, changing_sizes, scoring_between, scoring_while_others_train
    scenarios += with_and_without_kernels, compiled_program, reading_ahead
    return Run(2, folder, *(f"test_row_reads.{scenario.__name__}" for scenario in scenarios))


@pytest.fixture(scope="session")
def run(once):
    return once(run_row_reads)


def test_the_job_ends_cleanly(run):
    assert (run.job.returncode, run.text) == (0, "")


@pytest.mark.parametrize("seed", SEEDS)
def test_a_row_wise_function_learns_what_one_process_does_and_sends_the_batchs_rows(run, seed):
    want, _, module = train_row_function(seed, HEIGHTS[1], mx.kv.create(), [0, 1])
    # A dense gradient that is cast to row_sparse stores every row, so one process pays for them all too.
    stores_all = any(g.stype == "row_sparse" and len(g.indices) == HEIGHTS[1] for g in module.get_grads().values())
    for found in run["row_functions"]:
        (_, sent_if_short, _, _), (trained, sent, tables, is_whole) = (found[seed, height] for height in HEIGHTS)
        assert_close(trained, want, 1e-4)
        assert tables == sorted(name for name, array in want.items() if len(array) == HEIGHTS[1])
        assert is_whole == stores_all and (is_whole or sent == sent_if_short > 0)


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_spelling_learns_what_one_process_does(run, name):
    model, options, is_sharded, fetches = SPELLINGS[name]
    want = values(fit(model(), joined(even(2)), "local", 2 * BATCH, **options))
    for found in run["spellings"]:
        assert_close(found[name][0], want)
        assert found[name][1:] == (["t_weight"] * is_sharded, fetches)


def test_one_instruction_fetches_all_tables_for_batches_of_any_size(run):
    tables = {f"{name}_weight" for name in ("w", "user", "item", "parity")}
    for rows in run["changing_sizes"]:
        assert [(phase, nodes) for phase, nodes, kernel in rows if "fetch" in kernel] == [("forward", tables)]
        assert {node for phase, nodes, kernel in rows if "sum_over_ranks" in kernel for node in nodes} >= tables


def test_other_requests_do_not_mislead_a_step(run):
    want = values(loop(started(models.fm(), "local", 2 * BATCH), joined(even(2))))
    alone = values(loop(started(models.fm(), "local", 2 * BATCH), dealt(even(2), 0)))
    for between, meanwhile in zip(run["scoring_between"], run["scoring_while_others_train"]):
        assert_close(between, want)
        assert_close(meanwhile, alone)


def test_the_kernels_give_the_bits_that_numpy_does(run):
    for plain, compiled in run["with_and_without_kernels"]:
        for want, got in zip(plain, compiled):
            assert_same_bits(got, want)


def test_routing_the_next_batch_early_changes_nothing(run):
    for batches, ((plain, ahead), refusal, steps) in zip([3, 4], run["reading_ahead"]):
        assert_same_bits(ahead[0], plain[0])
        assert ahead[1:3] == plain[1:3]
        assert (plain[3], ahead[3]) == (0, 2 * (batches - 1))
        assert f"the index {HEIGHT}" in refusal and steps == 2


def test_large_batches_match_one_process(run):
    parts = list(map(models.join, zip(*map(large_batches, range(2)))))
    want = values(fit(models.linear(30_000), parts, "local", 1800, **optimizer("sgd", 50)))
    for trained in run["compiled_program"]:
        assert_close(trained, want, 1e-4)
