"""Which rows are kept from training, to judge it by: random ones, the latest, or whole groups."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from symrt.data.frames import Frame
from symrt.data.hashing import keys_of
from symrt.models.categories import UNKNOWN, Vocabulary
from symrt.models.encoded import Encoded, count_of, joined, taken
from symrt.models.encoder import Encoder
from symrt.models.encodings import Binned, Scaled
from symrt.models.errors import BadValue
from symrt.models.timing import TimeProfile, TimeReading

RANK = "rank"  # the key under which encoded rows bring their ranks to `HoldOut.split`
_NEVER = -np.inf
_MOST_PERIODS, _LEAST_ROWS_A_PERIOD = 8, 50
_LEAST_FILLED, _NEARLY = 0.5, 0.9  # An event's date is in that share of the rows, and in nearly as many as any date.


def parsed(hold_out: Any) -> tuple[str, str]:
    """The method and the column, which may be blank."""
    method, _, column = hold_out.partition(":") if isinstance(hold_out, str) else ("", "", "")
    if method not in (("latest", "groups") if column else ("auto", "random", "latest", "last")):
        raise BadValue(
            f"hold_out must be 'auto', 'random', 'last', 'latest', 'latest:COLUMN' or 'groups:COLUMN', not {hold_out!r}"
        )
    return method, column


class HoldOut:
    """Holds out the `wanted` rows of highest rank, among `count` that come in parts. Only those stay in memory."""

    def __init__(self, method: str, column: str, encoder: Encoder, wanted: int, count: int, rng: np.random.Generator):
        self._method, self._column, self._wanted = method, column, wanted
        self._reading: TimeReading | None = encoder.times.get(column)
        self._chosen = np.sort(rng.choice(count, wanted, replace=False)) if method == "random" else np.zeros(0, int)
        self._rng = rng if method == "random" else np.random.default_rng(rng.integers(2**63))
        self._salt = np.uint64(0 if method == "random" else rng.integers(2**63) | 1)
        self.is_by_time = method in ("latest", "last")
        self._seen, self._trained_labels = 0, np.zeros(0)  # up to two distinct ones
        self._held: list[Encoded] = []

    @classmethod
    def of(cls, hold_out: str, encoder: Encoder, wanted: int, count: int, rng: np.random.Generator) -> Self:
        method, column = parsed(hold_out)
        if method in ("auto", "latest") and not column:
            column = _time_of_events(encoder)
            if method != "auto" and not column:
                raise BadValue(
                    "hold_out='latest' found no column of three or more dates that most rows have; name one of times "
                    "or numbers, as in 'latest:day', or pass 'last' if the rows are in order of time"
                )
            if method == "auto":
                method = "latest" if column else "random"
        return cls(method, column, encoder, wanted, count, rng)

    def __str__(self) -> str:
        return f"{self._method}:{self._column}" if self._column else self._method

    def ranks(self, frame: Frame) -> np.ndarray:
        """What the frame's values say about each row's rank."""
        if not self._column:
            return np.zeros(frame.rows)
        column = frame.column(self._column)
        if self._method == "groups":
            if column.is_list:
                raise BadValue(f"column {self._column!r} holds lists, so a row has no one group to be held out with")
            return (keys_of(column.tidied()).astype(np.uint64) * self._salt >> np.uint64(11)).astype(np.float64)
        if self._reading is None and np.isnan(column.loose_numbers).all():  # a column of times that is no feature
            (profile := TimeProfile(self._column)).add(column)
            self._reading = profile.reading("") if profile.count else None
        times = (column if self._reading is None else self._reading.seconds(column)).numbers
        return np.where(np.isnan(times), _NEVER, times)

    def split(self, rows: Encoded) -> Encoded:
        """Take the next rows, and return those, of them or of earlier ones, that will not be held out."""
        places = self._seen + np.arange(count_of(rows))
        self._seen += len(places)
        if self._method == "random":
            earlier, is_held = self._held, np.isin(places, self._chosen)
        else:
            if self._method == "last":
                rows = rows | {RANK: places.astype(np.float64)}
            # Rows of one moment are told apart by chance, since a table may be sorted by anything within it.
            rows = joined([*self._held, rows | {"chance": self._rng.random(len(places))}])
            earlier, is_held = [], self._highest(rows[RANK], rows["chance"])
        self._held = [*earlier, taken(rows, is_held)]
        self._trained_labels = np.union1d(self._trained_labels, rows["label"][~is_held])[:2]
        return _unranked(taken(rows, ~is_held))

    def rows(self) -> Encoded:
        held = _unranked(joined(self._held))
        if not count_of(held):
            raise BadValue(f"column {self._column!r} is blank, so there are no latest rows to hold out")
        if not len(self._trained_labels):
            raise BadValue(
                f"column {self._column!r} has too few groups: holding out whole ones left no row to train on; "
                "lower validation_fraction, or pass an eval_set"
            )
        return held

    def is_one_sided(self) -> bool:
        """Whether the held-out rows all have one label, or the others have. Then nothing can be judged by them."""
        return len(self._trained_labels) < 2 or not np.ptp(self.rows()["label"])

    def periods(self) -> list[np.ndarray]:
        """The places among `rows()` of about equally many rows in each stretch of time. A moment is never cut."""
        if not self.is_by_time:
            return []
        times = np.concatenate([rows[RANK] for rows in self._held])
        if not (count := min(len(times) // _LEAST_ROWS_A_PERIOD, _MOST_PERIODS)):
            return []
        numbers = np.sort(times).searchsorted(times) * count // len(times)
        return [np.flatnonzero(numbers == number) for number in np.unique(numbers)]

    def unjudged_fields(self, encoder: Encoder) -> list[int]:
        """The places among `ids` of the bins of time itself. The latest rows lie beyond those that are trained on."""
        if self._method != "latest":
            return []
        fields = enumerate(encoding for encoding, _ in encoder.id_fields)
        return [place for place, one in fields if isinstance(one, Binned) and one.column == self._column]

    def as_newcomers(self, rows: Encoded, encoder: Encoder, counts: np.ndarray | None) -> Encoded:
        """The held-out rows, as an encoder of the training rows alone would give them. `counts` are those rows' ids'.

        Later rows and other groups are full of values that training never meets. In use, such values are unknown ones,
        and a later time falls in the last bin.
        """
        if self._method == "random" or counts is None:
            return rows
        ids = rows["ids"].copy()
        for column, (encoding, start) in zip(ids.T, encoder.id_fields):
            if isinstance(encoding, Vocabulary):
                column[counts[column] == 0] = start + UNKNOWN
            elif isinstance(encoding, Binned) and encoding.column in encoder.times:
                np.minimum(column, start + np.flatnonzero(counts[start : start + encoding.size]).max(), out=column)
        return rows | {"ids": ids}

    def _highest(self, ranks: np.ndarray, chances: np.ndarray) -> np.ndarray:
        highest = np.lexsort((chances, ranks))[-self._wanted :]
        if self._method == "groups":
            return ranks >= ranks[highest].min(initial=np.inf)
        is_held = np.zeros(len(ranks), bool)
        is_held[highest] = True
        return is_held & (ranks > _NEVER)


def _unranked(rows: Encoded) -> Encoded:
    return {name: array for name, array in rows.items() if name not in (RANK, "chance")}


def _time_of_events(encoder: Encoder) -> str:
    """Of several columns of dates, the latest on average: a birth or a sign-up comes before the event.

    A date that many rows lack, such as a cancellation's, is not the event's. Its latest rows are unlike the others.
    """
    means = {}
    for encoding in encoder.encodings:
        if isinstance(encoding, Scaled):
            means[encoding.column] = encoding.mean
        elif isinstance(encoding, Binned) and len(encoding.edges) > 1:
            means[encoding.column] = encoding.edges.mean()
    dated = [name for name, reading in encoder.times.items() if reading.has_date and name in means]
    least = max([_LEAST_FILLED, *(_NEARLY * encoder.filled[name] for name in dated)])
    dated = [name for name in dated if encoder.filled[name] >= least]
    return max(dated, key=means.__getitem__, default="")
