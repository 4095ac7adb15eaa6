"""Allocation's error."""

from ...errors import OutOfMemoryError

__all__ = ["OutOfMemoryError"]
