"""The base of the built-in metrics, whose state is a total and a count."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, Protocol, cast

import numpy

from symrt.storage.errors import MXNetValueError
from symrt.training.metrics.base import EvalMetric, Names, check_label_shapes, listed, to_numpy

ANY_LABEL = 1  # for a row of weight 0: it suits every metric, whether the other class is 0 or -1


class ScoredRows(NamedTuple):
    """One output with its labels and perhaps its sample weights. The last three fields come from its graph."""

    label: numpy.ndarray
    pred: numpy.ndarray
    weight: numpy.ndarray | None = None  # one for each row of the labels, or for each label
    ignored: float | None = None  # the label of the rows that the loss leaves out
    class_axis: int | None = None  # if the output is a softmax's
    divisor: float | None = None  # if the output is a sum over as many rows as its weight says, divided by this

    @classmethod
    def of(cls, label: Any, pred: Any, weight: Any = None) -> ScoredRows:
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


class KeptRows(dict[Hashable, list[Any]]):
    """The total of a metric that needs all its rows at once: lists that join when totals are added."""

    def __iadd__(self, other: KeptRows | float) -> KeptRows:
        if isinstance(other, KeptRows):  # a metric that has seen nothing holds 0.0
            for key, pieces in other.items():
                self.setdefault(key, []).extend(pieces)
        return self

    def __add__(self, other: KeptRows | float) -> KeptRows:
        return KeptRows().__iadd__(self).__iadd__(other)

    __radd__ = __add__


class UnmeasuredBatches(Protocol):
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
    _backlogs: tuple[UnmeasuredBatches, ...] = ()  # each leaves once it is measured
    _measures_on_gpu = False  # its `_measure` also takes CuPy arrays, to which NumPy's functions hand over

    def __init__(self, name: str, output_names: Names = None, label_names: Names = None, **kwargs: Any) -> None:
        super().__init__(name, output_names, label_names, **({"has_global_stats": True} | kwargs))

    def __getstate__(self) -> dict[str, Any]:
        return self._state()

    def update(self, labels: Any, preds: Any, sample_weight: Any = None) -> None:
        """Add one batch.

        Parameters
        ----------
        labels, preds : array or list of arrays
            The outputs, each with its labels at the same place.
        sample_weight : array or list of arrays, optional
            A weight for each row or each label: one array for all the outputs, or one for each.
        """
        labels, preds = check_label_shapes(*self._paired(listed(labels), listed(preds)))
        is_one = sample_weight is None or hasattr(sample_weight, "shape")
        weights = [sample_weight] * len(preds) if is_one else list(sample_weight)
        if len(weights) != len(preds):
            raise MXNetValueError(f"sample_weight must be an array, or a list of one for each of {len(preds)} outputs")
        self._take(list(map(self._rows_of, labels, preds, weights)))

    def _state(self) -> dict[str, Any]:
        for backlog in self._backlogs:
            backlog.measure()
        return vars(self)

    def _paired(self, labels: Any, preds: Any) -> tuple[Any, Any]:
        return labels, preds

    def _rows_of(self, label: Any, pred: Any, weight: Any = None) -> ScoredRows:
        return ScoredRows.of(label, pred, weight)

    def _joins_batches(self, rank: int) -> bool:
        """Whether outputs of this rank can be measured many batches at a time, joined along their first axis."""
        return rank == 1 or getattr(self, "axis", 1) % rank != 0

    def _take(self, outputs: Sequence[ScoredRows]) -> None:
        """Add the rows of each output."""
        usable = [_usable(rows) for rows in outputs if rows.label.size or rows.pred.size]
        measured = [(0.0, float("nan")) if rows is None else self._measure(rows) for rows in usable]
        for total, count in measured:  # so nothing is added if one output is refused
            self._add(total, count)

    def _measure(self, rows: ScoredRows) -> tuple[Any, float]:
        """The total and the count of these rows."""
        raise NotImplementedError

    def _add(self, total: Any, count: float) -> None:
        state = vars(self)
        state["sum_metric"] += total
        state["global_sum_metric"] += total
        state["num_inst"] += count
        state["global_num_inst"] += count


def _usable(rows: ScoredRows) -> ScoredRows | None:
    """The rows, or None if a NaN among them leaves them without a score. A row of weight 0 may have any label."""
    if (weight := rows.weight) is not None:
        if weight.size and weight.min() < 0:
            raise MXNetValueError(f"sample weights cannot be negative, but one is {weight.min()}")
        if weight.shape[:1] != rows.label.shape[:1]:
            raise MXNetValueError(f"sample weights {weight.shape} do not fit labels {rows.label.shape}")
        if not weight.all():
            is_left_out = numpy.equal(cast(Any, rows.weights_for(rows.label.size)), 0).reshape(rows.label.shape)
            rows = rows._replace(label=numpy.where(is_left_out, ANY_LABEL, rows.label))
    return None if any(array is not None and has_nan(array) for array in rows[:3]) else rows


def has_nan(array: Any) -> bool:
    return array.dtype.kind == "f" and array.size > 0 and bool(numpy.isnan(array.min()))
