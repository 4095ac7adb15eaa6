"""Programs that were saved with the operators of the scatter drop-ins still load and run.

The samples in tests/data are `Pool`, saved by `torch.jit.trace`, `script` and `torch.export`, less
their debugging records. Never make them again.
"""

from pathlib import Path

import pytest
import torch
from torch import Tensor

import fastseg.torch.scatter as ts

pytestmark = [
    pytest.mark.cpu_only,
    pytest.mark.filterwarnings("ignore:`torch.jit:DeprecationWarning"),
]

DATA = Path(__file__).parents[1] / "data"


class Pool(torch.nn.Module):
    def forward(self, src: Tensor, index: Tensor, indptr: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return (
            ts.scatter_mean(src, index, 0, dim_size=indptr.size(0)),
            ts.scatter_max(src, index, 0, dim_size=3)[1],
            ts.segment_sum_csr(src, indptr),
        )


@pytest.mark.parametrize("name", ["scatter_traced.pt", "scatter_scripted.pt", "scatter.pt2"])
def test_a_saved_program_gives_the_same_values_and_gradient(name):
    is_exported = name.endswith("pt2")
    program = (
        torch.export.load(DATA / name).module() if is_exported else torch.jit.load(DATA / name)
    )
    src = torch.tensor([1.0, 2, 4, 8], requires_grad=True)
    means, places, sums = program(src, torch.tensor([2, 0, 2, 0]), torch.tensor([0, 1, 4]))
    assert means.tolist() == [5, 0, 2.5]
    assert places.tolist() == [3, 4, 2]
    assert sums.tolist() == [1, 14]
    assert torch.autograd.grad(means[0] + sums[0], src)[0].tolist() == [1, 0.5, 0, 0.5]
