"""Importing this registers the tuned CPU kernels."""
