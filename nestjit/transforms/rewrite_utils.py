"""Utilities that match and update ops, shared by many rewrites."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from nestjit.analysis.structured import find_index_ops
from nestjit.dialects import Trait, verify
from nestjit.dialects.structured import StructuredOp, as_structured_op
from nestjit.ir.attributes import Attribute
from nestjit.ir.builder import Builder
from nestjit.ir.core import Block, Mixed, Op, Operands, Value
from nestjit.ir.errors import VerifyError
from nestjit.ir.index import Index
from nestjit.ir.types import Shape, Type
from nestjit.transforms import build
from nestjit.transforms.constants import get_constant_integer
from nestjit.transforms.rewriter import Rewriter, fail_match


def get_defining_op(value: Value, *names: str) -> Op | None:
    """Return the defining op of `value` if its name is in `names`, or else None."""
    return value.producer if value.producer is not None and value.producer.name in names else None


def replace_with_value(op: Op, value: Value | None, rewriter: Rewriter) -> bool:
    """Replace `op` with `value`, cast to the result type. Return False if `value` is None or cannot be cast."""
    if value is None or (value.type != op.result.type and not _is_castable(value.type, op.result.type)):
        return False
    rewriter.replace(op, [build.create_cast(Builder.create_before(op), value, op.result.type)])
    return True


def _is_castable(source: Type, target: Type) -> bool:
    temporary_block = Block([source])
    build.create_cast(Builder(temporary_block), temporary_block.arguments[0], target)
    return all(map(is_valid, temporary_block))


def is_valid(op: Op) -> bool:
    try:
        verify(op)
    except VerifyError:
        return False
    return True


def fold_constant_indices(entries: Iterable[Mixed], minimum: int | None = None) -> tuple[Mixed, ...]:
    """Return `entries` with constants folded to integers, except those below `minimum`, which would not verify."""
    pairs = [(entry, get_constant_integer(entry)) for entry in entries]
    return tuple(
        entry if number is None or (minimum is not None and number < minimum) else number for entry, number in pairs
    )


def are_equal_indices(lhs: Sequence[Mixed], rhs: Sequence[Mixed]) -> bool:
    return fold_constant_indices(lhs) == fold_constant_indices(rhs)


def join_shapes(lhs: Shape, rhs: Shape) -> Shape:
    """Return the most static shape of a value that has both shapes. If both sizes are static, `lhs` has priority."""
    return tuple(rhs_size if lhs_size is None else lhs_size for lhs_size, rhs_size in zip(lhs, rhs))


def skip_generalizing_cast(value: Value) -> Value:
    """Return the source of `value` if it is a cast that only makes sizes dynamic, or else `value`."""
    cast = get_defining_op(value, *Trait.CAST_LIKE.op_names)
    if cast is None:
        return value
    source = cast.get_operand("source")
    return (
        source if join_shapes(source.shaped_type.shape, value.shaped_type.shape) == source.shaped_type.shape else value
    )


def try_update_op(
    op: Op, operands: Operands, result_types: Sequence[Type] | None = None,
    attributes: Mapping[str, Attribute] | None = None,
) -> bool:  # fmt: skip
    """Update `op` in place, and return whether it changed. Users see the old result types through casts.

    An update that does not verify is rolled back: new static sizes can prove an error, which must occur at run time.
    """
    old_groups = dict(op.groups)
    old_types = [result.type for result in op.results]
    old_attributes = op.attributes

    def set_state(groups: Operands, types: Sequence[Type], new_attributes: Mapping[str, Attribute]) -> None:
        op.set_operands(**groups)
        op.attributes = dict(new_attributes)
        for result, type_ in zip(op.results, types):
            result.type = type_

    new_types = old_types if result_types is None else list(result_types)
    set_state(operands, new_types, {**old_attributes, **(attributes or {})})
    is_unchanged = (
        all(op.get_mixed_values(name) == old_groups.get(name, ()) for name in operands) and new_types == old_types
    )
    is_castable = all(old == new or _is_castable(new, old) for old, new in zip(old_types, new_types))
    if (is_unchanged and op.attributes == old_attributes) or not is_castable or not is_valid(op):
        set_state({name: old_groups.get(name, ()) for name in operands}, old_types, old_attributes)
        return False
    for result, type_ in zip(op.results, old_types):
        if result.type != type_:
            users = result.users
            result.replace_uses(build.create_cast(Builder.create_after(op), result, type_), users.__contains__)
    return True


def move_body(builder: Builder, block: Block, arguments: Sequence[Value]) -> list[Value]:
    """Move the ops of `block`, except its terminator, to `builder`, and return the terminator's operands."""
    for argument, value in zip(block.arguments, arguments, strict=True):
        argument.replace_uses(value)
    for op in block.without_terminator():
        builder.insert(op)
    return block.terminator.operands


def replace_index_ops(op: Op, compute_old_index: Callable[[Builder, int], Index], rewriter: Rewriter) -> None:
    """Replace each `linalg.index` in `op`, whose body came from an op with other loops, using `compute_old_index`."""
    for index_op, loop in find_index_ops(op).items():
        builder = Builder.create_before(index_op)
        rewriter.replace(index_op, [build.materialize_value(builder, compute_old_index(builder, loop))])


def require_structured_view(op: Op) -> StructuredOp:
    view = as_structured_op(op)
    if view is None:
        fail_match(op, "not a structured linalg op")
    return view
