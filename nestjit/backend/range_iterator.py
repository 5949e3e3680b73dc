"""`range` in a kernel. Its step is always positive, so it needs a fraction of the code of Numba's own `range`."""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import models, register_model

from nestjit.backend.intrinsics.definition import WORD
from nestjit.loop_ir.ranges import INT64_MAX

_BOOLEAN = ir.IntType(1)
_ITERATOR_STATE = ir.LiteralStructType([WORD.as_pointer(), WORD, WORD, _BOOLEAN, WORD])
"""A pointer to the next value, the stop, the step, whether the value reaches the stop, and the trip count or -1."""


class _RangeIteratorType(types.SimpleIteratorType):  # type: ignore[misc]
    pass


RANGE_ITERATOR = _RangeIteratorType("positive_range_iterator", types.int64)


@register_model(_RangeIteratorType)
class _RangeIteratorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, type_: _RangeIteratorType) -> None:
        super().__init__(manager, type_, _ITERATOR_STATE)


def create_range_iterator(builder: ir.IRBuilder, arguments: Sequence[ir.Value]) -> tuple[ir.Value, ...]:
    """Emit the iterator of `range(*arguments)`, and return the fields of its state."""
    start, stop, step, *_ = [WORD(0), *arguments, WORD(1)] if len(arguments) == 1 else [*arguments, WORD(1)]
    start_value, stop_value, step_value = (getattr(each, "constant", None) for each in (start, stop, step))
    exact_stop, trip_count = None, -1
    if start_value is not None and stop_value is not None and step_value is not None and step_value > 0:
        end = max(start_value, stop_value + (start_value - stop_value) % step_value)
        if end <= INT64_MAX:
            exact_stop, trip_count = WORD(end), min((end - start_value) // step_value, INT64_MAX)
    elif step_value == 1:
        exact_stop = builder.select(builder.icmp_signed("<", start, stop), stop, start)
    with builder.goto_entry_block():
        pointer = builder.alloca(WORD)
    builder.store(start, pointer)
    return pointer, exact_stop or stop, step, _BOOLEAN(exact_stop is not None), WORD(trip_count)


def advance_range_iterator(builder: ir.IRBuilder, iterator: Sequence[ir.Value]) -> tuple[ir.Value, ir.Value]:
    """Emit one step of `iterator`, and return its value and whether that is in the range."""
    pointer, stop, step, is_exact, _ = iterator
    current = builder.load(pointer, typ=WORD)
    # A test for equality lets LLVM count to zero, which saves the comparison.
    is_valid = builder.icmp_signed("!=" if getattr(is_exact, "constant", False) else "<", current, stop)
    builder.store(builder.add(current, step, flags=["nsw"]), pointer)
    return current, is_valid


def get_trip_count(iterator: Sequence[ir.Value]) -> int | None:
    trip_count: int = getattr(iterator[-1], "constant", -1)
    return None if trip_count < 0 else trip_count
