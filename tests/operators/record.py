"""The test record of an operator: a NumPy reference and some sample calls. test_records.py runs the checks."""

import importlib
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

# In a record's first sample, the axes of this size are the ones that the check of empty inputs shrinks to nothing.
N = 5


@dataclass(frozen=True)
class Input:
    """Makes one input. Real inputs take the dtype under test and get a gradient; the others stay as they are."""

    make: Callable
    is_real: bool = True


def real(*shape, low=-2.0, high=2.0):
    return Input(lambda rng: rng.uniform(low, high, shape))


def positive(*shape):
    return real(*shape, low=0.5)


def given(values):
    """Real values that are chosen, not drawn."""
    return Input(lambda rng: np.array(values, float))


def ids(*shape, low=0, high, dtype="int64"):
    return Input(lambda rng: rng.integers(low, high, shape).astype(dtype), is_real=False)


def fixed(values, dtype="int64"):
    return Input(lambda rng: np.array(values, dtype), is_real=False)


@dataclass(frozen=True)
class Label(Input):
    """Takes the dtype under test but gets no gradient, and is never made sparse."""


def label(source):
    return Label(source.make)


class Sample:
    def __init__(self, *inputs, **attrs):
        self.inputs, self.attrs = inputs, attrs

    def arrays(self, dtype):
        rng = np.random.default_rng(zlib.crc32(repr(self.attrs).encode()))
        return [spec.make(rng).astype(dtype) if spec.is_real else spec.make(rng) for spec in self.inputs]

    def variable_positions(self):
        return [at for at, spec in enumerate(self.inputs) if spec.is_real and not isinstance(spec, Label)]


@dataclass(frozen=True)
class Record:
    name: str
    reference: Callable  # (*arrays, **attrs) -> the output, or a list of outputs
    samples: tuple[Sample, ...]
    loss: Callable | None = None  # For an operator that ignores its head gradient: what its backward differentiates.
    training: Callable | None = None  # The reference in training mode, where that differs.
    result_dtype: str | None = None  # Where it is neither the real inputs' dtype nor given by a `dtype` attribute.
    dtypes: tuple[str, ...] = ("float16", "float32", "float64")  # Those that all real inputs may have at once.
    updates: bool = False  # An update rule, whose reference returns the new weight and states.
    stypes: tuple[str, ...] = ()  # The storage of the leading inputs, where dense ones are refused.


RECORDS: dict[str, Record] = {}


def record(name, reference, *samples, **options):
    assert name not in RECORDS, f"{name} has two records"
    RECORDS[name] = Record(name, reference, samples, **options)


def load_records():
    for path in sorted(Path(__file__).with_name("records").glob("*.py")):
        importlib.import_module(f"tests.operators.records.{path.stem}")
    return RECORDS
