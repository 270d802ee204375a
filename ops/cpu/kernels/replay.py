"""The loop that runs a table of launches, and that the pool's threads stay in. records.py describes what it reads.

Each thread is dealt the same share of a chain's tiles on every run, so it meets the rows that are in its cache. When
its share is done it takes from the others. The caller works too, and does everything if no helper comes.
"""

from __future__ import annotations

from symrt.ops.cpu import records as r
from symrt.ops.cpu.compiler import helper
from symrt.ops.cpu.raw import (
    acquire_lock,
    call_kernel,
    data_address,
    exchange,
    fetch_add,
    give_way,
    observe,
    pause,
    peek,
    peek_int32,
    poke,
    publish,
    release_lock,
)

LOOKS_BEFORE_GIVING_WAY = 20_000  # longer than a task takes: on a busy machine, giving way costs milliseconds
LOOKS_BEFORE_SLEEP = 16_000  # about half a millisecond, which spans the gap between two steps


@helper
def work_out(formula: int) -> None:
    total, at = 0, formula + r.TERMS
    for _ in range(peek(formula + r.TERM_COUNT)):
        term, end = peek(at), at + 16 + 8 * peek(at + 8)
        at += 16
        while at < end:
            term *= peek(peek(at))
            at += 8
        total += term
    if peek(formula + r.DIVISOR):
        total = min(max(total // peek(formula + r.DIVISOR), 1), peek(formula + r.MOST))
    poke(formula + r.VALUE, total)


@helper
def set_word(address: int, value: int) -> None:
    """Writing what is there already would take the cache line from the other threads."""
    if peek(address) != value:
        poke(address, value)


@helper
def cut(chain: int, threads: int) -> int:
    """Choose a chain's tiles, and return their number."""
    work, items = peek(chain + r.COUNTED), peek(peek(chain + r.ITEMS)) * peek(chain + r.ITEMS_FACTOR)
    tasks, tile = min(items, 1), items
    if work < 0:
        tasks = 0
    elif peek(chain + r.LAYOUT):
        tasks = peek_int32(data_address(peek(chain + r.LAYOUT)))
    elif items > 1 and work >= r.TASK_WORK // 2 and (threads > 1 or peek(chain + r.LAUNCH_COUNT) > 1):
        wanted = max(work // r.TASK_WORK, threads)
        # 48 rows are whole blocks for a dense product, and whole cache lines of any array.
        grain = 1 if not peek(chain + r.ARE_ROWS) else 48 if items >= 96 * threads else 6
        tile = ((items - 1) // wanted // grain + 1) * grain
        tasks = (items - 1) // tile + 1
    set_word(chain + r.TASKS, tasks)
    set_word(chain + r.TILE, tile)
    return tasks


@helper
def share_of(chain: int, number: int, seat: int, threads: int) -> tuple[int, int]:
    """A thread's first task of a stage's chain `number`, and how many it has. Odd tasks go round the threads."""
    tasks = peek(chain + r.TASKS)
    if threads == 1:
        return 0, tasks
    place = seat if tasks >= threads else (seat + number) % threads
    first = place * tasks // threads
    return first, (place + 1) * tasks // threads - first


@helper
def run_task(stage: int, chain: int, task: int) -> None:
    start = task * peek(chain + r.TILE)
    stop = min(start + peek(chain + r.TILE), peek(peek(chain + r.ITEMS)) * peek(chain + r.ITEMS_FACTOR))
    if peek(chain + r.LAYOUT):
        bounds = data_address(peek(chain + r.LAYOUT)) + 4 * (task + 1)
        start, stop = peek_int32(bounds), peek_int32(bounds + 4)
    for i in range(peek(chain + r.LAUNCH_COUNT)):
        launch = peek(chain + r.LAUNCHES + 8 * i)
        unit = peek(launch + r.UNIT)
        if start < stop and peek(peek(launch + r.VERSION)) != peek(peek(launch + r.SEEN)):
            first, last = start * unit if unit else task, stop * unit if unit else task + 1
            if call_kernel(peek(launch + r.FUNCTION), first, last, launch + r.ARGUMENTS):
                poke(launch + r.FAILED, 1)
                poke(stage + r.HAS_FAILED, 1)


@helper
def take_tasks(pool: int, own: int) -> None:
    """A helper looks at a stage only while it holds one of its tasks, so a table may be freed once its run ends."""
    done, seats = 0, observe(pool + r.SHARING)
    for turn in range(seats):
        number = (own + turn) % seats
        seat = pool + r.SEATS + number * r.SEAT_BYTES
        while observe(seat + r.LEFT) > 0:
            left = fetch_add(seat + r.LEFT, -1)
            if left <= 0:
                break
            stage, task, threads = peek(pool + r.STAGE), peek(seat + r.SHARE) - left, peek(pool + r.SHARING)
            for i in range(peek(stage + r.CHAIN_COUNT)):
                chain = peek(stage + r.CHAINS + 8 * i)
                first, count = share_of(chain, i, number, threads)
                if task < count:
                    run_task(stage, chain, first + task)
                    break
                task -= count
            done += 1
    if done:
        fetch_add(pool + r.FINISHED, done)


@helper
def deal_shares(pool: int, stage: int, threads: int) -> None:
    poke(pool + r.STAGE, stage)
    publish(pool + r.SHARING, threads)
    poke(pool + r.FINISHED, 0)
    for number in range(threads):
        seat, share = pool + r.SEATS + number * r.SEAT_BYTES, 0
        for i in range(peek(stage + r.CHAIN_COUNT)):
            share += share_of(peek(stage + r.CHAINS + 8 * i), i, number, threads)[1]
        poke(seat + r.SHARE, share)
        publish(seat + r.LEFT, share)
        if observe(seat + r.ASLEEP) and exchange(seat + r.ASLEEP, 0):
            release_lock(peek(pool + r.RELEASE), peek(seat + r.LOCK))


@helper
def count_work(stage: int) -> int:
    """A chain in which nothing runs counts as -1."""
    total = 0
    for i in range(peek(stage + r.CHAIN_COUNT)):
        chain, work = peek(stage + r.CHAINS + 8 * i), -1
        for j in range(peek(chain + r.LAUNCH_COUNT)):
            launch = peek(chain + r.LAUNCHES + 8 * j)
            if peek(peek(launch + r.VERSION)) != peek(peek(launch + r.SEEN)):
                work = max(work, 0) + peek(peek(launch + r.WORK)) * peek(launch + r.WORK_FACTOR)
        set_word(chain + r.COUNTED, work)
        total += work
    return total


@helper
def serve(pool: int, number: int) -> None:
    """A helper's whole life."""
    seat, looks = pool + r.SEATS + number * r.SEAT_BYTES, 0
    while True:
        looks += 1
        if observe(seat + r.LEFT) > 0:
            take_tasks(pool, number)
            looks = 0
        elif looks > LOOKS_BEFORE_SLEEP:
            exchange(seat + r.ASLEEP, 1)
            acquire_lock(peek(pool + r.ACQUIRE), peek(seat + r.LOCK))
            looks = 0
        elif looks % 64 == 0:
            give_way()
        else:
            pause()


def replay(start: int, stop: int, pool: int) -> int:
    """Run the stages whose addresses lie from `start` up to `stop`. Returns the place of one that failed, or 0.

    With a `start` of 0, be the pool's helper number `stop` for ever. One function for both compiles faster than two.
    """
    if start == 0:
        serve(pool, stop)
    has_pool, failed = False, 0
    for place in range(start, stop, 8):
        stage = peek(place)
        formula = peek(stage + r.FORMULAS)
        while formula:
            work_out(formula)
            formula = peek(formula + r.NEXT)
        threads = max(min(2 * count_work(stage) // r.SHARED_FROM, peek(pool + r.SIZE)), 1)
        if threads > 1 and not has_pool:
            has_pool = exchange(pool + r.IN_USE, 1) == 0  # another Python thread may have it
            threads = threads if has_pool else 1
        tasks = 0
        for i in range(peek(stage + r.CHAIN_COUNT)):
            tasks += cut(peek(stage + r.CHAINS + 8 * i), threads)
        if min(threads, tasks) > 1:
            deal_shares(pool, stage, threads)
            take_tasks(pool, 0)
            looks = 0
            while observe(pool + r.FINISHED) < tasks:
                looks += 1
                pause()
                if looks > LOOKS_BEFORE_GIVING_WAY:
                    give_way()
        else:
            for i in range(peek(stage + r.CHAIN_COUNT)):
                chain = peek(stage + r.CHAINS + 8 * i)
                for task in range(peek(chain + r.TASKS)):
                    run_task(stage, chain, task)
        if peek(stage + r.HAS_FAILED):
            failed = place
            break
    if has_pool:
        publish(pool + r.IN_USE, 0)
    return failed
