"""The runs that the runtime is known to get wrong. Delete an entry with its fault, and this file with the last."""

import pytest


def mark_known_faults(request, model, plan):
    settings = plan.settings
    is_plain_sgd = plan.optimizer in ("sgd", "nag") and not settings.get("momentum") and settings["lazy_update"]
    is_direct = plan.grad_req == "write" and plan.accumulate == 1 and plan.clip_global_norm is None
    may_lack_decay = not settings["wd"] or "change_setting" in plan.habits
    if is_plain_sgd and is_direct and may_lack_decay and not settings.get("clip_gradient"):
        reason = "plain SGD subtracts each entry's share on its own, so small shares round away"
        request.applymarker(pytest.mark.xfail(reason=reason, strict=False))
    if "join" in getattr(model, "steps", ()):
        reason = "reading some rows of joined tables raises KeyError"
        request.applymarker(pytest.mark.xfail(reason=reason, strict=False))
