"""The ops that create uninitialized or poison data, unless it is provably never read."""

from nestjit.analysis.effects import get_allocation_root
from nestjit.analysis.liveness import Liveness
from nestjit.dialects import Trait, has_trait, lookup_symbol
from nestjit.dialects.structured import as_structured_op
from nestjit.dialects.vector.masks import get_enclosing_mask
from nestjit.dialects.vector.memory import get_in_bounds
from nestjit.dialects.vector.values import POISON_INDEX
from nestjit.ir.attributes import UNIT, SymbolRef, as_integers
from nestjit.ir.core import Op, Value
from nestjit.ir.types import MemRefType

_OVERWRITING_OPS = Trait.RELAYOUT.op_names | {"memref.copy", "linalg.softmax"}


def find_undefined_sources(function: Op) -> list[Op]:
    liveness = Liveness(function, is_ignored_use=_overwrites)

    def is_source(op: Op) -> bool:
        if op.name in ("tensor.empty", "bufferization.alloc_tensor") and not op.get_values("copy"):
            return liveness.is_read(op.result)
        if has_trait(op, Trait.ALLOCATION):
            return not _is_overwritten_first(op.result)
        if op.name == "ub.poison" and not isinstance(op.result.type, MemRefType):
            return not all(map(_ignores_padding, op.result.users))
        if op.name == "memref.get_global":
            definition = lookup_symbol(op, op.get_attribute("name", SymbolRef).name)
            return definition is not None and definition.attributes.get("initial_value") == UNIT
        if op.name == "vector.shuffle":
            return POISON_INDEX in as_integers(op.attributes["mask"])
        if op.name in ("vector.extract", "vector.insert"):
            return POISON_INDEX in op.get_mixed_values("position")
        return op.name == "memref.realloc"

    return list(filter(is_source, function.walk()))


def _overwrites(op: Op, value: Value) -> bool:
    """Return whether `op` writes all elements of `value`, and reads none."""
    if (view := as_structured_op(op)) is not None:
        is_overwritten = value in view.outputs and view.overwrites_output(view.outputs.index(value))
    else:
        is_overwritten = op.name in _OVERWRITING_OPS and value in op.get_values("dest") + op.get_values("outputs")
    return is_overwritten and list(map(get_allocation_root, op.operands + op.get_captured_values())).count(value) == 1


def _is_overwritten_first(memref: Value) -> bool:
    """Return whether the first op that uses more than the shape of the allocation `memref` overwrites it."""
    users = {user for user in memref.users if not has_trait(user, Trait.SHAPE_QUERY)}
    anchors = {user.find_ancestor_in(memref.block) for user in users}
    first = next((op for op in memref.block if op in anchors), None)
    return first is None or _overwrites(first, memref)


def _ignores_padding(op: Op) -> bool:
    is_masked = bool(op.get_values("mask")) or get_enclosing_mask(op) is not None
    return op.name == "vector.transfer_read" and not is_masked and all(get_in_bounds(op))
