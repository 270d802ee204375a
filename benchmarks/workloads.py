"""The inputs of the timed workloads. They use only NumPy and SciPy, so that every framework gets the same bytes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

FIELDS, HIDDEN = 26, (64, 32, 1)  # of the wide and deep model
MODELS = ("linear_b64", "linear_b2048", "fm_b1024", "mf_b1024", "wide_deep_b1024", "gcn")
OPERATORS = ("csr_dot", "embedding_grad", "topk_grad", "softmax_grad_add", "broadcast_grad")


@dataclass(frozen=True)
class Model:
    """A step is forward, backward and update, on the next batch."""

    kind: str
    params: dict[str, np.ndarray]
    batches: list[dict[str, Any]]  # the inputs by name, and "label"
    optimizer: str
    lr: float


@dataclass(frozen=True)
class Operation:
    """A step is one operator's forward pass on `w` and the next of `xs`, and its gradient by `w`."""

    kind: str
    w: np.ndarray
    xs: list[Any]
    head: np.ndarray


class _Draws:
    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)

    def normal(self, *shape: int, std: float = 1.0) -> np.ndarray:
        return self.rng.standard_normal(shape, np.float32) * np.float32(std)

    def ids(self, size: int, *shape: int) -> np.ndarray:
        """A few ids are very common, as in click logs, and those are spread over the table."""
        return (size ** self.rng.random(shape)).astype(np.int64) * 7919 % size

    def csr(self, height: int, width: int, per_row: int) -> Any:
        where = np.arange(height).repeat(per_row), self.ids(width, height * per_row)
        values = self.rng.uniform(0.1, 0.3, height * per_row).astype(np.float32)
        return scipy.sparse.csr_matrix((values, where), (height, width))


def _click_model(kind: str, batch: int, draw: _Draws, scale: float, count: int) -> Model:
    features, rows = int(1_000_000 * scale), int(100_000 * scale)
    truth = draw.normal(features)
    batches = [
        {"x": x, "label": np.float32(x @ truth > 0)} for x in (draw.csr(batch, features, 39) for _ in range(count))
    ]
    params = {"w_weight": draw.normal(features, 1, std=0.01), "b_bias": np.zeros(1, np.float32)}
    if kind == "linear":
        return Model(kind, params, batches, "sgd", 1.0)
    if kind == "fm":
        return Model(kind, params | {"v_weight": draw.normal(features, 16, std=0.01)}, batches, "adam", 0.003)
    params |= {f"e{field}_weight": draw.normal(rows, 16, std=0.05) for field in range(FIELDS)}
    for layer, (inputs, outputs) in enumerate(zip((FIELDS * 16, *HIDDEN), HIDDEN)):
        params[f"fc{layer}_weight"] = draw.normal(outputs, inputs, std=inputs**-0.5)
        params[f"fc{layer}_bias"] = np.zeros(outputs, np.float32)
    batches = [inputs | {"ids": np.float32(draw.ids(rows, batch, FIELDS))} for inputs in batches]
    return Model(kind, params, batches, "adagrad", 0.01)


def _factorization(batch: int, draw: _Draws, scale: float, count: int) -> Model:
    sizes = {"u": int(480_000 * scale), "i": int(18_000 * scale)}
    pairs = [{name: np.float32(draw.ids(size, batch)) for name, size in sizes.items()} for _ in range(count)]
    batches = [pair | {"label": np.sin(pair["u"]) * np.cos(pair["i"])} for pair in pairs]
    params = {f"{name}_weight": draw.normal(size, 64, std=0.1) for name, size in sizes.items()}
    return Model("mf", params, batches, "adagrad", 0.02)


def _graph_network(draw: _Draws, scale: float) -> Model:
    nodes, words, classes = int(20_000 * scale), 2000, 8
    links = draw.csr(nodes, nodes, 5)
    links = (links + links.T + scipy.sparse.identity(nodes)).sign()
    damping = scipy.sparse.diags(1 / np.sqrt(links.getnnz(axis=1)))
    adj, x = scipy.sparse.csr_matrix(damping @ links @ damping, dtype=np.float32), draw.csr(nodes, words, 30)
    label = np.float32((adj @ (x @ draw.normal(words, classes))).argmax(axis=1))
    params = {"g0_weight": draw.normal(words, 32, std=0.1), "g1_weight": draw.normal(32, classes, std=0.2)}
    return Model("gcn", params, [{"adj": adj.sorted_indices(), "x": x, "label": label}], "adam", 0.01)


def _operation(kind: str, draw: _Draws, scale: float) -> Operation:
    blocks = max(int(64 * scale), 1)
    rows, normal = blocks * 64, draw.normal
    if kind == "csr_dot":
        width = int(200_000 * scale)
        return Operation(kind, normal(width, 32), [draw.csr(rows, width, 64) for _ in range(4)], normal(rows, 32))
    if kind == "embedding_grad":
        size = int(20_000 * scale)
        ids = [np.float32(draw.ids(size, rows * 16)) for _ in range(4)]
        return Operation(kind, normal(size, 64), ids, normal(rows * 16, 64))
    if kind == "topk_grad":
        distinct = np.float32(draw.rng.permutation(rows * 1000) / 2**22)
        return Operation(kind, distinct.reshape(blocks, 1000, 64), [], normal(blocks, 10, 64))
    if kind == "softmax_grad_add":
        return Operation(kind, normal(rows, 1000), [], normal(rows, 1000))
    return Operation(kind, normal(32, 1, 32), [normal(blocks, 32, 48, 32)], normal(blocks, 32, 48, 32))


def make(name: str, scale: float = 1.0, seed: int = 0, batches: int = 16) -> Model | Operation:
    """`scale` multiplies the sizes of batches and tables."""
    draw = _Draws(seed)
    if name in OPERATORS:
        return _operation(name, draw, scale)
    if name == "gcn":
        return _graph_network(draw, scale)
    kind, _, size = name.rpartition("_b")
    batch = max(int(int(size) * scale), 1)
    return (
        _factorization(batch, draw, scale, batches) if kind == "mf" else _click_model(kind, batch, draw, scale, batches)
    )
