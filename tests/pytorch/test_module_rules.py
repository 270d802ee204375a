"""A model with a symrt table, held to its twin with `torch.nn.EmbeddingBag` under PyTorch's tools for a whole model."""

import copy
import gc
import pickle
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

import symrt as mx

torch = pytest.importorskip("torch")
from symrt.torch import EmbeddingBag  # noqa: E402

ROWS, WIDTH, RATE = 12, 3, 0.1
IDS = torch.tensor([[1, 2], [2, 5]])
clipping = torch.nn.utils


def twins(rows=ROWS):
    torch.manual_seed(0)
    theirs = torch.nn.Sequential(torch.nn.EmbeddingBag(ROWS, WIDTH), torch.nn.Linear(WIDTH, 1))
    table = EmbeddingBag(rows, WIDTH, optimizer_params={"learning_rate": RATE})
    table.load_state_dict(theirs[0].state_dict() | ({} if rows else {"ids": torch.arange(ROWS)}))
    return torch.nn.Sequential(table, copy.deepcopy(theirs[1])), theirs


def step_table(model):
    getattr(model[0], "step", lambda: None)()


def plain(model, optimizer, loss):
    loss().backward()
    optimizer.step()
    optimizer.zero_grad()


def with_a_step_of_the_table(model, optimizer, loss):
    plain(model, optimizer, loss)
    step_table(model)


def skipping_a_batch(model, optimizer, loss, set_to_none=True):
    (loss() * float("nan")).backward()
    model.zero_grad(set_to_none)
    step_table(model)
    plain(model, optimizer, loss)


def with_a_closure(model, optimizer, loss):
    optimizer.step(lambda: (optimizer.zero_grad(), loss().backward()))
    optimizer.step(closure=lambda: (optimizer.zero_grad(), loss().backward()))


def frozen(model, optimizer, loss):
    model.requires_grad_(False)[1].requires_grad_(True)
    with_a_step_of_the_table(model, optimizer, loss)
    plain(model.requires_grad_(True), optimizer, loss)


def changing_gradients(change):
    def train(model, optimizer, loss):
        loss().backward()
        loss().backward()
        change(list(model.parameters()))
        plain(model, optimizer, loss)  # which adds to what was changed

    return train


def scaled(model, optimizer, loss, clip=False):
    scaler = torch.amp.GradScaler("cpu")
    for factor in (1, float("inf"), 1):
        optimizer.zero_grad()
        scaler.scale(loss() * factor).backward()
        if clip:
            scaler.unscale_(optimizer)
            clipping.clip_grad_norm_(model.parameters(), 0.1)
        scaler.step(optimizer)
        scaler.update()
        step_table(model)


LOOPS = {
    "plain": plain,
    "with a step of the table": with_a_step_of_the_table,
    "zero_grad": skipping_a_batch,
    "zero_grad in place": lambda *args: skipping_a_batch(*args, set_to_none=False),
    "closure": with_a_closure,
    "frozen": frozen,
    "clipped norm": changing_gradients(lambda all: clipping.clip_grad_norm_(all, 0.1)),
    "clipped maximum": changing_gradients(lambda all: clipping.clip_grad_norm_(all, 0.1, "inf")),
    "clipped values": changing_gradients(lambda all: clipping.clip_grad_value_(all, 0.05)),
    "clipped by hand": changing_gradients(lambda all: [one.grad.data.clamp_(-0.05, 0.05) for one in all]),
    "scaled": scaled,
    "scaled and clipped": lambda *args: scaled(*args, clip=True),
}


@pytest.mark.parametrize(("rows", "fused"), [(ROWS, False), (None, True)])
@pytest.mark.parametrize("loop", LOOPS)
def test_a_loop_learns_what_it_does_with_pytorchs_table(loop, rows, fused):
    ours, theirs = twins(rows)
    start = theirs[0].weight.detach().clone()
    for model in (ours, theirs):
        torch.manual_seed(1)
        optimizer = torch.optim.SGD(model.parameters(), RATE, fused=fused)
        for _ in range(3):
            LOOPS[loop](model, optimizer, lambda model=model: model(torch.randint(ROWS, (4, 3))).square().mean())
    for name, want in theirs.state_dict().items():
        torch.testing.assert_close(ours.state_dict()[name], want)
    assert (theirs[0].weight - start).abs().max() > 0.001


def test_a_plain_step_leaves_the_sum_to_the_update(monkeypatch):
    monkeypatch.delattr("symrt.torch.gradient.TableGradient._sum")
    model = twins()[0]
    before = model[0].state_dict()["weight"]
    plain(model, torch.optim.Adam(model.parameters()), lambda: model(IDS).sum())
    assert (model[0].state_dict()["weight"] != before).any(dim=1).nonzero().ravel().tolist() == [1, 2, 5]


def test_rows_whose_gradient_was_zeroed_do_not_move():
    table = EmbeddingBag(ROWS, WIDTH, optimizer="adam")
    table(IDS).sum().backward()
    table.step()
    before = table.state_dict()["weight"]
    table(IDS).sum().backward()
    table.zero_grad(set_to_none=False)
    table.step()
    assert torch.equal(table.state_dict()["weight"], before)


@pytest.mark.parametrize("rows", [ROWS, None])
def test_manual_seed_repeats_the_rows(rows):
    def drawn(seed):
        torch.manual_seed(seed)
        return EmbeddingBag(rows, WIDTH)(IDS)

    assert torch.equal(drawn(0), drawn(0)) and not torch.equal(drawn(0), drawn(1))


@pytest.mark.parametrize("rows", [ROWS, None])
def test_a_table_that_becomes_float64_keeps_its_states_and_its_gradient(rows):
    theirs = torch.nn.EmbeddingBag(ROWS, WIDTH, dtype=torch.float64)
    optimizer = torch.optim.Adagrad(theirs.parameters(), RATE, initial_accumulator_value=1e-7, eps=0)
    ours = EmbeddingBag(rows, WIDTH, optimizer="adagrad", optimizer_params={"learning_rate": RATE})
    for step in range(3):
        ours.load_state_dict(theirs.state_dict() | ({} if rows else {"ids": torch.arange(ROWS)}))
        ours(IDS).sum().backward()
        (ours.double() if step == 1 else ours).step()
        plain(theirs, optimizer, lambda: theirs(IDS).sum())
    torch.testing.assert_close(ours(IDS), theirs(IDS), rtol=0, atol=1e-8)


def test_a_model_of_16_bits_keeps_small_steps():
    table = EmbeddingBag(ROWS, WIDTH, initializer=mx.init.One(), optimizer_params={"learning_rate": 1e-4})
    output = torch.nn.Sequential(table).bfloat16()(torch.tensor([[1]]))
    output.sum().backward()
    table.step()
    assert output.dtype == torch.bfloat16 and table.state_dict()["weight"][1, 0] == pytest.approx(0.9999)


def test_a_trace_is_refused():
    with pytest.raises(mx.MXNetError, match="as a constant"), pytest.warns(DeprecationWarning):
        torch.jit.trace(twins()[0], IDS)
    with pytest.raises(RuntimeError):
        torch.export.export(twins()[0], (IDS,))


def test_a_compiled_model_reads_its_input_and_learns():
    ours, theirs = twins()
    for model in (torch.compile(ours, backend="eager"), theirs):
        for ids in (IDS, IDS + 1):
            plain(model, torch.optim.SGD(model.parameters(), RATE), lambda model=model, ids=ids: model(ids).sum())
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_wrappers_that_would_miss_the_rows_are_refused(monkeypatch):
    model = twins()[0]
    with pytest.raises(mx.MXNetError, match="would miss"):
        torch.func.functional_call(model, {name: 1 * value for name, value in model.named_parameters()}, IDS)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    try:
        with pytest.raises(mx.MXNetError, match="would miss"):
            torch.nn.parallel.DistributedDataParallel(model)(IDS)
    finally:
        torch.distributed.destroy_process_group()


def test_threads_get_their_own_rows():
    def is_right(seed):
        ids = torch.randint(ROWS, (64, 8), generator=torch.Generator().manual_seed(seed))
        with torch.no_grad():
            return all(torch.allclose(ours[0](ids), theirs[0](ids), atol=1e-5) for _ in range(200))

    (ours, theirs), interval = twins(), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert all(pool.map(is_right, range(4)))
    finally:
        sys.setswitchinterval(interval)


def test_in_eval_mode_a_growing_table_trains_its_rows_and_adds_none():
    table = EmbeddingBag(None, 1, mode="sum", optimizer_params={"learning_rate": 1}).eval()
    table.load_state_dict({"ids": torch.tensor([2]), "weight": torch.zeros(1, 1)})
    table(IDS).sum().backward()
    table.step()
    assert [part.ravel().tolist() for part in table.state_dict().values()] == [[2], [-2]]


@pytest.mark.parametrize("copier", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
@pytest.mark.parametrize("clipped", [False, True])
def test_a_copy_made_after_backward_takes_the_same_step(copier, clipped):
    model = twins()[0]
    before = model[0].state_dict()["weight"]
    model(IDS).sum().backward()
    if clipped:
        clipping.clip_grad_norm_(model.parameters(), 0.1)
    twin = copier(model)
    twin[0].step(), model[0].step()
    assert torch.equal(twin[0](IDS), model[0](IDS)) and not torch.equal(twin[0].state_dict()["weight"], before)


def test_a_gradient_does_not_keep_its_table_alive():
    table = EmbeddingBag(ROWS, WIDTH)
    table(IDS).sum().backward()
    handle, reference = table.handle, weakref.ref(table)
    del table
    gc.collect()
    assert reference() is None
    torch.optim.SGD([handle]).step()


def test_a_write_that_would_miss_the_rows_is_refused_until_they_are_loaded():
    model = twins()[0]
    average = torch.optim.swa_utils.AveragedModel(model)
    average(IDS)
    average.update_parameters(model)
    for copied in (average, copy.deepcopy(average), average.double()):
        with pytest.raises(mx.MXNetError, match="does not reach its rows"):
            copied(IDS)
    average.module.load_state_dict(model.state_dict())
    torch.testing.assert_close(average(IDS).float(), model(IDS))
    for parameter in model.parameters():
        torch.nn.init.uniform_(parameter)
    with pytest.raises(mx.MXNetError, match="give it an `initializer`"):
        model(IDS)


def test_a_penalty_that_would_miss_the_rows_is_refused():
    model = twins()[0]
    model(IDS).sum().backward()
    for one in (model, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        one.zero_grad()
        with pytest.raises(mx.MXNetError, match="a `wd`"):
            (one(IDS).sum() + sum(parameter.square().sum() for parameter in one.parameters())).backward()


def test_a_table_is_made_and_read_in_inference_mode():
    with torch.inference_mode():
        table = EmbeddingBag(20, 2, mode="sum", initializer=mx.init.One())
        assert table(torch.tensor([[1, 2]])).tolist() == [[2, 2]]


def halve_by_hand(optimizer):
    def step():
        optimizer.param_groups[0]["lr"] /= 2

    return step


SCHEDULES = {
    "warm-up": lambda optimizer: torch.optim.lr_scheduler.LinearLR(optimizer, 0.25, total_iters=2).step,
    "by hand": halve_by_hand,
}


def train_with(schedule, model):
    optimizer = torch.optim.SGD(model.parameters(), RATE)
    advance = SCHEDULES[schedule](optimizer)
    for _ in range(4):
        plain(model, optimizer, lambda: model(IDS).square().sum())
        advance()


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_the_table_follows_a_schedule(schedule):
    ours, theirs = twins()
    ours[0].follow_schedule = True
    train_with(schedule, ours)
    train_with(schedule, theirs)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_a_schedule_that_would_miss_the_table_raises_and_loses_no_gradient(schedule):
    ours, _ = twins()
    with pytest.raises(mx.MXNetError, match="follow_schedule=True"):
        train_with(schedule, ours)
    ours[0].follow_schedule = False
    before = ours[0].state_dict()["weight"]
    torch.optim.SGD(ours.parameters(), 5 * RATE).step()
    assert not torch.equal(ours[0].state_dict()["weight"], before)
