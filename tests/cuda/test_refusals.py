"""A GPU learns late that it has refused a batch, or that memory has run out. Training then goes on as on the CPU."""

import contextlib
import itertools

import numpy as np
import pytest

import symrt as mx
from symrt.ops.cuda import update
from symrt.storage import cuda

S, IDS, ROWS = mx.sym, 20, 8


def build(ctx, **options):
    rows = S.Embedding(S.var("ids"), None, IDS, 4, sparse_grad=True, name="table")
    first = S.FullyConnected(S.var("x"), num_hidden=4, name="first")
    scores = S.FullyConnected(first * rows, num_hidden=3, name="top")
    module = mx.mod.Module(S.SoftmaxOutput(scores, name="y"), ["ids", "x"], ["y_label"], context=ctx)
    module.bind([("ids", (ROWS,)), ("x", (ROWS, 1))], [("y_label", (ROWS,))])
    module.init_params(mx.init.Zero())
    rng = np.random.default_rng(0)
    module.set_params({name: mx.nd.array(rng.normal(size=a.shape)) for name, a in module.get_params()[0].items()}, {})
    module.init_optimizer(None, adam(), **options)
    return module


def adam():
    return mx.optimizer.Adam(lr_scheduler=mx.lr_scheduler.FactorScheduler(1, 0.7, base_lr=0.1))


def backward(module, seed, spoilt=None):
    rng = np.random.default_rng(seed)
    batch = {"ids": rng.integers(0, IDS, ROWS) * 1.0, "x": rng.normal(size=(ROWS, 1)), "y": rng.integers(0, 3, ROWS)}
    if spoilt:
        batch[spoilt][2] = np.nan if spoilt == "x" else 99
    ids, x, y = (mx.nd.array(one) for one in batch.values())
    module.forward_backward(mx.io.DataBatch([ids, x], [y]))


def train(module, *seeds, spoilt=None):
    for seed in seeds:
        backward(module, seed, spoilt)
        module.update()
    return module


def assert_alike(got, want):
    for name, array in want.get_params()[0].items():
        np.testing.assert_allclose(got.get_params()[0][name].asnumpy(), array.asnumpy(), 1e-4, 1e-5, err_msg=name)
    assert got._optimizer.num_update == want._optimizer.num_update


def refuse(module):
    with pytest.raises(mx.MXNetError, match="has been skipped since"):
        module.get_params()[0]["top_bias"].asnumpy()


@pytest.mark.parametrize("spoilt", ["ids", "x", "y"])
@pytest.mark.parametrize("before", [0, 3], ids=["launched", "replayed"])
def test_skipped_steps_do_not_count(before, spoilt, ctx):
    module = train(build(ctx), *range(before))
    train(train(module, 50, spoilt=spoilt), 51, 52)
    refuse(module)
    assert_alike(train(module, 8, 9), train(build(mx.cpu()), *range(before), 8, 9))


def test_each_module_takes_back_its_own_steps(ctx):
    first, second = train(build(ctx), 0, 1), train(build(ctx), 0)
    backward(first, 2, "y")  # with no update
    train(second, 1, 2), train(first, 3)
    refuse(first)
    assert (first._optimizer.num_update, second._optimizer.num_update) == (2, 1)


@pytest.mark.parametrize(
    ("before", "spoilt", "after"), [(3, "x", 1), (4, "y", 0), (4, "x", 3), (5, "y", 4), (8, "ids", 2)]
)
def test_a_total_has_just_the_batches_before_a_refused_one(before, spoilt, after, ctx):
    module = train(build(ctx, accumulate=3), *range(before))
    train(train(module, 50, spoilt=spoilt), *range(60, 60 + after))
    refuse(module)
    assert_alike(train(module, *range(before, 9)), train(build(mx.cpu(), accumulate=3), *range(9)))


@pytest.mark.parametrize("contexts", [1, 2])
def test_an_addition_that_has_to_wait_keeps_the_batches_before_too(contexts, ctx):
    """With two contexts, or once its gradients have been read, a module adds row_sparse arrays."""
    module = train(build([ctx] * contexts, accumulate=3), 0, 1)
    backward(module, 50, "x")
    if contexts == 1:
        module._exec_group.execs[0].grad_dict["table_weight"].copy()
    with pytest.raises(FloatingPointError):
        module.update(), mx.nd.waitall()
    assert_alike(train(module, 2), train(build(mx.cpu(), accumulate=3), 0, 1, 2))


def test_batches_before_a_refused_one_that_was_not_added_are_kept(ctx):
    module = train(build(ctx, accumulate=3), 0)
    backward(module, 50, "y")
    refuse(module)
    assert_alike(train(module, 1, 2), train(build(mx.cpu(), accumulate=3), 0, 1, 2))


def test_an_updater_takes_back_its_steps(ctx):
    weight, updater = mx.nd.ones((4,), ctx), mx.optimizer.get_updater(adam())
    for value in (1, 2, np.nan, 3):
        updater(0, mx.nd.full((4,), value, ctx), weight)
    with pytest.raises(FloatingPointError):
        weight.asnumpy()
    assert (updater.optimizer.num_update, updater.optimizer._index_update_count) == (2, {0: 2})


def test_a_loop_that_never_reads_learns_of_a_refusal(ctx, monkeypatch):
    monkeypatch.setattr(cuda, "_MOST_IN_DOUBT", 4)
    module = train(train(build(ctx), 0), 50, spoilt="y")
    with pytest.raises(mx.MXNetError, match="has been skipped since"):
        train(module, 1, 2)
    assert module._optimizer.num_update == 1


@pytest.mark.parametrize("batch", [1, 2, 4], ids=["added", "last", "recorded"])
def test_an_update_that_finds_no_memory_loses_nothing(batch, ctx, monkeypatch):
    """Some allocations of one `update` fail in turn. The last are those that would come between its launches."""
    want, allocate = train(build(mx.cpu(), accumulate=3), *range(6)), cuda.CudaDevice._allocate

    def attempt(failing):
        module, numbers = train(build(ctx, accumulate=3), *range(batch)), itertools.count()
        backward(module, batch)

        def allocate_or_fail(device, method, shape, dtype):
            return allocate(device, method, (2**62,) if next(numbers) == failing else shape, dtype)

        with monkeypatch.context() as patch, contextlib.suppress(MemoryError):
            patch.setattr(cuda.CudaDevice, "_allocate", allocate_or_fail)
            module.update()
        return module, next(numbers)

    allocations = attempt(None)[1]
    for failing in (0, allocations // 2, allocations - 2, allocations - 1):
        module = attempt(failing)[0]
        step = module._parameters.step
        if step.collected == 3:
            step.flush()
        else:
            module.update()
        assert_alike(train(module, *range(batch + 1, 6)), want)


def test_the_next_update_takes_a_step_that_found_no_memory(ctx, monkeypatch):
    module = train(build(ctx, accumulate=2), 0)
    with monkeypatch.context() as patch:
        patch.setattr(update, "_launch", lambda call: call.device.empty((2**62,), np.dtype("float32")))
        with pytest.raises(mx.MXNetError, match="cannot allocate"):
            train(module, 1)
    train(module, 2)
    assert_alike(module, train(build(mx.cpu(), accumulate=2), 0, 1))
    assert module._parameters.step.collected == 1
