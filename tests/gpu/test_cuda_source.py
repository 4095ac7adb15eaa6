"""What NVRTC compiles wrongly is kept out of the CUDA source, since the emulator can't show it."""

import re
from pathlib import Path

import pytest

import fastseg

# See `fastseg._gpu._common`. Empty braces are safe.
LIST_IN_A_CONDITIONAL = re.compile(r" \? [^;]*?\{[^}\n]")
SOURCES = sorted((Path(fastseg.__file__).parent / "_gpu").glob("*.py"))


@pytest.mark.parametrize("path", SOURCES, ids=lambda path: path.name)
def test_no_branch_of_a_conditional_has_a_braced_list(path):
    assert not LIST_IN_A_CONDITIONAL.findall(path.read_text())


@pytest.mark.parametrize("branches", ["Pair{x} : f(x)", "f(x)\n    : Pair{x}"])
def test_a_planted_list_is_noticed(branches):
    assert LIST_IN_A_CONDITIONAL.search(f"return is_one ? {branches};")
