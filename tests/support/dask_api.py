"""The fastseg API on randomly chunked Dask arrays, taking and returning NumPy."""

import functools
import inspect
import math
import re

import dask
import dask.array as da
import numpy as np

import fastseg
from tests.support.operations import PUBLIC, TRAITS


def nothing_is_computed():
    def refuse(*args, **kwargs):
        raise AssertionError("a Dask array was computed")

    return dask.config.set(scheduler=refuse)


def random_chunks(rng, array, most=3):
    """Cut the first axis into up to `most` chunks and the others into two, some perhaps empty."""
    chunks = []
    for axis, extent in enumerate(array.shape):
        cuts = np.sort(rng.integers(0, extent + 1, rng.integers(most if axis == 0 else 2)))
        chunks.append(tuple(np.diff([0, *cuts, extent]).tolist()))
    return da.from_array(array, tuple(chunks))


def computed(result):
    """Compute a lazy result, and hold each block to the dtype and shape that it promised."""
    arrays = result if isinstance(result, list | tuple) else [result]
    assert all(isinstance(array, da.Array) for array in arrays)
    keys = [list(dask.core.flatten(array.__dask_keys__())) for array in arrays]
    values = []
    for array, own in zip(arrays, keys, strict=True):
        persisted = array.persist(scheduler="sync")
        for key in own:
            block = persisted.dask[key]
            promised = [lengths[n] for lengths, n in zip(array.chunks, key[1:], strict=True)]
            assert block.dtype == array.dtype
            assert all(a == b or math.isnan(b) for a, b in zip(block.shape, promised, strict=True))
        values.append(persisted.compute(scheduler="sync"))
    return type(result)(values) if arrays is result else values[0]


class DaskApi:
    """Makes the data lazy, and the other arrays too if `lazy_ids`. It rechunks if it is told to."""

    def __init__(self, rng, lazy_ids=True, target=fastseg):
        self.rng = rng
        self.lazy_ids = lazy_ids
        self.target = target

    def __getattr__(self, name):
        member = getattr(self.target, name)
        if name == "Segments":
            return DaskApi(self.rng, self.lazy_ids, member)
        if name.startswith("from_"):
            return lambda *a, **k: DaskApi(self.rng, self.lazy_ids, member(*a, **k))
        return functools.partial(self._call, member) if callable(member) else member

    def _call(self, function, *args, **kwargs):
        arguments = inspect.signature(function).bind(*args, **kwargs).arguments
        for name, value in arguments.items():
            is_array = name in PUBLIC[function.__name__].arrays and isinstance(value, np.ndarray)
            if name in TRAITS[function.__name__].data or (self.lazy_ids and is_array):
                arguments[name] = random_chunks(self.rng, np.asarray(value), most=6)
        with nothing_is_computed():
            result = following_advice(function, arguments)
        return computed(result)


def following_advice(function, arguments):
    try:
        return function(**arguments)
    except fastseg.InvalidArgumentError as error:
        advice = re.search(r"pass (\w+)\.rechunk\(\{(\d+): -1\}\)", str(error))
        if advice is None:
            raise
    name, axis = advice[1], int(advice[2])
    return following_advice(function, arguments | {name: arguments[name].rechunk({axis: -1})})
