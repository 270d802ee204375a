"""Copying a batch into a program's inputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from symrt.frontend.ndarray import assign
from symrt.storage.buffers import CSR, DENSE, Buffer
from symrt.storage.device import Device
from symrt.storage.exact import check_fits, may_change

_CURE = "Give the input a dtype that can, in its Variable or in the DataDesc for bind"


class Feeding:
    """The quickest way to copy batches like `sources` into `targets`. Targets that they do not reach are zero."""

    def __init__(self, targets: Sequence[Buffer], sources: Sequence[Buffer], device: Device) -> None:
        self._dense: list[tuple[Any, int]] = []
        self._csr: list[tuple[Any, int]] = []
        self._others: list[tuple[Buffer, int]] = []
        self._to_gpu: Callable[[Sequence[Buffer]], None] | None = None
        dtypes = enumerate(target.dtype for target in targets[: len(sources)])
        self._narrowed = [(place, dtype) for place, dtype in dtypes if may_change(sources[place].dtype, dtype)]
        for target in targets[len(sources) :]:
            with device.current():
                target.clear()  # it holds what an earlier batch left
        for place, (target, source) in enumerate(zip(targets, sources)):
            is_alike = (source.stype, source.dtype, source.device) == (target.stype, target.dtype, device)
            if is_alike and source.stype == DENSE and device.kind == "cpu":
                self._dense.append((target.array, place))  # type: ignore[attr-defined]
            else:
                (self._csr if is_alike and source.stype == CSR else self._others).append((target, place))
        if device.kind == "gpu":
            from symrt.ops.cuda.copies import Feeder

            taken = [(target, place) for target, place in self._others if Feeder.takes(target, sources[place])]
            self._to_gpu, self._others = Feeder(device, taken), [one for one in self._others if one not in taken]

    def copy(self, sources: Sequence[Buffer]) -> None:
        for place, dtype in self._narrowed:
            check_fits(sources[place], dtype, f"the batch's array of shape {sources[place].shape}", _CURE)
        for array, place in self._dense:
            array[...] = sources[place].array  # type: ignore[attr-defined]
        for matrix, place in self._csr:
            matrix.share(sources[place])
        for target, place in self._others:
            assign(target, sources[place])
        if self._to_gpu is not None:
            self._to_gpu(sources)
