"""Widening the accumulators of an f16 or bf16 reduction to explicit f32, so that its partial results are f32 too."""

from nestjit.analysis.indices import compute_shape
from nestjit.ir.affine import AffineMap
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op, Value
from nestjit.ir.types import F32, Type
from nestjit.semantics.accumulation import get_accumulator_type
from nestjit.transforms import build
from nestjit.transforms.insertion_point import InsertionPoint
from nestjit.transforms.rewrite_utils import require_structured_view
from nestjit.transforms.rewriter import Rewriter


def widen_reduction(op: Op, rewriter: Rewriter) -> Op:
    """Rewrite `op` as an extension, a reduction in f32 and a truncation, and return the reduction.

    Return `op` itself if it has nothing to widen, is not on tensors, or has an output without a combiner.
    """
    view = require_structured_view(op)
    combiners = [combiner for output in range(len(view.outputs)) if (combiner := view.find_combiner(output))]
    accumulator_types = [get_accumulator_type(combiner.name, combiner.result.type) for combiner in combiners]
    if (
        len(combiners) < len(view.outputs)
        or not op.results
        or accumulator_types == [combiner_op.result.type for combiner_op in combiners]
    ):
        return op

    def build_body(builder: Builder, elements: list[Value]) -> list[Value]:
        mapping = dict(zip(view.body.arguments, elements))
        for body_op in view.body.without_terminator():
            if body_op not in combiners:
                builder.insert(body_op.clone(mapping))
        results = []
        for output, (combiner, type_) in enumerate(zip(combiners, accumulator_types)):
            [original_term] = [
                operand for operand in combiner.operands if operand is not view.get_output_argument(output)
            ]
            term = mapping.get(original_term, original_term)
            if term.type != type_:
                has_single_use = original_term.block is view.body and original_term.users == [combiner]
                term = _extend_term(builder, term, fuse_product=has_single_use and combiner.name == "arith.addf")
            operands = [mapping[view.get_output_argument(output)], term]
            results.append(builder.create_value(combiner.name, {"operands": operands}, type_, combiner.attributes))
        return results

    insertion_point = InsertionPoint(op)
    inits = [
        _convert_tensor(insertion_point, output, "arith.extf", type_)
        for output, type_ in zip(view.outputs, accumulator_types)
    ]
    widened = build.create_generic(
        insertion_point.builder, view.inputs, inits, view.maps, view.is_reduction, build_body
    )
    rounded = [
        _convert_tensor(insertion_point, result, "arith.truncf", output.shaped_type.element)
        for result, output in zip(widened.results, view.outputs)
    ]
    rewriter.replace_results(op, widened, rounded)
    return widened


def _extend_term(builder: Builder, term: Value, *, fuse_product: bool) -> Value:
    """Return `term` as f32. With `fuse_product`, a product is computed from the extended factors and is not rounded."""
    producer = term.producer
    if not fuse_product or producer is None or producer.name != "arith.mulf":
        return build.create_scalar_op(builder, "arith.extf", term, type_=F32)
    factors = [build.create_scalar_op(builder, "arith.extf", factor, type_=F32) for factor in producer.operands]
    producer.erase()
    return build.create_scalar_op(builder, "arith.mulf", *factors)


def _convert_tensor(insertion_point: InsertionPoint, source: Value, conversion: str, element_type: Type) -> Value:
    if source.shaped_type.element == element_type:
        return source
    shape = source.shaped_type.shape
    empty = insertion_point.create_empty(compute_shape(source), element_type)
    empty = build.create_cast(insertion_point.builder, empty, empty.shaped_type.with_shape(shape))

    def build_body(builder: Builder, elements: list[Value]) -> list[Value]:
        return [build.create_scalar_op(builder, conversion, elements[0], type_=element_type)]

    maps = [AffineMap.create_identity(len(shape))] * 2
    return build.create_generic(
        insertion_point.builder, [source], [empty], maps, [False] * len(shape), build_body
    ).result
