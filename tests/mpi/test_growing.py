"""A growing table that is sharded learns what it does in one process, and passes between any numbers of ranks."""

import json
import shutil
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pytest

import symrt as mx
from symrt.ops.growing.table import equal_share, interleave
from tests.growing import models, test_steps
from tests.growing.models import IDS, TALLEST, WIDTH, content, held, of_ids, step
from tests.mpi.launch import Run
from tests.mpi.scenarios import message_of

FIXTURE = Path(__file__).parent / "fixtures" / "version2-0001.shards"
ROWS = 12  # in the batches of all ranks together
CASES = {
    "lookup": (models.lookup, "sgd", {}),
    "two_tables": (models.side_by_side, "adam", {}),
    "read_twice": (models.one_table_twice, "adagrad", {}),
    "function_of_rows": (models.function_of_rows, ("sgd", {"momentum": 0.9, "wd": 0.1}), {}),
    "csr": (models.machine, "rowwiseadagrad", {}),
    "counted": (models.factorization, "adam", {"min_count": 3}),
    "counted_csr": (models.machine, "adagrad", {"min_count": 2}),
    "counted_bags": (lambda table, _: bags(table), "adagrad", {"min_count": 2}),
    "roomy": (models.lookup, "adam", {"max_rows": 900}),
}
RELAYED = {"model": models.side_by_side, "optimizer": "adam", "min_count": 2, "max_rows": 900}
CRAMPED = {"model": models.side_by_side, "optimizer": "adam", "min_count": 2, "max_rows": 9}


def bags(table):
    ids = mx.sym.var("a", dtype="int64").reshape((-1, 1))
    return mx.sym.sum(
        mx.sym.EmbeddingBag(ids, table("t_weight"), input_dim=TALLEST, output_dim=WIDTH, padding_idx=0), 1
    )


def with_optimizer(module, kv, optimizer):
    name, settings = (optimizer, {}) if isinstance(optimizer, str) else optimizer
    return models.with_optimizer(module, (name, settings | {"rescale_grad": 1 / ROWS}), kvstore=kv)


def initialized(model, **settings):
    symbol = models.network(model, **settings)
    module = models.bound(mx.mod.Module(symbol, models.inputs_of(symbol), ["label"]))
    mx.random.seed(7)
    module.init_params(mx.init.Normal(0.5))
    return module


def build(kv, model=models.lookup, optimizer="adam", **settings):
    return with_optimizer(initialized(model, **settings), kv, optimizer)


def load(kv, prefix, epoch):
    module = mx.mod.Module.load(prefix, epoch, load_optimizer_states=True, data_names=["a", "b"], label_names=["label"])
    return with_optimizer(models.bound(module), kv, "adam")


def train(kv, module, seeds, rows=ROWS):
    own = slice(kv.rank * rows // kv.num_workers, (kv.rank + 1) * rows // kv.num_workers)
    for seed in seeds:
        batch = models.batch(module, seed, rows)
        step(module, mx.io.DataBatch([array[own] for array in batch.data], [batch.label[0][own]]))
    return module


def stored(params):
    """Each parameter's values, and for a table its ids."""
    return {
        name: (one.data.asnumpy(), one.indices.asnumpy().tolist()) if one.stype == "row_sparse" else (one.asnumpy(), [])
        for name, one in params.items()
    }


def result(module):
    return stored(module.get_params()[0])


def assert_alike(got, want):
    assert got.keys() == want.keys()
    for name, (values, ids) in want.items():
        assert got[name][1] == ids and values.size
        np.testing.assert_allclose(got[name][0], values, rtol=1e-4, atol=1e-5, err_msg=name)


# What the ranks do


def cases(kv, folder):
    found = {}
    for name, (model, optimizer, settings) in CASES.items():
        module = train(kv, build(kv, model, optimizer, **settings), range(12))
        found[name] = result(module), module._parameters.growing_tables["t_weight"].rows.indices.tolist()
    return found


def many_ids(kv, folder):
    """Enough of them for the compiled routing."""
    module, rng = build(kv, optimizer="adagrad"), np.random.default_rng(0)
    known = rng.integers(TALLEST, size=30_000)
    for _ in range(2):
        step(module, of_ids(np.array_split(rng.choice(known, 24_000), kv.num_workers)[kv.rank]))
    return result(module)


def relay(kv, folder):
    """Two ranks start, three go on from their shards, and save for one process."""
    module = build(kv, **RELAYED) if kv.num_workers == 2 else load(kv, folder / "relay", 2)
    train(kv, module, range(6) if kv.num_workers == 2 else range(6, 12))
    module.save_checkpoint(folder / "relay", kv.num_workers, save_optimizer_states=True)
    return result(module)


def from_one_process(kv, folder):
    with warnings.catch_warnings(action="ignore"):
        full = load(kv, folder / "full", 1)
    before = result(full)
    return result(train(kv, load(kv, folder / "alone", 1), range(6, 12))), before, len(held(train(kv, full, range(9))))


def exact_resume(kv, folder):
    module = train(kv, build(kv, **CRAMPED), range(10))
    kv.barrier()
    if kv.rank == 0:
        module.save_checkpoint(folder / "exact", 1, save_optimizer_states=True)
    kv.barrier()
    resumed = load(kv, folder / "exact", 1)
    return [content(train(kv, one, range(10, 20))) for one in (module, resumed)], held(module)


def handles(kv, folder):
    module = build(kv, optimizer="sgd")
    table, found = module.get_table("t_weight"), {}
    step(module, of_ids([10 + kv.rank, 2**62 + 1]))
    module.forward(of_ids([77, 10]), is_train=False)
    found["predicted"], found["rows"] = module.get_outputs()[0].asnumpy(), table.read([[77, 10]])
    found["before"], found["dropped"] = (len(table), held(module)), table.drop([11, 12345])
    kv.barrier()
    if kv.rank == 1:
        found["alone"] = held(module), table.nbytes > 0
    kv.barrier()
    given = mx.nd.sparse.row_sparse_array((np.float32([[0] * WIDTH, [1] * WIDTH]), [4, 5]), shape=(TALLEST, WIDTH))
    module.set_params({"t_weight": given}, {})
    found["set"] = result(module)["t_weight"]
    module.init_params(mx.init.One(), force_init=True)
    module.forward(of_ids([3]), is_train=True)
    found["initialized"] = result(module)["t_weight"]
    found["too_few"] = message_of(build, kv, max_rows=1)
    return found


def whole_steps(kv, folder):
    """Each of two ranks has room for one row."""
    padded = test_steps.counting(padding_idx=0, max_rows=2, options={"kvstore": kv})
    for ids in ([4 + kv.rank], [0]):
        test_steps.step(padded, ids)
    summed = test_steps.counting(max_rows=2, options={"kvstore": kv, "accumulate": 2})
    for ids in ([4 + kv.rank], [6 + kv.rank]):
        test_steps.step(summed, ids)
    return test_steps.rows(padded), test_steps.rows(summed), summed.get_table("t_weight").holds([4, 5, 6]).tolist()


def too_rare(kv, folder):
    """Each rank meets the id that the other holds."""
    module = test_steps.counting(min_count=2, options={"kvstore": kv, "accumulate": 2})
    for _ in range(2):
        test_steps.step(module, [5 - kv.rank])
    added = test_steps.counting(min_count=2, options={"kvstore": kv}, grad_req="add")
    added.forward_backward(mx.io.DataBatch([mx.nd.array([5 - kv.rank], dtype="int64")]))
    test_steps.step(added, [5 - kv.rank])
    return test_steps.rows(module), test_steps.rows(added)


def kept_whole(kv, folder):
    """A rank may still train a table of its own."""
    alone = mx.kv.create("local")
    return result(train(alone, build(alone), range(3)))


def fitted(kv, folder):
    users = np.array_split(IDS[:60].repeat(2).reshape(10, 12), kv.num_workers, axis=1)[kv.rank].ravel()
    data = mx.io.NDArrayIter({"a": mx.nd.array(users, dtype="int64")}, {"label": users % 5}, ROWS // kv.num_workers)
    module, save = mx.mod.Module(models.network(models.lookup), ["a"], ["label"]), folder / f"fit{kv.num_workers}"
    callbacks = {
        "epoch_end_callback": mx.callback.do_checkpoint(save),
        "eval_end_callback": mx.callback.EarlyStopping(),
    }
    mx.random.seed(3)
    module.fit(data, data, "mse", kvstore=kv, initializer=mx.init.Normal(0.5), num_epoch=2, **callbacks)
    return result(module)


# The tests

ALONE = mx.kv.create("local")
ON_ANY = [cases, many_ids, relay, from_one_process, exact_resume, fitted]
RANKS = pytest.mark.parametrize("ranks", [2, 3])


def run_growing(folder):
    train(ALONE, build(ALONE, **RELAYED), range(6)).save_checkpoint(folder / "alone", 1, save_optimizer_states=True)
    train(ALONE, build(ALONE, **CRAMPED), range(20)).save_checkpoint(folder / "full", 1, save_optimizer_states=True)
    scenarios = {2: [*ON_ANY, handles, whole_steps, too_rare, kept_whole], 3: ON_ANY}
    return {n: Run(n, folder, *(f"test_growing.{one.__name__}" for one in own)) for n, own in scenarios.items()}


@pytest.fixture(scope="module")
def runs(once):
    return once(run_growing)


@RANKS
def test_the_job_ends_cleanly(runs, ranks):
    assert (runs[ranks].job.returncode, runs[ranks].text) == (0, ""), runs[ranks].text


def test_neither_padding_nor_a_later_batch_of_the_step_takes_the_place_of_a_row(runs):
    assert runs[2]["whole_steps"] == [({4: -1, 5: -1}, {4: -1, 5: -1}, [True, True, False])] * 2


def test_what_an_id_earned_before_it_had_a_row_is_not_accumulated(runs):
    assert runs[2]["too_rare"] == [({4: -1, 5: -1}, {4: -1, 5: -1})] * 2


@pytest.mark.parametrize("name", CASES)
def test_ranks_match_one_process(runs, name):
    model, optimizer, settings = CASES[name]
    want = result(train(ALONE, build(ALONE, model, optimizer, **settings), range(12)))
    for ranks, run in runs.items():
        for rank, found in enumerate(run["cases"]):
            assert_alike(found[name][0], want)
            assert found[name][1] == [one for one in want["t_weight"][1] if one % ranks == rank]


@RANKS
@pytest.mark.parametrize("scenario", [many_ids, fitted])
def test_large_batches_and_fit(runs, ranks, scenario, tmp_path):
    assert_alike(runs[ranks][scenario.__name__][0], scenario(ALONE, tmp_path))


def test_a_callback_saves_the_shards(runs):
    assert_alike(stored(mx.model.load_params(runs[2].folder / "fit2", 2)[0]), runs[2]["fitted"][0])


def test_a_run_passes_from_two_ranks_to_three_to_one(runs, tmp_path):
    unbroken, prefix = train(ALONE, build(ALONE, **RELAYED), range(12)), runs[3].folder / "relay"
    assert_alike(runs[3]["relay"][0], result(unbroken))
    mx.model.merge_checkpoint(prefix, 3, tmp_path / "merged")
    assert_alike(stored(mx.model.load_params(tmp_path / "merged", 3)[0]), result(unbroken))
    assert_alike(*(result(train(ALONE, one, range(12, 18))) for one in (load(ALONE, prefix, 3), unbroken)))


@RANKS
def test_ranks_go_on_from_one_process(runs, ranks):
    resumed, full, rows_later = runs[ranks]["from_one_process"][0]
    assert_alike(resumed, result(train(ALONE, build(ALONE, **RELAYED), range(12))))
    saved = stored(mx.model.load_params(runs[ranks].folder / "full", 1)[0])
    assert len(saved["t_weight"][1]) == 9 >= rows_later
    assert_alike(full, saved)  # though the rows do not divide equally


@RANKS
def test_a_full_table_resumes_exactly(runs, ranks):
    (straight, resumed), ids = runs[ranks]["exact_resume"][0]
    assert straight == resumed
    assert np.bincount(np.array(ids) % ranks).tolist() == [9 // ranks] * ranks


def test_counting_reading_dropping_and_setting(runs):
    for found in runs[2]["handles"]:
        assert found["before"] == (3, [10, 11, 2**62 + 1]) and found["dropped"] == 1
        assert found["rows"].shape == (1, 2, WIDTH) and not found["rows"][0, 0].any() and found["rows"][0, 1].all()
        np.testing.assert_allclose(found["predicted"], found["rows"][0].sum(axis=1), rtol=1e-5)
        assert (found["set"][0].tolist(), found["set"][1]) == ([[0] * WIDTH, [1] * WIDTH], [4, 5])
        assert (found["initialized"][0].tolist(), found["initialized"][1]) == ([[1] * WIDTH], [3])
        assert "max_rows=1 is too few to divide among 2 ranks" in found["too_few"]
    assert runs[2]["handles"][1]["alone"] == ([10, 2**62 + 1], True)


def test_a_rank_trains_alone_under_a_local_store(runs):
    assert_alike(runs[2]["kept_whole"][1], kept_whole(ALONE, None))


def test_dividing_the_bound_and_the_ages():
    assert [equal_share(10, held) for held in ([0, 0, 0], [3, 3, 3], [6, 1, 0], [10, 0])] == [3, 3, 2, 1]
    assert interleave([np.array([1, 2, 3, 4]), np.array([], int), np.array([7, 8])]).tolist() == [1, 7, 2, 3, 8, 4]


@pytest.fixture
def prefix(tmp_path):
    shutil.copytree(FIXTURE, tmp_path / "model-0001.shards")
    return tmp_path / "model"


def test_version_2_still_loads(prefix):
    """See tests/mpi/fixtures/write.py. Rows start at 1, and 5 and 2**62 have moved by -2. 8 has been counted once."""
    assert json.loads((FIXTURE / "manifest.json").read_text())["version"] == 2
    module = mx.mod.Module.load(prefix, 1, load_optimizer_states=True, label_names=[])
    module.bind([("data", (2,))])
    module.init_optimizer(optimizer=mx.optimizer.SGD(momentum=0.5, learning_rate=1))
    step(module, mx.io.DataBatch([mx.nd.array([5, 8], dtype="int64")]))
    values, ids = result(module)["t_weight"]
    assert (ids, values.tolist()) == ([5, 8, 2**62], [[-3, -3], [0, 0], [-1, -1]])


@pytest.mark.parametrize("ids", [[2**62, 2], [3], [-2], [2.0], [2, 4], [[2]]])
def test_wrong_ids_in_a_shard_are_refused(prefix, ids):
    (path,) = prefix.parent.glob("*.shards/*.0.npz")
    with np.load(path) as archive:
        members = dict(archive) | {"0.ids": np.array(ids)}
    np.savez(path, **members)
    with zipfile.ZipFile(path, "a") as archive:
        archive.comment = path.name.encode()
    with pytest.raises(mx.MXNetError, match="is corrupt"):
        mx.model.load_params(prefix, 1)
