"""Collapsing all loops of an elementwise structured op into one."""

from nestjit.analysis.indices import compute_shape, delinearize
from nestjit.ir.affine import AffineMap
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op, Value
from nestjit.ir.index import Index
from nestjit.ir.types import MemRefType, get_shape
from nestjit.transforms import build
from nestjit.transforms.generalize import generalize_named_op
from nestjit.transforms.insertion_point import InsertionPoint
from nestjit.transforms.memref_reshapes import infer_collapsed_memref_type
from nestjit.transforms.rewrite_utils import replace_index_ops
from nestjit.transforms.rewriter import Rewriter, fail_match
from nestjit.transforms.tiling.interface import clone_with_operands
from nestjit.transforms.tiling.registry import get_structured_tiling_model


def flatten_elementwise(op: Op, rewriter: Rewriter) -> Op:
    """Replace `op` with the same op on operands of rank 1, and return that op."""
    interface = get_structured_tiling_model(op)
    view, output_map = interface.view, interface.view.maps[-1]
    if any(view.is_reduction) or not output_map.is_permutation:
        fail_match(op, "expected an elementwise op, got one with a reduction loop")
    if view.loop_count <= 1:
        return op
    for position, (operand, map_) in enumerate(zip(view.operands, view.maps)):
        if map_.results and map_ != output_map:
            fail_match(op, f"operand {position} is indexed by {map_}, expected the output's {output_map}")
        if (
            map_.results
            and isinstance(operand.type, MemRefType)
            and not infer_collapsed_memref_type(operand.type, [range(view.loop_count)])
        ):
            fail_match(op, f"operand {position} is not proved contiguous: {operand.type}")
    if op.name in ("linalg.transpose", "linalg.broadcast"):
        op = generalize_named_op(op, rewriter)
    if output_map != AffineMap.create_identity(view.loop_count):
        interface.check_no_overlap()

    insertion_point = InsertionPoint(op)
    operands = [
        create_flat_view(insertion_point, operand) if get_shape(operand.type) else operand for operand in view.operands
    ]
    inputs, outputs = operands[: len(view.inputs)], operands[len(view.inputs) :]
    if "indexing_maps" in op.attributes:
        op.attributes["indexing_maps"] = tuple(
            AffineMap.create_projection(1, [0] * bool(map_.results)) for map_ in view.maps
        )
    if op.name == "linalg.generic":
        op.attributes["iterator_types"] = build.build_iterator_types([False])
    flat_op = clone_with_operands(insertion_point, op, outputs, inputs=inputs, outputs=outputs)
    loops = output_map.positions or ()

    def build_original_index(builder: Builder, loop: int) -> Index:
        flat_index = build.create_symbolic_linalg_index(builder, 0)
        return delinearize(flat_index, [interface.extents[position] for position in loops])[loops.index(loop)]

    replace_index_ops(flat_op, build_original_index, rewriter)
    results = [
        build.create_cast(
            insertion_point.builder,
            insertion_point.create_expand_shape(result, compute_shape(output), [view.loop_count]),
            output.type,
        )
        for result, output in zip(flat_op.results, view.outputs)
    ]
    rewriter.replace_results(op, flat_op, results)
    return flat_op


def create_flat_view(insertion_point: InsertionPoint, source: Value) -> Value:
    """Collapse the tensor or contiguous memref `source` to rank 1."""
    type_ = source.shaped_type
    if type_.rank == 1:
        return source
    if not isinstance(type_, MemRefType):
        return insertion_point.create_collapse_shape(source, [type_.rank])
    groups = [range(type_.rank)]
    flat_type = infer_collapsed_memref_type(type_, groups)
    assert flat_type is not None, type_
    return insertion_point.builder.create_value(
        "memref.collapse_shape", {"source": source}, flat_type, build.build_reassociation_attribute(groups)
    )
