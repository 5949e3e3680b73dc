"""The transform dialect. `nestjit.script` interprets its ops."""

from nestjit.dialects.transform import control, lowering, matchers, patterns, rewrites

_DEFINITION_MODULES = (control, lowering, matchers, patterns, rewrites)
"""Importing these defines their ops. The reference forces the import under `-X lazy_imports=all`."""
