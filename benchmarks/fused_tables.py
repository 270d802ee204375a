"""The two table-heavy models on FBGEMM, the kernels of TorchRec, which update rows during backward."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from fbgemm_gpu import split_table_batched_embeddings_ops_training as fbgemm
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from torch.nn import functional

from benchmarks import eager_torch
from benchmarks.workloads import FIELDS, HIDDEN, Model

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


class Training(eager_torch.Training):
    def __init__(self, model: Model) -> None:
        self._kind, params = model.kind, model.params
        self._batches = [{"label": torch.from_numpy(batch["label"])} for batch in model.batches]
        if model.kind == "mf":
            self._deep, self._optimizers = _tables([params["u_weight"], params["i_weight"]], model.lr), []
            for batch, given in zip(self._batches, model.batches):
                batch["ids"] = _one_id_a_bag([given["u"], given["i"]])
            return
        self._deep = _tables([params[f"e{field}_weight"] for field in range(FIELDS)], model.lr)
        self._wide = _tables([params["w_weight"]], model.lr)
        self._p = {name: torch.tensor(value, requires_grad=True) for name, value in params.items() if name[0] in "fb"}
        self._optimizers = [torch.optim.Adagrad(self._p.values(), model.lr, initial_accumulator_value=1e-7, eps=0)]
        for batch, given in zip(self._batches, model.batches):
            columns, starts, values = map(torch.from_numpy, (given["x"].indices, given["x"].indptr, given["x"].data))
            batch["ids"], batch["x"] = _one_id_a_bag(given["ids"].T), (columns.long(), starts.long(), values)

    def _scores(self, batch: dict[str, Any]) -> Any:
        deep = self._deep(*batch["ids"])
        if self._kind == "mf":
            users, items = deep.chunk(2, dim=1)
            return (users * items).sum(1)
        for layer in range(len(HIDDEN)):
            weight, bias = self._p[f"fc{layer}_weight"], self._p[f"fc{layer}_bias"]
            deep = functional.linear(deep.relu() if layer else deep, weight, bias)
        return self._wide(*batch["x"])[:, 0] + self._p["b_bias"] + deep[:, 0]


def prepare(workload: Model, device: str) -> Training:
    return Training(workload)
