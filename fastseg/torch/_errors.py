"""The error for a bad value or shape, where the call that is replaced raises another type."""

from fastseg import InvalidArgumentError


class ArgumentError(InvalidArgumentError, RuntimeError, IndexError):
    """Handlers written for fastseg catch it, and so do those written for torch."""
