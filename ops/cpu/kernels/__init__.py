"""Numba source, which ops/cpu/jit.py specialises and compiles. Nothing else imports it."""
