"""Reads a kernel's signature, and checks launch arguments against it, which CuPy never does."""

import ctypes
from typing import NamedTuple

import numpy as np

from . import memory
from .errors import KernelError

_NOTE = ctypes.CFUNCTYPE(None, ctypes.c_char, ctypes.c_char, ctypes.c_int)
_KIND_NAMES = {"b": "bool", "i": "integer", "u": "integer", "f": "float", "V": "struct"}


class Parameter(NamedTuple):
    """A parameter or a field; `native/entry.h` explains the letters."""

    role: str
    kind: str
    size: int
    fields: list

    @property
    def is_pointer(self):
        return self.role in "rw"

    def __str__(self):
        value = f"{_KIND_NAMES[self.kind]} of {self.size} bytes"
        return f"pointer to {value}" if self.is_pointer else value


def read_signature(describe):
    """List the parameters that a compiled kernel's `describe` reports."""
    lists = [[]]

    def note(role, kind, size):
        if role == b"}":
            lists.pop()
            return
        parameter = Parameter(role.decode(), kind.decode(), size, [])
        lists[-1].append(parameter)
        if role == b"{":
            lists.append(parameter.fields)

    describe(_NOTE(note))
    return lists[0]


def check_elements(parameter, dtype):
    """Check an array's dtype. Pointers to unsigned words and to structs may address any."""
    if parameter.kind == "f":
        fits = dtype.kind in "fc" and np.finfo(dtype).bits == 8 * parameter.size
    else:
        fits = parameter.kind in "uV" or (dtype.kind in "biu" and dtype.itemsize == parameter.size)
    if not parameter.is_pointer or not fits:
        raise KernelError(f"expected {parameter}, got an array of {dtype}")


def _flatten(dtype, offset=0):
    """Yield the dtype and offset of each scalar within a dtype."""
    if dtype.names:
        for name in dtype.names:
            field, start = dtype.fields[name][:2]
            yield from _flatten(field, offset + start)
    elif dtype.shape or dtype.kind == "c":
        element = dtype.base if dtype.shape else np.finfo(dtype).dtype
        for start in range(0, dtype.itemsize, element.itemsize):
            yield from _flatten(element, offset + start)
    else:
        yield dtype, offset


def _check_scalar(parameter, dtype):
    if parameter.is_pointer:
        fits = dtype.kind in "iu" and dtype.itemsize == 8
    else:
        kinds = {"b": "biu", "i": "iu", "u": "biu", "f": "f"}.get(parameter.kind, dtype.kind)
        fits = dtype.kind in kinds and dtype.itemsize == parameter.size
    if not fits:
        raise KernelError(f"expected {parameter}, got {dtype}")


def pointer_offsets(parameter, dtype):
    """Check a value's dtype, and list the offset of each pointer in it beside its parameter."""
    _check_scalar(parameter, dtype)
    if parameter.role != "{":
        return [(0, parameter)] if parameter.is_pointer else []
    if not dtype.names:  # plain bytes, which must be 8-byte fields
        kinds = [
            "f8" if field.kind == "f" and not field.is_pointer else "i8"
            for field in parameter.fields
        ]
        dtype = np.dtype([("", kind) for kind in kinds])
    scalars = list(_flatten(dtype))
    if len(scalars) != len(parameter.fields):
        raise KernelError(f"expected {len(parameter.fields)} fields, got {dtype}")
    pointers = []
    for field, (scalar, offset) in zip(parameter.fields, scalars, strict=True):
        _check_scalar(field, scalar)
        if offset % scalar.itemsize:
            raise KernelError(f"the field at byte {offset} lacks C's padding, in {dtype}")
        if field.is_pointer:
            pointers.append((offset, field))
    return pointers


def allocations_in(value, pointers):
    """Yield the allocation behind each non-null pointer in some bytes, and whether it is const."""
    for offset, parameter in pointers:
        if address := int.from_bytes(value[offset : offset + 8], "little"):
            allocation = memory.allocation_at(address)
            if allocation is None:
                raise KernelError(f"{address:#x} is not in device memory: a host or freed array?")
            yield allocation, parameter.role == "r"
