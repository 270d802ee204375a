"""How many processes train together. Loading and binding need to know before there is a store to ask."""

from __future__ import annotations

import os

_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE")  # set by mpiexec
_started_size: int | None = None


def launched_size() -> int:
    """How many ranks mpiexec says that it started. Asking does not start MPI."""
    sizes = (os.environ.get(name, "") for name in _SIZE_VARIABLES)
    return next((int(size) for size in sizes if size.isdecimal()), 1)


def known_size() -> int:
    """The number of ranks, as far as can be told without starting MPI."""
    return _started_size or launched_size()


def set_started_size(size: int) -> None:
    """Once MPI has started, its count replaces the launcher's."""
    global _started_size
    _started_size = size
