"""What a `Segments` shows of itself: `ids`, `order`, `offsets` and `lookup`."""

import datetime
import pickle

import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import fastseg
from tests.support.checks import invalid

S = fastseg.Segments


def reloaded(groups):
    return pickle.loads(pickle.dumps(groups))


def assert_shows(groups, ids, segments):
    order = np.argsort(ids, kind="stable")[np.count_nonzero(ids < 0) :]
    offsets = np.searchsorted(ids[order], np.arange(segments + 1))
    for name, expected in {"ids": ids, "order": order, "offsets": offsets}.items():
        found = getattr(groups, name)
        assert type(found) is np.ndarray
        np.testing.assert_array_equal(found, expected.astype(np.int64), strict=True)
        with pytest.raises(ValueError, match="WRITEABLE"):
            found.flags.writeable = True


@pytest.mark.parametrize("members", [0, 1, 50, 40_000])
@pytest.mark.parametrize("gathers", [False, True])
@pytest.mark.parametrize("way", ["shuffled", "rising", "offsets", "lengths"])
def test_ids_order_and_offsets(backend, rng, way, gathers, members):
    segments = members // 3 + 2
    ids = rng.integers(-3 if way == "shuffled" else 0, segments - 1, members, np.int32)
    indices = rng.integers(0, 7, members) if gathers else None
    if way != "shuffled":
        ids.sort()
    if way in ("shuffled", "rising"):
        groups = S.from_ids(backend.array(ids), segments, indices=indices)
    elif way == "offsets":
        offsets = np.searchsorted(ids, np.arange(segments + 1))
        groups = S.from_offsets(backend.array(offsets), indices=indices)
    else:
        groups = S.from_lengths(backend.array(np.bincount(ids, None, segments)), indices=indices)
    for each in groups, reloaded(groups):
        assert_shows(each, np.maximum(ids, -1), segments)


@pytest.mark.cpu_only
class TestOnTheHost:
    @pytest.mark.parametrize(
        ("key", "ids"),
        [(["b", None, "a", "b"], [1, -1, 0, 1]), ([3, 3, 9], [0, 0, 1]), ([None], [-1]), ([], [])],
    )
    def test_ids_order_and_offsets_of_keys(self, key, ids):
        for groups in S.from_keys(key), reloaded(S.from_keys(key)):
            assert_shows(groups, np.array(ids, int), max(ids, default=-1) + 1)

    def test_several_keys_against_a_dict(self, rng):
        def table(rows):
            words = rng.choice(np.array(["a", "bb", "é", None]), rows)
            return words, rng.integers(-9, 9, rows) * 2**59, rng.choice([0.5, np.nan, 2.0], rows)

        groups, other = S.from_keys(*table(150)), table(2000)
        places = {row: place for place, row in enumerate(zip(*groups.keys, strict=True))}
        expected = [places.get(row, -1) for row in zip(*other, strict=True)]
        for each in groups, reloaded(groups):
            np.testing.assert_array_equal(each.lookup(*other), expected, strict=True)

    NOON = datetime.datetime(2025, 3, 1, 12)
    TOKYO = pd.Series([NOON]).dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")

    @pytest.mark.parametrize(
        ("fitted", "given", "expected"),
        [
            (np.int8([-1, 5]), np.int64([255, 5, 261, -1]), [-1, 1, -1, 0]),
            (np.int64([-1, 2**62 + 1]), np.uint64([2**64 - 1, 2**62 + 1, 2**62]), [-1, 1, -1]),
            (np.int64([3, 2**53 + 1]), np.float64([2**53, 3, 3.5, np.nan]), [-1, 0, -1, -1]),
            (np.float64([0.0, 2**53]), np.int64([2**53 + 1, 2**53, 0]), [-1, 1, 0]),
            (np.float32([0.1, 0.5, -0.0]), np.float64([0.1, 0.5, 0.0]), [-1, 2, 0]),
            (np.array([1, 2], ml_dtypes.bfloat16), np.float16([2, 3]), [1, -1]),
            (np.array([False, True]), pa.array([True, None]), [1, -1]),
            (pd.Series([7, None, 2], dtype="Int8"), pl.Series([7, None, 300]), [1, -1, -1]),
            ([10**30, 1], np.int8([1, 0]), [0, -1]),
            (np.array(["a", "b"]), np.array(["ab", "b"]), [-1, 1]),
            (np.array(["a", "b"]), pa.array(["a\0", "a", None]), [-1, 0, -1]),
            (pa.array(["a\0", "b"]), np.array(["a", "b"]), [-1, 1]),
            (np.array(["a", "b"], "T"), pd.Series(["b", None], dtype="category"), [1, -1]),
            (np.array([b"a"]), ["a", b"a"], [-1, 0]),
            (["1", 2], [1, "1", 2.0], [-1, 1, 0]),
            (pl.Series(["a", "z"], dtype=pl.Enum(["z", "a"])), ["a", "z", "m"], [1, 0, -1]),
            (["a", "z"], pd.Categorical(["a", "z"], ["z", "a"], ordered=True), [0, 1]),
            (pd.cut([1, 5], [0, 3, 7]), pd.cut([6, 9], [0, 3, 7]), [1, -1]),
            (np.array([1], "M8[D]"), np.array([86400, 86401, "NaT"], "M8[s]"), [0, -1, -1]),
            # In nanoseconds, the second of these would wrap to 0.
            (np.array([0], "M8[ns]"), np.array([0, 2**55], "M8[s]"), [0, -1]),
            (np.array([2**55], "M8[s]"), np.array([0], "M8[ns]"), [-1]),
            (np.array([5], "M8[ns]"), np.array([5]), [-1]),
            (np.array([5]), np.array([5], "m8[ns]"), [-1]),
            (np.array([5], "m8[ns]"), np.array([5], "M8[ns]"), [-1]),
            (np.array([60], "m8[s]"), [datetime.timedelta(minutes=1), None], [0, -1]),
            (pl.Series([NOON.date()]), [NOON.date(), None], [0, -1]),
            (TOKYO, pl.Series(TOKYO), [0]),
            (pl.Series(TOKYO), TOKYO, [0]),
            (TOKYO, TOKYO.dt.tz_convert("UTC"), [0]),
            (TOKYO, [NOON, NOON.replace(hour=21)], [0, -1]),
            ([NOON], TOKYO, [0]),
            ([NOON.date(), datetime.date.max], [NOON, NOON.replace(hour=0)], [-1, 0]),
            (TOKYO - pd.Timedelta(hours=12), [datetime.date.max, NOON.date()], [-1, 0]),
            (pd.Series([NOON.date()], dtype="date32[pyarrow]"), TOKYO - pd.Timedelta("12h"), [0]),
            ([NOON.date(), "never"], ["never", NOON.date()], [1, 0]),
            ([], [1, None], [-1, -1]),
            (np.array([], "M8[s]"), [NOON], [-1]),
            (["a"], [], []),
            (np.array([5], "M8[s]"), [None], [-1]),
        ],
    )
    def test_keys_are_compared_exactly_whatever_their_dtypes(self, fitted, given, expected):
        found = S.from_keys(fitted).lookup(given)
        np.testing.assert_array_equal(found, np.array(expected, np.int64), strict=True)

    def test_errors(self):
        for groups in S.from_ids([0]), S.from_offsets([0, 1]), reloaded(S.from_lengths([1])):
            with invalid("built by from_keys"):
                groups.lookup([0])
        groups = S.from_keys([1], [2])
        with invalid("as many keys as from_keys had, 2, but has 1"):
            groups.lookup([1])
        with invalid("keys should have the same length"):
            groups.lookup([1], [2, 3])

    def test_broadcast_gives_the_keys_back(self):
        groups = S.from_keys(pa.array(["a", None, "a"]))
        assert groups.broadcast(groups.keys[0], fill_value=None).tolist() == ["a", None, "a"]
        dates = groups.broadcast(np.array([self.NOON], "M8[ns]"), fill_value=np.datetime64("NaT"))
        np.testing.assert_array_equal(dates, np.array([self.NOON, "NaT", self.NOON], "M8[ns]"))
