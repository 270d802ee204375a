"""Every difference from MXNet that is meant. The tester reports any other.

`Promised` quotes the line of "Where symrt differs" that asks for the difference. `Fault` says what MXNet gets wrong or
refuses without need; the report names a case of each, which `--show` replays with both answers side by side.
Keep each condition narrow: a broad one hides symrt's own faults.
"""

from tools.differential.compare import Difference
from tools.differential.explained_operators import OPERATOR_CALLS
from tools.differential.explanation import Explanation, Fault, Promised  # noqa: F401

# The explanations that apply to each family, by the name of its file.
BY_FAMILY: dict[str, list[Explanation]] = {}

# Operators

BY_FAMILY["eager"] = BY_FAMILY["executors"] = BY_FAMILY["inference"] = OPERATOR_CALLS

# Arrays and symbols

# Training

# Data


def explain(difference: Difference) -> Explanation | None:
    return next((entry for entry in BY_FAMILY.get(difference.family, ()) if entry.covers(difference)), None)
