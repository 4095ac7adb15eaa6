"""The primitives that every backend provides, and the CPU's."""
