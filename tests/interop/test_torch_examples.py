"""The torch examples run, and the manual's table for moving from torch holds."""

import re
import runpy
from pathlib import Path

import pytest
import torch

import fastseg

pytestmark = pytest.mark.cpu_only

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "torch.md").read_text(encoding="utf-8")
TABLE = PAGE.split("## From torch\n")[1].split("\n## ")[0]


def test_graph_network_trains_alike_on_both(capsys):
    example = runpy.run_path(str(ROOT / "examples" / "graph_network_torch.py"))
    example["main"](nodes=200, edges=2000, epochs=8)
    rows = re.findall(r"(?m)^ +\d+ +(\S+) +(\S+)$", capsys.readouterr().out)
    ours, theirs = ([float(loss) for loss in column] for column in zip(*rows, strict=True))
    assert len(ours) == 8
    assert ours == pytest.approx(theirs, rel=1e-3)
    assert ours[-1] < 0.7 * ours[0]


def test_timed_layers_compute_the_same(capsys):
    example = runpy.run_path(str(ROOT / "examples" / "timings_torch.py"))
    for data, ours, theirs in example["aggregations"](nodes=30, edges=100).values():
        for layer in theirs:
            torch.testing.assert_close(ours(data), layer(data))
    example["print_overhead"](repeats=1)
    example["print_aggregations"](nodes=30, edges=100)
    assert "gathered sum" in capsys.readouterr().out


@pytest.mark.parametrize(("theirs", "ours"), re.findall(r"(?m)^\| `(.+)` \| `(.+)` \|$", TABLE))
def test_table(theirs, ours):
    torch.manual_seed(0)
    ids, x = torch.tensor([3, 0, 1, 1, 3, 3]), torch.randn(6, 5, requires_grad=True)
    names = vars(fastseg) | {
        "torch": torch,
        "F": torch.nn.functional,
        "x": x,
        "ids": ids,
        "n": 4,
        "index": ids[:, None].expand_as(x),
        "zeros": torch.zeros(4, 5),
        "groups": fastseg.Segments.from_ids(ids, 4),
        "offsets": torch.tensor([0, 2, 2, 6]),
        "w": torch.rand(6),
        "p": torch.rand(6, 5),
        "values": x[:4],
    }
    results = [eval(code, names) for code in (ours, theirs)]
    gradients = [torch.autograd.grad(each.exp().sum(), x) for each in results]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*gradients)
