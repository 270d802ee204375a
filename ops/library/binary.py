"""Arithmetic and comparison of two operands. One formula gives the same-shape, broadcasting and scalar operators."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from symrt.ops.core import attributes as attr
from symrt.ops.core import formula as f
from symrt.ops.core.builder import Application, Builder, Value
from symrt.ops.core.elementwise import SPARSE, Adjustment, Formula, as_it_arrives, elementwise, keeps_zero, zero_if
from symrt.ops.core.formula import Expr, Operand
from symrt.ops.core.inference import Dtypes, broadcast_shapes, from_inputs
from symrt.ops.core.misfits import Misfit, divides, either, has_fractions, has_fractions_if, on_bools
from symrt.ops.core.record import ANY, StorageRule, define, every_input, pass_gradient
from symrt.ops.internal.checks import require
from symrt.ops.library.broadcasting import define_python_operator
from symrt.ops.library.unary import nearest
from symrt.storage.buffers import CSR, DENSE, ROW_SPARSE
from symrt.storage.device import Shape


@dataclass(frozen=True)
class BinaryFormula:
    """A function of a and b. A derivative takes the gradient g, a, b and the output y."""

    words: str  # with {} for the operands
    forward: Formula
    by_left: Formula | None = None
    by_right: Formula | None = None
    takes_masks: bool = False  # see `elementwise`
    misfit: Misfit | None = None

    def same_shape(self, name: str, **fields: Any) -> None:
        self._define(name, "for arrays of one shape", **fields)

    def broadcasting(self, name: str, **fields: Any) -> None:
        shape = from_inputs(lambda _, *shapes: broadcast_shapes(*shapes))
        self._define(name, "broadcast together", shape=shape, rowwise=inputs_with_rows, **fields)

    def _define(self, name: str, how: str, **fields: Any) -> None:
        doc = f"{self.words.format('lhs', 'rhs')}, {how}." + " One may hold integers beside floats." * self.takes_masks
        formulas = self.forward, self.by_left, self.by_right
        elementwise(
            name, doc, *formulas, inputs=("lhs", "rhs"), takes_masks=self.takes_masks, misfit=self.misfit, **fields
        )

    def scalar(self, name: str, reflected: bool = False, **fields: Any) -> None:
        def operands(x: Any, scalar: Any) -> tuple[Any, Any]:
            return (scalar, x) if reflected else (x, scalar)

        fields["misfit"] = either(fields.get("misfit", self.misfit), None if fields.get("gives_mask") else on_bools)
        derivative = self.by_right if reflected else self.by_left
        elementwise(
            name,
            self.words.format(*operands("data", "scalar")) + ".",
            lambda x, scalar: self.forward(*operands(x, f.constant(scalar))),
            derivative and (lambda g, x, y, scalar: derivative(g, *operands(x, f.constant(scalar)), y)),
            settings={"scalar": attr.number(1)},
            attrs={"is_int": attr.flag(True)},
            **fields,
        )


def inputs_with_rows(node: Application) -> list[int]:
    out = node.output
    return [i for i, value in enumerate(node.inputs) if value.rank == out.rank and value.shape[0] == out.shape[0]]


def _modulo(a: Expr, b: Expr) -> Expr:
    rest = f.fmod(a, b)
    differs_in_sign = ((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0))
    return zero_if(f.equal(b, 0), f.where(differs_in_sign, rest + b, rest))


def _floor_divide(a: Expr, b: Expr) -> Expr:
    """It agrees with `_modulo`. Taking the rest off first keeps integers exact, and floats from rounding up."""
    rest = f.fmod(a, b)
    whole = nearest((a - rest) / b)
    differs_in_sign = ((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0))
    return f.where(f.equal(b, 0), a / b, f.where(differs_in_sign, whole - 1, whole))


def _power(a: Expr, b: Expr) -> Expr:
    # The commonest exponents have vector code, which pow does not.
    return {1: a, 2: a * a, 3: a * a * a}.get(b.value, f.power(a, b)) if b.name == "constant" else f.power(a, b)


def _power_by_base(g: Expr, a: Expr, b: Expr, y: Expr) -> Expr:
    if b.name == "constant":
        return g * b * _power(a, f.constant(b.value - 1)) if b.value else f.constant(0)
    return zero_if(f.equal(b, 0), g * b * f.power(a, b - 1))


def _per_length(side: Expr, length: Expr) -> Expr:
    return zero_if(f.equal(length, 0), side / length)


ADD = BinaryFormula("{} + {}", operator.add, lambda g, a, b, y: g, lambda g, a, b, y: g)
SUBTRACT = BinaryFormula("{} - {}", operator.sub, lambda g, a, b, y: g, lambda g, a, b, y: -g, misfit=on_bools)
MULTIPLY = BinaryFormula("{} * {}", operator.mul, lambda g, a, b, y: g * b, lambda g, a, b, y: g * a, takes_masks=True)
DIVIDE = BinaryFormula(
    "{} / {}",
    operator.truediv,
    lambda g, a, b, y: g / b,
    lambda g, a, b, y: -g * (a / b) / b,
    takes_masks=True,
    misfit=divides,
)
POWER = BinaryFormula("{} ** {}", _power, _power_by_base, lambda g, a, b, y: zero_if(f.equal(a, 0), g * y * f.log(a)))
MAXIMUM = BinaryFormula(
    "The larger of {} and {}", f.maximum, lambda g, a, b, y: zero_if(a < b, g), lambda g, a, b, y: f.where(a < b, g, 0)
)
MINIMUM = BinaryFormula(
    "The smaller of {} and {}", f.minimum, lambda g, a, b, y: zero_if(a > b, g), lambda g, a, b, y: f.where(a > b, g, 0)
)
HYPOT = BinaryFormula(
    "sqrt({}**2 + {}**2)",
    f.hypot,
    lambda g, a, b, y: g * _per_length(a, y),
    lambda g, a, b, y: g * _per_length(b, y),
    misfit=has_fractions,
)
MODULO = BinaryFormula(
    "{} % {}, which has the divisor's sign and is 0 for a divisor of 0",
    _modulo,
    lambda g, a, b, y: g,
    lambda g, a, b, y: zero_if(f.equal(b, 0), -g * f.floor(a / b)),
)
FLOOR_DIVIDE = BinaryFormula("{} // {}, the quotient rounded down", _floor_divide)

_UNION = [StorageRule(stype, stype, pattern="union") for stype in SPARSE]
_WITH_DENSE = [pair for stype in SPARSE for pair in ((DENSE, stype), (stype, DENSE))]
_DENSE_RESULT = [StorageRule(pair, DENSE, pattern="dense") for pair in _WITH_DENSE]
_ROWS_TO_DENSE = [*_DENSE_RESULT, StorageRule(ROW_SPARSE, DENSE, pattern="dense")]
_PRODUCT = [
    StorageRule(ROW_SPARSE, ROW_SPARSE, pattern="union"),  # results are not pruned
    StorageRule(CSR, CSR, pattern="intersection"),
    *(StorageRule((DENSE, stype), stype, pattern=1) for stype in SPARSE),
    *(StorageRule((stype, DENSE), stype, pattern=0) for stype in SPARSE),
]


def _fits_left(_: Any, shapes: Sequence[Shape | None]) -> bool:
    left, right = shapes
    return left is None or right is None or broadcast_shapes(left, right) == left


_SCALED_CSR = [StorageRule((CSR, DENSE), CSR, when=_fits_left, note="rhs broadcasts to lhs", pattern=0)]
_SHIFTED_CSR = [StorageRule(pair, DENSE, pattern="dense") for pair in ((CSR, DENSE), (DENSE, CSR))]
_SHIFT = [
    *keeps_zero(lambda attrs, _: attrs.scalar == 0, "scalar is 0"),
    *(StorageRule((stype,), DENSE, pattern="dense") for stype in SPARSE),
]


def _at_csr_factor(node: Application, i: int) -> int | None:
    other = 1 - i
    if node.inputs[0] is node.inputs[1] and node.inputs[0].stype == CSR:
        return 1  # the slope of x * x is 0 wherever x is
    return (
        1 + other if (node.grad.stype, node.inputs[i].stype, node.inputs[other].stype) == (DENSE, DENSE, CSR) else None
    )


for _function, _name, _short in ((ADD, "add", "plus"), (SUBTRACT, "sub", "minus")):
    _function.same_shape(
        f"elemwise_{_name}", aliases=(f"_{_short}",), storage=_UNION + _DENSE_RESULT, gradient_pattern=as_it_arrives
    )
    _function.broadcasting(f"broadcast_{_name}", aliases=(f"broadcast_{_short}",), storage=_SHIFTED_CSR)
    _function.scalar(f"_{_short}_scalar", storage=_SHIFT, gradient_pattern=as_it_arrives)
SUBTRACT.scalar("_rminus_scalar", reflected=True, gradient_pattern=as_it_arrives)

MULTIPLY.same_shape("elemwise_mul", aliases=("_mul",), storage=_PRODUCT, gradient_pattern=_at_csr_factor)
DIVIDE.same_shape("elemwise_div", aliases=("_div",), storage=_ROWS_TO_DENSE)
for _function, _name in ((MULTIPLY, "mul"), (DIVIDE, "div")):
    _function.broadcasting(f"broadcast_{_name}", storage=_SCALED_CSR)
    _function.scalar(f"_{_name}_scalar", storage=keeps_zero(), gradient_pattern=as_it_arrives)
DIVIDE.scalar("_rdiv_scalar", reflected=True)
for _name in ("add", "sub", "mul", "div"):
    define_python_operator(f"elemwise_{_name}", f"broadcast_{_name}", commutes=_name == "mul")

for _function, _name, _storage in (
    (POWER, "power", _ROWS_TO_DENSE),
    (MAXIMUM, "maximum", _UNION),
    (MINIMUM, "minimum", _UNION),
    (HYPOT, "hypot", _UNION),
    (MODULO, "mod", []),
    (FLOOR_DIVIDE, "floor_divide", []),
):
    _function.same_shape(f"_{_name}", storage=_storage)
    _function.broadcasting(f"broadcast_{_name}")
    define_python_operator(f"_{_name}", f"broadcast_{_name}")
    if _function is not POWER:
        _function.scalar(f"_{_name}_scalar")


def _power_gradient_pattern(node: Application, i: int) -> int | None:
    """Above the power 1, the slope is 0 wherever x is. A row_sparse gradient would make a table's updates lazy."""
    if node.inputs[0].stype != CSR:
        return None
    return 1 if node.attrs.scalar > 1 else 0 if node.grad.stype == CSR else None


POWER.scalar(
    "_power_scalar",
    storage=[
        replace(rule, dense_in_mxnet=True)
        for rule in keeps_zero(lambda attrs, _: attrs.scalar > 0, "scalar is above 0")
    ],
    gradient_pattern=_power_gradient_pattern,
    misfit=has_fractions_if(lambda attrs: attrs.scalar < 0),
)
POWER.scalar("_rpower_scalar", reflected=True)
MODULO.scalar("_rmod_scalar", reflected=True)
FLOOR_DIVIDE.scalar("_rfloor_divide_scalar", reflected=True)


def _rounded_down(threshold: float, _: Any) -> float:
    return threshold // 1


def _rounded_up(threshold: float, _: Any) -> float:
    return -(-threshold // 1)


def _widest_or_same(dtypes: Dtypes) -> None:
    known = [dtype for dtype in dtypes.inputs if dtype is not None]
    if len(known) < 2:
        dtypes.unify()
    else:
        dtypes.set_output(0, max(known, key=lambda dtype: (dtype.kind == "f", dtype.itemsize)))


def _widest_or_float(dtypes: Dtypes) -> None:
    """In `(ids != 0) & (x > 0)`, the dtype of the ids says nothing about that of x."""
    known = [dtype for dtype in dtypes.inputs if dtype is not None]
    if len(known) == 2 or all(dtype.kind == "f" for dtype in known):
        _widest_or_same(dtypes)


def _same_or_float(dtypes: Dtypes) -> None:
    """Integers may be compared with floats."""
    known = [dtype for dtype in dtypes.inputs if dtype is not None]
    floats = [dtype for dtype in known if dtype.kind == "f"]
    if len(known) == 2 and len(floats) == 1:
        dtypes.set_output(0, floats[0])
    else:
        dtypes.unify()


def _test(
    name: str,
    words: str,
    mask: Callable[[Expr, Expr], Operand],
    holds: Callable[[float, float], bool],
    adjust: Adjustment | None = None,
    joins_masks: bool = False,
) -> None:
    def forward(a: Expr, b: Expr) -> Expr:
        return f.indicator(f.constant(mask(a, b)))

    function = BinaryFormula(f"1 where {words}, else 0", forward, takes_masks=True)
    dtype = _widest_or_same if joins_masks else _same_or_float
    function.same_shape(f"_{name}", gives_mask=True, dtype=dtype, compares=not joins_masks)
    function.broadcasting(f"broadcast_{name}", gives_mask=True, dtype=dtype, compares=not joins_masks)
    define_python_operator(f"_{name}", f"broadcast_{name}", dtype=_widest_or_float if joins_masks else dtype)
    storage = keeps_zero(lambda attrs, _: not holds(0, attrs.scalar), "0 gives 0")
    function.scalar(f"_{name}_scalar", storage=storage, adjust=adjust, gives_mask=True)


_test("equal", "{} == {}", f.equal, operator.eq)
_test("not_equal", "{} != {}", f.not_equal, operator.ne)
_test("greater", "{} > {}", operator.gt, operator.gt, _rounded_down)
_test("greater_equal", "{} >= {}", operator.ge, operator.ge, _rounded_up)
_test("lesser", "{} < {}", operator.lt, operator.lt, _rounded_up)
_test("lesser_equal", "{} <= {}", operator.le, operator.le, _rounded_down)


def _logical(name: str, words: str, connect: Callable[[Any, Any], Any]) -> None:
    def mask(a: Expr, b: Expr) -> Expr:
        return connect(f.not_equal(a, 0), f.not_equal(b, 0))

    _test(f"logical_{name}", words, mask, lambda a, b: bool(b) and name != "and", joins_masks=True)


_logical("and", "both {} and {} are nonzero", operator.and_)
_logical("or", "{} or {} is nonzero", operator.or_)
_logical("xor", "just one of {} and {} is nonzero", lambda a, b: (a | b) & ~(a & b))


def _lower_truths(builder: Builder, node: Application) -> Value:
    (x,) = node.inputs
    if x.dtype.kind in "iu":
        complaint = "&, |, ^ and ~ join masks of 0 and 1, but an operand holds {value}. Compare it first, as in x != 0"
        require(builder, x, complaint, low=0.0, high=1.0)
    return x


define(
    "_truths",
    "An operand of `&`, `|`, `^` or `~`, unchanged. NumPy works on the bits of integers, so any but 0 and 1 raise.",
    lower=_lower_truths,
    gives_mask=True,
    saved_as=lambda shapes: "_copy",
)


def add_all(builder: Builder, terms: Sequence[Value]) -> Value:
    """The sum of values of one shape. It is sparse if all of them are so in one way, and otherwise dense."""
    pattern = "union" if all(term.stype == terms[0].stype != DENSE for term in terms) else "dense"
    dense_first = sorted(terms, key=lambda term: term.stype != DENSE)
    return functools.reduce(lambda a, b: builder.map(operator.add, a, b, pattern=pattern), dense_first)


def _lower_add_n(builder: Builder, node: Application) -> Value:
    terms = list(node.inputs)
    if node.output.stype == DENSE and all(term.stype != DENSE for term in terms):
        terms[0] = builder.dense(terms[0])
    return add_all(builder, terms)


define(
    "add_n",
    "The sum of any number of arrays of one shape.",
    aliases=("ElementWiseSum",),
    variadic="num_args",
    attrs={"num_args": attr.integer(minimum=1)},
    storage=[StorageRule(ROW_SPARSE, ROW_SPARSE), StorageRule(ANY, DENSE, note="one input is dense, or is made so")],
    lower=_lower_add_n,
    gradient=pass_gradient,
    rowwise=every_input,
)
