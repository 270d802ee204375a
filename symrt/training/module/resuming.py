"""Where `fit` is in its data, so that a run that is resumed from a checkpoint meets the same batches."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from symrt.storage.device import Device
from symrt.training.checkpoints.random_state import set_random_state


@dataclass
class DataPosition:
    between_epochs: dict[str, Any] | None = None  # the next epoch, the data's order and the iterators yet to be reset
    _saved: dict[str, Any] | None = None  # part of the loaded states, which waits for `fit`

    @classmethod
    def of_saved_run(cls, states: dict[str, Any]) -> Self:
        return cls(states["fit"], {key: states[key] for key in ("random", "fit", "num_update")})

    def mark(self, epoch: int, train_data: Any, unreset: list[str]) -> None:
        self.between_epochs = {"epoch": epoch, "order": getattr(train_data, "_get_order", dict)(), "unreset": unreset}

    def resume(self, epoch: int, steps: int, iterators: Mapping[str, Any], devices: Iterable[Device]) -> None:
        """If this is where the saved run was, bring the iterators there, and do what that run went on to do."""
        saved, self._saved = self._saved, None
        if not (saved and saved["num_update"] == steps and (point := saved["fit"]) and point["epoch"] == epoch):
            return
        if point["order"] and hasattr(iterators["train"], "_set_order"):
            iterators["train"]._set_order(point["order"])
        set_random_state(saved["random"], devices)
        for role in point["unreset"]:
            rewind(iterators[role])


def rewind(data: Any) -> None:
    """A list of batches needs no reset."""
    if hasattr(data, "reset"):
        data.reset()
