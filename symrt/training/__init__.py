"""Module, optimizers, learning-rate schedules, initializers, metrics, callbacks and checkpoints."""
