"""Measures how symrt's costs grow: with the table, the batch, the width, the number of steps and the graph's size.

python -m benchmarks.scaling [table] [batch] [width] [steps] [graph] [compile]
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

import symrt as mx
from benchmarks import symbolic, workloads
from benchmarks.compare import ROOT, seconds_per_step
from benchmarks.workloads import Model

TABLE_MODELS = ("linear_b2048", "fm_b1024", "mf_b1024")


def _model(name: str, **options: Any) -> Model:
    model = workloads.make(name, **options)
    assert isinstance(model, Model)
    return model


def _times(*models: Model) -> list[float]:
    """The models take turns, so that a noisy moment does not fall on one."""
    runs = [symbolic.prepare(model, "cpu") for model in models]
    return list(np.median([[seconds_per_step(run) for run in runs] for _ in range(6)][1:], axis=0))


def _taller(model: Model, factor: int, spread: int) -> Model:
    """The same batches against taller tables, with their ids multiplied by `spread`."""

    def moved(value: Any) -> Any:
        if not scipy.sparse.issparse(value):
            return value * spread
        shape = value.shape[0], value.shape[1] * factor
        return scipy.sparse.csr_matrix((value.data, value.indices * spread, value.indptr), shape)

    params = {name: np.tile(value, (factor, 1)) if value.ndim == 2 else value for name, value in model.params.items()}
    batches = [{name: v if name == "label" else moved(v) for name, v in batch.items()} for batch in model.batches]
    return replace(model, params=params, batches=batches)


def table() -> None:
    for name in ("linear_b64", *TABLE_MODELS):
        model = _model(name)
        for spread, words in ((1, "the same ids"), (20, "the ids spread over it")):
            short, tall = _times(model, _taller(model, 20, spread))
            print(f"{name}, table 20 times as tall, {words}: {tall / short:.2f} times the time")


def _step_bytes(model: Model) -> int:
    """The most memory that training takes beyond the parameters, their states and the batches."""
    tracemalloc.start()
    run = symbolic.prepare(replace(model, batches=model.batches[:1]), "cpu")
    tracemalloc.reset_peak()
    run.step(0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    copies = 1 + workloads.STATES[model.optimizer]
    return peak - copies * sum(value.nbytes for value in model.params.values())


def batch() -> None:
    for name in TABLE_MODELS:
        models = _model(name), _model(name + "0")
        (small, large), (few, many) = _times(*models), map(_step_bytes, models)
        print(f"{name}, batch 10 times the size: {large / small:.1f} times the time, {many / few:.1f} times the memory")


def _with_width(model: Model, size: int) -> Model:
    rng, tables = np.random.default_rng(0), {k: v for k, v in model.params.items() if v.shape[1:] > (1,)}
    resized = {k: rng.standard_normal((len(v), size), np.float32) / 100 for k, v in tables.items()}
    return replace(model, params=model.params | resized)


def width() -> None:
    for name in ("fm_b1024", "mf_b1024"):
        model, cells = _model(name), []
        for pair in ((10, 16), (50, 64), (100, 128)):
            times = _times(*(_with_width(model, size) for size in pair))
            cells += [f"{size}: {seconds * 1e3:.2f}" for size, seconds in zip(pair, times)]
        print(f"{name}, ms by width:", ", ".join(cells))


def steps() -> None:
    run, resident = symbolic.prepare(_model("fm_b64"), "cpu"), []
    for number in range(100_001):
        run.step(number)
        if number in (1000, 50_000, 100_000):
            pages = int(Path("/proc/self/statm").read_text().split()[1])
            resident.append(f"{pages * os.sysconf('SC_PAGE_SIZE') / 2**20:.1f} MiB after {number:,}")
    print("fm_b64, resident size:", ", ".join(resident), "steps")


def graph() -> None:
    cells = []
    for nodes in (20, 2500, 5000, 10_000, 20_000):
        net = skipped = mx.sym.var("data")
        for _ in range(nodes // 4):
            net, skipped = mx.sym.tanh(mx.sym.transpose(net) * 0.5 + skipped), net
        start = time.perf_counter()
        net.simple_bind(mx.cpu(), data=(4, 4))
        cells.append(f"{nodes:,} nodes {time.perf_counter() - start:.2f} s")
    print("binding, with gradients:", ", ".join(cells[1:]))


def compile() -> None:
    cells = []
    for name in workloads.MODELS[1:]:
        with tempfile.TemporaryDirectory() as folder:
            out, environment = Path(folder, "run.npz"), os.environ | {"SYMRT_CACHE_DIR": folder}
            command = [sys.executable, "-m", "benchmarks.compare", name, "--measure", "symrt", "--out", str(out)]
            subprocess.run(command, cwd=ROOT, env=environment, check=True)
            cells.append(f"{name} {np.load(out)['first']:.1f} s")
    print("from import to the end of the first step, with an empty cache:", ", ".join(cells))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (table, batch, width, steps, graph, compile)}
    for chosen in sys.argv[1:] or parts:
        parts[chosen]()
