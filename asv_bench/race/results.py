"""A race's findings, the figures that follow from them, and their JSON form."""

from __future__ import annotations

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path

from ..contest import Entry, Outcome
from ..draw import PREFIX
from ..traffic import Traffic, least_seconds

_BEYOND_THE_CACHE = 60_000_000


@dataclass
class Results:
    """Rates are in bytes per second. The copy rate counts bytes read plus bytes written."""

    gpu: bool
    scale: float
    machine: dict[str, str]
    versions: dict[str, str]
    rates: dict[str, float] = field(default_factory=dict)
    rate_sources: dict[str, str] = field(default_factory=dict)
    outcomes: list[Outcome] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)

    def share(self, outcome: Outcome) -> float | None:
        """Return fastseg's speed as a share of the memory limit."""
        ours = outcome.fastest("fastseg")
        if not ours or len(self.rates) < 2:
            return None
        return least_seconds(outcome.traffic, self.rates["read"], self.rates["copy"]) / ours.seconds

    def families(self) -> dict[str, list[Outcome]]:
        found: dict[str, list[Outcome]] = {}
        for outcome in self.outcomes:
            found.setdefault(outcome.family, []).append(outcome)
        return found

    def drawn(self) -> list[Outcome]:
        return [each for each in self.outcomes if each.family.startswith(PREFIX)]

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=1) + "\n")

    @classmethod
    def load(cls, path: Path) -> Results:
        results = cls(**json.loads(path.read_text()))
        results.outcomes = [Outcome(**fields) for fields in results.outcomes]
        for outcome in results.outcomes:
            outcome.entries = [Entry(**fields) for fields in outcome.entries]
            outcome.traffic = outcome.traffic and Traffic(*outcome.traffic)
        return results


def is_streamed(outcome: Outcome) -> bool:
    """Say whether memory bandwidth bounds its time, as it may not for a gathered or small input."""
    return not outcome.is_gathered and outcome.traffic.read > _BEYOND_THE_CACHE


def mean_ratio(outcomes: list[Outcome], library: str | None = None) -> float | None:
    ratios = [ratio for each in outcomes if (ratio := each.ratio(library))]
    return statistics.geometric_mean(ratios) if ratios else None
