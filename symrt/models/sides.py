"""A recommender's users or its items: their ids, and the features that describe them."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from symrt.data.frames import Frame, frames_of, listed
from symrt.models.choices import Choices
from symrt.models.encoder import Encoder
from symrt.models.errors import BadValue
from symrt.models.ids import UNKNOWN, Ids, read_ids
from symrt.models.interactions import Log, ReadOptions


class Side(NamedTuple):
    ids: Ids
    old_places: np.ndarray  # where the ids that were known before are now
    encoder: Encoder | None
    features: Any  # None, or a CSR matrix with a row for each id


def read_side(
    noun: str, log: Log, given: Any, options: ReadOptions, known: Ids | None = None, encoder: Encoder | None = None
) -> Side:
    """The users or the items of a log and of the `given` features, with those that are `known` from earlier ones."""
    axis = ("user", "item").index(noun)
    parts = (log.users, log.items)[axis] if log.shape is None else [np.arange(log.shape[axis])]
    is_numbered = log.shape is not None or not log.layout.names
    if known is not None and log.shape is not None and not np.array_equal(known.values, np.arange(len(known))):
        raise BadValue(f"the model's {noun}s are not a matrix's row or column numbers, so give a table")
    if given is None:
        return Side(*_with(noun, known, parts), encoder, None)
    if known is not None and encoder is None:
        raise BadValue(f"the model holds no vectors for {noun}_features. Call fit with them once, and then go on")
    id_column = [] if is_numbered else [log.layout.names[axis]]
    frames = list(frames_of(given, options, id_column, keep_blank_rows=is_numbered))
    encoder = encoder or Encoder().fit_frames(lambda: frames, id_column)
    if not (frames := [frame for frame in frames if frame.rows]):
        return Side(*_with(noun, known, parts), encoder, None)
    features = _encoded(encoder, frames)
    if is_numbered:
        described = [np.arange(features.shape[0])]
        if log.shape is not None and features.shape[0] != log.shape[axis]:
            raise BadValue(
                f"{noun}_features has {features.shape[0]} rows, but the matrix has {log.shape[axis]} {noun}s"
            )
        if known is not None and features.shape[0] < len(known):
            raise BadValue(
                f"{noun}_features has {features.shape[0]} rows, but the model has {len(known)} {noun}s. With no column "
                f"of ids, it needs a row for each, and then the new {noun}s' rows"
            )
    else:
        described = [read_ids(frame.column(id_column[0])) for frame in frames]
    ids, old_places = _with(noun, known, parts)
    if known is None and all((ids.places(part) == UNKNOWN).all() for part in described):
        theirs, ours = (listed(some[:4].tolist(), 3) for some in (described[0], ids.values))
        raise BadValue(f"{noun}_features describes {theirs}, and no {noun} of the interactions, which are {ours}")
    ids, moved = ids.extended(described)
    places = np.concatenate([*map(ids.places, described)])
    if (counts := np.bincount(places)).max() > 1:
        raise BadValue(f"{noun}_features has several rows for the {noun} {ids.values.item(counts.argmax())!r}")
    moves = np.ones(len(places), np.float32), (places, np.arange(len(places)))
    return Side(ids, moved[old_places], encoder, scipy.sparse.csr_array(moves, (len(ids), len(places))) @ features)


def choices_of(log: Log, users: Ids, items: Ids) -> Choices:
    rows, columns = np.concatenate([*map(users.places, log.users)]), np.concatenate([*map(items.places, log.items)])
    return Choices.of_events(rows, columns, log.weights, log.times, (len(users), len(items)))


def _with(noun: str, known: Ids | None, parts: list[np.ndarray]) -> tuple[Ids, np.ndarray]:
    return (Ids.of(noun, parts), np.zeros(0, np.int64)) if known is None else known.extended(parts)


def _encoded(encoder: Encoder, frames: list[Frame]) -> Any:
    """Every feature as a column of one CSR matrix, whose rows have the length 1 or are empty."""

    def matrix_of(name: str, array: Any) -> Any:
        if name != "ids":
            return scipy.sparse.csr_array(array)
        rows = np.arange(len(array)).repeat(array.shape[1])
        return scipy.sparse.coo_array(
            (np.ones(array.size), (rows, array.ravel())), (len(array), encoder.height)
        ).tocsr()

    blocks = [list(itertools.starmap(matrix_of, encoder.transform(frame).items())) for frame in frames]
    matrix = scipy.sparse.block_array(blocks, format="csr", dtype=np.float32)
    lengths = np.sqrt(matrix.power(2).sum(axis=1))
    return scipy.sparse.diags_array(1 / np.where(lengths > 0, lengths, 1)) @ matrix
