"""Syntax and verification of ops that take offsets, sizes and strides."""

from collections.abc import Iterable, Sequence

from nestjit.dialects.constraints import require
from nestjit.dialects.definition import mixed_index_list
from nestjit.ir.core import Mixed, Op
from nestjit.ir.types import Shape, ShapedType

SLICE_OPERANDS = {
    "offsets": mixed_index_list("static_offsets"),
    "sizes": mixed_index_list("static_sizes"),
    "strides": mixed_index_list("static_strides"),
}
SLICE_FORMAT = "[$offsets] [$sizes] [$strides] $attributes"


def get_static_sizes(sizes: Iterable[Mixed]) -> Shape:
    return tuple(size if isinstance(size, int) else None for size in sizes)


def get_dropped_dims(sizes: Sequence[object], result_shape: Shape) -> tuple[int, ...]:
    """Return the unit dimensions of `sizes` that a rank-reducing slice drops. Like MLIR, keep the trailing ones."""
    dropped, remaining_count = [], len(result_shape)
    for dimension in reversed(range(len(sizes))):
        if remaining_count and (sizes[dimension] != 1 or result_shape[remaining_count - 1] == 1):
            remaining_count -= 1
        else:
            dropped.append(dimension)
    return tuple(reversed(dropped))


def check_slice(op: Op, base_type: ShapedType, slice_type: ShapedType) -> None:
    for name in SLICE_OPERANDS:
        require(
            len(op.get_mixed_values(name)) == base_type.rank,
            "expected {} {}, but got {}",
            base_type.rank,
            name,
            len(op.get_mixed_values(name)),
        )
    offsets, sizes, strides = (get_static_sizes(op.get_mixed_values(name)) for name in SLICE_OPERANDS)
    require(
        all(value is None or value >= 0 for value in offsets + sizes),
        "expected non-negative offsets and sizes, but got {} and {}",
        offsets,
        sizes,
    )
    dropped = get_dropped_dims(sizes, slice_type.shape)
    reduced_shape = tuple(size for dimension, size in enumerate(sizes) if dimension not in dropped or size != 1)
    require(
        reduced_shape == slice_type.shape,
        "expected a slice type of shape {} or a rank-reduced version, but got {}",
        sizes,
        slice_type,
    )
    require(
        slice_type.element == base_type.element,
        "expected equal element types, but got {} and {}",
        base_type,
        slice_type,
    )
    for dimension, (offset, size, stride, extent) in enumerate(zip(offsets, sizes, strides, base_type.shape)):
        if offset is not None and extent is not None and size:
            for index in offset, offset + (size - 1) * (stride or 0):
                require(
                    0 <= index < extent, "index {} is out of bounds for dimension {} of {}", index, dimension, base_type
                )


def may_be_out_of_bounds(op: Op) -> bool:
    """Return whether the slice has a dynamic value, which `check_slice` cannot check against the bounds."""
    base_type = op.get_operand("dest" if op.get_mixed_values("dest") else "source").shaped_type
    return not base_type.is_static or any(op.get_values(name) for name in SLICE_OPERANDS)
