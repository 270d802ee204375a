"""Giving a Module's parameters their values, from dicts and from an initializer."""

from __future__ import annotations

import difflib
import functools
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, cast

from symrt.storage.buffers import ROW_SPARSE, Buffer, RowSparse, Sparse
from symrt.storage.errors import MXNetError, MXNetValueError
from symrt.training.arrays import to_buffer
from symrt.training.initializer import InitDesc, Initializer, Mixed, as_initializer, check_names
from symrt.training.module.parameters import Parameters
from symrt.training.module.taller import check_one_process, is_taller, put_first_rows
from symrt.training.stand_ins import source_of


class GivenValues(NamedTuple):
    """The dicts that a call was given, and in what ways they may differ from the module's parameters."""

    arguments: Mapping[str, Any] | None
    auxiliary: Mapping[str, Any] | None
    allow_missing: bool = False
    allow_extra: bool = False
    allow_taller: bool = False

    def checked(self, parameters: Parameters, has_other_values: bool) -> dict[str, Buffer]:
        """All that can fail, so that no value changes unless all can. A dict may be None if `has_other_values`."""
        group, sources = parameters.group, dict[str, Buffer]()
        for role, given, names, known in (
            ("arg_params", self.arguments, group.param_names, group.symbol.list_arguments()),
            ("aux_params", self.auxiliary, group.aux_names, group.aux_names),
        ):
            if given is None:
                if names and not (has_other_values or self.allow_missing):
                    raise MXNetError(f"{role} is None and there is no initializer, so {names[0]!r} would have no value")
                continue
            if not self.allow_extra:
                _refuse_extra(role, given, known)
            if not self.allow_missing and (missing := [name for name in names if name not in given]):
                raise MXNetError(f"{role} lacks {missing}; give allow_missing=True if that is meant")
            sources |= {name: self._fitting(parameters, role, name, given[name]) for name in names if name in given}
        return sources

    def _fitting(self, parameters: Parameters, role: str, name: str, value: Any) -> Buffer:
        source, shape = to_buffer(value), parameters.group.copies[name][0].shape
        if (is_short := is_taller(shape, source.shape)) and self.allow_taller:
            check_one_process(parameters)
        elif source.shape != shape:
            cure = "; to fill its first rows, give allow_taller=True" * is_short
            raise MXNetError(f"{role}: {name!r} has shape {source.shape}, but the module needs {shape}{cure}")
        if isinstance(source, Sparse) and not source_of(source):
            source.settle()
        if (table := parameters.growing_tables.get(name)) and not source_of(source):
            stored = source if isinstance(source, RowSparse) else cast(RowSparse, source.copy(ROW_SPARSE))
            table.check_room(stored.count_rows())
        return source


def _refuse_extra(role: str, given: Iterable[str], known: list[str]) -> None:
    if extra := sorted(set(given).difference(known), key=str):
        close = difflib.get_close_matches(str(extra[0]), known, 1)
        hint = f" (did you mean {close[0]!r}?)" if close else ""
        raise MXNetValueError(f"{role} has {extra}, which the symbol lacks{hint}; give allow_extra=True to skip them")


def without_value(parameters: Parameters, sources: Mapping[str, Buffer]) -> list[str]:
    """The names that the sources do not fill wholly."""
    copies = parameters.group.copies
    return [name for name in copies if name not in sources or sources[name].shape != copies[name][0].shape]


def write_values(parameters: Parameters, sources: Mapping[str, Buffer], initializer: Any) -> None:
    """With no initializer, what the sources leave out stays as it is."""
    group, unfilled = parameters.group, set(without_value(parameters, sources))
    attrs = group.symbol.attr_dict()
    if initializer is not None:
        check_names(as_initializer(initializer), unfilled, group.copies.keys())
        start_new_rows(parameters, initializer, sources)
    for name in sorted(group.param_names) + sorted(group.aux_names):
        if name not in unfilled:
            parameters.assign(name, sources[name])
            continue
        if initializer is not None:
            parameters.initialize(InitDesc(name, attrs.get(name)), initializer)
        if name in sources:
            parameters.fill(name, functools.partial(put_first_rows, sources[name]))


def start_new_rows(parameters: Parameters, initializer: Any, names: Iterable[str]) -> None:
    """Growing tables whose values were given still draw the rows that they gain."""
    for name in sorted(parameters.growing_tables.keys() & set(names)):
        parameters.set_start(InitDesc(name, parameters.group.symbol.attr_dict().get(name)), initializer)


def describe_initializer(initializer: Any) -> str:
    """Text that is the same when a program builds the same initializer again."""
    if isinstance(initializer, Mixed):
        return str([(pattern.pattern, describe_initializer(one)) for pattern, one in initializer.map])
    if isinstance(initializer, Initializer):
        return f"{type(initializer).__name__}({getattr(initializer, '_kwargs', None) or ''})"
    return getattr(initializer, "__name__", type(initializer).__name__)
