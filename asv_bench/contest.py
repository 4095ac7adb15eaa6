"""One workload, checked and then timed in every library by turns."""

from __future__ import annotations

import statistics
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from .agreement import find_difference
from .traffic import Traffic
from .worker import LibraryError, Worker
from .workloads import Workload

DETERMINISTIC_PEER = "deterministic_torch"
BARE_LOOPS = "bare"
_CLEARLY_SLOWER = 3
_SECONDS_PER_PEER = 2.0  # calls this slow are steady, so two rounds of them are enough


@dataclass
class Entry:
    """One idiom's seconds per call, in each round that it ran."""

    library: str
    idiom: str
    rounds: list[float] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        return statistics.median_low(self.rounds)


@dataclass
class Outcome:
    """What a contest found. `traffic` and `peak_bytes` are fastseg's."""

    family: str
    name: str
    entries: list[Entry] = field(default_factory=list)
    traffic: Traffic | None = None
    peak_bytes: float | None = None
    is_gathered: bool = False
    seconds_without_skew: float | None = None
    problems: list[str] = field(default_factory=list)

    @property
    def title(self) -> str:
        return f"{self.family}: {self.name}"

    @property
    def peers(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.library not in ("fastseg", BARE_LOOPS)]

    def fastest(self, library: str | None = None) -> Entry | None:
        """Return the best idiom of a library, or else of all the peers."""
        entries = [e for e in self.entries if e.library == library] if library else self.peers
        return min(entries, key=lambda entry: entry.seconds, default=None)

    def ratio(self, library: str | None = None) -> float | None:
        ours, theirs = self.fastest("fastseg"), self.fastest(library)
        return theirs.seconds / ours.seconds if ours and theirs else None


@dataclass(frozen=True)
class Contest:
    """The workers, fastseg's first, and how long each idiom is timed."""

    workers: Sequence[Worker]
    rounds: int
    turn_seconds: float
    gpu: bool = False

    def run(self, workload: Workload, check: bool = True) -> Outcome:
        outcome = Outcome(workload.family, workload.name, is_gathered="indices" in workload.inputs)
        able = {each.name: each for each in self.workers if workload.operation in each.operations}
        with self._shared_inputs(workload) as folder:
            for worker in able.values():
                with _noting(outcome, worker.name):
                    labels = worker.ask("prepare", workload, folder)
                    outcome.entries += [Entry(worker.name, label) for label in labels]
        _warm_up(outcome, able, check)
        for _ in range(self.rounds):
            for entry in _still_in_the_running(outcome):
                with _noting(outcome, f"{entry.library} {entry.idiom}"):
                    seconds = able[entry.library].ask("time", entry.idiom, self.turn_seconds)
                    entry.rounds.append(seconds)
            outcome.entries = [entry for entry in outcome.entries if entry.rounds]
        if ours := outcome.fastest("fastseg"):
            outcome.traffic, outcome.peak_bytes = able["fastseg"].ask("weigh", ours.idiom, workload)
        for worker in able.values():
            worker.ask("forget")
        return outcome

    @contextmanager
    def _shared_inputs(self, workload: Workload) -> Iterator[Path | None]:
        if self.gpu:  # each worker makes the same inputs on the GPU, to avoid uploading them
            yield None
            return
        with tempfile.TemporaryDirectory(prefix="fastseg-bench-") as folder:
            for key, array in workload.make_inputs().items():
                np.save(Path(folder, key), array)
            yield Path(folder)


@contextmanager
def _noting(outcome: Outcome, who: str) -> Iterator[None]:
    try:
        yield
    except LibraryError as error:
        outcome.problems.append(f"{who}: {str(error).splitlines()[0][:200]}")


def _warm_up(outcome: Outcome, workers: dict[str, Worker], check: bool) -> None:
    """Call each idiom once, and keep those that agree with the first."""
    candidates, outcome.entries = outcome.entries, []
    expected = None
    for entry in candidates:
        with _noting(outcome, f"{entry.library} {entry.idiom}"):
            samples = workers[entry.library].ask("sample", entry.idiom)
            expected = expected or samples
            if check and (difference := find_difference(expected, samples)):
                raise LibraryError(f"disagrees with {outcome.entries[0].library}: {difference}")
            outcome.entries.append(entry)


def _still_in_the_running(outcome: Outcome) -> list[Entry]:
    def is_settled(entry: Entry) -> bool:
        if entry.library == "fastseg" or not entry.rounds:
            return False
        stands_alone = entry.library in (DETERMINISTIC_PEER, BARE_LOOPS)
        leader = outcome.fastest(entry.library if stands_alone else None)
        is_beaten = min(entry.rounds) > _CLEARLY_SLOWER * leader.seconds
        return is_beaten or (len(entry.rounds) >= 2 and sum(entry.rounds) > _SECONDS_PER_PEER)

    return [entry for entry in outcome.entries if not is_settled(entry)]
