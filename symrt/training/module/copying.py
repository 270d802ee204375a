"""A Module as plain data, for pickle and deepcopy. Executors are not copied: the copy binds its own."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING, Any

from symrt.frontend.ndarray import NDArray
from symrt.storage.errors import MXNetError
from symrt.training.module.input_checks import Watch
from symrt.training.module.losses import describe_outputs

if TYPE_CHECKING:
    from symrt.training.module.base import BaseModule

_REBUILT = {"_exec_group", "_parameters", "_lock", "_thread", "_threads", "_watch", "_outputs", "_recent_metrics"}
_REBUILT |= {"_watched_heads"}  # a copy is not watched


def take_apart(module: BaseModule) -> dict[str, Any]:
    attributes = {name: value for name, value in vars(module).items() if name not in _REBUILT}
    if module.logger is logging:  # a Python module does not pickle
        del attributes["logger"]
    state: dict[str, Any] = {"attributes": attributes}
    if not module.binded:
        return state
    group, parameters = module._exec_group, module._parameters
    if parameters.is_sharded:
        raise MXNetError("a Module whose tables are spread over ranks cannot be copied or pickled: use save_checkpoint")
    state["bind"] = {"grad_req": group.grad_req, "fallback": group.fallback}
    state["shapes"] = group.data_shapes, group.label_shapes
    if module.params_initialized:
        attributes["_loaded"], state["growing"] = parameters.gather(copy=False), parameters.growth()
    # Other gradients are overwritten before anything reads them.
    live = [name for name in group.trained if module._has_gradients or group.grad_req[name] == "add"]
    sparsest = [gradients.sparsest() for gradients in group.gradients] if live else []
    state["gradients"] = {name: [NDArray._wrap(buffers[name]) for buffers in sparsest] for name in live}
    if module.optimizer_initialized:
        state["optimizer"] = parameters.updater, parameters.indices, parameters.max_norm, parameters.accumulate
        state["accumulation"] = parameters._snapshot() if parameters._unapplied() else None
    return state


def put_together(module: BaseModule, state: dict[str, Any]) -> None:
    attributes = state["attributes"]
    vars(module).update({"logger": logging} | attributes)
    module._outputs = describe_outputs(module._symbol._heads, module._output_names)
    module._watch = Watch(module._symbol)
    module._make_lock()
    if not module.binded:
        return
    module.binded = module.optimizer_initialized = False
    module._given = set()
    data, labels = module._bound_to
    module.bind(data, labels, module.for_training, module.inputs_need_grad, **state["bind"])
    module.reshape(*state["shapes"])
    module._given = attributes["_given"]
    module._parameters.resume_growth(state.get("growing", {}))
    if "optimizer" in state:
        module._start_optimizer(None, *state["optimizer"])
        if state["accumulation"]:
            module._parameters.restore_states(state["accumulation"])
    for name, arrays in state["gradients"].items():
        for source, target in zip(arrays, module._exec_group.grads[name]):
            source.copyto(target)
