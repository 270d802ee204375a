"""A symbol as a table or a picture, with its shapes, storage types and dense fallbacks. Public as `mx.viz`."""

from symrt.viz.plot import plot_network
from symrt.viz.summary import print_summary

__all__ = ["plot_network", "print_summary"]
