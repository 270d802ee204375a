"""A growing table admits and drops rows for a whole step: all its lookups, and all its batches."""

import itertools
import pickle
import secrets

import numpy as np
import pytest

import symrt as mx
from tests.growing import models
from tests.growing.models import TALLEST, S, held


def counting(inputs=("a",), ctx=None, padding_idx=None, options=(), dtype="int64", grad_req="write", **growth):
    """Rows start at 0, and each occurrence of an id that has a row lowers it by 1."""
    table = S.var("t_weight", grow=True, init=mx.init.Zero(), **growth)
    settings = {"input_dim": TALLEST, "output_dim": 1, "padding_idx": padding_idx}
    rows = [S.sum(S.Embedding(S.var(name, dtype=dtype), table, **settings)) for name in inputs]
    module = mx.mod.Module(S.MakeLoss(S.add_n(*rows)), list(inputs), None, context=ctx)
    module.bind([(name, (1,)) for name in inputs], grad_req=grad_req)
    module.init_params()
    module.init_optimizer(optimizer_params={"learning_rate": 1, "rescale_grad": 1}, **dict(options))
    return module


def step(module, *inputs, dtype="int64"):
    module.forward_backward(mx.io.DataBatch([mx.nd.array(ids, dtype=dtype) for ids in inputs]))
    module.update()


def rows(module):
    table = module.get_table("t_weight")
    return dict(zip(held(module), table.read(table.ids())[:, 0].tolist()))


@pytest.mark.parametrize("last", list(itertools.permutations([[4], [1], [3]])))
def test_no_lookup_drops_a_row_that_another_reads(last, ctx):
    module = counting("abc", ctx, max_rows=3)
    for one in (1, 2, 3):
        step(module, [one], [one], [one])
    step(module, *last)
    assert rows(module) == {1: -4, 3: -4, 4: -1}


def test_an_id_is_counted_in_all_lookups_before_any_reads_it(ctx):
    module = counting("ab", ctx, min_count=2)
    step(module, [7], [7])
    assert rows(module) == {7: -2}
    module = models.build(models.one_table_twice, ctx=ctx, min_count=2, init=mx.init.One())
    assert models.step(module, models.of_ids([7], [7])).tolist() == [models.WIDTH]


def test_a_lookup_whose_ids_come_from_the_table_takes_a_later_turn():
    table = S.var("t_weight", shape=(100, 1), grow=True, max_rows=2, init=mx.init.Constant(9))
    first = S.take(table, S.var("a"))
    module = mx.mod.Module(S.MakeLoss(first + S.take(table, S.BlockGrad(first).reshape((-1,)))), ["a"], None)
    module.bind([("a", (1,))])
    module.init_params()
    module.init_optimizer(optimizer_params={"learning_rate": 0})
    for one in (1, 2):
        assert models.step(module, mx.io.DataBatch([mx.nd.array([one])])).item() == 18
    assert held(module) == [2, 9]


@pytest.mark.parametrize("growth", [{}, {"max_rows": 2}, {"min_count": 2}])
@pytest.mark.parametrize("inputs", ["a", "ab"])
def test_padding_gets_no_row(inputs, growth, ctx):
    module = counting(inputs, ctx, padding_idx=0, **growth)
    for ids in ([5, 6, 5, 6, 0], [0, 0, 0, 0, 0]):
        step(module, *[ids] * len(inputs))
    assert rows(module) == dict.fromkeys([5, 6], -2 * len(inputs))


@pytest.mark.parametrize("is_copied", [False, True])
def test_a_batch_drops_no_row_whose_gradient_is_being_accumulated(is_copied, ctx):
    module = counting(ctx=ctx, max_rows=2, options={"accumulate": 2})
    step(module, [1, 2])
    module = pickle.loads(pickle.dumps(module)) if is_copied else module
    step(module, [3, 2])
    assert rows(module) == {1: -1, 2: -2}
    step(module, [3])
    step(module, [3])
    assert rows(module) == {2: -2, 3: -2}


def test_timing_a_step_does_not_end_it(ctx):
    module = counting(ctx=ctx, max_rows=2, options={"accumulate": 2})
    step(module, [1, 2])
    module.explain(timed=True)
    step(module, [3])
    assert rows(module) == {1: -1, 2: -1}
    assert module.get_table("t_weight").read([3]).tolist() == [[0]]


def test_a_step_goes_on_after_its_states_were_loaded(tmp_path, ctx):
    module, twin = (models.build(ctx=ctx, max_rows=2, options={"accumulate": 2}) for _ in range(2))
    models.step(module, models.of_ids([1, 2]))
    module.save_checkpoint(tmp_path / "m", 1, True)
    twin.load_params(tmp_path / "m-0001.params")
    twin.load_optimizer_states(tmp_path / "m-0001.states")
    for one in (module, twin):
        models.step(one, models.of_ids([3, 2]))
        assert held(one) == [1, 2]
    assert models.content(twin) == models.content(module)


def test_what_an_id_earned_before_it_had_a_row_is_not_accumulated(ctx):
    module = counting(ctx=ctx, min_count=2, options={"accumulate": 2})
    step(module, [7, 8, 8])
    step(module, [7])
    assert rows(module) == {7: -1, 8: -2}


def test_what_an_id_earned_before_it_had_a_row_is_not_added_to_its_gradient(ctx):
    module = counting(ctx=ctx, min_count=2, grad_req="add")
    module.forward_backward(mx.io.DataBatch([mx.nd.array([7, 8, 8], dtype="int64")]))
    step(module, [7])
    assert rows(module) == {7: -1, 8: -2}


def test_the_gradient_of_an_id_with_no_row_does_not_count_in_the_norm(ctx):
    module = counting(ctx=ctx, min_count=4, options={"clip_global_norm": 2})
    step(module, [7] * 3 + [8] * 4)
    assert rows(module) == pytest.approx({8: -2})


class Subtracting(mx.optimizer.Optimizer):
    def update(self, index, weight, grad, state):
        weight -= grad


@pytest.mark.parametrize("growth", [{"max_rows": 2}, {"min_count": 2}, {"padding_idx": 3}])
def test_an_optimizer_in_python_admits_and_drops_the_same_rows(growth, ctx):
    compiled, own = (counting(ctx=ctx, **growth) for _ in range(2))
    own.init_optimizer(optimizer=Subtracting(), force_init=True)
    for ids in ([1, 2], [3], [4, 5, 6], [3, 1]):
        step(compiled, ids)
        step(own, ids)
        assert rows(own) == rows(compiled)
    assert len(rows(own)) == (5 if "padding_idx" in growth else 2)


def test_nothing_that_is_learned_or_saved_depends_on_the_hash(tmp_path, monkeypatch):
    saved = []
    for seed in (1, 2**62 + 12345):
        monkeypatch.setattr(secrets, "randbits", lambda _, seed=seed: seed)
        module = models.build(models.one_table_twice, min_count=2, max_rows=30, max_counts=25)
        models.train(module, range(12))
        module.save_checkpoint(tmp_path / "m", 1, True)
        saved.append([(tmp_path / f"m-0001.{kind}").read_bytes() for kind in ("params", "states")])
    assert saved[0] == saved[1]
    assert len(held(module)) == 30


@pytest.mark.parametrize("growth", [{}, {"min_count": 2, "max_rows": 9}])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_large_float_ids_keep_their_own_rows(dtype, growth, ctx):
    module, ids = counting(ctx=ctx, dtype=dtype, **growth), [5 * 2**60, 6 * 2**60, 7 * 2**60]  # exact in either dtype
    step(module, ids * 2, dtype=dtype)
    assert rows(module) == dict.fromkeys(ids, -2)


@pytest.mark.parametrize("bad", [np.inf, -np.inf, np.nan, 2.0**63, 1.5])
def test_a_float_that_is_no_id_is_refused_before_any_row_is_dropped(bad, ctx):
    module = counting("ab", ctx, dtype="float64", max_rows=2)
    step(module, [1], [2], dtype="float64")
    for last in ([3], [bad]), ([bad], [3]):
        with pytest.raises(mx.MXNetError):
            step(module, *last, dtype="float64")
            mx.nd.waitall()
        assert rows(module) == {1: -1, 2: -1}
