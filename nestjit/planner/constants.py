"""Which values are the same in every call, so that ops on them run only in the first call."""

from nestjit.dialects import Trait, has_trait
from nestjit.ir.attributes import DenseElements
from nestjit.ir.core import Op, Value

_MAX_VALUE_COUNT = 256
"""A larger expression counts as variable, so that a query does not visit a whole network."""


def is_constant_expression(value: Value) -> bool:
    """Return whether `value` is computed from constants alone, by arith, linalg and tensor ops."""
    return _collect_constant_ops(value) is not None


def is_memoized(value: Value) -> bool:
    """Return whether `value` is a static tensor that is computed from embedded weights, in the first call only."""
    ops = _collect_constant_ops(value) if value.shaped_type.is_static else None
    attributes = (op.attributes.get("value") for op in ops or ())
    return any(isinstance(attribute, DenseElements) and not attribute.is_splat for attribute in attributes)


def _collect_constant_ops(value: Value) -> list[Op] | None:
    ops, worklist, visited = list[Op](), [value], {value}
    unscanned_ops = list[Op]()  # Scanning a region is slow, and the operands alone decide most queries.
    while worklist or unscanned_ops:
        if worklist:
            op = worklist.pop().producer
            is_supported = op and (has_trait(op, Trait.STRUCTURED) or op.name.startswith(("arith.", "tensor.")))
            if op is None or not is_supported or len(visited) > _MAX_VALUE_COUNT:
                return None
            ops.append(op)
            unscanned_ops.append(op)
            new_values = set(op.operands) - visited
        else:
            new_values = set(unscanned_ops.pop().get_captured_values()) - visited
        visited |= new_values
        worklist += new_values
    return ops
