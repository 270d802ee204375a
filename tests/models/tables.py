"""Made-up tables, and settings under which a model fits them in a moment."""

import numpy as np
import pytest
import scipy.sparse

pd = pytest.importorskip("pandas")
pytest.importorskip("sklearn")

QUICK = {"early_stopping": False, "epochs": 2, "batch_size": 100, "random_state": 0}
TAGS = np.array(["red", "green", "blue", "żółty", "7"])


def clicks(rows=600, seed=0, lists=True):
    """A frame with every kind of column, some values missing, and the log odds of a click."""
    rng = np.random.default_rng(seed)
    site, user = rng.choice(["news", "shop", "game", None], rows), rng.integers(0, 40, rows)
    price = np.where(rng.random(rows) < 0.1, np.nan, rng.lognormal(size=rows).round(3))
    tags = [list(map(str, rng.choice(TAGS, rng.integers(0, 4)))) for _ in range(rows)]
    frame = pd.DataFrame({"site": site, "user_id": user + 2**40, "price": price, "age": rng.integers(18, 70, rows)})
    odds = 2.0 * (site == "shop") + (user % 2) * 2 - 1.5 * np.log(np.nan_to_num(price, nan=1)) - 1.5
    if lists:
        frame["tags"], odds = tags, odds + [2.0 * ("red" in row) - 0.5 for row in tags]
    return frame, odds


def draw(odds, seed=1):
    return (np.random.default_rng(seed).random(len(odds)) < 1 / (1 + np.exp(-odds))).astype(int)


def words(numbers):
    return [f"v{number}" for number in numbers]


def parity(rows=2000, seed=0, values=10):
    """Labels that no linear model explains."""
    a, b = np.random.default_rng(seed).integers(0, values, (2, rows))
    return pd.DataFrame({"a": words(a), "b": words(b)}), (a + b) % 2


def assert_same(got, want, message=""):
    """Of two results of `Encoder.transform`. Floats may differ in their last bit, as sums in another order do."""
    assert got.keys() == want.keys(), message
    for name in want:
        pair = [one[name].toarray() if scipy.sparse.issparse(one[name]) else one[name] for one in (got, want)]
        if name == "ids":
            np.testing.assert_array_equal(*pair, err_msg=message)
        else:
            np.testing.assert_allclose(*pair, rtol=2e-7, atol=1e-12, err_msg=message)
