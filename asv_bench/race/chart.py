"""A race's results as a picture: each workload's ratio, beside its share of the memory limit."""

from __future__ import annotations

from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..contest import Outcome
from .results import Results, is_streamed, mean_ratio

_AHEAD, _BEHIND, _MUTED, _INK = "#2a78b5", "#d9622b", "#c3cad1", "#30363c"
_LABEL = {"va": "center", "xytext": (4, 0), "textcoords": "offset points", "zorder": 4}
_LABEL["bbox"] = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}


def _draw_outcome(ratios: Axes, shares: Axes, y: float, results: Results, outcome: Outcome) -> None:
    if ratio := outcome.ratio():
        ratios.barh(y, ratio - 1, 0.7, left=1, color=_AHEAD if ratio >= 1 else _BEHIND)
        ratios.annotate(f"{ratio:.2f} {outcome.fastest().library}", (max(ratio, 1), y), **_LABEL)
    if (share := results.share(outcome)) is not None:
        shares.barh(y, min(share, 1), 0.7, color=_AHEAD if is_streamed(outcome) else _MUTED)
        shares.annotate(f"{share:.0%}", (min(share, 1), y), **_LABEL)


def _draw(results: Results) -> Figure:
    families = results.families()
    lines = len(results.outcomes) + 1.4 * len(families)
    height = 1.3 + 0.2 * lines
    figure = Figure(figsize=(12, height))
    figure.subplots_adjust(0.32, 0.55 / height, 0.98, 1 - 0.75 / height, wspace=0.1)
    ratios, shares = figure.subplots(1, 2, sharey=True, width_ratios=(5, 2))

    labels, headings, y = {}, set(), 0.0
    for family, outcomes in families.items():
        mean = mean_ratio(outcomes)
        labels[y] = f"{family}: mean {mean:.2f}" if mean else family
        headings.add(labels[y])
        for outcome in outcomes:
            y += 1
            labels[y] = outcome.name
            _draw_outcome(ratios, shares, y, results, outcome)
        y += 1.4
    ratios.set_yticks(list(labels), list(labels.values()))
    for label in ratios.get_yticklabels():
        label.set_fontweight("bold" if label.get_text() in headings else "normal")
    ratios.set_ylim(y - 0.6, -0.8)

    found = [ratio for each in results.outcomes if (ratio := each.ratio())]
    low, most = 0.9 * min([0.9, *found]), max([4, *found])
    high = most * (most / low) ** 0.35  # room for the longest bar's label
    ticks = [2.0**power for power in range(-8, 12) if low <= 2.0**power <= high]
    ratios.set_xscale("log")
    ratios.set_xlim(low, high)
    ratios.set_xticks(ticks, [f"{tick:.2g}" if tick < 1 else f"{tick:g}" for tick in ticks])
    ratios.minorticks_off()
    ratios.axvline(1, color=_INK, linewidth=0.8)
    ratios.set_title("Times as fast as the fastest peer")

    shares.set_xlim(0, 1.22)
    shares.set_xticks([0, 0.5, 1], ["0", "50%", "100%"])
    shares.set_title("Share of the memory limit")
    shares.set_xlabel("Grey: gathered, or may fit in cache")

    for axes in (ratios, shares):
        axes.spines[["top", "right", "left"]].set_visible(False)
        axes.tick_params(axis="y", length=0)
    title = f"fastseg on {results.machine['hardware']}"
    figure.suptitle(title, y=1 - 0.1 / height, fontsize=13, fontweight="bold")
    return figure


def save_chart(results: Results, stem: Path) -> None:
    """Write `stem` as SVG and PNG."""
    with matplotlib.rc_context({"font.size": 9, "svg.hashsalt": "fastseg"}):
        figure = _draw(results)
        figure.savefig(stem.with_suffix(".svg"), metadata={"Date": None})
        figure.savefig(stem.with_suffix(".png"), dpi=120)
