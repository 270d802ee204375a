"""The workloads in symrt or, if $SYMBOLIC_FRAMEWORK says so, in MXNet: the code is the same."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse

from benchmarks.workloads import FIELDS, HIDDEN, Model, Operation

mx: Any = importlib.import_module(os.environ.get("SYMBOLIC_FRAMEWORK", "symrt"))
sym = mx.sym


def _put(value: Any, ctx: mx.Context) -> Any:
    return (mx.nd.sparse.csr_matrix if scipy.sparse.issparse(value) else mx.nd.array)(value, ctx=ctx)


def _embedding(ids: Any, table: Any, shape: tuple[int, ...], **options: bool) -> Any:
    return sym.Embedding(ids, table, input_dim=shape[0], output_dim=shape[1], **options)


def _network(model: Model) -> Any:
    stypes = {"v_weight": "row_sparse"}
    p = {
        name: sym.var(name, shape=value.shape, stype=stypes.get(name, "default"))
        for name, value in model.params.items()
    }
    x, label = sym.var("x", stype="csr"), sym.var("label")

    def look_up(ids: Any, table: str) -> Any:
        return _embedding(ids, p[table], model.params[table].shape, sparse_grad=True)

    if model.kind == "mf":
        users, items = (look_up(sym.var(name), f"{name}_weight") for name in "ui")
        return sym.LinearRegressionOutput(sym.sum(users * items, axis=1), label)
    if model.kind == "gcn":
        adj = sym.var("adj", stype="csr")
        hidden = sym.relu(sym.dot(adj, sym.dot(x, p["g0_weight"])))
        return sym.SoftmaxOutput(sym.dot(adj, sym.dot(hidden, p["g1_weight"])), label)
    logit = sym.broadcast_add(sym.dot(x, p["w_weight"]), p["b_bias"])
    if model.kind == "fm":
        all_pairs = sym.sum(sym.square(sym.dot(x, p["v_weight"])), axis=1, keepdims=True)
        self_pairs = sym.dot(sym.square(x), sym._internal._square_sum(p["v_weight"], axis=1, keepdims=True))
        logit = logit + 0.5 * (all_pairs - self_pairs)
    if model.kind == "wide_deep":
        fields = sym.split(sym.var("ids"), num_outputs=FIELDS, squeeze_axis=True)
        deep = sym.concat(*(look_up(ids, f"e{field}_weight") for field, ids in enumerate(fields)))
        for layer, width in enumerate(HIDDEN):
            deep = sym.relu(deep) if layer else deep
            deep = sym.FullyConnected(deep, p[f"fc{layer}_weight"], p[f"fc{layer}_bias"], num_hidden=width)
        logit = logit + deep
    return sym.LogisticRegressionOutput(logit, label)


class Training:
    """`feed` is where the batches are kept, if not on the device that trains."""

    wait = staticmethod(mx.nd.waitall)

    def __init__(self, model: Model, ctx: mx.Context, feed: mx.Context | None = None) -> None:
        shapes = {name: value.shape for name, value in model.batches[0].items()}
        names, feed = [name for name in shapes if name != "label"], feed or ctx
        self.module = module = mx.mod.Module(_network(model), names, ["label"], context=ctx)
        module.bind([(name, shapes[name]) for name in names], [("label", shapes["label"])])
        start = {name: mx.nd.array(value) for name, value in model.params.items()}
        if model.kind == "fm":
            start["v_weight"] = start["v_weight"].tostype("row_sparse")
        module.init_params(arg_params=start)
        module.init_optimizer(kvstore=None, optimizer=model.optimizer, optimizer_params={"learning_rate": model.lr})
        self._batches = [
            mx.io.DataBatch([_put(batch[name], feed) for name in names], [_put(batch["label"], feed)])
            for batch in model.batches
        ]

    def step(self, number: int) -> None:
        self.module.forward_backward(self._batches[number % len(self._batches)])
        self.module.update()

    def result(self) -> np.ndarray:
        return self.module.get_outputs()[0].asnumpy()


class Differentiation:
    wait = staticmethod(mx.nd.waitall)

    def __init__(self, operation: Operation, ctx: mx.Context) -> None:
        kind, shape = operation.kind, operation.w.shape
        w, x = sym.var("w"), sym.var("x", stype="csr" if kind == "csr_dot" else "default")
        symbols: dict[str, Callable[[], Any]] = {
            "csr_dot": lambda: sym.dot(x, w),
            "embedding_grad": lambda: _embedding(x, w, shape),
            "topk_grad": lambda: sym.topk(w, axis=1, k=10, ret_typ="value"),
            "softmax_grad_add": lambda: sym.softmax(w),
            "broadcast_grad": lambda: sym.broadcast_mul(x, w),
        }
        self._grad = mx.nd.zeros(shape, ctx, stype="row_sparse" if kind == "csr_dot" else "default")
        args = {"w": _put(operation.w, ctx), **({"x": _put(operation.xs[0], ctx)} if operation.xs else {})}
        req = "add" if kind == "softmax_grad_add" else "write"
        self._executor = symbols[kind]().bind(ctx, args, {"w": self._grad}, {"w": req})
        self._feeds = [{"x": _put(x, ctx)} for x in operation.xs] if len(operation.xs) > 1 else [{}]
        self._head = _put(operation.head, ctx)

    def step(self, number: int) -> None:
        self._executor.forward(is_train=True, **self._feeds[number % len(self._feeds)])
        self._executor.backward(self._head)

    def result(self) -> np.ndarray:
        return self._grad.asnumpy()


def prepare(workload: Model | Operation, device: str) -> Training | Differentiation:
    ctx = mx.Context(device)
    return Training(workload, ctx) if isinstance(workload, Model) else Differentiation(workload, ctx)
