"""A symrt table inside a PyTorch model. This needs PyTorch: pip install "symrt[torch]"."""

from symrt.torch.embedding_bag import EmbeddingBag

__all__ = ["EmbeddingBag"]
