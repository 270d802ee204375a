"""What a shop asks of the recommender: new users, filters, weights, times, updates, new items and a fitted blend."""

import collections
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import symrt as mx
from benchmarks import recommending
from symrt import models
from symrt.models import item_lists, related, towers
from symrt.models.choices import Choices
from tests.retrieval.test_recommender import FIXTURE, GROUPS, ITEMS, choices, dense_links, pairs, small


def shop_log(users=400, seed=0):
    """Each user chooses within one of six aisles of 30 items, and mostly its first ones."""
    rng = np.random.default_rng(seed)
    who = rng.integers(users, size=15 * users)
    items = who % 6 + 6 * (30 * rng.random(len(who)) ** 2).astype(int)
    return pd.DataFrame({"user": who, "item": items, "w": rng.integers(1, 4, len(who)), "t": rng.random(len(who))})


def catalogue(items):
    return {"item": list(items), "aisle": [f"a{item % 6}" for item in items]}


def fit_shop(**settings):
    return small(epochs=10, **settings).fit(shop_log(), weight="w", time="t", item_features=catalogue(range(198)))


@pytest.fixture(scope="module")
def plain():
    return small().fit(sp.csr_array(choices()))


@pytest.fixture(scope="module")
def shop():
    return fit_shop()


def unit(x):
    return x / np.maximum(np.linalg.norm(x, axis=-1, keepdims=True), 1e-30)


def test_a_history_is_scored_by_its_mean_vector_and_its_links(plain):
    links, vectors = dense_links(choices(), ITEMS), plain.item_vectors_
    history = np.bincount([1, 6], [1, 3], ITEMS)
    wanted = vectors @ unit(history @ vectors) + 2 * history @ links / np.sqrt(history**2 @ (links**2).sum(1))
    items, scores = plain.recommend_for([1, 999, 6, 1], ITEMS - 2, weights=[0.5, 9, 3, 1])
    np.testing.assert_allclose(scores, wanted[items], atol=1e-5)
    assert not {1, 6} & set(items)
    items, _ = plain.recommend_for([[1, 5], [], [999], {2, 6}], 3)
    assert (items[[0, 3]] % GROUPS == [[1], [2]]).all()
    np.testing.assert_equal(items[1:3], plain.recommend([998, 999], 3)[0])


def test_a_fitted_blend_scores_by_the_documented_signals(shop):
    log = shop_log().groupby(["user", "item"], as_index=False).max()
    x = sp.csr_array((log.w * 1.0, (log.user, log.item)), (400, 198)).toarray()
    later = log.groupby("user").t.rank(method="max", ascending=False) - 1
    recent = sp.csr_array((log.w * 0.5 ** (later / 5), (log.user, log.item)), x.shape).toarray()
    trend = np.bincount(log.item, log.w * 0.5 ** ((1 - log.t.rank(pct=True)) / 0.05), 198) / log.w.mean()
    scaled, users, vectors = x / log.w.mean(), shop.user_vectors_, shop.item_vectors_
    counts, links = np.maximum(scaled.sum(0), 1), dense_links(scaled, 198)
    audiences = unit(x.T @ (users / np.sqrt((x > 0).sum(1, keepdims=True))))
    regressed = np.zeros((198, 198))
    for item in range(180):
        others = np.delete(np.arange(180), item)
        gram = scaled[:, others].T @ scaled[:, others] + 250 * np.eye(179)
        regressed[others, item] = np.linalg.solve(gram, scaled[:, others].T @ scaled[:, item])

    def linked(history, links):
        return history @ links / np.sqrt(history**2 @ (links**2).sum(1))[:, None]

    def distinct(table):
        spread = np.cov(table[:180].T)
        spread += 0.3 * spread.diagonal().mean() * np.eye(8)
        return unit(np.linalg.solve(spread, (x @ table / x.sum(1, keepdims=True) - table[:180].mean(0)).T).T) @ table.T

    signals = {
        "own vector": users @ vectors.T,
        "mean vector": unit(x @ vectors) @ vectors.T,
        "recent vector": unit(recent @ vectors) @ vectors.T,
        "distinct vector": distinct(vectors),
        "own audience": users @ audiences.T,
        "mean audience": unit(x / np.sqrt(counts) @ audiences) @ audiences.T,
        "distinct audience": distinct(audiences),
        "links": linked(x, links),
        "recent links": linked(recent, links),
        "reversed": linked(x, (links / counts**0.15).T),
        "regressed": linked(x, regressed),
        "popularity": np.log(counts),
        "trend": np.log1p(trend),
        "new": np.arange(198) >= 180,
    }
    by_user = log.sort_values("t").groupby("user")
    answers = {
        "known": shop.recommend(range(400), 198, exclude_seen=False),
        "new": shop.recommend_for(by_user.item.agg(list), 198, weights=by_user.w.agg(list), exclude_seen=False),
    }
    assert shop.blend_["known"].keys() == signals.keys() and "own vector" not in shop.blend_["new"]
    for kind, (items, scores) in answers.items():
        wanted = sum(weight * signals[name] for name, weight in shop.blend_[kind].items())
        cosines = signals["own vector" if kind == "known" else "mean vector"]
        wanted[:, 180:] = cosines[:, 180:] + shop.blend_[kind]["new"]
        np.testing.assert_allclose(scores, np.take_along_axis(wanted, items, 1), atol=1e-3)


def test_the_blend_learns_to_do_without_vectors_that_are_noise():
    log = shop_log()
    train, test = recommending.split(sp.csr_array((log.w * 1.0, (log.user, log.item))).sign(), np.random.default_rng(0))
    model = small(epochs=1, learning_rate=0).fit(train)
    fitted = recommending.ndcg(test, model.recommend(model.users_)[0])
    assert fitted > 0.95 * recommending.ndcg(test, recommending.ease(train, 250, train))
    model.related_weight = 2
    assert recommending.ndcg(test, model.recommend(model.users_)[0]) < 0.9 * fitted


def test_the_regression_keeps_to_the_most_chosen_items_and_is_ease(monkeypatch):
    chosen = sp.csr_array(np.random.default_rng(0).random((200, 30)) < np.linspace(0.2, 0.6, 30), dtype=float)
    scores = (chosen @ related.regressed_links(chosen, 30)).toarray() - 9 * chosen.toarray()
    np.testing.assert_equal(np.argsort(-scores)[:, :3], recommending.ease(chosen, 250, chosen)[:, :3])
    monkeypatch.setattr(related, "_REGRESSED_ITEMS", 5)
    rows, columns = related.regressed_links(chosen, 2).nonzero()
    assert len(rows) == 10 and {*rows, *columns} == set(np.argsort(-chosen.sum(0), kind="stable")[:5])


def test_filters_give_the_full_ranking_less_some_items(plain, monkeypatch):
    monkeypatch.setattr(item_lists, "_ENTRIES_AT_A_TIME", 2 * ITEMS)
    users, among, without = [0, 999, 2], range(5, 30), [[8, 12, 777], [], {6}]
    found = plain.recommend(users, 4, among=among, without=without)[0]
    for row, ranking, banned in zip(found, plain.recommend(users, ITEMS)[0], without):
        assert row.tolist() == [item for item in ranking if item in among and item not in banned][:4]
    assert plain.recommend_for([[0], [1]], 2, among=[[0, 3], []])[0].tolist() == [[3, -1], [-1, -1]]
    assert plain.similar_items(0, 2, among={0, 1, 2}, without=np.array([1]))[0].tolist() == [2, -1]
    assert plain.recommend(0, 1, among=[])[0].tolist() == [-1]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"among": [[1], [2], [3]]}, "3 lists for 2 users"),
        ({"without": 3}, "must be a list"),
        ({"without": ["tea"]}, "another kind"),
        ({"weights": [[1, 1], [1]]}, "same lengths"),
        ({"weights": [[1], [-1, 1]]}, "no weight"),
    ],
)
def test_bad_requests(plain, options, cause):
    with pytest.raises(mx.MXNetError, match=cause):
        plain.recommend_for([[1], [2, 3]], **options)


def test_a_pair_has_its_largest_weight_and_its_latest_time():
    events = np.array([[1, 1, 0, 1, 2], [2, 2, 1, 0, 2], [3, 1, 2, 1, 0], [5, 7, 1, 2, 9]])
    found = Choices.of_events(*events, (3, 3))
    assert found.matrix.toarray().tolist() == [[0, 2, 0], [1, 0, 3], [0, 0, 0]] and found.times.tolist() == [1, 2, 7]


def test_positives_are_drawn_by_their_weights():
    chosen = sp.csr_array(np.array([[1e9, 0, 0], [0, 0, 0], [1, 0, 3]], "f"))
    (drawn,) = towers._positives(chosen, np.full((1, 500), 2), np.random.default_rng(0))
    assert np.bincount(drawn) / len(drawn) == pytest.approx([0.25, 0, 0.75], abs=0.02)


def test_weights_and_times_decide_what_is_popular():
    log = {"user": [1, 2, 3, 4], "item": list("aabc"), "w": [1, 1, 5, 0], "day": [f"2024-01-0{n}" for n in "1129"]}
    for options, wanted in ({}, "abc"), ({"weight": "w"}, "bac"), ({"time": "day"}, "cba"):
        model = small(epochs=1).fit(log, columns=("user", "item"), **options)
        assert "".join(model.recommend(99, 3)[0]) == wanted
    matrix = sp.csr_array([[1, 0], [1, 5]])
    assert [small(epochs=1).fit(matrix, weight=weight).recommend(9, 1)[0][0] for weight in (None, True)] == [0, 1]


def test_an_update_learns_new_users_and_items_and_moves_no_other_vector():
    model = small().fit(pairs())
    before = dict(zip([*model.users_, *model.items_], [*model.user_vectors_, *model.item_vectors_]))
    day = {"user": ["a", "a", "u1", "u5", "u9", "b"], "item": ["i2", "i6", "h", "h", "h", "g"]}
    model.partial_fit(day)
    after = dict(zip([*model.users_, *model.items_], [*model.user_vectors_, *model.item_vectors_]))
    for name, vector in before.items():
        assert vector @ after[name] > 0.9
        assert np.array_equal(vector, after[name]) == (name not in day["user"] + day["item"])
    model.related_weight = 0
    assert {int(item[1:]) % GROUPS for item in model.recommend("a", 4)[0]} == {2}
    assert {int(item[1:]) % GROUPS for item in model.similar_items("h", 4, without=["g"])[0]} == {1}
    assert "h" not in model.recommend("u1", 50)[0] and np.linalg.norm(after["g"]) == pytest.approx(1)


def test_a_model_that_starts_small_gets_its_blend_from_a_later_update():
    log = shop_log()
    model = small(epochs=5).partial_fit(log[:200], weight="w", time="t")
    assert "trend" not in model.blend_["known"]
    blend = model.partial_fit(log[200:5900]).blend_
    assert "trend" in blend["known"] and model.partial_fit(log[5900:]).blend_ == blend


def test_text_ids_may_join_numbers_and_a_matrix_may_grow(plain):
    model = pickle.loads(pickle.dumps(plain)).partial_fit(sp.csr_array(([1], ([81], [41]))))
    assert (len(model.users_), len(model.items_)) == (82, 42)
    model.partial_fit({"user": ["guest"], "item": [41]})
    np.testing.assert_equal(model.user_vectors_[model.users_ == "10"][0], plain.user_vectors_[10])
    with pytest.raises(mx.MXNetError, match="give a table"):
        model.partial_fit(sp.eye_array(3))


def test_new_items_get_their_share_of_the_places_in_their_own_aisles(shop):
    for model, share in (shop, 18 / 198), (fit_shop(new_share=0.03), 0.03):
        items = model.recommend(range(400))[0]
        users, places = np.nonzero(items >= 180)
        assert len(users) / items.size == pytest.approx(share, abs=0.01)
        assert (items[users, places] % 6 == users % 6).mean() > 0.95
    assert fit_shop(new_share=0).recommend(range(400))[0].max() < 180


def test_a_saved_model_goes_on_as_it_would_have(shop, tmp_path):
    shop.save(tmp_path / "model")
    both = models.load(tmp_path / "model"), pickle.loads(pickle.dumps(shop))
    np.testing.assert_equal(both[0].recommend(range(9)), shop.recommend(range(9)))
    for model in both:
        model.partial_fit(shop_log(5, 1)).partial_fit(shop_log()[:0]).partial_fit(item_features=catalogue([601]))
    np.testing.assert_equal(*(model.recommend_for([[1, 7], [2]]) for model in both))
    assert (both[0].similar_items(601, 5)[0] % 6 == 1).all()


def test_the_first_saved_format_goes_on_learning():
    model = models.load(FIXTURE)
    with pytest.raises(mx.MXNetError, match="no vectors for item_features"):
        model.partial_fit(item_features={"item": [9], "size": [1]})
    with pytest.raises(mx.MXNetError, match="no times"):
        model.partial_fit({"user": ["d"], "item": [4], "t": [1]}, time="t")
    assert model.partial_fit({"user": ["d", "d"], "item": [4, 5]}).recommend("c", 1)[0].tolist() == [5]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"w": [-1]}, "no weight"),
        ({"w": [None]}, "no weight"),
        ({"w": ["view"]}, "not a number"),
        ({"t": [None]}, "no time"),
        ({"t": ["2024-03-04"]}, "times are numbers"),
        ({"t": ["03/04/2024"]}, "day or the month first"),
    ],
)
def test_a_bad_day_leaves_the_model_as_it_was(shop, change, cause):
    with pytest.raises(mx.MXNetError, match=cause):
        shop.partial_fit({"user": [999], "item": [1], "w": [1], "t": [2]} | change)
    assert len(shop.users_) == 400


@pytest.mark.parametrize("kind", [pd.Series, pd.array, pd.Index, collections.deque, lambda x: dict.fromkeys(x).keys()])
def test_histories_may_be_any_kind_of_list(kind):
    model = small(epochs=1).fit({"user": list("aabbcc"), "item": ["tea", "jam", "jam", "rye", "oil", "fig"]})
    items, _ = model.recommend_for([kind(["oil"]), kind(["tea", "jam"])], 1)
    assert items.tolist() == [["fig"], ["rye"]]
    with pytest.raises(mx.MXNetError, match="mask"):
        model.recommend("a", among=model.items_ == "oil")


def test_an_update_refuses_what_it_would_misread_or_ignore():
    model = small(epochs=1).fit(sp.csr_array(choices()), item_features={"aisle": ["a", "b"] * (ITEMS // 2)})
    with pytest.raises(mx.MXNetError, match="a row for each"):
        model.partial_fit(item_features={"aisle": ["b"]})
    model.factors += 1
    with pytest.raises(mx.MXNetError, match="factors="):
        model.partial_fit()


def test_the_next_item_recommender_takes_the_same_filters():
    model = models.NextItemRecommender(8, epochs=1, random_state=0).fit(pairs())
    for ask, given in (model.recommend, "u1"), (model.recommend_for, ["i1", "i5"]):
        ranking = ask(given, 6)[0]
        assert ask(given, 2, among=ranking[2:], without=ranking[:3])[0].tolist() == ranking[3:5].tolist()


def test_an_earlier_answer_is_a_filter_with_its_padding():
    model = small(epochs=1).fit(pairs())
    first, _ = model.recommend(["u0", "u1"], 3, among=[["i0", "i1"], []], exclude_seen=False)
    assert first[:, 2].tolist() == [None, None]
    for name in ("among", "without"):
        for given, plain in (first, [["i0", "i1"], []]), (first[0], ["i0", "i1"]), (first[1].tolist(), []):
            found, wanted = (model.recommend(["u0", "u1"], ITEMS, **{name: one})[0] for one in (given, plain))
            assert found.tolist() == wanted.tolist()


def test_times_may_not_gain_or_lose_their_zone():
    plain, zoned = ({"user": [1], "item": [2], "t": [f"2024-03-04T10:00{zone}"]} for zone in ("", "+09:00"))
    for first, second in (plain, zoned), (zoned, plain):
        model = small(epochs=1).fit(first, time="t").partial_fit().partial_fit(first)
        with pytest.raises(mx.MXNetError, match="time zone, but those in the column 't'"):
            model.partial_fit(second)
    for model in small(), models.NextItemRecommender():
        with pytest.raises(mx.MXNetError, match="only some of the times"):
            model.fit({name: plain[name] + zoned[name] for name in plain}, time="t")


def test_the_second_saved_format_still_loads_and_learns():
    """It has weights, dates, a fitted blend and three new items. It gave these results when it was saved."""
    model = models.load(FIXTURE.with_name("recommender_2.model"))
    items, scores = model.recommend([0, 1], 3)
    assert items.tolist() == [[15, 6, 9], [13, 2, 5]]
    np.testing.assert_allclose(scores, [[0.82224, 0.75816, 0.66167], [0.55755, 0.06354, -0.00135]], atol=2e-5)
    items, scores = model.recommend_for([2, 5], 3)
    assert items.tolist() == [8, 14, 11]
    np.testing.assert_allclose(scores, [1.62506, 1.62199, 1.62126], atol=2e-5)
    day = {"user": [999], "item": [30], "w": [1], "t": ["2024-02-01"]}
    model.partial_fit(day, item_features={"item": [31], "aisle": ["a1"]})
    assert model.users_[-1] == 999 and model.items_[-2:].tolist() == [30, 31]
