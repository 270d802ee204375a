"""Operators on a graph's edges, and on segments. The references loop over a dense mask."""

import numpy as np
from scipy import special

from tests.operators.record import N, Sample, fixed, given, real, record

MASK = np.array([[1, 0, 1, 1], [0, 0, 0, 0], [0, 1, 0, 0]], bool)
ROWS, COLUMNS = MASK.nonzero()
EDGES = len(ROWS)
PATTERN = fixed(3 * MASK, "float32")
MATRIX = given(MASK * np.linspace(-2, 3, 12).reshape(3, 4))
IDS = fixed([3, 0, 3, 1, 3])


def filled(values):
    matrix = np.zeros(MASK.shape + values.shape[1:])
    matrix[MASK] = values
    return matrix


def by_segment(reduce, data, ids, num_segments):
    parts = [data[ids == number] for number in range(num_segments)]
    return np.array([reduce(part, axis=0) if len(part) else np.zeros(data.shape[1:]) for part in parts])


def segment_softmax(data, ids, num_segments=None):
    result = np.empty(data.shape)
    for number in set(ids):
        result[ids == number] = special.softmax(data[ids == number], axis=0)
    return result


def on_pattern(name, reference, *samples):
    record(f"_sparse_{name}", reference, *samples, stypes=("csr",))


on_pattern("values", lambda matrix, num_entries: matrix[MASK], Sample(MATRIX, num_entries=EDGES))
on_pattern("with_values", lambda _, values: filled(values), Sample(PATTERN, real(EDGES)))
on_pattern("row_softmax", lambda matrix: filled(segment_softmax(matrix[MASK], ROWS)), Sample(MATRIX))
on_pattern(
    "at_rows",
    lambda _, data, num_entries: data[ROWS],
    *(Sample(PATTERN, real(3, *row), num_entries=EDGES) for row in [(), (2, 3)]),
)
on_pattern(
    "at_columns",
    lambda _, data, num_entries: data[COLUMNS],
    *(Sample(PATTERN, real(4, *row), num_entries=EDGES) for row in [(), (2, 3)]),
)
on_pattern(
    "sddmm",
    lambda _, lhs, rhs, num_entries: np.einsum("r...w,c...w->rc...", lhs, rhs)[MASK],
    *(Sample(PATTERN, real(3, *row), real(4, *row), num_entries=EDGES) for row in [(3,), (2, 3)]),
)
on_pattern(
    "spmm",
    lambda _, weights, data: np.einsum("rc...,c...w->r...w", filled(weights), data),
    *(Sample(PATTERN, real(EDGES, *heads), real(4, *heads, 3)) for heads in [(), (2,)]),
)
ON_EDGES = [Sample(PATTERN, real(EDGES, *row)) for row in [(), (2, 3)]]
ON_SEGMENTS = [Sample(real(N, *row), IDS, num_segments=4) for row in [(3,), (), (2, 3)]]
on_pattern("edge_softmax", lambda _, scores: segment_softmax(scores, ROWS), *ON_EDGES)
record("segment_softmax", segment_softmax, *ON_SEGMENTS)
for name, reduce in {"sum": np.sum, "mean": np.mean, "max": np.max}.items():
    on_pattern(f"edge_{name}", lambda _, values, reduce=reduce: by_segment(reduce, values, ROWS, 3), *ON_EDGES)
    record(f"segment_{name}", lambda *inputs, reduce=reduce, **size: by_segment(reduce, *inputs, **size), *ON_SEGMENTS)
