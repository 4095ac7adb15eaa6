"""`Segments`: the class, its constructors, keys and stored state."""

from .segments import Segments

__all__ = ["Segments"]
