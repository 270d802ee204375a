"""Readers of users' files and the iterators that feed a Module. Public as `mx.io`."""

from symrt.data.batch import DataBatch, DataDesc, DataIter

__all__ = ["DataBatch", "DataDesc", "DataIter"]
