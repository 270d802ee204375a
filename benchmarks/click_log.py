"""Times hashing a click log, from files and from data frames, and shows that a stream's memory does not grow.

    python -m benchmarks.click_log [--rows 400000]

It needs pandas, Polars, pyarrow and scikit-learn. Each job runs in a process of its own, and the least of its turns is
shown. What it gives is checked against scikit-learn's hash of each distinct value.
"""

from __future__ import annotations

import argparse
import importlib
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.memory import peak_bytes

WIDTH, BATCH, FIELDS = 2**20, 256, [f"field{place}" for place in range(39)]


def write_logs(folder: Path, rows: int) -> int:
    """Write a log, and one of ten copies of it, as TSV and as Parquet. Return the sum of the first's ids."""
    import pyarrow.csv
    import pyarrow.parquet
    from sklearn.utils import murmurhash3_32

    rng, columns, checksum = np.random.default_rng(0), {}, 0
    for place, (name, most) in enumerate(zip(FIELDS, np.geomspace(10, 2e6, len(FIELDS)))):
        draws = np.exp(rng.uniform(0, np.log(most), rows)).astype(int)
        distinct, codes, counts = np.unique(draws, return_inverse=True, return_counts=True)
        texts = [str(k) if place < 13 else f"{k * 2654435761 % 2**32:08x}" for k in distinct.tolist()]
        columns[name] = pyarrow.array(texts).take(codes)
        checksum += int(counts @ [abs(murmurhash3_32(f"{name}={text}")) % WIDTH for text in texts])
    table = pyarrow.table(columns | {"label": rng.integers(0, 2, rows)})
    for copies in (1, 10):
        log = pyarrow.concat_tables([table] * copies)
        options = pyarrow.csv.WriteOptions(delimiter="\t", quoting_style="none")
        pyarrow.csv.write_csv(log, folder / f"{copies}.tsv", options)
        pyarrow.parquet.write_table(log, folder / f"{copies}.parquet", row_group_size=rows)
    return checksum


def prepare(job: str, folder: Path) -> Callable[[], Iterable[tuple[Any, int]]]:
    """The timed work. It gives CSR arrays, each with its number of real rows."""
    if job == "peer":
        import pyarrow.csv

        options = pyarrow.csv.ParseOptions(delimiter="\t")
        return lambda: pyarrow.csv.read_csv(folder / "1.tsv", parse_options=options) and ()
    import symrt as mx

    def stream() -> Iterable[tuple[Any, int]]:
        batches = mx.io.HashedCSVIter(folder / job, WIDTH, batch_size=BATCH, categorical=FIELDS, label="label")
        return ((batch.data[0], BATCH - batch.pad) for batch in batches)

    if job[0].isdigit():
        return stream
    frame = importlib.import_module(job).read_parquet(folder / "1.parquet", columns=FIELDS)
    return lambda: [(mx.io.hash_features(frame, WIDTH), len(frame))]


def measure(job: str, folder: Path, turns: int) -> dict[str, float]:
    work, times = prepare(job, folder), []
    matrices = (features.asscipy()[:rows] for features, rows in work())  # Also the warm-up.
    checksum = sum(int(matrix.indices @ matrix.data.astype(np.int64)) for matrix in matrices)
    for _ in range(turns):
        start, cpu_start = time.perf_counter(), time.process_time()
        for _ in work():
            pass
        times.append((time.perf_counter() - start, time.process_time() - cpu_start))
    seconds, cpu = min(times)
    return {"seconds": seconds, "cpu": cpu, "peak": peak_bytes(), "checksum": checksum}


JOBS = {
    "1.tsv": "HashedCSVIter, TSV",
    "10.tsv": "HashedCSVIter, TSV, ten times the rows",
    "1.parquet": "HashedCSVIter, Parquet",
    "10.parquet": "HashedCSVIter, Parquet, ten times the rows",
    "pandas": "hash_features, pandas",
    "polars": "hash_features, Polars",
    "peer": "pyarrow's read_csv, which does not hash",
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=400_000)
    parser.add_argument("--work", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.work:
        job, folder = options.work[0], Path(options.work[1])
        turns = 1 if job.startswith("10.") else 3
        print(json.dumps(write_logs(folder, options.rows) if job == "write" else measure(job, folder, turns)))
        return 0

    all_right = True
    with tempfile.TemporaryDirectory() as name:

        def run(job: str) -> Any:
            command = [sys.executable, "-m", "benchmarks.click_log", "--rows", str(options.rows), "--work", job, name]
            return json.loads(subprocess.check_output(command))

        written = run("write")
        print(
            f"{options.rows:,} rows of {len(FIELDS)} fields: {Path(name, '1.tsv').stat().st_size / 1e6:.0f} MB as TSV"
        )
        print(f"{'':44}{'seconds':>9}{'CPU s':>8}{'peak MB':>9}")
        for job, title in JOBS.items():
            got = run(job)
            right = job == "peer" or got["checksum"] == written * (10 if job.startswith("10.") else 1)
            all_right &= right
            figures = f"{got['seconds']:9.2f}{got['cpu']:8.2f}{got['peak'] / 1e6:9.0f}"
            print(f"{title:44}{figures}{'' if right else '  WRONG'}", flush=True)
    return 0 if all_right else 1


if __name__ == "__main__":
    sys.exit(main())
