"""Times the linear workloads as a PyTorch step written by hand, with neither autograd nor an optimizer.

python -m benchmarks.by_hand    # in an interpreter that has PyTorch
"""

from __future__ import annotations

import os

import torch

from benchmarks import workloads
from benchmarks.compare import seconds_per_step
from benchmarks.eager_torch import Bags
from benchmarks.workloads import Model


class LinearByHand:
    def __init__(self, model: Model) -> None:
        self.rate, self.weight, self.bias = model.lr, torch.tensor(model.params["w_weight"][:, 0]), torch.zeros(1)
        self.batches = [(Bags(batch["x"], "cpu"), torch.from_numpy(batch["label"])) for batch in model.batches]

    def step(self, number: int) -> None:
        x, label = self.batches[number % len(self.batches)]
        # Not `x.times`, whose checks add a tenth to a small batch's step.
        sums = torch.embedding_bag(self.weight[:, None], x.columns, x.starts, per_sample_weights=x.values)[0]
        change = (label - torch.sigmoid(sums[:, 0] + self.bias)) * (self.rate / len(label))
        self.weight.scatter_add_(0, x.columns, change.index_select(0, x.rows) * x.values)
        self.bias += change.sum()

    def wait(self) -> None:
        """PyTorch's CPU calls have finished when they return."""


if __name__ == "__main__":
    for name in ("linear_b64", "linear_b2048"):
        model, seconds = workloads.make(name), []
        assert isinstance(model, Model)
        for threads in {1, len(os.sched_getaffinity(0))}:
            torch.set_num_threads(threads)
            seconds.append(seconds_per_step(LinearByHand(model), 160))
        print(f"{name:16}  PyTorch by hand {min(seconds) * 1e3:.3f} ms")
