"""The interface of structured linalg ops: operands, indexing maps, iterator types and a scalar body."""

import math
from dataclasses import dataclass

from nestjit.dialects.definition import DEFINITIONS
from nestjit.dialects.scalar import rounds_to_nearest_even
from nestjit.dialects.traits import Trait, has_trait
from nestjit.ir.affine import AffineMap, Dim
from nestjit.ir.core import Block, Op, Value
from nestjit.ir.types import ScalarType, TensorType

IN_ORDER_ATTRIBUTE = "nestjit.in_order"
"""Marks a structured op whose reductions must keep the evaluation order and rounding of sequential loops."""


def get_identity_element(combiner: str, element: ScalarType) -> int | float:
    """Return the identity element of `combiner`, an arith op name without the dialect prefix."""
    signed_minimum = -(1 << (element.width - 1))
    identities: dict[str, int | float] = {
        "addf": -0.0, "mulf": 1.0, "maximumf": -math.inf, "minimumf": math.inf, "maxnumf": math.nan,
        "minnumf": math.nan, "muli": 1, "andi": -1, "minui": -1, "maxsi": signed_minimum, "minsi": -signed_minimum - 1,
    }  # fmt: skip
    return identities.get(combiner, 0)


@dataclass(frozen=True)
class StructuredOp:
    op: Op
    maps: tuple[AffineMap, ...]
    """The indexing map of each input and then each output. The maps have no symbols."""
    is_reduction: tuple[bool, ...]
    """Whether each loop is a reduction."""

    @property
    def inputs(self) -> tuple[Value, ...]:
        return self.op.groups.get("inputs", ())  # type: ignore[return-value]  # It has no static items.

    @property
    def outputs(self) -> tuple[Value, ...]:
        return self.op.groups.get("outputs", ())  # type: ignore[return-value]

    @property
    def operands(self) -> tuple[Value, ...]:
        return self.inputs + self.outputs

    @property
    def input_maps(self) -> tuple[AffineMap, ...]:
        return self.maps[: len(self.inputs)]

    @property
    def output_maps(self) -> tuple[AffineMap, ...]:
        return self.maps[len(self.inputs) :]

    @property
    def body(self) -> Block:
        """The block that takes an element of each operand and yields an element for each output."""
        return self.op.body

    @property
    def loop_count(self) -> int:
        return len(self.is_reduction)

    @property
    def has_tensor_semantics(self) -> bool:
        return all(isinstance(output.type, TensorType) for output in self.outputs)

    def get_loop_bound_sources(self) -> list[tuple[Value, int]]:
        """Return, for each loop, the first operand and dimension whose size is its trip count."""
        sources: dict[int, tuple[Value, int]] = {}
        for operand, map_ in zip(self.operands, self.maps):
            for dimension, result in enumerate(map_.results):
                if isinstance(result, Dim):
                    sources.setdefault(result.position, (operand, dimension))
        return [sources[loop] for loop in range(self.loop_count)]

    def get_output_argument(self, output_index: int) -> Value:
        return self.body.arguments[len(self.inputs) + output_index]

    def overwrites_output(self, output_index: int) -> bool:
        """Return whether the op overwrites all of output `output_index` without reading it, for any dynamic sizes."""
        map_ = self.output_maps[output_index]
        if self.get_output_argument(output_index).is_used or map_.positions is None:
            return False
        sources = self.get_loop_bound_sources()
        unindexed_sources = (sources[loop] for loop in range(self.loop_count) if loop not in map_.positions)
        return all(operand.shaped_type.shape[dimension] for operand, dimension in unindexed_sources)

    def find_combiner(self, output_index: int) -> Op | None:
        """Return the op in `yield combiner(accumulator, x)`, if it is the accumulator's only user."""
        if IN_ORDER_ATTRIBUTE in self.op.attributes:
            return None
        accumulator, yielded = self.get_output_argument(output_index), self.body.terminator.operands
        op = yielded[output_index].producer
        if op is None or not has_trait(op, Trait.REDUCTION_COMBINER) or not rounds_to_nearest_even(op):
            return None
        if accumulator.users != [op] or op.operands.count(accumulator) != 1:
            return None
        return op if op.result.users == [self.body.terminator] and yielded.count(op.result) == 1 else None


def as_structured_op(op: Op) -> StructuredOp | None:
    """Return the structured view of `op`, or None if it is not a structured op."""
    definition = DEFINITIONS.get(op.name)
    return StructuredOp(op, *definition.get_loops(op)) if definition and definition.get_loops else None
