"""Runs cases on one framework, in a process of its own, and outlives that framework's crashes.

The process imports the framework once and forks a child for each batch of cases. The child keeps a journal of its
steps; if it dies, another one carries on with the next case.
"""

import contextlib
import importlib
import io
import os
import pickle
import resource
import signal
import socket
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from types import ModuleType
from typing import IO, Any

from tools.differential.families import load_families, load_family
from tools.differential.observe import Crashed, Raised, decode, encode, observe

ROOT = Path(__file__).resolve().parents[2]
SECONDS_PER_CASE = 120
MEMORY_BYTES = 8 << 30
ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    # Errors then surface at the call that caused them, and no engine thread is lost in a fork.
    "MXNET_ENGINE_TYPE": "NaiveEngine",
    "MXNET_SUBGRAPH_BACKEND": "NONE",
    "MXNET_MKLDNN_ENABLED": "0",
    "MXNET_STORAGE_FALLBACK_LOG_VERBOSE": "0",
}
CASE_DONE = "case done"

Case = tuple[str, dict[str, Any]]  # the family, and what it drew
Step = tuple[str, Any]


class Worker:
    """The tester's handle on a worker process."""

    def __init__(self, python: str, framework: str) -> None:
        ours, theirs = socket.socketpair()
        self._scratch = tempfile.TemporaryDirectory()
        self._log = Path(self._scratch.name) / "worker.log"
        with theirs, self._log.open("w") as log:
            self._process = subprocess.Popen(
                [python, "-m", __name__, framework, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                cwd=self._scratch.name,
                env=os.environ | ENVIRONMENT | {"PYTHONPATH": str(ROOT)},
                stdout=log,
                stderr=log,
            )
        self._channel = Connection(ours.detach())

    def submit(self, cases: list[Case], isolated: bool = False) -> None:
        """With `isolated` each case gets a fresh process, whose heap no earlier case can have damaged."""
        self._channel.send_bytes(encode((cases, isolated)))

    def collect(self) -> list[list[Step]]:
        try:
            return decode(self._channel.recv_bytes())
        except (EOFError, ConnectionError):
            raise SystemExit(f"{self._process.args!r} stopped:\n{self._log.read_text()[-2000:]}") from None

    def close(self) -> None:
        self._channel.close()
        self._process.wait()
        self._scratch.cleanup()


def run_case(mx: ModuleType, family: str, case: dict[str, Any]) -> Iterator[Step]:
    label = "start"
    try:
        with mx.name.NameManager():
            for label, value in load_family(family).run(mx, case):
                yield label, observe(value)
    except Exception as error:
        yield f"after {label}", Raised.of(error)


def has_failed(run: list[Step]) -> bool:
    """Whether an error or a crash ended it. An error that `attempt` caught has the label of its step."""
    label, last = run[-1] if run else ("", None)
    return isinstance(last, Crashed) or (isinstance(last, Raised) and label.startswith("after "))


def _record_case(mx: ModuleType, journal: IO[bytes], case: Case) -> None:
    signal.alarm(SECONDS_PER_CASE)
    for step in run_case(mx, *case):
        journal.write(encode(step))
    journal.write(encode(CASE_DONE))


def _run_in_child(mx: ModuleType, cases: list[Case]) -> list[list[Step]]:
    """The steps of each case, up to and including one that ends the child."""
    with tempfile.TemporaryFile(buffering=0) as journal:
        if (child := os.fork()) == 0:
            try:
                for case in cases:
                    _record_case(mx, journal, case)
            finally:
                os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        journal.seek(0)
        entries = io.BytesIO(journal.read())
    runs: list[list[Step]] = [[]]
    with contextlib.suppress(EOFError, pickle.UnpicklingError):
        while True:
            if (step := pickle.load(entries)) == CASE_DONE:
                runs.append([])
            else:
                runs[-1].append(step)
    runs[-1].append(("crash", Crashed(status)))
    return runs[: len(cases)]


def main(framework: str, descriptor: str) -> None:
    warnings.simplefilter("ignore")
    mx = importlib.import_module(framework)
    load_families()  # once, and not in every child
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    channel = Connection(int(descriptor))
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            cases, isolated = decode(channel.recv_bytes())
            runs: list[list[Step]] = []
            while remaining := cases[len(runs) :]:
                runs += _run_in_child(mx, remaining[:1] if isolated else remaining)
            channel.send_bytes(encode(runs))


if __name__ == "__main__":
    main(*sys.argv[1:])
