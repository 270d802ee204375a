"""The training step: what its graph holds, what it refuses, and what it keeps count of."""

import copy
import gc
import tracemalloc

import numpy as np
import pytest

import symrt as mx
from symrt import sym
from symrt.graph import passes
from tests.training.models import assert_close, assert_same_bits, batch, bound, noisy, rand, start, train, values

HEIGHT = 3000
IDS = np.random.default_rng(0).integers(HEIGHT, size=(6, 1024, 2)).astype("float32")


class Descent(mx.optimizer.Optimizer):
    def update(self, index, weight, grad, state):
        self._update_count(index)
        weight[:] = weight.tostype("default") - self.lr / 1024 * grad.tostype("default")


def regression(context, rows=1024, dtype="float32", **options):
    """Large enough for the compiled kernels. A GPU can fuse the table's sum into its update."""
    table = sym.Embedding(sym.var("ids"), sym.var("t_weight"), HEIGHT, 16, dtype=dtype, sparse_grad=True)
    score = sym.FullyConnected(table, num_hidden=1, name="fc") * sym.var("x", dtype=dtype)
    module = mx.mod.Module(sym.LinearRegressionOutput(score, sym.var("y")), ["ids", "x"], ["y"], context=context)
    module.bind([("ids", (rows, 2)), mx.io.DataDesc("x", (rows, 1), dtype)], [("y", (rows, 1))])
    given = {"t_weight": rand((HEIGHT, 16)), "fc_weight": rand((1, 32)) / 4, "fc_bias": rand(1)}
    module.set_params({name: value.astype(dtype) for name, value in given.items()}, {})
    module.init_optimizer(**{"optimizer": "adam"} | options)
    return module


def regression_batch(number, rows=1024, spoiled_by=None):
    x = np.ones((rows, 1), "float32")
    x[-1] = 1 if spoiled_by is None else spoiled_by
    return mx.io.DataBatch([IDS[number, :rows], x], [rand((rows, 1), number)])


def updating(module):
    return [row.kernel.split()[0] for row in module.explain().rows if row.phase == "update"]


def steps_of_a_table(ctx):
    return ["segment_sum", "check_finite", "update"] if ctx.device_type == "cpu" else ["check_terms", "sum_and_update"]


def test_the_graph_holds_the_whole_step(ctx):
    assert sorted(updating(regression(ctx))) == sorted(steps_of_a_table(ctx) + ["check_finite", "update"] * 2)
    module = regression(ctx, clip_global_norm=1, accumulate=2)
    train(module, [regression_batch(0), regression_batch(1)])
    held = [step.op.name[1:] for step in module._exec_group.execs[0].program.graph.instructions if step.origin.step]
    assert held == updating(module) and held.count("accumulate") == 6
    assert held[-4:] == ["sum_squares", "update", "update", "update"]
    assert updating(regression(ctx, optimizer=Descent())).count("call_optimizer") == 3


def test_fusing_a_sum_into_its_update_changes_no_bit(ctx):
    if ctx.device_type == "cpu":
        pytest.skip("only a GPU fuses them")
    batches = [regression_batch(number) for number in range(3)]
    with passes.without("fuse_sums"):
        plain = regression(ctx)
        assert "sum_and_update" not in updating(plain)
        want = train(plain, batches)
    assert_same_bits(train(regression(ctx), batches), want)


WAYS = {
    "fused": {},
    "references": {"rows": 8},
    "clipped": {"clip_global_norm": 0.1},
    "python": {"optimizer": Descent(learning_rate=0.1)},
    "float16": {"dtype": "float16", "rows": 8},
}


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("way", WAYS)
def test_a_batch_that_is_not_finite_changes_nothing(ctx, way, bad):
    module, plain = (regression(ctx, **copy.deepcopy(WAYS[way])) for _ in range(2))
    rows = WAYS[way].get("rows", 1024)
    before = train(module, [regression_batch(0, rows)])
    with pytest.raises(FloatingPointError, match=r"the gradient of '\w+' is NaN"):
        train(module, [regression_batch(1, rows, bad)])
    assert_same_bits(values(module), before)
    if ctx.device_type == "cpu":  # a GPU has counted the step before it is known to be bad
        want = train(plain, [regression_batch(0, rows), regression_batch(2, rows)])
        assert_same_bits(train(module, [regression_batch(2, rows)]), want)


@pytest.mark.parametrize("options", [{"accumulate": 2}, {"context": [mx.cpu(0), mx.cpu(1)]}])
def test_a_refused_batch_is_in_no_total(options):
    module, plain = (regression(**{"context": mx.cpu(), "rows": 8} | options) for _ in range(2))
    train(module, [regression_batch(0, 8)])
    with pytest.raises(FloatingPointError):
        train(module, [regression_batch(1, 8, np.nan)])
    want = train(plain, [regression_batch(0, 8), regression_batch(2, 8)])
    assert_same_bits(train(module, [regression_batch(2, 8)]), want)


def test_one_bad_term_of_a_sum_is_found(ctx):
    rows = sym.Embedding(sym.var("ids"), sym.var("t_weight"), HEIGHT, 16, sparse_grad=True)
    module = mx.mod.Module(rows * 2, ["ids"], None, context=ctx)
    module.bind([("ids", (1024, 2))])
    module.init_params()
    module.init_optimizer(optimizer="adagrad")
    before, head = values(module), np.ones((1024, 2, 16), "float32")
    assert updating(module) == steps_of_a_table(ctx)
    for place, bad in [((0, 0, 0), np.nan), ((1023, 1, 15), -np.inf), ((500, 1, 7), 1e20)]:  # AdaGrad squares it
        (spoiled := head.copy())[place] = bad
        module.forward(mx.io.DataBatch([IDS[0]]), is_train=True)
        module.backward([mx.nd.array(spoiled, ctx)])
        with pytest.raises(FloatingPointError, match="'t_weight'"):
            module.update()
            values(module)
        assert_same_bits(values(module), before)


def test_a_sum_that_is_too_large_to_square_is_refused_though_no_term_is():
    module = mx.mod.Module(sym.Embedding(sym.var("ids"), sym.var("t_weight"), HEIGHT, 16) * 2, ["ids"], None)
    module.bind([("ids", (1024,))])
    module.init_params()
    module.init_optimizer(optimizer="adagrad")
    before = values(module)
    module.forward(mx.io.DataBatch([np.zeros(1024, "float32")]), is_train=True)
    module.backward([np.full((1024, 16), 2e16, "float32")])
    with pytest.raises(FloatingPointError, match="'t_weight'"):
        module.update()
    assert_same_bits(values(module), before)


@pytest.mark.parametrize("rows", [4, 1024])
def test_the_bad_one_of_concatenated_tables_is_named(rows):
    ids = sym.split(sym.var("ids"), num_outputs=2, squeeze_axis=True)
    found = [sym.Embedding(ids[i], sym.var(f"t{i}_weight"), HEIGHT, 16, sparse_grad=True) for i in range(2)]
    module = mx.mod.Module(sym.concat(*found) * 2, ["ids"], None)
    module.bind([("ids", (rows, 2))])
    module.init_params()
    module.init_optimizer()
    before, head = values(module), np.ones((rows, 32), "float32")
    head[-1, -1] = np.nan
    module.forward(mx.io.DataBatch([IDS[0, :rows]]), is_train=True)
    module.backward([head])
    with pytest.raises(FloatingPointError, match="'t1_weight'"):
        module.update()
    assert_same_bits(values(module), before)


def one_weight(loss, ctx=None, dtype="float32", **options):
    net = sym.MakeLoss(loss(sym.var("x", dtype=dtype), sym.var("w", shape=(1,), dtype=dtype)), name="cost")
    module = mx.mod.Module(net, ["x"], None, context=ctx or mx.cpu())
    module.bind([mx.io.DataDesc("x", (1,), dtype)])
    module.set_params({"w": np.ones(1, dtype)}, {})
    module.init_optimizer(**options)
    return module


def of_x(*numbers):
    return [mx.io.DataBatch([np.float32([number])]) for number in numbers]


def test_a_loss_that_is_not_finite_is_refused_though_its_gradient_is(ctx):
    with pytest.raises(FloatingPointError, match="the loss 'cost'"):
        train(module := one_weight(lambda x, w: x + w, ctx), of_x(np.inf))
    assert values(module)["w"] == 1


def test_a_rate_that_is_not_finite_is_refused():
    module = one_weight(lambda x, w: x * w, optimizer=(optimizer := mx.optimizer.SGD(learning_rate=np.nan)))
    with pytest.raises(FloatingPointError, match="learning rate is nan"):
        train(module, of_x(1))
    optimizer.set_learning_rate(0.5)
    assert (train(module, of_x(1))["w"], optimizer.num_update) == (0.5, 1)


def test_fit_stops_before_its_callbacks_with_good_weights_and_statistics(ctx):
    module, saved = mx.mod.Module(noisy(), label_names=["label"], context=ctx), []
    module.bind([("data", (8, 30))], [("label", (8,))])
    spoiled = mx.io.DataBatch([mx.nd.array(np.full((8, 30), np.nan)).tostype("csr")], batch(8).label)
    with pytest.raises(mx.MXNetError, match="NaN"):
        module.fit([batch(8), spoiled], None, None, lambda *arguments: saved.append(arguments), num_epoch=1)
    assert not saved and all(np.isfinite(value).all() for value in values(module).values())


def test_a_store_refuses_a_gradient_that_is_not_finite():
    store, pulled = mx.kv.create("local"), mx.nd.zeros(2)
    store.init("w", mx.nd.ones(2))
    store.set_optimizer(mx.optimizer.SGD())
    with pytest.raises(FloatingPointError, match="'w'"):
        store.push("w", mx.nd.array([1, np.nan]))
    store.pull("w", pulled)
    assert pulled.asnumpy().tolist() == [1, 1]


def test_float16_weights_keep_small_steps_and_follow_a_value_that_is_set(ctx):
    module = one_weight(lambda x, w: x * w, ctx, "float16", optimizer_params={"learning_rate": 2**-14})
    assert train(module, of_x(-1) * 32)["w"] == 1 + 2**-9
    module.set_params({"w": np.float16([2])}, {})
    assert train(module, of_x(-1) * 32)["w"] == 2 + 2**-9
    module._exec_group.execs[0].arg_dict["w"][:] = 3
    assert train(module, of_x(-1) * 32)["w"] == 3 + 2**-9


@pytest.mark.parametrize("stype", ["default", "row_sparse"])
@pytest.mark.parametrize("steps_before", [0, 2])
def test_ftrl_goes_on_from_given_weights(stype, steps_before):
    module = bound(stype=stype)
    module.init_optimizer(optimizer="ftrl", optimizer_params={"learning_rate": 1e-3, "lamda1": 0})
    train(module, [batch(8)] * steps_before)
    module.set_params(given := {name: -2 * value for name, value in start().items()}, {})
    assert_close(train(module, [batch(8, 1)]), given, 1e-3)


def test_ftrl_discards_random_draws():
    module = bound()
    module.init_params(mx.init.Uniform(1), force_init=True)
    module.init_optimizer(optimizer="ftrl", optimizer_params={"learning_rate": 1e-3})
    before = values(module)["w_weight"]
    touched = np.unique((one := batch(8)).data[0].indices.asnumpy())
    assert abs(train(module, [one])["w_weight"][touched]).sum() < 0.2 * abs(before[touched]).sum()


@pytest.mark.parametrize(("name", "decayed"), [("weight", 0.5), ("w", 0.5), ("W1", 0.5), ("bias", 1), ("bn_beta", 1)])
def test_decay_reaches_all_but_biases(name, decayed):
    module = mx.mod.Module(sym.MakeLoss(sym.var("x") * sym.var(name, shape=(1,))), ["x"], None)
    module.bind([("x", (1,))])
    module.set_params({name: np.ones(1)}, {})
    module.init_optimizer(optimizer_params={"learning_rate": 1, "wd": 0.5})
    assert train(module, of_x(0))[name] == decayed


def test_each_parameter_of_a_shared_adam_is_corrected_for_its_own_steps():
    """With a constant gradient, each of Adam's steps is as long as the rate."""
    net = sym.MakeLoss(sym.var("x") * sym.add_n(*(sym.var(name, shape=(1,)) for name in "pqr")))

    def training(trained, shared=None):
        module = mx.mod.Module(net, ["x"], None, fixed_param_names=[name for name in "pqr" if name not in trained])
        module.bind([("x", (1,))], shared_module=shared)
        return module

    (joint := training("pqr")).set_params({name: np.zeros(1) for name in "pqr"}, {})
    joint.init_optimizer(optimizer="adam", optimizer_params={"learning_rate": 1})
    for module in [joint] + [training("p", joint)] * 20 + [joint] + [training("q", joint)] * 10 + [joint]:
        train(module, of_x(1))
    assert_close(values(joint), {"p": [-23], "q": [-13], "r": [-3]}, 1e-4)


def test_binding_again_keeps_the_accumulated_gradients():
    module = one_weight(lambda x, w: x * w, optimizer_params={"learning_rate": 1, "rescale_grad": 1}, accumulate=3)
    train(module, of_x(1))
    module.forward_backward(*of_x(10))
    module.bind([("x", (1,))], force_rebind=True)
    module.update()
    assert train(module, of_x(100))["w"] == 1 - 111


def test_a_run_resumes_exactly_after_a_batch_that_was_large_enough_for_the_kernels(tmp_path):
    rng, usual, names = np.random.default_rng(0), (8, 20), {"data_names": ["ids"], "label_names": None}
    rows = sym.Embedding(sym.var("ids"), sym.var("t_weight"), 100, 4, sparse_grad=True)
    unbroken = mx.mod.Module(sym.MakeLoss(sym.tanh(sym.sum(rows, axis=1))), **names)
    unbroken.bind([("ids", usual)])
    unbroken.set_params({"t_weight": rand((100, 4)) / 2}, {})
    unbroken.init_optimizer(optimizer="adam")
    train(unbroken, [mx.io.DataBatch([rng.integers(100, size=(1000, 20))])])
    unbroken.save_checkpoint(tmp_path / "run", 1, save_optimizer_states=True)
    resumed = mx.mod.Module.load(tmp_path / "run", 1, load_optimizer_states=True, **names)
    resumed.bind([("ids", usual)])
    resumed.init_optimizer(optimizer="adam")
    batches = [mx.io.DataBatch([ids]) for ids in rng.integers(100, size=(20, *usual))]
    assert_same_bits(train(resumed, batches), train(unbroken, batches))


def test_batches_of_equal_area_need_about_the_memory_of_one():
    rows = sym.Embedding(sym.var("ids"), input_dim=5000, output_dim=16)
    module = mx.mod.Module(sym.MakeLoss(sym.sum(sym.tanh(rows), axis=(1, 2))), ["ids"], None)
    module.bind([("ids", (4, 3))])
    module.init_params()
    module.init_optimizer()
    train(module, [mx.io.DataBatch([np.zeros((1024, 8), "float32")])])
    gc.collect()
    tracemalloc.start()
    try:
        train(module, [mx.io.DataBatch([np.zeros(shape, "float32")]) for shape in [(8, 1024), (1280, 6), (6, 1280)]])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 20 * 1024 * 8 * 16 * 4  # room for 1280 x 1280 would be 200 times a batch, for each array


def test_an_input_that_a_batch_lacks_is_zero_whatever_came_before(ctx):
    module = mx.mod.Module(sym.var("x") + sym.var("y"), ["x"], ["y"], context=ctx)
    module.bind([("x", (4,))], [("y", (4,))], for_training=False)
    module.init_params()
    for rows in (4, 3, 9):
        module.forward(mx.io.DataBatch([np.ones(4)], [np.full(4, 5.0)]))
        module.forward(mx.io.DataBatch([np.ones(rows)]))
        assert module.get_outputs()[0].asnumpy().tolist() == [1] * rows


def test_a_refused_backward_pass_leaves_none_of_the_gradients_before_it():
    module = regression(mx.cpu(), rows=8, optimizer="sgd")
    train(module, [regression_batch(0, 8)])
    before, unlabelled = values(module), regression_batch(1, 8)
    unlabelled.label[0][0] = np.nan
    with pytest.raises(mx.MXNetError, match="label is nan"):
        module.forward_backward(unlabelled)
    module.update()
    assert_same_bits(values(module), before)


@pytest.mark.parametrize("stype", ["default", "row_sparse"])
def test_a_python_optimizer_leaves_the_padding_row_alone(stype, ctx):
    class Halving(mx.optimizer.Optimizer):
        def update(self, index, weight, grad, state):
            weight[:] = weight * 0.5

    rows = sym.Embedding(sym.var("ids"), sym.var("t_weight", stype=stype), 3, 1, padding_idx=1)
    module = mx.mod.Module(sym.MakeLoss(rows), ["ids"], None, context=ctx)
    module.bind([("ids", (2,))])
    module.init_params(mx.init.One())
    module.init_optimizer(optimizer=Halving())
    module.forward_backward(mx.io.DataBatch([np.arange(2.0)]))
    module.update()
    assert module.get_params()[0]["t_weight"].asnumpy().tolist() == [[0.5], [1], [0.5]]


def test_backward_refuses_parameters_that_were_set_after_forward():
    module = mx.mod.Module(sym.MakeLoss(sym.var("data") * sym.var("w_weight", shape=(1,)) ** 2), label_names=None)
    module.bind([("data", (1,))])
    module.init_params()
    module.forward(batch := mx.io.DataBatch([np.ones(1)]), is_train=True)
    module.set_params({"w_weight": mx.nd.array([5])}, {})
    with pytest.raises(mx.MXNetError, match="set since forward"):
        module.backward()
    module.forward(batch, is_train=True)
    module.backward()
    assert module._exec_group.execs[0].grad_dict["w_weight"].asscalar() == 10


def squares(*names, shared=None, accumulate=1):
    """A module whose loss is the sum of the squares of its weights."""
    loss = sym.var("data") * sum(sym.var(name, shape=(1,)) ** 2 for name in names)
    module = mx.mod.Module(sym.MakeLoss(loss), label_names=None)
    module.bind([("data", (1,))], shared_module=shared)
    if shared is None:
        module.init_params(mx.init.One())
        module.init_optimizer(optimizer="sgd", accumulate=accumulate)
    return module


@pytest.mark.parametrize("change", ["own update", "sharer's update", "sharer's set_params"])
def test_backward_refuses_a_change_by_any_module_that_has_the_parameter(change):
    module, batch = squares("a_weight", "b_weight"), mx.io.DataBatch([np.ones(1)])
    changer = module if change == "own update" else squares("b_weight", shared=module)
    changer.forward_backward(batch)
    module.forward(batch, is_train=True)
    if change.endswith("update"):
        changer.update()
    else:
        changer.set_params({"b_weight": mx.nd.array([5])}, {})
    with pytest.raises(mx.MXNetError, match=r"_weight' has been updated or set since forward"):
        module.backward()
    module.forward(batch, is_train=True)
    module.backward()
    assert module.get_grads()["b_weight"].asscalar() == 2 * module.get_params()[0]["b_weight"].asscalar() != 2


def test_backward_may_follow_an_update_that_leaves_its_parameters_alone():
    owner, batch = squares("a_weight", "b_weight"), mx.io.DataBatch([np.ones(1)])
    collecting = squares("a_weight", accumulate=2)
    for module, changer in (squares("a_weight", shared=owner), squares("b_weight", shared=owner)), [collecting] * 2:
        changer.forward_backward(batch)
        module.forward(batch, is_train=True)
        changer.update()
        module.backward()
        assert module.get_grads()["a_weight"].asscalar() == 2
