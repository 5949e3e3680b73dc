"""Computing a result in the memory of a donated argument, where it would otherwise go to a new buffer."""

from collections.abc import Iterator, Sequence

from nestjit.analysis.coverage import SizeEquivalences, match_tile_write
from nestjit.analysis.guards import GUARD, Predicate, get_constraint, has_constraint
from nestjit.analysis.hyperrectangles import Interval, are_regions_equal, create_full_region, get_slice_region
from nestjit.analysis.indices import compute_shape, compute_size, expand_index, get_tied_destination
from nestjit.analysis.liveness import Liveness
from nestjit.analysis.tensor_views import VIEW_OPS
from nestjit.dialects import Trait, has_trait
from nestjit.dialects.structured import as_structured_op
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op, Value
from nestjit.ir.index import ZERO

_INVERSE_OPS = {"tensor.expand_shape": "tensor.collapse_shape", "tensor.bitcast": "tensor.bitcast"}


def reuse_donated_arguments(function: Op, donated_indices: Sequence[int]) -> None:
    """Make each donated argument the destination of the first remaining result that has its type and sizes.

    This changes no value, since the destination that it replaces is never read. The in-place analysis still decides.
    """
    results = list(dict.fromkeys(function.body.terminator.operands))
    for argument in (function.body.arguments[index] for index in donated_indices):
        for result in results:
            if result.is_used and result.type == argument.type and _try_reuse(function, argument, result):
                results.remove(result)
                break


def _try_reuse(function: Op, argument: Value, result: Value) -> bool:
    """Return whether `result` is now an update of `argument`."""
    value, views, aliases = result, list[Op](), set(_iter_aliases(argument))
    while (op := value.producer) and (op.name in _INVERSE_OPS or _is_insertion_into(op, aliases)):
        views.append(op)
        value = op.get_operand("source")
    is_inserted = any(view.name == "tensor.insert_slice" for view in views)
    while (destination := get_tied_destination(value)) and get_tied_destination(destination):
        value = destination
    writer = value.producer
    if value in aliases or destination in aliases:
        return True
    if writer is None or destination is None or not _ignores_destination(function, writer, value.position):
        return is_inserted
    readers = {user for alias in aliases for user in alias.users if not _is_shape_or_view_op(user)}.difference(views)
    if any(writer.is_before(ancestor) for user in readers if (ancestor := user.find_ancestor_in(function.body))):
        return is_inserted
    # An insertion has a guard of its own for the sizes.
    target = argument if is_inserted or _has_equal_sizes(function, writer, argument, result) else None
    for view in views:
        target = target and _invert_view(view, target, writer)
    if target is None or (writer.name == "scf.forall" and not _redirect_tile_reads(value, target, aliases)):
        return is_inserted
    group = "inits" if writer.name == "scf.forall" else "outputs"
    operands = list(writer.get_values(group))
    operands[value.position] = target
    writer.set_operands(**{group: operands})
    for insertion in filter(_is_full_insertion, views):
        insertion.result.replace_uses(insertion.get_operand("source"))
        insertion.erase()
    return True


def _is_full_insertion(op: Op) -> bool:
    if op.name != "tensor.insert_slice" or op.get_operand("source").type != op.result.type:
        return False
    return are_regions_equal(get_slice_region(op), create_full_region(compute_shape(op.get_operand("dest"))))


def _is_insertion_into(op: Op, aliases: set[Value]) -> bool:
    return op.name == "tensor.insert_slice" and op.get_operand("dest") in aliases


def _iter_aliases(value: Value) -> Iterator[Value]:
    yield value
    for user in value.users:
        if user.name in VIEW_OPS and user.get_operand("source") is value:
            yield from _iter_aliases(user.result)


def _is_shape_or_view_op(op: Op) -> bool:
    return op.name in (*VIEW_OPS, GUARD) or has_trait(op, Trait.SHAPE_QUERY)


def _has_equal_sizes(function: Op, writer: Op, argument: Value, result: Value) -> bool:
    """Return whether the sizes are equal, given the guards that have passed when `writer` starts."""
    equivalences = SizeEquivalences()
    for guard in filter(has_constraint, function.body):
        constraint = get_constraint(
            guard, lambda value, dimension: expand_index(value) if dimension is None else compute_size(value, dimension)
        )
        if guard.is_before(writer) and constraint.predicate is Predicate.EQUAL:
            equivalences.merge_classes([constraint.indices])
    pairs = zip(compute_shape(argument), compute_shape(result))
    return all(equivalences.is_full_extent(Interval(ZERO, size), other) for size, other in pairs)


def _ignores_destination(function: Op, writer: Op, position: int) -> bool:
    if writer.name == "scf.forall":
        return not Liveness(function).is_init_read(writer, position)
    view = as_structured_op(writer)
    return view is not None and view.overwrites_output(position)


def _invert_view(view: Op, target: Value, writer: Op) -> Value | None:
    """Return the view of `target` from which the op `view` would restore it, or None if `writer` cannot use one."""
    type_ = view.get_operand("source").type
    if view.name == "tensor.insert_slice":
        name, target = "tensor.extract_slice", view.get_operand("dest")
        if _is_full_insertion(view):
            return target if target.dominates(writer) else None
        groups = {group: view.get_mixed_values(group) for group in ("offsets", "sizes", "strides")}
    else:
        name, groups = _INVERSE_OPS[view.name], {}
    operands = {"source": (target,), **groups}
    for user in target.users:
        is_inverse = (user.name, user.attributes, dict(user.groups)) == (name, view.attributes, operands)
        if is_inverse and user.result.type == type_ and user.result.dominates(writer):
            return user.result
    if not all(item.dominates(writer) for group in operands.values() for item in group if isinstance(item, Value)):
        return None
    return Builder.create_before(writer).create_value(name, operands, type_, view.attributes)


def _redirect_tile_reads(loop_result: Value, target: Value, aliases: set[Value]) -> bool:
    """If each iteration reads only the tile of `target` that it writes, read it from the shared output instead."""
    write = match_tile_write(loop_result)
    assert write is not None
    loop = write.loops[0]
    reads = [
        user
        for alias in aliases
        if not loop.defines(alias)
        for user in alias.users
        if loop.contains(user) and user.name != GUARD and not has_trait(user, Trait.SHAPE_QUERY)
    ]
    for read in reads:
        if read.name != "tensor.extract_slice" or read.get_operand("source") is not target:
            return False
        if not are_regions_equal(get_slice_region(read), write.region):
            return False
    for read in reads:
        read.set_operands(source=write.arguments[0])
    return True
