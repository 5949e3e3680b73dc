"""Fallbacks for operations without a full-width vector form: splitting, scalar libm calls and slow paths."""

from collections.abc import Callable, Sequence

from nestjit.backend.intrinsics.vector_value import VectorValue, call_pure_function, concatenate_vectors
from nestjit.ir.types import F32

Primitive = Callable[..., VectorValue]


def apply_in_chunks(width: int, operation: Primitive, *operands: VectorValue) -> VectorValue:
    """Apply `operation` to chunks of exactly `width` lanes. The last chunk is padded with the first lanes."""
    lane_count = operands[0].lane_count
    chunks = [
        operation(
            *(operand.shuffle(None, (i % lane_count for i in range(start, start + width))) for operand in operands)
        )
        for start in range(0, lane_count, width)
    ]
    return concatenate_vectors(chunks).shuffle(None, range(lane_count))


def wrap_libm_function(name: str) -> Primitive:
    """Return a primitive that calls the libm function `name` on each f32 or f64 lane."""

    def call_scalar(*operands: VectorValue) -> VectorValue:
        x = operands[0]
        symbol = f"{name}f" if x.type == F32 else name
        return x.with_value(
            call_pure_function(x.builder, symbol, x.value.type, [operand.value for operand in operands])
        )

    return lambda *operands: apply_in_chunks(1, call_scalar, *operands)


def add_slow_path(
    condition: VectorValue, emit_slow_path: Callable[[], Sequence[VectorValue]], fast_values: Sequence[VectorValue]
) -> list[VectorValue]:
    """Return `emit_slow_path()` in the lanes where `condition` is set, and `fast_values` in the others.

    The slow path runs only if at least one lane is set.
    """
    builder = condition.builder
    entry_block = builder.block
    with builder.if_then(condition.reduce_or(), likely=False):
        blended_values = [condition.select(*pair) for pair in zip(emit_slow_path(), fast_values)]
        slow_block = builder.block
    results = [value.with_value(builder.phi(value.value.type)) for value in fast_values]
    for result, fast_value, blended_value in zip(results, fast_values, blended_values):
        result.value.add_incoming(fast_value.value, entry_block)
        result.value.add_incoming(blended_value.value, slow_block)
    return results
