"""The intrinsic that rearranges the elements of vectors."""

import itertools
from dataclasses import dataclass

from numba.extending import typeof_impl

from nestjit.backend.intrinsics.definition import CodegenContext, Rows, StaticType, define_intrinsic
from nestjit.backend.intrinsics.vector_value import VectorValue, concatenate_vectors
from nestjit.loop_ir.ast import VectorType


@dataclass(frozen=True)
class ShuffleMask:
    """The indices of a shuffle, as a compile-time constant."""

    indices: tuple[int, ...]


typeof_impl.register(ShuffleMask)(lambda value, _: StaticType(value))


@define_intrinsic(lambda vector_type, *_: vector_type)
def shuffle(context: CodegenContext, vector_type: VectorType, mask: ShuffleMask, *operands: Rows) -> Rows:
    """Return the elements at the indices of `mask` in the row-major concatenation of `operands`."""
    rows = [row for operand in operands for row in operand]
    sources = [(position, lane) for position, row in enumerate(rows) for lane in range(row.lane_count)]
    concatenations: dict[tuple[int, ...], VectorValue] = {}

    def build_row(indices: tuple[int, ...]) -> VectorValue:
        positions = tuple(sorted({sources[index][0] for index in indices}))
        if positions not in concatenations:
            concatenations[positions] = concatenate_vectors([rows[position] for position in positions])
        lane_counts = (rows[position].lane_count for position in positions)
        starts = dict(zip(positions, itertools.accumulate(lane_counts, initial=0)))
        lanes = (starts[position] + lane for position, lane in (sources[index] for index in indices))
        return concatenations[positions].shuffle(None, lanes)

    return list(map(build_row, itertools.batched(mask.indices, vector_type.lane_count, strict=True)))
