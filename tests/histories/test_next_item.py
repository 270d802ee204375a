"""NextItemRecommender, on histories in which only the order tells what comes next."""

import io
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import symrt as mx
from symrt import models
from symrt.models import transformer
from symrt.models.events import Histories, read_events
from tests.graphs.test_edge_operators import kernels

ITEMS = 12
FIXTURE = Path(__file__).with_name("fixtures") / "next_item_2.model"


@pytest.fixture(autouse=True, scope="module")
def on_references():
    with kernels(False), pytest.MonkeyPatch.context() as patch:
        patch.setattr("symrt.runtime.compiling.LARGE", 2**60)
        patch.setattr(transformer, "_STEPS_IN_AN_EPOCH", 6)
        yield


def walks(users=48, item="i{:02}".format):
    """Each user goes round a ring of items, one way or the other. So the last item alone does not tell the next."""
    rows = [
        (f"u{user}", item((user // 2 + step * (-1) ** user) % ITEMS), step)
        for user in range(users)
        for step in range(3 + user % 5)
    ]
    return pd.DataFrame(rows, columns=["user", "item", "step"])


def small(**settings):
    defaults = {"max_length": 4, "dropout": 0, "epochs": 1, "learning_rate": 0.02, "temperature": 0.2}
    return models.NextItemRecommender(16, random_state=0, **defaults | settings)


@pytest.fixture(scope="module")
def model(on_references):
    return small(epochs=30).fit(walks().sample(frac=1, random_state=0), time="step")


def assert_same(one, other):
    np.testing.assert_array_equal(one[0], other[0])
    np.testing.assert_allclose(one[1], other[1], atol=1e-5)


def test_it_learns_the_direction(model):
    wanted = [f"i{(user // 2 + (3 + user % 5) * (-1) ** user) % ITEMS:02}" for user in range(48)]
    items, _ = model.recommend([f"u{user}" for user in range(48)], 1, exclude_seen=False)
    assert items[:, 0].tolist() == wanted
    assert model.recommend_for([["i03", "i04"], ["i05", "i04"]], 1, exclude_seen=False)[0].tolist() == [
        ["i05"],
        ["i03"],
    ]


def test_a_user_is_the_same_as_the_history_however_that_is_given(model):
    histories = walks().groupby("user").item.apply(list)
    wanted = model.recommend(histories.index, 3)
    for given in (histories, histories.tolist(), iter(histories), list(map(np.array, histories))):
        assert_same(model.recommend_for(given, 3), wanted)
    assert_same(model.recommend_for(histories["u4"], 3), model.recommend("u4", 3))
    assert_same(model.recommend_for(np.array([histories["u0"], histories["u5"]])), model.recommend(["u0", "u5"]))
    assert model.recommend([], 3)[0].shape == (0, 3)


def test_only_the_last_events_are_read_but_all_count_as_seen(model):
    history = [f"i{n:02}" for n in range(10)]
    assert_same(*(model.recommend_for(one, exclude_seen=False) for one in (history, history[-4:])))
    items, scores = model.recommend_for(history, 3)
    assert items.tolist() == ["i10", "i11", None] and scores[2] == -np.inf


def test_new_items_are_skipped_and_nothing_known_gives_the_popular_ones(model):
    assert_same(model.recommend_for(["i01", "new", "i02", "new"]), model.recommend_for(["i01", "i02"]))
    counts = walks().item.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    popular = counts.index[:10], counts[:10] / counts.max()
    for found in (model.recommend("nobody"), model.recommend_for([]), model.recommend_for(["new"])):
        assert_same(found, popular)
    assert_same([part[1] for part in model.recommend_for([["i01"], []])], popular)


@pytest.mark.parametrize(
    ("histories", "cause"),
    [
        ("i01", "in their order"),
        ({"i01"}, "in their order"),
        ([{"i01", "i02"}], "in their order"),
        (walks(), "in their order"),
        ([[3, 4]], "another kind"),
        ([[["i01"]]], "lists of lists"),
    ],
)
def test_odd_histories_are_refused(model, histories, cause):
    with pytest.raises(mx.MXNetError, match=cause):
        model.recommend_for(histories)


def test_a_seed_gives_the_same_model_and_leaves_the_programs_generator():
    mx.random.seed(1)
    first, second = (small(dropout=0.3).fit(walks()[["user", "item"]]).item_vectors_ for _ in range(2))
    drawn = mx.nd.random.uniform(shape=3).asnumpy()
    mx.random.seed(1)
    assert (first == second).all() and (drawn == mx.nd.random.uniform(shape=3).asnumpy()).all()


def test_windows_predict_each_event_but_a_users_first_once():
    histories = Histories.of_lengths(np.arange(21), np.array([1, 11, 2, 1, 6]))
    windows, following = transformer.windows_of(histories, 5)
    assert windows.lengths.tolist() == [5, 5, 1, 5] and (following == windows.items + 1).all()
    assert following.tolist() == sorted(set(range(21)) - set(histories.bounds))


def test_it_stops_on_held_out_events_and_then_learns_those_too(monkeypatch):
    scores, trained, averages, restarts = iter([0.1, 0.3, 0.2, 0.3, 0.1, 0.1]), [], [], []
    epochs, go_back_to = transformer._Trainer.epochs, transformer._Trainer.go_back_to
    monkeypatch.setattr(transformer, "_LEAST_JUDGES", 48)
    monkeypatch.setattr(transformer._Judge, "score", lambda _, one: averages.append(one.params) or next(scores))
    monkeypatch.setattr(transformer._Trainer, "epochs", lambda *both: trained.append(both[1]) or epochs(*both))
    monkeypatch.setattr(transformer._Trainer, "go_back_to", lambda *both: restarts.append(both[1]) or go_back_to(*both))
    model = small(epochs=None).fit(walks(), time="step")
    assert len(averages) == 6 and restarts[0] is averages[1] and model.epochs_ == 3
    assert (trained[0].lengths + 1 == trained[1].lengths).all() and len(trained[1].items) == len(walks())


def test_the_judge_ranks_the_last_event_among_the_unseen_even_if_it_is_a_repeat():
    class Predictor:
        item_vectors = np.array([[4.0], [3], [2], [1]])
        vectors = staticmethod(lambda histories: np.ones((len(histories.lengths), 1)))

    judge = transformer._Judge(
        Histories(np.array([0, 1, 3, 2, 2, 1, 0, 1]), np.array([0, 3, 5, 8])), np.array([0, 2]), 4
    )
    assert judge.others.items.tolist() == [0, 1, 2, 2, 1, 0]
    assert judge.score(Predictor) == pytest.approx((1 / np.log2(3) + 1) / 2)


@pytest.mark.filterwarnings("error")
def test_a_step_does_not_cost_the_whole_table_of_items():
    users = np.concatenate([[0], np.arange(80_000)])
    small().fit({"user": users, "item": np.arange(len(users))})


def test_it_trains_on_any_device(ctx):
    model = small(device=ctx).fit(walks(4), time="step")
    assert np.isfinite(model.recommend("u0", 2)[1]).all()


# Times


def history_of(times, time="when", **more):
    _, items, histories = read_events({"user": [1, 1, 1], "item": list("abc"), "when": times} | more, None, time, None)
    return "".join(items.at(histories.items))


@pytest.mark.parametrize(
    "times",
    [
        [10, 2, 2],
        [2**60 + 2, 2**60, 2**60 + 1],
        ["10", "9", " 9.5"],
        ["2024-01-10T00:00Z", "2024-01-02T10:00+02:00", "2024-01-02 09:00Z"],
        ["1/2/2024", "13/1/2024", "14/1/2024"],
        ["3 Feb 2024", "Dec 31, 2023", "1 January 2024"],
        pd.to_datetime(["2024-03-01", "2023-12-31", "2024-01-01"]),
        pd.to_timedelta([30, 1, 25], "h"),
    ],
)
def test_times_of_any_spelling_order_the_events_and_ties_keep_their_rows(times):
    assert history_of(times) == "bca"


@pytest.mark.parametrize(
    ("times", "cause"),
    [
        ([1, None, 2], "missing value"),
        (["2024-01-10", "soon", "2024-01-11"], "is no time"),
        (["1/2/2024", "2/1/2024", "3/3/2024"], "day or the month first"),
        (["13/2/2024", "2/13/2024", "3/3/2024"], "not all written in one way"),
        (["10:00", "09:00", "11:00"], "has no date"),
    ],
)
def test_doubtful_times_are_refused(times, cause):
    with pytest.raises(mx.MXNetError, match=cause):
        history_of(times)


def test_rows_that_a_column_shows_to_be_out_of_order_are_refused():
    events, columns = walks().rename(columns={"step": "Time Stamp"}), ("user", "item")
    read_events(events.sort_values("Time Stamp"), columns, None, None)
    with pytest.raises(mx.MXNetError, match="Pass time='Time Stamp' to sort them by it, or time=False"):
        read_events(events[::-1], columns, None, None)
    assert read_events(events[::-1], columns, False, None)[2].items[:3].tolist() == [2, 1, 0]


def test_a_file_gives_what_a_frame_does(tmp_path):
    events = walks().assign(step=lambda rows: pd.Timestamp("2024-01-28") + pd.to_timedelta(rows.step, "D"))[::-1]
    events.columns = ["User ID", "Product", "When"]
    events[["When", "Product", "User ID"]].to_csv(tmp_path / "log.csv", sep=";", index=False, date_format="%d.%m.%Y")
    found, wanted = read_events(tmp_path / "log.csv", None, "when", None), read_events(walks(), None, "step", None)
    assert all((a == b).all() for a, b in zip(found[2], wanted[2]))


@pytest.mark.parametrize(
    ("settings", "events", "options", "cause"),
    [
        ({}, scipy.sparse.eye(3).tocsr(), {}, "lost the order"),
        ({}, {"user": [1, 2], "item": [1, 2]}, {}, "no user has two events"),
        ({}, walks(), {}, "Pass columns="),
        ({}, walks(), {"time": "date"}, "'date' is missing"),
        ({}, walks(), {"columns": ("user", "item"), "time": "item"}, "cannot be both"),
        ({"heads": 3}, walks(), {}, "heads must divide factors"),
        ({"dropout": 1}, walks(), {}, "dropout must be"),
        ({"learning_rate": 1e30}, walks(), {"time": "step"}, "diverged"),
    ],
)
def test_mistakes_are_named(settings, events, options, cause):
    with pytest.raises(mx.MXNetError, match=cause):
        small(**settings).fit(events, **options)


# Files


def test_saving_and_pickling_keep_the_results(model):
    model.save(stream := io.BytesIO())
    for copy in (models.load(io.BytesIO(stream.getvalue())), pickle.loads(pickle.dumps(model))):
        assert (copy.max_length, copy.epochs_) == (4, 30)
        assert_same(copy.recommend(["u3", "nobody"]), model.recommend(["u3", "nobody"]))


def test_the_first_saved_model_gives_what_it_did():
    items, scores = models.load(FIXTURE).recommend(["u1", "u4"], 2)
    assert items.tolist() == [["i06", "i01"], ["i00", "i11"]]
    np.testing.assert_allclose(scores, [[0.911472, 0.593559], [0.580037, 0.381544]], atol=1e-5)


def test_a_file_whose_histories_name_no_item_is_refused(model):
    model.save(stream := io.BytesIO())
    tree = mx.model.load_tree(io.BytesIO(stream.getvalue()), "symrt model", 2)
    tree["state"]["events"] = tree["state"]["events"] + 1
    mx.model.save_tree(stream := io.BytesIO(), tree, "symrt model", 2)
    with pytest.raises(mx.MXNetError, match="do not fit"):
        models.load(io.BytesIO(stream.getvalue()))


@pytest.mark.parametrize(("item", "excludes"), [("i{:02}".format, True), (lambda n: 2**60 + 7 * n, False)])
def test_onnx_gives_what_recommend_for_does(item, excludes):
    from tests.onnx.running import session_of

    model = small().fit(walks(item=item), time="step")
    model.to_onnx(stream := io.BytesIO(), 4, exclude_seen=excludes)
    session, dtype = session_of(stream), model.items_.dtype
    for numbers in ([[1, 2], [], [5, 99, 5, 6], [99], range(10)], [[]], [[3]]):
        histories = [list(map(item, one)) for one in numbers]
        tokens = np.array([token for one in histories for token in one], dtype)
        found = session.run(None, {"history": tokens, "offsets": np.cumsum([0, *map(len, histories[:-1])])})
        items, scores = model.recommend_for(histories, 4, exclude_seen=excludes)
        assert_same(found, (np.where(np.isinf(scores), "", items) if excludes else items, scores))
    with pytest.raises(Exception, match="offsets must begin with 0"):
        session.run(None, {"history": tokens, "offsets": np.array([1])})
