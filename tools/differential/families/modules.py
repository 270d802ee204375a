"""Modules trained for a few batches of changing size, on one context or several."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tools.differential.families._draw import Rng, chance, choose, integer, some, to_nd, values

WEIGHT = 1
FEATURES, CLASSES = 6, 3


def draw(rng: Rng) -> dict[str, Any]:
    sizes = [choose(rng, [6, 6, 7, 9]) for _ in range(integer(rng, 1, 3))]
    optimizer = choose(rng, ["sgd", "adam", "adagrad", "nag"])
    settings = some(rng, learning_rate=[0.1], wd=[0.0 if optimizer == "adagrad" else 0.2], rescale_grad=[0.5])
    title = choose(rng, ["default", "csr"])
    return {
        "title": title,
        "tolerance": 1e-3,
        "optimizer": optimizer,
        "settings": settings | (some(rng, momentum=[0.9]) if optimizer in ("sgd", "nag") else {}),
        "as_object": chance(rng, 0.3),
        "multipliers": some(rng, lr_mult=[0.5], wd_mult=[2.0]),
        "workload": choose(rng, [[1], [1], [1, 1], [1, 2]]),
        "kvstore": choose(rng, [None, "local", "device"]),
        "fixed": choose(rng, [None, None, ["fc_bias"]]),
        "grad_req": choose(rng, ["write", "write", "write", "add"]) if title == "default" else "write",
        "params": {
            "v": values(rng, (FEATURES, 4)) / 4,  # in a saturated tanh, Adam would magnify rounding errors
            # It would also magnify them in the zero gradient behind a column of equal weights.
            "fc_weight": values(rng, (CLASSES, 4)) + np.arange(CLASSES, dtype="float32")[:, None] / 7,
            "fc_bias": values(rng, (CLASSES,)),
        },
        "batches": [
            (values(rng, (n, FEATURES), density=0.4), rng.randint(CLASSES, size=n).astype("float32")) for n in sizes
        ],
    }


def run(mx: Any, case: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    table = mx.sym.Variable("v", shape=(FEATURES, 4), **case["multipliers"])
    hidden = mx.sym.tanh(mx.sym.dot(mx.sym.Variable("data", stype=case["title"]), table))
    net = mx.sym.SoftmaxOutput(mx.sym.FullyConnected(hidden, num_hidden=CLASSES, name="fc"), name="softmax")
    contexts = [mx.cpu(number) for number in range(len(case["workload"]))]
    module = mx.mod.Module(net, context=contexts, work_load_list=case["workload"], fixed_param_names=case["fixed"])
    module.bind([("data", (6, FEATURES))], [("softmax_label", (6,))], grad_req=case["grad_req"])
    module.init_params(arg_params={name: to_nd(mx, value) for name, value in case["params"].items()})
    if case["as_object"]:
        module.init_optimizer(case["kvstore"], mx.optimizer.create(case["optimizer"], **case["settings"]))
    else:
        module.init_optimizer(case["kvstore"], case["optimizer"], case["settings"])
    metric = mx.metric.create(["acc", "ce"])
    for data, label in case["batches"]:
        batch = mx.io.DataBatch([to_nd(mx, data, case["title"])], [to_nd(mx, label)])
        module.forward_backward(batch)
        module.update()
        module.update_metric(metric, batch.label)
        yield "outputs", (module.get_outputs(), module.get_outputs(merge_multi_context=False))
        yield "shapes", (module.data_shapes, module.label_shapes, module.output_shapes)
        yield "parameters", module.get_params()
    yield "metric", metric.get()
