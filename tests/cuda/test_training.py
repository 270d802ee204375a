"""The benchmark workloads at a small scale: the GPU learns what the CPU does, and a steady step is cheap."""

import functools

import numpy as np
import pytest

import symrt as mx
from benchmarks import workloads
from benchmarks.symbolic import Differentiation, Training
from tests.cuda.mock import counted

STEPS = 4  # a step is recorded when its sizes come again. Module waits to check the first batch, and next the 16th
MODELS = [*workloads.MODELS, *workloads.RECOMMENDERS]


@functools.cache
def small(name):
    return workloads.make(name, scale=0.25 if name == "linear_b64" else 0.01, batches=3)


def after_steps(run):
    for number in range(STEPS):
        run.step(number)
    return run


def assert_same_parameters(got, want):
    for name, array in want.get_params()[0].items():
        np.testing.assert_allclose(got.get_params()[0][name].asnumpy(), array.asnumpy(), 1e-4, 1e-5, err_msg=name)


@functools.cache
def trained(name, ctx):
    return after_steps(Training(small(name), ctx))


@pytest.mark.parametrize("name", MODELS)
def test_models_learn_what_they_do_on_the_cpu(name, ctx):
    got, want = trained(name, ctx), after_steps(Training(small(name), mx.cpu()))
    np.testing.assert_allclose(got.result(), want.result(), 1e-4, 1e-5)
    assert_same_parameters(got.module, want.module)
    learned = got.module.get_params()[0]
    assert all((learned[key].asnumpy() != start).any() for key, start in small(name).params.items())


@pytest.mark.parametrize("name", workloads.OPERATORS)
def test_operator_workloads_match_the_cpu(name, ctx):
    got, want = (Differentiation(small(name), where) for where in (ctx, mx.cpu()))
    for run in (got, want):
        run.step(0), run.step(1)
    np.testing.assert_allclose(got.result(), want.result(), 1e-4, 1e-4)


@pytest.mark.emulated
@pytest.mark.parametrize("name", MODELS)
def test_a_steady_step_calls_the_driver_at_most_12_times_and_never_waits(name, ctx):
    run = trained(name, ctx)
    for where in (ctx, mx.cpu()):
        run.keep_batches_on(where)
        run.step(2)  # matrices that were constant have now changed for the first time
        mx.nd.waitall()  # so that the memory of that upload is free again
        calls = counted(lambda: run.step(1))
        assert calls.total() <= 12, calls
        assert (calls["wait"], calls["library"], calls["upload"]) == (0, 0, where != ctx)
        assert calls["graph_launch"] > 0
    assert counted(run.result)["wait"] > 0


@pytest.mark.emulated
@pytest.mark.parametrize("name", workloads.OPERATORS)
def test_operator_workloads_never_wait(name, ctx):
    run = Differentiation(small(name), ctx)
    run.step(0)
    calls = counted(lambda: run.step(1))
    assert calls["launch"] > 0
    assert calls["wait"] == calls["download"] == 0


@pytest.mark.emulated
@pytest.mark.parametrize("req", ["write", "add"])
@pytest.mark.parametrize("stype", ["default", "row_sparse"])
def test_delivering_a_sparse_gradient_never_waits(stype, req, ctx):
    args = {"w": mx.nd.ones((9, 2), ctx), "ids": mx.nd.array([4, 1, 4], ctx)}
    grad, head = mx.nd.zeros((9, 2), ctx, stype=stype), mx.nd.ones((3, 2), ctx)
    executor = mx.sym.take(*map(mx.sym.var, args), sparse_grad=True).bind(ctx, args, {"w": grad}, {"w": req})
    assert counted(lambda: [(executor.forward(is_train=True), executor.backward(head)) for _ in range(2)])["wait"] == 0
    want = np.bincount([4, 1, 4], minlength=9) * (2 if req == "add" else 1)
    np.testing.assert_array_equal(grad.asnumpy(), np.c_[want, want])


def two_lookups(context, optimizer="sgd", kvstore="local", grad_req="write"):
    """A module whose one table is read twice, so that its gradient is a union of rows."""
    table = mx.sym.var("table_weight")
    a, b = (mx.sym.Embedding(mx.sym.var(name), table, 50, 4, sparse_grad=True) for name in "ab")
    loss = mx.sym.LinearRegressionOutput(mx.sym.FullyConnected(a * b, num_hidden=1, name="fc"), name="y")
    module = mx.mod.Module(loss, ["a", "b"], ["y_label"], context=context)
    module.bind([("a", (8,)), ("b", (8,))], [("y_label", (8,))], grad_req=grad_req)
    rng = np.random.default_rng(0)
    shapes = {"table_weight": (50, 4), "fc_weight": (1, 4), "fc_bias": (1,)}
    module.init_params(arg_params={name: mx.nd.array(rng.normal(size=shape)) for name, shape in shapes.items()})
    module.init_optimizer(kvstore, optimizer)
    return module


def train(module, seed, largest=49):
    rng = np.random.default_rng(seed)
    a, b, label = (mx.nd.array(array) for array in (*rng.integers(0, 50, (2, 8)), rng.normal(size=8)))
    a[0] = largest
    module.forward_backward(mx.io.DataBatch([a, b], [label]))
    module.update()


OPTIMIZERS = ["sgd", "nag", "adam", "adamw", "adagrad", "rowwiseadagrad", "ftrl", "rmsprop", "adadelta", "adamax"]


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_every_optimizer_resumes_from_a_checkpoint(optimizer, ctx, tmp_path):
    first, want = two_lookups(ctx, optimizer), two_lookups(mx.cpu(), optimizer)
    train(first, 0)
    first.save_checkpoint(str(tmp_path / "model"), 1, save_optimizer_states=True)
    resumed = two_lookups(ctx, optimizer)
    resumed.load_params(str(tmp_path / "model-0001.params"))
    resumed.load_optimizer_states(str(tmp_path / "model-0001.states"))
    train(resumed, 1), train(want, 0), train(want, 1)
    assert_same_parameters(resumed, want)


@pytest.mark.emulated
@pytest.mark.parametrize(("optimizer", "grad_req"), [(name, "write") for name in OPTIMIZERS] + [("sgd", "add")])
def test_no_optimizer_waits(optimizer, grad_req, ctx):
    module = two_lookups(ctx, optimizer, grad_req=grad_req)
    for seed in range(STEPS):
        train(module, seed)
    assert counted(lambda: train(module, STEPS))["wait"] == 0


@pytest.mark.emulated
@pytest.mark.parametrize("kvstore", ["local", "device", None])
def test_a_batch_split_over_two_gpus(kvstore):
    got, want = (two_lookups([kind(0), kind(1)], "adam", kvstore) for kind in (mx.gpu, mx.cpu))
    for seed in range(3):
        train(got, seed), train(want, seed)
    assert_same_parameters(got, want)


def test_a_bad_id_skips_updates_until_the_next_read_raises(ctx):
    got, want = two_lookups(ctx, "adam"), two_lookups(ctx, "adam")
    train(got, 0), train(want, 0)
    train(got, 1, largest=50)
    train(got, 2)
    with pytest.raises(mx.MXNetError, match="index 50 is out of range for a size of 50") as raised:
        got.get_outputs()[0].asnumpy()
    assert isinstance(raised.value, IndexError)
    assert_same_parameters(got, want)
    before = got.get_params()[0]["fc_bias"].asnumpy()
    train(got, 3)
    assert got.get_params()[0]["fc_bias"].asnumpy() != before


def test_fit_score_and_predict(ctx):
    model = small("linear_b64")
    x, y = mx.nd.sparse.csr_matrix(model.batches[0]["x"]), model.batches[0]["label"]

    def fit(where):
        w = mx.sym.var("w_weight", shape=(x.shape[1], 2), stype="row_sparse")
        module = mx.mod.Module(
            mx.sym.SoftmaxOutput(mx.sym.dot(mx.sym.var("data", stype="csr"), w), name="softmax"), context=where
        )
        batches = mx.io.NDArrayIter(x.as_in_context(where), mx.nd.array(y, where), batch_size=5)
        module.fit(
            batches, num_epoch=2, initializer=mx.init.Zero(), optimizer_params={"learning_rate": 1, "momentum": 0.9}
        )
        return module.predict(batches).asnumpy(), module.score(batches, "ce")[0][1]

    for got, want in zip(fit(ctx), fit(mx.cpu())):
        np.testing.assert_allclose(got, want, 1e-4)
