"""The recommender, on users who each choose within one of four groups of items."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp

import symrt as mx
from symrt import models
from symrt.models import related

USERS, ITEMS, GROUPS = 80, 40, 4
FIXTURE = Path(__file__).with_name("fixtures") / "recommender_1.model"


def choices():
    in_group = np.arange(USERS)[:, None] % GROUPS == np.arange(ITEMS) % GROUPS
    ranks = np.where(in_group, np.random.default_rng(0).random(in_group.shape), 1).argsort().argsort()
    return ranks < 5


def pairs(user="u{}".format, item="i{}".format):
    users, items = choices().nonzero()
    return {"user": list(map(user, users)), "item": list(map(item, items))}


def small(**settings):
    return models.Recommender(**{"factors": 8, "epochs": 40, "learning_rate": 0.05, "random_state": 0} | settings)


@pytest.fixture(scope="module")
def model():
    return small().fit(sp.csr_array(choices()))


@pytest.mark.parametrize(
    "settings", [{"related": 0, "temperature": 0.5, "epochs": 150}, {"learning_rate": 0, "related_weight": 100}]
)
def test_each_half_alone_finds_the_rest_of_the_group(settings):
    model = small(**settings).fit(sp.coo_matrix(choices()))
    items, scores = model.recommend(range(USERS), 5)
    assert (items % GROUPS == np.arange(USERS)[:, None] % GROUPS).all() and (np.diff(scores) <= 0).all()
    assert not np.take_along_axis(choices(), items, 1).any()
    similar, _ = model.similar_items(np.arange(ITEMS), 5)
    assert (similar % GROUPS == np.arange(ITEMS)[:, None] % GROUPS).all()
    assert (similar != np.arange(ITEMS)[:, None]).all()


def dense_links(chosen, most):
    by_item = np.maximum(chosen.sum(0), 1)
    links = chosen.T @ (chosen / np.maximum(chosen.sum(1, keepdims=True), 1)) / np.sqrt(np.outer(by_item, by_item))
    np.fill_diagonal(links, 0)
    return links * ((-links).argsort().argsort() < most) * by_item**0.15


def test_scores_follow_the_documented_formula(model):
    chosen, links = choices(), dense_links(choices(), ITEMS)
    wanted = (
        model.user_vectors_ @ model.item_vectors_.T + 2 * chosen @ links / np.sqrt(chosen @ (links**2).sum(1))[:, None]
    )
    items, scores = model.recommend(model.users_, ITEMS, exclude_seen=False)
    np.testing.assert_allclose(scores, np.take_along_axis(wanted, items, 1), atol=1e-5)
    np.testing.assert_allclose(np.linalg.norm(model.item_vectors_, axis=1), 1, rtol=1e-5)


def test_related_items_are_found_in_blocks_and_from_bounded_histories(monkeypatch):
    rng = np.random.default_rng(0)
    chosen = rng.random((300, 30)) < rng.random((300, 1))
    chosen[0], chosen[:, 0] = False, False
    monkeypatch.setattr(related, "_PAIRS_AT_A_TIME", 9000)
    found = related.related_items(sp.csr_array(chosen, dtype="f"), 4, rng)
    np.testing.assert_allclose(found.toarray(), dense_links(chosen, 4), atol=1e-6)
    monkeypatch.setattr(related, "_LONGEST_HISTORY", 3)
    assert related.related_items(sp.csr_array(np.ones((1, 50))), 50, rng).nnz == 3 * 2


def test_every_form_of_the_pairs_gives_the_same_model(model, tmp_path):
    table = pairs(int, lambda item: 2**62 + int(item))
    frame = pd.DataFrame(table)
    frame[["item", "user"]].to_csv(tmp_path / "pairs.csv", index=False)
    wanted, scores = model.recommend([3, 0], 4)
    forms = [table, pl.DataFrame(table), frame.astype("category"), frame.to_numpy(), tmp_path / "pairs.csv"]
    fitted = [small().fit(form) for form in forms]
    repeated = pd.concat([frame, frame[:50]])[["item", "user"]].assign(day=1)
    for other in [*fitted, small().fit(repeated, columns=["user", "item"])]:
        np.testing.assert_equal(other.recommend(["3", 0.0], 4), (wanted + 2**62, scores))


def test_text_ids_come_back_and_survive_saving(tmp_path):
    model = small().fit(pairs(item=lambda item: f"{item:03}\0é"))
    items, scores = model.recommend("u1", 36)
    assert all(int(item[:3]) % GROUPS == 1 and item.endswith("\0é") for item in items[:5])
    assert items[-1] is None and scores[-1] == -np.inf
    model.save(tmp_path / "model")
    for other in (models.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_equal(other.recommend("u1", 36), (items, scores))
        np.testing.assert_equal(other.similar_items(items[:2]), model.similar_items(items[:2]))
    assert model.recommend([], 3)[0].shape == (0, 3)
    with pytest.raises(mx.MXNetError, match="without the user 'nobody'"):
        model.recommend(["u1", "nobody"])


def test_a_file_may_mix_numbers_and_words_as_ids(tmp_path):
    (tmp_path / "pairs.csv").write_text("user,item\n1,5\n2,5\n3,6\n4,6\nguest,7\n")
    model = small(epochs=1).fit(tmp_path / "pairs.csv")
    assert model.users_.tolist() == ["1", "2", "3", "4", "guest"] and model.items_.tolist() == [5, 6, 7]


def test_the_first_saved_format_still_loads():
    """It was fitted on the pairs a-1, a-2, b-2, b-3 and c-4, with `related_weight=100`."""
    items, _ = models.load(FIXTURE).recommend(["a", "b"], 1)
    assert items.tolist() == [[3], [1]]


def test_features_place_users_and_items_that_have_no_interactions():
    def described(name, count):
        numbers = np.arange(count + GROUPS)[::-1]
        return {"group": [f"g{n % GROUPS}" for n in numbers], name: [f"{name[0]}{n}" for n in numbers]}

    items = described("item", ITEMS) | {"tags": [["new"]] * (ITEMS + GROUPS), "price": np.arange(ITEMS + GROUPS) % 3}
    model = small().fit(pairs(), user_features=described("user", USERS), item_features=items)
    for group in range(GROUPS):
        for found, _ in (model.recommend(f"u{USERS + group}", 8), model.similar_items(f"i{ITEMS + group}", 8)):
            assert {int(item[1:]) % GROUPS for item in found} == {group}


def test_a_user_of_whom_nothing_is_known_gets_popular_items():
    chosen = np.vstack([np.zeros(4), np.tri(4)[:, [2, 0, 3, 1]]])
    model = small(epochs=1).fit(mx.nd.array(chosen).tostype("csr"), item_features=sp.eye_array(4))
    assert model.recommend(0, 4)[0].tolist() == [1, 3, 0, 2]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (sp.csr_array((3, 3)), {}, "no interactions"),
        ({"user": [], "item": []}, {}, "no interactions"),
        (-sp.eye_array(3), {}, "negative"),
        (np.eye(3), {}, "sparse matrix of users by items"),
        ({"user": ["a", None], "item": [1, 2]}, {}, "no id in row 1"),
        ({"user": [[1]], "item": [1]}, {}, "lists"),
        (pairs(), {"columns": "user"}, "columns must"),
        (pairs(), {"columns": ["user", "film"]}, "'film' is missing"),
        (pairs(), {"item_features": {"item": ["i1", "i1"], "x": [1, 2]}}, "several rows for the item 'i1'"),
        (sp.eye_array(3), {"user_features": np.eye(2)}, "2 rows"),
    ],
)
def test_bad_data_leaves_the_model_as_it_was(model, data, options, message):
    with pytest.raises(mx.MXNetError, match=message):
        model.fit(data, **options)
    assert len(model.users_) == USERS


def test_bad_settings_and_an_unfitted_model():
    for name, value in {"factors": 0, "temperature": 0, "related": -1, "device": "tpu", "random_state": "a"}.items():
        with pytest.raises(mx.MXNetError, match=name):
            small(**{name: value}).fit(sp.eye_array(3))
    with pytest.raises(mx.MXNetError, match="not fitted"):
        small().recommend(0)
