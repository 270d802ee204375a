"""The differences that are meant in calls of single operators. `explained.py` says how to write one."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tools.differential.compare import Difference, close
from tools.differential.explanation import Explanation, Fault, Promised
from tools.differential.families.executors import START

Condition = Callable[[Difference], Any]


def on(names: str, condition: Condition) -> Callable[[Difference], bool]:
    return lambda d: d.case["title"] in names.split() and bool(condition(d))


def refusal(names: str, message: str, what: str) -> Fault:
    return Fault(f"MXNet refuses {what}", on(names, lambda d: d.refused(message)))


def attribute(d: Difference, name: str) -> str:
    """As text, in which form a tenth of the cases give it."""
    return str(d.case["attrs"].get(name))


def values(d: Difference, position: int) -> np.ndarray:
    return d.case["inputs"][position]["values"]


def stypes(d: Difference) -> list[str]:
    return [given["stype"] for given in d.case["inputs"]]


def is_gradient(d: Difference, name: str = "") -> bool:
    return d.kind == "value" and d.label.startswith(f"gradient/{name}") and d.label.endswith("/values")


def is_structure(d: Difference) -> bool:
    """Which entries are stored. The values are compared apart from that."""
    return d.label.endswith(("/indices", "/indptr"))


def differs_only_where(d: Difference, excused: np.ndarray) -> bool:
    return close(d.mxnet[~excused], d.symrt[~excused], d.case["tolerance"])


def is_finite_where_mxnet_is_not(d: Difference) -> bool:
    return is_gradient(d) and differs_only_where(d, ~np.isfinite(d.mxnet) & np.isfinite(d.symrt))


def falls_back(d: Difference) -> bool:
    """Whether MXNet has no kernel for this sparse product, or skips it."""
    left, right = stypes(d)
    is_plain = "True" not in (attribute(d, "transpose_a"), attribute(d, "transpose_b"))
    if not (values(d, 0).any() and values(d, 1).any()):
        return True
    if attribute(d, "forward_stype") == "csr" or (attribute(d, "forward_stype") == "None" and right == "csr"):
        return not (is_plain and (left, right) == ("default", "csr"))
    return not (
        left == "csr" != right
        and (attribute(d, "transpose_a"), attribute(d, "transpose_b") == "True") == ("True", False)
    )


def stores_nothing(d: Difference) -> bool:
    return any(stype != "default" and not values(d, at).any() for at, stype in enumerate(stypes(d)))


def orders_long_ties(d: Difference) -> bool:
    x = values(d, 0)
    is_long = attribute(d, "axis") == "None" and "axis" in d.case["attrs"] and x.size > 16
    return is_long and np.unique(x).size < x.size and d.kind in ("value", "shape") and not d.label.endswith("stype")


def is_pole(x: np.ndarray) -> np.ndarray:
    return (x <= 0) & (x == np.floor(x))


OPERATOR_CALLS: list[Explanation] = [
    Promised("CSR and row_sparse convert into each other", lambda d: d.refused("cast_storage|CastStorage")),
    Promised(
        "Some results stay sparse, and so may their gradients",
        on(
            "_power_scalar Dropout Cast cast transpose SwapAxis swapaxes Concat concat take slice_axis",
            lambda d: d.label.endswith("/stype") and d.mxnet == "default",
        ),
    ),
    Promised("grad_req='add' works for every operator and every buffer storage", lambda d: d.label.startswith("added")),
    Promised("Gradients are finite wherever a finite subgradient exists", is_finite_where_mxnet_is_not),
    Promised(
        "An id out of range raises in every lookup, unless a mode is given",
        on(
            "Embedding _contrib_SparseEmbedding take pick choose_element_0index batch_take one_hot",
            lambda d: d.failed("out of range"),
        ),
    ),
    Promised("scatter_nd refuses a repeated point", on("scatter_nd", lambda d: d.failed("given twice"))),
    Promised("A number that an integer array cannot hold raises", lambda d: d.failed("cannot hold")),
    Promised("A result that its integer dtype cannot hold raises", lambda d: d.failed("has fractions|would overflow")),
    Promised(
        "A root or a logarithm of integers is float32",
        on("sqrt rsqrt cbrt rcbrt log log2 log10 log1p", lambda d: values(d, 0).dtype.kind != "f"),
    ),
    Promised(
        "Integers are compared with a number exactly",
        on(
            "_greater_scalar _greater_equal_scalar _lesser_scalar _lesser_equal_scalar",
            lambda d: (d.kind == "value" or is_structure(d)) and values(d, 0).dtype.kind != "f",
        ),
    ),
    Promised("A label that does not suit its loss raises", lambda d: d.failed("a label is|labels add up")),
    Promised(
        "A setting that a loss would ignore raises",
        on("SoftmaxOutput MakeLoss", lambda d: d.failed("only with|class numbers|one class|needs rows and columns")),
    ),
    Promised(
        "A negative or out-of-range index means the same in backward as in forward",
        on("take gather_nd", lambda d: (is_gradient(d) or d.kind == "crashed") and (values(d, 1) < 0).any()),
    ),
    Promised(
        "A 0 in an array's shape means empty",
        on("_arange slice_axis", lambda d: d.refused("Invalid range|Invalid begin, end")),
    ),
    Fault(
        "MXNet deduces less from partial shapes, deduces something false, or raises",
        lambda d: d.label.startswith("partial shapes"),
    ),
    Fault(
        "MXNet gives a csr array that stores nothing no indptr",
        lambda d: is_structure(d) and "indptr" in d.label and not d.mxnet.size,
    ),
    Fault(
        "MXNet does not write a gradient that is zero",
        lambda d: is_gradient(d) and (d.mxnet == START).all() and not d.symrt.any(),
    ),
    Fault(
        "MXNet's BatchNorm overwrites gamma outside training too",
        on("BatchNorm", lambda d: d.label == "inputs afterwards/1/values" and (d.mxnet == 1).all()),
    ),
    Fault(
        "MXNet leaves the slopes of rrelu unset outside training",
        on("LeakyReLU", lambda d: d.label in ("result/1/values", "prediction/1/values")),
    ),
    Fault(
        "MXNet's nag_mom_update decays the momentum by the weight that it has just overwritten",
        on("nag_mom_update", lambda d: d.label == "inputs afterwards/2/values" and "wd" in d.case["attrs"]),
    ),
    Fault(
        "MXNet's unravel_index mishandles offsets of several dimensions",
        on("unravel_index", lambda d: values(d, 0).ndim > 1 and d.kind != "failed"),
    ),
    Fault(
        "MXNet's splits squeeze a vector to no dimensions",
        on(
            "_split_v2 split SliceChannel",
            lambda d: values(d, 0).ndim == 1 and attribute(d, "squeeze_axis") == "True" and d.kind != "failed",
        ),
    ),
    Fault("MXNet's _split_v2 makes unequal sections", on("_split_v2", lambda d: d.failed("equal parts"))),
    Fault(
        "MXNet's SoftmaxOutput reads only the first labels if there are too many",
        on("SoftmaxOutput", lambda d: d.failed("labels are needed")),
    ),
    Fault(
        "MXNet's elementwise results of two csr arrays are malformed, or store other zeros",
        on(
            "_maximum _minimum _hypot elemwise_add elemwise_sub elemwise_mul",
            lambda d: stypes(d) == ["csr", "csr"] and is_structure(d),
        ),
    ),
    Fault(
        "MXNet's dot stores other zeros after a fallback",
        on("dot", lambda d: is_structure(d) and d.label.startswith(("result", "out", "prediction")) and falls_back(d)),
    ),
    Fault(
        "MXNet's dot leaves some gradients unwritten if an operand is sparse",
        on(
            "dot",
            lambda d: is_gradient(d) and (d.mxnet == START).all() and set(stypes(d)) != {"default"},
        ),
    ),
    Fault(
        "MXNet stores no zeros in the gradient of sign, or in that of an array that stores nothing",
        lambda d: (
            is_structure(d) and d.label.startswith("gradient") and (d.case["title"] == "sign" or stores_nothing(d))
        ),
    ),
    Fault(
        "MXNet drops the gradients of the mean and deviation that LayerNorm gives",
        on("LayerNorm", lambda d: is_gradient(d, "x0") and attribute(d, "output_mean_var") == "True"),
    ),
    Fault(
        "MXNet's rrelu fails in an executor",
        on(
            "LeakyReLU",
            lambda d: attribute(d, "act_type") == "rrelu" and (d.refused("kTempSpace") or d.kind == "crashed"),
        ),
    ),
    Fault(
        "At its poles, the slope of gammaln has no sign to agree on",
        on("gammaln gamma", lambda d: is_gradient(d) and differs_only_where(d, is_pole(values(d, 0)))),
    ),
    Fault(
        "MXNet crashes on a csr array to which it gave no indptr",
        lambda d: d.kind == "crashed" and "csr" in stypes(d) and stores_nothing(d),
    ),
    refusal("_contrib_SparseEmbedding Embedding dot", "only supports 32-bit and 64-bit", "sparse float16 work"),
    refusal("sort", "Invalid Parameter format for axis", "the gradient of sort unless `axis` is given"),
    Fault(
        "MXNet's gradient of selu leaves out a factor below 0",
        on(
            "LeakyReLU",
            lambda d: attribute(d, "act_type") == "selu" and is_gradient(d) and differs_only_where(d, values(d, 0) < 0),
        ),
    ),
    Fault(
        "With out_grad, MXNet's SoftmaxOutput multiplies by its output instead of the head gradient",
        on("SoftmaxOutput", lambda d: attribute(d, "out_grad") == "True" and is_gradient(d, "x0")),
    ),
    Fault(
        "MXNet truncates the start and step of a float16 range",
        on(
            "_arange",
            lambda d: attribute(d, "dtype") == "float16" and d.kind == "value" and not (d.symrt % 1 == 0).all(),
        ),
    ),
    Fault(
        "MXNet leaves `out` as it was if a sparse input stores nothing",
        lambda d: d.label.startswith("out/") and stores_nothing(d) and (d.mxnet_steps["out"]["values"] == 1).all(),
    ),
    Fault(
        "MXNet drops rows of zeros when an update falls back to dense",
        lambda d: d.case["title"].endswith("_update") and is_structure(d) and d.mxnet.size < d.symrt.size,
    ),
    Fault(
        "MXNet infers a shape for a call that it cannot run",
        on(
            "argmax_channel softmax log_softmax softmin Reshape reshape flip reverse",
            lambda d: d.label == "shapes" and d.failed("out of range|cannot reshape"),
        ),
    ),
    refusal(
        "broadcast_add broadcast_sub broadcast_plus broadcast_minus broadcast_mul broadcast_div",
        r"csr.shape\(\)",
        "to stretch a csr array",
    ),
    refusal("tile", "Too many reduction axes", "to tile along many axes"),
    refusal("FullyConnected", "Shape inconsistent", "`out` for a vector"),
    Fault(
        "With multi_output, MXNet's SoftmaxOutput ignores smooth_alpha",
        on(
            "SoftmaxOutput",
            lambda d: is_gradient(d, "x0") and {"multi_output", "smooth_alpha"} <= d.case["attrs"].keys(),
        ),
    ),
    Fault(
        "MXNet orders equal elements arbitrarily in lines of more than 16", on("sort argsort topk", orders_long_ties)
    ),
    refusal("take", r"only supports one-dimensional indices|dns->shape_", "a matrix of indices into a csr array"),
    refusal(
        "Embedding _contrib_SparseEmbedding Flatten flatten reshape_like _square_sum",
        r"is unknown|\[unknown, unknown|output->shape\(\) == inputs|ograd.shape\(\).ndim|when ograd_stype",
        "a sparse gradient from above",
    ),
    Fault(
        "MXNet deduces less from partial dtypes, or raises",
        lambda d: d.label.startswith("partial dtypes") and (d.kind == "refused" or d.mxnet is None),
    ),
    Fault(
        "MXNet guesses that the input of a softmax has the dtype asked of the output",
        on(
            "softmax log_softmax softmin",
            lambda d: d.label == "partial dtypes/0/0" and d.mxnet == attribute(d, "dtype"),
        ),
    ),
    Fault(
        "MXNet leaves the columns of an elementwise csr gradient unsorted",
        lambda d: (
            d.label.startswith("gradient") and is_structure(d) and "csr" in stypes(d) and (np.diff(d.mxnet) < 0).any()
        ),
    ),
    refusal("add_n ElementWiseSum", "must be in range", "to add row_sparse vectors to dense ones"),
    refusal("norm", "Not implmented", "the norm of a sparse float16 array"),
    refusal("BatchNorm", "fix_gamma=True is not supported for sparse", "fix_gamma with sparse data"),
    refusal("L2Normalization", "3 dimensions required in channel mode", "the channel mode for matrices"),
    refusal("LeakyReLU", "Cannot broadcast gamma", "some slopes that broadcast"),
    refusal(
        "Pooling",
        "Currently 'same' supports|Same pooling convention|must be in range",
        "'same' for all but one dimension, unless there are three pads of 0",
    ),
    refusal("_contrib_getnnz", "axis = 0 is not supported", "to count by column"),
    refusal("_full", "IndexError", "_full without `out`"),
    refusal("_sparse_adagrad_update", "not implemented", "AdaGrad with decay, or with a dense gradient"),
    refusal("_sparse_retain clip _square_sum", "not implemented|only supports equal", "some storage types"),
    refusal("sort argsort topk batch_dot dot FullyConnected", "float16", "float16"),
    refusal(
        "elemwise_add elemwise_sub elemwise_mul broadcast_add broadcast_plus broadcast_sub broadcast_minus",
        "only supports 32-bit and 64-bit floating",
        "sparse integers and float16",
    ),
    refusal("norm", "data type do not match", "out_dtype in a norm of everything"),
    refusal("broadcast_like", "unexpected keyword", "axes in the method"),
    refusal("dot", "Cannot transpose vectors", "to transpose a vector"),
    refusal("flip reverse transpose", r"index = -\d must be in range", "negative axes"),
    refusal("softmax", "must be in range", "lengths along some axes"),
    refusal("argmax_channel batch_take", "non-differentiable", "a gradient"),
]
