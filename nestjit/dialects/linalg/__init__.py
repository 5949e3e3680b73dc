"""The linalg dialect. Passes access its ops through `nestjit.dialects.structured`."""

from nestjit.dialects.linalg import generic, legacy_syntax, named, relayout

_DEFINITION_MODULES = (generic, legacy_syntax, named, relayout)
"""Importing these defines their ops. The reference forces the import under `-X lazy_imports=all`."""
