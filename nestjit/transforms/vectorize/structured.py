"""Vectorization of a structured op: each loop becomes a vector dimension, or is unrolled.

A loop is unrolled if it slides a convolution window, or accumulates through a body without a recognized combiner.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from nestjit.analysis.contraction import match_multiply_accumulate
from nestjit.analysis.hyperrectangles import is_at_most
from nestjit.dialects import is_speculatable
from nestjit.dialects.scalar import rounds_to_nearest_even
from nestjit.dialects.structured import StructuredOp
from nestjit.dialects.vector.reductions import get_kind_attribute
from nestjit.ir.affine import Dim, collect_dims
from nestjit.ir.core import Op, Value
from nestjit.ir.index import Index, minimum
from nestjit.ir.types import FloatType, Type
from nestjit.semantics.accumulation import get_accumulator_type
from nestjit.transforms import build
from nestjit.transforms.conditionals import create_if
from nestjit.transforms.insertion_point import InsertionPoint
from nestjit.transforms.rewrite_utils import get_defining_op
from nestjit.transforms.rewriter import fail_match
from nestjit.transforms.tiling.registry import get_structured_tiling_model
from nestjit.transforms.vectorize.body import BodyVectorizer
from nestjit.transforms.vectorize.contractions import build_contraction_attributes
from nestjit.transforms.vectorize.space import Lanes, Loops, VectorSpace, check_vector_size

MAX_UNROLLED_ITERATIONS = 256


@dataclass(frozen=True)
class VectorizationOptions:
    sizes: Sequence[int] = ()
    """The vector size of each loop. If empty, the static loop sizes."""
    assumes_exact_sizes: bool = False
    """Whether a dynamic size must equal its vector size at run time, so that it needs no mask."""
    creates_contractions: bool = True
    """Whether a sum of products becomes a `vector.contract`, and not a `vector.multi_reduction`."""


@dataclass
class _Output:
    argument: Value
    dimension_loops: list[int | None]
    offsets: list[Index]
    combiner: Op | None
    """The combiner, if several iterations update each element."""
    lanes: Lanes | None = None

    @property
    def loops(self) -> Loops:
        return tuple(loop for loop in self.dimension_loops if loop is not None)


def vectorize_structured_op(insertion_point: InsertionPoint, options: VectorizationOptions) -> Sequence[Value]:
    """Create vector ops that compute the anchor of `insertion_point`, and return its new results."""
    interface = get_structured_tiling_model(insertion_point.anchor)
    view, op = interface.view, interface.op
    if options.sizes and len(options.sizes) != view.loop_count:
        fail_match(op, f"expected {view.loop_count} vector sizes, one per loop, got {len(options.sizes)}")
    interface.check_no_overlap()
    outputs = [_describe_output(view, position) for position in range(len(view.outputs))]
    unrolled_extents = _choose_unrolled_loops(view, outputs, interface.extents)
    sizes, extents = {}, dict(enumerate(interface.extents))
    for loop, equal_sizes in enumerate(interface.get_equal_sizes()):
        if loop not in unrolled_extents:
            size = options.sizes[loop] if options.sizes else None
            sizes[loop] = check_vector_size(
                insertion_point, f"loop {loop}", [extents[loop], *equal_sizes], size, options.assumes_exact_sizes
            )
            if options.assumes_exact_sizes and extents[loop].constant is None:
                extents[loop] = Index.from_value(sizes[loop])

    branch = _create_nonempty_branch(insertion_point, view, list(extents.values()))
    if branch is not None:
        insertion_point = insertion_point.move_before(branch.body.terminator)
    space = VectorSpace(insertion_point, sizes, extents)
    for output, dest in zip(outputs, view.outputs):
        if output.argument.is_used:
            output.lanes = space.read(dest, output.dimension_loops, output.offsets)
    for indices in itertools.product(*map(range, unrolled_extents.values())):
        _update_outputs(
            view, space, outputs, BodyVectorizer(view, space, dict(zip(unrolled_extents, indices))), options
        )
    results = []
    for output, dest in zip(outputs, view.outputs):
        assert output.lanes is not None
        lanes = _convert_float(space, "arith.truncf", output.lanes, output.argument.type)
        results += space.write(lanes, dest, output.dimension_loops, output.offsets).results
    if branch is None:
        return results
    branch.body.terminator.set_operands(operands=results)
    return branch.results


def _describe_output(view: StructuredOp, position: int) -> _Output:
    map_ = view.output_maps[position]
    dimension_loops = [expr.position if isinstance(expr, Dim) else None for expr in map_.results]
    if len(map_.results) != len(set(dimension_loops) - {None}) + sum(isinstance(expr, int) for expr in map_.results):
        fail_match(view.op, f"expected distinct loops or constants in the map of output {position}, got {map_}")
    combiner = view.find_combiner(position) if len(map_.used_dims) < view.loop_count else None
    if combiner is not None and get_kind_attribute(combiner.name) is None:
        combiner = None
    return _Output(view.get_output_argument(position), dimension_loops, map_.apply([0] * view.loop_count), combiner)


def _choose_unrolled_loops(view: StructuredOp, outputs: Sequence[_Output], extents: Sequence[Index]) -> dict[int, int]:
    output_loops = {loop for output in outputs for loop in output.loops}
    window_exprs = (expr for map_ in view.input_maps for expr in map_.results if len(collect_dims(expr)) > 1)
    reasons = {loop: "slides a window" for expr in window_exprs for loop in collect_dims(expr) - output_loops}
    for position, output in enumerate(outputs):
        for loop in set(range(view.loop_count)).difference(output.loops) if output.combiner is None else ():
            reasons[loop] = f"updates output {position}, which has no recognized combiner"
    for loop, reason in reasons.items():
        if loop in output_loops:
            fail_match(view.op, f"loop {loop} {reason}, and indexes another output")
        if not extents[loop].constant:
            fail_match(view.op, f"loop {loop} {reason}, so it must be unrolled, which requires a positive static size")
    unrolled_extents = {loop: extents[loop].offset for loop in sorted(reasons)}
    if (iteration_count := math.prod(unrolled_extents.values())) > MAX_UNROLLED_ITERATIONS:
        reason = f"loops {list(unrolled_extents)} must be unrolled, and have {iteration_count} iterations"
        fail_match(view.op, f"{reason}; tile them to at most {MAX_UNROLLED_ITERATIONS}")
    return unrolled_extents


def _create_nonempty_branch(insertion_point: InsertionPoint, view: StructuredOp, extents: Sequence[Index]) -> Op | None:
    """Create an `scf.if` that skips an empty iteration space, unless the vector ops are safe to run without it."""
    has_computed_subscripts = any(not isinstance(expr, Dim) for map_ in view.maps for expr in map_.results)
    may_fault = has_computed_subscripts or not all(map(is_speculatable, view.body.without_terminator()))
    unproved_extents = [extent for extent in extents if not is_at_most(1, extent)]
    if not may_fault or not unproved_extents:
        return None
    builder, minimum_extent = insertion_point.builder, insertion_point.materialize_value(minimum(*unproved_extents))
    condition = build.create_cmpi(builder, "sgt", minimum_extent, build.create_constant(builder, 0))
    return create_if(builder, condition, view.outputs if view.op.results else ())


def _update_outputs(
    view: StructuredOp,
    space: VectorSpace,
    outputs: Sequence[_Output],
    body: BodyVectorizer,
    options: VectorizationOptions,
) -> None:
    elements = {output.argument: output.lanes for output in outputs if output.lanes is not None}
    body.evaluate_body(elements, [output.combiner for output in outputs if output.combiner])
    for output, yielded in zip(outputs, view.body.terminator.operands):
        output.lanes = body[yielded] if output.combiner is None else _accumulate(space, output, body, options)


def _convert_float(space: VectorSpace, conversion: str, lanes: Lanes, element: Type) -> Lanes:
    return lanes if lanes.element == element else space.apply(conversion, lanes, element=element)


def _accumulate(space: VectorSpace, output: _Output, body: BodyVectorizer, options: VectorizationOptions) -> Lanes:
    """Combine the lanes of `output` with its terms. As in the structured op, f16 and bf16 accumulate in f32."""
    combiner = output.combiner
    assert combiner is not None and output.lanes is not None
    element = get_accumulator_type(combiner.name, combiner.result.type)
    accumulator = _convert_float(space, "arith.extf", output.lanes, element)
    [term] = [operand for operand in combiner.operands if operand is not output.argument]
    reduction_loops = set(space.sizes).difference(output.loops)

    def get_factors(value: Value, multiply: str) -> Sequence[Value] | None:
        product = get_defining_op(value, f"arith.{multiply}")
        is_fusible = product is not None and product.parent is combiner.parent and value.users == [combiner]
        return product.operands if product and is_fusible and rounds_to_nearest_even(product) else None

    if factors := match_multiply_accumulate(combiner.name.removeprefix("arith."), [term], get_factors):
        lhs, rhs = (_convert_float(space, "arith.extf", body[factor], element) for factor in factors)
        is_contraction = (
            reduction_loops <= {*lhs.loops} & {*rhs.loops} and {*lhs.loops, *rhs.loops} == space.sizes.keys()
        )
        if reduction_loops and is_contraction and options.creates_contractions:
            return _create_contraction(space, lhs, rhs, Lanes(space.align(accumulator, output.loops), output.loops))
        if not reduction_loops and output.loops and isinstance(element, FloatType):
            return space.apply("vector.fma", lhs, rhs, accumulator)
        terms = space.apply(combiner.name.replace("add", "mul"), lhs, rhs)
    else:
        terms = _convert_float(space, "arith.extf", body[term], element)
    if reduction_loops:
        return space.reduce_lanes(combiner.name, terms, accumulator, output.loops)
    return space.apply(combiner.name, accumulator, terms)


def _create_contraction(space: VectorSpace, lhs: Lanes, rhs: Lanes, accumulator: Lanes) -> Lanes:
    loops = tuple(space.sizes)
    attributes = build_contraction_attributes(loops, lhs.loops, rhs.loops, accumulator.loops)
    return space.create_reduction(
        "vector.contract", {"lhs": lhs.value, "rhs": rhs.value}, attributes, loops, accumulator
    )
