"""Times training steps of the sizes that people give a GPU, in each precision, and beside eager PyTorch if it is here.

    python -m benchmarks.gpu_steps [--batch 8192] [--rows 400000] [--seconds N] [MODEL ...]

Each model has 26 tables, and takes AdaGrad steps on batches that are already on the device. A time is the median over
five bursts of eight steps. "off" is the distance of the predictions from those of symrt in float32, as a share of their
spread. In float32 it is taken after three updates. Otherwise it is taken before any, since AdaGrad's first steps follow
each gradient's sign, and so magnify rounding.
"""

from __future__ import annotations

import argparse
import gc
import importlib.util
import itertools
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import symrt as mx

MLPERF_BAGS = (3, 2, 1, 2, 6, 1, 1, 1, 1, 7, 3, 8, 1, 6, 9, 5, 1, 1, 1, 12, 100, 27, 10, 3, 1, 1)
RATE, BATCHES, BURSTS, CHECKED_STEPS = 0.0005, 8, 5, 4
MOST_OFF = {"float32": 0.02, "tf32": 0.02, "bfloat16": 0.1}
CROSS_RANK = 512

Run = tuple[Callable[[int], None], Callable[[], np.ndarray]]  # takes a step; waits for the latest predictions


@dataclass(frozen=True)
class Model:
    bags: tuple[int, ...]  # the ids that a row has for each table
    width: int
    hidden: tuple[int, ...] = ()
    crosses: int = 0
    drops: bool = False  # it has BatchNorm and Dropout
    grows: bool = False

    def layers(self) -> dict[str, tuple[int, int]]:
        """Each one's outputs and inputs."""
        joined, found = len(self.bags) * self.width, {}
        for number in range(self.crosses):
            found |= {f"down{number}": (CROSS_RANK, joined), f"up{number}": (joined, CROSS_RANK)}
        pairs = enumerate(itertools.pairwise((joined, *self.hidden, 1)))
        return found | {f"top{number}": (outputs, inputs) for number, (inputs, outputs) in pairs}

    def scores(self, joined: Any, layer: Callable[[str, Any], Any], between: Callable[[Any], Any]) -> Any:
        x = joined
        for number in range(self.crosses):
            x = joined * layer(f"up{number}", layer(f"down{number}", x)) + x
        for number in range(len(self.hidden)):
            x = between(layer(f"top{number}", x))
        return layer(f"top{len(self.hidden)}", x)


MODELS = {
    "bags": Model(MLPERF_BAGS, 128),
    "narrow": Model((1,) * 26, 16, (256, 128)),
    "dcn": Model(MLPERF_BAGS, 128, (1024, 1024, 512, 256), crosses=3),
    "dropout": Model((1,) * 26, 16, (256, 128), drops=True),
    "growing": Model((1,) * 26, 16, (256, 128), grows=True),
}


class Work:
    """A model's batches and first weights, on the host. All the tables start alike."""

    def __init__(self, model: Model, batch: int, rows: int) -> None:
        rng = np.random.default_rng(0)
        self.model, self.batch, self.rows = model, batch, rows
        # A few ids are very common, and those are spread over the table.
        self.ids = [
            [(rows ** rng.random((batch, size))).astype(np.int64) * 7919 % rows for size in model.bags]
            for _ in range(BATCHES)
        ]
        self.labels = [np.float32(ids[-1][:, 0] % 2) for ids in self.ids]
        self.table = rng.standard_normal((rows, model.width), np.float32) * np.float32(0.02)
        self.dense = {}
        for name, shape in model.layers().items():
            self.dense[f"{name}_weight"] = rng.standard_normal(shape, np.float32) * shape[1] ** -0.5
            self.dense[f"{name}_bias"] = np.zeros(shape[0], np.float32)


def in_symrt(work: Work, precision: str, ctx: mx.Context) -> Run:
    sym, model, names = mx.sym, work.model, [f"ids{number}" for number in range(len(work.model.bags))]
    declared = {"grow": True, "init": mx.init.Normal(0.02)} if model.grows else {"sparse_grad": True}
    sizes = {"input_dim": 2**62 if model.grows else work.rows, "output_dim": model.width}
    pooled = [
        sym.EmbeddingBag(sym.var(name, dtype="int64"), sym.var(f"{name}_weight", **declared), mode="sum", **sizes)
        for name in names
    ]
    scores = model.scores(
        sym.concat(*pooled),
        lambda name, x: sym.FullyConnected(x, num_hidden=model.layers()[name][0], name=name),
        (lambda x: sym.Dropout(sym.relu(sym.BatchNorm(x)), p=0.1)) if model.drops else sym.relu,
    )
    mx.random.seed(0)
    module = mx.mod.Module(sym.LogisticRegressionOutput(scores, sym.var("label")), names, ["label"], context=ctx)
    inputs = [mx.io.DataDesc(name, ids.shape, "int64") for name, ids in zip(names, work.ids[0])]
    module.bind(inputs, [("label", (work.batch,))], precision=precision)
    start = {name: mx.nd.array(value) for name, value in work.dense.items()}
    if not model.grows:
        start |= dict.fromkeys((f"{name}_weight" for name in names), mx.nd.array(work.table, ctx))
    module.init_params(arg_params=start, allow_missing=True)
    module.init_optimizer(None, "adagrad", {"learning_rate": RATE, "eps": 1e-7})
    batches = [
        mx.io.DataBatch([mx.nd.array(one, ctx, "int64") for one in ids], [mx.nd.array(labels, ctx)])
        for ids, labels in zip(work.ids, work.labels)
    ]

    def step(number: int) -> None:
        module.forward_backward(batches[number % BATCHES])
        module.update()

    return step, lambda: module.get_outputs()[0].asnumpy().ravel()


def in_pytorch(work: Work, precision: str, ctx: mx.Context) -> Run:
    """The tables are stacked into one, as a careful user does."""
    import torch
    from torch.nn import functional

    device, bags = "cuda" if ctx.device_type == "gpu" else "cpu", work.model.bags
    torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    table = torch.tensor(work.table, device=device).repeat(len(bags), 1).requires_grad_()
    dense = {name: torch.tensor(value, device=device, requires_grad=True) for name, value in work.dense.items()}
    groups = [{"params": [table]}, {"params": list(dense.values())}]
    optimizer = torch.optim.Adagrad(groups, RATE, initial_accumulator_value=1e-7, eps=0)
    starts = torch.tensor(np.cumsum([0, *bags * work.batch])[:-1], device=device)
    stacked = [np.hstack([one + number * work.rows for number, one in enumerate(ids)]).ravel() for ids in work.ids]
    batches = [[torch.tensor(one, device=device) for one in pair] for pair in zip(stacked, work.labels)]
    latest = []

    def layer(name: str, x: Any) -> Any:
        return functional.linear(x, dense[f"{name}_weight"], dense[f"{name}_bias"])

    def step(number: int) -> None:
        ids, labels = batches[number % BATCHES]
        joined = functional.embedding_bag(ids, table, starts, mode="sum", sparse=True).view(work.batch, -1)
        with torch.autocast(device, torch.bfloat16, precision == "bfloat16"):
            scores = work.model.scores(joined, layer, torch.relu)[:, 0].float()
        functional.binary_cross_entropy_with_logits(scores, labels).backward()
        optimizer.step()
        optimizer.zero_grad()
        latest[:] = [scores.detach()]

    return step, lambda: latest[0].sigmoid().cpu().numpy()


def has_pytorch(ctx: mx.Context) -> bool:
    if importlib.util.find_spec("torch") is None:
        return False
    return ctx.device_type == "cpu" or bool(importlib.import_module("torch").cuda.is_available())


def give_back_memory(ctx: mx.Context) -> None:
    """Each library keeps what it has freed, which the other then cannot have."""
    gc.collect()
    if ctx.device_type == "gpu":
        importlib.import_module("cupy").get_default_memory_pool().free_all_blocks()
        if "torch" in sys.modules:
            sys.modules["torch"].cuda.empty_cache()


def measure(run: Run, bursts: int) -> tuple[list[np.ndarray], float]:
    """The predictions of the first few steps, and the seconds that a step takes."""
    (step, predictions), checked, times = run, [], []
    for number in range(CHECKED_STEPS):
        step(number)
        checked.append(predictions())
    for _ in range(bursts):
        start = time.perf_counter()
        for number in range(BATCHES):
            step(number)
        predictions()
        times.append((time.perf_counter() - start) / BATCHES)
    return checked, float(np.median(times))


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=list(MODELS), metavar="MODEL", help=", ".join(MODELS))
    parser.add_argument("--batch", type=int, default=8192)
    parser.add_argument("--rows", type=int, default=400_000, help="in each table")
    parser.add_argument("--bursts", type=int, default=BURSTS)
    parser.add_argument("--device", choices=("gpu", "cpu"), default="gpu")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="after which no run starts, and it fails")
    args = parser.parse_args(arguments)
    ctx, deadline, is_right = mx.Context(args.device), time.monotonic() + args.seconds, True
    for name in args.models:
        work, expected = Work(MODELS[name], args.batch, args.rows), None
        has_peer = has_pytorch(ctx) and not (work.model.drops or work.model.grows)  # those draw their own numbers
        sides = {"symrt": in_symrt} | ({"PyTorch": in_pytorch} if has_peer else {})
        for precision, most_off in MOST_OFF.items():
            cells = []
            for side, prepare in sides.items():
                if time.monotonic() > deadline:
                    print(f"Stopped after {args.seconds:.0f} seconds, before {name} in {precision}.")
                    return 1
                got, seconds = measure(prepare(work, precision, ctx), args.bursts)
                give_back_memory(ctx)
                expected = got if expected is None else expected
                at = -1 if precision == "float32" else 0
                off = np.linalg.norm(got[at] - expected[at]) / np.linalg.norm(expected[at] - expected[at].mean())
                cells.append(f"{side} {seconds * 1e3:.3f} ms (off {off:.0e}{'' if off <= most_off else ', WRONG'})")
                is_right = is_right and bool(off <= most_off)
            print(f"{name:8} {precision:9}", "  ".join(cells), flush=True)
    return int(not is_right)


if __name__ == "__main__":
    sys.exit(main())
