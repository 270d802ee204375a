"""The workloads in JAX. A step is one jitted function, whose tables and states are donated and changed in place.

JAX has no sparse gradient, so a step gathers the rows of each table, differentiates by those, and scatters the update.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.sparse
from jax import numpy as jnp
from jax.experimental.sparse import BCSR

from benchmarks.workloads import FIELDS, STATES, TEMPERATURE, TOWERS, Model, Operation, layer_names

Arrays = dict[str, Any]


class Padded(NamedTuple):
    """A CSR matrix as rows of one length. The filling has the value 0, in a column past the last."""

    columns: Any
    values: Any


def _padded(matrix: Any, length: int) -> Padded:
    is_real = np.arange(length) < np.diff(matrix.indptr)[:, None]
    columns, values = np.full(is_real.shape, matrix.shape[1], np.int32), np.zeros(is_real.shape, np.float32)
    columns[is_real], values[is_real] = matrix.indices, matrix.data
    return Padded(jnp.asarray(columns), jnp.asarray(values))


def _put_all(values: list[Any]) -> list[Any]:
    """One input's batches, all of one shape, so that the step is compiled once."""
    if not scipy.sparse.issparse(values[0]):
        return list(map(jnp.asarray, values))
    length = max(np.diff(matrix.indptr).max() for matrix in values)
    return [_padded(matrix, length) for matrix in values]


def _rows(table: Any, ids: Any) -> Any:
    return table.at[ids].get(mode="clip")


def _sum_repeats(owners: Any, ids: Any, terms: Any) -> tuple[Any, Any, Any]:
    """Gives `owners`, the ids with all but one copy of each moved out of range, and the sums at the copies that stay.

    `owners` is scratch space, with a place for each row of the table. That is much faster here than sorting.
    """
    ids, numbers = ids.ravel(), jnp.arange(ids.size)
    owners = owners.at[ids].set(numbers, mode="drop")
    owner = owners.at[ids].get(mode="fill", fill_value=ids.size)
    sums = jax.ops.segment_sum(terms.reshape(ids.size, -1), owner, ids.size)
    return owners, jnp.where(owner == numbers, ids, len(owners)), sums


def _layers(p: Arrays, prefix: str, x: Any, activation: Any = jax.nn.relu) -> Any:
    for number, name in enumerate(layer_names(p, prefix)):
        x = (activation(x) if number else x) @ p[f"{name}_weight"].T + p[f"{name}_bias"]
    return x


def _scores(kind: str, p: Arrays, batch: Arrays) -> Any:
    """In `p`, a table stands for the rows that the batch reads."""
    if kind == "mf":
        return (p["u_weight"] * p["i_weight"]).sum(1)
    if kind == "gcn":
        hidden = jax.nn.relu(batch["adj"] @ (batch["x"] @ p["g0_weight"]))
        return batch["adj"] @ (hidden @ p["g1_weight"])
    if kind == "dlrm":
        bottom = jax.nn.relu(_layers(p, "bottom", batch["numbers"]))
        vectors = jnp.concatenate([bottom[:, None], p["e_weight"]], 1)
        pairs = (vectors @ vectors.mT)[:, *np.triu_indices(FIELDS + 1, 1)]
        return _layers(p, "top", jnp.concatenate([bottom, pairs], 1))[:, 0]
    if kind == "ffm":
        vectors = p["latent_weight"].reshape(len(batch["label"]), FIELDS, FIELDS, -1)
        pairs = jnp.triu((vectors * vectors.swapaxes(1, 2)).sum(3), 1)
        return pairs.sum((1, 2)) + p["linear_weight"].sum((1, 2)) + p["b_bias"]
    if kind == "two_tower":
        p = p | {"history_weight": p["history_weight"].mean(1)}
        inputs = {tower: jnp.concatenate([p[f"{name}_weight"] for name in TOWERS[tower]], 1) for tower in TOWERS}
        ends = [_layers(p, tower, x, jax.nn.elu) for tower, x in inputs.items()]
        queries, candidates = (end * jax.lax.rsqrt((end * end).sum(1, keepdims=True)) for end in ends)
        return queries @ candidates.T / TEMPERATURE
    values = batch["x"].values
    logit = (p["w_weight"][:, :, 0] * values).sum(1) + p["b_bias"]
    if kind == "fm":
        terms = p["v_weight"] * values[:, :, None]
        return logit + 0.5 * (jnp.square(terms.sum(1)).sum(1) - jnp.square(terms).sum((1, 2)))
    if kind == "wide_deep":
        return logit + _layers(p, "fc", p["e_weight"].reshape(len(logit), -1))[:, 0]
    return logit


def _loss(model: Model, p: Arrays, batch: Arrays) -> tuple[Any, Any]:
    """The loss and the prediction."""
    scores, label = _scores(model.kind, p, batch), batch["label"]
    if model.loss == "squares":
        return 0.5 * jnp.square(scores - label).mean(), scores
    if model.loss == "softmax":
        right = jnp.take_along_axis(scores, label.astype(int)[:, None], 1)[:, 0]
        return (jax.nn.logsumexp(scores, 1) - right).mean(), jax.nn.softmax(scores)
    return (jax.nn.softplus(scores) - label * scores).mean(), jax.nn.sigmoid(scores)


def _rule(model: Model, count: Any, grad: Any, states: list[Any]) -> tuple[Any, list[Any]]:
    """What to add to the weight, and the new states."""
    if model.optimizer == "sgd":
        return -model.lr * grad, []
    if model.optimizer == "adagrad":
        history = states[0] + grad * grad
        return -model.lr * grad * jax.lax.rsqrt(history + 1e-7), [history]
    mean, variance = 0.9 * states[0] + 0.1 * grad, 0.999 * states[1] + 0.001 * grad * grad
    rate = model.lr * jnp.sqrt(1 - 0.999**count) / (1 - 0.9**count)
    return -rate * mean / (jnp.sqrt(variance) + 1e-8), [mean, variance]


class Held(NamedTuple):
    weight: Any
    states: list[Any]
    owners: Any  # for `_sum_repeats`


def _updated(model: Model, count: Any, held: Held, grad: Any, ids: Any) -> Held:
    weight, states, owners = held
    if ids is None:
        change, states = _rule(model, count, grad, states)
        return Held(weight + change, states, owners)
    if states:
        owners, ids, grad = _sum_repeats(owners, ids, grad)
    old = [_rows(state, ids) for state in states]
    change, new = _rule(model, count, grad, old)
    states = [state.at[ids].add(after - before, mode="drop") for state, after, before in zip(states, new, old)]
    return Held(weight.at[ids].add(change, mode="drop"), states, owners)


class Training:
    def __init__(self, model: Model) -> None:
        self._model = model = model.with_one_table()
        inputs = {name: [batch[name] for batch in model.batches] for name in model.batches[0]}
        if model.kind == "gcn":  # its rows are too uneven to pad
            put = {name: list(map(BCSR.from_scipy_sparse, inputs.pop(name))) for name in ("adj", "x")}
        else:
            put = {}
        put |= {name: _put_all(values) for name, values in inputs.items()}
        self._batches = [dict(zip(put, batch)) for batch in zip(*put.values())]
        self._tables = {} if model.kind == "gcn" else model.tables
        self._held, self._count = {}, 0
        for name, value in model.params.items():
            states = [jnp.zeros(value.shape) for _ in range(STATES[model.optimizer])]
            owners = jnp.zeros(len(value), int) if states and name in self._tables else None
            self._held[name] = Held(jnp.array(value), states, owners)
        self._train = jax.jit(self._traced_step, donate_argnums=0)

    def _traced_step(self, held: dict[str, Held], count: Any, batch: Arrays) -> tuple[dict[str, Held], Any]:
        given = {name: batch[source] for name, source in self._tables.items()}
        ids = {name: x.columns if isinstance(x, Padded) else x.astype(int) for name, x in given.items()}
        p = {name: _rows(one.weight, ids[name]) if name in ids else one.weight for name, one in held.items()}
        grads, prediction = jax.grad(functools.partial(_loss, self._model), has_aux=True)(p, batch)
        return {name: _updated(self._model, count, held[name], grads[name], ids.get(name)) for name in held}, prediction

    def step(self, number: int) -> None:
        self._count += 1
        self._held, self._last = self._train(self._held, self._count, self._batches[number % len(self._batches)])

    def wait(self) -> None:
        jax.block_until_ready((self._held, self._last))

    def result(self) -> np.ndarray:
        return np.array(self._last)


@functools.partial(jax.jit, static_argnums=0, donate_argnums=1)
def _differentiate(kind: str, kept: Any, w: Any, x: Any, head: Any) -> tuple[Any, Any]:
    """The output, which is returned so that it is computed, and the gradient. `kept` is that of the step before."""
    if kind == "csr_dot":
        out, pull = jax.vjp(lambda rows: (rows * x.values[:, :, None]).sum(1), _rows(w, x.columns))
        return out, _sum_repeats(kept[0], x.columns, pull(head)[0])
    forward = {
        "embedding_grad": lambda w: _rows(w, x.astype(int)),
        "topk_grad": lambda w: jax.lax.top_k(w.swapaxes(1, 2), 10)[0].swapaxes(1, 2),
        "softmax_grad_add": jax.nn.softmax,
        "broadcast_grad": lambda w: x * w,
    }[kind]
    out, pull = jax.vjp(forward, w)
    return out, pull(head)[0] + kept if kind == "softmax_grad_add" else pull(head)[0]


class Differentiation:
    def __init__(self, operation: Operation) -> None:
        self._kind, self._w, self._head = operation.kind, jnp.asarray(operation.w), jnp.asarray(operation.head)
        self._xs = _put_all(operation.xs) if operation.xs else [None]
        self._grad = (jnp.zeros(len(self._w), int),) if self._kind == "csr_dot" else jnp.zeros(self._w.shape)

    def step(self, number: int) -> None:
        x = self._xs[number % len(self._xs)]
        self._out, self._grad = _differentiate(self._kind, self._grad, self._w, x, self._head)

    def wait(self) -> None:
        jax.block_until_ready((self._out, self._grad))

    def result(self) -> np.ndarray:
        if self._kind != "csr_dot":
            return np.array(self._grad)
        _, rows, sums = self._grad
        return np.array(jnp.zeros(self._w.shape).at[rows].set(sums, mode="drop"))


def prepare(workload: Model | Operation, device: str) -> Training | Differentiation:
    return Training(workload) if isinstance(workload, Model) else Differentiation(workload)
