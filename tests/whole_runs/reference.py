"""Reverse-mode differentiation in float64, with a bound on what float32 may round away. It calls nothing of symrt."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

ROUNDING = 4e-6  # the error allowed in a gradient, as a share of the sum of its terms' sizes
ROUNDING_PER_ROW = 1e-8  # more for each row of the batch, since long sums round more


def made_dense(rows):
    return None


@dataclass(eq=False)
class Term:
    """A symbol, and how NumPy computes the same.

    `rule(*values)` gives the value and, for each input, a function `pull(gradient, c)` that gives its gradient. A pull
    passes every coefficient through `c`, so that it can also add up the sizes of the terms.

    `stored(rows)` takes the mask of rows that this term's gradient stores, and gives that of its inputs' gradients.
    None means dense. A sparse reader has `reads` instead, which gives the mask from the values of its inputs.
    """

    symbol: Any
    width: int
    inputs: tuple = ()
    rule: Callable | None = None
    stored: Callable = made_dense
    reads: Callable | None = None
    is_row_sparse: bool = False
    name: str = field(default="", kw_only=True)  # of a variable


@dataclass
class Gradient:
    value: np.ndarray
    error: np.ndarray
    rows: np.ndarray | None  # the mask of stored rows, or None if it is dense

    def __add__(self, other):
        rows = None if self.rows is None or other.rows is None else self.rows | other.rows
        return Gradient(self.value + other.value, self.error + other.error, rows)

    def __mul__(self, factor):
        return Gradient(self.value * factor, self.error * abs(factor), self.rows)

    def cleared(self):
        return Gradient(0 * self.value, 0 * self.error, None if self.rows is None else np.zeros_like(self.rows))


def size(coefficient):
    """A coefficient near zero may be the difference of larger numbers, and then has their rounding error."""
    return abs(coefficient) + 0.05


def in_order(output):
    """The terms that `output` depends on, each after its inputs."""
    found = {}

    def visit(term):
        if term not in found:
            for source in term.inputs:
                visit(source)
            found[term] = None

    visit(output)
    return list(found)


class Evaluation:
    """A forward pass from the variables' values, by name."""

    def __init__(self, output, variables):
        self.terms, self.values, self.pulls = in_order(output), {}, {}
        for term in self.terms:
            if term.name:
                self.values[term] = variables[term.name]
            else:
                self.values[term], self.pulls[term] = term.rule(*(self.values[source] for source in term.inputs))
        self.output = self.values[output]

    def gradients(self, head, head_size):
        """Each variable's gradient, by name, from that of the output."""
        error = head_size * (ROUNDING + ROUNDING_PER_ROW * len(head))
        found = {self.terms[-1]: Gradient(head, error, None)}
        for term in reversed(self.terms):
            if term.name or term not in found:
                continue
            above = found.pop(term)
            rows = term.reads(*map(self.values.get, term.inputs)) if term.reads else term.stored(above.rows)
            for source, pull in zip(term.inputs, self.pulls[term]):
                if pull is not None:
                    share = Gradient(pull(above.value, lambda coefficient: coefficient), pull(above.error, size), rows)
                    found[source] = found[source] + share if source in found else share
        return {term.name: gradient for term, gradient in found.items()}
