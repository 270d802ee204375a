"""What all metrics share: their interface, the registry and composites."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy

from symrt.storage.errors import MXNetIndexError, MXNetValueError
from symrt.training.registry import Registry

Names = Sequence[str] | None


def check_label_shapes(labels: Any, preds: Any, wrap: bool = False, shape: bool = False) -> tuple[Any, Any]:
    """Return `labels` and `preds`, or raise if their lengths differ.

    Parameters
    ----------
    labels, preds : array or list of arrays
    wrap : bool
        Put a lone array into a list.
    shape : bool
        Compare the arrays' whole shapes.
    """
    of_labels, of_preds = (labels.shape, preds.shape) if shape else (len(labels), len(preds))
    if of_labels != of_preds:
        raise MXNetValueError(f"Shape of labels {of_labels} does not match shape of predictions {of_preds}")
    return (listed(labels), listed(preds)) if wrap else (labels, preds)


def listed(arrays: Any) -> Any:
    return [arrays] if hasattr(arrays, "shape") else arrays


def check_average(average: str) -> None:
    if average != "micro":
        raise MXNetValueError(
            f"average is {average!r}, but a metric is always over all rows, which is 'micro': a mean of the batches' "
            "values would change with the batch size. Leave average out"
        )


def to_numpy(array: Any) -> numpy.ndarray:
    if hasattr(array, "asnumpy"):
        return array.asnumpy()
    return array.toarray() if hasattr(array, "toarray") else numpy.asarray(array)


def select(arrays: Mapping[str, Any], names: Names, kind: str) -> list[Any]:
    if names is None:
        return list(arrays.values())
    if missing := [name for name in names if name not in arrays]:
        raise MXNetValueError(f"the metric asks for the {kind} {missing}, but there are only {list(arrays)}")
    return [arrays[name] for name in names]


class EvalMetric:
    """Base of the metrics. The value is `sum_metric / num_inst`; a subclass adds to both in `update`.

    Parameters
    ----------
    name : str
        What the value is called in logs and results.
    output_names, label_names : list of str, optional
        The outputs and the labels of a module that `update` gets, in this order. By default it gets all.
    **kwargs
        Further entries for `get_config`. `has_global_stats=True` says that `update` also adds to `global_sum_metric`
        and `global_num_inst`.
    """

    def __init__(self, name: str, output_names: Names = None, label_names: Names = None, **kwargs: Any) -> None:
        self.name = str(name)
        self.output_names = output_names
        self.label_names = label_names
        self._has_global_stats = kwargs.pop("has_global_stats", False)
        self._kwargs = kwargs
        self.reset()

    def __str__(self) -> str:
        return f"EvalMetric: {dict(self.get_name_value())}"

    def get_config(self) -> dict[str, Any]:
        """The arguments from which `create` builds this metric again."""
        names = {"output_names": self.output_names, "label_names": self.label_names}
        return self._kwargs | {"metric": type(self).__name__, "name": self.name} | names

    def update_dict(self, label: Mapping[str, Any], pred: Mapping[str, Any]) -> None:
        """Add one batch. `label` has its labels by name, and `pred` its outputs."""
        self.update(select(label, self.label_names, "labels"), select(pred, self.output_names, "outputs"))

    def update(self, labels: Any, preds: Any) -> None:
        """Add one batch: a list of its `labels`, and a list of its outputs, `preds`."""
        raise NotImplementedError(f"{type(self).__name__} must define update(labels, preds)")

    def reset(self) -> None:
        """Forget everything."""
        self.num_inst: Any = 0
        self.sum_metric: Any = 0.0
        self.global_num_inst: Any = 0
        self.global_sum_metric: Any = 0.0

    def reset_local(self) -> None:
        """Start `get` afresh, and let `get_global` carry on."""
        self.num_inst = 0
        self.sum_metric = 0.0

    def get(self) -> tuple[Any, Any]:
        """The name, and the value since the last `reset_local` or `reset`."""
        return self.name, self._value(self.sum_metric, self.num_inst) if self.num_inst > 0 else float("nan")

    def get_global(self) -> tuple[Any, Any]:
        """The name, and the value since the last `reset`."""
        if not self._has_global_stats:
            return self.get()
        count = self.global_num_inst
        return self.name, self._value(self.global_sum_metric, count) if count > 0 else float("nan")

    def get_name_value(self) -> list[tuple[str, Any]]:
        """`get` as a list of (name, value) pairs."""
        return _pairs(*self.get())

    def get_global_name_value(self) -> list[tuple[str, Any]]:
        """`get_global` as a list of (name, value) pairs."""
        return _pairs(*self.get_global()) if self._has_global_stats else self.get_name_value()

    def _value(self, total: Any, count: float) -> Any:
        return total / count

    def _leaves(self) -> list[EvalMetric]:
        return [self]


def _pairs(names: Any, values: Any) -> list[tuple[str, Any]]:
    return list(zip(names if isinstance(names, list) else [names], values if isinstance(values, list) else [values]))


_registry = Registry(EvalMetric, "metric")
register = _registry.register
alias = _registry.alias


def create(metric: Any, *args: Any, **kwargs: Any) -> EvalMetric:
    """Build a metric.

    Parameters
    ----------
    metric : str, dict, callable, EvalMetric or list
        A name, a configuration (a dict or JSON), a function of NumPy arrays, or a list of these.
    *args, **kwargs
        For the metric's constructor.
    """
    if isinstance(metric, list | tuple):
        return CompositeEvalMetric([create(child, *args, **kwargs) for child in metric])
    if callable(metric) and not isinstance(metric, EvalMetric):
        return _registry.find("CustomMetric")(metric, *args, **kwargs)
    return _registry.create(metric, *args, **kwargs)


@register
@alias("composite")
class CompositeEvalMetric(EvalMetric):
    """Several metrics, updated together.

    Parameters
    ----------
    metrics : list, optional
        Anything that `create` takes.
    name : str
    output_names, label_names : list of str, optional
        The only outputs and labels of a module that its metrics see.
    """

    def __init__(
        self,
        metrics: Iterable[Any] | None = None,
        name: str = "composite",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        self.metrics = [create(metric) for metric in metrics or ()]
        self.name, self.output_names, self.label_names = str(name), output_names, label_names
        self._has_global_stats, self._kwargs = True, {}

    def add(self, metric: Any) -> None:
        """Append a metric, given in any form that `create` takes."""
        self.metrics.append(create(metric))

    def get_metric(self, index: int) -> EvalMetric:
        """The metric at the place `index` in the list."""
        if not -len(self.metrics) <= index < len(self.metrics):
            raise MXNetIndexError(f"there is no metric {index} among {len(self.metrics)}")
        return self.metrics[index]

    def update_dict(self, labels: Mapping[str, Any], preds: Mapping[str, Any]) -> None:
        """Add one batch to each metric. `labels` has its labels by name, and `preds` its outputs."""
        if self.label_names is not None:
            labels = {name: array for name, array in labels.items() if name in self.label_names}
        if self.output_names is not None:
            preds = {name: array for name, array in preds.items() if name in self.output_names}
        for metric in self.metrics:
            metric.update_dict(labels, preds)

    def update(self, labels: Any, preds: Any, sample_weight: Any = None) -> None:
        """Give one batch's `labels`, its outputs `preds`, and any `sample_weight` to each metric."""
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        for metric in self.metrics:
            metric.update(labels, preds, **weights)

    def reset(self) -> None:
        for metric in self.metrics:
            metric.reset()

    def reset_local(self) -> None:
        for metric in self.metrics:
            metric.reset_local()

    def get(self) -> tuple[list[str], list[Any]]:
        return _columns([pair for metric in self.metrics for pair in metric.get_name_value()])

    def get_global(self) -> tuple[list[str], list[Any]]:
        return _columns([pair for metric in self.metrics for pair in metric.get_global_name_value()])

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"metrics": [metric.get_config() for metric in self.metrics]}

    def _leaves(self) -> list[EvalMetric]:
        return [leaf for metric in self.metrics for leaf in metric._leaves()]


def _columns(pairs: list[tuple[str, Any]]) -> tuple[list[str], list[Any]]:
    return [name for name, _ in pairs], [value for _, value in pairs]
