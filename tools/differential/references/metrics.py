"""The metrics, each computed at once from all the rows that it has met."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.metrics import f1_score, matthews_corrcoef

_NAMES = {"acc": "accuracy", "ce": "cross-entropy", "nll_loss": "nll-loss"}


def expect(case: dict[str, Any], mxnet: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    if case["settings"].get("average") == "macro":
        raise ValueError("a mean of the batches' values would depend on the batch size")
    recent: list[dict[str, Any]] = []
    for batch in case["batches"]:
        recent = [*([] if batch["reset"] else recent), batch]
        names, values = map(list, zip(*_scores(case, recent)))
        yield "value", [names, values] if len(names) > 1 else [names[0], values[0]]
    yield "global value", _scores(case, case["batches"])
    yield "after reset", _scores(case, [])


def _scores(case: dict[str, Any], batches: list[dict[str, Any]]) -> list[list[Any]]:
    title, settings = case["title"], case["settings"]
    name = settings.get("name", _NAMES.get(title, title)) + (f"_{settings['top_k']}" if "top_k" in settings else "")
    names = [name, "custom(<lambda>)"] if case["form"] == "composite" else [name]
    if not batches:
        return [[name, float("nan")] for name in names]
    label, pred = (np.concatenate([batch[key] for batch in batches]).astype(float) for key in ("label", "pred"))
    if title != "loss" and len(label) != len(pred):
        raise ValueError("each prediction needs a label")
    values = _score(title, settings, label, pred), pred.max() + label.sum()
    return [[name, float(value)] for name, value in zip(names, values)]


def _score(title: str, settings: dict[str, Any], label: np.ndarray, pred: np.ndarray) -> Any:
    if title == "loss":
        return pred.mean()
    if title == "pearsonr":
        return np.corrcoef(label.ravel(), pred.ravel())[0, 1]
    if title in ("mse", "rmse", "mae"):
        errors = label.ravel() - pred.ravel()
        return {"mse": np.mean(errors**2), "rmse": np.sqrt(np.mean(errors**2)), "mae": np.mean(abs(errors))}[title]
    chosen, best = pred[np.arange(len(label)), label.astype(int)], pred.argmax(axis=1)
    if title in ("acc", "top_k_accuracy"):
        return np.mean((pred > chosen[:, None]).sum(axis=1) < settings.get("top_k", 1))
    if title in ("ce", "nll_loss"):
        return np.mean(-np.log(chosen + settings.get("eps", 1e-12)))
    if title == "perplexity":
        counted = chosen[label != settings["ignore_label"]]
        return np.exp(-np.log(counted).sum() / np.float64(len(counted)))
    return f1_score(label, best, zero_division=0) if title == "f1" else matthews_corrcoef(label, best)
