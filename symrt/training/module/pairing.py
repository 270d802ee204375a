"""Which label, and which sample weights, each output is measured against."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import NamedTuple

from symrt.runtime.fallback import depth_of_caller
from symrt.storage.errors import MXNetValueError
from symrt.training.metrics.base import CompositeEvalMetric, EvalMetric, select
from symrt.training.metrics.regression import Loss
from symrt.training.metrics.tally import CustomMetric, Tally
from symrt.training.module.losses import SAMPLE_WEIGHT, Output, variable_in

_CURE = "Give the metric output_names and label_names, in matching order"


class Reading(NamedTuple):
    """What one metric reads of a batch, as places in the list of its outputs followed by its labels.

    A built-in metric has `pairs`, each the places of a label, its output and perhaps its weights.
    Any other gets its `labels` and `outputs` by name.
    """

    metric: EvalMetric
    pairs: list[tuple[int, ...]] | None
    labels: dict[str, int]
    outputs: dict[str, int]


class Pairing:
    """`labels` are named in the order of the batches, and `declared` in that of the module's `label_names`."""

    def __init__(self, outputs: Sequence[Output], labels: Sequence[str], declared: Sequence[str]) -> None:
        self.outputs, self.declared = outputs, declared
        self.places = {name: len(outputs) + place for place, name in enumerate(labels)}
        self.weights = [name if (name := variable_in(o.layer, SAMPLE_WEIGHT)) in labels else None for o in outputs]

    def readings(self, metric: EvalMetric) -> list[Reading]:
        return self._readings(metric, list(range(len(self.outputs))), list(self.places))

    def _readings(self, metric: EvalMetric, outputs: list[int], labels: list[str]) -> list[Reading]:
        if isinstance(metric, CompositeEvalMetric) and _uses(metric, "update_dict", CompositeEvalMetric):
            outputs = [o for o in outputs if metric.output_names is None or self.outputs[o].name in metric.output_names]
            labels = [name for name in labels if metric.label_names is None or name in metric.label_names]
            return [reading for child in metric.metrics for reading in self._readings(child, outputs, labels)]
        asked = getattr(metric, "label_names", None)
        labels = [name for name in labels if name not in self.weights or name in (asked or ())]
        by_name = {self.outputs[place].name: place for place in outputs}
        pairs = None
        if _uses(metric, "update", Tally, CustomMetric, Loss) and _uses(metric, "update_dict", EvalMetric):
            chosen = outputs if metric.output_names is None else select(by_name, metric.output_names, "outputs")
            pairs = self._pairs(metric, chosen, select({name: name for name in labels}, asked, "labels"))
        elif asked is None:
            self._report_other_order(metric, outputs, labels)
        return [Reading(metric, pairs, {name: self.places[name] for name in labels}, by_name)]

    def _pairs(self, metric: EvalMetric, outputs: list[int], labels: list[str]) -> list[tuple[int, ...]]:
        if isinstance(metric, Loss):
            return [(place, place) for place in self._losses(metric, outputs)]
        is_stated = metric.output_names is not None and metric.label_names is not None
        own, shared_weight = self._own_labels(outputs, labels), None
        # A function may well be meant for the values of a loss.
        is_free = isinstance(metric, CustomMetric) and not own
        if ((is_stated or is_free) and len(outputs) == len(labels)) or (is_free and metric._allow_extra_outputs):  # type: ignore[attr-defined]
            own = dict(zip(outputs, labels))
        else:
            if SAMPLE_WEIGHT in labels and len(labels) > 1:
                shared_weight, labels = SAMPLE_WEIGHT, [name for name in labels if name != SAMPLE_WEIGHT]
            own |= self._other_labels(metric, outputs, labels, own)
        weights = {place: self.weights[place] or shared_weight for place in own}
        return [
            (self.places[own[place]], place, *([self.places[weight]] if (weight := weights[place]) else []))
            for place in sorted(own)
        ]

    def _own_labels(self, outputs: list[int], labels: list[str]) -> dict[int, str]:
        """The labels that output layers train on."""
        found = {place: self.outputs[place].label_sources.intersection(labels) for place in outputs}
        own = {place: min(names) for place, names in found.items() if len(names) == 1}
        # Layers that each compute their label from one input, as by slicing it, have no input of their own.
        return {
            place: name
            for place, name in own.items()
            if variable_in(self.outputs[place].layer, "label") or list(own.values()).count(name) == 1
        }

    def _other_labels(
        self, metric: EvalMetric, outputs: list[int], labels: list[str], own: dict[int, str]
    ) -> dict[int, str]:
        """Labels for the outputs that come from no output layer: by name, or else in order."""
        predictions = [place for place in outputs if not self.outputs[place].is_loss]
        outputs = [place for place in predictions or outputs if place not in own]
        labels = [name for name in labels if name not in own.values()]
        stems = {name.removesuffix("_label"): name for name in labels}
        named = {o: stems[stem] for o in outputs if (stem := self.outputs[o].name.removesuffix("_output")) in stems}
        outputs, labels = [o for o in outputs if o not in named], [n for n in labels if n not in named.values()]
        if len(outputs) == 1 and len(likely := [name for name in labels if name.endswith("label")]) == 1:
            labels = likely
        names = [self.outputs[place].name for place in outputs]
        # An output layer that is left over has a label of its own, which a metric that names its labels leaves out.
        has_layer = metric.label_names is None and any(self.outputs[place].layer for place in outputs)
        if (own or named) and not (outputs and (labels or has_layer)):
            return named
        if len(outputs) != len(labels):
            raise MXNetValueError(
                f"{metric.name} cannot tell which of the labels {labels} goes with each of the outputs {names}. {_CURE}"
            )
        if not predictions and metric.output_names is None:
            _warn(
                f"{metric.name} takes {names} for predictions, but MakeLoss gives a loss. Use the metric 'loss', or "
                "add the predictions as an output, in BlockGrad"
            )
        elif metric.label_names is None and [name for name in self.declared if name in labels] not in ([], labels):
            _warn(f"{metric.name} pairs {names} with {labels}, but label_names has another order. {_CURE}")
        return named | dict(zip(outputs, labels))

    def _losses(self, metric: EvalMetric, outputs: list[int]) -> list[int]:
        if metric.output_names is not None:
            return outputs
        if all(self.outputs[place].layer for place in outputs):
            _warn(
                f"{metric.name} is the mean of the outputs, but an output layer gives predictions and not its loss. "
                "Use a metric such as 'logloss', 'ce' or 'mse'"
            )
        return [place for place in outputs if self.outputs[place].is_loss] or outputs

    def _report_other_order(self, metric: EvalMetric, outputs: list[int], labels: list[str]) -> None:
        """A user's own class may count on the order of the batches, so that order stays."""
        own = list(self._own_labels(outputs, labels).values())
        if own != labels and sorted(own) == sorted(labels):
            _warn(
                f"{type(metric).__name__} gets the labels in the order {labels}, but its outputs are trained on {own}. "
                f"To pair them in order, give it label_names={own}"
            )


def _uses(metric: EvalMetric, method: str, *classes: type) -> bool:
    """Whether the metric's method is that of one of these classes, and not the user's."""
    return getattr(getattr(metric, method, None), "__func__", None) in [getattr(one, method) for one in classes]


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=depth_of_caller())
