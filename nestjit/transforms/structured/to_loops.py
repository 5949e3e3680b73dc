"""Lowering a structured op on memrefs to `scf.for` loops of loads and stores."""

from nestjit.analysis.indices import get_value_symbol
from nestjit.analysis.structured import find_index_ops
from nestjit.dialects import Trait, has_trait
from nestjit.ir.affine import AffineMap
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op, Value
from nestjit.ir.types import ShapedType
from nestjit.transforms import build
from nestjit.transforms.element_access import build_load
from nestjit.transforms.insertion_point import InsertionPoint
from nestjit.transforms.rewrite_utils import move_body
from nestjit.transforms.rewriter import Rewriter, fail_match
from nestjit.transforms.tiling.registry import get_structured_tiling_model


def convert_to_loops(op: Op, rewriter: Rewriter) -> list[Op]:
    """Replace `op` with one loop for each of its iterators. Return the loops, outermost first."""
    interface = get_structured_tiling_model(op)
    view, insertion_point = interface.view, InsertionPoint(op)
    if op.results:
        fail_match(op, "conversion to loops requires memref outputs, got tensors; bufferize it first")
    builder, loops = insertion_point.builder, list[Op]()
    for extent in insertion_point.materialize_indices(interface.extents):
        loops.append(build.create_for_loop(builder, 0, extent, 1))
        builder = Builder.create_before(loops[-1].body.terminator)
    induction_variables = [loop.body.arguments[0] for loop in loops]

    def build_subscripts(map_: AffineMap) -> list[Value]:
        subscripts = map_.apply([get_value_symbol(value).index for value in induction_variables])
        return [build.materialize_value(builder, subscript) for subscript in subscripts]

    elements = [
        build_load(builder, operand, build_subscripts(map_))
        if argument.is_used and isinstance(operand.type, ShapedType)
        else operand
        for operand, map_, argument in zip(view.operands, view.maps, view.body.arguments)
    ]
    for index_op, loop in find_index_ops(op).items():
        rewriter.replace(index_op, [induction_variables[loop]])
    for value, output, map_ in zip(move_body(builder, view.body, elements), view.outputs, view.output_maps):
        builder.create("memref.store", {"value": value, "dest": output, "indices": build_subscripts(map_)})
    rewriter.erase(op)
    return loops


def convert_all_to_loops(root: Op, rewriter: Rewriter) -> None:
    for op in reversed(list(root.walk())):
        if has_trait(op, Trait.STRUCTURED) and not op.results:
            convert_to_loops(op, rewriter)
