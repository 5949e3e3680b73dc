"""Creating an `scf.if` around new or moved ops."""

from collections.abc import Sequence

from nestjit.ir.builder import Builder
from nestjit.ir.core import Block, Op, Value


def create_if(builder: Builder, condition: Value, defaults: Sequence[Value]) -> Op:
    """Create an `scf.if` whose branches both yield `defaults`. Build the first before `op.body.terminator`."""
    blocks = [Block(), Block()]
    for block in blocks if defaults else blocks[:1]:
        Builder(block, None, builder.location).create("scf.yield", {"operands": defaults})
    return builder.create("scf.if", {"condition": condition}, [value.type for value in defaults], regions=blocks)
