"""The nodes of a `Vector` tree: where its elements are stored, or how they are computed."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from nestjit.ir.index import ZERO, Index
from nestjit.ir.types import I1, I32, I64, ScalarType
from nestjit.loop_ir.ast import Access, Broadcast, Constant, Expr, Load, MaskedLoad, VectorType
from nestjit.loop_ir.builder import TRUE, build_apply, build_constant, to_condition
from nestjit.lowering.buffers.views import Shaped, Splat, View
from nestjit.lowering.vectors.tiles import SubscriptMap, Tile, Vector, build_shuffle, concatenate_rows


def _compute_dot_product(lhs: Sequence[int], rhs: Sequence[Index]) -> Index:
    return sum(map(Index.__mul__, rhs, lhs), ZERO)


@dataclass(frozen=True, eq=False)
class SplatVector(Vector):
    value: Expr

    def read_tile(self, tile: Tile) -> Expr:
        return self.value


def create_splat(shape: Sequence[int], value: Expr) -> SplatVector:
    return SplatVector(tuple(shape), value.type.element_type, value)


@dataclass(frozen=True, eq=False)
class RegisterVector(Vector):
    """The elements of `value` in row-major order. Only a tile of constant subscripts can be read."""

    value: Expr

    def _linearize(self, subscript: Sequence[int]) -> int:
        return sum(index * math.prod(self.shape[dimension + 1 :]) for dimension, index in enumerate(subscript))

    def read_tile(self, tile: Tile) -> Expr:
        assert all(index.constant is not None for row in tile.rows for index in row)
        starts, step = (
            [self._linearize([index.offset for index in row]) for row in tile.rows],
            self._linearize(tile.lane_steps),
        )
        indices = [start + lane * step for start in starts for lane in range(tile.lane_count)]
        return build_shuffle([self.value], indices, tile.get_type(self.element))

    def is_strided(self, lane_steps: Sequence[int]) -> bool:
        return self._linearize(lane_steps) not in (0, 1)


@dataclass(frozen=True, eq=False)
class MemoryVector(Vector):
    """The elements of `view`. With operands, which are a mask and a padding, only the unmasked ones are loaded."""

    view: View
    is_private: bool
    """Whether the memory keeps its contents for as long as the vector is in scope."""

    def read_tile(self, tile: Tile) -> Expr:
        return concatenate_rows([self._load_rows(*pair) for pair in iter_accesses(self.view, tile)])

    def _load_rows(self, tile: Tile, access: Access) -> Expr:
        if not self.operands or is_all_true(self.operands[0]):
            return Load(access)
        mask, padding = (operand.read_tile(tile) for operand in self.operands)
        return MaskedLoad(access, mask, padding, build_lane_offsets(access))

    def is_strided(self, lane_steps: Sequence[int]) -> bool:
        return _compute_dot_product(lane_steps, self.view.strides) not in (0, 1)


def iter_accesses(view: View, tile: Tile) -> Iterator[tuple[Tile, Access]]:
    """Yield strided accesses that cover `tile` of `view` in order, each with its rows of `tile`."""
    lane_stride = _compute_dot_product(tile.lane_steps, view.strides) if tile.lane_count > 1 else Index.from_value(1)
    for rows, offset, row_stride in tile.split_rows(view.linearize):
        yield rows, Access(rows.get_type(view.element), view.buffer, offset, row_stride, lane_stride)


def build_lane_offsets(access: Access) -> Expr | None:
    """Return the offsets that make a masked `access` a gather or scatter, or None if its lanes are contiguous."""
    offsets = Constant(VectorType(I64, 1, access.type.lane_count), ZERO, lane_step=access.lane_stride)
    return None if access.lane_stride == 1 else offsets


def create_from_shaped(shape: Sequence[int], shaped: Shaped) -> Vector:
    """Return the vector that the private buffer or the splat `shaped` holds."""
    if isinstance(shaped, Splat):
        return create_splat(shape, shaped.value)
    return MemoryVector(tuple(shape), shaped.element, shaped, is_private=True)


@dataclass(frozen=True, eq=False)
class IotaVector(Vector):
    """Each element is its subscript in `dimension`."""

    dimension: int

    def read_tile(self, tile: Tile) -> Expr:
        tile, parts = tile.apply_map(lambda subscript: [subscript[self.dimension]]), []
        for rows, start, row_step in tile.split_rows(lambda subscript: subscript[0]):
            type_ = rows.get_type(self.element)
            # The wrapper hides the constant from folds that assume all of its elements are equal.
            parts.append(Broadcast(Constant(type_, start, row_step, Index.from_value(tile.lane_steps[0])), type_))
        return concatenate_rows(parts)


@dataclass(frozen=True, eq=False)
class BoxMask(Vector):
    """A mask that is true where each subscript is below its limit. A limit ranges from 0 to its dimension's size."""

    limits: tuple[Index, ...]

    def read_tile(self, tile: Tile) -> Expr:
        comparisons: list[Expr] = [
            build_apply("cmpi_slt", IotaVector(self.shape, I32, dimension).read_tile(tile), build_constant(I32, limit))
            for dimension, (limit, size) in enumerate(zip(self.limits, self.shape))
            if limit != size
        ]
        return reduce(lambda lhs, rhs: build_apply("andi", lhs, rhs), comparisons or [build_constant(I1, 1)])


def create_full_mask(shape: Sequence[int]) -> BoxMask:
    return BoxMask(tuple(shape), I1, tuple(map(Index.from_value, shape)))


def is_all_true(mask: Vector) -> bool:
    if isinstance(mask, RemappedVector):
        return is_all_true(mask.operands[0])
    if isinstance(mask, SplatVector):
        return to_condition(mask.value) == TRUE
    return isinstance(mask, BoxMask) and mask.limits == mask.shape


@dataclass(frozen=True, eq=False)
class RemappedVector(Vector):
    """A broadcast, transpose or slice of the operand."""

    map_subscript: SubscriptMap

    def read_tile(self, tile: Tile) -> Expr:
        return self.operands[0].read_tile(tile.apply_map(self.map_subscript))

    def _map_lane_steps(self, lane_steps: Sequence[int]) -> Sequence[int]:
        return Tile(((ZERO,) * len(self.shape),), tuple(lane_steps), 2).apply_map(self.map_subscript).lane_steps

    def is_strided(self, lane_steps: Sequence[int]) -> bool:
        return self.operands[0].is_strided(self._map_lane_steps(lane_steps))

    def is_uniform(self, lane_steps: Sequence[int]) -> bool:
        return self.operands[0].is_uniform(self._map_lane_steps(lane_steps))


@dataclass(frozen=True, eq=False)
class ElementwiseVector(Vector):
    name: str
    """The name of the arith or math op that `compute` applies, without its dialect."""
    compute: Callable[..., Expr]

    def read_tile(self, tile: Tile) -> Expr:
        return self.compute(*(operand.read_tile(tile) for operand in self.operands))

    def is_uniform(self, lane_steps: Sequence[int]) -> bool:
        return all(operand.is_uniform(lane_steps) for operand in self.operands)


@dataclass(frozen=True, eq=False)
class ComputedVector(Vector):
    """A vector for which `compute` takes a tile and the operands, and may read any of their tiles."""

    compute: Callable[..., Expr]

    def read_tile(self, tile: Tile) -> Expr:
        return self.compute(tile, *self.operands)

    def is_strided(self, lane_steps: Sequence[int]) -> bool:
        return False


def apply_primitive(primitive: str, *operands: Vector, target_type: ScalarType | None = None) -> Vector:
    """Return the elementwise `primitive` of `operands`, which have equal shapes."""

    def compute(*values: Expr) -> Expr:
        return build_apply(primitive, *values, target_type=target_type)

    element = compute(*(build_constant(operand.element, 0) for operand in operands)).type.element_type
    return ElementwiseVector(operands[0].shape, element, primitive, compute, operands=operands)


def select_elements(mask: Vector, true_values: Vector, false_values: Vector) -> Vector:
    return true_values if is_all_true(mask) else apply_primitive("select", mask, true_values, false_values)


def remap_vector(source: Vector, shape: Sequence[int], map_subscript: SubscriptMap) -> Vector:
    """Return the vector of `shape` whose element at each subscript is `source[map_subscript(subscript)]`."""
    if isinstance(source, SplatVector | ElementwiseVector):
        operands = tuple(remap_vector(operand, shape, map_subscript) for operand in source.operands)
        return replace(source, shape=tuple(shape), operands=operands)
    return RemappedVector(tuple(shape), source.element, map_subscript, operands=(source,))


def align_vector(source: Vector, shape: Sequence[int], dimensions: Sequence[int | None]) -> Vector:
    """Transpose and broadcast `source` to `shape`. `dimensions` has the result dimension of each one of `source`.

    None selects index 0.
    """
    if source.shape == tuple(shape) and list(dimensions) == list(range(len(shape))):
        return source
    return remap_vector(
        source,
        shape,
        lambda subscript: [ZERO if dimension is None else subscript[dimension] for dimension in dimensions],
    )


def slice_vector(source: Vector, offsets: Sequence[Index | int], shape: Sequence[int]) -> Vector:
    return remap_vector(source, shape, lambda subscript: list(map(Index.__add__, subscript, offsets)))
