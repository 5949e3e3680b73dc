"""The handlers of the vector dialect. A vector is a NumPy array that no op modifies."""

from nestjit.reference.vector import memory, reductions, values

_HANDLER_MODULES = (memory, reductions, values)
"""Importing these registers their handlers. The reference forces the import under `-X lazy_imports=all`."""
