"""Creation of slices and reshapes from `Index` expressions, with a cache of the materialized indices."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager

from nestjit.analysis.hyperrectangles import HyperRectangle, simplify_index
from nestjit.analysis.indices import expand_index, get_value_symbol
from nestjit.dialects.memref import get_strides_and_offset
from nestjit.dialects.slices import get_static_sizes
from nestjit.ir.builder import Builder
from nestjit.ir.core import Mixed, Op, Operands, Value
from nestjit.ir.errors import TransformError
from nestjit.ir.index import Atom, Division, Index, Symbol
from nestjit.ir.types import MemRefType, ShapedType, Type
from nestjit.transforms import build


class InsertionPoint:
    """The position before `anchor`. Insertion points derived from one another share a cache of materialized indices."""

    def __init__(self, anchor: Op, cache: dict[Index, Value] | None = None) -> None:
        self.anchor = anchor
        self.builder = Builder.create_before(anchor)
        self._cache = {} if cache is None else cache

    def move_before(self, op: Op) -> InsertionPoint:
        return InsertionPoint(op, self._cache)

    def cache_slice_operands(self, op: Op) -> None:
        """Add the dynamic offsets and sizes of the slice op `op` to the cache."""
        for value in op.get_values("offsets") + op.get_values("sizes"):
            self.cache_index(simplify_index(expand_index(value)), value)

    def cache_index(self, index: Index, value: Value) -> None:
        self._cache[index] = value

    def materialize_index(self, index: Index) -> Mixed:
        if self._cache and (cached := self._lookup_cached_value(index)) is not None:
            return cached
        if (constant := index.constant) is not None:
            return constant
        simplified_index = simplify_index(index)
        return self._lookup_cached_value(simplified_index) or self._materialize_and_cache(
            simplified_index, simplified_index.rebuild(self._materialize_atom)
        )

    def materialize_indices(self, indices: Iterable[Index]) -> list[Mixed]:
        return [self.materialize_index(index) for index in indices]

    def materialize_value(self, index: Index) -> Value:
        return build.materialize_value(self.builder, self.materialize_index(index))

    def _lookup_cached_value(self, index: Index) -> Value | None:
        value = self._cache.get(index)
        if value is None or (value.producer is not None and value.producer.parent is None):
            return None
        return value if value.dominates(self.anchor) else None

    def _materialize_and_cache(self, index: Index, expression: Index) -> Mixed:
        mixed = build.materialize_index(self.builder, expression)
        if isinstance(mixed, Value):
            self._cache[index] = mixed
        return mixed

    def _materialize_atom(self, atom: Atom) -> Index:
        """Return `atom` as an `Index`, replaced by an SSA value if computing it requires a separate op."""
        if isinstance(atom, Division) or (isinstance(atom, Symbol) and isinstance(atom.definition, Value)):
            return atom.index
        mixed = self._lookup_cached_value(atom.index) or self._materialize_and_cache(atom.index, atom.index)
        return Index.from_value(mixed) if isinstance(mixed, int) else get_value_symbol(mixed).index

    def materialize_slice_operands(
        self, bounds: HyperRectangle, container: Value
    ) -> tuple[list[Mixed], list[Mixed], list[Mixed]]:
        """Return the offsets, sizes and strides of the slice `bounds` of `container`."""
        offsets = [
            self.materialize_offset(interval.offset, size)
            for interval, size in zip(bounds, container.shaped_type.shape)
        ]
        return (
            offsets,
            self.materialize_indices(interval.size for interval in bounds),
            self.materialize_indices(interval.stride for interval in bounds),
        )

    def materialize_offset(self, index: Index, size: int | None) -> Mixed:
        """Materialize the offset `index`. An empty slice may start at `size`, which MLIR rejects as a static offset."""
        mixed = self.materialize_index(index)
        is_out_of_bounds = isinstance(mixed, int) and size is not None and mixed >= size
        return build.materialize_value(self.builder, mixed) if is_out_of_bounds else mixed

    def create_slice(self, source: Value, bounds: HyperRectangle, dropped_dims: Collection[int] = ()) -> Value:
        """Create a slice of a tensor or a subview of a memref. `get_dropped_dims` applies only to a tensor."""
        offsets, sizes, strides = self.materialize_slice_operands(bounds, source)
        if not isinstance(source.type, MemRefType):
            return build.create_extract_slice(self.builder, source, offsets, sizes, strides, dropped_dims)
        if get_strides_and_offset(source.type) is None:
            raise TransformError(f"memref.subview requires a strided layout, got {source.type}", self.anchor.location)
        operands: Operands = {"source": source, "offsets": offsets, "sizes": sizes, "strides": strides}
        return self.builder.create_value(
            "memref.subview", operands, build.infer_subview_type(source.type, offsets, sizes, strides)
        )

    def create_insert_slice(self, source: Value, dest: Value, bounds: HyperRectangle) -> Value:
        return build.create_insert_slice(
            self.builder, self.cast_to_slice_type(source, bounds), dest, *self.materialize_slice_operands(bounds, dest)
        )

    def cast_to_slice_type(self, tile: Value, bounds: HyperRectangle) -> Value:
        """Cast `tile` to the type that an insertion into `bounds` requires, unless `tile` is rank-reduced."""
        if tile.shaped_type.rank != len(bounds):
            return tile
        shape = get_static_sizes(self.materialize_indices(interval.size for interval in bounds))
        return build.create_cast(self.builder, tile, tile.shaped_type.with_shape(shape))

    def create_empty(self, sizes: Iterable[Index], scalar_type: Type) -> Value:
        return build.create_empty(self.builder, self.materialize_indices(sizes), scalar_type)

    def create_splat(self, element: Value, sizes: Iterable[Index], type_: ShapedType) -> Value:
        """Create a `tensor.splat` of `type_`. `sizes` has an entry for each dimension, static or dynamic."""
        dynamic_sizes = [self.materialize_value(size) for size, extent in zip(sizes, type_.shape) if extent is None]
        return self.builder.create_value("tensor.splat", {"value": element, "dynamic_sizes": dynamic_sizes}, type_)

    def create_expand_shape(self, source: Value, sizes: Sequence[Index], group_lengths: Sequence[int]) -> Value:
        """Expand dimension `i` of the tensor `source` into `group_lengths[i]` dimensions."""
        output_shape = self.materialize_indices(sizes)
        groups = build.build_consecutive_groups(group_lengths)
        type_ = source.shaped_type.with_shape(get_static_sizes(output_shape))
        operands: Operands = {
            "source": [build.create_cast(self.builder, source, build.infer_collapsed_type(type_, groups))],
            "output_shape": output_shape,
        }
        return self.builder.create_value(
            "tensor.expand_shape", operands, type_, build.build_reassociation_attribute(groups)
        )

    def create_collapse_shape(self, source: Value, group_lengths: Sequence[int]) -> Value:
        groups = build.build_consecutive_groups(group_lengths)
        type_ = build.infer_collapsed_type(source.shaped_type, groups)
        return self.builder.create_value(
            "tensor.collapse_shape", {"source": source}, type_, build.build_reassociation_attribute(groups)
        )


@contextmanager
def rollback_on_failure(anchor: Op) -> Iterator[InsertionPoint]:
    """Yield an insertion point before `anchor`, and erase the ops created there if `TransformError` is raised."""
    last_existing_op = anchor.previous
    try:
        yield InsertionPoint(anchor)
    except TransformError:
        while (op := anchor.previous) is not last_existing_op and op is not None:
            op.erase()
        raise
