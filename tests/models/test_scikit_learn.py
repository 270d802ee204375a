"""scikit-learn's own checks of an estimator, and its tools that wrap one."""

import numpy as np
import pytest

from tests.models.tables import QUICK, parity

from sklearn.feature_extraction.text import TfidfVectorizer  # isort: skip
from sklearn.model_selection import GridSearchCV  # isort: skip
from sklearn.pipeline import make_pipeline  # isort: skip
from sklearn.utils.estimator_checks import parametrize_with_checks  # isort: skip
from symrt.models import SparseClassifier, SparseRegressor  # isort: skip

_IN_BATCHES = "A row of weight 2 is one large step, and two copies of it are two steps in a random order."
EXCEPTIONS = {
    "check_sample_weight_equivalence_on_dense_data": _IN_BATCHES,
    "check_sample_weight_equivalence_on_sparse_data": _IN_BATCHES,
}


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks([SparseClassifier(), SparseRegressor()], expected_failed_checks=lambda _: EXCEPTIONS)
def test_check_estimator(estimator, check):
    check(estimator)


def test_a_pipeline_from_text():
    texts, y = np.array(["a good film", "a bad film", "good acting", "bad plot"] * 50), [1, 0, 1, 0] * 50
    pipeline = make_pipeline(TfidfVectorizer(), SparseClassifier(**QUICK)).fit(texts, y)
    assert pipeline.predict(["good news", "bad film"]).tolist() == [1, 0]


def test_a_grid_search_in_two_processes():
    pipeline = make_pipeline(SparseClassifier(factor_l2=1, **QUICK | {"epochs": 10}))
    grid = GridSearchCV(pipeline, {"sparseclassifier__model": ["linear", "fm"]}, scoring="roc_auc", cv=2, n_jobs=2)
    grid.fit(*parity())
    assert grid.best_params_ == {"sparseclassifier__model": "fm"} and grid.best_score_ > 0.99
