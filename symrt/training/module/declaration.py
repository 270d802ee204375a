"""What a Module was made from: its symbol, its contexts, and which variables are data, labels and parameters."""

from __future__ import annotations

import functools
import operator
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from symrt.data.batch import DataDesc
from symrt.frontend.context import Context, cpu
from symrt.frontend.symbol import Symbol
from symrt.graph.losses import refuse_ignored_factors
from symrt.storage.errors import MXNetError, MXNetTypeError, MXNetValueError
from symrt.training.module.losses import Output, describe_outputs, target_variables

DEFAULT_LABEL = "softmax_label"
_NUMBERED = re.compile(r"_\d+_")  # how NDArrayIter names the arrays of a list


@dataclass(frozen=True)
class BindOptions:
    """What `bind` was asked for."""

    data: list[DataDesc]
    labels: list[DataDesc]
    for_training: bool
    inputs_need_grad: bool
    grad_req: Any
    fallback: str
    precision: str = "float32"


@dataclass(frozen=True)
class Declaration:
    symbol: Symbol
    contexts: list[Context]
    workload: list[float]
    data_names: list[str]
    label_names: list[str]
    fixed_names: list[str]

    @classmethod
    def checked(
        cls, symbol: Symbol, context: Any, work_load_list: Any, data_names: Any, label_names: Any, fixed_names: Any
    ) -> Self:
        """From the arguments of a Module's constructor."""
        if not isinstance(symbol, Symbol):
            raise MXNetTypeError(f"a Module is made from a Symbol, not from {type(symbol).__name__}")
        contexts = list(context) if isinstance(context, list | tuple) else [cpu() if context is None else context]
        if not contexts or not all(isinstance(one, Context) for one in contexts):
            raise MXNetTypeError(f"context must be a Context or a list of them, got {context!r}")
        workload = list(work_load_list or [1] * len(contexts))
        if len(workload) != len(contexts) or min(workload) <= 0:
            raise MXNetValueError(f"work_load_list needs a positive number for each context, got {work_load_list}")
        declared = cls(symbol, contexts, workload, *map(_listed, (data_names, label_names, fixed_names)))
        declared._check_names("data_names", declared.data_names)
        declared._check_names("fixed_param_names", declared.fixed_names)
        # A label that the symbol lacks may be meant for a metric, but not while a loss lacks its own.
        if target_variables(symbol._heads).intersection(declared.param_names):
            declared._check_names("label_names", set(declared.label_names) - {DEFAULT_LABEL})
        return declared

    def __reduce__(self) -> tuple[Any, ...]:
        names = self.data_names, self.label_names, self.fixed_names
        return type(self), (self.symbol, self.contexts, self.workload, *names)

    @functools.cached_property
    def param_names(self) -> list[str]:
        inputs = {*self.data_names, *self.label_names}
        return [name for name in self.symbol.list_arguments() if name not in inputs]

    @functools.cached_property
    def aux_names(self) -> list[str]:
        return self.symbol.list_auxiliary_states()

    @functools.cached_property
    def outputs(self) -> list[Output]:
        return describe_outputs(self.symbol._heads, self.output_names)

    @functools.cached_property
    def output_names(self) -> list[str]:
        return self.symbol.list_outputs()

    @functools.cached_property
    def output_axes(self) -> list[int]:
        """The axis along which each output's rows lie."""
        attrs = self.symbol.attr_dict()
        return [DataDesc.get_batch_axis(attrs.get(head.node.name, {}).get("__layout__")) for head in self.symbol._heads]

    def with_labels(self, label_shapes: Any) -> Self:
        """Variables that the first `bind` is given as labels are labels, though `label_names` left them out."""
        given = [desc.name for desc in _descriptions("label_shapes", label_shapes)]
        if set(given).isdisjoint(self.param_names):
            return self
        variables = set(self.symbol.list_arguments()).difference(given)
        return replace(self, label_names=given + [name for name in self.label_names if name in variables])

    def describe_inputs(self, data_shapes: Any, label_shapes: Any) -> tuple[list[DataDesc], list[DataDesc]]:
        data, labels = _descriptions("data_shapes", data_shapes), _descriptions("label_shapes", label_shapes)
        if sorted(desc.name for desc in data) != sorted(self.data_names):
            raise MXNetValueError(f"data_shapes names {[d.name for d in data]}, but data_names is {self.data_names}")
        given = [desc.name for desc in labels]
        if not (labels and self.label_names):
            return data, []
        if go_in_order(given, self.label_names):
            return data, [DataDesc(name, d.shape, d.dtype, d.layout) for name, d in zip(self.label_names, labels)]
        read = set(self.symbol.list_arguments()).intersection(self.label_names)
        if read.difference(given) and set(given).difference(self.label_names):
            raise MXNetValueError(
                f"the labels are named {given}, but label_names is {self.label_names}: give them the same names"
            )
        return data, labels

    def gradient_requests(self, grad_req: Any, for_training: bool, inputs_need_grad: bool) -> dict[str, str]:
        """'write', 'add' or 'null' for each argument."""
        arguments = self.symbol.list_arguments()
        trained = set(self.param_names).difference(self.fixed_names) if for_training else set()
        wanted = trained.union(self.data_names if inputs_need_grad else ())
        if wanted:
            refuse_ignored_factors(self.symbol._heads)
        if isinstance(grad_req, str):
            grad_req = dict.fromkeys(wanted, grad_req)
        elif not isinstance(grad_req, Mapping):
            if len(grad_req) != len(arguments):
                raise MXNetValueError(f"grad_req has {len(grad_req)} entries for the arguments {arguments}")
            grad_req = dict(zip(arguments, grad_req))
        self._check_names("grad_req", grad_req)
        return {name: grad_req.get(name, "write") if name in wanted else "null" for name in arguments}

    def needed_params(self, known: Collection[str] | None, for_training: bool) -> list[str]:
        """`known` values stand in for `init_params`, so they must be complete. Prediction needs no label."""
        names = self.param_names
        if not for_training:
            labels = set() if known is None else target_variables(self.symbol._heads).difference(known)
            names = [name for name in names if name not in labels and not name.endswith("label")]
        if known is not None and (missing := [name for name in names + self.aux_names if name not in known]):
            raise MXNetError(f"there are no values for {missing}; an input belongs in data_names or label_names")
        return names

    def _check_names(self, role: str, names: Iterable[str]) -> None:
        arguments = self.symbol.list_arguments()
        if unknown := set(names).difference(arguments):
            candidates = [name for name in arguments if not name.endswith(("_weight", "_bias", "_gamma", "_beta"))]
            raise MXNetValueError(
                f"{role} has {sorted(unknown)}, which the symbol lacks. Its inputs may be among {candidates[:20]}"
            )


def go_in_order(given: Sequence[str], wanted: Sequence[str]) -> bool:
    """Whether arrays under other names can only be meant in order: there is just one, or they came as a list."""
    if len(given) != len(wanted) or not set(given).isdisjoint(wanted):
        return False
    return len(given) == 1 or all(map(_NUMBERED.match, given))


def _listed(names: Iterable[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def _descriptions(role: str, shapes: Any) -> list[DataDesc]:
    """A plain pair leaves the dtype to the variable, which a DataDesc of dtype None stands for."""
    try:
        descs = [one if isinstance(one, DataDesc) else DataDesc(one[0], one[1], None) for one in shapes or ()]
        return [DataDesc(d.name, tuple(map(operator.index, d.shape)), d.dtype, d.layout) for d in descs]
    except (TypeError, IndexError):
        raise MXNetTypeError(f"{role} must be a list of DataDescs or (name, shape) pairs, got {shapes!r}") from None
