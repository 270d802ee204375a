"""What the ranks do. Each scenario takes the kvstore and a folder, and returns what the tests then judge."""

import contextlib
import functools
import gc
import pickle
import weakref
from unittest import mock

import numpy as np

import symrt as mx
from symrt.distributed import job, model_arrays, ranks
from symrt.training import stand_ins
from tests.mpi import models
from tests.mpi.models import BATCH, HEIGHT, Batches, dealt, new_module, values
from tests.training.models import save_after_overflow


@mx.optimizer.register
class OwnMomentum(mx.optimizer.Optimizer):
    def create_state(self, index, weight):
        return {"velocity": mx.nd.zeros(weight.shape), "steps": 0}

    def update(self, index, weight, grad, state):
        state["steps"] += 1
        state["velocity"][:] = 0.5 * state["velocity"] + self.rescale_grad * grad.tostype("default")
        weight[:] = weight.tostype("default") - self.lr / state["steps"] * state["velocity"]


def optimizer(name, learning_rate, **settings):
    return {"optimizer": name, "optimizer_params": {"learning_rate": learning_rate, **settings}}


ADAM, MOMENTUM = optimizer("adam", 0.05, epsilon=1e-4), optimizer("sgd", 0.5, momentum=0.9, wd=0.01)
CASES = {
    "linear": (models.linear, optimizer("sgd", 1.0)),
    "fm": (models.fm, ADAM),
    "wide_deep": (models.wide_deep, optimizer("adagrad", 0.1, eps=1e-4)),
    "dense_fm": (functools.partial(models.fm, "default"), MOMENTUM),
    "ftrl_is_not_lazy_on_dense": (functools.partial(models.fm, "default"), optimizer("ftrl", 0.5)),
    "not_lazy": (models.linear, optimizer("sgd", 0.5, wd=0.1, lazy_update=False)),
    "row_wise": (models.shared_table, optimizer("rowwiseadagrad", 0.1, eps=1e-4)),
    "own_optimizer": (models.wide_deep, optimizer("ownmomentum", 0.5)),
    "clipped": (models.wide_deep, MOMENTUM | {"clip_global_norm": 0.05, "accumulate": 2}),
    "chained": (models.chained, MOMENTUM),
    "no_table": (models.with_dense_gradient, MOMENTUM),
}
# The rows in each batch, by rank: unequal numbers of batches, short ones, empty ones, and a rank with none at all.
UNEVEN = {1: [[6, 0, 3]], 2: [[6, 6, 0, 6, 2], [0, 6]], 3: [[6, 4], [], [6, 0, 6, 6, 1]]}
RESUMED = {"wide_deep": ADAM, "fm": optimizer("rowwiseadagrad", 0.1, eps=1e-4), "linear": optimizer("ownmomentum", 0.5)}
METRICS = ["binaryaccuracy", "logloss", "auc"]


def even(ranks):
    return [[BATCH] * 3] * ranks


def fit(symbol, parts, kvstore, batch_size=BATCH, module=None, **options):
    mx.random.seed(7)
    module = module or new_module(symbol)
    settings = {"num_epoch": 2, "eval_metric": None, "initializer": mx.init.Xavier()} | options
    module.fit(Batches(symbol, parts, batch_size), kvstore=kvstore, **settings)
    return module


def started(symbol, kvstore, batch_size=BATCH, options=MOMENTUM, **module_options):
    """Ready for a loop of the user's own, in which the kvstore is named last."""
    mx.random.seed(7)
    module, data = new_module(symbol, **module_options), Batches(symbol, [], batch_size)
    module.bind(data.provide_data, data.provide_label)
    module.init_params(mx.init.Xavier())
    module.init_optimizer(kvstore, **options)
    return module


def loop(module, parts, metric=None):
    for batch in Batches(module.symbol, parts):
        module.forward_backward(batch)
        module.update()
        if metric:
            module.update_metric(metric, batch.label)
    return module


def message_of(call, *arguments, **options):
    try:
        call(*arguments, **options)
    except mx.MXNetError as error:
        return str(error)


def sharded(store):
    return sorted(store._tables.by_name) if store.num_workers > 1 else []


def shard_shapes(module):
    parameters = module._parameters
    tables, states = parameters.arrays.tables.by_name, parameters.updater.states
    return {name: [array.shape for array in (table.rows, *states[name])] for name, table in tables.items()}


# Training


def cases(kv, folder):
    parts = dealt(even(kv.num_workers), kv.rank)
    modules = {name: fit(model(), parts, "dist_sync", **options) for name, (model, options) in CASES.items()}
    return {name: (values(module), sharded(module._parameters.store)) for name, module in modules.items()}


def uneven_fit(kv, folder):
    symbol, parts, seen = models.fm(), dealt(UNEVEN[kv.num_workers], kv.rank), []
    metric, data = mx.metric.create(METRICS), Batches(symbol, parts)
    after_eval = {"eval_data": data, "eval_end_callback": lambda param: seen.append(param.eval_metric.get()[1])}
    module = fit(symbol, parts, "dist_sync", eval_metric=metric, **after_eval, **ADAM)
    return values(module), seen, module.score(data, METRICS)


def uneven_loop(kv, folder):
    module, metric = started(models.wide_deep(), "dist_sync"), mx.metric.create(METRICS)
    for _ in range(2):
        metric.reset()
        loop(module, dealt(UNEVEN[kv.num_workers], kv.rank), metric)
        kv.reduce_metric(metric)
    loop(module, dealt(UNEVEN[kv.num_workers], kv.rank))  # only get_params waits for the slower ranks
    return values(module), metric.get()[1]


def unequal_batch_sizes(kv, folder):
    sizes = [[2 + 3 * rank] * 2 for rank in range(kv.num_workers)]
    return values(fit(models.linear(), dealt(sizes, kv.rank), kv, sizes[kv.rank][0], **MOMENTUM))


def other_settings(kv, parts, batch_size=BATCH):
    """A fixed table with gradients that add up, and tables of other precisions."""
    module = new_module(models.wide_deep(), fixed_param_names=["item_weight"])
    data = Batches(module.symbol, [], batch_size)
    module.bind(data.provide_data, data.provide_label, grad_req="add")
    found = [values(fit(module.symbol, parts, kv, batch_size, module, **MOMENTUM))]
    options = optimizer("sgd", 0.5, momentum=0.9, multi_precision=True)
    return [*found, values(fit(models.mixed_precision(), parts, kv, batch_size, **options))]


def unusual(kv, folder):
    return other_settings(kv, dealt(UNEVEN[1] * kv.num_workers, kv.rank))


def two_contexts(kv, folder):
    module = started(models.wide_deep(), kv, context=[mx.cpu(0), mx.cpu(1)])
    return values(loop(module, dealt(UNEVEN[kv.num_workers], kv.rank)))


def used_before_the_store(kv, folder):
    """A module is whole until it is given the store, and each rank may have one of its own."""
    symbol = models.wide_deep()
    alone = values(loop(started(symbol, "local"), dealt(even(kv.num_workers), kv.rank)))
    module = loop(started(symbol, "local"), dealt(even(kv.num_workers), kv.rank))
    module.init_optimizer(kv, force_init=True, **MOMENTUM)
    return alone, values(module), message_of(module.init_optimizer, "local", force_init=True)


def sharing(kv, folder):
    symbol, parts = models.wide_deep(), dealt(even(kv.num_workers), kv.rank)
    data, trainer, reader = Batches(symbol, dealt(even(1), 0)), new_module(symbol), new_module(symbol)
    trainer.bind(data.provide_data, data.provide_label)
    trainer.init_params(mx.init.Xavier())
    reader.bind(data.provide_data, for_training=False, shared_module=trainer)
    trainer.init_optimizer(kv, **MOMENTUM)
    loop(trainer, parts)
    return values(trainer), reader.predict(data).asnumpy()


def rank_zero_alone(kv, folder):
    """As programs for MXNet do: one rank saves in a callback, and afterwards scores, reads and saves."""
    symbol, parts = models.fm(), dealt(even(kv.num_workers), kv.rank)
    save = None if kv.rank else mx.callback.do_checkpoint(folder / "alone")
    module, result = fit(symbol, parts, kv, epoch_end_callback=save, **ADAM), None
    if kv.rank == 0:
        module.save_params(folder / "alone.params")
        result = values(module), module.score(Batches(symbol, parts), METRICS)
    kv.barrier()
    return result


def prepared(kv, folder):
    symbol, parts, sent = models.read_whole(), dealt(even(kv.num_workers), kv.rank), []
    for row_ids in (None, lambda batch: {"t_weight": mx.nd.array([0, 7, 14, 21])}):
        marks = []
        options = {"sparse_row_id_fn": row_ids, "batch_end_callback": lambda _, m=marks: m.append(kv.bytes_sent)}
        module = fit(symbol, parts, kv, **options, **MOMENTUM)
        sent.append(marks[1] - marks[0])
    return values(module), sent, message_of(fit, symbol, parts, kv, fallback="error")


def early_stopping(kv, folder):
    symbol, parts = models.fm(), dealt(even(kv.num_workers), kv.rank)
    stopper = mx.callback.EarlyStopping(patience=1, min_delta=10)
    options = {"eval_data": Batches(symbol, parts), "eval_metric": "logloss", "eval_end_callback": stopper}
    return values(fit(symbol, parts, kv, num_epoch=5, **options, **ADAM)), stopper.stopped_epoch


def bytes_of_a_step(kv, folder):
    sent = {}
    gc.collect()  # the longest note of any living module sets the length of announcements
    for height in (HEIGHT, 1000 * HEIGHT):
        marks, parts = [], [models.rows(BATCH, [kv.rank, step], height) for step in range(2)]
        fit(models.linear(height), parts, kv, batch_end_callback=lambda _, m=marks: m.append(kv.bytes_sent))
        sent[height] = marks[1] - marks[0]
    return sent


# Holding and initializing


def shapes(kv, folder):
    module = started(models.wide_deep(), kv, options=ADAM)
    loop(module, dealt(even(kv.num_workers), kv.rank))
    return shard_shapes(module), module._exec_group.copies["user_weight"][0]._buffer.table.placement.is_here


def large_initializers(kv, folder):
    """With the limits lowered, a small table is filled as a large one is."""
    ramp, found = np.arange(HEIGHT * 4, dtype=np.float32).reshape(HEIGHT, 4), {}

    class FromNumPy(mx.init.Initializer):
        def _init_weight(self, name, array):
            array[:] = np.random.uniform(size=array.shape)

    def fill(initializer):
        mx.random.seed(7)
        np.random.seed(7)
        module.init_params(mx.init.Mixed(["v_weight", ".*"], [initializer, mx.init.Zero()]), force_init=True)
        return values(module)["v_weight"]

    module = started(models.fm(), kv)
    for setting, limit in (("_DRAWN_AT_ONCE", 500), ("DRAWN_IN_ORDER_UP_TO", 0)):
        with mock.patch.object(model_arrays, setting, limit):
            given = [mx.init.Xavier(), FromNumPy(), mx.init.Constant(ramp), mx.init.Load({"v_weight": ramp})]
            found[setting] = [*map(fill, given), message_of(fill, mx.init.Orthogonal())]
    undeclared = mx.sym.Embedding(mx.sym.Variable("ids"), input_dim=HEIGHT, output_dim=4, name="v")
    module = started(models._logistic(models._head(undeclared)), kv)
    with mock.patch.multiple(model_arrays, _DRAWN_AT_ONCE=500, DRAWN_IN_ORDER_UP_TO=0):
        found["undeclared"] = fill(mx.init.Orthogonal(scale=1))
    return found


def disagreements(kv, folder):
    module = started(models.linear(), kv)
    return [
        message_of(started, models.linear(), kv, options=optimizer("sgd", 1 + kv.rank)),
        message_of(module.save_checkpoint, folder / f"own-{kv.rank}", 1),
        message_of(module.save_checkpoint, folder / "absent" / "model", 1),
        message_of(kv.init, f"key {kv.rank}", mx.nd.ones(2)),
    ]


def release(kv, folder):
    shard = weakref.ref(started(models.linear(), "dist_sync")._parameters.arrays.tables.by_name["w_weight"])
    gc.collect()
    is_kept = shard() is not None
    started(models.linear(), "dist_sync")
    gc.collect()
    return is_kept, shard() is None


def threads(kv, folder):
    from threadpoolctl import threadpool_info

    from symrt.ops.cpu import threads

    return threads.pool.size, [pool["num_threads"] for pool in threadpool_info()]


# The store by itself


def pushed(rank, step):
    """A gradient for a table of 11 rows. In step 1 only rank 0 has any rows."""
    rng, gradient = np.random.default_rng([rank, step]), np.zeros((11, 2, 3), np.float32)
    rows = rng.choice(11, 4 * (step != 1 or rank == 0), replace=False)
    gradient[rows] = rng.integers(1, 9, (len(rows), 2, 3))
    return gradient


def _new_store(rank, ctx=None):
    store, start = mx.kv.create("dist_sync"), mx.nd.ones((11, 2, 3), ctx) * (rank + 1)
    store.init(["sparse", "declared dense", 3], [start.tostype("row_sparse"), start, start])
    return store


def _pulled(store, key):
    store.pull(key, out := mx.nd.zeros((11, 2, 3)))
    return out.asnumpy()


def _push_step(store, step, ctx=None):
    gradient = mx.nd.array(pushed(store.rank, step), ctx)
    sparse = gradient.tostype("row_sparse")
    store.push(["sparse", "declared dense", 3], [[sparse, sparse], sparse, gradient])


def plain_store(kv, folder):
    store, out = _new_store(kv.rank), mx.nd.sparse.zeros("row_sparse", (11, 2, 3))
    found = {"type": store.type, "initial": [_pulled(store, key) for key in ("sparse", 3)]}
    _push_step(store, 0)
    found["assigned"] = [_pulled(store, key) for key in ("sparse", "declared dense", 3)]
    store.row_sparse_pull("sparse", out, row_ids=mx.nd.array([9, kv.rank, 9]))
    found["rows"] = out.indices.asnumpy(), out.data.asnumpy()
    found["errors"] = [message_of(store.row_sparse_pull, "sparse", out, row_ids=[11]), message_of(_pulled, store, 4)]
    for dtype in ("float16", "float64", "int64"):
        big = 2**53 if dtype == "int64" else 0
        store.init(dtype, mx.nd.zeros(2, dtype=dtype))
        store.pushpull(dtype, out := mx.nd.array(np.array([big + 1, kv.rank], dtype), dtype=dtype))
        found[dtype] = out.asnumpy()
    return found


def expected_of_the_store(ranks):
    def trained(scale, is_lazy):
        weight, momentum = np.ones((11, 2, 3)), np.zeros((11, 2, 3))
        for step in range(3):
            gradient = scale * sum(pushed(rank, step) for rank in range(ranks))
            rows = gradient.any(axis=(1, 2)) | (not is_lazy)
            momentum[rows] = 0.5 * momentum[rows] - 0.25 * gradient[rows]
            weight[rows] += momentum[rows]
        return weight

    return np.array([trained(2, True), trained(1, True), trained(1, False)])


def store_with_optimizer(kv, folder, ctx=None):
    """The store is replaced by a new one half way, with the states that it saved."""
    store, keys, path = _new_store(kv.rank, ctx), ["sparse", "declared dense", 3], folder / f"store-{kv.num_workers}"
    store.set_optimizer(mx.optimizer.SGD(momentum=0.5, learning_rate=0.25))
    for step in range(2):
        _push_step(store, step, ctx)
    store.save_optimizer_states(path)
    arrays, store = [mx.nd.array(_pulled(store, key), ctx) for key in keys], mx.kv.create("dist_sync")
    store.init(keys, [arrays[0].tostype("row_sparse"), *arrays[1:]])
    store.set_optimizer(mx.optimizer.SGD(momentum=0.5, learning_rate=0.25))
    store.load_optimizer_states(path)
    _push_step(store, 2)
    return [_pulled(store, key) for key in keys], sharded(store)


def module_through_store(kv, folder):
    store, out = mx.kv.create("dist_sync"), mx.nd.sparse.zeros("row_sparse", (HEIGHT, 4))
    module = loop(started(models.fm(), store), dealt(even(kv.num_workers), kv.rank))
    store.row_sparse_pull("v_weight", out, row_ids=mx.nd.arange(HEIGHT))
    store.pull("b_bias", bias := mx.nd.zeros(1))
    return values(module), out.asnumpy(), bias.asnumpy()


# Checkpoints. Each job trains on the same joined batches, however many ranks it has.


def share_of_steps(kv, steps=3):
    whole = [models.rows(BATCH, [99, step]) for step in range(steps)]
    return [{name: part[name][kv.rank :: kv.num_workers] for name in part} for part in whole]


def fit_epochs(kv, name, first, last, module=None, **options):
    symbol, size = getattr(models, name)(), BATCH // kv.num_workers
    return fit(
        symbol, share_of_steps(kv), kv, size, module, begin_epoch=first, num_epoch=last, **RESUMED[name], **options
    )


def load(prefix, epoch, name, with_states=True):
    names = models.inputs_of(getattr(models, name)())
    return mx.mod.Module.load(prefix, epoch, with_states, data_names=names, label_names=["label"])


RELAY = [2, 3, 1]  # the number of ranks in each epoch


def relay(kv, folder):
    """Train one epoch, from what the job before saved."""
    epoch, found = RELAY.index(kv.num_workers), {}
    for name in RESUMED:
        module = fit_epochs(kv, name, epoch, epoch + 1, load(folder / name, epoch, name) if epoch else None)
        module.save_checkpoint(folder / name, epoch + 1, save_optimizer_states=True)
        found[name] = values(module)
    return found


@contextlib.contextmanager
def tables_left_in_files():
    """The small tables here count as large. They must be read from their files in blocks, and never whole."""
    blocks = mock.patch.object(stand_ins._InFile, "blocks", autospec=True, side_effect=stand_ins._InFile.blocks)
    whole = mock.patch.object(stand_ins._InFile, "settle", side_effect=AssertionError("a table was read whole"))
    with mock.patch.object(stand_ins, "LEFT_IN_FILE_FROM", 4 * HEIGHT), blocks as read, whole:
        yield
    assert read.called or mx.kv.create("dist_sync").rank


def kept_whole_from_a_file(kv, folder):
    """One rank of several may use an ordinary checkpoint in an ordinary module."""
    with mock.patch.object(stand_ins, "LEFT_IN_FILE_FROM", 16):
        module = load(folder / "one", 1, "wide_deep")
    assert [array.stype for array in module.get_params()[0].values()].count("row_sparse") == 1
    return values(fit_epochs(mx.kv.create(), "wide_deep", 1, 2, module))


def from_one_process(kv, folder):
    if kv.rank == 0:
        fit_epochs(mx.kv.create(), "wide_deep", 0, 1).save_checkpoint(folder / "one", 1, True)
    kv.barrier()
    with tables_left_in_files():
        return values(fit_epochs(kv, "wide_deep", 1, 2, load(folder / "one", 1, "wide_deep")))


def separate_files(kv, folder):
    module = fit_epochs(kv, "wide_deep", 0, 1)
    module.save_params(folder / "separate.params")
    module.save_optimizer_states(folder / "separate.states")
    module = started(models.wide_deep(), kv, BATCH // kv.num_workers, ADAM)
    with tables_left_in_files():
        module.load_params(folder / "separate.params")
    module.load_optimizer_states(folder / "separate.states")
    return values(loop(module, share_of_steps(kv)))


def loaded_without_training(kv, folder):
    """The checkpoint is the one that two ranks saved after the first epoch."""
    module, data = load(folder / "wide_deep", 1, "wide_deep", False), Batches(models.wide_deep(), dealt(even(1), 0))
    module.bind(data.provide_data, for_training=False)
    predictions = module.predict(data).asnumpy()
    symbol, arguments, auxiliary = mx.model.load_checkpoint(folder / "wide_deep", 1)
    given = values(fit(symbol, [], kv, arg_params=arguments, aux_params=auxiliary))
    is_unread = stand_ins.source_of(arguments["user_weight"]._buffer) is not None
    return predictions, module._parameters.arrays.tables.by_name["user_weight"].rows.shape, given, is_unread


def exact_resume(kv, folder):
    """With dropout, statistics and shuffling that differ by rank."""

    def train(module, first, **options):
        data = models.rows(20 + 7 * kv.rank, kv.rank)
        batches = mx.io.NDArrayIter({"ids": data["ids"]}, {"label": data["label"]}, BATCH, shuffle=True)
        module.fit(batches, eval_metric=None, kvstore=kv, begin_epoch=first, num_epoch=3, **ADAM, **options)
        return values(module)

    mx.random.seed(kv.rank)
    np.random.seed(kv.rank)
    module = new_module(models.noisy())
    straight = train(module, 0, epoch_end_callback=mx.callback.module_checkpoint(module, folder / "noisy", 1, True))
    return straight, train(load(folder / "noisy", 1, "noisy"), 1)


def not_finite(kv, folder):
    """One rank's second batch holds NaN. Then all go on to their third."""
    parts = dealt(even(kv.num_workers), kv.rank)
    if kv.rank == 1:
        parts[1]["x"].data[0] = np.nan
    module = loop(started(models.fm(), kv, options=ADAM), parts[:1])
    return message_of(loop, module, parts[1:2]), values(loop(module, parts[2:])), str(module.explain())


def overflow(kv, folder):
    return [save_after_overflow(kv, folder / f"overflow{grow}", grow) for grow in (False, True)]


def within_a_step(kv, folder):
    """A save between two of the batches that make one step."""
    options, parts, found = ADAM | {"accumulate": 2}, share_of_steps(kv, 4), []
    if kv.num_workers == 2:
        module = loop(started(models.fm(), kv, 3, options), parts[:3])
        module.save_checkpoint(folder / "within", 0, True)
        found.append(values(loop(module, parts[3:])))
    try:
        module = load(folder / "within", 0, "fm")
    except mx.MXNetError as error:
        return str(error)
    module.bind([("x", (BATCH // kv.num_workers, HEIGHT))], [("label", (BATCH // kv.num_workers,))])
    module.init_optimizer(kv, **options)
    return [*found, values(loop(module, parts[3:]))]


class ShortMessages:
    """A communicator that refuses counts and offsets above a small limit, as Open MPI does above 2^31."""

    LIMIT = 256

    def __init__(self, comm):
        self.comm = comm

    def __getattr__(self, name):
        return getattr(self.comm, name)

    def Ibcast(self, message, root=0):
        assert message[0].nbytes <= self.LIMIT
        return self.comm.Ibcast(message, root)

    def Iallreduce(self, in_place, array):
        assert array.size <= self.LIMIT
        return self.comm.Iallreduce(in_place, array)

    def Ialltoallv(self, outgoing, incoming):
        assert outgoing[0].ctypes.data != incoming[0].ctypes.data  # Open MPI would exchange in place
        assert max(*outgoing[1], *outgoing[2], *incoming[1], *incoming[2]) <= self.LIMIT
        return self.comm.Ialltoallv(outgoing, incoming)

    def allgather(self, value):
        found = self.comm.allgather(value)
        assert sum(len(pickle.dumps(one)) for one in found) <= self.LIMIT
        return found


def long_values(rank):
    rng = np.random.default_rng(rank)
    return {"dense": rng.random((37, 11), "f"), "table": rng.random((30, 40), "f"), "text": "ab" * 500 * rank}


def long_messages(kv, folder):
    """Every kind of message, at several times the length that the communicator takes."""
    group, own, found = job.start().ranks, long_values(kv.rank), {}
    with mock.patch.object(group, "_comm", ShortMessages(group._comm)), mock.patch.object(ranks, "MESSAGE_BYTES", 128):
        store = mx.kv.create("dist_sync")
        for key, stype in (("dense", "default"), ("table", "row_sparse")):
            value, first, summed = mx.nd.array(own[key]).tostype(stype), *(mx.nd.zeros(own[key].shape) for _ in "12")
            store.init(key, value)
            store.pull(key, first)
            store.pushpull(key, value, summed)
            found[key] = first.asnumpy(), summed.asnumpy()
        return found, group.share(own["text"])


_ON_ANY = [cases, uneven_fit, uneven_loop, plain_store, store_with_optimizer, module_through_store, relay]
_ON_ANY += [long_messages]
_ON_TWO = [two_contexts, used_before_the_store, sharing, rank_zero_alone, prepared, early_stopping, disagreements]
_ON_THREE = [unequal_batch_sizes, unusual, shapes, large_initializers, loaded_without_training]
FOR_RANKS = {
    2: [*_ON_ANY, *_ON_TWO, bytes_of_a_step, release, threads, exact_resume, within_a_step, not_finite, overflow],
    3: [*_ON_ANY, *_ON_THREE, from_one_process, kept_whole_from_a_file, separate_files, within_a_step],
    1: _ON_ANY,
}
