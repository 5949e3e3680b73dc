"""`transform.apply_patterns`, and the sets of patterns that its region can name."""

import warnings
from collections.abc import Callable

from nestjit.ir.attributes import IntegerAttr, as_integer
from nestjit.ir.core import Op
from nestjit.ir.errors import UnsupportedError
from nestjit.script.diagnostics import Remark
from nestjit.script.steps import ResultOps, StepContext, register_step_per_target
from nestjit.syntax import print_op
from nestjit.transforms.bubble import BUBBLE_THROUGH_RESHAPES
from nestjit.transforms.bufferize import create_alloca_patterns
from nestjit.transforms.canonicalize import (
    CANONICALIZATION_PATTERNS,
    FOLD_PATTERNS,
    apply_patterns_and_deduplicate_constants,
)
from nestjit.transforms.cse import eliminate_common_subexpressions
from nestjit.transforms.decompose_patterns import DECOMPOSE_PAD_PATTERNS, DECOMPOSE_RELAYOUT_PATTERNS
from nestjit.transforms.fold_empty import create_fold_empty_patterns
from nestjit.transforms.reshapes.chains import CHAIN_PATTERNS
from nestjit.transforms.reshapes.unit_dimensions import UNIT_PATTERNS
from nestjit.transforms.rewriter import PatternSet
from nestjit.transforms.subset_folding import MEMREF_ALIAS_PATTERNS, NESTED_INSERTION_PATTERNS, TRANSFER_SLICE_PATTERNS
from nestjit.transforms.vectorize.contractions import CONTRACTION_PATTERNS
from nestjit.transforms.vectorize.patterns import MASK_PATTERNS, PAD_PATTERNS

_MAX_CSE_ITERATIONS = 10
PATTERN_SETS: dict[str, Callable[[Op], PatternSet]] = {
    "canonicalization": lambda _: CANONICALIZATION_PATTERNS,
    "linalg.tiling_canonicalization": lambda _: CANONICALIZATION_PATTERNS,
    "tensor.bubble_up_extract_slice": lambda _: BUBBLE_THROUGH_RESHAPES,
    "tensor.fold_tensor_empty": lambda op: create_fold_empty_patterns(
        op.attributes.get("fold_single_use_only") is True
    ),
    "linalg.decompose_pack_unpack": lambda _: DECOMPOSE_RELAYOUT_PATTERNS,
    "linalg.decompose_pad": lambda _: DECOMPOSE_PAD_PATTERNS,
    "linalg.fold_unit_extent_dims_via_reshapes": lambda _: PatternSet(CHAIN_PATTERNS, UNIT_PATTERNS),
    "linalg.pad_vectorization": lambda _: PAD_PATTERNS,
    "memref.alloc_to_alloca": lambda op: create_alloca_patterns(
        as_integer(op.attributes.get("size_limit", IntegerAttr(0)))
    ),
    "memref.fold_memref_alias_ops": lambda _: MEMREF_ALIAS_PATTERNS,
    "tensor.fold_tensor_subset_ops": lambda _: PatternSet(TRANSFER_SLICE_PATTERNS, NESTED_INSERTION_PATTERNS),
    "tensor.fold_tensor_subset_ops_into_vector_transfers": lambda _: TRANSFER_SLICE_PATTERNS,
    "vector.lower_masked_transfers": lambda _: MASK_PATTERNS,
    "vector.reduction_to_contract": lambda _: CONTRACTION_PATTERNS,
}
"""Every other set of the vector dialect only lowers ops for LLVM, which is the job of nestjit's back end."""


def _get_pattern_set(op: Op) -> PatternSet:
    name = op.name.removeprefix("transform.apply_patterns.")
    if name not in PATTERN_SETS and name.startswith("vector."):
        message = f"{op.name} leaves the IR unchanged, since the back end lowers vector ops"
        warnings.warn(Remark(message, op.location), stacklevel=1)
        return PatternSet()
    if name not in PATTERN_SETS:
        raise UnsupportedError(f"{op.name} is not a supported pattern set", op.location)
    return PATTERN_SETS[name](op)


@register_step_per_target("apply_patterns", consumes=False)
def apply_patterns(context: StepContext, op: Op) -> list[ResultOps]:
    patterns = PatternSet(FOLD_PATTERNS, *map(_get_pattern_set, context.op.body))
    max_iterations = context.get_integer("max_iterations", -1)
    if 0 in (max_iterations, context.get_integer("max_num_rewrites", -1)):
        return []
    # One iteration reaches the fixed point here. As in MLIR, it takes a second one to confirm that.
    original_text = print_op(op) if max_iterations == 1 else None
    apply_patterns_and_deduplicate_constants(op, patterns, context.rewriter)
    for _ in range(_MAX_CSE_ITERATIONS if context.get_flag("apply_cse") else 0):
        op_count = _count_ops(op)
        eliminate_common_subexpressions(op, context.rewriter)
        if _count_ops(op) == op_count:
            break
        apply_patterns_and_deduplicate_constants(op, patterns, context.rewriter)
    if original_text is not None and print_op(op) != original_text:
        context.fail("the patterns did not converge within max_iterations = 1")
    return []


def _count_ops(root: Op) -> int:
    return sum(1 for _ in root.walk())
