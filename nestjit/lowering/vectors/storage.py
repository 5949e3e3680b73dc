"""Evaluating `Vector` trees: into one register value if they are small, and else into a buffer, by loops over tiles."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from nestjit.ir.core import Op, Value
from nestjit.ir.index import ONE, ZERO, Index
from nestjit.ir.types import ScalarType, get_lane_shape
from nestjit.loop_ir.ast import Assign, Expr, For, MaskedStore, Origin, Store
from nestjit.loop_ir.builder import FALSE, TRUE, build_and, build_if
from nestjit.lowering.buffers.views import View, get_storage_type
from nestjit.lowering.context import Lowering
from nestjit.lowering.vectors.tiles import Subscript, Tile, Vector, get_lane_dimension
from nestjit.lowering.vectors.values import (
    BoxMask,
    MemoryVector,
    RegisterVector,
    SplatVector,
    build_lane_offsets,
    create_from_shaped,
    create_full_mask,
    is_all_true,
    iter_accesses,
)
from nestjit.target.host import get_host_target

_MAX_REGISTER_COUNT = 32
"""The size above which a vector is kept in a buffer, so that code size does not grow with the size of the vector."""
_TILE_REGISTER_COUNT = 12
_MAX_SINGLE_REGISTER_ROWS = 6
"""A tile of more registers than this has two in each row."""


def get_native_lane_count() -> int:
    """Return the lane count of a register of 32-bit elements. All types use it, so a mask is tiled like its data."""
    return get_host_target().get_lane_count(4)


def count_registers(shape: Sequence[int]) -> int:
    dimension = get_lane_dimension(shape)
    lane_count = 1 if dimension is None else shape[dimension]
    return math.prod(shape) // lane_count * -(-lane_count // get_native_lane_count())


def fits_in_registers(shape: Sequence[int]) -> bool:
    return count_registers(shape) <= _MAX_REGISTER_COUNT


def emit_loops(
    lowering: Lowering, trip_counts: Sequence[int], emit_body: Callable[[Subscript], None], op: Op | None = None
) -> None:
    """Emit a loop nest around the statements of `emit_body`, which takes the induction variables.

    Profiles attribute the outermost loop to `op`.
    """
    if not trip_counts:
        emit_body(())
    elif trip_counts[0] == 1:
        emit_loops(lowering, trip_counts[1:], lambda indices: emit_body((ZERO, *indices)), op)
    elif trip_counts[0]:
        axis = lowering.scope.create_axis("i", Index.from_value(trip_counts[0]))
        with lowering.enter_region() as body:
            emit_loops(lowering, trip_counts[1:], lambda indices: emit_body((axis.induction_variable.index, *indices)))
        lowering.emit(
            For(
                axis.induction_variable,
                ZERO,
                axis.extent,
                ONE,
                tuple(body),
                Origin(op.name, op.location) if op else None,
            )
        )


def _choose_tile_sizes(shape: Sequence[int], register_count: int) -> list[int]:
    sizes, row_registers = [1] * len(shape), 1 + (register_count > _MAX_SINGLE_REGISTER_ROWS)
    lane_dimension, *row_dimensions = [dimension for dimension, size in enumerate(shape) if size > 1][::-1]
    sizes[lane_dimension] = min(shape[lane_dimension], row_registers * get_native_lane_count())
    max_row_count = register_count // count_registers(sizes)
    for dimension in row_dimensions[:1]:
        sizes[dimension] = max(count for count in range(1, max_row_count + 1) if shape[dimension] % count == 0)
    return sizes


def emit_for_each_tile(
    lowering: Lowering,
    op: Op,
    vectors: Sequence[Vector],
    emit_tile: Callable[..., None],
    *,
    in_order: bool = False,
    register_limit: int | None = None,
) -> None:
    """Call `emit_tile(tile, *vectors)` for tiles that cover the shape of `vectors[0]`, in loops if that is large.

    If `in_order`, the tiles follow the row-major order of the elements. `register_limit` bounds the size of a tile.
    """
    shape = vectors[0].shape
    if count_registers(shape) <= (register_limit or _MAX_REGISTER_COUNT):
        emit_tile(Tile.create_full(shape), *vectors)
        return
    spilled = [spill_registers(lowering, vector, op) for vector in vectors]
    sizes, lane_dimension = _choose_tile_sizes(shape, register_limit or _TILE_REGISTER_COUNT), get_lane_dimension(shape)
    assert lane_dimension is not None
    if in_order:
        sizes[:lane_dimension] = [1] * lane_dimension
    full_tile_count, remainder = divmod(shape[lane_dimension], sizes[lane_dimension])

    line_op = op if shape[:lane_dimension] == tuple(sizes[:lane_dimension]) else None

    def emit_line(outer_indices: Subscript) -> None:
        def emit_lanes(lane_tile: Index, lane_count: int) -> None:
            origin = [index * size for index, size in zip((*outer_indices, lane_tile), sizes)]
            origin += [ZERO] * (len(shape) - len(origin))
            box = [lane_count if dimension == lane_dimension else size for dimension, size in enumerate(sizes)]
            emit_tile(Tile.create(origin, box, lane_dimension), *spilled)

        emit_loops(lowering, [full_tile_count], lambda indices: emit_lanes(indices[0], sizes[lane_dimension]), line_op)
        if remainder:
            emit_lanes(Index.from_value(full_tile_count), remainder)

    emit_loops(lowering, [extent // size for extent, size in zip(shape[:lane_dimension], sizes)], emit_line, op)


def emit_with_full_mask_version(lowering: Lowering, vectors: Sequence[Vector], emit_code: Callable[..., None]) -> None:
    """Call `emit_code(*vectors)`, and emit a second version without masks for when every `BoxMask` is all true."""
    is_full = build_and(
        lowering.scope.build_less_equal(size, limit)
        for vector in vectors
        for node in vector.walk()
        if isinstance(node, BoxMask)
        for limit, size in zip(node.limits, node.shape)
    )
    unmasked = [
        vector.rewrite(lambda node: create_full_mask(node.shape) if isinstance(node, BoxMask) else node)
        for vector in vectors
    ]
    if is_full in (TRUE, FALSE):
        emit_code(*(unmasked if is_full == TRUE else vectors))
        return
    with lowering.enter_region() as unmasked_body:
        emit_code(*unmasked)
    with lowering.enter_region() as masked_body:
        emit_code(*vectors)
    lowering.emit(*build_if(is_full, unmasked_body, masked_body))


def emit_store(
    lowering: Lowering,
    vector: Vector,
    view: View,
    op: Op,
    mask: Vector | None = None,
    register_limit: int | None = None,
) -> None:
    """Store the elements of `vector` where `mask` is true. `vector` must not read `view`."""

    def store_tile(tile: Tile, vector: Vector, mask: Vector) -> None:
        for rows, access in iter_accesses(view, tile):
            value = vector.read_tile(rows)
            if is_all_true(mask):
                lowering.emit(Store(access, value))
            else:
                lowering.emit(MaskedStore(access, value, mask=mask.read_tile(rows), offsets=build_lane_offsets(access)))

    emit_with_full_mask_version(
        lowering,
        [vector, mask or create_full_mask(vector.shape)],
        lambda *vectors: emit_for_each_tile(lowering, op, vectors, store_tile, register_limit=register_limit),
    )


def allocate_vector_buffer(lowering: Lowering, shape: Sequence[int], element: ScalarType, op: Op) -> View:
    return lowering.allocate_buffer("vector", element, list(map(Index.from_value, shape)), op)


def create_vector_variable(lowering: Lowering, value: Value) -> Vector:
    """Return an unassigned variable or an uninitialized buffer that can hold the vector `value`."""
    shape, element = get_lane_shape(value.type), get_storage_type(value.type)
    if fits_in_registers(shape):
        variable = lowering.scope.create_variable(value.name, Tile.create_full(shape).get_type(element))
        return RegisterVector(shape, element, variable)
    op = value.producer or value.block.parent_op
    assert op is not None
    return create_from_shaped(shape, allocate_vector_buffer(lowering, shape, element, op))


def store_to_buffer(lowering: Lowering, vector: Vector, op: Op) -> View:
    """Return a contiguous buffer that holds `vector`, and that must not be written."""
    if isinstance(vector, MemoryVector) and vector.is_private and vector.view.is_contiguous:
        return vector.view
    view = allocate_vector_buffer(lowering, vector.shape, vector.element, op)
    # A register value is stored whole, since storing it in tiles would first spill it.
    register_limit = count_registers(vector.shape) if isinstance(vector, RegisterVector) else None
    emit_store(lowering, vector, view, op, register_limit=register_limit)
    return view


def spill_registers(lowering: Lowering, vector: Vector, op: Op) -> Vector:
    """Return `vector` with its register values stored to buffers, so that tiles at any subscripts can be read."""
    return vector.rewrite(
        lambda node: (
            create_from_shaped(node.shape, store_to_buffer(lowering, node, op))
            if isinstance(node, RegisterVector)
            else node
        )
    )


def evaluate_in_registers(lowering: Lowering, vector: Vector, name_hint: str | None = None) -> Expr:
    """Return a variable or constant that holds the full tile of the small `vector`."""
    tile = Tile.create_full(vector.shape)
    if not any(isinstance(node, BoxMask) for node in vector.walk()) or isinstance(vector, BoxMask):
        return lowering.materialize_expr(vector.read_exact_tile(tile), name_hint)
    variable = lowering.scope.create_variable(name_hint, tile.get_type(vector.element))
    emit_with_full_mask_version(
        lowering, [vector], lambda version: lowering.emit(Assign(variable, version.read_exact_tile(tile)))
    )
    return variable


def materialize_vector(lowering: Lowering, vector: Vector, op: Op, name_hint: str | None = None) -> Vector:
    """Evaluate `vector` here. Return a splat, or a vector that is stored in row-major order."""
    if isinstance(vector, SplatVector):
        return replace(vector, value=lowering.materialize_expr(vector.value, name_hint))
    if isinstance(vector, RegisterVector) or fits_in_registers(vector.shape):
        value = (
            vector.value if isinstance(vector, RegisterVector) else evaluate_in_registers(lowering, vector, name_hint)
        )
        return RegisterVector(vector.shape, vector.element, lowering.materialize_expr(value, name_hint))
    return create_from_shaped(vector.shape, store_to_buffer(lowering, vector, op))


def materialize_in_tiles(lowering: Lowering, vector: Vector, op: Op, register_limit: int) -> Vector:
    """Evaluate `vector` here, at most `register_limit` registers at a time."""
    if count_registers(vector.shape) <= register_limit:
        return materialize_vector(lowering, vector, op)
    view = allocate_vector_buffer(lowering, vector.shape, vector.element, op)
    emit_store(lowering, vector, view, op, register_limit=register_limit)
    return create_from_shaped(vector.shape, view)
