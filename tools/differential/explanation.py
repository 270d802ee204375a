"""The two kinds of difference that are meant."""

from collections.abc import Callable
from dataclasses import dataclass

from tools.differential.compare import Difference


@dataclass(frozen=True)
class Explanation:
    """Why MXNet's answer does not count. It cannot make symrt's right: only the family's reference can."""

    reason: str
    covers: Callable[[Difference], bool]


class Promised(Explanation):
    """A documented way in which symrt differs."""


class Fault(Explanation):
    """MXNet answers wrongly, crashes, or refuses something reasonable."""
