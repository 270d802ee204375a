"""Products, lookups, storage and creation."""

import numpy as np

from tests.operators.record import N, Sample, fixed, given, ids, label, real, record

MATRIX, CUBE, TABLE = real(N, 4), real(2, 3, 4), real(6, 3)


def dot(x, y, transpose_a=False, transpose_b=False, forward_stype=None):
    return np.tensordot(x, y, (0 if transpose_a else -1, -1 if transpose_b else 0))


def batch_dot(x, y, transpose_a=False, transpose_b=False):
    return (x.swapaxes(-1, -2) if transpose_a else x) @ (y.swapaxes(-1, -2) if transpose_b else y)


record(
    "dot",
    dot,
    Sample(MATRIX, real(4, 3)),
    Sample(MATRIX, real(N, 3), transpose_a=True),
    Sample(MATRIX, real(3, 4), transpose_b=True),
    Sample(real(4, 2), real(3, 4), transpose_a=True, transpose_b=True),
    Sample(MATRIX, real(4)),
    Sample(real(4), real(4)),
    Sample(CUBE, real(4, 2, 2)),
)
record(
    "batch_dot",
    batch_dot,
    Sample(real(N, 2, 3), real(N, 3, 4)),
    Sample(CUBE, real(2, 3, 2), transpose_a=True),
    Sample(CUBE, real(2, 1, 4), transpose_b=True),
    Sample(real(2, 1, 3, 2), real(2, 1, 4, 3), transpose_a=True, transpose_b=True),
)
record(
    "_npi_matmul",
    np.matmul,
    Sample(real(N, 3), real(3, 4)),
    Sample(real(N, 2, 3), real(3)),
    Sample(real(N, 2, 3), real(N, 3, 4)),
    Sample(real(2, 1, 4, 3), real(3, 3, 2)),
    Sample(real(3), real(2, 3, 4)),
)
record(
    "_npi_einsum",
    lambda *operands, subscripts: np.einsum(subscripts, *operands),
    Sample(real(N, 3), real(3, 4), subscripts="ij,jk->ik"),
    Sample(real(3, N), real(4, 3), subscripts="ji,kj->ki"),
    Sample(CUBE, real(2, 2, 4), subscripts="bld,bkd->blk"),
    Sample(CUBE, real(3, 4, 2), subscripts="nhd,hde->nhe"),
    Sample(CUBE, real(2, 4), subscripts="bld, bd -> lb"),
    Sample(real(2, 3), real(3, 4), real(4), subscripts="ij,jk,k"),
    Sample(CUBE, real(3, 4), subscripts="...d,...d->..."),
    Sample(real(3), real(2, 4), subscripts="i,jk->ki"),
    Sample(real(3, 2, 3), subscripts="iji->ji"),
    Sample(real(3, 3), real(2), subscripts="ii,j->"),
)
record(
    "take",
    lambda x, at, axis=0, mode="clip": np.take(x, at.astype(int), axis, mode=mode),
    Sample(TABLE, ids(N, high=6)),
    Sample(CUBE, ids(2, 3, low=-9, high=9, dtype="float32"), axis=1, mode="clip"),
    Sample(CUBE, ids(7, low=-9, high=9, dtype="int32"), axis=-1, mode="wrap"),
    Sample(CUBE, ids(3, high=2), mode="raise"),
)


def embedding(at, table, padding_idx=None, **attrs):
    return table.take(at.astype(int), 0, mode="clip") * (at != padding_idx)[..., None]


def embedding_bag(at, table, padding_idx=None, mode="mean", **attrs):
    counts = np.sum(at != padding_idx, -1, keepdims=True).clip(1) if mode == "mean" else 1
    return embedding(at, table, padding_idx).sum(-2) / counts


def row_penalty(table, at, ord=2, padding_idx=None):
    return sum((np.sum(abs(table[row]) ** ord) for row in set(at.astype(int).flat) - {padding_idx}), 0.0)


PADDED = fixed([[2, 2, 2], [1, 5, 2], [0, 0, 3], [2, 1, 2], [5, 2, 3]])
record(
    "EmbeddingBag",
    embedding_bag,
    Sample(PADDED, TABLE, input_dim=6, output_dim=3, padding_idx=2, sparse_grad=True),
    Sample(PADDED, TABLE, input_dim=6, output_dim=3, padding_idx=0, mode="sum"),
    Sample(ids(2, 3, 4, high=6, dtype="float32"), TABLE, input_dim=6, output_dim=3),
)
record(
    "_sparse_row_penalty",
    row_penalty,
    Sample(TABLE, PADDED),
    Sample(real(6, 2, 2), PADDED, ord=1, padding_idx=2),
    Sample(real(6), fixed([4, 4], "float32"), padding_idx=4),
)
record(
    "Embedding",
    embedding,
    Sample(ids(N, 2, high=6), TABLE, input_dim=6, output_dim=3, sparse_grad=True),
    Sample(ids(7, high=6, dtype="float32"), TABLE, input_dim=6, output_dim=3),
    Sample(PADDED, TABLE, input_dim=6, output_dim=3, padding_idx=2),
)
record(
    "_contrib_SparseEmbedding",
    lambda at, table, **attrs: table[at],
    Sample(ids(N, high=6), TABLE, input_dim=6, output_dim=3),
)
record(
    "take_along_axis",
    np.take_along_axis,
    Sample(MATRIX, ids(N, 6, high=4), axis=1),
    Sample(CUBE, ids(2, 4, 4, low=-3, high=3), axis=-2),
)


def pick(x, at, axis=-1, keepdims=False, mode="clip"):
    at = at % x.shape[axis] if mode == "wrap" else at.clip(0, x.shape[axis] - 1)
    picked = np.take_along_axis(x, at.astype(int).reshape(x.sum(axis, keepdims=True).shape), axis)
    return picked if keepdims else picked.squeeze(axis)


record(
    "pick",
    pick,
    Sample(MATRIX, ids(N, low=-2, high=7, dtype="float32"), mode="clip"),
    Sample(CUBE, ids(2, 4, low=-7, high=7), axis=1, keepdims=True, mode="wrap"),
)
record("batch_take", pick, Sample(MATRIX, ids(N, low=-2, high=7, dtype="int32"), mode="clip"))
record(
    "one_hot",
    lambda at, depth, on_value=1, off_value=0, **_: np.where(at[..., None] == np.arange(depth), on_value, off_value),
    Sample(ids(N, high=3), depth=3),
    Sample(ids(2, 4, low=-1, high=5, dtype="float32"), depth=3, on_value=7, off_value=-1, dtype="int32", mode="ignore"),
)
record(
    "gather_nd",
    lambda x, at: x[tuple(at.astype(int))],
    Sample(real(3, 4), ids(2, N, high=3)),
    Sample(CUBE, ids(2, 3, 4, low=-2, high=2, dtype="float32")),
    Sample(CUBE, fixed([[1, 1, 0]])),
)


def scatter_nd(x, at, shape):
    result = np.zeros(shape)
    for point in np.ndindex(at.shape[1:]):
        result[tuple(at[:, *point])] = x[point]
    return result


record(
    "scatter_nd",
    scatter_nd,
    Sample(real(N, 2), fixed([[0, 3, 6, 1, 2]]), shape=(7, 2)),
    Sample(real(2, 2), fixed([[[0, 1], [-1, 1]], [[2, 0], [1, 2]]]), shape=(3, 3)),
)
record(
    "_ravel_multi_index",
    lambda at, shape: np.ravel_multi_index(tuple(at), (10**6, *shape[1:])),
    Sample(ids(2, N, high=3), shape=(3, 4)),
    Sample(ids(3, 4, high=2), shape=(-1, 2, 7)),
    result_dtype="int64",
)
record(
    "_unravel_index",
    lambda at, shape: np.array(np.unravel_index(at, (10**6, *shape[1:]))),
    Sample(ids(N, high=12), shape=(3, 4)),
    Sample(ids(2, 3, high=40), shape=(-1, 2, 7)),
    result_dtype="int64",
)

record("cast_storage", lambda x, stype: x, *(Sample(MATRIX, stype=name) for name in ("default", "csr", "row_sparse")))
record(
    "_sparse_retain",
    lambda x, rows: (x.T * np.isin(np.arange(len(x)), rows)).T,
    Sample(real(7, 2), fixed([0, 2, 3, 4, 6])),
    stypes=("row_sparse",),
)
HOLED = label(given([[0, 1, 2], [0, 0, 0], [3, 0, 4], [0, 0, 1], [1, 1, 1]]))
record(
    "_contrib_getnnz",
    np.count_nonzero,
    *(Sample(HOLED, axis=axis) for axis in (1, 0, None)),
    stypes=("csr",),
    result_dtype="int64",
)

record("_zeros", np.zeros, Sample(shape=(2, 3)), Sample(shape=4, dtype="int8"))
record("_ones", np.ones, Sample(shape=(2, 3)), Sample(shape=4, dtype="float16"))
record("_full", lambda shape, value, dtype=None: np.full(shape, value), Sample(shape=(2, 3), value=-1.5))
record(
    "_eye",
    lambda N, M=0, k=0, dtype=None: np.eye(N, M or N, k),
    Sample(N=3),
    Sample(N=2, M=4, k=1, dtype="int32"),
    Sample(N=3, k=-4),
)
record("_linspace", np.linspace, Sample(start=1, stop=-2, num=4), Sample(start=0, stop=1, num=5, endpoint=False))
record(
    "_arange",
    lambda start, stop=None, step=1, repeat=1, dtype=None: np.arange(start, stop, step).repeat(repeat),
    Sample(start=4),
    Sample(start=2, stop=-1, step=-0.5, repeat=2),
    Sample(start=2**40, stop=2**40 + 3, dtype="int64"),
)
# With no spread the result is known. test_random.py looks at the distributions.
record("_random_uniform", lambda low, high, shape: np.full(shape, low), Sample(low=2, high=2, shape=(2, 3)))
record("_random_normal", lambda loc, scale, shape: np.full(shape, loc), Sample(loc=-3, scale=1e-12, shape=(2, 3)))
record("_random_gamma", lambda alpha, beta, shape: np.full(shape, 3), Sample(alpha=1e18, beta=3e-18, shape=(4,)))
record(
    "_sample_normal",
    lambda mu, sigma, shape=(): np.add.outer(mu, np.zeros(shape)),
    Sample(label(real(N)), label(real(N, low=0, high=0)), shape=(2, 3)),
    Sample(label(real(2, 3)), label(real(2, 3, low=0, high=0))),
)
record(
    "_random_randint",
    lambda low, high, shape, dtype=None: np.full(shape, low),
    Sample(low=-3, high=-2, shape=(2, 3)),
    Sample(low=2**53 + 1, high=2**53 + 2, shape=(4,), dtype="int64"),
    result_dtype="int32",
)
record(
    "_sample_multinomial",
    lambda p, shape=(), get_prob=False, dtype=None: [
        np.add.outer(part, np.zeros(shape)) for part in (p.argmax(-1), np.log(p.max(-1)))[: 1 + get_prob]
    ],
    Sample(label(given([[0, 1, 0], [0, 0, 0.5]])), shape=(2, 3), get_prob=True),
    Sample(label(given([0, 0, 1])), dtype="uint8"),
    result_dtype="int32",
)
record("_shuffle", lambda x: x, Sample(real(1, 4)), Sample(label(given([[1, 2]] * 3))))
