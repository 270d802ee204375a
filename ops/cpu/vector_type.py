"""Explicit vectors for kernels."""
