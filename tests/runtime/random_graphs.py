"""Seeded random graphs of mixed storage, each with a twin in plain float64 NumPy."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse

import symrt as mx
from symrt import sym

UNARY = [
    (sym.square, np.square),
    (sym.tanh, np.tanh),
    (sym.sin, np.sin),
    (sym.negative, np.negative),
    (sym.identity, np.copy),
    (sym.sigmoid, lambda x: 1 / (1 + np.exp(-x))),
    (lambda x: x * 0.7, lambda x: x * 0.7),
    (lambda x: x + 0.3, lambda x: x + 0.3),
    (sym.softmax, lambda x: np.exp(x) / np.exp(x).sum(1, keepdims=True)),
    (lambda x: sym.cast_storage(x, stype="default"), np.copy),
    (lambda x: sym.reshape(sym.reshape(x, shape=(0, 1, -1)), shape=(0, -1)), np.copy),
]
SAME_SHAPE = [(sym.elemwise_add, np.add), (sym.elemwise_sub, np.subtract), (sym.elemwise_mul, np.multiply)]
BROADCASTING = [(sym.broadcast_add, np.add), (sym.broadcast_mul, np.multiply)]


@dataclass
class Term:
    symbol: object
    shape: tuple
    function: object
    operands: tuple

    def value(self, arguments, known):
        if id(self) not in known:
            operands = [operand.value(arguments, known) for operand in self.operands]
            known[id(self)] = self.function(*operands) if operands else arguments[self.symbol.name]
        return known[id(self)]


class RandomGraph:
    """Row-wise functions of tall tables, read by sparse batches, and dense functions of what was read."""

    def __init__(self, seed, batch=6, height=40, dtype=np.float64):
        self.rng, self.dtype = np.random.default_rng(seed), dtype
        self.batch, self.height, self.width = batch, height, self.pick([1, 3, 4])
        self.values, self.stypes, self.parameters, self.makers = {}, {}, [], {}
        self.matrices = [self.input("csr", self.draw_matrix) for _ in range(2)]
        self.ids = [self.input("default", self.draw_ids) for _ in range(2)]
        tables = [self.parameter((height, self.width), self.pick(["default", "row_sparse"])) for _ in range(2)]
        for _ in range(self.rng.integers(5)):
            tables.append(self.combine(tables))
        rows = [self.read(self.pick(tables[-3:])) for _ in range(self.rng.integers(1, 4))]
        for _ in range(self.rng.integers(6)):
            rows.append(self.combine(rows) if self.rng.random() < 0.8 else self.join(tables))
        self.outputs = [rows[-1], self.pick(rows + tables[2:3])]
        self.symbol = sym.Group([term.symbol for term in self.outputs])
        self.parameters = [name for name in self.parameters if name in self.symbol.list_arguments()]

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def draw_matrix(self):
        density = self.pick([0, 1, 3]) / self.height
        return scipy.sparse.random(self.batch, self.height, density, random_state=self.rng).toarray()

    def draw_ids(self):
        return self.rng.integers(0, self.pick([3, self.height]), self.batch)

    def variable(self, stype, value):
        name = f"v{len(self.values)}"
        self.values[name], self.stypes[name] = value.astype(self.dtype), stype
        return Term(sym.var(name, stype=stype), value.shape, None, ())

    def input(self, stype, draw):
        term = self.variable(stype, draw())
        self.makers[term.symbol.name] = draw
        return term

    def parameter(self, shape, stype="default"):
        value = self.rng.uniform(-1, 1, shape)
        if stype == "row_sparse" and self.rng.random() < 0.5:
            value[self.rng.random(shape[0]) < 0.3] = 0
        term = self.variable(stype, value)
        self.parameters.append(term.symbol.name)
        return term

    def new_batch(self):
        self.values.update({name: draw().astype(self.dtype) for name, draw in self.makers.items()})

    def apply(self, pair, *operands):
        shape = pair[1](*(np.zeros(operand.shape) for operand in operands)).shape
        return Term(pair[0](*(operand.symbol for operand in operands)), shape, pair[1], operands)

    def combine(self, terms):
        a, b, kind = terms[-1], self.pick(terms), self.rng.integers(7)
        if kind < 2:
            return self.apply(self.pick(UNARY), self.pick([a, b]))
        if kind == 2 and a.shape == b.shape:
            return self.apply(self.pick(SAME_SHAPE), a, b)
        if kind == 3 and (a.shape == b.shape or 1 in (a.shape[1], b.shape[1])):
            return self.apply(self.pick(BROADCASTING), a, b)
        if kind == 4:
            operator, power = self.pick([(sym.sum, 1), (sym._internal._square_sum, 2)])
            return self.apply((lambda x: operator(x, axis=1, keepdims=True), lambda x: (x**power).sum(1)[:, None]), a)
        if kind == 5:
            return self.apply((sym.dot, np.matmul), a, self.parameter((a.shape[1], self.width)))
        return self.apply(self.pick(BROADCASTING), a, self.parameter(a.shape[1:]))

    def look_up(self, table):
        sparse_grad = self.pick([False, True])
        pair = (lambda w, ids: sym.take(w, ids, sparse_grad=sparse_grad), lambda w, ids: w[ids.astype(int)])
        return self.apply(pair, table, self.pick(self.ids))

    def read(self, table):
        if self.rng.random() < 0.3:
            return self.look_up(table)
        matrix = self.pick(self.matrices)
        if self.rng.random() < 0.4:
            matrix = self.apply(self.pick(UNARY[:4]), matrix)
        elif self.rng.random() < 0.2:
            matrix = self.apply(self.pick(SAME_SHAPE), *self.matrices)
        return self.apply((sym.dot, np.matmul), matrix, table)

    def join(self, tables):
        parts = [self.look_up(self.pick(tables)) for _ in range(3)]
        return self.apply((sym.concat, lambda *arrays: np.concatenate(arrays, 1)), *parts)

    def evaluate(self, changes=None):
        arguments, known = {name: value.astype(float) for name, value in self.values.items()} | (changes or {}), {}
        return [term.value(arguments, known) for term in self.outputs]

    def arrays(self, ctx, names=None):
        used = [name for name in self.symbol.list_arguments() if names is None or name in names]
        return {name: mx.nd.array(self.values[name], ctx, self.dtype).tostype(self.stypes[name]) for name in used}

    def bind(self, ctx, req="write"):
        arrays = self.arrays(ctx)
        executor = self.symbol.simple_bind(
            ctx,
            grad_req=dict.fromkeys(self.parameters, req),
            type_dict=dict.fromkeys(arrays, self.dtype),
            fallback="allow",
            **{name: array.shape for name, array in arrays.items()},
        )
        executor.copy_params_from(arrays)
        return executor

    def step(self, executor, heads, ctx):
        """The outputs, and the gradient arrays by name."""
        outputs = executor.forward(is_train=True, **self.arrays(ctx, self.makers))
        executor.backward([mx.nd.array(head, ctx, self.dtype) for head in heads])
        return [output.asnumpy() for output in outputs], {name: executor.grad_dict[name] for name in self.parameters}

    def draw_heads(self):
        return [self.rng.uniform(0.5, 1.5, term.shape).astype(self.dtype) for term in self.outputs]
