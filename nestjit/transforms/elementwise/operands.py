"""Patterns that remove redundant operands and results from a `linalg.generic`."""

from collections import Counter
from collections.abc import Collection, Sequence

from nestjit.analysis.structured import get_operand_loops
from nestjit.dialects import get_property
from nestjit.dialects.structured import StructuredOp
from nestjit.ir.affine import AffineMap
from nestjit.ir.attributes import DenseElements
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op, Value
from nestjit.ir.types import get_element_type
from nestjit.transforms import build
from nestjit.transforms.canonicalize.iter_args import find_dead_iter_args
from nestjit.transforms.constants import create_constant_from_array, get_constant_array, get_splat_value
from nestjit.transforms.cse import eliminate_dead_code
from nestjit.transforms.rewrite_utils import get_defining_op, require_structured_view, skip_generalizing_cast
from nestjit.transforms.rewriter import PatternSet, Rewriter

OPERAND_PATTERNS = PatternSet()


def _find_removable_operands(view: StructuredOp, candidates: Sequence[int]) -> list[int]:
    """Return the `candidates` that can be removed while some operand still defines the range of every loop."""
    if not candidates:
        return []
    range_source_counts = Counter(get_operand_loops(view.maps))
    removable = []
    for position in candidates:
        operand_counts = Counter(get_operand_loops([view.maps[position]]))
        if all(range_source_counts[loop] > count for loop, count in operand_counts.items()):
            range_source_counts.subtract(operand_counts)
            removable.append(position)
    return removable


def _drop_operands(view: StructuredOp, dropped: Collection[int]) -> None:
    op = view.op
    input_count = len(view.inputs)
    remaining = [(index, operand) for index, operand in enumerate(view.operands) if index not in dropped]
    inputs = [operand for index, operand in remaining if index < input_count]
    op.set_operands(inputs=inputs, outputs=[operand for _, operand in remaining[len(inputs) :]])
    op.attributes["indexing_maps"] = tuple(view.maps[index] for index, _ in remaining)
    op.body.arguments = [op.body.arguments[index] for index, _ in remaining]


@OPERAND_PATTERNS.register("linalg.generic")
def inline_splat_inputs(op: Op, rewriter: Rewriter) -> bool:
    """Replace the block argument of each scalar constant, splat or fill input with its scalar value."""
    view = require_structured_view(op)
    builder = Builder.create_before(op)
    changed = False
    used_inputs = {index: value for index, value in enumerate(view.inputs) if view.body.arguments[index].is_used}
    for position in _find_removable_operands(
        view, [index for index, value in used_inputs.items() if get_splat_value(value) is not None]
    ):
        splat_value = get_splat_value(used_inputs[position])
        element = get_element_type(used_inputs[position].type)
        assert splat_value is not None
        view.body.arguments[position].replace_uses(build.create_constant(builder, splat_value, element))
        changed = True
    for position, value in used_inputs.items():
        if fill := get_defining_op(value, "linalg.fill"):
            [scalar] = builder.inline_block(fill.body, [fill.get_operand("inputs")] * 2)
            view.body.arguments[position].replace_uses(scalar)
            changed = True
    return changed


@OPERAND_PATTERNS.register("linalg.generic")
def replace_unread_outputs_with_empty(op: Op, rewriter: Rewriter) -> bool:
    view = require_structured_view(op)
    builder = Builder.create_before(op)
    outputs = list(view.outputs)
    for position, output in enumerate(outputs if view.has_tensor_semantics else []):
        if not get_defining_op(skip_generalizing_cast(output), "tensor.empty") and view.overwrites_output(position):
            sizes = [build.create_dim(builder, output, dimension) for dimension in range(output.shaped_type.rank)]
            outputs[position] = build.create_empty(builder, sizes, output.shaped_type.element)
    if tuple(outputs) == view.outputs:
        return False
    op.set_operands(outputs=outputs)
    return True


@OPERAND_PATTERNS.register("linalg.generic")
def drop_redundant_inputs(op: Op, rewriter: Rewriter) -> bool:
    """Drop the inputs that are unused or that duplicate an earlier input."""
    view = require_structured_view(op)
    inputs = view.inputs
    arguments = view.body.arguments
    first_arguments: dict[tuple[Value, AffineMap], Value] = {}
    for value, map_, argument in zip(inputs, view.maps, arguments):
        if (first_argument := first_arguments.setdefault((value, map_), argument)) is not argument:
            argument.replace_uses(first_argument)
    dropped = set(
        _find_removable_operands(
            view, [index for index in reversed(range(len(inputs))) if not arguments[index].is_used]
        )
    )
    if not dropped:
        return False
    _drop_operands(view, dropped)
    return True


@OPERAND_PATTERNS.register("linalg.generic")
def remove_unused_outputs(op: Op, rewriter: Rewriter) -> bool:
    """Drop, in place, the outputs of a `linalg.generic` that no user and no other output depends on."""
    view = require_structured_view(op)
    body = view.body
    input_count = len(view.inputs)
    unused = [input_count + index for index, result in enumerate(op.results) if not result.is_used]
    removable = _find_removable_operands(view, unused) if len(unused) < len(op.results) else []
    dropped = {input_count + index for index in find_dead_iter_args(op, [index - input_count for index in removable])}
    if not dropped:
        return False
    remaining = [index for index in range(len(op.results)) if input_count + index not in dropped]
    body.terminator.set_operands(operands=[body.terminator.operands[index] for index in remaining])
    eliminate_dead_code(op, rewriter)
    op.results = [op.results[index] for index in remaining]
    _drop_operands(view, dropped)
    return True


@OPERAND_PATTERNS.register("linalg.generic", "linalg.transpose")
def fold_constant_transpose(op: Op, rewriter: Rewriter) -> bool:
    view = require_structured_view(op)
    if len(view.inputs) != 1 or len(op.results) != 1 or view.body.terminator.operands != view.body.arguments[:1]:
        return False
    source = view.inputs[0].producer
    (input_map, output_map) = view.maps
    if source is None or not isinstance(get_property(source, "value"), DenseElements):
        return False
    if not (input_map.is_permutation and output_map.is_permutation and op.result.shaped_type.is_static):
        return False
    if view.body.first is not view.body.last or (array := get_constant_array(view.inputs[0])) is None:
        return False
    axes = [input_map.results.index(loop) for loop in output_map.results]
    rewriter.replace(op, [create_constant_from_array(Builder.create_before(op), array.transpose(axes), op.result.type)])
    return True
