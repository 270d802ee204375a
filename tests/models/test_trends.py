"""What a model of under two years of dates predicts for later ones."""

import numpy as np
import pytest

from symrt.models import load
from tests.models.tables import pd, words

from symrt.models import SparseClassifier, SparseRegressor  # isort: skip

QUICK = {"model": "linear", "l2": 1, "random_state": 0, "batch_size": 100, "epochs": 10, "early_stopping": False}


def at(days):
    return {"at": pd.Timestamp("2023-01-01") + pd.to_timedelta(np.asarray(days, float).round(), "D")}


def noisy(values):
    return values + np.random.default_rng(0).normal(0, 2, len(values))


@pytest.mark.parametrize(
    ("span", "truth", "within"),
    [
        pytest.param(365, lambda day: 100 + day / 5, 4, id="a steady rise goes on"),
        pytest.param(60, lambda day: 100 - day, 4, id="a steady fall goes on"),
        pytest.param(365, lambda day: 100 + 40 * (day > 180), 3, id="a step stays"),
        pytest.param(180, lambda day: 100 + 40 * (abs(day - 80) > 30), 3, id="the last level stays in a new month"),
        pytest.param(600, lambda day: 100 + 30 * np.sin(day / 365 * 2 * np.pi), 12, id="a season comes again"),
        pytest.param(365, lambda day: 100 + 0 * day, 2, id="noise is no trend"),
    ],
)
def test_the_next_weeks_are_predicted(span, truth, within):
    days, later = np.linspace(0, span - 1, 2000), span * np.linspace(1.05, 1.15, 14)
    model = SparseRegressor(**QUICK).fit(at(days), noisy(truth(days)))
    assert abs(model.predict(at(later)) - truth(later)).mean() < within


@pytest.mark.parametrize(("days", "role"), [(900, "time"), (300, "number")])
def test_a_long_span_or_a_number_always_has_a_slope(days, role):
    model = SparseRegressor(columns={"at": role}, **QUICK).fit(at(range(days)), np.arange(days) > days / 2)
    soon, later = model.predict(at([1157, 2984]))  # two Mondays in March
    assert later > soon + 0.05


def test_a_trend_is_found_in_a_file_with_classes_gaps_and_weights(tmp_path):
    rng, days = np.random.default_rng(0), np.linspace(0, 364, 3000)
    log = pd.DataFrame(at(days) | {"y": np.digitize(days + rng.normal(0, 200, 3000), [150, 220]), "weight": 1.0})
    log.loc[::10, "at"], log.loc[1, "at"] = pd.NaT, pd.Timestamp("1970-01-01")
    log.loc[1200:1600, ["y", "weight"]] = 0
    log.to_csv(path := tmp_path / "log.csv", index=False)
    SparseClassifier(**QUICK).fit(path, "y", "weight").save(tmp_path / "model")
    soon, later = load(tmp_path / "model").predict_proba(at([400, 764]))[:, 2]
    assert later > soon + 0.05


def test_a_late_step_is_not_flattened_by_the_penalty_that_suits_noise():
    rng, days = np.random.default_rng(0), np.linspace(0, 364, 2000)
    log = at(days) | {"user": words(rng.integers(0, 200, 2000))}
    model = SparseRegressor("linear", random_state=0, batch_size=100).fit(log, 4 * noisy(10 * (days > 320)))
    assert model.hold_out_ == "latest:at" and model.choice_["l2"] > 40
    assert model.predict(at([380]) | {"user": ["new"]}) > 28
