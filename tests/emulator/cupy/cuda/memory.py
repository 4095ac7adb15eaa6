"""The error for a failed allocation."""

from ...errors import OutOfMemoryError

__all__ = ["OutOfMemoryError"]
