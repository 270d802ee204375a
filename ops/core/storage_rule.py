"""Which storage types an operator takes without making them dense, and which it then gives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from symrt.ops.core.attributes import Attrs
from symrt.storage.device import Shape

ANY = "any"  # in a storage rule, matches every storage type


@dataclass(frozen=True)
class StorageRule:
    """One row of an operator's storage table: these inputs give this output, without being made dense."""

    inputs: tuple[str, ...] | str  # one name stands for all inputs; entries for absent optional inputs are ignored
    output: str  # of the first output; any others are dense
    # Computes the result from the buffers of a `Call`, unless the operator lowers.
    reference: Callable[[Any], object] | None = None
    when: Callable[[Attrs, Sequence[Shape | None]], bool] | None = None  # the shapes may be None: not known
    note: str = ""  # `when`, in words
    pattern: int | str | None = None  # for elementwise operators: see `Builder.map`
    dense_in_mxnet: bool = False  # programs may then use the sparse result as they would a dense one

    def matches(self, attrs: Attrs, stypes: Sequence[str], shapes: Sequence[Shape | None]) -> bool:
        wanted = (self.inputs,) * len(stypes) if isinstance(self.inputs, str) else self.inputs
        if len(wanted) < len(stypes):
            return False
        for want, stype in zip(wanted, stypes):
            if want not in (ANY, stype):
                return False
        return self.when is None or self.when(attrs, shapes)
