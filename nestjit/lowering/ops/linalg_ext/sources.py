"""Reading the operands of a scan, scatter, sort or top-k, which may be the results of inlined producers."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from nestjit.analysis.indices import compute_result_size, delinearize, linearize
from nestjit.analysis.inlined_producers import find_piece_dimension, get_inlined_producers
from nestjit.dialects import Trait, has_trait
from nestjit.dialects.linalg_ext.operands import format_size_mismatch, get_operands, iter_equal_dimensions
from nestjit.dialects.shaped import get_reassociation
from nestjit.dialects.structured import StructuredOp, as_structured_op
from nestjit.ir.affine import Dim
from nestjit.ir.core import Op, Value
from nestjit.ir.index import ZERO, Index
from nestjit.ir.types import MemRefType, ScalarType, ShapedType
from nestjit.loop_ir.ast import Expr
from nestjit.loop_ir.builder import TRUE
from nestjit.lowering.buffers.destinations import emit_destination
from nestjit.lowering.buffers.views import Shaped, Splat, View, get_storage_type
from nestjit.lowering.context import Lowering, as_expr
from nestjit.lowering.ops.memrefs import build_disjoint_condition
from nestjit.lowering.ops.tensors import create_zero_splat


@dataclass(frozen=True)
class InlinedTensor:
    """The result of an inlined producer. Reading an element emits the statements that compute it."""

    operands: OperandReader
    value: Value
    op: Op

    @property
    def element(self) -> ScalarType:
        return get_storage_type(self.value.type)

    @property
    def sizes(self) -> tuple[Index, ...]:
        return tuple(map(self._compute_size, range(self.value.shaped_type.rank)))

    def _compute_size(self, dimension: int) -> Index:
        def get_size(value: Value, dimension: int) -> Index:
            return self.operands[value].sizes[dimension]

        if (static_size := self.value.shaped_type.shape[dimension]) is not None:
            return Index.from_value(static_size)
        if outputs := self.op.get_values("outputs"):
            return get_size(outputs[self.value.position], dimension)
        if has_trait(self.op, Trait.RESHAPE):
            size = compute_result_size(self.value, dimension, self.operands.lowering.get_index, get_size)
            assert size is not None
            return size
        sizes = [get_size(value, dimension) for value in self.op.get_values("inputs")]
        return sum(sizes, ZERO) if dimension == find_piece_dimension(self.op) else sizes[0]

    def read_element(self, indices: Sequence[Index]) -> Expr:
        if (view := as_structured_op(self.op)) is not None:
            return self._compute_element(view, indices)
        return self._read_reshaped(indices) if has_trait(self.op, Trait.RESHAPE) else self._read_piece(indices)

    def _compute_element(self, view: StructuredOp, indices: Sequence[Index]) -> Expr:
        lowering, output_map = self.operands.lowering, view.output_maps[self.value.position]
        loops = {
            result.position: index for result, index in zip(output_map.results, indices) if isinstance(result, Dim)
        }
        point = [loops[loop] for loop in range(view.loop_count)]
        elements = [
            self.operands[value].read_element(map_.apply(point))
            if isinstance(value.type, ShapedType)
            else lowering[value]
            for value, map_ in zip(view.inputs, view.input_maps)
        ]
        lowering.induction_variables[self.op] = point
        lowering.bind_all(view.body.arguments[: len(elements)], elements)
        lowering.lower_ops(view.body.without_terminator())
        return as_expr(lowering[view.body.terminator.operands[self.value.position]])

    def _read_reshaped(self, indices: Sequence[Index]) -> Expr:
        source, groups = self.operands[self.op.get_operand("source")], get_reassociation(self.op)
        if has_trait(self.op, Trait.EXPAND_SHAPE):
            sizes = self.sizes
            return source.read_element(
                [linearize((indices[dim] for dim in group), [sizes[dim] for dim in group]) for group in groups]
            )
        sizes, bounds = source.sizes, self.operands.lowering.scope.bounds
        subscripts = [
            bounds.simplify(subscript)
            for index, group in zip(indices, groups)
            for subscript in delinearize(index, [sizes[dim] for dim in group])
        ]
        return source.read_element(subscripts or [ZERO] * len(sizes))

    def _read_piece(self, indices: Sequence[Index]) -> Expr:
        dimension = find_piece_dimension(self.op)
        assert dimension is not None
        first_offset = self.op.get_mixed_values("offsets")[-1:] or (0,)
        position = indices[dimension] - self.operands.lowering.get_index(first_offset[0])
        for piece in map(self.operands.__getitem__, self.op.get_values("inputs") or self.op.get_values("source")):
            if 0 <= position.offset < piece.sizes[dimension].offset:
                return piece.read_element([*indices[:dimension], position, *indices[dimension + 1 :]])
            position -= piece.sizes[dimension]
        return self.operands[self.op.get_operand("dest")].read_element(indices)


type Source = Shaped | InlinedTensor


class OperandReader:
    """The operands of `op`, after their sizes have been checked."""

    def __init__(self, lowering: Lowering, op: Op) -> None:
        self.lowering, self.op = lowering, op
        self.producers = get_inlined_producers(op)
        operands = get_operands(op)
        for pair in iter_equal_dimensions(op):
            size, expected = (self[operands[position]].sizes[dimension] for position, dimension in pair)
            lowering.require_equal(size, expected, op, format_size_mismatch(*pair))

    def __getitem__(self, value: Value) -> Source:
        if value.producer is not None and value.producer in self.producers:
            return InlinedTensor(self, value, value.producer)
        return self.lowering.get_shaped(value)

    def emit_target(self, position: int) -> View:
        """Return the memory for the output at `position`. It holds the initial elements only if in place."""
        output = self.op.get_values("outputs")[position]
        if not self.op.results:
            return self.lowering.get_writable_memref(output, self.op)
        initial = self[output]
        if isinstance(initial, InlinedTensor):
            initial = self.create_unread_result(position)
        return emit_destination(self.lowering, self.op, self.op.results[position], initial, copy_initial=False)

    def emit_used_targets(self) -> dict[int, View]:
        """Bind the results, and return the memory of each output whose elements can be read afterwards."""
        targets = {
            position: self.emit_target(position)
            for position in range(len(self.op.get_values("outputs")))
            if not self.op.results or self.lowering.liveness.is_read(self.op.results[position])
        }
        for position, result in enumerate(self.op.results):
            self.lowering.bind(result, targets.get(position) or self.create_unread_result(position))
        return targets

    def create_unread_result(self, position: int) -> Splat:
        return create_zero_splat(self.op, self[self.op.get_values("outputs")[position]].sizes, position)

    @contextmanager
    def isolate_from(self, values: Sequence[Value], targets: Sequence[View]) -> Iterator[None]:
        """Within the context, read a copy of each buffer behind `values` that a write to `targets` could change."""
        lowering, originals = self.lowering, {}
        producer_operands = (
            value
            for op in self.producers
            for value in (*op.operands, *op.get_captured_values())
            if value not in op.get_values("outputs")
            or op.operands.count(value) > 1
            or value in op.get_captured_values()
        )
        for value in dict.fromkeys([*values, *producer_operands]):
            view = self[value] if isinstance(value.type, ShapedType) else None
            if isinstance(view, View) and any(self._may_overlap(value, view, target) for target in targets):
                originals[value] = lowering.values[value]
                lowering.bind(value, lowering.copy_to_new_buffer(view, self.op))
        yield
        lowering.values.update(originals)

    def _may_overlap(self, value: Value, view: View, target: View) -> bool:
        if isinstance(value.type, MemRefType):
            return build_disjoint_condition(self.lowering, view, target) != TRUE
        return view.may_overlap(target, self.lowering.scope.bounds)


@dataclass(frozen=True)
class Row:
    """The elements of `source` along `dimension`, at the subscripts `position` of the other dimensions."""

    source: Source
    dimension: int = 0
    position: Sequence[Index] = ()

    def get_subscripts(self, index: Index) -> list[Index]:
        return [*self.position[: self.dimension], index, *self.position[self.dimension :]]

    def read_element(self, index: Index) -> Expr:
        return self.source.read_element(self.get_subscripts(index))
