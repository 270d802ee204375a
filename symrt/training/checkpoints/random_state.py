"""The state of the random generators that training draws from."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from symrt.storage.device import CPU, Device, has_own_generators
from symrt.storage.dtypes import FLOAT64


def get_random_state(devices: Iterable[Device]) -> dict[str, Any]:
    """Each device's generator, and those that iterators draw from: the CPU's and NumPy's global one."""
    state: dict[str, Any] = {str(device): _state_of(device) for device in dict.fromkeys([CPU, *devices])}
    state["numpy"] = _listed(np.random.get_state(legacy=False))
    return state


def set_random_state(state: dict[str, Any], devices: Iterable[Device]) -> None:
    if has_own_generators():  # the saved ones would replace those of the program
        return
    for device in [CPU, *devices]:
        saved = state.get(str(device))
        if isinstance(saved, dict):
            device.rng.bit_generator.state = saved
        elif saved is not None:
            device.seed(saved)
    if state["numpy"]["bit_generator"] == np.random.get_state(legacy=False)["bit_generator"]:
        np.random.set_state(state["numpy"])


def _state_of(device: Device) -> Any:
    if device.kind == "cpu":
        return device.rng.bit_generator.state
    # CuPy's generators do not give up their state, so this run and the resumed one both restart from a drawn seed.
    with device.current():
        seed = int(device.to_host(device.rng.random(1, dtype=FLOAT64))[0] * 2**53)
    device.seed(seed)
    return seed


def _listed(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _listed(item) for key, item in value.items()}
    return value.tolist() if isinstance(value, np.ndarray) else value
