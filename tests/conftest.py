import os
from pathlib import Path

import pytest

import symrt as mx

# Otherwise a prediction's bits, and whether a kernel is tested at all, would depend on what is in the cache.
os.environ["SYMRT_WAIT_FOR_KERNELS"] = "1"


@pytest.fixture
def ctx():
    """The context under test. `make test-cuda-emulated` runs every test that takes it on a GPU too."""
    return mx.cpu()


@pytest.fixture(scope="session")
def shared():
    """The folder of outside material: public data sets, and files that MXNet wrote."""
    if not os.environ.get("SYMRT_SHARED"):
        pytest.skip("set SYMRT_SHARED to the folder that holds data/ and compat/")
    return Path(os.environ["SYMRT_SHARED"]).resolve()
