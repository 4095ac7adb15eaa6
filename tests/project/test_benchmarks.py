"""Every benchmark runs once on small inputs, and the tools around them reach the right verdicts."""

import contextlib
import inspect
import itertools
import json

import numpy as np
import pytest

import fastseg
from asv_bench import groupby_race, overheads, suite, training_race, workloads
from asv_bench.agreement import find_difference, take_sample
from asv_bench.contest import Contest
from asv_bench.devices import Cpu
from asv_bench.draw import draw
from asv_bench.race.__main__ import main as race
from asv_bench.sweep import scaling
from asv_bench.sweep.__main__ import main as sweep
from asv_bench.sweep.cliffs import find_cliffs
from asv_bench.traffic import count_traffic, least_seconds
from asv_bench.worker import start_workers
from tests.support.fresh_python import linux_only

pytestmark = pytest.mark.cpu_only

SCALE = "0.001"
SUITES = [
    each
    for _, each in inspect.getmembers(suite, inspect.isclass)
    if issubclass(each, suite.Timed) and not inspect.isabstract(each) and "cpu" in each.params[-1]
]


@pytest.mark.parametrize("benchmarks", SUITES)
def test_every_asv_case_runs(benchmarks, monkeypatch):
    monkeypatch.setenv("FASTSEG_BENCH_SCALE", SCALE)
    benchmark = benchmarks()
    for params in itertools.product(*benchmarks.params[:-1], ["cpu"]):
        benchmark.setup(*params)
        benchmark.time_call(*params)
        assert benchmark.traffic.moved > 0 or params[0] == (0, 2, 4)
    if isinstance(benchmark, suite.Measured):
        assert benchmark.track_gigabytes_per_second(*params) > 0
        assert 0 < benchmark.track_peak_extra_memory(*params) <= benchmark.traffic.memory_bound


def test_peak_memory_counts_a_result_that_reuses_freed_memory():
    def call():
        return fastseg.segment_sum(np.ones(1), [2**20 - 1])

    size = call().nbytes
    assert Cpu().peak_extra_bytes(call) >= size


@pytest.fixture(scope="module")
def shared_workers():
    """Starting a worker takes longer than racing it, so all runs get the same ones."""
    with start_workers(["numpy"]) as workers, pytest.MonkeyPatch.context() as patch:

        def lend(peers, gpu=False):
            return contextlib.nullcontext([w for w in workers if w.name in ("fastseg", *peers)])

        for main in (race, sweep):
            patch.setattr(f"{main.__module__}.start_workers", lend)
        yield


@pytest.mark.usefixtures("shared_workers")
def test_the_race_reports_every_workload_and_can_be_rerun_against(tmp_path, capsys):
    options = ["--scale", SCALE, "--rounds", "1"]
    assert race([*options, "--peers", "numpy", "--output", str(tmp_path)]) == 0

    saved = json.loads((tmp_path / "race.json").read_text())
    assert set(saved["rates"]) == {"read", "copy"}
    raced = [*draw(0), *workloads.TABLE]
    assert [each["name"] for each in saved["outcomes"]] == [each.name for each in raced]
    assert {each["entries"][0]["library"] for each in saved["outcomes"]} == {"fastseg"}
    table = (tmp_path / "race.md").read_text()
    assert all(each.title in table for each in raced)
    assert "<svg" in (tmp_path / "race.svg").read_text()
    assert (tmp_path / "race.png").read_bytes().startswith(b"\x89PNG")

    capsys.readouterr()
    assert race(["^partition: 2 parts", *options, "--against", str(tmp_path / "race.json")]) == 0
    lines = [line for line in capsys.readouterr().out.splitlines() if "fastseg was" in line]
    assert len(lines) == 2
    assert all("numpy" in line for line in lines)


@linux_only
def test_the_bare_loops_agree_with_fastseg_and_are_no_peer():
    with start_workers(["bare"]) as workers:
        for workload in draw(0)[::8]:
            outcome = Contest(workers, 1, 1e-4).run(workload.scaled(0.02))
            assert outcome.problems == []
            assert outcome.ratio("bare") > 0
            assert outcome.ratio() is None


@pytest.mark.usefixtures("shared_workers")
def test_the_sweep_runs_a_series_and_every_scaling_check(capsys, monkeypatch):
    for name in ("LARGE_CALLS", "GIANT_SEGMENTS"):
        monkeypatch.setattr(scaling, name, getattr(scaling, name)[:1])
    monkeypatch.setattr(scaling, "SMALL_CALLS", {1024: scaling.SMALL_CALLS[1024]})
    sweep(["width/sorted$", "scaling", "--points", "1|2|3", "--peers", "numpy", "--scale", SCALE])
    printed = capsys.readouterr().out
    assert "width/sorted (GB/s): 1=" in printed
    assert all(name in printed for name in scaling.CHECKS)
    assert "disagrees" not in printed


@pytest.fixture(scope="module")
def frame():
    return groupby_race.make_frame(20_000, seed=0)


@pytest.mark.parametrize("question", groupby_race.QUESTIONS)
def test_a_group_by_question_has_the_answer_of_polars_and_no_other(frame, question):
    calls = groupby_race.runners(question, frame, database=None)
    ours, theirs = calls["fastseg"](), calls["polars"]()
    groupby_race.check(question, ours, theirs)
    with pytest.raises(AssertionError):
        groupby_race.check(question, [*ours[:-1], ours[-1] + 1], theirs)


@linux_only
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.frameworks] if name.startswith("Loss") else [])
        for name in training_race.WORKLOADS
    ],
)
def test_a_training_step_has_the_losses_of_its_peers(name):
    assert training_race.race(name, scale=0.002, rounds=1)[0].startswith(f"| {name} |")


def test_every_overhead_can_be_timed():
    for _, *calls in overheads.pairs():
        assert all(call() is not None for call in calls)


class ScriptedWorker:
    """Answers a contest with a fixed result and time."""

    operations = ("reduce_axes",)

    def __init__(self, name, result, seconds):
        self.name = name
        sample = [take_sample(np.float32(result), Cpu())]
        self.answers = {"prepare": ["sum"], "sample": sample, "time": seconds, "weigh": (None, 0)}

    def ask(self, method, *args):
        return self.answers.get(method)


def test_a_contest_never_times_a_wrong_peer_and_drops_a_slow_one():
    workers = [
        ScriptedWorker("fastseg", [1, 2], 0.001),
        ScriptedWorker("wrong", [1, 3], 0.0001),
        ScriptedWorker("close", [1, 2], 0.002),
        ScriptedWorker("slow", [1, 2], 0.007),
    ]
    outcome = Contest(workers, rounds=3, turn_seconds=0).run(workloads.axes("sum", (2, 2), 0))
    rounds = {entry.library: len(entry.rounds) for entry in outcome.entries}
    assert rounds == {"fastseg": 3, "close": 3, "slow": 1}
    assert outcome.ratio() == 2
    assert outcome.problems[0].startswith("wrong sum: disagrees with fastseg")


@pytest.mark.parametrize(
    ("theirs", "agrees"),
    [
        ([1.0001, 2, 0], True),
        ([1, 2, -np.inf], True),
        ([1.01, 2, 0], False),
        ([1, np.nan, 0], False),
        ([1, 2], False),
    ],
)
def test_agreement_allows_only_rounding_and_another_empty_value(theirs, agrees):
    expected, actual = ([take_sample(np.float32(each), Cpu())] for each in ([1, 2, 0], theirs))
    assert (find_difference(expected, actual) is None) == agrees


def test_traffic_counts_each_gathered_row_once():
    arrays = {
        "data": np.zeros((10, 8), np.float32),
        "indices": np.int32([7, 7, 2]),
        "ids": np.int32([0, 0, 1]),
    }
    traffic = count_traffic(workloads.sparse(10, 8, 3, 2), arrays, np.zeros((2, 8), np.float32), np)
    assert traffic == (2 * 32 + 12 + 12, 64, 64 + 64_000_000)
    assert least_seconds(traffic, read_rate=12, copy_rate=16) == 128 / 16 + 24 / 12


def test_a_cliff_is_a_spike_or_a_step_but_not_a_slope():
    costs = {"1": 4, "2": 3, "3": 2, "4": 5, "5": 2, "6": 6, "7": 6}
    assert find_cliffs(costs, is_ordered=True) == {"4": 2.5, "6": 3}
    assert find_cliffs({"a": 1, "b": 3, "c": 1, "d": 1.5}, is_ordered=False) == {"b": 3}


def test_a_seed_draws_the_same_workloads_and_another_draws_others():
    assert draw(1) == draw(1)
    assert len({each.family for each in draw(1)}) == 6
    assert not {each.title for each in draw(1)} & {each.title for each in draw(2)}
