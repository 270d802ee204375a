"""What the recommenders share: their users and items, the settings that they have in common, and their answers."""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import symrt as mx
from symrt.models.devices import PRECISIONS, context_of
from symrt.models.errors import BadType, NotFitted, check_choice, check_count, check_real
from symrt.models.ids import Ids
from symrt.models.item_lists import exclusions

Filters = tuple[Any, Any]  # `among` and `without`

# Each model's fitted state, and what it searches on a GPU. They are kept apart, so that a pickle does not hold them.
_ON_GPU: weakref.WeakKeyDictionary[Ranker, tuple[Any, Sequence[Any]]] = weakref.WeakKeyDictionary()


@dataclasses.dataclass(eq=False)
class Ranker:
    """A subclass has the settings as its fields. Its `fit` sets `_state`, with the `Ids` of `users` and `items`."""

    @property
    def users_(self) -> np.ndarray:
        """The users' ids, in ascending order."""
        return self._fitted.users.values

    @property
    def items_(self) -> np.ndarray:
        """The items' ids, in ascending order."""
        return self._fitted.items.values

    @property
    def _fitted(self) -> Any:
        if not hasattr(self, "_state"):
            raise NotFitted("the recommender is not fitted yet: call fit first")
        return self._state

    def _settings(self) -> dict[str, Any]:
        """Those that are saved."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self) if field.name != "device"}

    def _check_settings(self) -> None:
        settings = self._settings()
        for name in ("factors", "negatives"):
            check_count(name, settings[name])
        if settings["random_state"] is not None:
            check_count("random_state", settings["random_state"], least=0)
        check_choice("precision", settings["precision"], PRECISIONS)
        check_real("learning_rate", settings["learning_rate"])
        check_real("temperature", settings["temperature"], 1e-6)
        if not isinstance(settings["read_options"], Mapping | None):
            raise BadType(f"read_options must be a dict, not {settings['read_options']!r:.100}")

    def _shared_state(self) -> dict[str, Any]:
        return {"settings": self._settings(), "users": self.users_.tolist(), "items": self.items_.tolist()}

    def _on_device(self, *searched: Any) -> Sequence[Any]:
        """The fitted arrays that every search reads, on `device`."""
        context = context_of(vars(self)["device"])  # a field of each subclass
        if context.device_type != "gpu":
            return searched
        fitted, arrays = _ON_GPU.get(self, (None, ()))
        if fitted is not self._fitted or arrays[0].context != context:
            arrays = [mx.nd.array(array, context) for array in searched]
            _ON_GPU[self] = self._fitted, arrays
        return arrays

    def _answer(
        self, queries: tuple[Any, Any], searched: tuple[Any, Any], k: int, seen: Any, filters: Filters, is_one: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """The best items and their scores. The queries and the searched items each have a dense and a sparse half."""
        (vectors, terms), (item_vectors, item_terms) = queries, self._on_device(*searched)
        found = [
            mx.retrieval.top_k(vectors[rows], item_vectors, k, excluded, (terms[rows], item_terms))
            for rows, excluded in exclusions(len(vectors), self._fitted.items, seen, *filters)
        ]
        places, scores = map(np.concatenate, zip(*found))
        items = self._fitted.items.at(places)
        return (items[0], scores[0]) if is_one else (items, scores)


def saved_ids(state: Mapping[str, Any]) -> list[Ids]:
    """The users and the items."""
    return [
        Ids(noun, np.array(ids, object if isinstance(ids[0], str) else np.int64))
        for noun, ids in (("user", state["users"]), ("item", state["items"]))
    ]
