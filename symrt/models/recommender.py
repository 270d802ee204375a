"""A recommender for implicit feedback: purchases, clicks or plays."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse

import symrt as mx
from symrt.models import blending, saving
from symrt.models.choices import Choices
from symrt.models.encoder import Encoder
from symrt.models.errors import BadValue, check_count, check_real
from symrt.models.ids import UNKNOWN, Ids, asked_ids
from symrt.models.interactions import Layout, no_events, read_log, read_weights
from symrt.models.item_lists import flattened, read_lists
from symrt.models.ranker import Filters, Ranker, saved_ids
from symrt.models.related import regressed_links, related_items
from symrt.models.sides import Side, choices_of, read_side
from symrt.models.signals import Asked, Blend, Signals
from symrt.models.towers import Vectors, learn_vectors, unit_rows, update_vectors

_RELATED_WEIGHT = 2.0  # where no blend is fitted
_GROWTH = 1.25  # of the choices, after which an update fits the blends again
_SAMPLED_USERS = 1000  # whose lists set the bonus of new items


class _Learned(NamedTuple):
    """What is known of the users, or of the items."""

    ids: Ids
    vectors: Vectors
    encoder: Encoder | None  # of their features


class _Blends(NamedTuple):
    by_kind: Mapping[str, Blend]  # for "known" users and for "new" ones
    choices: int  # how many there were when they were fitted


class _Fitted(NamedTuple):
    sides: tuple[_Learned, _Learned]
    layout: Layout
    choices: Choices
    signals: Signals
    blends: _Blends | None  # if they were fitted
    bonuses: Mapping[str, float]  # of new items, by the kind of user

    @property
    def users(self) -> Ids:
        return self.sides[0].ids

    @property
    def items(self) -> Ids:
        return self.sides[1].ids


@dataclasses.dataclass(eq=False)
class Recommender(Ranker):
    """Ranks items for each user, from which items the users chose.

    A score blends the cosines of learned vectors, links between items that the same users choose, and popularity. The
    blend is fitted on held-out choices.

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
    related_weight : float, optional
        If it is given, no blend is fitted. A score is one cosine, plus this times the links from the user's items.
    new_share : float
        Items that have features and no choices yet get their share of the places in lists of ten, up to this.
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
    related_weight: float | None = None
    new_share: float = 0.1
    device: Any = "cpu"
    precision: str = "float32"
    progress: bool | None = None
    random_state: int | None = None
    read_options: Mapping[str, Any] | None = None

    def fit(
        self,
        interactions: Any,
        *,
        columns: Any = None,
        weight: Any = None,
        time: Any = None,
        user_features: Any = None,
        item_features: Any = None,
    ) -> Self:
        """Learn afresh which users chose which items.

        Parameters
        ----------
        interactions : sparse matrix, table or path
            A matrix of users by items, or a row for each event.
        columns : pair of names, optional
            A table's column of users and its column of items. A table that has no others, apart from `weight` and
            `time`, needs none if their names tell which is which, or if they have no names and the users come first.
        weight : name or True, optional
            The column that says how much each event counts, or True for a matrix's values. A pair of a user and an item
            has the largest weight of its events.
        time : name, optional
            The column of numbers or dates that says when each event was. With it, recent ones can count for more.
        user_features, item_features : table or path, optional
            What an `Encoder` reads. Beside a table they have the same column of ids, and may describe new users or
            items. Beside a matrix they have a row for each user or item, and may be matrices too.
        """
        self._check_settings()
        mx.base.wait_for_kernels()
        rng = np.random.default_rng(self.random_state)
        log = read_log(interactions, Layout(columns, weight, time), self.read_options)
        if not log.weights.any():
            raise BadValue("there are no interactions to learn from")
        users = read_side("user", log, user_features, self.read_options)
        items = read_side("item", log, item_features, self.read_options)
        choices = choices_of(log, users.ids, items.ids)
        is_held = blending.held_out(choices, rng) if self._fits_blends else np.zeros(choices.matrix.nnz, bool)
        rest, held = choices.where(~is_held), choices.where(is_held)
        vectors = learn_vectors(self, rest.matrix, users.features, items.features, rng)
        sides = _Learned(users.ids, vectors[0], users.encoder), _Learned(items.ids, vectors[1], items.encoder)
        self._update(sides, log.layout, choices, held, self._fit_blends(sides, rest, held, rng), rng)
        return self

    def partial_fit(
        self,
        interactions: Any = None,
        *,
        columns: Any = None,
        weight: Any = None,
        time: Any = None,
        user_features: Any = None,
        item_features: Any = None,
    ) -> Self:
        """Add more events, such as the next day's. A model that is not fitted yet is fitted on them.

        Only the vectors of the users and items in these events change, and they stay comparable with all the others.

        Parameters
        ----------
        interactions : sparse matrix, table or path, optional
            As for `fit`. They may have new users and items.
        columns, weight, time : optional
            As for `fit`, and by default those that were last given.
        user_features, item_features : table or path, optional
            As for `fit`, which must have had features too. They give vectors to those who had no choices until now.
        """
        if not hasattr(self, "_state"):
            features = {"user_features": user_features, "item_features": item_features}
            return self.fit(interactions, columns=columns, weight=weight, time=time, **features)
        self._check_settings()
        mx.base.wait_for_kernels()
        old = self._fitted
        if self.factors != (factors := self.item_vectors_.shape[1]):
            raise BadValue(f"the model was fitted with factors={factors}, which partial_fit cannot change; call fit")
        given = {"columns": columns, "weight": weight, "time": time}
        layout = old.layout._replace(**{name: value for name, value in given.items() if value is not None})
        if time is not None and old.choices.times is None:
            raise BadValue(
                "the model's events have no times to compare these with. Leave time out, or call fit with it"
            )
        log = no_events(layout) if interactions is None else read_log(interactions, layout, self.read_options)
        if log.layout.has_dates != old.layout.has_dates:
            kind = "dates" if old.layout.has_dates else "numbers"
            raise BadValue(f"the model's times are {kind}, but those in the column {layout.time!r} are not")
        if old.layout.has_zones not in (None, log.layout.has_zones):
            had, have = ("a", "none") if old.layout.has_zones else ("no", "one")
            raise BadValue(
                f"the model's times have {had} time zone, but those in the column {layout.time!r} have {have}"
            )
        users = read_side("user", log, user_features, self.read_options, old.users, old.sides[0].encoder)
        items = read_side("item", log, item_features, self.read_options, old.items, old.sides[1].encoder)
        new = choices_of(log, users.ids, items.ids)
        earlier = old.choices.moved(users.old_places, items.old_places, new.matrix.shape)
        choices, blends = earlier.joined(new), old.blends
        sides = (
            _carried_over(old.sides[0], users, earlier.lengths > 0),
            _carried_over(old.sides[1], items, earlier.counts() > 0),
        )
        rng = np.random.default_rng(None if self.random_state is None else [self.random_state, choices.matrix.nnz])
        if self._fits_blends and (blends is None or choices.matrix.nnz > _GROWTH * blends.choices):
            blends = self._fit_blends(sides, earlier, new.where(~new.is_among(earlier)), rng) or blends
        self._update(sides, log.layout, choices, new, blends, rng)
        return self

    def recommend(
        self, users: Any, k: int = 10, *, exclude_seen: bool = True, among: Any = None, without: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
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
        among, without : list of ids, or a list of such lists with one for each user, optional
            The only items that may be given, and items that may not. Unknown ones are skipped.
        """
        ids, is_one = asked_ids("users", users)
        rows = self._fitted.users.asked_places(ids, allows_new=True)
        asked = Asked(self.user_vectors_[rows] * (rows != UNKNOWN)[:, None], self._fitted.choices.of_users(rows))
        return self._search(asked, self.blend_["known"], k, exclude_seen, (among, without), is_one)

    def recommend_for(
        self,
        histories: Any,
        k: int = 10,
        *,
        weights: Any = None,
        exclude_seen: bool = True,
        among: Any = None,
        without: Any = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """As `recommend`, for histories that need belong to no known user.

        Parameters
        ----------
        histories : list of ids, or list of such lists
            Items, from the earliest to the latest if the model was fitted with times. New items are skipped, and a
            history that has no others gets the most popular items.
        weights : list of numbers, or list of such lists, optional
            A weight for each item of `histories`.
        k, exclude_seen, among, without
            As for `recommend`.
        """
        fitted = self._fitted
        has_times = fitted.choices.times is not None
        lists = read_lists("histories", histories, fitted.items, is_ordered=has_times or weights is not None)
        strengths = np.ones(len(lists.is_known), np.float32)
        if weights is not None:
            column, bounds, _ = flattened("weights", weights, is_ordered=True)
            if not np.array_equal(bounds, lists.bounds):
                raise BadValue(
                    "weights must have a number for each item of the histories, in lists of the same lengths"
                )
            strengths = read_weights(column)
        items, lengths = lists.known.items, lists.known.lengths
        owners, times = np.arange(len(lengths)).repeat(lengths), np.arange(len(items)) if has_times else None
        choices = Choices.of_events(owners, items, strengths[lists.is_known], times, (len(lengths), len(fitted.items)))
        asked = Asked(np.zeros((len(lengths), self.item_vectors_.shape[1]), np.float32), choices)
        return self._search(asked, self.blend_["new"], k, exclude_seen, (among, without), lists.is_one)

    def similar_items(
        self, items: Any, k: int = 10, *, among: Any = None, without: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each item, the `k` others that are most like it, and their scores, as `recommend` gives them.

        Parameters
        ----------
        items : id or list of ids
            Each must be among `items_`.
        k : int
            The number of others for each item.
        among, without
            As for `recommend`.
        """
        ids, is_one = asked_ids("items", items)
        rows, shape = self._fitted.items.asked_places(ids, allows_new=False), (len(ids), len(self._fitted.items))
        itself = Choices.of_events(np.arange(len(rows)), rows, np.ones(len(rows), np.float32), None, shape)
        blend = self._fixed_blends()["known"]
        return self._search(Asked(self.item_vectors_[rows], itself), blend, k, True, (among, without), is_one)

    @property
    def user_vectors_(self) -> np.ndarray:
        """A row for each of `users_`, of length 1, or 0 if nothing is known of the user."""
        return self._fitted.sides[0].vectors.units

    @property
    def item_vectors_(self) -> np.ndarray:
        """The same for `items_`."""
        return self._fitted.sides[1].vectors.units

    @property
    def blend_(self) -> dict[str, dict[str, float]]:
        """Each signal's weight: for the "known" users of `recommend`, and for the "new" ones of `recommend_for`."""
        bonuses = self._fitted.bonuses
        return {kind: {**blend, "new": bonuses.get(kind, 0)} for kind, blend in self._used(self._fitted.blends).items()}

    def save(self, path: Any) -> None:
        """Write one file, atomically. `symrt.models.load` reads it.

        Parameters
        ----------
        path
            A path, or a binary file object.
        """
        fitted = self._fitted
        state = {
            "chosen": mx.nd.array(fitted.choices.matrix, mx.cpu()),
            "times": fitted.choices.times,
            "related": fitted.signals.links("links"),
            "regressed": fitted.signals.links("regressed"),
            "layout": fitted.layout._asdict(),
            "blends": None if fitted.blends is None else fitted.blends._asdict(),
            "bonuses": fitted.bonuses,
        }
        for side in fitted.sides:
            state[f"{side.ids.noun}_vectors"] = side.vectors.units
            if side.encoder is not None:
                state[f"{side.ids.noun}_features"] = [side.encoder.to_state(), side.vectors.of_features]
        saving.save(path, "Recommender", self._shared_state() | state)

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        model = cls(**state["settings"])
        model._check_settings()
        users, items = (_saved_side(ids, state) for ids in saved_ids(state))
        chosen, related = (scipy.sparse.csr_array(state[name].asscipy()) for name in ("chosen", "related"))
        regressed = None if state.get("regressed") is None else scipy.sparse.csr_array(state["regressed"].asscipy())
        choices, count, width = Choices(chosen, state.get("times")), len(items.ids), users.vectors.units.shape[-1]
        related = related[:count]  # The first version has one more row.
        is_sound = (
            all(side.vectors.units.shape == (len(side.ids), width) for side in (users, items))
            and all(links is None or links.shape == (count, count) for links in (related, regressed))
            and chosen.shape == (len(users.ids), count)
            and (choices.times is None or choices.times.shape == (chosen.nnz,))
        )
        if not is_sound:
            raise BadValue("its arrays do not fit its users and items")
        signals = Signals(choices, users.vectors.units, items.vectors.units, related, regressed)
        layout, bonuses = Layout(**state.get("layout", {})), state.get("bonuses", {})
        blends = None if state.get("blends") is None else _Blends(**state["blends"])
        if blends and (unknown := set().union(*blends.by_kind.values()) - set(signals.names)):
            raise BadValue(f"its blend has signals that it lacks: {sorted(unknown)}")
        model._state = _Fitted((users, items), layout, choices, signals, blends, bonuses)
        return model

    def _check_settings(self) -> None:
        super()._check_settings()
        check_count("epochs", self.epochs)
        check_count("related", self.related, least=0)
        check_real("new_share", self.new_share, below=1)
        if self.related_weight is not None:
            check_real("related_weight", self.related_weight)

    def _fixed_blends(self) -> dict[str, Blend]:
        return blending.fixed_blends(_RELATED_WEIGHT if self.related_weight is None else self.related_weight)

    @property
    def _fits_blends(self) -> bool:
        return self.related > 0 and self.related_weight is None

    def _used(self, fitted: _Blends | None) -> Mapping[str, Blend]:
        return fitted.by_kind if fitted is not None and self._fits_blends else self._fixed_blends()

    def _signals(
        self, choices: Choices, users: np.ndarray, items: np.ndarray, has_all: bool, rng: np.random.Generator
    ) -> Signals:
        related = regressed = scipy.sparse.csr_array((len(items), len(items)), dtype=np.float32)
        if self.related:
            related = related_items(choices.matrix, self.related, rng)
        if self.related and has_all:
            regressed = regressed_links(choices.matrix, self.related)
        return Signals(choices, users, items, related, regressed if has_all else None)

    def _fit_blends(
        self, sides: tuple[_Learned, _Learned], rest: Choices, held: Choices, rng: np.random.Generator
    ) -> _Blends | None:
        """From vectors that have learned `rest` and not `held`. None if those are too few."""
        if not len(rows := blending.judges(rest, held, rng)):
            return None
        users, items = (side.vectors.units for side in sides)
        signals, first = self._signals(rest, users, items, True, rng), self._fixed_blends()
        by_kind = {
            kind: blending.fitted_blend(signals, asked, held.matrix[rows], first[kind])
            for kind, asked in _as_known_and_new(users[rows], rest.of_users(rows)).items()
        }
        return _Blends(by_kind, rest.matrix.nnz + held.matrix.nnz)

    def _update(
        self,
        sides: tuple[_Learned, _Learned],
        layout: Layout,
        choices: Choices,
        new: Choices,
        blends: _Blends | None,
        rng: np.random.Generator,
    ) -> None:
        """Teach the vectors the `new` choices, and make the signals from all of them."""
        units = update_vectors(self, sides[0].vectors.units, sides[1].vectors.units, choices.matrix, new.matrix, rng)
        users, items = (side._replace(vectors=side.vectors._replace(units=x)) for side, x in zip(sides, units))
        signals, bonuses = self._signals(choices, *units, blends is not None, rng), {}
        if self.related and signals.is_new.any():
            rows = rng.permutation(np.flatnonzero(choices.lengths))[:_SAMPLED_USERS]
            for kind, asked in _as_known_and_new(units[0][rows], choices.of_users(rows)).items():
                bonuses[kind] = blending.bonus_for_new_items(signals, asked, self._used(blends)[kind], self.new_share)
        self._state = _Fitted((users, items), layout, choices, signals, blends, bonuses)

    def _search(
        self, asked: Asked, blend: Blend, k: int, excludes: bool, filters: Filters, is_one: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        signals, seen = self._fitted.signals, asked.histories.matrix if excludes else None
        return self._answer(signals.halves(asked, blend), (signals.dense, signals.sparse), k, seen, filters, is_one)


def _as_known_and_new(vectors: np.ndarray, histories: Choices) -> dict[str, Asked]:
    return {"known": Asked(vectors, histories), "new": Asked(np.zeros_like(vectors), histories)}


def _carried_over(old: _Learned, side: Side, had_choices: np.ndarray) -> _Learned:
    """With a row for each of the side's ids. Those that had no choices take theirs from the side's features."""
    units = np.zeros((len(side.ids), old.vectors.units.shape[1]), np.float32)
    units[side.old_places] = old.vectors.units
    if side.features is not None:
        rows = np.setdiff1d(side.features.nonzero()[0], np.flatnonzero(had_choices))
        units[rows] = unit_rows(side.features[rows] @ old.vectors.of_features)
    return _Learned(side.ids, old.vectors._replace(units=units), old.encoder)


def _saved_side(ids: Ids, state: dict[str, Any]) -> _Learned:
    encoder, of_features = state.get(f"{ids.noun}_features", (None, None))
    vectors = Vectors(state[f"{ids.noun}_vectors"], of_features)
    return _Learned(ids, vectors, None if encoder is None else Encoder.from_state(encoder))
