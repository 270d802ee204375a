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
    with pytest.raises(mx.MXNetError, match="without the item 'nothing'"):
        model.similar_items([items[0], "nothing"])


def test_a_file_may_mix_numbers_and_words_as_ids(tmp_path):
    (tmp_path / "pairs.csv").write_text("user,item\n1,5\n2,5\n3,6\n4,6\nguest,7\n")
    model = small(epochs=1).fit(tmp_path / "pairs.csv")
    assert model.users_.tolist() == ["1", "2", "3", "4", "guest"] and model.items_.tolist() == [5, 6, 7]


@pytest.mark.parametrize(
    "names", [("customer_id", "product_id"), ("userId", "what"), ("USERNAME", "SKU"), ("listener", "track")]
)
def test_names_tell_the_users_from_the_items(names):
    for order in (1, -1):
        model = small(epochs=1).fit(dict([(names[0], [1, 1, 2]), (names[1], [10, 11, 11])][::order]))
        assert (model.users_.tolist(), model.items_.tolist()) == ([1, 2], [10, 11])


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("user,item\n1,10\n1,11\nuser,item\n2,11\n", None),
        ("Orders in May\n\nitem;user\n10;1\n11;1\n\n11,0;2\n", None),
        ("1 10\n1 11\n2 11\n", None),
        ("user,item,ciudad\n1,10,León\n1,11,León\n2,11,León\nTotal,3,\n", {"encoding": "cp1252", "totals": True}),
    ],
)
def test_a_file_gives_its_rows_and_no_others(tmp_path, text, options):
    (tmp_path / "pairs.csv").write_text(text, "cp1252")
    model = small(epochs=1, read_options=options).fit(tmp_path / "pairs.csv", columns=options and ("user", "item"))
    assert (model.users_.tolist(), model.items_.tolist()) == ([1, 2], [10, 11])
    model.save(tmp_path / "model")
    assert models.load(tmp_path / "model").read_options == options


@pytest.mark.parametrize(
    ("last", "cause"),
    [("2,NULL", "missing value"), ("Total,3", "totals=True"), ('2,"1,200"', "thousands"), ("2,1.2E+18", "too large")],
)
def test_a_cell_that_is_no_id_is_refused_by_its_line(tmp_path, last, cause):
    (tmp_path / "pairs.csv").write_text(f"user,item\n1,10\n1,11\n{last}\n")
    with pytest.raises(mx.MXNetError, match=f"line 4: .*{cause}"):
        small().fit(tmp_path / "pairs.csv")


@pytest.mark.parametrize("users", [("007", "012"), ("true", "false"), ("1.50", "2.25"), ("+49", "+33")])
def test_an_id_is_the_same_in_a_file_and_in_what_pandas_reads_from_it(tmp_path, users):
    (path := tmp_path / "pairs.csv").write_text("user,item\n{0},a\n{0},b\n{1},b\n{1},c\n".format(*users))
    read = pd.read_csv(path).user.unique()
    features = {"user": read, "age": [30, 40]}
    from_file, from_frame = small(epochs=1).fit(path, user_features=features), small(epochs=1).fit(pd.read_csv(path))
    assert from_file.users_.tolist() == sorted(users)
    for model, asked in (from_file, read), (from_frame, users):
        assert model.recommend(asked, 1)[0].tolist() == [["c"], ["a"]]


def test_files_may_order_their_columns_differently_only_under_headers(tmp_path):
    (tmp_path / "a.csv").write_text("item,user\n5,1\n")
    (tmp_path / "b.csv").write_text("User,Item\n2,6\n")
    assert small(epochs=1).fit(tmp_path).users_.tolist() == [1, 2]
    (tmp_path / "c.csv").write_text("7,3\n")
    with pytest.raises(mx.MXNetError, match="only some of the files have a header"):
        small().fit(tmp_path)


def test_two_unicode_forms_of_an_id_are_one_and_letter_cases_are_two():
    model = small(epochs=1).fit({"user": ["Zoe\u0308", "Zo\xeb", "ZO\xcb"], "item": ["a", "b", "c"]})
    assert model.users_.tolist() == ["ZO\xcb", "Zoe\u0308"]
    assert model.recommend("Zo\xeb", 2)[0].tolist() == ["c", None]


def test_a_number_that_may_be_either_of_two_ids_is_refused():
    model = small(epochs=1).fit({"user": ["07", "007"], "item": ["a", "b"]})
    assert model.recommend(["007", "07"], 1)[0].tolist() == [["a"], ["b"]]
    with pytest.raises(mx.MXNetError, match="may be any of '007', '07'"):
        model.recommend(7)


@pytest.mark.parametrize(("users", "odd"), [(["ann", "bob", "cy", "new"], 0), ([1, 2, 3, 9], "u1")])
def test_a_new_user_gets_popular_items_and_another_kind_of_id_is_refused(users, odd):
    ann, bob, cy, new = users
    model = small(epochs=1).fit({"user": [ann] * 3 + [bob] * 2 + [cy], "item": list("cabaca")})
    items, scores = model.recommend(iter([new, cy]), 3)
    assert items[0].tolist() == ["a", "c", "b"] and scores[0] == pytest.approx([1, 2 / 3, 1 / 3])
    assert items[1].tolist() == model.recommend(cy, 3)[0].tolist() and items[1, -1] is None
    for asked, cause in (odd, "another kind"), (None, "missing"), (pd.DataFrame({"user": users}), "not a table"):
        with pytest.raises(mx.MXNetError, match=cause):
            model.recommend(asked)


def test_features_beside_a_matrix_keep_a_row_of_blanks(tmp_path):
    (tmp_path / "items.csv").write_text("colour,price\nred,1\n,\nred,3\n")
    assert len(small(epochs=1).fit(sp.eye_array(3), item_features=tmp_path / "items.csv").items_) == 3


def test_the_first_saved_format_still_loads():
    """It was fitted on the pairs a-1, a-2, b-2, b-3 and c-4, with `related_weight=100`."""
    items, _ = models.load(FIXTURE).recommend(["a", "b"], 1)
    assert items.tolist() == [[3], [1]]


def test_features_place_users_and_items_that_have_no_interactions():
    def described(name, count):
        numbers = np.arange(count + GROUPS)[::-1]
        return {"group": [f"g{n % GROUPS}" for n in numbers], name: [f"{name[0]}{n}" for n in numbers]}

    items = described("item", ITEMS) | {"tags": [["new"]] * (ITEMS + GROUPS), "price": np.arange(ITEMS + GROUPS) % 3}
    model = small(temperature=0.3).fit(pairs(), user_features=described("user", USERS), item_features=items)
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
        ({"user": ["a", None], "item": [1, 2]}, {}, "row 1: None in column 'user' is a missing value"),
        ({"user": [1, 2], "item": ["tea", " NULL"]}, {}, "column 'item' is a missing value"),
        ({"user": [1, 2], "item": np.array([2**60 + 1, 2**60 + 3], float)}, {}, "float too large"),
        ({"user": ["a", "user"], "item": ["b", "item"]}, {}, "row 1: .* repeats the header"),
        ({"movie": [1], "tag": [2]}, {}, "Pass columns="),
        ({"hotel": [1], "booking_id": [2]}, {}, "Pass columns="),
        ({"user": [1], "other_user": [2]}, {}, "Pass columns="),
        (pairs(), {"columns": ["user", "user"]}, "columns must"),
        (pairs(), {"item_features": {"item": [1, 2], "x": [1, 2]}}, "describes 1, 2, and no item"),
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


def test_a_saved_model_keeps_ids_that_a_new_fit_would_merge_or_refuse():
    """The results are those that symrt 0.1.0 gave."""
    model = models.load(FIXTURE.with_name("recommender_1_odd_ids.model"))
    items, scores = model.recommend([" ann", "007", "1.5", "1.50", "NA", "ann"], 1)
    assert items.ravel().tolist() == ["True", "0.10", "null", "True", "True", "null"]
    np.testing.assert_allclose(scores.ravel(), [1.39532, 0.42638, 1.4314, 1.17126, 1.35911, 1.65337], atol=1e-5)
    assert model.similar_items("null", 1)[0].tolist() == ["True"]


def test_features_may_be_text_times_and_vectors():
    numbers = np.arange(ITEMS + GROUPS)
    described = {
        "item": [f"i{n}" for n in numbers],
        "blurb": [f"Number {n} is " + " ".join(f"{word}{n % GROUPS}" for word in "abcde") for n in numbers],
        "added": [f"2024-0{1 + n % GROUPS}-15" for n in numbers],
        "look": list(np.eye(GROUPS)[numbers % GROUPS] + 0.5),
    }
    for name in ("blurb", "added", "look"):
        model = small().fit(pairs(), item_features={"item": described["item"], name: described[name]})
        found, _ = model.similar_items(f"i{ITEMS + 1}", 5)
        assert {int(item[1:]) % GROUPS for item in found} == {1}, name
