"""Padding the operands of a structured op to static sizes, or to multiples of a size."""

import cmath
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

lazy import numpy as np

from nestjit.analysis.hyperrectangles import create_full_region
from nestjit.analysis.indices import compute_bounds, compute_shape
from nestjit.analysis.loop_order import find_injective_loops, get_linear_form
from nestjit.dialects import Trait, has_trait, is_speculatable
from nestjit.dialects.scalar import get_constant_value
from nestjit.dialects.structured import StructuredOp
from nestjit.ir.affine import AffineExpr, Dim, collect_dims
from nestjit.ir.core import Op, Value
from nestjit.ir.index import ZERO, Index
from nestjit.ir.types import TensorType, get_element_type
from nestjit.transforms import build, named_ops
from nestjit.transforms.insertion_point import InsertionPoint
from nestjit.transforms.poison_flags import drop_poison_flags
from nestjit.transforms.rewriter import Rewriter, fail_match
from nestjit.transforms.tiling.interface import clone_with_operands
from nestjit.transforms.tiling.reduction import get_combiner_identity
from nestjit.transforms.tiling.registry import get_structured_tiling_model
from nestjit.transforms.tiling.structured import StructuredTilingModel
lazy from nestjit.ir.dtypes import get_dtype
lazy from nestjit.semantics.scalars import evaluate_op

COPY_BACK_OPS = ("bufferization.materialize_in_destination", "linalg.copy", "none")
"""The ops that can copy each result back to its destination. The first is the default in a script."""


class PaddingResult(NamedTuple):
    op: Op
    pads: Sequence[Op]
    copies: Sequence[Op]


def pad_operands(
    op: Op,
    multiples: Mapping[int, int],
    padding_values: Sequence[complex],
    rewriter: Rewriter,
    *,
    nofold_operands: Collection[int] = (),
    copy_back: str = "none",
    use_upper_bounds: bool = True,
) -> PaddingResult:
    """Pad each loop in `multiples` to the upper bound of its trip count, rounded up to that multiple.

    `padding_values` has one entry per operand. The operands in `nofold_operands` get a `nofold` pad even if their size
    is unchanged. Without `use_upper_bounds`, a dynamic trip count is itself rounded up, even if it has a static bound.
    """
    interface = get_structured_tiling_model(op)
    view = interface.view
    if not op.results:
        fail_match(op, "padding requires tensor outputs, got memrefs")
    extents = {
        loop: _compute_padded_extent(interface, loop, multiple, use_upper_bounds)
        for loop, multiple in multiples.items()
    }
    padding_amounts = {
        loop: extent - interface.extents[loop] for loop, extent in extents.items() if extent != interface.extents[loop]
    }
    check_extra_iterations(view, padding_amounts, padding_values)
    shapes = {
        position: [
            _compute_padded_size(op, expr, size, extents, padding_amounts)
            for expr, size in zip(map_.results, compute_shape(operand))
        ]
        for position, (operand, map_) in enumerate(zip(view.operands, view.maps))
        if isinstance(operand.type, TensorType)
    }
    insertion_point = InsertionPoint(op)
    operands = list(view.operands)
    pads = []
    for position, shape in shapes.items():
        operand = view.operands[position]
        if position in nofold_operands or shape != compute_shape(operand):
            padding_value = build.create_constant(
                insertion_point.builder, padding_values[position], get_element_type(operand.type)
            )
            pads.append(
                named_ops.build_high_pad(
                    insertion_point, operand, shape, padding_value, nofold=position in nofold_operands
                )
            )
            operands[position] = pads[-1].result
    inputs = operands[: len(view.inputs)]
    outputs = operands[len(view.inputs) :]
    padded = clone_with_operands(insertion_point, op, outputs, inputs=inputs, outputs=outputs)
    if padding_amounts:
        for body_op in padded.body.walk():
            drop_poison_flags(body_op)
    results = [
        build.create_cast(
            insertion_point.builder,
            insertion_point.create_slice(result, create_full_region(compute_shape(output))),
            output.type,
        )
        for result, output in zip(padded.results, view.outputs)
    ]
    copies = [
        _build_copy_back(insertion_point, copy_back, *result_and_output)
        for result_and_output in zip(results, view.outputs)
        if copy_back != "none"
    ]
    rewriter.replace_results(op, padded, [copy.result for copy in copies] or results)
    return PaddingResult(padded, pads, copies)


def _compute_padded_extent(interface: StructuredTilingModel, loop: int, multiple: int, use_upper_bound: bool) -> Index:
    if not 0 <= loop < len(interface.extents):
        fail_match(interface.op, f"expected a loop index below {len(interface.extents)}, got {loop}")
    if multiple < 1:
        fail_match(interface.op, f"expected a positive padding multiple for loop {loop}, got {multiple}")
    if not use_upper_bound:
        return interface.extents[loop].ceildiv(multiple) * multiple
    sizes = list(interface.get_equal_sizes())[loop]
    bounds = compute_bounds(sizes)
    upper_bound = min(
        (size_bound for size in sizes if (size_bound := bounds.compute_upper_bound(size)) is not None), default=None
    )
    if upper_bound is None and multiple == 1:
        fail_match(interface.op, f"no upper bound is known for the size of loop {loop}")
    return (interface.extents[loop] if upper_bound is None else Index.from_value(max(upper_bound, 0))).ceildiv(
        multiple
    ) * multiple


def _compute_padded_size(
    op: Op, expr: AffineExpr, size: Index, extents: Mapping[int, Index], padding_amounts: Mapping[int, Index]
) -> Index:
    if collect_dims(expr).isdisjoint(padding_amounts):
        return size
    if isinstance(expr, Dim):
        return extents[expr.position]
    linear = get_linear_form(expr)
    if linear is None or any(linear[0].get(loop, 0) < 0 for loop in padding_amounts):
        fail_match(op, f"high padding cannot cover subscript {expr}: expected non-negative linear coefficients")
    return size + sum(
        (padding_amounts[loop] * coefficient for loop, coefficient in linear[0].items() if loop in padding_amounts),
        ZERO,
    )


def check_extra_iterations(view: StructuredOp, loops: Collection[int], padding_values: Sequence[complex]) -> None:
    """Check that the padded iterations of `loops` write only padding, or combine each result with an identity."""
    if loops and not all(map(is_speculatable, view.body.without_terminator())):
        fail_match(view.op, "its body is not speculatable, so it may fault or have side effects on the padding")
    for loop in loops:
        for output, map_ in enumerate(view.output_maps):
            if Dim(loop) in map_.results and loop in find_injective_loops(map_):
                continue
            if (combiner := view.find_combiner(output)) is None:
                fail_match(view.op, f"output {output} has no recognized combiner, so loop {loop} cannot be padded")
            [term] = [value for value in combiner.operands if value is not view.get_output_argument(output)]
            constants = {
                argument: value
                for argument, value, input_map in zip(view.body.arguments, padding_values, view.input_maps)
                if Dim(loop) in input_map.results
            }
            if not _is_identity(_propagate_constants(view, constants).get(term, get_constant_value(term)), combiner):
                fail_match(
                    view.op, f"cannot prove that padding yields the identity of the {combiner.name} of loop {loop}"
                )


def _propagate_constants(view: StructuredOp, constants: dict[Value, complex]) -> dict[Value, complex]:
    """Add to `constants` the values in the body of `view` that fold to constants, and return it."""
    for op in view.body:
        if not has_trait(op, Trait.ELEMENTWISE):
            continue
        operand_values = [constants.get(operand, get_constant_value(operand)) for operand in op.operands]
        if op.name in ("arith.muli", "arith.andi") and 0 in operand_values:
            constants[op.result] = 0
        elif None not in operand_values:
            arrays = [np.array(value, get_dtype(operand.type)) for value, operand in zip(operand_values, op.operands)]
            constants.update((result, array.item()) for result, array in zip(op.results, evaluate_op(op, arrays)))
    return constants


def _is_identity(value: complex | None, combiner: Op) -> bool:
    if value is None:
        return False
    return value == get_combiner_identity(combiner) or (
        cmath.isnan(value) and cmath.isnan(get_combiner_identity(combiner))
    )


def _build_copy_back(insertion_point: InsertionPoint, op_name: str, source: Value, dest: Value) -> Op:
    if op_name == "linalg.copy":
        return named_ops.build_copy(insertion_point.builder, source, dest)
    return insertion_point.builder.create(op_name, {"source": source, "dest": dest}, [dest.type])
