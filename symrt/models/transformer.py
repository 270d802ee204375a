"""Learns a causal transformer that turns a history into a vector, by a sampled softmax over the next item's cosine."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Iterator
from typing import Any

import numpy as np
from tqdm import tqdm

import symrt as mx
from symrt.models.errors import Diverged
from symrt.models.events import Histories

sym: Any = mx.sym
Params = dict[str, np.ndarray]

ITEMS, PLACES = "item_weight", "place_weight"

_LOGGER = logging.getLogger("symrt.models")
_TOKENS = 1536  # in a batch, on average
_STEPS_IN_AN_EPOCH = 32  # A batch of small data shrinks to give this many.
_PREDICTED_HISTORIES = 256  # at once
_MOST_JUDGES, _LEAST_JUDGES = 10_000, 200  # users whose last event is held out
_JUDGED_RANKS = 100  # More than are shown, so that the score moves smoothly.
_MOST_EPOCHS, _UNJUDGED_EPOCHS, _PATIENCE = 200, 30, 4
_TOLERANCE = 2e-3  # To raise the score by a smaller part of it does not count as doing better.
_KEPT = 0.7  # of the parameters' average, at the end of each epoch


def network(settings: Any, items: Any, offsets: Any, table: Any, dropout: float) -> Any:
    """SASRec (Kang and McAuley, 2018), with each layer's input normalised. It gives a vector for each token."""

    def linear(x: Any, name: str) -> Any:
        return sym.FullyConnected(x, num_hidden=settings.factors, name=name)

    places = sym.Variable(PLACES, shape=(settings.max_length, settings.factors), init=mx.init.Zero())
    x = table[items] + places[sym.history_positions(items, offsets)]
    x = sym.Dropout(sym.LayerNorm(x, name="first"), p=dropout)
    for n in range(settings.layers):
        normal = sym.LayerNorm(x, name=f"before_attention{n}")
        query, key, value = (linear(normal, f"{role}{n}") for role in ("query", "key", "value"))
        mixed = sym.attention(query, key, value, offsets=offsets, num_heads=settings.heads, causal=True)
        x = x + sym.Dropout(linear(mixed, f"mixed{n}"), p=dropout)
        hidden = sym.relu(linear(sym.LayerNorm(x, name=f"before_hidden{n}"), f"hidden{n}"))
        x = x + sym.Dropout(linear(hidden, f"out{n}"), p=dropout)
    return sym.LayerNorm(x, name="last")


class Predictor:
    """Turns histories into vectors of length 1, and an empty one into 0. `symbol` does that for one batch."""

    def __init__(self, symbol: Any, params: Params, context: mx.Context) -> None:
        self.symbol, self._module = symbol, mx.mod.Module(symbol, ["items", "offsets"], None, context=context)
        inputs = [
            mx.io.DataDesc("items", (_TOKENS,), np.int64),
            mx.io.DataDesc("offsets", (_PREDICTED_HISTORIES,), np.int64),
        ]
        self._module.bind(inputs, for_training=False)
        self.set_params(params)

    def set_params(self, params: Params) -> None:
        self._module.set_params(params, {})
        lengths = np.linalg.norm(params[ITEMS], axis=1, keepdims=True)
        self.params, self.item_vectors = params, params[ITEMS] / np.maximum(lengths, 1e-12)

    @property
    def max_length(self) -> int:
        return len(self.params[PLACES])

    def vectors(self, histories: Histories) -> np.ndarray:
        vectors = np.zeros((len(histories.lengths), self.item_vectors.shape[1]), np.float32)
        (rows,), ends = histories.lengths.nonzero(), histories.bounds[1:]
        starts = np.maximum(histories.bounds[:-1], ends - self.max_length)
        for first in range(0, len(rows), _PREDICTED_HISTORIES):
            some = rows[first : first + _PREDICTED_HISTORIES]
            items, bounds = histories.stretches(starts[some], ends[some])
            vectors[some] = self._module.predict({"items": items, "offsets": bounds[:-1]}).asnumpy()
        return vectors


def usual_dropout(events: int, items: int) -> float:
    """The fewer events an item has, the sooner the network learns them by heart."""
    return float(np.interp(np.log2(events / items), [4, 8], [0.5, 0.2]))


def windows_of(histories: Histories, most: int) -> tuple[Histories, np.ndarray]:
    """The histories cut, from their ends, into windows of at most so many events, and the item that follows each."""
    counts = -(-(histories.lengths - 1) // most)
    owners = np.arange(len(counts)).repeat(counts)
    later_windows = counts.cumsum()[owners] - 1 - np.arange(len(owners))
    ends = histories.bounds[owners + 1] - 1 - most * later_windows
    starts = np.maximum(ends - most, histories.bounds[owners])
    return histories.stretches(starts, ends), histories.stretches(starts + 1, ends + 1).items


class _Trainer:
    """Gives the average of the parameters, which is far less noisy than those of any one step."""

    def __init__(self, settings: Any, count: int, dropout: float, context: mx.Context, rng: Any) -> None:
        self._settings, self._count, self._rng = settings, count, rng
        self._negatives = min(settings.negatives, count)
        names = "items", "next", "offsets", "negatives"
        items, following, offsets, negatives = (sym.Variable(name, dtype="int64") for name in names)
        table = sym.Variable(ITEMS, shape=(count, settings.factors), init=mx.init.Normal(0.05))
        with mx.name.NameManager():
            tokens = network(settings, items, offsets, table, dropout)
            self.symbol = sym.L2Normalization(sym.history_last(tokens, offsets))
            losses = sym.sampled_softmax_loss(
                tokens,
                table[following],
                table[negatives],
                temperature=settings.temperature,
                cosine=True,
                positive_ids=following,
                negative_ids=negatives,
            )
        self._module = mx.mod.Module(sym.MakeLoss(losses), names, None, _LOGGER, context)
        sizes = _TOKENS, _TOKENS, _TOKENS // 8, self._negatives
        inputs = [mx.io.DataDesc(name, (size,), np.int64) for name, size in zip(names, sizes)]
        self._module.bind(inputs, precision=settings.precision)
        self._module.init_params(mx.init.Xavier(magnitude=1))
        rates = {"learning_rate": settings.learning_rate, "rescale_grad": 1 / _TOKENS}
        self._module.init_optimizer(optimizer="adam", optimizer_params=rates)
        self.average = self._params()
        self._weight = 0.0  # of all the epochs in the average

    def epochs(self, histories: Histories) -> Iterator[Params]:
        """Train, and give the average after each epoch."""
        batches = self._batches(histories)
        while True:
            feeds = (mx.io.DataBatch([*batch.data, self._draw_negatives()]) for batch in batches)
            try:
                self._module.fit(feeds, eval_metric=None, num_epoch=1, progress=False)
            except FloatingPointError as error:
                raise Diverged from error
            batches.reset()
            self._weight = _KEPT * self._weight + 1
            latest = self._params()
            self.average = {name: old + (latest[name] - old) / self._weight for name, old in self.average.items()}
            yield self.average

    def go_back_to(self, params: Params) -> None:
        self._module.set_params(params, {})
        self.average, self._weight = params, 0.0

    def _params(self) -> Params:
        return {name: array.asnumpy() for name, array in self._module.get_params()[0].items()}

    def _draw_negatives(self) -> np.ndarray:
        return self._rng.choice(self._count, self._negatives, replace=False)

    def _batches(self, histories: Histories) -> mx.io.HistoryIter:
        windows, following = windows_of(histories, self._settings.max_length)
        count = len(windows.lengths)
        size = max(min(_TOKENS * count // len(following), count // _STEPS_IN_AN_EPOCH), 1)
        data = {"items": windows.items, "next": following}
        return mx.io.HistoryIter(data, batch_size=size, shuffle=True, offsets=windows.bounds[:-1])


class _Judge:
    """Holds out the last event of some users, and scores a predictor by how high it ranks those."""

    def __init__(self, histories: Histories, users: np.ndarray, count: int) -> None:
        starts, ends = histories.bounds[:-1], histories.bounds[1:].copy()
        ends[users] -= 1
        self.others = histories.stretches(starts, ends)
        self._before, self._wanted = histories.stretches(starts[users], ends[users]), histories.items[ends[users]]
        self._seen = self._before.as_matrix(count)
        self._seen.data *= self._seen.indices != self._wanted.repeat(np.diff(self._seen.indptr))  # it may be a repeat

    def score(self, predictor: Predictor) -> float:
        vectors = predictor.vectors(self._before)
        ranking, _ = mx.retrieval.top_k(vectors, predictor.item_vectors, _JUDGED_RANKS, self._seen)
        _, ranks = np.nonzero(ranking == self._wanted[:, None])
        return float((1 / np.log2(ranks + 2)).sum() / len(ranking))


def learn(settings: Any, histories: Histories, count: int, context: mx.Context) -> tuple[Predictor, int]:
    """For histories of `count` items. It also gives the number of epochs that the parameters come from."""
    rng, best_epoch, epochs = np.random.default_rng(settings.random_state), 0, settings.epochs or _UNJUDGED_EPOCHS
    dropout = usual_dropout(len(histories.items), count) if settings.dropout is None else settings.dropout
    judges = rng.permutation(np.flatnonzero(histories.lengths > 2))[:_MOST_JUDGES]
    is_hidden = None if settings.progress is None else not settings.progress
    with mx.random.own_generators(int(rng.integers(2**31))), tqdm(unit=" epochs", disable=is_hidden) as bar:
        trainer = _Trainer(settings, count, dropout, context, rng)
        if settings.epochs is None and len(judges) >= _LEAST_JUDGES:
            best_epoch = _train_until_no_better(trainer, _Judge(histories, judges, count), context, bar)
            epochs = -(-best_epoch // 5)  # The held-out events are the latest, and so worth learning too.
        for _ in itertools.islice(trainer.epochs(histories), epochs):
            bar.update()
    return Predictor(trainer.symbol, trainer.average, mx.cpu()), best_epoch + epochs


def _train_until_no_better(trainer: _Trainer, judge: _Judge, context: mx.Context, bar: Any) -> int:
    """Leave the trainer at the average that the judge scores highest, and give its epoch."""
    stopper = mx.callback.EarlyStopping(_PATIENCE, mode="max", min_ratio=_TOLERANCE)
    predictor, best, best_epoch = Predictor(trainer.symbol, trainer.average, context), trainer.average, 0
    for epoch, average in enumerate(itertools.islice(trainer.epochs(judge.others), _MOST_EPOCHS), 1):
        predictor.set_params(average)
        score = judge.score(predictor)
        bar.set_postfix({f"NDCG@{_JUDGED_RANKS}": f"{score:.4f}"}, refresh=False)
        bar.update()
        if stopper.observe(score, epoch):
            best, best_epoch = average, epoch
        if stopper.stopped_epoch is not None:
            break
    trainer.go_back_to(best)
    return best_epoch
