"""`random_state` follows scikit-learn's rule, and a fit leaves the generators of the process alone."""

import concurrent.futures

import numpy as np
import pytest

import symrt as mx
from symrt.models import load
from tests.models.tables import parity

from symrt.models import SparseRegressor  # isort: skip

FRAME, Y = parity(100)


def with_dropout(x):
    return mx.sym.sum(mx.sym.Dropout(x.total("vectors", 4), p=0.5), axis=1, keepdims=True)


def fitted(random_state):
    return SparseRegressor(with_dropout, epochs=2, random_state=random_state).fit(FRAME, Y)


def test_without_a_random_state_numpys_seed_repeats_a_fit():
    def predicted(seed):
        np.random.seed(seed)
        return fitted(None).predict(FRAME).tolist()

    assert predicted(0) == predicted(0) != predicted(1)


@pytest.mark.parametrize("make", [np.random.RandomState, np.random.default_rng])
def test_a_generator_is_drawn_from(make):
    shared = make(0)
    first, second, again = (fitted(generator).predict(FRAME).tolist() for generator in (shared, shared, make(0)))
    assert first == again != second


def test_fitting_and_going_on_with_a_loaded_model_leave_the_process_alone(tmp_path):
    def drawn_after(work):
        mx.random.seed(5)
        np.random.seed(5)
        work()
        return mx.nd.random.uniform().asscalar(), np.random.random()

    fitted(0).save(tmp_path / "model")
    untouched = drawn_after(lambda: None)
    assert drawn_after(lambda: fitted(0)) == untouched
    assert drawn_after(lambda: load(tmp_path / "model").partial_fit(FRAME, Y)) == untouched


def test_fits_on_several_threads_repeat():
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda seed: fitted(seed).predict(FRAME).tolist(), [1, 2, 1]))
    assert results[0] == results[2] == fitted(1).predict(FRAME).tolist() != results[1]
