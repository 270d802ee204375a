"""Every converter, held to the NumPy reference of its operator's test record."""

import numpy as np
import pytest

import symrt as mx
from symrt.onnx.translation import CONVERTERS
from tests.onnx.running import run, session_of
from tests.operators.calling import as_list, symbol_of
from tests.operators.record import load_records

RECORDS = load_records()


def is_refused(name, sample):
    attrs, shapes = sample.attrs, [array.shape for array in sample.arrays("float32")]
    if name == "dot":
        return len(shapes[1]) > 2 or (len(shapes[0]) > 2 and attrs.get("transpose_a"))
    if name == "topk":
        return attrs.get("ret_typ") == "mask" or attrs.get("axis", -1) is None
    has_more_outputs = attrs.get("output_mean_var") or attrs.get("act_type") == "rrelu"
    return has_more_outputs or attrs.get("use_length") or attrs.get("mode") == "always"


@pytest.mark.parametrize("name", sorted(CONVERTERS))
def test_onnxruntime_gives_the_reference(name, tmp_path):
    record, path = RECORDS[name], tmp_path / "model.onnx"
    for sample in record.samples:
        arrays = sample.arrays("float32")
        symbol = symbol_of(name, len(arrays), sample.attrs)
        inputs = {f"x{at}": array for at, array in enumerate(arrays)}
        facts = [{key: getattr(array, fact) for key, array in inputs.items()} for fact in ("shape", "dtype")]
        if is_refused(name, sample):
            with pytest.raises(mx.MXNetError, match=f"{name} .* cannot be exported"):
                mx.onnx.export_model(symbol, {}, *facts, path)
            continue
        mx.onnx.export_model(symbol, {}, *facts, path)
        session = session_of(path)
        results = run(session, {one.name: inputs[one.name] for one in session.get_inputs()})
        with np.errstate(all="ignore"):
            wide = [array.astype(float) if array.dtype.kind == "f" else array for array in arrays]
            wanted = as_list(record.reference(*wide, **sample.attrs))
        for got, want in zip(results, map(np.atleast_1d, wanted), strict=True):
            assert got.shape == want.shape, sample.attrs
            np.testing.assert_allclose(got, want.astype(float), rtol=2e-5, atol=2e-5, err_msg=str(sample.attrs))
