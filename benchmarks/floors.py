"""Estimates the least time that each workload could take on this machine, to show how much is left to gain.

    python -m benchmarks.floors

A floor counts only what no implementation avoids: streaming each input and output once, reaching each cache line of a
table or a state that the batch touches once, and the multiplications of the products. Their prices are measured with
NumPy on 16 MiB and with a large BLAS product, and taken to scale perfectly over the cores. Memory and arithmetic
overlap, so the floor is the larger. Sorting, intermediate results and the interpreter count for nothing.
"""

from __future__ import annotations

import os
import timeit
from typing import Any

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = "1"

import numpy as np
import scipy.sparse

from benchmarks import workloads
from benchmarks.workloads import FIELDS, STATES, Model, Operation

LINE = 64


Costs = tuple[int, int, int]  # bytes streamed, lines reached at random, multiplications


def _nbytes(value: Any) -> int:
    return value.data.nbytes + value.indices.nbytes if scipy.sparse.issparse(value) else value.nbytes


def _touched(table: np.ndarray, ids: Any) -> int:
    """The number of cache lines in the rows at `ids`."""
    rows, row_bytes = np.int64(ids.indices if scipy.sparse.issparse(ids) else ids), table[0].nbytes
    return len(np.unique(rows * row_bytes // LINE)) * max(row_bytes // LINE, 1)


def _model_costs(model: Model) -> Costs:
    batch, lines = model.batches[0], 0
    readers = {name: batch[source] for name, source in model.tables.items()}
    readers |= {f"e{field}_weight": batch["ids"][:, field] for field in range(FIELDS) if "e0_weight" in readers}
    # The products of a row's vectors with each other, or with the batch's: once forward, and twice backward.
    rows, pairs = len(batch["label"]), FIELDS * (FIELDS - 1) // 2
    products = 3 * rows * {"dlrm": (pairs + FIELDS) * 16, "ffm": pairs * 4, "two_tower": rows * 32}.get(model.kind, 0)
    for name, value in model.params.items():
        ids = readers.get(name)
        lines += (value.nbytes // LINE if ids is None else _touched(value, ids)) * (1 + STATES[model.optimizer])
        if ids is None:
            products += 3 * rows * value.size
        elif scipy.sparse.issparse(ids):
            products += 2 * (ids.nnz + (batch["adj"].nnz if "adj" in batch else 0)) * value.shape[1]
    return sum(map(_nbytes, batch.values())), lines, products


def _operation_costs(operation: Operation) -> Costs:
    w, head, x = operation.w, operation.head, operation.xs[0] if operation.xs else None
    if operation.kind == "csr_dot":
        return _nbytes(x) + LINE * _touched(w, x) + 2 * head.nbytes, _touched(w, x), 2 * x.nnz * w.shape[1]
    if operation.kind == "embedding_grad":
        return x.nbytes + w.nbytes + 2 * head.nbytes, _touched(w, x), 0
    # Backward cannot start before forward has ended, so it reads forward's large array again.
    passes = {"topk_grad": 2 * w.nbytes, "softmax_grad_add": 3 * w.nbytes, "broadcast_grad": 2 * head.nbytes}
    return passes[operation.kind] + 2 * head.nbytes, 0, 0


def main() -> None:
    cores, table, square = len(os.sched_getaffinity(0)), np.ones(2**22, np.float32), np.ones((1024, 1024), np.float32)
    scattered = np.random.default_rng(0).permutation(table.nbytes // LINE) * (LINE // table.itemsize)

    def price(function: Any, count: int) -> float:
        return min(timeit.repeat(function, number=1, repeat=20)) / count / cores

    byte, line = price(table.max, table.nbytes), price(lambda: table.take(scattered), len(scattered))
    product = price(lambda: square @ square, 1024**3)
    print(
        f"{cores} cores: {1e-9 / byte:.0f} GB/s, {line * 1e9:.2f} ns a line, {1e-9 / product:.0f} G multiplications/s"
    )
    for name in (*workloads.MODELS, *workloads.RECOMMENDERS, *workloads.OPERATORS):
        workload = workloads.make(name, batches=1)
        size, lines, products = _model_costs(workload) if isinstance(workload, Model) else _operation_costs(workload)
        counts = f"{size / 1e6:5.1f} MB  {lines:7,} lines  {products / 1e6:4.1f} M multiplications"
        print(f"{name:16}  {counts}  floor {max(size * byte + lines * line, products * product) * 1e3:.3f} ms")


if __name__ == "__main__":
    main()
