"""Which rows judge a fit, what they judge by, and the curve that they leave."""

import functools
import io

import numpy as np
import pytest
import scipy.optimize
import scipy.special

import symrt as mx
from symrt.data.frames import frame_of
from symrt.data.sources import column_of
from symrt.models import Encoder, holding_out, load
from symrt.models.judging import Judge
from tests.models.tables import clicks, draw, pd, words

from sklearn import metrics  # isort: skip
from symrt.models import SparseClassifier, SparseRegressor  # isort: skip

ONE = {"model": "linear", "l2": 1, "random_state": 0, "batch_size": 100, "epochs": 4, "refit": False}
RNG = np.random.default_rng(0)
DAYS = RNG.permutation(600)
LOG = pd.DataFrame(
    {
        "row": words(range(600)),
        "born": pd.Timestamp("1980-01-01") + pd.to_timedelta(RNG.permutation(600), "D"),
        "day": DAYS,
        "at": (pd.Timestamp("2024-01-01") + pd.to_timedelta(DAYS, "D")).strftime("%Y-%m-%d"),
        "shop": words(RNG.integers(0, 30, 600)),
    }
)


def held_out_by(rows=LOG, **settings):
    """Each row has a value of its own, whose weight stays 0 unless the row is trained on."""
    model = SparseRegressor(min_count=1, **ONE | settings).fit(rows, np.sin(np.arange(600)))
    weights = model.module_.get_params()[0]["linear_ids_weight"].asnumpy()
    return weights[model.encoder_.transform(LOG)["ids"][:, 0], 0] == 0, model.hold_out_


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ({}, "latest:at"),
        ({"hold_out": "latest:day"}, "latest:day"),
        ({"hold_out": "latest:at", "columns": {"at": "drop"}}, "latest:at"),
    ],
)
def test_the_latest_rows_are_held_out(settings, name, tmp_path):
    LOG.to_csv(path := tmp_path / "log.csv", index=False)
    for rows in (LOG, path):
        is_held, found = held_out_by(rows, **settings)
        assert found == name and (is_held == (DAYS >= 480)).all()


def test_a_surprise_that_the_latest_rows_share_does_not_choose_the_model():
    """They all suit the labels' mean best, so the least that a model learns of its shops, the less it errs on them."""
    rng, is_late = np.random.default_rng(0), np.arange(2000) >= 1600
    is_dear = ~is_late & (rng.random(2000) < 0.8)
    shops = np.where(is_dear, 2, rng.integers(0, 2, 2000))
    y = np.array([0, 2, 5])[shops] + 3.2 * is_late + rng.normal(0, 0.1, 2000)
    model = SparseRegressor(**ONE | {"l2": "auto", "hold_out": "last", "refit": True}).fit({"shop": words(shops)}, y)
    assert model.choice_["l2"] < 20
    best = min(model.candidates_, key=lambda one: one["levelled"])
    assert best["levelled"] < 0.2 and best["loss"] > 5


@pytest.mark.parametrize(
    ("estimator", "settings"),
    [
        (SparseRegressor, {}),
        (SparseRegressor, {"loss": "quantile", "quantile": 0.8}),
        (SparseRegressor, {"loss": "tweedie"}),
        (SparseClassifier, {}),
    ],
)
def test_each_period_is_levelled_by_the_bias_that_suits_it_best(estimator, settings):
    rng = np.random.default_rng(0)
    y, weights = rng.binomial(2, np.repeat([0.2, 0.7], 500)), rng.lognormal(size=1000)
    survey = estimator(**settings)._new_survey(None, None)
    survey.add(column := column_of("y", y), weights)
    objective, periods = survey.objective(weights.mean()), np.arange(1000).reshape(2, 500)
    rows = {"label": objective.encode(column), "sample_weight": weights}
    scores, link = rng.normal(0, 0.5, (1000, objective.outputs)), np.asarray
    if estimator is SparseClassifier:
        link = functools.partial(scipy.special.softmax, axis=1)

    def loss(bias, places):
        return objective.row_losses(link(scores[places] + bias), rows["label"][places]) @ weights[places]

    first = np.full(objective.outputs, 0.3)
    least = sum(scipy.optimize.minimize(loss, first, (one,), "Nelder-Mead").fun for one in periods)
    found = Judge(objective, rows, "loss", list(periods)).verdict(link(scores)).described()
    assert found["levelled"] == pytest.approx(0.99 * least / weights.sum() + 0.01 * found["loss"], rel=1e-3)
    assert found["loss"] == pytest.approx(loss(0, slice(None)) / weights.sum())


@pytest.mark.parametrize(("share", "dropped", "name"), [(0.1, ["at"], "random"), (0.7, [], "latest:at")])
def test_a_date_that_many_rows_lack_is_not_the_time_of_events(share, dropped, name):
    cancelled = (pd.to_datetime(LOG["at"]) + pd.Timedelta(days=200)).where(np.arange(600) < 600 * share)
    log = LOG[["at", "shop"]].assign(cancelled=cancelled).drop(columns=dropped)
    assert SparseRegressor(**ONE).fit(log, DAYS % 5).hold_out_ == name


@pytest.mark.parametrize("is_in_burst", [DAYS >= 500, DAYS < 200])
def test_random_rows_judge_if_the_latest_or_the_others_have_one_label(is_in_burst):
    y, settings = is_in_burst & (DAYS % 2 == 0), ONE | {"scoring": "roc_auc"}
    model = SparseClassifier(**settings).fit(LOG[["at", "shop"]], y)
    assert model.hold_out_ == "random" and model.learning_curve_["score"].max() > 0.7
    assert SparseClassifier(hold_out="latest", **ONE).fit(LOG[["at", "shop"]], y).hold_out_ == "latest:at"


def test_a_period_may_have_weights_too_small_for_float32():
    weights = np.where(DAYS < 540, 1, 1e-60)
    model = SparseRegressor(**ONE).fit(LOG[["at", "shop"]], DAYS % 5, weights)
    assert np.isfinite(model.learning_curve_["levelled"]).all()


def test_the_last_rows_random_rows_and_whole_groups():
    assert (held_out_by(hold_out="last")[0] == (np.arange(600) >= 480)).all()
    is_held, name = held_out_by(columns={"at": "drop", "born": "drop"})
    assert name == "random" and is_held.sum() == 120 and 250 < DAYS[is_held].mean() < 350
    first, second = (held_out_by(hold_out="groups:shop", random_state=seed)[0] for seed in (0, 1))
    assert 120 <= first.sum() < 160 and not set(LOG.shop[first]) & set(LOG.shop[~first]) and (first != second).any()


@pytest.mark.parametrize("method", ["random", "last", "latest", "groups:shop"])
def test_parts_give_the_rows_that_the_whole_gives(method):
    log = LOG.assign(at=LOG["at"].str[:7].where(DAYS % 9 > 0) + "-01")  # with ties and gaps
    encoder, found = Encoder().fit(log), []
    for size in (600, 70):
        hold_out = holding_out.HoldOut.of(method, encoder, 100, 600, np.random.default_rng(0))
        parts = (log[at : at + size] for at in range(0, 600, size))
        trained = [hold_out.split({"label": one.index.values, "rank": hold_out.ranks(frame_of(one))}) for one in parts]
        found.append(sorted(hold_out.rows()["label"]))
        assert sorted([*found[-1], *np.concatenate([rows["label"] for rows in trained])]) == list(range(600))
    assert found[0] == found[1]


def test_held_out_rows_are_judged_as_newcomers():
    """Rare users do well. So do the latest rows' users, of whom training can know only that they are strangers."""
    users = ["regular"] * 400 + words(range(80)) + ["late"] * 120
    model = SparseRegressor(**ONE | {"hold_out": "last", "refit": True, "epochs": 20})
    assert model.fit({"user": users}, [0] * 400 + [1] * 200).candidates_[0]["loss"] < 0.05


def test_an_eval_set_judges_and_is_not_trained_on():
    (frame, odds), (other, other_odds) = clicks(), clicks(200, seed=1)
    y, weights = draw(other_odds), np.arange(200) % 3
    model = SparseClassifier(**ONE | {"refit": True}).fit(frame, draw(odds), eval_set=[(other, y, weights)])
    want = metrics.log_loss(y, model.predict_proba(other), sample_weight=weights)
    assert model.learning_curve_["loss"].min() == pytest.approx(want, rel=1e-5) and model.hold_out_ == "eval_set"
    contrary = SparseClassifier(**ONE).fit(frame, draw(odds), eval_set=(other, 1 - y))
    assert contrary.choice_["epochs"] == 1 < model.choice_["epochs"]


def test_a_scorer_chooses_the_epoch():
    (frame, odds), (other, other_odds) = clicks(), clicks(200, seed=1)
    names = np.array(["no", "yes"])
    y, other_y = names[draw(odds)], names[draw(other_odds)]
    model = SparseClassifier(scoring="roc_auc", **ONE).fit(frame, y, eval_set=(other, other_y))
    want = metrics.roc_auc_score(other_y, model.predict_proba(other)[:, 1])
    assert max(one["score"] for one in model.candidates_) == pytest.approx(want)
    worst = metrics.make_scorer(metrics.mean_absolute_error)
    model = SparseRegressor(scoring=worst, **ONE).fit(frame, odds + 50, eval_set=(other, other_odds + 50))
    assert model.choice_["epochs"] == 1 and model.learning_curve_["loss"].argmin() > 0
    assert model.learning_curve_["score"][0] == pytest.approx(abs(model.predict(other) - other_odds - 50).mean(), 1e-4)
    model.save(stream := io.BytesIO())
    load(io.BytesIO(stream.getvalue())).partial_fit(frame, odds + 50)


def test_the_curve_is_saved_and_drawn():
    figure = pytest.importorskip("matplotlib.figure")
    SparseRegressor(**ONE).fit(*clicks()).save(stream := io.BytesIO())
    model = load(io.BytesIO(stream.getvalue()))
    line, mark = model.plot_learning_curve(figure.Figure().subplots()).lines
    assert (line.get_ydata() == model.learning_curve_["loss"]).all() and line.get_xdata()[-1] == 4
    assert mark.get_xdata()[0] == model.choice_["epochs"]


def test_gains_too_small_to_matter_end_a_candidate():
    y = np.arange(2000) % 2
    model = SparseClassifier(**ONE | {"l2": 0, "epochs": 100}).fit({"a": words(y)}, y)
    losses = model.learning_curve_["loss"]
    assert (losses[1:] < 0.99 * losses[:-1]).all() and model.learning_curve_["epochs"][-1] < 50 and losses[-1] < 0.01


@pytest.mark.parametrize(
    ("settings", "eval_set", "message"),
    [
        ({"hold_out": "groups"}, None, "hold_out must be"),
        ({"hold_out": "groups:town"}, None, "column 'town' is missing"),
        ({"hold_out": "groups:same"}, None, "too few groups"),
        ({"hold_out": "latest"}, None, "no column of three or more dates"),
        ({"hold_out": "latest:a"}, None, "column 'a'"),
        ({"hold_out": "latest:blank"}, None, "'blank' is blank"),
        ({"hold_out": "last", "early_stopping": False}, None, "drop one"),
        ({"refit": "no"}, None, "refit must be"),
        ({"read_options": "cp1252"}, None, "read_options must be a dict"),
        ({"scoring": "f1_samples"}, None, "scoring='f1_samples' cannot score .* suits these labels"),
        ({"scoring": "auc"}, None, "such as 'roc_auc', not 'auc'"),
        ({"scoring": metrics.f1_score}, None, "make_scorer"),
        ({}, [({}, []), ({}, [])], "eval_set must be one tuple"),
        ({}, ({"b": [1]}, [0]), "in eval_set, column 'a' is missing"),
        ({"early_stopping": False}, ({}, []), "early_stopping=False"),
        ({"hold_out": "last"}, ({}, []), "takes the place of"),
    ],
)
def test_bad_validation_is_named(settings, eval_set, message):
    table = {"a": ["x", "y"] * 10, "same": ["s"] * 20, "blank": [None] * 20}
    with pytest.raises(mx.MXNetError, match=message):
        SparseClassifier("linear", **settings).fit(table, [0, 1] * 10, eval_set=eval_set)
