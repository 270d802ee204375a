"""Steps that cost a whole table: what is said about them, and what cures them."""

import warnings

import numpy as np
import pytest

import symrt as mx
from symrt import sym

HEIGHT, WIDTH = 150_000, 8
ID_INPUT, IDS = sym.var("ids"), np.float32([5, 90_000, 5, 77])


def looked_up(table):
    return sym.sum(sym.take(table, ID_INPUT, name="lookup"), axis=1)


def table(**declared):
    return sym.var("t_weight", shape=(HEIGHT, WIDTH), **declared)


def trainer(score, optimizer="sgd", fallback="warn", **settings):
    module = mx.mod.Module(sym.MakeLoss(score), ["ids"], [])
    module.bind([("ids", IDS.shape)], fallback=fallback)
    module.init_params(mx.init.One())
    module.init_optimizer(optimizer=optimizer, optimizer_params=settings)
    return module


def moved_rows(module):
    module.forward_backward(mx.io.DataBatch([IDS]))
    module.update()
    return np.flatnonzero((module.get_params()[0]["t_weight"].asnumpy() != 1).any(axis=1)).tolist()


def penalised():
    weight = table()
    return sym.broadcast_add(looked_up(weight), sym.sum(sym.square(weight), name="penalty"))


@pytest.mark.parametrize("optimizer", ["sgd", "adagrad"])
def test_an_optimizer_that_leaves_other_rows_alone_needs_nothing_declared(optimizer):
    module = trainer(looked_up(sym.tanh(table())), optimizer, "strict")
    assert moved_rows(module) == [5, 77, 90_000]
    assert "No dense fallback" in str(module.explain())
    assert module.get_grads(copy=True)["t_weight"].stype == "default"
    assert not module.explain().whole_costs


def test_a_dense_gradient_that_was_handed_out_stays_whole_and_says_so():
    module, plain = trainer(looked_up(table())), trainer(looked_up(table()))
    with pytest.warns(mx.FallbackWarning, match=r"get_grads\(copy=True\)"):
        row = module.get_grads()["t_weight"][5]  # a view, which outlives its array
    assert moved_rows(module) == moved_rows(plain)
    assert (row.asnumpy() == plain.get_grads(copy=True)["t_weight"][5].asnumpy()).all() and row.asnumpy().all()
    assert [cost.table for cost in module.explain().whole_costs] == ["t_weight"]


def test_an_optimizer_that_moves_every_row_warns_once_and_names_the_cure():
    with pytest.warns(mx.FallbackWarning, match=r"Variable\('t_weight', sparse_grad=True\)") as caught:
        module = trainer(looked_up(table()), "adam", wd=0.1)
        assert len(moved_rows(module)) == HEIGHT
    assert len(caught) == 1
    assert [(cost.node, cost.table) for cost in module.explain().whole_costs] == [("lookup", "t_weight")]
    assert "No dense fallback" not in str(module.explain())


def test_a_declared_table_is_row_sparse_through_every_use():
    weight = table(sparse_grad=True)
    module = trainer(looked_up(weight * weight) + looked_up(weight), "adam", "strict", wd=0.1)
    assert moved_rows(module) == [5, 77, 90_000]
    assert module.get_grads()["t_weight"].indices.asnumpy().tolist() == [5, 77, 90_000]


@pytest.mark.parametrize("fallback", ["warn", "error"])
def test_a_use_of_every_row_is_named_but_not_refused(fallback):
    with pytest.warns(mx.FallbackWarning, match="'penalty' needs every row of 't_weight'"):
        module = trainer(penalised(), fallback=fallback)
    assert [cost.nbytes for cost in module.explain().whole_costs] == [HEIGHT * WIDTH * 4]
    assert len(moved_rows(module)) == HEIGHT


def test_allow_is_silent_and_strict_refuses():
    with warnings.catch_warnings(action="error"):
        trainer(penalised(), fallback="allow")
    with pytest.raises(mx.MXNetError, match="needs every row"):
        trainer(penalised(), fallback="strict")
    with pytest.raises(mx.MXNetError, match="moves them all"):
        trainer(looked_up(table()), "adam", "strict", wd=0.1)


def test_a_dense_gradient_of_a_csr_argument_is_listed():
    net = sym.dot(sym.var("x", stype="csr"), sym.var("w"))
    (cost, *_) = net.simple_bind(mx.cpu(), {"x": "write"}, x=(4, 100), w=(100, 2)).explain().whole_costs
    assert "the gradient of the csr argument 'x' is dense" in str(cost)


def test_rows_of_joined_tables_have_the_right_gradients():
    rng = np.random.default_rng(0)
    a, b, head = rng.normal(size=(500, 2)), rng.normal(size=(500, 3)), rng.normal(size=(3, 5))
    net = sym.take(sym.concat(sym.var("a"), sym.exp(sym.var("b")), dim=1), sym.var("ids"))
    executor = net.simple_bind(mx.cpu(), {"a": "write", "b": "write"}, a=a.shape, b=b.shape, ids=(3,))
    ids, expected = np.array([7, 499, 7]), np.zeros((500, 5))
    output = executor.forward(True, a=a, b=b, ids=ids)[0].asnumpy()
    executor.backward(head)
    np.add.at(expected, ids, head)
    np.testing.assert_allclose(output, np.hstack([a, np.exp(b)])[ids], rtol=1e-5)
    np.testing.assert_allclose(executor.grad_dict["a"].asnumpy(), expected[:, :2], atol=1e-6)
    np.testing.assert_allclose(executor.grad_dict["b"].asnumpy(), expected[:, 2:] * np.exp(b), atol=1e-5)
