"""Every sample call, spoiled in one way at a time, either works or raises MXNetError."""

import contextlib
import math

import numpy as np
import pytest

import symrt as mx
from symrt.ops.core.record import OPERATORS
from tests.operators.calling import all_to_nd, bind, call
from tests.operators.record import load_records

RECORDS = [record for record in load_records().values() if record.name != "Custom"]
ODD_VALUES = [0, -1, -7, 2**62, 0.5, math.nan, math.inf, None, "text", (), (0, 0), (-1, 9), (2**62, 2**62), (1,) * 70]
ODD_SHAPES = [(1,), (0,), (3, 0), (2, 1, 3), (1,) * 5]
ODD_DTYPES = ["bool", "uint8", "int32", "float16"]


def attempt(record, arrays, attrs, ctx):
    inputs = all_to_nd(arrays, ctx)
    with contextlib.suppress(mx.MXNetError):
        for output in call(record.name, inputs, attrs, ctx):
            output.asnumpy()
        if inputs:
            executor = bind(record.name, inputs, attrs, ctx, {0: inputs[0].copy()}, {0: "write"})
            executor.backward([output.copy() for output in executor.forward(is_train=True)])


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record.name)
def test_odd_attributes(record, ctx):
    for number, name in enumerate(OPERATORS[record.name].attrs):
        for turn, value in enumerate(ODD_VALUES):
            sample = record.samples[(number + turn) % len(record.samples)]
            attempt(record, sample.arrays("float32"), sample.attrs | {name: value}, ctx)


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record.name)
def test_odd_inputs(record, ctx):
    for sample in record.samples:
        arrays = sample.arrays("float32")
        for dtype in ODD_DTYPES:
            with np.errstate(invalid="ignore"):
                attempt(record, [array.astype(dtype) for array in arrays], sample.attrs, ctx)
        for shape in ODD_SHAPES:
            for at in range(len(arrays)):
                attempt(record, [*arrays[:at], np.ones(shape, arrays[at].dtype), *arrays[at + 1 :]], sample.attrs, ctx)
