"""On a GPU, one kernel sums a table's gradient and updates the table, so the sums are never stored."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from symrt.ops.core.elastic import owner
from symrt.ops.core.kernel import Call, ForEachSize, Kernel, Steps
from symrt.ops.core.sizes import substitute
from symrt.ops.cuda.update import has_kernel, sum_and_update
from symrt.runtime.tasks import Task


def fuse_sums(tasks: Sequence[Task]) -> list[Task]:
    readers = Counter(owner(buffer) for task in tasks for buffer in task.reads)
    written = Counter(owner(buffer) for task in tasks for buffer in task.writes)
    calls = {task: task.call for task in tasks if task.call and task.is_queued}
    sums = {owner(call.outputs[0]): task for task, call in calls.items() if call.op.name == "_segment_sum"}
    fused: dict[Task, Task | None] = {}
    for task, call in calls.items():
        if call.op.name != "_update" or not (call.attrs.compact and has_kernel(call)):
            continue
        gradient = call.inputs[1]
        summing = sums.get(owner(gradient))
        # The sum now runs later, so its terms must still be the same then.
        if summing and readers[owner(gradient)] == 1 and not any(written[owner(one)] for one in summing.reads):
            fused[summing], fused[task] = None, _as_one(task, calls[summing], call)
    return [one for task in tasks if (one := fused.get(task, task))]


def _as_one(task: Task, summing: Call, update: Call) -> Task:
    def prepare(_: Call) -> Steps:
        return sum_and_update(replace(summing, attrs=substitute(summing.attrs, summing.sizes.__getitem__)), update)

    both = replace(summing, inputs=[*update.inputs, *summing.inputs])  # has every size that either depends on
    step = ForEachSize(both, [Kernel("sum_and_update", prepare)])
    return replace(task, kernel="update (sum_and_update)", steps=[step], reads=both.inputs)
