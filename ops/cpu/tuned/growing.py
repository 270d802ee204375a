"""Finding ids in a growing table."""

from __future__ import annotations

from symrt.ops.core.kernel import Call, tuned
from symrt.ops.core.launch import Launch
from symrt.ops.cpu.jit import kernel
from symrt.ops.cpu.tuned.common import MISS, elements
from symrt.ops.growing.index import ABSENT, DISCARDED


@tuned("cpu", "_find_slots")
def hashed_slots(call: Call) -> Launch:
    """Known ids are found side by side. Only new ones, or a table with `max_rows`, hand control to Python."""
    (table, ids, *after), (out,), attrs, count = call.inputs, call.outputs, call.attrs, elements(call.outputs[0])
    index, earlier = table.index, after[0] if after else table.index.header

    def meet() -> None:
        if call.mode.training and call.mode.grows:
            table.meet(ids.flat, out.flat, attrs.starts_step, attrs.padding)

    absent, run = DISCARDED if attrs.to_write else ABSENT, kernel("growing", "find", earlier.dtype, ids.dtype)
    arguments = index.header, index.heads, index.entries, ids, earlier, attrs.admits, absent, out
    # Slots that `meet` may change must not be read in the same stage.
    by_row = [ids] if attrs.admits else [ids, out, *after]
    return Launch(run, arguments, [out], count, count * MISS, ids.dims[0], by_row, on_failure=meet)
