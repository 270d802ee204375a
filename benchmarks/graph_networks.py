"""Times a training step of the GAT and GraphSAGE examples beside PyTorch Geometric, and checks that they agree.

    python -m benchmarks.graph_networks [--torch PYTHON] [WORKLOAD ...]

Dropout is off, so that the two can be compared. Blocks are sampled beforehand, and every one has other sizes. Each
framework runs in a process of its own, with one thread and with all, and its better time counts. PyTorch Geometric also
gets the best of several ways to write the model. A time is the median over nine bursts of steps.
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
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from benchmarks.compare import QUIET, ROOT, THREAD_SETTINGS


class Shape(NamedTuple):
    nodes: int
    edges: int  # before each is given its reverse
    features: int
    stored: int | None  # features of a node; None if they are dense
    classes: int


WORKLOADS = {
    "gat": Shape(2708, 5278, 1433, 18, 7),  # the sizes of Cora
    "gat_dense": Shape(10_000, 50_000, 100, None, 40),
    "sage": Shape(100_000, 700_000, 1433, 18, 7),
    "sage_dense": Shape(100_000, 700_000, 100, None, 40),
}
BATCH, FANOUTS, BATCHES = 256, [10, 10], 4
RATE, CHECKED_AFTER, LIMIT, BURSTS = 0.005, 4, 2e-3, 9

Step = Callable[[int], Callable[[], np.ndarray]]  # takes a batch's number, and gives a way to read the probabilities


def dense_sage(shape: Shape) -> Any:
    """The example multiplies first, which suits sparse features. With dense ones the mean comes first."""
    from symrt import sym

    x = sym.Variable("x")
    for number, size in enumerate([(shape.features, 64), (64, shape.classes)]):
        block, x = sym.Variable(f"block{number}", stype="csr"), sym.relu(x) if number else x
        own, theirs = (sym.Variable(f"{role}{number}_weight", shape=size) for role in ("own", "their"))
        x = sym.dot(sym.slice_like(x, block, axes=0), own) + sym.dot(sym.dot(block, x), theirs)
    return sym.SoftmaxOutput(x, sym.Variable("label"))


def example_network(name: str) -> Any:
    import symrt as mx

    if name == "sage_dense":
        return dense_sage(WORKLOADS[name])
    sys.path.insert(0, str(ROOT / "examples"))
    example: Any = importlib.import_module("gat" if name.startswith("gat") else "graphsage")
    example.DROPOUT, shape = 0, WORKLOADS[name]
    network = example.network(shape.features, shape.classes, *[len(FANOUTS)] * name.startswith("sage"))
    return network if shape.stored else network(x=mx.sym.Variable("x"))


def make(name: str) -> dict[str, Any]:
    """The batches and the first weights, in plain arrays that any interpreter can read."""
    import symrt as mx

    (nodes, edges, features, stored, classes), rng = WORKLOADS[name], np.random.default_rng(0)
    mx.random.seed(0)
    ends = rng.integers(0, nodes, edges), (nodes * rng.random(edges) ** 2).astype(int)  # some nodes are popular
    graph = sp.csr_matrix((np.ones(edges, "float32"), ends), (nodes, nodes))
    graph = (graph + graph.T + sp.eye(nodes, dtype="float32") * name.startswith("gat")).sign().tocsr()
    graph.eliminate_zeros()
    if stored:
        places = np.repeat(np.arange(nodes), stored), rng.integers(0, features, nodes * stored)
        x = sp.csr_matrix((np.full(nodes * stored, 0.25, "float32"), places), (nodes, features))
    else:
        x = rng.standard_normal((nodes, features), "float32")
    label = rng.integers(0, classes, nodes).astype("float32")
    batches = [{"graph": graph, "x": x, "label": label}]
    if name.startswith("sage"):
        sampler = mx.io.NeighborIter(graph, FANOUTS, {"x": x}, {"label": label}, BATCH, shuffle=True)
        names = [desc.name for desc in (*sampler.provide_data, *sampler.provide_label)]
        batches = [
            {key: a.asscipy() if a.stype == "csr" else a.asnumpy() for key, a in zip(names, batch.data + batch.label)}
            for batch, _ in zip(sampler, range(BATCHES))
        ]
    network = example_network(name)
    shapes = dict(zip(network.list_arguments(), network.infer_shape(**{k: a.shape for k, a in batches[0].items()})[0]))
    weights = {key: rng.normal(0, 0.1, size).astype("float32") for key, size in shapes.items() if key not in batches[0]}
    plain = [
        {key: (a.data, a.indices, a.indptr, a.shape) if sp.issparse(a) else a for key, a in batch.items()}
        for batch in batches
    ]
    return {"batches": plain, "weights": weights}


def symrt_steps(name: str, batches: list[dict[str, Any]], weights: dict[str, np.ndarray]) -> dict[str, Step]:
    import symrt as mx

    names = [key for key in batches[0] if key != "label"]
    arrays = [{key: mx.nd.array(array) for key, array in batch.items()} for batch in batches]
    ready = [mx.io.DataBatch([batch[key] for key in names], [batch["label"]]) for batch in arrays]
    module = mx.mod.Module(example_network(name), names, ["label"])
    module.bind([(key, batches[0][key].shape) for key in names], [("label", batches[0]["label"].shape)])
    module.init_params(arg_params={key: mx.nd.array(array) for key, array in weights.items()})
    # GAT's loss is a mean already. Tables are not updated lazily, since PyTorch's Adam does not do that.
    settings = {"learning_rate": RATE, "rescale_grad": 1 if name.startswith("gat") else 1 / BATCH, "lazy_update": False}
    module.init_optimizer(optimizer="adam", optimizer_params=settings)

    def step(number: int) -> Callable[[], np.ndarray]:
        module.forward_backward(ready[number % len(ready)])
        module.update()
        return lambda: module.get_outputs()[0].asnumpy()

    return {"": step}


def measure(framework: str, name: str, folder: Path) -> None:
    """Save the probabilities after a few steps, and the time of a step, for each way to write the model."""
    given = pickle.loads((folder / "workload").read_bytes())
    batches = [
        {key: sp.csr_matrix(a[:3], a[3]) if isinstance(a, tuple) else a for key, a in batch.items()}
        for batch in given["batches"]
    ]
    prepare = symrt_steps if framework == "symrt" else importlib.import_module("benchmarks.geometric").steps
    found = {}
    for way, step in prepare(name, batches, given["weights"]).items():
        probabilities = [step(number)() for number in range(CHECKED_AFTER + 1)][-1]
        seconds = []
        for _ in range(BURSTS):
            start = time.perf_counter()
            for number in range(len(batches)):
                step(number)
            seconds.append((time.perf_counter() - start) / len(batches))
        found[way] = float(np.median(seconds)), probabilities.tolist()
    (folder / "result").write_bytes(pickle.dumps(found))


def runs(python: str, framework: str, name: str, folder: Path) -> list[tuple[float, str, np.ndarray]]:
    """The fastest comes first."""
    found = []
    for threads in sorted({1, len(os.sched_getaffinity(0))}):
        command = [python, "-m", "benchmarks.graph_networks", name, "--measure", framework, "--folder", str(folder)]
        environment = os.environ | QUIET | dict.fromkeys(THREAD_SETTINGS, str(threads))
        subprocess.run(command, cwd=ROOT, env=environment, check=True)
        for way, (seconds, result) in pickle.loads((folder / "result").read_bytes()).items():
            found.append((seconds, f"{way}{', ' * bool(way)}threads: {threads}", np.array(result)))
    return sorted(found, key=lambda run: run[0])


def compare(name: str, torch: str | None) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "workload").write_bytes(pickle.dumps(make(name)))
        ours = runs(sys.executable, "symrt", name, Path(folder))
        theirs = runs(torch, "torch", name, Path(folder)) if torch else []
    line = f"{name:11} symrt {ours[0][0] * 1e3:7.2f} ms ({ours[0][1]})"
    if not theirs:
        print(line, " UNCHECKED: PyTorch Geometric did not run", flush=True)
        return True
    gap = np.max([np.linalg.norm(a[2] - b[2]) / np.linalg.norm(b[2]) for a in ours for b in theirs])
    line += f"  PyG {theirs[0][0] * 1e3:7.2f} ms ({theirs[0][1]})  speedup {theirs[0][0] / ours[0][0]:.1f}"
    print(line, f" {'differs' if gap < LIMIT else 'WRONG'} by {gap:.0e}", flush=True)
    return bool(gap < LIMIT)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    parser.add_argument("--torch", metavar="PYTHON", help="an interpreter that has torch_geometric")
    parser.add_argument("--measure", choices=("symrt", "torch"), help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := set(args.names) - set(WORKLOADS):
        parser.error(f"there is no workload named {min(unknown)}")
    if args.measure:
        measure(args.measure, *args.names, args.folder)
        return 0
    probe = "import importlib.util, sys; sys.exit(not importlib.util.find_spec('torch_geometric'))"
    has_peer = args.torch and not subprocess.run([args.torch, "-c", probe], check=False).returncode
    agreements = [compare(name, args.torch if has_peer else None) for name in args.names]
    return int(not all(agreements))


if __name__ == "__main__":
    sys.exit(main())
