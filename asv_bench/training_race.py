"""Training steps beside torch, PyG and JAX: `python -m asv_bench.training_race`.

Each workload has a process of its own, in which the contestants take turns. A peak is the growth
of resident memory over a contestant's first steps, so it needs Linux.
"""

from __future__ import annotations

import argparse
import multiprocessing
import re
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from .devices import Cpu, median_seconds
from .training_steps import WORKLOADS

COMPARED_STEPS = 3
TURN_SECONDS = 0.3


def resident_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def race(name: str, scale: float, rounds: int) -> list[str]:
    """A table row for each peer. Their first losses must agree with fastseg's."""
    for step in WORKLOADS[name](scale / 100).values():
        step()  # so that the memory of loading code is not counted
    steps = WORKLOADS[name](scale)
    losses, peaks = {}, {}
    for label, step in steps.items():
        Cpu().release()
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before = resident_bytes("VmRSS")
        losses[label] = [float(step()) for _ in range(COMPARED_STEPS)]
        peaks[label] = resident_bytes("VmHWM") - before
        np.testing.assert_allclose(losses[label], losses["fastseg"], 1e-3, err_msg=label)
    times: dict[str, list[float]] = {label: [] for label in steps}
    for _ in range(rounds):
        for label, step in steps.items():
            time.sleep(0.02)  # so that the last library's threads have stopped spinning
            times[label].append(median_seconds(Cpu(), step, TURN_SECONDS * scale))
    ours, rows = statistics.median(times.pop("fastseg")), []
    for label, found in times.items():
        theirs = statistics.median(found)
        cells = [name, label, f"{ours * 1e3:.3g} ms", f"{theirs * 1e3:.3g} ms"]
        cells += [
            f"{theirs / ours:.1f}",
            f"{peaks['fastseg'] / 1e6:.0f} / {peaks[label] / 1e6:.0f}",
        ]
        rows.append(f"| {' | '.join(cells)} |")
    return rows


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m asv_bench.training_race", description=__doc__)
    parser.add_argument("filter", nargs="*", help="regular expressions for the workloads")
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args(argv)
    print("| Step | Peer | fastseg | Peer's time | Ratio | Peak MB, fastseg / peer |")
    print("|---|---|--:|--:|--:|--:|")
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool:
        for name in filter(re.compile("|".join(args.filter)).search, WORKLOADS):
            print(*pool.submit(race, name, args.scale, args.rounds).result(), sep="\n", flush=True)


if __name__ == "__main__":
    main()
