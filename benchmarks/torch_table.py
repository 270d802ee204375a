"""Times a PyTorch model's step with `symrt.torch.EmbeddingBag` and with `nn.EmbeddingBag`, and compares their weights.

    python -m benchmarks.torch_table

The model is a table of a million rows, read in bags, and two dense layers. PyTorch's table has sparse gradients and
its own sparse optimizer. The two take turns, from the same weights and on the same batches.
"""

from __future__ import annotations

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch

from symrt.torch import EmbeddingBag

ROWS, WIDTH, BATCH, BAG = 1_000_000, 64, 2048, 20
RATE, ROUNDS, STEPS_A_ROUND = 0.01, 5, 6
# symrt's AdaGrad adds 1e-7 inside the square root, as PyTorch's does with these settings.
OPTIMIZERS: dict[str, tuple[Any, dict[str, float]]] = {
    "sgd": (torch.optim.SGD, {}),
    "adagrad": (torch.optim.Adagrad, {"initial_accumulator_value": 1e-7, "eps": 0}),
    "adam": (torch.optim.SparseAdam, {}),
}


def trainer(table: torch.nn.Module, step_table: Callable[[], Any]) -> Callable[..., None]:
    torch.manual_seed(1)
    model = torch.nn.Sequential(table, torch.nn.Linear(WIDTH, 64), torch.nn.Tanh(), torch.nn.Linear(64, 1))
    optimizer = torch.optim.SGD(model[1:].parameters(), RATE)

    def step(ids: torch.Tensor, labels: torch.Tensor) -> None:
        model.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(model(ids), labels).backward()
        optimizer.step()
        step_table()

    return step


def compare(name: str, clock: Callable[[], float]) -> None:
    torch.manual_seed(0)
    their_class, settings = OPTIMIZERS[name]
    rate = RATE * BATCH if name == "sgd" else RATE  # The loss is a mean, so a row's own gradient is tiny.
    theirs = torch.nn.EmbeddingBag(ROWS, WIDTH, mode="sum", sparse=True)
    ours = EmbeddingBag(ROWS, WIDTH, mode="sum", optimizer=name, optimizer_params={"learning_rate": rate})
    ours.load_state_dict(theirs.state_dict())
    start = theirs.weight.detach().clone()
    steps = trainer(theirs, their_class(theirs.parameters(), rate, **settings).step), trainer(ours, ours.step)
    seconds: tuple[list[float], ...] = [], []
    for _ in range(ROUNDS):
        batches = [(torch.randint(ROWS, (BATCH, BAG)), torch.rand(BATCH, 1).round()) for _ in range(STEPS_A_ROUND)]
        for step, times in zip(steps, seconds):
            for batch in batches:
                before = clock()
                step(*batch)
                times.append(clock() - before)
    slow, fast = (1e3 * statistics.median(times[STEPS_A_ROUND:]) for times in seconds)
    learned = theirs.weight.detach()
    error = (ours.state_dict()["weight"] - learned).norm() / (learned - start).norm()
    print(f"{name}: PyTorch {slow:.2f} ms, symrt {fast:.2f} ms, {slow / fast:.1f} times as fast;", end=" ")
    print(f"the tables differ by {error:.1e} of what they learned")
    if not error < 1e-3:
        raise SystemExit("the two did not learn the same")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--optimizer", choices=OPTIMIZERS, help="(all)")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine; use it with OMP_NUM_THREADS=1")
    options = parser.parse_args()
    for optimizer in [options.optimizer] if options.optimizer else OPTIMIZERS:
        compare(optimizer, time.process_time if options.cpu_time else time.perf_counter)
