"""Functions for `Module.fit` to call after a batch, an epoch or an evaluation."""

from symrt.training.callback import (
    EarlyStopping,
    Speedometer,
    StopTraining,
    do_checkpoint,
    log_train_metric,
    module_checkpoint,
)

__all__ = ["EarlyStopping", "Speedometer", "StopTraining", "do_checkpoint", "log_train_metric", "module_checkpoint"]
