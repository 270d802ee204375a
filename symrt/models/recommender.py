"""A recommender for implicit feedback: purchases, clicks or plays."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse

import symrt as mx
from symrt.models import saving
from symrt.models.devices import context_of
from symrt.models.errors import BadValue, check_count, check_real
from symrt.models.ids import UNKNOWN, Ids, asked_ids
from symrt.models.interactions import read_interactions
from symrt.models.ranker import Ranker, saved_ids
from symrt.models.related import related_items
from symrt.models.towers import learn_vectors


class _Fitted(NamedTuple):
    users: Ids
    items: Ids
    user_vectors: np.ndarray
    item_vectors: np.ndarray
    chosen: Any  # users by items
    related: Any  # Items by items, and a last row of popularity. As a CSRNDArray, a search need not copy it.
    energies: np.ndarray  # the squared length of each item's row of `related`


@dataclasses.dataclass(eq=False)
class Recommender(Ranker):
    """Ranks items for each user, from which items the users chose.

    A score is the cosine of the user's and the item's learned vectors, plus `related_weight` times how closely the item
    is related to those that the user chose. Items are related if the same users choose them.

    Parameters
    ----------
    factors : int
        The length of a vector.
    epochs : int
        The passes over the interactions.
    learning_rate : float
        Adam's first rate, which falls linearly to 0.
    negatives : int
        The random items in the softmax that the vectors are trained on.
    temperature : float
        What that softmax divides the cosines by.
    related : int
        How many of its closest items each item keeps. With 0, only the vectors count.
    related_weight : float
        The weight of those items in a score.
    device : str or Context
        Where the vectors are trained, and the items are searched.
    precision : str
        "float32", "tf32" or "bfloat16": what a GPU rounds the vectors to when it multiplies them in training.
    progress : bool, optional
        Whether to show a bar, by default only on a terminal.
    random_state : int, optional
        The seed.
    read_options : dict, optional
        Options of `mx.io.read_tables`, for every file that `fit` is given.
    """

    factors: int = 192
    _: dataclasses.KW_ONLY
    epochs: int = 20
    learning_rate: float = 0.1
    negatives: int = 1024
    temperature: float = 0.1
    related: int = 200
    related_weight: float = 2.0
    device: Any = "cpu"
    precision: str = "float32"
    progress: bool | None = None
    random_state: int | None = None
    read_options: Mapping[str, Any] | None = None

    def fit(
        self, interactions: Any, *, columns: Any = None, user_features: Any = None, item_features: Any = None
    ) -> Self:
        """Learn afresh which users chose which items.

        Parameters
        ----------
        interactions : sparse matrix, table or path
            A matrix of users by items, or a row for each choice.
        columns : pair of names, optional
            A table's column of users and its column of items. A table of only two needs none if their names tell which
            is which, or if they have no names and the users come first.
        user_features, item_features : table or path, optional
            What an `Encoder` reads. Beside a table they have the same column of ids, and may describe new users or
            items. Beside a matrix they have a row for each user or item, and may be matrices too.
        """
        self._check_settings()
        context, rng = context_of(self.device), np.random.default_rng(self.random_state)
        chosen, users, items = read_interactions(interactions, columns, user_features, item_features, self.read_options)
        vectors = learn_vectors(self, chosen, users.features, items.features, context, rng)
        count, popularity = len(items.ids), chosen.sum(axis=0)
        related = related_items(chosen, self.related, rng) if self.related else scipy.sparse.csr_array((count, count))
        last_row = scipy.sparse.csr_array(popularity[None] / popularity.max())
        related = mx.nd.array(scipy.sparse.vstack([related, last_row], "csr"), mx.cpu(), "float32")
        self._keep(users.ids, items.ids, *vectors, chosen, related)
        return self

    def recommend(self, users: Any, k: int = 10, *, exclude_seen: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """The `k` best items of each user and their scores, best first: matrices for a list, and vectors for one user.

        If too few items are left, the last scores are -inf, and their items are None among texts and -1 among numbers.

        Parameters
        ----------
        users : id or list of ids
            A new user, or one of whom nothing is known, gets the most popular items.
        k : int
            The number of items for each user.
        exclude_seen : bool
            Whether to leave out the items that the user chose.
        """
        ids, is_one = asked_ids("users", users)
        rows = self._fitted.users.asked_places(ids, allows_new=True)
        vectors, histories = self._fitted.user_vectors[rows], self._fitted.chosen[rows]
        is_new = rows == UNKNOWN
        vectors[is_new] = 0
        histories.data[is_new.repeat(np.diff(histories.indptr))] = 0
        return self._search(vectors, histories, exclude_seen, k, is_one)

    def similar_items(self, items: Any, k: int = 10) -> tuple[np.ndarray, np.ndarray]:
        """For each item, the `k` others that are most like it, and their scores, as `recommend` gives them.

        Parameters
        ----------
        items : id or list of ids
            Each must be among `items_`.
        k : int
            The number of others for each item.
        """
        ids, is_one = asked_ids("items", items)
        rows, shape = self._fitted.items.asked_places(ids, allows_new=False), (len(ids), len(self._fitted.items))
        itself = scipy.sparse.csr_array((np.ones(len(rows), np.float32), rows, np.arange(len(rows) + 1)), shape)
        return self._search(self._fitted.item_vectors[rows], itself, True, k, is_one)

    @property
    def user_vectors_(self) -> np.ndarray:
        """A row for each of `users_`, of length 1, or 0 if nothing is known of the user."""
        return self._fitted.user_vectors

    @property
    def item_vectors_(self) -> np.ndarray:
        """The same for `items_`."""
        return self._fitted.item_vectors

    def save(self, path: Any) -> None:
        """Write one file, atomically. `symrt.models.load` reads it.

        Parameters
        ----------
        path
            A path, or a binary file object.
        """
        fitted = self._fitted
        state = {
            "user_vectors": fitted.user_vectors,
            "item_vectors": fitted.item_vectors,
            "chosen": mx.nd.array(fitted.chosen, mx.cpu()),
            "related": fitted.related,
        }
        saving.save(path, "Recommender", self._shared_state() | state)

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        model = cls(**state["settings"])
        model._check_settings()
        users, items = saved_ids(state)
        arrays = [state[name] for name in ("user_vectors", "item_vectors", "chosen", "related")]
        width, count = arrays[0].shape[-1], len(items)
        if [x.shape for x in arrays] != [(len(users), width), (count, width), (len(users), count), (count + 1, count)]:
            raise BadValue("its arrays do not fit its users and items")
        chosen = scipy.sparse.csr_array(arrays[2].asscipy())
        model._keep(users, items, arrays[0], arrays[1], chosen, arrays[3].as_in_context(mx.cpu()))
        return model

    def _check_settings(self) -> None:
        super()._check_settings()
        check_count("epochs", self.epochs)
        check_count("related", self.related, least=0)
        check_real("related_weight", self.related_weight)

    def _keep(
        self, users: Ids, items: Ids, user_vectors: np.ndarray, item_vectors: np.ndarray, chosen: Any, related: Any
    ) -> None:
        energies = np.asarray(related.asscipy().power(2).sum(axis=1)).ravel()[:-1]
        self._state = _Fitted(users, items, user_vectors, item_vectors, chosen, related, energies)

    def _search(
        self, vectors: np.ndarray, histories: Any, excludes: bool, k: int, is_one: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        fitted = self._fitted
        # Scaled so, the related items of a long history and of a short one weigh about the same against a cosine.
        lengths = np.sqrt(histories @ fitted.energies)
        weighted = histories.copy()
        weighted.data *= (self.related_weight / np.where(lengths > 0, lengths, 1)).repeat(np.diff(histories.indptr))
        is_unknown = scipy.sparse.csr_array(~vectors.any(axis=1, keepdims=True), dtype=np.float32)
        item_vectors, related = self._on_device(fitted.item_vectors, fitted.related)
        plus = scipy.sparse.hstack([weighted, is_unknown], "csr"), related
        places, scores = mx.retrieval.top_k(vectors, item_vectors, k, histories if excludes else None, plus)
        return self._answer(places, scores, is_one)
