"""The transform ops that change the layout or the form of a structured op: packing, promotion and the like."""

from nestjit.ir.core import Op
from nestjit.ir.errors import TransformError
from nestjit.script.steps import ResultOps, StepContext, StepResults, register_step, register_step_per_target
from nestjit.transforms.bufferize import convert_empty_to_alloc_tensor
from nestjit.transforms.outline import outline_op
from nestjit.transforms.rewrite_utils import require_structured_view
from nestjit.transforms.rewriter import emit_warning
from nestjit.transforms.structured.flatten import flatten_elementwise
from nestjit.transforms.structured.img2col import convert_to_img2col
from nestjit.transforms.structured.naming import specialize_generic_op
from nestjit.transforms.structured.packing import pack_contraction, pack_operands, transpose_pack
from nestjit.transforms.structured.promotion import PromotionOptions, promote_operands
from nestjit.transforms.structured.split_reduction import split_reduction
from nestjit.transforms.structured.to_loops import convert_to_loops


@register_step("structured.pack", consumes=["target"])
def pack_ops(context: StepContext) -> StepResults:
    targets = context.get_targets_with_sizes("packed_sizes")
    return [[pack_operands(op, sizes, context.rewriter) for op, sizes in targets]]


@register_step("structured.pack_greedily", consumes=["target"])
def pack_contractions(context: StepContext) -> StepResults:
    """As in MLIR, an op that cannot be packed stays as it is."""
    multiples, order = map(context.get_integers, ("matmul_padded_sizes_next_multiple_of", "matmul_inner_dims_order"))
    results = []
    for op, sizes in context.get_targets_with_sizes("matmul_packed_sizes"):
        try:
            results.append(pack_contraction(op, sizes, multiples, order, context.rewriter))
        except TransformError as error:
            emit_warning(context.op, f"did not pack {error.message}")
            results.append(op)
    return [results]


@register_step("structured.pack_transpose", consumes=["relayout_op", "target"])
def transpose_packed_operand(context: StepContext) -> StepResults:
    if not context.get_ops("relayout_op"):
        return context.concatenate_results([])
    ops = context.get_single_op("relayout_op"), context.get_single_op("target")
    permutations = context.get_integers("outer_perm"), context.get_integers("inner_perm")
    return context.concatenate_results([transpose_pack(*ops, *permutations, context.rewriter)])


@register_step_per_target("structured.promote")
def promote_op(context: StepContext, op: Op) -> list[ResultOps]:
    attributes = context.op.attributes
    if attributes.get("mapping"):
        context.fail("mapping selects the memory of a GPU, which nestjit does not target")
    flags = context.op.get_attribute("use_full_tile_buffers", tuple) if "use_full_tile_buffers" in attributes else ()
    default_flag = context.get_flag("use_full_tiles_by_default")
    positions = range(len(require_structured_view(op).operands))
    options = PromotionOptions(
        context.get_integers("operands_to_promote"),
        [position for position in positions if (flags[position] if position < len(flags) else default_flag)],
        use_upper_bounds=not context.get_flag("use_original_subview_size"),
        use_alloca=context.get_flag("use_alloca"),
        alignment=context.get_integer("alignment") if "alignment" in attributes else None,
        memory_space=attributes.get("memory_space"),
    )
    return [promote_operands(op, options, context.rewriter)]


@register_step_per_target("structured.split_reduction")
def split_reduction_op(context: StepContext, op: Op) -> list[ResultOps]:
    split = split_reduction(
        op, context.get_integer("split_factor"), context.get_integer("insert_split_dimension"), context.rewriter,
        inner_parallel=context.get_flag("inner_parallel"), use_scaling=context.get_flag("use_scaling_algorithm"),
    )  # fmt: skip
    if context.get_flag("use_alloc"):
        split = split._replace(
            empties=[convert_empty_to_alloc_tensor(empty, context.rewriter) for empty in split.empties]
        )
    return list(split)


@register_step_per_target("structured.convert_conv2d_to_img2col")
def convert_convolution(context: StepContext, op: Op) -> list[ResultOps]:
    return list(convert_to_img2col(op, context.rewriter))


@register_step_per_target("structured.convert_to_loops")
def convert_op_to_loops(context: StepContext, op: Op) -> list[ResultOps]:
    return [convert_to_loops(op, context.rewriter)]


@register_step_per_target("structured.specialize")
def specialize_op(context: StepContext, op: Op) -> list[ResultOps]:
    return [specialize_generic_op(op, context.rewriter, context.get_flag("emit_category"))]


@register_step_per_target("structured.flatten_elementwise")
def flatten_op(context: StepContext, op: Op) -> list[ResultOps]:
    return [flatten_elementwise(op, context.rewriter)]


@register_step_per_target("loop.outline")
def outline_loop(context: StepContext, op: Op) -> list[ResultOps]:
    return list(outline_op(op, context.op.get_attribute("func_name", str), context.rewriter))
