"""Measures growing tables: a step with new ids, a step with known ones, and memory.

python -m benchmarks.growing [new] [known] [memory] [--rows N]
"""

from __future__ import annotations

import argparse
import itertools
import os
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import symrt as mx
from benchmarks.memory import peak_bytes, resident_bytes

TALLEST = 2**63 - 1
BATCH, NEW_IDS = 1024, 100
# The width, the optimizer, whether the ids are skewed, and max_rows. The first is mf_b1024 of workloads.py.
KNOWN_CASES = [
    (64, "adagrad", True, None),
    (64, "adagrad", False, None),
    (64, "sgd", False, None),
    (16, "sgd", False, None),
    (64, "adagrad", True, 10**6),
]
# One thread's CPU time does not count the time that other programs take from it.
clock = time.thread_time if os.environ.get("OMP_NUM_THREADS") == "1" else time.perf_counter


def raw_ids(numbers: np.ndarray) -> np.ndarray:
    """A different 62-bit id for each number, in no order."""
    return numbers * 0x2545F4914F6CDD1D & (2**62 - 1)


def new_module(heights: dict[str, int], width: int, optimizer: str, **settings: Any) -> mx.mod.Module:
    """The product of one row for each input, summed: with two inputs, matrix factorization."""
    product: Any = None
    for name, height in heights.items():
        table = mx.sym.Variable(f"{name}_weight", stype="row_sparse", grow=height == TALLEST, **settings)
        rows = mx.sym.Embedding(mx.sym.Variable(name, dtype="int64"), table, height, width, sparse_grad=True)
        product = rows if product is None else product * rows
    loss = mx.sym.LinearRegressionOutput(mx.sym.sum(product, axis=1), mx.sym.Variable("label"))
    module = mx.mod.Module(loss, list(heights), ["label"])
    module.bind([(name, (BATCH,)) for name in heights], [("label", (BATCH,))], fallback="strict")
    module.init_params(mx.init.Normal(0.1))
    module.init_optimizer(optimizer=optimizer)
    return module


def batch_of(*inputs: np.ndarray) -> mx.io.DataBatch:
    return mx.io.DataBatch([mx.nd.array(ids, dtype="int64") for ids in inputs], [mx.nd.ones(len(inputs[0]))])


def timed_step(module: mx.mod.Module, batch: mx.io.DataBatch) -> float:
    start = clock()
    module.forward_backward(batch)
    module.update()
    return clock() - start


def fill(module: mx.mod.Module, rows: int) -> list[float]:
    """Train once on each row, and return the steps' times."""
    parts = (raw_ids(np.arange(first, min(first + 10_000, rows))) for first in range(0, rows, 10_000))
    return [timed_step(module, batch_of(ids)) for ids in parts]


def in_turns(*runs: Callable[[], float], rounds: int = 15) -> list[float]:
    """The median of each, in microseconds. They take turns, so that a noisy moment does not fall on one."""
    return list(1e6 * np.median([[run() for run in runs] for _ in range(rounds + 1)][1:], axis=0))


def new_ids() -> None:
    rng = np.random.default_rng(0)

    def run_of(rows: int, known: int, among: int) -> Callable[[], float]:
        module, unseen = new_module({"user": TALLEST}, 32, "adam"), itertools.count(rows, NEW_IDS)
        fill(module, rows)

        def ids() -> np.ndarray:
            return raw_ids(np.concatenate([rng.integers(among, size=known), next(unseen) + np.arange(NEW_IDS)]))

        return lambda: float(np.mean([timed_step(module, batch) for batch in [batch_of(ids()) for _ in range(4)]]))

    print(f"A step with {NEW_IDS} new ids, 32 wide, Adam: us in a table of 10,000 rows, of 1,000,000, and the ratio")
    cases = {"alone": (0, 1), "among 924 of the first 10,000": (924, 10_000), "among 924 of all rows": (924, 10**6)}
    for title, (known, among) in cases.items():
        small, large = in_turns(*(run_of(rows, known, min(among, rows)) for rows in (10_000, 10**6)))
        print(f"  {title:32}{small:8.0f}{large:8.0f}{large / small:8.2f}")


def known_ids() -> None:
    rng, heights = np.random.default_rng(0), {"user": 480_000, "item": 18_000}

    def run_of(module: mx.mod.Module, ids_of: Callable[[np.ndarray], np.ndarray], numbers: Any) -> Callable[[], float]:
        for first in range(0, heights["user"], 20_000):
            timed_step(module, batch_of(*(ids_of((first + np.arange(20_000)) % size) for size in heights.values())))
        batches: Iterator[Any] = itertools.cycle([batch_of(*map(ids_of, pair)) for pair in numbers])
        return lambda: float(np.mean([timed_step(module, next(batches)) for _ in range(20)]))

    def draw(height: int, is_skewed: bool) -> np.ndarray:
        """Skewed ids are those of the other benchmarks: a few are very common."""
        return (
            (height ** rng.random(BATCH)).astype(int) * 7919 % height if is_skewed else rng.integers(height, size=BATCH)
        )

    print("Matrix factorization with known ids: us on fixed tables, on growing ones, and the ratio")
    for width, optimizer, is_skewed, max_rows in KNOWN_CASES:
        numbers = [[draw(height, is_skewed) for height in heights.values()] for _ in range(320)]
        fixed, growing = in_turns(
            run_of(new_module(heights, width, optimizer), np.asarray, numbers),
            run_of(new_module(dict.fromkeys(heights, TALLEST), width, optimizer, max_rows=max_rows), raw_ids, numbers),
        )
        title = f"{width} wide, {optimizer}, {'skewed' if is_skewed else 'uniform'} ids" + ", max_rows" * bool(max_rows)
        print(f"  {title:40}{fixed:8.0f}{growing:8.0f}{growing / fixed:8.2f}")


def memory(rows: int, max_rows: int | None) -> None:
    """As Linux counts it. Run it first or alone, since the peak is the process's."""
    fill(new_module({"user": TALLEST}, 1, "adagrad", max_rows=max_rows), 20_000)  # loads the kernels
    module, before, start = (
        new_module({"user": TALLEST}, 1, "adagrad", max_rows=max_rows),
        resident_bytes(),
        time.process_time(),
    )
    times = np.array(fill(module, rows))
    used, peak = resident_bytes() - before, peak_bytes() - before
    table = module.get_table("user_weight")
    sample = raw_ids(np.arange(0, rows, 997))
    assert len(table) == min(rows, max_rows or rows) and (len(table) < rows or table.read(sample).all())
    print(f"{rows:,} new ids, 1 wide, AdaGrad, max_rows={max_rows}: {time.process_time() - start:.1f} s of CPU time")
    print(f"  beyond the rows and their states: {used / len(table) - 8:.1f} bytes a row")
    print(f"  {used / 1e6:,.0f} MB at the end, and {peak / 1e6:,.0f} MB at the peak")
    print(f"  a step of 10,000 ids: median {1e3 * np.median(times):.1f} ms, longest {1e3 * times[1:].max():.1f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help="new, known or memory; by default all")
    parser.add_argument("--rows", type=int, default=2_000_000, help="for memory (%(default)s)")
    parser.add_argument("--max-rows", type=int, help="for memory")
    options = parser.parse_args()
    parts = {"memory": lambda: memory(options.rows, options.max_rows), "new": new_ids, "known": known_ids}
    if unknown := set(options.parts) - parts.keys():
        parser.error(f"there is no part {unknown.pop()!r}")
    for name, run in parts.items():
        if name in (options.parts or parts):
            run()


if __name__ == "__main__":
    main()
