"""The workloads in eager PyTorch. Every sparse product is an EmbeddingBag, and all fields share one table."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch.nn import functional

from benchmarks.workloads import FIELDS, HIDDEN, Model, Operation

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


def _put(value: Any, device: str) -> Any:
    return Bags(value, device) if scipy.sparse.issparse(value) else torch.tensor(value, device=device)


class Training:
    wait = staticmethod(wait)

    def __init__(self, model: Model, device: str) -> None:
        self._kind, params, batches = model.kind, dict(model.params), model.batches
        if model.kind == "wide_deep":
            tables = [params.pop(f"e{field}_weight") for field in range(FIELDS)]
            params["e_weight"] = np.concatenate(tables)
            self._first_rows = torch.arange(FIELDS, device=device) * len(tables[0])
        if model.kind == "gcn":
            batches = [batch | {f"{name}.T": batch[name].T.tocsr() for name in ("adj", "x")} for batch in batches]
        self._batches = [{name: _put(value, device) for name, value in batch.items()} for batch in batches]
        self._p = p = {name: _put(value, device).requires_grad_() for name, value in params.items()}
        optim, lr = torch.optim, model.lr
        if model.kind == "fm":
            self._optimizers = [optim.SparseAdam([p["w_weight"], p["v_weight"]], lr), optim.Adam([p["b_bias"]], lr)]
        elif model.optimizer == "adagrad":  # symrt's epsilon is under the root
            self._optimizers = [optim.Adagrad(p.values(), lr, initial_accumulator_value=1e-7, eps=0)]
        else:
            self._optimizers = [(optim.SGD if model.optimizer == "sgd" else optim.Adam)(p.values(), lr)]

    def _scores(self, batch: dict[str, Any]) -> Any:
        p = self._p
        if self._kind == "mf":
            users, items = (functional.embedding(batch[name].long(), p[f"{name}_weight"], sparse=True) for name in "ui")
            return (users * items).sum(1)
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
            deep = functional.embedding(batch["ids"].long() + self._first_rows, p["e_weight"], sparse=True).flatten(1)
            for layer in range(len(HIDDEN)):
                deep = functional.linear(deep.relu() if layer else deep, p[f"fc{layer}_weight"], p[f"fc{layer}_bias"])
            logit = logit + deep
        return logit[:, 0]

    def step(self, number: int) -> None:
        batch = self._batches[number % len(self._batches)]
        self._last = scores = self._scores(batch)
        if self._kind == "mf":
            loss = 0.5 * functional.mse_loss(scores, batch["label"])
        elif self._kind == "gcn":
            loss = functional.cross_entropy(scores, batch["label"].long())
        else:
            loss = functional.binary_cross_entropy_with_logits(scores, batch["label"])
        loss.backward()
        for optimizer in self._optimizers:
            optimizer.step()
            optimizer.zero_grad()

    def result(self) -> np.ndarray:
        scores = self._last.detach().cpu()
        return (
            scores if self._kind == "mf" else scores.softmax(1) if self._kind == "gcn" else scores.sigmoid()
        ).numpy()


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
