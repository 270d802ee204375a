"""The local kvstore: init, push, pull and row_sparse_pull over several contexts, with and without an optimizer."""

from collections.abc import Iterator
from typing import Any

from tools.differential.families._draw import Rng, chance, choose, integer, shape, to_nd, values

WEIGHT = 2


def draw(rng: Rng) -> dict[str, Any]:
    size, stype = shape(rng, 2, 3), choose(rng, ["default", "row_sparse"])
    keys = choose(rng, [[3], [0, 7], ["w"], ["a", "b"]])
    pushes = [
        [[values(rng, size, density=0.8) for _ in range(contexts)] for _ in keys]
        for contexts in rng.randint(1, 4, integer(rng, 0, 3))
    ]
    return {
        "title": stype,
        "kind": choose(rng, ["local", "device"]),
        "keys": keys,
        "start": [(values(rng, size) + 2.25) for _ in keys],
        "updater": choose(rng, [None, None, "sgd", "adam", "function"]),
        "pushes": pushes,
        "row_ids": rng.randint(size[0], size=choose(rng, [(1,), (4,), (2, 2)])).astype(
            choose(rng, ["int64", "float32"])
        ),
        "fault": choose(rng, ["unknown key", "second init", "short list"]) if chance(rng, 0.1) else None,
    }


def run(mx: Any, case: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    store, keys, stype, size = mx.kv.create(case["kind"]), case["keys"], case["title"], case["start"][0].shape
    yield "identity", (store.type, store.rank, store.num_workers)
    start = [to_nd(mx, value, stype) for value in case["start"]]
    store.init(keys, start)
    if case["updater"] == "function":
        store._set_updater(lambda key, pushed, stored: (stored + pushed * 2).copyto(stored))
    elif case["updater"]:
        store.set_optimizer(mx.optimizer.create(case["updater"], learning_rate=0.5, wd=0.1))
    if case["fault"] == "unknown key":
        store.pull(keys[0] * 2 or 1, mx.nd.zeros(size))
    elif case["fault"] == "second init":
        store.init(keys[0], start[0])
    elif case["fault"] == "short list":
        store.push(keys, start + start)
    for push in [None, *case["pushes"]]:
        if push:
            arrays = [[to_nd(mx, term, stype).copyto(mx.cpu(i)) for i, term in enumerate(terms)] for terms in push]
            store.push(keys, arrays)
            yield "pushed arrays", arrays
        outs = [[mx.nd.ones(size, mx.cpu(1)), mx.nd.ones(size).tostype("row_sparse")] for _ in keys]
        store.pull(keys, outs)
        yield "pull", outs
        if stype == "row_sparse":
            rows = mx.nd.ones(size).tostype("row_sparse")
            store.row_sparse_pull(keys[-1], rows, row_ids=to_nd(mx, case["row_ids"]))
            yield "row_sparse_pull", rows
    yield "initial arrays", start
