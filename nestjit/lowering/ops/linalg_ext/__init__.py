"""The lowering rules of scan, scatter, sort and topk."""

from nestjit.lowering.ops.linalg_ext import scan, scatter, sort, topk

_RULE_MODULES = (scan, scatter, sort, topk)
"""Importing these registers their rules. The reference forces the import under `-X lazy_imports=all`."""
