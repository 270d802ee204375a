"""A failure in one rank ends the job, and what was saved can be resumed. A hang would meet `launch`'s time limit."""

import os

import pytest

import symrt as mx
from tests.mpi.launch import Run, launch
from tests.mpi.models import assert_close, values
from tests.mpi.scenarios import fit_epochs

# What the job must say, and how many epochs its checkpoint must have.
FAILURES = {
    "raises": ("rank 1 of 2 ends the job: ZeroDivisionError", 1),
    "exits": ("rank 1 is leaving by sys.exit", 1),
    "killed_in_training": ("signal 9", 1),
    "killed_writing_its_shard": ("signal 9", 1),
    "killed_before_the_commit": ("signal 9", 1),
    "killed_after_the_commit": ("signal 9", 2),
}


def run_failures(parent):
    jobs = {}
    for name in (*FAILURES, "afterwards"):
        (parent / name).mkdir()
    for name in FAILURES:
        jobs[name] = Run(2, parent / name, f"failures.{name}")
    later = "failures.resume_all", "failures.full_disk", "failures.outlives_the_others"
    return jobs | {"afterwards": Run(3, parent / "afterwards", *later)}


@pytest.fixture(scope="module")
def jobs(once):
    return once(run_failures)


def trained(epochs):
    return values(fit_epochs(mx.kv.create(), "wide_deep", 0, epochs))


@pytest.mark.parametrize("name", FAILURES)
def test_the_job_ends_with_a_message_and_resumes_at_another_size(jobs, name):
    (message, epochs), job = FAILURES[name], jobs[name]
    assert job.job.returncode != 0 and message in job.text
    done, finished = jobs["afterwards"]["resume_all"][0][name]
    assert done == epochs
    assert_close(finished, trained(3))
    # The next save has cleared away what was left: there are three shards, the common file and the manifest.
    assert len(os.listdir(job.folder / "latest-0000.shards")) == 5


def test_a_failed_save_raises_on_every_rank_and_changes_nothing(jobs):
    for message, before, after in jobs["afterwards"]["full_disk"]:
        assert "No space left" in message and after == before


def test_ranks_that_have_finished_still_serve_their_rows(jobs):
    run = jobs["afterwards"]
    assert (run.job.returncode, run.text) == (0, "")
    assert_close(run["outlives_the_others"][0], trained(1))
    assert_close({n: a.asnumpy() for n, a in mx.model.load_params(run.folder / "last", 0)[0].items()}, trained(1))


def test_ranks_that_wait_for_different_things_say_so(mpi, tmp_path):
    run = Run(2, tmp_path, "failures.never_meet")
    assert run.job.returncode != 0 and "rank 0 is at a barrier, while rank 1 is setting up" in run.text


UNEVEN_PROGRAM = """
import contextlib, sys
import symrt as mx

def main():
    kv, total = mx.kv.create("dist_sync"), mx.nd.zeros(1)
    kv.init(0, total)
    with contextlib.suppress(SystemExit):
        {caught}
    for _ in range(2 if kv.rank else 5):
        kv.pushpull(0, mx.nd.full(1, 1 + kv.rank), total)
    if kv.rank == 0:
        print(total.asscalar())
    return {status} if kv.rank else 0

{last_line}
"""


def run_uneven(last_line, status=0, caught="pass"):
    """Rank 1 leaves with three of rank 0's steps to go."""
    return launch(2, "-c", UNEVEN_PROGRAM.format(last_line=last_line, status=status, caught=caught))


@pytest.mark.parametrize(("last_line", "status"), [("sys.exit(main())", 0), ("exit(main())", None), ("main()", 0)])
def test_a_rank_that_exits_with_success_serves_the_others(mpi, last_line, status):
    job = run_uneven(last_line, status, caught="sys.exit(2)")
    assert (job.returncode, job.stdout, job.stderr) == (0, "1.0\n", "")


def test_a_rank_that_exits_with_a_message_ends_the_job(mpi):
    job = run_uneven("sys.exit(main())", "'no data'")
    assert job.returncode != 0 and "1.0" not in job.stdout and "with a failing status" in job.stderr


@pytest.mark.parametrize("status", [0, 3])
def test_the_others_do_not_train_on_without_a_rank_that_may_have_failed(mpi, status):
    job = run_uneven("raise SystemExit(main())", status)
    assert job.returncode != 0 and "1.0" not in job.stdout and "let it call sys.exit(0)" in job.stderr


def test_an_unseen_status_is_harmless_after_a_barrier(mpi):
    job = run_uneven("main(); mx.kv.create('dist_sync').barrier(); raise SystemExit(0)")
    assert (job.returncode, job.stdout, job.stderr) == (0, "1.0\n", "")


CREATE = "import symrt as mx; kv = mx.kv.create('dist_sync'); print(kv.rank, kv.num_workers, kv.type)"


def test_a_failure_before_the_store_exists_ends_the_job(mpi):
    fail = "import os; assert os.environ.get('PMI_RANK', os.environ.get('OMPI_COMM_WORLD_RANK')) != '1', 'no data'"
    job = launch(2, "-c", f"import symrt; {fail}; {CREATE}")
    assert job.returncode != 0 and "no data" in job.stderr


def test_without_mpiexec_there_is_one_rank(mpi):
    assert launch(None, "-c", CREATE).stdout == "0 1 dist_sync\n"


def test_an_mpiexec_of_another_library_is_noticed(mpi):
    assert "use the mpiexec of the MPI library" in launch(None, "-c", CREATE, OMPI_COMM_WORLD_SIZE="2").stderr


def test_without_mpi4py_the_error_says_what_to_install():
    job = launch(None, "-c", f"import sys; sys.modules['mpi4py'] = None; {CREATE}")
    assert "MXNetError" in job.stderr and "pip install 'symrt[mpi]'" in job.stderr
