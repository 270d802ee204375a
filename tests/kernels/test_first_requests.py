"""A request does not wait for kernels, and `symrt compile` leaves it none to wait for."""

import argparse
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import symrt as mx
from symrt.cli import compiling
from symrt.ops.cpu import cache, processor, table, worker, workers
from symrt.ops.cpu.tuned.usual import usual_kernels
from tests.kernels import serving

ROOT = Path(__file__).resolve().parents[2]
pytestmark = pytest.mark.skipif(not cache.CAN_CLAIM, reason="there are no workers on this system")


def run(folder, *words, **settings):
    variables = {"SYMRT_CACHE_DIR": folder / "cache", "SYMRT_WAIT_FOR_KERNELS": 0, "PYTHONPATH": ROOT} | settings
    variables = os.environ | {name: str(value) for name, value in variables.items()}
    command = [sys.executable, "-W", "error::ResourceWarning", "-m", *words]
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True, timeout=600, check=False)
    serving.outlive_workers(folder / "cache")
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def request(folder, scenario, **settings):
    """What it found, and last whether it imported Numba."""
    return json.loads(run(folder, "tests.kernels.serving", scenario, **settings))


def test_requests_run_on_references_until_a_worker_has_filled_the_cache(tmp_path):
    found = request(tmp_path, "change_over", OMP_NUM_THREADS=1)
    assert found == [False, False, False, True, False, False, True, False]
    assert [path.name for path in tmp_path.glob("cache/*") if path.suffix != ".kernel"] == [".seat0"]


def test_a_killed_worker_is_replaced(tmp_path):
    assert request(tmp_path, "killed_worker", OMP_NUM_THREADS=1) == [False, True, False]


def test_a_worker_does_not_bring_back_a_deleted_cache(tmp_path):
    assert request(tmp_path, "deleted_cache", OMP_NUM_THREADS=1) == [False, False]


@pytest.mark.parametrize("scenario", ["without_workers", "broken_workers", "embedded"])
def test_without_workers_a_process_compiles_once_the_references_have_cost_as_much(tmp_path, scenario):
    if scenario == "without_workers":
        (tmp_path / "cache").touch()  # so it cannot be written
    assert request(tmp_path, scenario) == [False, False, True, True]


def test_a_large_batch_waits_and_so_does_every_batch_once_the_process_trains(tmp_path):
    assert request(tmp_path, "reasons_to_wait") == [False, False, False, True, False, True, False]


def test_a_kernel_that_another_has_claimed_is_waited_for_but_not_for_ever(tmp_path, monkeypatch):
    monkeypatch.setenv("SYMRT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "build", lambda *_: b"code")
    with cache.claim("symbol") as is_mine:
        assert is_mine
        assert cache.machine_code(None, "symbol", waits=False) is None
        monkeypatch.setattr(cache, "_PATIENCE", 0.01)
        assert cache.machine_code(None, "symbol") == b"code"
    assert os.listdir(tmp_path) == ["symbol.kernel"] and cache.read("symbol") == b"code"


def test_after_symrt_compile_no_request_compiles_anything(tmp_path):
    estimators = pytest.importorskip("symrt.models.estimators")
    rng = np.random.default_rng(0)
    rows = {"site": rng.choice(["news", "shop"], 99), "price": rng.random(99), "id": rng.integers(9, size=99)}
    model = estimators.SparseClassifier("fm", epochs=1, early_stopping=False, columns={"id": "category"})
    model.fit(rows, rows["site"] == "shop").save(tmp_path / "table.model")
    (tmp_path / "rows.csv").write_text("site,price,id\nshop,1.5,3\n")
    shutil.copy(ROOT / "tests/retrieval/fixtures/recommender_1.model", tmp_path / "shop.model")
    shutil.copy(ROOT / "tests/histories/fixtures/next_item_2.model", tmp_path / "history.model")
    mx.model.save_checkpoint(tmp_path / "net", 1, serving.network(), {"table": mx.nd.array(serving.TABLE)}, {})
    for words in ("table.model", "shop.model", "history.model", "net --epoch 1 --input data=1,3"):
        assert run(tmp_path, "symrt", "compile", "-q", *words.split()) == ""
    assert request(tmp_path, "saved_models") == [False]


def test_symrt_compile_fails_if_any_kernel_is_not_kept(tmp_path, monkeypatch):
    def write(symbol, code):
        raise OSError("No space left on device")

    monkeypatch.setenv("SYMRT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "failed_writes", [])
    monkeypatch.setattr(cache, "build", lambda *_: b"code")
    monkeypatch.setattr(cache, "write", write)
    monkeypatch.setattr(compiling, "_make_request", lambda _: cache.machine_code(None, "symbol"))
    monkeypatch.setattr(compiling, "_for_other_requests", list)
    with pytest.raises(mx.MXNetError, match="could not keep the kernels: No space left"):
        compiling.fill_cache(argparse.Namespace(quiet=True))


@pytest.mark.parametrize(("lacks", "expected"), [("", "x86-64-v3"), ("fma", "own")])
def test_a_level_of_processors_is_compiled_for_only_where_it_can_run(monkeypatch, lacks, expected):
    features = ",".join("+-"[name == lacks] + name for name in [*processor._AVX2.split(), "avx512f"])
    monkeypatch.setattr(processor, "_host", lambda: ("own", features))
    monkeypatch.setenv("SYMRT_PROCESSOR", "x86-64-v3")
    name, used = processor.processor.__wrapped__()
    assert name == expected and ("+avx512f" in used) == (name == "own")
    monkeypatch.setenv("SYMRT_PROCESSOR", "pentium")
    with pytest.raises(mx.MXNetError, match="x86-64-v3 or x86-64-v4"):
        processor.processor.__wrapped__()


def test_a_fit_uses_the_kernels_that_are_compiled_ahead(monkeypatch):
    estimators = pytest.importorskip("symrt.models.estimators")
    used, load_all = set(), table.load_all
    monkeypatch.setattr(table, "load_all", lambda kernels: used.update(kernels) or load_all(kernels))
    rng = np.random.default_rng(0)
    rows = {name: rng.integers(50, size=600).astype(str) for name in "abc"} | {"price": rng.random(600)}
    estimators.SparseClassifier("deepfm", epochs=1, random_state=0).fit(rows, rows["price"] > 0.5)
    assert not [one.name for one in usual_kernels() if one not in used]


def test_a_worker_starts_with_what_is_waited_for_and_ends_with_what_has_a_stand_in(tmp_path, monkeypatch):
    monkeypatch.setenv("SYMRT_CACHE_DIR", str(tmp_path))
    book, (a, b, c, d, e) = workers._OrderBook(), usual_kernels()[:5]
    monkeypatch.setattr(worker, "_BOOK", book.descriptor)
    monkeypatch.setattr(worker, "_is_alive", lambda _: False)
    book.add([a], worker.Need.STOOD_IN_FOR)
    book.add([b, c], worker.Need.IN_CASE)
    orders = worker._orders(0)
    assert next(orders)[1] == b.symbol
    book.add([d, e], worker.Need.WAITED_FOR)
    assert [symbol for _, symbol, _ in orders] == [one.symbol for one in (d, e, c, a)]
    os.close(book.descriptor)
