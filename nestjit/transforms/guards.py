"""Insertion and hoisting of guards before a schedule runs. See `nestjit.analysis.guards`.

Tiling and fusion take each size from one operand, and folds erase ops, so the run-time checks of the rewritten ops are
not sufficient. A guard preserves a check of the original function.
"""

from collections.abc import Iterator, Mapping

from nestjit.analysis.guards import GUARD, SizeConstraint, contains_guard, create_guard, get_constraint, has_constraint
from nestjit.analysis.live_values import find_live_values, has_side_effect
from nestjit.analysis.reified_sizes import SizeReifier
from nestjit.analysis.size_constraints import get_size_constraints, is_proved
from nestjit.dialects import Trait, get_property, has_trait, lookup_symbol
from nestjit.dialects.effects import may_fault
from nestjit.dialects.memref import get_strides_and_offset
from nestjit.dialects.scalar import get_constant_value
from nestjit.ir.attributes import DenseElements, SymbolRef
from nestjit.ir.builder import Builder
from nestjit.ir.core import Block, Op, Value
from nestjit.ir.types import MemRefType, ShapedType

_ELEMENT_ACCESSES = ("tensor.extract", "tensor.insert", *Trait.LOAD.op_names)
_INDEX_COMPUTATIONS = (
    *Trait.SHAPED_DIM.op_names,
    "affine.apply",
    "affine.min",
    "affine.max",
    "affine.delinearize_index",
)


def insert_guards(entry: Op) -> None:
    """Insert guards for the run-time checks of the function `entry` and of its transitive callees."""
    functions, callees = _collect_call_graph(entry)
    _insert_keep_alive_guards(functions, callees)
    for function in functions:
        _insert_size_guards(function.body, SizeReifier(), set())
        if contains_guard(function):
            _hoist_guards(function.body)


def update_guards(function: Op) -> None:
    """Reify the guards of `function` on the earliest values and hoist them, as is required after inlining."""
    if not contains_guard(function):
        return
    reifier = SizeReifier()
    for op in function.walk():
        _reify_results(op, reifier)
        if has_constraint(op) and (replacement := reify_guard(op, reifier)) is not None:
            op.erase()
            if is_proved(get_constraint(replacement, reifier.reify)):
                replacement.erase()
    _hoist_guards(function.body)


def reify_guard(guard: Op, reifier: SizeReifier) -> Op | None:
    """Create a replacement for `guard` that uses earlier values, or return None if there are none."""
    replacement = create_guard(Builder.create_before(guard), get_constraint(guard, reifier.reify))
    if set(replacement.operands) != set(guard.operands):
        return replacement
    replacement.erase()
    return None


def erase_guards(root: Op) -> None:
    for op in root.walk():
        if op.name == GUARD:
            op.erase()


def _collect_call_graph(entry: Op) -> tuple[list[Op], dict[Op, Op]]:
    """Return the functions with a body that `entry` reaches, `entry` first, and the callee of each call of one."""
    functions, callees = [entry], dict[Op, Op]()
    for function in functions:
        for op in function.walk():
            callee = lookup_symbol(op, op.get_attribute("callee", SymbolRef).name) if op.name == "func.call" else None
            if callee is not None and not callee.body.is_empty:
                callees[op] = callee
                if callee not in functions:
                    functions.append(callee)
    return functions, callees


def _reify_results(op: Op, reifier: SizeReifier) -> None:
    """Fill the cache of `reifier` in program order, which keeps its recursion shallow."""
    for result in op.results:
        if isinstance(result.type, ShapedType) and not result.type.is_static:
            reifier.reify_sizes(result)


def _insert_size_guards(block: Block, reifier: SizeReifier, checked_keys: set[object]) -> None:
    for op in block:
        # An `scf.forall.in_parallel` may contain only insertions, so their guards go before it.
        is_in_parallel = op.name == "scf.forall.in_parallel"
        for source in op.body if is_in_parallel else [op]:
            for constraint in _select_unchecked_constraints(get_size_constraints(source, reifier), checked_keys):
                create_guard(Builder(block, op, source.location), constraint)
        for nested_block in () if is_in_parallel else op.blocks:
            _insert_size_guards(nested_block, reifier, set(checked_keys))
        _reify_results(op, reifier)


def _select_unchecked_constraints(
    constraints: Iterator[SizeConstraint], checked_keys: set[object]
) -> Iterator[SizeConstraint]:
    for constraint in constraints:
        if (key := (constraint.predicate, constraint.indices)) not in checked_keys:
            checked_keys.add(key)
            if not is_proved(constraint):
                yield constraint


def _insert_keep_alive_guards(functions: list[Op], callees: Mapping[Op, Op]) -> None:
    """Keep alive the ops whose checks depend on element values or on strides, which no size constraint expresses."""
    ops = [op for function in functions for op in function.body.walk()]
    faulting_ops = dict.fromkeys(filter(_may_fault_on_values, ops))
    while True:
        faulting_functions = {ancestor for op in faulting_ops for ancestor in op.iter_ancestors()}
        calls = [call for call, callee in callees.items() if callee in faulting_functions and call not in faulting_ops]
        if not calls:
            break
        faulting_ops.update(dict.fromkeys(calls))
    live_values = find_live_values(functions, callees) if faulting_ops else set[Value]()
    for op in faulting_ops:
        if has_trait(op, Trait.LOOP_LIKE):
            if live_values.isdisjoint(op.results) and not has_side_effect(op):
                Builder(op.body, op.body.terminator, op.location).create(GUARD)
            continue
        is_always_guarded = _is_checked_reshape(op) or (op not in callees and _is_scalar_code(op, functions[0]))
        if guarded_results := [result for result in op.results if is_always_guarded or result not in live_values]:
            Builder.create_after(op).create(GUARD, {"operands": guarded_results})


def _may_fault_on_values(op: Op) -> bool:
    if op.name in _ELEMENT_ACCESSES:
        return op.get_operand("dest" if op.get_values("dest") else "source").shaped_type.rank > 0
    if has_trait(op, Trait.SCATTER):
        return True
    if has_trait(op, Trait.LOOP_LIKE):
        steps = (step if isinstance(step, int) else get_constant_value(step) for step in op.get_mixed_values("step"))
        return any(step is None or step <= 0 for step in steps)
    return (
        may_fault(op) if has_trait(op, Trait.ELEMENTWISE) or op.name in _INDEX_COMPUTATIONS else _is_checked_reshape(op)
    )


def _is_checked_reshape(op: Op) -> bool:
    """Return whether `op` checks a shape that is given as a tensor, or the strides of a memref."""
    if op.name not in ("tensor.reshape", "memref.cast", "memref.collapse_shape"):
        return False
    source, result = op.get_operand("source").shaped_type, op.result.shaped_type
    if not isinstance(source, MemRefType) or not isinstance(result, MemRefType):
        producer = op.get_operand("shape").producer
        shape = get_property(producer, "value") if producer else None
        is_expected = isinstance(shape, DenseElements) and tuple(shape.to_array().tolist()) == result.shape
        return not (is_expected and source.is_static)
    if op.name == "memref.collapse_shape":
        return source.layout is not None
    source_strides, result_strides = ((get_strides_and_offset(type_) or ((), None))[0] for type_ in (source, result))
    is_refined = any(new is not None and old is None for old, new in zip(source_strides, result_strides))
    return source.layout is not None and (is_refined or result.layout is None)


def _is_scalar_code(op: Op, entry: Op) -> bool:
    """Return whether `op` has scalar results and cannot be moved into a linalg body, where a guard slows the loop."""
    if any(isinstance(result.type, ShapedType) for result in op.results):
        return False
    for ancestor in op.iter_ancestors():
        if not has_trait(ancestor, Trait.NON_REPETITIVE_REGIONS):
            return ancestor is entry
    return False


def _hoist_guards(block: Block) -> bool:
    """Hoist each guard to just after the last op that defines one of its operands or has an observable effect.

    A rewrite may move an op above the position of its guard. Return whether `block` contains an observable op.
    """
    barrier: Op | None = None
    for op in block:
        if op.name == GUARD:
            for producer in (value.producer for value in op.operands):
                if producer and producer.parent is block and (barrier is None or barrier.is_before(producer)):
                    barrier = producer
            barrier = block.insert(op, barrier.next if barrier else block.first)
            continue
        has_observable_op = [_hoist_guards(nested_block) for nested_block in op.blocks]
        if any(has_observable_op) or _may_fault_on_values(op) or has_side_effect(op):
            barrier = op
    return barrier is not None
