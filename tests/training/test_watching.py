"""`Module.watch` shows the values inside a step, and names the first that is not finite."""

import contextlib
import pickle

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import symrt as mx

sym, HEIGHT, RNG = mx.sym, 300, np.random.default_rng(0)
TABLE, IDS = RNG.uniform(1, 2, (HEIGHT, 3)).astype("f"), np.array([250, 7, 250, 31])
LABEL, X = RNG.normal(size=(4, 3)).astype("f"), scipy.sparse.random(4, HEIGHT, 0.02, "csr", "f", 0)
ids, x, table = sym.var("ids"), sym.var("x", stype="csr"), sym.var("t_weight", shape=TABLE.shape)


def module_of(scores, context, start=TABLE, optimizer="sgd"):
    net = sym.LinearRegressionOutput(scores, sym.var("label"), grad_scale=3, name="loss")
    given = {name: value for name, value in (("ids", IDS), ("x", X)) if name in net.list_arguments()}
    batches = mx.io.NDArrayIter(given, {"label": LABEL}, 4)
    module = mx.mod.Module(net, list(given), ["label"], context=context)
    module.bind(batches.provide_data, batches.provide_label, fallback="error")
    module.init_params(arg_params={"t_weight": mx.nd.array(start)}, allow_missing=True)
    module.init_optimizer(optimizer=optimizer)
    return module, next(batches)


def rooted():
    return sym.take(sym.sqrt(table, name="root"), ids, name="rows")


def test_it_shows_values_and_gradients_of_only_the_rows_that_are_read(ctx):
    (module, batch), seen = module_of(rooted(), ctx), []
    with module.watch(seen.append, pattern="ro|t_|loss"):
        module.forward_backward(batch)
    used, roots = np.unique(IDS), np.sqrt(TABLE)
    summed = (used[:, None] == IDS) @ (roots[IDS] - LABEL)
    expected = [
        ("forward", "t_weight", "t_weight", TABLE[used]),
        ("forward", "root", "root_output", roots[used]),
        ("forward", "rows", "rows_output", roots[IDS]),
        ("forward", "loss", "loss_output", roots[IDS]),
        ("backward", "loss", "rows_output", roots[IDS] - LABEL),
        ("backward", "rows", "root_output", summed),
        ("backward", "root", "t_weight", summed / 2 / roots[used]),
    ]
    for one, (*names, value) in zip(seen, expected, strict=True):
        assert [one.phase, one.node, one.name] == names
        assert_allclose(one.value.asnumpy(), value, rtol=1e-5)
        assert_array_equal(one.rows, used if len(value) == len(used) else None)
    assert_allclose(module.get_outputs()[0].asnumpy(), roots[IDS], rtol=1e-6)


@pytest.mark.parametrize(
    ("value", "culprit"),
    [
        (np.nan, "the variable 't_weight' .* nan in row 31"),
        (-1, "the output of sqrt 'root' .* nan in row 31"),
        (0, "the gradient that sqrt 'root' passes to 't_weight' .*inf in row 31"),
    ],
)
def test_it_names_the_first_node_that_is_not_finite_before_any_update(value, culprit, ctx):
    start = TABLE.copy()
    start[31, 1], start[8] = value, -1  # no id names row 8
    module, _ = module_of(rooted(), ctx)
    module._exec_group.copies["t_weight"][0][:] = start
    batches = mx.io.NDArrayIter({"ids": IDS}, {"label": LABEL}, 4)
    with pytest.raises(mx.MXNetError, match=culprit), module.watch():
        module.fit(batches, eval_metric="mse", num_epoch=1, force_rebind=True)
    assert_array_equal(module.get_params()[0]["t_weight"].asnumpy(), start)


def test_it_names_the_row_of_a_csr_batch(ctx):
    module, batch = module_of(sym.dot(x, table), ctx)
    damaged = X.tolil()
    damaged[2, 9] = np.inf
    batch.data = [mx.nd.sparse.csr_matrix(damaged.tocsr())]
    with pytest.raises(mx.MXNetError, match=r"the variable 'x' .* inf in row 2"), module.watch():
        module.forward(batch)


def machine():
    v = sym.Dropout(sym.var("t_weight", shape=TABLE.shape, sparse_grad=True), 0.3, axes=(1,))
    return sym.square(sym.dot(x, v)) - sym.dot(x * x, v * v)


def deep():
    rows = sym.Embedding(ids, table, HEIGHT, 3, sparse_grad=True)
    return sym.FullyConnected(sym.BatchNorm(sym.concat(rows, sym.dot(x, table)), name="norm"), num_hidden=3, name="fc")


@pytest.mark.parametrize("make", [machine, deep, rooted])
@pytest.mark.parametrize("contexts", [1, 2])
def test_watching_changes_nothing_that_is_learned_and_leaves_nothing_behind(make, contexts):
    learned, scores = [], make()
    for watched_steps in (), (1, 2):
        mx.random.seed(0)
        module, batch = module_of(scores, list(map(mx.cpu, range(contexts))), optimizer="adam")
        for number in range(4):
            with module.watch() if number in watched_steps else contextlib.nullcontext():
                module.forward_backward(batch)
            module.update()
        arguments, states = module.get_params()
        learned.append(({k: v.asnumpy() for k, v in (arguments | states).items()}, str(module.explain())))
    (plain, plain_steps), (watched, watched_steps) = learned
    assert watched_steps == plain_steps
    for name, value in plain.items():
        assert_allclose(watched[name], value, rtol=1e-5, atol=1e-7)


def test_a_copy_is_not_watched():
    (module, batch), seen = module_of(rooted(), mx.cpu()), []
    with module.watch(lambda one: seen.append(one)):
        pickle.loads(pickle.dumps(module)).forward(batch)
    assert not seen


@pytest.mark.parametrize(
    ("arguments", "cause"), [(["ro"], "a function"), ([None, "("], "regular"), ([None, "z"], "no node")]
)
def test_mistakes_are_named(arguments, cause):
    with pytest.raises(mx.MXNetError, match=cause), module_of(rooted(), mx.cpu())[0].watch(*arguments):
        pass
