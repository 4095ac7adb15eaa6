"""The CUDA runtime's device queries."""

from ... import timeline as _timeline


class CUDARuntimeError(RuntimeError):
    """A CUDA call failed."""


def getDeviceCount():
    return _timeline.DEVICE_COUNT


def getDevice():
    return _timeline.current.device_id


def setDevice(device):
    if not 0 <= device < getDeviceCount():
        raise CUDARuntimeError("cudaErrorInvalidDevice")
    _timeline.current.device_id = device


def getDeviceProperties(device):
    return {"name": b"Emulated GPU", "major": 8, "minor": 0}
