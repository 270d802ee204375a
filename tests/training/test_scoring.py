"""What a Module's metrics measure: each output against its own label, with weights, whenever they are read."""

import copy
import itertools

import numpy as np
import pytest
from sklearn import metrics as reference

import symrt as mx

S = mx.sym
DATA = S.var("data")
rng = np.random.default_rng(0)
pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(autouse=True)
def _same_draws_in_any_order():
    rng.bit_generator.state = np.random.PCG64(0).state


def ready(net, rows, label_names=None):
    module = mx.mod.Module(net, label_names=label_names or [desc.name for desc in rows.provide_label])
    module.bind(rows.provide_data, rows.provide_label)
    module.init_params()
    return module


def measure(metric, label, pred, **weights):
    metric = mx.metric.create(metric)
    metric.update([np.array(label)], [np.array(pred)], **weights)
    return metric.get()[1]


X = np.arange(1.0, 7)[:, None]
TASKS = {"view": X[:, 0], "buy": 10 * X[:, 0] + 2}
TWO_HEADS = S.Group(
    [S.LinearRegressionOutput(DATA * k, S.var(name), name=f"by{k}") for k, name in ((1, "view"), (10, "buy"))]
)


def listing(names):
    parts = [mx.io.NDArrayIter(X, {name: TASKS[name]}, 2) for name in names]

    class ScoredRows:
        provide_data, provide_label = parts[0].provide_data, [part.provide_label[0] for part in parts]

        def reset(self):
            [part.reset() for part in parts]

        def __iter__(self):
            return (mx.io.DataBatch(one[0].data, [batch.label[0] for batch in one]) for one in zip(*parts))

    return ScoredRows()


@pytest.mark.parametrize(("bound", "scored"), list(itertools.product(itertools.permutations(TASKS), repeat=2)))
def test_each_output_meets_its_own_label_in_any_order(bound, scored):
    def worst(label, pred):
        return np.abs(label - pred.ravel()).max()

    module = ready(TWO_HEADS, listing(bound))
    metrics = ["mae", worst, mx.metric.MAE("a", output_names=["by10_output"]), mx.metric.MAE("b", label_names=["view"])]
    assert dict(module.score(listing(scored), metrics)) == {"mae": 1, "worst": 1, "a": 2, "b": 0}
    module.forward(batch := next(iter(listing(bound))))
    module.update_metric(metric := mx.metric.MAE(), batch.label)
    assert metric.get()[1] == 1


def test_a_module_bound_without_labels_takes_their_names_from_the_iterator():
    module = mx.mod.Module(TWO_HEADS, label_names=list(TASKS))
    module.bind([("data", (2, 1))], for_training=False)
    module.init_params()
    assert module.score(listing(["buy", "view"]), "mae") == [("mae", 1)]


def test_a_users_class_must_say_which_order_of_the_labels_it_needs():
    class Firsts(mx.metric.EvalMetric):
        def update(self, labels, preds):
            self.sum_metric, self.num_inst = labels[0].asnumpy()[0], 1

    module = ready(TWO_HEADS, rows := listing(["buy", "view"]))
    with pytest.raises(mx.MXNetError, match=r"label_names=\['view', 'buy'\]"):
        module.score(rows, Firsts("f"))
    assert module.score(rows, Firsts("f", label_names=["buy", "view"])) == [("f", 52)]
    assert module.score(rows, Firsts("f", label_names=["view", "buy"])) == [("f", 5)]


def test_outputs_without_a_layer_are_paired_by_name_or_else_refused():
    def heads(*names):
        outputs = [DATA * k + 0 * S.var(task) for k, task in zip((1, 10), TASKS)]
        return S.Group([S.BlockGrad(output, name=name) for output, name in zip(outputs, names)])

    rows = mx.io.NDArrayIter(X, {name: label[:, None] for name, label in TASKS.items()}, 2)
    assert ready(heads("view", "buy"), rows, list(TASKS)).score(rows, "mae") == [("mae", 1)]
    with pytest.raises(mx.MXNetError, match="another order"):
        ready(heads("p", "q"), rows, list(TASKS)).score(rows, "mae")


@pytest.mark.parametrize("weight_name", ["w", "sample_weight"])
def test_a_made_loss_is_no_prediction(weight_name):
    z, y, w = rng.normal(size=(40, 1)), rng.integers(2, size=(40, 1)), rng.random((40, 1))
    loss = S.MakeLoss(S.var(weight_name) * S.square(DATA - S.var("label")))
    rows = mx.io.NDArrayIter(z, {"label": y, weight_name: w}, 8)
    scores = dict(ready(S.Group([loss, S.BlockGrad(DATA)]), rows).score(rows, ["auc", "loss"]))
    area = reference.roc_auc_score(y, z, sample_weight=w.ravel() if weight_name == "sample_weight" else None)
    assert scores == pytest.approx({"auc": area, "loss": np.mean(w * (z - y) ** 2)})


def test_a_metric_that_cannot_suit_the_outputs_says_so():
    rows = mx.io.NDArrayIter(X, {"a": X, "b": X}, 2)
    with pytest.raises(mx.MXNetError, match=r"labels \['a', 'b'\].*output_names"):
        ready(DATA + S.var("a") + S.var("b"), rows).score(rows, "mse")
    rows = mx.io.NDArrayIter(X, {"a": X}, 2)
    with pytest.raises(mx.MXNetError, match="MakeLoss, which gives a loss"):
        ready(S.MakeLoss(DATA - S.var("a")), rows).score(rows, "mse")
    with pytest.raises(mx.MXNetError, match="predictions and not its loss"):
        ready(S.LinearRegressionOutput(DATA, S.var("a")), rows).score(rows, "loss")


@pytest.mark.parametrize(("label", "pred"), list(itertools.permutations([(3,), (3, 1), (3, 1, 1), (1, 3)], 2)))
def test_rows_never_meet_other_rows(label, pred):
    assert measure("mae", np.arange(3.0).reshape(label), np.arange(3.0).reshape(pred) + 0.5) == 0.5


def test_a_label_may_serve_all_the_columns_of_its_row_but_not_other_rows():
    assert measure("mae", [1.0, 5], [[1.0, 2], [5, 6]]) == 0.5
    with pytest.raises(mx.MXNetError, match="do not fit"):
        measure("mae", [1.0, 5], [3.0])


def variants():
    names = "acc ce nll_loss auc logloss binary_accuracy pcc f1 mcc mse rmse mae pearsonr"
    return [*map(mx.metric.create, names.split()), mx.metric.Perplexity(None), mx.metric.TopKAccuracy(1)]


def each_metric(keep=lambda metric: True):
    chosen = list(filter(keep, variants()))
    return pytest.mark.parametrize("metric", chosen, ids=[m.name for m in chosen])


@each_metric(lambda metric: metric.name not in ("mse", "rmse", "mae", "pearsonr"))
@pytest.mark.parametrize("negative", [0, -1])
def test_one_column_is_a_binary_model(metric, negative):
    p, y = rng.random(50), rng.integers(2, size=50)
    want = measure(copy.deepcopy(metric), y, np.stack([1 - p, p], axis=1))
    for shape in [(50,), (50, 1)]:
        assert measure(copy.deepcopy(metric), np.where(y, 1.0, negative), p.reshape(shape)) == pytest.approx(want)


def test_predicted_classes_are_still_classes():
    assert measure("acc", [-1.0, 0, 1, 2, 3], [-1.0, 0, 1, 2, 7]) == 0.8


@each_metric()
@pytest.mark.parametrize("spoiled", [0, 1])
def test_nan_gets_no_score(metric, spoiled):
    metric, arrays = copy.deepcopy(metric), [np.array([0.0, 1, 1, 0]), np.array([0.2, 0.7, 0.4, 0.1])]
    metric.update(*arrays)
    assert np.isfinite(metric.get()[1])
    metric.update(*[np.where([0, 0, place == spoiled, 0], np.nan, array) for place, array in enumerate(arrays)])
    metric.update(*arrays)
    assert np.isnan(metric.get()[1])


@each_metric()
def test_a_whole_weight_counts_as_so_many_rows(metric):
    p, y, w = rng.integers(1, 9, size=40) / 9, rng.integers(2, size=40) * 1.0, rng.integers(4, size=40)
    want = measure(copy.deepcopy(metric), y.repeat(w), p.repeat(w))
    assert measure(copy.deepcopy(metric), np.where(w, y, np.nan), p, sample_weight=w) == pytest.approx(want)


@pytest.mark.parametrize(("weights", "message"), [(np.ones(3), "do not fit"), (-np.ones(2), "negative")])
def test_bad_weights_are_named(weights, message):
    with pytest.raises(mx.MXNetError, match=message):
        measure("mse", [0, 1], [0, 1], sample_weight=weights)


@pytest.mark.parametrize(("name", "score"), [("f1", reference.f1_score), ("mcc", reference.matthews_corrcoef)])
def test_all_the_outputs_of_a_batch_make_one_f1_or_mcc(name, score):
    labels, guesses = rng.integers(2, size=(2, 2, 9))
    (metric := mx.metric.create(name)).update(list(labels), list(np.eye(2)[guesses]))
    assert metric.get()[1] == pytest.approx(score(labels.ravel(), guesses.ravel()))


def clicks(count=1000, batch_size=16, weighted=False):
    z, y, w = rng.normal(size=(count, 1)).astype("f"), rng.integers(2, size=count), rng.random(count).astype("f")
    rows = mx.io.NDArrayIter(z, {"label": y} | ({"w": w} if weighted else {}), batch_size)
    net = S.LogisticRegressionOutput(DATA, S.var("label"), sample_weight=S.var("w") if weighted else None)
    return ready(net, rows), rows, (y, 1 / (1 + np.exp(-z.astype("d").ravel())), w)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("period", [1, 7, 1000])
def test_metrics_that_are_measured_in_blocks_are_current_whenever_they_are_read(weighted, period, monkeypatch):
    monkeypatch.setattr("symrt.training.module.blocks._BLOCK_VALUES", 16 * 5)
    module, rows, (y, p, w) = clicks(16 * 23, weighted=weighted)
    plain, metric = mx.metric.create(variants()), mx.metric.create(variants())

    def compare(param):
        part = slice(16 * param.nbatch, 16 * param.nbatch + 16)
        plain.update([y[part]], [p[part]], w[part] if weighted else None)
        if param.nbatch % period == period - 1:
            assert [one.num_inst for one in metric.metrics] == pytest.approx([one.num_inst for one in plain.metrics])
            assert copy.deepcopy(metric).get()[1] == pytest.approx(plain.get()[1], abs=1e-5)
        if param.nbatch == 11:
            metric.reset_local(), plain.reset_local()

    module.score(rows, metric, batch_end_callback=compare)
    assert metric.get()[1] == pytest.approx(plain.get()[1], abs=1e-5)
    assert metric.get_global()[1] == pytest.approx(plain.get_global()[1], abs=1e-5)


def test_a_users_loop_may_mix_modules_sizes_and_metrics():
    modules, shared, plain = [clicks(16)[0] for _ in range(2)], mx.metric.create(["rmse"]), mx.metric.RMSE()
    others = [mx.metric.MAE() for _ in range(10)]
    for step, size in enumerate([16] * 9 + [5] * 9 + [16, 3] * 3):
        module, label = modules[step % 2], mx.nd.array(rng.integers(2, size=size))
        module.forward(mx.io.DataBatch([rng.normal(size=(size, 1))], [label]), False)
        for metric in [shared, *others * (step == 12)]:
            module.update_metric(metric, [label])
        plain.update(label, module.get_outputs())
        label[:] = 7
        if step == 20:
            shared.add("mae")
    assert shared.get()[1][0] == pytest.approx(plain.get()[1])
    assert [metric.num_inst for metric in shared.metrics] == [9 * 16 + 9 * 5 + 3 * 19, 3 + 16 + 3]


def test_the_weights_of_a_loss_reach_the_metrics_and_default_to_one():
    module, rows, (y, p, w) = clicks(100, weighted=True)
    scores = dict(module.score(rows, ["auc", "logloss", "mse", mx.metric.np(reference.mean_absolute_error, "f")]))
    functions = reference.roc_auc_score, reference.log_loss, reference.mean_squared_error, reference.mean_absolute_error
    assert list(scores.values()) == pytest.approx([score(y, p, sample_weight=w) for score in functions], rel=1e-5)
    unweighted = mx.io.NDArrayIter(np.log(p / (1 - p))[:, None], {"label": y}, 16)
    assert module.score(unweighted, "logloss")[0][1] == pytest.approx(reference.log_loss(y, p), rel=1e-5)


def test_an_overridden_update_metric_is_called():
    class Counting(mx.mod.Module):
        calls = 0

        def update_metric(self, *args):
            self.calls += 1
            super().update_metric(*args)

    module, rows, (y, p, _) = clicks(64)
    module.__class__ = Counting
    assert module.score(rows, "acc") == [("accuracy", np.mean((p > 0.5) == y))] and module.calls == 4


def test_early_stopping_on_the_default_metric_sees_a_logistic_model_improve():
    x = rng.normal(size=(200, 2))
    rows, stopper = mx.io.NDArrayIter(x, x[:, 0] > 0, 50), mx.callback.EarlyStopping(patience=2)
    module = mx.mod.Module(S.LogisticRegressionOutput(S.FullyConnected(DATA, num_hidden=1, name="fc"), name="softmax"))
    start = {"fc_weight": np.array([[-0.3, 0.3]]), "fc_bias": np.zeros(1)}

    module.fit(
        rows,
        mx.io.NDArrayIter(x, x[:, 0] > 0, 50),
        optimizer_params={"learning_rate": 0.2},
        arg_params=start,
        num_epoch=6,
        eval_end_callback=stopper,
    )
    assert stopper.best_epoch > 0 and stopper.best_value > 0.9


@pytest.mark.parametrize("size", [1, 5, 23, 40])
def test_no_score_depends_on_the_batch_size(size):
    module, _, (y, p, _) = clicks(23)
    rows = mx.io.NDArrayIter(np.log(p / (1 - p))[:, None], {"label": y}, size)
    want = [measure(metric, y, p) for metric in variants()] + [reference.average_precision_score(y, p)]
    got = module.score(rows, [*variants(), lambda label, pred: reference.average_precision_score(label, pred + 0)])
    assert [value for _, value in got] == pytest.approx(want, rel=1e-5)


def softmax_scores(label, labels, metrics, **settings):
    z = np.random.default_rng(1).normal(size=(len(labels), 3))
    rows = mx.io.NDArrayIter(z, {"y": labels}, 4)
    scores = ready(S.SoftmaxOutput(DATA, label, **settings), rows).score(rows, metrics)
    return [value for _, value in scores], np.exp(z) / np.exp(z).sum(1, keepdims=True)


@pytest.mark.parametrize("ignored", [-1, 1])
def test_the_labels_that_a_softmax_ignores_are_not_scored(ignored):
    y = rng.choice([0, ignored, 2], 30)
    got, p = softmax_scores(S.var("y"), y, ["acc", "ce"], use_ignore=True, ignore_label=ignored)
    y, p = y[y != ignored], p[y != ignored]
    assert got == pytest.approx([np.mean(p.argmax(1) == y), reference.log_loss(y, p, labels=range(3))], rel=1e-5)


def test_labels_that_are_a_softmaxs_probabilities_are_scored_as_such():
    y = rng.dirichlet(np.ones(3), 30)
    got, p = softmax_scores(S.var("y"), y, ["acc", "ce", mx.metric.Perplexity(None)])
    entropy = -(y * np.log(p)).sum(1).mean()
    assert got == pytest.approx([np.mean(p.argmax(1) == y.argmax(1)), entropy, np.exp(entropy)], rel=1e-5)


def test_an_output_is_scored_against_the_label_that_its_graph_computes():
    y = rng.integers(1, 4, 30)
    got, p = softmax_scores(S.var("y") - 1, y, ["acc", lambda label, pred: label.min()])
    assert got == pytest.approx([np.mean(p.argmax(1) == y - 1), 1])
    both = S.var("both")
    heads = [S.LinearRegressionOutput(DATA * k, S.slice_axis(both, 1, i, i + 1)) for i, k in enumerate((1, 10))]
    rows = mx.io.NDArrayIter(X, {"both": np.stack(list(TASKS.values()), 1)}, 4)
    assert ready(S.Group(heads), rows).score(rows, "mae") == [("mae", 1)]


def test_weights_that_the_graph_computes_reach_the_metrics():
    label, rows = S.var("y"), mx.io.NDArrayIter(X, {"y": np.array([1, -1, 4, -1, 5, 6])}, 4)
    net = S.LinearRegressionOutput(DATA, label, sample_weight=label >= 0)
    assert ready(net, rows).score(rows, "mae") == [("mae", 0.25)]


def test_a_subclass_of_a_built_in_metric_gets_every_output():
    class Second(mx.metric.MAE):
        def update(self, labels, preds):
            super().update(labels[1:], preds[1:])

    assert ready(TWO_HEADS, rows := listing(list(TASKS))).score(rows, Second()) == [("mae", 2)]


@pytest.mark.parametrize("has_probabilities", [False, True])
@pytest.mark.parametrize(("setting", "axis"), [("preserve_shape", 2), ("multi_output", 1)])
def test_a_sequence_is_scored_along_its_softmaxs_axis(setting, axis, has_probabilities):
    generator = np.random.default_rng(2)
    z, y = generator.normal(size=(22, 3, 3)), generator.integers(0, 3, (22, 3))
    labels = np.moveaxis(np.eye(3)[y], -1, axis) if has_probabilities else y
    rows = mx.io.NDArrayIter(np.moveaxis(z, -1, axis), {"y": labels}, 4)
    module = ready(S.SoftmaxOutput(DATA, S.var("y"), **{setting: True}), rows)
    got = module.score(rows, ["acc", "pcc", "ce", mx.metric.Perplexity(None), mx.metric.TopKAccuracy(2)])
    y, p = y.ravel(), (np.exp(z) / np.exp(z).sum(2, keepdims=True)).reshape(-1, 3)
    entropy, guesses = reference.log_loss(y, p), p.argmax(1)
    want = [np.mean(guesses == y), reference.matthews_corrcoef(y, guesses), entropy, np.exp(entropy)]
    assert [value for _, value in got] == pytest.approx([*want, reference.top_k_accuracy_score(y, p)], rel=1e-5)


def test_class_numbers_have_no_squared_error():
    with pytest.raises(mx.MXNetError, match="class numbers"):
        softmax_scores(S.var("y"), np.arange(6) % 3, "mse")
