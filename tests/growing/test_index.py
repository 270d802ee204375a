"""The storage of a growing table, driven directly and held to Python's dicts."""

import collections

import numpy as np
import pytest
import scipy.special

import symrt as mx
from symrt.ops.core.extensible import Extensible
from symrt.ops.growing.settings import Growth, Start
from symrt.ops.growing.slot_array import SlotArray
from symrt.storage.device import CPU
from symrt.storage.dtypes import FLOAT32, INT64
from tests.growing.models import TALLEST


def new_table(start=None, row=(), **growth):
    return SlotArray.of_new_table("t", Growth(**growth), start or Start("constant", 1), (TALLEST, *row), FLOAT32, CPU)


class Reference:
    """Each row's value, from the oldest to the newest."""

    def __init__(self, first, limit):
        self.rows, self.first, self.limit = collections.OrderedDict(), first, limit or np.inf

    def meet(self, ids, admitted=None):
        for key in dict.fromkeys(key for key in ids if key in self.rows):
            self.rows.move_to_end(key)
        for key in ids if admitted is None else admitted:
            if key not in self.rows and len(self.rows) == self.limit and next(iter(self.rows)) not in ids:
                self.rows.popitem(last=False)
            if key not in self.rows and len(self.rows) < self.limit:
                self.rows[key] = self.first


@pytest.mark.parametrize("max_rows", [None, 1, 25, 400])
@pytest.mark.parametrize("min_count", [1, 3])
def test_any_sequence_of_calls_leaves_what_a_dict_would_hold(max_rows, min_count):
    rng, table = np.random.default_rng(0), new_table(max_rows=max_rows, min_count=min_count)
    state, reference, counts = table.new_state("row_sparse", (), FLOAT32), Reference(1, max_rows), collections.Counter()
    universe = np.concatenate([rng.integers(TALLEST, size=600), np.arange(300), np.arange(1, 300) << 40])
    for _ in range(150):
        ids = rng.choice(universe, rng.integers(60))
        if rng.random() < 0.15:
            assert table.index.drop(ids) == sum(reference.rows.pop(key, None) is not None for key in ids.tolist())
            counts = collections.Counter({key: n for key, n in counts.items() if key not in ids})
        else:
            table.index.meet(ids)
            counts.update(key for key in ids.tolist() if key not in reference.rows)
            ready = sorted(key for key, count in counts.items() if count >= min_count)
            counts = collections.Counter({key: n for key, n in counts.items() if n < min_count})
            reference.meet(ids.tolist(), ready if min_count > 1 else None)
            distinct = np.unique(ids)
            for column in (table, state):
                column.write_rows(distinct, column.read_rows(distinct) + 1)
            reference.rows.update({key: reference.rows[key] + 1 for key in distinct.tolist() if key in reference.rows})
        assert dict(zip(table.indices.tolist(), table.values.tolist())) == reference.rows
        assert table.read_rows(universe).tolist() == [reference.rows.get(key, 0) for key in universe.tolist()]
        assert np.array_equal(state.values, table.values - 1)
        assert not max_rows or table.index.oldest_first().tolist() == list(reference.rows)


def test_resuming_keeps_the_saved_rows_while_it_makes_room_for_the_others():
    table = new_table(max_rows=3)
    table.index.meet(np.array([1, 2, 3]))
    table.write_rows(np.array([1, 2, 3]), np.array([10.0, 20.0, 30.0]))
    table.table.resume(table.table.progress() | {"ids": np.array([4, 1, 2])})
    assert (table.indices.tolist(), table.values.tolist()) == ([1, 2, 4], [10, 20, 0])
    assert table.index.oldest_first().tolist() == [4, 1, 2]


def test_ids_that_share_a_bucket_in_one_index_do_not_in_another():
    first, second, ids = new_table().index, new_table().index, np.arange(2**16)
    first.meet(ids)
    heads = first.heads.flat[: 2**17 : 2**7]  # these buckets are one in an index of up to 128
    chosen = first.entries.array[heads[heads > 0], 0][:60]
    second.meet(chosen)
    assert len(chosen) == 60 and np.count_nonzero(second.heads.flat) > 30


def test_the_counts_are_bounded_and_admit_no_id_early():
    table = new_table(min_count=2, max_counts=100)
    for first in range(0, 5000, 50):
        table.index.meet(np.arange(first, first + 50))
    assert table.count_rows() == 0 and table.index.nbytes < 100 * 44
    table.index.meet(np.array([0, 4999]))
    assert table.indices.tolist() == [4999]  # the first has been forgotten


@pytest.mark.parametrize("max_rows", [None, 10**6])
@pytest.mark.parametrize("spacing", [1, 2**32, 2**44 + 1])
def test_the_index_is_small_and_its_chains_short_for_ids_in_any_pattern(max_rows, spacing):
    table, ids = new_table(max_rows=max_rows), np.arange(100_000) * spacing
    for part in np.split(ids, 20):
        table.index.meet(part)
    assert np.array_equal(table.indices, ids)
    assert table.index.nbytes / len(ids) - 4 < 33
    assert np.count_nonzero(table.index.heads.flat) > 0.75 * len(ids)  # ids that are first in their buckets


@pytest.mark.parametrize("is_viewed", [False, True])
def test_memory_keeps_its_rows_as_it_grows_and_a_view_stays_readable(is_viewed):
    memory, views = Extensible((3,), INT64, CPU), []
    for old, new in zip([0, 10, 5000, 20_000], [10, 5000, 20_000, 300_000]):
        memory.extend(new)
        assert np.array_equal(memory.flat[: 3 * old], np.arange(3 * old)) and not memory.array[old:].any()
        memory.flat[:] = np.arange(3 * new)
        views += [memory.array[5]] * is_viewed
    assert all(view.tolist() == [15, 16, 17] for view in views)


def test_memory_that_cannot_be_had_is_an_error_that_loses_nothing():
    memory = Extensible((1024,), INT64, CPU, 100)
    memory.array[...] = 5
    with pytest.raises(mx.MXNetError, match="cannot allocate"):
        memory.extend(2**46)
    assert memory.array.shape == (100, 1024) and (memory.array == 5).all()


def test_an_interrupt_leaves_no_row_half_made(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    table = new_table()
    table.index.meet(np.array([1]))
    monkeypatch.setattr(Start, "rows", interrupt)
    with pytest.raises(KeyboardInterrupt):
        table.index.meet(np.array([1, 2]))
    assert table.indices.tolist() == [1]


@pytest.mark.parametrize("distribution", ["uniform", "normal"])
def test_rows_of_neighbouring_ids_and_seeds_are_independent_draws(distribution):
    rows = np.hstack([Start(distribution, 2.0, seed).rows(np.arange(20_001), (3,)) for seed in (0, 1)])
    quantiles = np.sort((rows + 2) / 4 if distribution == "uniform" else scipy.special.ndtr(rows / 2), axis=0)
    assert np.abs(quantiles.T - np.linspace(0, 1, len(rows))).max() < 2 / len(rows) ** 0.5  # Kolmogorov's test
    assert np.abs(np.corrcoef(np.hstack([rows[1:], rows[:-1]]).T) - np.eye(12)).max() < 0.03
