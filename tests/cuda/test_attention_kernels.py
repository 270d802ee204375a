"""These use every kernel of attention.cu, histories.cu and ranking.cu."""

import pytest

from tests.histories.test_attention import CASES, assert_is_right
from tests.retrieval.test_ranking_losses import assert_own_positives_are_no_negatives


@pytest.mark.parametrize("case", CASES)
def test_attention(case, ctx):
    assert_is_right(ctx, case)


def test_masked_negatives(ctx):
    assert_own_positives_are_no_negatives(ctx, (5, 2))
