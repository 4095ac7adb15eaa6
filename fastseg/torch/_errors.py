"""The error for a bad value or shape, where the call that is replaced raises a `RuntimeError`."""

from fastseg import InvalidArgumentError


class ArgumentError(InvalidArgumentError, RuntimeError):
    """Handlers written for fastseg catch it, and so do those written for torch."""
