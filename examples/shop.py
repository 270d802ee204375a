"""From a shop's event log, through daily updates, to an answer for a visitor whom the model has never seen."""

import argparse
from pathlib import Path

import common
import numpy as np
import pandas as pd

from symrt import models

WEIGHTS = {"view": 1, "cart": 2, "purchase": 4}
UPDATES = 3  # The log's last days come one by one.


def made_up_shop() -> tuple[pd.DataFrame, pd.DataFrame]:
    """Four weeks of events, and the catalogue. Each customer mostly keeps to one aisle."""
    rng = np.random.default_rng(0)
    aisles = np.array(["tea", "jam", "oil", "rye", "nut", "fig"])
    catalogue = pd.DataFrame({"item": [f"{aisle}-{n}" for aisle in aisles for n in range(50)]})
    catalogue["aisle"] = aisles.repeat(50)
    users = rng.integers(600, size=6000)
    aisle = np.where(rng.random(len(users)) < 0.9, users, rng.integers(600, size=len(users))) % len(aisles)
    shelf = (45 * rng.random(len(users)) ** 2).astype(int)  # The last five of each aisle are not sold yet.
    events = {
        "user": users,
        "item": catalogue["item"].to_numpy()[aisle * 50 + shelf],
        "event": rng.choice(list(WEIGHTS), len(users), p=[0.7, 0.2, 0.1]),
        "time": pd.Timestamp("2024-03-01") + pd.to_timedelta(rng.integers(28 * 86400, size=len(users)), "s"),
    }
    return pd.DataFrame(events), catalogue


def read(path: Path) -> pd.DataFrame:
    log = pd.read_csv(path, dtype={"user": str, "item": str})
    if missing := {"user", "item", "event", "time"} - set(log.columns):
        raise ValueError(f"{path} lacks the columns {sorted(missing)}")
    if unknown := set(log["event"]) - set(WEIGHTS):
        raise ValueError(f"an event must be one of {list(WEIGHTS)}, not {unknown.pop()!r}")
    return log.assign(time=pd.to_datetime(log["time"], format="ISO8601", utc=True))


def hit_rate(model: models.Recommender, users: np.ndarray, events: pd.DataFrame) -> float:
    """The share of the events whose item is among the ten that were recommended to their user."""
    lists = model.recommend(users, 10, exclude_seen=False)[0]
    return (lists == events["item"].to_numpy()[:, None]).any(axis=1).mean()


def main(options: argparse.Namespace) -> None:
    log, catalogue = (read(options.data), options.catalogue) if options.data else made_up_shop()
    log = log.assign(weight=log["event"].map(WEIGHTS)).sort_values("time")
    days = [events for _, events in log.groupby(log["time"].dt.date)]
    if len(days) <= UPDATES:
        raise ValueError(f"the log must span more than {UPDATES} days")

    settings = {"epochs": options.epochs, "learning_rate": options.learning_rate, "random_state": options.seed}
    model = models.Recommender(64, device=options.device, **settings)
    history = pd.concat(days[:-UPDATES])
    model.fit(history, columns=("user", "item"), weight="weight", time="time", item_features=catalogue)
    model.save(options.model)

    rates = []
    for events in days[-UPDATES:]:  # Each night's job. The model remembers the columns.
        model = models.load(options.model)
        model.device = options.device
        rates.append(hit_rate(model, events["user"].to_numpy(), events))
        model.partial_fit(events, item_features=catalogue).save(options.model)
    print(f"next day's hit rate at 10: {np.mean(rates):.4f}")

    model = models.load(options.model)
    popular = model.recommend_for([], 5)[0]
    print("a visitor who has seen nothing gets:", *popular)
    basket, sold_out = [log["item"].iloc[-1]], popular[:1]
    print(f"one who has seen {basket[0]}, with {sold_out[0]} sold out, gets:", end=" ")
    print(*model.recommend_for(basket, 5, without=sold_out)[0])


if __name__ == "__main__":
    about = "a CSV file with the columns user, item, event (view, cart or purchase) and time; by default a made-up one"
    parser = common.option_parser(__doc__, about, epochs=20, learning_rate=0.1, plots=False)
    parser.add_argument("--catalogue", type=Path, help="a CSV file with the column item, and any that describe it")
    common.run(main, parser)
