"""The inputs of the timed workloads. They use only NumPy and SciPy, so that every framework gets the same bytes."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import scipy.sparse

MODELS = ("linear_b64", "linear_b2048", "fm_b1024", "mf_b1024", "wide_deep_b1024", "gcn")
RECOMMENDERS = ("dlrm_b1024", "ffm_b1024", "two_tower_b1024")  # models that need many more operators than those
OPERATORS = ("csr_dot", "embedding_grad", "topk_grad", "softmax_grad_add", "broadcast_grad")

FIELDS = 26  # the ids in a row of a click log
TOWERS = {"query": ("user", "history"), "candidate": ("item", "category")}  # the inputs of each
TEMPERATURE = 0.1  # of the two-tower model's softmax
STATES = {"sgd": 0, "adagrad": 1, "adam": 2}  # the arrays that an optimizer keeps for a weight


@dataclass(frozen=True)
class Model:
    """A step is forward, backward and update, on the next batch."""

    kind: str
    params: dict[str, np.ndarray]
    batches: list[dict[str, Any]]  # the inputs by name, and "label"
    optimizer: str
    lr: float
    tables: dict[str, str]  # the input that reads each. A table "e3_weight" is read by column 3 of its input.
    loss: str = "logistic"  # or "squares" or "softmax"
    constants: dict[str, np.ndarray] = field(default_factory=dict)

    def with_one_table(self) -> Model:
        """The same model with the fields' tables stacked as "e_weight", which is faster in PyTorch and JAX."""
        if "e0_weight" not in self.params:
            return self
        names = [f"e{number}_weight" for number in range(FIELDS)]
        params = {name: value for name, value in self.params.items() if name not in names}
        params["e_weight"] = np.concatenate([self.params[name] for name in names])
        first_rows = np.arange(FIELDS) * len(self.params["e0_weight"])
        batches = [batch | {"ids": np.int64(batch["ids"]) + first_rows} for batch in self.batches]
        tables = {name: source for name, source in self.tables.items() if name not in names} | {"e_weight": "ids"}
        return replace(self, params=params, batches=batches, tables=tables)


def layer_names(params: Mapping[str, Any], prefix: str) -> list[str]:
    """The dense layers of one stack, in order."""
    return [f"{prefix}{number}" for number in range(len(params)) if f"{prefix}{number}_bias" in params]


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

    def layers(self, prefix: str, *widths: int) -> dict[str, np.ndarray]:
        """The first width is that of the input."""
        params = {}
        for number, (inputs, outputs) in enumerate(itertools.pairwise(widths)):
            params[f"{prefix}{number}_weight"] = self.normal(outputs, inputs, std=inputs**-0.5)
            params[f"{prefix}{number}_bias"] = np.zeros(outputs, np.float32)
        return params

    def field_tables(self, rows: int) -> dict[str, np.ndarray]:
        return {f"e{number}_weight": self.normal(rows, 16, std=0.05) for number in range(FIELDS)}


def _click_model(kind: str, batch: int, draw: _Draws, scale: float, count: int) -> Model:
    features, rows = int(1_000_000 * scale), int(100_000 * scale)
    truth = draw.normal(features)
    batches = [
        {"x": x, "label": np.float32(x @ truth > 0)} for x in (draw.csr(batch, features, 39) for _ in range(count))
    ]
    params = {"w_weight": draw.normal(features, 1, std=0.01), "b_bias": np.zeros(1, np.float32)}
    tables = {"w_weight": "x"}
    if kind == "linear":
        return Model(kind, params, batches, "sgd", 1.0, tables)
    if kind == "fm":
        params["v_weight"] = draw.normal(features, 16, std=0.01)
        return Model(kind, params, batches, "adam", 0.003, tables | {"v_weight": "x"})
    fields = draw.field_tables(rows)
    params |= fields | draw.layers("fc", FIELDS * 16, 64, 32, 1)
    batches = [inputs | {"ids": np.float32(draw.ids(rows, batch, FIELDS))} for inputs in batches]
    return Model(kind, params, batches, "adagrad", 0.01, tables | dict.fromkeys(fields, "ids"))


def _clicks(ids: np.ndarray) -> dict[str, np.ndarray]:
    return {"ids": np.float32(ids), "label": np.float32(np.sin(ids).sum(axis=1) > 0)}


def _dlrm(batch: int, draw: _Draws, scale: float, count: int) -> Model:
    rows, vectors = int(100_000 * scale), FIELDS + 1
    batches = [{"numbers": draw.normal(batch, 13)} | _clicks(draw.ids(rows, batch, FIELDS)) for _ in range(count)]
    pairs = np.float32(np.flatnonzero(np.triu(np.ones((vectors, vectors)), 1)))
    fields = draw.field_tables(rows)
    params = fields | draw.layers("bottom", 13, 64, 16) | draw.layers("top", 16 + len(pairs), 128, 64, 1)
    return Model("dlrm", params, batches, "adagrad", 0.01, dict.fromkeys(fields, "ids"), constants={"pairs": pairs})


def _field_aware_machine(batch: int, draw: _Draws, scale: float, count: int) -> Model:
    rows = int(10_000 * scale)  # for each field
    batches = [_clicks(draw.ids(rows, batch, FIELDS) + np.arange(FIELDS) * rows) for _ in range(count)]
    tables = {
        "linear_weight": draw.normal(FIELDS * rows, 1, std=0.01),
        "latent_weight": draw.normal(FIELDS * rows, FIELDS * 4, std=0.05),
    }
    params = tables | {"b_bias": np.zeros(1, np.float32)}
    upper = np.triu(np.ones((1, FIELDS, FIELDS), np.float32), 1)
    return Model("ffm", params, batches, "adagrad", 0.01, dict.fromkeys(tables, "ids"), constants={"upper": upper})


def _two_towers(batch: int, draw: _Draws, scale: float, count: int) -> Model:
    """Each user's own item is to score highest among the items of the batch."""
    items, categories = int(100_000 * scale), int(1000 * scale)
    heights = {"user": int(500_000 * scale), "history": items, "item": items, "category": categories}
    batches = []
    for _ in range(count):
        user, history = draw.ids(heights["user"], batch), draw.ids(items, batch, 20)
        ids = {"user": user, "history": history, "item": history[:, 0], "category": history[:, 0] % categories}
        batches.append({name: np.float32(value) for name, value in (ids | {"label": np.arange(batch)}).items()})
    params = {f"{name}_weight": draw.normal(height, 32, std=0.1) for name, height in heights.items()}
    for tower in TOWERS:
        params |= draw.layers(tower, 64, 128, 32)
    tables = {f"{name}_weight": name for name in heights}
    return Model("two_tower", params, batches, "adagrad", 0.01, tables, "softmax")


def _factorization(batch: int, draw: _Draws, scale: float, count: int) -> Model:
    sizes = {"u": int(480_000 * scale), "i": int(18_000 * scale)}
    pairs = [{name: np.float32(draw.ids(size, batch)) for name, size in sizes.items()} for _ in range(count)]
    batches = [pair | {"label": np.sin(pair["u"]) * np.cos(pair["i"])} for pair in pairs]
    params = {f"{name}_weight": draw.normal(size, 64, std=0.1) for name, size in sizes.items()}
    return Model("mf", params, batches, "adagrad", 0.02, {"u_weight": "u", "i_weight": "i"}, "squares")


def _graph_network(draw: _Draws, scale: float) -> Model:
    nodes, words, classes = int(20_000 * scale), 2000, 8
    links = draw.csr(nodes, nodes, 5)
    links = (links + links.T + scipy.sparse.identity(nodes)).sign()
    damping = scipy.sparse.diags(1 / np.sqrt(links.getnnz(axis=1)))
    adj, x = scipy.sparse.csr_matrix(damping @ links @ damping, dtype=np.float32), draw.csr(nodes, words, 30)
    label = np.float32((adj @ (x @ draw.normal(words, classes))).argmax(axis=1))
    params = {"g0_weight": draw.normal(words, 32, std=0.1), "g1_weight": draw.normal(32, classes, std=0.2)}
    batches = [{"adj": adj.sorted_indices(), "x": x, "label": label}]
    return Model("gcn", params, batches, "adam", 0.01, {"g0_weight": "x"}, "softmax")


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
    makers = {"mf": _factorization, "dlrm": _dlrm, "ffm": _field_aware_machine, "two_tower": _two_towers}
    return makers.get(kind, functools.partial(_click_model, kind))(batch, draw, scale, batches)
