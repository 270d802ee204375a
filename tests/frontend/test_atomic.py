"""A file is replaced whole or not at all."""

import errno
import os
import signal
import stat
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import symrt as mx
from symrt.storage.atomic import atomic_write

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture
def path(tmp_path):
    (tmp_path / "file").write_bytes(b"old")
    return tmp_path / "file"


def run(code, path):
    return subprocess.run([sys.executable, "-c", code, path], cwd=ROOT, capture_output=True, text=True)


def test_the_old_content_stays_until_the_end(path):
    path.chmod(0o600)
    with atomic_write(path) as stream:
        stream.write(b"new")
        stream.flush()
        assert path.read_bytes() == b"old"
    assert (path.read_bytes(), stat.S_IMODE(path.stat().st_mode), os.listdir(path.parent)) == (b"new", 0o600, ["file"])


def test_an_interruption_leaves_nothing_behind(path):
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as stream:
        stream.write(b"new")
        raise KeyboardInterrupt
    assert (path.read_bytes(), os.listdir(path.parent)) == (b"old", ["file"])


@pytest.mark.parametrize(
    "save", ["mx.nd.save(sys.argv[1], mx.nd.ones(9999))", "mx.sym.var('x' * 9999).save(sys.argv[1])"]
)
def test_running_out_of_room_leaves_the_old_file(path, save):
    done = run(f"import resource, sys, symrt as mx; resource.setrlimit(resource.RLIMIT_FSIZE, (99, 99)); {save}", path)
    assert f"cannot write {path}: {os.strerror(errno.EFBIG)}" in done.stderr
    assert (path.read_bytes(), os.listdir(path.parent)) == (b"old", ["file"])


def test_a_kill_leaves_the_old_file_and_a_later_save_tidies_up(path):
    code = "import os, sys, symrt as mx; os.fsync = lambda _: os.kill(os.getpid(), 9); mx.nd.save(sys.argv[1], [])"
    assert run(code, path).returncode == -signal.SIGKILL and path.read_bytes() == b"old"
    (leftover,) = set(path.parent.iterdir()) - {path}
    mx.nd.save(path, [])
    assert leftover.exists()  # it might belong to a save that is still running
    os.utime(leftover, (0, 0))
    mx.nd.save(path, [])
    assert os.listdir(path.parent) == ["file"]


def test_a_link_stays_a_link(path):
    link = path.with_name("link")
    link.symlink_to(path)
    mx.nd.save(link, mx.nd.ones(1))
    assert link.is_symlink() and mx.nd.load(path)[0].asscalar() == 1


def test_a_pipe_is_written_through_and_can_be_read(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=mx.nd.save, args=(pipe, mx.nd.ones(1)))
    writer.start()
    assert mx.nd.load(pipe)[0].asscalar() == 1
    writer.join()
    assert pipe.is_fifo()


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(mx.MXNetError, match=r"cannot write .*absent"):
        mx.nd.save(tmp_path / "absent" / "file", [])
