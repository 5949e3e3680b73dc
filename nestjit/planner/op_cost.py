"""The classification and estimated cost of a structured op: the adapter to the contraction matcher and cost model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from nestjit.analysis.contraction import (
    ContractionDims,
    has_enough_reuse,
    match_contraction,
    match_multiply_accumulate,
)
from nestjit.analysis.dependence import DependenceAnalysis
from nestjit.analysis.effects import get_effects, get_underlying_memref
from nestjit.analysis.loop_order import find_injective_loops
from nestjit.analysis.structured import get_static_loop_ranges
from nestjit.dialects import Trait, has_trait
from nestjit.dialects.builtin import SIGN_CAST
from nestjit.dialects.structured import IN_ORDER_ATTRIBUTE, StructuredOp, as_structured_op
from nestjit.ir.affine import Dim
from nestjit.ir.core import Op, Value
from nestjit.ir.types import FloatType, MemRefType, ScalarType, get_element_type
from nestjit.target.cost_model import DYNAMIC_EXTENT, estimate_body_instructions, estimate_extent, estimate_loop_cycles
from nestjit.target.model import Target

_SCALAR_CASTS = frozenset(
    f"arith.{name}" for name in ("extf", "truncf", "extsi", "extui", "trunci", "sitofp", "uitofp", "bitcast")
) | {SIGN_CAST}
_LONG_REDUCTION_SIZE = 256
_NOMINAL_LANE_COUNT = 8


def get_element_bytes(value: Value) -> int:
    element = get_element_type(value.type)
    return max(1, element.width // 8) if isinstance(element, ScalarType) else 8


def estimate_element_count(value: Value) -> int:
    return math.prod(map(estimate_extent, value.shaped_type.shape))


def estimate_size_bytes(value: Value) -> int:
    return estimate_element_count(value) * get_element_bytes(value)


@dataclass(frozen=True)
class OpCostModel:
    view: StructuredOp

    @staticmethod
    def from_tensor_op(op: Op | None) -> OpCostModel | None:
        """Return the model of `op` if it is a structured op on tensors that may be moved, tiled and parallelized."""
        view = as_structured_op(op) if op else None
        if (
            op is None
            or view is None
            or not op.results
            or any(effect.op.name != "cf.assert" for effect in get_effects(op))
        ):
            return None
        return OpCostModel(view)

    @staticmethod
    def from_memref_op(op: Op) -> OpCostModel | None:
        """Return the model of a structured `op` on memrefs that do not alias. Arguments are checked in each call."""
        view = as_structured_op(op)
        if view is None or op.results or any(effect.op is not op for effect in get_effects(op)):
            return None
        memrefs = [(value, map_) for value, map_ in zip(view.operands, view.maps) if isinstance(value.type, MemRefType)]
        for output, output_map in zip(view.outputs, view.output_maps):
            other_memrefs = [value for value, map_ in memrefs if value is not output or map_ != output_map]
            if not all(
                DependenceAnalysis().are_disjoint(get_underlying_memref(output), get_underlying_memref(value))
                for value in other_memrefs
            ):
                return None
        return OpCostModel(view)

    @property
    def op(self) -> Op:
        return self.view.op

    @property
    def is_in_loop(self) -> bool:
        """If so, a dynamic extent is probably the size of a tile, and not of a whole input."""
        return any(has_trait(ancestor, Trait.LOOP_LIKE) for ancestor in self.op.iter_ancestors())

    @cached_property
    def static_extents(self) -> list[int | None]:
        extents = get_static_loop_ranges(self.view)
        return [extents.get(loop) for loop in range(self.view.loop_count)]

    @cached_property
    def extents(self) -> list[int]:
        """The estimated extent of each loop. A dynamic op of one loop counts as a flattened matrix."""
        is_matrix_row = not self.view.has_tensor_semantics and any(len(map_.results) > 1 for map_ in self.view.maps)
        if self.static_extents == [None] and not is_matrix_row:
            return [DYNAMIC_EXTENT**2]
        return list(map(estimate_extent, self.static_extents))

    @property
    def iteration_count(self) -> int:
        return math.prod(self.extents)

    @cached_property
    def parallel_loops(self) -> list[int]:
        """The loops that are a dimension of every output, in the order of the last output's dimensions."""
        maps = self.view.output_maps
        output_loops = [
            {expr.position for expr in map_.results if isinstance(expr, Dim)} & find_injective_loops(map_)
            for map_ in maps
        ]
        ordered_loops = (expr.position for expr in maps[-1].results if isinstance(expr, Dim))
        return [loop for loop in dict.fromkeys(ordered_loops) if all(loop in loops for loops in output_loops)]

    @property
    def is_elementwise(self) -> bool:
        return len(self.parallel_loops) == self.view.loop_count

    @property
    def is_order_sensitive(self) -> bool:
        """Whether the op is a floating-point reduction that may be reassociated, which changes its rounding."""
        has_float_output = any(isinstance(get_element_type(output.type), FloatType) for output in self.view.outputs)
        return has_float_output and not self.is_elementwise and IN_ORDER_ATTRIBUTE not in self.op.attributes

    @property
    def is_windowed(self) -> bool:
        """Whether an input has a compound subscript, as in a convolution."""
        return any(map_.positions is None for map_ in self.view.input_maps)

    @cached_property
    def instruction_count(self) -> int:
        """The estimated number of instructions for one vector of iterations."""
        return estimate_body_instructions(
            "gather" if op.name == "tensor.extract" else op.name.partition(".")[2]
            for op in self.view.body.walk()
            if op.results and not has_trait(op, Trait.CONSTANT_LIKE) and op.name != "linalg.index"
        )

    @property
    def is_data_movement(self) -> bool:
        """Whether the op is a fill, copy, transpose, broadcast or cast."""
        return self.is_elementwise and all(op.name in _SCALAR_CASTS for op in self.view.body.without_terminator())

    @cached_property
    def contraction_dims(self) -> ContractionDims[int] | None:
        """The dimensions of a contraction in which both factors are reused, or None for any other op."""
        combiner = None if self.is_elementwise else self.view.find_combiner(0)
        if combiner is None:
            return None
        factors = match_multiply_accumulate(combiner.name.removeprefix("arith."), combiner.operands, _get_operands)
        extents = {loop: self.extents[loop] for loop in self.parallel_loops}
        dims = factors and match_contraction(extents, *map(self._find_loop_dependences, factors))
        if dims is None or not all(has_enough_reuse(extents, loops) for loops in (dims.rows, dims.columns)):
            return None
        if self.parallel_loops.index(dims.rows[-1]) > self.parallel_loops.index(dims.columns[-1]):
            dims = dims.swap_factors()
        # A long reduction amortizes strided stores, so it may vectorize the rows if they use more of the lanes.
        row_utilization, column_utilization = map(self._compute_lane_utilization, (dims.rows, dims.columns))
        if self.reduction_size >= _LONG_REDUCTION_SIZE and column_utilization < 0.9 <= row_utilization:
            dims = dims.swap_factors()
        return dims

    def _compute_lane_utilization(self, loops: Sequence[int]) -> float:
        """Return the fraction of active lanes if `loops` are vectorized. They coalesce unless the op is windowed."""
        extent = math.prod(self.extents[loop] for loop in (loops[-1:] if self.is_windowed else loops))
        return extent / (math.ceil(extent / _NOMINAL_LANE_COUNT) * _NOMINAL_LANE_COUNT)

    def _find_loop_dependences(self, factor: Value) -> set[int]:
        """Return the loops that index the operands from which the body computes `factor`."""
        body, loops, worklist, visited = self.view.body, set[int](), [factor], set[Value]()
        while worklist:
            value = worklist.pop()
            if value in visited or value.block is not body:
                continue
            visited.add(value)
            if value.producer is None:
                loops |= self.view.maps[value.position].used_dims
            else:
                worklist += value.producer.operands
        return loops

    @property
    def reduction_size(self) -> int:
        """The estimated number of iterations that update each output element."""
        return math.prod(extent for loop, extent in enumerate(self.extents) if loop not in self.parallel_loops)

    def estimate_cycles(self, target: Target) -> float:
        """Estimate the cycles on one core, with all operands in cache."""
        vector_count = self.iteration_count / target.get_lane_count(self._max_element_bytes)
        if self.contraction_dims:  # One multiply-add per vector, on operands in registers.
            return estimate_loop_cycles(vector_count, instructions_per_vector=1, stream_count=0)
        return estimate_loop_cycles(vector_count, self.instruction_count, self._stream_count)

    @cached_property
    def _max_element_bytes(self) -> int:
        return max(map(get_element_bytes, self.view.operands))

    @cached_property
    def _stream_count(self) -> int:
        return sum(self.view.loop_count - 1 in map_.used_dims for map_ in self.view.maps)


def _get_operands(value: Value, operation: str) -> Sequence[Value] | None:
    return value.producer.operands if value.producer and value.producer.name == f"arith.{operation}" else None
