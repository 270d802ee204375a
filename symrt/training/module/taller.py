"""Loading parameters and optimizer states into tables that have gained rows since they were saved."""

from __future__ import annotations

from typing import Any

from symrt.frontend.ndarray import NDArray
from symrt.storage.buffers import Buffer, Dense, RowSparseBase
from symrt.storage.errors import MXNetError
from symrt.training.arrays import clear, map_arrays, nonzero_rows
from symrt.training.module.parameters import Parameters


def is_taller(shape: tuple[int, ...], saved: tuple[int, ...]) -> bool:
    return shape[1:] == saved[1:] and shape[:1] > saved[:1]


def check_one_process(parameters: Parameters) -> None:
    if parameters.is_sharded or not parameters.is_settled:
        raise MXNetError("to load into a taller table, use one process and save a checkpoint, which the ranks can load")


def put_first_rows(saved: Buffer, array: NDArray) -> NDArray:
    """Make `saved` the first rows of `array`. Memory that neither has written stays unused."""
    target, height = array._buffer, saved.shape[0]
    device = target.device
    with device.current():
        blocks = ((device.from_host(rows), device.from_host(values)) for rows, values in nonzero_rows(saved))
        if isinstance(target, RowSparseBase) and not target.is_full:
            later = target.indices >= height
            parts = [*blocks, (target.indices[later], target.values[later])]
            target.set(*map(device.xp.concatenate, zip(*parts)))
        else:
            first = target.dense_array()[:height]
            clear(NDArray._wrap(Dense(first, device)))
            for rows, values in blocks:
                first[rows] = values
    return array


def heighten_states(states: dict[str, Any], parameters: Parameters) -> dict[str, Any]:
    """The saved states, in which a table's new rows have the state of rows that were never trained."""
    check_one_process(parameters)
    assert parameters.updater is not None
    optimizer, group = parameters.updater.optimizer, parameters.group

    def laid_over(saved: Any, fresh: Any) -> Any:
        arrays: list[NDArray] = []
        map_arrays(fresh, arrays.append)

        def heighten(old: NDArray) -> NDArray:
            new = arrays.pop(0) if arrays else old
            return put_first_rows(old._buffer, new) if is_taller(new.shape, old.shape) else old

        return map_arrays(saved, heighten)

    def heightened(entry: dict[str, Any]) -> dict[str, Any]:
        if (name := entry["name"]) not in group.trained:
            return entry
        fresh = optimizer.create_state_multi_precision(parameters.indices[name], group.copies[name][0])
        return entry | {"state": laid_over(entry["state"], fresh)}

    totals = parameters.totals()
    sums = {n: laid_over(one, totals[n] * 0) for n, one in states.get("gradients", {}).items() if n in totals}
    return states | {"parameters": list(map(heightened, states["parameters"])), "gradients": sums}
