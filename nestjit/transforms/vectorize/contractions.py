"""Patterns that turn a sum of products of vectors into a `vector.contract` on the vectors before any broadcast."""

from collections.abc import Sequence

from nestjit.analysis.contraction import match_multiply_accumulate
from nestjit.dialects.scalar import rounds_to_nearest_even
from nestjit.dialects.vector.reductions import ITERATOR_TYPES, get_combiner, get_operand_loops
from nestjit.ir.affine import AffineMap
from nestjit.ir.attributes import Attribute, as_integers
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op, Value
from nestjit.ir.types import get_lane_shape
from nestjit.transforms.rewrite_utils import get_defining_op
from nestjit.transforms.rewriter import PatternSet, Rewriter

CONTRACTION_PATTERNS = PatternSet()


def build_contraction_attributes(loops: Sequence[int], *operand_loops: Sequence[int]) -> dict[str, Attribute]:
    """Return the attributes of a `vector.contract` over `loops`, given those of its lhs, rhs and accumulator."""
    return {
        "indexing_maps": tuple(
            AffineMap.create_projection(len(loops), map(loops.index, used)) for used in operand_loops
        ),
        "iterator_types": tuple(
            ITERATOR_TYPES["parallel" if loop in operand_loops[-1] else "reduction"] for loop in loops
        ),
    }


@CONTRACTION_PATTERNS.register("vector.multi_reduction")
def convert_reduction_to_contraction(op: Op, rewriter: Rewriter) -> bool:
    def get_factors(value: Value, multiply: str) -> Sequence[Value] | None:
        product = get_defining_op(value, f"arith.{multiply}")
        return product.operands if product and rounds_to_nearest_even(product) else None

    factors = match_multiply_accumulate(get_combiner(op), op.get_values("source"), get_factors)
    [loops], result_loops = get_operand_loops(op)
    if factors is None or loops == result_loops:
        return False
    operands = {"lhs": factors[0], "rhs": factors[1], "acc": op.get_operand("acc")}
    attributes = build_contraction_attributes(loops, loops, loops, result_loops)
    rewriter.replace(op, Builder.create_before(op).create("vector.contract", operands, [op.result.type], attributes))
    return True


@CONTRACTION_PATTERNS.register("vector.contract")
def fold_layout_into_contraction(op: Op, _: Rewriter) -> bool:
    """Fold a transpose, or a broadcast of leading parallel dimensions, of a factor into its indexing map."""
    input_loops, result_loops = get_operand_loops(op)
    for position, (group, loops) in enumerate(zip(("lhs", "rhs"), input_loops)):
        producer = get_defining_op(op.get_operand(group), "vector.transpose", "vector.broadcast")
        if producer is None:
            continue
        source = producer.get_operand("source")
        shape = get_lane_shape(source.type)
        if producer.name == "vector.transpose":
            permutation = as_integers(producer.attributes["permutation"])
            source_loops = tuple(loops[permutation.index(dimension)] for dimension in range(len(shape)))
        else:
            source_loops, dropped_loops = loops[len(loops) - len(shape) :], set(loops[: len(loops) - len(shape)])
            is_stretched = not shape or get_lane_shape(producer.result.type)[-len(shape) :] != shape
            if is_stretched or not dropped_loops <= set(result_loops) & set(input_loops[1 - position]):
                continue
        maps = list(op.get_attribute("indexing_maps", tuple))
        maps[position] = AffineMap.create_projection(maps[position].dim_count, source_loops)
        op.attributes["indexing_maps"] = tuple(maps)
        op.set_operands(**{group: source})
        return True
    return False
