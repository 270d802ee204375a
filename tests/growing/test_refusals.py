"""What cannot be done with a growing table gets an error that says why, and changes nothing."""

import numpy as np
import pytest

import symrt as mx
from tests.growing import models
from tests.growing.models import TALLEST, WIDTH, S, build, content, held, of_ids, step


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"grow": True, "stype": "default"}, "needs stype='row_sparse'"),
        ({"min_count": 2}, "min_count .* needs grow=True"),
        *(({"grow": True, "max_rows": bad}, "max_rows must be a whole number") for bad in (0, -1, 2.5, 2**31, True)),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(mx.MXNetError, match=f"'t'.*{message}"):
        S.var("t", **settings)


@pytest.mark.parametrize(
    "use",
    [
        lambda table, rows: S.sum(table),
        lambda table, rows: S.sum(S.square(table)),
        lambda table, rows: S.dot(rows, table, transpose_b=True),
        lambda table, rows: S.FullyConnected(rows, table, num_hidden=TALLEST, no_bias=True),
        lambda table, rows: S.take(S.softmax(table, axis=0), rows),
        lambda table, rows: S.slice_axis(table, axis=0, begin=0, end=2),
        lambda table, rows: table * 2,
    ],
)
def test_a_use_that_needs_every_row(use):
    table = S.var("t_weight", shape=(TALLEST, WIDTH), grow=True)
    rows = models.look_up("a", table, TALLEST)
    module = mx.mod.Module(S.Group([rows, use(table, rows)]), ["a"], None)
    with pytest.raises(mx.MXNetError, match="needs every row of 't_weight', but that is a growing table"):
        module.bind([("a", (8,))])


def test_the_gradient_of_a_csr_batch_needs_every_row():
    module = mx.mod.Module(models.network(models.machine), ["x"], ["label"])
    with pytest.raises(mx.MXNetError, match="needs every row of 't_weight'"):
        models.bound(module, inputs_need_grad=True)


def test_an_optimizer_that_is_not_lazy_and_cannot_catch_up():
    with pytest.raises(mx.MXNetError, match=r"Adam would move every row .* adds the decay .* lazy_update=True"):
        build(optimizer=("adam", {"lazy_update": False, "wd": 0.1}))


class Own(mx.init.Initializer):
    def _init_weight(self, name, array):
        array[:] = 1


class OwnZeros(mx.init.Initializer):
    def _init_weight(self, name, array):
        array[:] = 0


@pytest.mark.parametrize("is_given", [False, True])
@pytest.mark.parametrize(
    "initializer", [mx.init.Orthogonal(), mx.init.Constant(np.ones((2, WIDTH))), Own(), OwnZeros()]
)
def test_an_initializer_that_cannot_give_one_row(initializer, is_given):
    module = build()
    step(module, of_ids([5]))
    before = content(module)
    with pytest.raises(mx.MXNetError, match="'t_weight' is a growing table, whose rows can start from"):
        module.init_params(initializer, module.get_params()[0] if is_given else None, force_init=True)
    assert content(module) == before


@pytest.mark.parametrize("ids", [([-1], [1]), ([1], [-1]), ([TALLEST], [1])])
def test_an_id_out_of_range_gets_no_row(ids):
    module = build(models.one_table_twice)
    with pytest.raises(mx.MXNetError, match="out of range"):
        step(module, of_ids(*ids))
    assert set(held(module)) <= {1}


def test_more_rows_than_max_rows():
    large, small = build(models.factorization), build(models.factorization, max_rows=2)
    step(large, of_ids([1, 1, 1], [1, 2, 3]))
    step(small, of_ids([5], [6]))
    before = content(small)
    with pytest.raises(mx.MXNetError, match=r"3 rows do not fit .* max_rows=2"):
        small.set_params(*large.get_params())
    assert content(small) == before


def test_bad_calls_on_the_handle():
    module = build(models.side_by_side)
    with pytest.raises(mx.MXNetError, match=r"'fc_weight' is not a growing table .*'t_weight'"):
        module.get_table("fc_weight")
    for ids, message in [([1.5], "integers"), ([-1], "out of range"), ([2**63], "out of range"), ([2**64], "integers")]:
        with pytest.raises(mx.MXNetError, match=message):
            module.get_table("t_weight").drop(ids)
    assert module.get_table("t_weight").drop([]) == 0


def test_an_executor_cannot_train_one():
    with pytest.raises(mx.MXNetError, match="can be trained only as a Module's parameter"):
        models.network(models.lookup).simple_bind(mx.cpu(), a=(8,))


def test_several_contexts():
    with pytest.raises(mx.MXNetError, match="needs one context"):
        build(ctx=[mx.cpu(0), mx.cpu(1)])
