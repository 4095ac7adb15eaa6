"""`broadcast` and `cumsum` across chunks."""

import dask
import dask.array as da
import numpy as np
import pytest

import fastseg
from tests import reference
from tests.support import arrays
from tests.support.checks import METHOD_ROUTES, Checker, assert_same_bits
from tests.support.dask_api import DaskApi, computed, nothing_is_computed

pytestmark = pytest.mark.cpu_only

SEGMENTS = fastseg.Segments.from_ids([2, 0, -1, 1, 1, 2, 0])
VALUES = np.arange(12.0).reshape(3, 4)


@pytest.mark.parametrize("op", ["broadcast", "cumsum"])
@pytest.mark.parametrize("route", METHOD_ROUTES)
@pytest.mark.parametrize("skew", arrays.SKEWS)
def test_many_segments_in_small_chunks(rng, op, route, skew):
    check = Checker(DaskApi(rng))
    with dask.config.set({"array.chunk-size": "128B"}):
        for axis, segments in enumerate([8, 2000]):
            ids = arrays.ids(rng, 50, segments, skew, dropped=0.2 * (route != "offsets"))
            drawn = check.scrambled(rng, route, op, ids, segments, (3,), "float32", "special")
            groups, _, (data,) = drawn
            options = {"skipna": rng.random() < 0.5} if op == "cumsum" else {}
            groups(op, np.moveaxis(data, 0, axis), axis=axis, fill_value=7, **options)


@pytest.mark.parametrize(
    ("chunks", "lengths"),
    [
        (3, (3, 3, 1)),
        (np.int64(9), (7,)),
        (-1, (7,)),
        ((2, 0, 5), (2, 0, 5)),
        ([6, 1], (6, 1)),
        ("auto", (7,)),
        ("64B", (2, 2, 2, 1)),
    ],
)
@pytest.mark.parametrize("values", [VALUES, VALUES.tolist(), da.from_array(VALUES, (2, 4))])
def test_chunks_cut_the_members_and_make_any_values_lazy(chunks, lengths, values):
    with nothing_is_computed():
        result = SEGMENTS.broadcast(values, chunks=chunks, fill_value=-1)
    assert result.chunks == (lengths, (4,))
    assert_same_bits(computed(result), SEGMENTS.broadcast(VALUES, fill_value=-1))


def test_without_chunks_only_split_values_give_a_split_result():
    with dask.config.set({"array.chunk-size": "48B"}):
        assert SEGMENTS.broadcast(da.from_array(VALUES, (3, 2))).chunks == ((7,), (2, 2))
        assert SEGMENTS.broadcast(da.from_array(VALUES, (1, 2))).chunks == ((3, 3, 1), (2, 2))
    assert type(SEGMENTS.broadcast(VALUES, chunks=None)) is np.ndarray


def test_the_anomalies_of_a_large_cube_have_usual_chunks():
    cube = da.ones((14610, 721, 1440), dtype="float32", chunks=(30, -1, -1))
    months = fastseg.Segments.from_ids(np.arange(14610) // 30 % 12)
    with nothing_is_computed():
        means = months.mean(cube)
        assert 2**26 < np.prod(months.broadcast(means).chunksize) * 4 <= 2**27
        assert (cube - months.broadcast(means, chunks=cube.chunks[0])).chunks == cube.chunks


@pytest.mark.parametrize(
    ("values", "fill"),
    [
        (np.array(["a", "bcd", ""]), "?"),
        (np.array(["a", None, 3], object), "none"),
        (np.array(["2025-03-01", "NaT", "1969-01-01"], "M8[ns]"), None),
        (np.array([1, 2, 3], ">i2"), 0),
    ],
)
@pytest.mark.parametrize("chunk_size", ["1B", "1MB"])
def test_values_of_any_dtype(values, fill, chunk_size):
    expected = SEGMENTS.broadcast(values, fill_value=fill)
    for given in (values, da.from_array(values, 1)):
        with dask.config.set({"array.chunk-size": chunk_size}):
            result = SEGMENTS.broadcast(given, chunks="auto", fill_value=fill)
        np.testing.assert_array_equal(computed(result), expected, strict=True)


@pytest.mark.parametrize(("ids", "segments"), [([], 0), ([], 3), ([-1, -1, -1], 0), ([1, 0], 2)])
@pytest.mark.parametrize("width", [0, 2])
def test_no_members_segments_or_columns(ids, segments, width):
    groups = fastseg.Segments.from_ids(ids, segments)
    values, data = np.ones((segments, width)), np.ones((len(ids), width))
    assert_same_bits(computed(groups.broadcast(values, chunks=2)), groups.broadcast(values))
    lazy = da.from_array(data, ((0, len(ids), 0), -1))
    assert_same_bits(computed(groups.cumsum(lazy)), groups.cumsum(data))


def test_names_depend_on_the_arguments_alone():
    data = da.ones(4, chunks=2)

    def names(ids=(0, 1, 2, 3), **options):
        groups = fastseg.Segments.from_ids(ids, 4)
        with dask.config.set({"array.chunk-size": "8B"}):
            return {groups.cumsum(data, **options).name, groups.broadcast(data, **options).name}

    assert names() == names()
    assert len(names() | names((0, 0, 2, 3)) | names(fill_value=1)) == 6


@pytest.mark.parametrize(("dtype", "large"), [("float16", 2**11), ("float32", 2**24)])
def test_a_running_total_is_rounded_once(dtype, large):
    data = np.array([large, 1, 1, 1, -large, 1, 1, 1] * 3, dtype)
    groups = fastseg.Segments.from_lengths([24])
    for chunks in (1, 3, 4):
        assert_same_bits(computed(groups.cumsum(da.from_array(data, chunks))), groups.cumsum(data))


@pytest.mark.parametrize("skipna", [False, True])
def test_a_total_that_became_nan_stays_so(skipna):
    data, ids = np.array([1, np.nan, 2, np.inf, -np.inf, 3, 4]), [0, 0, 0, 1, 1, 1, 0]
    expected = reference.Segments.from_ids(ids).cumsum(data, skipna=skipna)
    for chunks in (1, 2, 5):
        result = fastseg.Segments.from_ids(ids).cumsum(da.from_array(data, chunks), skipna=skipna)
        reference.assert_close(computed(result), expected)
