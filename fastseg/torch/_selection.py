"""The values that an argmax names, so that a tie's gradient goes to one member."""

from __future__ import annotations

import math

import torch
from torch import Tensor


def select(data: Tensor, dim: int, positions: Tensor) -> Tensor:
    """As `data.gather(dim, positions)`, which would save the data for the backward pass."""
    before, after = math.prod(data.shape[:dim]), math.prod(data.shape[dim + 1 :])
    firsts = torch.arange(before, device=data.device)[:, None, None] * (data.shape[dim] * after)
    firsts = firsts + torch.arange(after, device=data.device)
    places = firsts.add(positions.reshape(before, positions.shape[dim], after), alpha=after)
    return data.flatten().index_select(0, places.flatten()).reshape(positions.shape)
