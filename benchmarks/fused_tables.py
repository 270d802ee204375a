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


def _tables(arrays: Sequence[np.ndarray], lr: float) -> Any:
    place = fbgemm.EmbeddingLocation.HOST, fbgemm.ComputeDevice.CPU
    specs = [(len(array), max(array.shape[1], _NARROWEST), *place) for array in arrays]
    options = {"optimizer": EmbOptimType.EXACT_ADAGRAD, "learning_rate": lr, "eps": 0, "stochastic_rounding": False}
    tables = fbgemm.SplitTableBatchedEmbeddingBagsCodegen(specs, **options)
    for weight, states, array in zip(tables.split_embedding_weights(), tables.split_optimizer_states(), arrays):
        weight.data[:, : array.shape[1]] = torch.from_numpy(array)
        states[0].fill_(1e-7)  # symrt's epsilon is under the root
    return tables


def _one_id_a_bag(fields: Sequence[np.ndarray]) -> tuple[Any, Any]:
    ids = torch.from_numpy(np.concatenate(fields)).long()
    return ids, torch.arange(len(ids) + 1)


def _put(name: str, value: Any) -> Any:
    if name == "x":
        return (
            torch.from_numpy(value.indices).long(),
            torch.from_numpy(value.indptr).long(),
            torch.from_numpy(value.data),
        )
    return _one_id_a_bag(value.T) if name == "ids" else torch.from_numpy(value)


class Training(eager_torch.Training):
    def __init__(self, model: Model) -> None:
        self._kind, self._loss, params = model.kind, model.loss, model.params
        self._constants = {name: torch.from_numpy(value) for name, value in model.constants.items()}
        self._batches = [{name: _put(name, value) for name, value in batch.items()} for batch in model.batches]
        if model.kind == "mf":
            self._deep, self._optimizers = _tables([params["u_weight"], params["i_weight"]], model.lr), []
            for batch, given in zip(self._batches, model.batches):
                batch["ids"] = _one_id_a_bag([given["u"], given["i"]])
            return
        self._deep = _tables([params[f"e{field}_weight"] for field in range(FIELDS)], model.lr)
        self._wide = _tables([params["w_weight"]], model.lr) if model.kind == "wide_deep" else None
        self._p = {name: torch.tensor(params[name], requires_grad=True) for name in params if name not in model.tables}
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
    return Training(workload)
