"""The names by which programs refer to devices."""

from symrt.frontend.context import Context, cpu, current_context, gpu, num_gpus

__all__ = ["Context", "cpu", "current_context", "gpu", "num_gpus"]
