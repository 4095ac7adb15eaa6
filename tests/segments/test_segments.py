"""Building, holding and pickling a `Segments`."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch

import fastseg
from tests.support import arrays, operations
from tests.support.checks import assert_same_bits, assert_values, invalid

DATA = np.float32([1, 2, 4, 8, 16])
EXAMPLES = {
    "ids": (lambda: fastseg.Segments.from_ids([2, -1, 0, 2, 0], 4), [20, 0, 9, 0]),
    "offsets": (lambda: fastseg.Segments.from_offsets([0, 2, 2, 5]), [3, 0, 28]),
    "bags": (lambda: fastseg.Segments.from_lengths([1, 2], indices=[4, 0, 4]), [16, 17]),
    "edges": (lambda: fastseg.Segments.from_ids([1, -1, 0], indices=[3, 99, 1]), [2, 8]),
    "keys": (lambda: fastseg.Segments.from_keys(list("babab"), [1, 1, 1, 2, 1]), [2, 8, 21]),
}


def total(backend, segments):
    return backend.numpy(segments.sum(backend.array(DATA))).tolist()


@pytest.mark.parametrize(
    ("constructor", "args", "counts"),
    [
        ("from_ids", ([2, 0, -1, 2],), [1, 0, 2]),
        ("from_ids", ([2, 0, -1, 2], 5), [1, 0, 2, 0, 0]),
        ("from_ids", ([-1, -7],), []),
        ("from_ids", ([],), []),
        ("from_ids", ([], 2), [0, 0]),
        ("from_offsets", ([0, 0, 3, 3, 4],), [0, 3, 0, 1]),
        ("from_offsets", ([0],), []),
        ("from_offsets", ([0, 0],), [0]),
        ("from_lengths", ([2, 0, 1],), [2, 0, 1]),
        ("from_lengths", ([],), []),
    ],
)
def test_attributes(check, rng, constructor, args, counts):
    checker = check.segments(constructor, *args)
    segments = checker.target
    assert type(segments.num_segments) is int
    assert segments.num_segments == len(counts)
    assert_same_bits(segments.counts, np.array(counts, np.int64))
    assert type(segments.counts) is np.ndarray
    assert not segments.counts.flags.writeable
    assert segments.keys is None
    for op in operations.OF_MEMBERS:
        checker(op, arrays.values(rng, (len(checker.oracle.ids), 2)))
    checker("broadcast", arrays.values(rng, (len(counts), 2)))


@pytest.mark.parametrize("dtype", arrays.INTEGERS)
@pytest.mark.parametrize("layout", ["contiguous", "reversed", "big_endian"])
def test_offsets_and_lengths_of_any_integer_dtype(check, dtype, layout):
    offsets, lengths = (arrays.LAYOUTS[layout](np.array(a, dtype)) for a in ([0, 2, 5], [127] * 3))
    assert_values(check.segments("from_offsets", offsets)("sum", DATA), [3, 28])
    assert_values(check.segments("from_lengths", lengths)("sum", np.ones(381, "f4")), [127] * 3)


def test_an_embedding_bag(check):
    bags = check.segments("from_offsets", [0, 2, 2, 3, 3], indices=[1, 0, 3])
    table = np.float32([2, 4, 30, 50])
    assert_values(bags("mean", table, fill_value=0), [3, 0, 50, 0])
    assert_values(bags.gradient("mean", table, fill_value=0, cotangent=[1] * 4), [0.5, 0.5, 0, 1])


@pytest.mark.parametrize("op", operations.METHODS)
@pytest.mark.parametrize("width", [1, 40])
def test_a_dropped_members_index_is_not_looked_at(check, rng, op, width):
    edges = check.segments("from_ids", [1, -1, 0, -1, 1], indices=np.array([1, 2**62, 0, -9, 1]))
    data = arrays.values(rng, (2, width))
    edges(op, data)
    if op in operations.DIFFERENTIABLE:
        edges.gradient(op, data)


@pytest.mark.parametrize(
    ("constructor", "args", "indices", "phrase"),
    [
        ("from_ids", ([0, 3, 4], 3), None, "[1] = 3 is out of range [0, 3)"),
        ("from_ids", ([0], -1), None, "Cannot specify a negative value for num_segments"),
        ("from_ids", ([[0, 1]],), None, "segment_ids should be a vector"),
        ("from_ids", (0,), None, "segment_ids should be a vector"),
        ("from_ids", ([0, 1],), [0], "indices"),
        ("from_ids", ([0, 1],), [[0, 1]], "indices"),
        ("from_ids", ([0, 1],), [0, -1], "indices[1]"),
        ("from_offsets", ([0, 2],), [0, 1, 2, 3], "the offsets stop short"),
        ("from_offsets", ([0, 5],), [0, 1, 2, 3], "the offsets run past"),
        ("from_offsets", ([1, 2],), None, "offsets must start at 0"),
        ("from_offsets", ([0, 3, 2, 4],), None, "offsets must not decrease"),
        ("from_offsets", ([0, -1],), None, "offsets"),
        ("from_offsets", ([0, 2**63 - 1, -(2**63), -1, 4],), None, "offsets"),
        ("from_offsets", (np.uint8([0, 3, 2]),), None, "offsets"),
        ("from_offsets", (np.uint64([0, 2**63 + 1]),), None, "overflow"),
        ("from_offsets", ([],), None, "offsets"),
        ("from_offsets", ([[0, 1]],), None, "offsets"),
        ("from_offsets", ([0, 2],), [0, -3], "indices[1]"),
        ("from_lengths", ([2, -1],), None, "lengths cannot be negative"),
        ("from_lengths", ([2, 1],), [0, 1], "lengths"),
        ("from_lengths", ([[2]],), None, "lengths"),
        ("from_lengths", ([2**62] * 4 + [1],), None, "overflow"),
    ],
)
def test_bad_groupings_are_refused_when_built(fs, constructor, args, indices, phrase):
    with invalid(phrase):
        getattr(fs.Segments, constructor)(*args, indices=indices)


@pytest.mark.parametrize("constructor", ["from_offsets", "from_lengths"])
def test_float_offsets_and_lengths_must_be_cast(fs, constructor):
    with pytest.raises(TypeError, match=r"(?i)cast"):
        getattr(fs.Segments, constructor)(np.array([0.0, 2.0]))


@pytest.mark.parametrize("constructor", ["from_ids", "from_offsets", "from_lengths"])
@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_it_keeps_its_own_copy(backend, constructor, dtype):
    grouping = {"from_ids": [0, 1, 1], "from_offsets": [0, 1, 3], "from_lengths": [1, 2]}
    grouping = backend.array(np.array(grouping[constructor], dtype))
    indices = backend.array(np.array([4, 0, 1], dtype))
    segments = getattr(fastseg.Segments, constructor)(grouping, indices=indices)
    grouping[...] = 99
    indices[...] = 99
    assert total(backend, segments) == [16, 3]
    assert segments.counts.tolist() == [1, 2]


@pytest.mark.parametrize("name", ["num_segments", "counts", "keys"])
def test_attributes_cannot_be_set(name):
    with pytest.raises(AttributeError):
        setattr(fastseg.Segments.from_ids([0]), name, None)


def test_the_repr_says_what_it_holds():
    text = repr(fastseg.Segments.from_lengths([100] * 17))
    assert "Segments" in text
    assert "17" in text.replace("1700", "")
    assert "1700" in text.replace(",", "")


@pytest.mark.parametrize("op", ["sum", "mean", "var", "logsumexp", "prod"])
@pytest.mark.parametrize("width", [1, 20])
def test_what_earlier_calls_cached_changes_no_bits(fs, backend, rng, op, width):
    rows = backend.size(100_000, 10_000) // width
    data = arrays.values(rng, (rows, width), op=op)
    segments = fs.Segments.from_ids(arrays.ids(rng, rows, 7), indices=rng.permutation(rows))
    first = getattr(segments, op)(data)
    segments.cumsum(data)
    fs.vjp(segments.mean, data)[1](first)
    assert segments.counts.sum() == rows
    assert_same_bits(getattr(segments, op)(data), first)


@pytest.mark.parametrize("name", EXAMPLES)
@pytest.mark.parametrize("protocol", [2, pickle.HIGHEST_PROTOCOL])
def test_pickling(backend, name, protocol):
    build, expected = EXAMPLES[name]
    segments = build()
    fresh = pickle.dumps(segments, protocol)
    assert total(backend, segments) == expected
    used = pickle.dumps(segments, protocol)
    assert len(used) == len(fresh), "caches are not part of the state"
    for restored in (pickle.loads(used), copy.deepcopy(segments), copy.copy(segments)):
        assert_restored(backend, restored, name)


@pytest.mark.parametrize("name", EXAMPLES)
def test_pickles_of_state_version_1_still_load(backend, name):
    """The file holds `EXAMPLES`, as the first release pickled them. Never regenerate it."""
    stored = pickle.loads((Path(__file__).parents[1] / "data" / "segments_v1.pickle").read_bytes())
    assert_restored(backend, stored[name], name)


@pytest.mark.parametrize(
    ("name", "change", "phrase"),
    [
        ("ids", {"version": 2}, "upgrade fastseg"),
        ("ids", {"num_segments": 2}, "out of range"),
        ("offsets", {"offsets": np.array([0, 9, 5])}, "must not decrease"),
        ("offsets", {"num_segments": 2}, "not those of 2 segments"),
        ("offsets", {"ids": np.zeros(5, int)}, "either ids or offsets"),
        ("ids", {"ids": None}, "either ids or offsets"),
        ("keys", {"keys": (np.arange(3), np.arange(2))}, "vectors of 3 values"),
        ("keys", {"keys": (np.ones((3, 1)),)}, "vectors of 3 values"),
        ("keys", {"keys": ([1, 2, 3],)}, "NumPy vectors"),
        ("keys", {"keys": np.ones((1, 3))}, "a tuple"),
        ("keys", {"keys": "abc"}, "a tuple"),
        ("keys", {"keys": ()}, "a tuple"),
        ("offsets", {"keys": (np.arange(9),)}, "vectors of 3 values"),
    ],
)
def test_a_pickled_state_is_checked_when_loaded(name, change, phrase):
    state = EXAMPLES[name][0]().__getstate__() | change
    with invalid(phrase):
        object.__new__(fastseg.Segments).__setstate__(state)


@pytest.mark.parametrize("state", [None, {}, {"version": 1}], ids=repr)
def test_an_incomplete_state_is_refused(state):
    with invalid("the state of this Segments is damaged"):
        object.__new__(fastseg.Segments).__setstate__(state)


def overwrite(state):
    for array in [state["ids"], state["offsets"], state["indices"], *(state["keys"] or ())]:
        if array is not None:
            array[...] = 10**9


@pytest.mark.parametrize("name", EXAMPLES)
def test_it_shares_no_memory_with_a_state(backend, name):
    original, restored = EXAMPLES[name][0](), object.__new__(fastseg.Segments)
    state = original.__getstate__()
    restored.__setstate__(state)
    overwrite(state)
    assert_restored(backend, original, name)
    assert_restored(backend, restored, name)


@pytest.mark.cpu_only
@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
def test_results_do_not_depend_on_the_counts_that_it_hands_out():
    segments = fastseg.Segments.from_offsets([0, 2, 2, 5])
    torch.from_numpy(segments.counts).clamp_(min=1)  # torch writes to read-only arrays
    assert segments.broadcast([1, 2, 3]).tolist() == [1, 1, 3, 3, 3]


def assert_restored(backend, restored, name):
    build, expected = EXAMPLES[name]
    assert total(backend, restored) == expected
    assert_same_bits(restored.counts, build().counts)
    assert not restored.counts.flags.writeable
    if name == "keys":
        assert [key.tolist() for key in restored.keys] == [["a", "a", "b"], [1, 2, 1]]
        assert not any(key.flags.writeable for key in restored.keys)
    else:
        assert restored.keys is None
