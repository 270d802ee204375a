"""Operators that work element by element."""

import numpy as np
from scipy import special

from tests.operators.record import N, Sample, fixed, given, ids, label, positive, real, record

ANY, POSITIVE, UNIT = real(N, 3), positive(N, 3), real(N, 3, low=-0.9, high=0.9)
HALVES = label(given([-2.5, -1.5, -0.5, 0, 0.5, 1.5, 2.5]))


def nothing(*arrays, **attrs):
    return 0.0


DEFINED_EVERYWHERE = "abs sign negative square tanh expm1 exp sin cos arctan sinh cosh arcsinh degrees radians"
for name in DEFINED_EVERYWHERE.split():
    record(name, getattr(np, name), Sample(ANY))
for name in ["sqrt", "log", "log2", "log10", "log1p", "cbrt", "reciprocal"]:
    record(name, getattr(np, name), Sample(POSITIVE))
for name in ["tan", "arcsin", "arccos", "arctanh"]:
    record(name, getattr(np, name), Sample(UNIT))
for name in ["ceil", "floor", "trunc", "fix", "zeros_like", "ones_like", "logical_not"]:
    record(name, getattr(np, name), Sample(ANY), Sample(HALVES))

record("round", lambda x: np.sign(x) * np.floor(abs(x) + 0.5), Sample(ANY), Sample(HALVES))
record("rint", lambda x: np.ceil(x - 0.5), Sample(ANY), Sample(HALVES))
record("arccosh", np.arccosh, Sample(real(N, 3, low=1.2)))
record("rsqrt", lambda x: x**-0.5, Sample(POSITIVE))
record("rcbrt", lambda x: 1 / np.cbrt(x), Sample(POSITIVE), Sample(given([-8, -0.5])))
record("gamma", special.gamma, Sample(POSITIVE), Sample(given([-2.5, -0.3, 7.5])))
record("gammaln", special.gammaln, Sample(POSITIVE), Sample(given([-2.5, -0.3, 40])))
record("erf", special.erf, Sample(ANY))
record("relu", lambda x: np.maximum(x, 0), Sample(ANY))
record("sigmoid", special.expit, Sample(ANY), Sample(given([-200, 200])))
record("gelu", lambda x: x * special.ndtr(x), Sample(ANY), Sample(given([-200, 0, 200])))
record("silu", lambda x: x * special.expit(x), Sample(ANY), Sample(given([-200, 0, 200])))
record(
    "binary_cross_entropy_with_logits",
    lambda x, y: -(y := y.reshape(x.shape)) * special.log_expit(x) - (1 - y) * special.log_expit(-x),
    Sample(ANY, real(N, 3, low=0.1, high=0.9)),
    Sample(real(N, 1), ids(N, high=2)),
    Sample(given([-200, 200, -200, 200]), label(given([0, 0, 1, 1]))),
)
record("_npi_tril", np.tril, Sample(ANY), Sample(real(2, 3, 4), k=1), Sample(ANY, k=-2))
record("softsign", lambda x: x / (1 + abs(x)), Sample(ANY))
record("_copy", np.copy, Sample(ANY))
record("BlockGrad", np.copy, Sample(ANY), loss=nothing)
record("clip", np.clip, Sample(ANY, a_min=-1, a_max=0.5), Sample(ANY, a_min=0.25, a_max=1))
record(
    "Cast",
    lambda x, dtype: x if dtype.startswith("float") else x.astype(dtype),
    Sample(ANY, dtype="float64"),
    Sample(label(ANY), dtype="int32"),
)
record("add_n", lambda *terms: sum(terms), Sample(ANY, ANY, ANY), Sample(ANY))
record(
    "hard_sigmoid",
    lambda x, alpha=0.2, beta=0.5: np.clip(alpha * x + beta, 0, 1),
    Sample(real(N, 3, low=-4, high=4)),
    Sample(ANY, alpha=1, beta=0.25),
)
record(
    "smooth_l1",
    lambda x, scalar=1: np.where(abs(x) < scalar**-2, (scalar * x) ** 2 / 2, abs(x) - scalar**-2 / 2),
    Sample(ANY, scalar=1),
    Sample(UNIT, scalar=2),
)
record(
    "where",
    lambda condition, x, y: np.where(condition, x.T, y.T).T if condition.ndim == 1 else np.where(condition, x, y),
    Sample(ids(N, 3, high=2, dtype="float32"), ANY, ANY),
    Sample(fixed([0, -2, 0, 1, 1], "int32"), ANY, ANY),
    Sample(ANY, ANY, ANY),
    Sample(ids(2, 4, 3, high=2), real(4, 3), real(3)),
)


def modulo(x, y):
    return np.where(y == 0, 0, np.mod(x, y))


# The same-shape operator, the broadcasting one, the one with a scalar, and its mirror image.
ARITHMETIC = [
    (np.add, "elemwise_add", "broadcast_add", "_plus_scalar", None),
    (np.subtract, "elemwise_sub", "broadcast_sub", "_minus_scalar", "_rminus_scalar"),
    (np.multiply, "elemwise_mul", "broadcast_mul", "_mul_scalar", None),
    (np.divide, "elemwise_div", "broadcast_div", "_div_scalar", "_rdiv_scalar"),
    (np.power, "_power", "broadcast_power", "_power_scalar", "_rpower_scalar"),
    (modulo, "_mod", "broadcast_mod", "_mod_scalar", "_rmod_scalar"),
    (np.floor_divide, "_floor_divide", "broadcast_floor_divide", "_floor_divide_scalar", "_rfloor_divide_scalar"),
    (np.maximum, "_maximum", "broadcast_maximum", "_maximum_scalar", None),
    (np.minimum, "_minimum", "broadcast_minimum", "_minimum_scalar", None),
    (np.hypot, "_hypot", "broadcast_hypot", "_hypot_scalar", None),
]
COMPARISONS = {
    "equal": np.equal,
    "not_equal": np.not_equal,
    "greater": np.greater,
    "greater_equal": np.greater_equal,
    "lesser": np.less,
    "lesser_equal": np.less_equal,
}
BROADCASTS = [
    Sample(POSITIVE, positive(1, 3)),
    Sample(positive(2, 1, 3), positive(4, 1)),
    Sample(positive(3), positive(2, 1, 2, 3)),
]
TIED = [label(given([-1, 0, 0, 1, 2])), label(given([-1, 0, 1, 0, 2]))]

for function, same_shape, broadcasting, with_scalar, mirrored in ARITHMETIC:
    record(same_shape, function, Sample(POSITIVE, POSITIVE))
    record(broadcasting, function, *BROADCASTS)
    record(with_scalar, lambda x, scalar, f=function: f(x, scalar), Sample(POSITIVE, scalar=1.25))
    if mirrored:
        record(mirrored, lambda x, scalar, f=function: f(scalar, x), Sample(POSITIVE, scalar=2.75))

for name, function in COMPARISONS.items():
    record(f"_{name}", function, Sample(ANY, ANY), Sample(*TIED))
    record(f"broadcast_{name}", function, BROADCASTS[0], Sample(*TIED))
    samples = Sample(ANY, scalar=0.5), Sample(TIED[0], scalar=0)
    record(f"_{name}_scalar", lambda x, scalar, f=function: f(x, scalar), *samples)

for name in ("logical_and", "logical_or", "logical_xor"):
    record(f"broadcast_{name}", getattr(np, name), BROADCASTS[0], Sample(*TIED))
    record(f"_{name}", getattr(np, name), Sample(ANY, ANY), Sample(*TIED))
    samples = Sample(ANY, scalar=0), Sample(TIED[0], scalar=2)
    record(f"_{name}_scalar", lambda x, scalar, name=name: getattr(np, name)(x, scalar), *samples)

record("_truths", np.copy, Sample(label(given([0, 1, 1, 0, 2]))))
