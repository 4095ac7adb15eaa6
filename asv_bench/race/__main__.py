"""Race fastseg against its peers, and write a table, JSON and a chart."""

from __future__ import annotations

import argparse
import math
import os
import platform
import re
import time
from dataclasses import replace
from pathlib import Path

from ..contest import BARE_LOOPS, DETERMINISTIC_PEER, Contest
from ..draw import draw
from ..worker import start_workers
from ..workloads import COPY, READ, TABLE, Workload
from .results import Results
from .tables import duration, family_table, markdown, progress_line

CPU_PEERS = [
    "tensorflow",
    "torch",
    "jax",
    "numpy",
    "scipy",
    "numbagg",
    "numpy_groupies",
    "pandas",
    "polars",
    "flox",
]
GPU_PEERS = ["torch", DETERMINISTIC_PEER, "jax", "cupy"]


def _parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m asv_bench.race", description=__doc__)
    add = parser.add_argument
    add("filter", nargs="*", help="regular expressions for 'family: name', such as ^drawn")
    add("--seed", type=int, default=0, help="of the drawn workloads (default: 0)")
    add("--peers", nargs="*", choices=sorted({*CPU_PEERS, *GPU_PEERS}), help="default: all")
    add("--against", type=Path, metavar="JSON", help="time fastseg alone, beside an earlier race")
    add("--bare", action="store_true", help="also time bare loops, which g++ compiles")
    add("--gpu", action="store_true", help="on a GPU, and again with ten times the rows")
    add("--output", type=Path, metavar="FOLDER", help="default: .asv/race; none with --against")
    add("--rounds", type=int, default=5, help="turns for each idiom (default: 5)")
    add("--scale", type=float, default=1.0, help="multiply the rows of every input")
    add("--minutes", type=float, help="start no workload after this long (default on a GPU: 2.5)")
    add("--verbose", action="store_true", help="show every idiom's time")
    args = parser.parse_args(argv)

    args.workloads = _choose_workloads(args)
    if not args.workloads:
        parser.error(
            "no workload matches; they are:\n  "
            + "\n  ".join(w.title for w in (*draw(args.seed), *TABLE))
        )
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    args.earlier = args.against and Results.load(args.against)
    if args.earlier and (args.earlier.gpu, args.earlier.scale) != (args.gpu, args.scale):
        parser.error(f"{args.against} was measured with another --gpu or --scale")
    if args.peers is None:
        args.peers = [] if args.earlier else GPU_PEERS if args.gpu else CPU_PEERS
    if args.bare:
        args.peers = [*args.peers, BARE_LOOPS]
    if not args.earlier:
        args.output = args.output or Path(".asv/race")
    args.minutes = args.minutes or (2.5 if args.gpu else math.inf)
    return args


def _choose_workloads(args: argparse.Namespace) -> list[Workload]:
    # Most drawn inputs are too small to keep a GPU busy.
    drawn = [] if args.gpu else draw(args.seed)
    workloads = [each.scaled(args.scale) for each in (*drawn, *TABLE)]
    if args.gpu:
        # The large ones say the most, so they go first, in case time runs out.
        workloads[:0] = [replace(each.scaled(10), name=f"{each.name} (x10)") for each in workloads]
    pattern = re.compile("|".join(args.filter))
    return [each for each in workloads if pattern.search(each.title)]


def _measure_bandwidth(contest: Contest, results: Results) -> None:
    """Take the fastest round of any idiom in any library."""
    for workload, passes in ((READ, 1), (COPY, 2)):
        workload = workload.scaled(results.scale * (4 if results.gpu else 1))
        entries = contest.run(workload, check=False).entries
        if best := min(entries, key=lambda entry: min(entry.rounds), default=None):
            size = 4 * workload.inputs["data"].shape[0]
            rate = results.rates[workload.name] = passes * size / min(best.rounds)
            source = results.rate_sources[workload.name] = f"{best.library} ({best.idiom})"
            print(f"{workload.title} {rate / 1e9:.1f} GB/s, by {source}", flush=True)


def _race(contest: Contest, args: argparse.Namespace, deadline: float) -> Results:
    machine = contest.workers[0].ask("describe_machine")
    machine["system"] = (
        f"{platform.system()} {platform.machine()}, Python {platform.python_version()}"
    )
    machine["seed"] = str(args.seed)
    machine |= {key: value for key, value in os.environ.items() if re.match("G?OMP_|FASTSEG_", key)}
    versions = {worker.name: worker.version for worker in contest.workers}
    results = Results(args.gpu, args.scale, machine, versions)
    before = {}
    if args.earlier:
        results.rates, results.rate_sources = args.earlier.rates, args.earlier.rate_sources
        results.versions = args.earlier.versions | versions
        machine["peers' times and bandwidth"] = "from an earlier run"
        before = {each.title: each for each in args.earlier.outcomes}
    else:
        _measure_bandwidth(contest, results)

    alone = replace(contest, workers=contest.workers[:1])
    for number, workload in enumerate(args.workloads, 1):
        if time.monotonic() > deadline:
            results.left_out.append(workload.title)
            continue
        outcome = contest.run(workload)
        if args.gpu and workload.without_skew() != workload:
            even = alone.run(workload.without_skew()).fastest("fastseg")
            outcome.seconds_without_skew = even and even.seconds
        change = ""
        if earlier := before.get(outcome.title):
            outcome.entries += [each for each in earlier.peers if each.library not in versions]
            if was := earlier.fastest("fastseg"):
                change = f"; fastseg was {duration(was.seconds)}"
        results.outcomes.append(outcome)
        line = progress_line(results, outcome)
        print(f"[{number:2}/{len(args.workloads)}] {line}{change}", flush=True)
        if args.verbose:
            for entry in sorted(outcome.entries, key=lambda entry: entry.seconds):
                print(f"{entry.library:>24} {entry.idiom:<42}", *map(duration, entry.rounds))
        if args.output:  # so that a crash keeps what was measured
            results.save(args.output / "race.json")
    return results


def main(argv: list[str] | None = None) -> int:
    """Return 1 if any library failed or disagreed."""
    args = _parse(argv)
    start = time.monotonic()
    if args.output:
        args.output.mkdir(parents=True, exist_ok=True)
    print(f"Starting {', '.join(['fastseg', *args.peers])}", flush=True)
    turn_seconds = min(args.scale, 1) * (0.005 if args.gpu else 0.04)
    with start_workers(args.peers, args.gpu) as workers:
        contest = Contest(workers, args.rounds, turn_seconds, args.gpu)
        results = _race(contest, args, start + 60 * args.minutes)

    print(f"\n{family_table(results)}\n")
    if results.left_out:
        print(f"No time was left for {len(results.left_out)} workloads; see --minutes.")
    if args.output:
        from .chart import save_chart  # matplotlib takes a second to import

        results.save(args.output / "race.json")
        (args.output / "race.md").write_text(markdown(results))
        save_chart(results, args.output / "race")
        print(f"Wrote {args.output}/race.{{md,json,svg,png}} in {time.monotonic() - start:.0f} s")
    return int(any(outcome.problems for outcome in results.outcomes))


if __name__ == "__main__":
    raise SystemExit(main())
