"""The differential tester's references, without MXNet: they confirm symrt's runs, and notice wrong ones."""

import copy

import pytest

import symrt as mx
from tools.differential.__main__ import draw
from tools.differential.explained import BY_FAMILY
from tools.differential.observe import Raised
from tools.differential.planting import wrong_runs_from
from tools.differential.verdict import Reference, judge
from tools.differential.worker import has_failed, run_case

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def first_case(family, is_wanted):
    return next(case for number in range(10_000) if is_wanted(case := draw(f"{family}:{number}", 0)[1]))


@pytest.mark.parametrize("family", BY_FAMILY)
def test_every_family_with_explanations_has_a_reference_that_notices_faults(family):
    has_reference = {"initializers": ("Orthogonal",)}.get(family)
    cases = (draw(f"{family}:{number}", 0)[1] for number in range(40 if has_reference or family == "schedulers" else 6))
    planted = 0
    for case in cases:
        if has_reference and (case["title"] not in has_reference or case.get("name", "a_weight") != "a_weight"):
            continue
        run, reference = list(run_case(mx, family, case)), Reference(family, case, [])
        if has_failed(run):  # NumPy accepts some calls that both frameworks refuse
            continue
        assert reference.confirms_from(0, run), case
        for place, wrong in wrong_runs_from(0, run):
            assert not reference.confirms_from(0, wrong), (place, case)
            planted += 1
    assert planted >= 5


def has_attribute(title, name):
    return lambda case: (
        case["title"] == title and case["attrs"].get(name) is True and case["inputs"][0]["req"] != "null"
    )


def has_nesterov_with_decay(case):
    settings = case["settings"]
    return case["title"] == "nag" and settings.get("momentum") and settings.get("wd") and len(case["steps"]) > 1


@pytest.mark.parametrize(
    ("family", "is_wanted", "label", "path"),
    [
        ("optimizers", has_nesterov_with_decay, "weights", (0, 1)),
        ("modules", lambda case: not case["kvstore"] and len(case["workload"]) > 1, "parameters", (0, "v", "values")),
        ("executors", has_attribute("LayerNorm", "output_mean_var"), "gradient", ("x0", "values")),
        (
            "executors",
            lambda case: (
                has_attribute("SoftmaxOutput", "out_grad")(case)
                and case["dtype"] == "float32"
                and case["inputs"][0]["values"].shape[1:] == (4,)
            ),
            "gradient",
            ("x0", "values"),
        ),
    ],
)
def test_where_mxnet_is_wrong_a_slightly_wrong_answer_does_not_pass(family, is_wanted, label, path):
    case = first_case(family, is_wanted)
    right = list(run_case(mx, family, case))

    def shifted(error):
        run = copy.deepcopy(right)
        values = dict(run)[label]
        for key in path:
            values = values[key]
        values += error
        return run

    for ours, passes in (right, True), (shifted(0.05), False):
        (verdict,) = judge(family, case, shifted(1), ours)
        assert verdict.explanation and verdict.passes == passes


def test_where_mxnet_refuses_the_rest_of_the_run_is_checked():
    case = first_case("executors", lambda case: case["title"] == "batch_take" and case["inputs"][0]["req"] == "write")
    case["inputs"][1]["values"][:] = 0  # in range
    run = list(run_case(mx, "executors", case))
    theirs = [run[0], ("after symbol", Raised(("MXNetError",), "batch_take is non-differentiable"))]
    assert [verdict.passes for verdict in judge("executors", case, theirs, run)] == [True]
    dict(run)["gradient"]["x0"]["values"].flat[0] += 0.1
    assert [(bool(found), passes) for _, found, passes in judge("executors", case, theirs, run)] == [(True, False)]
