"""Models, and data that can be dealt to ranks or joined again."""

import functools

import numpy as np
import scipy.sparse as sp

import symrt as mx

HEIGHT, FIELDS, BATCH = 203, 3, 6  # no number of ranks divides the height


def _logistic(score):
    score = mx.sym.broadcast_add(score, mx.sym.Variable("b_bias", shape=(1,), init=mx.init.Constant(0.1)))
    return mx.sym.LogisticRegressionOutput(score, mx.sym.Variable("label"), name="out")


def linear(height=HEIGHT):
    w = mx.sym.Variable("w_weight", shape=(height, 1), stype="row_sparse")
    return _logistic(mx.sym.dot(mx.sym.Variable("x", stype="csr"), w))


def fm(stype="row_sparse"):
    x = mx.sym.Variable("x", stype="csr")
    w, v = (mx.sym.Variable(n, shape=(HEIGHT, k), stype=stype) for n, k in (("w_weight", 1), ("v_weight", 4)))
    stored = v if stype == "row_sparse" else mx.sym.cast_storage(v, stype="row_sparse")
    selves = mx.sym.dot(mx.sym.square(x), mx.sym._internal._square_sum(stored, axis=1, keepdims=True))
    return _logistic(mx.sym.dot(x, w) + 0.5 * (mx.sym.sum(mx.sym.dot(x, v) ** 2, axis=1, keepdims=True) - selves))


def _embed(ids, name, height=HEIGHT):
    return mx.sym.Embedding(ids, input_dim=height, output_dim=4, sparse_grad=True, name=name)


def _head(features):
    hidden = mx.sym.tanh(mx.sym.FullyConnected(features, num_hidden=5, name="hidden"))
    return mx.sym.FullyConnected(hidden, num_hidden=1, name="top")


def wide_deep():
    """Its embeddings are declared dense, read by ids that the graph computes, and one has fewer rows than ranks."""
    w = mx.sym.Variable("w_weight", shape=(HEIGHT, 1), stype="row_sparse")
    first, second, third = mx.sym.split(mx.sym.Variable("ids"), num_outputs=FIELDS, axis=1, squeeze_axis=True)
    parts = _embed(first, "user"), _embed(second, "item"), _embed(third % 2, "parity", 2)
    return _logistic(mx.sym.dot(mx.sym.Variable("x", stype="csr"), w) + _head(mx.sym.concat(*parts)))


def shared_table():
    """One table under a product, a lookup and a wrapping take."""
    table, ids = mx.sym.Variable("t_weight", shape=(HEIGHT, 4)), mx.sym.Variable("ids")
    looked_up = mx.sym.Embedding(ids, table, input_dim=HEIGHT, output_dim=4, sparse_grad=True)
    taken = mx.sym.take(table, ids * 3 - 400, mode="wrap", sparse_grad=True)
    pooled = mx.sym.dot(mx.sym.Variable("x", stype="csr"), table)
    return _logistic(_head(pooled + mx.sym.sum(looked_up * taken, axis=1)))


def chained():
    """The rows of one table are chosen by the values of another, so a batch fetches twice."""
    chooser = _embed(mx.sym.Variable("ids"), "chooser")
    chosen = _embed(mx.sym.BlockGrad(mx.sym.argmax(chooser, axis=2)) * 7, "chosen")
    return _logistic(_head(chooser + chosen))


def read_whole():
    """For all that the graph shows, every row matters. In truth only rows 0, 7, 14 and 21 do."""
    table = mx.sym.Variable("t_weight", shape=(HEIGHT, 4), sparse_grad=True)
    shifted = mx.sym.broadcast_add(table, 0 * mx.sym.sum(table, axis=0, keepdims=True))
    return _logistic(_head(mx.sym.take(shifted, mx.sym.Variable("ids") % 4 * 7)))


def with_dense_gradient():
    """A weight that is declared row_sparse, but is no table: every row is needed."""
    x, w = mx.sym.Variable("x", stype="csr"), mx.sym.Variable("w_weight", shape=(HEIGHT, 2), stype="row_sparse")
    return _logistic(mx.sym.dot(x, mx.sym.max(mx.sym.softmax(w, axis=0) * HEIGHT, axis=1, keepdims=True)))


def mixed_precision():
    ids, settings = mx.sym.Variable("ids"), {"input_dim": HEIGHT, "output_dim": 4, "sparse_grad": True}
    half, double = (mx.sym.Embedding(ids, dtype=dtype, name=dtype, **settings) for dtype in ("float16", "float64"))
    double = mx.sym.FullyConnected(double, num_hidden=12, name="wide")
    return _logistic(_head(mx.sym.Flatten(half).astype("float32") + double.astype("float32")))


def noisy():
    features = mx.sym.BatchNorm(mx.sym.Flatten(_embed(mx.sym.Variable("ids"), "item")), name="bn")
    return _logistic(_head(mx.sym.Dropout(features, p=0.3)))


def rows(count, seed, height=HEIGHT):
    """Half of the ids are among a few hot ones, so that ranks meet on the same rows. Many rows are never read."""
    rng = np.random.default_rng(seed)
    shape = (count, 2 * FIELDS)
    ids = np.where(rng.random(shape) < 0.5, rng.integers(0, 8, shape), rng.integers(0, HEIGHT, shape))
    entries = rng.uniform(0.5, 1, count * FIELDS), (np.arange(count).repeat(FIELDS), ids[:, :FIELDS].ravel())
    x = sp.csr_matrix(entries, (count, height), np.float32)
    return {"x": x, "ids": ids[:, FIELDS:].astype(np.float32), "label": (ids[:, 0] % 2).astype(np.float32)}


def join(parts):
    stack = {"x": functools.partial(sp.vstack, format="csr"), "ids": np.concatenate, "label": np.concatenate}
    return {name: stack[name]([part[name] for part in parts]) for name in stack}


def dealt(sizes, rank):
    """A rank's batches. `sizes` has a list for each rank, of the rows in each of its batches."""
    return [rows(size, [rank, step]) for step, size in enumerate(sizes[rank])]


def joined(sizes):
    by_rank = [dealt(sizes, rank) for rank in range(len(sizes))]
    steps = range(max(map(len, sizes)))
    return [join([batches[step] for batches in by_rank if step < len(batches)]) for step in steps]


def inputs_of(symbol):
    return [name for name in ("x", "ids") if name in symbol.list_arguments()]


class Batches(mx.io.DataIter):
    def __init__(self, symbol, parts, batch_size=BATCH):
        super().__init__(batch_size)
        self.names, self.parts = inputs_of(symbol), parts
        example = parts[0] if parts else rows(1, 0)
        self.provide_data = [(name, (batch_size, example[name].shape[1])) for name in self.names]
        self.provide_label = [("label", (batch_size,))]
        self.reset()

    def reset(self):
        self.left = iter(self.parts)

    def next(self):
        part = next(self.left)
        data = [mx.nd.sparse.csr_matrix(part[name]) if name == "x" else mx.nd.array(part[name]) for name in self.names]
        return mx.io.DataBatch(data, [mx.nd.array(part["label"])])


def new_module(symbol, **options):
    return mx.mod.Module(symbol, inputs_of(symbol), ["label"], **options)


def values(module):
    return {name: array.asnumpy() for part in module.get_params() for name, array in part.items()}


def assert_close(got, want, tolerance=2e-5):
    assert got.keys() == want.keys()
    for name in want:
        assert got[name].dtype == want[name].dtype
        np.testing.assert_allclose(got[name], want[name], rtol=tolerance, atol=tolerance, err_msg=name)


def assert_same_bits(got, want):
    assert {name: array.tobytes() for name, array in got.items()} == {n: a.tobytes() for n, a in want.items()}
