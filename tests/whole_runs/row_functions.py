"""Random functions that act on one or two tables row by row, and random readers of their results."""

import functools

from tests.whole_runs import terms as T
from tests.whole_runs.models import Model, pick

# A step takes the model, the term to work on, and every term so far.


def _alike(m, term, earlier):
    return pick(m.rng, [other for other in earlier if other.width == term.width])


def keeps_storage(m, term, earlier):
    return T.unary(pick(m.rng, ["negative", "scaled", "shifted", "square"]), term)


def exp(m, term, earlier):
    return T.unary("exp", T.affine(term, 0.25))


def relu(m, term, earlier):
    return T.relu(term)


def add(m, term, earlier):
    return T.elementwise("add", term, _alike(m, term, earlier))


def subtract(m, term, earlier):
    return T.elementwise("sub", term, T.unary("scaled", _alike(m, term, earlier)))


def square_sum(m, term, earlier):
    return T.affine(T.square_sum(term, m.height), 1 / term.width)


def cast_storage(m, term, earlier):
    # Only a table surely has no row of zeros, which the cast would leave out.
    return T.stored_as("row_sparse" if term.name and not term.is_row_sparse else "default", term)


def curve(m, term, earlier):
    return T.unary(pick(m.rng, ["tanh", "sigmoid", "power"]), term)


def multiply(m, term, earlier):
    return T.elementwise("mul", term, _alike(m, term, earlier))


def gate(m, term, earlier):
    """One factor for each row."""
    factor = T.unary("sigmoid", m.table(1) if m.chance() else T.total(pick(m.rng, earlier), mean=True))
    return T.broadcast("mul", term, factor) if m.chance() else T.broadcast("div", term, T.unary("shifted", factor))


def per_column(m, term, earlier):
    vector = m.parameter(1, term.width) if m.chance() else m.parameter(term.width)
    return T.broadcast(pick(m.rng, ["add", "sub", "mul"]), *((term, vector) if m.chance() else (vector, term)))


def reduce(m, term, earlier):
    return T.total(term, mean=term.width > 4 or m.chance())


def normalize(m, term, earlier):
    return T.l2_normalized(term)


def layer_norm(m, term, earlier):
    return T.layer_norm(term, m.parameter(term.width, suffix="gamma"), m.parameter(term.width, suffix="beta"))


def softmax(m, term, earlier):
    return T.softmax(term)


def project(m, term, earlier):
    return T.dot(term, m.parameter(term.width, m.width(), scale=term.width**-0.5))


def layer(m, term, earlier):
    return m.layer(term, m.width())


def cast(m, term, earlier):
    return T.in_float64("tanh", term)


def columns(m, term, earlier):
    width = max(term.width // 2, 1)
    start = int(m.rng.integers(term.width - width + 1))
    return T.columns(term, start, start + width)


def split(m, term, earlier):
    if term.width % 2:
        return columns(m, term, earlier)
    halves = T.split(term, 2)
    return pick(m.rng, halves) if m.chance() else T.elementwise("mul", *halves)


def join(m, term, earlier):
    return T.concat([term, pick(m.rng, earlier)])


def fold(m, term, earlier):
    """Each row becomes a matrix, and then a vector again."""
    parts = 1 if term.width % 2 else 2
    folded = T.reshape(term, parts, term.width // parts)
    return T.total(folded, keepdims=False) if m.chance() else T.reshape(T.unary("tanh", folded), term.width)


# These can pass a row_sparse gradient on. Drawn among all the others, they would seldom make a whole chain.
SPARSE_STEPS = [keeps_storage, exp, relu, add, subtract, square_sum, cast_storage]
STEPS = [*SPARSE_STEPS, curve, multiply, gate, per_column, reduce, normalize, layer_norm, softmax]
STEPS += [project, layer, cast, columns, split, join, fold]


def _read(m, term, shared):
    """`shared` makes each kind of batch once, so that readers may have it in common."""
    kind = pick(m.rng, ["csr", "csr", "ids", "bags"])
    batch = shared(kind, m.chance(0.3))
    if kind == "csr":
        return T.csr_dot(batch, term)
    rows = m.lookup(batch, term)
    return rows if kind == "ids" else T.total(rows, keepdims=False)


def draw_model(rng, height, widths, first_step, used=None):
    """Its `steps` names what was drawn. The draws do not depend on `height`, nor do the batches if `used` is given."""
    m = Model(rng, height, widths, used)
    width = m.width()
    earlier = [m.table(width) for _ in range(1 + m.chance())]
    choices = SPARSE_STEPS if first_step in SPARSE_STEPS and m.chance(0.7) else STEPS
    steps = [first_step, *(pick(rng, choices) for _ in range(rng.integers(4)))]
    for step in (steps[i] for i in rng.permutation(len(steps))):
        earlier.append(step(m, earlier[-1], earlier))
    m.steps = [step.__name__ for step in steps]
    shared = functools.cache(lambda kind, _: m.csr() if kind == "csr" else m.ids(*[2] * (kind == "bags")))
    read = [earlier[-1], *(pick(rng, earlier) for _ in range(pick(rng, [0, 0, 1, 2])))]
    results = [_read(m, term, shared) for term in read]
    return m.finish(T.concat(results) if len(results) > 1 else results[0])
