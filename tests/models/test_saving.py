"""Saved and pickled models."""

import copy
import io
import json
import os
import pickle
from pathlib import Path

import numpy as np
import pytest

import symrt as mx
from symrt.models import load, saving
from tests.models.tables import QUICK, clicks, draw, pd

from symrt.models import SparseClassifier, SparseRegressor  # isort: skip

FIXTURES = Path(__file__).with_name("fixtures")


@pytest.fixture(scope="module")
def model():
    frame, odds = clicks()
    return SparseClassifier("fm", columns={"age": "binned"}, **QUICK).fit(frame, np.array(["no", "yes"])[draw(odds)])


def test_a_copy_predicts_and_goes_on_learning_as_the_original_does(model, tmp_path):
    frame, odds = clicks(seed=1)
    model.save(tmp_path / "clicks")
    assert os.listdir(tmp_path) == ["clicks"]
    load(tmp_path / "clicks").save(tmp_path / "again")
    copies = [load(tmp_path / "again"), pickle.loads(pickle.dumps(model)), copy.deepcopy(model)]
    original = SparseClassifier(**model.get_params()).fit(clicks()[0], np.array(["no", "yes"])[draw(clicks()[1])])
    for _ in range(2):
        for one in copies:
            assert one.get_params() == model.get_params() and one.choice_ == model.choice_
            np.testing.assert_array_equal(one.predict_proba(frame), original.predict_proba(frame))
            np.testing.assert_array_equal(one.predict(frame), original.predict(frame))
        for one in (original, *copies):
            one.partial_fit(frame, np.array(["no", "yes"])[draw(odds)])


def test_a_network_of_ones_own_is_saved_without_its_function(tmp_path):
    frame, odds = clicks()
    model = SparseRegressor(lambda x: mx.sym.tanh(x.linear()), **QUICK).fit(frame, odds)
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    np.testing.assert_array_equal(*(one.partial_fit(frame, odds).predict(frame) for one in (loaded, model)))
    with pytest.raises(mx.MXNetError, match="a function is not saved"):
        loaded.fit(frame, odds)


def test_version_1_opens():
    cases = json.loads((FIXTURES / "version_1.json").read_text())
    model = load(FIXTURES / "version_1.model")
    np.testing.assert_allclose(model.predict_proba(cases["rows"])[:, 1], cases["probabilities"], atol=1e-6)
    assert model.classes_.tolist() == ["no", "yes"]
    model.partial_fit(cases["rows"], ["no"] * 4)
    assert model.predict_proba(cases["rows"])[:, 1].sum() < sum(cases["probabilities"]) - 0.05


@pytest.mark.parametrize("name", ["version_1_untidy", "version_2", "version_2_means"])
def test_a_saved_model_reads_values_as_it_did(name):
    """Version 1 took padding and missing markers as text, and had no roles for text, times or vectors."""
    cases = json.loads((FIXTURES / f"{name}.json").read_text())
    frame = pd.DataFrame(cases["rows"]).assign(seen=lambda rows: pd.to_datetime(rows.seen))
    model = load(FIXTURES / f"{name}.model")
    for one in (model, copy.deepcopy(model)):
        np.testing.assert_allclose(one.predict(frame), cases["predictions"], atol=1e-6)
    assert (model.partial_fit(frame, [20] * 6).predict(frame) > cases["predictions"]).all()


def test_damage_to_version_1_is_found():
    whole = (FIXTURES / "version_1.model").read_bytes()
    with pytest.raises(mx.MXNetError, match="does not match its digest"):
        load(io.BytesIO(whole.replace(b'"yes"', b'"yet"')))


def test_damage_anywhere_is_found(model, tmp_path):
    model.save(path := tmp_path / "model")
    whole, frame, rng = path.read_bytes(), clicks(5)[0], np.random.default_rng(0)
    flipped = [whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :] for at in rng.integers(0, len(whole), 150)]
    refused = 0
    for content in [b"", whole[:100], whole[:-1], pickle.dumps(frame), *flipped]:
        path.write_bytes(content)
        try:
            np.testing.assert_array_equal(load(path).predict_proba(frame), model.predict_proba(frame))  # unused bytes
        except mx.MXNetError as error:
            assert f"cannot load {path}: " in str(error) and "damaged" in str(error)
            refused += 1
    assert refused > 145


def test_other_files_are_named_for_what_they_are(tmp_path, monkeypatch):
    with pytest.raises(OSError, match="No such file"):
        load(path := tmp_path / "model")
    mx.nd.save(path, {"weight": np.ones(2)})
    with pytest.raises(mx.MXNetError, match="not in the format 'symrt model'"):
        load(path)
    saving.save(path, "load", {})
    with pytest.raises(mx.MXNetError, match="it holds a load, which a newer"):
        load(path)
    saving.save(path, "Encoder", {})
    with pytest.raises(mx.MXNetError, match="header is malformed"):
        load(path)
    monkeypatch.setattr(saving, "VERSION", 1)
    with pytest.raises(mx.MXNetError, match=r"version 2 .* upgrade"):
        load(path)


def test_a_failed_save_leaves_the_old_file(model, tmp_path, monkeypatch):
    (path := tmp_path / "model").write_bytes(b"old")
    replace = os.replace

    def full_disk(source, target):
        if Path(target) == path:
            raise OSError(28, "No space left on device")
        replace(source, target)

    monkeypatch.setattr(os, "replace", full_disk)
    with pytest.raises(OSError, match="No space left"):
        model.save(path)
    assert os.listdir(tmp_path) == ["model"] and path.read_bytes() == b"old"
