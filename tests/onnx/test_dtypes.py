"""An exported operator gives what symrt does in every dtype, for small, large and special values too."""

import io

import numpy as np
import pytest

import symrt as mx
from symrt.onnx import formulas
from symrt.onnx.translation import CONVERTERS
from tests.onnx.running import run, session_of
from tests.onnx.test_operators import RECORDS, is_refused
from tests.operators.calling import all_to_nd, call, symbol_of

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
FLOATS, INTEGERS = ["float16", "float32", "float64"], ["bool", "uint8", "int8", "int32", "int64"]
RELATIVE_ERROR = {"float16": 4e-3, "float32": 2e-5, "float64": 1e-10}
SIZES = [0, 1e-30, 1e-9, 3e-5, 0.01, 0.3, 0.5, 1 - 2**-11, 1, 1.5, 2.5, 5.5, 8, 17, 80, 1000, 1e25, np.inf, np.nan]
SPECIAL = np.concatenate([SIZES, np.negative(SIZES)])
ELEMENTWISE = sorted(formulas.OF_ONE_ARRAY | formulas.OF_SEVERAL_ARRAYS)
DIVIDING = [
    "attention",
    *(f"{kind}_{name}" for kind in ("segment", "history") for name in ("sum", "mean", "max", "softmax")),
    "mean",
    "softmax",
    "softmin",
    "log_softmax",
    "SoftmaxOutput",
    "BatchNorm",
    "LayerNorm",
    "L2Normalization",
    "EmbeddingBag",
]


def served_and_wanted(name, arrays, attrs):
    """A pair for each output, or nothing if symrt refuses the call."""
    try:
        wanted = [output.asnumpy() for output in call(name, all_to_nd(arrays, mx.cpu()), attrs, mx.cpu())]
    except mx.MXNetError:
        return []
    inputs = {f"x{at}": array for at, array in enumerate(arrays)}
    facts = [{key: getattr(array, fact) for key, array in inputs.items()} for fact in ("shape", "dtype")]
    session = session_of(mx.onnx.export_model(symbol_of(name, len(arrays), attrs), {}, *facts, io.BytesIO()))
    return list(zip(run(session, {one.name: inputs[one.name] for one in session.get_inputs()}), wanted, strict=True))


def assert_same(got, want, what, scale=0.0):
    """The error is relative to each value, and to `scale`."""
    assert (got.dtype, got.shape) == (want.dtype, want.shape), what
    if got.dtype.kind != "f":
        np.testing.assert_array_equal(got, want, str(what))
        return
    error = RELATIVE_ERROR[got.dtype.name]
    np.testing.assert_allclose(got, want, error, error * scale + np.finfo(got.dtype).tiny, err_msg=str(what))


def samples_of(name):
    return [sample for sample in RECORDS[name].samples if not is_refused(name, sample)]


@pytest.mark.parametrize("name", sorted(CONVERTERS))
def test_every_dtype(name):
    for dtype in FLOATS + INTEGERS:
        for sample in samples_of(name)[:: 1 if name in ELEMENTWISE else 2]:
            arrays = sample.arrays(dtype)
            if dtype in INTEGERS and name in ELEMENTWISE:  # What is not finite has no integer.
                arrays = [np.clip(abs(array.astype(int)), 1, 3).astype(array.dtype) for array in arrays]
                arrays[0] = arrays[0] * (name != "arctanh") if name != "arccosh" else arrays[0]
            if dtype in INTEGERS and name in DIVIDING and sample.attrs.get("mode") != "sum":
                continue
            for got, want in served_and_wanted(name, arrays, sample.attrs):
                assert_same(got, want, (dtype, sample.attrs), scale=1)


@pytest.mark.parametrize("name", ["mean", "L2Normalization", "softmax"])
def test_what_divides_is_refused_for_integers(name):
    with pytest.raises(mx.MXNetError, match="rounded to int32; cast its input"):
        mx.onnx.export_model(symbol_of(name, 1, {}), {}, [(2, 3)], "int32", io.BytesIO())


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_small_large_and_special_values(name):
    for dtype in FLOATS:
        for sample in samples_of(name):
            if len(sample.inputs) == 2 and name == "LeakyReLU":
                continue
            arrays = [grid.astype(dtype) for grid in np.meshgrid(*[SPECIAL] * len(sample.inputs))]
            if name == "Cast" and np.dtype(sample.attrs["dtype"]).kind in "iu":
                arrays = [arrays[0][abs(arrays[0]) < 100]]
            cancels = sample.attrs.get("act_type") == "gelu" or name in ("gelu", "hard_sigmoid")
            for got, want in served_and_wanted(name, arrays, sample.attrs):
                assert_same(got, want, (dtype, sample.attrs), scale=cancels)


LARGE = np.array([2**62 + 1, 2**53 + 1, 2**32 + 2**31, 2**32 + 5, 2**31, 7, 1, 0, -1, -(2**31) - 1, -(2**63)])
EXACT = "add sub mul floor_divide mod maximum minimum equal greater lesser_equal"


@pytest.mark.parametrize("name", [f"broadcast_{name}" for name in EXACT.split()])
def test_large_integers_stay_exact_in_pairs(name):
    ((got, want),) = served_and_wanted(name, [LARGE[:, None], LARGE[None]], {})
    assert_same(got, want, name)


@pytest.mark.parametrize("name", ["abs", "sign", "relu", "floor", "sum", "max", "min", "argmax", "argmin"])
def test_large_integers_stay_exact_alone(name):
    x = np.stack([LARGE[1:-1], LARGE[1:-1] + 1, np.ones(9, int), np.ones(9, int)])
    for attrs in [{}] if name in ELEMENTWISE else [{"axis": 0}, {"axis": 1}]:
        ((got, want),) = served_and_wanted(name, [x], attrs)
        assert_same(got, want, attrs)


def test_a_product_of_integers_is_exact_or_refused():
    ((got, _),) = served_and_wanted("prod", [np.array([2**26 + 1, -(2**26) - 3])], {})
    assert got.tolist() == [-(2**26 + 1) * (2**26 + 3)]
    with pytest.raises(Exception, match="a product reaches"):
        served_and_wanted("prod", [np.array([2**27 + 1, 2**27 + 3])], {})


@pytest.mark.parametrize("base", [2, 10])
def test_the_logarithm_of_a_power_is_whole(base):
    for dtype in ("float32", "float64"):
        ((got, _),) = served_and_wanted(f"log{base}", [(base ** np.arange(11)).astype(dtype)], {})
        assert got.tolist() == list(range(11))


@pytest.mark.parametrize(
    ("name", "attrs"),
    [
        *((name, {}) for name in ("max", "min", "argmax", "argmin", "norm", "softmax", "log_softmax")),
        *(("topk", {"k": 3, "ret_typ": "both", "is_ascend": ascends}) for ascends in (False, True)),
    ],
)
def test_lines_with_special_values(name, attrs):
    x = [
        [1, np.nan, 3, np.nan],
        [np.inf, 2, np.nan, 2],
        [1e-30, 2e-30, 0, 0],
        [1e30, 0, -1e30, 5],
        [0, -np.inf, -40, 0],
    ]
    for dtype in ("float32", "float64"):
        pairs = served_and_wanted(name, [np.array(x, dtype)], attrs | {"axis": 1})
        assert pairs
        for got, want in pairs:
            assert_same(got, want, dtype)
