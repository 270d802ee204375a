"""A strict stand-in for CuPy, on two emulated devices.

It refuses what CuPy refuses, raises where CuPy would go wrong in silence, and counts each wait for the device.
"""
