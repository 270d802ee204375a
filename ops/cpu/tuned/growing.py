"""Finding ids in a growing table."""

from __future__ import annotations

from symrt.ops.core.kernel import Call, tuned
from symrt.ops.core.launch import Launch
from symrt.ops.cpu.jit import kernel
from symrt.ops.cpu.tuned.common import MISS, elements
from symrt.ops.growing.hash_index import ABSENT, DISCARDED
from symrt.ops.growing.index import as_ids


@tuned("cpu", "_find_slots")
def hashed_slots(call: Call) -> Launch | None:
    """Known ids are found side by side. Only new ones, or a table with `max_rows`, hand control to Python."""
    if len(call.outputs) > 1:
        return None
    (table, ids, *after), (out,), attrs, count = call.inputs, call.outputs, call.attrs, elements(call.outputs[0])
    index, (padding,) = table.index, attrs.paddings
    earlier = after[0] if after else index.header

    def meet() -> None:
        if call.mode.training and call.mode.grows:
            index.meet(as_ids(ids.flat), out.flat, None if padding is None else ids.flat != padding)

    absent, run = DISCARDED if attrs.to_write else ABSENT, kernel("growing", "find", earlier.dtype, ids.dtype)
    arguments = index.header, index.heads, index.entries, ids, earlier, attrs.admits, absent, out
    # Slots that `meet` may change must not be read in the same stage.
    by_row = [ids] if attrs.admits else [ids, out, *after]
    return Launch(run, arguments, [out], count, count * MISS, ids.dims[0], by_row, on_failure=meet)
