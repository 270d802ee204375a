import pytest

import symrt as mx


@pytest.fixture
def ctx():
    """The context under test. Another folder runs these tests on another device by importing them."""
    return mx.cpu()
