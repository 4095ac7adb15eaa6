"""Time a series, and flag the points where a peer wins or the cost per byte jumps."""

from __future__ import annotations

import statistics
import textwrap
from collections.abc import Iterator
from dataclasses import replace

from ..contest import Contest, Outcome
from ..series import Series

CLIFF = 2.0


def best_seconds(outcome: Outcome) -> float:
    """Return fastseg's best round: a sweep has too few rounds for a steady median."""
    ours = outcome.fastest("fastseg")
    if not ours:
        raise SystemExit(f"{outcome.title}: {outcome.problems[0]}")
    return min(ours.rounds)


def find_cliffs(costs: dict[str, float], is_ordered: bool) -> dict[str, float]:
    """Return each point that costs twice its neighbours or more, with that factor.

    An ordered point is compared with its cheaper neighbour, which finds steps as well as spikes.
    An unordered point is compared with the median of the others.
    """
    values = list(costs.values())
    factors = {}
    for k, label in enumerate(costs):
        before, after = values[:k], values[k + 1 :]
        if before or after:
            usual = (
                min(before[-1:] + after[:1]) if is_ordered else statistics.median(before + after)
            )
            factors[label] = values[k] / usual
    return {label: factor for label, factor in factors.items() if factor >= CLIFF}


def _cost(outcome: Outcome) -> float:
    return best_seconds(outcome) / outcome.traffic.moved


def _flags(outcomes: dict[str, Outcome], cliffs: dict[str, float]) -> Iterator[str]:
    for label, outcome in outcomes.items():
        if label in cliffs:
            yield f"{label}: {cliffs[label]:.1f} times its neighbours' cost per byte"
        peer = outcome.fastest()
        if peer and (lead := best_seconds(outcome) / min(peer.rounds)) > 1:
            yield f"{label}: {peer.library} ({peer.idiom}) is {lead:.2f} times as fast"
        yield from (f"{label}: {problem}" for problem in outcome.problems)


def sweep_series(contest: Contest, series: Series) -> list[str]:
    """Print each point's GB/s, and return the flags."""
    outcomes = {label: contest.run(workload) for label, workload in series.points.items()}
    costs = {label: _cost(outcome) for label, outcome in outcomes.items()}
    alone = replace(contest, workers=contest.workers[:1])
    for label in find_cliffs(costs, series.is_ordered):  # measure again, to rule out noise
        costs[label] = min(costs[label], _cost(alone.run(series.points[label])))
    rates = (f"{label.replace(' ', '')}={1e-9 / cost:.1f}" for label, cost in costs.items())
    print(textwrap.fill(f"{series.name} (GB/s): {' '.join(rates)}", 160, subsequent_indent="    "))
    return list(_flags(outcomes, find_cliffs(costs, series.is_ordered)))
