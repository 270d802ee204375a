"""The files of an export: external data, and the symbol that goes with an epoch."""

import io
import os
import shutil

import numpy as np
import pytest

import symrt as mx
from symrt.onnx import writer
from tests.onnx.running import run, session_of

S = mx.sym
NET = S.take(S.var("w"), S.var("ids")) + S.take(S.var("v"), S.var("ids"))


@pytest.fixture(autouse=True)
def small_limit(monkeypatch):
    monkeypatch.setattr(writer, "_MOST_BYTES", 5000)


def export(file, value, height=1000):
    table = np.arange(height, dtype="float32")[:, None]
    return mx.onnx.export_model(NET, {"w": table, "v": table * value}, [(1,)], "int64", file)


def row_7(path):
    return run(session_of(path), {"ids": np.array([7])})[0].item()


def test_a_large_model_has_one_file_of_external_data_that_moves_with_it(tmp_path):
    (folder := tmp_path / "first").mkdir()
    export(folder / "m.onnx", 1).chmod(0o600)
    assert (folder / "m.onnx").stat().st_size < 4000
    export(folder / "m.onnx", 2)
    assert [path.stat().st_mode & 0o777 for path in folder.iterdir()] == [0o600, 0o600]
    folder = folder.rename(tmp_path / "second")
    assert row_7(folder / "m.onnx") == 21
    assert row_7(export(folder / "m.onnx", 3, height=10)) == 28
    assert os.listdir(folder) == ["m.onnx"]


def test_a_model_that_was_renamed_keeps_its_data(tmp_path):
    shutil.move(export(tmp_path / "m.onnx", 1), tmp_path / "old.onnx")
    export(tmp_path / "m.onnx", 2)
    export(tmp_path / "m.onnx", 3)
    assert (row_7(tmp_path / "old.onnx"), row_7(tmp_path / "m.onnx")) == (14, 28)


@pytest.mark.parametrize("failing", [".data", ".onnx"])
def test_a_failed_save_leaves_the_old_model_and_nothing_else(tmp_path, monkeypatch, failing):
    path, replace = export(tmp_path / "m.onnx", 1), os.replace
    before = sorted(os.listdir(tmp_path))

    def fail(source, target):
        if target.endswith(failing):
            raise OSError("the disk is full")
        replace(source, target)

    monkeypatch.setattr(os, "replace", fail)
    with pytest.raises(mx.MXNetError, match="the disk is full"):
        export(path, 2)
    assert sorted(os.listdir(tmp_path)) == before
    assert row_7(path) == 14


def test_what_cannot_be_external_is_refused():
    with pytest.raises(mx.MXNetError, match="save it to a path"):
        export(io.BytesIO(), 1)
    graph = mx.onnx.GraphBuilder()
    with pytest.raises(mx.MXNetError, match="ids and words take over"):
        graph.look_up(graph.input("ids", "int64", ["batch"]), range(1000), range(1000), 0)


def test_an_epoch_is_exported_with_its_own_network(tmp_path):
    for epoch, net in enumerate([S.var("x") * S.var("w"), S.var("x") + S.var("w")]):
        mx.model.save_checkpoint(tmp_path / "m", epoch, net, {"w": mx.nd.full(1, 5)}, {})
    for epoch, wanted in enumerate([15, 8]):
        file = mx.onnx.export_model(
            tmp_path / "m-symbol.json", tmp_path / f"m-000{epoch}.params", [(1,)], onnx_file_path=io.BytesIO()
        )
        assert run(session_of(file), {"x": np.float32([3])})[0].item() == wanted
