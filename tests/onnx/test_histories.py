"""An exported file takes any number of histories and of tokens, and refuses the offsets that symrt refuses."""

import io

import numpy as np
import pytest

import symrt as mx
from tests.histories.test_attention import MASK
from tests.onnx.running import run, session_of
from tests.operators.records import graphs, histories

S = mx.sym
X, OFFSETS = S.var("x"), S.var("offsets", dtype="int64")


def exported(symbol, shapes, **options):
    return session_of(mx.onnx.export_model(symbol, {}, shapes, np.float32, io.BytesIO(), **options))


@pytest.mark.parametrize("examples", [(9, 2), (1, 1)])
@pytest.mark.parametrize("causal", [False, True])
def test_any_numbers_of_tokens_and_of_histories(causal, examples):
    mixed = S.attention(X, 2 * X, -X, offsets=OFFSETS, num_heads=2, causal=causal)
    heads = [mixed, S.history_last(mixed, OFFSETS), S.history_max(X, OFFSETS), S.history_positions(X, OFFSETS, True)]
    session = exported(S.Group(heads), {"x": (examples[0], 4), "offsets": examples[1:]})
    for lengths in ([3, 0, 7, 1, 0], [1], [0, 0], [20]):
        x, offsets = np.random.default_rng(0).normal(size=(sum(lengths), 4)), np.cumsum([0, *lengths[:-1]])
        mixed = histories.attention(x, 2 * x, -x, 2, causal, offsets=offsets)
        wanted = [mixed, histories.pooled(lambda rows, axis: rows[-1])(mixed, offsets)]
        wanted += [histories.pooled(np.max)(x, offsets), histories.history_positions(x, offsets, True)]
        for got, want in zip(run(session, {"x": x.astype("float32"), "offsets": offsets}), wanted, strict=True):
            np.testing.assert_allclose(got, want, atol=1e-5)


@pytest.mark.parametrize("offsets", [[1, 2], [0, 3, 2], [0, 5], [0, -1], []])
@pytest.mark.parametrize("symbol", [S.history_last(X, OFFSETS), S.attention(X, X, X, offsets=OFFSETS)])
def test_bad_offsets_are_refused(symbol, offsets):
    session = exported(symbol, {"x": (9, 2), "offsets": (2,)})
    with pytest.raises(Exception, match=r"offsets must begin|out of range"):
        run(session, {"x": np.ones((4, 2), "float32"), "offsets": np.array(offsets, "int64")})


def test_padded_sequences_with_any_numbers_of_rows_and_of_steps():
    mask = S.var("mask")
    lengths = S.sum(mask, axis=1) + 1
    heads = [S.attention(X, X, X, mask=mask, causal=True), S.cumsum(X, axis=1)]
    heads += [one(X, lengths, use_sequence_length=True, axis=1) for one in (S.SequenceLast, S.SequenceMask)]
    free = {"x": (None, None, 4), "mask": (None, None)}
    session = exported(S.Group(heads), {"x": (2, 3, 4), "mask": (2, 3)}, dynamic=True, dynamic_input_shapes=free)
    x, counts = np.random.default_rng(1).normal(size=(4, 70, 4)).astype("float32"), MASK.sum(axis=1)
    wanted = [histories.attention(x, x, x, causal=True, mask=MASK), x.cumsum(axis=1), x[range(4), counts]]
    wanted.append(x * (np.arange(70) <= counts[:, None])[..., None])
    for got, want in zip(run(session, {"x": x, "mask": MASK.astype("float32")}), wanted, strict=True):
        np.testing.assert_allclose(got, want, atol=1e-5)


def test_segments_of_any_number_of_rows_pass_a_nan_on():
    ids = S.var("ids", dtype="int64")
    session = exported(S.Group([S.segment_max(X, ids, 4), S.segment_mean(X, ids, 4)]), {"x": (2, 1), "ids": (2,)})
    feed = {"x": np.array([[-1], [np.nan], [-3], [2], [5]], "float32"), "ids": np.array([3, 0, 3, 0, 1])}
    for got, reduce in zip(run(session, feed), (np.max, np.mean)):
        np.testing.assert_array_equal(got, graphs.by_segment(reduce, *feed.values(), 4))
