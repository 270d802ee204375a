"""Metrics over several batches, with local resets, composites and configurations."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from tools.differential.families._draw import Rng, chance, choose, integer, some, to_nd, values

WEIGHT = 3
AVERAGE = {"average": ["macro", "micro"]}
OF_CLASSES: dict[str, dict[str, list[Any]]] = {
    "acc": {"axis": [1, -1]},
    "top_k_accuracy": {},
    "ce": {"eps": [0.01]},
    "nll_loss": {"eps": [0.01]},
    "perplexity": {},
    "pcc": {},
    "f1": AVERAGE,
    "mcc": AVERAGE,
}
OF_VALUES: dict[str, dict[str, list[Any]]] = {"mse": {}, "rmse": {}, "mae": {}, "loss": {}, "pearsonr": AVERAGE}


def draw(rng: Rng) -> dict[str, Any]:
    name = choose(rng, [*OF_CLASSES, *OF_VALUES])
    settings = some(rng, name=["mine"], **(OF_CLASSES | OF_VALUES)[name])
    settings |= {"top_k": integer(rng, 2, 5)} if name == "top_k_accuracy" else {}
    settings |= {"ignore_label": choose(rng, [None, 0, 1])} if name == "perplexity" else {}
    classes, batches = 2 if name in ("f1", "mcc") else integer(rng, 2, 5), []
    label_tail, pred_tail = choose(rng, [((), ()), ((), (1,)), ((1,), (1,)), ((3,), (3,))])
    for _ in range(integer(rng, 0, 4)):
        rows = integer(rng, 3, 8)
        if name in OF_CLASSES:
            label, pred = rng.randint(classes, size=rows), rng.dirichlet(np.ones(classes), rows)
        else:
            label, pred = values(rng, (rows, *label_tail)), values(rng, (rows, *pred_tail))
        label = label[:-1] if chance(rng, 0.02) else label
        batches.append({"label": label.astype("float32"), "pred": pred.astype("float32"), "reset": chance(rng, 0.2)})
    return {"title": name, "settings": settings, "batches": batches, "form": choose(rng, ["name", "json", "composite"])}


def run(mx: Any, case: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    metric = mx.metric.create(case["title"], **case["settings"])
    if case["form"] == "json":
        metric = mx.metric.create(json.dumps({"metric": case["title"]} | case["settings"]))
    elif case["form"] == "composite":
        metric = mx.metric.create([metric, lambda label, pred: float(pred.max() + label.sum())])
    for batch in case["batches"]:
        if batch["reset"]:
            metric.reset_local()
        metric.update([to_nd(mx, batch["label"])], [to_nd(mx, batch["pred"])])
        yield "value", metric.get()
    yield "global value", metric.get_global_name_value()
    metric.reset()
    yield "after reset", metric.get_name_value()
