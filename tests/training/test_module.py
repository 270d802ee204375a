"""Module, one batch at a time."""

import tracemalloc
import warnings

import numpy as np
import pytest
import scipy.sparse as sp

import symrt as mx
from symrt.graph import passes
from symrt.runtime.fallback import FallbackWarning
from tests.training.models import (
    FEATURES,
    assert_close,
    assert_same_bits,
    batch,
    bound,
    gradients,
    logistic,
    noisy,
    probabilities,
    rand,
    rows,
    start,
    train,
    values,
)

CONTEXTS = [[mx.cpu()], [mx.cpu(1)], [mx.cpu(0), mx.cpu(1), mx.cpu(2)]]


def descend(batches, rate):
    params = start()
    for one in batches:
        params = {name: params[name] - rate * grad for name, grad in gradients(params, one).items()}
    return params


@pytest.mark.parametrize("stype", ["default", "row_sparse"])
@pytest.mark.parametrize("context", CONTEXTS)
def test_batches_of_any_size_follow_gradient_descent(context, stype):
    batches = [batch(size, seed) for seed, size in enumerate([8, 3, 20, 1, 8, 2, 5, 0, 20, 8])]
    module = bound(stype=stype, context=context)
    module.init_optimizer(optimizer_params={"learning_rate": 0.8})
    want = descend(batches, 0.8 / 8)
    assert_close(train(module, batches), want)

    module.forward(last := batch(7, 50), is_train=False)
    np.testing.assert_allclose(module.get_outputs()[0].asnumpy(), probabilities(want, last.data[0].asnumpy()), 1e-5)
    assert module.data_shapes == [("data", (7, FEATURES))]
    assert module.output_shapes == [("out_output", (7, 1))]


@pytest.mark.parametrize("optimizer", ["adam", "ftrl", "rmsprop", "rowwiseadagrad"])
def test_several_contexts_learn_what_one_does(optimizer):
    results = []
    for options in ({}, {"context": CONTEXTS[2], "work_load_list": [1, 2, 1]}):
        module = bound(**options)
        module.init_optimizer(optimizer=optimizer, optimizer_params={"wd": 0.1})
        results.append(train(module, [batch(size, size) for size in (8, 5, 2, 8)]))
    assert_close(*results, tolerance=1e-4)
    assert [(part.shape[0], part.context) for part in module.get_outputs(False)[0]] == list(zip([2, 4, 2], CONTEXTS[2]))


@pytest.mark.parametrize("context", CONTEXTS)
def test_head_gradients_and_input_gradients(context):
    x, w, head = rand((6, 4), 1), rand((3, 4), 2), rand((6, 3), 3)
    net = mx.sym.FullyConnected(mx.sym.Variable("data"), num_hidden=3, no_bias=True, name="fc")
    module = mx.mod.Module(net, label_names=None, context=context)
    module.bind([("data", x.shape)], inputs_need_grad=True)
    module.set_params({"fc_weight": w}, {})
    module.forward(mx.io.DataBatch([x]))
    module.backward([mx.nd.array(head)])
    np.testing.assert_allclose(module.get_input_grads()[0].asnumpy(), head @ w, atol=1e-6)
    np.testing.assert_allclose(module.get_grads()["fc_weight"].asnumpy(), head.T @ x, atol=1e-6)


def test_a_batch_may_come_already_split():
    module, parts = bound(context=[mx.cpu(0), mx.cpu(1)]), [batch(4, 1), batch(4, 2)]
    module.forward(parts)
    module.update_metric(metric := mx.metric.MAE(), [part.label for part in parts], pre_sliced=True)
    errors = [probabilities(start(), part.data[0].asnumpy())[:, 0] - part.label[0].asnumpy() for part in parts]
    assert metric.get()[1] == pytest.approx(np.abs(errors).mean())


@pytest.mark.parametrize(("switched_off", "deferred"), [((), []), (("sum_while_grouping",), ["segment_sum"])])
def test_a_compact_gradient_is_whole_when_it_is_read(switched_off, deferred):
    with passes.without(*switched_off):
        module, one = bound(), batch(8)
    module.init_optimizer()
    updating = [row.kernel.split()[0] for row in module.explain().rows if row.phase == "update"]
    assert updating == [*deferred, "check_finite", "check_finite", "update", "update"]
    module.forward_backward(one)
    module.forward(batch(8, 1), is_train=False)
    grad = module.get_grads()["w_weight"]
    np.testing.assert_array_equal(grad.indices.asnumpy(), np.unique(one.data[0].indices.asnumpy()))
    np.testing.assert_allclose(grad.asnumpy(), gradients(start(), one)["w_weight"], atol=1e-6)


@pytest.mark.parametrize("context", CONTEXTS)
@pytest.mark.parametrize("max_norm", [0.01, 100])
def test_clipping_bounds_the_joint_norm_and_stays_sparse(context, max_norm):
    module, one = bound(context=context), batch(3)
    module.init_optimizer(optimizer_params={"learning_rate": 1.0, "wd": 0.5}, clip_global_norm=max_norm)
    grads = {name: grad / 8 for name, grad in gradients(start(), one).items()}
    scale = min(max_norm / np.sqrt(sum(np.square(grad).sum() for grad in grads.values())), 1)
    want = {name: value - scale * grads[name] for name, value in start().items()}
    touched = np.unique(one.data[0].indices.asnumpy())
    want["w_weight"][touched] -= 0.5 * start()["w_weight"][touched]
    assert len(touched) < FEATURES and (scale < 1) == (max_norm < 1)
    assert_close(train(module, [one]), want)


@pytest.mark.parametrize("context", CONTEXTS)
@pytest.mark.parametrize("way", ["accumulate", "add"])
def test_accumulating_equals_the_joined_batch(context, way):
    x, y = rows(48)
    whole, parts = bound(12), bound(4, context=context, bind={"grad_req": "add" if way == "add" else "write"})
    settings = {"optimizer": "adam", "clip_global_norm": 0.2}
    whole.init_optimizer(**settings)
    if way == "accumulate":
        parts.init_optimizer(**settings, accumulate=3)
    else:
        parts.init_optimizer(**settings, optimizer_params={"learning_rate": 0.01, "rescale_grad": 1 / 12})
    for at in range(0, 48, 4):
        parts.forward_backward(mx.io.DataBatch([x[at : at + 4]], [y[at : at + 4]]))
        if way == "accumulate" or at % 12 == 8:
            parts.update()
            parts.zero_grad()
    joined = [mx.io.DataBatch([x[at : at + 12]], [y[at : at + 12]]) for at in range(0, 48, 12)]
    assert_close(values(parts), train(whole, joined))
    assert parts._optimizer.num_update == 4


def test_an_optimizer_object_keeps_its_rescale_grad_and_can_be_changed_between_steps():
    module, optimizer = bound(), mx.optimizer.SGD(learning_rate=0.1)
    module.init_optimizer(optimizer=optimizer)
    first = train(module, [batch(8)])
    assert_close(first, descend([batch(8)], 0.1))
    optimizer.set_learning_rate(0.5)
    optimizer.set_lr_mult({"b_bias": 0})
    optimizer.clip_gradient = 0.01
    step = 0.5 * gradients(first, batch(8, 1))["w_weight"].clip(-0.01, 0.01)
    assert_close(train(module, [batch(8, 1)]), first | {"w_weight": first["w_weight"] - step})


def test_a_subclass_of_a_built_in_optimizer_gets_its_own_update():
    class Ascent(mx.optimizer.SGD):
        def update(self, index, weight, grad, state):
            super().update(index, weight, grad * -1, state)

    module = bound()
    module.init_optimizer(optimizer=Ascent(learning_rate=0.1))
    assert_close(train(module, [batch(8)]), descend([batch(8)], -0.1))


def test_fixed_parameters_and_variable_multipliers():
    a = mx.sym.Variable("a", shape=(1,), lr_mult=2, wd_mult=1)
    b, c, d = (mx.sym.Variable(name, shape=(1,)) for name in ("b", "c_weight", "d"))
    net = mx.sym.MakeLoss(mx.sym.Variable("data") + a + b + c + d)
    module = mx.mod.Module(net, label_names=None, fixed_param_names=["d"])
    module.bind([("data", (1,))])
    module.set_params({name: np.ones(1) for name in ("a", "b", "c_weight", "d")}, {})
    module.init_optimizer(optimizer_params={"learning_rate": 0.1, "wd": 0.5})
    assert_close(train(module, [mx.io.DataBatch([np.ones(1)])]), {"a": 0.7, "b": 0.85, "c_weight": 0.85, "d": 1})


def test_a_kvstore_object_sees_the_trained_table():
    module, store, one = bound(), mx.kv.create("local"), batch(8)
    module.init_optimizer(store, optimizer_params={"learning_rate": 0.8})
    module.prepare(one, lambda given: {"w_weight": given.data[0].indices})
    want = descend([one], 0.1)
    assert_close(train(module, [one]), want)
    pulled = mx.nd.zeros((FEATURES, 1), stype="row_sparse")
    store.row_sparse_pull("w_weight", pulled, row_ids=mx.nd.arange(FEATURES))
    np.testing.assert_allclose(pulled.asnumpy(), want["w_weight"], atol=1e-6)


def test_binding_again_and_sharing_keep_the_parameters_and_the_optimizer():
    batches, plain, module = [batch(8, seed) for seed in range(3)], bound(), bound()
    for one in (plain, module):
        one.init_optimizer(optimizer="adam")
    train(module, batches[:1])
    module.bind([("data", (2, FEATURES))], [("label", (2,))], force_rebind=True)
    train(module, batches[1:2])
    other = mx.mod.Module(logistic(), label_names=["label"])
    other.bind([("data", (3, FEATURES))], [("label", (3,))], shared_module=module)
    train(other, batches[2:])
    assert_same_bits(values(module), train(plain, batches))


def test_parameters_are_copied_in_and_out():
    module, given = bound(), {name: mx.nd.array(value) for name, value in start().items()}
    module.set_params(given, {})
    module.init_optimizer()
    before, _ = module.get_params()
    train(module, [batch(8)])
    for arrays in (given, before):
        assert_same_bits({name: array.asnumpy() for name, array in arrays.items()}, start())
    assert before["w_weight"].stype == "row_sparse"


def test_moving_statistics_are_averaged_over_contexts():
    module = mx.mod.Module(noisy(), label_names=["label"], context=[mx.cpu(0), mx.cpu(1)])
    module.bind([("data", (8, FEATURES))], [("label", (8,))])
    module.init_params(mx.init.Normal(1))
    module.forward_backward(one := batch(8))
    params = values(module)
    np.testing.assert_allclose(
        params["bn_moving_mean"], 0.1 * (one.data[0].asnumpy() @ params["v_weight"]).mean(0), 1e-4
    )


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"w_weight": np.zeros((FEATURES, 1))}, "lacks .'b_bias'"),
        ({"b_bias": np.zeros(1), "w_weight": np.zeros((FEATURES, 2))}, r"'w_weight' has shape \(30, 2\)"),
        ({"b_bias": np.zeros(1), "v": np.zeros(1)}, "'v'.*allow_extra"),
    ],
)
def test_bad_parameters_change_nothing(params, message):
    module = bound()
    with pytest.raises(mx.MXNetError, match=message):
        module.set_params(params, {}, allow_missing="v" in params)
    assert_same_bits(values(module), start())


@pytest.mark.parametrize("context", CONTEXTS)
@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (lambda: mx.io.DataBatch([np.zeros((8, 5))], [np.zeros(8)]), "dot"),
        (lambda: mx.io.DataBatch([rows(8)[0]], [np.zeros(7)]), "label"),
        (lambda: mx.io.DataBatch([rows(8)[0]] * 2, [np.zeros(8)]), "one array for each"),
        (lambda: mx.io.DataBatch([rows(8)[0]], [np.zeros(8)] * 2), "2 labels"),
        (lambda: mx.io.DataBatch([mx.nd.sparse.csr_matrix(([1], [99], [0, 1]), (1, FEATURES))]), "malformed"),
        (lambda: np.zeros((8, FEATURES)), "DataBatch"),
    ],
)
def test_a_bad_batch_is_named_and_leaves_the_module_usable(context, bad, message):
    module = bound(context=context)
    module.init_optimizer(optimizer_params={"learning_rate": 0.8})
    train(module, [batch(8)])
    with pytest.raises(mx.MXNetError, match=message):
        module.forward(bad())
    assert_close(train(module, [batch(8, 1)]), descend([batch(8), batch(8, 1)], 0.1))


def test_calls_out_of_order_say_what_comes_first():
    module = mx.mod.Module(logistic(), label_names=["label"])
    with pytest.raises(mx.MXNetError, match=r"bind\(\)"):
        module.init_params()
    module.bind([("data", (8, FEATURES))], for_training=False)
    with pytest.raises(mx.MXNetError, match=r"init_params\(\)"):
        module.forward(batch(8))
    module.init_params()
    with pytest.raises(mx.MXNetError, match="for_training"):
        module.forward_backward(batch(8))
    with pytest.raises(mx.MXNetError, match=r"init_optimizer\(\)"):
        module.update()


def test_wrong_names_are_reported():
    with pytest.raises(ValueError, match=r"data_names has \['x'\].*'data', 'label'"):
        mx.mod.Module(logistic(), data_names=["x"])
    with pytest.raises(ValueError, match=r"label_names has \['lable'\]"):
        mx.mod.Module(logistic(), label_names=["lable"])
    module = mx.mod.Module(logistic())
    module.bind([("data", (8, FEATURES))], [("label", (8,))])
    module.set_params(start(), {})
    module.forward_backward(batch(8))
    assert_close({name: grad.asnumpy() for name, grad in module.get_grads().items()}, gradients(start(), batch(8)))


def test_large_ids_are_kept_exact():
    def lookup(desc):
        table = mx.sym.Variable("e_weight", stype="row_sparse")
        module = mx.mod.Module(mx.sym.Embedding(mx.sym.Variable("data"), table, 2**25, 1), label_names=None)
        module.bind([desc], for_training=False)
        module.set_params({"e_weight": mx.nd.sparse.row_sparse_array(([[7]], [2**24 + 1]), (2**25, 1))}, {})
        return module.predict(np.array([2**24 + 1])).asscalar()

    assert lookup(mx.io.DataDesc("data", (1,), "int64")) == 7


def test_nothing_turns_dense_unseen():
    wide = 2**21
    empty = mx.io.DataBatch([sp.csr_matrix((1, wide), dtype=np.float32)])
    declared = mx.mod.Module(mx.sym.exp(mx.sym.Variable("data", stype="csr"), name="e"), label_names=None)
    with pytest.raises(mx.MXNetError, match="'e'"):
        declared.bind([("data", (1, wide))], fallback="error")
    undeclared = mx.mod.Module(mx.sym.exp(mx.sym.Variable("data")), label_names=None)
    for module in (declared, undeclared):
        with pytest.warns(FallbackWarning) as caught:
            module.bind([("data", (1, wide))])
            module.init_params()
            module.forward(empty)
            module.predict(sp.csr_matrix((2, wide), dtype=np.float32))
        assert len(caught) == 1
    assert declared.explain().densifications
    undeclared.bind([("data", (1, wide))], force_rebind=True, fallback="error")
    with pytest.raises(mx.MXNetError, match="stype='csr'"):
        undeclared.forward(empty)
    with pytest.warns(FallbackWarning, match="lazy_update=True"):
        bound(features=wide).init_optimizer(optimizer="rmsprop", optimizer_params={"wd": 0.1})
    with warnings.catch_warnings(action="error"):
        bound(features=wide).init_optimizer(optimizer="rmsprop")  # its rows catch up
        bound(features=wide).init_optimizer(optimizer_params={"lazy_update": False})


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
@pytest.mark.parametrize("options", [{}, {"clip_global_norm": 0.01}, {"accumulate": 2}])
@pytest.mark.parametrize("contexts", [1, 2])
def test_memory_is_one_copy_of_the_table_and_a_step_adds_none(optimizer, options, contexts):
    features = 2**21
    table_bytes = 4 * features
    one = mx.io.DataBatch([mx.nd.sparse.csr_matrix(sp.eye(4, features, 7, np.float32))], [mx.nd.zeros(4)])
    module = mx.mod.Module(logistic(features), label_names=["label"], context=list(map(mx.cpu, range(contexts))))
    module.bind([("data", (4, features))], [("label", (4,))])

    def peak(*calls):
        tracemalloc.start()
        try:
            for call in calls:
                call()
            return tracemalloc.get_traced_memory()[1] / table_bytes
        finally:
            tracemalloc.stop()

    assert contexts <= peak(module.init_params) < contexts + 0.5
    module.init_optimizer(optimizer=optimizer, **options)
    steps = [lambda: module.forward_backward(one), module.update] * 2
    for step in steps:
        step()
    assert peak(*steps) < 0.05
