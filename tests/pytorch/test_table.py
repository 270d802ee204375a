"""`symrt.torch.EmbeddingBag`, held to `torch.nn.EmbeddingBag` over whole training runs."""

import copy
import io

import pytest

import symrt as mx

torch = pytest.importorskip("torch")
from symrt.torch import EmbeddingBag  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:Sparse invariant checks")
ROWS, WIDTH = 30, 4
OPTIMIZERS = {
    "sgd": lambda weights: torch.optim.SGD(weights, lr=0.1),
    "adagrad": lambda weights: torch.optim.Adagrad(weights, lr=0.1, initial_accumulator_value=1e-7, eps=0),
    "adam": lambda weights: torch.optim.SparseAdam(weights, lr=0.1),
}


def twins(optimizer="sgd", rows=ROWS, **options):
    torch.manual_seed(0)
    theirs = torch.nn.EmbeddingBag(ROWS, WIDTH, sparse=True, **options)
    ours = EmbeddingBag(rows, WIDTH, optimizer=optimizer, optimizer_params={"learning_rate": 0.1}, **options)
    ours.load_state_dict(theirs.state_dict() | ({} if rows else {"ids": torch.arange(ROWS)}))
    return ours, theirs, OPTIMIZERS[optimizer](theirs.parameters())


def assert_same_after_a_step(ours, theirs, optimizer):
    ours.step()
    optimizer.step()
    optimizer.zero_grad()
    torch.testing.assert_close(ours.state_dict()["weight"], theirs.weight.detach(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("options", [{"mode": "sum"}, {"rows": None}, {"mode": "mean", "padding_idx": -2}])
def test_uses_in_one_graph_and_in_several_add_up(optimizer, options):
    ours, theirs, their_optimizer = twins(optimizer, **options)
    offsets = torch.tensor([0, 0, 1, 9, 20])  # with empty bags at both ends
    for step in range(6):
        for _ in range(1 + step % 2):
            left, right, other = torch.randint(ROWS, (5, 4)), torch.randint(ROWS, (20,)), torch.randint(ROWS, (5, 4))
            head = torch.randn(5, WIDTH)
            for bag in (ours, theirs):
                first = bag(left)
                out = (first + bag(other)) * (1 + bag(right, offsets)) if step % 3 else first
                if step == 3:
                    bag(other)  # a use that the loss ignores
                (out.tanh() * head).sum().backward()
        assert_same_after_a_step(ours, theirs, their_optimizer)


@pytest.mark.parametrize("learned", [False, True])
def test_per_sample_weights(learned):
    ours, theirs, optimizer = twins(mode="sum", include_last_offset=True, padding_idx=3)
    ids, offsets = torch.tensor([5, 3, 5, 1, 5], dtype=torch.int32), torch.tensor([0, 3, 3, 5], dtype=torch.int32)
    start = torch.randn(5)
    weights = [start.clone().requires_grad_(learned) for _ in range(2)]
    for bag, given in zip((ours, theirs), weights):
        bag(ids, offsets, given).square().sum().backward()
    torch.testing.assert_close(weights[0].grad, weights[1].grad)
    assert_same_after_a_step(ours, theirs, optimizer)


def test_the_callers_tensors_are_neither_changed_nor_relied_on():
    ours, theirs, optimizer = twins(mode="sum")
    ids, head = torch.tensor([[7, 2, 2]]), torch.randn(1, WIDTH)
    for bag in (theirs, ours):
        bag(ids.clone() if bag is theirs else ids).backward(head.clone() if bag is theirs else head)
    assert ids.tolist() == [[7, 2, 2]]
    ids.zero_(), head.zero_()
    with torch.no_grad():
        ours(ids)
    assert_same_after_a_step(ours, theirs, optimizer)


def test_what_must_not_teach_does_not():
    ours, theirs, optimizer = twins()
    ids = torch.tensor([[1, 2]])
    ours(ids).sum().backward()
    ours.zero_grad()
    ours(ids[:0]).sum().backward()
    assert not ours.requires_grad_(False)(ids).requires_grad
    assert_same_after_a_step(ours, theirs, optimizer)


def test_a_model_is_copied_and_resumed(tmp_path):
    def build():
        return torch.nn.Sequential(EmbeddingBag(ROWS, WIDTH, optimizer="adam"), torch.nn.Linear(WIDTH, 1))

    def step(model, ids):
        model(torch.tensor(ids)).square().sum().backward()
        model[0].step()
        return model.state_dict()["0.weight"]

    model, resumed, file = build(), build(), io.BytesIO()
    step(model, [[1, 2]])
    torch.save(model.state_dict(), file)
    model[0].module.save_optimizer_states(tmp_path / "states")
    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    resumed[0].module.load_optimizer_states(tmp_path / "states")
    first, *others = [step(one, [[2, 3]]) for one in (copy.deepcopy(model), resumed, model)]
    assert all(torch.equal(first, other) for other in others)
    with pytest.raises(RuntimeError, match="cannot load weight"):
        model[0].load_state_dict({"weight": torch.zeros(ROWS + 1, WIDTH)})


def test_gradients_that_pile_up_are_reported(monkeypatch):
    monkeypatch.setattr("symrt.torch.embedding_bag._MANY_USES", 2)
    bag = EmbeddingBag(ROWS, WIDTH)
    with pytest.warns(UserWarning, match="step"):
        (bag(torch.tensor([[1]])) + bag(torch.tensor([[2]]))).sum().backward()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([[[ROWS]]], "30 rows"),
        ([[[-1]]], "30 rows"),
        ([[[0.5]]], "int64"),
        ([[1, 2]], "offsets"),
        ([[1, 2], [1]], "start at 0"),
        ([[1, 2], [0, 3]], "within"),
        ([[1, 2], [0], [1.0, 1.0]], "mode='sum'"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(mx.MXNetError, match=message):
        EmbeddingBag(ROWS, WIDTH)(*map(torch.tensor, arguments))


def test_a_growing_table_adds_the_rows_that_training_meets():
    def build():
        return EmbeddingBag(None, WIDTH, mode="sum", optimizer_params={"learning_rate": 0.5})

    bag, ids = build(), torch.tensor([[2**63 - 2], [7]])
    assert not bag.eval()(ids).any() and not len(bag.state_dict()["ids"])
    first = bag.train()(ids)
    (first.sum() + bag(torch.tensor([[7, 10**12]])).sum()).backward()
    bag.step()
    loaded = build()
    loaded.load_state_dict(bag.state_dict())
    assert first.all() and loaded.state_dict()["ids"].tolist() == [7, 10**12, 2**63 - 2]
    torch.testing.assert_close(loaded.eval()(ids), first - torch.tensor([[0.5], [1.0]]))


def test_a_step_after_a_load_trains_the_loaded_rows():
    bag = EmbeddingBag(None, 1, mode="sum", initializer=mx.init.Zero(), optimizer_params={"learning_rate": 1})
    bag(torch.tensor([[7, 9]])).sum().backward()
    bag.load_state_dict({"ids": torch.tensor([3, 9]), "weight": torch.tensor([[30.0], [90.0]])})
    bag.step()
    assert {name: part.ravel().tolist() for name, part in bag.state_dict().items()} == {
        "ids": [3, 7, 9],
        "weight": [30, -1, 89],
    }
