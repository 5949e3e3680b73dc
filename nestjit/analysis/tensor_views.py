"""Abstract interpretation of tensors as views of symbolic buffers, and of the indices that select those views."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace

from nestjit.analysis.indices import (
    ValueDimension,
    evaluate_index_op,
    expand_index,
    get_explicit_sizes,
    get_induction_range,
    get_value_symbol,
)
from nestjit.analysis.strided_views import SliceSpec, StridedView
from nestjit.dialects.shaped import get_reassociation
from nestjit.dialects.traits import Trait, has_trait
from nestjit.ir.bounds import Bounds
from nestjit.ir.core import Block, Mixed, Op, Value
from nestjit.ir.index import Index, Symbol, product
from nestjit.ir.types import I64, INDEX, TensorType

CAST_OPS = ("tensor.cast", "tensor.bitcast", "shape.to_extent_tensor")
RESHAPE_OPS = ("tensor.expand_shape", "tensor.collapse_shape", "tensor.reshape")
VIEW_OPS = ("tensor.extract_slice", *CAST_OPS, *RESHAPE_OPS)
"""The ops whose result may alias their `source` operand, and which write nothing."""

MAX_LOOKAHEAD = 32
_MAX_INDEX_LENGTH = 2_000
"""In characters. A longer expression is replaced by a symbol, so that expressions cannot grow exponentially."""


class _UndefinedIndexError(Exception):
    pass


def evaluate_slice_early(
    op: Op, lookup: Callable[[Value], Index | None], simplify: Callable[[Index], Index]
) -> SliceSpec | None:
    """Return the slice of a later `op` in terms of the values that `lookup` already has, or None if it needs others."""

    def evaluate(value: Mixed, depth: int = 0) -> Index:
        if isinstance(value, int):
            return Index.from_value(value)
        if (index := lookup(value)) is not None:
            return index
        if (producer := value.producer) is not None and depth < MAX_LOOKAHEAD:
            results = evaluate_index_op(producer, lambda operand: evaluate(operand, depth + len(producer.operands)))
            if results is not None:
                return simplify(results[value.position])
        raise _UndefinedIndexError

    try:
        return SliceSpec.from_op(op, evaluate)
    except _UndefinedIndexError:
        return None


class TensorViews:
    """The view of each tensor and the expression of each index, filled in by a walk in program order."""

    def __init__(self) -> None:
        self.bounds = Bounds()
        self.views: dict[Value, StridedView] = {}
        self._indices: dict[Value, Index] = {}
        self._serials = itertools.count()

    # Indices

    def get_index(self, value: Mixed) -> Index:
        return Index.from_value(value) if isinstance(value, int) else self._indices[value]

    def define_index_arguments(self, block: Block) -> None:
        for argument in block.arguments:
            if argument.type == INDEX:
                self._indices[argument] = get_value_symbol(argument).index
                if loop_range := get_induction_range(argument):
                    self.bounds.declare_induction_variable(get_value_symbol(argument), *loop_range)

    def define_index_results(self, op: Op) -> None:
        results = [result for result in op.results if result.type == INDEX]
        if not results:
            return
        indices = self._evaluate_dim(op) if has_trait(op, Trait.SHAPED_DIM) else evaluate_index_op(op, self.get_index)
        for position, result in enumerate(results):
            if indices and len(indices[position].text) <= _MAX_INDEX_LENGTH:
                self._indices[result] = self.bounds.simplify(indices[position])
            else:
                self._indices[result] = get_value_symbol(result).index

    def _evaluate_dim(self, op: Op) -> list[Index] | None:
        source, dimension = op.get_operand("source"), self.get_index(op.get_operand("index")).constant
        if dimension is None or not 0 <= dimension < source.shaped_type.rank:
            return None
        return [self.views[source].sizes[dimension] if source in self.views else expand_index(op.result)]

    def get_slice_spec(self, op: Op) -> SliceSpec:
        return SliceSpec.from_op(op, self.get_index)

    def evaluate_slice_early(self, op: Op) -> SliceSpec | None:
        return evaluate_slice_early(op, self._indices.get, self.bounds.simplify)

    def compute_sizes(self, value: Value) -> list[Index]:
        """Return the size operands of the op that defines `value`, or else new symbols for the dynamic sizes."""
        if (sizes := get_explicit_sizes(value)) is not None:
            return [self.get_index(size) for size in sizes]
        return [
            self._create_size_symbol(value, dimension) if size is None else Index.from_value(size)
            for dimension, size in enumerate(value.shaped_type.shape)
        ]

    def _create_size_symbol(self, value: Value, dimension: int) -> Index:
        symbol = Symbol(f"{get_value_symbol(value).text}_{dimension}", ValueDimension(value, dimension))
        self.bounds.declare_symbol(symbol, 0)
        return symbol.index

    # Views

    def create_buffer(self, sizes: Sequence[Index]) -> StridedView:
        """Return a view of a new buffer. All views of one buffer have one element width, so its type is arbitrary."""
        return StridedView.create_contiguous(self._create_symbol("buffer"), I64, sizes)

    def _create_symbol(self, prefix: str) -> Symbol:
        return Symbol(f"{prefix}{next(self._serials)}")

    def apply_view_op(self, op: Op) -> StridedView | None:
        """Return the result of one of `VIEW_OPS`, or None for a reshape of elements not proved to be contiguous."""
        source = self.views[op.get_operand("source")]
        if op.name == "tensor.extract_slice":
            return source.slice(self.get_slice_spec(op))
        sizes = self.compute_view_sizes(op)
        if op.name in CAST_OPS:
            return replace(source, sizes=sizes)
        if op.name == "tensor.reshape":
            reshaped = replace(
                StridedView.create_contiguous(source.buffer, I64, sizes), offset=source.offset, parent=source
            )
            return reshaped if source.is_contiguous else None
        groups = get_reassociation(op)
        if op.name == "tensor.expand_shape":
            return source.expand(groups, sizes)
        collapsed = source.collapse(groups, sizes)
        return collapsed if collapsed.expand(groups, source.sizes).is_same_as(source) else None

    def compute_view_sizes(self, op: Op) -> tuple[Index, ...]:
        """Return the sizes of the result of a cast or a reshape."""
        sizes: Sequence[Index] = self.views[op.get_operand("source")].sizes
        if op.name == "tensor.collapse_shape":
            sizes = [product(sizes[dimension] for dimension in group) for group in get_reassociation(op)]
        elif op.name not in CAST_OPS:
            sizes = self.compute_sizes(op.result)
        return apply_static_sizes(op.result, sizes)

    def create_may_alias_view(self, source: StridedView, sizes: Sequence[Index]) -> StridedView:
        """Return a view that may be `source` reshaped or a copy of it. It is never proved equal to an existing view."""
        dense = StridedView.create_contiguous(source.buffer, I64, sizes)
        return replace(dense, offset=self._create_symbol("offset").index, parent=source)

    def overwrites_region(self, reader: Op, value: Value, region: StridedView) -> bool:
        """Return whether `reader` is an insertion into `value` that replaces all of `region`."""
        if not has_trait(reader, Trait.INSERT_SLICE) or reader.get_operand("source") is value:
            return False
        spec = self.evaluate_slice_early(reader)
        return spec is not None and region.is_within(self.views[value].slice(spec))


def apply_static_sizes(value: Value, sizes: Sequence[Index]) -> tuple[Index, ...]:
    """Return `sizes`, with a constant wherever the type of `value` has one."""
    return tuple(
        size if static_size is None else Index.from_value(static_size)
        for size, static_size in zip(sizes, value.shaped_type.shape)
    )


def filter_tensors(values: Sequence[Value]) -> list[Value]:
    return [value for value in values if isinstance(value.type, TensorType)]
