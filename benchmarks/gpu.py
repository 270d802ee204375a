"""Times the workloads in symrt and in PyTorch on one GPU, and checks that both compute the same.

    python -m benchmarks.gpu [--torch PYTHON] [WORKLOAD ...]

Each framework runs in a process of its own, with its batches already on the device.
"""

from __future__ import annotations

import argparse
import importlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import workloads

FRAMEWORKS = {"symrt": "benchmarks.symbolic", "torch": "benchmarks.eager_torch"}
WARM_STEPS, BURSTS, BURST_STEPS = 20, 9, 16
TOLERANCE = 1e-2  # loose, because the two place Adam's epsilon differently


def measure(args: argparse.Namespace) -> None:
    """Save each workload's result after the warm-up, and the median over the bursts of the seconds in a step."""
    framework = importlib.import_module(FRAMEWORKS[args.measure])
    for name in args.names:
        run = framework.prepare(workloads.make(name, args.scale), args.device)
        for number in range(WARM_STEPS):
            run.step(number)
        result, seconds = run.result(), []
        for _ in range(BURSTS):
            start = time.perf_counter()
            for number in range(BURST_STEPS):
                run.step(number)
            framework.wait()
            seconds.append((time.perf_counter() - start) / BURST_STEPS)
        np.savez(args.folder / f"{args.measure}-{name}.npz", result=result.ravel(), seconds=np.median(seconds))


def report(name: str, folder: Path) -> bool:
    """Print a workload's line. Returns whether both frameworks ran it and agree."""
    paths = {framework: folder / f"{framework}-{name}.npz" for framework in FRAMEWORKS}
    runs = {framework: dict(np.load(path)) for framework, path in paths.items() if path.exists()}
    times = [f"{f} {runs[f]['seconds'] * 1e3:8.3f} ms" if f in runs else f"{f} did not run" for f in FRAMEWORKS]
    agree, verdict = False, ""
    if len(runs) == len(FRAMEWORKS):
        ours, theirs = runs.values()
        gap = np.linalg.norm(ours["result"] - theirs["result"]) / np.linalg.norm(theirs["result"])
        agree = bool(gap < TOLERANCE)
        verdict = f"speedup {theirs['seconds'] / ours['seconds']:5.2f}  difference {gap:.0e}{'' if agree else ' WRONG'}"
    print(f"{name:16}", *times, verdict, sep="  ")
    return agree


def main() -> int:
    every = [*workloads.MODELS, *workloads.OPERATORS]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", default=every, help=", ".join(every))
    parser.add_argument("--torch", default=sys.executable, metavar="PYTHON", help="an interpreter that has PyTorch")
    parser.add_argument("--device", choices=("gpu", "cpu"), default="gpu")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the sizes of batches and tables")
    parser.add_argument("--seconds", type=float, default=600, help="the time limit for each framework")
    parser.add_argument("--measure", choices=FRAMEWORKS, help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := set(args.names) - set(every):
        parser.error(f"there is no workload named {min(unknown)}")
    if args.measure:
        measure(args)
        return 0
    with tempfile.TemporaryDirectory() as folder:
        options = [*args.names, "--device", args.device, "--scale", str(args.scale), "--folder", folder]
        for framework, python in zip(FRAMEWORKS, (sys.executable, args.torch)):
            command = [python, "-m", "benchmarks.gpu", "--measure", framework, *options]
            try:
                subprocess.run(command, cwd=Path(__file__).parent.parent, timeout=args.seconds, check=False)
            except (subprocess.TimeoutExpired, OSError) as error:
                print(f"{framework} was stopped: {error}")
        agreements = [report(name, Path(folder)) for name in args.names]
    return 0 if all(agreements) else 1


if __name__ == "__main__":
    sys.exit(main())
