"""Times reading a libsvm file, and an epoch of training from it, beside scikit-learn and MXNet.

    python -m benchmarks.parsing [--mxnet PYTHON] [--megabytes 200]

Each reading runs in a process of its own, after a warm-up on a small file, so imports are not timed and the file is
in the page cache. The readers take turns, and the median is shown. What each one read is checked against what was
written, and the weights that MXNet trains against symrt's.
"""

from __future__ import annotations

import argparse
import importlib
import importlib.util
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.memory import peak_bytes

ROOT = Path(__file__).resolve().parent.parent
WIDTH, ROW_ENTRIES, BATCH = 1_000_000, 40, 1024
VALUE_FORMATS = {"clicks": "1", "weights": "{:.6g}"}


def write_file(path: Path, value_format: str, megabytes: float) -> float:
    """Write whole batches of seeded rows, and return the checksum that a reader must get."""
    rng, checksum = np.random.RandomState(0), 0.0
    with path.open("w") as file:
        while file.tell() < megabytes * 1e6:
            columns = np.cumsum(rng.randint(1, WIDTH // ROW_ENTRIES, (BATCH, ROW_ENTRIES)), axis=1)
            values = [[value_format.format(value) for value in row] for row in rng.rand(BATCH, ROW_ENTRIES).tolist()]
            labels = rng.randint(0, 2, BATCH)
            for label, row, texts in zip(labels.tolist(), columns.tolist(), values):
                file.write(f"{label} {' '.join(map('{}:{}'.format, row, texts))}\n")
            checksum += summed(np.array(values, float), columns, labels)
    return checksum


def summed(values: Any, columns: Any, labels: Any) -> float:
    parts = [part.asnumpy() if hasattr(part, "asnumpy") else part for part in (values, columns, labels)]
    return float(sum(part.sum(dtype=float) / scale for part, scale in zip(parts, (1, WIDTH, 1))))


# A job does the timed work, and returns a function that computes its checksum afterwards.


def load(library: Any, path: str) -> Callable[[], float]:
    if library.__name__ == "symrt":
        features, labels = library.io.load_libsvm(path)
    else:
        features, labels = library.load_svmlight_file(path, dtype=np.float32, zero_based=True)
    return lambda: summed(features.data, features.indices, labels)


def stream(mx: Any, path: str) -> Callable[[], float]:
    for batch in batches(mx, path):
        batch.data[0].wait_to_read()
    return lambda: sum(summed(b.data[0].data, b.data[0].indices, b.label[0]) for b in batches(mx, path))


def train(mx: Any, path: str) -> Callable[[], float]:
    rows = batches(mx, path)
    weight = mx.sym.Variable("weight", shape=(WIDTH, 1), stype="row_sparse")
    score = mx.sym.dot(mx.sym.Variable("data", stype="csr"), weight)
    module = mx.mod.Module(mx.sym.LogisticRegressionOutput(score, name="softmax"))
    module.bind(rows.provide_data, rows.provide_label)
    module.init_params(mx.init.Zero())
    module.init_optimizer(kvstore=None, optimizer="sgd", optimizer_params={"learning_rate": 0.1})
    for batch in rows:
        module.forward_backward(batch)
        module.update()
    mx.nd.waitall()
    return lambda: float(np.abs(module.get_params()[0]["weight"].asnumpy()).sum(dtype=float))


def batches(mx: Any, path: str) -> Any:
    return mx.io.LibSVMIter(data_libsvm=path, data_shape=(WIDTH,), batch_size=BATCH)


JOBS = {"load": load, "stream": stream, "train": train}


def work(job: str, library_name: str, warm_up: str, path: str) -> None:
    library = importlib.import_module(library_name)
    JOBS[job](library, warm_up)
    start, cpu_start = time.perf_counter(), time.process_time()
    checksum = JOBS[job](library, path)
    reading = {"seconds": time.perf_counter() - start, "cpu": time.process_time() - cpu_start}
    print(json.dumps(reading | {"peak": peak_bytes(), "checksum": checksum()}))


def measure(python: str, *arguments: Any) -> dict[str, float]:
    command = [python, "-m", "benchmarks.parsing", "--work", *map(str, arguments)]
    result = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(ROOT)}, capture_output=True, text=True)
    if result.returncode:
        raise SystemExit(f"{' '.join(command)} failed:\n{result.stderr[-2000:]}")
    return json.loads(result.stdout.splitlines()[-1])


def compare(kind: str, folder: Path, options: argparse.Namespace) -> bool:
    """Print the table for one kind of file, and say whether every answer was right."""
    warm_up, tenth, whole = folder / "warm_up", folder / "tenth", folder / "whole"
    for path, megabytes in ((warm_up, 0.1), (tenth, options.megabytes / 10), (whole, options.megabytes)):
        written = write_file(path, VALUE_FORMATS[kind], megabytes)
    peers = {"load": (sys.executable, "sklearn.datasets") if importlib.util.find_spec("sklearn") else None}
    peers["stream"] = peers["train"] = (options.mxnet, "mxnet") if options.mxnet else None
    megabytes, all_right = whole.stat().st_size / 1e6, True
    print(f"\n{kind}: {megabytes:.0f} MB, {ROW_ENTRIES} entries a row")
    print(f"{'job':8}{'library':10}{'seconds':>9}{'CPU s':>8}{'MB/s':>7}{'peak MB':>9}{'symrt is':>10}")
    for job in options.job or JOBS:
        entrants = [(sys.executable, "symrt"), *filter(None, [peers[job]])]
        rounds = [[measure(py, job, name, warm_up, whole) for py, name in entrants] for _ in range(options.repeats)]
        medians = [{key: statistics.median(run[key] for run in runs) for key in runs[0]} for runs in zip(*rounds)]
        expected, tolerance = (medians[0]["checksum"], 1e-4) if job == "train" else (written, 1e-8)
        for (_, name), got in zip(entrants, medians):
            right = math.isclose(got["checksum"], expected, rel_tol=tolerance)
            all_right &= right
            speedup = "" if name == "symrt" else f"{got['seconds'] / medians[0]['seconds']:.1f}x"
            print(
                f"{job:8}{name.split('.')[0]:10}{got['seconds']:9.2f}{got['cpu']:8.2f}{megabytes / got['seconds']:7.0f}"
                f"{got['peak'] / 1e6:9.0f}{speedup:>10}{'' if right else '  WRONG'}"
            )
    peak = measure(sys.executable, "stream", "symrt", warm_up, tenth)["peak"]
    print(f"symrt's peak when it streams a file of a tenth of the size: {peak / 1e6:.0f} MB")
    return all_right


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--mxnet", metavar="PYTHON", help="an interpreter that can import mxnet")
    parser.add_argument("--megabytes", type=float, default=200)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--job", action="append", choices=JOBS, help="only this; may be repeated")
    parser.add_argument("--work", nargs=4, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.work:
        work(*options.work)
        return 0
    with tempfile.TemporaryDirectory() as folder:
        results = [compare(kind, Path(folder), options) for kind in VALUE_FORMATS]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
