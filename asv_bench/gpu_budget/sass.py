"""Count the instructions on a kernel's main path, in its disassembled machine code (SASS).

The main path is the one that moves the most 16-byte words and, among those, is the shortest. So it
takes every load and store of a full batch, and none of the branches for rare cases.
"""

from __future__ import annotations

import re
import subprocess
import tempfile
from importlib.metadata import files
from typing import NamedTuple

_LINE = re.compile(r"^(\.L_\w+):|/\*[0-9a-f]{4,}\*/\s+(.*?) *;", re.MULTILINE)
_BRANCH = re.compile(r"\bBRA\b.*\((\.L_\w+)\)")


class Path(NamedTuple):
    """How many instructions a path has, and how many of them are the access that was asked for."""

    accesses: int
    instructions: int


def disassemble(cubin: bytes) -> str:
    (tool,) = (each.locate() for each in files("nvidia-cuda-nvdisasm") if each.name == "nvdisasm")
    with tempfile.NamedTemporaryFile() as file:
        file.write(cubin + b"\0")  # CuPy drops the last byte, as if it ended a string
        file.flush()
        return subprocess.check_output([tool, "--print-code", file.name], text=True)


class Program:
    """The instructions of one kernel, and where each branch leads."""

    def __init__(self, sass: str) -> None:
        self.code: list[str] = []
        labels = {}
        for label, instruction in _LINE.findall(sass):
            if label:
                labels[label] = len(self.code)
            else:
                self.code.append(instruction)
        matches = {place: _BRANCH.search(line) for place, line in enumerate(self.code)}
        self.targets = {place: labels[match[1]] for place, match in matches.items() if match}

    def whole(self, access: str) -> Path:
        """Return the main path from the kernel's start to an exit."""
        exits = {place for place, line in enumerate(self.code) if "EXIT" in line}
        return self._best(0, exits, access)

    def inner_loop(self, access: str) -> Path:
        """Return the main path through one turn of the loop that has the most of these accesses."""
        loops = [(start, stop) for stop, start in self.targets.items() if start <= stop]
        return max((self._best(start, {stop}, access) for start, stop in loops), key=_rank)

    def _best(self, start: int, ends: set[int], access: str) -> Path:
        reached = {start: Path(0, 0)}
        finished = [Path(0, 0)]
        for place in range(start, max(ends) + 1):
            if place not in reached:
                continue
            line = self.code[place]
            accesses, instructions = reached[place]
            path = Path(accesses + bool(re.search(access, line)), instructions + 1)
            if place in ends:
                finished.append(path)
            for following in self._successors(place):
                reached[following] = max(path, reached.get(following, path), key=_rank)
        return max(finished, key=_rank)

    def _successors(self, place: int) -> list[int]:
        line = self.code[place]
        is_conditional = line.startswith("@") or "," in line
        leaves = place in self.targets or "EXIT" in line
        forward = [target] if (target := self.targets.get(place, 0)) > place else []
        return forward if leaves and not is_conditional else [*forward, place + 1]


def _rank(path: Path) -> tuple[int, int]:
    return path.accesses, -path.instructions
