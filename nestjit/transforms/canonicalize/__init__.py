"""The `canonicalize` pass: local simplifications, in pattern sets indexed by root op.

`FOLD_PATTERNS` only replace an op with constants or existing values, or update it in place.
`CANONICALIZATION_PATTERNS` contains all patterns.
"""

from nestjit.ir.core import Op
from nestjit.transforms.canonicalize.affine import AFFINE_PATTERNS
from nestjit.transforms.canonicalize.arith import ARITH_FOLDS, ARITH_PATTERNS
from nestjit.transforms.canonicalize.branches import BRANCH_PATTERNS
from nestjit.transforms.canonicalize.complex import COMPLEX_FOLDS
from nestjit.transforms.canonicalize.constants import CONSTANT_FOLDS, deduplicate_constants
from nestjit.transforms.canonicalize.data_movement import DATA_MOVEMENT_PATTERNS
from nestjit.transforms.canonicalize.elements import ELEMENT_PATTERNS
from nestjit.transforms.canonicalize.iter_args import ITER_ARG_PATTERNS
from nestjit.transforms.canonicalize.linalg import STRUCTURED_PATTERNS
from nestjit.transforms.canonicalize.linearize import LINEARIZE_PATTERNS
from nestjit.transforms.canonicalize.loops import LOOP_PATTERNS
from nestjit.transforms.canonicalize.packing import PACKING_PATTERNS
from nestjit.transforms.canonicalize.reshapes import RESHAPE_PATTERNS
from nestjit.transforms.canonicalize.shapes import SHAPE_FOLDS, SHAPE_PATTERNS
from nestjit.transforms.canonicalize.slices import SLICE_PATTERNS
from nestjit.transforms.canonicalize.transfers import FORWARDING_PATTERNS
from nestjit.transforms.canonicalize.vector import VECTOR_PATTERNS
from nestjit.transforms.rewriter import PatternSet, Rewriter, apply_patterns

FOLD_PATTERNS = PatternSet(CONSTANT_FOLDS, ARITH_FOLDS, COMPLEX_FOLDS, AFFINE_PATTERNS, SHAPE_FOLDS)
CANONICALIZATION_PATTERNS = PatternSet(
    FOLD_PATTERNS, ARITH_PATTERNS, LINEARIZE_PATTERNS, SHAPE_PATTERNS, ELEMENT_PATTERNS, SLICE_PATTERNS,
    RESHAPE_PATTERNS, DATA_MOVEMENT_PATTERNS, PACKING_PATTERNS, STRUCTURED_PATTERNS, LOOP_PATTERNS, ITER_ARG_PATTERNS,
    BRANCH_PATTERNS, VECTOR_PATTERNS, FORWARDING_PATTERNS,
)  # fmt: skip


def apply_patterns_and_deduplicate_constants(root: Op, patterns: PatternSet, rewriter: Rewriter) -> None:
    """Apply `patterns` within `root`, and deduplicate and hoist constants to the entry of their function."""
    deduplicate_constants(root, rewriter)
    # Merging equal constants may enable more patterns.
    apply_patterns(root, patterns, rewriter, lambda: deduplicate_constants(root, rewriter))


def canonicalize(root: Op, rewriter: Rewriter) -> None:
    apply_patterns_and_deduplicate_constants(root, CANONICALIZATION_PATTERNS, rewriter)
