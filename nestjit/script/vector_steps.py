"""The transform ops for vectorization, and for hoisting vectors and slices out of loops."""

from nestjit.ir.core import Op
from nestjit.script.steps import ResultOps, StepContext, StepResults, register_step, register_step_per_target
from nestjit.transforms.constants import get_constant_integer
from nestjit.transforms.loops.subsets import hoist_all_subsets, hoist_subsets
from nestjit.transforms.vectorize.driver import vectorize_children, vectorize_op
from nestjit.transforms.vectorize.structured import VectorizationOptions


@register_step("structured.vectorize", consumes=["target"])
def vectorize_ops(context: StepContext) -> StepResults:
    for op, mixed_sizes in context.get_targets_with_sizes("vector_sizes"):
        sizes = [size for size in map(get_constant_integer, mixed_sizes) if size is not None]
        if len(sizes) != len(mixed_sizes):
            context.fail(f"expected {len(mixed_sizes)} constant vector_sizes, got {len(sizes)}")
        options = VectorizationOptions(sizes, context.get_flag("assume_dynamic_dims_match_vec_sizes"))
        vectorize_op(op, options, context.rewriter)
    return []


@register_step_per_target("structured.vectorize_children_and_apply_patterns")
def vectorize_nested_ops(context: StepContext, op: Op) -> list[ResultOps]:
    vectorize_children(
        op,
        context.rewriter,
        includes_pads=context.get_flag("vectorize_padding"),
        includes_nd_extracts=context.get_flag("vectorize_nd_extract"),
        creates_contractions=not context.get_flag("disable_multi_reduction_to_contract_patterns"),
    )
    return [op]


@register_step_per_target("structured.hoist_redundant_vector_transfers")
def hoist_vector_transfers(context: StepContext, op: Op) -> list[ResultOps]:
    may_add_branch = not context.get_flag("verify_non_zero_trip")
    hoist_all_subsets(op, context.rewriter, includes_memrefs=True, may_add_branch=may_add_branch)
    return [op]


@register_step_per_target("loop.hoist_loop_invariant_subsets", consumes=False)
def hoist_invariant_subsets(context: StepContext, op: Op) -> list[ResultOps]:
    hoist_subsets(op, context.rewriter)
    return []
