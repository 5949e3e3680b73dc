"""Conservative queries about the ops that access the memory of a memref."""

from collections.abc import Iterator

from nestjit.analysis.dependence import DependenceAnalysis
from nestjit.analysis.effects import Effect, get_effects, get_underlying_memref, is_alias_of_source
from nestjit.dialects.constraints import MEMREF_OF_ANY_RANK
from nestjit.dialects.traits import Trait, has_trait
from nestjit.ir.core import Op, Value
from nestjit.ir.types import MemRefType
from nestjit.transforms.inline_and_decompose import get_callee

_IDENTIFIED_ROOTS = {"func.func", "memref.get_global", "bufferization.to_buffer", *Trait.ALLOCATION.op_names}
"""The ops whose memrefs cannot be the copy that another `to_buffer` made."""


def get_defined_callee(op: Op) -> Op | None:
    return callee if op.name == "func.call" and not (callee := get_callee(op)).body.is_empty else None


def collect_reachable_functions(function: Op) -> list[Op]:
    """Return the functions that `function` calls, directly or not. It is among them only if it is recursive."""
    reachable: dict[Op, None] = {}
    worklist = [function]
    while worklist:
        for callee in map(get_defined_callee, worklist.pop().walk()):
            if callee is not None and callee not in reachable:
                reachable[callee] = None
                worklist.append(callee)
    return list(reachable)


def walk_uses(memref: Value) -> Iterator[tuple[Op, Value]]:
    """Yield each op that may access the elements of `memref` or let it escape, with the view that the op uses."""
    worklist = [memref]
    while worklist:
        view = worklist.pop()
        for user in view.users:
            if is_alias_of_source(user) and user.get_operand("source") is view:
                worklist.append(user.results[0])
            elif not has_trait(user, Trait.SHAPE_QUERY) and user.name != "memref.dealloc":
                yield user, view


def find_write(memref: Value, visited: frozenset[Value] = frozenset()) -> Op | None:
    """Return an op that is known to write `memref`, here or in a callee."""
    for user, view in walk_uses(memref):
        if Effect("write", user, view) in get_effects(user):
            return user
        if callee := get_defined_callee(user):
            parameters = {parameter for parameter, value in zip(callee.body.arguments, user.operands) if value is view}
            if any(find_write(parameter, visited | parameters) for parameter in parameters - visited):
                return user
    return None


def is_write_only(memref: Value) -> bool:
    """Return whether every use of `memref` only writes it."""
    return all(
        {effect.kind for effect in get_effects(user) if effect.op is user and effect.memref is view} == {"write"}
        for user, view in walk_uses(memref)
    )


def is_last_access(to_tensor: Op) -> bool:
    """Return whether `to_tensor` reads a local allocation that no other op can access afterwards."""
    root = get_underlying_memref(to_tensor.get_operand("source"))
    anchor = to_tensor.find_ancestor_in(root.block)
    if root.producer is None or not has_trait(root.producer, Trait.ALLOCATION) or anchor is not to_tensor:
        return False
    for user, _ in walk_uses(root):
        escapes = has_trait(user, Trait.TERMINATOR) or any(
            isinstance(result.type, MemRefType) for result in user.results
        )
        user_ancestor = user.find_ancestor_in(root.block)
        if user is not to_tensor and (
            escapes or user.name == to_tensor.name or not user_ancestor or anchor.is_before(user_ancestor)
        ):
            return False
    return True


class MemoryAccesses:
    """Assumes that the memref arguments of the entry function do not overlap, as `restrict` promises."""

    def __init__(self) -> None:
        self.aliases: dict[Value, Value] = {}
        """The memref that each aliasing `to_buffer` result is a view of."""
        self._dependences = DependenceAnalysis()

    def may_alias(self, lhs: Value, rhs: Value) -> bool:
        lhs, rhs = self._get_root(lhs), self._get_root(rhs)
        producers = [root.producer or root.block.parent_op for root in (lhs, rhs)]
        op_names = {op.name for op in producers if op is not None}
        if "bufferization.to_buffer" in op_names and op_names <= _IDENTIFIED_ROOTS:
            return lhs is rhs
        return lhs is rhs or not self._dependences.are_disjoint(lhs, rhs)

    def _get_root(self, memref: Value) -> Value:
        while (memref := get_underlying_memref(memref)) in self.aliases:
            memref = self.aliases[memref]
        return memref

    def find_accesses(self, op: Op, memref: Value) -> Iterator[Effect]:
        """Yield the effects within `op` that may read or write the elements of `memref`."""
        root = self._get_root(memref).producer
        is_global = root is not None and root.name == "memref.get_global"
        for effect in get_effects(op):
            if effect.kind == "unknown" and not has_trait(effect.op, Trait.FUNCTION_LIKE):
                operands = [value for value in effect.op.operands if MEMREF_OF_ANY_RANK.accepts(value.type)]
                if any(self.may_alias(value, memref) for value in operands) or (
                    is_global and get_defined_callee(effect.op)
                ):
                    yield effect
            elif effect.memref and effect.op.name != "memref.dealloc" and self.may_alias(effect.memref, memref):
                yield effect
