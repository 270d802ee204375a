"""One run of training: its parameters are averaged as it goes, and judged on held-out rows."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

import symrt as mx
from symrt.models.encoded import Encoded, EncodedStore, batches_of, count_of
from symrt.models.errors import Diverged
from symrt.models.judging import Judge, Verdict
from symrt.models.learner import Learner, Params
from symrt.models.shares import Occurrences

_RECENCY = 2  # The weight of a check in the average grows as its number to this power.


@dataclass
class TrainingResult:
    """`verdict` is the best, which came after `epochs`. `spent` counts all the epochs, and `curve` has every check."""

    epochs: float
    spent: float
    verdict: Verdict
    curve: list[dict[str, float]]


@dataclass
class Trainer:
    """Trains learners on `store`. `on_progress` gets the number of rows of each step."""

    store: EncodedStore
    occurrences: Occurrences
    batch_size: int
    seed: int
    on_progress: Callable[[int], Any]

    def run(self, learner: Learner, epochs: float) -> None:
        """Train for a given time."""
        learner.set_params(next(average for done, average in self._averages(learner, epochs) if done >= epochs))

    def run_until_no_better(
        self, learner: Learner, held_out: Encoded, judge: Judge, most_epochs: float, patience: int, least_steps: int
    ) -> TrainingResult:
        """Leave the learner with the average that does best on the held-out rows, from `least_steps` on."""
        # Every row is worth one look.
        least_epochs = max(min(least_steps * self.batch_size / self.store.count, most_epochs), 1)
        stopper = mx.callback.EarlyStopping(patience, mode="min")
        predictor, best_params, done = learner.new_predictor(), None, 0.0
        best = TrainingResult(0, 0, Verdict(np.full(count_of(held_out), np.inf)), [])
        with contextlib.suppress(Diverged):  # Another candidate may do better.
            for done, average in self._averages(learner, most_epochs):
                if done < least_epochs:
                    continue
                predictor.set_params(*average)
                verdict = judge.verdict(learner.predict(held_out, predictor))
                if not np.isfinite(verdict.cost):
                    break
                best.curve.append({"epochs": done} | verdict.described())
                if stopper.observe(verdict.cost, done):
                    best.epochs, best.verdict, best_params = done, verdict, average
                    stopper.min_delta = judge.least_gain(verdict)
                if stopper.stopped_epoch is not None:
                    break
        if best_params is not None:
            learner.set_params(best_params)
        best.spent = done
        return best

    def _averages(self, learner: Learner, epochs: float) -> Iterator[tuple[float, Params]]:
        """Train, and at each check give the epochs done and the average of the parameters at the checks so far.

        Single steps are noisy. The average is far less so, and unlike a falling rate needs no end to be fixed.
        """
        rng, total = np.random.default_rng(self.seed), self.store.count
        checks_an_epoch = min(max(total >> 17, 2), 16)
        seen, checks, average = 0, 0, None
        blocks = (block for _ in range(math.ceil(epochs)) for block in self.store.shuffled_blocks(rng))
        batches = (one for block in blocks for one in batches_of(self.occurrences.with_shares(block), self.batch_size))

        def until_the_next_check() -> Iterator[Encoded]:
            nonlocal seen
            for batch in batches:
                yield batch
                seen += count_of(batch)
                self.on_progress(count_of(batch))
                if seen / total >= epochs or seen * checks_an_epoch >= (checks + 1) * total:
                    return

        while seen / total < epochs:
            learner.train(until_the_next_check())
            checks += 1
            average = self._moved(average, learner, (_RECENCY + 1) / (_RECENCY + checks))
            yield seen / total, average

    def _moved(self, average: Params | None, learner: Learner, step: float) -> Params:
        arguments, auxiliary = learner.params()
        for name, source in learner.tables.items():
            if source in self.occurrences.counts and name in arguments:
                # A row that training never meets would keep its random start, and add noise to predictions.
                table = np.asarray(arguments[name], copy=False)
                table[self.occurrences.counts[source][: len(table)] == 0] = 0
        if average is not None:
            arguments = {name: _blend(average[0][name], new, step) for name, new in arguments.items()}
        return arguments, auxiliary


def _blend(old: mx.nd.NDArray, new: mx.nd.NDArray, step: float) -> mx.nd.NDArray:
    if new.stype != "default":
        return old * (1 - step) + new * step
    # Most parameters are small, so the calls cost more than the arithmetic, and NumPy's are quicker.
    blended = np.asarray(old, copy=False) * (1 - step)
    blended += np.asarray(new, copy=False) * step
    return mx.nd.from_numpy(blended)
