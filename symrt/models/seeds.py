"""scikit-learn's rule for `random_state`, without scikit-learn."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from symrt.models.errors import BadValue


def seed_of(random_state: Any) -> int:
    """The seed of one fit. An integer always gives the same one. A generator is drawn from, and None is NumPy's own."""
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    if random_state is None or random_state is np.random or isinstance(random_state, np.random.RandomState):
        return int((random_state or np.random).randint(2**31))
    if not isinstance(random_state, numbers.Integral) or not 0 <= int(random_state) < 2**32:
        raise BadValue(
            f"random_state must be None, a NumPy generator or an integer from 0 to 2**32 - 1, not {random_state!r}"
        )
    return int(np.random.RandomState(int(random_state)).randint(2**31))
