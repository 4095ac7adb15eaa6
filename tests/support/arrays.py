"""The one generator of test arrays: dtypes, values, ids and awkward memory layouts."""

import numpy as np

from tests.reference.accuracy import BFLOAT16, kind

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", BFLOAT16.name, "float32", "float64"]
COMPLEX = ["complex64", "complex128"]
REALS = INTEGERS + FLOATS
NUMBERS = REALS + COMPLEX
DTYPES = ["bool", *NUMBERS]

FLAVORS = ["plain", "ties", "holes", "special"]
SKEWS = ["even", "zipf", "giant", "sparse"]


def values(rng, shape, dtype="float32", flavor="plain", op=None):
    """Draw data: `plain`, with `ties` and zeros, with NaN `holes`, or `special` with infinities.

    Integers span their whole range. For the op "prod" floats are near 1 in magnitude and integers
    are odd, so that long products neither overflow nor collapse to 0.
    """
    dtype, op = np.dtype(dtype), "prod" if op == "cumprod" else op
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if flavor == "ties":
        return np.asarray(rng.integers(0 if dtype.kind == "u" else -1, 2, shape)).astype(dtype)
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        drawn = rng.integers(info.min, info.max, shape, dtype, endpoint=True)
        return np.asarray(drawn | dtype.type(op == "prod"))
    drawn = np.asarray(rng.standard_normal(shape))
    if op == "prod":
        drawn = np.exp(drawn / np.sqrt(drawn.size + 1)) * rng.choice([-1, 1], shape)
    else:
        drawn = 2 * drawn + 0.5
    if dtype.kind == "c":
        drawn = drawn * np.exp(2j * np.pi * rng.random(shape))
    if flavor != "plain":
        odd = [np.nan] if flavor == "holes" else [np.nan, np.inf, -np.inf, -np.inf]
        share = rng.choice([0.02, 0.2, 0.6])
        drawn = np.where(rng.random(shape) < share, rng.choice(odd, shape), drawn)
    return np.asarray(drawn).astype(dtype)


def weights(rng, shape, dtype="float32"):
    """Quarters from -1 to 3: exact in every float dtype, and sometimes summing to zero."""
    return (rng.integers(-4, 13, shape) / 4).astype(dtype)


def ids(rng, shape, segments, skew="even", dropped=0.0):
    """Draw int64 ids in no order; the share `dropped` of them are negative."""
    uniform = np.asarray(rng.random(shape))
    if skew == "zipf":
        drawn = (segments + 1.0) ** uniform - 1
    elif skew == "giant":
        drawn = np.where(rng.random(shape) < 0.95, segments // 2, uniform * segments)
    elif skew == "sparse":
        drawn = rng.integers(0, max(segments, 1), 3)[(uniform * 3).astype(int)]
    else:
        drawn = uniform * segments
    drawn = np.asarray(drawn).astype(np.int64)
    return np.where(rng.random(shape) < dropped, -1 - drawn % 3, drawn)


def sorted_ids(rng, count, segments, skew="even"):
    return np.sort(ids(rng, count, segments, skew))


def ids_of_lengths(lengths):
    return np.repeat(np.arange(len(lengths)), lengths)


def garbage(shape, dtype):
    """An array of bytes that no right result has."""
    array = np.empty(shape, dtype)
    array.reshape(-1).view(np.uint8)[:] = 1 if kind(array.dtype) == "b" else 0x6B
    return array


def _inside(array, shape, index):
    view = garbage(shape, array.dtype)[(*index, ...)]
    view[...] = array
    return view


def _strided(array):
    return _inside(array, [2 * n for n in array.shape], [np.s_[::2]] * array.ndim)


def _padded(array):
    return _inside(array, [n + 2 for n in array.shape], [np.s_[1:-1]] * array.ndim)


def _reversed(array):
    return _inside(array, array.shape, [np.s_[::-1]] * array.ndim)


def _rotated(array):
    return np.moveaxis(np.moveaxis(array, 0, -1).copy(), -1, 0) if array.ndim else array


def _shifted(array, offset):
    memory = np.zeros(array.nbytes + offset, np.uint8)
    view = np.ndarray(array.shape, array.dtype, memory, offset)
    view[...] = array
    return view


def _record_field(array):
    records = np.zeros(array.shape, [("tag", "u1"), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


def _read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def _big_endian(array):
    return array if array.dtype == BFLOAT16 else array.astype(array.dtype.newbyteorder(">"))


LAYOUTS = {
    "contiguous": lambda array: array.copy(),
    "fortran": lambda array: array.copy(order="F"),
    "rotated": _rotated,
    "strided": _strided,
    "padded": _padded,
    "reversed": _reversed,
    "shifted": lambda array: _shifted(array, array.itemsize),
    "unaligned": lambda array: _shifted(array, 1),
    "record_field": _record_field,
    "read_only": _read_only,
    "big_endian": _big_endian,
}
"""Each returns the same values in another layout. For broadcast arrays, see `repeated`."""

WRITABLE_LAYOUTS = ["contiguous", "fortran", "rotated", "strided", "padded", "reversed", "shifted"]


def repeated(array, axis):
    """The first slice along `axis`, repeated with a stride of zero."""
    return np.broadcast_to(array[(slice(None),) * axis + (slice(1),)], array.shape)


def colliding_words(count):
    """These undo the steps of the kernels' `scramble`, so their hashes are 0, 1, 2 and so on."""
    words = np.arange(count, dtype=np.uint64) * np.uint64(pow(0xC2B2AE3D27D4EB4F, -1, 2**64))
    words ^= words >> 29 ^ words >> 58
    words *= np.uint64(pow(0x9E3779B97F4A7C15, -1, 2**64))
    return words ^ words >> 32
