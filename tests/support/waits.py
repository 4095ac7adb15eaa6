"""Counts the host's waits for the GPU, in the same way on the emulator and on real CuPy."""

import contextlib
from unittest import mock


@contextlib.contextmanager
def count_waits(cupy):
    """Yield a list that gains an item at each wait.

    Reading an array's values synchronises a stream. Real CuPy's `Device` cannot be patched.
    """
    waits = []

    def counted(synchronize):
        def method(self):
            waits.append(self)
            return synchronize(self)

        return method

    with contextlib.ExitStack() as patches:
        for owner in (cupy.cuda.Stream, cupy.cuda.Event, cupy.cuda.Device):
            if owner.__module__ != "cupy.cuda.device":
                method = counted(owner.synchronize)
                patches.enter_context(mock.patch.object(owner, "synchronize", method))
        yield waits
