"""The references that stand in for kernels give what those give."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse

import symrt as mx
from symrt.data import kernels, values
from symrt.data.columns import Column
from symrt.models import Encoder
from symrt.ops.cpu.jit import Compiled
from symrt.ops.cpu.waiting import Awaited
from symrt.ops.internal import csr
from symrt.retrieval import search


@pytest.fixture
def both_ways(monkeypatch):
    def run(work):
        expected = work()
        with monkeypatch.context() as patch:
            patch.setattr(Awaited, "are_due", lambda *_: False)
            patch.setattr(Compiled, "is_at_hand", lambda _: False)
            patch.setattr(Compiled, "run", lambda self, *_: pytest.fail(f"{self.name} ran"))
            kernels.compiled.cache_clear()
            try:
                np.testing.assert_equal(work(), expected)
            finally:
                kernels.compiled.cache_clear()

    return run


def texts(rng):
    odd = ["", "12.00", "-3.0", "-.0", "1.", "1.50", "007", "1e3", " x", "NA", "true", "é", "e\u0301", "a\0b", "-0"]
    return odd + ["".join(rng.choice(list("ab0.é"), size)) for size in range(100)]


def parts(matrix):
    return matrix.data, matrix.indices, matrix.indptr


@pytest.mark.parametrize("bits", [32, 64])
def test_hashes(both_ways, bits):
    rng = np.random.default_rng(0)
    numbers = np.concatenate([[0, -(2**63), 2**63 - 1], rng.integers(-(10**12), 10**12, 457)])
    fields = {"text": texts(rng) * 4, "a name of more than 32 bytes, too": numbers, "u": numbers.view(np.uint64)}
    both_ways(lambda: np.asarray(mx.io.hash_ids(fields, 2**31 - 1, bits=bits)))


@pytest.mark.parametrize("count", [0, 1, 2, 7, 20])
def test_the_sums_of_fields_that_collide(both_ways, count):
    rng = np.random.default_rng(count)
    numeric = {f"n{i}": rng.lognormal(0, 4, 50) for i in range(count)}
    fields = {"a": rng.integers(9, size=50)}
    both_ways(lambda: parts(mx.io.hash_features(fields, 3, numeric=numeric or None).asscipy()))


def test_shuffled_rows(both_ways):
    matrix = scipy.sparse.random(40, 30, 0.05, "csr", np.float32, 0)

    def batches():
        mx.random.seed(0)
        np.random.seed(0)
        return [parts(batch.data[0].asscipy()) for batch in mx.io.NDArrayIter(matrix, None, 16, shuffle=True)]

    both_ways(batches)


def test_an_encoders_inputs(both_ways):
    rng = np.random.default_rng(0)
    cells = texts(rng)
    rows = {"word": np.array(cells * 4), "price": np.array([f"{x:.3f}" for x in rng.normal(size=4 * len(cells))])}
    encoder = Encoder({"word": "category"}).fit(rows)
    both_ways(lambda: encoder.transform(rows))


def test_text_that_starts_with_a_letter(both_ways):
    words = [*values.WORDS, *map(str.upper, values.WORDS), "inf", "e5", "E", "Zoe", "new", "a b", "a\x7f"]
    cells = [f"{word}{end}" for word in words for end in ("", " ", "\t", "\xa0", "\u0301", "é")]
    both_ways(lambda: ((column := Column.of_objects("x", cells)).forms, column.loose_numbers, column.texts()))


def test_numbers_that_are_long_or_tiny(both_ways):
    rng = np.random.default_rng(0)
    digits = ["".join(row) for row in rng.integers(10, size=(1500, 24)).astype(str)]
    shapes = ("{}", "{:.20}", "-0.{}", "0.000{}", "7.{}e-40", "1.{:.15}e-308", "2.{}e-320")
    cells = [shape.format(one) for shape in shapes for one in digits]
    cells += ["1e" + "9" * 30, "1.0e-" + "9" * 30, "-0." + "0" * 30, "4503599627370497.5", "4.9e-324"]
    both_ways(lambda: ((column := Column.of_objects("x", cells)).forms, column.loose_numbers))


@pytest.mark.parametrize("k", [1, 7, 150])
def test_a_search_across_tiles_with_ties(both_ways, monkeypatch, k):
    monkeypatch.setattr(search, "_TILE_QUERIES", 8)
    monkeypatch.setattr(search, "_TILE_SCORES", 8 * 37)
    rng = np.random.default_rng(k)
    queries, items = (rng.integers(-2, 3, (rows, 3)).astype("f") for rows in (21, 130))
    items[40] = np.nan
    excluded, *plus = (scipy.sparse.csr_array(rng.random(n) < 0.3, dtype="f") for n in [(21, 130), (21, 9), (9, 130)])
    both_ways(lambda: mx.retrieval.top_k(queries, items, k, excluded, plus))


@pytest.mark.parametrize("kind", ["product", "bags"])
def test_long_rows_take_little_memory_and_count_as_long_work(monkeypatch, kind):
    expected_seconds = []
    monkeypatch.setattr(csr, "_AT_ONCE", 2**16)
    monkeypatch.setattr("symrt.ops.cpu.waiting.may_stand_in", lambda: True)
    monkeypatch.setattr(Compiled, "is_at_hand", lambda _: False)
    monkeypatch.setattr(Awaited, "order", lambda _: None)
    monkeypatch.setattr(Awaited, "are_due", lambda _, seconds: expected_seconds.append(seconds))
    rng = np.random.default_rng(0)
    table, ids = rng.integers(-3, 4, (900, 128)).astype("f"), rng.permuted(np.tile(np.arange(900), (50, 1)), axis=1)
    weight, data = (
        mx.sym.var("weight", shape=table.shape),
        mx.sym.var("data", stype="csr" if kind == "product" else None),
    )
    net = mx.sym.dot(data, weight) if kind == "product" else mx.sym.sum(mx.sym.take(weight, data), axis=1)
    module = mx.mod.Module(net, label_names=None)
    for length in (4, 401):
        chosen, dense = ids[:, :length], np.zeros(ids.shape, "f")
        np.put_along_axis(dense, chosen, 1, axis=1)
        batch = mx.nd.array(dense).tostype("csr") if kind == "product" else mx.nd.array(chosen)
        module.bind([("data", batch.shape)], for_training=False, force_rebind=True)
        module.set_params({"weight": table}, {})
        tracemalloc.start()
        try:
            module.forward(mx.io.DataBatch([batch]))
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        np.testing.assert_array_equal(module.get_outputs()[0].asnumpy(), dense @ table)
    assert peak < table[chosen].nbytes / 3
    assert expected_seconds[-1] > 20 * expected_seconds[0]
