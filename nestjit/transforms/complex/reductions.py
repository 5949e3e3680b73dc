"""Giving a structured op that reduces into complex elements a real accumulator for each part.

The loop optimizer reorders a reduction only if it sees a real combiner, and needs a contraction as `sum += lhs * rhs`.
"""

from collections.abc import Callable, Sequence
from functools import partial

from nestjit.analysis.effects import get_underlying_memref
from nestjit.analysis.indices import compute_shape
from nestjit.dialects.definition import DEFINITIONS
from nestjit.dialects.linalg.named import create_named_op
from nestjit.dialects.structured import StructuredOp, as_structured_op
from nestjit.ir.affine import AffineMap
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op, Value
from nestjit.ir.types import ComplexType, MemRefType, get_element_type
from nestjit.transforms import build
from nestjit.transforms.complex.expansion import create_complex, expand_complex_op, split_complex
from nestjit.transforms.complex.formulas import Complex
from nestjit.transforms.insertion_point import InsertionPoint
from nestjit.transforms.rewrite_utils import get_defining_op
from nestjit.transforms.rewriter import Rewriter

type _Term = Callable[[Complex, Complex], Complex]

_PRODUCT_TERMS: Sequence[_Term] = (
    lambda lhs, rhs: rhs.scale(lhs.real),
    lambda lhs, rhs: rhs.multiply_by_i().scale(lhs.imaginary),
)
"""Their sum is `lhs * rhs`, and each part of each is one real product."""


def split_complex_accumulators(op: Op, rewriter: Rewriter) -> None:
    """Rewrite `op` if it is a structured op that reduces into a complex output. Leave any other op unchanged."""
    outputs = op.get_values("outputs")
    view = as_structured_op(op) if any(map(_has_complex_elements, outputs)) else None
    if view is None or not any(view.is_reduction):
        return
    if _may_read_own_output(view):
        return
    groups = [_split_output(op, output) if _has_complex_elements(output) else [output] for output in outputs]
    for term in _PRODUCT_TERMS if _is_contraction(view) else [None]:
        groups = _create_reduction(view, groups, term, rewriter)
    builder, results = Builder.create_before(op), []
    for output, group in zip(outputs, groups):
        if len(group) == 1:
            results += group
            continue
        results.append(_create_map(builder, group, output, lambda body, values: create_complex(body, *values[:2])))
        if not view.has_tensor_semantics:
            for buffer in group:
                builder.create("memref.dealloc", {"source": buffer})
    rewriter.replace(op, results if view.has_tensor_semantics else [])


def _has_complex_elements(value: Value) -> bool:
    return isinstance(get_element_type(value.type), ComplexType)


def _may_read_own_output(view: StructuredOp) -> bool:
    """Return whether `view` may observe its updates of a memref, which must then happen in place and in order."""
    if view.has_tensor_semantics:
        return False
    input_buffers = set(map(get_underlying_memref, view.inputs))
    has_loads = any(isinstance(value.type, MemRefType) for value in view.op.get_captured_values())
    return has_loads or not input_buffers.isdisjoint(map(get_underlying_memref, view.outputs))


def _is_contraction(view: StructuredOp) -> bool:
    """Return whether `view` is a sum of products in which two inputs are reused, as in a matmul or a convolution."""
    combiner = view.find_combiner(0) if len(view.outputs) == 1 else None
    if combiner is None or not any(
        value.producer and value.producer.name == "complex.mul" for value in combiner.operands
    ):
        return False
    parallel_loops = view.output_maps[0].used_dims
    return len({frozenset(parallel_loops - map_.used_dims) for map_ in view.input_maps} - {frozenset()}) >= 2


def _create_map(
    builder: Builder, inputs: Sequence[Value], output: Value, build_element: Callable[[Builder, list[Value]], Value]
) -> Value:
    """Create an elementwise op, and return its result, or `output` if that is a memref."""
    rank = output.shaped_type.rank
    maps = [AffineMap.create_identity(rank)] * (len(inputs) + 1)
    generic = build.create_generic(
        builder, inputs, [output], maps, [False] * rank, lambda body, values: [build_element(body, values)]
    )
    return generic.result if generic.results else output


def _split_output(op: Op, output: Value) -> list[Value]:
    """Return two new tensors or memrefs, with the real and the imaginary parts of `output`."""
    point, type_ = InsertionPoint(op), output.shaped_type
    assert isinstance(type_.element, ComplexType)
    create_buffer = build.create_alloc if isinstance(type_, MemRefType) else build.create_empty
    buffers = [create_buffer(point.builder, compute_shape(output), type_.element.element) for _ in range(2)]
    if fill := get_defining_op(output, "linalg.fill"):
        parts = split_complex(point.builder, fill.get_operand("inputs")).parts
        return [
            create_named_op(point.builder, fill.name, [part.value], [buffer]).result
            for part, buffer in zip(parts, buffers)
        ]
    return [
        _create_map(point.builder, [output], buffer, partial(_extract_part, name))
        for name, buffer in zip(("complex.re", "complex.im"), buffers)
    ]


def _extract_part(name: str, builder: Builder, elements: list[Value]) -> Value:
    return build.create_scalar_op(builder, name, elements[0], type_=elements[1].type)


def _create_reduction(
    view: StructuredOp, groups: Sequence[Sequence[Value]], term: _Term | None, rewriter: Rewriter
) -> list[list[Value]]:
    """Create the op of `view` on the accumulators in `groups`, one group for each output, and return their results.

    If `term` is given, it replaces the product that the body accumulates.
    """
    op, input_count = view.op, len(view.inputs)

    def build_body(builder: Builder, values: list[Value]) -> list[Value]:
        parts = iter(values[input_count:])
        accumulators = [
            create_complex(builder, next(parts), next(parts)) if len(group) == 2 else next(parts) for group in groups
        ]
        results = builder.inline_block(view.body, [*values[:input_count], *accumulators])
        if term is not None:
            assert results[0].producer is not None
            [product] = (value.producer for value in results[0].producer.operands if value is not accumulators[0])
            assert product is not None
            total = split_complex(builder, accumulators[0]) + term(
                *(split_complex(builder, factor) for factor in product.operands)
            )
            return [part.value for part in total.parts]
        return [
            value
            for result, group in zip(results, groups)
            for value in (
                [part.value for part in split_complex(builder, result).parts] if len(group) == 2 else [result]
            )
        ]

    maps = [*view.input_maps, *(map_ for map_, group in zip(view.output_maps, groups) for _ in group)]
    buffers = [buffer for group in groups for buffer in group]
    generic = build.create_generic(Builder.create_before(op), view.inputs, buffers, maps, view.is_reduction, build_body)
    properties = DEFINITIONS[op.name].properties
    generic.attributes |= {name: value for name, value in op.attributes.items() if name not in properties}
    for body_op in list(generic.body.walk()):
        if body_op.parent is not None:
            expand_complex_op(body_op, rewriter)
    rewriter.erase_if_dead(*generic.body.without_terminator())
    results = iter(generic.results or buffers)
    return [[next(results) for _ in group] for group in groups]
