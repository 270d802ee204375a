"""Attention, forward and backward, uses every kernel of segments.cu."""

import pytest

from tests.graphs import test_edge_operators


@pytest.mark.parametrize("width", [3, 8])
def test_attention(width, ctx, monkeypatch):
    monkeypatch.setattr(test_edge_operators, "WIDTH", width)
    test_edge_operators.assert_attention_is_right(ctx)
