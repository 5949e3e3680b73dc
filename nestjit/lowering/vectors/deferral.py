"""Whether a vector is evaluated where it is defined, or within the ops that use it.

Deferring lets a contraction load each factor as it needs it, and fuses the loops over a large vector.
"""

from nestjit.analysis.guards import GUARD
from nestjit.dialects import Trait, has_trait, is_pure
from nestjit.ir.core import Op, Value
from nestjit.ir.types import TensorType, VectorType
from nestjit.lowering.context import Lowering
from nestjit.lowering.vectors.storage import materialize_vector
from nestjit.lowering.vectors.tiles import Tile, Vector
from nestjit.lowering.vectors.values import ComputedVector, ElementwiseVector, MemoryVector

_MAX_DEFERRED_NODES = 48
_EXTENSIONS = ("extf", "extsi", "extui")


def is_costly_to_recompute(vector: Vector) -> bool:
    return any(
        isinstance(node, ComputedVector) or (isinstance(node, ElementwiseVector) and node.name not in _EXTENSIONS)
        for node in vector.walk()
    )


def get_reusable_vector(lowering: Lowering, vector: Vector, op: Op) -> Vector:
    """Return `vector` in a form whose elements can be read several times without repeating their computation."""
    return materialize_vector(lowering, vector, op) if is_costly_to_recompute(vector) else vector


def bind_vector(lowering: Lowering, result: Value, vector: Vector) -> None:
    """Map `result` to `vector`, which is evaluated here unless it can be deferred to its uses."""
    op = result.producer
    assert op is not None
    if not isinstance(result.type, VectorType):
        lowering.bind(result, vector.read_tile(Tile.create_full(vector.shape)))
    elif _is_masked(op) or _can_defer(op, result, vector):  # The rule of vector.mask decides for its op.
        lowering.bind(result, vector)
    else:
        lowering.bind(result, materialize_vector(lowering, vector, op, result.name))


def _can_defer(op: Op, result: Value, vector: Vector) -> bool:
    nodes = list(vector.walk())
    if len(nodes) > _MAX_DEFERRED_NODES:
        return False
    if is_costly_to_recompute(vector):
        if sum(user.operands.count(result) for user in result.users) > 1:
            return False
    elif not any(isinstance(node, MemoryVector) and not node.is_private for node in nodes):
        return True
    pending_users = {user.parent_op if _is_masked(user) else user for user in result.users}
    next_op = op.next
    while pending_users and next_op is not None:
        if next_op in pending_users and not _reads_operands_first(next_op):
            return False
        pending_users.discard(next_op)
        if pending_users and not _preserves_memory(next_op):
            return False
        next_op = next_op.next
    return not pending_users


def _is_masked(op: Op) -> bool:
    return op.parent_op is not None and op.parent_op.name == "vector.mask"


def _reads_operands_first(op: Op) -> bool:
    """Return whether the rule of `op` evaluates its vector operands before it overwrites any memory."""
    return op.name.startswith("vector.") or has_trait(op, Trait.VECTOR_STORE) or has_trait(op, Trait.ELEMENTWISE)


def _preserves_memory(op: Op) -> bool:
    """Return whether the code for `op` writes no existing buffer. An op that returns a tensor may work in place."""
    if op.name == "vector.mask":
        return all(map(_preserves_memory, op.body))
    if has_trait(op, Trait.LOAD) or has_trait(op, Trait.VECTOR_LOAD) or has_trait(op, Trait.EXTRACT_SLICE):
        return True
    is_check = op.name in (GUARD, "cf.assert")
    returns_tensor = op.name != "tensor.empty" and any(isinstance(value.type, TensorType) for value in op.results)
    return is_check or (not op.regions and not returns_tensor and is_pure(op))
