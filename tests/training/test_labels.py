"""Every batch's labels are checked against their loss, before any weight changes."""

import numpy as np
import pytest

import symrt as mx
from tests.training.models import rand

S = mx.sym
pytestmark = pytest.mark.filterwarnings("error")
NAN, INF = float("nan"), float("inf")
SIZES = pytest.mark.parametrize("features", [2, 600], ids=["references", "kernels"])


def network(layer, width=1, weighted=False, **settings):
    scores = S.FullyConnected(S.var("data"), num_hidden=width, name="fc")
    weights = {"sample_weight": S.var("w")} if weighted else {}
    if layer == "softmax_cross_entropy":
        return S.MakeLoss(S.softmax_cross_entropy(scores, S.var("y")))
    return getattr(S, layer)(scores, S.var("y"), **weights, **settings)


class Trainer:
    def __init__(self, ctx, net, features, *labels):
        self.x, self.ctx, names = rand((8, features)), ctx, ["y", "w"][: len(labels)]
        self.module = mx.mod.Module(net, label_names=names, context=ctx)
        descs = [mx.io.DataDesc(name, label.shape, label.dtype) for name, label in zip(names, labels)]
        self.module.bind([("data", self.x.shape)], descs)
        self.module.init_params(mx.init.Zero())
        self.module.init_optimizer(optimizer="sgd", optimizer_params={"learning_rate": 0.01})

    def step(self, *labels):
        self.module.forward_backward(mx.io.DataBatch([self.x], list(labels)))
        self.module.update()
        return self.weights()  # a GPU raises when it is read

    def weights(self):
        return self.module.get_params()[0]["fc_weight"].asnumpy()


def spoiled(labels, value):
    labels = labels.copy()
    labels[5] = value
    return labels


BINARY = np.float32([0, 1, 1, 0, 1, 0, 0, 1])
ONE_HOT = np.eye(3, dtype="f")[BINARY.astype(int)]


@SIZES
@pytest.mark.parametrize(
    ("net", "good", "bad", "message"),
    [
        (network("LogisticRegressionOutput"), BINARY, -1, "label is -1, .* use label > 0"),
        (network("LogisticRegressionOutput"), BINARY * 0.5, 1.25, "label is 1.25, .* from 0 to 1"),
        (network("LogisticRegressionOutput"), BINARY, NAN, "label is nan"),
        (network("LinearRegressionOutput"), BINARY * -1e3, -INF, "label is -inf"),
        (network("MAERegressionOutput"), BINARY, NAN, "label is nan.*sample_weight of 0"),
        (network("SoftmaxOutput", 2), BINARY, 2, "label is 2, .* from 0 to 1"),
        (network("SoftmaxOutput", 2), BINARY, -1, "label is -1, .*use_ignore"),
        (network("SoftmaxOutput", 2), BINARY, 0.5, "label is 0.5, .* whole"),
        (network("SoftmaxOutput", 2), BINARY.astype("int64"), 7, "label is 7"),
        (network("SoftmaxOutput", 2, use_ignore=True), 2 * BINARY - 1, -2, "label is -2"),
        (network("SoftmaxOutput", 3), ONE_HOT, [2, -1, 0], "label is (2|-1), .* probabilities"),
        (network("SoftmaxOutput", 3), ONE_HOT, [1, 1, 0], "add up to 2"),
        (network("SVMOutput", 2), BINARY, -1, "label is -1"),
        (network("softmax_cross_entropy", 2), BINARY, 1.5, "label is 1.5"),
    ],
)
def test_a_bad_label_in_a_later_batch_is_refused_and_changes_nothing(ctx, features, net, good, bad, message):
    trainer = Trainer(ctx, net, features, good)
    before = [trainer.step(good) for _ in range(3)][-1]
    with pytest.raises(mx.MXNetError, match=message):
        trainer.step(spoiled(good, bad))
    np.testing.assert_array_equal(trainer.weights(), before)
    assert (trainer.step(good) != before).any()


@SIZES
@pytest.mark.parametrize(
    ("layer", "width", "labels"),
    [
        ("LogisticRegressionOutput", 1, BINARY),
        ("LinearRegressionOutput", 3, ONE_HOT),
        ("SoftmaxOutput", 2, BINARY),
        ("SoftmaxOutput", 3, ONE_HOT),
        ("SVMOutput", 2, BINARY),
    ],
)
def test_only_a_row_of_weight_zero_may_lack_its_label(ctx, features, layer, width, labels):
    net, weights = network(layer, width, weighted=True), spoiled(np.ones(8, "f"), 0)
    trainer, plain = (Trainer(ctx, net, features, labels, weights) for _ in range(2))
    np.testing.assert_array_equal(trainer.step(spoiled(labels, NAN), weights), plain.step(labels, weights))
    with pytest.raises(mx.MXNetError, match="nan"):
        trainer.step(spoiled(labels, NAN), np.roll(weights, 1))


@pytest.mark.parametrize("weight", [-0.5, NAN, INF])
def test_a_bad_sample_weight_is_refused(ctx, weight):
    trainer = Trainer(ctx, network("LinearRegressionOutput", weighted=True), 600, BINARY, BINARY)
    with pytest.raises(mx.MXNetError, match=f"sample_weight is {weight}"):
        trainer.step(BINARY, spoiled(BINARY, weight))
    assert not trainer.weights().any()


@pytest.mark.parametrize(("layer", "width"), [("LogisticRegressionOutput", 1), ("SoftmaxOutput", 2), ("SVMOutput", 2)])
def test_integer_labels_and_weights_train_as_floats_do(ctx, layer, width):
    net, whole = network(layer, width, weighted=True), (BINARY.astype("int64"), np.arange(8, dtype="int32"))
    real = [array.astype("f") for array in whole]
    learned = Trainer(ctx, net, 2, *whole).step(*whole)
    assert learned.dtype == np.float32
    np.testing.assert_array_equal(learned, Trainer(ctx, net, 2, *real).step(*real))


def test_prediction_ignores_the_labels(ctx):
    trainer = Trainer(ctx, network("LogisticRegressionOutput"), 2, BINARY)
    trainer.module.forward(mx.io.DataBatch([trainer.x], [BINARY - 9]), is_train=False)
    assert (trainer.module.get_outputs()[0].asnumpy() == 0.5).all()


def test_the_classes_may_be_the_rows_of_the_batch(ctx):
    hidden = S.FullyConnected(S.var("data"), num_hidden=2, name="fc")
    net, labels = S.SoftmaxOutput(S.dot(hidden, hidden, transpose_b=True), S.var("y")), np.arange(8, dtype="f")
    trainer = Trainer(ctx, net, 600, labels)
    trainer.step(labels)
    trainer.x = trainer.x[:4]
    with pytest.raises(mx.MXNetError, match=r"label is 4, .* 0 to 3"):
        trainer.step(labels[1:5])


@pytest.mark.parametrize(
    ("net", "labels", "message"),
    [
        (network("SoftmaxOutput"), BINARY, "one class"),
        (network("SoftmaxOutput", 3, normalization="batch"), ONE_HOT, "class numbers"),
        (network("SoftmaxOutput", 3, smooth_alpha=0.1), ONE_HOT, "class numbers"),
        (network("SoftmaxOutput", 3, use_ignore=True), ONE_HOT, "class numbers"),
        (network("SoftmaxOutput", 2, ignore_label=0), BINARY, "only with use_ignore"),
    ],
)
def test_a_softmax_that_cannot_do_what_it_is_asked(net, labels, message):
    with pytest.raises(mx.MXNetError, match=message):
        Trainer(mx.cpu(), net, 2, labels)


def test_a_negative_that_is_never_expected_is_refused(ctx):
    rows = mx.nd.ones((2, 3), ctx)
    with pytest.raises(mx.MXNetError, match="expected_count is 0"):
        mx.nd.sampled_softmax_loss(rows, rows, rows, expected_count=mx.nd.array([1, 0], ctx)).asnumpy()
