"""Tuned kernels for the CPU. `tuned` registers them; `kernels/` holds their Numba source."""
