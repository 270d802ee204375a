"""What a Module is asked to do is done, or refused."""

import numpy as np
import pytest

import symrt as mx
from tests.training.models import (
    FEATURES,
    assert_close,
    assert_same_bits,
    batch,
    bound,
    gradients,
    iterator,
    logistic,
    probabilities,
    rows,
    start,
    train,
    values,
)

S, EarlyStopping = mx.sym, mx.callback.EarlyStopping
pytestmark = pytest.mark.filterwarnings("error")


def fit(module=None, size=8, **options):
    """One step, on `batch(size)`."""
    module = module or bound()
    module.fit(iterator(size, size), **{"eval_metric": None, "num_epoch": 1} | options)
    return module


def descended(steps, size=8):
    """SGD in NumPy. A step is a rate and a momentum, and without momentum it forgets the velocity."""
    params, velocity = start(), dict.fromkeys(start(), 0)
    for rate, momentum in steps:
        for name, grad in gradients(params, batch(size)).items():
            velocity[name] = momentum * velocity[name] - rate * grad / size
        params = {name: params[name] + velocity[name] for name in params}
    return params


def adam(params, rates):
    mean, square = dict.fromkeys(params, 0), dict.fromkeys(params, 0)
    for step, rate in enumerate(rates, 1):
        for name, grad in gradients(params, batch(8)).items():
            mean[name] = 0.9 * mean[name] + 0.1 * grad / 8
            square[name] = 0.999 * square[name] + 0.001 * (grad / 8) ** 2
        rate *= (1 - 0.999**step) ** 0.5 / (1 - 0.9**step)
        params = {name: params[name] - rate * mean[name] / (np.sqrt(square[name]) + 1e-8) for name in params}
    return params


# A later fit


@pytest.mark.parametrize(
    ("later", "step"),
    [
        ({}, (0.5, 0.9)),
        ({"optimizer": "SGD"}, (0.5, 0.9)),
        ({"optimizer_params": {"learning_rate": 0.1}}, (0.1, 0.9)),
        ({"optimizer": "sgd", "optimizer_params": {"momentum": 0.5}}, (0.5, 0.5)),
        ({"optimizer_params": {"momentum": 0}}, (0.5, 0)),
        ({"optimizer_params": {"lr_scheduler": mx.lr_scheduler.FactorScheduler(1, 0.5, base_lr=0.4)}}, (0.2, 0.9)),
        ({"optimizer": mx.optimizer.SGD(learning_rate=0.2, momentum=0.9, rescale_grad=1 / 8)}, (0.2, 0.9)),
        ({"accumulate": 2}, (0.25, 0.9)),
        ({"force_rebind": True}, (0.5, 0.9)),
    ],
)
def test_a_later_fit_changes_what_it_names_and_keeps_the_rest(later, step):
    module = fit(optimizer_params={"learning_rate": 0.5, "momentum": 0.9})
    assert_close(values(fit(module, **later)), descended([(0.5, 0.9), step]))


def test_a_new_rate_keeps_adams_moments_and_count_and_replaces_a_schedule():
    schedule = mx.lr_scheduler.PolyScheduler(2, base_lr=0.2, pwr=1)
    module = fit(optimizer="adam", optimizer_params={"learning_rate": 0.2, "lr_scheduler": schedule})
    module.init_optimizer(optimizer_params={"learning_rate": 0.03})
    assert_close(values(fit(fit(module))), adam(start(), [0.1, 0.03, 0.03]))


def test_a_new_schedule_stands_at_the_earlier_count():
    optimizer = mx.optimizer.SGD(lr_scheduler=mx.lr_scheduler.PolyScheduler(4, base_lr=1, pwr=1))
    fit(num_epoch=3).init_optimizer(optimizer=optimizer)
    assert optimizer.learning_rate == 0.25


def test_another_optimizer_starts_afresh():
    module = fit(optimizer_params={"learning_rate": 0.5, "momentum": 0.9})
    assert_close(values(fit(module, optimizer="adam")), adam(descended([(0.5, 0.9)]), [0.01]))


def test_force_init_forgets_the_states_too():
    module = fit(fit(optimizer="adam"), arg_params=start(), force_init=True)
    assert_close(values(module), adam(start(), [0.01]))


def test_force_init_forgets_loaded_states(tmp_path):
    fit(optimizer="adam").save_checkpoint(tmp_path / "m", 1, save_optimizer_states=True)
    module = mx.mod.Module.load(tmp_path / "m", 1, load_optimizer_states=True, label_names=["label"])
    assert_close(values(fit(module, optimizer="adam", arg_params=start(), force_init=True)), adam(start(), [0.01]))


def test_a_later_fit_clips_and_goes_on_clipping():
    module = fit(optimizer_params={"learning_rate": 1})
    for options in ({"clip_global_norm": 0.01}, {}):
        before = values(module)
        moves = [after - before[name] for name, after in values(fit(module, **options)).items()]
        assert np.sqrt(sum(np.square(move).sum() for move in moves)) == pytest.approx(0.01, rel=1e-3)


def test_the_gradient_is_averaged_over_the_training_batches():
    (module := bound(1)).predict(rows(100)[0])
    assert_close(values(fit(module, 8)), descended([(0.01, 0)]))
    assert_close(values(fit(module, 20, arg_params=start())), descended([(0.01, 0)], 20))
    (module := bound(8)).predict(rows(100)[0])
    module.init_optimizer()
    assert_close(train(module, [batch(8)]), descended([(0.01, 0)]))


@pytest.mark.parametrize(
    ("later", "message"),
    [
        ({"optimizer": mx.optimizer.SGD(), "optimizer_params": {"learning_rate": 5}}, "its own settings"),
        ({"optimizer_params": {"momentun": 0.9}}, "momentun"),
        ({"optimizer": "adma", "force_init": True}, "unknown optimizer"),
        ({"kvstore": mx.kv.create(), "arg_params": start()}, "another kvstore"),
        ({"eval_data": iterator(), "eval_metric": lambda y, p: 0, "eval_end_callback": EarlyStopping()}, "mode="),
        ({"eval_data": iterator(), "eval_metric": "mse", "eval_end_callback": EarlyStopping(metric="auc")}, "'mse'"),
        ({"arg_params": start() | {"w_wieght": np.zeros(1)}}, "did you mean 'w_weight'.*allow_extra"),
        ({"begin_epoch": 5, "num_epoch": 2}, "epoch to stop at"),
        ({"eval_data": iterator()}, "validation_metric"),
    ],
)
def test_a_refused_fit_changes_nothing(later, message):
    module = fit(optimizer="adam")
    with pytest.raises((mx.MXNetError, TypeError), match=message):
        fit(module, **later)
    assert_close(values(fit(module)), adam(start(), [0.01, 0.01]))


def test_a_later_fit_takes_the_values_that_it_is_given():
    module = fit(
        fit(), arg_params={"b_bias": np.full(1, 5.0)}, allow_missing=True, optimizer_params={"learning_rate": 0}
    )
    assert_close(values(module), descended([(0.01, 0)]) | {"b_bias": 5})


def test_another_initializer_needs_force_init():
    def mixed(value):
        return mx.init.Mixed([".*"], [mx.init.Constant(value)])

    module = fit(mx.mod.Module(logistic(), label_names=["label"]), initializer=mixed(1))
    learned = values(module)
    module.init_params()
    module.init_params(mixed(1))
    with pytest.raises(mx.MXNetError, match="force_init=True"):
        fit(module, initializer=mixed(2))
    with pytest.raises(mx.MXNetError, match="force_init=True"):
        module.set_params(start(), {}, force_init=False)
    assert_same_bits(values(module), learned)
    module.init_params(mixed(2), force_init=True)
    assert (values(module)["w_weight"] == 2).all()


def test_fit_takes_any_batches_once_it_is_bound():
    module = bound()
    module.fit([batch(8)], eval_metric=None, num_epoch=2)
    with pytest.raises(mx.MXNetError, match="no batch in epoch 1"):
        module.fit(iter([batch(8)]), eval_metric=None, num_epoch=2)
    assert_close(values(module), descended([(0.01, 0)] * 3))


# Callbacks


def test_the_values_that_a_callback_keeps_are_those_of_its_epoch():
    kept = []
    fit(num_epoch=3, epoch_end_callback=lambda epoch, symbol, arguments, auxiliary: kept.append(arguments))
    for epoch, arguments in enumerate(kept, 1):
        assert_close({name: array.asnumpy() for name, array in arguments.items()}, descended([(0.01, 0)] * epoch))


def test_a_callback_reads_and_changes_the_modules_own_values():
    def start_again(epoch, symbol, arguments, auxiliary):
        for name, value in start().items():
            mx.nd.array(value).copyto(arguments[name])

    assert_same_bits(values(fit(epoch_end_callback=start_again)), start())


BUILT_IN = {kind for kind in vars(mx.metric).values() if isinstance(kind, type)}
BUILT_IN -= {mx.metric.EvalMetric, mx.metric.CompositeEvalMetric, mx.metric.CustomMetric}


@pytest.mark.parametrize("kind", sorted(BUILT_IN, key=str))
def test_early_stopping_prefers_the_right_answers_by_any_built_in_metric(kind):
    settings = {"TopKAccuracy": {"top_k": 2}, "RecallAtK": {"k": 1}, "NDCGAtK": {"k": 1}}.get(kind.__name__, {})
    settings |= {"ignore_label": None} if kind is mx.metric.Perplexity else {}
    metric, stopper = kind(name="accumulated_loss", **settings), EarlyStopping(restore_best=False)
    labels = np.arange(6, dtype="f") % 2
    for epoch, answers in enumerate([1 - labels, labels, 1 - labels]):
        if kind is mx.metric.Loss:
            given = labels, abs(answers - labels)
        elif kind in (mx.metric.RecallAtK, mx.metric.NDCGAtK):
            given = labels, np.c_[1 - answers, answers]
        elif kind.__name__.endswith(("Entropy", "Likelihood", "Perplexity", "KAccuracy", "PCC")):
            given = labels, np.c_[0.7 - 0.6 * answers, 0.1 + 0.6 * answers, np.full(6, 0.2)]
        else:
            given = labels, 0.1 + 0.8 * answers
        metric.reset()
        metric.update(*([mx.nd.array(one)] for one in given))
        stopper(mx.model.BatchEndParam(epoch, 1, mx.metric.create([metric]), None))
    assert stopper.best_epoch == 1


# Binding again


def test_a_second_bind_is_obeyed():
    module = bound(bind={"for_training": False})
    module.bind([("data", (8, FEATURES))], [("label", (8,))], grad_req={"b_bias": "null"})
    want = descended([(0.01, 0)]) | {"b_bias": start()["b_bias"]}
    assert_close(values(fit(module, force_rebind=True, fallback="error")), want)


def test_a_bound_module_can_still_take_anothers_parameters():
    module, other = bound(), fit()
    module.bind([("data", (8, FEATURES))], [("label", (8,))], shared_module=other)
    train(module, [batch(8)])
    assert_close(values(other), descended([(0.01, 0)] * 2))
    with pytest.raises(mx.MXNetError, match="shared_module"):
        bound().borrow_optimizer(other)


@pytest.mark.parametrize("grad_req", ["write", "add"])
@pytest.mark.parametrize("stype", ["default", "row_sparse"])
def test_binding_again_keeps_gradients_that_no_update_has_used(grad_req, stype):
    module = bound(stype=stype, bind={"grad_req": grad_req})
    module.init_optimizer()
    module.forward_backward(batch(8))
    module.bind([("data", (3, FEATURES))], [("label", (3,))], grad_req=grad_req)
    module.update()
    assert_close(values(module), descended([(0.01, 0)]))


def test_a_run_resumes_exactly_after_lists_of_another_length(tmp_path):
    rng, names = np.random.default_rng(0), {"data_names": ["ids"], "label_names": None}
    vectors = S.Embedding(S.var("ids"), input_dim=5000, output_dim=4, sparse_grad=True, name="e")
    net = S.MakeLoss(S.tanh(S.sum(vectors, axis=1)))
    short, *usual = (mx.io.DataBatch([rng.integers(5000, size=(8, n)).astype("f")]) for n in (5, 20, 20, 20))

    def started(module):
        module.bind([("ids", (8, 20))])
        module.init_params(mx.init.Normal(0.3))
        module.init_optimizer(optimizer="adam")
        return module

    train(unbroken := started(mx.mod.Module(net, **names)), [short])
    unbroken.save_checkpoint(tmp_path / "run", 1, save_optimizer_states=True)
    resumed = started(mx.mod.Module.load(tmp_path / "run", 1, load_optimizer_states=True, **names))
    assert_same_bits(train(resumed, usual), train(unbroken, usual))


# Names and labels


def two_heads():
    names, data = ["price", "click"], S.var("data")
    heads = [S.LinearRegressionOutput(S.FullyConnected(data, num_hidden=1, name=n), S.var(n)) for n in names]
    return mx.mod.Module(S.Group(heads), label_names=names)


def test_several_labels_under_other_names_are_refused_unless_they_came_as_a_list():
    x, labels = np.zeros((8, 1)), [np.full(8, 100.0), np.zeros(8)]
    renamed = mx.io.NDArrayIter(x, dict(zip(["y_price", "y_click"], labels)), 8)
    with pytest.raises(mx.MXNetError, match="same names"):
        two_heads().fit(renamed, eval_metric=None, num_epoch=1)
    (module := two_heads()).fit(mx.io.NDArrayIter(x, labels, 8), eval_metric=None, num_epoch=1)
    for call in (lambda: module.fit(renamed, eval_metric=None, num_epoch=1), lambda: module.score(renamed, "mse")):
        with pytest.raises(mx.MXNetError, match="y_click"):
            call()
    assert [output.asnumpy().mean() for output in module.predict(renamed)] == pytest.approx([1, 0])


def test_one_label_or_input_may_have_any_name():
    module = mx.mod.Module(logistic(), label_names=["label"])
    module.fit(mx.io.NDArrayIter(*rows(8), 8, label_name="y"), eval_metric=None, arg_params=start(), num_epoch=1)
    module.fit(mx.io.NDArrayIter(*rows(8), 8, data_name="x"), eval_metric=None, num_epoch=1)
    assert_close(values(module), descended([(0.01, 0)] * 2))


def test_several_inputs_under_other_names_are_refused():
    module = mx.mod.Module(S.var("b") - S.var("a"), ["b", "a"], None)
    module.bind([("b", (2, 2)), ("a", (2, 2))], for_training=False)
    module.init_params()
    with pytest.raises(mx.MXNetError, match=r"named \['A', 'B'\]"):
        module.predict(mx.io.NDArrayIter({"A": np.ones((2, 2)), "B": np.ones((2, 2))}, batch_size=2))


def test_nothing_is_trained_on_labels_that_were_not_given():
    module, unlabelled = bound(), mx.io.DataBatch([rows(8)[0]])
    module.forward_backward(batch(8))
    with pytest.raises(mx.MXNetError, match=r"needs \['label'\]"):
        module.forward_backward(unlabelled)
    module.forward(unlabelled)
    with pytest.raises(mx.MXNetError, match=r"needs \['label'\]"):
        module.backward()
    with pytest.raises(mx.MXNetError, match=r"needs \['label'\]"):
        mx.mod.Module(logistic(), label_names=["label"]).fit(mx.io.NDArrayIter(rows(8)[0], None, 8), num_epoch=1)


def test_a_label_that_a_batch_lacks_is_zero_whatever_came_before(ctx):
    module = mx.mod.Module(S.var("data") + S.var("y"), label_names=["y"], context=ctx)
    module.bind([("data", (4,))], [("y", (4,))], for_training=False)
    module.init_params()
    for size in (4, 3, 6):
        module.forward(mx.io.DataBatch([np.ones(4, "f")], [np.full(4, 7, "f")]))
        assert module.get_outputs()[0].asnumpy().tolist() == [8] * 4
        assert module.predict(np.ones(size, "f")).asnumpy().tolist() == [1] * size


def test_values_under_unknown_names_need_allow_extra(tmp_path):
    module, zeros = bound(), {name: mx.nd.zeros(value.shape) for name, value in start().items()}
    extra = zeros | {"head_weight": mx.nd.ones(1)}
    mx.nd.save(tmp_path / "p", {f"arg:{name}": value for name, value in extra.items()})
    for call in (
        lambda: module.set_params(extra, {}),
        lambda: module.set_params(zeros, {"b_bias": zeros["b_bias"]}),
        lambda: module.load_params(tmp_path / "p"),
    ):
        with pytest.raises(mx.MXNetError, match="allow_extra"):
            call()
    assert_same_bits(values(module), start())
    module.load_params(tmp_path / "p", allow_extra=True)
    assert not values(module)["w_weight"].any()


@pytest.mark.parametrize("argument", ["state_names", "group2ctxs", "compression_params"])
def test_arguments_that_are_out_of_scope_are_refused(argument):
    with pytest.raises(mx.MXNetError, match=argument):
        mx.mod.Module(logistic(), label_names=["label"], **{argument: {"a": mx.cpu()}})


# Outputs


def test_outputs_are_those_of_a_completed_pass_and_stay_so():
    module = bound()
    with pytest.raises(mx.MXNetError, match="forward pass first"):
        module.get_outputs()
    kept = [module.forward(batch(8, seed)) or module.get_outputs()[0] for seed in range(2)]
    for seed, output in enumerate(kept):
        np.testing.assert_allclose(output.asnumpy(), probabilities(start(), rows(8, seed)[0]), 1e-5)
    with pytest.raises(mx.MXNetError):
        module.forward(mx.io.DataBatch([np.zeros((8, 5))]))
    with pytest.raises(mx.MXNetError, match="forward pass first"):
        module.get_outputs()


def test_backward_does_not_follow_a_score():
    (module := bound()).forward(batch(8))
    module.score(iterator(seed=1), "logloss")
    with pytest.raises(mx.MXNetError, match="predict or score"):
        module.backward()


def test_fit_calls_a_subclasss_own_pass():
    class Fixed(mx.mod.Module):
        def forward(self, data_batch, is_train=None):
            super().forward(batch(8), is_train)

    module = Fixed(logistic(), label_names=["label"])
    module.fit(iterator(8, 8, seed=3), eval_metric=None, arg_params=start(), num_epoch=1)
    assert_close(values(module), descended([(0.01, 0)]))
