"""What every iterator must withstand: Ctrl-C, a fork, pickling, and a file far larger than its memory."""

import gc
import os
import pickle
import subprocess
import sys
import threading
import time
import tracemalloc

import numpy as np
import pytest
import scipy.sparse

import symrt as mx
from symrt.data import array_iter, background, files

ROWS = 12


def numbered(kind, write, rows=ROWS, batch_size=2):
    """An iterator whose labels number the rows."""
    if kind in ("arrays", "shuffled"):
        x = scipy.sparse.eye_array(rows, format="csr")
        return mx.io.NDArrayIter(x, np.arange(rows), batch_size, shuffle=kind == "shuffled")
    if kind == "libsvm":
        return mx.io.LibSVMIter(write("".join(f"{row:7} 1:1\n" for row in range(rows))), 2, batch_size=batch_size)
    path = write("".join(f"{row:11}\n" for row in range(rows)))
    if kind == "csv":
        return mx.io.CSVIter(path, 1, path, batch_size=batch_size)
    return mx.io.HashedCSVIter(path, 9, batch_size=batch_size, categorical=0, label=0)


def labels(batches):
    return [int(label) for batch in batches for label in batch.label[0].asnumpy()]


@pytest.fixture(autouse=True)
def small_chunks_on_threads(monkeypatch):
    monkeypatch.setattr(files, "BLOCK_BYTES", 36)
    monkeypatch.setattr(array_iter, "_GATHERED_VALUES", 8)
    monkeypatch.setattr(background, "thread_count", lambda: 3)


def interrupt(action, nth):
    """Press Ctrl-C as the nth function is entered. Say whether there were that many."""
    calls = 0

    def ctrl_c(frame, event, _):
        nonlocal calls
        calls += event == "call"
        if event == "call" and calls == nth:
            raise KeyboardInterrupt

    try:
        sys.setprofile(ctrl_c)
        action()
    except KeyboardInterrupt:
        pass
    finally:
        sys.setprofile(None)
    return calls >= nth


WRAPPERS = {"resized": lambda rows: mx.io.ResizeIter(rows, ROWS // 2), "prefetched": mx.io.PrefetchingIter}
KINDS = ["arrays", "shuffled", "libsvm", "csv", "hashed"]


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # Ctrl-C in a finalizer.
@pytest.mark.parametrize("kind", [*KINDS, *WRAPPERS])
def test_an_epoch_goes_on_after_ctrl_c_with_no_row_lost(write, kind):
    rows = WRAPPERS[kind](numbered("libsvm", write)) if kind in WRAPPERS else numbered(kind, write)
    list(rows)
    nth = 1
    while True:
        rows.reset()
        batches = []
        if not interrupt(lambda: batches.extend(rows), nth):  # noqa: B023
            break
        assert labels(batches + list(rows)) == list(getattr(rows, "idx", range(ROWS))), nth
        nth += 1 + nth // 30
    assert nth > 30


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_reset_that_ctrl_c_cut_short_is_done_or_not_done(write):
    rows, nth = mx.io.PrefetchingIter([numbered("libsvm", write), numbered("arrays", write)]), 1
    while next(rows) and interrupt(rows.reset, nth):
        assert labels(rows) in (list(range(2, ROWS)), list(range(ROWS)))
        rows.reset()
        nth += 1
    assert nth > 10


def test_tables_that_an_error_broke_off_do_not_look_finished(write):
    tables = mx.io.read_tables(write("1,2\n" * 300 + "3\n"))
    for cause in ("line 301", "broken off"):
        with pytest.raises(mx.MXNetError, match=cause):
            list(tables)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("resets", [False, True])
@pytest.mark.parametrize("kind", ["arrays", "libsvm", "csv", "hashed"])
def test_after_a_fork_each_process_has_all_its_rows(write, monkeypatch, kind, resets):
    monkeypatch.setattr(files, "BLOCK_BYTES", 1 << 12)
    rows = numbered(kind, write, 10_000, 100)
    taken = labels(next(rows) for _ in range(9))
    if not (child := os.fork()):
        try:
            if resets:
                rows.reset()
            os._exit(labels(rows) != list(range(0 if resets else 900, 10_000)))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert taken + labels(rows) == list(range(10_000))


@pytest.mark.parametrize("kind", KINDS)
def test_a_pickled_iterator_goes_on_from_the_same_batch(write, kind):
    rows = numbered(kind, write)
    next(rows)
    twin = pickle.loads(pickle.dumps(rows))
    assert labels(twin) == labels(rows) == list(getattr(rows, "idx", range(ROWS)))[2:]


def test_a_pipe_is_read_once_and_never_resumed_elsewhere(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=pipe.write_text, args=["".join(f"{row} 1:1\n" for row in range(20)) + "bad\n"])
    writer.start()
    rows = mx.io.LibSVMIter(pipe, 2, batch_size=2)
    rows.reset()
    assert labels([next(rows), next(rows)]) == [0, 1, 2, 3]
    for cause in ("line 21", "a pipe cannot be read again"):
        with pytest.raises(mx.MXNetError, match=cause):
            list(rows)
    writer.join()


@pytest.mark.parametrize("kind", ["libsvm", "csv", "hashed"])
def test_streaming_holds_a_small_part_of_the_file_even_if_its_threads_get_no_time(write, monkeypatch, kind):
    monkeypatch.setattr(files, "BLOCK_BYTES", 1 << 12)
    unserved = []
    monkeypatch.setattr(background, "_serve", unserved.append)
    rows = numbered(kind, write, 200_000, 500)
    next(rows)
    rows.reset()
    tracemalloc.start()
    try:
        assert sum(1 for _ in rows) == 400
        assert tracemalloc.get_traced_memory()[1] < 800_000  # The file has 2.4 MB, and its labels alone this much.
    finally:
        tracemalloc.stop()


def test_threads_end_with_their_iterator(write):
    before = set(background._running)
    rows = mx.io.PrefetchingIter(numbered("hashed", write, 300))
    assert labels(next(rows) for _ in range(50)) == list(range(100))
    started = set(background._running) - before
    gc.disable()  # No cycle may keep them.
    try:
        del rows
        deadline = time.monotonic() + 30
        while started & set(background._running) and time.monotonic() < deadline:
            time.sleep(0.01)
    finally:
        gc.enable()
    assert started and not started & set(background._running)


def test_a_program_ends_in_the_middle_of_a_file(write):
    program = "import sys, symrt as mx; rows = mx.io.CSVIter(sys.argv[1], 1, batch_size=600_000); next(rows)"
    subprocess.run([sys.executable, "-c", program, write("1\n" * 3_000_000)], check=True, timeout=120)
