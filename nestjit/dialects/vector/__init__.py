"""The vector dialect, for vectors of fixed length."""

from nestjit.dialects.vector import legacy_syntax, masks, memory, reductions, values

_DEFINITION_MODULES = (legacy_syntax, masks, memory, reductions, values)
"""Importing these defines their ops. The reference forces the import under `-X lazy_imports=all`."""
