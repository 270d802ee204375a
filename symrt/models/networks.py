"""The built-in networks. Each is a function from `Inputs` to scores, as one of your own would be."""

from __future__ import annotations

import symrt as mx
from symrt.models.errors import BadValue
from symrt.models.inputs import Inputs

sym = mx.sym
Symbol = mx.sym.Symbol

__all__ = ["dcn", "deepfm", "ffm", "fm", "linear"]

MEANS_PREFIX = "means_"  # of the parameters that read the label means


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
    pairs = (x.total("factors", x.factors) ** 2 - x.total("factors", x.factors, squared=True)) / 2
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
    vectors = x.embed("factors", x.fields * size).reshape(-1, x.fields, x.fields, size)
    others = 1 - sym.eye(x.fields)
    pairs = vectors * vectors.swapaxes(1, 2) * others[None, :, :, None] / 2
    return x.linear() + _summed(pairs.flatten(), x.outputs)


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
    both = sym.concat([crossed, _layers(first)], axis=1)
    return x.linear() + sym.FullyConnected(both, num_hidden=x.outputs, name="deep")


def of_label_means(outputs: int) -> Symbol:
    """What the input `means` adds to the scores of any network.

    Parameters
    ----------
    outputs
        The number of scores for each row.
    """
    hidden = _layers(sym.Variable("means"), MEANS_PREFIX)
    return sym.FullyConnected(hidden, num_hidden=outputs, name=f"{MEANS_PREFIX}deep")


def _side_by_side(x: Inputs) -> Symbol:
    vectors = x.embed("factors", x.factors).flatten()
    return vectors if x.numbers is None else sym.concat([vectors, x.numbers], axis=1)


def _layers(hidden: Symbol, prefix: str = "") -> Symbol:
    for depth, width in enumerate((64, 32)):
        hidden = sym.relu(sym.FullyConnected(hidden, num_hidden=width, name=f"{prefix}hidden{depth}"))
    return hidden


def _summed(pairs: Symbol, outputs: int) -> Symbol:
    """With several classes, each weighs the terms in its own way."""
    if outputs == 1:
        return pairs.sum(axis=1, keepdims=True)
    return sym.FullyConnected(pairs, num_hidden=outputs, no_bias=True, name="pairs")
