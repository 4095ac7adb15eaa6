"""A race's results as text."""

from __future__ import annotations

from collections.abc import Iterator

from ..contest import BARE_LOOPS, DETERMINISTIC_PEER, Entry, Outcome
from .results import Results, is_streamed, mean_ratio


def duration(seconds: float) -> str:
    scale, unit = (
        (1, "s") if seconds >= 0.9995 else (1e3, "ms") if seconds >= 9.995e-4 else (1e6, "us")
    )
    return f"{seconds * scale:.3g} {unit}"


def _time(entry: Entry | None) -> str:
    return duration(entry.seconds) if entry else "-"


def _ratio(ratio: float | None) -> str:
    return f"{ratio:.2f}" if ratio else "-"


def _row(results: Results, outcome: Outcome) -> dict[str, str]:
    ours, peer, share = outcome.fastest("fastseg"), outcome.fastest(), results.share(outcome)
    row = {
        "Family": outcome.family,
        "Workload": outcome.name,
        "fastseg": _time(ours),
        "Fastest peer": f"{peer.library} ({peer.idiom})" if peer else "-",
        "Peer's time": _time(peer),
        "Ratio": _ratio(outcome.ratio()),
        "Memory limit": "-",
        "Extra MB / bound": "-",
    }
    if share is not None:
        row["Memory limit"] = f"{share:.0%}" if is_streamed(outcome) else f"({share:.0%})"
    if ours:
        peak, bound = outcome.peak_bytes, outcome.traffic.memory_bound
        verdict = " OVER" if peak > bound else ""
        row["Extra MB / bound"] = f"{peak / 1e6:.0f} / {bound / 1e6:.0f}{verdict}"
    if BARE_LOOPS in results.versions:
        row["Bare loop"] = _time(outcome.fastest(BARE_LOOPS))
        row["Bare ratio"] = _ratio(outcome.ratio(BARE_LOOPS))
    if results.gpu:
        even = outcome.seconds_without_skew
        row["Deterministic ratio"] = _ratio(outcome.ratio(DETERMINISTIC_PEER))
        row["Skewed / even"] = _ratio(ours.seconds / even if ours and even else None)
    return row


def progress_line(results: Results, outcome: Outcome) -> str:
    row = _row(results, outcome)
    line = (
        f"{outcome.title:<62} {row['fastseg']:>8}  ratio {row['Ratio']:>5}"
        f"  limit {row['Memory limit']:>6}  {row['Extra MB / bound']:>10} MB"
        f"  {_time(outcome.fastest()):>8} {row['Fastest peer']}"
    )
    if "Bare loop" in row:
        line += f"; bare loop {row['Bare loop']}"
    return "\n    ! ".join([line, *outcome.problems])


def _table(rows: list[dict[str, str]]) -> str:
    if not rows:
        return ""
    lines = [list(rows[0]), *(list(row.values()) for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def family_table(results: Results) -> str:
    rows = []
    overall = {"all drawn": results.drawn()} if results.drawn() else {}
    for family, outcomes in (overall | results.families()).items():
        ratios = [ratio for each in outcomes if (ratio := each.ratio())]
        row = {
            "Family": family,
            "Geometric mean": _ratio(mean_ratio(outcomes)),
            "Lowest ratio": _ratio(min(ratios, default=None)),
            "Behind": f"{sum(ratio < 1 for ratio in ratios)} of {len(ratios)}",
        }
        if BARE_LOOPS in results.versions:
            row["Bare mean"] = _ratio(mean_ratio(outcomes, BARE_LOOPS))
        if results.gpu:
            row["Deterministic mean"] = _ratio(mean_ratio(outcomes, DETERMINISTIC_PEER))
        rows.append(row)
    return _table(rows)


def _sections(results: Results) -> Iterator[str]:
    yield "## Families"
    yield "A ratio is the fastest peer's time over fastseg's."
    yield family_table(results)

    yield "## Workloads"
    yield _table([_row(results, outcome) for outcome in results.outcomes])
    yield (
        "Memory limit is the time to move the fewest bytes possible, over fastseg's time. It is in"
        " brackets where the input is gathered, or may fit in the cache."
    )
    if results.gpu:
        yield "The deterministic ratio is against torch's deterministic mode."

    yield "## Each library's best time"
    yield _table(
        [
            {"Workload": each.title}
            | {name: _time(each.fastest(name)) for name in results.versions}
            for each in results.outcomes
        ]
    )

    notes = [f"{each.title}: {problem}" for each in results.outcomes for problem in each.problems]
    notes += [f"{title}: no time was left" for title in results.left_out]
    if notes:
        yield "## Not timed"
        yield "\n".join(f"- {note}" for note in notes)

    yield "## Machine"
    facts = {key: "; ".join(value.splitlines()) for key, value in results.machine.items()}
    for kind, rate in results.rates.items():
        facts[f"{kind} bandwidth"] = f"{rate / 1e9:.1f} GB/s, by {results.rate_sources[kind]}"
    facts["versions"] = ", ".join(map(" ".join, results.versions.items()))
    if results.scale != 1:
        facts["rows scaled by"] = f"{results.scale:g}"
    yield "\n".join(f"- {key}: {value}" for key, value in facts.items())


def markdown(results: Results) -> str:
    return "\n\n".join(_sections(results)) + "\n"
