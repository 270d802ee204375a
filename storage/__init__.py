"""Errors, devices, and dense, CSR and row_sparse buffers."""
