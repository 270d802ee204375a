"""Times an epoch of the SASRec example beside the usual padded one in PyTorch, and checks that they agree.

    python -m benchmarks.histories [--torch PYTHON] [--data FILE] [--threads N ...]

The data is Beauty, if `$SYMRT_SHARED` has it, and otherwise made-up histories of its sizes. Each user's last two events
are left out. Each framework runs in a process of its own, with one thread and with all, and its better time counts. An
epoch includes making the batches. For the check, both take a few steps from the same weights with dropout off.
"""

from __future__ import annotations

import argparse
import importlib
import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.compare import QUIET, ROOT, THREAD_SETTINGS

USERS, ITEMS, MEAN_EVENTS = 22_363, 12_101, 8.9  # of Beauty
BATCH, RATE, CHECKED_STEPS, LIMIT = 128, 0.002, 8, 1e-3


class Result(NamedTuple):
    seconds: float
    cpu_seconds: float
    threads: int
    losses: list[float]


def example() -> Any:
    sys.path.insert(0, str(ROOT / "examples"))
    return importlib.import_module("sasrec")


def made_up_histories(rng: np.random.Generator) -> list[np.ndarray]:
    lengths = 4 + rng.geometric(1 / (MEAN_EVENTS - 4), USERS)
    return [(ITEMS * rng.random(length) ** 2).astype(np.int64) for length in lengths]


def make(path: Path | None) -> dict[str, Any]:
    """The histories, the settings and the first weights, in plain values that any interpreter can read."""
    import symrt as mx

    model, rng = example(), np.random.default_rng(0)
    histories = model.read(path)[0] if path else made_up_histories(rng)
    count = int(max(map(np.max, histories))) + 1
    vectors = model.networks(count, mx.sym.Variable("negatives"))[1]
    shapes = dict(zip(vectors.list_arguments(), vectors.infer_shape(items=(9,), offsets=(2,))[0]))
    weights = {
        name: (name.endswith("gamma") + rng.normal(0, 0.05, shape)).astype("float32")
        for name, shape in shapes.items()
        if name not in ("items", "offsets")
    }
    return {
        "histories": [history[:-2][-model.LENGTH - 1 :] for history in histories if len(history) > 3],
        "weights": weights,
        "negatives": rng.integers(count, size=model.NEGATIVES),
        "batch": BATCH,
        "rate": RATE,
        **{name.lower(): getattr(model, name) for name in ("HEADS", "LAYERS", "DROPOUT")},
    }


def trainer(given: Mapping[str, Any], dropout: float) -> tuple[Callable[..., float], Callable[[], None]]:
    """As in padded_sasrec.py. With no dropout the negatives are an input, and otherwise the graph draws them."""
    import symrt as mx

    model, count = example(), len(given["weights"]["item_weight"])
    model.DROPOUT, batches = dropout, model.next_items(given["histories"], BATCH)
    inputs, negatives = batches.provide_data, mx.sym.random.randint(0, count, model.NEGATIVES, dtype="int64")
    if not dropout:
        inputs = [*inputs, mx.io.DataDesc("negatives", (model.NEGATIVES,), np.int64)]
        negatives = mx.sym.Variable("negatives", dtype="int64")
    module = mx.mod.Module(model.networks(count, negatives)[0], [one.name for one in inputs], ["label"])
    module.bind(inputs, batches.provide_label)
    module.set_params(given["weights"], {})
    module.init_optimizer(optimizer="adam", optimizer_params={"learning_rate": given["rate"], "rescale_grad": 1})

    def step(rows: Sequence[int], drawn: np.ndarray) -> float:
        (batch,) = model.next_items([given["histories"][row] for row in rows], BATCH)
        module.forward_backward(mx.io.DataBatch([*batch.data, drawn], batch.label))
        module.update()
        return float(module.get_outputs()[0].asscalar())

    return step, lambda: module.fit(batches, num_epoch=1, progress=False)


def measure(framework: str, folder: Path, epochs: int) -> None:
    given = pickle.loads((folder / "workload").read_bytes())
    prepare = trainer if framework == "symrt" else importlib.import_module("benchmarks.padded_sasrec").trainer
    step, _ = prepare(given, 0)
    # Each batch comes twice, so that its second loss shows what was learned.
    batches = np.arange(CHECKED_STEPS // 2 * given["batch"]).reshape(-1, given["batch"]).tolist() * 2
    losses = [step(rows, given["negatives"]) for rows in batches]
    few = given | {"histories": given["histories"][: 4 * given["batch"]]}
    prepare(few, given["dropout"])[1]()  # so that every kernel is compiled
    _, epoch = prepare(given, given["dropout"])
    times = []
    for _ in range(epochs):
        start = time.perf_counter(), time.process_time()
        epoch()
        times.append((time.perf_counter() - start[0], time.process_time() - start[1]))
    (folder / "result").write_bytes(pickle.dumps((*np.median(times, axis=0).tolist(), losses)))


def runs(python: str, framework: str, folder: Path, args: argparse.Namespace) -> list[Result]:
    """The fastest comes first."""
    found = []
    for threads in args.threads:
        command = [python, "-m", "benchmarks.histories", "--measure", framework, "--folder", str(folder)]
        environment = os.environ | QUIET | dict.fromkeys(THREAD_SETTINGS, str(threads))
        subprocess.run([*command, "--epochs", str(args.epochs)], cwd=ROOT, env=environment, check=True)
        seconds, cpu_seconds, losses = pickle.loads((folder / "result").read_bytes())
        found.append(Result(seconds, cpu_seconds, threads, losses))
        print(f"  {framework:6} threads: {threads}  {seconds:6.2f} s  ({cpu_seconds:.2f} s of CPU time)", flush=True)
    return sorted(found)


def compare(args: argparse.Namespace) -> bool:
    given = make(args.data)
    tokens = sum(len(history) - 1 for history in given["histories"])
    print(f"An epoch of SASRec on {args.data.name if args.data else 'made-up histories'}, {tokens:,} tokens")
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).joinpath("workload").write_bytes(pickle.dumps(given))
        ours = runs(sys.executable, "symrt", folder, args)
        theirs = runs(args.torch, "torch", folder, args) if args.torch else []
    if not theirs:
        print("  UNCHECKED: PyTorch did not run")
        return True
    gap = np.max([abs(np.divide(a.losses, b.losses) - 1) for a in ours for b in theirs])
    verdict = f"{'differs' if gap < LIMIT else 'WRONG'} by {gap:.0e}"
    print(f"  speedup {theirs[0].seconds / ours[0].seconds:.1f}  {verdict}")
    return bool(gap < LIMIT)


def main() -> int:
    beauty = Path(os.environ.get("SYMRT_SHARED", ""), "data/sequences/beauty.csv.xz")
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--torch", metavar="PYTHON", help="an interpreter that has PyTorch")
    parser.add_argument("--data", type=Path, default=beauty if beauty.exists() else None, help="as for the example")
    parser.add_argument("--threads", type=int, nargs="+", default=sorted({1, len(os.sched_getaffinity(0))}))
    parser.add_argument("--epochs", type=int, default=3, help="the median counts (%(default)s)")
    parser.add_argument("--measure", choices=("symrt", "torch"), help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        measure(args.measure, args.folder, args.epochs)
        return 0
    return int(not compare(args))


if __name__ == "__main__":
    sys.exit(main())
