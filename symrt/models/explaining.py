"""What a network's scores owe to each column. It only asks for scores, so it suits any network."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

import symrt as mx
from symrt.data.columns import Column
from symrt.data.frames import listed
from symrt.models.categories import UNKNOWN, Category, Hashed
from symrt.models.encoded import Encoded, batches_of, count_of, taken, values_in
from symrt.models.encoder import Encoder
from symrt.models.encodings import Bag
from symrt.models.errors import BadValue

Scorer = Callable[[Encoded], np.ndarray]  # from rows to scores of the shape (rows, outputs)

_LEAST_WALKS, MOST_BACKGROUND = 8, 64
_VALUES_AT_ONCE = 1 << 21
_IMPORTANCE_VALUES, _IMPORTANCE_ROWS = 2e7, (50, 1000)


class ScoreExplanation(NamedTuple):
    """A row's score is `base` plus the sum of its `contributions`, which has one for each of `columns`.

    With three or more classes, `base` and `contributions` have a last axis for them. For a sparse matrix,
    `contributions` is one too (or a list, with one for each class), and `columns` is None.
    """

    columns: list[str] | None
    contributions: Any
    base: Any


def importances(score: Scorer, encoder: Encoder, rows: Encoded, rng: np.random.Generator) -> np.ndarray:
    """Each column's share of the mean change in score, when a row gets another row's value of it."""
    row_cost = len(encoder.roles) * values_in(rows) / count_of(rows)
    count = int(np.clip(_IMPORTANCE_VALUES / row_cost, *_IMPORTANCE_ROWS))
    rows = taken(rows, rng.permutation(count_of(rows))[:count])
    others, scores = taken(rows, np.roll(np.arange(count_of(rows)), 1)), score(rows)
    changes = np.zeros(len(encoder.names))
    for place, name in enumerate(encoder.names):
        if name in encoder.roles:
            changes[place] = abs(score(_mixed(encoder, others, rows, {name})) - scores).mean()
    return changes / (changes.sum() or 1)


def by_column(score: Scorer, encoder: Encoder, rows: Encoded, background: Encoded) -> ScoreExplanation:
    """Shapley values, by walks from a background row to each row, one column at a time.

    Every order is also walked in reverse. That is exact for what columns do alone and in pairs.
    """
    used, rng = list(encoder.roles), np.random.default_rng(0)
    starts, ends = score(background), score(rows)
    sums = np.zeros((count_of(rows), len(encoder.names), ends.shape[1]))
    walks = count_of(background) * -(-_LEAST_WALKS // count_of(background))
    for walk in range(walks):
        start = walk % count_of(background)
        others, order = taken(background, np.full(count_of(rows), start)), [used[i] for i in rng.permutation(len(used))]
        for names in (order, order[::-1]):
            before = starts[start]
            for done, name in enumerate(names, 1):
                after = ends if done == len(names) else score(_mixed(encoder, rows, others, set(names[:done])))
                sums[:, encoder.names.index(name)] += after - before
                before = after
    return ScoreExplanation(list(encoder.names), sums / (2 * walks), starts.mean(axis=0))


def by_entry(score: Scorer, encoder: Encoder, matrix: Any) -> ScoreExplanation:
    """The same for a sparse matrix, by a walk from an empty row through its entries, and one in reverse."""
    matrix = scipy.sparse.csr_array(matrix, copy=True)
    matrix.sum_duplicates()
    base = score(encoder.transform(scipy.sparse.csr_array((1, matrix.shape[1]))))[0]
    lengths = np.diff(matrix.indptr)
    entries = {"at": np.arange(matrix.nnz), "row": np.repeat(np.arange(len(lengths)), lengths)}

    def scores_of_runs(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        bounds = np.append(0, (ends - starts).cumsum())
        places = np.arange(bounds[-1]) + np.repeat(starts - bounds[:-1], ends - starts)
        runs = (matrix.data[places], matrix.indices[places], bounds)
        return score(encoder.transform(scipy.sparse.csr_array(runs, (len(starts), matrix.shape[1]))))

    values = np.zeros((matrix.nnz, len(base)))
    for part in batches_of(entries, max(_VALUES_AT_ONCE // lengths.max(initial=1), 1)):
        at, first, end = part["at"], matrix.indptr[part["row"]], matrix.indptr[part["row"] + 1]
        forward = scores_of_runs(first, at + 1) - scores_of_runs(first, at)
        values[at] = (forward + scores_of_runs(at, end) - scores_of_runs(at + 1, end)) / 2
    matrices = [scipy.sparse.csr_array((column, matrix.indices, matrix.indptr), matrix.shape) for column in values.T]
    return ScoreExplanation(None, matrices, base)


def unknown_row(encoder: Encoder) -> Encoded:
    """The inputs of a row of which nothing is known: unknown ids, numbers at their means, and empty bags."""
    row: Encoded = {name: scipy.sparse.csr_array((1, encoder.heights[name]), dtype="f") for name in encoder.bags}
    if encoder.scaled:
        row["numbers"] = np.zeros((1, len(encoder.scaled)), np.float32)
    if encoder.id_fields:
        ids = [start + _unknown_id(encoding) for encoding, start in encoder.id_fields]
        row["ids"] = np.array([ids], encoder.no_rows()["ids"].dtype)
    return row


def vectors(encoder: Encoder, params: dict[str, Any], name: str, column: str, values: list[Any]) -> np.ndarray:
    """The rows of the tables called `name` that a column's values, or the items of its lists, look up."""
    sources: list[tuple[Any, str, int]] = [(one, "ids", start) for one, start in encoder.id_fields]
    sources += [(bag.items, source, 0) for source, bag in encoder.bags.items() if isinstance(bag, Bag)]
    categories = {one.column: (one, source, start) for one, source, start in sources if isinstance(one, Category)}
    if column not in categories:
        raise BadValue(f"column {column!r} has no ids for its values; those that have are {listed(list(categories))}")
    category, source, start = categories[column]
    if (table := params.get(f"{name}_{source}_weight")) is None:
        raise BadValue(f"the network has no vectors called {name!r}; a linear one has only name='linear'")
    ids = category.ids(Column.of_objects(column, values))
    is_unknown = np.zeros(len(ids), bool) if isinstance(category, Hashed) else ids == UNKNOWN
    if table.stype == "row_sparse":
        is_unknown |= ~np.isin(start + ids, table.indices.asnumpy())
    if is_unknown.any():
        raise BadValue(f"{values[is_unknown.argmax()]!r} has no vector: it was rare or absent in column {column!r}")
    return mx.nd.take(table, mx.nd.array(start + ids, table.context, "int64")).asnumpy()


def _unknown_id(encoding: Any) -> int:
    """A hash has no id for unknown values, so that of a missing one stands in."""
    if isinstance(encoding, Hashed):
        return int(encoding.ids_of_values(Column.of_objects(encoding.column, [""]))[0])
    return UNKNOWN


def _mixed(encoder: Encoder, rows: Encoded, others: Encoded, names: set[str]) -> Encoded:
    """The inputs of the columns `names` from `rows`, and those of the rest from `others`."""
    mixed = {
        source: (rows if getattr(bag, "column", "") in names else others)[source]
        for source, bag in encoder.bags.items()
    }
    fields: dict[str, list[Any]] = {"ids": [encoding for encoding, _ in encoder.id_fields], "numbers": encoder.scaled}
    for source, encodings in fields.items():
        if encodings:
            is_named, width = [encoding.column in names for encoding in encodings], len(encodings)
            mixed[source] = np.where(is_named, rows[source][:, :width], others[source][:, :width])
    return mixed
