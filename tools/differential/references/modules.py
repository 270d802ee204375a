"""The family's model, trained by hand. However the batch is divided among contexts, the same is learned."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import special

from tools.differential.expected import Array
from tools.differential.references._optimizers import Optimizer


def expect(case: dict[str, Any], mxnet: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    by_name = not case["as_object"]
    optimizer = Optimizer(case["optimizer"], ({"rescale_grad": 1 / 6} if by_name else {}) | case["settings"])
    params = {name: value.astype(float) for name, value in case["params"].items()}
    totals, scores = dict.fromkeys(params, 0.0), []
    for data, labels in case["batches"]:
        probabilities, grads = _forward_backward(params, data.astype(float), labels.astype(int))
        for name in params.keys() - set(case["fixed"] or ()):
            totals[name] = grads[name] + (totals[name] if case["grad_req"] == "add" else 0)
            given = case["multipliers"] if name == "v" else {}
            rate = optimizer.rate * given.get("lr_mult", 1)
            decay = optimizer.decay * given.get("wd_mult", name != "fc_bias" or not by_name)
            rows = (data != 0).T if (name, case["title"]) == ("v", "csr") else None
            rows = rows if rows is None else np.broadcast_to(rows.any(axis=1, keepdims=True), params[name].shape)
            optimizer.count(name)
            params[name] = optimizer.step(name, params[name], totals[name], rate, decay, rows)
        share = round(len(data) * case["workload"][0] / sum(case["workload"]))
        parts = np.split(probabilities, [share])[: len(case["workload"])]
        yield "outputs", [[_array(probabilities)], [list(map(_array, parts))]]
        yield "parameters", [{name: _array(value) for name, value in params.items()}, {}]
        chosen = probabilities[np.arange(len(data)), labels.astype(int)]
        scores += zip(probabilities.astype("float32").argmax(axis=1) == labels, -np.log(chosen))
    yield "metric", [["accuracy", "cross-entropy"], np.mean(scores, axis=0).tolist()]


def _array(values: np.ndarray) -> Array:
    return Array(values.astype("float32"))


def _forward_backward(
    params: dict[str, Any], data: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, dict[str, Any]]:
    hidden = np.tanh(data @ params["v"])
    probabilities = special.softmax(hidden @ params["fc_weight"].T + params["fc_bias"], axis=1)
    errors = probabilities - np.eye(probabilities.shape[1])[labels]
    table = data.T @ (errors @ params["fc_weight"] * (1 - hidden**2))
    return probabilities, {"v": table, "fc_weight": errors.T @ hidden, "fc_bias": errors.sum(axis=0)}
