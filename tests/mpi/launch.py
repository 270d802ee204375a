"""Starts real MPI ranks on this machine. As a program, it is what each rank runs."""

import importlib
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
_BESIDE_PYTHON = shutil.which("mpiexec", path=os.path.dirname(sys.executable))
MPIEXEC = os.environ.get("MPIEXEC") or _BESIDE_PYTHON or shutil.which("mpiexec")
TIME_LIMIT = 300  # seconds; only a hang comes near it


def launch(ranks, *arguments, folder=ROOT, **environment):
    """Run Python with these arguments on so many ranks or, for None, without mpiexec."""
    command = [*([MPIEXEC, "-n", str(ranks)] if ranks else []), sys.executable, *map(str, arguments)]
    inherited = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        command, cwd=folder, env=inherited | {"PYTHONPATH": str(ROOT)} | environment, **streams
    ) as job:
        try:
            output, errors = job.communicate(timeout=TIME_LIMIT)
        except BaseException:
            job.terminate()  # unlike a kill, this lets mpiexec end the ranks
            raise
    return subprocess.CompletedProcess(command, job.returncode, output, errors)


class Run:
    """Scenarios, named as 'module.function', run one after another in one job: starting ranks is most of the cost."""

    def __init__(self, ranks, folder, *scenarios):
        self.ranks, self.folder = ranks or 1, folder
        self.job = launch(ranks, "-m", __name__, folder, *scenarios)
        self.text = self.job.stdout + self.job.stderr

    def __getitem__(self, scenario):
        """What each rank's call returned."""
        paths = [self.folder / f"{scenario}.{self.ranks}.{rank}.result" for rank in range(self.ranks)]
        assert all(path.exists() for path in paths), self.text
        return [pickle.loads(path.read_bytes()) for path in paths]


def _run_rank(folder, *scenarios):
    import symrt as mx

    kv = mx.kv.create("dist_sync")
    for scenario in scenarios:
        module, function = scenario.split(".")
        result = getattr(importlib.import_module(f"tests.mpi.{module}"), function)(kv, Path(folder))
        Path(folder, f"{function}.{kv.num_workers}.{kv.rank}.result").write_bytes(pickle.dumps(result))


if __name__ == "__main__":
    _run_rank(*sys.argv[1:])
