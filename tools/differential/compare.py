"""Finds where two runs of a case differ."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import numpy as np

from tools.differential.observe import Crashed, Raised
from tools.differential.worker import Step

TOLERANCES = {"float16": 2e-2, "float32": 1e-4, "float64": 1e-6}
# A program may catch these, so symrt's error must be of each one that MXNet's is of.
PROMISED_CLASSES = {"MXNetError", "RuntimeError", "ValueError", "IndexError", "TypeError", "StopIteration"}
Path = tuple[Any, ...]  # the keys and positions that lead to a part of a step


@dataclass(frozen=True)
class Difference:
    family: str
    case: dict[str, Any]
    label: str  # The step's label, then the path to the part that differs: "gradient/data/stype".
    kind: str  # refused (by MXNet alone), failed (symrt alone), crashed (MXNet), error class, shape, dtype or value.
    mxnet: Any
    symrt: Any
    mxnet_steps: dict[str, Any]  # The whole of MXNet's run, by label.
    position: int  # The step's number in the run.
    part: Path
    ends_a_run: bool  # The steps from here on cannot be compared.

    def refused(self, pattern: str = "") -> bool:
        """Whether MXNet alone raised, with a class name or message that matches `pattern`."""
        return self.kind == "refused" and bool(re.search(pattern, f"{self.mxnet.classes[0]}: {self.mxnet.message}"))

    def failed(self, pattern: str = "") -> bool:
        """Whether symrt alone raised, an MXNetError whose message matches `pattern`."""
        is_clean = self.kind == "failed" and "MXNetError" in getattr(self.symrt, "classes", ())
        return is_clean and bool(re.search(pattern, self.symrt.message))


def differences(family: str, case: dict[str, Any], mxnet: list[Step], symrt: list[Step]) -> Iterator[Difference]:
    pairs = zip_longest(mxnet, symrt, fillvalue=("end", "nothing more"))
    for position, ((their_label, theirs), (our_label, ours)) in enumerate(pairs):
        # A run that ended early has no label for this step, so the other one names it.
        ended = their_label != our_label or (their_label.startswith("after ") and isinstance(theirs, Raised))
        label = our_label if ended and isinstance(theirs, Raised | Crashed) else their_label
        for part, kind, left, right in find_differences((), theirs, ours, case.get("tolerance")):
            name = "/".join(map(str, (label, *part)))
            yield Difference(family, case, name, kind, left, right, dict(mxnet), position, part, ended)
        if ended:
            return


def find_differences(
    path: Path, theirs: Any, ours: Any, tolerance: float | None
) -> Iterator[tuple[Path, str, Any, Any]]:
    if isinstance(theirs, dict) and isinstance(ours, dict) and _same_keys(theirs, ours):
        for key in theirs:
            if key in ours:
                yield from find_differences((*path, key), theirs[key], ours[key], tolerance)
    elif isinstance(theirs, list) and isinstance(ours, list) and len(theirs) == len(ours):
        for position, pair in enumerate(zip(theirs, ours)):
            yield from find_differences((*path, position), *pair, tolerance)
    elif kind := _kind_of_difference(theirs, ours, tolerance):
        yield path, kind, theirs, ours


def _same_keys(theirs: dict[str, Any], ours: dict[str, Any]) -> bool:
    """Arrays of different storage have different parts, and their values must still be compared."""
    return theirs.keys() == ours.keys() or all({"stype", "values"} <= side.keys() for side in (theirs, ours))


def _kind_of_difference(theirs: Any, ours: Any, tolerance: float | None) -> str | None:
    if isinstance(ours, Crashed):
        return "failed"
    if isinstance(ours, Raised):
        if isinstance(theirs, Raised | Crashed):
            return None if _is_fitting_error(theirs, ours) else "error class"
        return "failed"
    if isinstance(theirs, Raised | Crashed):
        return "refused" if isinstance(theirs, Raised) else "crashed"
    if isinstance(theirs, np.ndarray) and isinstance(ours, np.ndarray):
        if theirs.shape != ours.shape:
            return "shape"
        if theirs.dtype != ours.dtype:
            return "dtype"
        return None if close(theirs, ours, tolerance) else "value"
    if isinstance(theirs, float) and isinstance(ours, float | int):
        return None if close(np.array(theirs), np.array(ours), tolerance or TOLERANCES["float32"]) else "value"
    if isinstance(theirs, np.ndarray | list | dict) or isinstance(ours, np.ndarray | list | dict):
        return "value"
    return None if theirs == ours else "value"


def _is_fitting_error(theirs: Raised | Crashed, ours: Raised) -> bool:
    their_classes = theirs.classes if isinstance(theirs, Raised) else ("MXNetError",)
    promised = PROMISED_CLASSES.intersection(their_classes)
    return promised <= set(ours.classes) and bool({"MXNetError", their_classes[0]}.intersection(ours.classes))


def close(theirs: np.ndarray, ours: np.ndarray, tolerance: float | None) -> bool:
    if theirs.dtype.kind != "f":
        return np.array_equal(theirs, ours)
    tolerance = max(tolerance or 0, TOLERANCES[theirs.dtype.name])
    return np.allclose(theirs.astype(float), ours.astype(float), rtol=tolerance, atol=tolerance, equal_nan=True)
