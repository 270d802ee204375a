"""Yesterday's model and optimizer states, loaded into a larger vocabulary."""

import numpy as np
import pytest

import symrt as mx
from tests.training.models import assert_close, rand, train, values

S = mx.sym
OLD, NEW = 6, 11


def net(height, stype):
    table = S.var("t_weight", stype=stype)
    rows = S.Embedding(S.var("data"), table, input_dim=height, output_dim=3, sparse_grad=True)
    return S.LinearRegressionOutput(S.FullyConnected(rows, num_hidden=1, name="fc"), S.var("softmax_label"))


def batches(height, seed):
    ids = np.random.default_rng(seed).integers(height, size=(5, 4))
    return [mx.io.DataBatch([row], [rand(4, seed + int(row[0]))]) for row in ids]


def started(module, optimizer, **options):
    module.bind([("data", (4,))], [("softmax_label", (4,))])
    module.init_params(mx.init.Constant(0.3))
    module.init_optimizer(optimizer=optimizer, optimizer_params={"learning_rate": 0.1}, **options)
    return module


@pytest.mark.parametrize("stype", ["default", "row_sparse"])
@pytest.mark.parametrize(("optimizer", "accumulate"), [("adam", 1), ("rowwiseadagrad", 2), ("sgd", 1)])
def test_training_goes_on_as_if_the_table_had_always_been_tall(ctx, tmp_path, stype, optimizer, accumulate):
    def new(height):
        return started(mx.mod.Module(net(height, stype), context=ctx), optimizer, accumulate=accumulate)

    want = train(new(NEW), batches(OLD, 0) + batches(NEW, 1))
    train(short := new(OLD), batches(OLD, 0))
    short.save_checkpoint(tmp_path / "day", 1, save_optimizer_states=True)
    loaded = mx.mod.Module.load(tmp_path / "day", 1, True, symbol=net(NEW, stype), context=ctx)
    assert_close(train(started(loaded, optimizer, accumulate=accumulate), batches(NEW, 1)), want)

    by_parts = new(NEW)
    with pytest.raises(mx.MXNetError, match="allow_taller=True"):
        by_parts.load_params(tmp_path / "day-0001.params")
    by_parts.load_params(tmp_path / "day-0001.params", allow_taller=True)
    by_parts.load_optimizer_states(tmp_path / "day-0001.states", allow_taller=True)
    assert_close(train(by_parts, batches(NEW, 1)), want)


@pytest.mark.parametrize("stype", ["default", "row_sparse"])
def test_fit_keeps_given_zeros_and_draws_only_the_new_rows(stype):
    old = rand((OLD, 3)) * (np.arange(OLD) % 2)[:, None]
    given = {"t_weight": mx.nd.array(old).tostype(stype), "fc_weight": rand((1, 3)), "fc_bias": rand(1)}
    module, rows = mx.mod.Module(net(NEW, stype)), mx.io.NDArrayIter(np.zeros(4), np.zeros(4), 4)
    module.fit(rows, initializer=mx.init.One(), arg_params=given, allow_taller=True, num_epoch=0)
    np.testing.assert_allclose(values(module)["t_weight"], np.vstack([old, np.ones((NEW - OLD, 3))]))
    for shape in [(NEW + 1, 3), (OLD, 2)]:
        with pytest.raises(mx.MXNetError, match="'t_weight' has shape"):
            module.set_params(given | {"t_weight": rand(shape)}, {}, allow_taller=True)


def test_a_table_too_tall_to_address_keeps_its_later_rows():
    def table(height, rows, value):
        return mx.nd.sparse.row_sparse_array((np.full((2, 3), value), rows), shape=(height, 3))

    module = mx.mod.Module(net(2**50, "row_sparse"))
    module.bind([("data", (4,))], [("softmax_label", (4,))])
    dense = {"fc_weight": rand((1, 3)), "fc_bias": rand(1)}
    module.set_params(dense | {"t_weight": table(2**50, [1, 2**45], 1)}, {})
    module.set_params(dense | {"t_weight": table(2**40, [2, 2**39], 2)}, {}, allow_taller=True)
    got = module.get_params()[0]["t_weight"]
    assert (got.indices.asnumpy().tolist(), got.data.asnumpy()[:, 0].tolist()) == ([2, 2**39, 2**45], [2, 2, 1])
