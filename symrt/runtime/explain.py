"""The table that says what a program does."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from symrt.runtime.fallback import Densification
from symrt.storage.device import Shape


@dataclass(frozen=True)
class Row:
    """One step of a program, or a node that needs none."""

    backward: bool
    node: str
    operator: str
    shape: Shape
    dtype: str
    stype: str
    kernel: str
    includes: tuple[str, ...] = ()  # other nodes whose work is done here
    note: str = ""
    seconds: float | None = None


@dataclass(frozen=True)
class Explanation:
    """`str()` of this is the table."""

    rows: Sequence[Row]
    densifications: Sequence[Densification]

    def __str__(self) -> str:
        is_timed = any(row.seconds is not None for row in self.rows)
        table = [["pass", "node", "operator", "shape", "dtype", "storage", "kernel", *["time"] * is_timed, "note"]]
        for row in self.rows:
            time = "" if row.seconds is None else f"{row.seconds * 1e6:,.1f} us"
            note = row.note or (f"with {', '.join(map(_one_line, row.includes))}" if row.includes else "")
            cells = [_one_line(row.node), row.operator, str(row.shape), row.dtype, row.stype, row.kernel]
            table.append(["backward" if row.backward else "forward", *cells, *[time] * is_timed, note])
        widths = [max(map(len, column)) for column in zip(*table)]
        lines = ["  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table]
        total = sum(found.nbytes for found in self.densifications)
        lines += ["", f"Densified on each step: {total:,} bytes" if self.densifications else "Nothing is densified."]
        return "\n".join(lines + [f"- {found}" for found in self.densifications])

    __repr__ = __str__


def _one_line(name: str) -> str:
    return name if name.isprintable() else repr(name)
