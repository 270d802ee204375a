"""The base of the built-in metrics, whose state is a total and a count, and the metric that wraps a function."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy

from symrt.storage.errors import MXNetValueError
from symrt.training.metrics.base import EvalMetric, Names, check_label_shapes, listed, register, to_numpy


class Rows(NamedTuple):
    """One output with its labels and perhaps its sample weights, for `batches` batches of equal size."""

    label: numpy.ndarray
    pred: numpy.ndarray
    weight: numpy.ndarray | None = None  # one for each row of the labels, or for each label
    batches: int = 1

    @classmethod
    def of(cls, label: Any, pred: Any, weight: Any = None) -> Rows:
        """One batch, from arrays of any kind."""
        return cls(to_numpy(label), to_numpy(pred), None if weight is None else to_numpy(weight))

    def weights_for(self, count: int) -> numpy.ndarray | None:
        """The weights, spread over `count` values of which each row has equally many."""
        if self.weight is None:
            return None
        if not self.weight.size or count % self.weight.size:
            raise MXNetValueError(f"sample weights {self.weight.shape} do not fit labels {self.label.shape}")
        return numpy.repeat(self.weight.ravel().astype(numpy.float64), count // self.weight.size)

    def total(self, values: numpy.ndarray) -> tuple[float, float]:
        """The weighted sum of `values`, and the sum of the weights."""
        if (weights := self.weights_for(values.size)) is None:
            return float(values.sum(dtype=numpy.float64)), values.size
        return float((values.ravel() * weights).sum()), float(weights.sum())

    def split(self) -> list[Rows]:
        """Each batch alone."""
        if self.batches == 1:
            return [self]
        weights: Any = [None] * self.batches if self.weight is None else numpy.split(self.weight, self.batches)
        return list(map(Rows, numpy.split(self.label, self.batches), numpy.split(self.pred, self.batches), weights))


class Backlog(Protocol):
    """Batches that belong in a metric, and have not been measured yet."""

    def measure(self) -> None: ...


class _Current:
    """A part of a metric's state. Using it first measures the backlog, so it is never seen out of date."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, metric: Tally | None, owner: type | None = None) -> Any:
        return self if metric is None else metric._state()[self.name]

    def __set__(self, metric: Tally, value: Any) -> None:
        metric._state()[self.name] = value


class Tally(EvalMetric):
    """A metric whose whole state is a total and a count, both of which add up over batches and over workers.

    A NaN among the labels or the predictions makes the count NaN, and with it the value.
    """

    sum_metric, num_inst, global_sum_metric, global_num_inst = _Current(), _Current(), _Current(), _Current()
    _backlogs: tuple[Backlog, ...] = ()  # each leaves once it is measured
    _pooled = True  # False for a mean of the batches' values

    def __init__(self, name: str, output_names: Names = None, label_names: Names = None, **kwargs: Any) -> None:
        super().__init__(name, output_names, label_names, **({"has_global_stats": True} | kwargs))

    def __getstate__(self) -> dict[str, Any]:
        return self._state()

    def update(self, labels: Any, preds: Any, sample_weight: Any = None) -> None:
        """Add one batch. `sample_weight` has a weight for each row: one array for all the outputs, or one for each."""
        labels, preds = check_label_shapes(listed(labels), listed(preds))
        is_one = sample_weight is None or hasattr(sample_weight, "shape")
        weights = [sample_weight] * len(preds) if is_one else list(sample_weight)
        if len(weights) != len(preds):
            raise MXNetValueError(f"sample_weight must be an array, or a list of one for each of {len(preds)} outputs")
        self._take(list(map(self._rows_of, labels, preds, weights)))

    def _state(self) -> dict[str, Any]:
        for backlog in self._backlogs:
            backlog.measure()
        return vars(self)

    def _rows_of(self, label: Any, pred: Any, weight: Any = None) -> Rows:
        return Rows.of(label, pred, weight)

    def _joins_batches(self, rank: int) -> bool:
        """Whether outputs of this rank can be measured many batches at a time, joined along their first axis."""
        return rank == 1 or getattr(self, "axis", 1) % rank != 0

    def _take(self, outputs: Sequence[Rows], share: float = 1) -> None:
        """Add the rows of each output. In a mean over batches, a short batch counts for its `share` of a full one."""
        usable = [_usable(rows) for rows in outputs if rows.label.size or rows.pred.size]
        if any(rows is None for rows in usable):
            self._add(0.0, float("nan"))
        elif usable:
            self._add_outputs([rows for rows in usable if rows is not None], share)

    def _add_outputs(self, outputs: Sequence[Rows], share: float) -> None:
        for rows in outputs:
            total, count = self._measure(rows)
            self._add(*((total, count) if self._pooled else (total * share, count * share)))

    def _measure(self, rows: Rows) -> tuple[Any, float]:
        """The total and the count of these rows."""
        raise NotImplementedError

    def _add(self, total: Any, count: float) -> None:
        state = vars(self)
        state["sum_metric"] += total
        state["global_sum_metric"] += total
        state["num_inst"] += count
        state["global_num_inst"] += count


def _usable(rows: Rows) -> Rows | None:
    """The rows, or None if a NaN among them leaves them without a score. A row of weight 0 may lack its label."""
    if (weight := rows.weight) is not None:
        if weight.size and weight.min() < 0:
            raise MXNetValueError(f"sample weights cannot be negative, but one is {weight.min()}")
        if weight.shape[:1] != rows.label.shape[:1]:
            raise MXNetValueError(f"sample weights {weight.shape} do not fit labels {rows.label.shape}")
        if has_nan(rows.label):
            is_left_out = numpy.asarray(rows.weights_for(rows.label.size) == 0).reshape(rows.label.shape)
            rows = rows._replace(label=numpy.where(is_left_out, 0, rows.label))
    return None if any(array is not None and has_nan(array) for array in rows[:3]) else rows


def has_nan(array: Any) -> bool:
    return array.dtype.kind == "f" and array.size > 0 and bool(numpy.isnan(array.min()))


def mean_weight(rows: Rows) -> float:
    """What a batch counts for in a mean over batches."""
    return 1 if rows.weight is None else float(rows.weight.mean(dtype=numpy.float64))


@register
class CustomMetric(Tally):
    """A metric from `feval(label, pred)` on NumPy arrays, which returns a batch's value or a (total, count) pair.

    If the rows have weights and `feval` has a parameter `sample_weight`, it gets them.
    """

    def __init__(
        self,
        feval: Callable[..., Any],
        name: str | None = None,
        allow_extra_outputs: bool = False,
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        if name is None:
            name = getattr(feval, "__name__", type(feval).__name__)
            name = f"custom({name})" if "<" in name else name
        super().__init__(name, output_names, label_names)
        self._feval = feval
        self._allow_extra_outputs = allow_extra_outputs

    def update(self, labels: Any, preds: Any, sample_weight: Any = None) -> None:
        labels, preds = listed(labels), listed(preds)
        if self._allow_extra_outputs:
            labels, preds = labels[: len(preds)], preds[: len(labels)]
        super().update(labels, preds, sample_weight)

    def _joins_batches(self, rank: int) -> bool:
        return False

    def _take(self, outputs: Sequence[Rows], share: float = 1) -> None:
        """The function sees any NaN, and decides what it means."""
        for rows in outputs:
            if rows.label.size or rows.pred.size:
                weights = {"sample_weight": rows.weight} if rows.weight is not None and self._takes_weights() else {}
                result, count = self._feval(rows.label, rows.pred, **weights), share
                count *= mean_weight(rows) if weights else 1
                self._add(*(result if isinstance(result, tuple) else (result * count, count)))

    def _takes_weights(self) -> bool:
        with contextlib.suppress(TypeError, ValueError):  # a built-in function may have no signature
            return "sample_weight" in inspect.signature(self._feval).parameters
        return False

    def get_config(self) -> dict[str, Any]:
        raise NotImplementedError("a CustomMetric holds a function, so it has no configuration")


def np(numpy_feval: Callable[..., Any], name: str | None = None, allow_extra_outputs: bool = False) -> CustomMetric:
    """Make a metric from a function of a NumPy label and prediction."""
    return CustomMetric(numpy_feval, name, allow_extra_outputs)
