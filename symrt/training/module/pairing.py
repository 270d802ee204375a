"""Which label, and which sample weights, each output is measured against."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from symrt.graph.losses import operator_of
from symrt.storage.errors import MXNetValueError
from symrt.training.metrics.base import CompositeEvalMetric, EvalMetric, select
from symrt.training.metrics.custom import CustomMetric
from symrt.training.metrics.regression import Loss
from symrt.training.metrics.tally import ScoredRows, Tally
from symrt.training.module.derived import DerivedArrays, can_compute
from symrt.training.module.losses import SAMPLE_WEIGHT, Output, input_named, variable_in

_CURE = "Give the metric output_names and label_names, in matching order"


class Pair(NamedTuple):
    """An output, and what a built-in metric measures it against."""

    places: tuple[int, ...]  # of the label, the output and perhaps the weights
    ignored: float | None = None
    class_axis: int | None = None  # a softmax's
    divisor: float | None = None

    def described(self, rows: ScoredRows) -> ScoredRows:
        """The rows at those places, with what the graph says about them."""
        return ScoredRows(*rows[:3], self.ignored, self.class_axis if rows.pred.ndim > 1 else None, self.divisor)


class MetricInputs(NamedTuple):
    """What one metric reads of a batch, as places in the list of its outputs, its labels and the derived arrays.

    A built-in metric has `pairs`. Any other gets its `labels` and `outputs` by name.
    """

    metric: EvalMetric
    pairs: list[Pair] | None
    labels: dict[str, int]
    outputs: dict[str, int]


class Pairing:
    """`labels` are named in the order of the batches, and `declared` in that of the module's `label_names`."""

    def __init__(self, outputs: Sequence[Output], labels: Sequence[str], declared: Sequence[str]) -> None:
        self.outputs, self.declared = outputs, declared
        self.places = {name: len(outputs) + place for place, name in enumerate(labels)}
        # The labels that serve only as sample weights.
        weights = {variable_in(output.layer, SAMPLE_WEIGHT) for output in outputs}
        self._weights = weights.difference(*(output.label_sources for output in outputs))

    def readings(self, metric: EvalMetric, derived: DerivedArrays) -> list[MetricInputs]:
        return self._readings(metric, list(range(len(self.outputs))), list(self.places), derived)

    def _readings(
        self, metric: EvalMetric, outputs: list[int], labels: list[str], derived: DerivedArrays
    ) -> list[MetricInputs]:
        if isinstance(metric, CompositeEvalMetric) and type(metric).update_dict is CompositeEvalMetric.update_dict:
            outputs = [o for o in outputs if metric.output_names is None or self.outputs[o].name in metric.output_names]
            labels = [name for name in labels if metric.label_names is None or name in metric.label_names]
            return [reading for child in metric.metrics for reading in self._readings(child, outputs, labels, derived)]
        asked = getattr(metric, "label_names", None)
        labels = [name for name in labels if name not in self._weights or name in (asked or ())]
        by_name, pairs = {self.outputs[place].name: place for place in outputs}, None
        if _is_built_in(metric):
            chosen = select(by_name, metric.output_names, "outputs")
            if isinstance(metric, Loss):
                pairs = [_loss_pair(place, derived) for place in self._losses(metric, chosen)]
            else:
                pairs = self._pairs(metric, chosen, select({name: name for name in labels}, asked, "labels"), derived)
        elif asked is None:
            self._refuse_other_order(metric, outputs, labels)
        return [MetricInputs(metric, pairs, {name: self.places[name] for name in labels}, by_name)]

    def _pairs(self, metric: EvalMetric, outputs: list[int], labels: list[str], derived: DerivedArrays) -> list[Pair]:
        is_stated = metric.output_names is not None and metric.label_names is not None
        own, shared_weight, is_function = self._own_labels(outputs, labels), None, isinstance(metric, CustomMetric)
        # A function gets a label as it is in the batch, if the output has one of its own.
        computed = [o for o in outputs if self._computes_label(o, labels) and not (is_function and o in own)]
        is_free = is_function and not (own or computed)  # it may well be meant for the values of a loss
        allows_extra = is_free and getattr(metric, "allow_extra_outputs", False)
        if ((is_stated or is_free) and len(outputs) == len(labels)) or allows_extra:
            own, computed = dict(zip(outputs, labels)), []
        else:
            if SAMPLE_WEIGHT in labels and len(labels) > 1:
                shared_weight, labels = self.places[SAMPLE_WEIGHT], [name for name in labels if name != SAMPLE_WEIGHT]
            used = set(own.values()).union(*(self.outputs[place].label_sources for place in computed))
            own |= self._other_labels(metric, outputs, [n for n in labels if n not in used], {*own, *computed})
        pairs = []
        for place in sorted({*own, *computed}):
            layer = self.outputs[place].layer
            label: Any = self._input(place, "label", derived) if place in computed else self.places[own[place]]
            weight = self._input(place, SAMPLE_WEIGHT, derived) or shared_weight
            pair = Pair((label, place, weight) if weight else (label, place))
            if layer and operator_of(layer) == "SoftmaxOutput":
                ignored = layer.attrs.ignore_label if layer.attrs.use_ignore else None
                pair = pair._replace(ignored=ignored, class_axis=1 if layer.attrs.multi_output else -1)
            pairs.append(pair)
        return pairs

    def _computes_label(self, output: int, labels: list[str]) -> bool:
        """Whether an output layer trains on a function of these labels, such as a column or a logarithm of one."""
        layer, sources = self.outputs[output].layer, self.outputs[output].label_sources
        if layer is None or variable_in(layer, "label") or not (sources and sources.issubset(labels)):
            return False
        return can_compute(layer.inputs[1], self.places)

    def _input(self, output: int, slot: str, derived: DerivedArrays) -> int | None:
        """The place of an output layer's label or weights, if the batch's labels give them."""
        layer = self.outputs[output].layer
        if name := variable_in(layer, slot):
            return self.places.get(name)
        entry = layer and input_named(layer, slot)
        return derived.computed(entry, self.places) if entry and can_compute(entry, self.places) else None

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
        self, metric: EvalMetric, outputs: list[int], labels: list[str], paired: set[int]
    ) -> dict[int, str]:
        """Labels for the outputs that come from no output layer: by name, or else in order."""
        predictions = [place for place in outputs if not self.outputs[place].is_loss]
        outputs = [place for place in predictions or outputs if place not in paired]
        stems = {name.removesuffix("_label"): name for name in labels}
        named = {o: stems[stem] for o in outputs if (stem := self.outputs[o].name.removesuffix("_output")) in stems}
        outputs, labels = [o for o in outputs if o not in named], [n for n in labels if n not in named.values()]
        if len(outputs) == 1 and len(likely := [name for name in labels if name.endswith("label")]) == 1:
            labels = likely
        names = [self.outputs[place].name for place in outputs]
        # An output layer that is left over has a label of its own, which a metric that names its labels leaves out.
        has_layer = metric.label_names is None and any(self.outputs[place].layer for place in outputs)
        if (paired or named) and not (outputs and (labels or has_layer)):
            return named
        if len(outputs) != len(labels):
            raise MXNetValueError(
                f"{metric.name} cannot tell which of the labels {labels} goes with each of the outputs {names}. {_CURE}"
            )
        if not predictions and metric.output_names is None:
            raise MXNetValueError(
                f"{metric.name} needs predictions, but {names} come from MakeLoss, which gives a loss. Use the metric "
                "'loss', or add the predictions as an output, in BlockGrad"
            )
        if metric.label_names is None and [name for name in self.declared if name in labels] not in ([], labels):
            raise MXNetValueError(
                f"{metric.name} could pair {names} with {labels}, but label_names has another order. {_CURE}"
            )
        return named | dict(zip(outputs, labels))

    def _losses(self, metric: EvalMetric, outputs: list[int]) -> list[int]:
        if metric.output_names is not None:
            return outputs
        if layers := [self.outputs[place].layer for place in outputs if self.outputs[place].layer]:
            raise MXNetValueError(
                f"{metric.name} is the mean of the outputs, but {layers[0]} gives predictions and not its loss. "
                "Use a metric such as 'logloss', 'ce' or 'mse', or choose the outputs by output_names"
            )
        return [place for place in outputs if self.outputs[place].is_loss] or outputs

    def _refuse_other_order(self, metric: EvalMetric, outputs: list[int], labels: list[str]) -> None:
        """A user's own class may count on the order of the batches, or on that of the outputs."""
        own = list(self._own_labels(outputs, labels).values())
        if own != labels and sorted(own) == sorted(labels):
            raise MXNetValueError(
                f"{type(metric).__name__} would get the labels in the order {labels}, but its outputs are trained on "
                f"{own}. Give it the order that it needs, such as label_names={own}"
            )


def _loss_pair(place: int, derived: DerivedArrays) -> Pair:
    reduction = derived.reduction(place)
    if reduction.has_rows:
        return Pair((place, place))
    return Pair((place, place, derived.rows_behind(place)), divisor=None if reduction.is_mean else reduction.divisor)


def _is_built_in(metric: EvalMetric) -> bool:
    """A subclass with its own `update` or `update_dict` chooses for itself what to read."""
    kind = type(metric)
    return issubclass(kind, Tally) and (kind.update, kind.update_dict) == (Tally.update, Tally.update_dict)
