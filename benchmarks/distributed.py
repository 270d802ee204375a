"""The cost of training over MPI, on this machine's ranks.

    python -m benchmarks.distributed steps     # time and bytes of a step at 1 and 2 ranks, and the gain from two
    python -m benchmarks.distributed memory    # each of 4 ranks' peak memory for a 4 GB table, from start to reload

Each prints a Markdown table. The ranks run this file too.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from typing import Any

import numpy as np

import symrt as mx
from benchmarks.memory import peak_bytes

FIELDS, WIDTH, DISTINCT_BATCHES = 39, 16, 16
MODELS = ("linear", "fm", "wide_deep")


def network(name: str, rows: int) -> mx.sym.Symbol:
    x = mx.sym.Variable("x", stype="csr")
    score = mx.sym.dot(x, mx.sym.Variable("w_weight", shape=(rows, 1), stype="row_sparse"))
    if name == "fm":
        v = mx.sym.Variable("v_weight", shape=(rows, WIDTH))
        selves = mx.sym.dot(x * x, mx.sym.sum(v * v, axis=1, keepdims=True))
        score += 0.5 * (mx.sym.sum(mx.sym.square(mx.sym.dot(x, v)), axis=1, keepdims=True) - selves)
    elif name != "linear":
        deep = mx.sym.Embedding(mx.sym.Variable("ids"), input_dim=rows, output_dim=WIDTH, sparse_grad=True, name="v")
        for layer, units in enumerate((128, 64)):
            deep = mx.sym.relu(mx.sym.FullyConnected(deep, num_hidden=units, name=f"layer{layer}"))
        deep = mx.sym.FullyConnected(deep, num_hidden=1, name="top")
        score = deep if name == "deep" else score + deep
    return mx.sym.LogisticRegressionOutput(score, mx.sym.Variable("label"))


class Clicks:
    """Made-up batches. Each field has its own range of rows, and Zipf's law within it, whatever the table's size."""

    def __init__(self, symbol: mx.sym.Symbol, rows: int, size: int, seed: int) -> None:
        rng, span, self.batches, distinct = np.random.default_rng(seed), rows // FIELDS, [], []
        self.names = [name for name in ("x", "ids") if name in symbol.list_arguments()]
        for _ in range(DISTINCT_BATCHES):
            ids = rng.zipf(1.2, (size, FIELDS)) % 25_000 * 7919 % span + np.arange(FIELDS) * span
            parts = np.ones(ids.size, np.float32), ids.ravel(), np.arange(0, ids.size + 1, FIELDS)
            inputs = {"x": mx.nd.sparse.csr_matrix(parts, shape=(size, rows)), "ids": mx.nd.array(ids, dtype="int64")}
            self.batches.append(mx.io.DataBatch([inputs[n] for n in self.names], [mx.nd.array(ids[:, 0] % 2)]))
            distinct.append(len(np.unique(ids)))
        self.distinct = statistics.mean(distinct)
        self.data = [mx.io.DataDesc(name, inputs[name].shape, inputs[name].dtype) for name in self.names]
        self.labels = [("label", (size,))]

    def start(self, module: mx.mod.Module, optimizer: str) -> mx.mod.Module:
        module.bind(self.data, self.labels, fallback="error")
        if not module.params_initialized:
            module.init_params()
        module.init_optimizer("dist_sync", optimizer)
        return module

    def train(self, module: mx.mod.Module) -> None:
        for batch in self.batches:
            module.forward_backward(batch)
            module.update()


def time_steps(options: argparse.Namespace, kv: mx.kv.KVStore) -> Any:
    results = []
    for name, rows in ((name, rows) for name in options.models for rows in options.rows):
        symbol = network(name, rows)
        clicks = Clicks(symbol, rows, options.batch, kv.rank)
        module = clicks.start(mx.mod.Module(symbol, clicks.names, ["label"]), "adagrad")
        clicks.train(module)  # compiles the kernels, and touches the pages
        seconds = []
        for _ in range(options.rounds):
            kv.barrier()
            start, sent = time.perf_counter(), kv.bytes_sent
            clicks.train(module)
            seconds.append((time.perf_counter() - start) / DISTINCT_BATCHES)
        per_step = (kv.bytes_sent - sent) / DISTINCT_BATCHES
        results.append([name, rows, clicks.distinct, statistics.median(seconds), per_step])
    return results


def peak_megabytes() -> float:
    return peak_bytes() / 1e6


def watch_memory(options: argparse.Namespace, kv: mx.kv.KVStore) -> Any:
    peaks, prefix = {}, os.path.join(options.folder, "model")
    for rows in (10**6, options.table_bytes // (4 * WIDTH)):
        symbol = network("deep", rows)
        clicks = Clicks(symbol, rows, options.batch, kv.rank)
        if rows == 10**6:
            clicks.train(clicks.start(mx.mod.Module(symbol, clicks.names, ["label"]), "sgd"))
            peaks["the same program with a table of 64 MB"] = peak_megabytes()
    if options.resume:
        clicks.train(clicks.start(mx.mod.Module.load(prefix, 1, data_names=clicks.names, label_names=["label"]), "sgd"))
        return {"loaded and trained": peak_megabytes()}
    module = clicks.start(mx.mod.Module(symbol, clicks.names, ["label"]), "sgd")
    peaks["initialized"] = peak_megabytes()
    clicks.train(module)
    peaks["trained"] = peak_megabytes()
    module.save_checkpoint(prefix, 1)
    return peaks | {"saved": peak_megabytes()}


def merge(options: argparse.Namespace, kv: mx.kv.KVStore) -> Any:
    mx.model.merge_checkpoint(os.path.join(options.folder, "model"), 1)
    return {"merged": peak_megabytes()}


def on_ranks(ranks: int, work: Any, *more: str, **environment: str) -> list[Any]:
    """Each rank's result."""
    mpiexec = os.environ.get("MPIEXEC") or shutil.which("mpiexec", path=os.path.dirname(sys.executable)) or "mpiexec"
    with tempfile.TemporaryDirectory() as folder:
        program = [sys.executable, "-m", "benchmarks.distributed", *sys.argv[1:], *more]
        command = [mpiexec, "-n", str(ranks), *program, "--work", work.__name__, "--results", folder]
        subprocess.run(command, check=True, env=os.environ | environment, stdin=subprocess.DEVNULL)
        results = []
        for rank in range(ranks):
            with open(os.path.join(folder, str(rank))) as file:
                results.append(json.load(file))
        return results


def report_steps(options: argparse.Namespace) -> None:
    counts = options.ranks or [1, 2]
    turns = [[on_ranks(ranks, time_steps, OMP_NUM_THREADS="1") for ranks in counts] for _ in range(options.turns)]
    by_count = turns[0]
    titles = " | ".join(f"{ranks} rank{'s' * (ranks > 1)}" for ranks in counts)
    gain = f"Rows a second, {counts[-1]} over {counts[0]}"
    print(f"| Model | Table rows | Distinct rows in a batch | {titles} | {gain} | Sent by a rank of {counts[-1]} |")
    print("| --- |" + " ---: |" * (len(counts) + 4))
    for case, (name, rows, distinct, _, _) in enumerate(by_count[0][0]):
        by_turn = [[max(rank[case][3] for rank in ranks) for ranks in turn] for turn in turns]
        seconds = list(map(statistics.median, zip(*by_turn)))
        gains = [counts[-1] / turn[-1] / (counts[0] / turn[0]) for turn in by_turn]
        times = " | ".join(f"{1e3 * one:.2f} ms" for one in seconds)
        ratio = counts[-1] / seconds[-1] / (counts[0] / seconds[0])
        gain = f"{ratio:.2f} ({min(gains):.2f} to {max(gains):.2f})"
        sent = statistics.mean(rank[case][4] for rank in by_count[-1])
        print(f"| {name} | {rows:,} | {distinct:,.0f} | {times} | {gain} | {sent / 1e3:,.0f} kB |")


def report_memory(options: argparse.Namespace) -> None:
    ranks = (options.ranks or [4])[0]
    print("| After | Ranks | Peak resident memory of each, MB |\n| --- | ---: | --- |")
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        for count, work, *more in ((ranks, watch_memory), (max(ranks - 1, 1), watch_memory, "--resume"), (1, merge)):
            results = on_ranks(count, work, *more, "--folder", folder)
            for stage in results[0]:
                print(f"| {stage} | {count} | {', '.join(f'{peaks[stage]:,.0f}' for peaks in results)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["steps", "memory"])
    parser.add_argument("--ranks", type=int, nargs="+")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--rows", type=int, nargs="+", default=[10**6])
    parser.add_argument("--batch", type=int, default=2048, help="rows for each rank")
    parser.add_argument("--rounds", type=int, default=9, help=f"of {DISTINCT_BATCHES} steps; the median counts")
    parser.add_argument("--turns", type=int, default=5, help="how often each job is run; the median counts")
    parser.add_argument("--table-bytes", type=int, default=4 * 10**9)
    parser.add_argument("--folder", help="where there is room for twice the table")
    for internal in ("--work", "--results"):
        parser.add_argument(internal, help=argparse.SUPPRESS)
    parser.add_argument("--resume", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.work is None:
        (report_steps if options.what == "steps" else report_memory)(options)
        return
    kv = mx.kv.create("dist_sync")
    result = {work.__name__: work for work in (time_steps, watch_memory, merge)}[options.work](options, kv)
    with open(os.path.join(options.results, str(kv.rank)), "w") as file:
        json.dump(result, file)


if __name__ == "__main__":
    main()
