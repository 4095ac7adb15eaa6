"""Drop-in replacements for torch, torch_scatter and PyG. Nothing else imports this package."""

from ._embedding import EmbeddingBag, embedding_bag
from ._loss import CrossEntropyLoss, cross_entropy

__all__ = ["CrossEntropyLoss", "EmbeddingBag", "cross_entropy", "embedding_bag"]
