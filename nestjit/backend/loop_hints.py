"""The `llvm.loop` metadata of an innermost loop."""

from collections.abc import Iterable

from llvmlite import ir

from nestjit.backend.library import Optimization
from nestjit.loop_ir.ast import VectorType
from nestjit.target.cost_model import MAX_SHORT_TRIP_COUNT
from nestjit.target.host import get_host_target
from nestjit.target.model import CACHE_LINE_BYTES

_MAX_UNROLLED_REGISTER_SHARE = 0.4


def create_loop_id(
    module: ir.Module, optimization: Optimization, trip_count: int | None, carried_types: Iterable[VectorType]
) -> ir.Value | None:
    """Return the metadata, if any, for a loop that keeps values of `carried_types` in registers."""
    target = get_host_target()
    register_count = sum(each.count_registers(target.vector_bytes) for each in carried_types)
    is_long = trip_count is None or trip_count > MAX_SHORT_TRIP_COUNT
    # Unrolling would spill a register tile.
    is_tile = is_long and register_count > _MAX_UNROLLED_REGISTER_SHARE * target.vector_register_count
    if not is_tile and optimization is not Optimization.BASIC:
        return None
    # The speed of a loop that is not unrolled varies by 15% with its address.
    hints = ["llvm.loop.align", ir.IntType(32)(CACHE_LINE_BYTES)], ["llvm.loop.unroll.disable"]
    nodes = list(map(module.add_metadata, hints))
    loop_id = ir.MDValue(module, [], str(len(module.metadata)))
    loop_id.operands = loop_id, *nodes
    return loop_id
