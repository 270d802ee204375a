"""On integers, an operator gives what it does on the same numbers as floats, or raises."""

import numpy as np
import pytest

import symrt as mx
from symrt import nd, sym
from tests.operators.calling import all_to_nd, call
from tests.operators.record import load_records

RECORDS = load_records()


def result(record, sample, dtype):
    rng = np.random.default_rng(0)
    pairs = zip(sample.arrays("float64"), sample.inputs)
    arrays = [rng.integers(1, 4, array.shape).astype(dtype) if spec.is_real else array for array, spec in pairs]
    inputs = all_to_nd(arrays, mx.cpu())
    inputs[: len(record.stypes)] = [array.tostype(stype) for array, stype in zip(inputs, record.stypes)]
    attrs = sample.attrs | ({"scalar": 3} if "scalar" in sample.attrs else {})
    mx.random.seed(0)
    return call(record.name, inputs, attrs, mx.cpu())[0].asnumpy()


@pytest.mark.parametrize("name", RECORDS)
def test_no_fraction_is_dropped(name):
    for sample in RECORDS[name].samples:
        if not any(spec.is_real for spec in sample.inputs):
            continue
        try:
            found = result(RECORDS[name], sample, "int64")
        except mx.MXNetError:
            continue
        np.testing.assert_allclose(found, result(RECORDS[name], sample, "float64"), err_msg=str(sample.attrs))


@pytest.mark.parametrize(
    "compute",
    [
        lambda ids: ids / 2,
        lambda ids: 1 / (ids + 1),
        lambda ids: ids**-1,
        lambda ids: ids.mean(),
        lambda ids: ids.astype("float32") / ids.sum().sin(),
        lambda ids: ids.astype("int8").sum(),
        lambda ids: (ids * 60).astype("uint8").cumsum(),
    ],
)
def test_a_result_that_the_integers_cannot_hold_is_refused(compute):
    ids = nd.array([1, 2, 3], dtype="int64")
    for run in lambda: compute(ids), lambda: compute(sym.var("ids")).eval(ids=ids):
        with pytest.raises(mx.MXNetError, match="astype"):
            run()


@pytest.mark.parametrize(
    "values", [np.array([2**62 + 1, -(2**63), -7, -6, 0, 7]), np.array([1, -1, 0.3, 7.5, -7.5, 6], "float32")]
)
def test_floor_division_is_numpys(values, ctx):
    x = nd.array(values, ctx, values.dtype)
    for divisor in (3, -3) if values.dtype.kind == "i" else (0.1, -3):
        expected = (values // divisor).tolist()
        assert (x // divisor).asnumpy().tolist() == expected
        assert (x // nd.full(1, divisor, ctx, values.dtype)).asnumpy().tolist() == expected
        assert (sym.var("x") // divisor).eval(ctx, x=x)[0].asnumpy().tolist() == expected


@pytest.mark.parametrize("length", [1.5, -1])
def test_a_mask_refuses_what_is_no_length(length):
    assert nd.SequenceMask(nd.ones((2, 1)), nd.array([5]), True).asnumpy().tolist() == [[1], [1]]
    with pytest.raises(mx.MXNetError, match=str(length)):
        nd.SequenceMask(nd.ones((2, 1)), nd.array([length]), True)
