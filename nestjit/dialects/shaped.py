"""Op definitions and verifiers shared by the tensor and memref dialects."""

import math
from collections.abc import Callable, Collection

from nestjit.dialects.constraints import ANY, I64_ARRAY_ATTR, INDEX_TYPE, Constraint, array_attr_of, require
from nestjit.dialects.definition import define_op, fixed_types, mixed_index_list
from nestjit.dialects.scalar import get_constant_value
from nestjit.dialects.slices import get_static_sizes
from nestjit.dialects.traits import Trait
from nestjit.ir.attributes import IntegerAttr, as_integers
from nestjit.ir.builder import Builder
from nestjit.ir.core import Mixed, Op, Value
from nestjit.ir.types import INDEX, Shape, ShapedType, TensorType, UnrankedType


def are_shapes_compatible(lhs: Shape, rhs: Shape) -> bool:
    """Return whether the shapes `lhs` and `rhs` can be equal at run time."""
    return len(lhs) == len(rhs) and all(None in sizes or sizes[0] == sizes[1] for sizes in zip(lhs, rhs))


def multiply_sizes(sizes: Shape) -> int | None:
    return None if None in sizes else math.prod(size for size in sizes if size is not None)


def has_dynamic_size(op: Op) -> bool:
    return any(isinstance(value.type, ShapedType) and not value.type.is_static for value in (*op.operands, *op.results))


def get_container_type(value: Value) -> ShapedType | UnrankedType:
    """Return the type of a tensor or memref that may be unranked."""
    assert isinstance(value.type, ShapedType | UnrankedType), value
    return value.type


def check_same_element_type(lhs: ShapedType | UnrankedType, rhs: ShapedType | UnrankedType) -> None:
    require(lhs.element == rhs.element, "expected equal element types, but got {} and {}", lhs, rhs)


def check_compatible_types(lhs: ShapedType, rhs: ShapedType) -> None:
    check_same_element_type(lhs, rhs)
    require(are_shapes_compatible(lhs.shape, rhs.shape), "expected compatible shapes, but got {} and {}", lhs, rhs)


def check_dynamic_sizes(op: Op) -> None:
    type_, count = op.result.shaped_type, len(op.get_mixed_values("dynamic_sizes"))
    require(
        count == type_.shape.count(None),
        "expected {} dynamic size(s) for {}, but got {}",
        type_.shape.count(None),
        type_,
        count,
    )


def check_access(op: Op, index_count: int | None = None) -> None:
    """Verify an op that reads an element of `source`, or writes `value` to an element of `dest`."""
    type_ = op.get_operand("dest" if op.get_mixed_values("dest") else "source").shaped_type
    count = len(op.get_mixed_values("indices")) if index_count is None else index_count
    require(count == type_.rank, "expected {} indices for {}, but got {}", type_.rank, type_, count)
    for value in op.get_values("value"):
        require(
            value.type == type_.element, "expected a value of the element type of {}, but got {}", type_, value.type
        )


def get_reassociation(op: Op) -> list[tuple[int, ...]]:
    """Return, for each dimension of the collapsed type, its dimensions in the expanded type."""
    return [as_integers(group) for group in op.get_attribute("reassociation", tuple)]


def _check_reassociation(op: Op, collapsed: ShapedType, expanded: ShapedType) -> None:
    check_same_element_type(collapsed, expanded)
    groups = get_reassociation(op)
    require(
        len(groups) == collapsed.rank, "expected {} reassociation group(s), but got {}", collapsed.rank, len(groups)
    )
    if not groups:
        allowed_sizes = {1, None} if isinstance(expanded, TensorType) else {1}
        require(
            set(expanded.shape) <= allowed_sizes,
            "expected only unit dimensions in a reshape to or from rank 0, but got {}",
            expanded,
        )
        return
    is_ordered = [dimension for group in groups for dimension in group] == list(range(expanded.rank))
    require(
        is_ordered and all(groups),
        "expected non-empty reassociation groups that list the dimensions of {} in order, but got {}",
        expanded,
        groups,
    )
    expected = tuple(multiply_sizes(tuple(expanded.shape[dimension] for dimension in group)) for group in groups)
    require(
        expected == collapsed.shape, "expected {} to collapse to shape {}, but got {}", expanded, expected, collapsed
    )


def _may_have_invalid_dimension(op: Op) -> bool:
    return get_constant_value(op.get_operand("index")) not in range(op.get_operand("source").shaped_type.rank)


def define_shape_ops(
    dialect: str,
    constraint: Constraint,
    reshape_names: tuple[str, str],
    check_layout: Callable[[Op], None] = lambda _: None,
    reshape_traits: Collection[Trait] = (),
) -> None:
    """Define the dim, rank, collapse_shape and expand_shape ops of `dialect`."""

    def verify_collapse(op: Op) -> None:
        _check_reassociation(op, op.result.shaped_type, op.get_operand("source").shaped_type)
        check_layout(op)

    def verify_expand(op: Op) -> None:
        result, sizes = op.result.shaped_type, get_static_sizes(op.get_mixed_values("output_shape"))
        _check_reassociation(op, op.get_operand("source").shaped_type, result)
        is_valid = are_shapes_compatible(sizes, result.shape) and all(size is None or size >= 0 for size in sizes)
        require(is_valid, "expected an output_shape compatible with {}, but got {}", result, sizes)
        check_layout(op)

    define_op(
        f"{dialect}.dim",
        "$attributes $source, $index : $source:type",
        {"source": constraint, "index": INDEX_TYPE},
        ANY,
        infer_types=fixed_types(INDEX),
        verify=lambda op: require(op.get_operand("source").shaped_type.rank, "expected a source of non-zero rank"),
        result_names="dim",
        traits={Trait.SHAPE_QUERY, Trait.SHAPED_DIM},
        pure=True,
        may_fault=_may_have_invalid_dimension,
    )
    define_op(
        f"{dialect}.rank",
        "$source $attributes : $source:type",
        {"source": constraint},
        ANY,
        infer_types=fixed_types(INDEX),
        result_names="rank" if dialect == "tensor" else "",
        traits={Trait.SHAPE_QUERY},
        pure=True,
    )
    properties, type_format = (
        {"reassociation": array_attr_of(I64_ARRAY_ATTR)},
        "$attributes : $source:type into $results:type",
    )
    define_op(
        f"{dialect}.collapse_shape",
        f"$source $reassociation {type_format}",
        {"source": constraint},
        constraint,
        properties,
        verify=verify_collapse,
        result_names=reshape_names[0],
        traits={Trait.RESHAPE, Trait.COLLAPSE_SHAPE, *reshape_traits},
        pure=True,
        may_fault=dialect == "memref" and has_dynamic_size,
    )
    define_op(
        f"{dialect}.expand_shape",
        f"$source $reassociation(? output_shape [$output_shape]?) {type_format}",
        {"source": constraint, "output_shape": mixed_index_list("static_output_shape")},
        constraint,
        properties,
        finalize=lambda op: _infer_output_shape(op, dialect),
        verify=verify_expand,
        result_names=reshape_names[1],
        traits={Trait.RESHAPE, Trait.EXPAND_SHAPE, *reshape_traits},
        pure=True,
        may_fault=has_dynamic_size,
    )


def _infer_output_shape(op: Op, dialect: str) -> None:
    """Infer the `output_shape` operands, which the legacy syntax omits."""
    if op.get_mixed_values("output_shape") or len(op.results) != 1 or not isinstance(op.result.type, ShapedType):
        return
    source, shape, builder = op.get_operand("source"), op.result.type.shape, Builder.create_before(op)
    _check_reassociation(op, source.shaped_type, op.result.type)

    def create_constant(value: int) -> Value:
        return builder.create_value("arith.constant", {}, INDEX, {"value": IntegerAttr(value, INDEX)})

    sizes: list[Mixed] = [size or 0 for size in shape]
    for group_index, group in enumerate(get_reassociation(op)):
        dynamic_dims = [dimension for dimension in group if shape[dimension] is None]
        require(
            len(dynamic_dims) <= 1,
            "expected an output_shape, since reassociation group {} has {} dynamic dimensions",
            group_index,
            len(dynamic_dims),
        )
        for dimension in dynamic_dims:
            size = builder.create_value(
                f"{dialect}.dim", {"source": source, "index": create_constant(group_index)}, INDEX
            )
            static_product = math.prod(shape[dim] or 1 for dim in group)
            if static_product != 1:
                size = builder.create_value("arith.divsi", {"operands": [size, create_constant(static_product)]}, INDEX)
            sizes[dimension] = size
    op.set_operands(output_shape=sizes)
