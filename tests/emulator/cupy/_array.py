"""The array: a NumPy view of device memory, behind CuPy's interface and refusals."""

import math
import operator
import sys
from typing import NamedTuple

import numpy as np

from .. import memory, timeline
from .cuda import Device, MemoryPointer, alloc, get_current_stream

PYTHON_SCALARS = (bool, int, float, complex)
REAL_ONLY = (np.logical_and, np.logical_or, np.logical_not)


class Flags(NamedTuple):
    c_contiguous: bool
    f_contiguous: bool
    owndata: bool


def is_number(dtype):
    return dtype.char in "?bhilqBHILQefdFD" or dtype.name == "bfloat16"


def check_storable(dtype):
    """Refuse dtypes that CuPy cannot allocate. It allows numbers, and records without objects."""
    is_record = dtype.type is np.void and dtype.itemsize and not dtype.hasobject
    if not (is_number(dtype) or is_record) or dtype.byteorder == ">":
        raise ValueError(f"Unsupported dtype {dtype}")


def _check_copyable(array):
    """CuPy copies a strided array with a kernel, which needs each field of a record aligned."""
    fields = (array.dtype.fields or {}).values()
    is_packed = any(offset % field.alignment for field, offset, *_ in fields)
    if is_packed and not array.flags.c_contiguous:
        raise ValueError(f"The dtype {array.dtype} is not aligned, as the GPU requires")


def require_array(value):
    if not isinstance(value, ndarray):
        raise TypeError(f"expected cupy.ndarray, got {type(value).__name__}")
    return value


def run(operands, out=None):
    """Account for a built-in kernel on the current stream, and return its operands for NumPy."""
    device_id = timeline.current.device_id
    arrays = [operand for operand in (*operands, out) if isinstance(operand, ndarray)]
    for array in arrays:
        if array._memory.device_id != device_id:
            raise ValueError(
                f"The device where the array resides ({array._memory.device_id}) is different "
                f"from the current device ({device_id})."
            )
    for operand in operands:
        if not isinstance(operand, ndarray | np.generic) and type(operand) not in PYTHON_SCALARS:
            raise TypeError(f"Unsupported type {type(operand)}")
    writes = [] if out is None else [require_array(out)._memory]
    memory.enqueue(timeline.current_queue(device_id), [array._memory for array in arrays], writes)
    return [operand._host if isinstance(operand, ndarray) else operand for operand in operands]


def upload(values, order="K"):
    """Copy NumPy values to a new array, whose axes keep their order in memory under "K"."""
    values = np.asarray(values)
    if order == "K" and not values.flags.c_contiguous:
        axes = np.argsort([-abs(stride) for stride in values.strides], kind="stable")
        return upload(values.transpose(axes), "C").transpose(np.argsort(axes).tolist())
    array = ndarray(values.shape, values.dtype, order="F" if order == "F" else "C")
    run([], array)
    array._host[...] = values
    return array


def _has_loop(function, dtype):
    return function not in REAL_ONLY if dtype.kind == "c" else is_number(dtype)


def compute(function, *operands, out=None, **keywords):
    """Emulate a built-in kernel with NumPy. Like a GPU, it gives no floating-point warnings."""
    for operand in operands:
        if isinstance(operand, ndarray) and not _has_loop(function, operand.dtype):
            raise TypeError(f"Wrong type ({operand.dtype}) of arguments")
    values = run(operands, out)
    with np.errstate(all="ignore"):
        if out is None:
            return upload(function(*values, **keywords), "C")
        function(*values, out=out._host, **keywords)
    return out


class ndarray:
    """An array on an emulated GPU."""

    __module__ = "cupy"
    __slots__ = ("_host", "_memory", "_wrapper", "base")
    __array_priority__ = 100
    __hash__ = None

    def __init__(self, shape, dtype=float, memptr=None, strides=None, order="C"):
        shape = tuple(map(operator.index, shape if np.iterable(shape) else [shape]))
        dtype = np.dtype(dtype)
        check_storable(dtype)
        if min(shape, default=0) < 0:
            raise ValueError("Negative dimensions are not allowed")
        memptr = memptr or alloc(math.prod(shape) * dtype.itemsize)
        self._memory, self._wrapper = memptr._allocation, memptr.mem
        offset = memptr.ptr - self._memory.ptr
        self._host = np.ndarray(shape, dtype, self._memory.bytes, offset, strides, order)
        self.base = None

    def _view(self, host):
        view = object.__new__(ndarray)
        view._host = host
        view._memory, view._wrapper = self._memory, self._wrapper
        view.base = self if self.base is None else self.base
        return view

    shape = property(lambda self: self._host.shape)
    strides = property(lambda self: self._host.strides)
    dtype = property(lambda self: self._host.dtype)
    ndim = property(lambda self: self._host.ndim)
    size = property(lambda self: self._host.size)
    itemsize = property(lambda self: self._host.itemsize)
    nbytes = property(lambda self: self._host.nbytes)
    device = property(lambda self: Device(self._memory.device_id))
    T = property(lambda self: self.transpose())
    real = property(lambda self: self._view(self._host.real))

    @property
    def imag(self):
        return self._view(self._host.imag) if self.dtype.kind == "c" else compute(np.imag, self)

    @property
    def flags(self):
        flags = self._host.flags
        return Flags(flags.c_contiguous, flags.f_contiguous, self.base is None)

    @property
    def data(self):
        address = self._host.ctypes.data if self._memory.bytes.size else 0
        return MemoryPointer(self._wrapper, address - self._wrapper.ptr)

    def __len__(self):
        return len(self._host)

    # Reading values waits for the GPU.

    def get(self):
        if self.size:
            stream = get_current_stream()
            with self.device:
                if not (self.flags.c_contiguous or self.flags.f_contiguous):
                    with stream:  # whose exit forgets a stream that was chosen with `use`
                        self.copy()
                memory.enqueue(stream._queue, reads=[self._memory])
                stream.synchronize()
        return self._host.copy()

    def item(self):
        return self.get().item()

    def tolist(self):
        return self.get().tolist()

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def __complex__(self):
        return complex(self.get())

    def __repr__(self):
        return repr(self._host)

    def __reduce__(self):
        return upload, (self.get(),)

    def __array__(self, dtype=None, copy=None):
        raise TypeError(
            "Implicit conversion to a NumPy array is not allowed. "
            "Please use `.get()` to construct a NumPy array explicitly."
        )

    # NumPy's functions pass the call on to CuPy's of the same name.

    def __array_ufunc__(self, ufunc, method, *inputs, out=(None,), **keywords):
        function = getattr(sys.modules[__package__], ufunc.__name__, None)
        if function is None or method != "__call__":
            return NotImplemented
        if ufunc.__name__.startswith(("less", "greater", "equal", "not_equal")):
            # NumPy turns the scalar on the left of a comparison into an array.
            inputs = [x.item() if type(x) is np.ndarray and not x.ndim else x for x in inputs]
        return function(*inputs, out=out[0], **keywords)

    def __array_function__(self, func, types, args, kwargs):
        function = getattr(sys.modules[__package__], func.__name__, func)
        return NotImplemented if function is func else function(*args, **kwargs)

    # Views.

    def view(self, dtype=None):
        return self._view(self._host.view(self.dtype if dtype is None else dtype))

    def transpose(self, *axes):
        return self._view(self._host.transpose(*axes))

    def swapaxes(self, axis1, axis2):
        return self._view(self._host.swapaxes(axis1, axis2))

    def squeeze(self, axis=None):
        return self._view(self._host.squeeze(axis))

    def reshape(self, *shape, order="C", copy=None):
        host = self._host.reshape(*shape, order=order, copy=copy)
        if self.size == 0 or np.may_share_memory(host, self._host):
            return self._view(host)
        run([self])
        return upload(host, order)

    def ravel(self, order="C"):
        return self.reshape(-1, order=order)

    # Copies.

    def astype(self, dtype, order="K", *, copy=True):
        if self.dtype != dtype and not (is_number(self.dtype) and is_number(np.dtype(dtype))):
            check_storable(np.dtype(dtype))
            raise TypeError(f"Cannot cast {self.dtype} to {np.dtype(dtype)}")
        with np.errstate(all="ignore"):
            host = self._host.astype(dtype, order, copy=False)
        if host is self._host and not copy:
            return self
        _check_copyable(self)
        run([self])
        return upload(host, order)

    def copy(self, order="C"):
        # This is the only operation that may read another device's memory.
        _check_copyable(self)
        memory.enqueue(timeline.current_queue(timeline.current.device_id), reads=[self._memory])
        return upload(self._host, order)

    def take(self, indices, axis=None):
        indices = indices if isinstance(indices, ndarray) else upload(indices)
        return compute(np.take, self, indices, axis=axis, mode="wrap")

    def repeat(self, repeats, axis=None):
        return compute(np.repeat, self, repeats=operator.index(repeats), axis=axis)

    def fill(self, value):
        if np.ndim(value):
            raise ValueError("non-scalar numpy.ndarray cannot be used for fill")
        self[...] = value if isinstance(value, ndarray) else upload(np.asarray(value, self.dtype))

    # Indexing.

    def _index(self, key):
        """Return a NumPy key that never gives a scalar, and whether that key gives a view."""
        parts = list(key) if isinstance(key, tuple) else [key]
        is_basic = not any(isinstance(part, ndarray | np.ndarray | list) for part in parts)
        for place, part in enumerate(parts):
            if isinstance(part, ndarray):
                # A mask must be counted on the host.
                parts[place] = part.get() if part.dtype == bool else run([part])[0]
        has_ellipsis = any(part is Ellipsis for part in parts)
        return tuple(parts if has_ellipsis else [*parts, ...]), is_basic

    def __getitem__(self, key):
        key, is_basic = self._index(key)
        return self._view(self._host[key]) if is_basic else upload(run([self])[0][key], "C")

    def __setitem__(self, key, value):
        key, is_basic = self._index(key)
        if not isinstance(value, ndarray):
            if is_basic:
                return self[key].fill(value)
            value = upload(np.asarray(value, self.dtype))
        with np.errstate(all="ignore"):
            self._host[key] = run([value], self)[0]

    def __iter__(self):
        return (self[row] for row in range(len(self)))

    # Arithmetic; the operators follow the class.

    def conj(self):
        return compute(np.conjugate, self) if self.dtype.kind == "c" else self

    def argsort(self, axis=-1, kind=None):
        if kind not in (None, "stable"):
            raise ValueError("kind can only be None or 'stable'")
        return compute(np.argsort, self, axis=axis, kind="stable")

    def cumsum(self, axis=None, dtype=None, out=None):
        return compute(np.cumsum, self, axis=axis, dtype=dtype, out=out)

    def sum(self, axis=None, dtype=None, out=None, keepdims=False):
        return compute(np.sum, self, axis=axis, dtype=dtype, out=out, keepdims=keepdims)


def _reduction(function):
    def method(self, axis=None, out=None, keepdims=False):
        return compute(function, self, axis=axis, out=out, keepdims=keepdims)

    return method


def _add_operators(name, ufunc):
    setattr(ndarray, f"__{name}__", lambda *operands: compute(ufunc, *operands))
    if hasattr(np.ndarray, f"__i{name}__"):
        setattr(ndarray, f"__r{name}__", lambda self, other: compute(ufunc, other, self))
        setattr(ndarray, f"__i{name}__", lambda self, other: compute(ufunc, self, other, out=self))


OPERATORS = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "neg": np.negative,
    "abs": np.absolute,
    "invert": np.invert,
}
for _name, _ufunc in OPERATORS.items():
    _add_operators(_name, _ufunc)
for _name in ("min", "max", "any", "all"):
    setattr(ndarray, _name, _reduction(getattr(np, _name)))
