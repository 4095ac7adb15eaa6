"""From the third call of one kind on, recorded launches are replayed on the new arrays."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fastseg
from tests.support.waits import count_waits

pytestmark = pytest.mark.device_only

ROWS, WIDTH, FEW, MANY = 2500, 12, 7, 1500

# Each call, and how many times it waits.
CALLS = {
    "fastseg.segment_sum(data, sorted_ids, MANY)": 1,
    "fastseg.segment_max(column, sorted_ids, 2**17 + 1)": 1,
    "fastseg.unsorted_segment_mean(column, labels, FEW)": 1,
    "fastseg.unsorted_segment_sum(data, ids, MANY)": 1,
    "fastseg.unsorted_segment_min(column, ids, 2**17 + 1)": 1,
    "fastseg.sparse_segment_sum(data, indices, sorted_ids, MANY)": 1,
    "fastseg.sparse_softmax_cross_entropy_with_backprop(labels=labels, logits=data)": 1,
    "fastseg.softmax_cross_entropy_with_logits(targets, data)": 0,
    "fastseg.reduce_sum(data)": 0,
    "fastseg.reduce_max(data, 1)": 0,
    "shuffled.var(data)": 0,
    "shuffled.sum(column)": 0,
    "gathered.mean(data)": 0,
}
CHECKING_CALLS = [code for code, waits in CALLS.items() if waits]


@pytest.fixture
def replays(gpu, tune, monkeypatch):
    """A list that gains an item at each replay. No tape is left from another test."""
    tune("_replay")
    played, play = [], gpu._replay._Tape.play

    def noting(self, addresses):
        played.append(self)
        return play(self, addresses)

    monkeypatch.setattr(gpu._replay._Tape, "play", noting)
    return played


@pytest.fixture
def run(rng):
    ids, indices = rng.integers(MANY, size=(2, ROWS))
    names = {
        "shuffled": fastseg.Segments.from_ids(ids % 1000),
        "gathered": fastseg.Segments.from_ids(ids, indices=indices),
    }
    return lambda code, arrays: eval(code, globals() | names | arrays)


def draw(rng):
    ids = rng.integers(MANY, size=ROWS)
    return {
        "data": rng.random((ROWS, WIDTH), np.float32),
        "targets": rng.random((ROWS, WIDTH), np.float32),
        "column": rng.random(ROWS),
        "ids": ids - 3,  # the negative ones are dropped
        "sorted_ids": np.sort(ids // rng.choice([1, 1000])),
        "indices": rng.integers(ROWS, size=ROWS),
        "labels": rng.integers(FEW, size=ROWS),
    }


def upload(backend, arrays):
    return {name: backend.array(array) for name, array in arrays.items()}


def parts_of(result):
    return result if isinstance(result, tuple) else (result,)


def assert_matches(result, expected):
    for part, expected_part in zip(parts_of(result), parts_of(expected), strict=True):
        np.testing.assert_allclose(part.get(), expected_part, 1e-5, 1e-6, strict=True)


@pytest.mark.parametrize("code", CALLS)
def test_a_replay_reads_and_writes_its_own_arrays(backend, rng, run, replays, code):
    """Every input and result stays alive, so no two have one address."""
    drawn = [draw(rng) for _ in range(3)]
    sent = [upload(backend, arrays) for arrays in (*drawn, drawn[0])]
    results = [run(code, arrays) for arrays in sent[:3]]
    with count_waits(backend.cupy) as waits:
        again = run(code, sent[3])
    assert (len(replays), len(waits)) == (2, CALLS[code])
    for result, arrays in zip(results, drawn, strict=True):
        assert_matches(result, run(code, arrays))
    for part, first in zip(parts_of(again), parts_of(results[0]), strict=True):
        assert part.get().tobytes() == first.get().tobytes()


@pytest.mark.parametrize("code", CHECKING_CALLS)
@pytest.mark.parametrize("bad_turn", [1, 2], ids=["recorded", "replayed"])
def test_each_replay_checks_its_own_ids(backend, rng, run, replays, code, bad_turn):
    for turn in range(4):
        arrays = draw(rng)
        if turn != bad_turn:
            assert_matches(run(code, upload(backend, arrays)), run(code, arrays))
            continue
        name = next(name for name in ("indices", "sorted_ids", "ids", "labels") if name in code)
        arrays[name][ROWS // 2] = 2**20
        with pytest.raises(fastseg.InvalidArgumentError):
            run(code, upload(backend, arrays))
    assert len(replays) >= 2


def test_a_call_with_one_array_in_two_places_is_not_recorded(backend, rng, run, replays):
    code, arrays = "fastseg.softmax_cross_entropy_with_logits(targets, data)", draw(rng)
    sent = upload(backend, arrays)
    for _ in range(3):
        run(code, sent | {"targets": sent["data"]})
    assert not replays
    assert_matches(run(code, sent), run(code, arrays))


def test_an_unaligned_view_has_its_own_tape(backend, rng, replays):
    values = rng.random(4 * ROWS + 1, np.float32)
    sent = backend.array(values)
    for start in (0, 0, 0, 1, 1, 1):
        view = slice(start, start + 4 * ROWS)
        result = fastseg.reduce_max(sent[view].reshape(ROWS, 4), 1)
        np.testing.assert_array_equal(result.get(), values[view].reshape(ROWS, 4).max(1))
    assert len(set(replays)) == 2


@pytest.mark.parametrize("limit", ["MOST_TAPED_BYTES", "MOST_INPUT_BYTES"])
def test_a_large_call_is_not_recorded(backend, rng, run, replays, tune, limit):
    tune("_replay", **{limit: 4 * MANY * WIDTH})
    code, arrays = "fastseg.unsorted_segment_sum(data, ids, MANY)", draw(rng)
    for _ in range(3):
        assert_matches(run(code, upload(backend, arrays)), run(code, arrays))
    assert not replays


def test_a_tape_keeps_no_segments_alive(backend, rng, replays):
    arrays = upload(backend, draw(rng))
    groups = fastseg.Segments.from_ids(arrays["ids"])
    for _ in range(3):
        groups.sum(arrays["data"])
    grouping = weakref.ref(groups._membership.home)
    del groups
    gc.collect()
    assert replays
    assert grouping() is None


def test_threads_and_streams_replay_their_own_tapes(backend, rng, run, replays):
    code = "gathered.mean(data)"

    def work(arrays):
        with backend.cupy.cuda.Stream(non_blocking=True):
            sent = upload(backend, arrays)
            for _ in range(4):
                assert_matches(run(code, sent), run(code, arrays))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, [draw(rng) for _ in range(4)]))
    assert len(set(replays)) == 4


def test_a_replay_can_be_captured_in_a_graph(backend, rng, run, replays):
    code, arrays = "gathered.mean(data)", draw(rng)
    with backend.cupy.cuda.Stream(non_blocking=True) as stream:
        sent = upload(backend, arrays)
        for _ in range(2):
            run(code, sent)
        stream.begin_capture()
        result = run(code, sent)
        graph = stream.end_capture()
        run(code, upload(backend, draw(rng)))  # which writes other addresses to the tape
        if backend.name == "gpu":  # the emulator has run the work already
            graph.launch(stream)
        assert_matches(result, run(code, arrays))
    assert len(replays) == 2
