"""Reshape propagation: moves reshapes from between `linalg.generic` ops, so that consumers read producers directly."""

from nestjit.ir.core import Op
from nestjit.transforms.canonicalize import FOLD_PATTERNS, apply_patterns_and_deduplicate_constants
from nestjit.transforms.reshapes.chains import CHAIN_PATTERNS
from nestjit.transforms.reshapes.splitting import EAGER_SPLITTING, split_loops
from nestjit.transforms.reshapes.unit_dimensions import UNIT_PATTERNS
from nestjit.transforms.rewriter import PatternSet, Rewriter

__all__ = ["drop_unit_dimensions", "propagate_reshapes", "split_loops"]


def drop_unit_dimensions(root: Op, rewriter: Rewriter) -> None:
    apply_patterns_and_deduplicate_constants(root, PatternSet(FOLD_PATTERNS, CHAIN_PATTERNS, UNIT_PATTERNS), rewriter)


def propagate_reshapes(root: Op, rewriter: Rewriter) -> None:
    """Drop unit dimensions, then split loops until reshapes remain only at ops that block their propagation."""
    drop_unit_dimensions(root, rewriter)
    apply_patterns_and_deduplicate_constants(root, PatternSet(FOLD_PATTERNS, CHAIN_PATTERNS, EAGER_SPLITTING), rewriter)
