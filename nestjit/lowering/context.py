"""The state of lowering one function, and the registry of lowering rules."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from nestjit.analysis.in_place import InPlaceAnalysis
from nestjit.ir.core import Block, Mixed, Op, Value
from nestjit.ir.errors import UnsupportedError
from nestjit.ir.index import Index, Symbol, product
from nestjit.ir.types import I64, INDEX, MemRefType, ScalarType, VectorType
from nestjit.loop_ir.ast import Allocate, AsIndex, Constant, Expr, Let, Nest, Origin, Output, Section, Variable
from nestjit.loop_ir.builder import FALSE, TRUE, build_constant
from nestjit.lowering.buffers.allocations import AllocationBounds
from nestjit.lowering.buffers.views import Lowered, Shaped, Splat, View
from nestjit.lowering.interface import Linkage
from nestjit.lowering.statement_builder import StatementBuilder
from nestjit.lowering.vectors.tiles import Vector
from nestjit.lowering.vectors.values import create_from_shaped, create_splat

type Rule = Callable[[Lowering, Op], None]
RULES: dict[str, Rule] = {}
_MAX_INLINE_INDEX_LENGTH = 200
_MAX_ALLOCATION_ELEMENTS = 2**59
_MAX_PADDED_TILE_ELEMENTS = 1 << 22


def register_lowering(*op_names: str) -> Callable[[Rule], Rule]:
    def register_rule(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(op_names, rule))
        return rule

    return register_rule


@dataclass
class Allocations:
    top_level: dict[Symbol, View] = field(default_factory=dict)
    """The full view of each buffer that is allocated once per call, and may therefore become a result."""
    donated: dict[Symbol, int] = field(default_factory=dict)
    """The argument index of each buffer in `top_level` that is a donated argument."""


class Lowering(StatementBuilder):
    def __init__(self, function: Op, linkage: Linkage, lower_op: Rule, in_place: InPlaceAnalysis) -> None:
        super().__init__(linkage)
        self.function = function
        self.in_place = in_place
        self.liveness = self.in_place.liveness
        self.allocations = Allocations()
        self.values: dict[Value, Lowered] = {}
        self.constant_table = self.scope.create_symbol("constants")
        """The address of the table that holds the addresses of the program's constants."""
        self.argument_indices: dict[Symbol, int] = {}
        """The argument index of each buffer that is a memref argument."""
        self.lifetimes: dict[Symbol, Literal["site", "call"]] = {}
        """The extended lifetime of each buffer that is live past its last visible use."""
        self.allocation_bounds: dict[Symbol, AllocationBounds] = {}
        """The bounds for the buffer of each memref, if `linkage.tracks_allocations`."""
        self.read_only_buffers: set[Symbol] = set()
        """The buffers of constant globals."""
        self.induction_variables: dict[Op, list[Index]] = {}
        """The induction variables of each structured op, for `linalg.index`."""
        self.preallocated: dict[Op, View] = {}
        """The result buffer of each pad or concat that was allocated early, because an operand is computed into it."""
        self.globals: dict[Op, View] = {}
        self.subscripts: dict[Op, list[Index]] = {}
        """The subscripts of each op that reads or writes one element."""
        self.accessed_views: dict[Op, View] = {}
        """The memory that a vector load or store may access, if that is not its whole base."""
        self.is_parallel = False
        self.shares_loops = False
        """Whether a top-level `scf.forall` may become a `TemplateInstance`."""
        self._lower_op = lower_op

    def create_isolated_lowering(self) -> Lowering:
        """Return a lowering of the same function that has no values or facts, and cannot affect this one."""
        return Lowering(self.function, Linkage(self.scope.create_disjoint_scope()), self._lower_op, self.in_place)

    def lower_block(self, block: Block, arguments: Iterable[Lowered] = ()) -> list[Lowered]:
        """Lower the ops of `block` except its terminator, and return the terminator's lowered operands."""
        self.bind_all(block.arguments, arguments)
        self.lower_ops(block.without_terminator())
        return [self[value] for value in block.terminator.get_values("operands")]

    def lower_ops(self, ops: Iterable[Op]) -> None:
        for op in ops:
            self._lower_op(self, op)

    # Values

    def __getitem__(self, value: Value) -> Lowered:
        lowered = self.values[value]
        if isinstance(lowered, Index):
            return self.substitute_equalities(lowered)
        if not self._path_conditions.equalities or not isinstance(lowered, Shaped):
            return lowered
        return (
            self.substitute_view_sizes(lowered)
            if isinstance(lowered, View)
            else Splat(lowered.value, self._substitute_all(lowered.sizes))
        )

    def substitute_view_sizes(self, view: View) -> View:
        if not self._path_conditions.equalities:
            return view
        parent = view.parent and self.substitute_view_sizes(view.parent)
        return View(
            view.buffer,
            view.element,
            self.substitute_equalities(view.offset),
            self._substitute_all(view.sizes),
            self._substitute_all(view.strides),
            parent,
            view.slice_spec,
        )

    def _substitute_all(self, indices: Iterable[Index]) -> tuple[Index, ...]:
        return tuple(map(self.substitute_equalities, indices))

    def get_index(self, operand: Mixed) -> Index:
        lowered = Index.from_value(operand) if isinstance(operand, int) else self[operand]
        assert isinstance(lowered, Index), operand
        return lowered

    def get_indices(self, operands: Iterable[Mixed]) -> tuple[Index, ...]:
        return tuple(map(self.get_index, operands))

    def get_expr(self, value: Value) -> Expr:
        return as_expr(self[value])

    def get_vector(self, value: Value) -> Vector:
        """Return a vector, or a scalar as a vector of rank 0."""
        lowered = self[value]
        return lowered if isinstance(lowered, Vector) else create_splat((), as_expr(lowered))

    def get_shaped(self, value: Value) -> Shaped:
        lowered = self[value]
        assert isinstance(lowered, Shaped), value
        return lowered

    def get_memref(self, value: Value) -> View:
        lowered = self[value]
        assert isinstance(lowered, View), value
        return lowered

    def get_relative_bounds(self, view: View) -> AllocationBounds:
        """Return the bounds of the allocation of `view`, relative to its first element."""
        return self.allocation_bounds[view.buffer].shift_origin(view.offset)

    def get_writable_memref(self, value: Value, op: Op) -> View:
        view = self.get_memref(value)
        self.emit_check(
            FALSE if view.buffer in self.read_only_buffers else TRUE, op, "cannot write to a constant memref.global"
        )
        return view

    def bind(self, value: Value, lowered: Lowered) -> None:
        """Map `value` to `lowered`. A scalar expression is assigned to a variable, so it is evaluated here, once."""
        if value.type == INDEX:
            lowered = self.as_index(lowered, value.name)
        elif isinstance(value.type, VectorType):
            lowered = create_from_shaped(value.type.static_shape, lowered) if isinstance(lowered, Shaped) else lowered
        elif not isinstance(lowered, Shaped):
            lowered = self.materialize_expr(as_expr(lowered), value.name)
        elif self.linkage.tracks_allocations and isinstance(value.type, MemRefType):
            assert isinstance(lowered, View)
            if lowered.buffer not in self.allocation_bounds:  # The first memref of a buffer spans it.
                bounds = AllocationBounds.from_view(lowered, value.type, self.scope.bounds)
                self.allocation_bounds[lowered.buffer] = bounds
        self.values[value] = lowered

    def bind_all(self, values: Iterable[Value], lowered: Iterable[Lowered]) -> None:
        for value, lowered_value in zip(values, lowered, strict=True):
            self.bind(value, lowered_value)

    def materialize_expr(self, expr: Expr, name_hint: str | None = None) -> Expr:
        if isinstance(expr, Variable | Constant):
            return expr
        variable = self.scope.create_variable(name_hint, expr.type)
        self.emit(Let(variable, expr))
        return variable

    def as_index(self, lowered: Lowered, name_hint: str | None = None) -> Index:
        index = lowered.value if isinstance(lowered, Constant) else lowered
        if not isinstance(index, Index):
            symbol = self.scope.create_symbol(name_hint)
            self.emit(Let(symbol, AsIndex(as_expr(lowered))))
            return symbol.index
        index = self.scope.bounds.simplify(self.wrap_operands(index))
        return index if len(index.text) <= _MAX_INLINE_INDEX_LENGTH else self._materialize_index(index, name_hint)

    # Memory

    def allocate_buffer(
        self, name_hint: str | None, element: ScalarType, sizes: Sequence[Index], op: Op, *, padded: bool = False
    ) -> View:
        """Allocate a buffer. If `padded`, a tile's dynamic sizes get their maximum capacity, for constant strides."""
        if (element_count := product(sizes).constant or 0) > _MAX_ALLOCATION_ELEMENTS:
            message = (
                f"cannot allocate a buffer of {element_count:,} elements: the maximum is {_MAX_ALLOCATION_ELEMENTS:,}"
            )
            raise UnsupportedError(message, op.location)
        capacities = list(sizes)
        if padded and self.region_depth:
            upper_bounds = [self.scope.bounds.compute_upper_bound(size) for size in sizes]
            capacities = [
                size if upper_bound is None else Index.from_value(max(upper_bound, 0))
                for size, upper_bound in zip(sizes, upper_bounds)
            ]
            capacities = (
                capacities
                if product(size for size in capacities if size.constant).offset <= _MAX_PADDED_TILE_ELEMENTS
                else list(sizes)
            )
        buffer = self.scope.create_symbol(name_hint or "buffer")
        self.emit(Allocate(buffer, element, tuple(capacities)))
        view = replace(View.create_contiguous(buffer, element, capacities), sizes=tuple(sizes))
        if not self.region_depth:
            self.allocations.top_level[buffer] = view
        return view

    def emit_elementwise_nest(
        self, target: View, compute_element: Callable[[list[Index]], Expr], op: Op, *, in_order: bool = False
    ) -> None:
        """Emit a nest that sets each element of `target` to `compute_element(indices)`."""
        axes = [self.scope.create_axis("i", size) for size in target.sizes]
        indices = [axis.induction_variable.index for axis in axes]
        with self.enter_region() as body:
            value = compute_element(indices)
        nest = Nest(tuple(axes), tuple(body), (Output(target.create_access(indices), value),), in_order)
        self.emit(Section(Origin(op.name, op.location), (nest,)))

    def emit_copy(self, source: Shaped, target: View, op: Op) -> None:
        if source != target:
            self.emit_elementwise_nest(target, source.read_element, op)

    def copy_to_new_buffer(self, source: Shaped, op: Op, name_hint: str | None = None) -> View:
        """Copy `source` to a new contiguous buffer, and return its view."""
        target = self.allocate_buffer(name_hint or "copy", source.element, source.sizes, op)
        self.emit_copy(source, target, op)
        return target

    def make_contiguous(self, source: Shaped, op: Op) -> View:
        return source if isinstance(source, View) and source.is_contiguous else self.copy_to_new_buffer(source, op)


def as_expr(lowered: Lowered) -> Expr:
    assert not isinstance(lowered, Shaped | Vector)
    return build_constant(I64, lowered) if isinstance(lowered, Index) else lowered
