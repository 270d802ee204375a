"""Runs cases on one framework, in a process of its own, and outlives that framework's crashes.

The process imports the framework once and forks a child to run the cases. When the child dies another is forked.
"""

import importlib
import os
import resource
import signal
import socket
import subprocess
import sys
import tempfile
import warnings
from multiprocessing.connection import Connection
from pathlib import Path
from types import ModuleType
from typing import Any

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
START_AFRESH, CASE_DONE = "start afresh", "case done"
EXIT_STOPPED, EXIT_FOR_FRESH_CHILD = 70, 71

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

    def submit(self, family: str, case: dict[str, Any]) -> None:
        self._channel.send_bytes(encode((family, case)))

    def collect(self) -> list[Step]:
        steps = []
        try:
            while (step := decode(self._channel.recv_bytes())) != CASE_DONE:
                steps.append(step)
            if steps and isinstance(steps[-1][1], Crashed):
                self._discard_late_answers()
        except (EOFError, ConnectionError):
            raise SystemExit(f"{self._process.args!r} stopped:\n{self._log.read_text()[-2000:]}") from None
        return steps

    def _discard_late_answers(self) -> None:
        """A child may die between two cases. Its successor then answers the case that was reported as crashed."""
        token = self._send_token()
        while (message := decode(self._channel.recv_bytes())) != token:
            if isinstance(message, tuple) and isinstance(message[1], Crashed):
                token = self._send_token()

    def _send_token(self) -> bytes:
        self._channel.send_bytes(encode(token := os.urandom(8)))
        return token

    def start_afresh(self) -> None:
        """Forget the earlier cases: one of them may have damaged the heap."""
        self._channel.send_bytes(encode(START_AFRESH))

    def close(self) -> None:
        self._channel.close()
        self._process.wait()
        self._scratch.cleanup()


def _run_case(mx: ModuleType, channel: Connection, family: str, case: dict[str, Any]) -> None:
    label = "start"
    try:
        with mx.name.NameManager():
            for label, value in load_family(family).run(mx, case):
                channel.send_bytes(encode((label, observe(value))))
    except Exception as error:
        channel.send_bytes(encode((f"after {label}", Raised.of(error))))
    channel.send_bytes(encode(CASE_DONE))


def _serve(mx: ModuleType, channel: Connection) -> int:
    try:
        while (request := decode(channel.recv_bytes())) != START_AFRESH:
            if isinstance(request, bytes):
                channel.send_bytes(encode(request))
                continue
            signal.alarm(SECONDS_PER_CASE)
            _run_case(mx, channel, *request)
            signal.alarm(0)
    except (EOFError, ConnectionError):
        return EXIT_STOPPED
    return EXIT_FOR_FRESH_CHILD


def main(framework: str, descriptor: str) -> None:
    warnings.simplefilter("ignore")
    mx = importlib.import_module(framework)
    load_families()  # once, and not in every child
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    channel = Connection(int(descriptor))
    while True:
        if (child := os.fork()) == 0:
            os._exit(_serve(mx, channel))
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status == EXIT_STOPPED:
            return
        if status != EXIT_FOR_FRESH_CHILD:
            channel.send_bytes(encode(("crash", Crashed(status))))
            channel.send_bytes(encode(CASE_DONE))


if __name__ == "__main__":
    main(*sys.argv[1:])
