"""The rows as each candidate reads them: with or without the ids of numbers, and with or without label means."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from symrt.models.categories import UNKNOWN, Vocabulary
from symrt.models.encoded import Encoded, EncodedStore
from symrt.models.encoder import Encoder
from symrt.models.label_means import LabelMeans
from symrt.models.objectives import Objective
from symrt.models.search import Candidate
from symrt.models.training import Trainer

MOST_OUTPUTS_OF_MEANS = 10  # Each takes an input for every column and pair.


class Variants:
    """The encoder and the trainer that each candidate needs. Rows with label means are made when first asked for."""

    def __init__(self, encoder: Encoder, objective: Objective, trainer: Trainer, may_spill: bool) -> None:
        self.encoder, self.objective, self.trainer, self._may_spill = encoder, objective, trainer, may_spill
        self._encoders = {True: encoder, False: encoder.without_number_ids()}
        self._with_means: dict[bool, tuple[Encoder, Trainer]] = {}
        self._empty_means: dict[bool, LabelMeans] = {}  # A refit keeps the pairs that were judged.

    def of(self, candidate: Candidate) -> tuple[Encoder, Trainer]:
        if not candidate.label_means:
            return self._encoders[candidate.number_ids], self.trainer
        if candidate.number_ids not in self._with_means:
            self._make_means(candidate.number_ids)
        return self._with_means[candidate.number_ids]

    def add(self, rows: Encoded) -> None:
        """Train on these rows too."""
        self.close()
        self.trainer.store.add(rows)
        self.trainer.occurrences.add(rows)

    def close(self) -> None:
        while self._with_means:
            self._with_means.popitem()[1][1].store.close()

    def _make_means(self, number_ids: bool) -> None:
        encoder, rng = self._encoders[number_ids], np.random.default_rng(self.trainer.seed)
        store, means = EncodedStore(self._may_spill, rng), self._empty_means.get(number_ids)
        for block in self.trainer.store.shuffled_blocks(rng):
            ids, targets = block["ids"][:, : len(encoder.id_fields)], self.objective.targets(block["label"])
            if means is None:
                means = self._empty_means[number_ids] = LabelMeans.chosen_on(ids, targets)
            means, inputs = means.after(ids, targets, block["sample_weight"])
            store.add(block | inputs)
        self._with_means[number_ids] = encoder.with_label_means(means), replace(self.trainer, store=store)


def suits_means(encoder: Encoder, objective: Objective) -> bool:
    return bool(encoder.id_fields) and objective.outputs <= MOST_OUTPUTS_OF_MEANS


def with_means(rows: Encoded, means: LabelMeans | None) -> Encoded:
    return rows | {"means": means.inputs(rows["ids"])} if means else rows


def counted(encoder: Encoder, rows: Encoded, objective: Objective) -> tuple[Encoder, Encoded]:
    """For `partial_fit`: an encoder whose label means count these rows, and the rows as they are trained on."""
    if not encoder.label_means:
        return encoder, rows
    first_ids = rows["ids"].copy()
    for column, (encoding, start) in zip(first_ids.T, encoder.id_fields):
        if isinstance(encoding, Vocabulary):
            column[column >= start + encoding.size] = start + UNKNOWN
    targets = objective.targets(rows["label"])
    means, inputs = encoder.label_means.after(rows["ids"], targets, rows["sample_weight"], first_ids)
    return encoder.with_label_means(means), rows | inputs
