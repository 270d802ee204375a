"""Random expressions, each written once and run on NumPy arrays, on NDArrays and on symbols."""

from types import SimpleNamespace

import numpy as np
from scipy import special

ROWS = 7  # no other axis has this size, so a first axis of this size is the batch
SHAPES = {"x": (ROWS, 3, 4), "m": (ROWS, 3, 1), "r": (ROWS, 4), "v": (4,), "w": (4, 2), "p": (1, 3, 4)}
NUMPY = SimpleNamespace(
    where=np.where, concat=np.concatenate, stack=np.stack, einsum=np.einsum, tanh=np.tanh, tril=np.tril
)
NUMPY.logsumexp, NUMPY.arange, NUMPY.ones = special.logsumexp, np.arange, np.ones


def inputs(seed, rows=ROWS):
    rng = np.random.default_rng([seed, rows])
    shapes = {name: tuple(rows if size == ROWS else size for size in shape) for name, shape in SHAPES.items()}
    return {name: rng.normal(size=shape) for name, shape in shapes.items()} | {"ids": rng.integers(3, size=(rows, 3))}


def run(steps, library, values):
    """Each step is the text of an expression, whose result is called t0, t1 and so on."""
    names = dict(values)
    for number, step in enumerate(steps):
        names[f"t{number}"] = result = eval(step, {"np": np, "S": library}, names)
    return result


def draw(seed, length=6):
    """Steps that NumPy accepts for every batch size. Each uses the one before it."""
    rng, steps = np.random.default_rng(seed), []
    shapes = dict(SHAPES)
    last = rng.choice(["x", "m", "r"])
    while len(steps) < length:
        other = rng.choice(list(shapes))
        step = rng.choice(FORMS)(rng, last, shapes[last], other, shapes[other])
        try:
            results = [run([*steps, step], NUMPY, inputs(0, rows)) for rows in (ROWS, 5)]
        except (ValueError, IndexError):
            continue
        if all(0 < result.ndim <= 5 and 0 < result.size <= 3000 for result in results):
            last = f"t{len(steps)}"
            steps.append(step)
            shapes[last] = results[0].shape
    return steps


def _pairs_a_column(first, second):
    return first == (*second, 1) or second == (*first, 1)


def _arithmetic(rng, a, a_shape, b, b_shape):
    forms = ["{} + {}", "{} - {}", "{} * {}", "{} / (1 + {} ** 2)", "{0} * ({0} > {1} + 0.1)"]
    b = "2" if _pairs_a_column(a_shape, b_shape) else b
    return rng.choice(forms).format(*rng.permutation([a, b]) if b != "2" else (a, b))


def _constant(rng, a, a_shape, *_):
    size = a_shape[-1]
    return rng.choice([f"np.arange({size})[None] * {a}", f"{a} - np.linspace(0, 1, {size})[None]", f"S.tanh({a})"])


def _masks(rng, a, a_shape, b, b_shape):
    b = a if _pairs_a_column(a_shape, b_shape) or len(a_shape) == 1 else b
    mask = rng.choice([f"({a} > 0.1) & ~({b} > 0.5)", f"({a} < -1) | ({b} > 0.2)", f"({a} > 0.1) ^ ({b} < 0.3)"])
    return rng.choice([f"S.where({mask}, {a}, -2)", f"S.where({mask}, 0, {a})", f"{a} * ({mask})"])


def _padding(rng, a, *_):
    products = [f"(ids != 0)[:, None] @ {a}", f"S.einsum('bl,bld->bd', ids != 0, {a})"]
    return rng.choice([*products, f"{a} * (ids != 0)[..., None]", f"S.where((ids != 0)[:, :, None] & (x > 0), {a}, x)"])


def _index(rng, a, a_shape, *_):
    items = ["None", ":", ":", "0", "-1", "1", "1:", ":-1", "::2", "::-1", "1:9", "-2:", "2:0:-1"]
    key = list(rng.choice(items, rng.integers(1, len(a_shape) + 2)))
    if rng.random() < 0.5:
        key.insert(rng.integers(len(key) + 1), "...")
    return f"{a}[{', '.join(key)},]"


def _take(rng, a, *_):
    return a + rng.choice(["[:, [1, 0, 1]]", "[..., np.array([[0], [1]])]", "[[2, 0], 1:]"])


def _product(rng, a, a_shape, b, _):
    return rng.choice([f"{a} @ {b}", f"{b} @ {a}", f"{a} @ {b}.T", f"{a} @ {a}.swapaxes(-1, -2)"]) + " / 3"


def _layout(rng, a, a_shape, *_):
    order = ", ".join(map(str, rng.permutation(len(a_shape))))
    order = "(0, 1)" if order == "0, 1" else order  # as two numbers, it is refused
    forms = [f".transpose({order})", ".T", f".reshape(-1, {a}.shape[-1])", f".reshape({a}.shape[0], 1, -1)"]
    return a + rng.choice([*forms, f".reshape(-1, {a}.shape[0])", f".reshape({a}.shape[0] * {a}.shape[1], -1)"])


def _sizes(rng, a, *_):
    forms = ["{0} / {0}.shape[0]", "{0} * {0}.shape[-1] ** -0.5", "{0} * (x.shape[0] - 1)", "{0}[: {0}.shape[0] - 1]"]
    return rng.choice([*forms, "{0} + S.arange({0}.shape[-1], dtype='float64')[None]"]).format(a)


def _reduce(rng, a, a_shape, *_):
    options = f"axis={rng.integers(-len(a_shape), len(a_shape))}, keepdims={rng.random() < 0.5}"
    return rng.choice([f"{a}.sum({options})", f"{a}.mean({options})", f"S.logsumexp({a}, {options})"])


def _join(rng, a, a_shape, *_):
    axis = rng.integers(-len(a_shape), len(a_shape))
    forms = [f"S.concat([{a}, 2 * {a}], axis={axis})", f"S.stack([{a}, -{a}], {axis})", f"S.concat([{a}, {a}])"]
    return rng.choice(forms + [f"S.tril({a}, 1)"] * (len(a_shape) > 1))


def _einsum(rng, a, a_shape, b, b_shape):
    first, second = "abcde"[: len(a_shape)], ""
    for size, fresh in zip(b_shape, "vwxyz"):
        alike = [letter for letter, other in zip(first, a_shape) if other == size and size != 1]
        second += rng.choice(alike) if alike and rng.random() < 0.8 else fresh
    result = [letter for letter in rng.permutation(sorted(set(first + second))) if rng.random() < 0.6]
    return f"S.einsum('{first},{second}->{''.join(result)}', {a}, {b}) / 3"


FORMS = [_arithmetic, _arithmetic, _constant, _masks, _padding, _index, _index, _take, _product, _product]
FORMS += [_layout, _sizes, _reduce, _join, _einsum, _einsum]
