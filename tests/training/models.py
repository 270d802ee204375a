"""Small models and data that the training tests share."""

import numpy as np
import scipy.sparse as sp

import symrt as mx

FEATURES = 30


def rand(shape, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, shape).astype(np.float32)


def rows(count, seed=0, features=FEATURES):
    """Sparse rows, and the 0/1 labels that a fixed linear model gives them."""
    x = rand((count, features), seed) * (rand((count, features), seed + 1000) > 0.7)
    return sp.csr_matrix(x), (x @ rand(features, 99) > 0).astype(np.float32)


def batch(count, seed=0):
    x, y = rows(count, seed)
    return mx.io.DataBatch([mx.nd.sparse.csr_matrix(x)], [mx.nd.array(y)])


def iterator(count=50, batch_size=8, seed=0, **options):
    return mx.io.NDArrayIter(*rows(count, seed), batch_size, label_name="label", **options)


def logistic(features=FEATURES, stype="row_sparse"):
    weight = mx.sym.Variable("w_weight", shape=(features, 1), stype=stype)
    score = mx.sym.dot(mx.sym.Variable("data", stype="csr"), weight)
    score = mx.sym.broadcast_add(score, mx.sym.Variable("b_bias", shape=(1,)))
    return mx.sym.LogisticRegressionOutput(score, mx.sym.Variable("label"), name="out")


def noisy():
    """A network with a table, auxiliary states and random draws."""
    table = mx.sym.Variable("v_weight", shape=(FEATURES, 4), stype="row_sparse")
    hidden = mx.sym.BatchNorm(mx.sym.dot(mx.sym.Variable("data", stype="csr"), table), fix_gamma=False, name="bn")
    score = mx.sym.FullyConnected(mx.sym.Dropout(hidden, p=0.3), num_hidden=1, name="fc")
    return mx.sym.LogisticRegressionOutput(score, mx.sym.Variable("label"), name="out")


def start(features=FEATURES):
    return {"w_weight": rand((features, 1), 5), "b_bias": rand((1,), 6)}


def bound(batch_size=8, features=FEATURES, stype="row_sparse", bind=None, **options):
    """The logistic model, at the parameters that `start` gives."""
    module = mx.mod.Module(logistic(features, stype), label_names=["label"], **options)
    module.bind([("data", (batch_size, features))], [("label", (batch_size,))], **(bind or {}))
    module.init_params(arg_params=start(features))
    return module


def train(module, batches):
    for one in batches:
        module.forward_backward(one)
        module.update()
    return values(module)


def values(module):
    return {name: array.asnumpy() for part in module.get_params() for name, array in part.items()}


def probabilities(params, x):
    return 1 / (1 + np.exp(-(x @ params["w_weight"].astype(np.float64) + params["b_bias"])))


def gradients(params, one):
    """Of the logistic model, summed over a batch."""
    x = one.data[0].asnumpy()
    error = probabilities(params, x) - one.label[0].asnumpy()[:, None]
    return {"w_weight": x.T @ error, "b_bias": error.sum(axis=0)}


def assert_close(got, want, tolerance=1e-5):
    assert got.keys() == want.keys()
    for name in want:
        np.testing.assert_allclose(got[name], want[name], rtol=tolerance, atol=tolerance, err_msg=name)


def assert_same_bits(got, want):
    assert {name: array.tobytes() for name, array in got.items()} == {n: a.tobytes() for n, a in want.items()}


def save_after_overflow(kvstore, prefix, grow):
    """Saves after a good step, and after one that carries row 3 past float16. Returns the error and the saved rows."""
    table = mx.sym.var("t_weight", stype="row_sparse", grow=grow, init=mx.init.Zero())
    rows = mx.sym.Embedding(mx.sym.var("ids"), table, 4, 1, dtype="float16", sparse_grad=True)
    module = mx.mod.Module(mx.sym.MakeLoss(-rows), ["ids"], None)
    module.bind([("ids", (1,))])
    module.init_params()
    rescale = 1 / getattr(kvstore, "num_workers", 1)
    module.init_optimizer(kvstore, optimizer := mx.optimizer.SGD(rescale_grad=rescale))
    refusal = ""
    for rate in (1, 1e5):
        optimizer.set_learning_rate(rate)
        module.forward_backward(mx.io.DataBatch([np.array([3.0])]))
        module.update()
        try:
            module.save_checkpoint(prefix, 1)
        except FloatingPointError as error:
            refusal = str(error)
    return refusal, mx.model.load_params(prefix, 1)[0]["t_weight"].asnumpy().ravel().tolist()
