"""The workloads in symrt or, if $SYMBOLIC_FRAMEWORK says so, in MXNet: the code is the same."""

from __future__ import annotations

import importlib
import os
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse

from benchmarks.workloads import FIELDS, TEMPERATURE, TOWERS, Model, Operation, layer_names

mx: Any = importlib.import_module(os.environ.get("SYMBOLIC_FRAMEWORK", "symrt"))
sym = mx.sym


def _put(value: Any, ctx: mx.Context) -> Any:
    return (mx.nd.sparse.csr_matrix if scipy.sparse.issparse(value) else mx.nd.array)(value, ctx=ctx)


def _embedding(ids: Any, table: Any, shape: tuple[int, ...], **options: bool) -> Any:
    return sym.Embedding(ids, table, input_dim=shape[0], output_dim=shape[1], **options)


class _Network:
    """Each kind of model is the method of its name, which gives the scores."""

    def __init__(self, model: Model) -> None:
        self.model, self.shapes = model, {name: v.shape for name, v in (model.params | model.constants).items()}
        self.x = sym.var("x", stype="csr")

    def with_loss(self) -> Any:
        losses = {
            "logistic": sym.LogisticRegressionOutput,
            "squares": sym.LinearRegressionOutput,
            "softmax": sym.SoftmaxOutput,
        }
        return losses[self.model.loss](getattr(self, self.model.kind)(), sym.var("label"))

    def _var(self, name: str, **declared: Any) -> Any:
        return sym.var(name, shape=self.shapes[name], **declared)

    def _look_up(self, ids: Any, table: str) -> Any:
        return _embedding(ids, self._var(f"{table}_weight"), self.shapes[f"{table}_weight"], sparse_grad=True)

    def _fields(self) -> list[Any]:
        columns = sym.split(sym.var("ids"), num_outputs=FIELDS, squeeze_axis=True)
        return [self._look_up(ids, f"e{field}") for field, ids in enumerate(columns)]

    def _layers(self, prefix: str, x: Any, activation: Callable[[Any], Any] = sym.relu) -> Any:
        for number, name in enumerate(layer_names(self.shapes, prefix)):
            x = sym.FullyConnected(activation(x) if number else x, num_hidden=self.shapes[f"{name}_bias"][0], name=name)
        return x

    def linear(self) -> Any:
        return sym.broadcast_add(sym.dot(self.x, self._var("w_weight")), self._var("b_bias"))

    def fm(self) -> Any:
        v = self._var("v_weight", stype="row_sparse", sparse_grad=True)
        self_pairs = sym.dot(sym.square(self.x), sym.sum(sym.square(v), axis=1, keepdims=True))
        all_pairs = sym.sum(sym.square(sym.dot(self.x, v)), axis=1, keepdims=True)
        return self.linear() + 0.5 * (all_pairs - self_pairs)

    def mf(self) -> Any:
        return sym.sum(self._look_up(sym.var("u"), "u") * self._look_up(sym.var("i"), "i"), axis=1)

    def wide_deep(self) -> Any:
        return self.linear() + self._layers("fc", sym.concat(*self._fields()))

    def gcn(self) -> Any:
        adj = sym.var("adj", stype="csr")
        hidden = sym.relu(sym.dot(adj, sym.dot(self.x, self._var("g0_weight"))))
        return sym.dot(adj, sym.dot(hidden, self._var("g1_weight")))

    def dlrm(self) -> Any:
        bottom = sym.relu(self._layers("bottom", sym.var("numbers")))
        vectors = sym.stack(bottom, *self._fields(), axis=1)
        products = sym.flatten(sym.batch_dot(vectors, vectors, transpose_b=True))
        return self._layers("top", sym.concat(bottom, sym.take(products, self._var("pairs", dtype="float32"), axis=1)))

    def ffm(self) -> Any:
        ids = sym.var("ids")
        vectors = sym.reshape(self._look_up(ids, "latent"), shape=(0, FIELDS, FIELDS, -1))
        pairs = sym.broadcast_mul(sym.sum(vectors * sym.swapaxes(vectors, 1, 2), axis=3), self._var("upper"))
        logit = sym.sum(pairs, axis=(1, 2)) + sym.sum(self._look_up(ids, "linear"), axis=(1, 2))
        return sym.broadcast_add(logit, self._var("b_bias"))

    def two_tower(self) -> Any:
        found = {name: self._look_up(sym.var(name), name) for names in TOWERS.values() for name in names}
        found["history"] = sym.mean(found["history"], axis=1)
        ends = [self._layers(tower, sym.concat(*map(found.get, names)), _elu) for tower, names in TOWERS.items()]
        return sym.dot(*map(sym.L2Normalization, ends), transpose_b=True) / TEMPERATURE


def _elu(x: Any) -> Any:
    return sym.LeakyReLU(x, act_type="elu", slope=1)


class Training:
    """`feed` is where the batches are kept, if not on the device that trains."""

    wait = staticmethod(mx.nd.waitall)

    def __init__(self, model: Model, ctx: mx.Context, feed: mx.Context | None = None) -> None:
        shapes = {name: value.shape for name, value in model.batches[0].items()}
        names = [name for name in shapes if name != "label"]
        net, fixed = _Network(model).with_loss(), list(model.constants)
        self.module = module = mx.mod.Module(net, names, ["label"], context=ctx, fixed_param_names=fixed)
        module.bind([(name, shapes[name]) for name in names], [("label", shapes["label"])])
        start = {name: mx.nd.array(value) for name, value in (model.params | model.constants).items()}
        if model.kind == "fm":
            start["v_weight"] = start["v_weight"].tostype("row_sparse")
        module.init_params(arg_params=start)
        module.init_optimizer(kvstore=None, optimizer=model.optimizer, optimizer_params={"learning_rate": model.lr})
        self._model = model
        self.keep_batches_on(feed or ctx)

    def keep_batches_on(self, ctx: mx.Context) -> None:
        self._batches = [
            mx.io.DataBatch([_put(batch[name], ctx) for name in self.module.data_names], [_put(batch["label"], ctx)])
            for batch in self._model.batches
        ]

    def step(self, number: int) -> None:
        self.module.forward_backward(self._batches[number % len(self._batches)])
        self.module.update()

    def result(self) -> np.ndarray:
        return self.module.get_outputs()[0].asnumpy()

    def reference_shares(self) -> dict[str, float]:
        """The share of a step's time that each of symrt's operators spends in a reference kernel."""
        rows = [row for row in self.module.explain(timed=True).rows if row.seconds]
        total, shares = sum(row.seconds for row in rows), defaultdict(float)
        for row in rows:
            if "reference" in row.kernel:
                shares[f"{row.operator} {'backward' if row.backward else 'forward'}, {row.kernel}"] += (
                    row.seconds / total
                )
        return shares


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
