"""What the estimators learn, and how they sit among scikit-learn's."""

import concurrent.futures
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp

import symrt as mx
from symrt.models import Encoder, Inputs, encoded, load, networks, search
from tests.models.tables import QUICK, clicks, draw, parity, pd, words

from sklearn.linear_model import LogisticRegression  # isort: skip
from sklearn.metrics import roc_auc_score  # isort: skip
from symrt.models import SparseClassifier, SparseRegressor  # isort: skip

S = mx.sym


def features_of(encoder, frame):
    """A dense matrix with a column for each table row, and the tables' names in that order."""
    arrays = encoder.transform(frame)
    one_hot = np.eye(encoder.height)[arrays["ids"]].sum(axis=1)
    return np.hstack([one_hot, arrays["numbers"], arrays["bag0"].toarray()]), ["ids", "numbers", "bag0"]


def table_of(model, name, sources):
    return np.vstack([model.module_.get_params()[0][f"{name}_{source}_weight"].asnumpy() for source in sources])


def test_the_linear_model_is_scikit_learns_with_c_one_over_l2():
    frame, odds = clicks()
    y, weights = draw(odds), np.random.default_rng(0).uniform(0.2, 1.8, 600)
    model = SparseClassifier("linear", l2=5, **QUICK | {"epochs": 60}).fit(frame, y, weights)
    x, _ = features_of(model.encoder_, frame)
    want = LogisticRegression(C=1 / 5, tol=1e-8, max_iter=999).fit(x, y, weights / weights.mean()).predict_proba(x)
    np.testing.assert_allclose(model.predict_proba(frame), want, atol=0.02)


def test_fm_adds_the_product_of_each_pair_of_features():
    frame, odds = clicks()
    model = SparseRegressor("fm", factor_l2=0.1, **QUICK).fit(frame, odds)
    x, sources = features_of(model.encoder_, frame)
    w, v = table_of(model, "linear", sources), table_of(model, "factors", sources)
    want = x @ w[:, 0] + np.einsum("bi,ij,bj->b", x, np.triu(v @ v.T, 1), x)
    got = model.module_.predict(model.encoder_.transform(frame)).asnumpy()[:, 0]
    np.testing.assert_allclose(got, want + model.module_.get_params()[0]["base_bias"].asscalar(), atol=1e-4)
    np.testing.assert_allclose(model.predict(frame), got * odds.std() / 2 + odds.mean(), atol=1e-5)


def test_ffm_pairs_each_feature_with_the_others_vector_for_its_field():
    frame, y = parity(600)
    model = SparseRegressor("ffm", factor_l2=0.1, **QUICK).fit(frame, y)
    inputs, params = model.encoder_.transform(frame), model.module_.get_params()[0]
    (a, b), v = inputs["ids"].T, params["factors_ids_weight"].asnumpy().reshape(-1, 2, 4)
    want = table_of(model, "linear", ["ids"])[inputs["ids"], 0].sum(axis=1) + (v[a, 1] * v[b, 0]).sum(axis=1)
    got = model.module_.predict(inputs).asnumpy()[:, 0]
    np.testing.assert_allclose(got, want + params["base_bias"].asscalar(), atol=1e-5)


def products(x):
    first, second = S.split(x.embed("vectors", 16), 2, axis=1, squeeze_axis=True)
    return S.sum(first * second, axis=1, keepdims=True)


@pytest.mark.parametrize("network", ["fm", "ffm", "deepfm", "dcn", products])
def test_every_network_learns_an_interaction(network):
    model = SparseClassifier(network, factor_l2=1, **QUICK | {"epochs": 6}).fit(*parity())
    assert model.score(*parity(seed=1)) == 1


@pytest.mark.parametrize("network", networks.__all__)
def test_no_network_makes_anything_dense(network):
    encoder = Encoder().fit(frame := clicks()[0])
    inputs = Inputs(encoder)
    net = S.Group([getattr(networks, network)(inputs), inputs.penalty(1, 1)])
    shapes = {name: array.shape for name, array in encoder.transform(frame).items()}
    shapes |= {"ids_share": shapes["ids"], "bag0_share": shapes["bag0"], "row_share": (600, 1)}
    tables = {name: "write" for name, source in inputs.table_sources().items() if source != "numbers"}
    executor = net.simple_bind(mx.cpu(), grad_req=tables, fallback="error", **shapes)
    assert {executor.grad_dict[name].stype for name in tables} == {"row_sparse"}


def test_the_search_takes_a_deeper_model_and_ids_only_where_they_help(monkeypatch):
    monkeypatch.setattr(search, "_MOST_STEPS", 1)
    rng, settings = np.random.default_rng(0), {"random_state": 0, "epochs": 8, "l2": 3, "batch_size": 100}
    a, b = rng.integers(0, 60, (2, 5000))
    model = SparseClassifier(bins=4, **settings).fit({"a": a, "b": b}, (a + b) % 2)
    assert model.choice_["model"] != "linear" and model.choice_["number_ids"]
    assert model.score({"a": b, "b": a}, (a + b) % 2) > 0.99

    amount = rng.integers(0, 500, 2500)
    model = SparseClassifier(**settings).fit({"amount": amount}, draw(amount / 100 - 2.5))
    assert not model.choice_["number_ids"] and len(model.encoder_.encodings) == 2

    model = SparseClassifier(**settings).fit({"a": words(a % 9)}, draw(a % 9 / 4 - 1))
    assert model.choice_["model"] == "linear" and len(model.candidates_) > 1


def test_early_stopping_ends_a_run_that_learns_noise():
    rng = np.random.default_rng(0)
    frame, y = {"a": words(rng.integers(0, 300, 1500))}, rng.integers(0, 2, 1500)
    settings = {"model": "linear", "l2": 0, "epochs": 30, "random_state": 0, "batch_size": 100}
    stopped, whole = (
        SparseClassifier(early_stopping=flag, refit=False, **settings).fit(frame, y) for flag in (True, False)
    )
    assert stopped.choice_["epochs"] < 2 and whole.choice_["epochs"] == 30
    assert stopped.predict_proba(frame)[:, 1].std() < whole.predict_proba(frame)[:, 1].std() / 2


def test_a_refit_learns_from_the_held_out_rows():
    frame, y = {"a": words(range(1000))}, np.arange(1000) % 2
    settings = {"model": "linear", "l2": 0, "min_count": 1, "random_state": 0, "batch_size": 100}
    models = [SparseClassifier(refit=flag, epochs=1, **settings).fit(frame, y) for flag in (False, True)]
    learned = [np.count_nonzero(table_of(model, "linear", ["ids"])) for model in models]
    assert learned == [800, 1000]


@pytest.mark.parametrize("classes", [["low", "mid", "top"], [False, True], [-1, 1], [2.0, 5.0, 9.0]])
def test_classes_keep_their_values(classes):
    place = np.arange(300) % len(classes)
    frame, y = {"a": np.array(list("xyz"))[place]}, pd.Series(np.array(classes)[place])
    model = SparseClassifier("fm", **QUICK).fit(frame, y)
    assert repr(model.classes_.tolist()) == repr(classes) and model.predict(frame).tolist() == y.tolist()
    np.testing.assert_allclose(model.predict_proba(frame).sum(axis=1), 1, rtol=1e-12)


def test_large_integer_labels_in_a_file_stay_apart(tmp_path):
    (path := tmp_path / "a.csv").write_text("page,next\n" + f"a,{2**60 + 1}\nb,{2**60 + 3}\n" * 50)
    model = SparseClassifier("linear", **QUICK).fit(path, "next")
    assert model.predict(path)[:2].tolist() == [2**60 + 1, 2**60 + 3] and model.score(path, "next") == 1


def test_a_files_row_of_blanks_gets_a_prediction(tmp_path):
    frame = pd.DataFrame({"coupon": ["spring", None] * 50, "rebate": [1.5, None] * 50})
    frame[:3].to_csv(path := tmp_path / "new.csv", index=False)
    assert SparseClassifier("linear", **QUICK).fit(frame, [0, 1] * 50).predict(path).tolist() == [0, 1, 0]


def test_regression_suits_any_scale_and_weights_move_the_mean():
    frame = {"a": ["x", "x", "y", "y"] * 100}
    y, weights = 1e9 + np.tile([0, 40, 100, -900], 100), np.tile([1, 3, 1, 0], 100)
    model = SparseRegressor("linear", l2=0, **QUICK | {"epochs": 40}).fit(frame, y, weights)
    np.testing.assert_allclose(model.predict({"a": ["x", "y"]}) - 1e9, [30, 100], atol=1)


def test_a_sparse_matrix_in_any_format():
    x = sp.random(600, 30, 0.2, "csr", random_state=0)
    y = x @ np.random.default_rng(0).normal(size=30) > 0
    model = SparseClassifier(**QUICK | {"epochs": 10}).fit(x.tocoo(), y)
    want = model.predict_proba(x)[:, 1]
    assert roc_auc_score(y, want) > 0.97
    for other in (x.tocsc(), x.toarray(), mx.nd.sparse.csr_matrix(x)):
        np.testing.assert_allclose(model.predict_proba(other)[:, 1], want, atol=1e-6)


@pytest.mark.parametrize("categories", ["auto", "hash"])
def test_partial_fit_learns_values_and_classes_that_come_later(categories):
    model = SparseClassifier("linear", categories=categories, random_state=0)
    model.partial_fit({"a": ["old"] * 100}, ["no"] * 100, classes=["no", "yes"])
    for _ in range(3):
        model.partial_fit({"a": ["old", "new", "newer"] * 100}, ["no", "yes", "no"] * 100)
    assert model.predict({"a": ["old", "new", "newer"]}).tolist() == ["no", "yes", "no"]
    before = model.predict_proba({"a": ["new"]})
    with pytest.raises(mx.MXNetError, match="the labels 'maybe' are not among the classes 'no', 'yes'"):
        model.partial_fit({"a": ["new"] * 101}, ["no"] * 100 + ["maybe"])
    np.testing.assert_array_equal(model.predict_proba({"a": ["new"]}), before)


@pytest.mark.parametrize("categories", ["hash", "grow"])
def test_the_other_ways_to_encode_learn_as_a_vocabulary_does(categories):
    (frame, odds), new_rows = clicks(), clicks(100, seed=3)[0]
    settings = QUICK | {"min_count": 1, "hash_size": 2**20}
    got, want = (
        SparseRegressor("linear", categories=c, **settings).fit(frame, odds) for c in (categories, "vocabulary")
    )
    new_rows.loc[:9, "site"] = "never seen"
    np.testing.assert_allclose(got.predict(new_rows), want.predict(new_rows), atol=1e-4)


def test_a_growing_table_is_searched_saved_and_grown_further(tmp_path):
    frame, y = parity()
    SparseClassifier("fm", categories="grow", l2=1, factor_l2=1, epochs=6, batch_size=100).fit(frame, y).save(
        tmp_path / "m"
    )
    model = load(tmp_path / "m")
    assert model.score(*parity(seed=1)) == 1
    model.partial_fit({"a": ["new"] * 100, "b": ["v0"] * 100}, [1] * 100)
    assert len(model.module_.get_params()[0]["factors_ids_weight"].indices) == 21 and model.score(frame, y) == 1


def test_a_file_gives_the_model_that_its_frame_gives(tmp_path):
    frame, odds = clicks(lists=False)
    frame = frame.assign(clicked=draw(odds), weight=np.arange(600) % 3)
    frame.to_csv(path := tmp_path / "clicks.tsv.gz", sep="\t", index=False)
    from_frame, from_file = (SparseClassifier("fm", **QUICK).fit(x, "clicked", "weight") for x in (frame, path))
    assert from_file.feature_names_in_.tolist() == ["site", "user_id", "price", "age"]
    assert from_file.classes_.tolist() == [0, 1] and from_file.classes_.dtype.kind == "i"
    np.testing.assert_array_equal(from_file.predict_proba(path), from_frame.predict_proba(frame))


def test_a_long_sorted_file_is_mixed_and_trained_in_bounded_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(encoded, "_BLOCK_VALUES", 1 << 17)

    def peak_of(count):
        (path := tmp_path / "log.csv").write_text(
            "y,a,note\n" + "".join(f"{y},{a},{'-' * 40}\n" * (count * n // 10) for y, a, n in groups)
        )
        tracemalloc.start()
        model = SparseClassifier("linear", columns={"note": "drop"}, **settings).fit(path, "y")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        np.testing.assert_allclose(model.predict_proba({"a": ["p", "q"]})[:, 1], [0.2, 0.6], atol=0.05)
        return peak

    groups, settings = [(0, "p", 4), (0, "q", 2), (1, "p", 1), (1, "q", 3)], QUICK | {"epochs": 1, "batch_size": 2000}
    peak_of(30_000)
    assert peak_of(1_000_000) < 1.3 * peak_of(200_000)


def test_a_seed_repeats_a_fit_and_leaves_numpys_generator_alone():
    frame, odds = clicks()
    state = np.random.get_state()[1].copy()
    a, b, c = (SparseRegressor("fm", **QUICK | {"random_state": n}).fit(frame, odds).predict(frame) for n in (1, 1, 2))
    assert (a == b).all() and (a != c).any() and (np.random.get_state()[1] == state).all()


def test_threads_predict_at_once():
    frame, odds = clicks()
    model = SparseRegressor("fm", **QUICK).fit(frame, odds)
    want, starts = model.predict(frame), range(0, 560, 7)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        for start, got in zip(starts, pool.map(lambda at: model.predict(frame[at : at + 20 + at % 2]), starts)):
            np.testing.assert_allclose(got, want[start : start + len(got)], atol=1e-5)


def test_on_each_device(ctx):
    model = SparseClassifier("fm", factor_l2=1, device=ctx, **QUICK | {"epochs": 6}).fit(*parity())
    assert model.score(*parity(seed=1)) == 1 and model.module_.get_outputs()[0].context == ctx


def test_the_progress_bar_shows_when_asked(capsys):
    for progress, shows in ((None, False), (True, True)):
        SparseClassifier("linear", progress=progress, **QUICK).fit(*parity(200))
        assert ("linear" in capsys.readouterr().err) == shows


TABLE = {"a": ["x", "y", "x", "y"]}


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({}, (TABLE, [1, 1, 1, 1]), "one class only, 1"),
        ({}, (TABLE, [0, 1, 0, 1], [1, 0, 1, 0]), "one class only, 0"),
        ({}, (pd.DataFrame({"a": []}), []), "the table is empty"),
        ({}, (TABLE, [0, 1, 0]), "y has 3 values for 4 rows"),
        ({}, (TABLE, [0, 1, 0, 1, 0]), "y has 5 values for 4 rows"),
        ({}, (TABLE, ["a", "b", None, "a"]), "row 2: None in column 'y' marks a missing label"),
        ({}, (TABLE, ["a", "b", "NULL", "a"]), "row 2: 'NULL' in column 'y' marks a missing label"),
        ({}, (pd.DataFrame(TABLE)[::-1], pd.Series([0, 1, 0, 1])), "y has the index of X in another order"),
        ({}, ({"a": ["x", "a", "y"], "b": ["p", "b", "q"]}, "b"), "row 1: .* is part of a repeated header"),
        ({}, (TABLE, [0, 0.5, 1, 0]), "continuous; SparseRegressor"),
        ({}, (TABLE, "clicked"), "column 'clicked' is missing"),
        ({}, (TABLE, "a"), "0 feature"),
        ({}, (TABLE, [0, 1, 0, 1], [1, -1, 1, 1]), "row 1: -1 in column 'sample_weight' is a weight"),
        ({}, (sp.csr_array([[np.nan], [1]]), [0, 1]), "NaN or infinity, in column 0"),
        ({"columns": {"b": "drop"}}, (TABLE, [0, 1, 0, 1]), "column 'b' is missing"),
        ({"columns": {"a": "prose"}}, (TABLE, [0, 1, 0, 1]), "the role of column 'a' must be one of"),
        ({"model": "forest"}, (TABLE, [0, 1, 0, 1]), "must be one of 'auto', 'dcn'"),
        ({"model": "ffm"}, (TABLE, [0, 1, 0, 1]), "two or more columns"),
        (
            {"model": lambda x: x.embed("v", 3)},
            (TABLE, [0, 1, 0, 1]),
            r"shape \(batch, 1\), but 7 rows give \(7, 1, 3\)",
        ),
        ({"model": lambda x: S.log(x.linear() - 1)}, (TABLE, [0, 1, 0, 1]), "diverged"),
        ({"device": "tpu"}, (TABLE, [0, 1, 0, 1]), "device must be"),
        ({"epochs": 0}, (TABLE, [0, 1, 0, 1]), "epochs must be a whole number of at least 1"),
    ],
)
def test_bad_input_is_named(settings, arguments, message):
    model = SparseClassifier(**settings)
    with pytest.raises(mx.MXNetError, match=message) as caught:
        model.fit(*arguments)
    assert isinstance(caught.value, ValueError) and not hasattr(model, "encoder_")
