"""Hunt for shapes where fastseg is slow. FASTSEG_SIMD picks the SIMD level."""

from __future__ import annotations

import argparse
import re
from dataclasses import replace

from ..contest import Contest
from ..series import SERIES
from ..worker import start_workers
from .cliffs import sweep_series
from .scaling import CHECKS


def _show(flags: list[str]) -> int:
    print("".join(f"  ! {flag}\n" for flag in flags), end="", flush=True)
    return len(flags)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m asv_bench.sweep", description=__doc__)
    add = parser.add_argument
    add("filter", nargs="*", help="regular expressions for a sweep's name, such as width/sorted")
    add("--list", action="store_true", help="name the sweeps that match, and stop")
    add("--peers", nargs="*", default=[], choices=["numpy", "scipy", "torch"], help="default: none")
    add("--points", default=".*", help="a regular expression for a point's whole label")
    add("--scale", type=float, default=1.0, help="multiply the rows of every input")
    args = parser.parse_args(argv)

    pattern = re.compile("|".join(args.filter))
    chosen = [each for each in SERIES if pattern.search(each.name)]
    checks = [name for name in CHECKS if pattern.search(name)]
    if not chosen and not checks:
        parser.error("no sweep matches; see --list")
    if args.list:
        print(*(each.name for each in chosen), *checks, sep="\n")
        return

    flagged = 0
    with start_workers(args.peers) as workers:
        print(*workers[0].ask("describe_machine").values(), sep="\n")
        contest = Contest(workers, rounds=2, turn_seconds=0.006 * min(args.scale, 1))
        for series in chosen:
            points = {
                label: workload.scaled(args.scale)
                for label, workload in series.points.items()
                if re.fullmatch(args.points, label)
            }
            if points:
                flagged += _show(sweep_series(contest, series._replace(points=points)))
        alone = replace(contest, workers=workers[:1], rounds=4)
        for name in checks:
            flagged += _show(CHECKS[name](alone, args.scale))
    print(f"{flagged} flagged")


if __name__ == "__main__":
    main()
