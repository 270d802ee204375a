"""Judges the differences in a case. One passes only if it is explained, and the reference gives symrt's answer."""

import contextlib
import importlib
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tools.differential.compare import Difference, differences
from tools.differential.expected import accepts, confirms
from tools.differential.explained import BY_FAMILY
from tools.differential.explanation import Explanation
from tools.differential.worker import Step, has_failed

Key = tuple[str, int]  # a step's label, and how many earlier steps have it


def keyed(steps: Iterable[Step]) -> Iterator[tuple[Key, Any]]:
    seen = Counter[str]()
    for label, value in steps:
        yield (label, seen[label]), value
        seen[label] += 1


class Reference:
    """The run that `references/` expects of one case. It is made without a sight of symrt's."""

    def __init__(self, family: str, case: dict[str, Any], mxnet: list[Step]) -> None:
        self._family, self._case, self._mxnet = family, case, mxnet
        self._tolerance = case.get("tolerance")

    @cached_property
    def _run(self) -> tuple[dict[Key, Any], bool]:
        """The expected steps, and whether the call must then be refused."""
        expect, steps = importlib.import_module(f"tools.differential.references.{self._family}").expect, {}
        try:
            with np.errstate(all="ignore"):
                for key, value in keyed(expect(self._case, dict(self._mxnet))):
                    steps[key] = value
        except (IndexError, ValueError, ZeroDivisionError):
            return steps, True
        return steps, False

    def confirms(self, difference: Difference, symrt: list[Step]) -> bool:
        """Whether symrt's run is right where it differs and, if either run ended there, from there on."""
        steps, answers = self._run[0], list(keyed(symrt))
        if difference.ends_a_run:
            return self.confirms_from(difference.position, symrt)
        key, answer = answers[difference.position]
        return key in steps and confirms(steps[key], answer, difference.part, self._tolerance)

    def confirms_from(self, position: int, symrt: list[Step]) -> bool:
        (steps, is_refused), answers = self._run, dict(keyed(symrt))
        if is_refused != has_failed(symrt) or (is_refused and "MXNetError" not in getattr(symrt[-1][1], "classes", ())):
            return False
        compared = list(answers)[:position]
        return (is_refused or bool(steps)) and all(
            key in compared or (key in answers and accepts(expected, answers[key], self._tolerance))
            for key, expected in steps.items()
        )


class Verdict(NamedTuple):
    difference: Difference
    explanation: Explanation | None
    passes: bool


def explain(difference: Difference) -> Explanation | None:
    for entry in BY_FAMILY.get(difference.family, ()):
        # A condition that cannot even read the difference does not cover it, and must not end a long run.
        with contextlib.suppress(LookupError, TypeError, ValueError, AttributeError):
            if entry.covers(difference):
                return entry
    return None


def judge(
    family: str, case: dict[str, Any], mxnet: list[Step], symrt: list[Step], reference: Reference | None = None
) -> list[Verdict]:
    reference = reference or Reference(family, case, mxnet)
    explained = [(difference, explain(difference)) for difference in differences(family, case, mxnet, symrt)]
    return [Verdict(d, found, bool(found) and reference.confirms(d, symrt)) for d, found in explained]
