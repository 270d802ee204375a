"""The host side of the CPU's tuned kernels: which calls each accepts, and how it is launched."""

from symrt.ops.cpu.tuned import along_axis, grouping, maps, products, rows, softmax, updates

__all__ = ["along_axis", "grouping", "maps", "products", "rows", "softmax", "updates"]
