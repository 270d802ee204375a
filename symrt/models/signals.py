"""The signals that a recommender's score is a weighted sum of.

Each is a product of something of the user's with something of the items'. So any blend of them is one dense product and
one sparse one, which is what `mx.retrieval.top_k` searches.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

import symrt as mx
from symrt.models.choices import Choices
from symrt.models.related import reversed_links
from symrt.models.towers import unit_rows

Blend = Mapping[str, float]  # each signal's weight

_SHRINKAGE = 0.3  # of a covariance, in units of its mean variance
_SOURCES = ("own", "mean", "distinct")


class Asked(NamedTuple):
    """Some users to score the items for."""

    vectors: np.ndarray  # 0 where a user has none
    histories: Choices


class Signals:
    """The items' half of every signal. Without `regressed` it has only those of a fixed blend."""

    def __init__(
        self, choices: Choices, user_vectors: np.ndarray, item_vectors: np.ndarray, related: Any, regressed: Any
    ) -> None:
        chosen, counts = choices.matrix, choices.counts()
        recent_counts = counts if choices.times is None else choices.recent_counts()
        self.is_new = (counts == 0) & item_vectors.any(axis=1)
        tables, links = {"vector": item_vectors}, {"links": related}
        if regressed is not None:
            audiences = chosen.T @ (user_vectors * np.maximum(choices.lengths, 1, dtype=np.float32)[:, None] ** -0.5)
            tables["audience"] = unit_rows(audiences)
            links |= {"reversed": reversed_links(related, counts), "regressed": regressed}
        numbers = {
            "fallback": recent_counts / recent_counts.max(),
            "popularity": np.log(np.maximum(counts, 1)),
            "trend": np.log1p(recent_counts),
            "new": self.is_new,
        }
        self.names = [f"{source} {table}" for table in tables for source in _SOURCES] + [*links, "popularity"]
        if choices.times is not None:
            self.names += ["recent vector", "recent links", "trend"]
        self._spreads = {name: _spread_of(table[counts > 0]) for name, table in tables.items()}
        if regressed is not None and self.is_new.any():
            # A fitted blend may subtract a cosine where other signals make up for it. A new item has no others.
            tables["newcomer"] = item_vectors * self.is_new[:, None]
            tables["vector"] = item_vectors - tables["newcomer"]
        self.dense = np.column_stack([*tables.values(), *numbers.values()]).astype(np.float32)
        # As a CSRNDArray, a search need not copy it.
        self.sparse = mx.nd.array(scipy.sparse.vstack(list(links.values()), "csr"), mx.cpu(), "float32")
        width = item_vectors.shape[1]
        self._tables = {name: slice(n * width, (n + 1) * width) for n, name in enumerate(tables)}
        self._numbers = {name: len(tables) * width + n for n, name in enumerate(numbers)}
        self._energies = {name: matrix.power(2).sum(axis=1) for name, matrix in links.items()}
        self._item_vectors = item_vectors
        self._roots = np.maximum(counts, 1).astype(np.float32) ** -0.5

    def halves(self, asked: Asked, blend: Blend) -> tuple[np.ndarray, Any]:
        """The users' halves of the products with `dense` and with `sparse`."""
        chosen = asked.histories.matrix
        dense = np.zeros((chosen.shape[0], self.dense.shape[1]), np.float32)
        sparse = {name: scipy.sparse.csr_array(chosen.shape, dtype=np.float32) for name in self._energies}
        recent = asked.histories.recent() if any(name.startswith("recent") for name in blend) else None
        for name, weight in blend.items():
            source, _, target = name.rpartition(" ")
            history = recent if source == "recent" else chosen
            if target in self._numbers:
                dense[:, self._numbers[target]] = weight
            elif target in self._tables:
                vectors = asked.vectors if source == "own" else self._summary(history, source, target)
                dense[:, self._tables[target]] += weight * vectors
            else:
                sparse[target] += _scaled(history, self._energies[target], weight)
        has_vector = np.count_nonzero(asked.vectors, axis=1) > 0
        if "newcomer" in self._tables:
            means = self._summary(chosen, "mean", "vector")
            dense[:, self._tables["newcomer"]] = np.where(has_vector[:, None], asked.vectors, means)
        is_unknown = ~has_vector & (asked.histories.lengths == 0)
        dense[is_unknown] = 0
        dense[is_unknown, self._numbers["fallback"]] = 1
        return dense, scipy.sparse.hstack(list(sparse.values()), "csr")

    def top_k(self, asked: Asked, blend: Blend, k: int) -> tuple[np.ndarray, np.ndarray]:
        """The best items that are not in the histories."""
        dense, sparse = self.halves(asked, blend)
        return mx.retrieval.top_k(dense, self.dense, k, asked.histories.matrix, (sparse, self.sparse))

    def links(self, name: str) -> Any:
        """A matrix of items by items, or None if there is no such signal."""
        if name not in self._energies:
            return None
        start = list(self._energies).index(name) * len(self.dense)
        return self.sparse[start : start + len(self.dense)]

    def _summary(self, history: Any, source: str, table: str) -> np.ndarray:
        """A unit vector for each history, from its items' rows of a table."""
        weights = history.data
        if (source, table) == ("mean", "audience"):  # A rare item's audience says more of a user.
            weights = weights * self._roots[history.indices]
        # SciPy would copy the whole table, so take the rows first.
        items, places = np.unique(history.indices, return_inverse=True)
        history = scipy.sparse.csr_array((weights, places, history.indptr), (history.shape[0], len(items)))
        rows = self._item_vectors[items] if table == "vector" else self.dense[items, self._tables[table]]
        sums = history @ rows
        if source == "distinct":
            centre, precision = self._spreads[table]
            sums = (sums - (history @ rows.any(axis=1))[:, None] * centre) @ precision
        return unit_rows(sums)


def _spread_of(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Their mean, and the inverse of their covariance up to a factor."""
    centre = vectors.mean(axis=0)
    centred = vectors - centre
    scatter = (centred.T @ centred).astype(float)
    scatter /= max(scatter.diagonal().mean(), 1e-12)
    return centre, np.linalg.inv(scatter + _SHRINKAGE * np.eye(len(scatter))).astype(np.float32)


def _scaled(history: Any, energies: np.ndarray, weight: float) -> Any:
    """Scaled so, the links of a long history and of a short one weigh about the same against a cosine."""
    lengths = np.sqrt(history.power(2) @ energies)
    scaled = history.copy()
    scaled.data *= (weight / np.where(lengths > 0, lengths, np.inf)).repeat(np.diff(history.indptr))
    return scaled
