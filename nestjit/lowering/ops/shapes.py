"""Lowering the ops that tensors and memrefs have in common: sizes, elements, slices and reshapes."""

from collections.abc import Sequence
from dataclasses import replace

from nestjit.dialects import Trait, has_trait
from nestjit.dialects.shaped import get_reassociation
from nestjit.ir.affine import AffineMap
from nestjit.ir.core import Op
from nestjit.ir.errors import ArgumentError
from nestjit.ir.index import ZERO, Index, maximum, product
from nestjit.ir.types import I64, MemRefType
from nestjit.loop_ir.ast import Store
from nestjit.loop_ir.builder import build_apply, build_constant, build_or
from nestjit.lowering.abi import require_strides
from nestjit.lowering.buffers.destinations import check_slice_bounds, get_slice_spec
from nestjit.lowering.buffers.views import Shaped, Splat, View, get_storage_type
from nestjit.lowering.context import Lowering, register_lowering
from nestjit.lowering.ops.scalars import check_affine_results, get_affine_operand_evaluator


def lower_result_sizes(lowering: Lowering, op: Op) -> tuple[Index, ...]:
    """Return the sizes of the result of `op`, which has an operand for each dynamic size, and check their signs."""
    dynamic_sizes = iter(lowering.get_indices(op.get_mixed_values("dynamic_sizes")))
    shape = op.result.shaped_type.shape
    return lowering.check_sizes([next(dynamic_sizes) if size is None else Index.from_value(size) for size in shape], op)


def lower_indices(lowering: Lowering, op: Op) -> list[Index]:
    """Return the unchecked subscripts of the load or store `op`."""
    if has_trait(op, Trait.AFFINE_MAP_ACCESS):
        operands = list(map(get_affine_operand_evaluator(lowering, op), op.get_mixed_values("indices")))
        return check_affine_results(lowering, op, op.get_attribute("map", AffineMap).apply(operands))
    return list(lowering.get_indices(op.get_mixed_values("indices")))


def lower_subscripts(lowering: Lowering, op: Op, sizes: Sequence[Index]) -> list[Index]:
    indices = lower_indices(lowering, op)
    for dimension, (index, size) in enumerate(zip(indices, sizes)):
        lowering.check_subscript(index, size, op, f"index {{}} is out of bounds for dimension {dimension} of size {{}}")
    lowering.subscripts[op] = [lowering.scope.bounds.simplify(index) for index in indices]
    return lowering.subscripts[op]


def bind_shaped_result(lowering: Lowering, op: Op, shaped: Shaped) -> None:
    """Check the sizes of `shaped` against the static sizes of the result type of `op`, and bind the result."""
    sizes = list(shaped.sizes)
    for dimension, static_size in enumerate(op.result.shaped_type.shape):
        if static_size is not None:
            message = f"dimension {dimension} has size {{}}, but the result type requires size {{}}"
            lowering.require_equal(sizes[dimension], Index.from_value(static_size), op, message)
            sizes[dimension] = Index.from_value(static_size)
    lowering.bind(op.result, replace(shaped, sizes=tuple(sizes)))


def require_same_sizes(
    lowering: Lowering, op: Op, source_sizes: Sequence[Index], target_sizes: Sequence[Index]
) -> None:
    for dimension, (size, expected) in enumerate(zip(source_sizes, target_sizes)):
        message = f"dimension {dimension} of the source has size {{}}, but the destination requires size {{}}"
        lowering.require_equal(size, expected, op, message)


@register_lowering(*Trait.SHAPED_DIM.op_names)
def _lower_dim(lowering: Lowering, op: Op) -> None:
    sizes, dimension = lowering.get_shaped(op.get_operand("source")).sizes, lowering.get_index(op.get_operand("index"))
    dimension = lowering.wrap_index(dimension)
    lowering.check_subscript(dimension, Index.from_value(len(sizes)), op, "dimension {} is out of bounds for rank {}")
    # Each weight is 1 if `dimension` equals its position, and 0 otherwise.
    weights = [maximum(0, 1 - maximum(dimension - position, position - dimension)) for position in range(len(sizes))]
    lowering.bind(op.result, sum((size * weight for size, weight in zip(sizes, weights)), ZERO))


@register_lowering("tensor.rank", "memref.rank")
def _lower_rank(lowering: Lowering, op: Op) -> None:
    lowering.bind(op.result, Index.from_value(op.get_operand("source").shaped_type.rank))


@register_lowering("shape.shape_of")
def _lower_shape_of(lowering: Lowering, op: Op) -> None:
    sizes = lowering.get_shaped(op.get_operand("source")).sizes
    view = lowering.allocate_buffer("shape", I64, [Index.from_value(len(sizes))], op)
    lowering.emit(
        *(
            Store(view.create_access([Index.from_value(position)]), build_constant(I64, size))
            for position, size in enumerate(sizes)
        )
    )
    bind_shaped_result(lowering, op, view)


@register_lowering("tensor.extract", *Trait.LOAD.op_names)
def _lower_load(lowering: Lowering, op: Op) -> None:
    source = lowering.get_shaped(op.get_operand("source"))
    lowering.bind(op.result, source.read_element(lower_subscripts(lowering, op, source.sizes)))


@register_lowering(*Trait.EXTRACT_SLICE.op_names)
def _lower_extract_slice(lowering: Lowering, op: Op) -> None:
    source, spec = lowering.get_shaped(op.get_operand("source")), get_slice_spec(lowering, op)
    check_slice_bounds(lowering, op, spec, source.sizes)
    lowering.bind(op.result, source.slice(spec))


@register_lowering(
    *Trait.CAST_LIKE.op_names, "shape.to_extent_tensor", "memref.assume_alignment", "memref.memory_space_cast"
)
def _lower_cast(lowering: Lowering, op: Op) -> None:
    bind_shaped_result(lowering, op, lowering.get_shaped(op.get_operand("source")))
    if op.name == "memref.cast":
        require_strides(lowering, lowering.get_memref(op.result), op.result.shaped_type, op)


@register_lowering("tensor.bitcast")
def _lower_bitcast(lowering: Lowering, op: Op) -> None:
    source, element = lowering.get_shaped(op.get_operand("source")), get_storage_type(op.result.type)
    if isinstance(source, Splat):
        bind_shaped_result(
            lowering,
            op,
            replace(source, value=lowering.materialize_expr(build_apply("bitcast", source.value, target_type=element))),
        )
    else:
        bind_shaped_result(lowering, op, replace(source, element=element))


@register_lowering(*Trait.EXPAND_SHAPE.op_names)
def _lower_expand_shape(lowering: Lowering, op: Op) -> None:
    sizes, groups = (
        lowering.check_sizes(lowering.get_indices(op.get_mixed_values("output_shape")), op),
        get_reassociation(op),
    )
    source_sizes = lowering.get_shaped(op.get_operand("source")).sizes
    for dimension, size in enumerate(source_sizes):
        group_size = (
            product(sizes[result_dimension] for result_dimension in groups[dimension])
            if groups
            else Index.from_value(1)
        )
        message = f"dimension {dimension} has size {{}}, but the product of its expanded sizes is {{}}"
        lowering.require_equal(size, group_size, op, message)
    if not all(
        lowering.is_overflow_free(product(sizes[result_dimension] for result_dimension in group)) for group in groups
    ):
        lowering.require_element_count(sizes, op, ArgumentError)
    source, sizes = lowering.get_shaped(op.get_operand("source")), tuple(map(lowering.substitute_equalities, sizes))
    bind_shaped_result(
        lowering, op, source.expand(groups, sizes) if isinstance(source, View) else replace(source, sizes=sizes)
    )


@register_lowering(*Trait.COLLAPSE_SHAPE.op_names)
def _lower_collapse_shape(lowering: Lowering, op: Op) -> None:
    source, groups, scope = lowering.get_shaped(op.get_operand("source")), get_reassociation(op), lowering.scope
    sizes = tuple(product(source.sizes[dimension] for dimension in group) for group in groups)
    if isinstance(source, View) and source.is_contiguous:
        lowering.record_array_shape(source.sizes)
    elif not all(map(lowering.is_overflow_free, sizes)):
        lowering.require_element_count(source.sizes, op)
    if not groups:
        lowering.require_equal(
            product(source.sizes), Index.from_value(1), op, "the source has {} elements, but the rank-0 result has {}"
        )
    if isinstance(source, Splat):
        bind_shaped_result(lowering, op, replace(source, sizes=sizes))
        return
    contiguous_view = source.collapse(groups, sizes).expand(groups, source.sizes)
    if isinstance(op.result.type, MemRefType):
        for size, stride, expected in zip(source.sizes, source.strides, contiguous_view.strides):
            is_contiguous = build_or(
                [
                    scope.build_equal(stride, expected),
                    scope.build_less_equal(size, 1),
                    scope.build_equal(product(sizes), 0),
                ]
            )
            message = "the dimensions to collapse are not contiguous in memory: got stride {}, expected {}"
            lowering.emit_check(is_contiguous, op, message, stride, expected, error=ArgumentError)
    elif not contiguous_view.is_same_as(source):
        source = lowering.copy_to_new_buffer(source, op, op.result.name)
    bind_shaped_result(lowering, op, source.collapse(groups, sizes))


@register_lowering("tensor.reshape", "memref.reshape")
def _lower_reshape(lowering: Lowering, op: Op) -> None:
    source, shape = lowering.get_shaped(op.get_operand("source")), lowering.get_shaped(op.get_operand("shape"))
    shape_elements = [
        shape.read_element([Index.from_value(position)]) for position in range(op.result.shaped_type.rank)
    ]
    extended_sizes = [
        size if size.type.element_type == I64 else build_apply("extsi", size, target_type=I64)
        for size in shape_elements
    ]
    sizes = lowering.check_sizes([lowering.as_index(size, "size") for size in extended_sizes], op)
    element_count = product(source.sizes)
    if not lowering.is_overflow_free(element_count):
        lowering.require_element_count(source.sizes, op)
    lowering.require_equal(element_count, product(sizes), op, "the source has {} elements, but the new shape has {}")
    if not lowering.is_overflow_free(product(sizes)):
        lowering.require_element_count(sizes, op, ArgumentError)
    if isinstance(source, View):
        contiguous_view = source if op.name == "memref.reshape" else lowering.make_contiguous(source, op)
        source = replace(
            View.create_contiguous(contiguous_view.buffer, contiguous_view.element, sizes),
            offset=contiguous_view.offset,
            parent=contiguous_view,
        )
    bind_shaped_result(lowering, op, replace(source, sizes=sizes))
