"""Checkpoints of a symbol and its parameters."""

from symrt.training.callback import BatchEndParam
from symrt.training.checkpoints.checkpoint import load_checkpoint, load_params, merge_checkpoint, save_checkpoint

__all__ = ["BatchEndParam", "load_checkpoint", "load_params", "merge_checkpoint", "save_checkpoint"]
