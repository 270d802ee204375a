"""Checkpoints of a symbol and its parameters, and files of nested data and arrays."""

from symrt.training.callback import BatchEndParam
from symrt.training.checkpoints.checkpoint import load_checkpoint, load_params, merge_checkpoint, save_checkpoint
from symrt.training.checkpoints.trees import load_tree, save_tree

__all__ = [
    "BatchEndParam",
    "load_checkpoint",
    "load_params",
    "load_tree",
    "merge_checkpoint",
    "save_checkpoint",
    "save_tree",
]
