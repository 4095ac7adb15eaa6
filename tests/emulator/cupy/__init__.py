"""The part of CuPy 14 that fastseg uses. Add to it only what the real one has."""

import numpy as _np

from .. import timeline as _timeline
from . import cuda as cuda
from ._array import OPERATORS as _OPERATORS
from ._array import compute as _compute
from ._array import ndarray
from ._array import require_array as _require_array
from ._array import run as _run
from ._array import upload as _upload
from ._raw import RawKernel as RawKernel

__version__ = "14.0.0+emulated"

_SHARED_WITH_NUMPY = """
    bool_ int8 int16 int32 int64 uint8 uint16 uint32 uint64 intp float16 float32 float64
    complex64 complex128 dtype finfo iinfo inf nan newaxis broadcast_shapes
"""
_UFUNCS = """
    isnan isinf isfinite sqrt square exp log log1p sign minimum maximum conj conjugate abs
    logical_and logical_or logical_not true_divide floor ceil rint hypot
"""
_METHODS = "transpose swapaxes squeeze ravel copy take repeat argsort cumsum sum min max any all"


def _ufunc(numpy_ufunc):
    def function(*args, out=None, dtype=None):
        if len(args) > numpy_ufunc.nin:
            *args, out = args
        return _compute(numpy_ufunc, *args, out=out, dtype=dtype)

    return function


def _method(name):
    return lambda a, *args, **kwargs: getattr(_require_array(a), name)(*args, **kwargs)


globals().update({name: getattr(_np, name) for name in _SHARED_WITH_NUMPY.split()})
globals().update({name: _ufunc(getattr(_np, name)) for name in _UFUNCS.split()})
globals().update({ufunc.__name__: _ufunc(ufunc) for ufunc in _OPERATORS.values()})
globals().update({name: _method(name) for name in _METHODS.split()})


def is_available():
    return True


def empty(shape, dtype=float, order="C"):
    return ndarray(shape, dtype, order=order)


def zeros(shape, dtype=float, order="C"):
    result = empty(shape, dtype, order)
    _run([], result)
    result._memory.bytes.fill(0)
    return result


def ones(shape, dtype=float, order="C"):
    return full(shape, 1, dtype, order)


def full(shape, fill_value, dtype=None, order="C"):
    if dtype is None:
        dtype = getattr(fill_value, "dtype", type(fill_value))
    result = empty(shape, dtype, order)
    copyto(result, fill_value, casting="unsafe")
    return result


def empty_like(prototype, dtype=None):
    like = _np.empty_like(_require_array(prototype)._host, dtype)
    result = _upload(like)
    result._memory.bytes.fill(result._memory._poison)
    return result


def zeros_like(a, dtype=None):
    return _upload(_np.zeros_like(_require_array(a)._host, dtype))


def arange(start, stop=None, step=1, dtype=None):
    return _upload(_np.arange(start, stop, step, dtype))


def array(obj, dtype=None, copy=True, order="K"):
    order = order or "K"
    if isinstance(obj, ndarray):
        if obj.device.id != _timeline.current.device_id:
            obj = obj.copy(order)
        return obj.astype(obj.dtype if dtype is None else dtype, order, copy=copy)
    host = _np.asarray(obj, dtype)
    if order == "K":
        order = "F" if host.flags.fnc else "C"
    return _upload(host.astype(host.dtype.newbyteorder("="), copy=False), order)


def asarray(a, dtype=None, order=None):
    return array(a, dtype, None, order)


def ascontiguousarray(a, dtype=None):
    result = _require_array(a).astype(a.dtype if dtype is None else dtype, "C", copy=False)
    return result if result.ndim else result.reshape(1)


def asnumpy(a):
    return a.get() if isinstance(a, ndarray) else _np.asarray(a)


def copyto(dst, src, casting="same_kind", where=None):
    if isinstance(src, _np.ndarray) and src.size == 1:
        src = src.reshape(())[()]
    with _np.errstate(all="ignore"):
        src, where = _run([src, True if where is None else where], dst)
        _np.copyto(dst._host, src, casting=casting, where=where)


def ndim(a):
    return _np.ndim(a._host if isinstance(a, ndarray) else a)


def shape(a):
    return _np.shape(a._host if isinstance(a, ndarray) else a)


def reshape(a, shape, /, order="C", *, copy=None):  # CuPy 14.3 renamed the second
    return _require_array(a).reshape(shape, order=order, copy=copy)


def moveaxis(a, source, destination):
    return _require_array(a)._view(_np.moveaxis(a._host, source, destination))


def expand_dims(a, axis):
    return _require_array(a)._view(_np.expand_dims(a._host, axis))


def broadcast_to(array, shape):
    host = _np.broadcast_to(_require_array(array)._host, shape)
    host.flags.writeable = True  # CuPy has no read-only arrays
    return array._view(host)


def may_share_memory(a, b):
    """Like CuPy's, it sees no overlap between arrays that wrap the same bytes separately."""
    is_one_memory = _require_array(a).data.mem is _require_array(b).data.mem
    return is_one_memory and _np.may_share_memory(a._host, b._host)


def where(condition, x, y):
    result = _compute(_np.where, _require_array(condition), x, y)
    # CuPy has no bfloat16 loop for this, so it takes the next one that fits.
    return result.astype(_np.float32) if result.dtype.name == "bfloat16" else result


def flatnonzero(a):
    return _upload(_np.flatnonzero(_require_array(a).get()))  # which waits, as CuPy's does


def concatenate(tup, axis=0, *, dtype=None):
    arrays = [_require_array(part) for part in tup]
    return _upload(_np.concatenate(_run(arrays), axis, dtype=dtype), "C")


def stack(tup, axis=0):
    return concatenate([expand_dims(part, axis) for part in tup], axis)


def diff(a, n=1, axis=-1):
    return _compute(_np.diff, _require_array(a), n=n, axis=axis)
