"""torch held to deterministic kernels, for the operations where a GPU would use atomics."""

import torch
import torch.utils.deterministic

from .with_torch import (
    VERSION,
    export,
    forward_backward,
    load,
    release,
    segment_softmax,
    sorted_segments,
    unsorted_segments,
)

__all__ = [
    "VERSION",
    "export",
    "forward_backward",
    "load",
    "release",
    "segment_softmax",
    "sorted_segments",
    "unsorted_segments",
]

torch.use_deterministic_algorithms(True)
torch.utils.deterministic.fill_uninitialized_memory = False
