"""Operators on Terms. Each states its symbol, its NumPy formula, and which rows its gradient stores.

Storage matters because it decides what a lazy optimizer learns, so no rewrite may change it.
"""

import itertools
import operator

import numpy as np

import symrt as mx
from tests.whole_runs.reference import ROUNDING, Term, made_dense

S = mx.sym


def as_it_arrives(rows):
    return rows


def sum_to(gradient, shape):
    gradient = gradient.sum(tuple(range(gradient.ndim - len(shape))))
    return gradient.sum(tuple(axis for axis, length in enumerate(shape) if length == 1), keepdims=True)


def unchanged(symbol, term, **storage):
    """Another symbol for the same values, such as one operator for what `term` composes of several."""
    return Term(symbol, term.width, (term,), lambda x: (x, [lambda g, c: g]), **storage)


# Elementwise

ALWAYS, IF_ROW_SPARSE, NEVER = "always", "if the input is row_sparse", "never"

# The symbol, the function, its slope, whether a row_sparse input stays so, and when a row_sparse gradient does.
UNARY = {
    "negative": (operator.neg, operator.neg, lambda x: -1, True, ALWAYS),
    "scaled": (lambda x: x * 0.75, lambda x: x * 0.75, lambda x: 0.75, True, ALWAYS),
    "shifted": (lambda x: x + 0.25, lambda x: x + 0.25, lambda x: 1, False, ALWAYS),
    "exp": (S.exp, np.exp, np.exp, False, ALWAYS),
    "square": (S.square, np.square, lambda x: 2 * x, True, IF_ROW_SPARSE),
    "power": (lambda x: x**2, np.square, lambda x: 2 * x, False, NEVER),
    "tanh": (S.tanh, np.tanh, lambda x: np.cosh(x) ** -2, True, NEVER),
    "sigmoid": (S.sigmoid, lambda x: 1 / (1 + np.exp(-x)), lambda x: 0.25 * np.cosh(x / 2) ** -2, False, NEVER),
    "sqrt": (S.sqrt, np.sqrt, lambda x: 0.5 / np.sqrt(x), True, NEVER),
}


def unary(name, term):
    build, function, slope, keeps_zero, keeps_gradient = UNARY[name]
    keeps_rows = keeps_gradient == ALWAYS or (keeps_gradient == IF_ROW_SPARSE and term.is_row_sparse)
    return Term(
        build(term.symbol),
        term.width,
        (term,),
        lambda x: (function(x), [lambda g, c: g * c(slope(x))]),
        as_it_arrives if keeps_rows else made_dense,
        is_row_sparse=keeps_zero and term.is_row_sparse,
    )


def affine(term, factor, shift=0):
    symbol = term.symbol * factor + shift if shift else term.symbol * factor
    return Term(
        symbol,
        term.width,
        (term,),
        lambda x: (x * factor + shift, [lambda g, c: g * c(factor)]),
        as_it_arrives,
        is_row_sparse=term.is_row_sparse and not shift,
    )


def relu(term):
    def rule(x):
        # Rounding may put a near tie on either side, so the whole gradient is in doubt there.
        is_tie = (abs(x) < 1e-5) & (x != 0)
        return np.maximum(x, 0), [lambda g, c: g * (c(1.0 * (x > 0)) + is_tie * (c(-1) + c(1)) / ROUNDING)]

    stored = as_it_arrives if term.is_row_sparse else made_dense
    return Term(S.relu(term.symbol), term.width, (term,), rule, stored, is_row_sparse=term.is_row_sparse)


# The function, and its slopes by each operand.
BINARY = {
    "add": (operator.add, lambda a, b: (1, 1)),
    "sub": (operator.sub, lambda a, b: (1, -1)),
    "mul": (operator.mul, lambda a, b: (b, a)),
    "div": (operator.truediv, lambda a, b: (1 / b, -a / b**2)),
}


def _binary_rule(name):
    function, slopes = BINARY[name]

    def rule(a, b):
        by_a, by_b = slopes(a, b)
        pulls = [lambda g, c: sum_to(g * c(by_a), a.shape), lambda g, c: sum_to(g * c(by_b), b.shape)]
        return function(a, b), pulls

    return rule


def elementwise(name, a, b):
    """For "add", "sub" or "mul" of two terms of one shape."""
    symbol, both = BINARY[name][0](a.symbol, b.symbol), (a.is_row_sparse, b.is_row_sparse)
    if name == "mul":
        return Term(symbol, a.width, (a, b), _binary_rule(name), is_row_sparse=any(both))
    return Term(symbol, a.width, (a, b), _binary_rule(name), as_it_arrives, is_row_sparse=all(both))


def broadcast(name, a, b):
    return Term(getattr(S, f"broadcast_{name}")(a.symbol, b.symbol), max(a.width, b.width), (a, b), _binary_rule(name))


def in_float64(name, term):
    inner = unary(name, unchanged(S.cast(term.symbol, dtype="float64"), term))
    return unchanged(S.cast(inner.symbol, dtype="float32"), inner)


def stored_as(stype, term):
    symbol = S.cast_storage(term.symbol, stype=stype)
    return unchanged(symbol, term, stored=as_it_arrives, is_row_sparse=stype == "row_sparse")


# Along a row


def total(term, keepdims=True, mean=False):
    """Sums axis 1: a matrix's columns or, without `keepdims`, the bags of a lookup."""

    def rule(x):
        share = 1 / x.shape[1] if mean else 1

        def pull(g, c):
            return np.broadcast_to(g if keepdims else g[:, None], x.shape) * share

        return x.sum(1, keepdims=keepdims) * share, [pull]

    symbol = (S.mean if mean else S.sum)(term.symbol, axis=1, keepdims=keepdims)
    return Term(symbol, 1 if keepdims else term.width, (term,), rule)


def square_sum(term, height):
    """MXNet's own operator. Given a dense gradient, that of a row_sparse input stores every row."""

    def stored(rows):
        return None if not term.is_row_sparse else np.ones(height, bool) if rows is None else rows

    def rule(x):
        return (x * x).sum(1, keepdims=True), [lambda g, c: g * c(2 * x)]

    symbol = S._internal._square_sum(term.symbol, axis=1, keepdims=True)
    return Term(symbol, 1, (term,), rule, stored, is_row_sparse=term.is_row_sparse)


def softmax(term):
    powers = unary("exp", term)
    return unchanged(S.softmax(term.symbol, axis=-1), broadcast("div", powers, total(powers)))


def _over_root(term, squares, eps):
    return broadcast("div", term, unary("sqrt", affine(squares, 1, eps)))


def l2_normalized(term, eps=0.1):
    return unchanged(S.L2Normalization(term.symbol, eps=eps), _over_root(term, total(unary("square", term)), eps))


def layer_norm(term, gamma, beta, eps=0.1):
    centred = broadcast("sub", term, total(term, mean=True))
    scaled = broadcast("mul", _over_root(centred, total(unary("square", centred), mean=True), eps), gamma)
    return unchanged(S.LayerNorm(term.symbol, gamma.symbol, beta.symbol, eps=eps), broadcast("add", scaled, beta))


def dot(term, matrix):
    def rule(a, b):
        return a @ b, [lambda g, c: g @ c(b).T, lambda g, c: c(a).T @ g]

    return Term(S.dot(term.symbol, matrix.symbol), matrix.width, (term, matrix), rule)


def fully_connected(term, weight, bias):
    def rule(x, w, b):
        return x @ w.T + b, [lambda g, c: g @ c(w), lambda g, c: g.T @ c(x), lambda g, c: g.sum(0)]

    symbol = S.FullyConnected(term.symbol, weight.symbol, bias.symbol, num_hidden=bias.width)
    return Term(symbol, bias.width, (term, weight, bias), rule)


# Rearranging a row


def _columns(symbol, term, start, stop):
    def rule(x):
        return x[:, start:stop], [lambda g, c: np.pad(g, [(0, 0), (start, x.shape[1] - stop)])]

    return Term(symbol, stop - start, (term,), rule)


def columns(term, start, stop):
    return _columns(S.slice_axis(term.symbol, axis=1, begin=start, end=stop), term, start, stop)


def split(term, count):
    parts, width = S.split(term.symbol, num_outputs=count, axis=1), term.width // count
    return [_columns(parts[i], term, i * width, (i + 1) * width) for i in range(count)]


def concat(terms):
    bounds = list(itertools.accumulate((term.width for term in terms), initial=0))
    pulls = [lambda g, c, span=span: g[:, slice(*span)] for span in itertools.pairwise(bounds)]
    symbol = S.concat(*(term.symbol for term in terms), dim=1)
    return Term(symbol, bounds[-1], tuple(terms), lambda *parts: (np.hstack(parts), pulls))


def reshape(term, *row_shape):
    def rule(x):
        return x.reshape(len(x), *row_shape), [lambda g, c: g.reshape(x.shape)]

    return Term(S.reshape(term.symbol, shape=(0, *row_shape)), row_shape[-1], (term,), rule)


# Reading a table


def _mask(height, rows):
    return np.bincount(rows.ravel(), minlength=height) > 0


def csr_dot(matrix, table):
    def rule(x, rows):
        return x @ rows, [None, lambda g, c: type(x)((c(x.data), x.indices, x.indptr), x.shape).T @ g]

    symbol = S.dot(matrix.symbol, table.symbol)
    return Term(symbol, table.width, (matrix, table), rule, reads=lambda x, rows: _mask(len(rows), x.indices))


def lookup(ids, table, height, sparse_grad, by_take=False):
    def rule(places, rows):
        def pull(g, c):
            sums = np.zeros_like(rows)
            np.add.at(sums, places.astype(int), g)
            return sums

        return rows[places.astype(int)], [None, pull]

    def reads(places, rows):
        return _mask(height, places.astype(int)) if sparse_grad else None

    if by_take:
        symbol = S.take(table.symbol, ids.symbol, sparse_grad=sparse_grad)
    else:
        symbol = S.Embedding(ids.symbol, table.symbol, height, table.width, sparse_grad=sparse_grad)
    return Term(symbol, table.width, (ids, table), rule, reads=reads)


def of_data(symbol, term, function):
    """A function of an input, which needs no gradient."""
    return Term(symbol, term.width, (term,), lambda x: (function(x), [None]))
