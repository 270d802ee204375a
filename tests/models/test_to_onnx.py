"""onnxruntime gives a fitted model's predictions from raw columns."""

import numpy as np
import pytest
import scipy.sparse as sp

import symrt as mx
from symrt.models import networks
from tests.models.tables import QUICK, clicks, draw, pd, words
from tests.onnx.running import run, session_of

from symrt.models import SparseClassifier, SparseRegressor  # isort: skip

DTYPES = {"tensor(string)": object, "tensor(double)": "float64", "tensor(int64)": "int64"}


def served(model, frame, tmp_path):
    model.to_onnx(tmp_path / "model.onnx")
    session, feed = session_of(tmp_path / "model.onnx"), {}
    for one in session.get_inputs():
        if len(one.shape) == 2:
            feed[one.name] = np.array([row + [""] * (5 - len(row)) for row in frame[one.name]], object)
        else:
            feed[one.name] = frame[one.name].to_numpy(DTYPES[one.type])
    assert list(feed) == list(frame)
    return dict(zip([one.name for one in session.get_outputs()], run(session, feed)))


def new_rows():
    """With values that fitting never saw, missing ones, and numbers far out."""
    frame = clicks(100, seed=5)[0].astype({"age": float})
    frame.loc[:3, "site"] = ["new", None, "", "shop"]
    frame.loc[:1, "user_id"] = [-1, 2**62]
    frame.loc[:3, "price"] = [np.nan, -1e9, 1e9, 0]
    frame.loc[4:7, "age"] = [np.nan, 30.5, 1e30, -4]
    return frame.assign(tags=[["new", "red", "other", "red"], [], ["7.0"], *frame.tags[3:]])


@pytest.mark.parametrize("network", networks.__all__)
def test_every_network(network, tmp_path):
    frame, odds = clicks()
    model = SparseClassifier(network, factor_l2=1, **QUICK).fit(frame, draw(odds))
    for rows in (new_rows(), new_rows()[:1]):
        outputs = served(model, rows, tmp_path)
        np.testing.assert_allclose(outputs["probabilities"], model.predict_proba(rows), atol=1e-5, rtol=0)
        np.testing.assert_array_equal(outputs["label"], model.predict(rows))


def test_three_classes_of_text(tmp_path):
    frame, odds = clicks()
    model = SparseClassifier("linear", **QUICK).fit(frame, np.array(["low", "mid", "top"])[np.digitize(odds, [0, 1])])
    outputs = served(model, new_rows(), tmp_path)
    np.testing.assert_allclose(outputs["probabilities"], model.predict_proba(new_rows()), atol=1e-5, rtol=0)
    assert outputs["label"].tolist() == model.predict(new_rows()).tolist() and len(set(outputs["label"])) > 1


def test_a_regressor_with_categories_of_every_type(tmp_path):
    place = np.arange(200) % 4
    columns = {"a_id": [1, 2, 3, np.nan], "b_id": [0.5, 1, 2, 2.5], "c_id": [True, False] * 2, "d": [True, False] * 2}
    frame = pd.DataFrame({name: np.array(values)[place] for name, values in columns.items()})
    frame = frame.assign(e=pd.Categorical(place), once=words(range(200)))
    model = SparseRegressor("linear", **QUICK).fit(frame, 1e6 + place)
    rows = frame[:8].assign(a_id=[1, 1.5, 9, np.nan] * 2)
    np.testing.assert_allclose(served(model, rows, tmp_path)["prediction"], model.predict(rows), atol=1e-5, rtol=0)


def test_times_and_vectors(tmp_path):
    rng = np.random.default_rng(0)
    seconds, vectors = rng.integers(-(10**9), 5 * 10**9, 400).astype(float), rng.normal(5, 3, (400, 3))
    seconds[:3], vectors[1] = [np.nan, 951_782_400, 4_107_542_400], np.nan  # 29 February 2000, and 1 March 2100
    vectors[2, 0] = 1e6
    rows = {"seen": pd.to_datetime(seconds, unit="s"), "taste": vectors}
    model = SparseRegressor("fm", **QUICK).fit(rows, rng.normal(size=400))
    model.to_onnx(tmp_path / "model.onnx")
    session = session_of(tmp_path / "model.onnx")
    np.testing.assert_allclose(run(session, {"seen": seconds, "taste": vectors})[0], model.predict(rows), atol=1e-5)
    with pytest.raises(Exception, match="column 'seen' holds infinity"):
        run(session, {"seen": seconds + np.inf, "taste": vectors})


def test_text_is_found_as_it_was_written_in_fitting(tmp_path):
    frame = pd.DataFrame({"size": ["7.00", " large", "NA", "TRUE", "0012"] * 20})
    model = SparseRegressor("linear", **QUICK).fit(frame, np.arange(100) % 5)
    np.testing.assert_allclose(served(model, frame, tmp_path)["prediction"], model.predict(frame), atol=1e-5)


def test_a_list_costs_its_length(tmp_path):
    """To compare each pair of these items would take a terabyte, which no runtime is given."""
    model = SparseRegressor("linear", **QUICK).fit({"tags": [["a"], ["b", "c"]] * 50}, [0, 1] * 50)
    model.to_onnx(tmp_path / "model.onnx")
    (got,) = run(session_of(tmp_path / "model.onnx"), {"tags": np.array([["b", "c"] * 500_000], object)})
    np.testing.assert_allclose(got, model.predict({"tags": [["b", "c"]]}), atol=1e-5)


@pytest.mark.parametrize("width", [30, 1000])
def test_a_sparse_matrix(width, tmp_path):
    x = sp.random(300, 30, 0.2, "csr", np.float32, random_state=0) @ sp.diags_array(np.float32([100] + [1] * 29))
    x.resize(300, width)
    model = SparseClassifier("fm", **QUICK).fit(x, x.sum(axis=1).A1 > 4)
    x = x + sp.eye(300, width, dtype=np.float32)
    model.to_onnx(tmp_path / "model.onnx")
    _, probabilities = run(session_of(tmp_path / "model.onnx"), {"x": x})
    np.testing.assert_allclose(probabilities, model.predict_proba(x), atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("settings", "name", "message"),
    [
        ({"model": "linear", "categories": "hash"}, "a", "no operator for symrt's hash, .* 'a'"),
        ({"model": "linear", "categories": "grow"}, "a", "fit it with categories='vocabulary'"),
        ({"model": lambda x: mx.sym.sort(x.linear())}, "a", "cannot be exported to ONNX: sort"),
        ({"model": "linear", "columns": {"a": "text"}}, "a", "splits text into words .* 'a'"),
        ({"model": "linear"}, "label", "would be called 'label'"),
    ],
)
def test_what_onnx_cannot_express_is_refused(settings, name, message, tmp_path):
    model = SparseClassifier(**settings, **QUICK).fit({name: ["x", "y"] * 50}, [0, 1] * 50)
    with pytest.raises(mx.MXNetError, match=message):
        model.to_onnx(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("loss", ["tweedie", "quantile"])
def test_other_losses(loss, tmp_path):
    frame, odds = clicks()
    model = SparseRegressor("linear", loss=loss, **QUICK).fit(frame, np.exp(odds / 2))
    want = model.predict(new_rows())
    np.testing.assert_allclose(served(model, new_rows(), tmp_path)["prediction"], want, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("edges", [[0], [-1, 1]])
def test_label_means(edges, tmp_path):
    frame, odds = clicks()
    model = SparseClassifier("linear", label_means=True, **QUICK).fit(frame, np.digitize(odds, edges))
    model.partial_fit(clicks(50, seed=2)[0].replace("game", "new"), np.arange(50) % 2)
    got = served(model, new_rows(), tmp_path)["probabilities"]
    np.testing.assert_allclose(got, model.predict_proba(new_rows()), atol=1e-5)


def test_a_fraction_that_comes_later_among_whole_numbers_is_no_id(tmp_path):
    frame = pd.DataFrame({"age": np.arange(400) % 50})
    model = SparseRegressor(**QUICK | {"model": "linear"}).fit(frame, frame.age % 3)
    later = pd.DataFrame({"age": [30.5, 77, np.nan, 30]})
    model.partial_fit(later, [2, 1, 0, 0])
    assert model.encoder_.report()["age"].known == 52
    np.testing.assert_allclose(served(model, later, tmp_path)["prediction"].ravel(), model.predict(later), atol=1e-5)
