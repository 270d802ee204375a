"""SASRec (Kang and McAuley, 2018) predicts each user's next item, on histories of any length with no padding."""

import argparse
from typing import Any

import common
import numpy as np
import scipy.sparse

import symrt as mx
from symrt import sym

WIDTH, HEADS, LAYERS, LENGTH, DROPOUT, NEGATIVES = 64, 2, 2, 50, 0.2, 256


def sasrec(table: sym.Symbol, items: sym.Symbol, offsets: sym.Symbol) -> sym.Symbol:
    """A vector for each token, from the tokens up to it in its history."""
    places = sym.Variable("place_weight", shape=(LENGTH, WIDTH))
    x = sym.Dropout(table[items] * WIDTH**0.5 + places[sym.history_positions(items, offsets)], DROPOUT)
    for n in range(LAYERS):
        h = sym.LayerNorm(x, name=f"first{n}")
        q, k, v = (sym.FullyConnected(h, num_hidden=WIDTH, name=f"{role}{n}") for role in "qkv")
        h = sym.attention(q, k, v, offsets=offsets, num_heads=HEADS, causal=True)
        x = x + sym.Dropout(sym.FullyConnected(h, num_hidden=WIDTH, name=f"mixed{n}"), DROPOUT)
        h = sym.relu(sym.FullyConnected(sym.LayerNorm(x, name=f"second{n}"), num_hidden=WIDTH, name=f"hidden{n}"))
        x = x + sym.Dropout(sym.FullyConnected(h, num_hidden=WIDTH, name=f"out{n}"), DROPOUT)
    return sym.LayerNorm(x, name="last")


def networks(count: int, negatives: sym.Symbol) -> tuple[sym.Symbol, sym.Symbol]:
    """The loss, and a vector for each history."""
    table = sym.Variable("item_weight", shape=(count, WIDTH), init=mx.init.Normal(0.02))
    items, offsets, label = (sym.Variable(name, dtype="int64") for name in ("items", "offsets", "label"))
    x = sasrec(table, items, offsets)
    losses = sym.sampled_softmax_loss(x, table[label], table[negatives], positive_ids=label, negative_ids=negatives)
    return sym.MakeLoss(sym.mean(losses)), sym.history_last(x, offsets)


def read(path: Any) -> tuple[list[np.ndarray], np.ndarray]:
    """The histories that have three events or more, as places among the items, and those items."""
    if path:
        table = mx.io.load_csv(path)
        users, items = table.text("user"), table.text("item")
    else:
        frame = common.movielens().sort_values("timestamp", kind="stable")
        users, items = frame.userId.to_numpy(), frame.movieId.to_numpy().astype(str)
    (_, owners), (names, places) = (np.unique(column, return_inverse=True) for column in (users, items))
    histories = np.split(places[np.argsort(owners, kind="stable")], np.bincount(owners).cumsum()[:-1])
    if not (histories := [history for history in histories if len(history) >= 3]):
        raise ValueError("no user has three events: two to learn from, and one for the test")
    return histories, names


def next_items(histories: list[np.ndarray], batch_size: int) -> mx.io.HistoryIter:
    """A long history is cut into windows. Each token's label is the item after it."""
    windows = [one[start : start + LENGTH + 1] for one in histories for start in range(0, len(one) - 1, LENGTH)]
    items, label = [window[:-1] for window in windows], [window[1:] for window in windows]
    return mx.io.HistoryIter({"items": items}, {"label": label}, batch_size, shuffle=True)


def main(options: argparse.Namespace) -> None:
    histories, names = read(options.data)
    known, last = [history[:-1] for history in histories], np.array([history[-1] for history in histories])
    loss, vectors = networks(len(names), sym.random.randint(0, len(names), NEGATIVES, dtype="int64"))
    module = mx.mod.Module(loss, ["items", "offsets"], ["label"], context=options.device)
    rates = {"learning_rate": options.learning_rate, "rescale_grad": 1}
    module.fit(
        next_items(known, options.batch_size),
        optimizer="adam",
        optimizer_params=rates,
        initializer=mx.init.Xavier(),
        num_epoch=options.epochs,
        fallback="error",
    )
    common.save(module, options.model, {"items": names.tolist()})

    _, params, _ = mx.model.load_checkpoint(options.model, 0)
    batches = mx.io.HistoryIter({"items": known}, batch_size=256, max_length=LENGTH)
    module = mx.mod.Module(vectors, ["items", "offsets"], None, context=options.device)
    module.bind(batches.provide_data, for_training=False)
    module.set_params(params, {})
    owners = np.arange(len(known)).repeat(list(map(len, known)))
    seen = scipy.sparse.csr_array((np.ones(len(owners)), (owners, np.concatenate(known))), (len(known), len(names)))
    ranking, _ = mx.retrieval.top_k(module.predict(batches), params["item_weight"], 10, exclude=seen)
    metric = mx.metric.NDCGAtK(10)
    metric.update([last], [ranking])
    print(f"test NDCG@10: {metric.get()[1]:.4f}")


if __name__ == "__main__":
    about_data = "a CSV file with the columns user and item, in time order (MovieLens)"
    parser = common.option_parser(__doc__, about_data, epochs=20, learning_rate=0.002, plots=False)
    parser.add_argument("--batch-size", type=common.count, default=16, help="in histories (%(default)s)")
    common.run(main, parser)
