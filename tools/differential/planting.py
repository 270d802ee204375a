"""Plants wrong answers in symrt's run, to prove that the references notice them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tools.differential.compare import Difference, Path
from tools.differential.observe import Raised
from tools.differential.worker import Step, has_failed

_ERROR = 77.25  # beyond any slope at a kink, and not 0 in any integer type


def wrong_runs(difference: Difference, symrt: list[Step]) -> Iterator[tuple[str, list[Step]]]:
    """Runs that are wrong in what MXNet could not vouch for, each with the place of its fault."""
    if difference.ends_a_run:
        yield from wrong_runs_from(difference.position, symrt)
    else:
        yield difference.label, _replaced(symrt, (difference.position, 1, *difference.part))


def wrong_runs_from(position: int, symrt: list[Step]) -> Iterator[tuple[str, list[Step]]]:
    for number, (label, value) in list(enumerate(symrt))[position:]:
        if has_failed(symrt[: number + 1]):
            yield "no error", symrt[:number]
            continue
        if not has_failed(symrt):
            yield f"an error at {label}", [*symrt[:number], (f"after {label}", Raised(("MXNetError",), "planted"))]
        for part in _numbers_in(value, ()):
            yield "/".join(map(str, (label, *part))), _replaced(symrt, (number, 1, *part))


def _numbers_in(value: Any, path: Path) -> Iterator[Path]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _numbers_in(item, (*path, key)) if key not in ("indices", "indptr") else ()
    elif isinstance(value, float) or (isinstance(value, np.ndarray) and value.size):
        yield path


def _replaced(value: Any, path: Path) -> Any:
    """A copy of `value` that is wrong at `path`."""
    if not path:
        return _wrong(value)
    copy = dict(value) if isinstance(value, dict) else list(value)
    copy[path[0]] = _replaced(value[path[0]], path[1:])
    return tuple(copy) if isinstance(value, tuple) else copy


def _wrong(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        if not value.size:
            return np.zeros(1, value.dtype)
        changed = value.copy()
        changed.flat[-1] = value.flat[-1] + _ERROR if abs(float(value.flat[-1])) < 40 else 1
        return changed
    if isinstance(value, dict):
        return value | {key: _wrong(value[key]) for key in (["values"] if "values" in value else value)}
    if isinstance(value, list):
        return [*value[:-1], _wrong(value[-1])] if value else [int(_ERROR)]
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        return type(value)(value + _ERROR if abs(value) < 1e3 else 1)
    return "planted"
