import importlib.util
import os
import pickle

import pytest

from tests.mpi.launch import MPIEXEC, Run
from tests.mpi.scenarios import FOR_RANKS


@pytest.fixture(scope="session")
def mpi():
    if not (MPIEXEC and importlib.util.find_spec("mpi4py")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs mpi4py and mpiexec: pip install mpi4py mpich")


@pytest.fixture(scope="session")
def once(mpi, tmp_path_factory):
    """Calls a function with a new folder, or takes its result from the pytest-xdist worker that did so first."""
    fcntl, base = pytest.importorskip("fcntl"), tmp_path_factory.getbasetemp()
    base = base.parent if os.environ.get("PYTEST_XDIST_WORKER") else base

    def once(function):
        folder, result = base / function.__name__, base / f"{function.__name__}.result"
        with open(base / "mpi.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not result.exists():
                folder.mkdir()
                result.write_bytes(pickle.dumps(function(folder)))
        return pickle.loads(result.read_bytes())

    return once


def run_scenarios(folder):
    return {ranks: Run(ranks, folder, *(f"scenarios.{f.__name__}" for f in FOR_RANKS[ranks])) for ranks in FOR_RANKS}


@pytest.fixture(scope="session")
def runs(once):
    """The scenarios' results by the number of ranks. The jobs share a folder, and resume from earlier ones' files."""
    return once(run_scenarios)
