"""Operators on histories, and attention. The references loop over the histories."""

import numpy as np
from scipy import special

from tests.operators.record import Sample, fixed, real, record

OFFSETS = fixed([0, 2, 2, 3, 4, 7])  # of 7 tokens, so the second history and the last are empty


def each(function, data, offsets):
    return [function(rows) for rows in np.split(data, offsets[1:].astype(int))]


def pooled(reduce):
    def pool(rows):
        return reduce(rows, axis=0) if len(rows) else np.zeros(rows.shape[1:])

    return lambda data, offsets: np.array(each(pool, data, offsets))


def history_softmax(data, offsets):
    return np.concatenate(each(lambda rows: special.softmax(rows, axis=0) if len(rows) else rows, data, offsets))


def history_positions(data, offsets, reverse=False):
    return np.concatenate(each(lambda rows: np.arange(len(rows))[:: -1 if reverse else 1], data, offsets))


def history_numbers(data, offsets):
    return np.arange(len(offsets)).repeat(each(len, data, offsets))


def attend(query, key, value, is_real, num_heads, causal, scale):
    """Within one sequence."""
    out = np.zeros((len(query), value.shape[1]))
    for step in range(len(query)):
        seen = [other for other in range(step + 1 if causal else len(key)) if is_real[other]]
        heads = zip(*(np.split(x, num_heads, axis=-1) for x in (query[step], key[seen], value[seen])))
        if seen:
            out[step] = np.concatenate([special.softmax(k @ q * (scale or len(q) ** -0.5)) @ v for q, k, v in heads])
    return out


def attention(query, key, value, num_heads=1, causal=False, scale=None, offsets=None, mask=None):
    if offsets is None:
        masks = np.ones(key.shape[:2]) if mask is None else mask
        return np.array([attend(*one, num_heads, causal, scale) for one in zip(query, key, value, masks)])
    parts = (np.split(array, offsets[1:]) for array in (query, key, value, np.ones(len(key))))
    return np.concatenate([attend(*one, num_heads, causal, scale) for one in zip(*parts)])


SAMPLES = [Sample(real(7, *row), OFFSETS) for row in [(3,), (), (2, 3)]]
for name, reduce in {"sum": np.sum, "mean": np.mean, "max": np.max, "last": lambda rows, axis: rows[-1]}.items():
    record(f"history_{name}", pooled(reduce), *SAMPLES)
record("history_softmax", history_softmax, *SAMPLES)
record("history_numbers", history_numbers, *SAMPLES[:2], result_dtype="int64")
record("history_positions", history_positions, SAMPLES[0], Sample(real(7), OFFSETS, reverse=True), result_dtype="int64")
record(
    "attention",
    attention,
    Sample(real(2, 3, 4), real(2, 3, 4), real(2, 3, 4), num_heads=2, causal=True),
    Sample(real(2, 1, 3), real(2, 4, 3), real(2, 4, 2), scale=0.7),
)
