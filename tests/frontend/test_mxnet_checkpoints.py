"""Checkpoints that MXNet 1.9.1 wrote give the results that it computed, and are saved again unchanged."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symrt as mx

MODELS = ["sparse_linear", "factorization_machine", "wide_deep", "matrix_factorization", "conv_batchnorm"]


@pytest.fixture
def folder(shared):
    return shared / "compat" / "checkpoints"


@pytest.mark.parametrize("model", MODELS)
def test_outputs_gradients_and_auxiliary_states(folder, model):
    net, parameters, aux = mx.model.load_checkpoint(str(folder / model), 0)
    recorded = dict(np.load(folder / f"{model}.npz"))
    meta = json.loads(str(recorded.pop("meta")))
    lists = net.list_arguments(), net.list_auxiliary_states(), net.list_outputs()
    assert lists == (meta["arguments"], meta["auxiliary_states"], meta["outputs"])

    inputs = {key.removeprefix("input:"): value for key, value in recorded.items() if key.startswith("input:")}
    shapes = {name: array.shape for name, array in (inputs | parameters).items()}
    executor = net.simple_bind(mx.cpu(), dict.fromkeys(parameters, "write"), **shapes)
    executor.copy_params_from(parameters, aux)
    assert {name: array.stype for name, array in executor.arg_dict.items()} == meta["stypes"]
    gradients = {name: executor.grad_dict[name] for name in parameters}
    assert {name: array.stype for name, array in gradients.items()} == meta["grad_stypes"]

    def snapshot(prefix, arrays):
        return {f"{prefix}:{name}": array.asnumpy() for name, array in arrays.items()}

    found = snapshot("arg", parameters) | snapshot("aux", aux)
    executor.forward(is_train=False, **inputs)
    found |= snapshot("output", executor.output_dict)
    executor.forward(is_train=True)
    found |= snapshot("train_output", executor.output_dict)
    executor.backward()
    found |= snapshot("grad", gradients) | snapshot("aux_after", executor.aux_dict)
    found |= snapshot("grad_rows", {name: g.indices for name, g in gradients.items() if g.stype == "row_sparse"})
    assert found.keys() == {key for key in recorded if not key.startswith("input:")}
    for key, value in found.items():
        assert_allclose(value, recorded[key], rtol=1e-4, atol=2e-5, err_msg=key, strict=True)


@pytest.mark.parametrize("model", MODELS)
def test_saving_again_gives_the_same_bytes(folder, model, tmp_path):
    mx.model.save_checkpoint(str(tmp_path / model), 0, *mx.model.load_checkpoint(str(folder / model), 0))
    for name in (f"{model}-0000.params", f"{model}-symbol.json"):
        assert (tmp_path / name).read_bytes() == (folder / name).read_bytes()


def test_arrays_of_every_dtype_and_storage_type(folder, tmp_path):
    arrays = mx.nd.load(folder / "arrays.params")
    for key, want in np.load(folder / "arrays.npz").items():
        name, _, part = key.partition(":")
        assert_array_equal((getattr(arrays[name], part) if part else arrays[name]).asnumpy(), want, strict=True)
    mx.nd.save(tmp_path / "saved", arrays)
    assert (tmp_path / "saved").read_bytes() == (folder / "arrays.params").read_bytes()
