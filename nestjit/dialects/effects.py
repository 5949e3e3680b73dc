"""Queries for the side effects and speculatability of ops."""

from nestjit.dialects.definition import DEFINITIONS, OpPredicate
from nestjit.dialects.traits import Trait, has_trait
from nestjit.ir.core import Op
from nestjit.ir.types import get_shape


def _evaluate_predicate(predicate: OpPredicate, op: Op) -> bool:
    return predicate if isinstance(predicate, bool) else predicate(op)


def is_pure(op: Op) -> bool:
    """Return whether neither `op` nor a nested op reads or writes memory, so that it is dead if unused."""
    for nested_op in op.walk():
        # A parallel insertion has an effect, but only on the results of its own loop.
        is_contained = nested_op.name == "tensor.parallel_insert_slice" and op not in (nested_op, nested_op.parent_op)
        if not is_contained and not (
            nested_op.name in DEFINITIONS and _evaluate_predicate(DEFINITIONS[nested_op.name].pure, nested_op)
        ):
            return False
    return True


def is_speculatable(op: Op) -> bool:
    """Return whether `op` can be executed speculatively: it is pure, terminates and cannot fault."""
    return is_pure(op) and not any(
        may_fault(nested_op) or _is_dynamic_elementwise(nested_op) for nested_op in op.walk()
    )


def _is_dynamic_elementwise(op: Op) -> bool:
    """Return whether `op` is an elementwise op whose operands' sizes may disagree."""
    return has_trait(op, Trait.ELEMENTWISE) and any(None in get_shape(value.type) for value in op.operands)


def may_fault(op: Op) -> bool:
    """Return the `may_fault` field of the definition of `op`."""
    return _evaluate_predicate(DEFINITIONS[op.name].may_fault, op)
