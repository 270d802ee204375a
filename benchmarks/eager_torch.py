"""The workloads in eager PyTorch. Every sparse product is an EmbeddingBag, and all fields share one table."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch.nn import functional

from benchmarks.workloads import FIELDS, TEMPERATURE, TOWERS, Model, Operation, layer_names

torch.sparse.check_sparse_tensor_invariants.disable()


def wait() -> None:
    if torch.cuda.is_available():
        torch.cuda.synchronize()


class Bags:
    """A CSR matrix, with what its products need worked out ahead."""

    def __init__(self, matrix: Any, device: str) -> None:
        parts = matrix.indices, matrix.indptr[:-1], matrix.tocoo().row
        self.columns, self.starts, self.rows = (torch.tensor(part, device=device).long() for part in parts)
        self.values = torch.tensor(matrix.data, device=device)

    def times(self, table: Any, sparse: bool = True) -> Any:
        options = {"mode": "sum", "sparse": sparse, "per_sample_weights": self.values}
        return functional.embedding_bag(self.columns, table, self.starts, **options)


class _Product(torch.autograd.Function):
    """For a matrix that never changes, so that its transpose can be kept for the gradient."""

    @staticmethod
    def forward(context: Any, matrix: Bags, transpose: Bags, dense: Any) -> Any:
        context.transpose = transpose
        return matrix.times(dense, sparse=False)

    @staticmethod
    def backward(context: Any, grad: Any) -> Any:
        return None, None, context.transpose.times(grad.contiguous(), sparse=False)


class _Adam(torch.optim.Adam):
    """Adds epsilon before the bias correction, as symrt and SparseAdam do."""

    steps = 0

    def step(self) -> None:
        self.steps += 1
        self.param_groups[0]["eps"] = 1e-8 / (1 - 0.999**self.steps) ** 0.5
        super().step()


def _put(value: Any, device: str) -> Any:
    return Bags(value, device) if scipy.sparse.issparse(value) else torch.tensor(value, device=device)


class Training:
    wait = staticmethod(wait)

    def __init__(self, model: Model, device: str) -> None:
        model = model.with_one_table()
        self._kind, self._loss, params, batches = model.kind, model.loss, model.params, model.batches
        self._constants = {name: _put(value, device) for name, value in model.constants.items()}
        if model.kind == "gcn":
            batches = [batch | {f"{name}.T": batch[name].T.tocsr() for name in ("adj", "x")} for batch in batches]
        self._batches = [{name: _put(value, device) for name, value in batch.items()} for batch in batches]
        self._p = p = {name: _put(value, device).requires_grad_() for name, value in params.items()}
        optim, lr = torch.optim, model.lr
        if model.kind == "fm":
            self._optimizers = [optim.SparseAdam([p["w_weight"], p["v_weight"]], lr), _Adam([p["b_bias"]], lr)]
        elif model.optimizer == "adagrad":  # symrt's epsilon is under the root
            self._optimizers = [optim.Adagrad(p.values(), lr, initial_accumulator_value=1e-7, eps=0)]
        else:
            self._optimizers = [(optim.SGD if model.optimizer == "sgd" else _Adam)(p.values(), lr)]

    def _look_up(self, batch: dict[str, Any], table: str, ids: str = "") -> Any:
        return functional.embedding(batch[ids or table].long(), self._p[f"{table}_weight"], sparse=True)

    def _fields(self, batch: dict[str, Any]) -> Any:
        return self._look_up(batch, "e", "ids")

    def _layers(self, prefix: str, x: Any, activation: Any = functional.relu) -> Any:
        for number, name in enumerate(layer_names(self._p, prefix)):
            x = functional.linear(activation(x) if number else x, self._p[f"{name}_weight"], self._p[f"{name}_bias"])
        return x

    def _dlrm(self, batch: dict[str, Any]) -> Any:
        bottom = self._layers("bottom", batch["numbers"]).relu()
        vectors = torch.cat([bottom[:, None], self._fields(batch)], 1)
        pairs = torch.bmm(vectors, vectors.mT).flatten(1).index_select(1, self._constants["pairs"].long())
        return self._layers("top", torch.cat([bottom, pairs], 1))[:, 0]

    def _ffm(self, batch: dict[str, Any]) -> Any:
        vectors = self._look_up(batch, "latent", "ids").unflatten(2, (FIELDS, -1))
        pairs = (vectors * vectors.transpose(1, 2)).sum(3) * self._constants["upper"]
        return pairs.sum((1, 2)) + self._look_up(batch, "linear", "ids").sum((1, 2)) + self._p["b_bias"]

    def _two_tower(self, batch: dict[str, Any]) -> Any:
        found = {name: self._look_up(batch, name) for name in ("user", "item", "category")}
        found["history"] = functional.embedding_bag(batch["history"].long(), self._p["history_weight"], sparse=True)
        inputs = {tower: torch.cat([found[name] for name in names], 1) for tower, names in TOWERS.items()}
        queries, candidates = (functional.normalize(self._layers(t, x, functional.elu)) for t, x in inputs.items())
        return queries @ candidates.T / TEMPERATURE

    def _scores(self, batch: dict[str, Any]) -> Any:
        p = self._p
        if self._kind in ("dlrm", "ffm", "two_tower"):
            return getattr(self, f"_{self._kind}")(batch)
        if self._kind == "mf":
            return (self._look_up(batch, "u") * self._look_up(batch, "i")).sum(1)
        x = batch["x"]
        if self._kind == "gcn":
            adj = batch["adj"], batch["adj.T"]
            hidden = _Product.apply(*adj, _Product.apply(x, batch["x.T"], p["g0_weight"])).relu()
            return _Product.apply(*adj, hidden @ p["g1_weight"])
        logit = x.times(p["w_weight"]) + p["b_bias"]
        if self._kind == "fm":
            terms = functional.embedding(x.columns, p["v_weight"], sparse=True) * x.values[:, None]
            sums = terms.new_zeros(len(logit), terms.shape[1]).index_add(0, x.rows, terms)
            self_pairs = torch.zeros_like(logit).index_add(0, x.rows, terms.square().sum(1, keepdim=True))
            logit = logit + 0.5 * (sums.square().sum(1, keepdim=True) - self_pairs)
        if self._kind == "wide_deep":
            logit = logit + self._layers("fc", self._fields(batch).flatten(1))
        return logit[:, 0]

    def step(self, number: int) -> None:
        batch = self._batches[number % len(self._batches)]
        self._last = scores = self._scores(batch)
        if self._loss == "squares":
            loss = 0.5 * functional.mse_loss(scores, batch["label"])
        elif self._loss == "softmax":
            loss = functional.cross_entropy(scores, batch["label"].long())
        else:
            loss = functional.binary_cross_entropy_with_logits(scores, batch["label"])
        loss.backward()
        for optimizer in self._optimizers:
            optimizer.step()
            optimizer.zero_grad()

    def result(self) -> np.ndarray:
        scores = self._last.detach().cpu()
        if self._loss == "squares":
            return scores.numpy()
        return (scores.softmax(1) if self._loss == "softmax" else scores.sigmoid()).numpy()


class Differentiation:
    wait = staticmethod(wait)

    def __init__(self, operation: Operation, device: str) -> None:
        self._kind, self._head = operation.kind, _put(operation.head, device)
        self._w = w = _put(operation.w, device).requires_grad_()
        self._xs = [_put(x, device) for x in operation.xs] or [None]
        self._forward = {
            "csr_dot": lambda x: x.times(w),
            "embedding_grad": lambda x: functional.embedding(x.long(), w),
            "topk_grad": lambda _: w.topk(10, dim=1).values,
            "softmax_grad_add": lambda _: w.softmax(-1),
            "broadcast_grad": lambda x: x * w,
        }[operation.kind]

    def step(self, number: int) -> None:
        if self._kind != "softmax_grad_add":
            self._w.grad = None
        self._forward(self._xs[number % len(self._xs)]).backward(self._head)
        if self._w.grad.is_sparse:
            self._w.grad = self._w.grad.coalesce()  # each row once, as in a row_sparse array

    def result(self) -> np.ndarray:
        return self._w.grad.to_dense().cpu().numpy().copy()


class CsrProduct:
    """On the CPU, SciPy's transpose and a second product are several times faster than autograd and coalesce."""

    wait = staticmethod(wait)

    def __init__(self, operation: Operation) -> None:
        self._w, self._head = torch.tensor(operation.w), torch.tensor(operation.head)
        self._xs = [(x, Bags(x, "cpu")) for x in operation.xs]

    def step(self, number: int) -> None:
        x, bags = self._xs[number % len(self._xs)]
        bags.times(self._w, sparse=False)
        turned = x.tocsc()
        self._rows = np.flatnonzero(np.diff(turned.indptr))
        owners, starts, values = map(torch.from_numpy, (turned.indices, turned.indptr[self._rows], turned.data))
        self._sums = functional.embedding_bag(owners, self._head, starts, mode="sum", per_sample_weights=values)

    def result(self) -> np.ndarray:
        grad = np.zeros(self._w.shape, np.float32)
        grad[self._rows] = self._sums.numpy()
        return grad


def prepare(workload: Model | Operation, device: str) -> Training | Differentiation | CsrProduct:
    if isinstance(workload, Operation) and (workload.kind, device) == ("csr_dot", "cpu"):
        return CsrProduct(workload)
    device = "cuda" if device == "gpu" else device
    return Training(workload, device) if isinstance(workload, Model) else Differentiation(workload, device)
