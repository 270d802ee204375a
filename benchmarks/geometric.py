"""The networks of graph_networks.py in PyTorch Geometric, each written in several ways."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch.nn import functional
from torch_geometric.nn import GATConv, SAGEConv, SimpleConv

from benchmarks.graph_networks import RATE, Step

Model = tuple[Callable[[dict[str, Any]], torch.Tensor], list[torch.Tensor]]  # the forward pass, and its parameters


def as_csr(matrix: Any) -> torch.Tensor:
    parts = matrix.indptr.astype("int64"), matrix.indices.astype("int64"), matrix.data
    return torch.sparse_csr_tensor(*map(torch.from_numpy, parts), matrix.shape)


def as_edges(matrix: Any) -> torch.Tensor:
    """Sources, then targets."""
    return torch.from_numpy(np.stack(matrix.nonzero()[::-1]).astype("int64"))


def assign(parameter: torch.Tensor, values: np.ndarray) -> None:
    parameter.data = torch.tensor(values).reshape(parameter.shape).contiguous()


def gat(weights: dict[str, np.ndarray]) -> Model:
    layers = torch.nn.ModuleList()
    for name in ("first", "second"):
        (heads, width), weight = weights[f"{name}_own_weight"].shape, weights[f"{name}_weight"]
        layers.append(layer := GATConv(len(weight), width, heads, add_self_loops=False))
        assign(layer.lin.weight, weight.T)
        assign(layer.att_dst, weights[f"{name}_own_weight"])
        assign(layer.att_src, weights[f"{name}_their_weight"])
        assign(layer.bias, weights[f"{name}_bias"])
    return lambda b: layers[1](functional.elu(layers[0](b["x"], b["graph"])), b["graph"]), list(layers.parameters())


def sage(weights: dict[str, np.ndarray]) -> Model:
    layers = torch.nn.ModuleList()
    for number in range(2):
        layers.append(layer := SAGEConv(*weights[f"own{number}_weight"].shape, bias=False))
        assign(layer.lin_r.weight, weights[f"own{number}_weight"].T)
        assign(layer.lin_l.weight, weights[f"their{number}_weight"].T)

    def forward(batch: dict[str, Any]) -> torch.Tensor:
        x = layers[0]((batch["x"], batch["x"][: batch["heights"][0]]), batch["block0"]).relu()
        return layers[1]((x, x[: batch["heights"][1]]), batch["block1"])

    return forward, list(layers.parameters())


def sage_product_first(weights: dict[str, np.ndarray]) -> Model:
    """SAGEConv takes no sparse features, so this multiplies them before it takes the mean."""
    own, mean = {key: torch.tensor(array, requires_grad=True) for key, array in weights.items()}, SimpleConv("mean")

    def layer(x: torch.Tensor, number: int, batch: dict[str, Any]) -> torch.Tensor:
        mine = (x @ own[f"own{number}_weight"])[: batch["heights"][number]]
        return mine + mean((x @ own[f"their{number}_weight"], mine), batch[f"block{number}"])

    return lambda batch: layer(layer(batch["x"], 0, batch).relu(), 1, batch), list(own.values())


def training(model: Model, batches: list[dict[str, Any]], graph: Callable, has_sparse_x: bool) -> Step:
    (forward, parameters), ready = model, []
    optimizer = torch.optim.Adam(parameters, RATE, fused=True)
    for batch in batches:
        x, blocks = batch["x"], {key: one for key, one in batch.items() if key not in ("x", "label")}
        if graph is as_csr:  # the layers take the mean themselves
            blocks = {key: block.sign() for key, block in blocks.items()}
        x = as_csr(x) if has_sparse_x else torch.from_numpy(x.toarray() if sp.issparse(x) else x)
        ready.append({key: graph(block) for key, block in blocks.items()} | {"x": x})
        ready[-1] |= {
            "label": torch.from_numpy(batch["label"]).long(),
            "heights": [b.shape[0] for b in blocks.values()],
        }

    def step(number: int) -> Callable[[], np.ndarray]:
        batch = ready[number % len(ready)]
        optimizer.zero_grad()
        scores = forward(batch)
        functional.cross_entropy(scores, batch["label"]).backward()
        optimizer.step()
        return lambda: scores.detach().softmax(1).numpy()

    return step


def steps(name: str, batches: list[dict[str, Any]], weights: dict[str, np.ndarray]) -> dict[str, Step]:
    is_sparse = sp.issparse(batches[0]["x"])
    if name.startswith("gat"):
        ways = {"GATConv": (gat, as_edges, False)} | ({"GATConv, csr x": (gat, as_edges, True)} if is_sparse else {})
    else:
        model, title = (sage_product_first, "product first, csr x") if is_sparse else (sage, "SAGEConv")
        ways = {title: (model, as_edges, is_sparse), f"{title}, csr blocks": (model, as_csr, is_sparse)}
        ways |= {"SAGEConv, csr blocks": (sage, as_csr, False)}
    return {way: training(model(weights), batches, *settings) for way, (model, *settings) in ways.items()}
