"""The records that the replay loop reads, as offsets in bytes. table.py and threads.py write them.

A size is two words: an address, and a factor for the word found there.
"""

from __future__ import annotations


def _fields(count: int) -> range:
    return range(0, 8 * count, 8)


# A launch runs unless the words at VERSION and SEEN are equal. One item of its chain is UNIT items of its own range;
# with a UNIT of 0 its range is the chain's parts instead. FAILED is set if its kernel returns anything but 0.
FUNCTION, VERSION, SEEN, UNIT, WORK, WORK_FACTOR, FAILED, ARGUMENTS = _fields(8)

# A chain's launches run one after another on each tile of its items. If LAYOUT is not 0, it leads to a grouping's
# layout, whose parts are the tiles. The loop fills in TASKS, TILE and COUNTED. The launches' addresses follow.
ITEMS, ITEMS_FACTOR, LAYOUT, ARE_ROWS, TASKS, TILE, COUNTED, LAUNCH_COUNT, LAUNCHES = _fields(9)

# A stage's chains run side by side. FORMULAS leads to the first size to work out before them, or is 0.
FORMULAS, HAS_FAILED, CHAIN_COUNT, CHAINS = _fields(4)

# VALUE becomes the sum of the terms or, if DIVISOR is not 0, that over DIVISOR, kept from 1 to MOST.
# Each term is a factor, a count, and that many addresses of words to multiply it by.
VALUE, NEXT, DIVISOR, MOST, TERM_COUNT, TERMS = _fields(6)

# The pool. What different threads write lies in different cache lines.
SIZE, ACQUIRE, RELEASE = _fields(3)
IN_USE, STAGE, SHARING, FINISHED, SEATS = 128, 256, 264, 384, 512
# Each thread's seat has how many tasks of its share are LEFT, and the LOCK that it sleeps on.
SEAT_BYTES = 128
LEFT, SHARE, ASLEEP, LOCK = _fields(4)

# Work is counted in units of about one element streamed, or a fifth of a nanosecond.
SHARED_FROM = 150_000  # a stage gets a thread for each half of this
TASK_WORK = 60_000
