"""partial_fit goes on from any fitted model, and a call that is refused changes nothing."""

import concurrent.futures
import io

import numpy as np
import pytest
import scipy.sparse as sp

import symrt as mx
from symrt.models import load
from tests.models.tables import QUICK, words

from sklearn.linear_model import LogisticRegression  # isort: skip
from symrt.models import SparseClassifier, SparseRegressor  # isort: skip

X = np.random.default_rng(0).normal(size=300)


def reloaded(model):
    model.save(stream := io.BytesIO())
    return load(io.BytesIO(stream.getvalue()))


@pytest.mark.parametrize("as_cell", [str, lambda word: [word], lambda word: f"{word} is what we have all come for"])
def test_values_that_fit_never_saw_are_learned(as_cell):
    def table(values):
        return {"x": list(map(as_cell, values)), "other": ["same"] * len(values)}

    model = SparseClassifier("fm", **QUICK | {"epochs": 15}).fit(table("ab" * 100), [0, 1] * 100)
    for pair in ("cd", "ef"):
        model = reloaded(model).partial_fit(table(pair * 300), [0, 1] * 300)
    assert reloaded(model).predict(table("abcdef")).tolist() == [0, 1] * 3


def test_a_wide_matrix_has_rows_only_for_the_columns_that_it_uses():
    def matrix(columns):
        return sp.csr_array((np.ones(len(columns)), columns, np.arange(len(columns) + 1)), (len(columns), 2**40))

    model = SparseClassifier("fm", **QUICK).fit(matrix([2**39, 5] * 100), [0, 1] * 100)
    assert model.module_.get_params()[0]["factors_bag0_weight"].shape == (3, 16)
    model.partial_fit(matrix([7, 3] * 300), [0, 1] * 300)
    assert reloaded(model).predict(matrix([2**39, 5, 7, 3])).tolist() == [0, 1, 0, 1]


def test_many_calls_pay_the_penalty_once():
    """Were each call to forget the earlier rows, the weights would settle where one call's rows put them."""
    a, y = np.arange(100) % 2, (np.arange(100) % 2) ^ (np.arange(100) < 10)
    model = SparseClassifier("linear", l2=50, learning_rate=0.2, batch_size=100, random_state=0)
    for _ in range(40):
        model.partial_fit({"a": words(a)}, y)
    want = LogisticRegression(C=40 / 50).fit(np.eye(2)[a], y).predict_proba(np.eye(2))
    np.testing.assert_allclose(model.predict_proba({"a": words([0, 1])}), want, atol=0.01)


def test_a_number_that_was_constant_in_the_first_call_is_learned():
    model = SparseRegressor("linear", random_state=0).partial_fit({"x": [1.5, 1.5]}, [-1.0, 1.0])
    for _ in range(5):
        model.partial_fit({"x": X}, X)
    assert model.score({"x": X}, X) > 0.9


def test_quantities_in_a_column_that_started_blank_are_refused():
    first = {"x": [None, None]}, [-1.0, 1.0]
    with pytest.raises(mx.MXNetError, match=r"blank in fitting .*'x': 'scaled'"):
        reloaded(SparseRegressor("linear").partial_fit(*first)).partial_fit({"x": X}, X)
    model = SparseRegressor("linear", columns={"x": "scaled"}, random_state=0).partial_fit(*first)
    assert model.partial_fit({"x": X}, X).partial_fit({"x": X}, X).score({"x": X}, X) > 0.9


@pytest.mark.parametrize(
    ("settings", "y", "weights", "message"),
    [
        ({}, np.append(X[1:], np.finfo("float32").max), None, "row 299: .* too far from the fitted labels"),
        ({}, X, np.append(np.ones(299), 1e30), "a sample weight is 1e[+]30 times"),
        ({"l2": 7}, X, None, "l2 was 'auto' .* cannot change it to 7"),
    ],
)
def test_what_would_ruin_the_model_is_refused(settings, y, weights, message):
    model = SparseRegressor("linear", random_state=0).partial_fit({"x": X}, X)
    before = model.predict({"x": X})
    with pytest.raises(mx.MXNetError, match=message):
        model.set_params(**settings).partial_fit({"x": X}, y, weights)
    np.testing.assert_array_equal(model.predict({"x": X}), before)


def test_a_new_learning_rate_is_obeyed():
    model = SparseRegressor("linear", random_state=0).partial_fit({"x": X}, X)
    before = model.predict({"x": X})
    model.set_params(learning_rate=1e-9).partial_fit({"x": X}, -X)
    np.testing.assert_allclose(model.predict({"x": X}), before, atol=1e-5)
    assert model.set_params(learning_rate=0.5).partial_fit({"x": X}, -X).score({"x": X}, -X) > 0.5


def test_a_thread_predicts_while_the_tables_grow():
    model = SparseClassifier("linear", **QUICK).fit({"x": ["a", "b"] * 100}, [0, 1] * 100)
    rows = {"x": ["a", "b", *words(range(200))]}

    def learn():
        for start in range(0, 200, 20):
            model.partial_fit({"x": words(range(start, start + 20))}, [0, 1] * 10)

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        learning = pool.submit(learn)
        while not learning.done():
            assert model.predict(rows)[:2].tolist() == [0, 1]
        learning.result()
