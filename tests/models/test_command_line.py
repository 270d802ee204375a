"""The `symrt` command gives what the estimators give, and fails in one line."""

import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import symrt as mx
from symrt.cli import main
from symrt.models import Encoder, SparseClassifier, SparseRegressor, load

QUICK = "--set model=linear --set random_state=0 --set epochs=3"


@pytest.fixture(autouse=True)
def frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"site": rng.choice(["news", "shop", "blog"], 120), "price": rng.lognormal(size=120).round(3)})
    rows["clicked"] = ((rows.site == "shop") ^ (rng.random(120) < 0.1)).astype(int)
    rows.to_csv("rows.csv", index=False)
    return rows


@pytest.fixture
def run(capfd):
    def run(line, code=0):
        try:
            found = main(line.split())
        except SystemExit as stop:
            found = stop.code
        out, err = capfd.readouterr()
        assert found == code, err
        assert not code or (err.count("\n") == 1 and not out)
        return err if code else out

    return run


def test_it_gives_what_the_estimator_gives(run, frame):
    run(f"fit rows.csv --label clicked -o model {QUICK}")
    model = SparseClassifier("linear", random_state=0, epochs=3).fit(frame[["site", "price"]], frame.clicked)
    result = pd.read_csv(io.StringIO(run("predict model rows.csv --keep site")))
    assert list(result) == ["site", "prediction", "probability_0", "probability_1"]
    assert result.site.equals(frame.site) and (result.prediction == model.predict(frame)).all()
    np.testing.assert_allclose(result.probability_1, model.predict_proba(frame)[:, 1], rtol=1e-6)
    scores = json.loads(run("score model rows.csv --label clicked"))
    assert scores["auc"] == pytest.approx(metrics.roc_auc_score(frame.clicked, result.probability_1), abs=1e-3)
    assert scores["log_loss"] == pytest.approx(metrics.log_loss(frame.clicked, result.probability_1), 1e-5)


def test_an_exported_model_predicts_the_same(run, frame):
    onnxruntime = pytest.importorskip("onnxruntime")
    run(f"fit rows.csv --label clicked -o model {QUICK}")
    run("export model -o model.onnx")
    feed = {"site": frame.site.tolist(), "price": frame.price.to_numpy()}
    (found,) = onnxruntime.InferenceSession("model.onnx").run(["probabilities"], feed)
    np.testing.assert_allclose(found, load("model").predict_proba(frame), atol=1e-5)


def test_resuming_is_one_more_pass(run, frame):
    run(f"fit rows.csv --label price -o model {QUICK}")
    expected = load("model").set_params(random_state=1).partial_fit(frame.drop(columns="price"), frame.price)
    run("fit rows.csv --label price --resume model -o model --set random_state=1")
    np.testing.assert_allclose(load("model").predict(frame), expected.predict(frame), rtol=1e-6)


def test_validation_rows_choose_the_model(run, frame):
    frame.assign(clicked=1 - frame.clicked).to_csv("opposite.csv", index=False)
    losses = []
    for name in ("rows.csv", "opposite.csv"):
        run(f"fit rows.csv --label clicked --eval {name} -o model {QUICK}")
        losses.append(min(candidate["loss"] for candidate in load("model").candidates_))
    assert losses[0] < 0.6 < losses[1]


@pytest.mark.parametrize(
    ("labels", "kind"),
    [(["yes", "no", "maybe"], SparseClassifier), ([-1, 1], SparseClassifier), ([1, 2, 2.5], SparseRegressor)],
)
def test_the_labels_show_the_task(run, frame, labels, kind):
    frame.assign(clicked=np.resize(labels, len(frame))).to_csv("rows.csv", index=False)
    run(f"fit rows.csv --label clicked -o model {QUICK}")
    assert type(load("model")) is kind


@pytest.mark.parametrize("labels", [[1, 2, 3], [1.5, 2.5, 3.5, "#DIV/0!"]])
def test_labels_that_may_be_either_are_refused(run, frame, labels):
    frame.assign(clicked=np.resize(labels, len(frame))).to_csv("rows.csv", index=False)
    assert "--task" in run("fit rows.csv --label clicked -o model", 1)
    assert not Path("model").exists()


def test_text_stays_text_in_a_spreadsheet(run, frame):
    notes = ["=1+1", "+cmd|x", "@SUM(A1)", "-2+3", "a;=1", "-2.5", 'say "é"', "plain"]
    rows = frame.assign(clicked=np.where(frame.clicked, "=yes", "no"), **{"=note": np.resize(notes, len(frame))})
    rows.to_csv("rows.csv", index=False, sep="\t", encoding="cp1252")
    run(f"fit rows.csv --label clicked -o model --role site=category --read encoding=cp1252 {QUICK}")
    run("predict model rows.csv --keep =note -o out.csv")
    result = pd.read_csv("out.csv", dtype=str)
    assert result["'=note"][:8].tolist() == [f"'{note}" for note in notes[:4]] + notes[4:]
    assert set(result.prediction) == {"'=yes", "no"} and '"a;=1"' in Path("out.csv").read_text("utf-8")


def test_libsvm_files_may_differ_in_width(run):
    Path("train").write_text("+1 1:1 3:1\n-1 2:1 3:1\n" * 40)
    Path("test").write_text("1 1:1 9:1\n-1 2:1\n")
    Path("narrow").write_text("1 1:1\n")
    run(f"fit train --libsvm -o model {QUICK}")
    assert pd.read_csv(io.StringIO(run("predict model test --libsvm"))).prediction.tolist() == [1, -1]
    assert json.loads(run("score model narrow --libsvm"))["accuracy"] == 1


@pytest.mark.parametrize(
    ("line", "code", "cause"),
    [
        ("fit rows.csv -o model", 2, "--label"),
        ("fit rows.csv --label clicked -o model --set epochs", 2, "NAME=VALUE"),
        ("fit rows.csv --label clicked -o model --resume model --task regress", 2, "--task"),
        ("fit rows.csv --label click -o model", 1, "'click' is missing"),
        ("fit absent.csv --label clicked -o model", 1, "absent.csv"),
        ("fit rows.csv --label clicked -o model --set epoch=3", 1, "'epoch'"),
        ("fit rows.csv --label clicked -o model --set epochs=many", 1, "epochs"),
        ("fit rows.csv --label clicked -o model --read seperator=;", 1, "'seperator'"),
        ("fit rows.csv --label clicked -o model --role site=colour", 1, "'colour'"),
        ("fit rows.csv --label clicked -o absent/model", 1, "a folder that exists"),
        ("fit rows.csv --label clicked -o ./rows.csv", 1, "is an input"),
        ("fit . --label clicked -o model", 1, "is an input"),
        ("fit --label clicked -o other.CSV rows.csv", 1, "a table's name"),
        ("fit rows.csv --label clicked -o models/", 1, "a folder that exists"),
        ("fit rows.csv --label clicked -o model --resume=", 2, "resume is empty"),
        ("fit rows.csv --label clicked -o model --role site=drop --set columns={}", 2, "use --role"),
        ("fit rows.csv --label clicked -o model --set refit=no", 1, "refit must be"),
        ("predict model rows.csv -o -", 2, "standard output"),
        ("predict rows.csv rows.csv", 1, "rows.csv"),
        ("predict encoder rows.csv", 1, "Encoder"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_no_file(run, frame, line, code, cause):
    Encoder().fit(frame).save("encoder")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert cause in run(line, code)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_failed_prediction_keeps_the_earlier_output(run, frame):
    run(f"fit rows.csv --label clicked -o model {QUICK}")
    Path("out.csv").write_text("earlier")
    frame.assign(price="cheap").to_csv("bad.csv", index=False)
    assert "cheap" in run("predict model rows.csv bad.csv -o out.csv", 1)
    assert Path("out.csv").read_text() == "earlier"


def test_a_closed_pipe_ends_it_in_silence(run, frame, monkeypatch):
    run(f"fit rows.csv --label clicked -o model {QUICK}")
    pd.concat([frame] * 50).to_csv("many.csv", index=False)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).resolve().parents[2]))
    command = [sys.executable, "-m", "symrt", "predict", "model", "many.csv"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline().startswith(b'"prediction"')
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_a_model_keeps_how_libsvm_files_are_numbered(run):
    Path("train").write_text("+1 1:1\n-1 2:1\n" * 40)
    Path("test").write_text("1 1:1 9:1\n-1 2:1\n")
    run(f"fit train --libsvm --read one_based=true --read num_features=3 -o model {QUICK}")
    assert json.loads(run("score model test --libsvm"))["accuracy"] == 1
    assert pd.read_csv(io.StringIO(run("predict model test --libsvm"))).prediction.tolist() == [1, -1]
    assert "give --libsvm" in run("predict model rows.csv", 1)


def test_a_loss_shows_the_task(run):
    run(f"fit rows.csv --label clicked -o model --set loss=poisson {QUICK}")
    assert load("model").loss == "poisson"


def test_rows_that_do_not_suit_the_model_or_the_result_are_refused(run, frame):
    run(f"fit rows.csv --label clicked -o model {QUICK}")
    frame.assign(tags=[[1, 2]] * len(frame)).to_parquet("rows.parquet")
    Path("matrix").write_text("1 0:1 1:2\n")
    assert "holds lists" in run("predict model rows.parquet --keep tags", 1)
    assert "leave --libsvm out" in run("predict model matrix --libsvm", 1)


def test_resuming_makes_the_passes_that_are_set(run, frame):
    run(f"fit rows.csv --label price -o model {QUICK}")
    expected, resume = load("model"), "fit rows.csv --label price --resume model -o model --set"
    for _ in range(2):
        expected.partial_fit(frame.drop(columns="price"), frame.price)
    run(f"{resume} epochs=2")
    np.testing.assert_allclose(load("model").predict(frame), expected.predict(frame), rtol=1e-6)
    assert "epochs must" in run(f"{resume} epochs=0", 1) and "holds no rows out" in run(f"{resume} patience=9", 2)


@pytest.mark.parametrize(("weight", "read"), [("", ""), (":2", "--read weights=true")])
def test_libsvm_lines_need_no_labels_to_be_predicted(run, weight, read):
    Path("train").write_text(f"1{weight} 1:1 3:1\n0{weight} 2:1 3:1\n" * 30)
    Path("new").write_text("1:1 3:1\n2:1 3:1\n")
    run(f"fit train --libsvm -o model {read} {QUICK}")
    labelled = run(f"predict model train --libsvm {read}")
    assert run("predict model new --libsvm --no-labels").splitlines() == labelled.splitlines()[:3]
    assert "--no-labels to predict" in run("predict model new --libsvm", 1)
    Path("new").write_text("1:1\n\n3:1\n")
    assert "line 2: a blank line" in run("predict model new --libsvm --no-labels", 1)
    Path("new").write_text("1:1\n1:0\n3:1\n\n")
    assert len(run("predict model new --libsvm --no-labels").splitlines()) == 4
    Path("new").write_text("1:1\n2,3 3:1\n")
    assert "row 2" in run("predict model new --libsvm --no-labels", 1)
    assert "multilabel" not in run("score model new --libsvm", 1)


@pytest.mark.parametrize(
    ("line", "code", "cause"),
    [
        ("absent.model", 1, "absent.model"),
        ("rows.csv", 1, "rows.csv"),
        ("net --epoch 1", 2, "both --epoch and --input"),
        ("net --epoch 1 --input data=1,x", 2, "is not like"),
        ("net --epoch 2 --input data=1,3", 1, "net-0002"),
        ("net --epoch 1 --input x=1,3", 1, "inputs are data"),
    ],
)
def test_compile_names_what_is_wrong(run, line, code, cause):
    symbol = mx.sym.dot(mx.sym.Variable("data"), mx.sym.Variable("weight", shape=(3, 1)))
    mx.model.save_checkpoint("net", 1, symbol, {"weight": mx.nd.ones((3, 1))}, {})
    assert cause in run(f"compile {line}", code)
