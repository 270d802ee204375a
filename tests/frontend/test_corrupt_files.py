"""A damaged file gets an MXNetError, quickly and in little memory."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import symrt as mx

ROOT = Path(__file__).resolve().parents[2]
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="the memory cap needs Linux")


def refused_and_loaded(kind, count=0):
    command = [sys.executable, "-W", "error", "-m", "tests.frontend.corruptions", kind, "0", str(count)]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return tuple(map(int, done.stdout.split()))


@needs_linux
@pytest.mark.parametrize("kind", ["huge-params", "huge-symbols", "cut-params"])
def test_every_truncation_and_huge_declaration_is_refused(kind):
    refused, loaded = refused_and_loaded(kind)
    assert refused > 0 and loaded == 0


@needs_linux
@pytest.mark.parametrize("kind", ["params", "symbol-bytes", "symbol-values"])
def test_mutations_raise_nothing_else(kind):
    refused, loaded = refused_and_loaded(kind, 2000)
    assert refused > 500 and loaded > 20


def test_a_bad_index_in_a_file_is_refused_on_loading(tmp_path):
    path = tmp_path / "table.params"
    mx.nd.save(path, mx.nd.sparse.row_sparse_array(([[1]], [0x55]), shape=(100, 1)))
    path.write_bytes(path.read_bytes().replace(b"\x55", b"\x64"))
    with pytest.raises(mx.MXNetError, match=r"table\.params.*row 100 is outside"):
        mx.nd.load(path)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"op": "RNN"}, "'RNN' is unknown, or out of scope"),
        ({"op": "_map"}, "'_map' is unknown"),
        ({"op": "Custom", "attrs": {"op_type": "os.system"}}, "'os.system' is registered"),
        ({"attrs": {"axes": "1"}}, "no attribute 'axes'"),
        ({"attrs": {"axis": "__import__('os')"}}, "axis must be"),
        ({"inputs": [[1, 0, 0]]}, "node 1, which does not exist or does not come before"),
        ({"inputs": []}, "0 inputs, but needs 1"),
    ],
)
def test_the_error_names_the_node_and_the_cause(change, words):
    document = json.loads(mx.sym.var("x").sum(name="total").tojson())
    document["nodes"][1].update(change)
    with pytest.raises(mx.MXNetError, match=f"'total'.*{words}"):
        mx.sym.load_json(json.dumps(document))
