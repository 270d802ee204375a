"""A whole fit: survey the examples, encode them, choose a candidate, and train it on all the rows."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from tqdm import tqdm

import symrt as mx
from symrt.data.frames import Frame
from symrt.models import explaining, networks
from symrt.models.encoded import Encoded, EncodedStore, batches_of, count_of, joined, taken
from symrt.models.encoder import Encoder
from symrt.models.errors import BadValue, Diverged
from symrt.models.examples import Examples
from symrt.models.holding_out import RANK, HoldOut
from symrt.models.judging import Judge
from symrt.models.learner import Learner
from symrt.models.objectives import Classes, ClassSurvey, Objective, QuantitySurvey, objective_from_state
from symrt.models.search import USUAL_L2, Candidate, Search, default_candidate
from symrt.models.shares import Occurrences
from symrt.models.training import Trainer, TrainingResult
from symrt.models.trends import with_trends
from symrt.models.variants import MOST_OUTPUTS_OF_MEANS, Variants, counted, suits_means, with_means

_LEAST_ROWS_TO_HOLD_OUT, _MOST_HELD_OUT = 500, 50_000
_LINEAR_RATE = 3  # The weights alone must explain everything, so they have further to go.
_LEAST_LINEAR_STEPS = 400
_HEAVIEST = 1e6  # times the mean weight. One such row would stop AdaGrad from learning its weights again.
_LIGHTEST = 1e-30  # float32 would round a much smaller weight to 0.
_PLAIN_EPOCHS, _PLAIN_ROWS = 20, 1_000_000  # With no held-out rows, training ends after the fewer of these.


@dataclass
class Fitted:
    """All that fitting learns. Weights are divided by `mean_weight`, and `rows` have been trained on.

    `settings` are the estimator's parameters that cannot change while it goes on learning. `hold_out` names the
    rows that judged the fit, and `curve` is the chosen candidate's on them.
    """

    encoder: Encoder
    objective: Objective
    learner: Learner
    mean_weight: float
    rows: int
    choice: dict[str, Any]
    candidates: list[dict[str, Any]]
    settings: dict[str, Any] = field(default_factory=dict)
    hold_out: str | None = None
    curve: list[dict[str, float]] = field(default_factory=list)
    importances: np.ndarray | None = None

    def predict(self, rows: Any) -> np.ndarray:
        return self.objective.decode(self.learner.predict(self.encoder.transform(rows)))

    def scorer(self) -> explaining.Scorer:
        """A function from encoded rows, whose `means` it makes anew, to scores in the unit that users know."""
        score, means, (factor, term) = self.learner.scorer(), self.encoder.label_means, self.objective.score_scale
        return lambda rows: score(with_means(rows, means)) * factor + term

    def to_state(self) -> dict[str, Any]:
        return vars(self) | {name: getattr(self, name).to_state() for name in ("encoder", "objective", "learner")}

    @classmethod
    def from_state(cls, state: dict[str, Any], context: Any) -> Self:
        encoder, objective = Encoder.from_state(state["encoder"]), objective_from_state(state["objective"])
        learner = Learner.from_state(state["learner"], encoder, context)
        parts: dict[str, Any] = {"encoder": encoder, "objective": objective, "learner": learner}
        return cls(**state | parts)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_state, (self.to_state(), self.learner.context)


class Fit:
    """One call of `fit` or `partial_fit`. `settings` is the estimator, whose parameters have been checked."""

    def __init__(self, settings: Any, examples: Examples, context: Any, seed: int) -> None:
        mx.base.wait_for_kernels()
        self._settings, self._examples, self._context, self._seed = settings, examples, context, seed
        self._rng, self.label_dtype = np.random.default_rng(seed), examples.label_dtype

    def whole(self, encoder: Encoder, labels: ClassSurvey | QuantitySurvey, eval_set: Examples | None) -> Fitted:
        with self._progress() as bar, contextlib.closing(EncodedStore(self._examples.is_streamed, self._rng)) as store:
            objective, mean_weight, count = self._survey(encoder, labels, bar)
            encoder = with_trends(encoder, self._examples, objective)
            if self._settings.label_means is True and not suits_means(encoder, objective):
                raise BadValue(
                    f"label_means=True needs a column of categories, and at most {MOST_OUTPUTS_OF_MEANS} classes"
                )
            held_out = self._encoded_eval_set(eval_set, encoder, objective, mean_weight) if eval_set else {}
            hold_out = None if eval_set else self._hold_out(encoder, count, self._settings.hold_out)
            parts = functools.partial(_encoded, self._examples, encoder, objective, mean_weight)
            occurrences = _fill(store, encoder, parts(hold_out), hold_out, count, bar)
            if self._settings.hold_out == "auto" and hold_out and hold_out.is_by_time and hold_out.is_one_sided():
                store.clear()
                hold_out = self._hold_out(encoder, count, "random")
                occurrences = _fill(store, encoder, parts(hold_out), hold_out, count, bar)
            trainer = Trainer(store, occurrences, self._batch_size(count), int(self._rng.integers(2**63)), bar.update)
            with contextlib.closing(Variants(encoder, objective, trainer, self._examples.is_streamed)) as variants:
                fitted = self._best(variants, hold_out.rows() if hold_out else held_out, hold_out, bar)
            if hold_out or eval_set:
                fitted.hold_out = str(hold_out or "eval_set")
            if encoder.roles:
                sample = next(store.shuffled_blocks(self._rng))
                fitted.importances = explaining.importances(fitted.scorer(), fitted.encoder, sample, self._rng)
        return replace(fitted, mean_weight=mean_weight)

    def _best(self, variants: Variants, held_out: Encoded, hold_out: HoldOut | None, bar: tqdm) -> Fitted:
        settings, objective, store = self._settings, variants.objective, variants.trainer.store

        judged, refits = held_out, bool(hold_out and settings.refit)
        is_by_time = bool(hold_out and hold_out.is_by_time)
        if hold_out and refits:
            judged = hold_out.as_newcomers(held_out, variants.encoder, variants.trainer.occurrences.counts.get("ids"))

        def start(candidate: Candidate) -> tuple[Learner, Encoder, Trainer]:
            bar.set_description(_name_of(candidate.model), refresh=False)
            encoder, trainer = variants.of(candidate)
            own_l2 = {}
            if hold_out and settings.l2 == "auto" and candidate.l2 > USUAL_L2:
                # A penalty that suits noise in other columns would flatten a change that only the refit meets.
                own_l2 = dict.fromkeys(hold_out.unjudged_fields(encoder), USUAL_L2)
            return self._new_learner(candidate, encoder, objective, own_l2), encoder, trainer

        def attempt(candidate: Candidate, most_epochs: int) -> tuple[Learner, TrainingResult]:
            learner, encoder, trainer = start(candidate)
            rows, most_epochs = with_means(judged, encoder.label_means), settings.epochs or most_epochs
            # The refit needs time to learn what is new in the latest rows. The search for `l2` keeps that safe.
            is_patient = refits and is_by_time and candidate.model == "linear" and settings.l2 == "auto"
            steps = _LEAST_LINEAR_STEPS if is_patient else 0
            return learner, trainer.run_until_no_better(learner, rows, judge, most_epochs, settings.patience, steps)

        outcomes, learner = {}, None
        if held_out:
            judge = Judge(objective, held_out, settings.scoring, hold_out.periods() if hold_out else ())
            encoder = variants.encoder
            # A training row's means come from its future too, which a row in use does not have.
            tries_means = suits_means(encoder, objective) and not is_by_time
            search = Search(settings, encoder, store.values, tries_means, judge, attempt)
            chosen, outcomes = search.best(), search.outcomes
            if not (epochs := outcomes[chosen].epochs):
                raise Diverged
            if refits:
                variants.add(held_out)
            else:
                learner = search.learner_of(chosen)
            search.forget_learner()
        else:
            chosen = default_candidate(settings, variants.encoder)
            epochs = settings.epochs or min(max(_PLAIN_ROWS // store.count, 1), _PLAIN_EPOCHS)
        if learner is None:
            learner, _, trainer = start(chosen)
            trainer.run(learner, epochs)
        tried = [_described(one, outcome.epochs) | outcome.verdict.described() for one, outcome in outcomes.items()]
        encoder, curve = variants.of(chosen)[0], outcomes[chosen].curve if outcomes else []
        return Fitted(encoder, objective, learner, 1.0, store.count, _described(chosen, epochs), tried, curve=curve)

    def first_part(self, encoder: Encoder, labels: ClassSurvey | QuantitySurvey) -> Fitted:
        """A model that has learned nothing yet."""
        if self._settings.label_means is True:
            raise BadValue("label_means=True needs a first call of fit, which partial_fit can then follow")
        with self._progress() as bar:
            objective, mean_weight, _ = self._survey(encoder, labels, bar, is_first_part=True)
        chosen = default_candidate(self._settings, encoder)
        learner = self._new_learner(chosen, encoder, objective, {})
        return Fitted(encoder, objective, learner, mean_weight, 0, _described(chosen, 1), [])

    def one_pass(self, fitted: Fitted) -> Fitted:
        """Go on training. All the rows are encoded before the first step, so a bad one changes nothing.

        The result is a new object, so that a thread that predicts never meets an encoder that outgrows its tables.
        """
        rng = np.random.default_rng([self._seed, fitted.rows])
        mx.random.seed(int(rng.integers(2**63)))
        with self._progress() as bar, contextlib.closing(EncodedStore(self._examples.is_streamed, rng)) as store:
            encoder = fitted.encoder.with_new_values(self._examples.frames())
            for rows in _encoded(self._examples, encoder, fitted.objective, fitted.mean_weight):
                if (heaviest := rows["sample_weight"].max(initial=0)) > max(_HEAVIEST, count_of(rows), fitted.rows):
                    raise BadValue(f"a sample weight is {heaviest:.3g} times the mean of those that were fitted first")
                rows.pop("means", None)
                store.add(rows)
            if not store.count:
                raise BadValue("the table is empty, or the weight of each of its rows is zero")
            rate = self._rate(fitted.choice["model"])
            learner = fitted.learner.adapted(encoder, rate, self._context, self._settings.precision)
            occurrences = Occurrences(encoder, is_exact=False, rows=fitted.rows + store.count)

            def batches() -> Iterator[Encoded]:
                nonlocal encoder
                for block in store.shuffled_blocks(rng):
                    encoder, block = counted(encoder, block, fitted.objective)
                    for batch in batches_of(occurrences.with_shares(block), self._batch_size(store.count)):
                        yield batch
                        bar.update(count_of(batch))

            learner.train(batches())
        return replace(fitted, encoder=encoder, learner=learner, rows=occurrences.rows)

    def _survey(
        self, encoder: Encoder, labels: Any, bar: tqdm, is_first_part: bool = False
    ) -> tuple[Objective, float, int]:
        """Fit the encoder. Return the objective, and the mean weight and the number of the rows that have any."""
        total, count, is_first_reading = 0.0, 0, True

        def frames() -> Iterator[Frame]:
            nonlocal total, count, is_first_reading
            for frame, y, weights in self._examples:
                if is_first_reading:
                    labels.add(y, weights)
                    total, count = total + float(weights.sum()), count + int(np.count_nonzero(weights))
                bar.update(frame.rows)
                yield frame
            is_first_reading = False

        bar.set_description("reading", refresh=False)
        encoder.fit_frames(frames, self._examples.named_columns, is_first_part)
        if not count:
            raise BadValue("the sample weight of every row is zero")
        return labels.objective(total / count), total / count, count

    def _hold_out(self, encoder: Encoder, count: int, which: str) -> HoldOut | None:
        settings = self._settings
        holds_out = settings.early_stopping
        if holds_out == "auto":
            holds_out = count >= _LEAST_ROWS_TO_HOLD_OUT or (settings.hold_out, settings.scoring) != ("auto", "loss")
        wanted = min(max(round(count * settings.validation_fraction), 1), _MOST_HELD_OUT, count - 1)
        return HoldOut.of(which, encoder, wanted, count, self._rng) if holds_out and wanted else None

    def _encoded_eval_set(
        self, eval_set: Examples, encoder: Encoder, objective: Objective, mean_weight: float
    ) -> Encoded:
        try:
            parts = list(_encoded(eval_set, encoder, objective, mean_weight))
        except mx.MXNetError as error:
            raise BadValue(f"in eval_set, {error}") from None
        if not sum(map(count_of, parts)):
            raise BadValue("eval_set is empty, or the weight of each of its rows is zero")
        return joined(parts)

    def _new_learner(
        self, candidate: Candidate, encoder: Encoder, objective: Objective, own_l2: dict[int, float]
    ) -> Learner:
        mx.random.seed(self._seed)  # of the fit's own generators, so that a candidate that is trained again repeats
        return Learner.of_network(
            getattr(networks, candidate.model) if isinstance(candidate.model, str) else candidate.model,
            encoder,
            objective,
            factors=self._settings.factors,
            penalties=(candidate.l2, candidate.factor_l2, own_l2),
            rate=self._rate(_name_of(candidate.model)),
            context=self._context,
            precision=self._settings.precision,
        )

    def _rate(self, model: str) -> float:
        return self._settings.learning_rate * (_LINEAR_RATE if model == "linear" else 1)

    def _batch_size(self, rows: int) -> int:
        """A power of two that makes about 50 steps an epoch."""
        return self._settings.batch_size or min(max(1 << (rows // 64).bit_length(), 16), 1024)

    def _progress(self) -> tqdm:
        shows = self._settings.progress
        return tqdm(unit=" rows", unit_scale=True, disable=None if shows is None else not shows)


def _encoded(
    examples: Examples, encoder: Encoder, objective: Objective, mean_weight: float, hold_out: HoldOut | None = None
) -> Iterator[Encoded]:
    for frame, y, weights in examples:
        rows, weights = encoder.transform(frame) | {"label": objective.encode(y)}, weights / mean_weight
        if isinstance(objective, Classes):
            weights = weights * objective.weights_of(rows["label"])
        rows["sample_weight"] = np.maximum(weights, _LIGHTEST).astype(np.float32)
        if hold_out:
            rows[RANK] = hold_out.ranks(frame)
        yield rows if weights.all() else taken(rows, weights > 0)


def _fill(
    store: EncodedStore,
    encoder: Encoder,
    parts: Iterator[Encoded],
    hold_out: HoldOut | None,
    count: int,
    bar: tqdm,
) -> Occurrences:
    """Store and count the rows that are not held out."""
    bar.set_description("encoding", refresh=False)
    occurrences, found = Occurrences(encoder, is_exact=True), 0
    for rows in parts:
        found += count_of(rows)
        bar.update(count_of(rows))
        training = hold_out.split(rows) if hold_out else rows
        store.add(training)
        occurrences.add(training)
    if found != count:
        raise BadValue(
            f"the file had {count:,} rows, and then {found:,}; it is read several times, so it must not change"
        )
    return occurrences


def _name_of(model: Any) -> str:
    return model if isinstance(model, str) else getattr(model, "__name__", type(model).__name__)


def _described(candidate: Candidate, epochs: float) -> dict[str, Any]:
    unused = {"factor_l2": None} if candidate.model == "linear" else {}
    return candidate._asdict() | unused | {"model": _name_of(candidate.model), "epochs": round(epochs, 2)}
