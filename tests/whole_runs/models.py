"""Random models of the usual kinds, with their batches."""

import numpy as np
import scipy.sparse

import symrt as mx
from tests.whole_runs import terms as T
from tests.whole_runs.reference import Term, in_order

S = mx.sym


def pick(rng, options):
    return options[rng.integers(len(options))]


class Model:
    """Makes variables, and remembers how to draw their values. Batches use only the ids below `used`."""

    def __init__(self, rng, height, widths, used=None):
        self.rng, self.height, self.widths, self.used = rng, height, widths, used or height
        self.sparse_share = pick(rng, [1, 1, 0.5])  # of the lookups, that ask for a sparse gradient
        self._parameters, self._inputs = {}, {}
        self.row_sparse, self.lr_mult = set(), {}

    def finish(self, score):
        """Keep the variables that `score` depends on."""
        names = {term.name for term in in_order(score)}
        self.score = score
        self.parameters = {name: draw for name, draw in self._parameters.items() if name in names}
        self.inputs = {name: draw for name, draw in self._inputs.items() if name in names}
        return self

    def chance(self, probability=0.5):
        return bool(self.rng.random() < probability)

    def width(self):
        return int(pick(self.rng, self.widths))

    def parameter(self, *shape, scale=0.5, suffix="weight", stype="default"):
        name = f"p{len(self._parameters)}_{suffix}"
        self._parameters[name] = lambda rng: rng.normal(0, scale, shape).astype(np.float32)
        self.lr_mult[name] = pick(self.rng, [None, None, None, 0.5])
        self.row_sparse.update([name] if stype == "row_sparse" else [])
        symbol = S.Variable(name, shape=shape, stype=stype, dtype="float32", lr_mult=self.lr_mult[name])
        return Term(symbol, shape[-1], is_row_sparse=stype == "row_sparse", name=name)

    def table(self, width):
        return self.parameter(self.height, width, stype=pick(self.rng, ["default", "row_sparse"]))

    def layer(self, term, width):
        weight = self.parameter(width, term.width, scale=term.width**-0.5)
        return T.fully_connected(term, weight, self.parameter(width, suffix="bias"))

    def _input(self, draw, width=1, **declared):
        name = f"x{len(self._inputs)}"
        self._inputs[name] = draw
        return Term(S.Variable(name, **declared), width, name=name)

    def _draw_ids(self, rng, shape):
        """Half of them are one hot id, and the first and the last row are likely too."""
        common = rng.choice([0, 7, self.used - 1], shape, p=[0.05, 0.9, 0.05])
        return np.where(rng.random(shape) < 0.5, common, rng.integers(self.used, size=shape))

    def ids(self, *bag, dtype=None):
        dtype = dtype or pick(self.rng, ["float32", "float32", "int32", "int64"])
        return self._input(lambda rng, rows: self._draw_ids(rng, (rows, *bag)).astype(dtype), dtype=dtype)

    def csr(self):
        def draw(rng, rows):
            counts = rng.integers(0, 6, rows) * (rng.random() > 0.05)  # some rows store nothing, and a few batches
            keys = np.unique(np.repeat(np.arange(rows), counts) * self.height + self._draw_ids(rng, counts.sum()))
            values = rng.uniform(-0.3, 1, len(keys)).astype(np.float32)
            return scipy.sparse.csr_array((values, np.divmod(keys, self.height)), (rows, self.height))

        return self._input(draw, stype="csr")

    def numbers(self, width):
        return self._input(lambda rng, rows: rng.normal(size=(rows, width)).astype(np.float32), width)

    def counts(self, width):
        return self._input(lambda rng, rows: rng.integers(-9, 10, (rows, width), np.int32), width, dtype="int32")

    def lookup(self, ids, table):
        return T.lookup(ids, table, self.height, sparse_grad=self.chance(self.sparse_share), by_take=self.chance(0.3))

    def split_ids(self, count):
        """The columns of one matrix of ids."""
        ids = self.ids(count)
        parts = S.split(ids.symbol, num_outputs=count, axis=1, squeeze_axis=True)
        return [T.of_data(parts[i], ids, lambda x, i=i: x[:, i]) for i in range(count)]


def linear(m):
    width = m.width()
    return T.broadcast("add", T.csr_dot(m.csr(), m.table(width)), m.parameter(1, width, suffix="bias"))


def factorization_machine(m):
    x, factors = m.csr(), m.table(m.width())
    squares = T.of_data(S.square(x.symbol), x, lambda matrix: matrix.power(2))
    own = pick(
        m.rng,
        [
            lambda: T.csr_dot(squares, T.square_sum(factors, m.height)),
            lambda: T.csr_dot(squares, T.total(T.unary("square", factors))),
            lambda: T.total(T.csr_dot(squares, T.unary("square", factors))),
        ],
    )()
    pairs = T.elementwise("sub", T.total(T.unary("square", T.csr_dot(x, factors))), own)
    return T.elementwise("add", T.csr_dot(x, m.table(1)), T.affine(pairs, 0.5 / factors.width))


def matrix_factorization(m):
    users = m.table(m.width())
    items = users if m.chance(0.4) else m.table(users.width)
    return T.total(T.elementwise("mul", m.lookup(m.ids(), users), m.lookup(m.ids(), items)), mean=True)


def siblings(m):
    """Lookups side by side. Some share a table, or their ids."""
    count, widths = pick(m.rng, [2, 3, 9]), [m.width(), m.width()]
    fields = m.split_ids(count) if m.chance() else [m.ids() for _ in range(count)]
    tables = [m.table(pick(m.rng, widths)) for _ in range(count)]
    for shared in (fields, tables):
        shared[-1] = shared[0] if m.chance(0.3) else shared[-1]
    return T.concat([m.lookup(ids, table) for ids, table in zip(fields, tables)])


def wide_and_deep(m):
    joined = T.concat([siblings(m), m.numbers(3)]) if m.chance(0.3) else siblings(m)
    return T.elementwise("add", m.layer(T.relu(m.layer(joined, 16)), 1), T.csr_dot(m.csr(), m.table(1)))


def tied_bags(m):
    """One table, read by bags of ids and by a CSR batch."""
    table = m.table(m.width())
    pooled = T.total(m.lookup(m.ids(3), table), keepdims=False, mean=m.chance())
    return T.elementwise("add", T.unary("tanh", pooled), T.csr_dot(m.csr(), table))


def whole_root(integers):
    return S.cast(S.sqrt(S.cast(integers, dtype="float32")), dtype="int32")


def integer_formulas(m):
    """Each integer division and root rounds down, however the chain is fused."""
    raw, table = m.ids(dtype=pick(m.rng, ["int32", "int64"])), m.table(m.width())
    coarse = T.of_data(raw.symbol // 3 * 2 + 1, raw, lambda x: x // 3 * 2 + 1)
    fine = T.of_data(whole_root(raw.symbol) * 3 + 1, raw, lambda x: np.floor(np.sqrt(x)) * 3 + 1)
    counts = m.counts(table.width)
    levels = S.cast(counts.symbol // 4 * 3 - whole_root(S.abs(counts.symbol)) * 2, dtype="float32") / 8
    scale = T.of_data(levels, counts, lambda x: (np.floor(x / 4) * 3 - np.floor(np.sqrt(abs(x))) * 2) / 8)
    return T.elementwise("add", T.elementwise("mul", m.lookup(coarse, table), scale), m.lookup(fine, table))


KINDS = [linear, siblings, factorization_machine, matrix_factorization, wide_and_deep, tied_bags, integer_formulas]
