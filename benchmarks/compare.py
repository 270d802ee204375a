"""Times the workloads in symrt beside whichever peers are installed, and checks that all compute the same.

    python -m benchmarks.compare [--mxnet PYTHON] [--torch PYTHON] [--fbgemm PYTHON] [WORKLOAD ...]

Each framework runs in a process of its own. On the CPU it runs with one thread and with all, and its better time
counts. A time is the median over nine bursts of steps, on a cycle of batches already in the framework's arrays.
"""

from __future__ import annotations

import argparse
import importlib
import importlib.util
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import workloads

ROOT = Path(__file__).resolve().parent.parent
# For each framework: its module here, its package, and the workloads that it takes part in, if not all.
FRAMEWORKS = {
    "symrt": ("symbolic", "symrt", None),
    "mxnet": ("symbolic", "mxnet", None),
    "torch": ("eager_torch", "torch", None),
    "fbgemm": ("fused_tables", "fbgemm_gpu", ("mf_b1024", "wide_deep_b1024")),
}
THREAD_SETTINGS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
QUIET = {"MXNET_SUBGRAPH_VERBOSE": "0", "MXNET_STORAGE_FALLBACK_LOG_VERBOSE": "0", "PYTHONWARNINGS": "ignore"}
WARM_STEPS, BURSTS = 20, 9
BURST_STEPS = {"linear_b64": 160, "linear_b2048": 48, "mf_b1024": 64}
TOLERANCES = {"mxnet": 1e-4, "torch": 1e-2, "fbgemm": 1e-2}  # PyTorch places Adam's epsilon differently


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
    """Save a workload's result after the warm-up, its times and the peak memory."""
    (name,), module = args.names, FRAMEWORKS[args.measure][0]
    workload, start = workloads.make(name, args.scale, args.seed), time.perf_counter()
    os.environ["SYMBOLIC_FRAMEWORK"] = args.measure
    run = importlib.import_module(f"benchmarks.{module}").prepare(workload, args.device)
    run.step(0)
    run.wait()
    first = time.perf_counter() - start
    for number in range(1, WARM_STEPS):
        run.step(number)
    result, seconds = run.result().ravel(), seconds_per_step(run, BURST_STEPS.get(name, 16))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    np.savez(args.out, result=result, seconds=seconds, first=first, peak=peak)


def best_run(framework: str, python: str, name: str, args: argparse.Namespace, deadline: float) -> dict | None:
    runs, cores = [], len(os.sched_getaffinity(0))
    for threads in sorted({1, cores}) if args.device == "cpu" else [cores]:
        with tempfile.TemporaryDirectory() as folder:
            out = Path(folder, "run.npz")
            command = [python, "-m", "benchmarks.compare", name, "--measure", framework, "--out", str(out)]
            command += ["--device", args.device, "--scale", str(args.scale), "--seed", str(args.seed)]
            environment = os.environ | QUIET | dict.fromkeys(THREAD_SETTINGS, str(threads))
            try:
                limit = max(deadline - time.monotonic(), 0)
                subprocess.run(command, cwd=ROOT, env=environment, timeout=limit, check=True, capture_output=True)
            except (subprocess.SubprocessError, OSError) as error:
                print(
                    f"{framework} did not run {name}: {error}", (getattr(error, "stderr", None) or b"").decode()[-2000:]
                )
                return None
            runs.append(dict(np.load(out)))
    return min(runs, key=lambda run: run["seconds"]) | {"first": min(run["first"] for run in runs)}


def report(name: str, runs: dict[str, dict], details: bool) -> bool:
    """Print a workload's line. Returns whether the peers agree with symrt."""
    ours, peers = runs["symrt"], {framework: run for framework, run in runs.items() if framework != "symrt"}
    gaps = {
        f: np.linalg.norm(ours["result"] - run["result"]) / np.linalg.norm(run["result"]) for f, run in peers.items()
    }
    wrong = [framework for framework, gap in gaps.items() if not gap < TOLERANCES[framework]]
    cells = [f"{framework} {run['seconds'] * 1e3:7.3f} ms" for framework, run in runs.items()]
    if peers:
        cells.append(f"speedup {min(run['seconds'] for run in peers.values()) / ours['seconds']:5.2f}")
    print(f"{name:16}", *cells, *(f"WRONG by {gaps[f]:.0e} against {f}" for f in wrong), sep="  ", flush=True)
    for framework, run in runs.items() if details else ():
        print(f"    {framework:7} first step after {run['first']:.2f} s, peak {run['peak']:,.0f} MiB")
    return not wrong


def main() -> int:
    every = [*workloads.MODELS, *workloads.OPERATORS]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", default=every, help=", ".join(every))
    for framework, (_, package, _) in FRAMEWORKS.items():
        here = sys.executable if importlib.util.find_spec(package) else None
        parser.add_argument(f"--{framework}", default=here, metavar="PYTHON", help=f"an interpreter that has {package}")
    parser.add_argument("--device", choices=("cpu", "gpu"), default="cpu")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the sizes of batches and tables")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--details", action="store_true", help="also show start-up times and peak memory")
    parser.add_argument("--seconds", type=float, default=86_400, help="the time limit for everything")
    parser.add_argument("--measure", choices=FRAMEWORKS, help=argparse.SUPPRESS)
    parser.add_argument("--out", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := set(args.names) - set(every):
        parser.error(f"there is no workload named {min(unknown)}")
    if args.measure:
        measure(args)
        return 0
    deadline, failed = time.monotonic() + args.seconds, False
    for name in args.names:
        chosen = [f for f, (_, _, names) in FRAMEWORKS.items() if getattr(args, f) and name in (names or every)]
        chosen = [framework for framework in chosen if args.device == "cpu" or framework in ("symrt", "torch")]
        runs = {f: run for f in chosen if (run := best_run(f, getattr(args, f), name, args, deadline))}
        failed |= not ("symrt" in runs and report(name, runs, args.details)) or len(runs) < len(chosen)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
