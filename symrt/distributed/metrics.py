"""Adding up what the ranks have measured."""

from __future__ import annotations

import copy
from typing import Any

from symrt.distributed.job import Action, Job

_METRIC_STATE = ("sum_metric", "num_inst", "global_sum_metric", "global_num_inst")


def reduce_metric(job: Job, metric: Any) -> None:
    job.meet(Action.REDUCE)
    leaves = metric._leaves()
    job.ranks.common([leaf.name for leaf in leaves], "the metric to reduce")
    by_rank = job.ranks.share([[getattr(leaf, field, 0) for field in _METRIC_STATE] for leaf in leaves])
    for leaf, states in zip(leaves, zip(*by_rank)):
        for field, (first, *others) in zip(_METRIC_STATE, zip(*states)):
            setattr(leaf, field, sum(others, copy.deepcopy(first)))
