"""Every difference from MXNet that is meant. The tester reports any other.

`Promised` sums up the line of docs/mxnet.md that asks for the difference. `Fault` says what MXNet gets wrong or
refuses without need; the report names a case of each, which `--show` replays with both answers side by side.
An entry only sets MXNet's answer aside. symrt's must then be the one that the family's file in `references/` gives.
"""

from typing import Any

import numpy as np

from tools.differential.compare import Difference
from tools.differential.explained_arrays import ARITHMETIC, ASSIGNMENT, CONSTRUCTORS, INDEXING
from tools.differential.explained_operators import OPERATOR_CALLS
from tools.differential.explanation import Explanation, Fault, Promised

# The explanations that apply to each family, by the name of its file.
BY_FAMILY: dict[str, list[Explanation]] = {}

# Operators

BY_FAMILY["eager"] = BY_FAMILY["executors"] = BY_FAMILY["inference"] = OPERATOR_CALLS

# Arrays and symbols

BY_FAMILY.update(indexing=INDEXING, assignment=ASSIGNMENT, constructors=CONSTRUCTORS, arithmetic=ARITHMETIC)

# Training


def _uses_nesterov_with_decay(case: dict[str, Any]) -> bool:
    settings = case["settings"]
    return case.get("optimizer", case["title"]) == "nag" and all(map(settings.get, ("momentum", "wd")))


def _only_nans_differ(theirs: np.ndarray, ours: np.ndarray) -> bool:
    return np.allclose(np.where(np.isnan(theirs), ours, theirs), ours, atol=2e-2 if ours.dtype == np.float16 else 2e-4)


_NESTEROV = Fault(
    "nag_mom_update decays its state with the new weight if it works in place, and with the old one if not",
    lambda d: d.kind == "value" and _uses_nesterov_with_decay(d.case),
)
_SAME_RATE = Promised("A schedule and its optimizer must name the same rate", lambda d: d.failed("the same rate"))
BY_FAMILY["schedulers"] = [
    _SAME_RATE,
    Promised(
        "A schedule and its warm-up use the one rate that was given",
        lambda d: d.kind == "value" and bool(d.case["optimizer"]),
    ),
]
_DECAY = "Weight decay reaches a parameter of any name but a bias's"
BY_FAMILY["optimizers"] = [
    _NESTEROV,
    Promised(
        "FTRL goes on from the weights that it is given", lambda d: (d.case["title"], d.kind) == ("ftrl", "value")
    ),
    Promised(_DECAY, lambda d: d.label.startswith("weights/3") and d.case["named"] and d.case["settings"]["wd"] > 0),
    _SAME_RATE,
    Promised(
        "An optimizer's default rate does not replace its schedule's base_lr",
        lambda d: d.kind == "value" and d.case["scheduled"] and d.case["title"] in ("adam", "adamax", "rmsprop"),
    ),
    Promised(
        "weight decay works with every lazy optimizer",
        lambda d: d.refused("_sparse_adagrad_update") and d.case["settings"].get("wd", 0) != 0,
    ),
    Fault(
        "some optimizers make float32 states, and then refuse their float64 weight",
        lambda d: d.refused("expected float64, got float32|expected float32, got float64"),
    ),
    Fault(
        "Adamax turns a weight into NaN while all its gradients have been 0",
        lambda d: d.case["title"] == "adamax" and d.kind == "value" and _only_nans_differ(d.mxnet, d.symrt),
    ),
    Fault(
        "with multi_precision, SGD ignores lazy_update",
        lambda d: (
            d.kind == "value"
            and d.case["title"] in ("sgd", "nag")
            and d.case["stypes"][1] == "row_sparse"
            and d.case["settings"].get("multi_precision", False)
            and d.case["settings"].get("lazy_update", True)
        ),
    ),
]
BY_FAMILY["modules"] = [
    _NESTEROV,
    Promised(_DECAY, lambda d: d.kind == "value" and not d.case["as_object"] and d.case["settings"]["wd"] > 0),
    Promised(
        "A variable's lr_mult and wd_mult hold for an optimizer object too",
        lambda d: d.kind == "value" and d.case["as_object"] and bool(d.case["multipliers"]),
    ),
    Fault(
        "with kvstore=None the contexts' gradients are not summed, and their copies of the model drift apart",
        lambda d: d.kind == "value" and d.case["kvstore"] is None and len(d.case["workload"]) > 1,
    ),
]
_BY_BATCH_IN_MXNET = ("mse", "rmse", "mae", "pearsonr", "f1", "mcc")
BY_FAMILY["metrics"] = [
    Promised(
        "A metric is over all rows, and not a mean of the batches' values",
        lambda d: (
            d.failed("always over all rows")
            or (
                d.kind == "value"
                and len(d.case["batches"]) > 1
                and (d.case["title"] in _BY_BATCH_IN_MXNET or d.case["form"] == "composite")
            )
        ),
    ),
    Fault("PCC takes fewer labels than predictions", lambda d: d.case["title"] == "pcc" and d.failed("does not match")),
    Fault("a top_k above the number of classes is refused", lambda d: d.refused("kth.*out of bounds")),
    Fault(
        "Pearson's correlation refuses labels (n,) for predictions (n, 1), which regression outputs have",
        lambda d: d.case["title"] == "pearsonr" and d.refused(r"\(\d+,\) does not match.*, 1\)"),
    ),
    Fault(
        "Pearson's correlation with average='micro' has a global value of 0, and ignores reset_local",
        lambda d: (
            (d.case["title"], d.case["settings"].get("average"), d.kind) == ("pearsonr", "micro", "value")
            and (d.label.startswith("global") or any(batch["reset"] for batch in d.case["batches"]))
        ),
    ),
]
BY_FAMILY["initializers"] = [
    Promised(
        "A pattern of Mixed that singles out a gamma has its initializer fill it",
        lambda d: (d.case["form"], d.case["name"], d.kind) == ("mixed", "gamma", "value"),
    ),
    Fault(
        "Orthogonal refuses a vector, and a float64 row_sparse array",
        lambda d: d.case["title"] == "Orthogonal" and d.refused("Expected: double v.s. given float|expect Shape"),
    ),
]
BY_FAMILY["kvstore"] = [
    Promised("pull fills sparse arrays too", lambda d: d.label.startswith("pull/") and d.part[1] == 1),
    Fault(
        "pushing from several CPU contexts can crash, or find a garbage shape",
        lambda d: d.label == "pushed arrays" and (d.kind == "crashed" or d.refused(r"to\.shape=\[\d{10,}\]")),
    ),
]

# Data


def _is_after_borrowed_rows(d: Difference) -> bool:
    """MXNet fills a file's last batch from its first rows, and starts the next epoch after them."""
    options = d.case["options"]
    may_borrow = "num_parts" in options or d.case["rows"] % d.case["batch_size"]
    later = any(f"epoch {epoch}" in d.label for epoch in (1, 2))
    return "files" in d.case and later and may_borrow and options.get("round_batch", True) and d.kind != "failed"


def _has_few_rows(d: Difference) -> bool:
    parts = d.case["options"].get("num_parts", 1)
    return "files" in d.case and d.case["rows"] < (d.case["batch_size"] + parts - 1) * parts


BY_FAMILY["iterators"] = [
    Promised("CSR batches stay CSR, with any last_batch_handle", lambda d: d.refused("only supports ``CSRNDArray")),
    Promised("CSR batches stay CSR", lambda d: "/stypes/" in d.label and (d.mxnet, d.symrt) == ("default", "csr")),
    Promised("reset() returns a file iterator to its first row", _is_after_borrowed_rows),
    Fault(
        "A file, or a part of one, with fewer rows than a batch is refused or ends the process",
        lambda d: (
            d.refused("must be bigger than batch size")
            or (_has_few_rows(d) and (d.kind == "crashed" or d.refused("StopIteration")))
            or ("num_parts" in d.case["options"] and d.refused("StopIteration"))  # parts are cut by bytes
        ),
    ),
    Fault(
        "With fewer rows than a batch, roll_over fails or loses them",
        lambda d: (
            d.case["options"].get("last_batch_handle") == "roll_over"
            and d.case["rows"] < d.case["batch_size"]
            and (d.refused("Invalid end") or (d.kind == "value" and d.mxnet == []))
        ),
    ),
    Fault(
        "Rows that roll over are counted as padding, which score and predict would leave out",
        lambda d: d.case["options"].get("last_batch_handle") == "roll_over" and "/pad" in d.label and d.symrt == 0,
    ),
    Fault(
        "A label of shape (1, n) loses all but its first value",
        lambda d: (
            d.case["options"].get("label_shape", ())[:-1] == (1,)
            and (d.label == "provides/1/1" or (d.label.endswith("values/1") and d.kind == "shape"))
        ),
    ),
    Promised(
        "Shuffling keeps an NDArray's dtype",
        lambda d: (
            d.case["options"].get("shuffle", False)
            and (d.kind == "dtype" or (d.label.startswith("provides") and d.label.endswith("/2")))
        ),
    ),
    Fault(
        "LibSVMIter takes a dtype, but fails or ends the process on any but float32",
        lambda d: (
            d.case["title"] == "LibSVMIter"
            and d.case["options"].get("dtype") == "float64"
            and (d.kind == "crashed" or d.refused("data type do not match"))
        ),
    ),
    Fault("Shuffling fails on float16 CSR data", lambda d: d.refused("Output dtype not compatible")),
]
