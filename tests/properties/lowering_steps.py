"""Generators of the steps that follow tiling: packing, vectorization, hoisting and bufferization."""

import math

from nestjit.analysis.indices import compute_bounds, compute_shape
from nestjit.dialects import Trait, has_trait
from nestjit.dialects.structured import as_structured_op
from nestjit.transforms.tiling import get_tiling_interface

_MAX_LANE_COUNT = 4096


def _choose_function(writer):
    return writer.emit_handle(writer.choose_target(writer.find_ops("func.func")))


def _is_reduction(op):
    return (view := as_structured_op(op)) is not None and any(view.is_reduction)


def _is_on_memrefs(op):
    return has_trait(op, Trait.STRUCTURED) and not op.results


def append_pack(writer):
    target, _, loop_count = writer.choose_op_with_loops(as_structured_op)
    writer.emit_step(f"structured.pack {target} packed_sizes = {writer.choose_tile_sizes(loop_count)}", 1)


def append_pack_greedily(writer):
    target, _, _ = writer.choose_op_with_loops(_is_reduction)
    sizes = writer.choose_tile_sizes(3)
    multiples = [0 if size else writer.choose([0, 4]) for size in sizes]
    writer.emit_step(
        f"structured.pack_greedily {target} matmul_packed_sizes = {sizes} matmul_padded_sizes_next_multiple_of = "
        f"{multiples} matmul_inner_dims_order = {writer.choose_order(range(3))}",
        1,
    )


def append_pack_transpose(writer):
    pack, op = writer.choose_target(
        (pack, user)
        for pack in writer.find_ops("linalg.pack")
        for result in pack.results
        for user in result.users
        if as_structured_op(user)
    )
    outer = writer.choose_order(range(pack.get_operand("source").type.rank))
    inner = writer.choose_order(range(len(pack.get_mixed_values("inner_tiles"))))
    text = f"structured.pack_transpose {writer.emit_handle(pack)} with_compute_op({writer.emit_handle(op)})"
    writer.emit_step(f"{text} outer_perm = {outer} inner_perm = {inner}", 3, operand_count=2)


def append_split_reduction(writer):
    target, _, _ = writer.choose_op_with_loops(_is_reduction)
    flag = writer.choose(["", ", inner_parallel", ", use_scaling_algorithm", ", use_alloc"])
    options = f"split_factor = {writer.choose([2, 2, 3])}, insert_split_dimension = {writer.choose_int(0, 1)}{flag}"
    writer.emit_step(f"structured.split_reduction {target} {{{options}}}", 4)


def append_img2col(writer):
    target, _, _ = writer.choose_op_with_loops(lambda op: "conv" in op.name)
    writer.emit_step(f"structured.convert_conv2d_to_img2col {target}", 2)


def append_specialize(writer):
    target, _, _ = writer.choose_op_with_loops(lambda op: op.name == "linalg.generic")
    writer.emit_step(f"structured.specialize {target}", 1)


def append_flatten(writer):
    target, _, _ = writer.choose_op_with_loops(lambda op: as_structured_op(op) and not _is_reduction(op))
    writer.emit_step(f"structured.flatten_elementwise {target}", 1)


def append_promote(writer):
    target, op, _ = writer.choose_op_with_loops(_is_on_memrefs)
    operands = [position for position in range(len(op.body.arguments)) if not writer.is_one_in(4)]
    flag = writer.choose(["", ", use_full_tiles_by_default", ", use_alloca", ", use_original_subview_size"])
    writer.emit_step(f"structured.promote {target} {{operands_to_promote = {operands}{flag}}}", 1)


def append_convert_to_loops(writer):
    target, _, _ = writer.choose_op_with_loops(_is_on_memrefs)
    writer.emit_step(f"structured.convert_to_loops {target}", 1)


def append_outline(writer):
    loop = writer.emit_handle(writer.choose_target(writer.find_ops(*Trait.LOOP_LIKE.op_names)))
    writer.emit_step(f'loop.outline {loop} {{func_name = "outlined"}}', 2)


def _get_size_bounds(op):
    """Return an upper bound for each size that `vector_sizes` has an entry for, or None if they are too large."""
    if as_structured_op(op):
        extents = get_tiling_interface(op).extents
    elif op.name in ("tensor.pad", "linalg.pack") and op.results:
        extents = compute_shape(op.result)
    elif op.name in ("tensor.insert_slice", "linalg.unpack"):
        extents = compute_shape(op.get_operand("source"))
    else:
        return None
    bounds = [compute_bounds(extents).compute_upper_bound(extent) for extent in extents]
    return bounds if None not in bounds and math.prod(bounds) <= _MAX_LANE_COUNT else None


def append_vectorize(writer):
    op = writer.choose_target(op for op in writer.payload.walk() if _get_size_bounds(op) is not None)
    sizes = [max(bound, 1) + writer.is_one_in(4) for bound in _get_size_bounds(op)]
    options = "" if writer.is_one_in(4) else f" vector_sizes {sizes}"
    writer.emit_statement(f"structured.vectorize {writer.emit_handle(op)}{options}")


def append_vectorize_children(writer):
    flags = writer.choose(
        ["", "vectorize_padding", "vectorize_nd_extract", "disable_multi_reduction_to_contract_patterns"]
    )
    writer.emit_step(f"structured.vectorize_children_and_apply_patterns {_choose_function(writer)} {{{flags}}}", 1)


def append_hoist(writer):
    if writer.is_one_in(2):
        writer.emit_step(f"structured.hoist_redundant_vector_transfers {_choose_function(writer)}", 1)
    else:
        loop = writer.emit_handle(writer.choose_target(writer.find_ops("scf.for")))
        writer.emit_statement(f"loop.hoist_loop_invariant_subsets {loop}")


def append_bufferize(writer):
    copy_op = writer.choose(["memref.copy", "linalg.copy"])
    writer.emit_step(f'bufferization.one_shot_bufferize {_choose_function(writer)} {{memcpy_op = "{copy_op}"}}', 1)


def append_allocation_rewrite(writer):
    name = writer.choose(["eliminate_empty_tensors", "buffer_loop_hoisting"])
    writer.emit_statement(f"bufferization.{name} {_choose_function(writer)}")


PACKINGS = (append_pack, append_pack, append_pack_greedily)
FORM_STEPS = (
    *PACKINGS,
    append_pack_transpose,
    append_split_reduction,
    append_img2col,
    append_specialize,
    append_flatten,
)
VECTORIZATIONS = (append_vectorize, append_vectorize, append_vectorize_children)
MEMREF_STEPS = (append_promote, append_convert_to_loops, append_allocation_rewrite)
LOWERING_STEPS = (*FORM_STEPS, *VECTORIZATIONS, *MEMREF_STEPS, append_hoist, append_bufferize, append_outline)
