"""The built-in networks. Each is a function from `Inputs` to scores, as one of your own would be."""

from __future__ import annotations

from typing import Any

import symrt as mx
from symrt.models.errors import BadValue
from symrt.models.inputs import Inputs

sym: Any = mx.sym
Symbol = mx.sym.Symbol

__all__ = ["dcn", "deepfm", "ffm", "fm", "linear"]


def linear(x: Inputs) -> Symbol:
    """Logistic, softmax or linear regression.

    Parameters
    ----------
    x
        The features of a batch.
    """
    return x.linear()


def fm(x: Inputs) -> Symbol:
    """A factorization machine (Rendle, 2010): each pair of features adds the product of their vectors.

    Parameters
    ----------
    x
        The features of a batch.
    """
    # The square of the total holds each pair twice, and each feature once with itself.
    pairs = (sym.square(x.total("factors", x.factors)) - x.total("factors", x.factors, squared=True)) / 2
    return x.linear() + _summed(pairs, x.outputs)


def ffm(x: Inputs) -> Symbol:
    """A field-aware factorization machine (Juan and others, 2016): a feature has a vector for each other field.

    Parameters
    ----------
    x
        The features of a batch.
    """
    if x.fields < 2:
        raise BadValue("model='ffm' needs a table of two or more columns; a sparse matrix is one field")
    size = max(x.factors // 4, 1)
    vectors = sym.reshape(x.embed("factors", x.fields * size), (0, x.fields, x.fields, size))
    others = sym.reshape(1 - sym.eye(x.fields), (1, x.fields, x.fields, 1))
    pairs = sym.broadcast_mul(vectors * sym.swapaxes(vectors, 1, 2), others) / 2
    return x.linear() + _summed(sym.flatten(pairs), x.outputs)


def deepfm(x: Inputs) -> Symbol:
    """DeepFM (Guo and others, 2017): a factorization machine, plus layers on the same vectors.

    Parameters
    ----------
    x
        The features of a batch.
    """
    return fm(x) + sym.FullyConnected(_layers(_side_by_side(x)), num_hidden=x.outputs, name="deep")


def dcn(x: Inputs) -> Symbol:
    """A deep and cross network (Wang and others, 2021), whose cross layers have a low rank.

    Parameters
    ----------
    x
        The features of a batch.
    """
    first = crossed = _side_by_side(x)
    width = x.fields * x.factors + x.number_count
    for depth in range(2):
        narrow = sym.FullyConnected(crossed, num_hidden=32, no_bias=True, name=f"narrow{depth}")
        crossed = crossed + first * sym.FullyConnected(narrow, num_hidden=width, name=f"cross{depth}")
    return x.linear() + sym.FullyConnected(sym.concat(crossed, _layers(first)), num_hidden=x.outputs, name="deep")


def _side_by_side(x: Inputs) -> Symbol:
    vectors = sym.flatten(x.embed("factors", x.factors))
    return vectors if x.numbers is None else sym.concat(vectors, x.numbers)


def _layers(hidden: Symbol) -> Symbol:
    for depth, width in enumerate((64, 32)):
        hidden = sym.relu(sym.FullyConnected(hidden, num_hidden=width, name=f"hidden{depth}"))
    return hidden


def _summed(pairs: Symbol, outputs: int) -> Symbol:
    """With several classes, each weighs the terms in its own way."""
    if outputs == 1:
        return sym.sum(pairs, axis=1, keepdims=True)
    return sym.FullyConnected(pairs, num_hidden=outputs, no_bias=True, name="pairs")
