"""Finding each query's best items."""

from symrt.retrieval.search import top_k

__all__ = ["top_k"]
