"""Threads, worker processes and the cache of compiled kernels."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from symrt.ops.cpu.threads import cpu_quota

ROOT = Path(__file__).resolve().parents[2]


def start(scenario, **environment):
    command = [sys.executable, "-m", "tests.kernels.scenarios", scenario]
    variables = os.environ | {"OPENBLAS_NUM_THREADS": "1"} | {name: str(value) for name, value in environment.items()}
    return subprocess.Popen(command, cwd=ROOT, env=variables, stdout=subprocess.PIPE, text=True)


def finish(process):
    try:
        output = process.communicate(timeout=600)[0]
    finally:
        process.kill()
    assert process.returncode == 0
    return output.split()


def test_the_bits_do_not_depend_on_the_number_of_threads():
    results = [finish(start("train", OMP_NUM_THREADS=threads)) for threads in (1, 2, 3)]
    assert [threads for _, threads in results] == ["1", "2", "3"]
    assert len({digest for digest, _ in results}) == 1


@pytest.mark.parametrize("scenario", ["threads", "fork", "spawn"])
def test_workers_get_what_the_main_thread_gets(scenario):
    digests = finish(start(scenario, OMP_NUM_THREADS=2))
    assert len(digests) == 4 and len(set(digests)) == 1


def test_processes_may_start_at_once_and_a_later_one_compiles_nothing(tmp_path):
    racing = [finish(process) for process in [start("compile", SYMRT_CACHE_DIR=tmp_path) for _ in range(3)]]
    assert {total for total, _ in racing} == {"12.0"} and any(int(compiled) for _, compiled in racing)
    assert finish(start("compile", SYMRT_CACHE_DIR=tmp_path)) == ["12.0", "0"]


def test_kernels_run_where_no_cache_can_be_written(tmp_path):
    (tmp_path / "file").touch()
    assert finish(start("compile", SYMRT_CACHE_DIR=tmp_path / "file" / "cache"))[0] == "12.0"


def test_numbas_debugging_aids_apply_to_the_program_and_not_to_kernels(tmp_path):
    aids = {"NUMBA_DISABLE_JIT": 1, "NUMBA_BOUNDSCHECK": 1, "NUMBA_DEBUGINFO": 1}
    assert finish(start("debug", SYMRT_CACHE_DIR=tmp_path, **aids)) == ["12.0", "function"]
    kernels = [path.read_bytes() for path in tmp_path.glob("*.kernel")]
    assert kernels
    assert not any(b"debug_info" in code for code in kernels)


def test_the_programs_own_numba_functions_keep_all_of_numba(tmp_path):
    assert finish(start("own_numba", SYMRT_CACHE_DIR=tmp_path)) == ["12.0", "3.0", "24.0", "5.0"]


def test_a_damaged_cache_is_rebuilt(tmp_path):
    finish(start("compile", SYMRT_CACHE_DIR=tmp_path))
    cut_short, spoiled = sorted(tmp_path.glob("*.kernel"))[:2]
    cut_short.write_bytes(cut_short.read_bytes()[:100])
    spoiled.write_bytes(spoiled.read_bytes()[:600] + b"\xff" * 64 + spoiled.read_bytes()[664:])
    assert [finish(start("compile", SYMRT_CACHE_DIR=tmp_path)) for _ in range(2)] == [["12.0", "1"], ["12.0", "0"]]


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "250000 100000"}, 2.5),
        ("0::/", {"cpu.max": "max 100000"}, float("inf")),
        ("3:cpu,cpuacct:/c", {"cpu,cpuacct/cpu.cfs_quota_us": "400", "cpu,cpuacct/cpu.cfs_period_us": "100"}, 4),
        ("3:cpuacct,cpu:/c", {"cpu,cpuacct/cpu.cfs_quota_us": "200", "cpu,cpuacct/cpu.cfs_period_us": "100"}, 2),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, float("inf")),
    ],
)
def test_a_containers_quota_is_read(tmp_path, groups, files, cores):
    for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{k}": v for k, v in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cpu_quota(tmp_path) == cores
