"""Carry NumPy arguments to a backend and results back, so that one test serves them all."""

import functools
import importlib

import numpy as np


class Host:
    name = "cpu"

    def array(self, array):
        return np.asarray(array)

    def numpy(self, result):
        assert isinstance(result, np.ndarray | np.generic), type(result)
        return result

    def size(self, full, emulated):
        """Choose a large test's size: the emulator is about a hundred times slower."""
        return full


class Device:
    def __init__(self, name):
        self.name = name
        self.cupy = importlib.import_module("cupy")

    def array(self, array):
        """Copy to the device, keeping the strides and the offset from a 16-byte boundary."""
        array = np.asarray(array)
        steps_fit = all(stride % array.itemsize == 0 for stride in array.strides)
        if not (array.dtype.isnative and array.flags.aligned and steps_fit):
            array = np.array(array, array.dtype.newbyteorder("="), order="C")
        lead = array.ctypes.data % 16 // array.itemsize
        if array.size <= 1 or (array.flags.c_contiguous and lead == 0):
            return self.cupy.asarray(array.copy())
        flips = tuple(slice(None, None, -1 if stride < 0 else 1) for stride in array.strides)
        rising = array[flips]
        span = 1 + np.dot(np.array(rising.shape) - 1, rising.strides) // array.itemsize
        memory = np.zeros(lead + span, array.dtype)
        host_view = np.ndarray(
            rising.shape, array.dtype, memory, lead * array.itemsize, rising.strides
        )
        host_view[...] = rising
        memory = self.cupy.asarray(memory)[lead:]
        return self.cupy.ndarray(rising.shape, array.dtype, memory.data, rising.strides)[flips]

    def numpy(self, result):
        assert isinstance(result, self.cupy.ndarray), type(result)
        return result.get()

    def size(self, full, emulated):
        return emulated if self.name == "emulator" else full


class DeviceApi:
    """Stands for the fastseg module, the `Segments` class or one of its instances."""

    def __init__(self, target, device):
        self.target = target
        self.device = device

    def __getattr__(self, name):
        value = getattr(self.target, name)
        if name == "Segments":
            return DeviceApi(value, self.device)
        if isinstance(value, type) or not callable(value) or name == "from_keys":
            return value
        return self._wrap(value)

    def _wrap(self, function):
        @functools.wraps(function)
        def call(*args, **kwargs):
            moved = []
            device_args = [self._send(value, moved) for value in args]
            device_kwargs = {key: self._send(value, moved) for key, value in kwargs.items()}
            out = kwargs.get("out")
            outs = list(out) if isinstance(out, tuple | list) else [out]
            try:
                result = function(*device_args, **device_kwargs)
            finally:
                for host, copy, before in moved:
                    if any(host is each for each in outs):
                        host[...] = copy.get()
                    else:
                        assert copy.get().tobytes() == before, "an input was changed"
            if isinstance(out, tuple | list):
                assert all(a is b for a, b in zip(result, device_kwargs["out"], strict=True))
                return tuple(out)
            if out is not None:
                assert result is device_kwargs["out"]
                return out
            return self._fetch(result)

        call.on_device = function
        return call

    def _send(self, value, moved):
        if type(value) is np.ndarray:
            copy = self.device.array(value)
            moved.append((value, copy, copy.get().tobytes()))
            return copy
        if type(value) in (list, tuple):
            return type(value)(self._send(item, moved) for item in value)
        return getattr(value, "on_device", value)

    def _fetch(self, result):
        if type(result).__name__ == "Segments":
            return DeviceApi(result, self.device)
        if isinstance(result, list | tuple):
            items = [self._fetch(item) for item in result]
            return items if isinstance(result, list) else tuple(items)
        if callable(result):
            return self._wrap(result)
        if result is None or isinstance(result, int):
            return result
        return self.device.numpy(result)
