import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared():
    """The folder of outside material: public data sets, and files that MXNet wrote."""
    if not os.environ.get("SYMRT_SHARED"):
        pytest.skip("set SYMRT_SHARED to the folder that holds data/ and compat/")
    return Path(os.environ["SYMRT_SHARED"]).resolve()
