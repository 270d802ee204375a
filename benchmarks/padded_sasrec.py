"""The SASRec of examples/sasrec.py as it is usually written in PyTorch, on histories that are padded to one length.

The padding is on the right, so that attention needs no mask but the causal one, and the loss leaves it out.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F


def sasrec(p: Mapping[str, Any], items: Any, heads: int, layers: int, dropout: float) -> Any:
    def linear(x: Any, name: str) -> Any:
        return F.linear(x, p[f"{name}_weight"], p[f"{name}_bias"])

    def norm(x: Any, name: str) -> Any:
        return F.layer_norm(x, x.shape[-1:], p[f"{name}_gamma"], p[f"{name}_beta"])

    x = F.embedding(items, p["item_weight"])
    x = F.dropout(x * x.shape[-1] ** 0.5 + p["place_weight"], dropout)
    for n in range(layers):
        h = norm(x, f"first{n}")
        q, k, v = (linear(h, f"{role}{n}").unflatten(2, (heads, -1)).transpose(1, 2) for role in "qkv")
        h = F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        x = x + F.dropout(linear(h, f"mixed{n}"), dropout)
        h = F.relu(linear(norm(x, f"second{n}"), f"hidden{n}"))
        x = x + F.dropout(linear(h, f"out{n}"), dropout)
    return norm(x, "last")


def trainer(given: Mapping[str, Any], dropout: float) -> tuple[Callable[..., float], Callable[[], None]]:
    """A function that takes a step on some histories and negatives, and one that trains for an epoch."""
    params = {name: torch.tensor(array, requires_grad=True) for name, array in given["weights"].items()}
    optimizer, table = torch.optim.Adam(params.values(), given["rate"], fused=True), params["item_weight"]
    items, labels = np.full((2, len(given["histories"]), len(params["place_weight"])), -1)
    for row, history in enumerate(given["histories"]):
        items[row, : len(history) - 1], labels[row, : len(history) - 1] = history[:-1], history[1:]
    all_items, all_labels = torch.from_numpy(items).clamp(min=0), torch.from_numpy(labels)

    def step(rows: Sequence[int], negatives: Any) -> float:
        label, negatives = all_labels[rows], torch.as_tensor(negatives)
        x = sasrec(params, all_items[rows], given["heads"], given["layers"], dropout)[label >= 0]
        label = label[label >= 0]
        own = (x * F.embedding(label, table)).sum(1, keepdim=True)
        others = (x @ F.embedding(negatives, table).T).masked_fill(label[:, None] == negatives, -torch.inf)
        loss = F.cross_entropy(torch.cat([own, others], 1), torch.zeros_like(label))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    def epoch() -> None:
        for rows in torch.randperm(len(items)).split(given["batch"]):
            step(rows, torch.randint(len(table), (len(given["negatives"]),)))

    return step, epoch
