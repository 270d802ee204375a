"""Module: binding, one batch at a time, and the loops over an iterator."""
