"""Matrix factorization with dense AdamW, beside lazy AdamW and beside PyTorch's dense one.

    python -m benchmarks.dense_adamw [--rows 1000000] [--width 32] [--batch 1024] [--cpu-time]

The runs take turns, on the same batches. It fails unless symrt's dense result is PyTorch's.
"""

from __future__ import annotations

import argparse
import importlib.util
import time
from collections.abc import Callable

import numpy as np

import symrt as mx

RATE, DECAY, BETA2, EPSILON = 0.01, 0.1, 0.999, 1e-8
Batch = tuple[np.ndarray, np.ndarray, np.ndarray]  # users, items and ratings


class Ours:
    def __init__(self, tables: dict[str, np.ndarray], batch: int, is_lazy: bool) -> None:
        (rows, width), names = tables["user"].shape, list(tables)
        sizes = {"input_dim": rows, "output_dim": width, "sparse_grad": is_lazy}
        user, item = (mx.sym.Embedding(mx.sym.var(f"{name}_id"), name=name, **sizes) for name in names)
        net = mx.sym.LinearRegressionOutput(mx.sym.sum(user * item, axis=1), mx.sym.var("rating"))
        self.module = mx.mod.Module(net, [f"{name}_id" for name in names], ["rating"])
        self.module.bind([mx.io.DataDesc(f"{name}_id", (batch,), "int64") for name in names], [("rating", (batch,))])
        self.module.set_params({f"{name}_weight": mx.nd.array(table) for name, table in tables.items()}, {})
        self.module.init_optimizer(optimizer="adamw", optimizer_params={"learning_rate": RATE, "wd": DECAY})

    def stepper(self, batch: Batch) -> Callable[[], None]:
        *ids, ratings = (mx.nd.array(array, dtype=array.dtype) for array in batch)
        ready = mx.io.DataBatch(ids, [ratings])

        def step() -> None:
            self.module.forward_backward(ready)
            self.module.update()

        return step

    def users(self) -> np.ndarray:
        return self.module.get_params()[0]["user_weight"].asnumpy()


class Torch:
    """With its fused AdamW, which is its fastest."""

    def __init__(self, tables: dict[str, np.ndarray]) -> None:
        import torch

        self.torch, self.steps = torch, 0
        self.tables = [torch.nn.Embedding.from_pretrained(torch.tensor(one), freeze=False) for one in tables.values()]
        self.optimizer = torch.optim.AdamW([one.weight for one in self.tables], RATE, weight_decay=DECAY, fused=True)

    def stepper(self, batch: Batch) -> Callable[[], None]:
        users, items, ratings = map(self.torch.from_numpy, batch)

        def step() -> None:
            self.steps += 1
            # symrt adds epsilon before the bias correction.
            self.optimizer.param_groups[0]["eps"] = EPSILON / (1 - BETA2**self.steps) ** 0.5
            self.optimizer.zero_grad()
            scores = (self.tables[0](users) * self.tables[1](items)).sum(1)
            ((scores - ratings).square().mean() / 2).backward()
            self.optimizer.step()

        return step

    def users(self) -> np.ndarray:
        return self.tables[0].weight.detach().numpy()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=1_000_000, help="of each of the two tables")
    parser.add_argument("--width", type=int, default=32)
    parser.add_argument("--batch", type=int, default=1024)
    parser.add_argument("--compared", type=int, default=30, help="steps beside PyTorch; 0 leaves it out")
    parser.add_argument("--steps", type=int, default=6000, help="of symrt alone, after those")
    parser.add_argument("--cpu-time", action="store_true", help="of all threads, for a busy machine")
    args, rng = parser.parse_args(), np.random.default_rng(0)
    clock = time.process_time if args.cpu_time else time.perf_counter

    first = {name: rng.standard_normal((args.rows, args.width), np.float32) / 10 for name in ("user", "item")}
    shuffled = rng.permutation(args.rows)

    def draw() -> Batch:
        """An id's frequency falls with its rank, as real ones do."""
        users, items = shuffled[(args.rows ** rng.random((2, args.batch))).astype(int) - 1]
        return users, items, rng.normal(1, 0.5, args.batch).astype(np.float32)

    def median_times(runs: dict[str, Ours | Torch], steps: int, burst: int) -> dict[str, float]:
        times: dict[str, list[float]] = {name: [] for name in runs}
        for _ in range(steps // burst):
            batches = [draw() for _ in range(burst)]
            for name, run in runs.items():
                steppers, start = list(map(run.stepper, batches)), clock()
                for step in steppers:
                    step()
                times[name].append((clock() - start) / burst)
        return {name: float(np.median(own)) for name, own in times.items()}

    ours: dict[str, Ours | Torch] = {"dense": Ours(first, args.batch, False), "lazy": Ours(first, args.batch, True)}
    is_equal = True
    if args.compared and importlib.util.find_spec("torch"):
        theirs = Torch(first)
        seconds = median_times(ours | {"torch": theirs}, args.compared, 1)["torch"]
        way = np.linalg.norm(theirs.users() - first["user"])
        off = {name: np.linalg.norm(run.users() - theirs.users()) / way for name, run in ours.items()}
        print(f"PyTorch, dense: {seconds * 1e6:10,.0f} us a step")
        print(f"Off its result, as a share of the way that it went: dense {off['dense']:.0e}, lazy {off['lazy']:.2f}")
        is_equal = off["dense"] < 1e-4
        del theirs
    found = median_times(ours, args.steps, 50)
    print(f"symrt, lazy:    {found['lazy'] * 1e6:10,.0f} us a step")
    print(
        f"symrt, dense:   {found['dense'] * 1e6:10,.0f} us a step, {found['dense'] / found['lazy']:.2f} times as long"
    )
    return int(not is_equal)


if __name__ == "__main__":
    raise SystemExit(main())
