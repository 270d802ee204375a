"""Attention, forward and backward, uses every kernel of segments.cu."""

from tests.graphs.test_edge_operators import assert_attention_is_right


def test_attention(ctx):
    assert_attention_is_right(ctx)
