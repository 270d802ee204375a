"""The mean labels of ids and of their pairs: what they are, and that no row learns its own label from them."""

import collections
import io

import numpy as np
import pytest

import symrt as mx
from symrt.models import encoded, label_means, load
from symrt.models.label_means import LabelMeans
from tests.models.tables import QUICK, draw, pd, words

from symrt.models import SparseClassifier  # isort: skip

MEANS = QUICK | {"model": "linear", "l2": 100, "label_means": True, "epochs": 5}


def matches(rows, seed, first=0):
    """Each pair of a user and an item has odds of its own, which no short vectors can give."""
    user, item, day = np.random.default_rng(seed).integers(0, [30, 30, 1000], (rows, 3)).T
    odds = np.random.default_rng(first).choice([-4, 4], (30, 30))[user, item]
    return pd.DataFrame({"user": words(user + first), "item": words(item), "day": words(day)}), draw(odds, seed)


def test_the_inputs_are_plain_sums_over_the_other_folds_and_the_earlier_rows():
    rng = np.random.default_rng(0)
    ids, targets, weights = rng.integers(0, 4, (300, 2)) + np.array([0, 4]), rng.normal(size=(300, 2)), rng.random(300)
    means, _ = LabelMeans.chosen_on(ids, targets).after(ids[:200], targets[:200], weights[:200])
    means, inputs = means.after(ids[200:], targets[200:], weights[200:])

    def plain(row, is_seen):
        for pair in ([0], [1], [0, 1]):
            shares = weights * (is_seen & (ids[:, pair] == ids[row, pair]).all(axis=1))
            count = shares.sum() + 1
            yield from [*(shares @ targets / count), 2 / count - 1, np.log(count) / 3 - 1]

    place = np.arange(300) - 200
    want = [list(plain(row, (place < 0) | (place % 32 != place[row] % 32))) for row in range(200, 300)]
    np.testing.assert_allclose(inputs["means"], want, atol=1e-5)
    np.testing.assert_allclose(means.inputs(ids[:9]), [list(plain(row, True)) for row in range(9)], atol=1e-5)


def test_the_pair_that_tells_is_chosen_and_the_rarest_keys_go(monkeypatch):
    monkeypatch.setattr(label_means, "_MOST_KEYS", 80)
    ids = np.random.default_rng(0).integers(0, 10, (2000, 8)) + np.arange(8) * 10
    targets = (ids[:, 5:6] + ids[:, 7:]) % 2 * 2.0 - 1
    means, _ = LabelMeans.chosen_on(ids, targets).after(ids, targets, np.ones(2000))
    assert means.pairs[8].tolist() == [5, 7] and len(means.pairs) == 20
    counts = collections.Counter(ids.ravel().tolist())
    assert means.totals.sums[:, 0].tolist() == [counts[one] for one in range(80)] + [0]


@pytest.mark.parametrize("categories", ["vocabulary", "hash", "grow"])
def test_they_are_saved_and_go_on_learning(categories):
    SparseClassifier(categories=categories, **MEANS).fit(*matches(5000, 0)).save(stream := io.BytesIO())
    model = load(io.BytesIO(stream.getvalue()))
    assert model.score(*matches(1000, 1)) > 0.9 and model.score(*matches(1000, 1, first=30)) < 0.6
    for seed in (2, 3):
        model.partial_fit(*matches(2500, seed, first=30))
    assert model.score(*matches(1000, 1)) > 0.9 and model.score(*matches(1000, 1, first=30)) > 0.9


def test_a_file_is_counted_block_by_block(tmp_path, monkeypatch):
    monkeypatch.setattr(encoded, "_BLOCK_VALUES", 1 << 13)
    frame, y = matches(8000, 0)
    frame.assign(y=y).sort_values("y").to_csv(path := tmp_path / "log.csv", index=False)
    model = SparseClassifier(**MEANS).fit(path, "y")
    assert model.score(*matches(1000, 1)) > 0.9 and model.encoder_.label_means.totals.sums[:, 0].sum() == 8000 * 6


def test_noise_teaches_nothing_even_if_its_rows_come_again(ctx):
    """A network that could read a row's label in its means would be sure of the rows that the means have counted."""
    rng = np.random.default_rng(0)
    frame = {name: words(rng.integers(0, values, 2000)) for name, values in (("a", 100), ("b", 100), ("rare", 3000))}
    model = SparseClassifier(device=ctx, **MEANS).fit(frame, y := rng.integers(0, 2, 2000))
    for _ in range(4):
        assert model.evaluate(frame, y)["log_loss"] > 0.5
        model.partial_fit(frame, y)


def test_the_search_takes_them_where_they_help():
    settings = {"l2": 10, "factor_l2": 100, "epochs": 4, "batch_size": 100, "random_state": 0}
    frame, y = matches(4000, 0)
    assert SparseClassifier(**settings).fit(frame, y).choice_["label_means"]
    model = SparseClassifier(**settings).fit(frame, draw(np.where(frame.user < "v2", 1, -1)))
    assert not model.choice_["label_means"] and any(one["label_means"] for one in model.candidates_)
    assert not any(one["label_means"] for one in model.set_params(hold_out="last").fit(frame, y).candidates_)


def test_what_cannot_have_them_is_named():
    with pytest.raises(mx.MXNetError, match="needs a first call of fit"):
        SparseClassifier(**MEANS).partial_fit(*matches(50, 0))
    with pytest.raises(mx.MXNetError, match="at most 10 classes"):
        SparseClassifier(**MEANS).fit(matches(50, 0)[0], np.arange(50) % 11)


def test_a_row_that_comes_again_sees_nothing_of_its_label_through_its_twins():
    ids, weights, seen = np.array([[0, 2], [0, 2], [0, 2], [0, 3], [1, 2]]), np.array([5.0, 1, 1, 1, 1]), []
    for own in (-1, 1):
        targets = np.array([[own], [1], [-1], [1], [-1]], float)
        means, _ = LabelMeans.chosen_on(ids, targets).after(ids, targets, weights)
        seen.append(means.after(ids, targets, weights, first_ids=ids)[1]["means"][0])
    np.testing.assert_allclose(*seen, atol=1e-6)


def test_heavy_rows_that_come_again_teach_no_more_than_without_means():
    """Layers that had learned to read a row's own label in its means would change its loss."""
    rng = np.random.default_rng(0)
    frame = {name: words(rng.integers(0, n, 1500)) for name, n in (("a", 40), ("b", 10), ("c", 3))}
    examples, losses = (frame, rng.integers(0, 2, 1500)), []
    weights = rng.lognormal(sigma=2, size=1500)
    for has_means in (False, True):
        model = SparseClassifier(**MEANS | {"l2": 10, "label_means": has_means}).fit(*examples, weights)
        for _ in range(12):
            model.partial_fit(*examples, sample_weight=weights)
        losses.append(model.evaluate(*examples, weights)["log_loss"])
    assert losses[1] == pytest.approx(losses[0], abs=0.02)
