"""Runs the GPU suite: tests/cuda, and every other test that takes `ctx`.

`emulated` runs it on the real CuPy over a mock driver, then compiles each of our kernels that ran to machine code.
`real` runs it on gpu(0), then times large steps and the workloads beside the peers, and stops within ten minutes.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import symrt as mx

ROOT = Path(__file__).resolve().parents[2]
SUITE_SECONDS, LARGE_STEPS_SECONDS, TOTAL_SECONDS = 300, 120, 570
PEERS = ("torch", "jax", "fbgemm")


def run_suite(args, folder, seconds=None):
    """Each process takes a share of the tests. Returns whether all passed."""
    gpu, jobs = args.gpu, args.jobs
    deadline, shares = seconds and time.monotonic() + seconds, []
    # Other files are not even imported, as they may need packages that a GPU machine lacks.
    files = [p for p in sorted(ROOT.glob("tests/**/test_*.py")) if p.parent.name == "cuda" or "ctx" in p.read_text()]
    for job in range(jobs):
        command = [sys.executable, "-m", "pytest", "-q", "-p", "tests.cuda.plugin", "-p", "no:cacheprovider", *files]
        command += [f"--gpu={gpu}", f"--share={job}/{jobs}", f"--sample={args.sample}"]
        command += [f"--basetemp={folder / str(job)}"]
        command += [f"--kernel-list={folder / f'{job}.json'}"] * (gpu == "emulated")
        with open(folder / f"{job}.log", "w") as log:
            shares.append(subprocess.Popen(command, cwd=ROOT, stdout=log, stderr=subprocess.STDOUT))
    try:
        for share in shares:
            share.wait(deadline and max(deadline - time.monotonic(), 0))
    except subprocess.TimeoutExpired:
        print(f"The suite was stopped after {seconds} seconds.")
    finally:
        for job, share in enumerate(shares):
            share.kill()
            share.wait()
            print((folder / f"{job}.log").read_text(), end="", flush=True)
    return all(share.returncode == 0 for share in shares)


def emulated(args, folder):
    from tests.cuda import nvrtc

    if not run_suite(args, folder):
        return 1
    kernels = sorted({tuple(kernel) for path in folder.glob("*.json") for kernel in json.loads(path.read_text())})
    sources = "".join(path.read_text() for path in (ROOT / "ops/cuda/kernels").iterdir())
    if idle := set(re.findall(r"__global__ void (\w+)", sources)) - {name.partition("<")[0] for _, name in kernels}:
        print("No test ran these kernels:", *sorted(idle))
        return 1
    nvrtc.compile_all(kernels, args.jobs)
    print(f"NVRTC compiled {len(kernels)} kernel instantiations for {' and '.join(nvrtc.ARCHITECTURES)}.")
    return 0


def real(args, folder):
    start = time.monotonic()
    try:
        mx.nd.empty(1, mx.gpu(0))
    except mx.MXNetError as error:
        print(f"Skipped, because no GPU can be used: {error}")
        return 0
    passed = run_suite(args, folder, SUITE_SECONDS)
    large_steps = [sys.executable, "-m", "benchmarks.gpu_steps", f"--seconds={LARGE_STEPS_SECONDS}"]
    passed = subprocess.call(large_steps, cwd=ROOT) == 0 and passed
    left = TOTAL_SECONDS - (time.monotonic() - start)
    command = [sys.executable, "-m", "benchmarks.compare", "--device=gpu", f"--seconds={left}"]
    command += [f"--{peer}={getattr(args, peer)}" for peer in PEERS if getattr(args, peer) is not None]
    return subprocess.call(command, cwd=ROOT) or int(not passed)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("gpu", choices=("emulated", "real"))
    parser.add_argument("--jobs", type=int, default=min(len(os.sched_getaffinity(0)), 8))
    parser.add_argument("--sample", type=int, default=1, metavar="N", help="run one in N of the tests elsewhere")
    for peer in PEERS:
        parser.add_argument(f"--{peer}", metavar="PYTHON", help="an interpreter that has it; by default, this one")
    parser.set_defaults(torch=sys.executable)  # without any peer, nothing would check the results
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        return (emulated if args.gpu == "emulated" else real)(args, Path(folder))


if __name__ == "__main__":
    sys.exit(main())
