"""einsum, as a series of products of two operands each."""

from __future__ import annotations

import itertools
import math
import re
import string
from collections.abc import Sequence
from typing import NamedTuple

from symrt.ops.core import attributes as attr
from symrt.ops.core.attributes import Attrs
from symrt.ops.core.builder import Application, Builder, Value
from symrt.ops.core.elementwise import same_or_masked
from symrt.ops.core.inference import UNKNOWN, Shapes, describe_shape, from_inputs
from symrt.ops.core.record import ANY, StorageRule, define
from symrt.ops.core.sizes import estimate
from symrt.ops.library.axes import move_axes
from symrt.storage.buffers import CSR, DENSE
from symrt.storage.device import Shape
from symrt.storage.errors import MXNetError

_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")


def spell_out(subscripts: str, shapes: Sequence[Shape | None]) -> list[str] | None:
    """A letter for each axis of each input, and last of the output. None if that needs a rank that is not known."""
    given, arrow, result = subscripts.replace(" ", "").partition("->")
    terms = given.split(",")
    if not all(map(_TERM.fullmatch, [*terms, result])) or len(terms) != len(shapes):
        raise MXNetError(f"{subscripts!r:.100} are not subscripts for {len(shapes)} operands, such as 'ij,jk->ik'")
    if not arrow:
        result = "..." + "".join(sorted(letter for letter in given if letter.isalpha() and given.count(letter) == 1))
    letters = result.replace("...", "")
    if len(set(letters)) < len(letters) or not set(letters) <= set(given):
        raise MXNetError(f"each letter of the result {result!r} must stand once there, and in some operand")
    if any("..." in term and shape is None for term, shape in zip(terms, shapes)):
        return None
    counts = [max(len(shape or ()) - len(term) + 3, 0) if "..." in term else 0 for term, shape in zip(terms, shapes)]
    unused = "".join(letter for letter in string.ascii_letters if letter not in given)[: max(counts)]
    if max(counts) > len(unused) or (unused and "..." not in result):
        raise MXNetError(f"the result of {subscripts!r:.100} has no place for the axes that '...' stands for")
    terms = [term.replace("...", unused[len(unused) - count :]) for term, count in zip(terms, counts)]
    return [*terms, result.replace("...", unused)]


def _shape(shapes: Shapes) -> None:
    if (terms := spell_out(shapes.attrs.subscripts, shapes.inputs)) is None:
        return
    sizes: dict[str, int] = {}
    for term, shape in zip(terms, [*shapes.inputs, *shapes.outputs]):
        if shape is None or (not term and shape == (1,)):
            continue
        if len(term) != len(shape):
            raise MXNetError(f"{term!r} does not name each axis of an array of shape {describe_shape(shape)}")
        for letter, size in zip(term, shape):
            if size != UNKNOWN and sizes.setdefault(letter, size) != size:
                raise MXNetError(
                    f"the axis {letter!r} of {','.join(terms[:-1])} has the sizes {sizes[letter]} and {size}"
                )
    *inputs, out = (tuple(sizes.get(letter, UNKNOWN) for letter in term) or (1,) for term in terms)
    for i, shape in enumerate(inputs):
        shapes.set_input(i, shape)
    shapes.set_output(0, out)


class _Operand(NamedTuple):
    """With no letters, the value has the shape (1,)."""

    value: Value
    letters: str

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.letters, self.value.shape))


def _among(letters: str, others: str) -> str:
    return "".join(letter for letter in dict.fromkeys(letters) if letter in others)


def _arranged(b: Builder, operand: _Operand, *groups: str) -> Value:
    """The operand with an axis for each group of its letters."""
    order = [operand.letters.index(letter) for letter in "".join(groups)]
    value = operand.value if order == sorted(order) else move_axes(b, operand.value, order)
    return b.reshape(value, tuple(math.prod(operand.sizes[letter] for letter in group) for group in groups) or (1,))


def _simplified(b: Builder, operand: _Operand, needed: str) -> _Operand:
    """Take the diagonal of each repeated letter, and sum over those that are not needed."""
    value, letters = operand
    while repeated := [letter for letter in letters if letters.count(letter) > 1]:
        first, last = letters.index(repeated[0]), letters.rindex(repeated[0])
        value = b.apply("diag", value, axis1=first, axis2=last)
        letters = letters[:first] + letters[first + 1 : last] + letters[last + 1 :] + repeated[0]
    if axes := [axis for axis, letter in enumerate(letters) if letter not in needed]:
        value = b.apply("sum", value, axis=axes)
    return _Operand(value, _among(letters, needed))


def _product(b: Builder, left: _Operand, right: _Operand, result: str) -> _Operand:
    (lhs, first), (rhs, second) = left, right
    summed = [letter for letter in first if letter not in result]
    if lhs.stype == CSR and len(second) == 2 and len(summed) == 1 and len(result) == 2:
        flips = {"transpose_a": first[0] in summed, "transpose_b": second[1] in summed}
        return _Operand(b.apply("dot", lhs, rhs, forward_stype=DENSE, **flips), _among(first + second, result))
    return _Operand(b.apply("_contract", lhs, rhs, terms=(first, second, result)), result)


def _lower(b: Builder, node: Application) -> Value:
    *terms, result = spell_out(node.attrs.subscripts, [value.shape for value in node.inputs]) or [""]
    operands = [
        _simplified(
            b, _Operand(b.cast(value, node.output.dtype), terms[i]), "".join([*terms[:i], *terms[i + 1 :], result])
        )
        for i, value in enumerate(node.inputs)
    ]
    sizes = {letter: estimate(size) for operand in operands for letter, size in operand.sizes.items()}

    def kept(pair: Sequence[int]) -> str:
        others = "".join(operand.letters for i, operand in enumerate(operands) if i not in pair)
        return _among(result + others, "".join(operands[i].letters for i in pair))

    while len(operands) > 1:
        # The pair with the smallest product goes first.
        pairs = itertools.combinations(range(len(operands)), 2)
        i, j = min(pairs, key=lambda pair: math.prod(sizes[letter] for letter in kept(pair)))
        operands[i] = _product(b, operands[i], operands[j], kept((i, j)))
        del operands[j]
    return _arranged(b, operands[0], *result)


define(
    "_npi_einsum",
    "NumPy's einsum: see `sym.einsum`. Axes that share a letter must have one size. "
    "Integers beside floats become floats.",
    variadic="num_args",
    attrs={"num_args": attr.integer(minimum=1), "subscripts": attr.text()},
    shape=_shape,
    dtype=same_or_masked,
    storage=[StorageRule((CSR, ANY), DENSE, note="a matrix product; otherwise the input is made dense")],
    lower=_lower,
)


def _contracted_shape(attrs: Attrs, lhs: Shape, rhs: Shape) -> Shape:
    sizes = dict(zip(attrs.terms[0], lhs)) | dict(zip(attrs.terms[1], rhs))
    return tuple(sizes[letter] for letter in attrs.terms[2])


def _lower_contraction(b: Builder, node: Application) -> Value:
    *terms, result = node.attrs.terms
    left, right = map(_Operand, node.inputs, terms)
    shared = _among(left.letters, right.letters)
    batch, summed = _among(result, shared), "".join(letter for letter in shared if letter not in result)
    rows, columns = ("".join(letter for letter in term if letter not in shared) for term in terms)
    if not summed or not (rows or columns) or (batch and not (rows and columns)):
        # A stack of products with a vector is quicker as one fused loop.
        order = _among(max(terms, key=len), result + summed) if summed else result
        factors = [_arranged(b, one, *(_among(letter, one.letters) for letter in order)) for one in (left, right)]
        products = b.map(lambda x, y: x * y, *factors)
        kept = tuple(1 if letter in summed else size for letter, size in zip(order, products.shape)) or (1,)
        product, letters = b.sum_to(products, kept), _among(order, result)
    else:
        # An operand whose summed axes are on the wrong side is transposed by the product, which copies nothing.
        flip_left, flip_right = left.letters.endswith(summed + rows), right.letters.endswith(columns + summed)
        lead = [batch] if batch else []
        lhs = _arranged(b, left, *lead, *((summed, rows) if flip_left else (rows, summed)))
        rhs = _arranged(b, right, *lead, *((columns, summed) if flip_right else (summed, columns)))
        product = b.apply("batch_dot" if batch else "dot", lhs, rhs, transpose_a=flip_left, transpose_b=flip_right)
        letters = batch + rows + columns
    sizes = left.sizes | right.sizes
    product = b.reshape(product, tuple(sizes[letter] for letter in letters) or (1,))
    return _arranged(b, _Operand(product, letters), *result)


def _contraction_gradient(b: Builder, node: Application, i: int) -> Value:
    terms = node.attrs.terms
    return b.apply("_contract", node.grad, node.inputs[1 - i], terms=(terms[2], terms[1 - i], terms[i]))


def _contraction_rows(node: Application) -> Sequence[int]:
    *terms, result = node.attrs.terms
    if not result or any(result[0] in term[1:] for term in terms):
        return ()
    return [i for i, term in enumerate(terms) if result[0] in term]


define(
    "_contract",
    "The einsum of two operands, in which each letter stands in at least two of the three `terms`, and once in each.",
    internal=True,
    inputs=("lhs", "rhs"),
    attrs={"terms": attr.opaque()},
    shape=from_inputs(_contracted_shape),
    lower=_lower_contraction,
    gradient=_contraction_gradient,
    rowwise=_contraction_rows,
)
