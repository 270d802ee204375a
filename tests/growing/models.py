"""Small models whose tables either grow under large ids, or are fixed and numbered from 0."""

import numpy as np
import scipy.sparse

import symrt as mx

S = mx.sym
TALLEST, WIDTH, VOCABULARY = 2**63 - 1, 4, 300
# Ascending, so that a CSR matrix has its entries in the same order under either numbering.
IDS = np.sort([0, TALLEST - 1, *np.random.default_rng(0).integers(TALLEST, size=VOCABULARY - 2)])


def look_up(ids, table, height):
    return S.Embedding(S.var(ids, dtype="int64"), table, input_dim=height, output_dim=WIDTH)


def lookup(table, height):
    return S.sum(look_up("a", table("t_weight"), height), axis=1)


def factorization(table, height):
    return S.sum(look_up("a", table("t_weight"), height) * look_up("b", table("u_weight"), height), axis=1)


def one_table_twice(table, height):
    shared = table("t_weight")
    return S.sum(look_up("a", shared, height) * S.take(shared, S.var("b", dtype="int64")), axis=1)


def side_by_side(table, height):
    rows = S.concat(look_up("a", table("t_weight"), height), look_up("b", table("u_weight"), height))
    return S.FullyConnected(rows, num_hidden=1, name="fc").reshape((-1,))


def function_of_rows(table, height):
    return S.sum(look_up("a", S.tanh(table("t_weight")) * table("u_weight") + 1, height), axis=1)


def machine(table, height):
    x, factors = S.var("x", stype="csr"), table("t_weight")
    return S.sum(S.square(S.dot(x, factors)) - S.dot(S.square(x), S.square(factors)), axis=1) / 2


def padded_bags(table, height):
    """The most frequent id is the padding."""
    ids, rows = S.var("a", dtype="int64").reshape((-1, 1)), table("t_weight")
    bags = S.EmbeddingBag(ids, rows, input_dim=height, output_dim=WIDTH, padding_idx=0)
    return S.broadcast_add(S.sum(bags, axis=1), 0.01 * S.sparse.row_penalty(rows, ids, padding_idx=0))


MODELS = [lookup, factorization, one_table_twice, side_by_side, function_of_rows, machine, padded_bags]


def network(model, height=TALLEST, **settings):
    settings = {"grow": True, **settings} if height == TALLEST else {"sparse_grad": True, **settings}
    score = model(lambda name: S.var(name, shape=(height, WIDTH), stype="row_sparse", **settings), height)
    return S.LinearRegressionOutput(score, S.var("label"))


def inputs_of(symbol):
    return [name for name in ("a", "b", "x") if name in symbol.list_arguments()]


def bound(module, height=TALLEST, **options):
    shapes = [(name, (8, height) if name == "x" else (8,)) for name in module.data_names]
    module.bind(shapes, [("label", (8,))], fallback="strict" if height == TALLEST else "allow", **options)
    return module


def build(model=lookup, optimizer="adam", ctx=None, height=TALLEST, init=None, options=(), **settings):
    """A module that is ready to train. `optimizer` is a name, or a name and its settings."""
    symbol = network(model, height, **settings)
    module = bound(mx.mod.Module(symbol, inputs_of(symbol), ["label"], context=ctx), height)
    mx.random.seed(7)
    module.init_params(init or mx.init.Normal(0.5))
    return with_optimizer(module, optimizer, **dict(options))


def with_optimizer(module, optimizer, **options):
    name, settings = (optimizer, {}) if isinstance(optimizer, str) else optimizer
    module.init_optimizer(optimizer=name, optimizer_params={"learning_rate": 0.05, **settings}, **options)
    return module


def batch(module, seed, rows=None, height=TALLEST):
    """Low ids are the most frequent, and some are repeated."""
    rng, ids = np.random.default_rng(seed), IDS if height == TALLEST else np.arange(VOCABULARY)
    rows = rows or int(rng.integers(2, 40))

    def array(name):
        if name != "x":
            return mx.nd.array(ids[(rng.random(rows) ** 3 * VOCABULARY).astype(int)], dtype="int64")
        matrix = scipy.sparse.random(rows, VOCABULARY, 0.01, "csr", "float32", rng).sorted_indices()
        return mx.nd.sparse.csr_matrix((matrix.data, ids[matrix.indices], matrix.indptr), shape=(rows, height))

    return mx.io.DataBatch(list(map(array, module.data_names)), [mx.nd.array(rng.normal(size=rows))])


def of_ids(*inputs):
    return mx.io.DataBatch([mx.nd.array(ids, dtype="int64") for ids in inputs], [mx.nd.ones(len(inputs[0]))])


def step(module, data):
    module.forward_backward(data)
    module.update()
    return module.get_outputs()[0].asnumpy()


def train(module, seeds):
    return [step(module, batch(module, seed)) for seed in seeds]


def held(module, name="t_weight"):
    return module.get_table(name).ids().tolist()


def content(module):
    """Every parameter's stored rows, to the bit."""
    params = module.get_params()[0].items()
    parts = {name: (one.indices, one.data) if one.stype == "row_sparse" else (one,) for name, one in params}
    return {name: [part.asnumpy().tobytes() for part in own] for name, own in parts.items()}
