"""The table-heavy models on FBGEMM, the kernels of TorchRec, which update rows during backward."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from fbgemm_gpu import split_table_batched_embeddings_ops_training as fbgemm
from fbgemm_gpu.split_embedding_configs import EmbOptimType

from benchmarks import eager_torch
from benchmarks.workloads import FIELDS, Model

_NARROWEST = 4  # FBGEMM's widths are multiples of this


def _tables(arrays: Sequence[np.ndarray], lr: float, device: str) -> Any:
    where, compute = fbgemm.EmbeddingLocation, fbgemm.ComputeDevice
    place = (where.HOST, compute.CPU) if device == "cpu" else (where.DEVICE, compute.CUDA)
    specs = [(len(array), max(array.shape[1], _NARROWEST), *place) for array in arrays]
    options = {"optimizer": EmbOptimType.EXACT_ADAGRAD, "learning_rate": lr, "eps": 0, "stochastic_rounding": False}
    tables = fbgemm.SplitTableBatchedEmbeddingBagsCodegen(specs, **options)
    for weight, states, array in zip(tables.split_embedding_weights(), tables.split_optimizer_states(), arrays):
        weight.data[:, : array.shape[1]] = torch.from_numpy(array).to(device)
        states[0].fill_(1e-7)  # symrt's epsilon is under the root
    return tables


def _one_id_a_bag(fields: Sequence[np.ndarray], device: str) -> tuple[Any, Any]:
    ids = torch.tensor(np.concatenate(fields), device=device).long()
    return ids, torch.arange(len(ids) + 1, device=device)


def _put(name: str, value: Any, device: str) -> Any:
    if name == "x":
        columns, starts, values = (
            torch.tensor(part, device=device) for part in (value.indices, value.indptr, value.data)
        )
        return columns.long(), starts.long(), values
    return _one_id_a_bag(value.T, device) if name == "ids" else torch.tensor(value, device=device)


class Training(eager_torch.Training):
    def __init__(self, model: Model, device: str) -> None:
        self._kind, self._loss, params = model.kind, model.loss, model.params
        self._constants = {name: torch.tensor(value, device=device) for name, value in model.constants.items()}
        self._batches = [{name: _put(name, value, device) for name, value in batch.items()} for batch in model.batches]
        if model.kind == "mf":
            self._deep, self._optimizers = _tables([params["u_weight"], params["i_weight"]], model.lr, device), []
            for batch, given in zip(self._batches, model.batches):
                batch["ids"] = _one_id_a_bag([given["u"], given["i"]], device)
            return
        self._deep = _tables([params[f"e{field}_weight"] for field in range(FIELDS)], model.lr, device)
        self._wide = _tables([params["w_weight"]], model.lr, device) if model.kind == "wide_deep" else None
        dense = [name for name in params if name not in model.tables]
        self._p = {name: torch.tensor(params[name], device=device, requires_grad=True) for name in dense}
        self._optimizers = [torch.optim.Adagrad(self._p.values(), model.lr, initial_accumulator_value=1e-7, eps=0)]

    def _fields(self, batch: dict[str, Any]) -> Any:
        return self._deep(*batch["ids"]).unflatten(1, (FIELDS, -1))

    def _scores(self, batch: dict[str, Any]) -> Any:
        if self._kind == "dlrm":
            return self._dlrm(batch)
        deep = self._deep(*batch["ids"])
        if self._kind == "mf":
            users, items = deep.chunk(2, dim=1)
            return (users * items).sum(1)
        return self._wide(*batch["x"])[:, 0] + self._p["b_bias"] + self._layers("fc", deep)[:, 0]


def prepare(workload: Model, device: str) -> Training:
    return Training(workload, "cuda" if device == "gpu" else device)
