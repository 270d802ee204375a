"""A store sums what is pushed, and then replaces or updates its value."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tools.differential.expected import Array
from tools.differential.references._optimizers import Optimizer


def expect(case: dict[str, Any], mxnet: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    if case["fault"]:
        raise ValueError(case["fault"])
    stype, updater = case["title"], case["updater"]
    optimizer = Optimizer(updater, {"learning_rate": 0.5, "wd": 0.1}) if updater in ("sgd", "adam") else None
    stored, ones = [value.astype(float) for value in case["start"]], np.ones_like(case["start"][0])
    held = [ones != 0 for _ in stored]
    for push in [[], *case["pushes"]]:
        for key, terms in enumerate(push):
            total = np.sum(terms, axis=0, dtype=float)
            if optimizer:
                optimizer.count(key)
                rows = np.any(terms, axis=0) if stype == "row_sparse" else None
                stored[key] = optimizer.step(key, stored[key], total, optimizer.rate, optimizer.decay, rows)
            else:
                stored[key] = stored[key] + 2 * total if updater else total
            if not updater:  # a cast to row_sparse drops the rows of zeros
                held[key] = np.any(terms, axis=0) if stype == "row_sparse" else total != 0
            elif stype == "default" or updater == "function":
                held[key] = stored[key] != 0
        if push:
            yield "pushed arrays", [[Array(term, stype) for term in terms] for terms in push]
        pulled = [value.astype("float32") for value in stored]
        yield "pull", [[Array(value, "default"), Array(value, "row_sparse", mask)] for value, mask in zip(pulled, held)]
        if stype == "row_sparse":
            is_pulled = np.isin(np.arange(len(ones)), case["row_ids"]).reshape(-1, *[1] * (ones.ndim - 1))
            yield "row_sparse_pull", Array((stored[-1] * is_pulled).astype("float32"), "row_sparse")
    yield "initial arrays", [Array(value, stype) for value in case["start"]]
