import importlib.util
import os

import pytest

from tests.mpi.launch import MPIEXEC, Run
from tests.mpi.scenarios import FOR_RANKS


@pytest.fixture(scope="session")
def mpi():
    if not (MPIEXEC and importlib.util.find_spec("mpi4py")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs mpi4py and mpiexec: pip install mpi4py mpich")


@pytest.fixture(scope="session")
def runs(mpi, tmp_path_factory):
    """The scenarios' results by the number of ranks. The jobs share a folder, and resume from earlier ones' files."""
    folder = tmp_path_factory.mktemp("ranks")
    return {ranks: Run(ranks, folder, *(f"scenarios.{f.__name__}" for f in FOR_RANKS[ranks])) for ranks in FOR_RANKS}
