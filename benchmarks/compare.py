"""Times the workloads in symrt beside whichever peers are installed, and checks that all compute the same.

    python -m benchmarks.compare [--mxnet PYTHON] [--torch PYTHON] [--fbgemm PYTHON] [--jax PYTHON] [WORKLOAD ...]

Each framework runs in a process of its own. On the CPU it runs with one thread and with all, and its better time
counts. A time is the median over nine bursts of steps, on a cycle of batches already in the framework's arrays.
With --rounds, the frameworks take turns that often, and the least time counts. The speedup is over the fastest peer.

All take the same steps. Every run of symrt must give each peer's results: after the first update, before the timed
steps, and after them. "reference" is the share of a model's step that symrt spends in kernels that are not tuned.
"""

from __future__ import annotations

import argparse
import functools
import importlib
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import workloads
from benchmarks.memory import peak_bytes

ROOT = Path(__file__).resolve().parent.parent
EVERY = [*workloads.MODELS, *workloads.RECOMMENDERS, *workloads.OPERATORS]
# For each framework: its module here, its package, and the workloads that it takes part in, if not all.
FRAMEWORKS = {
    "symrt": ("symbolic", "symrt", None),
    # With its public operators, MXNet learns another factorization machine than the lazy Adam of the others does.
    "mxnet": ("symbolic", "mxnet", [name for name in EVERY if name != "fm_b1024"]),
    "torch": ("eager_torch", "torch", None),
    "fbgemm": ("fused_tables", "fbgemm_gpu", ("mf_b1024", "wide_deep_b1024", "dlrm_b1024")),
    "jax": ("jitted_jax", "jax", None),
}
THREAD_SETTINGS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
QUIET = {"MXNET_SUBGRAPH_VERBOSE": "0", "MXNET_STORAGE_FALLBACK_LOG_VERBOSE": "0", "PYTHONWARNINGS": "ignore"}
JAX_ON_A_GPU = {"JAX_PLATFORMS": "cuda", "JAX_DEFAULT_MATMUL_PRECISION": "highest"}
WARM_STEPS, BURSTS = 20, 9
BURST_STEPS = {"linear_b64": 160, "linear_b2048": 48, "mf_b1024": 64}

# By how much of its norm a result may differ from a peer's, at each check.
LIMITS = {"after one update": 1e-4, "before timing": 1e-4, "after timing": 1e-2}
# A ReLU input within rounding of zero may fall on either side, and the optimizer magnifies that over the next steps.
RELU_LIMITS = {"after one update": 1e-4, "before timing": 5e-3, "after timing": 3e-2}
HAVE_RELU = ("wide_deep_b1024", "dlrm_b1024", "gcn")

Run = dict[str, Any]  # what `measure` saves


def seconds_per_step(run: Any, burst: int = 16) -> float:
    seconds = []
    for _ in range(BURSTS):
        start = time.perf_counter()
        for number in range(burst):
            run.step(number)
        run.wait()
        seconds.append((time.perf_counter() - start) / burst)
    return float(np.median(seconds))


def measure(args: argparse.Namespace) -> None:
    """Save a workload's results at each check, its times and the peak memory."""
    (name,), module = args.names, FRAMEWORKS[args.measure][0]
    workload, start = workloads.make(name, args.scale, args.seed), time.perf_counter()
    os.environ["SYMBOLIC_FRAMEWORK"] = args.measure
    run = importlib.import_module(f"benchmarks.{module}").prepare(workload, args.device)
    run.step(0)
    run.wait()
    found: Run = {"first": time.perf_counter() - start}
    run.step(1)
    found["after one update"] = run.result().ravel()
    for number in range(2, WARM_STEPS):
        run.step(number)
    found["before timing"] = run.result().ravel()
    run.wait()
    found["seconds"] = seconds_per_step(run, BURST_STEPS.get(name, 16))
    found["after timing"] = run.result().ravel()
    found["peak"] = peak_bytes() / 2**20
    if args.measure == "symrt" and isinstance(workload, workloads.Model):
        found["reference_shares"] = json.dumps(run.reference_shares())
    np.savez(args.out, **found)


def run_apart(framework: str, threads: int, name: str, args: argparse.Namespace, deadline: float) -> Run | None:
    """Measure in a new process. If that fails, say why."""
    environment = os.environ | QUIET | dict.fromkeys(THREAD_SETTINGS, str(threads))
    # JAX must not choose its own device, nor on a GPU multiply in a shorter type than the others do.
    environment |= {"JAX_PLATFORMS": "cpu"} if args.device == "cpu" else JAX_ON_A_GPU
    cores = sorted(os.sched_getaffinity(0))[:threads]
    # XLA takes its number of threads from the cores that it may use.
    confine = functools.partial(os.sched_setaffinity, 0, cores) if framework == "jax" else None
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "run.npz")
        command = [getattr(args, framework), "-m", "benchmarks.compare", name, "--measure", framework]
        command += ["--out", str(out), "--device", args.device, "--scale", str(args.scale), "--seed", str(args.seed)]
        options = {"cwd": ROOT, "env": environment, "preexec_fn": confine, "capture_output": True}
        try:
            subprocess.run(command, timeout=max(deadline - time.monotonic(), 0), check=True, **options)
        except (subprocess.SubprocessError, OSError) as error:
            said = (getattr(error, "stderr", None) or b"").decode()[-2000:]
            print(f"{framework} did not run {name}: {error}", said)
            return None
        return dict(np.load(out))


def run_rounds(chosen: list[str], name: str, args: argparse.Namespace, deadline: float) -> dict[str, list[Run]]:
    """The runs of each framework that never failed."""
    runs: dict[str, list[Run]] = {framework: [] for framework in chosen}
    cores = len(os.sched_getaffinity(0))
    for threads in (sorted({1, cores}) if args.device == "cpu" else [cores]) * args.rounds:
        for framework in list(runs):
            if run := run_apart(framework, threads, name, args, deadline):
                runs[framework].append(run)
            else:
                del runs[framework]
    return runs


def gaps(ours: list[Run], theirs: Run) -> dict[str, float]:
    """The largest difference at each check, as a share of the peer's norm. It is NaN if any result is."""
    norm = np.linalg.norm
    return {when: np.max([norm(run[when] - theirs[when]) for run in ours]) / norm(theirs[when]) for when in LIMITS}


def report(name: str, runs: dict[str, list[Run]], details: bool) -> bool:
    """Print a workload's line. Returns whether the peers agree with symrt."""
    best = {framework: min(found, key=lambda run: run["seconds"]) for framework, found in runs.items()}
    differences = {peer: gaps(runs["symrt"], run) for peer, run in best.items() if peer != "symrt"}
    limits = RELU_LIMITS if name in HAVE_RELU else LIMITS
    wrong = [
        f"WRONG by {gap:.0e} against {peer} {when}"
        for peer, found in differences.items()
        for when, gap in found.items()
        if not gap < limits[when]
    ]
    cells = [f"{framework} {run['seconds'] * 1e3:7.3f} ms" for framework, run in best.items()]
    if fastest := min(differences, key=lambda peer: best[peer]["seconds"], default=None):
        cells.append(f"speedup {best[fastest]['seconds'] / best['symrt']['seconds']:5.2f} over {fastest}")
    shares = json.loads(str(best["symrt"].get("reference_shares", "null")))
    if shares is not None:
        cells.append(f"reference {sum(shares.values()):.1%}")
    print(f"{name:16}", *cells, *wrong, *([] if fastest else ["UNCHECKED: no peer ran"]), sep="  ", flush=True)
    if details:
        for framework, found in runs.items():
            line = (
                f"first step after {min(run['first'] for run in found):.2f} s, peak {best[framework]['peak']:,.0f} MiB"
            )
            if framework in differences:
                line += ", differs by " + ", ".join(f"{gap:.0e}" for gap in differences[framework].values())
            print(f"    {framework:7} {line}")
        for operator in sorted(shares or (), key=lambda operator: -shares[operator]):
            print(f"    {shares[operator]:7.1%} {operator}")
    return not wrong


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", default=EVERY, help=", ".join(EVERY))
    for framework, (_, package, _) in FRAMEWORKS.items():
        here = sys.executable if importlib.util.find_spec(package) else None
        parser.add_argument(f"--{framework}", default=here, metavar="PYTHON", help=f"an interpreter that has {package}")
    parser.add_argument("--device", choices=("cpu", "gpu"), default="cpu")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the sizes of batches and tables")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=1, help="how often to time each framework")
    parser.add_argument("--details", action="store_true", help="also show start-up, memory, differences and references")
    parser.add_argument("--seconds", type=float, default=86_400, help="the time limit for everything")
    parser.add_argument("--measure", choices=FRAMEWORKS, help=argparse.SUPPRESS)
    parser.add_argument("--out", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := set(args.names) - set(EVERY):
        parser.error(f"there is no workload named {min(unknown)}")
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    if args.measure:
        measure(args)
        return 0
    deadline, failed = time.monotonic() + args.seconds, False
    for name in args.names:
        chosen = [f for f, (_, _, names) in FRAMEWORKS.items() if getattr(args, f) and name in (names or EVERY)]
        chosen = [framework for framework in chosen if args.device == "cpu" or framework != "mxnet"]
        runs = run_rounds(chosen, name, args, deadline)
        failed |= not ("symrt" in runs and report(name, runs, args.details)) or len(runs) < len(chosen)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
