"""Drop-in replacements for torch, torch_scatter and PyG. Nothing else imports this package."""

from ._embedding import EmbeddingBag, embedding_bag
from ._loss import CrossEntropyLoss, cross_entropy

__all__ = ["CrossEntropyLoss", "EmbeddingBag", "cross_entropy", "embedding_bag"]

# Pickles name these by their module, and only this one is sure to stay.
for _name in __all__:
    globals()[_name].__module__ = __name__
