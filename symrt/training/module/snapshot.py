"""All that a Module has learned, at one moment."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, Self

from symrt.frontend.ndarray import NDArray
from symrt.training.arrays import Named, map_arrays
from symrt.training.stand_ins import own_copy


@dataclass(frozen=True)
class Snapshot:
    """Its arrays may be a module's own, and are then good only while that module's lock is held.

    A module that is loaded, copied or bound again takes each part as soon as it has somewhere to put it.
    """

    values: tuple[Named, Named] | None = None  # the parameters and the auxiliary states
    growth: dict[str, Any] = field(default_factory=dict)  # what growing tables need beside their rows
    states: dict[str, Any] | None = None  # the optimizer's, as in a states file
    gradients: dict[str, list[NDArray]] = field(default_factory=dict)  # those still to be used, for each context
    may_be_short: bool = False  # the tables may have gained rows since

    def detached(self) -> Self:
        """With arrays of its own."""
        return replace(self, **{name: map_arrays(part, own_copy) for name, part in vars(self).items()})
