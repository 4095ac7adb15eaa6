"""The emulator's own error, and those of CuPy's that it can raise."""


class KernelError(AssertionError):
    """Work that a GPU would refuse, crash on, or leave undefined."""


class CompileException(Exception):
    """CUDA source does not compile."""


class OutOfMemoryError(MemoryError):
    """An allocation is larger than the device."""
