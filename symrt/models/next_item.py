"""A recommender that reads a user's events in their order."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse

import symrt as mx
from symrt.models import next_item_export, saving
from symrt.models.devices import context_of
from symrt.models.errors import BadValue, check_count, check_real
from symrt.models.events import Histories, read_events
from symrt.models.ids import UNKNOWN, Ids, asked_ids
from symrt.models.item_lists import read_lists
from symrt.models.ranker import Filters, Ranker, saved_ids
from symrt.models.transformer import Predictor, learn


class _FittedHistories(NamedTuple):
    users: Ids
    items: Ids
    histories: Histories  # one for each user
    predictor: Predictor
    epochs: int
    popularity: Any  # One row, up to 1. As a CSRNDArray, a search need not copy it.


@dataclasses.dataclass(eq=False)
class NextItemRecommender(Ranker):
    """Ranks the items that may come next in a history, with a causal transformer.

    A score is the cosine of the item's learned vector and the one that the transformer makes of the history.

    Parameters
    ----------
    factors : int
        The length of a vector.
    layers, heads : int
        The transformer's layers, and the heads of each. `heads` must divide `factors`.
    max_length : int
        How many of a history's last events it reads.
    dropout : float, optional
        By default from 0.5, for 16 events an item or fewer, down to 0.2, for 256 or more.
    epochs : int, optional
        The passes over the events. By default it stops when it no longer gets better at users' last events.
    learning_rate : float
        Adam's rate.
    negatives : int
        The random items in the softmax that it is trained on.
    temperature : float
        What that softmax divides the cosines by.
    device : str or Context
        Where it is trained, and the items are searched.
    precision : str
        "float32", "tf32" or "bfloat16": what a GPU rounds the vectors to when it multiplies them in training.
    progress : bool, optional
        Whether to show a bar, by default only on a terminal.
    random_state : int, optional
        The seed.
    read_options : dict, optional
        Options of `mx.io.read_tables`, for every file that `fit` is given.
    """

    factors: int = 128
    _: dataclasses.KW_ONLY
    layers: int = 1
    heads: int = 2
    max_length: int = 50
    dropout: float | None = None
    epochs: int | None = None
    learning_rate: float = 0.003
    negatives: int = 512
    temperature: float = 0.07
    device: Any = "cpu"
    precision: str = "float32"
    progress: bool | None = None
    random_state: int | None = None
    read_options: Mapping[str, Any] | None = None

    def fit(self, events: Any, *, columns: Any = None, time: Any = None) -> Self:
        """Learn afresh which items follow which histories.

        Parameters
        ----------
        events : table or path
            A row for each time that a user chose an item.
        columns : pair of names, optional
            The column of users and the column of items. A table that has no others, apart from `time`, needs none if
            their names tell which is which, or if they have no names and the users come first.
        time : name or False, optional
            The column of numbers or dates that orders a user's events. Without it the rows must be in time order, and
            it is an error if a column with a name like "timestamp" shows that they are not. False skips that check.
        """
        self._check_settings()
        context = context_of(self.device)
        users, items, histories = read_events(events, columns, time, self.read_options)
        if histories.lengths.max() < 2:
            raise BadValue("no user has two events, so nothing shows what comes next")
        self._keep(users, items, histories, *learn(self, histories, len(items), context))
        return self

    def recommend(
        self, users: Any, k: int = 10, *, exclude_seen: bool = True, among: Any = None, without: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The `k` best next items of each user and their scores: matrices for a list, and vectors for one user.

        If too few items are left, the last scores are -inf, and their items are None among texts and -1 among numbers.

        Parameters
        ----------
        users : id or list of ids
            A user's history is the one that `fit` saw. A new user gets the most popular items.
        k : int
            The number of items for each user.
        exclude_seen : bool
            Whether to leave out the items of the history.
        among, without : list of ids, or a list of such lists with one for each user, optional
            The only items that may be given, and items that may not. Unknown ones are skipped.
        """
        ids, is_one = asked_ids("users", users)
        rows, known = self._fitted.users.asked_places(ids, allows_new=True), self._fitted.histories
        ends = known.bounds[rows + 1]
        histories = known.stretches(np.where(rows == UNKNOWN, ends, known.bounds[rows]), ends)
        return self._search(histories, k, exclude_seen, (among, without), is_one)

    def recommend_for(
        self, histories: Any, k: int = 10, *, exclude_seen: bool = True, among: Any = None, without: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """As `recommend`, for histories that need belong to no known user.

        Parameters
        ----------
        histories : list of ids, or list of such lists
            Items from the earliest to the latest. New items are skipped, and a history that has no others gets the most
            popular items.
        k, exclude_seen, among, without
            As for `recommend`.
        """
        lists = read_lists("histories", histories, self._fitted.items, is_ordered=True)
        return self._search(lists.known, k, exclude_seen, (among, without), lists.is_one)

    @property
    def item_vectors_(self) -> np.ndarray:
        """A row of length 1 for each of `items_`."""
        return self._fitted.predictor.item_vectors

    @property
    def epochs_(self) -> int:
        """The passes over the events that the model comes from."""
        return self._fitted.epochs

    def save(self, path: Any) -> None:
        """Write one file, atomically. `symrt.models.load` reads it.

        Parameters
        ----------
        path
            A path, or a binary file object.
        """
        fitted = self._fitted
        state = {
            "events": fitted.histories.items,
            "bounds": fitted.histories.bounds,
            "symbol": fitted.predictor.symbol.tojson(),
            "params": fitted.predictor.params,
            "epochs": fitted.epochs,
        }
        saving.save(path, "NextItemRecommender", self._shared_state() | state)

    def to_onnx(self, path: Any, k: int = 10, *, exclude_seen: bool = True) -> None:
        """Write `recommend_for` as an ONNX model, from the inputs `history` and `offsets` to `items` and `scores`.

        Parameters
        ----------
        path
            A path, or a binary file object.
        k, exclude_seen
            As for `recommend`.
        """
        fitted = self._fitted
        check_count("k", k)
        if k > len(fitted.items):
            raise BadValue(f"k is {k}, but there are only {len(fitted.items)} items")
        next_item_export.export(fitted.predictor, fitted.items, fitted.popularity.asnumpy(), k, exclude_seen, path)

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        model = cls(**state["settings"])
        model._check_settings()
        (users, items), histories = saved_ids(state), Histories(state["events"], state["bounds"])
        predictor = Predictor(mx.sym.load_json(state["symbol"]), state["params"], mx.cpu())
        is_sound = (
            histories.bounds.shape == (len(users) + 1,)
            and histories.bounds[[0, -1]].tolist() == [0, len(histories.items)]
            and histories.lengths.min() > 0
            and 0 <= histories.items.min() <= histories.items.max() < len(items) == len(predictor.item_vectors)
        )
        if not is_sound:
            raise BadValue("its arrays do not fit its users and items")
        model._keep(users, items, histories, predictor, state["epochs"])
        return model

    def _check_settings(self) -> None:
        super()._check_settings()
        for name in ("layers", "heads", "max_length"):
            check_count(name, getattr(self, name))
        if self.epochs is not None:
            check_count("epochs", self.epochs)
        if self.dropout is not None:
            check_real("dropout", self.dropout, below=1)
        if self.factors % self.heads:
            raise BadValue(f"heads must divide factors, but they are {self.heads} and {self.factors}")

    def _keep(self, users: Ids, items: Ids, histories: Histories, predictor: Predictor, epochs: int) -> None:
        counts = np.bincount(histories.items, minlength=len(items))
        popularity = mx.nd.array(scipy.sparse.csr_array(counts[None] / counts.max()), mx.cpu(), "float32")
        self._state = _FittedHistories(users, items, histories, predictor, epochs, popularity)

    def _search(
        self, histories: Histories, k: int, excludes: bool, filters: Filters, is_one: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        predictor, popularity = self._fitted.predictor, self._fitted.popularity
        seen = histories.as_matrix(len(self._fitted.items)) if excludes else None
        is_empty = scipy.sparse.csr_array(histories.lengths[:, None] == 0, dtype=np.float32)
        queries = predictor.vectors(histories), is_empty
        return self._answer(queries, (predictor.item_vectors, popularity), k, seen, filters, is_one)
