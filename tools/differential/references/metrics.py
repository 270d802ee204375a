"""The metrics in which symrt differs from MXNet."""

from collections.abc import Iterator
from typing import Any

import numpy as np


def expect(case: dict[str, Any], mxnet: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    if any(len(batch["label"]) != len(batch["pred"]) for batch in case["batches"]):
        raise ValueError("each prediction needs a label")
    if case["title"] not in ("top_k_accuracy", "pearsonr"):
        return
    recent: list[dict[str, Any]] = []
    for batch in case["batches"]:
        recent = [*([] if batch["reset"] else recent), batch]
        names, values = map(list, zip(*_scores(case, recent)))
        yield "value", [names, values] if len(names) > 1 else [names[0], values[0]]
    yield "global value", _scores(case, case["batches"])
    yield "after reset", _scores(case, [])


def _scores(case: dict[str, Any], batches: list[dict[str, Any]]) -> list[list[Any]]:
    settings, pairs = case["settings"], [(batch["label"], batch["pred"]) for batch in batches]
    name = settings.get("name", case["title"])
    if case["title"] == "top_k_accuracy":
        name += f"_{settings['top_k']}"
        ranks = [(row > row[int(label)]).sum() for pair in pairs for label, row in zip(*pair)]
        terms = [rank < settings["top_k"] for rank in ranks]
    else:
        is_pooled = pairs and settings.get("average") == "micro"
        groups = [tuple(map(np.concatenate, zip(*pairs)))] if is_pooled else pairs
        terms = [np.corrcoef(label.ravel(), pred.ravel())[0, 1] for label, pred in groups]
    scores = [[name, _mean(terms)]]
    if case["form"] == "composite":
        scores.append(["custom(<lambda>)", _mean([pred.max() + label.sum() for label, pred in pairs])])
    return scores


def _mean(terms: list[Any]) -> float:
    return float(np.mean(terms)) if terms else float("nan")
